//! Arithmetic, logic and activations: one formula per element, with numpy's broadcasting.

use super::{Operator, op};
use crate::{
    ElementType,
    node::{Node, Outputs},
    value::Value,
};
use aotc_ir::{DType, Expr, Operand, graph::Result};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

pub const OPERATORS: &[Operator] = &[
    op("Add", |n| binary(n, |a, b| a + b)),
    op("And", |n| logical(n, |a, b| a & b)),
    op("Cast", cast),
    op("Clip", clip),
    op("Div", |n| binary(n, |a, b| a / b)).limited("Integer division by zero gives 0."),
    op("Equal", |n| binary(n, Expr::equals)),
    op("Erf", |n| float(n, Expr::erf)),
    op("Exp", |n| float(n, Expr::exp)),
    op("Gelu", gelu),
    op("Greater", |n| binary(n, Expr::greater)),
    op("GreaterOrEqual", |n| binary(n, Expr::at_least)),
    op("HardSigmoid", hard_sigmoid),
    op("HardSwish", |n| float(n, |x| x * x.mul_add(1.0 / 6.0, 0.5).clamp(0.0, 1.0))),
    op("Identity", |n| Ok(n.inputs.clone().into())),
    op("LeakyRelu", leaky_relu),
    op("Less", |n| binary(n, Expr::less)),
    op("LessOrEqual", |n| binary(n, Expr::at_most)),
    op("Max", |n| variadic(n, Expr::max)),
    op("Min", |n| variadic(n, Expr::min)),
    op("Mod", modulo),
    op("Mul", |n| binary(n, |a, b| a * b)),
    op("Neg", |n| unary(n, |x| -x)),
    op("Not", |n| unary(n, |x| !x.cast(DType::Bool))),
    op("Or", |n| logical(n, |a, b| a | b)),
    op("Pow", pow),
    op("Relu", |n| unary(n, |x| x.max(0))),
    op("Sigmoid", |n| float(n, Expr::sigmoid)),
    op("Sqrt", |n| float(n, Expr::sqrt)),
    op("Sub", |n| binary(n, |a, b| a - b)),
    op("Tanh", |n| float(n, Expr::tanh)),
    op("Where", r#where),
];

fn unary(n: &mut Node, formula: impl FnOnce(Expr) -> Expr) -> Result<Outputs> {
    let x = n.input(0)?;
    Ok(n.apply(x, formula).into())
}

fn float(n: &mut Node, formula: impl FnOnce(Expr) -> Expr) -> Result<Outputs> {
    n.float_input(0)?;
    unary(n, formula)
}

fn binary(n: &mut Node, formula: impl FnOnce(Expr, Expr) -> Expr) -> Result<Outputs> {
    let a = n.input(0)?;
    let b = n.input_like(1, a)?;
    Ok(n.elementwise([a, b], |[a, b]| formula(a, b))?.into())
}

fn logical(n: &mut Node, formula: impl FnOnce(Expr, Expr) -> Expr) -> Result<Outputs> {
    binary(n, |a, b| formula(a.cast(DType::Bool), b.cast(DType::Bool)))
}

fn variadic(n: &mut Node, formula: impl Fn(Expr, Expr) -> Expr) -> Result<Outputs> {
    let inputs = n.variadic()?;
    Ok(inputs[1..].iter().try_fold(inputs[0], |a, &b| n.elementwise([a, b], |[a, b]| formula(a, b)))?.into())
}

fn cast(n: &mut Node) -> Result<Outputs> {
    let (x, to) = (n.input(0)?, ElementType::from_code(n.required_int("to")?)?);
    Ok(Value::Tensor(n.apply(x, |x| to.convert(x)), to).into())
}

fn clip(n: &mut Node) -> Result<Outputs> {
    let dtype = n.input(0)?.dtype();
    let mut limit = |name: &str, position: usize| -> Result<Option<Expr>> {
        let attribute = n.optional_float(name)?.map(|value| Expr::float(dtype, value));
        Ok(attribute.or(n.scalar_input(position)?).map(|value| value.cast(dtype)))
    };
    let (low, high) = (limit("min", 1)?, limit("max", 2)?);
    unary(n, |x| {
        let x = low.map_or(x, |low| x.max(low));
        high.map_or(x, |high| x.min(high))
    })
}

fn gelu(n: &mut Node) -> Result<Outputs> {
    match n.choice("approximate", &["none", "tanh"])? {
        "none" => float(n, |x| x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0)),
        _ => float(n, |x| x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0)),
    }
}

fn hard_sigmoid(n: &mut Node) -> Result<Outputs> {
    let (alpha, beta) = (n.float("alpha", 0.2)?, n.float("beta", 0.5)?);
    float(n, |x| x.mul_add(alpha, beta).clamp(0.0, 1.0))
}

fn leaky_relu(n: &mut Node) -> Result<Outputs> {
    let alpha = n.float("alpha", 0.01)?;
    float(n, |x| x.less(0.0).select(x * alpha, x))
}

/// With `fmod` the result has the dividend's sign, and without it the divisor's.
fn modulo(n: &mut Node) -> Result<Outputs> {
    let follows_dividend = n.flag("fmod", false)?;
    binary(n, |a, b| match (a.as_dim(), b.as_dim()) {
        _ if follows_dividend => a % b,
        (Some(x), Some(y)) if y.is_non_negative() && !x.is_huge() && !y.is_huge() => (x % y).like(a),
        _ => {
            let rest = a % b;
            (!rest.equals(0) & (rest.less(0) ^ b.less(0))).select(rest + b, rest)
        }
    })
}

fn pow(n: &mut Node) -> Result<Outputs> {
    let (base, exponent) = (n.input(0)?, n.input(1)?);
    let dtype = base.dtype();
    let working = if dtype.is_float() { dtype } else { DType::F64 };
    Ok(n.elementwise([base, exponent], |[a, b]| a.cast(working).pow(b.cast(working)).cast(dtype))?.into())
}

fn r#where(n: &mut Node) -> Result<Outputs> {
    let (holds, then) = (n.input(0)?, n.input(1)?);
    let otherwise = n.input_like(2, then)?;
    Ok(n.elementwise([holds, then, otherwise], |[holds, a, b]| holds.cast(DType::Bool).select(a, b))?.into())
}
