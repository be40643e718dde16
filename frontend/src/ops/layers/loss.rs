//! Classification losses.

use super::normalization::log_softmax_over;
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::indexing::{gather::index_input, shape::without_axes},
};
use aotc_ir::{Binary, DType, Dim, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", |n| Ok(negative_log_likelihood(n, scores(n)?)?.into())),
    op("SoftmaxCrossEntropyLoss", softmax_cross_entropy),
];

fn scores(n: &OnnxNode) -> Result<Tensor> {
    let x = n.float_input(0)?;
    if x.rank() >= 2 { Ok(x) } else { Err(format!("{} must have a batch and a class axis", n.describe(0))) }
}

/// loss[n, d…] = −x[n, c, d…] × weight[c], where c = target[n, d…] is not the ignored class.
fn negative_log_likelihood(n: &mut OnnxNode, x: Tensor) -> Result<Tensor> {
    let targets = index_input(n, 1)?;
    let weights = n.optional_like(2, x)?;
    let ignored = n.optional_int("ignore_index")?;
    let shape = [&x.shape()[..1], &x.shape()[2..]].concat();
    let classes = x.dim(1);
    n.require_shape(1, &shape)?;
    n.require_shape(2, &[classes])?;
    let fault = n.message(&format!("a target is not a class of {}", n.describe(0)));
    let weighted = |at: &[Dim], value: &dyn Fn(Dim) -> Expr| {
        let target = targets.at(at).cast(DType::I64);
        let counts = ignored.map_or(Expr::int(DType::Bool, 1), |ignored| !target.equals(ignored));
        let term = counts.select(target, 0).lookup(classes, &fault, |class| {
            weights.map_or(value(class), |weights| value(class) * weights.at(&[class]))
        });
        counts.select(term, 0.0)
    };
    let losses = n.map(&shape, |at| weighted(at, &|class| -x.at(&[&at[..1], &[class], &at[1..]].concat())));
    let axes: Vec<usize> = (0..shape.len()).collect();
    let total = match n.choice("reduction", &["mean", "sum", "none"])? {
        "none" => return Ok(losses),
        "sum" => n.reduce(Binary::Add, losses, &axes),
        _ => {
            let weights = n.map(&shape, |at| weighted(at, &|_| Expr::int(x.dtype(), 1)));
            let sums = [losses, weights].map(|terms| n.reduce(Binary::Add, terms, &axes));
            n.elementwise(sums, |[loss, weight]| loss / weight)?
        }
    };
    Ok(without_axes(n, total, &axes))
}

fn softmax_cross_entropy(n: &mut OnnxNode) -> Result<Outputs> {
    let logarithms = log_softmax_over(n, scores(n)?, &[1])?;
    Ok(vec![negative_log_likelihood(n, logarithms)?, logarithms].into())
}
