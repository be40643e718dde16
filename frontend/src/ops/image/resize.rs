//! Resize and Upsample, one axis at a time.
//!
//! Nearest by a simple factor is a view. Anything else reads through small tables that hold, for
//! each output position of one axis, the source positions and their weights.

use crate::{
    node::{OnnxNode, Outputs, axes_of},
    operator::{Operator, op},
    ops::indexing::shape::require_sizes,
};
use aotc_ir::{
    DType, Dim, Expr, Operand, Tensor,
    graph::{Result, replaced},
    scalar,
};

pub const OPERATORS: &[Operator] = &[op("Resize", resize).limited(
    "With `sizes`, the nearest element is found exactly; ONNX Runtime's float32 arithmetic takes a neighbour for a few \
     pairs of sizes. As there, `roi` does not change the size that `scales` give.",
), op("Upsample", upsample)];

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

#[derive(Clone, Copy)]
pub enum Filter {
    Linear,
    /// Keys' cubic convolution, with his parameter `a`.
    Cubic(f64),
}

impl Filter {
    /// The distance at which the weight falls to 0.
    pub fn radius(self) -> i64 {
        if matches!(self, Self::Linear) { 1 } else { 2 }
    }

    pub fn weight(self, distance: Expr) -> Expr {
        let d = distance.abs();
        let Self::Cubic(a) = self else { return (-d + 1.0).max(0.0) };
        let near = (d * (a + 2.0) - (a + 3.0)) * d * d + 1.0;
        let far = (((d - 5.0) * d + 8.0) * d - 4.0) * a;
        d.less(1.0).select(near, d.less(2.0).select(far, 0.0))
    }
}

/// `value`, or 0 if its `weight` is. Such a tap is not read, so an infinity or a NaN under it must not count.
pub fn if_weighted(value: Expr, weight: Expr) -> Expr {
    weight.equals(0).select(0.like(value), value)
}

struct Method {
    /// `None` takes the nearest element.
    filter: Option<Filter>,
    transform: &'static str,
    rounding: &'static str,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f64,
}

/// One axis that is resized. The formulas are `f32`, in which ONNX gives the scales.
#[derive(Clone, Copy)]
struct Axis {
    position: usize,
    size: Dim,
    count: Dim,
    scale: Expr,
    /// The scale as a fraction, if it comes from sizes.
    ratio: Option<(Dim, Dim)>,
    /// The start and end of `tf_crop_and_resize`, as fractions of the size.
    crop: Option<(Expr, Expr)>,
}

fn single(value: Dim) -> Expr {
    Expr::index(value).cast(DType::F32)
}

/// A constant scale as a small fraction, if it is exactly one. Float arithmetic on it then has the
/// same ties as integer arithmetic.
fn fraction(scale: Expr) -> Option<(i64, i64)> {
    let scale =
        Some(scalar::to_f64(DType::F32, scale.as_constant()?)).filter(|scale| *scale > 0.0 && *scale <= 4096.0)?;
    let denominator =
        (0..=8).map(|power| 1 << power).find(|&denominator| (scale * denominator as f64).fract() == 0.0)?;
    Some(((scale * denominator as f64) as i64, denominator))
}

impl Axis {
    /// Whether a scale of 1 leaves the axis as it is. Only an interpolated image is moved by half an element.
    fn rests(&self, method: &Method) -> bool {
        method.transform != "tf_half_pixel_for_nn" || method.filter.is_none() || self.position < 2
    }

    /// Whether the axis stays as it is. With sizes or scales from the run, only that can tell.
    fn is_kept(&self, method: &Method) -> Expr {
        let has_same_size = Expr::condition(self.count.equals(self.size) * i64::from(self.rests(method)));
        let is_unscaled = has_same_size & self.scale.equals(1.0);
        self.crop.map_or(is_unscaled, |(start, end)| is_unscaled & start.equals(0.0) & end.equals(1.0))
    }

    /// Where output position `at` lies in the input. On an axis that is kept, rounding must not move it.
    fn source(&self, method: &Method, at: Dim, dtype: DType) -> Expr {
        self.is_kept(method).select(Expr::index(at).cast(dtype), self.transformed(method, at, dtype))
    }

    fn transformed(&self, method: &Method, at: Dim, dtype: DType) -> Expr {
        let [at, size, count] = [at, self.size, self.count].map(|value| Expr::index(value).cast(dtype));
        let scale = self.scale.cast(dtype);
        let is_spread = Expr::condition(self.count.at_least(2));
        let centred = (at + 0.5) / scale - 0.5;
        match (method.transform, self.crop) {
            (_, Some((start, end))) => {
                let start = start.cast(dtype);
                let end = end.cast(dtype);
                let last = size - 1.0;
                is_spread.select(start * last + at * (end - start) * last / (count - 1.0), (start + end) * 0.5 * last)
            }
            ("half_pixel", _) => centred,
            ("half_pixel_symmetric", _) => (size - count / scale) * 0.5 + centred,
            ("pytorch_half_pixel", _) => is_spread.select(centred, 0.0),
            ("align_corners", _) => is_spread.select(at * (size - 1.0) / (count - 1.0), 0.0),
            ("tf_half_pixel_for_nn", _) => (at + 0.5) / scale,
            _ => at / scale,
        }
    }

    /// The nearest input position as index arithmetic, for a scale of `p / q`. Both are positive.
    fn nearest_index(&self, method: &Method, (p, q): (Dim, Dim), at: Dim) -> Option<Dim> {
        let centred = (at * 2 + 1) * q - p;
        // The source is `numerator / 2p`.
        let numerator = match method.transform {
            "asymmetric" => at * 2 * q,
            "tf_half_pixel_for_nn" => centred + p * p.equals(q).not(),
            "half_pixel" => centred,
            "half_pixel_symmetric" => centred + self.size * p - self.count * q,
            "pytorch_half_pixel" if q.is(1) => centred,
            "pytorch_half_pixel" => centred * self.count.at_least(2),
            _ => return None,
        };
        let rounded = match method.rounding {
            "round_prefer_floor" => (numerator - p).div_ceil(p * 2),
            "round_prefer_ceil" => (numerator + p) / (p * 2),
            "ceil" => numerator.div_ceil(p * 2),
            "legacy" if p.below(q).is(1) => numerator.div_ceil(p * 2),
            _ => numerator / (p * 2),
        };
        Some(rounded.clamped(0, self.size - 1))
    }

    /// [`Axis::nearest_index`] where it is simple enough to be computed for every element.
    fn nearest_view(&self, method: &Method, at: Dim) -> Option<Dim> {
        let (p, q) = fraction(self.scale)?;
        self.nearest_index(method, (p.into(), q.into()), at)
    }

    fn nearest_position(&self, method: &Method, at: Dim) -> Expr {
        if let Some(exact) = self.ratio.and_then(|ratio| self.nearest_index(method, ratio, at)) {
            return Expr::index(exact);
        }
        let source = self.source(method, at, DType::F32);
        let rounded = match method.rounding {
            "round_prefer_floor" => (source - 0.5).ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            "ceil" => source.ceil(),
            "legacy" => self.scale.less(1.0).select(source.ceil(), source.floor()),
            _ => source.floor(),
        };
        rounded.cast(DType::I64).clamp(0, self.size - 1)
    }
}

/// A stored map. Left as a formula, it would be computed again for every element that it steers.
fn table(n: &mut OnnxNode, shape: &[Dim], element: impl FnOnce(&[Dim]) -> Expr) -> Tensor {
    let map = n.map(shape, element);
    let extents: Option<Vec<i64>> = shape.iter().map(|extent| extent.constant()).collect();
    match extents.zip(map.is_constant().then(|| n.constant_elements(map)).flatten()) {
        Some((extents, elements)) => n.constant_of(map.dtype(), &extents, elements),
        None => n.buffer(map),
    }
}

const EMPTY: &str = "an empty axis cannot be enlarged";

fn nearest(n: &mut OnnxNode, x: Tensor, axis: Axis, method: &Method) -> Tensor {
    let along = axis.position;
    let fault = n.message(EMPTY);
    let shape = replaced(&x.shape(), along, axis.count);
    let is_view = axis.nearest_view(method, 0.into()).is_some();
    let positions = (!is_view).then(|| table(n, &[axis.count], |at| axis.nearest_position(method, at[0])));
    n.map(&shape, |at| {
        let element = |source: Dim| x.at(&replaced(at, along, source));
        match positions {
            Some(positions) => positions.at(&[at[along]]).lookup(axis.size, &fault, element),
            None => element(axis.nearest_view(method, at[along]).expect("the scale alone decides")),
        }
    })
}

/// y[i] = Σ weight[i, tap] × x[position[i, tap]] along one axis of a float tensor.
fn interpolate(n: &mut OnnxNode, x: Tensor, axis: Axis, method: &Method, filter: Filter) -> Tensor {
    let along = axis.position;
    let dtype = x.dtype();
    let fault = n.message(EMPTY);
    // Antialiasing widens the filter by the factor that the axis shrinks by.
    let narrowing = if method.antialias { axis.scale.min(1.0).cast(dtype) } else { Expr::float(dtype, 1.0) };
    let reach = n.size((filter.radius().like(narrowing) / narrowing).ceil());
    let taps = reach * 2;
    let source = |at: Dim| axis.source(method, at, dtype);
    let position = |at: &[Dim]| source(at[1]).floor() + (at[0] + 1 - reach);
    let positions = table(n, &[taps, axis.count], |at| position(at).cast(DType::I64).clamp(0, axis.size - 1));
    let mut weights = table(n, &[taps, axis.count], |at| {
        let weight = filter.weight((position(at) - source(at[1])) * narrowing);
        let is_inside = position(at).at_least(0.0) & position(at).less(axis.size);
        if method.excludes_outside { is_inside.select(weight, 0.0) } else { weight }
    });
    if method.antialias || method.excludes_outside {
        let totals = n.map(&[axis.count], |at| Expr::sum(&[taps], |tap| weights.at(&[tap[0], at[0]])));
        let total = |at: Dim| totals.at(&[at]).equals(0.0).select(Expr::float(dtype, 1.0), totals.at(&[at]));
        weights = n.map(&[taps, axis.count], |at| weights.at(at) / total(at[1]));
    }
    let known_weights = weights.is_constant().then(|| n.constant_elements(weights)).flatten();
    let reads_all_taps = known_weights.is_some_and(|all| all.iter().all(|&bits| scalar::to_f64(dtype, bits) != 0.0));
    n.map(&replaced(&x.shape(), along, axis.count), |at| {
        let weight = |tap: Dim| weights.at(&[tap, at[along]]);
        let value = |tap: Dim| {
            let element = |source: Dim| x.at(&replaced(at, along, source));
            let value = positions.at(&[tap, at[along]]).lookup(axis.size, &fault, element);
            if reads_all_taps { value } else { if_weighted(value, weight(tap)) }
        };
        match taps.constant() {
            Some(taps @ 1..=4) => (1..taps)
                .map(Dim::from)
                .fold(value(0.into()) * weight(0.into()), |sum, tap| value(tap).mul_add(weight(tap), sum)),
            _ => Expr::sum(&[taps], |tap| value(tap[0]) * weight(tap[0])),
        }
    })
}

fn resample(n: &mut OnnxNode, x: Tensor, mut axes: Vec<Axis>, method: &Method) -> Result<Outputs> {
    axes.retain(|axis| axis.is_kept(method).as_constant() != Some(1));
    // The least work, and the innermost axis, whose reads are scattered, on the fewest rows.
    axes.sort_by_key(|axis| {
        if axis.count.estimate() < axis.size.estimate() { (0, axis.position) } else { (1, x.rank() - axis.position) }
    });
    let dtype = x.dtype();
    let mut y = match method.filter {
        Some(_) if !dtype.is_float() && !axes.is_empty() => {
            n.cast(x, if dtype.bytes() <= 2 { DType::F32 } else { DType::F64 })
        }
        _ => x,
    };
    for &axis in &axes {
        y = match method.filter {
            Some(filter) => interpolate(n, y, axis, method, filter),
            None => nearest(n, y, axis, method),
        };
    }
    if y.dtype() != dtype {
        y = n.apply(y, |y| y.round().clamp(dtype.range().low as f64, dtype.range().high as f64).cast(dtype));
    }
    for axis in axes.iter().filter(|axis| axis.crop.is_some()) {
        y = n.map(&y.shape(), |at| {
            let source = axis.source(method, at[axis.position], DType::F32);
            (source.at_least(0.0) & source.at_most(axis.size - 1)).select(y.at(at), method.extrapolation)
        });
    }
    Ok(y.into())
}

/// The elements of a float input as `f32`. An empty input stands for an absent one.
fn listed(n: &mut OnnxNode, position: usize) -> Result<Option<Vec<Expr>>> {
    let Some(input) = n.optional(position)?.filter(|input| !input.count().is(0)) else { return Ok(None) };
    Ok(Some(n.elements(input)?.into_iter().map(|element| element.cast(DType::F32)).collect()))
}

fn by_scales(n: &mut OnnxNode, x: Tensor, positions: &[usize], scales: &[Expr]) -> Result<Vec<Axis>> {
    if scales.len() != positions.len() {
        return Err(format!("{} axes are resized, but there are {} scales", positions.len(), scales.len()));
    }
    let mut axes = Vec::new();
    for (&position, &scale) in positions.iter().zip(scales) {
        let size = x.dim(position);
        let is_positive = n.size(scale.greater(0.0));
        n.require(is_positive.at_least(1), || "the scales must be positive".into())?;
        let count = fraction(scale).map_or_else(|| n.size(scale * size), |(p, q)| size * p / q);
        axes.push(Axis { position, size, count, scale, ratio: None, crop: None });
    }
    Ok(axes)
}

/// An image of any size that is brought to a fixed one is usually larger. Code for that enlarges well enough, while
/// code that expects a small image would copy and transpose all of a large one.
fn expect_to_shrink(size: Dim, count: Dim) {
    if let Some(count) = count.constant().filter(|_| size.estimate() > 1) {
        size.expect_above(count);
    }
}

fn by_sizes(n: &mut OnnxNode, x: Tensor, positions: &[usize], counts: &[Dim], policy: &str) -> Result<Vec<Axis>> {
    if counts.len() != positions.len() {
        return Err(format!("{} axes are resized, but there are {} sizes", positions.len(), counts.len()));
    }
    require_sizes(n, counts)?;
    let mut axes = Vec::new();
    for (&position, &count) in positions.iter().zip(counts) {
        let size = x.dim(position);
        n.require(size.at_least(1).or(count.equals(0)).larger(size.at_least(count)), || EMPTY.into())?;
        expect_to_shrink(size, count);
        let factor = if size.equals(count).is(1) { Some(1.into()) } else { count.exact_quotient(size) };
        let scale = factor.map_or_else(|| single(count) / single(size), single);
        axes.push(Axis {
            position,
            size,
            count: if factor == Some(1.into()) { size } else { count },
            scale,
            ratio: Some((count.larger(1), size.larger(1))),
            crop: None,
        });
    }
    Ok(if policy == "stretch" { axes } else { with_common_scale(n, axes, policy == "not_larger") })
}

/// All axes with the least or the greatest of their scales.
fn with_common_scale(n: &mut OnnxNode, axes: Vec<Axis>, takes_least: bool) -> Vec<Axis> {
    let ratios = axes.iter().map(|axis| (Expr::index(axis.count), Expr::index(axis.size.larger(1))));
    let common = ratios.reduce(|(p, q), (r, s)| {
        let takes_first = if takes_least { (p * s).less(r * q) } else { (r * q).less(p * s) };
        (takes_first.select(p, r), takes_first.select(q, s))
    });
    let Some((p, q)) = common.map(|(p, q)| (n.size(p), n.size(q).larger(1))) else { return axes };
    let scale = single(p) / single(q);
    let ratio = Some((p.larger(1), q));
    let count = |size: Dim| (Expr::index(p) * size * 2 + q) / (q * 2);
    axes.into_iter().map(|axis| Axis { count: n.size(count(axis.size)), scale, ratio, ..axis }).collect()
}

fn resize(n: &mut OnnxNode) -> Result<Outputs> {
    if n.opset() < 11 {
        return upsample(n);
    }
    let x = n.input(0)?;
    let a = n.float("cubic_coeff_a", -0.75)?;
    let method = Method {
        filter: match n.choice("mode", &["nearest", "linear", "cubic"])? {
            "nearest" => None,
            "linear" => Some(Filter::Linear),
            _ => Some(Filter::Cubic(a)),
        },
        transform: n.choice("coordinate_transformation_mode", TRANSFORMS)?,
        rounding: n.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?,
        antialias: n.flag("antialias", false)?,
        excludes_outside: n.flag("exclude_outside", false)?,
        extrapolation: n.float("extrapolation_value", 0.0)?,
    };
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let positions = n.ints("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| axes_of(axes, x.rank()))?;
    let mut axes = match (listed(n, 2)?, n.dims("sizes", 3)?.filter(|sizes| !sizes.is_empty())) {
        (Some(scales), None) => by_scales(n, x, &positions, &scales)?,
        (None, Some(sizes)) => by_sizes(n, x, &positions, &sizes, policy)?,
        _ => return Err("exactly one of scales and sizes must be given".into()),
    };
    if method.transform == "tf_crop_and_resize" {
        let roi = listed(n, 1)?
            .filter(|roi| roi.len() == 2 * axes.len())
            .ok_or("roi must have a start and an end per axis")?;
        axes.iter_mut().enumerate().for_each(|(at, axis)| axis.crop = Some((roi[at], roi[positions.len() + at])));
    }
    resample(n, x, axes, &method)
}

/// Also Resize in opset 10. Nearest rounds down when enlarging and up when shrinking.
fn upsample(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let filter = (n.choice("mode", &["nearest", "linear", "bilinear"])? != "nearest").then_some(Filter::Linear);
    let attribute =
        n.floats("scales")?.map(|scales| scales.iter().map(|&scale| Expr::float(DType::F32, scale.into())).collect());
    let scales = attribute.or(listed(n, 1)?).ok_or("the scales are missing")?;
    let axes = by_scales(n, x, &Vec::from_iter(0..x.rank()), &scales)?;
    let method = Method {
        filter,
        transform: "asymmetric",
        rounding: "legacy",
        antialias: false,
        excludes_outside: false,
        extrapolation: 0.0,
    };
    resample(n, x, axes, &method)
}
