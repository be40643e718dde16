//! Numbers as integer *ordinals* that compare as the numbers do, with −0 equal to 0.
//!
//! Every test against a constant is then one integer comparison: `x < t` is `x <= t − 1`.

use aotc_ir::{
    DType, Expr,
    scalar::{self, Bits},
};

/// The type of the ordinals of `dtype`.
pub fn ordinal_type(dtype: DType) -> DType {
    if dtype == DType::F32 { DType::I32 } else { DType::I64 }
}

/// Below the ordinal of every float of this type.
pub fn lowest(dtype: DType) -> i64 {
    ordinal_type(dtype).range().low as i64
}

/// Above the ordinal of every float of this type.
pub fn highest(dtype: DType) -> i64 {
    ordinal_type(dtype).range().high as i64
}

/// The ordinal of `x`, or `of_nan`.
pub fn ordinal(x: Expr, of_nan: Expr) -> Expr {
    if !x.dtype().is_float() {
        return x.cast(DType::I64);
    }
    let pattern = x.bitcast(ordinal_type(x.dtype()));
    let magnitude = pattern & highest(x.dtype());
    x.is_nan().select(of_nan, pattern.less(0).select(-magnitude, magnitude))
}

/// The same for a constant, with [`lowest`] for NaN.
pub fn constant_ordinal(dtype: DType, bits: Bits) -> i64 {
    if !dtype.is_float() {
        return bits as i64;
    }
    let magnitude = bits as i64 & highest(dtype);
    match scalar::to_f64(dtype, bits) {
        value if value.is_nan() => lowest(dtype),
        value if value.is_sign_negative() => -magnitude,
        _ => magnitude,
    }
}
