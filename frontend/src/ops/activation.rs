//! Activations and their gated forms.

use super::{
    Operator,
    elementwise::{aligned_at, float, numeric},
    op,
};
use crate::node::{Node, Outputs};
use aotc_ir::{DType, Dim, Expr, Unary, graph::Result};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

pub const OPERATORS: &[Operator] = &[
    op("Celu", celu),
    op("Dropout", dropout).limited("In training mode the ratio must be 0."),
    op("Elu", elu),
    op("GeGLU", |n| gelu(n).and_then(|gelu| gated(n, gelu))),
    op("Gelu", |n| gelu(n).and_then(|gelu| float(n, gelu))),
    op("HardSigmoid", hard_sigmoid),
    op("HardSwish", |n| float(n, hard_swish)),
    op("LeakyRelu", leaky_relu),
    op("Mish", |n| float(n, |x| x * softplus(x).tanh())),
    op("PRelu", prelu),
    op("Relu", |n| numeric(n, |x| x.max(0))),
    op("Selu", selu),
    op("Shrink", shrink),
    op("Sigmoid", |n| float(n, Expr::sigmoid)),
    op("Softplus", |n| float(n, softplus)),
    op("Softsign", |n| float(n, |x| x / (x.abs() + 1.0))),
    op("SwiGLU", |n| swish(n).and_then(|swish| gated(n, swish))),
    op("Swish", |n| swish(n).and_then(|swish| float(n, swish))),
    op("ThresholdedRelu", thresholded_relu),
];

/// log(1 + eˣ), in a form that neither overflows nor rounds small results to 0.
pub fn softplus(x: Expr) -> Expr {
    x.max(0.0) + (-x.abs()).exp().unary(Unary::Log1p)
}

fn celu(n: &mut Node) -> Result<Outputs> {
    let alpha = n.float("alpha", 1.0)?;
    float(n, |x| x.less(0.0).select((x / alpha).unary(Unary::Expm1) * alpha, x))
}

fn elu(n: &mut Node) -> Result<Outputs> {
    let alpha = n.float("alpha", 1.0)?;
    float(n, |x| x.less(0.0).select(x.unary(Unary::Expm1) * alpha, x))
}

fn selu(n: &mut Node) -> Result<Outputs> {
    let (alpha, gamma) = if n.opset() < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let (alpha, gamma) = (n.float("alpha", alpha)?, n.float("gamma", gamma)?);
    float(n, |x| x.less(0.0).select(x.unary(Unary::Expm1) * alpha, x) * gamma)
}

fn hard_swish(x: Expr) -> Expr {
    x * x.mul_add(1.0 / 6.0, 0.5).clamp(0.0, 1.0)
}

pub fn gelu_by_erf(x: Expr) -> Expr {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0)
}

pub fn gelu_by_tanh(x: Expr) -> Expr {
    x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0)
}

fn gelu(n: &Node) -> Result<fn(Expr) -> Expr> {
    Ok(if n.choice("approximate", &["none", "tanh"])? == "none" { gelu_by_erf } else { gelu_by_tanh })
}

fn swish(n: &Node) -> Result<impl Fn(Expr) -> Expr + use<>> {
    let alpha = n.float("alpha", 1.0)?;
    Ok(move |x: Expr| x * (x * alpha).sigmoid())
}

fn gated(n: &mut Node, activation: impl FnOnce(Expr) -> Expr) -> Result<Outputs> {
    let gate = n.float_input(0)?;
    let value = n.input_like(1, gate)?;
    n.require_shape(1, &gate.shape())?;
    Ok(n.map(&gate.shape(), |at| activation(gate.at(at)) * value.at(at)).into())
}

fn hard_sigmoid(n: &mut Node) -> Result<Outputs> {
    let (alpha, beta) = (n.float("alpha", 0.2)?, n.float("beta", 0.5)?);
    float(n, |x| x.mul_add(alpha, beta).clamp(0.0, 1.0))
}

fn leaky_relu(n: &mut Node) -> Result<Outputs> {
    let alpha = n.float("alpha", 0.01)?;
    float(n, |x| x.less(0.0).select(x * alpha, x))
}

fn prelu(n: &mut Node) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let slope = n.input_like(1, x)?;
    // Before opset 7, a vector has one slope per channel.
    let slope =
        if n.opset() < 7 && slope.rank() == 1 && x.rank() > 1 { aligned_at(n, slope, 1, x.rank())? } else { slope };
    Ok(n.elementwise([x, slope], |[x, slope]| x.less(0).select(x * slope, x))?.into())
}

fn shrink(n: &mut Node) -> Result<Outputs> {
    let (bias, lambda) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    numeric(n, |given| {
        let x = if given.dtype().is_float() { given } else { given.cast(DType::F64) };
        x.less(-lambda).select(x + bias, x.greater(lambda).select(x - bias, 0.0)).cast(given.dtype())
    })
}

fn thresholded_relu(n: &mut Node) -> Result<Outputs> {
    let alpha = n.float("alpha", 1.0)?;
    float(n, |x| x.greater(alpha).select(x, 0.0))
}

/// Outside training nothing is dropped, so this is the identity and a mask of ones.
fn dropout(n: &mut Node) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let ratio = Expr::float(DType::F32, n.float("ratio", 0.5)?);
    n.optional_int("seed")?;
    n.optional_int("is_test")?;
    if let Some(training) = n.scalar_input(2)? {
        let drops = training.cast(DType::Bool) & !n.scalar_input(1)?.unwrap_or(ratio).equals(0);
        let drops: Dim = if training.as_constant() == Some(0) { 0.into() } else { n.size(drops) };
        n.require(drops.equals(0), || {
            "dropping values in training mode is not supported; export the model for inference".into()
        })?;
    }
    let mask_type = if n.opset() < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![x, n.map(&x.shape(), |_| Expr::int(mask_type, 1))].into())
}

pub type Activation = Box<dyn Fn(Expr) -> Expr>;

/// The activation called `name`. It takes from `alphas` and `betas` only the parameters that it has.
pub fn named(name: &str, alphas: &mut &[f32], betas: &mut &[f32]) -> Result<Activation> {
    let next = |values: &mut &[f32], default: f32| f64::from(*values.split_off_first().unwrap_or(&default));
    let mut with = |alpha: f32, beta: Option<f32>, formula: fn(Expr, f64, f64) -> Expr| -> Activation {
        let (alpha, beta) = (next(alphas, alpha), beta.map_or(0.0, |beta| next(betas, beta)));
        Box::new(move |x| formula(x, alpha, beta))
    };
    Ok(match name.to_lowercase().as_str() {
        "relu" => Box::new(|x| x.max(0.0)),
        "tanh" => Box::new(Expr::tanh),
        "sigmoid" => Box::new(Expr::sigmoid),
        "softsign" => Box::new(|x| x / (x.abs() + 1.0)),
        "softplus" => Box::new(softplus),
        "hardswish" => Box::new(hard_swish),
        "affine" => with(1.0, Some(0.0), |x, alpha, beta| x.mul_add(alpha, beta)),
        "scaledtanh" => with(1.0, Some(1.0), |x, alpha, beta| (x * beta).tanh() * alpha),
        "hardsigmoid" => with(0.2, Some(0.5), |x, alpha, beta| x.mul_add(alpha, beta).clamp(0.0, 1.0)),
        "leakyrelu" => with(0.01, None, |x, alpha, _| x.less(0.0).select(x * alpha, x)),
        "thresholdedrelu" => with(1.0, None, |x, alpha, _| x.greater(alpha).select(x, 0.0)),
        "elu" => with(1.0, None, |x, alpha, _| x.less(0.0).select(x.unary(Unary::Expm1) * alpha, x)),
        _ => return Err(format!("there is no activation {name:?}")),
    })
}
