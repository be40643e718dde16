//! Scatters. One whose indices are `start + step × i` on each axis is a slice assignment, which is
//! inverted into a view. Any other is a routine that updates a copy of the data in order, and so is a small
//! assignment to a loop's state, whose copy a pass then removes.

use super::gather::{from_front, index_depth, index_input, require_within};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
};
use aotc_ir::{
    Binary, DType, Definition, Dim, Expr, Tensor, Var,
    graph::{Result, RoutineBuilder, Store, replaced},
};

pub const OPERATORS: &[Operator] = &[
    op("Scatter", scatter_elements),
    op("ScatterElements", scatter_elements),
    op("ScatterND", scatter_nd),
    op("TensorScatter", tensor_scatter),
];

/// A slice assignment rewrites all of a state, unless that has this many elements for each update.
const FEWEST_KEPT_PER_UPDATE: f64 = 4.0;

fn scatter_elements(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let axis = n.axis(0, x.rank())?;
    require_within(n, indices, x, axis)?;
    let target =
        |at: &[Dim]| (0..at.len()).map(|k| if k == axis { indices.at(at) } else { Expr::index(at[k]) }).collect();
    scatter(n, &indices.shape(), target)
}

fn scatter_nd(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let depth = index_depth(indices, x.rank())?;
    let outer = indices.rank() - 1;
    let target = |at: &[Dim]| {
        let looked_up = (0..depth).map(|k| indices.at(&[&at[..outer], &[k.into()]].concat()));
        looked_up.chain(at[outer..].iter().map(|&at| Expr::index(at))).collect()
    };
    scatter(n, &[&indices.shape()[..outer], &x.shape()[depth..]].concat(), target)
}

/// Writes each update, whose tensor must have `shape`, to the index that `target` gives for it.
fn scatter(n: &mut OnnxNode, shape: &[Dim], target: impl Fn(&[Dim]) -> Vec<Expr>) -> Result<Outputs> {
    let x = n.input(0)?;
    let updates = n.input_like(2, x)?;
    n.require_shape(2, shape)?;
    let target = |at: &[Dim]| {
        target(at)
            .into_iter()
            .zip(x.shape().iter())
            .map(|(position, &size)| from_front(position, size))
            .collect::<Vec<_>>()
    };
    let fault = format!("an index is out of range for {}", n.describe(0));
    let reduction = match n.choice("reduction", &["none", "add", "mul", "min", "max", "mean"])? {
        "none" => None,
        "add" if x.dtype() != DType::Bool => Some(Binary::Add),
        "mul" if x.dtype() != DType::Bool => Some(Binary::Mul),
        "min" | "mul" => Some(Binary::Min),
        "max" | "add" => Some(Binary::Max),
        _ => {
            let each = |n: &mut OnnxNode, visit: Visit| for_each_update(n, x, shape, target, &fault, visit);
            return Ok(scatter_mean(n, n.numeric_input(0)?, updates, each).into());
        }
    };
    let combine = |old: Expr, new: Expr| reduction.map_or(new, |op| old.binary(op, new));
    let is_state = matches!(x.definition(), Definition::Cell) || x.is_buffer();
    let is_small_change = is_state && updates.estimated_count() * FEWEST_KEPT_PER_UPDATE <= x.estimated_count();
    if let Some(slices) = as_slices(shape, target).filter(|_| !is_small_change) {
        let is_empty = Dim::product(shape).equals(0);
        for (slice, &size) in slices.iter().zip(x.shape().iter()) {
            let last = slice.start + (slice.count - 1) * slice.step;
            n.require(slice.start.within(size).and(last.within(size)).or(is_empty), || fault.clone())?;
        }
        return Ok(assign_slices(n, x, updates, &slices, combine).into());
    }
    let y = n.buffer(x);
    for_each_update(n, x, shape, target, &fault, &|at, to| Store::new(y, to, combine(y.at(to), updates.at(at))));
    Ok(y.into())
}

/// What to write for an update, given its own index and that of its target.
type Visit<'a> = &'a dyn Fn(&[Dim], &[Dim]) -> Store;

/// Visits the updates in order. Those that differ on an axis that they keep in the target never meet, so such
/// axes are tasks. If the last is one, and no other coordinate depends on it, it is vectorized instead.
fn for_each_update(
    n: &mut OnnxNode,
    x: Tensor,
    shape: &[Dim],
    target: impl Fn(&[Dim]) -> Vec<Expr>,
    fault: &str,
    visit: Visit,
) {
    let axes: Vec<Var> = shape.iter().map(|&extent| Var::index("u", extent)).collect();
    let probe = target(&Vec::from_iter(axes.iter().map(|&axis| Dim::from(axis))));
    let is_kept = |axis: &Var| probe.contains(&Expr::index(*axis));
    let is_row = axes.last().zip(probe.split_last()).is_some_and(|(&last, (&column, others))| {
        column == Expr::index(last) && !others.iter().any(|position| position.uses(last))
    });
    let outer = shape.len() - usize::from(is_row);
    let task_rank = axes[..shape.len().saturating_sub(1)].iter().take_while(|axis| is_kept(axis)).count();
    let fault = n.message(fault);
    n.routine_for_each(&shape[..task_rank], |r, task| {
        r.for_each(&shape[task_rank..outer], |r, rest| {
            let at = [task, rest].concat();
            // A row's own axis is no lookup, so any value can stand for it here.
            let mut positions = target(&[&at[..], &vec![0.into(); shape.len() - outer]].concat());
            positions.truncate(x.rank() - usize::from(is_row));
            resolve(r, &positions, x, &[], &fault, &|r, to| match is_row {
                true => r.lookup(Expr::index(shape[outer]), x.dim(to.len()) + 1, &fault, |r, _| {
                    r.map(shape[outer], |column| vec![visit(&[&at[..], &[column]].concat(), &[to, &[column]].concat())])
                }),
                false => r.write(visit(&at, to)),
            });
        })
    });
}

/// Runs `body` with `positions` as an index into `x`, of which `to` is known so far.
fn resolve(
    r: &mut RoutineBuilder,
    positions: &[Expr],
    x: Tensor,
    to: &[Dim],
    fault: &str,
    body: &dyn Fn(&mut RoutineBuilder, &[Dim]),
) {
    let Some(&position) = positions.get(to.len()) else { return body(r, to) };
    r.lookup(position, x.dim(to.len()), fault, |r, next| {
        resolve(r, positions, x, &[to, &[next]].concat(), fault, body)
    });
}

/// Averages each element with its updates. Every value is divided before it is added, so that no sum
/// overflows; the remainders of integers are added up apart, and the result rounds down.
fn scatter_mean(n: &mut OnnxNode, x: Tensor, updates: Tensor, each: impl Fn(&mut OnnxNode, Visit)) -> Tensor {
    let is_float = x.dtype().is_float();
    let wide = if is_float {
        DType::F64
    } else if x.dtype() == DType::U64 {
        DType::U64
    } else {
        DType::I64
    };
    let ones = n.apply(x, |_| Expr::int(wide, 1));
    let counts = n.buffer(ones);
    each(n, &|_, to| Store::new(counts, to, counts.at(to) + 1));
    let mut total = |op: Binary| {
        let share = |value: Expr, to: &[Dim]| value.cast(wide).binary(op, counts.at(to));
        let own = n.map(&x.shape(), |to| share(x.at(to), to));
        let sums = n.buffer(own);
        each(n, &|at, to| Store::new(sums, to, sums.at(to) + share(updates.at(at), to)));
        sums
    };
    let quotients = total(Binary::Div);
    let remainders = (!is_float).then(|| total(Binary::Rem));
    n.map(&x.shape(), |at| {
        let carry = |rest: Expr| rest / counts.at(at) - (rest % counts.at(at)).less(0).cast(wide);
        remainders.map_or(quotients.at(at), |remainders| quotients.at(at) + carry(remainders.at(at))).cast(x.dtype())
    })
}

/// The positions on one axis of the data that a slice assignment covers.
struct Slice {
    start: Dim,
    step: i64,
    count: Dim,
    /// The axis of the updates that runs along it.
    source: Option<usize>,
}

fn as_slices(shape: &[Dim], target: impl Fn(&[Dim]) -> Vec<Expr>) -> Option<Vec<Slice>> {
    let vars: Vec<Var> = shape.iter().map(|&extent| Var::index("u", extent)).collect();
    let mut slices: Vec<Slice> = Vec::new();
    for position in target(&vars.iter().map(|&var| var.into()).collect::<Vec<_>>()) {
        let position = position.as_dim()?;
        let source = vars.iter().position(|&var| position.uses(var));
        let step = source.map_or(Some(1), |axis| position.stride(vars[axis])?.constant())?;
        let start = source.map_or(position, |axis| position - Dim::from(vars[axis]) * step);
        if start.has_index() || (source.is_some() && slices.iter().any(|slice| slice.source == source)) {
            return None;
        }
        slices.push(Slice { start, step, count: source.map_or(1.into(), |axis| shape[axis]), source });
    }
    let is_covered = |axis: usize| shape[axis].is(1) || slices.iter().any(|slice| slice.source == Some(axis));
    (0..shape.len()).all(is_covered).then_some(slices)
}

fn assign_slices(
    n: &mut OnnxNode,
    x: Tensor,
    updates: Tensor,
    slices: &[Slice],
    combine: impl Fn(Expr, Expr) -> Expr,
) -> Tensor {
    n.map(&x.shape(), |at| {
        let mut covered = Dim::from(1);
        let mut inverse = vec![Dim::from(0); updates.rank()];
        for (slice, &at) in slices.iter().zip(at) {
            let distance = (at - slice.start) * slice.step.signum();
            let step = slice.step.abs();
            covered = covered.and((distance / step).within(slice.count)).and((distance % step).equals(0));
            if let Some(axis) = slice.source {
                inverse[axis] = distance / step;
            }
        }
        Expr::guard(covered, combine(x.at(at), updates.at(&inverse)), x.at(at))
    })
}

/// Writes each sample's update into its cache, from that sample's own position on.
fn tensor_scatter(n: &mut OnnxNode) -> Result<Outputs> {
    let cache = n.input(0)?;
    let update = n.input_like(1, cache)?;
    let axis = n.axis(-2, cache.rank())?;
    if axis == 0 || update.rank() != cache.rank() {
        return Err("the axis must not be the batch, and the update must have the rank of the cache".into());
    }
    let size = cache.dim(axis);
    let count = update.dim(axis);
    let wraps = n.choice("mode", &["linear", "circular"])? == "circular";
    n.require_shape(1, &replaced(&cache.shape(), axis, count))?;
    n.require_shape(2, &[cache.dim(0)])?;
    let starts = n.optional(2)?.map(|_| index_input(n, 2)).transpose()?;
    let fault = "the update does not fit in the cache";
    n.require(size.at_least(count), || fault.into())?;
    let fault = n.message(fault);
    let y = n.map(&cache.shape(), |at| {
        let element =
            |offset: Dim| Expr::guard(offset.within(count), update.at(&replaced(at, axis, offset)), cache.at(at));
        match starts.map(|starts| starts.at(&at[..1]).cast(DType::I64)) {
            None => element(at[axis]),
            Some(start) if wraps => {
                from_front(start % size, size).lookup(size, &fault, |start| element((at[axis] - start) % size))
            }
            Some(start) => start.lookup(size - count + 1, &fault, |start| element(at[axis] - start)),
        }
    });
    Ok(y.into())
}
