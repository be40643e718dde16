//! `sin` and `cos` of `f32` as vector code, within a few units in the last place for every argument.
//!
//! The angle in quarter turns, `x × 2/π`, is a long multiplication in digits of 12 bits, whose
//! products are exact even without a fused multiply-add. Whole quarter turns are taken off after each
//! column. Large angles need many more columns, so those run only for a vector that holds one.

use super::polynomial::{ROUNDER, polynomial};
use crate::{DType, Expr, Operand, Unary};

/// No `f32` is within 2⁻³⁰ of a whole quarter turn, so digits must reach 2⁻⁵⁴ / x. These do for x below `FAR`.
const NEAR_DIGITS: usize = 6;
const FAR: f64 = 65536.0;
/// Large angles are scaled down by this, and the digits up, so that the last digits do not underflow.
const FAR_SCALE: f64 = (1u128 << 96) as f64;

/// Spells out the usual case, so that loops are unrolled and interleaved by its true length.
pub fn expand(op: Unary, x: Expr) -> Expr {
    x.abs().less(FAR).select(near(op, x), x.unary(op))
}

/// `op(x)` for the usual angles.
pub fn near(op: Unary, x: Expr) -> Expr {
    let value = of_quarter_turns(op, x, 1.0, NEAR_DIGITS);
    // The low digit of a tiny angle would underflow.
    if op == Unary::Sin { x.abs().less(1.0 / 8192.0).select(x, value) } else { value }
}

/// `op(x × scale)`, from so many digits of 2/π.
fn of_quarter_turns(op: Unary, x: Expr, scale: f64, digits: usize) -> Expr {
    let high = (x.bitcast(DType::I32) & -4096).bitcast(DType::F32);
    let low = x - high;
    let digit = |at: usize| 2.0 * scale * f64::from(INVERSE_PI[at]) / 4096f64.powi(at as i32 + 1);
    let first = high * digit(0);
    let mut whole = first.round();
    let mut part = first - whole;
    for at in 1..=digits {
        let column = low * digit(at - 1);
        let column = if at < digits { high.mul_add(digit(at), column) } else { column };
        if at + 4 > digits {
            // The last columns are far below a quarter turn.
            part = part + column;
            continue;
        }
        let carry = (part + column).round();
        part = (part - carry) + column;
        whole = if digits > NEAR_DIGITS { without_turns(whole) + without_turns(carry) } else { whole + carry };
    }
    // A cosine is the sine a quarter turn on.
    let quadrant = (whole + (ROUNDER + f64::from(op == Unary::Cos))).bitcast(DType::I32);
    let sine = part * polynomial(part * part, &SINE);
    let cosine = polynomial(part * part, &COSINE);
    let unsigned = (quadrant & 1).equals(0).select(sine, cosine);
    (unsigned.bitcast(DType::I32) ^ ((quadrant & 2) << 30)).bitcast(DType::F32)
}

fn without_turns(quarter_turns: Expr) -> Expr {
    (quarter_turns * 0.25).round().mul_add(-4.0, quarter_turns)
}

/// Whether the angle is too large for [`near`].
pub fn is_far(x: Expr) -> Expr {
    x.abs().at_least(FAR)
}

/// The factor by which [`anywhere`] scales the angle before all else.
pub fn far_factor(x: Expr) -> Expr {
    FAR_SCALE.recip().like(x)
}

/// `op(x)` for any angle.
pub fn anywhere(op: Unary, x: Expr) -> Expr {
    is_far(x).select(of_quarter_turns(op, x * far_factor(x), FAR_SCALE, INVERSE_PI.len()), near(op, x))
}

// From `tools/fit_math.py`. The polynomials are in quarter turns, and the digits in base 4096.
const SINE: [f64; 4] = [-4.604522658e-03, 7.968132146e-02, -6.459636245e-01, 1.570796327e+00];
const COSINE: [f64; 5] = [9.037031769e-04, -2.086013780e-02, 2.536692225e-01, -1.233700542e+00, 1.000000000e+00];
const INVERSE_PI: [i16; 16] =
    [1304, -830, -1166, 1826, 169, 1278, 315, -1047, -86, -1425, -505, -591, 1197, -866, 541, -2016];
