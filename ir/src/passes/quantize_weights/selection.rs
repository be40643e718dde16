//! Which constants are quantized, along which axis, and to how many bits.

use super::search::BLOCK;
use crate::{
    DType, Dim, Expr, Node, Tensor, Var,
    analysis::embeddings::embeddings,
    expr::certain_reductions,
    graph::{Graph, Step},
    tensor::Origin,
    tuning::{FAR_MORE, SMALL_WEIGHT},
};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The widths that codes can have.
pub const WIDTHS: [u32; 4] = [4, 5, 6, 8];

/// A matrix product: the sum, over `step`, of `activation` times the element of `weight` at `index`.
pub struct WeightProduct {
    pub sum: Expr,
    pub activation: Expr,
    pub step: Var,
    pub weight: Tensor,
    pub index: Vec<Dim>,
    /// The axis of the weight that is summed.
    pub depth_axis: usize,
}

impl WeightProduct {
    /// Those in `body`, the formula of `map`.
    pub fn all_in(map: Tensor, body: Expr) -> Vec<Self> {
        certain_reductions(body).into_iter().filter_map(|sum| Self::new(map, sum)).collect()
    }

    fn new(map: Tensor, sum: Expr) -> Option<Self> {
        let products = sum.as_products()?;
        let [step] = products.depth[..] else { return None };
        let mut factors = products.factors;
        factors.sort_by_key(|factor| factor.is_constant());
        let [activation, factor] = factors;
        let Node::Load(weight, index) = factor.node() else { return None };
        let depth_axis = index.iter().position(|at| at.as_var() == Some(step))?;
        let is_whole_axis =
            weight.dim(depth_axis) == step.extent() && index.iter().filter(|at| at.uses(step)).count() == 1;
        // That leaves out a convolution with one tap, for which rounding the activations costs more than it saves.
        let column = map.axes().into_iter().rfind(|axis| !axis.extent().is(1))?;
        let has_columns = factor.uses(column) && !activation.uses(column);
        let is_plain = !activation.is_constant() && !activation.has_reduction();
        (is_whole_axis && has_columns && is_plain).then_some(Self { sum, activation, step, weight, index, depth_axis })
    }
}

/// The factors of the sums of products in `body` that are loads, each with the longest of its axes that are summed.
fn filters(body: Expr) -> Vec<(Tensor, usize)> {
    let mut found = Vec::new();
    for products in body.nodes().into_iter().filter_map(Expr::as_products) {
        for factor in products.factors {
            let Node::Load(filter, index) = factor.node() else { continue };
            let is_summed = |&axis: &usize| products.depth.iter().any(|&step| index[axis].as_var() == Some(step));
            let longest = (0..index.len()).filter(is_summed).max_by_key(|&axis| filter.dim(axis).estimate());
            found.extend(longest.map(|axis| (filter, axis)));
        }
    }
    found
}

/// Whether `tensor` is a large constant that the file holds as floats. What was quantized or is generated stays as it is.
fn is_float_weight(tensor: Tensor) -> bool {
    if !tensor.is_constant() || tensor.dtype() != DType::F32 || tensor.estimated_count() <= SMALL_WEIGHT {
        return false;
    }
    let floats = tensor.parts().into_iter().filter(|part| part.body().is_none() && !part.dtype().is_integer());
    floats.map(Tensor::estimated_count).sum::<f64>() >= tensor.estimated_count()
}

pub struct Selected {
    pub depth_axis: usize,
    pub bits: u32,
    /// Whether it is neither a table nor a factor of a matrix product, so that only kernels for floats read it.
    pub is_filter: bool,
    /// Of its first reader.
    pub origin: Origin,
}

/// The weights to quantize, if most are to have `bits`.
pub fn select(graph: &Graph, bits: u32) -> BTreeMap<Tensor, Selected> {
    let mut maps = Vec::new();
    let mut kept = FxHashSet::default();
    for step in graph.all_steps() {
        match step {
            Step::Map(map) => maps.extend(map.body().filter(|_| !map.is_constant()).map(|body| (*map, body))),
            _ => kept.extend(step.operands()),
        }
    }
    let suits = |weight: Tensor, axis: usize| {
        is_float_weight(weight) && weight.dim(axis).estimate() >= BLOCK as i64 && !kept.contains(&weight)
    };
    let mut selected = BTreeMap::new();
    // The first reader decides.
    let mut choose = |weight: Tensor, depth_axis: usize, is_filter: bool, reader: Tensor| {
        selected.entry(weight).or_insert_with(|| Selected { depth_axis, bits, is_filter, origin: reader.origin() });
        weight
    };
    let mut factors = Vec::new();
    for &(map, body) in &maps {
        let products = WeightProduct::all_in(map, body).into_iter().filter(|it| suits(it.weight, it.depth_axis));
        factors.extend(products.map(|product| choose(product.weight, product.depth_axis, false, map)));
    }
    let mut looked_up = FxHashSet::default();
    for &(map, body) in &maps {
        let tables = embeddings(body).into_iter().filter(|&table| table.rank() == 2 && suits(table, 1));
        looked_up.extend(tables.map(|table| choose(table, 1, false, map)));
    }
    for &(map, body) in &maps {
        for (filter, depth_axis) in filters(body).into_iter().filter(|&(filter, axis)| suits(filter, axis)) {
            choose(filter, depth_axis, true, map);
        }
    }
    let largest_factor = factors.iter().map(|weight| weight.estimated_count()).fold(0.0, f64::max);
    let mean = selected.keys().map(|weight| weight.estimated_count()).sum::<f64>() / selected.len() as f64;
    for (weight, each) in &mut selected {
        let count = weight.estimated_count();
        let depth = weight.dim(each.depth_axis).estimate() as f64;
        let is_table = looked_up.contains(weight);
        // More bits for these cost little. A table that is no vocabulary may hold the likes of sines.
        let is_small = FAR_MORE * count <= mean || (is_table && count < largest_factor);
        // No later layer averages the errors of the last product, and a table's rows are not summed at all.
        let is_at_an_end = is_table || factors.last() == Some(weight);
        // Its few results carry all that goes on, as in the second half of an MLP.
        let narrows = depth * depth > count;
        let rules = [(is_small, 8), (is_at_an_end, 6), (narrows, wider(bits))];
        each.bits = rules.into_iter().filter_map(|(holds, least)| holds.then_some(least)).fold(bits, u32::max);
    }
    selected
}

/// The next width after `bits`, if there is one.
pub fn wider(bits: u32) -> u32 {
    WIDTHS.into_iter().find(|&width| width > bits).unwrap_or(bits)
}
