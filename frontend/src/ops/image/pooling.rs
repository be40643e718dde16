//! Pools over sliding windows and over whole images.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        helpers::window::{self, Window, per_axis},
        indexing::{gather::index_input, shape::require_sizes},
    },
};
use aotc_ir::{Binary, DType, Dim, Expr, Tensor, graph::Result, scalar};

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", average_pool).limited(
        "With `ceil_mode`, a window's overhang past the padding never counts, as in PyTorch and ONNX Runtime. \
         With dilations and `count_include_pad`, where implementations disagree, an overhang is refused.",
    ),
    op("GlobalAveragePool", global_average_pool),
    op("GlobalLpPool", global_lp_pool),
    op("GlobalMaxPool", global_max_pool),
    op("LpPool", lp_pool),
    op("MaxPool", max_pool).limited(
        "In all pools, sizes under `auto_pad` are the spec's: `ceil_mode` does not change them, dilations count, and \
         padding is never negative. ONNX Runtime differs on each point.",
    ),
    op("MaxUnpool", max_unpool),
];

struct Pool {
    x: Tensor,
    kernel: Vec<Dim>,
    windows: Vec<Window>,
    shape: Vec<Dim>,
}

fn kernel_shape(n: &OnnxNode) -> Result<Vec<Dim>> {
    let rank = n.input(0)?.rank();
    if rank < 3 || n.ints("kernel_shape")?.is_none() {
        return Err("a pool needs an input of rank 3 or more, and a kernel_shape".into());
    }
    Ok(per_axis(n, "kernel_shape", rank - 2, 1)?.into_iter().map(Dim::from).collect())
}

impl Pool {
    fn new(n: &mut OnnxNode) -> Result<Self> {
        let x = n.input(0)?;
        let kernel = kernel_shape(n)?;
        let windows = Window::over(n, &kernel, &x.shape()[2..])?;
        let rounds_up = n.flag("ceil_mode", false)? && Window::auto_pad(n)?.is_empty();
        let mut shape = x.shape()[..2].to_vec();
        for (&window, &size) in windows.iter().zip(&x.shape()[2..]) {
            shape.push(if rounds_up {
                // The last window may overhang, but must start before the end padding.
                let count = Window { after: window.after + (window.stride - 1), ..window }.count(n, size)?;
                count - ((count - 1) * window.stride).at_least(size + window.before)
            } else {
                window.count(n, size)?
            });
        }
        Ok(Self { x, kernel, windows, shape })
    }

    /// Reduces `term` of each window's elements. Padding counts as the reduction's identity.
    fn reduce(&self, n: &mut OnnxNode, op: Binary, x: Tensor) -> Tensor {
        let reach = |axis: usize| {
            let window = self.windows[axis];
            let end = (self.shape[2 + axis] - 1) * window.stride + window.span();
            Window { after: window.after.larger(end - window.before - x.dim(2 + axis)), ..window }
        };
        let windows: Vec<Window> = (0..self.windows.len()).map(reach).collect();
        let padded = window::pad(n, x, &windows, Expr::constant(x.dtype(), scalar::identity(op, x.dtype())));
        n.map(&self.shape, |at| {
            Expr::reduce(op, &self.kernel, |taps| {
                padded.at(&[&at[..2], &window::positions(&windows, &at[2..], taps)].concat())
            })
        })
    }
}

fn max_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let pool = Pool::new(n)?;
    let is_column_major = n.flag("storage_order", false)?;
    let x = pool.x;
    let y = pool.reduce(n, Binary::Max, pool.x);
    if !n.has_output(1) {
        return Ok(y.into());
    }
    let shape = x.shape();
    let sizes = &x.shape()[2..];
    let source = |at: &[Dim], taps: &[Dim]| -> Vec<Dim> {
        window::positions(&pool.windows, &at[2..], taps)
            .iter()
            .zip(&pool.windows)
            .map(|(&at, window)| at - window.before)
            .collect()
    };
    // The first position in the window that holds the maximum, in row-major order.
    let first = n.map(&pool.shape, |at| {
        Expr::reduce(Binary::Min, &pool.kernel, |taps| {
            let source = source(at, taps);
            let value = x.at(&[&at[..2], &source].concat());
            let candidate =
                (value.equals(y.at(at)) | value.is_nan()).select(Expr::index(Dim::flatten(&source, sizes)), i64::MAX);
            Expr::guard(Dim::all(source.iter().zip(sizes).map(|(at, &size)| at.within(size))), candidate, i64::MAX)
        })
    });
    let indices = n.map(&pool.shape, |at| {
        let transposed = |(rest, flat): (Expr, Expr), &size: &Dim| (rest / size, flat * size + rest % size);
        let within = if is_column_major {
            sizes.iter().rev().fold((first.at(at), Expr::int(DType::I64, 0)), transposed).1
        } else {
            first.at(at)
        };
        within + Dim::flatten(&at[..2], &shape[..2]) * Dim::product(sizes)
    });
    Ok(vec![y, indices].into())
}

fn average_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let pool = Pool::new(n)?;
    let counts_padding = n.flag("count_include_pad", false)?;
    for (axis, window) in pool.windows.iter().enumerate().filter(|(_, window)| counts_padding && window.dilation > 1) {
        // PyTorch has no dilation to settle this, and ONNX Runtime and the spec's own test divide differently.
        let end = (pool.shape[2 + axis] - 1) * window.stride + window.span();
        n.require((window.before + x.dim(2 + axis) + window.after).at_least(end), || {
            "with dilations and count_include_pad, ceil_mode must not make a window overhang the padding".into()
        })?;
    }
    let sums = pool.reduce(n, Binary::Add, x);
    // The taps of one axis that count. An overhang past the padding never does.
    let taps = |window: &Window, at: Dim, size: Dim| {
        let (low, high) = if counts_padding {
            (0.into(), window.before + size + window.after)
        } else {
            (window.before, window.before + size)
        };
        let before = |limit: Dim| (limit - at * window.stride).div_ceil(window.dilation).clamped(0, window.kernel);
        Expr::index(before(high) - before(low)).cast(x.dtype())
    };
    let divisor = |at: &[Dim]| {
        pool.windows
            .iter()
            .enumerate()
            .fold(Expr::int(x.dtype(), 1), |count, (axis, window)| count * taps(window, at[2 + axis], x.dim(2 + axis)))
    };
    Ok(n.map(&pool.shape, |at| sums.at(at) / divisor(at)).into())
}

fn global_average_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    Ok(crate::ops::math::reduction::mean(n, x, &(2..x.rank()).collect::<Vec<_>>()).into())
}

fn global_max_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    Ok(n.reduce(Binary::Max, x, &Vec::from_iter(2..x.rank())).into())
}

/// (Σ |x|ᵖ)^(1/p), where `sum` adds over the windows.
fn norm(n: &mut OnnxNode, sum: impl FnOnce(&mut OnnxNode, Tensor) -> Tensor) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let p = if n.opset() < 2 { n.float("p", 2.0)? } else { n.int("p", 2)? as f64 };
    let powers = n.apply(x, |x| x.abs().pow(p));
    let sums = sum(n, powers);
    Ok(n.apply(sums, |sum| sum.pow(1.0 / p)).into())
}

fn lp_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let pool = Pool::new(n)?;
    norm(n, |n, powers| pool.reduce(n, Binary::Add, powers))
}

fn global_lp_pool(n: &mut OnnxNode) -> Result<Outputs> {
    norm(n, |n, powers| n.reduce(Binary::Add, powers, &Vec::from_iter(2..powers.rank())))
}

fn max_unpool(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let kernel = kernel_shape(n)?;
    n.require_shape(1, &x.shape())?;
    let size =
        |(window, &count): (Window, &Dim)| (count - 1) * window.stride + window.span() - window.before - window.after;
    let spatial: Vec<Dim> = Window::explicit(n, &kernel)?.into_iter().zip(&x.shape()[2..]).map(size).collect();
    n.require_shape(2, &[x.rank().into()])?;
    let shape = n.dims("output_shape", 2)?.unwrap_or_else(|| [&x.shape()[..2], &spatial].concat());
    require_sizes(n, &shape)?;
    let y = n.zeros(x.dtype(), &[Dim::product(&shape)]);
    let fault = n.message("an index is out of range for the output");
    n.routine(|r| {
        r.for_each(&x.shape(), |r, at| r.lookup(indices.at(at), y.dim(0), &fault, |r, to| r.store(y, &[to], x.at(at))))
    });
    Ok(n.reshape(y, &shape).into())
}
