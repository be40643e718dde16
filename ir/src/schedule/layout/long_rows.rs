//! Stores an output in long rows, where a reshape has cut those into short ones, as a detector's head does.
//!
//! ```text
//! y[i < 16*n, j < 4] = x[4*(i % 16) + j, i / 16]   →   y[p < n, c < 64] = x[c, p]
//! ```
//!
//! Both lie the same way in memory, and the second is a plain transposition.

use super::outputs::last_maps;
use crate::{
    Dim, Expr, Tensor, Var,
    analysis::axes::split,
    graph::Graph,
    passes::rewriter::{Replacement, rewrite_maps},
};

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
