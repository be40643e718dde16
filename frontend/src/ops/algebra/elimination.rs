//! Determinants and inverses, by Gaussian elimination with partial pivoting, in `f64`.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Result, RoutineBuilder, Store},
    message,
};

pub const OPERATORS: &[Operator] = &[op("Det", det)];

/// The first input, the shape of its batch, and the size of its matrices.
fn square_matrices(n: &mut OnnxNode) -> Result<(Tensor, Vec<Dim>, Dim)> {
    let x = n.float_input(0)?;
    let rule = message!("{} must hold square matrices", n.describe(0));
    let lead = x.rank().checked_sub(2).ok_or_else(|| rule.to_string())?;
    let size = n.require_equal(x.dim(lead), x.dim(lead + 1), || rule.to_string())?;
    Ok((x, x.shape()[..lead].to_vec(), size))
}

/// One task's matrix, which may have more columns than rows.
struct Elimination(Tensor);

impl Elimination {
    fn new(r: &mut RoutineBuilder, rows: Dim, columns: Dim) -> Self {
        Self(r.local(DType::F64, &[rows, columns]))
    }

    fn entry(&self, row: Dim, column: Dim) -> Expr {
        self.0.at(&[row, column])
    }

    fn write(&self, row: Dim, column: Dim, value: Expr) -> Store {
        Store::new(self.0, &[row, column], value.cast(DType::F64))
    }

    /// Swaps row `k` with the one from there on whose entry in column `k` is largest, and gives that row.
    fn choose_pivot(&self, r: &mut RoutineBuilder, k: Dim) -> Expr {
        let rows = self.0.dim(0);
        let pivot = r.variable(Expr::index(k));
        let largest = r.variable(self.entry(k, k).abs());
        r.for_each(&[rows - k], |r, below| {
            let magnitude = self.entry(k + below[0], k).abs();
            r.when(magnitude.greater(largest.get()), |r| {
                r.set(pivot, k + below[0]);
                r.set(largest, magnitude);
            });
        });
        let other = r.index(pivot.get(), rows);
        r.map(self.0.dim(1), |at| {
            vec![self.write(k, at, self.entry(other, at)), self.write(other, at, self.entry(k, at))]
        });
        pivot.get()
    }

    /// Subtracts multiples of row `k` to leave zeros in column `k` of the rows that are `cleared`.
    fn clear_column(&self, r: &mut RoutineBuilder, k: Dim, is_cleared: impl Fn(Dim) -> Dim) {
        r.for_each(&[self.0.dim(0)], |r, row| {
            let row = row[0];
            r.when(Expr::condition(is_cleared(row)) & !self.entry(row, k).equals(0.0), |r| {
                let factor = r.hold(self.entry(row, k) / self.entry(k, k));
                r.map(self.0.dim(1), |at| vec![self.write(row, at, self.entry(row, at) - factor * self.entry(k, at))]);
            });
        });
    }
}

fn det(n: &mut OnnxNode) -> Result<Outputs> {
    let (x, batch, size) = square_matrices(n)?;
    let y = n.blank(x.dtype(), &batch);
    n.routine_for_each(&batch, |r, batch| {
        let work = Elimination::new(r, size, size);
        let product = r.variable(Expr::int(DType::F64, 1));
        r.for_each(&[size], |r, row| {
            r.map(size, |at| vec![work.write(row[0], at, x.at(&[batch, row, &[at]].concat()))])
        });
        r.for_each(&[size], |r, at| {
            let k = at[0];
            let pivot = work.choose_pivot(r, k);
            let diagonal = work.entry(k, k);
            r.set(product, product.get() * pivot.equals(k).select(diagonal, -diagonal));
            work.clear_column(r, k, |row| k.below(row));
        });
        r.store(y, batch, product.get().cast(x.dtype()));
    });
    Ok(y.into())
}

/// What makes a matrix diagonal turns the identity beside it into the inverse, up to a factor per row.
/// A singular matrix gives infinities or NaNs.
pub fn inverse(n: &mut OnnxNode) -> Result<Outputs> {
    let (x, batch, size) = square_matrices(n)?;
    let y = n.blank(x.dtype(), &[&batch[..], &[size, size]].concat());
    n.routine_for_each(&batch, |r, batch| {
        let work = Elimination::new(r, size, size * 2);
        r.for_each(&[size], |r, row| {
            r.map(size, |at| {
                let given = x.at(&[batch, row, &[at]].concat());
                vec![work.write(row[0], at, given), work.write(row[0], size + at, Expr::condition(row[0].equals(at)))]
            })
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
    Ok(y.into())
}
