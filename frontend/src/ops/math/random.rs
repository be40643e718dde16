//! Random operators. Each number is a hash of the seed and the element's position, so the result is
//! an ordinary map: the same on every target and for any number of threads.

use crate::{
    ElementType,
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::indexing::shape::{extents, require_sizes},
    value::Value,
};
use aotc_ir::{Binary, DType, Dim, Expr, graph::Result};
use std::f64::consts::TAU;

const REPEATS: &str = "Every call draws the same numbers, which depend on `seed` or, without it, on the node's name.";

pub const OPERATORS: &[Operator] = &[
    op("Bernoulli", bernoulli).limited(REPEATS),
    op("Multinomial", multinomial).limited(REPEATS),
    op("RandomNormal", |n| declared(n).and_then(|like| normal(n, like))).limited(REPEATS),
    op("RandomNormalLike", |n| like_input(n).and_then(|like| normal(n, like))).limited(REPEATS),
    op("RandomUniform", |n| declared(n).and_then(|like| uniform(n, like))).limited(REPEATS),
    op("RandomUniformLike", |n| like_input(n).and_then(|like| uniform(n, like))).limited(REPEATS),
];

/// MurmurHash3's finalizer: a permutation in which every bit affects all others.
fn mixed(bits: Expr) -> Expr {
    let bits = (bits ^ (bits >> 16)) * 0x85eb_ca6b;
    let bits = (bits ^ (bits >> 13)) * 0xc2b2_ae35;
    bits ^ (bits >> 16)
}

#[derive(Clone, Copy)]
struct Stream(Expr);

impl Stream {
    /// Each iteration of the loops around the node has a stream of its own.
    fn new(n: &OnnxNode) -> Result<Self> {
        let seed =
            n.optional_float("seed")?.map_or_else(|| n.message("").into_bytes(), |seed| seed.to_le_bytes().to_vec());
        let words = seed.into_iter().map(|byte| Dim::from(i64::from(byte))).chain(n.iterations().iter().copied());
        Ok(words.fold(Self(Expr::int(DType::U32, 0)), Self::branch))
    }

    fn branch(self, word: Dim) -> Self {
        Self(mixed((self.0 + 0x9e37_79b9) ^ word))
    }

    /// An `f32` strictly between 0 and 1.
    fn uniform(self, at: &[Dim], shape: &[Dim]) -> Expr {
        let position = Expr::index(Dim::flatten(at, shape)).cast(DType::U32);
        let bits = mixed(mixed(position + self.0) ^ self.0);
        ((bits >> 9).cast(DType::I32).cast(DType::F32) + 0.5) * 0.5f64.powi(23)
    }
}

/// The shape and type of a result.
type Like = (Vec<Dim>, ElementType);

fn declared(n: &mut OnnxNode) -> Result<Like> {
    let shape = n.dims("shape", 0)?.ok_or("the shape is missing")?;
    require_sizes(n, &shape)?;
    Ok((shape, ElementType::from_code(n.int("dtype", 1)?)?))
}

fn like_input(n: &OnnxNode) -> Result<Like> {
    Ok((n.input(0)?.shape().to_vec(), n.optional_int("dtype")?.map_or(n.element_type(0), ElementType::from_code)?))
}

fn uniform(n: &mut OnnxNode, (shape, to): Like) -> Result<Outputs> {
    let stream = Stream::new(n)?;
    let low = n.float("low", 0.0)?;
    let high = n.float("high", 1.0)?;
    Ok(Value::Tensor(n.map(&shape, |at| to.convert(stream.uniform(at, &shape) * (high - low) + low)), to).into())
}

/// By the transform of Box and Muller.
fn normal(n: &mut OnnxNode, (shape, to): Like) -> Result<Outputs> {
    let stream = Stream::new(n)?;
    let mean = n.float("mean", 0.0)?;
    let scale = n.float("scale", 1.0)?;
    let y = n.map(&shape, |at| {
        let [radius, angle] = [0, 1].map(|which| stream.branch(which.into()).uniform(at, &shape));
        to.convert((radius.log() * -2.0).sqrt() * (angle * TAU).cos() * scale + mean)
    });
    Ok(Value::Tensor(y, to).into())
}

fn bernoulli(n: &mut OnnxNode) -> Result<Outputs> {
    let chances = n.float_input(0)?;
    let stream = Stream::new(n)?;
    let (shape, to) = like_input(n)?;
    let y = n.map(&shape, |at| to.convert(stream.uniform(at, &shape).cast(chances.dtype()).less(chances.at(at))));
    Ok(Value::Tensor(y, to).into())
}

/// The class whose logit is the largest after adding Gumbel noise has the softmax's distribution.
fn multinomial(n: &mut OnnxNode) -> Result<Outputs> {
    let logits = n.float_input(0)?;
    let [batch, classes] = extents(n, 0)?;
    let stream = Stream::new(n)?;
    let to = ElementType::from_code(n.int("dtype", 6)?)?;
    let samples = if n.optional_int("sample_size")?.is_some() { n.count("sample_size")? } else { 1 };
    n.require(classes.at_least(1), || "there must be a class to draw".into())?;
    let shape = [batch, samples.into(), classes];
    let noisy =
        n.map(&shape, |at| logits.at(&[at[0], at[2]]) - (-stream.uniform(at, &shape).log()).log().cast(logits.dtype()));
    let largest = n.reduce(Binary::Max, noisy, &[2]);
    let y = n.map(&shape[..2], |at| {
        let candidate = |class: &[Dim]| {
            noisy
                .at(&[at[0], at[1], class[0]])
                .equals(largest.at(&[at[0], at[1], 0.into()]))
                .select(Expr::index(class[0]), classes - 1)
        };
        to.convert(Expr::reduce(Binary::Min, &[classes], candidate))
    });
    Ok(Value::Tensor(y, to).into())
}
