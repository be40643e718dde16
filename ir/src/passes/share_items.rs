//! Lets all items of a batch read the first one's copy of a state, in the calls in which the copies are equal.
//!
//! ```text
//! s[b, j] = contract(d: q[b, d] * keys[b, j, d])   →   s[b, j] = contract(d: q[b, d] * keys[b*items_differ, j, d])
//! ```
//!
//! Beams that were forked from one source then find the keys of its encoder in the cache. The graph must be fused.

use super::rewriter::rewrite_maps;
use crate::{
    Contraction, Dim, Expr, Node, Var,
    graph::{Graph, replaced},
};
use rustc_hash::FxHashSet;

/// `steady` says for each state whether calls tend to leave it as it is.
pub fn share_items(graph: &Graph, steady: &[bool]) -> Graph {
    let inputs = graph.inputs.iter().filter(|input| input.state.is_some_and(|state| steady[state]));
    let batched = inputs.filter(|input| input.shape.first().is_some_and(|batch| batch.constant().is_none()));
    let states = FxHashSet::from_iter(batched.map(|input| input.storage));
    if states.is_empty() {
        return graph.clone();
    }
    let items_differ = Var::size("items_differ");
    let stride = Dim::from(items_differ).smaller(1);
    let mut shared = FxHashSet::default();
    // The items must be a batch of both factors. Rows and columns keep their fixed strides.
    let mut share = |factor: Expr, other: Expr| {
        factor.rewrite_loads(|source, index| {
            let item = index.first()?.as_var().filter(|&item| other.uses(item) && states.contains(&source))?;
            shared.insert(source);
            Some(Expr::load(source, replaced(index, 0, stride * item)))
        })
    };
    let mut in_contraction = |expr: Expr| {
        let Node::Contraction(contraction @ Contraction { factors: [left, right], .. }) = expr.node() else {
            return None;
        };
        Some(Contraction { factors: [share(left, right), share(right, left)], ..contraction }.into())
    };
    // The verifier must know the symbol, which only the states that are read so then keep.
    let mut graph = graph.clone();
    graph.inputs.iter_mut().for_each(|input| input.items_differ = Some(items_differ));
    let mut graph = rewrite_maps(&graph, |old, body, output| output.keep(old, body.rewrite(&mut in_contraction)));
    for input in graph.inputs.iter_mut().filter(|input| !shared.contains(&input.storage)) {
        input.items_differ = None;
    }
    graph
}
