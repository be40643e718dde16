//! What the formulas for `f32` functions have in common.

use crate::{Expr, Operand};

/// Adding this rounds a float to an integer, which is then in its low bits.
pub const ROUNDER: f64 = 12_582_912.0;

/// Coefficients run from the highest power down.
pub fn polynomial(x: Expr, coefficients: &[f64]) -> Expr {
    coefficients[1..].iter().fold(coefficients[0].like(x), |sum, &coefficient| sum.mul_add(x, coefficient))
}
