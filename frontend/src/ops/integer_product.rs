//! Matrix products and convolutions of 8-bit integers.
//!
//! All take one form, which a pass turns into products of bytes. Each operand is a tensor of `i16`
//! that holds `code − zero point`, so padding is 0, and the products are summed in `i32`.
//! A float contraction of two dequantized operands takes that form too, followed by their scales.

use super::{
    Operator,
    convolution::{convolve, with_bias},
    elementwise::aligned_at,
    matmul::multiply,
    op,
    quantization::{centered, nearest_code},
};
use crate::{
    node::{Node, Outputs},
    value::Value,
};
use aotc_ir::{Binary, DType, Definition, Dim, Expr, Node as Formula, Operand, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("ConvInteger", |n| Ok(convolution(n, [0, 2], [1, 3])?.into())),
    op("MatMulInteger", |n| Ok(matrix_product(n, [0, 2], [1, 3])?.into())),
    op("QLinearConv", quantized_convolution),
    op("QLinearMatMul", quantized_matrix_product),
];

/// The most products of two differences of bytes whose sum surely fits in an `i32`.
const DEEPEST: i64 = i32::MAX as i64 / (255 * 255);

fn product(a: Expr, b: Expr) -> Expr {
    a.cast(DType::I32) * b.cast(DType::I32)
}

/// A scale or zero point as it broadcasts against a tensor of `rank`. A vector lies along `axis`.
fn along(n: &mut Node, position: usize, axis: Option<usize>, rank: usize) -> Result<Tensor> {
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
fn operand(n: &mut Node, [codes, zero]: [usize; 2], axis: impl FnOnce(usize) -> Option<usize>) -> Result<Tensor> {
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

fn matrix_product(n: &mut Node, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    let a = operand(n, a, rows)?;
    let b = operand(n, b, columns)?;
    multiply(n, a, b, product)
}

fn convolution(n: &mut Node, x: [usize; 2], weight: [usize; 2]) -> Result<Tensor> {
    let x = operand(n, x, |_| None)?;
    let weight = operand(n, weight, |_| Some(0))?;
    convolve(n, x, weight, Expr::int(DType::I16, 0), product)
}

/// Quantizes `sums × scales` by the scale and zero point in inputs 6 and 7.
fn requantized(n: &mut Node, sums: Tensor, scales: Tensor) -> Result<Outputs> {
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

fn quantized_matrix_product(n: &mut Node) -> Result<Outputs> {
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

fn quantized_convolution(n: &mut Node) -> Result<Outputs> {
    let sums = convolution(n, [0, 2], [3, 5])?;
    let sums = with_bias(n, sums, n.optional_like(8, sums)?)?;
    let scales = [along(n, 1, None, 0)?, along(n, 4, Some(1), sums.rank())?];
    let scales = n.elementwise(scales, |[x, weight]| scale_product(x, weight))?;
    requantized(n, sums, scales)
}

/// A float tensor whose formula is a small integer times a scale.
struct Dequantized {
    of: Tensor,
    integer: Expr,
    scale: Expr,
}

/// The values that `integer` can take, if it is made of bytes and constants by subtraction.
fn range(integer: Expr) -> Option<(i128, i128)> {
    match integer.node() {
        _ if integer.dtype().is_float() => None,
        Formula::Const(bits) => Some(((bits as i64).into(), (bits as i64).into())),
        _ if integer.dtype().bits() == 8 => Some((integer.dtype().range().low, integer.dtype().range().high)),
        Formula::Cast(inner) if integer.dtype() == DType::I32 => range(inner),
        Formula::Binary(Binary::Sub, a, b) if integer.dtype() == DType::I32 => {
            range(a).zip(range(b)).map(|(a, b)| (a.0 - b.1, a.1 - b.0))
        }
        _ => None,
    }
}

impl Dequantized {
    /// Looks through views of `x`. The scale must be the same all along each of the `summed` axes.
    fn find(x: Tensor, summed: impl IntoIterator<Item = usize>) -> Option<Self> {
        let axes = x.axes();
        let Formula::Load(source, index) = x.at(&axes.iter().map(|&axis| axis.into()).collect::<Vec<_>>()).node()
        else {
            return None;
        };
        let Definition::Map(body) = source.definition() else { return None };
        let value = body.substitute(&source.axes().into_iter().zip(index).collect::<Vec<_>>());
        let (converted, scale) = match value.node() {
            Formula::Binary(Binary::Mul, converted, scale) => (converted, scale),
            _ => (value, 1.like(value)),
        };
        let Formula::Cast(integer) = converted.node() else { return None };
        let is_small = range(integer).is_some_and(|(low, high)| -255 <= low && high <= 255);
        let is_uniform = summed.into_iter().all(|axis| axes.get(axis).is_some_and(|&axis| !scale.uses(axis)));
        (x.dtype().is_float() && is_small && is_uniform).then_some(Self { of: x, integer, scale })
    }

    fn tensor(&self, n: &mut Node, shape: &[Dim], formula: Expr) -> Tensor {
        n.map(shape, |at| formula.substitute(&self.of.axes().into_iter().zip(at.iter().copied()).collect::<Vec<_>>()))
    }

    fn integers(&self, n: &mut Node) -> Tensor {
        self.tensor(n, &self.of.shape(), self.integer.cast(DType::I16))
    }

    /// Of the same rank, with extent 1 on the axes along which the scale is the same.
    fn scales(&self, n: &mut Node) -> Tensor {
        let shape: Vec<Dim> =
            self.of.axes().iter().map(|&axis| if self.scale.uses(axis) { axis.extent() } else { 1.into() }).collect();
        self.tensor(n, &shape, self.scale)
    }
}

fn scaled(n: &mut Node, sums: Tensor, scales: Tensor) -> Tensor {
    n.map(&sums.shape(), |at| sums.at(at).cast(scales.dtype()) * scales.broadcast_at(at))
}

/// The matrix product of `a` and `b`, in integers if both are dequantized.
pub fn multiply_reals(n: &mut Node, a: Tensor, b: Tensor) -> Result<Tensor> {
    let is_shallow = a.shape().last().is_some_and(|depth| depth.never_exceeds(DEEPEST));
    let found =
        Dequantized::find(a, [a.rank().saturating_sub(1)]).zip(Dequantized::find(b, [b.rank().saturating_sub(2)]));
    let Some((a, b)) = found.filter(|_| is_shallow) else { return multiply(n, a, b, |a, b| a * b) };
    let integers = (a.integers(n), b.integers(n));
    let scales = (a.scales(n), b.scales(n));
    let sums = multiply(n, integers.0, integers.1, product)?;
    let scales = multiply(n, scales.0, scales.1, |a, b| a * b)?;
    Ok(scaled(n, sums, scales))
}

/// The convolution of `x` with `weight`, in integers if both are dequantized.
pub fn convolve_reals(n: &mut Node, x: Tensor, weight: Tensor) -> Result<Tensor> {
    let is_shallow = weight.shape().get(1..).is_some_and(|filter| Dim::product(filter).never_exceeds(DEEPEST));
    let found = Dequantized::find(x, 0..x.rank()).zip(Dequantized::find(weight, 1..weight.rank()));
    let Some((x, weight)) = found.filter(|_| is_shallow) else {
        return convolve(n, x, weight, Expr::int(x.dtype(), 0), |x, w| x * w);
    };
    let integers = (x.integers(n), weight.integers(n));
    let per_filter = weight.scales(n);
    let sums = convolve(n, integers.0, integers.1, Expr::int(DType::I16, 0), product)?;
    let scales =
        n.map(&per_filter.shape()[..sums.rank() - 1], |at| x.scale * per_filter.at(&[at, &[0.into()]].concat()));
    Ok(scaled(n, sums, scales))
}
