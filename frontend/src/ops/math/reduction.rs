//! Reductions over whole axes, and the positions of extremes.

use crate::{
    node::{OnnxNode, Outputs, axes_of},
    operator::{Operator, op},
    ops::indexing::shape::without_axes,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{Result, replaced},
};

const CONSTANT_AXES: &str = "`axes` must be a constant.";

pub const OPERATORS: &[Operator] = &[
    op("ArgMax", |n| arg_extreme(n, Binary::Max)),
    op("ArgMin", |n| arg_extreme(n, Binary::Min)),
    op("Hardmax", hardmax),
    op("ReduceL1", |n| reduce(n, |n, x, axes| sum_of(n, x, axes, Expr::abs))).limited(CONSTANT_AXES),
    op("ReduceL2", |n| in_floats(n, l2)).limited(CONSTANT_AXES),
    op("ReduceLogSum", |n| in_floats(n, log_sum)).limited(CONSTANT_AXES),
    op("ReduceLogSumExp", |n| in_floats(n, log_sum_exp)).limited(CONSTANT_AXES),
    op("ReduceMax", |n| extreme(n, Binary::Max)).limited(CONSTANT_AXES),
    op("ReduceMean", |n| reduce(n, mean)).limited(CONSTANT_AXES),
    op("ReduceMin", |n| extreme(n, Binary::Min)).limited(CONSTANT_AXES),
    op("ReduceProd", |n| reduce(n, |n, x, axes| n.reduce(Binary::Mul, x, axes))).limited(CONSTANT_AXES),
    op("ReduceSum", |n| reduce(n, |n, x, axes| n.reduce(Binary::Add, x, axes))).limited(CONSTANT_AXES),
    op("ReduceSumSquare", |n| reduce(n, |n, x, axes| sum_of(n, x, axes, |x| x * x))).limited(CONSTANT_AXES),
];

/// Applies `keepdims` to a result that has kept its reduced axes.
fn finished(n: &mut OnnxNode, y: Tensor, axes: &[usize]) -> Result<Outputs> {
    Ok(if n.flag("keepdims", true)? { y } else { without_axes(n, y, axes) }.into())
}

fn reduced_axes(n: &mut OnnxNode, rank: usize) -> Result<Vec<usize>> {
    let given = n.constant_ints("axes", 1)?.unwrap_or_default();
    let empty_means_none = n.flag("noop_with_empty_axes", false)?;
    let mut axes = if given.is_empty() && !empty_means_none { (0..rank).collect() } else { axes_of(&given, rank)? };
    axes.sort_unstable();
    Ok(axes)
}

fn reduce(n: &mut OnnxNode, over: impl FnOnce(&mut OnnxNode, Tensor, &[usize]) -> Tensor) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let axes = reduced_axes(n, x.rank())?;
    let y = over(n, x, &axes);
    finished(n, y, &axes)
}

/// For a reduction that takes a root or a logarithm. Integers pass through `f64`.
fn in_floats(n: &mut OnnxNode, over: fn(&mut OnnxNode, Tensor, &[usize]) -> Tensor) -> Result<Outputs> {
    reduce(n, |n, x, axes| {
        let floats = if x.dtype().is_float() { x } else { n.cast(x, DType::F64) };
        let y = over(n, floats, axes);
        n.cast(y, x.dtype())
    })
}

fn extreme(n: &mut OnnxNode, op: Binary) -> Result<Outputs> {
    let x = n.input(0)?;
    let axes = reduced_axes(n, x.rank())?;
    let y = if x.dtype() == DType::Bool {
        // Counted in integers, whose identity for an empty axis lies on the right side of 0.
        let numbers = n.cast(x, DType::I32);
        let found = n.reduce(op, numbers, &axes);
        n.apply(found, |found| found.greater(0))
    } else {
        n.reduce(op, x, &axes)
    };
    finished(n, y, &axes)
}

/// The mean over `axes`, which keep an extent of 1.
pub fn mean(n: &mut OnnxNode, x: Tensor, axes: &[usize]) -> Tensor {
    let count = Dim::product(&axes.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
    let sum = n.reduce(Binary::Add, x, axes);
    n.apply(sum, |sum| sum / count)
}

pub fn sum_of(n: &mut OnnxNode, x: Tensor, axes: &[usize], term: impl FnOnce(Expr) -> Expr) -> Tensor {
    let terms = n.apply(x, term);
    n.reduce(Binary::Add, terms, axes)
}

fn l2(n: &mut OnnxNode, x: Tensor, axes: &[usize]) -> Tensor {
    let squares = sum_of(n, x, axes, |x| x * x);
    n.apply(squares, Expr::sqrt)
}

fn log_sum(n: &mut OnnxNode, x: Tensor, axes: &[usize]) -> Tensor {
    let sum = n.reduce(Binary::Add, x, axes);
    n.apply(sum, Expr::log)
}

fn log_sum_exp(n: &mut OnnxNode, x: Tensor, axes: &[usize]) -> Tensor {
    let largest = n.reduce(Binary::Max, x, axes);
    // Subtracting an infinite maximum from itself would give NaN.
    let shift = n.apply(largest, |largest| largest.abs().less(f64::INFINITY).select(largest, 0.0));
    let powers = n.map(&x.shape(), |at| (x.at(at) - shift.broadcast_at(at)).exp());
    let sum = n.reduce(Binary::Add, powers, axes);
    n.map(&sum.shape(), |at| sum.at(at).log() + shift.at(at))
}

/// The first or last position along `axis` that holds the extreme. A NaN counts as the extreme.
fn position_of_extreme(n: &mut OnnxNode, op: Binary, x: Tensor, axis: usize, takes_last: bool) -> Tensor {
    let extreme = n.reduce(op, x, &[axis]);
    let size = x.dim(axis);
    // Positions as wide as a float share its vector lanes.
    let dtype = if size.never_exceeds(i32::MAX) { DType::I32 } else { DType::I64 };
    let (choice, none) = if takes_last { (Binary::Max, Dim::from(0)) } else { (Binary::Min, size) };
    let found = n.map(&extreme.shape(), |at| {
        Expr::reduce(choice, &[size], |r| {
            let value = x.at(&replaced(at, axis, r[0]));
            let is_extreme = value.equals(extreme.at(at));
            let is_extreme = if x.dtype().is_float() { is_extreme | value.is_nan() } else { is_extreme };
            is_extreme.select(Expr::index(r[0]).cast(dtype), none)
        })
    });
    n.cast(found, DType::I64)
}

fn arg_extreme(n: &mut OnnxNode, op: Binary) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let takes_last = n.flag("select_last_index", false)?;
    let input = n.describe(0);
    let axis = n.axis(0, x.rank())?;
    let positions = position_of_extreme(n, op, x, axis, takes_last);
    n.require(x.dim(axis).at_least(1).or(positions.count().equals(0)), || {
        format!("axis {axis} of {input} must not be empty")
    })?;
    finished(n, positions, &[axis])
}

/// Before opset 13, everything from the axis on is one row.
pub fn softmax_axes(n: &OnnxNode, rank: usize) -> Result<Vec<usize>> {
    Ok(if n.opset() < 13 { (n.axis(1, rank)?..rank).collect() } else { vec![n.axis(-1, rank)?] })
}

fn hardmax(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let axes = softmax_axes(n, x.rank())?;
    let shape = x.shape();
    let axis = axes[0];
    let end = axes[0] + axes.len();
    let rows = n.reshape(x, &[&shape[..axis], &[Dim::product(&shape[axis..end])], &shape[end..]].concat());
    let first = position_of_extreme(n, Binary::Max, rows, axis, false);
    let marks = n.map(&rows.shape(), |at| first.broadcast_at(at).equals(at[axis]).select(Expr::int(x.dtype(), 1), 0));
    Ok(n.reshape(marks, &shape).into())
}
