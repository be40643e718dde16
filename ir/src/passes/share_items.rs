//! Lets all items of a batch read the first one's copy of a state, in the calls in which the copies are equal.
//!
//! ```text
//! s[b, j] = contract(d: q[b, d] * keys[b, j, d])   →   s[b, j] = contract(d: q[b, d] * keys[b*items_differ, j, d])
//! ```
//!
//! Beams that were forked from one source then find the keys of its encoder in the cache. The graph must be fused.

use super::rewriter::rewrite_maps;
use crate::{Contraction, Dim, Expr, Node, Tensor, Var, graph::Graph};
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
    let mut graph = graph.clone();
    for input in graph.inputs.iter_mut().filter(|input| states.contains(&input.storage)) {
        input.items_differ = Some(items_differ);
    }
    let mut sharing = Sharing { states, stride: Dim::from(items_differ).smaller(1), shared: FxHashSet::default() };
    let mut graph =
        rewrite_maps(&graph, |old, body, output| output.keep(old, body.rewrite(&mut |expr| sharing.contraction(expr))));
    for input in graph.inputs.iter_mut().filter(|input| !sharing.shared.contains(&input.storage)) {
        input.items_differ = None;
    }
    graph
}

struct Sharing {
    states: FxHashSet<Tensor>,
    stride: Dim,
    /// The states that some contraction now reads so.
    shared: FxHashSet<Tensor>,
}

impl Sharing {
    fn contraction(&mut self, expr: Expr) -> Option<Expr> {
        let Node::Contraction(contraction) = expr.node() else { return None };
        let [left, right] = contraction.factors;
        let factors = [self.factor(left, right), self.factor(right, left)];
        (factors != contraction.factors).then(|| Contraction { factors, ..contraction }.into())
    }

    /// The items must be a batch of both factors. Rows and columns keep their fixed strides.
    fn factor(&mut self, factor: Expr, other: Expr) -> Expr {
        factor.rewrite_loads(|source, index| {
            let item = index.first()?.as_var().filter(|&item| other.uses(item) && self.states.contains(&source))?;
            self.shared.insert(source);
            Some(Expr::load(source, [&[self.stride * Dim::from(item)], &index[1..]].concat()))
        })
    }
}
