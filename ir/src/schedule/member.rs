//! A map while it is grouped and tiled, with the answers to what that asks again and again.

use super::{
    chooser::Chooser,
    cost::{CostModel, Supply},
    data::RegisterTile,
    jam::Looped,
    nest::is_affine_in_both,
    register_tile::{self, vector_axis},
};
use crate::{
    Dim, Expr, Node, Tensor, Var,
    analysis::{
        axes::stride,
        vectors::{case_axes, reduces_along_lanes, source_axis},
    },
    expr::certain_reductions,
    program::ALIGNMENT,
    tuning::{CHAINS, FAR_BYTES, FAR_MORE, GAIN, LONG_LOOP, MOST_UNROLLED, USUAL_LENGTH},
};
use std::rc::Rc;

/// A future stage.
#[derive(Clone)]
pub struct Member {
    pub map: Rc<MapFacts>,
    /// Which of the tensor's axes each shared axis is.
    pub shared: Vec<usize>,
    pub is_local: bool,
}

pub struct MapFacts {
    pub tensor: Tensor,
    pub body: Expr,
    pub lanes: usize,
    /// Whether the lanes hold the terms of its reduction, and not its results.
    pub reduces_along_lanes: bool,
    /// At the sizes that are assumed.
    pub cycles: f64,
    /// What those are proportional to.
    pub steps: Dim,
    pub product: Option<ProductFacts>,
    pub case_axes: Vec<Var>,
    /// Outer axes of which a tile needs a few positions, and how many.
    pub multiples: Vec<(Var, usize)>,
    /// Whether its reduction reads rows that lie far apart, each of which is best read whole.
    pub reduces_far_rows: bool,
    pub has_borders: bool,
}

pub struct ProductFacts {
    pub tile: RegisterTile,
    /// For each axis, whether the packed operand is the same all along it.
    pub is_row: Vec<bool>,
    /// What one row of the first factor, and one column of the second, take in memory.
    pub row_bytes: Dim,
    pub column_bytes: Dim,
}

/// How two neighbouring axes of a map would fare as one axis of tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collapse {
    Free,
    /// Each position would take divisions to find its indices.
    Divides,
    /// Its loops need the two apart.
    Refused,
}

impl MapFacts {
    pub fn new(tensor: Tensor, body: Expr, chooser: &Chooser) -> Self {
        let chooser = &chooser.for_map(tensor, body);
        let cost = &chooser.cost;
        let axes = tensor.axes();
        let product = body.contraction().map(|contraction| {
            let tile = register_tile::choose(tensor, &contraction, chooser);
            let element_bytes = contraction.factors[0].dtype().bytes() / tile.dot.map_or(1, |dot| dot.per_lane());
            let is_row = axes.iter().map(|&axis| !contraction.factors[1].uses(axis)).collect();
            let row_bytes = body.block_count() * steps_of(&contraction.depth) * element_bytes;
            ProductFacts { tile, is_row, row_bytes, column_bytes: register_tile::column_bytes(body) }
        });
        // With few rows, it is the weights that take the time.
        let weights = body.sources().filter(|source| source.is_constant());
        let is_streaming = product.as_ref().is_some_and(|product| product.tile.streams_weights);
        let streamed_bytes = if is_streaming { weights.map(|source| cost.bytes(source)).sum() } else { 0.0 };
        let terms = certain_reductions(body).first().map_or(1.into(), |sum| steps_of(sum.node().bound_vars()));
        Self {
            tensor,
            body,
            lanes: cost.machine.lanes,
            reduces_along_lanes: vector_axis(tensor)
                .is_some_and(|inner| reduces_along_lanes(body, axes[inner], cost.machine.lanes)),
            cycles: cost.map(tensor, body).max(cost.fetch(streamed_bytes, Supply::Memory)),
            steps: tensor.count() * terms,
            product,
            case_axes: case_axes(&axes, body),
            multiples: vector_axis(tensor)
                .map_or(Vec::new(), |inner| multiples(body, &axes[..inner], axes[inner], cost)),
            reduces_far_rows: Looped::find(body)
                .is_some_and(|looped| looped.taps.len() == 1 && distance(body, looped.taps[0]) > FAR_BYTES),
            has_borders: body.nodes().iter().any(|expr| matches!(expr.node(), Node::Guard(..))),
        }
    }

    pub fn tile(&self) -> Option<RegisterTile> {
        self.product.as_ref().map(|product| product.tile)
    }

    /// The columns of its register tile.
    pub fn tile_width(&self) -> Option<usize> {
        Some(self.tile()?.vectors * self.lanes)
    }

    pub fn is_row(&self, axis: usize) -> bool {
        self.product.as_ref().is_some_and(|product| product.is_row[axis])
    }

    /// Whether it is the contraction's N, or else has the lanes.
    pub fn is_vectorized(&self, axis: usize) -> bool {
        Some(axis) == vector_axis(self.tensor) && (self.product.is_some() || !self.reduces_along_lanes)
    }

    /// Whether neighbours along `axis` may be jammed.
    pub fn may_jam(&self, axis: usize) -> bool {
        let var = self.tensor.axes()[axis];
        let slides = |(_, index): &(Tensor, Vec<Dim>)| {
            index.iter().any(|at| at.uses(var) && at.vars().iter().any(|tap| !self.body.uses(tap)))
        };
        let is_window = || Some(axis + 1) == vector_axis(self.tensor) && self.body.loads().iter().any(slides);
        self.product.is_none() && (self.multiples.iter().any(|&(wanted, _)| wanted == var) || is_window())
    }

    pub fn collapse(&self, high: usize, low: usize) -> Collapse {
        let axes = self.tensor.axes();
        let nodes = self.body.nodes();
        let is_unswitched = |expr: &Expr| match expr.node() {
            Node::Rarely(holds, ..) => holds.uses(axes[high]) != holds.uses(axes[low]),
            _ => false,
        };
        let is_affine = |&expr: &Expr| is_affine_in_both(expr, axes[high], axes[low]);
        let has_lanes = self.is_vectorized(high) || self.is_vectorized(low);
        let has_cases = [high, low].iter().any(|&axis| self.case_axes.contains(&axes[axis]));
        match &self.product {
            _ if nodes.iter().any(is_unswitched) => Collapse::Refused,
            // Register tiles count through their rows as one in any case.
            Some(_) if self.is_row(high) == self.is_row(low) && !has_lanes => Collapse::Free,
            None if nodes.iter().all(is_affine) && is_affine(&self.tensor.element(&axes)) => Collapse::Free,
            None if !has_lanes && !has_cases && !self.may_jam(high) && !self.may_jam(low) => Collapse::Divides,
            _ => Collapse::Refused,
        }
    }

    /// What it wants a block of `axis`, which has this extent, to be a multiple of. `None` if it must stay whole.
    pub fn granule(&self, axis: usize, extent: Dim) -> Option<usize> {
        let var = self.tensor.axes()[axis];
        let is_last_row = || {
            self.is_row(axis) && (axis + 1..self.tensor.rank()).all(|it| !self.is_row(it) || self.tensor.dim(it).is(1))
        };
        match self.tile() {
            Some(_) if self.is_vectorized(axis) => self.tile_width(),
            Some(tile) if is_last_row() => Some(tile.rows),
            Some(_) => Some(1),
            None if self.case_axes.contains(&var) => None,
            None if self.is_vectorized(axis) => {
                // A reduction shares its loop among many vectors.
                let granule = self.lanes * if self.body.has_reduction() { MOST_UNROLLED } else { CHAINS / 2 };
                extent.constant().is_none_or(|extent| extent as f64 > GAIN * granule as f64).then_some(granule)
            }
            None if self.reduces_along_lanes => Some(1),
            None => Some(self.multiples.iter().find(|&&(wanted, _)| wanted == var).map_or(1, |&(_, count)| count)),
        }
    }
}

/// How many values `vars` take together, or about how many if that varies within a map.
pub fn steps_of(vars: &[Var]) -> Dim {
    let steps = |var: &Var| Some(var.extent()).filter(|it| !it.has_index()).unwrap_or(USUAL_LENGTH.into());
    Dim::product(&Vec::from_iter(vars.iter().map(steps)))
}

/// The most bytes that a load of `formula` moves by when `var` grows by one.
pub fn distance(formula: Expr, var: Var) -> f64 {
    let bytes = |(source, index): &(Tensor, Vec<Dim>)| {
        Some(stride(*source, index, var)?.abs() as f64 * source.dtype().bytes() as f64)
    };
    formula.loads().iter().filter_map(bytes).fold(0.0, f64::max)
}

/// What a tile of a map over `outer` and `inner` needs, to use all that it loads.
fn multiples(formula: Expr, outer: &[Var], inner: Var, cost: &CostModel) -> Vec<(Var, usize)> {
    // A transposing map needs whole cache lines, and a few in a row where it cannot count on the cache.
    if let Some(across) = source_axis(formula, outer, inner, cost.machine.lanes) {
        let is_far =
            distance(formula, inner) >= FAR_BYTES && formula.only_moves_data() && across == outer[outer.len() - 1];
        return vec![(across, if is_far { FAR_MORE as usize } else { 1 } * ALIGNMENT / cost.machine.lane_bytes)];
    }
    // Neighbours share the loads of a long reduction.
    if let Some(looped) = Looped::find(formula) {
        let sharing = outer.iter().filter(|&&axis| looped.shares_along(axis, inner));
        let count = |axis: Var| {
            let covered = |&count: &usize| (axis.extent().estimate().max(1) as usize).next_multiple_of(count);
            (MOST_UNROLLED - 2..MOST_UNROLLED).min_by_key(covered).expect("there are counts")
        };
        return sharing.map(|&axis| (axis, count(axis))).collect();
    }
    // A copy into panels needs a good part of each row that it visits.
    let Some((&row, others)) = outer.split_last() else { return Vec::new() };
    let is_near = |&&axis: &&Var| (1.0..FAR_BYTES).contains(&distance(formula, axis));
    let near =
        others.iter().filter(is_near).filter(|_| distance(formula, row) >= FAR_BYTES && formula.loads().len() == 1);
    near.map(|&axis| (axis, (FAR_BYTES / distance(formula, axis)).min(LONG_LOOP as f64) as usize)).collect()
}

impl Member {
    /// The same member, sharing only these of its shared axes.
    pub fn keeping(&self, kept: &[usize]) -> Self {
        Self { shared: kept.iter().map(|&shared| self.shared[shared]).collect(), ..self.clone() }
    }
}
