//! An output is only its bytes, so the map that writes it may have any shape that lies the same way in memory.
//!
//! Their memory is found just before the first of them is written, so no size may be bound or checked later.

use crate::{
    Definition, Dim, Expr, Node, Tensor, Var,
    analysis::{axes::split, vectors::offset},
    graph::{Graph, Step},
    passes::rewriter::{Replacement, rewrite_maps},
};
use rustc_hash::FxHashMap;

/// The maps that only other maps follow.
fn last_maps(graph: &Graph) -> Vec<Tensor> {
    graph.steps.iter().rev().map_while(Step::as_map).collect()
}

/// Makes an output of the map that it would be a plain copy or a reshape of, though others read that too.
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

/// Joins the short rows that a detector's head has: `y[i, j < 4] = x[4*(i % 16) + j, i / 16]` is `y[p, c] = x[c, p]`.
pub fn with_long_output_rows(graph: &Graph, lanes: usize) -> Graph {
    let mut outputs = last_maps(graph);
    outputs.retain(|&map| graph.outputs.iter().any(|port| port.storage == map));
    rewrite_maps(graph, |tensor, body, output| {
        let joined = outputs.contains(&tensor).then(|| in_long_rows(tensor, body, lanes)).flatten();
        let Some((axes, body)) = joined else { return output.keep(tensor, body) };
        let buffer = output.buffer(&axes, body);
        let position = Dim::flatten(&Tensor::coordinates(&tensor.shape()), &tensor.shape());
        Replacement { tensor: buffer, index: position.unflatten(&buffer.shape()) }
    })
}

/// Other axes for the map `tensor`, of which the last is longer, and its formula over those.
fn in_long_rows(tensor: Tensor, body: Expr, lanes: usize) -> Option<(Vec<Var>, Expr)> {
    let axes = tensor.axes();
    let (outer, &[row, column]) = axes.split_last_chunk()?;
    let width = column.extent().constant().filter(|width| (2..lanes as i64).contains(width))?;
    let (digits, body) = split(body, row);
    let (&low, high) = digits.split_last().filter(|(_, high)| !high.is_empty())?;
    let both = Var::index("c", low.extent() * width);
    let body = body.substitute(&[(low, Dim::from(both) / width), (column, Dim::from(both) % width)]);
    let is_one_axis = split(body, both).0.len() == 1;
    is_one_axis.then(|| ([outer, high, &[both]].concat(), body))
}
