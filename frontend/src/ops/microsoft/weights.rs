//! Weights that are quantized in blocks, with several codes to a byte.

use super::common::{plus, without};
use crate::{
    ElementType,
    element::bitstream::Fields,
    node::{OnnxNode, Outputs, axis_of},
    operator::{Operator, op},
    ops::{
        algebra::matmul::multiply_reals,
        indexing::gather::{from_front, index_input},
        quantized::quantization::nearest_code,
    },
    value::Value,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Operand, Tensor,
    graph::{Result, replaced},
    message,
};

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.GatherBlockQuantized", gather)
        .limited("The data is integers. An index out of range is an error."),
    op("com.microsoft.MatMulBnb4", matmul_by_levels).limited("`transB` must be 1."),
    op("com.microsoft.MatMulNBits", matmul)
        .limited("No `g_idx`. Only 4-bit weights at `accuracy_level` 4 are multiplied as integers."),
];

/// The `accuracy_level` that lets activations be quantized to bytes.
const BYTE_ACCURACY: i64 = 4;

fn bits(n: &OnnxNode) -> Result<i64> {
    Some(n.int("bits", 4)?).filter(|bits| (2..=8).contains(bits)).ok_or_else(|| "bits must be from 2 to 8".into())
}

/// The code at `at`, where the last axis of `bytes` holds codes of `bits` each.
fn code(bytes: Tensor, bits: i64, at: &[Dim]) -> Expr {
    let last = at.len() - 1;
    let byte = |position: Dim| bytes.at(&replaced(at, last, position)).cast(DType::I32);
    Fields { count: bytes.dim(last), bits: 8 }.regrouped(byte, bits, at[last])
}

/// An input as a matrix, since files store it with one, two or three axes.
fn matrix(n: &mut OnnxNode, position: usize, rows: i64, columns: Dim) -> Result<Tensor> {
    let x = n.input(position)?;
    let rule = message!("{} must have {rows} × {columns} elements", n.describe(position));
    n.require(x.count().equals(columns * rows), || rule.to_string())?;
    Ok(n.reshape(x, &[rows.into(), columns]))
}

fn matmul(n: &mut OnnxNode) -> Result<Outputs> {
    without(n, [4], &[("weight_prepacked", 0)])?;
    let allows_bytes = n.optional_int("accuracy_level")? == Some(BYTE_ACCURACY);
    let a = n.float_input(0)?;
    let depth = Dim::from(n.count("K")?);
    let columns = n.count("N")?;
    let bits = bits(n)?;
    let block = n.count("block_size")?;
    if n.element_type(1)? != ElementType::native(DType::U8) || block % 8 != 0 {
        return Err(format!("{} must hold uint8, in blocks of a multiple of 8 codes", n.describe(1)));
    }
    let blocks = depth.div_ceil(block);
    n.input_like(2, a)?;
    let codes = matrix(n, 1, columns, blocks * (block * bits / 8))?;
    let scales = matrix(n, 2, columns, blocks)?;
    let zeros = match n.optional(3)?.map(Tensor::dtype) {
        Some(DType::U8) => Some(matrix(n, 3, columns, (blocks * bits).div_ceil(8))?),
        Some(_) => Some(n.input_like(3, a).and_then(|_| matrix(n, 3, columns, blocks))?),
        None => None,
    };
    let has_whole_blocks = (depth % block).is(0) && a.shape().last() == Some(&depth);
    let has_integer_zeros = zeros.is_none_or(|zeros| zeros.dtype() == DType::U8);
    let is_usual = bits == 4 && a.dtype() == DType::F32 && codes.is_constant();
    if allows_bytes && is_usual && has_whole_blocks && has_integer_zeros {
        let y = matmul_in_bytes(n, a, codes, scales, zeros);
        return Ok(plus(n, y, 5)?.into());
    }
    let weight = n.map(&[depth, columns.into()], |at| {
        let value = code(codes, bits, &[at[1], at[0]]);
        let own = [at[1], at[0] / block];
        let centered = match zeros {
            Some(zeros) if zeros.dtype() == DType::U8 => value - code(zeros, bits, &own),
            Some(zeros) => value.cast(a.dtype()) - zeros.at(&own),
            None => value - (1 << (bits - 1)),
        };
        centered.cast(a.dtype()) * scales.at(&own)
    });
    let y = multiply_reals(n, a, weight)?;
    Ok(plus(n, y, 5)?.into())
}

/// Each block of a row of `a` becomes signed bytes with a scale of its own. Their products with the block's 4-bit
/// codes are summed as integers, and only the sums are scaled.
fn matmul_in_bytes(n: &mut OnnxNode, a: Tensor, codes: Tensor, scales: Tensor, zeros: Option<Tensor>) -> Tensor {
    let shape = a.shape();
    let rank = a.rank();
    let blocks = scales.dim(1);
    let block = shape[rank - 1] / blocks;
    let per_block = replaced(&shape, rank - 1, blocks);
    let a = n.reshape(a, &[&per_block[..], &[block]].concat());
    let element = |x: Tensor, at: &[Dim], step: Dim| x.at(&[at, &[step]].concat());
    let largest = n.map(&per_block, |at| Expr::reduce(Binary::Max, &[block], |k| element(a, at, k[0]).abs()));
    let own_scales = n.apply(largest, |largest| largest / 127.0);
    let inverses = n.apply(largest, |largest| largest.equals(0).select(largest, 127.like(largest) / largest));
    let bytes = n.map(&a.shape(), |at| {
        let steps = a.at(at) * inverses.at(&at[..rank]);
        nearest_code(steps, 0.like(steps), ElementType::native(DType::I8))
    });
    // As in every integer product, a pass chooses between these and the bytes.
    let halves = n.apply(bytes, |byte| byte.cast(DType::I16));
    let usual_zero = if zeros.is_some() { 1 } else { 8 };
    let totals =
        n.map(&per_block, |at| Expr::sum(&[block], |k| element(bytes, at, k[0]).cast(DType::I32)) * -usual_zero);
    n.map(&replaced(&shape, rank - 1, scales.dim(0)), |at| {
        let column = at[rank - 1];
        Expr::sum(&[blocks], |b| {
            let own = replaced(at, rank - 1, b[0]);
            let weight = |step: Dim| code(codes, 4, &[column, b[0] * block + step]);
            let products = Expr::sum(&[block], |k| element(halves, &own, k[0]).cast(DType::I32) * weight(k[0]));
            let zero = zeros.map(|zeros| code(zeros, 4, &[column, b[0]]).cast(DType::U8).cast(DType::I32));
            let centered = products + zero.map_or(totals.at(&own), |zero| totals.at(&own) * zero);
            centered.cast(DType::F32) * scales.at(&[column, b[0]]) * own_scales.at(&own)
        })
    })
}

/// The magnitudes of bitsandbytes' FP4, in twelfths. The top bit of a code is its sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The levels of its NF4, which are quantiles of a normal distribution.
#[rustfmt::skip]
const NF4_LEVELS: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// `levels[code]`, chosen one bit at a time, since selects have vector instructions.
fn level(levels: &[f32], code: Expr, dtype: DType) -> Expr {
    if let [only] = *levels {
        return Expr::float(dtype, only.into());
    }
    let (low, high) = levels.split_at(levels.len() / 2);
    (code & low.len() as i64).equals(0).select(level(low, code, dtype), level(high, code, dtype))
}

/// Each weight is one of 16 levels times its block's largest magnitude. Blocks run on from row to row.
fn matmul_by_levels(n: &mut OnnxNode) -> Result<Outputs> {
    without(n, [], &[("transB", 1)])?;
    n.optional_int("training_mode")?;
    let a = n.float_input(0)?;
    let depth = Dim::from(n.count("K")?);
    let columns = Dim::from(n.count("N")?);
    let block = n.count("block_size")?;
    let levels: Vec<f32> = match n.required_int("quant_type")? {
        0 => [1.0, -1.0].iter().flat_map(|sign| FP4_TWELFTHS.map(|twelfths| sign * twelfths / 12.0)).collect(),
        1 => NF4_LEVELS.into(),
        other => return Err(format!("quant_type is {other}, but must be 0 (FP4) or 1 (NF4)")),
    };
    if n.element_type(1)? != ElementType::native(DType::U8) {
        return Err(format!("{} must hold uint8", n.describe(1)));
    }
    n.input_like(2, a)?;
    let bytes = matrix(n, 1, 1, (depth * columns).div_ceil(2))?;
    let magnitudes = matrix(n, 2, 1, (depth * columns).div_ceil(block))?;
    let weight = n.map(&[depth, columns], |at| {
        let position = at[1] * depth + at[0];
        let byte = bytes.at(&[0.into(), position / 2]).cast(DType::I32);
        // The first code of a byte is its upper half.
        let code = Expr::condition((position % 2).equals(0)).select(byte >> 4, byte);
        level(&levels, code, a.dtype()) * magnitudes.at(&[0.into(), position / block])
    });
    Ok(multiply_reals(n, a, weight)?.into())
}

/// Only the rows that are asked for are dequantized.
fn gather(n: &mut OnnxNode) -> Result<Outputs> {
    let data = n.integer_input(0)?;
    let indices = index_input(n, 1)?;
    let scales = n.float_input(2)?;
    let zeros = n.optional_like(3, data)?;
    let bits = bits(n)?;
    let rank = data.rank();
    let axis = axis_of(n.int("gather_axis", 0)?, rank)?;
    let blocked = axis_of(n.int("quantize_axis", 1)?, rank)?;
    let block = if n.optional_int("block_size")?.is_some() { n.count("block_size")? } else { 128 };
    // The 4-bit types are unpacked already.
    let is_packed = n.element_type(0)? == ElementType::native(DType::U8);
    let last = rank - 1;
    let shape = replaced(&data.shape(), last, if is_packed { data.dim(last) * 8 / bits } else { data.dim(last) });
    let blocks = replaced(&shape, blocked, shape[blocked].div_ceil(block));
    n.require_shape(2, &blocks)?;
    n.require_shape(3, &if is_packed { replaced(&blocks, last, (blocks[last] * bits).div_ceil(8)) } else { blocks })?;
    let integer = |x: Tensor, at: &[Dim]| if is_packed { code(x, bits, at) } else { x.at(at).cast(DType::I32) };
    let middle = Expr::int(DType::I32, if is_packed { 1 << (bits - 1) } else { 0 });
    let end = axis + indices.rank();
    let fault = n.message(&format!("an index is out of range for {}", n.describe(0)));
    let y = n.map(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat(), |at| {
        from_front(indices.at(&at[axis..end]), shape[axis]).lookup(shape[axis], &fault, |found| {
            let source = [&at[..axis], &[found], &at[end..]].concat();
            let own = replaced(&source, blocked, source[blocked] / block);
            (integer(data, &source) - zeros.map_or(middle, |zeros| integer(zeros, &own))).cast(scales.dtype())
                * scales.at(&own)
        })
    });
    Ok(Value::Tensor(y, n.element_type(2)?).into())
}
