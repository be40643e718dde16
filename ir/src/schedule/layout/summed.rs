//! Which axes of a map its reader sums over. If they lie together, the reader's depth is one contiguous index.
//!
//! ```text
//! a[h, i, d] = …                                      a'[i, h, d] = …
//! y[i, j] = contract(k: a[k/64, i, k%64] * w)    →    y[i, j] = contract(k: a'[i, k/64, k%64] * w)
//! ```

use crate::{Dim, Node, Tensor, graph::Graph};
use rustc_hash::FxHashMap;

pub struct SummedAxes(FxHashMap<Tensor, Vec<usize>>);

impl SummedAxes {
    pub fn of(graph: &Graph) -> Self {
        let mut summed = FxHashMap::default();
        for contraction in graph.all_steps().into_iter().filter_map(|step| step.as_map()?.body()?.contraction()) {
            let [left, right] = contraction.factors;
            let rows = if left.is_constant() { right } else { left };
            let (Node::Load(source, index), [depth]) = (rows.without_cast().node(), &contraction.depth[..]) else {
                continue;
            };
            let is_summed = |at: Dim| at.uses(*depth) && at.vars().iter().all(|var| var == *depth || !var.is_index());
            let axes = Vec::from_iter((0..index.len()).filter(|&axis| is_summed(index[axis])));
            summed.extend((axes.len() > 1).then_some((source, axes)));
        }
        Self(summed)
    }

    /// None, unless they are several.
    pub fn of_map(&self, map: Tensor) -> &[usize] {
        self.0.get(&map).map_or(&[], Vec::as_slice)
    }
}
