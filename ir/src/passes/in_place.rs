//! Lets a buffer take over the memory of its source, where nothing reads that afterwards.
//!
//! ```text
//! while again:                         while again:
//!   t1[i, j] = state[i, j]
//!   routine: t1[row, j] = …       →      routine: state[row, j] = …
//!   t2[i, j] = t1[i, j]
//!   assign state = t2
//! ```
//!
//! So a routine updates a loop's state or an earlier routine's result in place, and writes an output
//! directly. This runs after fusion, which settles where each tensor is read.

use super::rewriter::{Replacement, rewrite_maps};
use crate::{
    Node, Tensor,
    analysis::growth::same_element,
    graph::{Graph, Step},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn update_in_place(graph: &Graph) -> Graph {
    let outputs = graph.outputs.iter().map(|output| output.storage).collect();
    let mut search = Search { outputs, needless: FxHashSet::default() };
    let graph = Graph { steps: search.region(&graph.steps), ..graph.clone() };
    if search.needless.is_empty() {
        return graph;
    }
    rewrite_maps(&graph, |old, body, output| match body.node() {
        Node::Load(source, _) if search.needless.contains(&old) => Replacement::same_layout(source),
        _ => output.keep(old, body),
    })
}

struct Search {
    outputs: FxHashSet<Tensor>,
    /// The copies that become their sources.
    needless: FxHashSet<Tensor>,
}

/// The tensor that `copy` repeats, element for element.
fn source_of(copy: Tensor) -> Option<Tensor> {
    same_element(copy, copy.body()?).filter(|source| copy.is_buffer() && source.shape() == copy.shape())
}

impl Search {
    /// The steps, without the assignments of cells that are updated in place.
    fn region(&mut self, steps: &[Step]) -> Vec<Step> {
        let mut last_read = FxHashMap::default();
        // The outputs get their memory together, once all their sizes are known and checked.
        let mut sizes_settled = 0;
        for (position, step) in steps.iter().enumerate() {
            step.walk(&mut |inner| {
                last_read.extend(inner.operands().into_iter().map(|read| (read, position)));
                if matches!(inner, Step::Check(_)) || !inner.bound_symbols().is_empty() {
                    sizes_settled = position + 1;
                }
            });
        }
        // For each buffer, the position of the step that first fills its memory.
        let mut filled: FxHashMap<Tensor, usize> = FxHashMap::default();
        // For each that starts as the last copy of a tensor from outside the region, that copy.
        let mut taken_from_outside: FxHashMap<Tensor, Tensor> = FxHashMap::default();
        for (position, step) in steps.iter().enumerate() {
            let &Step::Map(copy) = step else { continue };
            filled.extend(copy.is_buffer().then_some((copy, position)));
            let is_spent = |source: &Tensor| last_read[source] == position && !self.outputs.contains(source);
            let Some(source) = source_of(copy).filter(is_spent) else { continue };
            match filled.get(&source).copied() {
                Some(first) if first >= sizes_settled || !self.outputs.contains(&copy) => {
                    self.needless.insert(copy);
                    filled.insert(copy, first);
                    taken_from_outside.extend(taken_from_outside.get(&source).map(|&first| (copy, first)));
                }
                Some(_) => {}
                None => _ = taken_from_outside.insert(copy, copy),
            }
        }
        let mut steps: Vec<Step> = steps.iter().map(|step| step.with_regions(|steps| self.region(steps))).collect();
        if let Some(Step::Assign(assignments)) = steps.last_mut() {
            assignments.retain(|each| {
                let round_trip =
                    taken_from_outside.get(&each.source).filter(|&&first| source_of(first) == Some(each.cell));
                self.needless.extend(round_trip);
                round_trip.is_none()
            });
        }
        steps
    }
}
