//! The narrow floats, against their definitions.

use crate::support::*;
use aotc_frontend::proto::{TensorProto, tensor_proto::DataType};
use half::{bf16, f16};

fn cast(x: TensorProto, to: DataType, saturates: bool) -> aotc_ir::graph::Graph {
    let attributes = [int("to", to as i64), int("saturate", saturates.into())];
    imported(&model(graph(vec![node("Cast", "x", "y", &attributes)], vec![x])))
}

fn vector(values: &[f32]) -> TensorProto {
    floats("x", &[values.len() as i64], values)
}

#[track_caller]
fn assert_same(actual: impl IntoIterator<Item = f64>, expected: impl IntoIterator<Item = f64>) {
    let canonical = |value: f64| if value.is_nan() { u64::MAX } else { value.to_bits() };
    let actual: Vec<f64> = actual.into_iter().collect();
    let expected: Vec<f64> = expected.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    assert_eq!(actual.into_iter().zip(expected).find(|&(a, b)| canonical(a) != canonical(b)), None);
}

#[test]
fn every_float16_decodes() {
    let x = raw("x", DataType::Float16, &[1 << 16], (0..=u16::MAX).flat_map(u16::to_le_bytes).collect());
    assert_same(
        output_values(&cast(x, DataType::Float, true)),
        (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f64()),
    );
}

#[test]
fn sixteen_bit_floats_round_to_even() {
    // Every exponent and sign, with mantissas at and around the ties of both formats.
    let mantissas =
        [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x8000, 0x8001, 0x18000, 0x400000, 0x7fefff, 0x7ff000, 0x7fffff];
    let values: Vec<f32> =
        (0..512).flat_map(|high: u32| mantissas.map(|low| f32::from_bits((high << 23) | low))).collect();
    let patterns = |to| output_bits(&cast(vector(&values), to, true)).into_iter().map(|bits| bits as u16);
    assert_same(
        patterns(DataType::Float16).map(|bits| f16::from_bits(bits).to_f64()),
        values.iter().map(|&value| f16::from_f32(value).to_f64()),
    );
    assert_same(
        patterns(DataType::Bfloat16).map(|bits| bf16::from_bits(bits).to_f64()),
        values.iter().map(|&value| bf16::from_f32(value).to_f64()),
    );
}

#[test]
fn a_double_is_rounded_once() {
    let tie = 1.0 + 0.5f64.powi(11);
    let x = raw("x", DataType::Double, &[4], [tie, tie + 1e-12, tie - 1e-12, 1e300].map(f64::to_le_bytes).concat());
    assert_eq!(output_bits(&cast(x, DataType::Float16, true)), [0x3c00, 0x3c01, 0x3c00, 0x7c00]);
}

#[test]
fn every_finite_float8_decodes_and_encodes() {
    let formats = [
        (DataType::Float8e4m3fn, 3, 7, 126),
        (DataType::Float8e4m3fnuz, 3, 8, 127),
        (DataType::Float8e5m2, 2, 15, 123),
        (DataType::Float8e5m2fnuz, 2, 16, 127),
    ];
    for (element, mantissa, bias, largest) in formats {
        let patterns: Vec<u8> = (0..=largest).chain(129..=128 + largest).collect();
        let value = |pattern: &u8| {
            let exponent = i32::from((pattern & 127) >> mantissa);
            let fraction = f32::from(pattern % (1 << mantissa)) / f32::from(1u8 << mantissa);
            (f32::from(exponent > 0) + fraction)
                * 2f32.powi(exponent.max(1) - bias)
                * if *pattern > 127 { -1.0 } else { 1.0 }
        };
        let values: Vec<f32> = patterns.iter().map(value).collect();
        let x = raw("x", element, &[patterns.len() as i64], patterns.clone());
        assert_same(output_values(&cast(x, DataType::Float, true)), values.iter().map(|&value| value.into()));
        assert_eq!(
            output_bits(&cast(vector(&values), element, false)),
            Vec::from_iter(patterns.into_iter().map(u64::from))
        );
    }
}

#[test]
fn float8_overflows_or_saturates() {
    let x = vector(&[1e9, f32::NEG_INFINITY, f32::NAN, -0.0]);
    let cases = [
        (DataType::Float8e4m3fn, [0x7e, 0xfe, 0x7f, 0x80], [0x7f, 0x7f, 0x7f, 0x80]),
        (DataType::Float8e5m2, [0x7b, 0xfb, 0x7e, 0x80], [0x7c, 0xfc, 0x7e, 0x80]),
        (DataType::Float8e5m2fnuz, [0x7f, 0xff, 0x80, 0], [0x80, 0x80, 0x80, 0]),
    ];
    for (element, saturated, overflowed) in cases {
        assert_eq!(output_bits(&cast(x.clone(), element, true)), saturated, "{element:?}");
        assert_eq!(output_bits(&cast(x.clone(), element, false)), overflowed, "{element:?}");
    }
}

#[test]
fn a_float_out_of_a_narrow_integers_range_gives_zero() {
    assert_eq!(output_bits(&cast(vector(&[-9.0, -8.5, 7.9, 8.0]), DataType::Int4, true)), [0x80, 0x07]);
}

#[test]
fn narrow_outputs_are_packed_with_zero_padding() {
    assert_eq!(output_bits(&cast(vector(&[1.0, -1.0, 7.0]), DataType::Int4, true)), [0xf1, 0x07]);
    assert_eq!(
        output_bits(&cast(vector(&[1.0, -100.0, 0.125]), DataType::Float6e2m3, true)),
        [0b11_001000, 0b0001_1111, 0]
    );
}
