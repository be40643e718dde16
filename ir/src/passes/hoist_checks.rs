//! Moves each check up, within its region, to where its symbols have their values.
//!
//! A check of the outermost region became a fact for the whole graph, so no kernel may run between its
//! symbols and it. Those on the inputs' sizes come to stand before every kernel.

use crate::{
    Dim,
    dim::Term,
    graph::{Check, Graph, Step},
};
use rustc_hash::FxHashMap;

pub fn hoist_checks(graph: &Graph) -> Graph {
    Graph { steps: hoisted(&graph.steps), ..graph.clone() }
}

fn hoisted(steps: &[Step]) -> Vec<Step> {
    let mut bound_at = FxHashMap::default();
    let mut keyed: Vec<(usize, Step)> = Vec::new();
    for (position, step) in (1..).zip(steps) {
        bound_at.extend(step.all_bound_symbols().into_iter().map(|var| (var, position)));
        match step {
            Step::Check(check) => keyed.extend(conjuncts(check.holds).into_iter().map(|holds| {
                let ready = holds.vars().iter().filter_map(|var| bound_at.get(&var).copied()).max();
                (ready.unwrap_or(0), Step::Check(Check { holds, message: check.message.clone() }))
            })),
            _ => keyed.push((position, step.with_regions(hoisted))),
        }
    }
    keyed.sort_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, step)| step).collect()
}

/// Each factor of a product is a fact by itself, so each is checked as early as it can be.
fn conjuncts(holds: Dim) -> Vec<Dim> {
    match &holds.terms()[..] {
        [Term { factors, coefficient: 1 }] => factors.iter().map(|&atom| atom.into()).collect(),
        _ => vec![holds],
    }
}
