//! Quantized layers. Their bytes and zero points take every value, so sums reach their extremes.

use super::{
    case::{Attribute::*, Data, Id},
    generator::{Generator, Step, count},
    layers::{filters_for, matrix_for},
};
use aotc_frontend::proto::tensor_proto::DataType::{self, Int8, Uint8};

pub const STEPS: &[Step] = &[quantize, product, product, product, narrow_weights];

fn is_byte(g: &Generator, x: Id) -> bool {
    [Int8, Uint8].contains(&g.kind(x))
}

/// One zero point in all, or one for each of `channels`. Symmetric weights have the middle of their range.
fn zero_point(g: &mut Generator, kind: DataType, channels: Option<i64>) -> Id {
    let shape = channels.filter(|_| g.chance(40));
    let middle = if kind == Uint8 { 128 } else { 0 };
    let data = if g.chance(30) { Data::Between(middle, middle) } else { Data::Noise(2.0) };
    g.operand(kind, shape.as_slice(), data, 70)
}

/// Quantizes floats, or dequantizes bytes. The scale is a power of two, so both are exact.
fn quantize(g: &mut Generator, x: Id) -> Option<Id> {
    if is_byte(g, x) {
        let zero = zero_point(g, g.kind(x), None);
        return dequantized(g, x, zero, 0);
    }
    (g.kind(x) == DataType::Float && g.is_exact(x)).then_some(())?;
    let scale = g.scalar(DataType::Float, 1.0 / 64.0);
    let narrow = g.one_of(&[Int8, Uint8]);
    let zero = zero_point(g, narrow, None);
    g.node("QuantizeLinear", &[x, scale, zero], vec![])
}

fn dequantized(g: &mut Generator, x: Id, zero: Id, axis: i64) -> Option<Id> {
    let shape = g.shape(zero);
    let scales = (0..count(&shape)).map(|channel| 1.0 / f64::from(256 << (channel % 3))).collect();
    let scale = g.constant(DataType::Float, &shape, Data::Listed(scales));
    g.node("DequantizeLinear", &[x, scale, zero], vec![("axis", Int(axis))])
}

/// A float product with so many bytes as weights that they are decoded at run time.
fn narrow_weights(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let kind = g.one_of(&[Int8, Uint8]);
    let depth = *shape.last().filter(|&&depth| depth >= 16 && g.kind(x) == DataType::Float)?;
    let columns = 4200 / depth + g.size();
    g.affords(count(&shape) * columns).then_some(())?;
    let w = g.constant(kind, &[depth, columns], Data::Noise(2.0));
    let zero = zero_point(g, kind, Some(columns));
    let w = dequantized(g, w, zero, 1)?;
    g.rounded("MatMul", &[x, w], vec![])
}

/// A matrix product or a convolution: of integers, of dequantized operands, or requantized.
fn product(g: &mut Generator, x: Id) -> Option<Id> {
    let x = if is_byte(g, x) { x } else { quantize(g, x)? };
    let convolution = g.chance(50).then(|| filters_for(g, x)).flatten();
    let (operators, shape, attributes, is_left) = match convolution {
        Some((shape, attributes)) => (["ConvInteger", "Conv", "QLinearConv"], shape, attributes, false),
        None => {
            let (shape, is_left) = matrix_for(g, x)?;
            (["MatMulInteger", "MatMul", "QLinearMatMul"], shape, vec![], is_left)
        }
    };
    let is_convolution = !attributes.is_empty();
    let axis = if is_convolution { 0 } else { shape.len().saturating_sub(1 + usize::from(is_left)) };
    let kind = g.one_of(&[Int8, Int8, Uint8]);
    let values = g.rng.choice([Data::Extreme, Data::Between(-64, 64), Data::Noise(2.0), Data::Noise(2.0)])?;
    let w = g.operand(kind, &shape, values, 75);
    // A scale that varies along the sum must keep the product in floats.
    let is_along_sum = shape.len() == 2 && g.chance(20);
    let channels = (is_convolution || shape.len() == 2).then_some(shape[axis]);
    let x_zero = zero_point(g, g.kind(x), None);
    let w_zero = zero_point(g, kind, channels);
    let ordered = |first: Id, second: Id| if is_left { [second, first] } else { [first, second] };
    let [a, b] = ordered(x, w);
    let [a_zero, b_zero] = ordered(x_zero, w_zero);
    match g.rng.u8(..4) {
        0 if is_along_sum => {
            let w_zero = zero_point(g, kind, Some(shape[1 - axis]));
            let operands = ordered(dequantized(g, x, x_zero, 0)?, dequantized(g, w, w_zero, 1 - axis as i64)?);
            g.rounded(operators[1], &operands, attributes)
        }
        0 => {
            let operands = ordered(dequantized(g, x, x_zero, 0)?, dequantized(g, w, w_zero, axis as i64)?);
            g.rounded(operators[1], &operands, attributes)
        }
        1 => {
            let one = g.scalar(DataType::Float, 1.0);
            let step = g.scalar(DataType::Float, 1024.0);
            let zero = zero_point(g, g.kind(a), None);
            g.node(operators[2], &[a, one, a_zero, b, one, b_zero, step, zero], attributes)
        }
        _ => {
            let used = g.one_of(&[2, 3, 4, 4]);
            g.node(operators[0], &[a, b, a_zero, b_zero][..used], attributes)
        }
    }
}
