//! Does what the header of one file says.

use crate::text;
use crate::{
    decisions::decisions,
    values::{Noise, Sizes, agree},
};
use aotc_interpreter::{Array, run_graph, run_program};
use aotc_ir::{
    Machine,
    graph::Graph,
    lower::lower,
    passes,
    schedule::{Decisions, Policy, Schedule, schedule},
};
use aotc_targets::Cpu;

pub struct Case<'a> {
    passes: Vec<&'a str>,
    pub machine: Machine,
    policy: Policy,
    states: usize,
    shown: String,
    runs: Vec<Sizes<'a>>,
    noise: Noise<'a>,
}

fn integer(text: &str) -> Result<i64, String> {
    text.parse().map_err(|_| format!("{text:?} is not an integer"))
}

fn size(text: &str) -> Result<(&str, i64), String> {
    let (name, size) = text.split_once('=').ok_or("a size is written NAME=N")?;
    Ok((name, integer(size)?))
}

impl<'a> Case<'a> {
    pub fn new(header: &'a str) -> Result<Self, String> {
        let mut passes = Vec::new();
        let mut cpu = None;
        let mut policy = Policy { winograd: true, ..Policy::default() };
        let mut states = 0;
        let mut shown = String::new();
        let mut runs = Vec::new();
        let mut noise = Noise::default();
        for line in header.lines().filter(|line| !line.starts_with('#')) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["passes", ref names @ ..] => passes.extend(names),
                ["cpu", name] => cpu = Some(Cpu::named(name)),
                ["show", ref kind @ ..] => shown = kind.join(" "),
                ["states", count] => states = integer(count)? as usize,
                ["precision", "reduced"] => policy.reduced_precision = true,
                ["pin", ref decision @ ..] => policy.pinned.0.extend(decision.join(" ").parse::<Decisions>()?.0),
                ["run", ref sizes @ ..] => runs.push(sizes.iter().copied().map(size).collect::<Result<_, _>>()?),
                ["values", name, range] => {
                    let (start, end) = range.split_once("..").ok_or("values are written START..END")?;
                    noise.ranges.insert(name, integer(start)?..integer(end)?);
                }
                _ => return Err(format!("{line:?} is not a line of a header")),
            }
        }
        if passes.is_empty() {
            return Err("the header names no pass".into());
        }
        if runs.is_empty() {
            runs.push(Sizes::new());
        }
        Ok(Self {
            passes,
            machine: cpu.ok_or("the header names no cpu")?.machine(),
            policy,
            states,
            shown,
            runs,
            noise,
        })
    }

    /// The text that the passes make of `source`, if they keep its values.
    pub fn run(&self, source: &str) -> Result<String, String> {
        let before = self.read(source)?;
        if self.passes.last() == Some(&"schedule") {
            let schedule = self.schedule(&before)?;
            // Only a runtime keeps pages, so `tests/differential/state` checks their values.
            if self.states == 0 {
                self.compare_scheduled(&before, &schedule)?;
            }
            self.replay(&before)?;
            return decisions(&schedule, &self.shown);
        }
        let after = self.apply(&self.passes, &before)?;
        after.verify()?;
        if self.passes.last() == Some(&"find_contractions") {
            // Layout must cope with every contraction, even one that it cannot tile.
            self.compare_scheduled(&before, &schedule(&after, &self.machine, &self.policy))?;
        } else {
            self.compare(&before, |inputs| run_graph(&after, inputs))?;
        }
        let printed = text::write(&after);
        let reprinted = text::write(&self.read(&printed)?);
        if reprinted != printed {
            return Err(format!("the result\n{printed}reads back as\n{reprinted}"));
        }
        Ok(if printed == text::write(&before) { "unchanged\n".into() } else { printed })
    }

    pub fn read(&self, source: &str) -> Result<Graph, String> {
        let mut graph = text::read(source, |name, dtype, count| self.noise.elements(name, dtype, count).into())?;
        for ports in [&mut graph.inputs, &mut graph.outputs] {
            (0..self.states).zip(ports.iter_mut().rev()).for_each(|(number, port)| port.state = Some(number));
        }
        Ok(graph)
    }

    /// Applies all the passes, of which the scheduler is the last.
    pub fn schedule(&self, graph: &Graph) -> Result<Schedule, String> {
        let graph = self.apply(&self.passes[..self.passes.len() - 1], graph)?;
        Ok(schedule(&graph, &self.machine, &self.policy))
    }

    fn replay(&self, graph: &Graph) -> Result<(), String> {
        let graph = self.apply(&self.passes[..self.passes.len() - 1], graph)?;
        let random = schedule(&graph, &self.machine, &Policy { random_seed: Some(1), ..self.policy.clone() });
        let pinned = random.decisions.to_string().parse()?;
        let again = schedule(&graph, &self.machine, &Policy { pinned, ..self.policy.clone() });
        if again.to_string() == random.to_string() { Ok(()) } else { Err(format!("{random}is replayed as\n{again}")) }
    }

    fn apply(&self, names: &[&str], graph: &Graph) -> Result<Graph, String> {
        names.iter().try_fold(graph.clone(), |graph, &name| match name {
            "hoist_checks" => Ok(passes::hoist_checks(&graph)),
            "hoist_scales" => Ok(passes::hoist_scales(&graph)),
            "byte_products" => Ok(passes::byte_products(&graph, &self.machine)),
            "separate_windows" => Ok(passes::separate_windows(&graph)),
            "shrink" => Ok(passes::shrink(&graph)),
            "multiply_first" => Ok(passes::multiply_first(&graph)),
            "fuse" => Ok(passes::fuse(&graph)),
            "store_converted" => Ok(passes::store_converted(&graph)),
            "requantize" => Ok(passes::requantize(&graph, &self.machine)),
            "update_in_place" => Ok(passes::update_in_place(&graph)),
            "find_contractions" => Ok(passes::find_contractions(&graph)),
            _ => Err(format!("no pass from graph to graph is named {name:?}")),
        })
    }

    fn compare_scheduled(&self, before: &Graph, schedule: &Schedule) -> Result<(), String> {
        schedule.verify(&self.machine)?;
        let program = lower(schedule, &self.machine, Default::default(), Default::default());
        self.compare(before, |inputs| run_program(&program, inputs, None))
    }

    /// A run may fail a check if it does so both before and after, but at least one must give values.
    fn compare(
        &self,
        before: &Graph,
        after: impl Fn(&[Array]) -> aotc_interpreter::Result<Vec<Array>>,
    ) -> Result<(), String> {
        let mut has_values = false;
        for sizes in &self.runs {
            let inputs = self.noise.inputs(before, sizes);
            match (run_graph(before, &inputs), after(&inputs)) {
                (Ok(expected), Ok(actual)) => {
                    agree(before, &expected, &actual).map_err(|fault| format!("at {sizes:?}, {fault}"))?;
                    has_values = true;
                }
                (Err(aotc_interpreter::Stop::Check(_)), Err(aotc_interpreter::Stop::Check(_))) => {}
                (expected, actual) => {
                    return Err(format!("at {sizes:?}, it stops with {:?}, then {:?}", expected.err(), actual.err()));
                }
            }
        }
        if has_values { Ok(()) } else { Err("no run gives values".into()) }
    }
}
