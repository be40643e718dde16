//! Scales the rows and columns of a product with weights, so that it can be computed in 16 bits whatever their range.
//!
//! ```text
//! y[i, j] = contract(k: x[i, k] * w[k, j])   →   s[i]     = |x[i]| / 32700          t[j] likewise, at compile time
//!                                                x'[i, k] = i16(x[i, k] / s[i])     w'[k, j] likewise
//!                                                y[i, j]  = f32(contract(k: x'[i, k] * w'[k, j])) * t[j] * s[i]
//! ```
//!
//! A sum is at most the product of its factors' Euclidean norms, so it cannot overflow. Each row has a scale of its
//! own, so no result depends on the rest of the batch. That scale is not finite if an element is not, which gives NaN.
//! A convolution's row is its whole window.

use crate::{Binary, Contraction, DType, Expr, Var, math::ROUNDER, passes::rewriter::Output};

/// Rounding errors grow with the root of the steps. Up to here they stay well under those of bfloat16.
pub const MOST_STEPS: f64 = 16384.0;
/// What rounding can add to a norm: half the root of [`MOST_STEPS`], and a little for the scale's own.
const ROUNDING: f64 = 66.0;
/// The norms of a row and of a column. Their product is within the range of the sums.
const FIXED_POINT_NORMS: [f64; 2] = [i16::MAX as f64 - ROUNDING, u16::MAX as f64 - ROUNDING];
/// Likewise for twice these, since a scale is then rounded down to a power of two.
const FLOAT16_NORMS: [f64; 2] = [120.0; 2];

pub struct Scaled {
    pub contraction: Contraction,
    pub column_scale: Expr,
    pub row_scale: Expr,
}

/// `contraction`, whose second factor is constant, for an instruction on `format`. Its results lie in `order`.
pub fn scaled(contraction: &Contraction, format: DType, order: &[Var], output: &mut Output) -> Scaled {
    let Contraction { depth, factors: [data, weight], .. } = contraction.clone();
    let [row_norm, column_norm] = if format == DType::I16 { FIXED_POINT_NORMS } else { FLOAT16_NORMS };
    let least = f64::from(f32::MIN_POSITIVE);
    // No square of an `f32` overflows or vanishes in `f64`.
    let scale = |factor: Expr, norm: f64| {
        let wide = factor.cast(DType::F64);
        ((wide * wide).reduced(Binary::Add, depth.clone()).sqrt() * norm.recip()).cast(DType::F32).max(least)
    };
    // Dividing by a power of two rounds nothing, and costs a float none of its digits.
    let exact = |scale: Expr| match format {
        DType::I16 => scale,
        _ => (scale.bitcast(DType::I32) & i64::from(f32::INFINITY.to_bits())).bitcast(DType::F32),
    };
    let divided = |factor: Expr, scale: Expr| {
        let inverse = Expr::float(DType::F32, 1.0) / scale;
        match format {
            DType::I16 => factor.mul_add(inverse, ROUNDER).bitcast(DType::I32).cast(format),
            // It is rounded with the operands of all other products of narrow floats.
            _ => factor * inverse,
        }
    };

    let rows = data.used(order);
    let row_scale = output.stored_once(&rows, exact(scale(data, row_norm)));
    let data = output.stored_once(&[&rows[..], &depth].concat(), divided(data, row_scale));

    let columns = weight.used(order);
    let for_largest = weight.abs().reduced(Binary::Max, depth.clone()) / FIXED_POINT_NORMS[0];
    let column_scale = output.folded(&columns, exact(scale(weight, column_norm).max(for_largest)));
    let weight = output.folded(&[&columns[..], &depth].concat(), divided(weight, column_scale));

    let dtype = if format == DType::I16 { DType::I32 } else { DType::F32 };
    let contraction = Contraction::new(depth, [data.cast(dtype), weight.cast(dtype)]);
    Scaled { contraction, column_scale, row_scale }
}
