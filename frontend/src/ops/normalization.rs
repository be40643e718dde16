//! Norms and softmax. Each is a few maps, which the passes put under one tile loop.

use super::{Operator, op};
use crate::node::{Node, Outputs};
use aotc_ir::{Binary, Dim, Operand, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("InstanceNormalization", instance_normalization),
    op("LayerNormalization", layer_normalization),
    op("LogSoftmax", log_softmax),
    op("Softmax", softmax),
];

/// The mean over `axes`, which keep an extent of 1.
pub fn mean(n: &mut Node, x: Tensor, axes: &[usize]) -> Tensor {
    let count = Dim::product(&axes.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
    let sum = n.reduce(Binary::Add, x, axes);
    n.apply(sum, |sum| sum / count)
}

/// `(x − mean) / √(variance + epsilon)` over `axes`, the mean, and the reciprocal of that root.
pub fn standardize(n: &mut Node, x: Tensor, axes: &[usize], epsilon: f64) -> Result<[Tensor; 3]> {
    let average = mean(n, x, axes);
    // A second pass over the deviations, since E[x²] − E[x]² cancels when the mean is large.
    let squares = n.elementwise([x, average], |[x, mean]| (x - mean) * (x - mean))?;
    let variance = mean(n, squares, axes);
    let scale = n.apply(variance, |variance| 1.0.like(variance) / (variance + epsilon).sqrt());
    Ok([n.elementwise([x, average, scale], |[x, mean, scale]| (x - mean) * scale)?, average, scale])
}

/// An input with one value per channel of `x`, shaped to broadcast against it.
pub fn per_channel(n: &mut Node, position: usize, x: Tensor) -> Result<Tensor> {
    let (values, rule) = (n.float_input(position)?, format!("{} must have one value per channel of {}", n.describe(position), n.describe(0)));
    n.require(if values.rank() == 1 && x.rank() >= 2 { values.dim(0).equals(x.dim(1)) } else { 0.into() }, || rule)?;
    Ok(n.map(&[vec![x.dim(1)], vec![1.into(); x.rank() - 2]].concat(), |at| values.at(&at[..1]).cast(x.dtype())))
}

fn instance_normalization(n: &mut Node) -> Result<Outputs> {
    let (x, epsilon) = (n.float_input(0)?, n.float("epsilon", 1e-5)?);
    let (scale, bias) = (per_channel(n, 1, x)?, per_channel(n, 2, x)?);
    let [y, ..] = standardize(n, x, &(2..x.rank()).collect::<Vec<_>>(), epsilon)?;
    Ok(n.elementwise([y, scale, bias], |[y, scale, bias]| y.mul_add(scale, bias))?.into())
}

fn layer_normalization(n: &mut Node) -> Result<Outputs> {
    let (x, epsilon) = (n.float_input(0)?, n.float("epsilon", 1e-5)?);
    let (scale, bias) = (n.input_like(1, x)?, n.optional_like(2, x)?);
    let stash = crate::ElementType::from_code(n.int("stash_type", 1)?)?;
    let axes: Vec<usize> = (n.axis(-1, x.rank())?..x.rank()).collect();
    let [y, mean, reciprocal] = standardize(n, x, &axes, epsilon)?;
    let y = match bias {
        Some(bias) => n.elementwise([y, scale, bias], |[y, scale, bias]| y.mul_add(scale, bias))?,
        None => n.elementwise([y, scale], |[y, scale]| y * scale)?,
    };
    let [mean, reciprocal] = [mean, reciprocal].map(|each| crate::value::Value::Tensor(n.apply(each, |value| stash.convert(value)), stash));
    Ok(vec![n.typed_like_inputs(y), mean, reciprocal].into())
}

/// Before opset 13, everything from the axis on is one row.
pub fn softmax_axes(n: &Node, rank: usize) -> Result<Vec<usize>> {
    Ok(if n.opset() < 13 { (n.axis(1, rank)?..rank).collect() } else { vec![n.axis(-1, rank)?] })
}

pub fn softmax_over(n: &mut Node, x: Tensor, axes: &[usize]) -> Result<Tensor> {
    let largest = n.reduce(Binary::Max, x, axes);
    let powers = n.elementwise([x, largest], |[x, largest]| (x - largest).exp())?;
    let sum = n.reduce(Binary::Add, powers, axes);
    let scale = n.apply(sum, |sum| 1.0.like(sum) / sum);
    n.elementwise([powers, scale], |[power, scale]| power * scale)
}

pub fn log_softmax_over(n: &mut Node, x: Tensor, axes: &[usize]) -> Result<Tensor> {
    let largest = n.reduce(Binary::Max, x, axes);
    let powers = n.elementwise([x, largest], |[x, largest]| (x - largest).exp())?;
    let sum = n.reduce(Binary::Add, powers, axes);
    let logarithm = n.apply(sum, |sum| sum.log());
    n.elementwise([x, largest, logarithm], |[x, largest, logarithm]| x - largest - logarithm)
}

fn softmax(n: &mut Node) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let axes = softmax_axes(n, x.rank())?;
    Ok(softmax_over(n, x, &axes)?.into())
}

fn log_softmax(n: &mut Node) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let axes = softmax_axes(n, x.rank())?;
    Ok(log_softmax_over(n, x, &axes)?.into())
}
