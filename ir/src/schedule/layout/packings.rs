//! One packing of each weight for all its readers, so that it is stored once.

use crate::{
    Dim, Expr, Node, Tensor, Var, graph::Graph, passes::rewriter::rewrite_maps, tuning::fusion::MOST_GROWN_BYTES,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Packings {
    /// For the weights that a factor reads, the columns of their panels.
    widths: FxHashMap<Vec<Tensor>, usize>,
    /// For a large weight, its element as a load from its panels, in its own axes.
    elements: FxHashMap<Tensor, Expr>,
}

impl Packings {
    /// The width in which the weights of `factor` have been packed before, or else `wanted`.
    pub fn width(&mut self, factor: Expr, wanted: usize) -> usize {
        let weights = factor.loads().into_iter().map(|(source, _)| source).collect();
        *self.widths.entry(weights).or_insert(wanted)
    }

    /// Notes that `packed` is the same as `factor`.
    pub fn note(&mut self, factor: Expr, packed: Expr) {
        let (Node::Load(source, index), Node::Load(panels, _)) = (factor.node(), packed.node()) else { return };
        let mut place: Vec<(Var, Dim)> = Vec::new();
        for (at, axis) in index.into_iter().zip(source.axes()).filter(|(_, axis)| !axis.extent().is(1)) {
            // The factor must have read every element once.
            match at.as_var().filter(|var| var.extent() == axis.extent() && place.iter().all(|(used, _)| used != var)) {
                Some(var) => place.push((var, axis.into())),
                None => return,
            }
        }
        if panels.is_constant() && source.estimated_bytes() > MOST_GROWN_BYTES {
            self.elements.entry(source).or_insert(packed.substitute(&place));
        }
    }

    /// `graph`, in which a gather from a weight that has been packed reads the panels, as a tied embedding does.
    pub fn shared_with_all_readers(&self, graph: Graph) -> Graph {
        let mut is_read_whole = false;
        for step in &graph.steps {
            step.walk(&mut |step| {
                is_read_whole |= step.operands().iter().any(|source| self.elements.contains_key(source))
            });
        }
        if !is_read_whole {
            return graph;
        }
        rewrite_maps(&graph, |tensor, body, output| {
            let from_panels = |source: Tensor, index: &[Dim]| {
                let place: Vec<(Var, Dim)> = source.axes().into_iter().zip(index.iter().copied()).collect();
                Some(self.elements.get(&source)?.substitute(&place))
            };
            output.keep(tensor, body.rewrite_loads(from_panels))
        })
    }
}
