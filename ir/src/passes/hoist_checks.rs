//! Moves each check of the outermost region up to where its symbols have their values.
//!
//! A check became a fact for the whole graph, so no kernel may run between its symbols and it. Those
//! on the inputs' sizes come to stand before every kernel.

use crate::graph::{Graph, Step};
use rustc_hash::FxHashMap;

pub fn hoist_checks(graph: &Graph) -> Graph {
    let mut bound_at = FxHashMap::default();
    let mut keyed = Vec::new();
    for (position, step) in (1..).zip(&graph.steps) {
        step.walk(&mut |inner| bound_at.extend(inner.bound_symbols().into_iter().map(|var| (var, position))));
        let key: usize = match step {
            Step::Check(check) => {
                check.holds.vars().iter().filter_map(|var| bound_at.get(&var).copied()).max().unwrap_or(0)
            }
            _ => position,
        };
        keyed.push((key, step.clone()));
    }
    keyed.sort_by_key(|&(key, _)| key);
    Graph { steps: keyed.into_iter().map(|(_, step)| step).collect(), ..graph.clone() }
}
