//! `exp`, `expm1`, `log`, `log1p`, `tanh`, `erf` and `atan` of `f32` as formulas, which vectorize on every target.
//!
//! `double.rs` has the first five for `f64`. Each is within a few units in the last place, and handles infinities and NaN as libm does.

pub mod double;
pub mod half;
mod polynomial;
mod power;
pub mod sine;

use crate::{Binary, DType, Expr, Node, Operand, Unary, analysis::vectors::is_expanded};
pub(crate) use polynomial::ROUNDER;
use polynomial::{exponent_and_mantissa, polynomial};
use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN2_HIGH: f64 = 0.693_359_375;
const LN2_LOW: f64 = std::f64::consts::LN_2 - LN2_HIGH;

pub fn expand(formula: Expr) -> Expr {
    let mut done = rustc_hash::FxHashMap::default();
    for expr in formula.nodes() {
        let result = match expr.node() {
            Node::Unary(op, x) if is_expanded(op, x.dtype()) && x.dtype() == DType::F64 => match op {
                Unary::Exp => double::exp(done[&x]),
                Unary::Expm1 => double::expm1(done[&x]),
                Unary::Log => double::log(done[&x]),
                Unary::Log1p => log1p(done[&x], double::log),
                _ => double::tanh(done[&x]),
            },
            Node::Unary(op, x) if is_expanded(op, x.dtype()) => match op {
                Unary::Exp => exp(done[&x]),
                Unary::Expm1 => expm1(done[&x]),
                Unary::Log => log(done[&x]),
                Unary::Log1p => log1p(done[&x], log),
                Unary::Tanh => tanh(done[&x]),
                Unary::Atan => atan(done[&x]),
                Unary::Sin | Unary::Cos => sine::expand(op, done[&x]),
                _ => erf(done[&x]),
            },
            _ if let Some(x) = exponent_beside_one(expr) => {
                let [mantissa, scale] = exp_beside_one(done[&x]);
                mantissa.mul_add(scale, 1.0)
            }
            // Swish needs no product.
            Node::Binary(Binary::Mul, x, sigmoid)
                if let Node::Binary(Binary::Div, one, sum) = sigmoid.node()
                    && one == 1.like(one)
                    && exponent_beside_one(sum) == Some(-x) =>
            {
                done[&x] / done[&sum]
            }
            Node::Binary(Binary::Pow, x, y) if expr.dtype() == DType::F32 => power::pow(done[&x], done[&y]),
            node if node.operands().iter().all(|operand| done[operand] == *operand) => expr,
            _ => expr.rebuilt(|operand| done[&operand], |dim| dim),
        };
        done.insert(expr, result);
    }
    done[&formula]
}

/// `x`, if `sum` is `eˣ + 1` in `f32`.
fn exponent_beside_one(sum: Expr) -> Option<Expr> {
    let Node::Binary(Binary::Add, power, one) = sum.node() else { return None };
    let Node::Unary(Unary::Exp, x) = power.node() else { return None };
    (one == Expr::float(DType::F32, 1.0)).then_some(x)
}

/// `2ⁿ × eʳ`. No one `f32` can be every such scale, so it is applied in two halves.
fn exp(x: Expr) -> Expr {
    if let Node::Binary(Binary::Min, _, limit) = x.node()
        && limit.as_constant() == Some(0)
    {
        // A softmax needs only the lower part of the range.
        let [mantissa, scale] = scaled_exp(x.max(-105.4), 25);
        return mantissa * scale;
    }
    // At the lower limit the scale is 0, so a masked value never underflows, which some CPUs do slowly.
    let (shifted, r) = reduced(x.clamp(-176.0, 89.0), 254);
    // Half of n is the exponent, and an odd n leaves a factor of 1.5.
    let halved = shifted << 22;
    let first = (halved & i64::from(f32::INFINITY.to_bits())).bitcast(DType::F32);
    let second = halved.bitcast(DType::F32).mul_add(2.0, -first);
    polynomial(r, &EXP) * first * second
}

/// The factors `eʳ / 2ˢʰⁱᶠᵗ` and `2ⁿ⁺ˢʰⁱᶠᵗ` of `eˣ`, for an `x` at which the second is normal or, just below that, 0.
fn scaled_exp(x: Expr, shift: i32) -> [Expr; 2] {
    let (shifted, r) = reduced(x, 127 + shift);
    [polynomial(r, &EXP.map(|coefficient| coefficient / 2f64.powi(shift))), (shifted << 23).bitcast(DType::F32)]
}

/// Those of `eˣ`, or of 0 where that is below 2⁻¹²⁵. This serves where it is added to 1, or 1 is taken from it.
fn exp_beside_one(x: Expr) -> [Expr; 2] {
    scaled_exp(x.clamp(-87.6, 89.0), -1)
}

/// An `i32` whose low bits are `n + bias`, and `r`, where `x = n ln 2 + r` and `|r| <= ln 2 / 2`.
fn reduced(x: Expr, bias: i32) -> (Expr, Expr) {
    let rounder = ROUNDER + f64::from(bias);
    let shifted = x.mul_add(std::f64::consts::LOG2_E, rounder);
    let n = shifted - rounder;
    (shifted.bitcast(DType::I32), n.mul_add(-LN2_LOW, n.mul_add(-LN2_HIGH, x)))
}

/// Near 0, where subtracting 1 would cancel, the Taylor series.
fn expm1(x: Expr) -> Expr {
    let series = x * polynomial(x, &[40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0].map(f64::recip));
    let [mantissa, scale] = exp_beside_one(x);
    x.abs().less(0.5).select(series, mantissa.mul_add(scale, -1.0))
}

/// `ln u / (u − 1)` changes so slowly that rounding `u = 1 + x` does it no harm.
fn log1p(x: Expr, log: fn(Expr) -> Expr) -> Expr {
    let u = x + 1.0;
    (u.equals(1.0) | u.equals(f64::INFINITY)).select(x, log(u) * (x / (u - 1.0)))
}

/// `e × ln 2 + ln m` with `m` between √½ and √2, by the series of `2 atanh((m − 1) / (m + 1))`.
fn log(x: Expr) -> Expr {
    let (exponent, m) = exponent_and_mantissa(x);
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(s * s, &[2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let e = exponent.cast(DType::F32);
    let finite = e.mul_add(LN2_HIGH, e.mul_add(LN2_LOW, series));
    let special = x.equals(0.0).select(f64::NEG_INFINITY.like(x), x.less(0.0).select(f64::NAN.like(x), x));
    (x.greater(0.0) & x.less(f64::INFINITY)).select(finite, special)
}

/// `x × P(x²) / Q(x²)` up to `limit`, beyond which the function is ±1 in `f32`.
fn odd_rational(x: Expr, limit: f64, numerator: &[f64], denominator: &[f64]) -> Expr {
    let x = without_division(x).clamp(-limit, limit);
    (x * polynomial(x * x, numerator) / polynomial(x * x, denominator)).clamp(-1.0, 1.0)
}

/// `x`, with a product in place of a division by a constant, such as GELU's by √2. That may change its last bit,
/// which a function that flattens out does not magnify.
fn without_division(x: Expr) -> Expr {
    let Node::Binary(Binary::Div, dividend, divisor) = x.node() else { return x };
    let inverse = divisor.as_constant().map(|bits| f32::from_bits(bits as u32).recip());
    inverse.filter(|inverse| inverse.is_normal()).map_or(x, |inverse| dividend * f64::from(inverse))
}

fn tanh(x: Expr) -> Expr {
    odd_rational(x, 9.1, &TANH_NUMERATOR, &TANH_DENOMINATOR)
}

fn erf(x: Expr) -> Expr {
    odd_rational(x, 4.0, &ERF_NUMERATOR, &ERF_DENOMINATOR)
}

/// Beyond ±1 it is `±π/2 − atan(1/x)`.
fn atan(x: Expr) -> Expr {
    let is_steep = x.abs().greater(1.0);
    let slope = is_steep.select(1.0.like(x) / x, x);
    let angle = slope * polynomial(slope * slope, &ATAN);
    is_steep.select(x.clamp(-1.0, 1.0).mul_add(FRAC_PI_2, -angle), angle)
}

// Fitted for the least maximum relative error by `tools/fit_math.py`.
const EXP: [f64; 6] =
    [8.289466090e-03, 4.190252961e-02, 1.666767513e-01, 4.999911547e-01, 9.999996894e-01, 1.000000000e+00];
const TANH_NUMERATOR: [f64; 5] = [1.326916085e-08, 2.054930932e-05, 3.492132207e-03, 1.337819052e-01, 1.000000000e+00];
const TANH_DENOMINATOR: [f64; 5] =
    [7.741899504e-07, 3.279847270e-04, 2.586405784e-02, 4.671151085e-01, 1.000000000e+00];
const ERF_NUMERATOR: [f64; 6] =
    [1.990933856e-06, 2.838638721e-04, 3.856003883e-03, 5.301882318e-02, 1.929209536e-01, FRAC_2_SQRT_PI];
const ERF_DENOMINATOR: [f64; 6] =
    [3.742485299e-05, 1.178733419e-03, 1.515323988e-02, 1.150914302e-01, 5.043045642e-01, 1.000000000e+00];
const ATAN: [f64; 9] = [
    2.920593214e-03,
    -1.636756213e-02,
    4.321131580e-02,
    -7.552172429e-02,
    1.066598708e-01,
    -1.421105139e-01,
    1.999377242e-01,
    -3.333315272e-01,
    1.000000000e+00,
];
