//! Operators that choose elements by their values, so that the data decides an order or a size.

use super::{
    Operator,
    heap::{Heap, INTERNAL, Local},
    op,
    shape::extents,
};
use crate::{
    node::{Node, Outputs, axis_of},
    value::Value,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{Result, replaced},
};

pub const OPERATORS: &[Operator] = &[
    op("Compress", compress),
    op("NonZero", non_zero),
    op("TopK", top_k).limited("The result is always sorted, and NaN counts as the largest value."),
    op("Unique", unique).limited("All NaNs count as one value, the largest."),
];

/// `a < b` in a total order, in which NaN comes last.
fn is_less(a: Expr, b: Expr) -> Expr {
    if a.dtype().is_float() { !b.at_most(a) & !a.is_nan() } else { a.less(b) }
}

/// Whether the item at `a` ranks before that at `b`. Of equal items, the earlier does.
pub fn ranks_before(value: impl Fn(Dim) -> Expr, is_descending: bool, a: Dim, b: Dim) -> Expr {
    let (low, high) = if is_descending { (value(b), value(a)) } else { (value(a), value(b)) };
    is_less(low, high) | (!is_less(high, low) & Expr::condition(a.below(b)))
}

/// The positions at which a boolean vector is true. They stay known if the vector is.
pub fn true_positions(n: &mut Node, flags: Tensor) -> Tensor {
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
pub fn take(n: &mut Node, x: Tensor, axis: usize, positions: Tensor, fault: &str) -> Tensor {
    n.map(&replaced(&x.shape(), axis, positions.dim(0)), |at| {
        positions.at(&[at[axis]]).lookup(x.dim(axis), fault, |source| x.at(&replaced(at, axis, source)))
    })
}

/// The first input and the attribute `axis`. Without that, the input is flattened.
fn along_axis(n: &mut Node) -> Result<(Tensor, usize)> {
    let x = n.input(0)?;
    Ok(match n.optional_int("axis")? {
        Some(axis) => (x, axis_of(axis, x.rank())?),
        None => (n.reshape(x, &[x.count()]), 0),
    })
}

fn compress(n: &mut Node) -> Result<Outputs> {
    let (x, axis) = along_axis(n)?;
    let condition = n.input(1)?;
    let [length] = extents(n, 1)?;
    let flags = n.map(&[length.smaller(x.dim(axis))], |at| condition.at(at).cast(DType::Bool));
    let positions = true_positions(n, flags);
    Ok(take(n, x, axis, positions, INTERNAL).into())
}

fn non_zero(n: &mut Node) -> Result<Outputs> {
    let x = n.input(0)?;
    let shape = x.shape();
    let flat = n.reshape(x, &[x.count()]);
    let flags = n.apply(flat, |x| x.cast(DType::Bool));
    let positions = true_positions(n, flags);
    let strides: Vec<Dim> = (0..x.rank()).map(|axis| Dim::product(&shape[axis + 1..])).collect();
    let strides = n.vector(&strides);
    let sizes = n.vector(&shape);
    let y = n.map(&[x.rank().into(), positions.dim(0)], |at| match x.rank() {
        1 => positions.at(&at[1..]),
        _ => positions.at(&at[1..]) / strides.at(&at[..1]) % sizes.at(&at[..1]),
    });
    Ok(Value::native(y).into())
}

/// A heap holds the best `k` so far with the worst on top, so most elements cost one comparison.
fn top_k(n: &mut Node) -> Result<Outputs> {
    let x = n.input(0)?;
    let axis = n.axis(-1, x.rank())?;
    let is_descending = n.flag("largest", true)?;
    n.flag("sorted", true)?;
    let k = n.optional_int("k")?.map(Expr::index).or(n.scalar_input(1)?).ok_or("k is missing")?;
    let k = n.integer(k);
    let size = x.dim(axis);
    let input = n.describe(0);
    n.require(k.within(size + 1), || format!("k must be between 0 and the size of axis {axis} of {input}"))?;
    let shape = replaced(&x.shape(), axis, k);
    let indices = n.zeros(DType::I64, &shape);
    let heap = Heap::new(n, k, size);
    let threshold = n.zeros(x.dtype(), &[]);
    n.routine(|r| {
        r.for_each(&replaced(&shape, axis, k.smaller(1)), |r, row| {
            let is_worse = |a: Dim, b: Dim| ranks_before(|at| x.at(&replaced(row, axis, at)), is_descending, b, a);
            heap.fill(r, k, |_| Expr::condition(1.into()), &is_worse);
            let worst = heap.top().lookup(size, INTERNAL, |worst| x.at(&replaced(row, axis, worst)));
            r.store(threshold, &[], worst);
            r.for_each(&[size - k], |r, at| {
                // One comparison turns most elements away.
                let value = x.at(&replaced(row, axis, at[0] + k));
                let least = threshold.at(&[]);
                r.when(!if is_descending { value.at_most(least) } else { value.at_least(least) }, |r| {
                    let is_better = heap.top().lookup(size, INTERNAL, |worst| is_worse(worst, at[0] + k));
                    r.when(is_better, |r| heap.replace_top(r, Expr::index(at[0] + k), &is_worse));
                    r.store(threshold, &[], worst);
                });
            });
            r.for_each(&[k], |r, at| {
                r.store(indices, &replaced(row, axis, k - 1 - at[0]), heap.top());
                heap.pop(r, &is_worse);
            });
        });
    });
    let values = n.map(&shape, |at| indices.at(at).lookup(size, INTERNAL, |source| x.at(&replaced(at, axis, source))));
    Ok(vec![n.typed_like_inputs(values), Value::native(indices)].into())
}

/// Whether slice `a` of `x` along `axis` comes lexicographically before slice `b`.
fn slice_is_less(x: Tensor, axis: usize, a: Dim, b: Dim) -> Expr {
    let others = replaced(&x.shape(), axis, 1.into());
    let first_less = |a: Dim, b: Dim| {
        Expr::reduce(Binary::Min, &others, |at| {
            is_less(x.at(&replaced(at, axis, a)), x.at(&replaced(at, axis, b)))
                .select(Expr::index(Dim::flatten(at, &others)), i64::MAX)
        })
    };
    first_less(a, b).less(first_less(b, a))
}

/// Sorting makes equal slices into runs, each of which starts with its first occurrence.
fn unique(n: &mut Node) -> Result<Outputs> {
    let (x, axis) = along_axis(n)?;
    let is_sorted = n.flag("sorted", true)?;
    let size = x.dim(axis);
    let order = n.sorted_positions(&[], size, |_, a, b| slice_is_less(x, axis, a, b));
    let is_start = n.map(&[size], |at| {
        let before = order.at(&[(at[0] - 1).larger(0)]);
        let here = order.at(at);
        Expr::condition(at[0].below(1))
            | before.lookup(size, INTERNAL, |a| here.lookup(size, INTERNAL, |b| slice_is_less(x, axis, a, b)))
    });
    let starts = n.true_positions(is_start);
    let runs = starts.dim(0);
    let mut firsts = take(n, order, 0, starts, INTERNAL);
    let mut counts =
        n.map(&[runs], |at| Expr::guard((at[0] + 1).below(runs), starts.at(&[at[0] + 1]), size) - starts.at(at));
    let mut starts = starts;
    if !is_sorted {
        let by_occurrence = n.sorted_positions(&[], runs, |_, a, b| firsts.at(&[a]).less(firsts.at(&[b])));
        [starts, firsts, counts] = [starts, firsts, counts].map(|each| take(n, each, 0, by_occurrence, INTERNAL));
    }
    let inverse = n.zeros(DType::I64, &[size]);
    let cursor = Local::new(n);
    n.routine(|r| {
        r.for_each(&[runs], |r, run| {
            cursor.set(r, starts.at(run));
            r.repeat_while(cursor.get().less(starts.at(run) + counts.at(run)), |r| {
                let source = cursor.get().lookup(size, INTERNAL, |at| order.at(&[at]));
                r.lookup(source, size, INTERNAL, |r, source| r.store(inverse, &[source], Expr::index(run[0])));
                cursor.add(r, 1);
            });
        });
    });
    let y = take(n, x, axis, firsts, INTERNAL);
    Ok(vec![n.typed_like_inputs(y), Value::native(firsts), Value::native(inverse), Value::native(counts)].into())
}
