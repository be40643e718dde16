//! Weights that are quantized in blocks, with several codes to a byte.

use super::{
    blocks::{Blocks, allows_bytes, code},
    common::{plus, without},
};
use crate::{
    ElementType,
    element::bitstream::Fields,
    node::{OnnxNode, Outputs, axis_of},
    operator::{Operator, op},
    ops::{
        algebra::matmul::multiply_reals,
        indexing::gather::{from_front, index_input},
    },
    value::Value,
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{INTERNAL, Result, replaced},
    message,
};

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.GatherBlockQuantized", gather)
        .limited("The data is integers. An index out of range is an error."),
    op("com.microsoft.MatMulBnb4", matmul_by_levels).limited("`transB` must be 1."),
    op("com.microsoft.MatMulNBits", matmul)
        .limited("Only 2-, 4- and 8-bit weights at `accuracy_level` 4, without `g_idx`, are multiplied as integers."),
];

/// MatMulNBits' input `g_idx`.
const GROUPS: usize = 4;

fn bits(n: &OnnxNode) -> Result<i64> {
    Some(n.int("bits", 4)?).filter(|bits| (2..=8).contains(bits)).ok_or_else(|| "bits must be from 2 to 8".into())
}

/// An input as a matrix, since files store it with one, two or three axes.
fn matrix(n: &mut OnnxNode, position: usize, rows: i64, columns: Dim) -> Result<Tensor> {
    let x = n.input(position)?;
    let rule = message!("{} must have {rows} × {columns} elements", n.describe(position));
    n.require(x.count().equals(columns * rows), || rule.to_string())?;
    Ok(n.reshape(x, &[rows.into(), columns]))
}

fn matmul(n: &mut OnnxNode) -> Result<Outputs> {
    without(n, [], &[("weight_prepacked", 0)])?;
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
    let rule = message!("{} must have {depth} elements on its last axis", n.describe(0));
    n.require(a.shape().last().map_or(0.into(), |width| width.equals(depth)), || rule.to_string())?;
    let weights = Blocks { codes, scales, zeros, bits, block: block.into(), allows_bytes: allows_bytes(n)? };
    let y = match n.optional(GROUPS)? {
        Some(_) => multiply_in_groups(n, a, depth, weights)?,
        None => weights.multiply(n, a, depth, &[]),
    };
    Ok(plus(n, y, 5)?.into())
}

/// The product where the input `GROUPS` names the block of each step, as GPTQ's ordering by activations leaves it.
fn multiply_in_groups(n: &mut OnnxNode, a: Tensor, depth: Dim, weights: Blocks) -> Result<Tensor> {
    let groups = index_input(n, GROUPS)?;
    let name = n.describe(GROUPS);
    n.require(groups.count().at_least(depth), || format!("{name} must have at least {depth} elements"))?;
    let groups = n.reshape(groups, &[groups.count()]);
    let groups = n.slice(groups, 0, 0.into(), 1.into(), depth);
    let columns = weights.scales.dim(0);
    let Some(order) = order_by_group(n, groups, weights.block) else {
        let fault = n.message(&format!("a group in {name} is out of range"));
        let decoded = n.map(&[depth, columns], |at| {
            let weight = |group: Dim| weights.weight(&at[1..], at[0], group);
            groups.at(&at[..1]).lookup(weights.scales.dim(1), &fault, weight)
        });
        // Left inside the product, the lookup would cost it its register tiles.
        let decoded = n.buffer(decoded);
        return multiply_reals(n, a, decoded);
    };
    let last = a.rank() - 1;
    let a =
        n.map(&a.shape(), |at| order.at(&at[last..]).lookup(depth, INTERNAL, |step| a.at(&replaced(at, last, step))));
    let codes = n.map(&weights.codes.shape(), |at| {
        let sorted = |position: Dim| {
            let step = order.at(&[position.smaller(depth - 1)]);
            step.lookup(depth, INTERNAL, |step| code(weights.codes, weights.bits, &[at[0], step]))
        };
        let count = weights.codes.dim(1) * 8 / weights.bits;
        Fields { count, bits: weights.bits }.regrouped(sorted, 8, at[1]).cast(DType::U8)
    });
    // ONNX Runtime never rounds the activations here.
    Ok(Blocks { codes, allows_bytes: false, ..weights }.multiply(n, a, depth, &[]))
}

/// The order of the steps in which constant `groups` are plain blocks, if there is one.
fn order_by_group(n: &mut OnnxNode, groups: Tensor, block: Dim) -> Option<Tensor> {
    let block = block.constant()? as u64;
    let groups = groups.is_constant().then(|| n.constant_elements(groups))??;
    let mut order = Vec::from_iter(0..groups.len() as u64);
    order.sort_by_key(|&step| groups[step as usize]);
    let are_blocks = (0..).zip(&order).all(|(position, &step)| groups[step as usize] == position / block);
    are_blocks.then(|| n.constant_of(DType::I32, &[order.len() as i64], order))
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
