//! Matrix products.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::indexing::gather::index_input,
};
use aotc_ir::{DType, Dim, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[op("Gemm", gemm), op("GroupedMatMul", grouped_matmul), op("MatMul", matmul)];

fn matmul(n: &mut OnnxNode) -> Result<Outputs> {
    let a = n.numeric_input(0)?;
    let b = n.input_like(1, a)?;
    Ok(multiply_reals(n, a, b)?.into())
}

pub fn multiply_reals(n: &mut OnnxNode, a: Tensor, b: Tensor) -> Result<Tensor> {
    multiply(n, a, b, |a, b| a * b)
}

/// numpy's matmul: y[…, i, j] = Σ product(a[…, i, k], b[…, k, j]). A vector has no `i` or `j`.
pub fn multiply(n: &mut OnnxNode, a: Tensor, b: Tensor, product: impl Fn(Expr, Expr) -> Expr) -> Result<Tensor> {
    if a.rank() == 0 || b.rank() == 0 {
        return Err("a matrix product needs tensors of rank 1 or more".into());
    }
    let a_shape = a.shape();
    let b_shape = b.shape();
    let (a_batch, a_matrix) = a_shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b_shape.split_at(b.rank().saturating_sub(2));
    let rows = &a_matrix[..a_matrix.len() - 1];
    let columns = &b_matrix[1..];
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

fn gemm(n: &mut OnnxNode) -> Result<Outputs> {
    let a = n.numeric_input(0)?;
    let b = n.input_like(1, a)?;
    let c = n.optional_like(2, a)?;
    if b.rank() != 2 || (a.rank() != 2 && n.opset() < 29) {
        return Err(format!("{} and {} must be matrices", n.describe(0), n.describe(1)));
    }
    let alpha = n.float("alpha", 1.0)?;
    let beta = n.float("beta", 1.0)?;
    // Before opset 7, C broadcasts only on request.
    n.optional_int("broadcast")?;
    let mut order: Vec<usize> = (0..a.rank()).collect();
    order[a.rank().saturating_sub(2)..].reverse();
    let a = if n.flag("transA", false)? { n.transpose(a, &order) } else { a };
    let b = if n.flag("transB", false)? { n.transpose(b, &[1, 0]) } else { b };
    let product = multiply_reals(n, a, b)?;
    let scaled = |x: Expr, factor: f64| {
        if x.dtype().is_float() || factor == 1.0 { x * factor } else { (x.cast(DType::F64) * factor).cast(x.dtype()) }
    };
    Ok(match c.filter(|_| beta != 0.0) {
        Some(c) => {
            let c = n.broadcast_to(2, c, &product.shape())?;
            n.map(&product.shape(), |at| scaled(product.at(at), alpha) + scaled(c.at(at), beta))
        }
        None => n.apply(product, |product| scaled(product, alpha)),
    }
    .into())
}

/// y[m, s, j] = Σ x[m, k] × weights[g, k, j] + bias[g, j], where g = groups[m, s].
fn grouped_matmul(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let weights = n.input_like(1, x)?;
    let groups = index_input(n, 2)?;
    let bias = n.optional_like(3, x)?;
    if [x.rank(), weights.rank(), groups.rank()] != [2, 3, 2] {
        return Err("the input, weights and group_indices must have the ranks 2, 3 and 2".into());
    }
    let weights = if n.flag("transB", false)? { n.transpose(weights, &[0, 2, 1]) } else { weights };
    n.require_shape(0, &[groups.dim(0), weights.dim(1)])?;
    n.require_shape(3, &[weights.dim(0), weights.dim(2)])?;
    let fault = n.message(&format!("a group index is out of range for {}", n.describe(1)));
    let y = n.map(&[x.dim(0), groups.dim(1), weights.dim(2)], |at| {
        groups.at(&at[..2]).lookup(weights.dim(0), &fault, |group| {
            let sum = Expr::sum(&[x.dim(1)], |k| x.at(&[at[0], k[0]]) * weights.at(&[group, k[0], at[2]]));
            bias.map_or(sum, |bias| sum + bias.at(&[group, at[2]]))
        })
    });
    Ok(y.into())
}
