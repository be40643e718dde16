//! Reading an image between its elements, at places that come from data.

use super::{
    convolution::{geometry, require_channels, with_bias},
    resize::{Filter, if_weighted},
};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{helpers::window::Window, indexing::shape::sizes},
};
use aotc_ir::{DType, Dim, Expr, Operand, Tensor, graph::Result};

const FEW_AXES: &str = "The input has at most 5 spatial axes.";

pub const OPERATORS: &[Operator] = &[
    op("AffineGrid", affine_grid),
    op("DeformConv", deform_conv).limited(FEW_AXES),
    op("GridSample", grid_sample).limited(FEW_AXES),
];

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    /// A mirror image about the outer elements' centres if the corners are aligned, else their edges.
    Reflection {
        aligns_corners: bool,
    },
}

/// Even on the shortest axis, all taps of a grid's coordinate of this magnitude lie outside.
const FAR_OUTSIDE: f64 = 8.0;
/// The coordinates from −1 to 1 and their mirror image repeat after this distance.
const REFLECTION_PERIOD: f64 = 4.0;

impl Outside {
    /// A coordinate that reads the same as this one of a grid, and is small enough for its taps to be told apart.
    /// As in PyTorch and ONNX Runtime, one that names no place stands for −1.
    fn nearby(self, coordinate: Expr) -> Expr {
        let or_first = |coordinate: Expr| coordinate.is_nan().select((-1.0).like(coordinate), coordinate);
        match self {
            Self::Zeros | Self::Border => or_first(coordinate).clamp(-FAR_OUTSIDE, FAR_OUTSIDE),
            Self::Reflection { .. } => {
                or_first(coordinate - (coordinate / REFLECTION_PERIOD).round() * REFLECTION_PERIOD)
            }
        }
    }

    /// Moves a place onto an axis of `size`, unless zeros lie beyond it.
    fn folded(self, place: Expr, size: Dim) -> Expr {
        match self {
            Self::Zeros => place,
            Self::Border => place.clamp(0.0, size - 1),
            Self::Reflection { aligns_corners } => {
                let (margin, span) = if aligns_corners { (0.0, (size - 1).larger(1)) } else { (0.5, size) };
                let distance = (place + margin).abs();
                let rest = distance - (distance / (span * 2)).floor() * (span * 2);
                rest.min(-rest + span * 2) - margin
            }
        }
    }
}

/// The elements of one axis that each place reads, as tensors of the places' shape.
struct Taps {
    size: Dim,
    positions_and_weights: Vec<(Tensor, Tensor)>,
}

impl Taps {
    /// Without a filter, the one tap is the nearest element.
    fn new(n: &mut OnnxNode, places: Tensor, size: Dim, filter: Option<Filter>, outside: Outside) -> Self {
        // Only positions of 32 bits are computed in vectors.
        let whole = if size.range().lies_in(DType::I32.range()) { DType::I32 } else { DType::I64 };
        let tap = |offset: i64| {
            let position = |place: Expr| if filter.is_some() { place.floor() + offset } else { place.round() };
            let positions =
                n.apply(places, |place| outside.folded(position(place), size).cast(whole).clamp(0, size - 1));
            let weights = n.apply(places, |place| {
                let weight =
                    filter.map_or(Expr::int(place.dtype(), 1), |filter| filter.weight(position(place) - place));
                let is_inside = position(place).at_least(0.0) & position(place).less(size);
                if matches!(outside, Outside::Zeros) { is_inside.select(weight, 0.0) } else { weight }
            });
            (n.buffer(positions), n.buffer(weights))
        };
        let offsets = filter.map_or(0..=0, |filter| 1 - filter.radius()..=filter.radius());
        Self { size, positions_and_weights: offsets.map(tap).collect() }
    }
}

/// Σ weights × `element(positions)` over the taps of every axis, for the place at `at`.
fn blend(axes: &[Taps], at: &[Dim], fault: &str, index: &[Dim], element: &dyn Fn(&[Dim]) -> Expr) -> Expr {
    let Some((axis, inner)) = axes.split_first() else { return element(index) };
    let term = |(positions, weights): &(Tensor, Tensor)| {
        let value = positions
            .at(at)
            .lookup(axis.size, fault, |position| blend(inner, at, fault, &[index, &[position]].concat(), element));
        let weight = weights.at(at).cast(value.dtype());
        if_weighted(value, weight) * weight
    };
    axis.positions_and_weights.iter().map(term).reduce(|sum, term| sum + term).expect("an axis has a tap")
}

/// Each tap of each axis is written out, so their product must stay small.
fn require_few_axes(x: Tensor) -> Result<usize> {
    Some(x.rank().saturating_sub(2))
        .filter(|axes| (1..=5).contains(axes))
        .ok_or_else(|| "the input must have 1 to 5 spatial axes".into())
}

fn grid_sample(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let grid = n.float_input(1)?;
    let aligns_corners = n.flag("align_corners", false)?;
    let filter = match n.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])? {
        "nearest" => None,
        "cubic" | "bicubic" => Some(Filter::Cubic(-0.75)),
        _ => Some(Filter::Linear),
    };
    let outside = match n.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        _ => Outside::Reflection { aligns_corners },
    };
    let count = require_few_axes(x)?;
    let grid_shape = grid.shape();
    let spatial = grid_shape.get(1..=count).ok_or("the grid must have the rank of the input")?;
    n.require_shape(1, &[&[x.dim(0)], spatial, &[count.into()]].concat())?;
    let taps = |axis: usize| {
        let size = x.dim(2 + axis);
        let places = n.map(&grid_shape[..=count], |at| {
            let coordinate = grid.at(&[at, &[(count - 1 - axis).into()]].concat());
            let shifted = outside.nearby(coordinate) + 1.0;
            if aligns_corners { shifted / 2.0 * (size - 1) } else { (shifted * size - 1.0) / 2.0 }
        });
        Taps::new(n, places, size, filter, outside)
    };
    let axes: Vec<Taps> = (0..count).map(taps).collect();
    let fault = n.message("the image is empty");
    let working = if x.dtype().is_float() || filter.is_none() { x.dtype() } else { DType::F64 };
    let y = n.map(&[&x.shape()[..2], spatial].concat(), |at| {
        blend(&axes, &[&at[..1], &at[2..]].concat(), &fault, &at[..2], &|index| x.at(index).cast(working))
            .cast(x.dtype())
    });
    Ok(y.into())
}

/// grid[n, …, i] = theta[n, i] · (x, y, z, 1), with coordinates from −1 to 1, the last axis first.
fn affine_grid(n: &mut OnnxNode) -> Result<Outputs> {
    let theta = n.float_input(0)?;
    let size = sizes(n, 1)?;
    let aligns_corners = n.flag("align_corners", false)?;
    let spatial = size.get(2..).filter(|spatial| !spatial.is_empty()).ok_or("the size must have spatial axes")?;
    let count = spatial.len();
    n.require_shape(0, &[size[0], count.into(), (count + 1).into()])?;
    let coordinate = |at: Dim, size: Dim| {
        let (steps, span) = if aligns_corners { (at * 2, (size - 1).larger(1)) } else { (at * 2 + 1, size) };
        Expr::index(steps - span).cast(theta.dtype()) / span
    };
    let y = n.map(&[&size[..1], spatial, &[count.into()]].concat(), |at| {
        let entry = |column: usize| theta.at(&[at[0], at[count + 1], column.into()]);
        (0..count).fold(entry(count), |sum, column| {
            sum + entry(column) * coordinate(at[count - column], spatial[count - 1 - column])
        })
    });
    Ok(y.into())
}

/// Samples the input at every shifted tap, and contracts those columns with the weight.
fn deform_conv(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let weight = n.input_like(1, x)?;
    let offsets = n.input_like(2, x)?;
    let bias = n.optional_like(3, x)?;
    let mask = n.optional_like(4, x)?;
    let (groups, kernel) = geometry(n, x, weight)?;
    let count = require_few_axes(x)?;
    let batch = x.dim(0);
    let filters = weight.dim(0);
    let channels = weight.dim(1);
    let area = Dim::product(&kernel);
    require_channels(n, x, channels * groups)?;
    let fields = if n.optional_int("offset_group")?.is_some() { n.count("offset_group")? } else { 1 };
    n.require((x.dim(1) % fields).equals(0), || format!("the channels cannot form {fields} offset groups"))?;
    let windows = Window::explicit(n, &kernel)?;
    let spatial =
        windows.iter().zip(&x.shape()[2..]).map(|(window, &size)| window.count(n, size)).collect::<Result<Vec<_>>>()?;
    n.require_shape(2, &[&[batch, area * fields * count], &spatial[..]].concat())?;
    n.require_shape(4, &[&[batch, area * fields], &spatial[..]].concat())?;
    let taps = |(axis, window): (usize, &Window)| {
        let places = n.map(&[&[batch, fields.into(), area], &spatial[..]].concat(), |at| {
            let regular = window.position(at[3 + axis], at[2].unflatten(&kernel)[axis]) - window.before;
            offsets.at(&[&[at[0], (at[1] * area + at[2]) * count + axis], &at[3..]].concat()) + regular
        });
        Taps::new(n, places, x.dim(2 + axis), Some(Filter::Linear), Outside::Zeros)
    };
    let axes: Vec<Taps> = windows.iter().enumerate().map(taps).collect();
    let fault = n.message("the image is empty");
    let columns = n.map(&[&[batch, x.dim(1), area], &spatial[..]].concat(), |at| {
        let field = at[1] / (x.dim(1) / fields);
        let value = blend(&axes, &[&[at[0], field], &at[2..]].concat(), &fault, &at[..2], &|index| x.at(index));
        mask.map_or(value, |mask| value * mask.at(&[&[at[0], field * area + at[2]], &at[3..]].concat()))
    });
    let y = n.map(&[&[batch, filters], &spatial[..]].concat(), |at| {
        Expr::sum(&[&kernel[..], &[channels]].concat(), |r| {
            let taps = &r[..count];
            let channel = r[count];
            let column = [at[0], at[1] / (filters / groups) * channels + channel, Dim::flatten(taps, &kernel)];
            columns.at(&[&column, &at[2..]].concat()) * weight.at(&[&[at[1], channel], taps].concat())
        })
    });
    Ok(with_bias(n, y, bias)?.into())
}
