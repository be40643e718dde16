//! DequantizePacked: GGUF's block formats, each as the formula of one element of a block.

use crate::{
    ElementType, limits,
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{DType, Dim, Expr, Operand, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[op("DequantizePacked", dequantize_packed)
    .limited("The `iq1_*`, `iq2_*` and `iq3_*` formats, which need codebooks, are refused.")];

/// A name, the elements and bytes of a block, and the value of element `i`.
type Format = (&'static str, i64, i64, fn(&Block, Dim) -> Expr);

const FORMATS: &[Format] = &[
    ("q1_0", 128, 18, |b, i| b.half(0) * real(b.planes(2, 1, 1, i) * 2 - 1)),
    ("q2_0", 64, 18, |b, i| b.half(0) * real(b.planes(2, 2, 1, i) - 1)),
    ("q4_0", 32, 18, |b, i| b.half(0) * real(b.planes(2, 4, 16, i) - 8)),
    ("q4_1", 32, 20, |b, i| b.half(0) * real(b.planes(4, 4, 16, i)) + b.half(2)),
    ("q5_0", 32, 22, |b, i| b.half(0) * real(b.planes(6, 4, 16, i) + b.planes(2, 1, 1, i) * 16 - 16)),
    ("q5_1", 32, 24, |b, i| b.half(0) * real(b.planes(8, 4, 16, i) + b.planes(4, 1, 1, i) * 16) + b.half(2)),
    ("q8_0", 32, 34, |b, i| b.half(0) * b.signed(i + 2)),
    ("q8_1", 32, 36, |b, i| b.half(0) * b.signed(i + 4)),
    ("q2_k", 256, 84, q2_k),
    ("q3_k", 256, 110, q3_k),
    ("q4_k", 256, 144, |b, i| with_six_bit_scales(b, i / 32, b.planes(16, 4, 32, i))),
    ("q5_k", 256, 176, |b, i| with_six_bit_scales(b, i / 32, b.planes(48, 4, 32, i) + b.planes(16, 1, 32, i) * 16)),
    ("q6_k", 256, 210, |b, i| {
        b.half(208) * b.signed(i / 16 + 192) * real(b.planes(0, 4, 64, i) + b.planes(128, 2, 32, i) * 16 - 32)
    }),
    ("q8_k", 256, 292, |b, i| b.little_endian(0, 4).bitcast(DType::F32) * b.signed(i + 4)),
    ("iq4_nl", 32, 18, |b, i| b.half(0) * non_linear(b.planes(2, 4, 16, i))),
    ("iq4_xs", 256, 136, iq4_xs),
    ("tq1_0", 256, 54, tq1_0),
    ("tq2_0", 256, 66, |b, i| b.half(64) * real(b.planes(0, 2, 32, i) - 1)),
    ("mxfp4", 32, 17, mxfp4),
    ("nvfp4", 64, 36, nvfp4),
];

struct Block {
    bytes: Tensor,
    start: Dim,
}

impl Block {
    fn byte(&self, offset: impl Into<Dim>) -> Expr {
        self.bytes.at(&[self.start + offset]).cast(DType::I32)
    }

    fn signed(&self, offset: Dim) -> Expr {
        real((self.byte(offset) << 24) >> 24)
    }

    fn little_endian(&self, offset: i64, bytes: i64) -> Expr {
        (1..bytes).fold(self.byte(offset), |word, later| word | (self.byte(offset + later) << (8 * later)))
    }

    fn half(&self, offset: i64) -> Expr {
        ElementType::FLOAT16.value_of(self.little_endian(offset, 2))
    }

    /// Field `i` of `bits` bits. Each `run` of bytes gives all its lowest fields, then the next.
    fn planes(&self, offset: i64, bits: i64, run: i64, i: Dim) -> Expr {
        let per_byte = 8 / bits;
        (self.byte(i / (run * per_byte) * run + i % run + offset) >> (i / run % per_byte * bits)) & ((1 << bits) - 1)
    }
}

fn real(integer: Expr) -> Expr {
    integer.cast(DType::F32)
}

fn q2_k(b: &Block, i: Dim) -> Expr {
    let scales = b.byte(i / 16);
    b.half(80) * real(scales & 15) * real(b.planes(16, 2, 32, i)) - b.half(82) * real(scales >> 4)
}

fn q3_k(b: &Block, i: Dim) -> Expr {
    let scale = b.planes(96, 4, 8, i / 16) + b.planes(104, 2, 4, i / 16) * 16 - 32;
    b.half(108) * real(scale) * real(b.planes(32, 2, 32, i) + b.planes(0, 1, 32, i) * 4 - 4)
}

/// Eight groups share twelve bytes of scales and minimums. The last four use the first four's spare bits.
fn with_six_bit_scales(b: &Block, group: Dim, code: Expr) -> Expr {
    let six_bits = |offset: i64, nibble: i64| {
        let own = b.byte(group % 4 + offset);
        let shared = b.byte(group % 4 + 12);
        real(Expr::condition(group.below(4)).select(own & 63, ((shared >> nibble) & 15) | ((own >> 6) << 4)))
    };
    b.half(0) * six_bits(4, 0) * real(code) - b.half(2) * six_bits(8, 4)
}

fn non_linear(code: Expr) -> Expr {
    const LEVELS: [i64; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    real(
        (0..)
            .zip(LEVELS)
            .fold(code, |rest, (position, level): (i64, i64)| code.equals(position).select(level.like(code), rest)),
    )
}

fn iq4_xs(b: &Block, i: Dim) -> Expr {
    let scale = b.planes(4, 4, 1, i / 32) + b.planes(2, 2, 1, i / 32) * 16 - 32;
    b.half(0) * real(scale) * non_linear(b.planes(8, 4, 16, i))
}

/// A byte is a fraction of 256 whose base-3 digits are the codes. The runs have 32, 16 and 4 bytes.
fn tq1_0(b: &Block, i: Dim) -> Expr {
    let code = |first: i64, offset: i64, run: i64| {
        let digit = (i - first) / run;
        let shifted = (1..5).fold(b.byte((i - first) % run + offset), |byte, step| {
            Expr::condition(digit.at_least(step)).select(byte * 3, byte)
        });
        ((shifted & 255) * 3) >> 8
    };
    let later = Expr::condition(i.below(240)).select(code(160, 32, 16), code(240, 48, 4));
    b.half(52) * real(Expr::condition(i.below(160)).select(code(0, 0, 32), later) - 1)
}

/// Unlike in `float8e8m0`, the exponent 255 is a number, so half the scale is applied to twice the value.
fn mxfp4(b: &Block, i: Dim) -> Expr {
    let exponent = b.byte(0);
    let value = ElementType::FLOAT4.value_of(b.planes(1, 4, 16, i));
    let half_scale = ElementType::FLOAT8_E8M0.value_of(exponent.max(2) - 1);
    half_scale * (value * exponent.less(2).select(exponent.equals(0).select(0.5.like(value), 1.0), 2.0))
}

/// The scale has no sign, and the pattern that would be NaN is 0, or 480 with the top bit set.
fn nvfp4(b: &Block, i: Dim) -> Expr {
    let pattern = b.byte(i / 16);
    let scale = ElementType::FLOAT8_E4M3.value_of(pattern & 127);
    let scale = (pattern & 127).less(127).select(scale, pattern.equals(127).select(0.0.like(scale), 480.0));
    scale * ElementType::FLOAT4.value_of(b.planes(4, 4, 8, i))
}

fn dequantize_packed(n: &mut OnnxNode) -> Result<Outputs> {
    let bytes = n.input(0)?;
    let name = n.string("format")?.ok_or("the format is missing")?;
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, elements, size, element) = format.ok_or_else(|| format!("the format {name:?} is not supported"))?;
    let shape = n.ints("shape")?.ok_or("the shape is missing")?;
    let output = ElementType::from_code(n.int("output_dtype", 1)?)?;
    let blocks = Dim::from(limits::element_count(shape)? / elements);
    if bytes.dtype() != DType::U8 || shape.last().is_none_or(|last| last % elements != 0) {
        return Err(format!("the input must be bytes, and the last of the sizes {shape:?} a multiple of {elements}"));
    }
    n.require_shape(0, &[blocks * size])?;
    let values =
        n.map(&[blocks, elements.into()], |at| output.convert(element(&Block { bytes, start: at[0] * size }, at[1])));
    Ok(Value::Tensor(n.reshape(values, &shape.iter().map(|&extent| extent.into()).collect::<Vec<_>>()), output).into())
}
