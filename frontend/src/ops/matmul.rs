//! Matrix products.

use super::{Operator, op};
use crate::node::{Node, Outputs};
use aotc_ir::{Dim, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[op("Gemm", gemm), op("MatMul", matmul)];

fn matmul(n: &mut Node) -> Result<Outputs> {
    let a = n.input(0)?;
    let b = n.input_like(1, a)?;
    Ok(multiply(n, a, b, |a, b| a * b)?.into())
}

/// numpy's matmul: y[…, i, j] = Σ product(a[…, i, k], b[…, k, j]). A vector has no `i` or `j`.
pub fn multiply(n: &mut Node, a: Tensor, b: Tensor, product: impl Fn(Expr, Expr) -> Expr) -> Result<Tensor> {
    if a.rank() == 0 || b.rank() == 0 {
        return Err("a matrix product needs tensors of rank 1 or more".into());
    }
    let (a_shape, b_shape) = (a.shape(), b.shape());
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a_shape.split_at(a.rank().saturating_sub(2)), b_shape.split_at(b.rank().saturating_sub(2)));
    let (rows, columns) = (&a_matrix[..a_matrix.len() - 1], &b_matrix[1..]);
    let depth = n.require_equal(a_matrix[rows.len()], b_matrix[0], || format!("{a} cannot be multiplied by {b}"))?;
    let batch = n.broadcast_shape(&[a_batch, b_batch])?;
    let stretched = |own: &[Dim], at: &[Dim]| -> Vec<Dim> {
        own.iter().zip(&at[at.len() - own.len()..]).map(|(&extent, &at)| at.stretched_to(extent)).collect()
    };
    Ok(n.map(&[&batch, rows, columns].concat(), |at| {
        let (outer, inner) = at.split_at(batch.len());
        let (i, j) = inner.split_at(rows.len());
        Expr::sum(&[depth], |k| {
            product(
                a.at(&[&stretched(a_batch, outer), i, k].concat()),
                b.at(&[&stretched(b_batch, outer), k, j].concat()),
            )
        })
    }))
}

fn gemm(n: &mut Node) -> Result<Outputs> {
    let a = n.input(0)?;
    let (b, c) = (n.input_like(1, a)?, n.optional_like(2, a)?);
    if a.rank() != 2 || b.rank() != 2 {
        return Err(format!("{} and {} must be matrices", n.describe(0), n.describe(1)));
    }
    let (alpha, beta) = (n.float("alpha", 1.0)?, n.float("beta", 1.0)?);
    let a = if n.flag("transA", false)? { n.transpose(a, &[1, 0]) } else { a };
    let b = if n.flag("transB", false)? { n.transpose(b, &[1, 0]) } else { b };
    let product = multiply(n, a, b, |a, b| a * b)?;
    let scaled = |x: Expr, factor: f64| {
        if x.dtype().is_float() || factor == 1.0 {
            x * factor
        } else {
            (x.cast(aotc_ir::DType::F64) * factor).cast(x.dtype())
        }
    };
    Ok(match c.filter(|_| beta != 0.0) {
        Some(c) => n.elementwise([product, c], |[product, c]| scaled(product, alpha) + scaled(c, beta))?,
        None => n.apply(product, |product| scaled(product, alpha)),
    }
    .into())
}
