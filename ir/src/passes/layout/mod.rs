//! Chooses each map's order in memory, and puts its operands in the form that its loops want.
//!
//! ```text
//! y[n, m, h, w] = sum(c: x[n, c, h, w] * k[m, c])
//!   →  packed[p, c, l] = k[16*p + l, c]                                  at compile time
//!      y'[n, h, w, m]  = sum(c: x[n, c, h, w] * packed[m/16, c, m%16])   readers now read y'
//! ```
//!
//! The last axis is the one that is vectorized. A contraction takes its columns, which makes
//! convolutional networks channels-last; any other map takes the axis along which its loads are
//! cheapest, and so inherits from its neighbours. A pinned map that wants another order gets a copy.

mod contraction;
mod strides;

use super::{
    axes,
    rewriter::{Output, Replacement, rewrite_maps},
};
use crate::{
    Dim, Expr, Machine, Tensor, Var, graph::Graph, schedule::RegisterTiles, schedule::vectors::is_vectorizable,
};
use contraction::Contraction;
use strides::{LANE_COST, load_cost, reduces_rows, with_contiguous_loads};

/// A formula over the digits of a tensor's axes.
struct Nest {
    digits: Vec<Vec<Var>>,
    body: Expr,
}

pub fn choose_layouts(graph: &Graph, machine: &Machine) -> (Graph, RegisterTiles) {
    let mut tiles = RegisterTiles::default();
    let graph = rewrite_maps(graph, |tensor, body, output| {
        let body = axes::order_reductions(body);
        if !is_vectorizable(body) || tensor.shape().iter().all(|extent| extent.is(1)) {
            return output.keep(tensor, body);
        }
        // Splitting everything shows which splits matter, and only those are kept.
        let trial = Nest::new(tensor, body, |_| true);
        let (choice, contraction) = trial.choose(tensor, machine);
        let matters = |axis: usize| match &contraction {
            Some(contraction) => trial.digits[axis].iter().any(|&digit| contraction.vector.uses(digit)),
            None => trial.digits[axis].contains(&choice) || body.has_reduction(),
        };
        let mut nest = Nest::new(tensor, body, matters);
        let (vector, contraction) = nest.choose(tensor, machine);
        let order = nest.order(vector);
        let tile = contraction.and_then(|contraction| contraction.pack(&mut nest.body, &order, machine, output));
        if tile.is_none() && !reduces_rows(nest.body, machine) {
            nest.body = with_contiguous_loads(nest.body, vector, tensor.estimated_count(), output);
        }
        let is_in_place = tensor.is_pinned() && order == tensor.axes();
        let replacement = if is_in_place { output.keep(tensor, nest.body) } else { nest.store(tensor, &order, output) };

        tiles.extend(tile.map(|tile| (replacement.tensor, tile)));
        if is_in_place { replacement } else { output.finish(tensor, replacement) }
    });
    (graph, tiles)
}

impl Nest {
    fn new(tensor: Tensor, mut body: Expr, splits: impl Fn(usize) -> bool) -> Self {
        let mut digits = Vec::new();
        for (axis, var) in tensor.axes().into_iter().enumerate() {
            let (parts, rewritten) = if splits(axis) { axes::split(body, var) } else { (vec![var], body) };
            digits.push(parts);
            body = rewritten;
        }
        Self { digits, body }
    }

    fn vars(&self) -> Vec<Var> {
        self.digits.iter().flatten().copied().filter(|var| !var.extent().is(1)).collect()
    }

    /// The digit to vectorize along, and the contraction that it is the column of, if any.
    fn choose(&self, tensor: Tensor, machine: &Machine) -> (Var, Option<Contraction>) {
        if let Some(contraction) = Contraction::find(self.body, &self.vars(), machine) {
            return (contraction.column, Some(contraction));
        }
        let vars = self.vars();
        let lanes = machine.lanes as f64;
        let last = vars[vars.len() - 1];
        let cost = |var: Var| {
            let extent = var.extent().estimate().max(1) as f64;
            let vectors_per_element = ((extent / lanes).ceil() + 0.5) / extent;
            let copy = if tensor.is_pinned() && var != last { LANE_COST } else { 0.0 };
            (1.0 + load_cost(self.body, var, tensor.estimated_count(), lanes)) * vectors_per_element + copy
        };
        let keeps_order = reduces_rows(self.body, machine);
        (
            vars.iter()
                .rev()
                .copied()
                .min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
                .filter(|_| !keeps_order)
                .unwrap_or(last),
            None,
        )
    }

    /// The digits in memory order: as declared, but with the axis of `vector` last.
    fn order(&self, vector: Var) -> Vec<Var> {
        let mut order: Vec<Var> = self.digits.iter().flatten().copied().collect();
        if order.iter().rev().find(|var| !var.extent().is(1)) != Some(&vector) {
            let siblings = self.digits.iter().find(|digits| digits.contains(&vector)).expect("it is a digit");
            order.sort_by_key(|var| (siblings.contains(var), *var == vector));
        }
        order
    }

    fn store(&self, old: Tensor, order: &[Var], output: &mut Output) -> Replacement {
        let mut positions = Vec::new();
        for (digits, at) in self.digits.iter().zip(Tensor::coordinates(&old.shape())) {
            positions.extend(
                digits
                    .iter()
                    .copied()
                    .zip(at.unflatten(&digits.iter().map(|digit| digit.extent()).collect::<Vec<_>>())),
            );
        }
        let index = order.iter().map(|&var| Dim::from(var).substitute(&positions)).collect();
        Replacement { tensor: output.store(order, self.body), index }
    }
}
