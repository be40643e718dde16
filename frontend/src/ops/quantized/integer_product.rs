//! Matrix products and convolutions of 8-bit integers.
//!
//! All take one form, which a pass turns into products of bytes. Each operand is a tensor of `i16`
//! that holds `code − zero point`, so padding is 0, and the products are summed in `i32`.

use super::quantization::{centered, nearest_code};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        algebra::matmul::multiply,
        image::convolution::{convolve, with_bias},
        math::elementwise::aligned_at,
    },
    value::Value,
};
use aotc_ir::{DType, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("ConvInteger", |n| Ok(convolution(n, [0, 2], [1, 3])?.into())),
    op("MatMulInteger", |n| Ok(matrix_product(n, [0, 2], [1, 3])?.into())),
    op("QLinearConv", quantized_convolution),
    op("QLinearMatMul", quantized_matrix_product),
];

fn product(a: Expr, b: Expr) -> Expr {
    a.cast(DType::I32) * b.cast(DType::I32)
}

/// A scale or zero point as it broadcasts against a tensor of `rank`. A vector lies along `axis`.
fn along(n: &mut OnnxNode, position: usize, axis: Option<usize>, rank: usize) -> Result<Tensor> {
    let values = n.input(position)?;
    match axis {
        Some(axis) if values.rank() == 1 && !values.count().is(1) => aligned_at(n, values, axis, rank),
        Some(_) if !values.count().is(1) => Ok(values),
        _ => {
            let value = n.scalar_input(position)?.expect("the input is given");
            Ok(n.scalar(value))
        }
    }
}

/// The input at `codes` minus the one at `zero`, which may vary along `axis`.
fn operand(n: &mut OnnxNode, [codes, zero]: [usize; 2], axis: impl FnOnce(usize) -> Option<usize>) -> Result<Tensor> {
    let x = n.integer_input(codes)?;
    if x.dtype().bits() != 8 {
        return Err(format!("{} must hold 8-bit integers", n.describe(codes)));
    }
    let mut zeros = n.optional_like(zero, x)?;
    if zeros.is_some() {
        let aligned = along(n, zero, axis(x.rank()), x.rank())?;
        zeros = Some(n.broadcast_to(zero, aligned, &x.shape())?);
    }
    Ok(n.map(&x.shape(), |at| centered(x.at(at), zeros.map(|zeros| zeros.at(at))).cast(DType::I16)))
}

fn rows(rank: usize) -> Option<usize> {
    rank.checked_sub(2)
}

fn columns(rank: usize) -> Option<usize> {
    rows(rank).map(|rows| rows + 1)
}

/// The product of two operands, each given by the inputs that hold its codes and its zero point.
pub fn matrix_product(n: &mut OnnxNode, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    let a = operand(n, a, rows)?;
    product_with(n, a, b)
}

/// Like [`matrix_product`], for an `a` that already holds `code − zero point` as `i16`.
pub fn product_with(n: &mut OnnxNode, a: Tensor, b: [usize; 2]) -> Result<Tensor> {
    let b = operand(n, b, columns)?;
    multiply(n, a, b, product)
}

fn convolution(n: &mut OnnxNode, x: [usize; 2], weight: [usize; 2]) -> Result<Tensor> {
    let x = operand(n, x, |_| None)?;
    let weight = operand(n, weight, |_| Some(0))?;
    convolve(n, x, weight, Expr::int(DType::I16, 0), product)
}

/// Quantizes `sums × scales` by the scale and zero point in inputs 6 and 7.
fn requantized(n: &mut OnnxNode, sums: Tensor, scales: Tensor) -> Result<Outputs> {
    let precision = n.element_type(1)?;
    let to = n.element_type(7)?;
    if n.integer_input(7)?.dtype().bits() != 8 || !precision.computed_as().is_float() {
        return Err("the scales must be floats, and the result 8-bit integers".into());
    }
    let scale = along(n, 6, None, 0)?;
    let zero = along(n, 7, None, 0)?;
    let ratios = n.apply(scales, |scales| {
        precision.convert(precision.convert(scales) / scale.at(&[]).cast(precision.computed_as()))
    });
    let ratios = n.broadcast_to(4, ratios, &sums.shape())?;
    let y = n.map(&sums.shape(), |at| nearest_code(sums.at(at).cast(ratios.dtype()) * ratios.at(at), zero.at(&[]), to));
    Ok(Value::Tensor(y, to).into())
}

fn scale_product(a: Expr, b: Expr) -> Expr {
    a.cast(DType::F32) * b.cast(DType::F32)
}

fn quantized_matrix_product(n: &mut OnnxNode) -> Result<Outputs> {
    let sums = matrix_product(n, [0, 2], [3, 5])?;
    let mut scales = Vec::new();
    for (codes, axis) in [(0, rows as fn(usize) -> Option<usize>), (3, columns)] {
        let rank = n.input(codes)?.rank();
        let scale = along(n, codes + 1, axis(rank), rank)?;
        let shape = [vec![1.into(); rank.saturating_sub(scale.rank())], scale.shape().to_vec()].concat();
        scales.push(n.map(&shape, |at| scale.broadcast_at(at)));
    }
    n.require(scales[0].dim(scales[0].rank() - 1).equals(1), || "a scale must not vary along the summed axis".into())?;
    let scales = multiply(n, scales[0], scales[1], scale_product)?;
    requantized(n, sums, scales)
}

fn quantized_convolution(n: &mut OnnxNode) -> Result<Outputs> {
    let sums = convolution(n, [0, 2], [3, 5])?;
    let sums = with_bias(n, sums, n.optional_like(8, sums)?)?;
    let scales = [along(n, 1, None, 0)?, along(n, 4, Some(1), sums.rank())?];
    let scales = n.elementwise(scales, |[x, weight]| scale_product(x, weight))?;
    requantized(n, sums, scales)
}
