//! Convolution, its transpose, and Col2Im, for any number of spatial axes.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        helpers::window::{self, Window, per_axis},
        indexing::shape,
    },
};
use aotc_ir::{Dim, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("CausalConvWithState", causal_conv_with_state),
    op("Col2Im", col2im),
    op("Conv", conv),
    op("ConvTranspose", conv_transpose),
];

fn conv(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let weight = n.input_like(1, x)?;
    let bias = n.optional_like(2, x)?;
    let y = convolve(n, x, weight, Expr::int(x.dtype(), 0), |x, w| x * w)?;
    Ok(with_bias(n, y, bias)?.into())
}

/// The number of groups and the kernel's shape.
pub fn geometry(n: &mut OnnxNode, x: Tensor, weight: Tensor) -> Result<(i64, Vec<Dim>)> {
    if x.rank() < 3 || weight.rank() != x.rank() {
        return Err(format!("the input is {x} and the weight {weight}, but they must have the same rank, at least 3"));
    }
    let groups = n.int("group", 1)?;
    let kernel = weight.shape()[2..].to_vec();
    if let Some(declared) = n.ints("kernel_shape")?.filter(|declared| !declared.is_empty()) {
        let agrees = Dim::all(kernel.iter().zip(declared).map(|(size, &declared)| size.equals(declared)))
            * i64::from(declared.len() == kernel.len());
        n.require(agrees, || format!("kernel_shape is {declared:?}, but the weight is {weight}"))?;
    }
    let divides = if (1..1 << 24).contains(&groups) { (weight.dim(0) % groups).equals(0) } else { 0.into() };
    n.require(divides, || format!("the weight's {} filters cannot form {groups} groups", weight.dim(0)))?;
    Ok((groups, kernel))
}

pub fn require_channels(n: &mut OnnxNode, x: Tensor, channels: Dim) -> Result<()> {
    let input = n.describe(0);
    n.require(x.dim(1).equals(channels), || {
        format!("the weight has {channels} input channels, but the input is {input}")
    })
}

/// y[n, m, p] = Σ product(x[n, group(m) × C + c, p × stride + k × dilation], w[m, c, k]), with `x` padded by `fill`.
pub fn convolve(
    n: &mut OnnxNode,
    x: Tensor,
    weight: Tensor,
    fill: Expr,
    product: impl Fn(Expr, Expr) -> Expr,
) -> Result<Tensor> {
    let (groups, kernel) = geometry(n, x, weight)?;
    let filters = weight.dim(0);
    let channels = weight.dim(1);
    let sizes = &x.shape()[2..];
    require_channels(n, x, channels * groups)?;
    let windows = Window::over(n, &kernel, sizes)?;
    let mut shape = vec![x.dim(0), filters];
    for (window, &size) in windows.iter().zip(sizes) {
        shape.push(window.count(n, size)?);
    }
    let padded = window::pad(n, x, &windows, fill);
    Ok(n.map(&shape, |at| {
        Expr::sum(&[&kernel[..], &[channels]].concat(), |r| {
            let taps = &r[..kernel.len()];
            let channel = r[kernel.len()];
            let source = [
                vec![at[0], at[1] / (filters / groups) * channels + channel],
                window::positions(&windows, &at[2..], taps),
            ]
            .concat();
            product(padded.at(&source), weight.at(&[&[at[1], channel], taps].concat()))
        })
    }))
}

pub fn with_bias(n: &mut OnnxNode, y: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(y) };
    let fits = if bias.rank() == 1 { bias.dim(0).equals(y.dim(1)) } else { 0.into() };
    n.require(fits, || format!("the bias is {bias}, but there are {} output channels", y.dim(1)))?;
    Ok(n.map(&y.shape(), |at| y.at(at) + bias.at(&at[1..2])))
}

fn conv_transpose(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let weight = n.input_like(1, x)?;
    let bias = n.optional_like(2, x)?;
    let (groups, kernel) = geometry(n, x, weight)?;
    require_channels(n, x, weight.dim(0))?;
    let channels = weight.dim(0) / groups;
    let filters = weight.dim(1);
    let sizes = &x.shape()[2..];
    let mut windows = Window::explicit(n, &kernel)?;
    let mode = Window::auto_pad(n)?;
    let extra = per_axis(n, "output_padding", kernel.len(), 0)?;
    // Some tools include the batch and the channels.
    let wanted = n
        .ints("output_shape")?
        .filter(|wanted| !wanted.is_empty())
        .map(|wanted| &wanted[wanted.len().saturating_sub(kernel.len())..]);
    if wanted.is_some_and(|wanted| wanted.len() != kernel.len()) {
        return Err("output_shape must have one entry per spatial axis".into());
    }
    let mut shape = vec![x.dim(0), filters * groups];
    for (axis, window) in windows.iter_mut().enumerate() {
        let full = (sizes[axis] - 1) * window.stride + window.span() + extra[axis];
        let size = match (wanted, mode) {
            (Some(wanted), _) => wanted[axis].into(),
            (None, "") => full - window.before - window.after,
            (None, "VALID") => full,
            (None, _) => sizes[axis] * window.stride,
        };
        if wanted.is_some() || !mode.is_empty() {
            *window = window.padded((full - size).larger(0), mode == "SAME_UPPER");
        }
        shape.push(size);
    }
    shape::require_sizes(n, &shape)?;
    let y = n.map(&shape, |at| {
        window::sum_covering(&windows, sizes, &at[2..], &[channels], |sources, taps, inner, covers| {
            let channel = at[1] / filters * channels + inner[0];
            Expr::guard(covers, x.at(&[&[at[0], channel], sources].concat()), 0)
                * weight.at(&[&[channel, at[1] % filters], taps].concat())
        })
    });
    Ok(with_bias(n, y, bias)?.into())
}

fn col2im(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let image = shape::sizes(n, 1)?;
    let block = shape::sizes(n, 2)?;
    if x.rank() != 3 || image.len() != block.len() {
        return Err("the input must have rank 3, and image_shape and block_shape the same length".into());
    }
    let windows = Window::explicit(n, &block)?;
    let counts = windows.iter().zip(&image).map(|(window, &size)| window.count(n, size)).collect::<Result<Vec<_>>>()?;
    let area = Dim::product(&block);
    let input = n.describe(0);
    let fits = Dim::all([area.at_least(1), (x.dim(1) % area).equals(0), x.dim(2).equals(Dim::product(&counts))]);
    n.require(fits, || format!("{input} must hold {} blocks of a multiple of {area} values", Dim::product(&counts)))?;
    let shape = [&[x.dim(0), x.dim(1) / area], &image[..]].concat();
    let y = n.map(&shape, |at| {
        window::sum_covering(&windows, &counts, &at[2..], &[], |sources, taps, _, covers| {
            Expr::guard(
                covers,
                x.at(&[at[0], at[1] * area + Dim::flatten(taps, &block), Dim::flatten(sources, &counts)]),
                0,
            )
        })
    });
    Ok(y.into())
}

/// A depthwise convolution over the past state and the input, whose end is the next state.
fn causal_conv_with_state(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let [batch, channels, length] = shape::extents(n, 0)?;
    let [_, _, taps] = shape::extents(n, 1)?;
    let weight = n.input_like(1, x)?;
    let bias = n.optional_like(2, x)?;
    let past = n.optional_like(3, x)?;
    let dilation = n.int("dilation", 1)?;
    // With one tap, the dilation has no effect however large it is.
    let dilation = if taps.is(1) { dilation.min(1) } else { dilation };
    n.require(taps.at_least(1) * i64::from((1..1 << 24).contains(&dilation)), || {
        "the kernel or its dilation is out of range".into()
    })?;
    let history = (taps - 1) * dilation;
    n.require_shape(1, &[channels, 1.into(), taps])?;
    n.require_shape(3, &[batch, channels, history])?;
    let past = past.unwrap_or_else(|| n.map(&[batch, channels, history], |_| Expr::int(x.dtype(), 0)));
    let all = n.concat(&[past, x], 2)?;
    let y = n.map(&x.shape(), |at| {
        Expr::sum(&[taps], |k| all.at(&[at[0], at[1], at[2] + k[0] * dilation]) * weight.at(&[at[1], 0.into(), k[0]]))
    });
    let y = with_bias(n, y, bias)?;
    let y =
        if n.choice("activation", &["none", "silu", "swish"])? == "none" { y } else { n.apply(y, |y| y * y.sigmoid()) };
    Ok(vec![y, n.slice(all, 2, length, 1.into(), history)].into())
}
