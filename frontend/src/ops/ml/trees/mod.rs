//! Ensembles of decision trees: random forests and gradient boosting.
//!
//! `read` makes a `Forest` of the attributes, `records` and `ballots` lay it out as tables, and `walk` reads those.

mod ballots;
mod classifier;
mod forest;
mod read;
mod records;
mod walk;

use super::{
    attributes,
    linear::shifted,
    scores::{self, TRANSFORMS, Transform},
};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{Binary, DType, Tensor, graph::Result};
use forest::Forest;
use walk::Walk;

pub const OPERATORS: &[Operator] = &[
    op("ai.onnx.ml.TreeEnsemble", ensemble),
    op("ai.onnx.ml.TreeEnsembleClassifier", classifier::classifier),
    op("ai.onnx.ml.TreeEnsembleRegressor", regressor),
];

#[derive(Clone, Copy)]
enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

fn aggregated(n: &mut OnnxNode, forest: &Forest, aggregate: Aggregate) -> Result<Tensor> {
    let op = match aggregate {
        Aggregate::Average | Aggregate::Sum => Binary::Add,
        Aggregate::Min => Binary::Min,
        Aggregate::Max => Binary::Max,
    };
    let scores = Walk::new(n, forest, op)?.scores(n);
    Ok(match aggregate {
        Aggregate::Average => n.apply(scores, |sum| sum / forest.roots.len() as f64),
        _ => scores,
    })
}

fn regressor(n: &mut OnnxNode) -> Result<Outputs> {
    use Aggregate::*;
    let aggregate =
        scores::chosen(n, "aggregate_function", [("SUM", Sum), ("AVERAGE", Average), ("MIN", Min), ("MAX", Max)])?;
    let forest = read::numbered(n, "target", n.count("n_targets")? as usize)?;
    let base = attributes::floats_or_tensor(n, "base_values")?;
    if !base.is_empty() {
        attributes::require_lengths(forest.targets, &[("base_values", base.len())])?;
    }
    let scores = aggregated(n, &forest, aggregate)?;
    let scores = shifted(n, scores, &base);
    let scores = n.cast(scores, DType::F32);
    Ok(Value::native(Transform::read(n)?.apply(n, scores)).into())
}

fn ensemble(n: &mut OnnxNode) -> Result<Outputs> {
    use Aggregate::*;
    n.float_input(0)?;
    let aggregates = [Average, Sum, Min, Max];
    let aggregate = attributes::position("aggregate_function", n.int("aggregate_function", 1)?, aggregates.len())?;
    let transform = attributes::position("post_transform", n.int("post_transform", 0)?, TRANSFORMS.len())?;
    let scores = aggregated(n, &read::listed(n)?, aggregates[aggregate])?;
    Ok(TRANSFORMS[transform].1.apply(n, scores).into())
}
