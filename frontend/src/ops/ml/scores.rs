//! Matrices of scores, with a row per sample: where they come from, and what is done to them last.

use crate::node::OnnxNode;
use aotc_ir::{
    Binary, DType, Expr, Operand, Tensor,
    graph::{GraphBuilder, Result},
};
use std::f64::consts::{PI, SQRT_2};

/// SOFTMAX_ZERO takes a score up to this magnitude for 0.
const NEGLIGIBLE: f64 = 1e-7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

/// In the order in which TreeEnsemble numbers them.
pub const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

/// What a string attribute stands for. The first of `choices` is the default.
pub fn chosen<T: Copy, const N: usize>(n: &OnnxNode, name: &str, choices: [(&'static str, T); N]) -> Result<T> {
    let given = n.choice(name, &choices.map(|(name, _)| name))?;
    Ok(choices.into_iter().find(|&(name, _)| name == given).expect("it is one of the choices").1)
}

/// The node's input as a matrix. A vector is one sample.
pub fn samples(n: &mut OnnxNode) -> Result<Tensor> {
    let x = n.numeric_input(0)?;
    match x.rank() {
        1 => Ok(n.reshape(x, &[1.into(), x.dim(0)])),
        2 => Ok(x),
        _ => Err(format!("{} must be a vector or a matrix", n.describe(0))),
    }
}

impl Transform {
    pub fn read(n: &OnnxNode) -> Result<Self> {
        chosen(n, "post_transform", TRANSFORMS)
    }

    pub fn apply(self, graph: &mut GraphBuilder, scores: Tensor) -> Tensor {
        match self {
            Self::None => scores,
            Self::Probit => graph.apply(scores, probit),
            // ONNX Runtime leaves a lone score as it is.
            _ if scores.dim(1).is(1) => scores,
            Self::Logistic => graph.apply(scores, Expr::sigmoid),
            Self::Softmax => softmax(graph, scores, |_, power| power),
            Self::SoftmaxZero => {
                softmax(graph, scores, |score, power| score.abs().at_most(NEGLIGIBLE).select(0.like(power), power))
            }
        }
    }

    /// Both classes' scores from the second one's, which is a probability unless the transform makes it one.
    pub fn of_probability(self, graph: &mut GraphBuilder, second: Tensor) -> Tensor {
        self.of_second(graph, second, |second| -second + 1.0)
    }

    /// Both classes' scores from the second one's, whose sign decides between them.
    pub fn of_margin(self, graph: &mut GraphBuilder, second: Tensor) -> Tensor {
        self.of_second(graph, second, |second| -second)
    }

    fn of_second(self, graph: &mut GraphBuilder, second: Tensor, first: fn(Expr) -> Expr) -> Tensor {
        let both = match self {
            Self::Logistic => beside(graph, second, |second| -second),
            Self::Probit => beside(graph, second, |second| -second + 1.0),
            Self::None | Self::Softmax | Self::SoftmaxZero => return beside(graph, second, first),
        };
        self.apply(graph, both)
    }
}

/// Two columns: `first` of the first column of `scores`, and that column.
fn beside(graph: &mut GraphBuilder, scores: Tensor, first: impl FnOnce(Expr) -> Expr) -> Tensor {
    graph.map(&[scores.dim(0), 2.into()], |at| {
        let score = scores.at(&[at[0], 0.into()]);
        Expr::condition(at[1].equals(0)).select(first(score), score)
    })
}

/// `weight` gets a score and its exponential.
fn softmax(graph: &mut GraphBuilder, scores: Tensor, weight: impl FnOnce(Expr, Expr) -> Expr) -> Tensor {
    let greatest = graph.reduce(Binary::Max, scores, &[1]);
    let weights =
        graph.map(&scores.shape(), |at| weight(scores.at(at), (scores.at(at) - greatest.broadcast_at(at)).exp()));
    let total = graph.reduce(Binary::Add, weights, &[1]);
    graph.map(&scores.shape(), |at| weights.at(at) / total.broadcast_at(at))
}

/// The normal distribution's quantile, by Winitzki's approximation as in ONNX Runtime.
fn probit(probability: Expr) -> Expr {
    const A: f64 = 0.147;
    let x = probability * 2.0 - 1.0;
    let log = ((-x + 1.0) * (x + 1.0)).log();
    let middle = log * 0.5 + 2.0 / (PI * A);
    // At a probability of ½, rounding could leave this below 0.
    let square = ((middle * middle - log / A).sqrt() - middle).max(0.0);
    let magnitude = square.sqrt() * SQRT_2;
    x.less(0.0).select(-magnitude, magnitude)
}

/// For each row, the first column with the greatest score. NaN is least.
pub fn best(graph: &mut GraphBuilder, scores: Tensor) -> Tensor {
    let scores = graph.apply(scores, |score| score.is_nan().select(f64::NEG_INFINITY.like(score), score));
    let greatest = graph.reduce(Binary::Max, scores, &[1]);
    let columns = scores.dim(1);
    graph.map(&[scores.dim(0)], |at| {
        Expr::reduce(Binary::Min, &[columns], |column| {
            let is_best = scores.at(&[at[0], column[0]]).equals(greatest.at(&[at[0], 0.into()]));
            is_best.select(Expr::index(column[0]).cast(DType::I32), columns - 1)
        })
    })
}

/// For each row, whether the score in `column` exceeds `threshold`.
pub fn exceeds(graph: &mut GraphBuilder, scores: Tensor, column: i64, threshold: f64) -> Tensor {
    graph.map(&[scores.dim(0)], |at| scores.at(&[at[0], column.into()]).greater(threshold))
}
