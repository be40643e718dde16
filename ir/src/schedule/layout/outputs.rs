//! Computes an output in its place, where it would be a plain copy or a reshape of a map that others read too.
//!
//! ```text
//! t = concat(past, new);  y = f(t);  output = t   →   output = concat(past, new);  y = f(output)
//! ```
//!
//! The outputs' memory is found just before the first of them is written, so no size may be bound or checked later.

use crate::{
    Definition, Node, Tensor,
    analysis::vectors::offset,
    graph::{Graph, Step},
    passes::rewriter::{Replacement, rewrite_maps},
};
use rustc_hash::FxHashMap;

/// The maps that only other maps follow.
pub fn last_maps(graph: &Graph) -> Vec<Tensor> {
    graph.steps.iter().rev().map_while(Step::as_map).collect()
}

pub fn with_outputs_in_place(graph: Graph) -> Graph {
    let last_maps = last_maps(&graph);
    // For each map that takes the place of an output, that output.
    let mut copies: FxHashMap<Tensor, Tensor> = FxHashMap::default();
    for output in graph.outputs.iter().map(|port| port.storage) {
        let Some(Node::Load(source, index)) = output.body().map(|body| body.node()) else { continue };
        let position = offset(output, &Tensor::coordinates(&output.shape()));
        let is_same = source.count() == output.count() && offset(source, &index) == position;
        if is_same && matches!(source.definition(), Definition::Stored(_)) && last_maps.contains(&source) {
            copies.entry(source).or_insert(output);
        }
    }
    if copies.is_empty() {
        return graph;
    }
    let mut placed: FxHashMap<Tensor, Replacement> = FxHashMap::default();
    rewrite_maps(&graph, |tensor, body, output| match copies.get(&tensor) {
        Some(&copy) => {
            placed.entry(copy).or_insert(Replacement::same_layout(output.buffer(&tensor.axes(), body))).clone()
        }
        None => placed.remove(&tensor).unwrap_or_else(|| output.keep(tensor, body)),
    })
}
