//! Support vector machines, in libsvm's form. They compute in `float32`, whatever their input is.

use super::{
    attributes, classes,
    coupling::{self, Pairs},
    linear::{linear, products, require_features, shifted},
    scores::{self, Transform},
    tables,
};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{DType, Expr, Tensor, graph::Result, metadata::Classes};

pub const OPERATORS: &[Operator] = &[
    op("ai.onnx.ml.SVMClassifier", classifier),
    op("ai.onnx.ml.SVMRegressor", regressor).limited("`post_transform` has no effect, as in ONNX Runtime."),
];

/// libsvm keeps the probability that one class beats another this far from 0 and 1.
const LEAST_PROBABILITY: f64 = 1e-7;

/// How alike a sample and a support vector are.
struct Similarity {
    kind: &'static str,
    gamma: f64,
    offset: f64,
    degree: f64,
}

impl Similarity {
    fn read(n: &OnnxNode) -> Result<Self> {
        let kind = n.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?;
        match attributes::floats(n, "kernel_params")?[..] {
            [] => Ok(Self { kind, gamma: 0.0, offset: 0.0, degree: 0.0 }),
            [gamma, offset, degree] => Ok(Self { kind, gamma, offset, degree }),
            _ => Err("kernel_params must hold gamma, coef0 and degree".into()),
        }
    }

    /// For each row of `x`, its similarities to the node's `count` support vectors, summed by each row of `weights`.
    fn weighted_sums(&self, n: &mut OnnxNode, x: Tensor, weights: &[f64], count: usize) -> Result<Tensor> {
        let vectors = attributes::floats(n, "support_vectors")?;
        let features = require_features(n, x, "support_vectors", vectors.len(), count)?;
        let sums = weights.len() / count;
        if self.kind == "LINEAR" {
            // Summed now, which is faster and spares `float32` the cancellation of large terms.
            let mut normals = tables::filled(sums, features, 0.0)?;
            for (normal, weights) in normals.chunks_mut(features).zip(weights.chunks(count)) {
                for (weight, vector) in
                    weights.iter().zip(vectors.chunks(features)).filter(|&(&weight, _)| weight != 0.0)
                {
                    normal.iter_mut().zip(vector).for_each(|(sum, value)| *sum += weight * value);
                }
            }
            let normals = tables::floats(n, DType::F32, &[sums, features], &normals);
            return Ok(products(n, x, normals));
        }
        let vectors = tables::floats(n, DType::F32, &[count, features], &vectors);
        let weights = tables::floats(n, DType::F32, &[sums, count], weights);
        let similarities = self.between(n, x, vectors);
        Ok(products(n, similarities, weights))
    }

    fn between(&self, n: &mut OnnxNode, x: Tensor, vectors: Tensor) -> Tensor {
        if self.kind == "RBF" {
            // Expanding the square would give a faster product, but lose the digits of near neighbours.
            let distances = n.map(&[x.dim(0), vectors.dim(0)], |at| {
                Expr::sum(&[vectors.dim(1)], |k| {
                    let difference = x.at(&[at[0], k[0]]) - vectors.at(&[at[1], k[0]]);
                    difference * difference
                })
            });
            return n.apply(distances, |distance| (distance * -self.gamma).exp());
        }
        let products = products(n, x, vectors);
        n.apply(products, |product| {
            let scaled = product.mul_add(self.gamma, self.offset);
            if self.kind == "POLY" { scaled.pow(self.degree) } else { scaled.tanh() }
        })
    }
}

/// Without support vectors, the coefficients are those of a linear model.
fn linear_scores(n: &mut OnnxNode, x: Tensor, targets: usize) -> Result<Tensor> {
    attributes::floats(n, "support_vectors")?;
    let products = linear(n, x, targets)?;
    with_first_rho(n, products)
}

fn with_first_rho(n: &mut OnnxNode, scores: Tensor) -> Result<Tensor> {
    let rho = *attributes::floats(n, "rho")?.first().ok_or("the attribute \"rho\" is missing")?;
    Ok(n.apply(scores, |score| score + rho))
}

fn regressor(n: &mut OnnxNode) -> Result<Outputs> {
    Transform::read(n)?;
    let x = scores::samples(n)?;
    let x = n.cast(x, DType::F32);
    let similarity = Similarity::read(n)?;
    let count = usize::try_from(n.int("n_supports", 0)?).map_err(|_| "n_supports is negative")?;
    let mut scores = if count == 0 {
        linear_scores(n, x, 1)?
    } else {
        let coefficients = attributes::floats(n, "coefficients")?;
        attributes::require_lengths(count, &[("coefficients", coefficients.len())])?;
        let sums = similarity.weighted_sums(n, x, &coefficients, count)?;
        with_first_rho(n, sums)?
    };
    if n.flag("one_class", false)? {
        scores = n.apply(scores, |score| score.greater(0.0).select(Expr::float(DType::F32, 1.0), -1.0));
    }
    Ok(Value::native(scores).into())
}

fn classifier(n: &mut OnnxNode) -> Result<Outputs> {
    let x = scores::samples(n)?;
    let x = n.cast(x, DType::F32);
    let classes = classes::read(n, "classlabels_ints")?;
    let transform = Transform::read(n)?;
    let similarity = Similarity::read(n)?;
    let slopes = attributes::floats(n, "prob_a")?;
    let offsets = attributes::floats(n, "prob_b")?;
    let vectors_per_class = attributes::integers(n, "vectors_per_class")?;
    if vectors_per_class.iter().all(|&count| count == 0) {
        return linear_classifier(n, x, &classes, transform, !slopes.is_empty());
    }
    attributes::require_lengths(classes.count(), &[("vectors_per_class", vectors_per_class.len())])?;
    let pairs = Pairs::new(n, classes.count())?;
    let margins = margins(n, x, &similarity, vectors_per_class, &pairs)?;
    let votes = n.map(&[x.dim(0), classes.count().into()], |at| {
        Expr::sum(&[classes.count().into()], |rival| {
            let first_wins = pairs.at(margins, at[0], at[1], rival[0]).greater(0.0);
            let is_first = Expr::condition(at[1].below(rival[0]));
            let is_second = Expr::condition(rival[0].below(at[1]));
            first_wins.select(is_first, is_second).cast(DType::F32)
        })
    });
    let best = scores::best(n, votes);
    let scores = match (slopes.is_empty(), classes.count()) {
        (true, 2) if transform == Transform::None => transform.of_margin(n, margins),
        (true, 2) => transform.of_probability(n, margins),
        (true, _) => transform.apply(n, margins),
        (false, _) => {
            let odds = pair_probabilities(n, margins, &slopes, &offsets, pairs.count())?;
            let probabilities = coupling::probabilities(n, odds, &pairs);
            transform.apply(n, probabilities)
        }
    };
    Ok(vec![classes::named(n, &classes, best), Value::native(scores)].into())
}

/// For each pair of classes, a score that is positive if the first one wins.
fn margins(
    n: &mut OnnxNode,
    x: Tensor,
    similarity: &Similarity,
    vectors_per_class: &[i64],
    pairs: &Pairs,
) -> Result<Tensor> {
    let coefficients = attributes::floats(n, "coefficients")?;
    let rho = attributes::floats(n, "rho")?;
    let mut starts = vec![0];
    let mut vectors = 0;
    for &count in vectors_per_class {
        vectors += attributes::position("vectors_per_class", count, coefficients.len() + 1)?;
        starts.push(vectors);
    }
    let rivals = vectors_per_class.len() - 1;
    attributes::require_lengths(rivals.saturating_mul(vectors), &[("coefficients", coefficients.len())])?;
    attributes::require_lengths(pairs.count(), &[("rho", rho.len())])?;

    // A vector has a coefficient for each class but its own.
    let mut weights = tables::filled(pairs.count(), vectors, 0.0)?;
    for (row, (first, second)) in weights.chunks_mut(vectors).zip(pairs.all()) {
        for (class, rival) in [(first, second - 1), (second, first)] {
            let own = starts[class]..starts[class + 1];
            row[own.clone()].copy_from_slice(&coefficients[rival * vectors..][own]);
        }
    }
    let sums = similarity.weighted_sums(n, x, &weights, vectors)?;
    Ok(shifted(n, sums, &rho))
}

/// Platt's scaling: for each pair of classes, the probability that the first one wins.
fn pair_probabilities(
    n: &mut OnnxNode,
    margins: Tensor,
    slopes: &[f64],
    offsets: &[f64],
    pairs: usize,
) -> Result<Tensor> {
    attributes::require_lengths(pairs, &[("prob_a", slopes.len()), ("prob_b", offsets.len())])?;
    let slopes = tables::floats(n, DType::F32, &[pairs], slopes);
    let offsets = tables::floats(n, DType::F32, &[pairs], offsets);
    n.elementwise([margins, slopes, offsets], |[margin, slope, offset]| {
        (-margin.mul_add(slope, offset)).sigmoid().clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)
    })
}

fn linear_classifier(
    n: &mut OnnxNode,
    x: Tensor,
    classes: &Classes,
    transform: Transform,
    is_scaled: bool,
) -> Result<Outputs> {
    let scores = linear_scores(n, x, classes.count())?;
    let mut best = scores::best(n, scores);
    if classes.count() == 2 && !is_scaled {
        // ONNX Runtime gives the second class whenever either score is high.
        let is_probability = attributes::floats(n, "coefficients")?.iter().all(|&weight| weight >= 0.0);
        best = n.map(&best.shape(), |at| {
            let greatest = scores.at(&[at[0], 0.into()]).max(scores.at(&[at[0], 1.into()]));
            let is_high = if is_probability { greatest.at_least(0.5) } else { greatest.greater(0.0) };
            best.at(at).max(is_high.cast(best.dtype()))
        });
    }
    Ok(vec![classes::named(n, classes, best), Value::native(transform.apply(n, scores))].into())
}
