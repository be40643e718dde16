//! Fourier transforms, windows and the mel filter bank.

use crate::{
    ElementType,
    node::{OnnxNode, Outputs, axis_of},
    operator::{Operator, op},
    ops::{
        helpers::fourier::Transform,
        indexing::shape::{extents, require_sizes},
    },
    value::Value,
};
use aotc_ir::{
    DType, Dim, Expr, Tensor, Unary,
    graph::{Result, replaced},
    message,
};
use std::f64::consts::TAU;

pub const OPERATORS: &[Operator] = &[
    op("BlackmanWindow", |n| cosine_window(n, &[0.42, -0.5, 0.08])),
    op("DFT", dft),
    op("HammingWindow", hamming_window),
    op("HannWindow", |n| cosine_window(n, &[0.5, -0.5])),
    op("MelWeightMatrix", mel_weight_matrix),
    op("STFT", stft),
];

fn double(value: Dim) -> Expr {
    Expr::index(value).cast(DType::F64)
}

/// The first input, whose last axis holds a real number or the two parts of a complex one.
fn signal(n: &mut OnnxNode) -> Result<Tensor> {
    let x = n.float_input(0)?;
    let rule = message!("{} must have a signal axis, and a last axis of size 1 or 2", n.describe(0));
    n.require(if x.rank() < 2 { 0.into() } else { (x.dim(x.rank() - 1) - 1).within(2) }, || rule.to_string())?;
    Ok(x)
}

fn positive(n: &mut OnnxNode, position: usize, default: Dim, what: &str) -> Result<Dim> {
    let value = n.scalar_input(position)?.map_or(default, |value| n.integer(value));
    n.require(value.at_least(1), || format!("the {what} must be positive"))?;
    Ok(value)
}

fn dft(n: &mut OnnxNode) -> Result<Outputs> {
    let x = signal(n)?;
    let is_inverse = n.flag("inverse", false)?;
    let is_onesided = n.flag("onesided", false)?;
    let axis = if n.opset() < 20 { vec![n.int("axis", 1)?] } else { n.constant_ints("axis", 2)?.unwrap_or(vec![-2]) };
    let [axis] = axis[..] else { return Err("the axis must be a scalar".into()) };
    let axis = axis_of(axis, x.rank())?;
    let lead = x.rank() - 2;
    if axis > lead {
        return Err("the last axis holds the parts of a number, so it cannot be transformed".into());
    }
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.swap(axis, lead);
    let x = n.transpose(x, &order);
    let is_to_real = is_inverse && is_onesided;
    let size = x.dim(lead);
    let length = positive(n, 1, if is_to_real { (size - 1) * 2 } else { size }, "length")?;
    let whole = n.map(&replaced(&x.shape(), lead, length), |at| {
        // The missing half of a one-sided spectrum is the conjugate of its mirror image.
        let source = if is_to_real { at[lead].smaller(length - at[lead]) } else { at[lead] };
        let value = Expr::guard(source.below(size), x.at(&replaced(at, lead, source)), 0);
        Expr::condition(source.below(at[lead]).and(at[lead + 1].at_least(1))).select(-value, value)
    });
    let bins = if is_onesided && !is_inverse { length / 2 + 1 } else { length };
    let y = Transform { length, bins, parts: if is_to_real { 1 } else { 2 }.into(), is_inverse }.apply(n, whole);
    let y = if is_inverse { n.apply(y, |y| y / length) } else { y };
    Ok(n.transpose(y, &order).into())
}

fn stft(n: &mut OnnxNode) -> Result<Outputs> {
    // PyTorch leaves out the last axis of a real signal.
    let x = n.float_input(0)?;
    let x = if x.rank() == 2 {
        n.reshape(x, &[x.dim(0), x.dim(1), 1.into()])
    } else {
        extents::<3>(n, 0).and(signal(n))?
    };
    let window = n.optional_like(2, x)?;
    let size = x.dim(1);
    let step = positive(n, 1, 0.into(), "frame step")?;
    let length = positive(n, 3, window.map_or(size, Tensor::count), "frame length")?;
    n.require_shape(2, &[length])?;
    n.require(size.at_least(length), || "the signal is shorter than a frame".into())?;
    let frames = n.map(&[x.dim(0), (size - length) / step + 1, length, x.dim(2)], |at| {
        let sample = x.at(&[at[0], at[1] * step + at[2], at[3]]);
        window.map_or(sample, |window| sample * window.at(&[at[2]]))
    });
    let bins = if n.flag("onesided", true)? { length / 2 + 1 } else { length };
    Ok(Transform { length, bins, parts: 2.into(), is_inverse: false }.apply(n, frames).into())
}

/// A tensor of the type `output_datatype`.
fn generated(n: &mut OnnxNode, shape: &[Dim], element: impl FnOnce(&[Dim]) -> Expr) -> Result<Outputs> {
    let to = ElementType::from_code(n.int("output_datatype", 1)?)?;
    require_sizes(n, shape)?;
    Ok(Value::Tensor(n.map(shape, |at| to.convert(element(at))), to).into())
}

/// w[i] = Σ coefficients[k] × cos(2π × k × i / period)
fn cosine_window(n: &mut OnnxNode, coefficients: &[f64]) -> Result<Outputs> {
    let size = n.scalar_input(0)?.ok_or("the size is missing")?;
    let size = n.integer(size);
    let period = if n.flag("periodic", true)? { size } else { size - 1 };
    generated(n, &[size], |at| {
        let angle = double(at[0]) * TAU / period;
        (1..).zip(&coefficients[1..]).fold(Expr::float(DType::F64, coefficients[0]), |sum, (k, &scale): (i64, _)| {
            sum + (angle * k).cos() * scale
        })
    })
}

fn hamming_window(n: &mut OnnxNode) -> Result<Outputs> {
    let (alpha, beta) =
        if n.opset() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (n.float("alpha", 0.54)?, n.float("beta", 0.46)?) };
    cosine_window(n, &[alpha, -beta])
}

/// Each column is a triangle over three neighbouring bins, which are evenly spaced in mels.
fn mel_weight_matrix(n: &mut OnnxNode) -> Result<Outputs> {
    let inputs = (0..5).map(|position| n.scalar_input(position)?.ok_or_else(|| format!("input {position} is missing")));
    let inputs = inputs.collect::<Result<Vec<Expr>>>()?;
    let bands = n.integer(inputs[0]);
    let length = n.size(inputs[1]);
    let rate = inputs[2].cast(DType::F64);
    // Mels, up to a factor that cancels.
    let [low, high] = [inputs[3], inputs[4]].map(|hertz| (hertz.cast(DType::F64) / 700.0).unary(Unary::Log1p));
    require_sizes(n, &[bands])?;
    let bins = n.map(&[bands + 2], |at| {
        (((high - low) / (bands + 2) * at[0] + low).unary(Unary::Expm1) * 700.0 * (length + 1) / rate).floor()
    });
    generated(n, &[length / 2 + 1, bands], |at| {
        let bin = double(at[0]);
        let [left, peak, right] = [0, 1, 2].map(|offset| bins.at(&[at[1] + offset]));
        let slope = bin.less(peak).select((bin - left) / (peak - left), (right - bin) / (right - peak));
        (!bin.equals(peak)).select(slope.max(0.0), 1.0)
    })
}
