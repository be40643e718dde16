//! Operators that choose elements by their values, so that the data decides an order or a size.

use super::shape::extents;
use crate::{
    node::{OnnxNode, Outputs, axis_of},
    operator::{Operator, op},
    ops::helpers::ranking::{Ranking, precedes, require_sortable, sorted_positions},
    value::Value,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{INTERNAL, Result, replaced},
};

pub const OPERATORS: &[Operator] = &[
    op("Compress", compress),
    op("NonZero", non_zero),
    op("Unique", unique).limited("All NaNs count as one value, the largest."),
];

/// The positions at which a boolean vector is true. They stay known if the vector is.
pub fn true_positions(n: &mut OnnxNode, flags: Tensor) -> Tensor {
    if flags.body().and_then(Expr::as_constant) == Some(1) {
        return n.map(&flags.shape(), |at| Expr::index(at[0]));
    }
    let Some(known) = flags.is_constant().then(|| n.constant_elements(flags)).flatten() else {
        return n.true_positions(flags);
    };
    let positions: Vec<u64> = (0..).zip(known).filter(|&(_, flag)| flag != 0).map(|(position, _)| position).collect();
    n.constant_of(DType::I64, &[positions.len() as i64], positions)
}

/// The slices of `x` along `axis` at a vector of `positions`.
pub fn take(n: &mut OnnxNode, x: Tensor, axis: usize, positions: Tensor, fault: &str) -> Tensor {
    n.map(&replaced(&x.shape(), axis, positions.dim(0)), |at| {
        positions.at(&[at[axis]]).lookup(x.dim(axis), fault, |source| x.at(&replaced(at, axis, source)))
    })
}

/// The first input and the attribute `axis`. Without that, the input is flattened.
fn along_axis(n: &mut OnnxNode) -> Result<(Tensor, usize)> {
    let x = n.input(0)?;
    Ok(match n.optional_int("axis")? {
        Some(axis) => (x, axis_of(axis, x.rank())?),
        None => (n.reshape(x, &[x.count()]), 0),
    })
}

fn compress(n: &mut OnnxNode) -> Result<Outputs> {
    let (x, axis) = along_axis(n)?;
    let condition = n.input(1)?;
    let [length] = extents(n, 1)?;
    let flags = n.map(&[length.smaller(x.dim(axis))], |at| condition.at(at).cast(DType::Bool));
    let positions = true_positions(n, flags);
    Ok(take(n, x, axis, positions, INTERNAL).into())
}

fn non_zero(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let shape = x.shape();
    let flat = n.reshape(x, &[x.count()]);
    let flags = n.apply(flat, |x| x.cast(DType::Bool));
    let positions = true_positions(n, flags);
    // Each axis is a case of its own, so that it divides by its own sizes.
    let coordinate = |position: Expr, axis: usize| {
        let within = if axis == 0 { position } else { position % Dim::product(&shape[axis..]) };
        within / Dim::product(&shape[axis + 1..])
    };
    let y = n.map(&[x.rank().into(), positions.dim(0)], |at| {
        let case = |later: Expr, axis: usize| {
            Expr::guard(at[0].below(axis + 1), coordinate(positions.at(&at[1..]), axis), later)
        };
        (0..x.rank()).rev().fold(Expr::index(0), case)
    });
    Ok(Value::native(y).into())
}

fn ascending(x: Tensor) -> Ranking {
    Ranking { dtype: x.dtype(), is_descending: false }
}

/// Whether the slice of `x` along `axis` at position `a` comes lexicographically before that at `b`.
fn slice_is_less(x: Tensor, axis: usize, a: Expr, b: Expr) -> Expr {
    let others = replaced(&x.shape(), axis, 1.into());
    let key = |at: &[Dim], slice: Dim| ascending(x).key(x.at(&replaced(at, axis, slice)));
    let first_less = |a: Dim, b: Dim| {
        Expr::reduce(Binary::Min, &others, |at| {
            key(at, a).less(key(at, b)).select(Expr::index(Dim::flatten(at, &others)), i64::MAX)
        })
    };
    let size = x.dim(axis);
    a.lookup(size, INTERNAL, |a| {
        b.lookup(size, INTERNAL, |b| match Dim::product(&others).is(1) {
            true => key(&vec![0.into(); x.rank()], a).less(key(&vec![0.into(); x.rank()], b)),
            false => first_less(a, b).less(first_less(b, a)),
        })
    })
}

/// The positions of the elements of a vector, in ascending order.
fn sorted_elements(n: &mut OnnxNode, x: Tensor) -> Tensor {
    sorted_positions(n, x.dim(0), |at| ascending(x).item(x.at(&[at]), at), &precedes)
}

/// The positions of the slices of `x` along `axis`, in ascending order.
fn sorted_slices(n: &mut OnnxNode, x: Tensor, axis: usize) -> Tensor {
    if x.rank() == 1 {
        return sorted_elements(n, x);
    }
    let precedes = |a: &[Expr], b: &[Expr]| {
        slice_is_less(x, axis, a[0], b[0]) | (!slice_is_less(x, axis, b[0], a[0]) & a[0].less(b[0]))
    };
    sorted_positions(n, x.dim(axis), |at| vec![Expr::index(at)], &precedes)
}

/// Sorting makes equal slices into runs, each of which starts with its first occurrence.
fn unique(n: &mut OnnxNode) -> Result<Outputs> {
    let (x, axis) = along_axis(n)?;
    let is_sorted = n.flag("sorted", true)?;
    let size = x.dim(axis);
    require_sortable(n, size)?;
    let order = sorted_slices(n, x, axis);
    let is_start = n.map(&[size], |at| {
        let before = order.at(&[(at[0] - 1).larger(0)]);
        Expr::condition(at[0].below(1)) | slice_is_less(x, axis, before, order.at(at))
    });
    let mut starts = n.true_positions(is_start);
    let runs = starts.dim(0);
    let mut firsts = take(n, order, 0, starts, INTERNAL);
    let mut counts =
        n.map(&[runs], |at| Expr::guard((at[0] + 1).below(runs), starts.at(&[at[0] + 1]), size) - starts.at(at));
    if !is_sorted {
        let by_occurrence = sorted_elements(n, firsts);
        [starts, firsts, counts] = [starts, firsts, counts].map(|each| take(n, each, 0, by_occurrence, INTERNAL));
    }
    let inverse = n.blank(DType::I64, &[size]);
    n.routine_for_each(&[runs], |r, run| {
        let count = r.index(counts.at(run), size + 1);
        r.for_each(&[count], |r, member| {
            let rank = r.index(starts.at(run) + member[0], size);
            let source = r.index(order.at(&[rank]), size);
            r.store(inverse, &[source], Expr::index(run[0]));
        });
    });
    let y = take(n, x, axis, firsts, INTERNAL);
    Ok(vec![n.typed_like_inputs(y), Value::native(firsts), Value::native(inverse), Value::native(counts)].into())
}
