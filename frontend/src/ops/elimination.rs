//! Determinants and inverses, by Gaussian elimination with partial pivoting, in `f64`.

use super::{
    Operator,
    heap::{INTERNAL, Local},
    op,
};
use crate::node::{Node, Outputs};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Result, RoutineBuilder},
};

pub const OPERATORS: &[Operator] = &[op("Det", det)];

/// The first input, the shape of its batch, and the size of its matrices.
fn square_matrices(n: &mut Node) -> Result<(Tensor, Vec<Dim>, Dim)> {
    let x = n.float_input(0)?;
    let rule = format!("{} must hold square matrices", n.describe(0));
    let lead = x.rank().checked_sub(2).ok_or_else(|| rule.clone())?;
    let size = n.require_equal(x.dim(lead), x.dim(lead + 1), || rule)?;
    Ok((x, x.shape()[..lead].to_vec(), size))
}

/// One matrix of a routine, which may have more columns than rows.
struct Elimination {
    matrix: Tensor,
    spare: Tensor,
    pivot: Local,
}

impl Elimination {
    fn new(n: &mut Node, rows: Dim, columns: Dim) -> Self {
        Self { matrix: n.zeros(DType::F64, &[rows, columns]), spare: n.zeros(DType::F64, &[]), pivot: Local::new(n) }
    }

    fn entry(&self, row: Dim, column: Dim) -> Expr {
        self.matrix.at(&[row, column])
    }

    /// Swaps row `k` with the one from there on whose entry in column `k` is largest.
    fn choose_pivot(&self, r: &mut RoutineBuilder, k: Dim) {
        let rows = self.matrix.dim(0);
        self.pivot.set(r, Expr::index(k));
        r.for_each(&[rows], |r, row| {
            let largest = self.pivot.get().lookup(rows, INTERNAL, |pivot| self.entry(pivot, k)).abs();
            let is_better = Expr::condition(k.below(row[0])) & self.entry(row[0], k).abs().greater(largest);
            r.when(is_better, |r| self.pivot.set(r, Expr::index(row[0])));
        });
        r.lookup(self.pivot.get(), rows, INTERNAL, |r, other| {
            r.for_each(&[self.matrix.dim(1)], |r, column| {
                r.store(self.spare, &[], self.entry(k, column[0]));
                r.store(self.matrix, &[k, column[0]], self.entry(other, column[0]));
                r.store(self.matrix, &[other, column[0]], self.spare.at(&[]));
            });
        });
    }

    /// Subtracts multiples of row `k` to leave zeros in column `k` of the rows that are `cleared`.
    fn clear_column(&self, r: &mut RoutineBuilder, k: Dim, is_cleared: impl Fn(Dim) -> Dim) {
        r.for_each(&[self.matrix.dim(0)], |r, row| {
            let row = row[0];
            r.when(Expr::condition(is_cleared(row)) & !self.entry(row, k).equals(0.0), |r| {
                r.store(self.spare, &[], self.entry(row, k) / self.entry(k, k));
                r.for_each(&[self.matrix.dim(1)], |r, column| {
                    let rest = self.entry(row, column[0]) - self.spare.at(&[]) * self.entry(k, column[0]);
                    r.store(self.matrix, &[row, column[0]], rest);
                });
            });
        });
    }
}

fn det(n: &mut Node) -> Result<Outputs> {
    let (x, batch, size) = square_matrices(n)?;
    let ones = n.map(&batch, |_| Expr::int(DType::F64, 1));
    let y = n.pin(ones);
    let work = Elimination::new(n, size, size);
    n.routine(|r| {
        r.for_each(&batch, |r, batch| {
            r.for_each(&[size, size], |r, at| r.store(work.matrix, at, x.at(&[batch, at].concat()).cast(DType::F64)));
            r.for_each(&[size], |r, at| {
                let k = at[0];
                work.choose_pivot(r, k);
                let diagonal = work.entry(k, k);
                r.store(y, batch, y.at(batch) * work.pivot.get().equals(k).select(diagonal, -diagonal));
                work.clear_column(r, k, |row| k.below(row));
            });
        });
    });
    Ok(n.cast(y, x.dtype()).into())
}

/// What makes a matrix diagonal turns the identity beside it into the inverse, up to a factor per row.
/// A singular matrix gives infinities or NaNs.
pub fn inverse(n: &mut Node) -> Result<Outputs> {
    let (x, batch, size) = square_matrices(n)?;
    let y = n.zeros(x.dtype(), &[&batch[..], &[size, size]].concat());
    let work = Elimination::new(n, size, size * 2);
    n.routine(|r| {
        r.for_each(&batch, |r, batch| {
            r.for_each(&[size, size], |r, at| {
                r.store(work.matrix, at, x.at(&[batch, at].concat()).cast(DType::F64));
                r.store(work.matrix, &[at[0], size + at[1]], Expr::condition(at[0].equals(at[1])).cast(DType::F64));
            });
            r.for_each(&[size], |r, at| {
                work.choose_pivot(r, at[0]);
                work.clear_column(r, at[0], |row| row.equals(at[0]).not());
            });
            r.for_each(&[size, size], |r, at| {
                let entry = work.entry(at[0], size + at[1]) / work.entry(at[0], at[0]);
                r.store(y, &[batch, at].concat(), entry.cast(x.dtype()));
            });
        });
    });
    Ok(y.into())
}
