//! What a map's loads cost along each axis, and transposed copies that make them contiguous.

use crate::{
    Dim, Expr, Machine, Node, Tensor, Var,
    evaluate::steps,
    expr::certain_reductions,
    passes::{axes, fuse::MOST_GROWN_BYTES, rewriter::Output},
};

/// The cost of a strided load per lane, where a contiguous one costs 1 per vector.
pub const LANE_COST: f64 = 0.7;

/// Whether `formula` reduces over contiguous data. The reduction then has the lanes, and the order
/// of the result does not matter.
pub fn reduces_rows(formula: Expr, machine: &Machine) -> bool {
    certain_reductions(formula).into_iter().any(|reduction| {
        let Node::Reduce(_, depth, body) = reduction.node() else { return false };
        let inner = depth[depth.len() - 1];
        let steps: Vec<Option<i64>> =
            body.loads().iter().map(|(source, index)| axes::stride(*source, index, inner)).collect();
        inner.extent().estimate() >= machine.lanes as i64
            && steps.contains(&Some(1))
            && steps.iter().all(|step| matches!(step, Some(0 | 1)))
    })
}

/// The axis of a load that alone follows `var`, one for one.
fn following_axis(index: &[Dim], var: Var) -> Option<usize> {
    let mut axes = (0..index.len()).filter(|&axis| index[axis].uses(var));
    axes.next().filter(|&axis| axes.next().is_none() && index[axis].stride(var).is_some_and(|stride| stride.is(1)))
}

/// The loads of a formula, each with how often it runs per evaluation.
fn weighted_loads(formula: Expr) -> Vec<(Tensor, Vec<Dim>, f64)> {
    let repeats = |index: &[Dim]| {
        if index.iter().flat_map(|at| at.vars().iter()).all(|var| formula.uses(var)) { 1.0 } else { steps(formula) }
    };
    formula.loads().into_iter().map(|(source, index)| (source, index.clone(), repeats(&index))).collect()
}

/// Whether a transposed copy of `source` costs less than the strided loads from it do.
fn is_worth_transposing(source: Tensor, loads: &[(Tensor, Vec<Dim>, f64)], count: f64) -> bool {
    let reads: f64 = loads.iter().filter(|(other, ..)| *other == source).map(|(.., repeats)| repeats * count).sum();
    source.is_constant() || reads >= 2.0 * source.estimated_count()
}

/// About how many values `vars` take together.
pub fn domain_size(vars: &[Var]) -> f64 {
    vars.iter().map(|var| var.extent().estimate() as f64).product()
}

/// The indices of a load that does not follow `var` one for one, with `var` last, if they have far
/// fewer values than the map's `count`. A group's statistic is such a load; it is cheap to store per channel.
fn small_domain(source: Tensor, index: &[Dim], var: Var, formula: Expr, count: f64) -> Option<Vec<Var>> {
    let mut vars: Vec<Var> = source.stored_at(index.to_vec()).vars().iter().filter(|var| var.is_index()).collect();
    vars.sort_by_key(|&other| other == var);
    let is_irregular = vars.last() == Some(&var)
        && following_axis(index, var).is_none()
        && axes::stride(source, index, var) != Some(1);
    let is_small = domain_size(&vars) * 16.0 <= count;
    let is_safe = || index.iter().zip(source.shape().iter()).all(|(at, &extent)| at.within(extent).is(1));
    (is_irregular && is_small && vars.iter().all(|&var| formula.uses(var) && !var.extent().has_index()) && is_safe())
        .then_some(vars)
}

/// The cost of one vector of `formula` along `var`.
pub fn load_cost(formula: Expr, var: Var, count: f64, lanes: f64) -> f64 {
    let loads = weighted_loads(formula);
    let cost = |(source, index, repeats): &(Tensor, Vec<Dim>, f64)| match axes::stride(*source, index, var) {
        Some(0 | 1) => *repeats,
        _ if small_domain(*source, index, var, formula, count).is_some() => *repeats,
        _ if following_axis(index, var).is_some() && source.is_constant() => *repeats,
        _ if following_axis(index, var).is_some() && is_worth_transposing(*source, &loads, count) => {
            repeats + LANE_COST * lanes * source.estimated_count() / count / loads.len() as f64
        }
        _ => repeats * lanes * LANE_COST,
    };
    let penalty = |expr: &Expr| match expr.node() {
        Node::Guard(holds, ..) if holds.uses(var) => 0.25 * steps(formula),
        Node::Lookup { position, .. } if position.uses(var) => 4.0 * lanes * steps(formula),
        _ => 0.0,
    };
    loads.iter().map(cost).sum::<f64>() + formula.nodes().iter().map(penalty).sum::<f64>()
}

/// The same load from a copy of `source` that is contiguous along `var`, unless it is already.
pub fn transposed(source: Tensor, index: &[Dim], var: Var, output: &mut Output) -> Option<Expr> {
    let axis = following_axis(index, var).filter(|_| axes::stride(source, index, var) != Some(1))?;
    Some(load_from(transposed_copy(source, axis, output), index, axis))
}

fn moved_last<T: Copy>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..], &[items[position]]].concat()
}

fn transposed_copy(source: Tensor, axis: usize, output: &mut Output) -> Tensor {
    output.store_or_fold(&moved_last(&source.axes(), axis), source.stored_at(Tensor::coordinates(&source.shape())))
}

fn load_from(copy: Tensor, index: &[Dim], axis: usize) -> Expr {
    copy.stored_at(moved_last(index, axis))
}

/// `formula` with constants, and data that is read often, transposed to be contiguous along `var`.
pub fn with_contiguous_loads(formula: Expr, var: Var, count: f64, output: &mut Output) -> Expr {
    let loads = weighted_loads(formula);
    let mut copies = rustc_hash::FxHashMap::default();
    formula.rewrite_loads(|source, index| {
        if let Some(vars) = small_domain(source, index, var, formula, count) {
            let element = source.stored_at(index.to_vec());
            let bytes = domain_size(&vars) * source.dtype().bytes() as f64;
            let may_fold = bytes <= source.estimated_bytes().max(MOST_GROWN_BYTES);
            let spread = if may_fold { output.store_or_fold(&vars, element) } else { output.store(&vars, element) };
            return Some(spread.stored_at(vars.into_iter().map(Dim::from).collect()));
        }
        let axis = following_axis(index, var)
            .filter(|_| axes::stride(source, index, var) != Some(1) && is_worth_transposing(source, &loads, count))?;
        Some(load_from(
            *copies.entry((source, axis)).or_insert_with(|| transposed_copy(source, axis, output)),
            index,
            axis,
        ))
    })
}
