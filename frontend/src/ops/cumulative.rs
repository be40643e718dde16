//! Running sums and products along one axis.

use super::{Operator, op};
use crate::node::{Node, Outputs, axis_of};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor, Unary,
    graph::{Result, replaced},
    scalar,
};

const CONSTANT_AXIS: &str = "`axis` must be a constant.";

pub const OPERATORS: &[Operator] = &[
    op("CumProd", |n| cumulative(n, Binary::Mul)).limited(CONSTANT_AXIS),
    op("CumSum", |n| cumulative(n, Binary::Add)).limited(CONSTANT_AXIS),
    op("LogCumSumExp", log_cumulative_sum_exp),
];

/// Up to this length, each prefix is reduced by itself. That is a map, so it folds and vectorizes.
const SHORT: i64 = 16;

/// y[0] = x[0], and y[i] = combine(y[i − 1], x[i]).
fn scan(n: &mut Node, x: Tensor, axis: usize, combine: impl Fn(Expr, Expr) -> Expr) -> Tensor {
    let y = n.pin(x);
    n.routine(|routine| {
        routine.for_each(&replaced(&x.shape(), axis, (x.dim(axis) - 1).larger(0)), |routine, before| {
            let at = replaced(before, axis, before[axis] + 1);
            routine.store(y, &at, combine(y.at(before), y.at(&at)));
        });
    });
    y
}

fn cumulative(n: &mut Node, op: Binary) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let [axis] = n.constant_ints("axis", 1)?.unwrap_or_default()[..] else {
        return Err("the axis must be one number".into());
    };
    let axis = axis_of(axis, x.rank())?;
    let is_reversed = n.flag("reverse", false)?;
    let skipped = i64::from(n.flag("exclusive", false)?);
    let size = x.dim(axis);
    let identity = Expr::constant(x.dtype(), scalar::identity(op, x.dtype()));
    let directed = |at: Dim| if is_reversed { size - 1 - at } else { at };
    let terms = n.map(&x.shape(), |at| {
        Expr::guard(at[axis].at_least(skipped), x.at(&replaced(at, axis, directed(at[axis] - skipped))), identity)
    });
    let prefixes = if size.never_exceeds(SHORT) {
        n.map(&x.shape(), |at| {
            Expr::reduce(op, &[size], |r| {
                Expr::condition(at[axis].at_least(r[0])).select(terms.at(&replaced(at, axis, r[0])), identity)
            })
        })
    } else {
        scan(n, terms, axis, |before, term| before.binary(op, term))
    };
    Ok(n.map(&x.shape(), |at| prefixes.at(&replaced(at, axis, directed(at[axis])))).into())
}

fn log_cumulative_sum_exp(n: &mut Node) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let axis = n.axis(0, x.rank())?;
    // In f32, a small term would be lost against a large running logarithm.
    let precise = n.cast(x, DType::F64);
    let y = scan(n, precise, axis, |a, b| {
        let larger = a.max(b);
        larger.abs().equals(f64::INFINITY).select(larger, larger + (a.min(b) - larger).exp().unary(Unary::Log1p))
    });
    Ok(n.cast(y, x.dtype()).into())
}
