//! The operators, by family. Each is one function, and one line in its family's table.

mod activation;
mod attention;
mod branch;
mod carried;
mod cases;
mod cast;
mod complex;
mod control;
mod convolution;
mod cumulative;
mod detection;
mod einsum;
mod elementwise;
mod elimination;
mod formula;
mod fourier;
mod gather;
mod gguf;
mod integer_product;
mod linear_attention;
mod loss;
mod matmul;
mod microsoft;
pub mod ml;
mod ngrams;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod random;
mod ranking;
mod rearrange;
mod recurrent;
mod reduction;
mod resize;
mod retired;
mod sampling;
mod scatter;
mod selection;
mod sequence;
mod shape;
mod signal;
mod stockham;
mod suppression;
mod top_k;
mod window;

pub use branch::apply;

use crate::node::{Node, Outputs};
use aotc_ir::graph::Result;

pub struct Operator {
    pub name: &'static str,
    pub import: fn(&mut Node) -> Result<Outputs>,
    /// What the spec allows and aotc refuses, or does in a way that users should know.
    pub limits: &'static str,
}

const fn op(name: &'static str, import: fn(&mut Node) -> Result<Outputs>) -> Operator {
    Operator { name, import, limits: "" }
}

impl Operator {
    const fn limited(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }
}

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    branch::OPERATORS,
    cast::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    cumulative::OPERATORS,
    detection::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    elimination::OPERATORS,
    gather::OPERATORS,
    gguf::OPERATORS,
    integer_product::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    matmul::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::grouped_attention::OPERATORS,
    microsoft::integer_to_float::OPERATORS,
    microsoft::predecessors::OPERATORS,
    microsoft::quantized::OPERATORS,
    microsoft::rotary::OPERATORS,
    microsoft::weights::OPERATORS,
    ml::encoders::OPERATORS,
    ml::features::OPERATORS,
    ml::linear::OPERATORS,
    ml::svm::OPERATORS,
    ml::trees::OPERATORS,
    ngrams::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    rearrange::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    retired::OPERATORS,
    sampling::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    suppression::OPERATORS,
    top_k::OPERATORS,
];

pub fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub fn find(name: &str) -> Option<&'static Operator> {
    all().find(|operator| operator.name == name)
}
