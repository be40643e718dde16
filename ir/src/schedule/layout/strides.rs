//! What a map's loads cost along each axis, and transposed copies that make them contiguous.

use crate::{
    Definition, Dim, Expr, Node, Tensor, Var,
    analysis::{axes, vectors::FEWEST_LANES},
    evaluate::steps,
    expr::certain_reductions,
    passes::rewriter::Output,
    program::ALIGNMENT,
    schedule::cost::{CostModel, Supply},
    tuning::{GAIN, LONG_LOOP, MOST_GROWN_BYTES, cycles},
};

/// The axis of a load that alone follows `var`, one for one.
pub fn following_axis(index: &[Dim], var: Var) -> Option<usize> {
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
    source.is_constant() || reads >= GAIN * source.estimated_count()
}

/// About how many values `vars` take together.
pub fn domain_size(vars: &[Var]) -> f64 {
    vars.iter().map(|var| var.extent().estimate() as f64).product()
}

/// The indices of a load that does not follow `var` one for one, with `var` last, if they have far
/// fewer values than the map's `count`. A group's statistic is such a load; it is cheap to store per channel.
/// So is a weight that is only read in another order.
fn small_domain(source: Tensor, index: &[Dim], var: Var, formula: Expr, count: f64) -> Option<Vec<Var>> {
    let mut vars: Vec<Var> = source.stored_at(index.to_vec()).vars().iter().filter(|var| var.is_index()).collect();
    vars.sort_by_key(|&other| other == var);
    let is_irregular = vars.last() == Some(&var)
        && following_axis(index, var).is_none()
        && axes::stride(source, index, var) != Some(1);
    let is_at_hand = |&var: &Var| formula.uses(var) && !var.extent().has_index();
    let is_small = domain_size(&vars) * LONG_LOOP as f64 <= count && vars.iter().all(is_at_hand);
    let is_fixed = |var: Var| var.is_index() && var.extent().constant().is_some();
    let is_weight = source.is_constant() && index.iter().all(|at| at.vars().iter().all(is_fixed));
    let is_reordered = is_weight && domain_size(&vars) == source.estimated_count();
    let is_safe = || index.iter().zip(source.shape().iter()).all(|(at, &extent)| at.within(extent).is(1));
    (is_irregular && (is_small || is_reordered) && is_safe()).then_some(vars)
}

/// What the loads of one vector of `formula` take, along `var`, in a map of `count` elements.
pub fn load_cycles(formula: Expr, var: Var, count: f64, cost: &CostModel) -> f64 {
    let loads = weighted_loads(formula);
    let gathering = |expr: &Expr| match expr.node() {
        Node::Lookup { var: looked_up, position, .. } if position.uses(var) => Some(looked_up),
        _ => None,
    };
    let gathered: Vec<Var> = formula.nodes().iter().filter_map(gathering).collect();
    let is_gathered = |index: &[Dim]| index.iter().any(|at| gathered.iter().any(|&looked_up| at.uses(looked_up)));
    // With lookups, nothing is transposed in registers. Lanes in different rows then fetch a cache line each.
    let has_lookups = formula.nodes().iter().any(|expr| matches!(expr.node(), Node::Lookup { .. }));
    let lines = |source: Tensor, index: &[Dim]| {
        let strides = gathered.iter().chain([&var]).filter_map(|&each| axes::stride(source, index, each));
        let are_apart =
            strides.map(i64::unsigned_abs).any(|stride| stride >= (ALIGNMENT / source.dtype().bytes()) as u64);
        if has_lookups && are_apart { cost.fetch(cost.lanes() * ALIGNMENT as f64, Supply::Cache) } else { 0.0 }
    };
    let of_load = |(source, index, repeats): &(Tensor, Vec<Dim>, f64)| {
        let contiguous = repeats * cost.vector_load();
        let can_transpose = following_axis(index, var).is_some();
        match axes::stride(*source, index, var) {
            _ if is_gathered(index) => repeats * cost.strided_load(None).max(lines(*source, index)),
            Some(0 | 1) => contiguous,
            _ if small_domain(*source, index, var, formula, count).is_some() => contiguous,
            _ if can_transpose && source.is_constant() => contiguous,
            _ if can_transpose && is_worth_transposing(*source, &loads, count) => {
                contiguous + cost.transposition(source.dtype()) * source.estimated_count() / count / loads.len() as f64
            }
            stride => repeats * cost.strided_load(stride).max(lines(*source, index)),
        }
    };
    let of_test = |expr: &Expr| match expr.node() {
        // In a window, that takes a padded copy.
        Node::Guard(holds, inside, _) if holds.uses(var) => {
            let elements: f64 = inside.loads().iter().map(|(source, _)| source.estimated_count()).sum();
            if formula.has_reduction() { cycles::RESULT * elements / count } else { cycles::BORDER }
        }
        Node::Lookup { position, .. } if position.uses(var) => cycles::PIECE * cost.lanes() * steps(formula),
        _ => 0.0,
    };
    loads.iter().map(of_load).sum::<f64>() + formula.nodes().iter().map(of_test).sum::<f64>()
}

/// The same load from a copy of `source` that is contiguous along `var`, unless it is already.
pub fn transposed(source: Tensor, index: &[Dim], var: Var, output: &mut Output) -> Option<Expr> {
    let axis = following_axis(index, var).filter(|_| axes::stride(source, index, var) != Some(1))?;
    let (axes, element) = transposition(source, axis);
    let copy = match source.is_constant() {
        true => output.store_or_fold(&axes, element),
        false => output.once(Definition::Stored, &axes, element),
    };
    Some(load_from(copy, source, index, axis))
}

fn moved_last<T: Copy>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..], &[items[position]]].concat()
}

/// The axes and the formula of a copy of `source` that has `axis` last.
fn transposition(source: Tensor, axis: usize) -> (Vec<Var>, Expr) {
    let mut axes = source.axes();
    let mut index = Tensor::coordinates(&source.shape());
    if let Some(width) = short_row(source, axis) {
        let row = axes.len() - 2;
        let both = Var::index("i", source.dim(row) * width);
        axes.splice(row.., [both]);
        index.splice(row.., [Dim::from(both) / width, Dim::from(both) % width]);
    }
    (moved_last(&axes, axis), source.stored_at(index))
}

/// `formula`, whose reductions read the transposed copies that have been made, where those are contiguous for them.
pub fn from_earlier_copies(formula: Expr, output: &Output) -> Expr {
    let reductions = certain_reductions(formula).into_iter().filter_map(Expr::as_reduction);
    let terms: Vec<Var> = reductions.flat_map(|(_, vars, _)| vars).collect();
    if terms.is_empty() {
        return formula;
    }
    formula.rewrite_loads(|source, index| {
        let strided = terms.iter().filter(|&&var| !source.is_constant() && axes::stride(source, index, var) != Some(1));
        strided.filter_map(|&var| following_axis(index, var)).find_map(|axis| {
            let (axes, element) = transposition(source, axis);
            let copy = output.earlier(Tensor::over(&axes, element, Definition::Stored, source.origin()))?;
            Some(load_from(copy, source, index, axis))
        })
    })
}

/// The length of `source`'s rows, if they are too short to be transposed with `axis`. A copy then has its last two axes as one.
fn short_row(source: Tensor, axis: usize) -> Option<i64> {
    let width = source.shape().last()?.constant()?;
    (axis + 2 < source.rank() && (2..FEWEST_LANES).contains(&width) && !source.is_constant()).then_some(width)
}

fn load_from(copy: Tensor, source: Tensor, index: &[Dim], axis: usize) -> Expr {
    let mut index = index.to_vec();
    if let Some(width) = short_row(source, axis) {
        let row = index.len() - 2;
        let both = index[row] * width + index[row + 1];
        index.splice(row.., [both]);
    }
    copy.stored_at(moved_last(&index, axis))
}

/// `formula` with constants, and data that is read often, transposed to be contiguous along `var`.
pub fn with_contiguous_loads(formula: Expr, var: Var, count: f64, output: &mut Output) -> Expr {
    let loads = weighted_loads(formula);
    formula.rewrite_loads(|source, index| {
        if let Some(vars) = small_domain(source, index, var, formula, count) {
            let element = source.stored_at(index.to_vec());
            let bytes = domain_size(&vars) * source.dtype().bytes() as f64;
            let may_fold = bytes <= source.estimated_bytes().max(MOST_GROWN_BYTES);
            let spread = if may_fold { output.store_or_fold(&vars, element) } else { output.store(&vars, element) };
            return Some(spread.element(&vars));
        }
        is_worth_transposing(source, &loads, count).then(|| transposed(source, index, var, output))?
    })
}

/// `formula`, which is scalar code, with the data that its reduction reads often made contiguous along that.
pub fn with_contiguous_terms(formula: Expr, count: f64, output: &mut Output) -> Expr {
    match certain_reductions(formula).first().and_then(|reduction| reduction.as_reduction()) {
        Some((_, vars, _)) => with_contiguous_loads(formula, vars[vars.len() - 1], count, output),
        None => formula,
    }
}
