//! The kernels that ran, with like ones taken together, and how well their tasks can be shared out.

use super::timing::Lap;
use crate::cli::sizes::Sizes;
use aotc_ir::{loops::FunctionId, program::Launch};
use aotc_runtime_stub::LEAST_SHARED_WORK;
use std::collections::{BTreeMap, BTreeSet};

/// What one kernel does at the sizes of the run. A figure is `None` if it depends on the data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub operations: Option<i64>,
    pub bytes: Option<i64>,
    pub tasks: Option<i64>,
    pub stages: usize,
}

/// Kernels with the same workload and like nodes, as a network's repeated layers have.
pub struct LikeKernels<'a> {
    pub workload: Workload,
    /// Of all of them together, as are the cycles.
    pub seconds: f64,
    pub predicted_cycles: Option<f64>,
    /// What the first is called.
    pub label: String,
    pub members: Vec<&'a Launch>,
}

impl Workload {
    fn of(launch: &Launch, sizes: &Sizes) -> Self {
        Self {
            operations: sizes.value(launch.summary.operations),
            bytes: sizes.value(launch.summary.bytes),
            tasks: sizes.value(launch.tasks),
            stages: launch.summary.stages,
        }
    }
}

/// The costliest first. A variant for other sizes, or a branch that was not taken, is left out.
pub fn grouped<'a>(launches: &[&'a Launch], lap: &Lap, sizes: &Sizes) -> Vec<LikeKernels<'a>> {
    let mut groups = BTreeMap::new();
    for (position, (&launch, &seconds)) in launches.iter().zip(&lap.kernels).enumerate() {
        let workload = Workload::of(launch, sizes);
        if workload.tasks == Some(0) || seconds == 0.0 {
            continue;
        }
        let group = groups.entry(likeness(launch, workload)).or_insert_with(|| LikeKernels {
            workload,
            seconds: 0.0,
            predicted_cycles: Some(0.0),
            label: label(launches, position),
            members: Vec::new(),
        });
        group.seconds += seconds;
        group.predicted_cycles = group.predicted_cycles.zip(prediction(launch, sizes)).map(|(sum, more)| sum + more);
        group.members.push(launch);
    }
    let mut groups: Vec<LikeKernels> = groups.into_values().collect();
    groups.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    groups
}

/// Names of repeated layers differ in their numbers. Their code may differ too, if only in a message that names its
/// node, so it decides only where the workload is not known.
fn likeness(launch: &Launch, workload: Workload) -> (Workload, BTreeSet<String>, Option<FunctionId>) {
    let names = launch.summary.nodes.iter().map(|node| node.replace(char::is_numeric, "")).collect();
    let is_known = workload.operations.is_some() && workload.bytes.is_some();
    (workload, names, (!is_known).then_some(launch.function))
}

/// The scheduler's cycles, which hold only at the sizes that it assumed.
fn prediction(launch: &Launch, sizes: &Sizes) -> Option<f64> {
    let summary = &launch.summary;
    let is_as_assumed =
        [summary.operations, summary.bytes].iter().all(|&work| sizes.value(work) == Some(work.estimate()));
    (is_as_assumed && summary.cycles > 0.0).then_some(summary.cycles)
}

/// Its nodes. One that the compiler has added, such as a change of layout, goes by its place among the others.
fn label(launches: &[&Launch], position: usize) -> String {
    let nodes = &launches[position].summary.nodes;
    let next = || launches[position..].iter().find_map(|launch| launch.summary.nodes.first());
    let previous = || launches[..position].iter().rev().find_map(|launch| launch.summary.nodes.last());
    let kind = if launches[position].summary.operations.is(0) { "copy" } else { "step" };
    match &nodes[..] {
        [first, _, _, .., last] => format!("{first} … {last} ({} nodes)", nodes.len()),
        [_, ..] => nodes.join(", "),
        [] => match (next(), previous()) {
            (Some(next), _) => format!("({kind} before {next})"),
            (None, Some(previous)) => format!("({kind} after {previous})"),
            (None, None) => format!("({kind} to an output)"),
        },
    }
}

/// The speed-up over `alone`, a run on one thread, if nothing but the task counts limited it.
pub fn modelled_speed_up(launches: &[&Launch], alone: &Lap, sizes: &Sizes, threads: usize) -> f64 {
    let saved = launches.iter().zip(&alone.kernels).map(|(launch, seconds)| {
        let size = |dim| sizes.value(dim).unwrap_or_else(|| dim.estimate());
        let work = size(launch.summary.operations).saturating_add(size(launch.summary.bytes));
        seconds * (1.0 - busiest_share(size(launch.tasks), work, threads))
    });
    alone.total / (alone.total - saved.sum::<f64>())
}

/// The part of a kernel that the thread with the most tasks does, if tasks are equal.
fn busiest_share(tasks: i64, work: i64, threads: usize) -> f64 {
    if tasks <= 0 || work < LEAST_SHARED_WORK {
        return 1.0;
    }
    (tasks as u64).div_ceil(threads as u64) as f64 / tasks as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_takes_as_long_as_its_busiest_thread() {
        let on_sixteen = |tasks| busiest_share(tasks, LEAST_SHARED_WORK, 16);
        assert_eq!([0, 1, 4, 16, 20, 32].map(on_sixteen), [1.0, 1.0, 0.25, 0.0625, 0.1, 0.0625]);
        assert_eq!(busiest_share(32, LEAST_SHARED_WORK - 1, 16), 1.0);
    }
}
