//! Linear models. They compute in `float32`, whatever their input is.

use super::{
    attributes, classes,
    scores::{self, Transform},
    tables,
};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{
    DType, Expr, Tensor,
    graph::{GraphBuilder, Result},
};

pub const OPERATORS: &[Operator] =
    &[op("ai.onnx.ml.LinearClassifier", classifier), op("ai.onnx.ml.LinearRegressor", regressor)];

/// Demands that the `length` values of the attribute `name` are `rows` rows of the features of `x`. Gives their width.
pub(super) fn require_features(n: &mut OnnxNode, x: Tensor, name: &str, length: usize, rows: usize) -> Result<usize> {
    if length == 0 || !length.is_multiple_of(rows) {
        return Err(format!("{name} has {length} values, which are not {rows} rows of features"));
    }
    let features = length / rows;
    let rule = format!("{} must have {features} features", n.describe(0));
    n.require(x.dim(1).equals(features), || rule)?;
    Ok(features)
}

/// The product of each row of `x` with each row of `weights`.
pub(super) fn products(graph: &mut GraphBuilder, x: Tensor, weights: Tensor) -> Tensor {
    graph.map(&[x.dim(0), weights.dim(0)], |at| {
        Expr::sum(&[weights.dim(1)], |k| x.at(&[at[0], k[0]]) * weights.at(&[at[1], k[0]]))
    })
}

/// `scores` with a constant added to each column.
pub(super) fn shifted(graph: &mut GraphBuilder, scores: Tensor, offsets: &[f64]) -> Tensor {
    if offsets.is_empty() {
        return scores;
    }
    let offsets = tables::floats(graph, scores.dtype(), &[offsets.len()], offsets);
    graph.map(&scores.shape(), |at| scores.at(at) + offsets.broadcast_at(at))
}

/// The products of `x` with the node's coefficients.
pub(super) fn linear(n: &mut OnnxNode, x: Tensor, targets: usize) -> Result<Tensor> {
    let weights = attributes::floats(n, "coefficients")?;
    let features = require_features(n, x, "coefficients", weights.len(), targets)?;
    let weights = tables::floats(n, DType::F32, &[targets, features], &weights);
    Ok(products(n, x, weights))
}

fn affine(n: &mut OnnxNode, targets: usize, intercepts: &[f64]) -> Result<Tensor> {
    let x = scores::samples(n)?;
    let x = n.cast(x, DType::F32);
    let products = linear(n, x, targets)?;
    Ok(shifted(n, products, intercepts))
}

fn regressor(n: &mut OnnxNode) -> Result<Outputs> {
    let targets = if n.optional_int("targets")?.is_some() { n.count("targets")? as usize } else { 1 };
    let intercepts = attributes::floats(n, "intercepts")?;
    if !intercepts.is_empty() {
        attributes::require_lengths(targets, &[("intercepts", intercepts.len())])?;
    }
    let scores = affine(n, targets, &intercepts)?;
    Ok(Value::native(Transform::read(n)?.apply(n, scores)).into())
}

fn classifier(n: &mut OnnxNode) -> Result<Outputs> {
    // It says how the model was trained. What follows from that is in `post_transform`.
    n.optional_int("multi_class")?;
    let classes = classes::read(n, "classlabels_ints")?;
    let transform = Transform::read(n)?;
    let intercepts = attributes::floats(n, "intercepts")?;
    let targets = if intercepts.is_empty() { classes.count() } else { intercepts.len() };
    let scores = affine(n, targets, &intercepts)?;
    if targets > 1 {
        attributes::require_lengths(classes.count(), &[("intercepts", targets)])?;
        let best = scores::best(n, scores);
        return Ok(vec![classes::named(n, &classes, best), Value::native(transform.apply(n, scores))].into());
    }
    let is_positive = scores::exceeds(n, scores, 0, 0.0);
    let outputs = if classes.count() == 2 {
        vec![classes::named(n, &classes, is_positive), Value::native(transform.of_probability(n, scores))]
    } else {
        vec![
            classes::named(n, &classes::zero_and_one(&classes), is_positive),
            Value::native(transform.apply(n, scores)),
        ]
    };
    Ok(outputs.into())
}
