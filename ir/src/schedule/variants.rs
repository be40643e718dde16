//! Kernels in two variants, where the best schedule depends on a dynamic size. Each call picks one by its shapes.
//!
//! ```text
//! p = pack(w)                         if rows <= 2:  y[i, j] = sum(k: x[i, k] * w[k, j])
//! y[i, j] = contract(k: x * p)   →    if rows > 2:   p = pack(w);  y[i, j] = contract(k: x * p)
//! ```
//!
//! A few rows want one wide register tile and nothing packed at run time. Many want the opposite. Both variants
//! read the same packed weights, and write the same tensors.

use super::{
    chooser::Chooser,
    cost::CostModel,
    data::Kernel,
    group,
    register_tile::{row_axes, vector_axis},
};
use crate::{
    Definition, Dim, Expr, Node, Tensor, Var,
    tuning::variants::{FEW_ROWS, LARGE_BATCH, LONG_OPERAND},
};
use rustc_hash::FxHashMap;

type Maps = Vec<(Tensor, Expr)>;

/// The kernels for a run of maps. Those that `escapes` are also read by something else.
pub fn kernels(maps: &[Tensor], escapes: &dyn Fn(Tensor) -> bool, chooser: &Chooser) -> Vec<Kernel> {
    let maps: Maps = maps.iter().map(|&map| (map, map.body().expect("a map has a formula"))).collect();
    let mut readers: FxHashMap<Tensor, Vec<Tensor>> = FxHashMap::default();
    for &(map, body) in &maps {
        body.loads().into_iter().for_each(|(source, _)| readers.entry(source).or_default().push(map));
    }
    let mut kernels: Vec<Kernel> = Vec::new();
    for kernel in group::kernels(&maps, escapes, chooser) {
        let own: Maps = kernel.stages.iter().map(|stage| (stage.tensor, stage.body)).collect();
        let is_kept = |tensor: Tensor| kernel.stages.iter().any(|stage| stage.tensor == tensor && !stage.is_local);
        let long = long_operands(&own, &chooser.cost);
        let Some(rows) = deciding_rows(&kernel) else {
            if long.is_empty() {
                kernels.push(kernel);
            } else {
                kernels.extend(group::kernels(&own, &is_kept, &chooser.assuming(long)));
            }
            continue;
        };
        let is_private = |tensor: Tensor| {
            !escapes(tensor) && readers[&tensor].iter().all(|reader| own.iter().any(|(map, _)| map == reader))
        };
        let has_many = rows.at_least(FEW_ROWS + 1);
        let few = without_packing(&own, &is_private);
        // A copy that only this kernel reads, and only with many rows, need not be made for few.
        for earlier in kernels.iter_mut().filter(|earlier| earlier.condition.is(1)) {
            let root = earlier.root().tensor;
            let has_one_result = earlier.stages.iter().filter(|stage| !stage.is_local).count() == 1;
            if has_one_result && reads(&own, root) && !reads(&few, root) && is_private(root) {
                earlier.condition = has_many;
            }
        }
        let ones = rows.vars().iter().map(|symbol| (symbol, 1.into())).chain(long.iter().copied()).collect();
        let variants = [(few, ones, has_many.not()), (own, [long, many_rows(rows, &chooser.cost)].concat(), has_many)];
        for (maps, sizes, condition) in variants {
            let regrouped = group::kernels(&maps, &is_kept, &chooser.assuming(sizes));
            kernels.extend(regrouped.into_iter().map(|kernel| Kernel { condition, ..kernel }));
        }
    }
    kernels
}

/// Large sizes for the symbols that are the depth or the width of a contraction among `maps`.
fn long_operands(maps: &[(Tensor, Expr)], cost: &CostModel) -> Vec<(Var, Dim)> {
    let mut extents = Vec::new();
    for &(tensor, body) in maps {
        let Some(contraction) = body.contraction() else { continue };
        extents.extend(contraction.depth.iter().map(|var| var.extent()));
        extents.extend(vector_axis(tensor).map(|axis| tensor.dim(axis)));
    }
    extents.retain(|&extent| cost.size(extent) < LONG_OPERAND as f64);
    extents.into_iter().filter_map(Dim::as_var).map(|symbol| (symbol, LONG_OPERAND.into())).collect()
}

/// The rows or columns, along `axes`, that a contraction's panels must serve: many, if a call may have many.
pub fn most_of(axes: &[Var], cost: &CostModel) -> f64 {
    let rows = count(axes);
    let sizes = if may_be_few(rows) { many_rows(rows, cost) } else { Vec::new() };
    cost.size(rows.substitute(&sizes))
}

fn count(axes: &[Var]) -> Dim {
    axes.iter().fold(1.into(), |rows: Dim, axis| rows * axis.extent())
}

/// Whether `rows` is a batch, a length or both. The rows of an image have more factors, and are never few.
fn may_be_few(rows: Dim) -> bool {
    let [term] = &rows.terms()[..] else { return false };
    let are_symbols = term.factors.iter().all(|&factor| Dim::from(factor).as_var().is_some());
    let lengths = term.factors.iter().filter(|&&factor| Dim::from(factor).estimate() > 1).count();
    let is_plain = are_symbols && (1..=2).contains(&term.factors.len()) && lengths <= 1;
    is_plain && term.coefficient <= FEW_ROWS && rows.range().low <= FEW_ROWS.into()
}

/// Sizes at which `rows` are many, if their typical ones make them few.
fn many_rows(rows: Dim, cost: &CostModel) -> Vec<(Var, Dim)> {
    let are_few = cost.size(rows) <= FEW_ROWS as f64;
    rows.vars().iter().next_back().filter(|_| are_few).map(|symbol| (symbol, LARGE_BATCH.into())).into_iter().collect()
}

/// The rows of the kernel's first contraction for which the call decides whether they are few.
fn deciding_rows(kernel: &Kernel) -> Option<Dim> {
    let mut all =
        kernel.stages.iter().filter_map(|stage| Some(count(&row_axes(stage.tensor, &stage.body.contraction()?))));
    all.find(|&rows| may_be_few(rows) && rows.at_least(FEW_ROWS + 1).constant().is_none())
}

fn reads(maps: &[(Tensor, Expr)], tensor: Tensor) -> bool {
    maps.iter().any(|(_, body)| body.loads().iter().any(|(source, _)| *source == tensor))
}

/// `maps`, in which each contraction reads what it would have packed at run time from where that lies.
fn without_packing(maps: &[(Tensor, Expr)], is_private: &dyn Fn(Tensor) -> bool) -> Maps {
    let mut result: Maps = maps.iter().map(|&(tensor, body)| (tensor, unpacked(body, maps).unwrap_or(body))).collect();
    let before = result.clone();
    result.retain(|&(tensor, _)| !reads(maps, tensor) || reads(&before, tensor) || !is_private(tensor));
    result
}

/// `formula` with its contraction as a plain sum over the source of its panels, if a copy makes those.
fn unpacked(formula: Expr, neighbours: &[(Tensor, Expr)]) -> Option<Expr> {
    let mut contraction = formula.contraction()?;
    let node = Expr::from(contraction.clone());
    let Node::Load(panels, index) = contraction.factors[1].node() else { return None };
    let Definition::Stored(copy) = panels.definition() else { return None };
    let Node::Load(source, _) = copy.node() else { return None };
    // Outside this kernel, a source that a map computes may exist only in the scratch of the copy's kernel.
    let is_beside = neighbours.iter().any(|&(tensor, _)| tensor == panels);
    if !is_beside && matches!(source.definition(), Definition::Stored(_)) {
        return None;
    }
    contraction.factors[1] = panels.inlined_at(&index);
    Some(formula.replace(node, contraction.as_sum()))
}
