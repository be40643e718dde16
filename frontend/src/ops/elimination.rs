//! The determinant, by Gaussian elimination with partial pivoting.

use super::{
    Operator,
    heap::{INTERNAL, Local},
    op,
};
use crate::node::{Node, Outputs};
use aotc_ir::{DType, Dim, Expr, graph::Result};

pub const OPERATORS: &[Operator] = &[op("Det", det)];

fn det(n: &mut Node) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let rule = format!("{} must hold square matrices", n.describe(0));
    let shape = x.shape();
    let lead = x.rank().checked_sub(2).ok_or_else(|| rule.clone())?;
    let size = n.require_equal(shape[lead], shape[lead + 1], || rule)?;
    let ones = n.map(&shape[..lead], |_| Expr::int(DType::F64, 1));
    let y = n.pin(ones);
    let matrix = n.zeros(DType::F64, &[size, size]);
    let spare = n.zeros(DType::F64, &[]);
    let pivot = Local::new(n);
    n.routine(|r| {
        r.for_each(&shape[..lead], |r, batch| {
            r.for_each(&[size, size], |r, at| r.store(matrix, at, x.at(&[batch, at].concat()).cast(DType::F64)));
            r.for_each(&[size], |r, at| {
                let k = at[0];
                let entry = |row: Dim| matrix.at(&[row, k]);
                let is_below = |row: Dim| Expr::condition(k.below(row));
                pivot.set(r, Expr::index(k));
                r.for_each(&[size], |r, row| {
                    let is_larger = entry(row[0]).abs().greater(pivot.get().lookup(size, INTERNAL, entry).abs());
                    r.when(is_below(row[0]) & is_larger, |r| pivot.set(r, Expr::index(row[0])));
                });
                r.lookup(pivot.get(), size, INTERNAL, |r, other| {
                    r.for_each(&[size], |r, column| {
                        r.store(spare, &[], matrix.at(&[k, column[0]]));
                        r.store(matrix, &[k, column[0]], matrix.at(&[other, column[0]]));
                        r.store(matrix, &[other, column[0]], spare.at(&[]));
                    });
                    r.store(y, batch, y.at(batch) * is_below(other).select(-entry(k), entry(k)));
                });
                r.for_each(&[size], |r, row| {
                    r.when(is_below(row[0]) & !entry(row[0]).equals(0.0), |r| {
                        r.store(spare, &[], entry(row[0]) / entry(k));
                        r.for_each(&[size], |r, column| {
                            let place = [row[0], column[0]];
                            r.store(matrix, &place, matrix.at(&place) - spare.at(&[]) * matrix.at(&[k, column[0]]));
                        });
                    });
                });
            });
        });
    });
    Ok(n.cast(y, x.dtype()).into())
}
