//! Activations, products and norms with their neighbours folded in.

use super::common::{plus, standard};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        algebra::matmul::multiply_reals,
        helpers::formula::Formula,
        indexing::{gather::index_input, shape::extents},
        layers::normalization::{reciprocal_root_mean_square, standardize},
        math::{
            activation::{gelu_by_erf, gelu_by_tanh},
            elementwise::float,
        },
    },
    value::Value,
};
use aotc_ir::{DType, Dim, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.BiasGelu", |n| biased(n, gelu_by_erf)),
    op("com.microsoft.EmbedLayerNormalization", embed_layer_normalization),
    op("com.microsoft.FastGelu", |n| biased(n, gelu_by_tanh)),
    op("com.microsoft.FusedConv", fused_conv),
    op("com.microsoft.FusedGemm", fused_gemm),
    op("com.microsoft.FusedMatMul", fused_matmul),
    op("com.microsoft.Gelu", |n| float(n, gelu_by_erf)),
    op("com.microsoft.QuickGelu", quick_gelu),
    op("com.microsoft.SkipLayerNormalization", skip_layer_normalization),
    op("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_normalization),
];

fn biased(n: &mut OnnxNode, activation: fn(Expr) -> Expr) -> Result<Outputs> {
    let x = plus(n, n.float_input(0)?, 1)?;
    Ok(n.apply(x, activation).into())
}

fn quick_gelu(n: &mut OnnxNode) -> Result<Outputs> {
    let alpha = n.float("alpha", 1.702)?;
    float(n, |x| x * (x * alpha).sigmoid())
}

/// `parameter` looks one up by its position or its attribute.
fn activated(
    n: &mut OnnxNode,
    x: Tensor,
    parameter: impl Fn(&OnnxNode, usize, &str) -> Result<Option<f64>>,
) -> Result<Outputs> {
    let Some(name) = n.string("activation")? else { return Ok(x.into()) };
    let activation = Formula::named(name)?.with(|position, attribute| parameter(n, position, attribute))?;
    Ok(n.apply(x, activation).into())
}

/// The first three inputs, of which the last may be left out.
fn operands(n: &OnnxNode) -> Result<Vec<Tensor>> {
    Ok([n.float_input(0)?, n.input(1)?].into_iter().chain(n.optional(2)?).collect())
}

fn fused_conv(n: &mut OnnxNode) -> Result<Outputs> {
    let y = standard(n, "Conv", &operands(n)?)?;
    let y = plus(n, y, 3)?;
    let parameters = n.floats("activation_params")?.unwrap_or_default();
    activated(n, y, |_, position, _| Ok(parameters.get(position).map(|&value| value.into())))
}

fn fused_gemm(n: &mut OnnxNode) -> Result<Outputs> {
    let y = standard(n, "Gemm", &operands(n)?)?;
    activated(n, y, |n, _, attribute| n.optional_float(&format!("activation_{attribute}")))
}

fn fused_matmul(n: &mut OnnxNode) -> Result<Outputs> {
    let a = n.float_input(0)?;
    let alpha = n.float("alpha", 1.0)?;
    let mut operands = [a, n.input_like(1, a)?];
    for (x, [rows_first, flipped]) in operands.iter_mut().zip([["transBatchA", "transA"], ["transBatchB", "transB"]]) {
        let has_rows_first = n.flag(rows_first, false)?;
        let is_flipped = n.flag(flipped, false)?;
        let Some(rows) = x.rank().checked_sub(2) else { continue };
        let mut order: Vec<usize> = (0..x.rank()).collect();
        order[..=rows].rotate_left(has_rows_first.into());
        order[rows..].rotate_left(is_flipped.into());
        *x = n.transpose(*x, &order);
    }
    let product = multiply_reals(n, operands[0], operands[1])?;
    Ok(n.apply(product, |product| product * alpha).into())
}

/// `x` times the input at `position`, which has one value per feature.
fn scaled(n: &mut OnnxNode, x: Tensor, position: usize) -> Result<Tensor> {
    let scale = n.broadcast_to(position, n.input_like(position, x)?, &x.shape())?;
    Ok(n.map(&x.shape(), |at| x.at(at) * scale.at(at)))
}

/// A norm over the last axis by the scale at `position` and the bias after it, its mean and its factor.
fn normalized(n: &mut OnnxNode, x: Tensor, position: usize) -> Result<[Tensor; 3]> {
    let [y, mean, factor] = standardize(n, x, &[x.rank() - 1], n.float("epsilon", 1e-12)?)?;
    let y = scaled(n, y, position)?;
    Ok([plus(n, y, position + 1)?, mean, factor])
}

/// The sum of the first two inputs and the one at `bias`.
fn with_skip(n: &mut OnnxNode, bias: usize) -> Result<Tensor> {
    let x = n.float_input(0)?;
    let _ = n.input(1)?;
    if x.rank() == 0 {
        return Err(format!("{} must have an axis of features", n.describe(0)));
    }
    let sum = plus(n, x, 1)?;
    plus(n, sum, bias)
}

fn skip_layer_normalization(n: &mut OnnxNode) -> Result<Outputs> {
    let sum = with_skip(n, 4)?;
    let [y, mean, factor] = normalized(n, sum, 2)?;
    Ok(skip_outputs(n, y, [mean, factor], sum))
}

/// The statistics are `float32` whatever the input is.
fn skip_outputs(n: &mut OnnxNode, y: Tensor, statistics: [Tensor; 2], sum: Tensor) -> Outputs {
    let [mean, factor] = statistics.map(|each| Value::native(n.cast(each, DType::F32)));
    vec![n.typed_like_inputs(y), mean, factor, n.typed_like_inputs(sum)].into()
}

fn skip_rms_normalization(n: &mut OnnxNode) -> Result<Outputs> {
    let sum = with_skip(n, 3)?;
    let factor = reciprocal_root_mean_square(n, sum, &[sum.rank() - 1], n.float("epsilon", 1e-12)?);
    let y = n.elementwise([sum, factor], |[sum, factor]| sum * factor)?;
    let y = scaled(n, y, 2)?;
    let mean = n.apply(factor, |_| Expr::int(sum.dtype(), 0));
    Ok(skip_outputs(n, y, [mean, factor], sum))
}

/// Adds the embeddings of words, positions and segments. The second output counts each mask's ones.
fn embed_layer_normalization(n: &mut OnnxNode) -> Result<Outputs> {
    let [batch, length] = extents(n, 0)?;
    let _ = extents::<2>(n, 2)?;
    let _ = n.input(3)?;
    let mut sum = standard(n, "Gather", &[n.float_input(2)?, index_input(n, 0)?])?;
    let positions = n.optional(8)?.unwrap_or_else(|| n.map(&[length], |at| Expr::index(at[0])));
    for (table, ids) in [(3, Some(positions)), (4, n.optional(1)?)] {
        let Some(ids) = ids else { continue };
        let rows = standard(n, "Gather", &[n.input_like(table, sum)?, ids])?;
        let rows = n.broadcast_to(table, rows, &sum.shape())?;
        sum = n.map(&sum.shape(), |at| sum.at(at) + rows.at(at));
    }
    n.require_shape(7, &[batch, length])?;
    n.optional_int("mask_index_type")?;
    let mask = n.optional(7)?;
    let ones = |mask: Tensor, at: &[Dim]| Expr::sum(&[length], |r| mask.at(&[at[0], r[0]]).equals(1).cast(DType::I32));
    let counts = n.map(&[batch], |at| mask.map_or(Expr::int(DType::I32, 0), |mask| ones(mask, at)));
    Ok(vec![normalized(n, sum, 5)?[0], counts, sum].into())
}
