//! The functions of libm that JavaScript's `Math` lacks or defines otherwise, written in the loop IR.
//!
//! Parameters and results are the bits of an `f64`.

use aotc_ir::{
    Binary::{self, Add, Div, Eq, Le, Lt, Mul, Sub},
    Unary,
    loops::{Builder, Callee, Function, Op, Type, Value},
};
use std::f64::consts::FRAC_2_SQRT_PI;

/// Below this `erf` is a series, and above it a continued fraction.
const ERF_SERIES_LIMIT: f64 = 2.0;
/// Enough for either to converge to the last bit at that limit.
const ERF_TERMS: i64 = 64;

pub fn supplied(name: &str) -> Option<Function> {
    match name {
        "erf" => Some(define(erf)),
        "fmod" => Some(define(fmod)),
        "pow" => Some(define(pow)),
        _ => None,
    }
}

fn define<const N: usize>(body: fn(&mut Builder, [Value; N]) -> Value) -> Function {
    let mut code = Builder::new(N as u32, 1);
    let arguments = code.parameters().map(|bits| code.pure(Type::F64, Op::Bitcast(bits)));
    let result = body(&mut code, arguments);
    let bits = code.pure(Type::Int, Op::Bitcast(result));
    code.give(bits);
    code.finish()
}

fn number(code: &mut Builder, x: f64) -> Value {
    code.pure(Type::F64, Op::Const(x.to_bits()))
}

fn with_number(code: &mut Builder, op: Binary, a: Value, b: f64) -> Value {
    let b = number(code, b);
    code.binary(op, a, b)
}

fn magnitude(code: &mut Builder, x: Value) -> Value {
    code.pure(Type::F64, Op::Unary(Unary::Abs, x))
}

fn with_sign_of(code: &mut Builder, magnitude: Value, x: Value) -> Value {
    let [magnitude, x] = [magnitude, x].map(|float| code.pure(Type::Int, Op::Bitcast(float)));
    let sign = code.and(x, i64::MIN);
    let bits = code.or(magnitude, sign);
    code.pure(Type::F64, Op::Bitcast(bits))
}

/// `Math.pow` gives NaN for 1 to the power of NaN and for ±1 to the power of ±∞, where C gives 1.
fn pow(code: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let size = magnitude(code, x);
    let exponent = magnitude(code, y);
    let one = number(code, 1.0);
    let is_infinite = with_number(code, Eq, exponent, f64::INFINITY);
    let base = code.select(is_infinite, size, x);
    let is_one = code.binary(Eq, base, one);
    let power = code.call_for(Type::F64, Callee::Import("Math.pow"), &[x, y]);
    code.select(is_one, one, power)
}

/// Long division in base 2. Each step subtracts at least half of what is left, so it is exact.
fn fmod(code: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let dividend = magnitude(code, x);
    let divisor = magnitude(code, y);
    let zero = number(code, 0.0);
    let is_finite = with_number(code, Lt, dividend, f64::INFINITY);
    let divides = code.binary(Lt, zero, divisor);
    let is_defined = code.and(is_finite, divides);
    Builder::branch(code, is_defined, |code, is_defined| {
        if !is_defined {
            return vec![number(code, f64::NAN)];
        }
        let largest = Builder::repeat(code, &[divisor], |code, multiple| {
            let doubled = with_number(code, Mul, multiple[0], 2.0);
            let fits = code.binary(Le, doubled, dividend);
            (vec![code.select(fits, doubled, multiple[0])], fits)
        });
        let rest = Builder::repeat(code, &[dividend, largest[0]], |code, carried| {
            let rest = carried[0];
            let multiple = carried[1];
            let fits = code.binary(Le, multiple, rest);
            let less = code.binary(Sub, rest, multiple);
            let next = vec![code.select(fits, less, rest), with_number(code, Mul, multiple, 0.5)];
            (next, code.binary(Lt, divisor, multiple))
        });
        vec![with_sign_of(code, rest[0], x)]
    })[0]
}

/// Applies `step(n, value)` for `n` from [`ERF_TERMS`] down to 1.
fn inside_out(code: &mut Builder, innermost: Value, step: impl Fn(&mut Builder, Value, Value) -> Value) -> Value {
    let terms = code.int(ERF_TERMS);
    Builder::count_from_one(code, terms, &[innermost], |code, done, value| {
        let n = code.sub(terms, done);
        let n = code.pure(Type::F64, Op::Convert(n));
        vec![step(code, n, value[0])]
    })[0]
}

/// With `g = e^(−x²) / √π`, either `2 g x (1 + x²/1.5 (1 + x²/2.5 (1 + …)))` or
/// `1 − g / (x + 0.5 / (x + 1 / (x + 1.5 / …)))`.
fn erf(code: &mut Builder, [signed]: [Value; 1]) -> Value {
    let x = magnitude(code, signed);
    let one = number(code, 1.0);
    let square = code.binary(Mul, x, x);
    let exponent = code.pure(Type::F64, Op::Unary(Unary::Neg, square));
    let bell = code.call_for(Type::F64, Callee::Import("exp"), &[exponent]);
    let is_small = with_number(code, Lt, x, ERF_SERIES_LIMIT);
    let result = Builder::branch(code, is_small, |code, is_small| {
        if is_small {
            let series = inside_out(code, one, |code, n, inner| {
                let numerator = code.binary(Mul, square, inner);
                let denominator = with_number(code, Add, n, 0.5);
                let term = code.binary(Div, numerator, denominator);
                code.binary(Add, one, term)
            });
            let scale = with_number(code, Mul, bell, FRAC_2_SQRT_PI);
            return vec![[series, x].into_iter().fold(scale, |product, factor| code.binary(Mul, product, factor))];
        }
        let fraction = inside_out(code, x, |code, n, inner| {
            let half = with_number(code, Mul, n, 0.5);
            let term = code.binary(Div, half, inner);
            code.binary(Add, x, term)
        });
        let scale = with_number(code, Mul, bell, FRAC_2_SQRT_PI / 2.0);
        let complement = code.binary(Div, scale, fraction);
        vec![code.binary(Sub, one, complement)]
    });
    with_sign_of(code, result[0], signed)
}
