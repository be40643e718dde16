//! Shortens the way from a quantized layer's sums to the next layer's codes.
//!
//! ```text
//! y[i, j] = u8(quantize((f32(sum) * s[j] + b[j]) / t, 7, 0, 255))
//! z[i, j] = i8(y[i, j] - 128)
//!   →   z[i, j] = i8(bits(clamp(f32(sum) * s'[j] + b'[j], -7, 248) + (1.5 × 2²³ - 122)) + 1)
//! ```
//!
//! Three things happen, after fusion has put each of these chains in one formula:
//!
//! - The output's scale is folded into the other scales, as every runtime's integer kernels have it. That moves the
//!   last bit before rounding, so it is done only after a sum, and not to a QuantizeLinear of floats.
//! - A bias that is a whole number of the sum's steps, as quantizers make it, becomes the start of that sum.
//! - A float is rounded by an addition that leaves the code in its low bits, with no conversion. If it surely fits
//!   16 bits and the machine saturates as it narrows, that does the clamping too.

use super::rewriter::{Output, rewrite_maps};
use crate::{
    Binary, Composite, DType, Expr, Machine, Node, Operand, Tensor, Var,
    analysis::interval::{interval, magnitude},
    graph::Graph,
    scalar,
};

/// Around this number, floats lie one apart. It is even, and the low 16 of its bits are 0.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// No code, zero point or difference of them is larger.
const LARGEST_CODE: f64 = (1 << 17) as f64;
/// Steps of up to this many, plus a byte's zero point, fit an `i16`.
const MOST_UNCLAMPED_STEPS: f64 = 32000.0;
/// The relative error of a few roundings of `f32`, within which a bias counts as whole.
const BIAS_TOLERANCE: f64 = 4.0 * f32::EPSILON as f64;

/// An integer from `low` to `high`, which is `source + offset`.
#[derive(Clone, Copy)]
struct Code {
    source: Source,
    offset: i64,
    low: i64,
    high: i64,
}

#[derive(Clone, Copy)]
enum Source {
    Loaded(Expr),
    /// The nearest integer to `steps` within the code's range, or for NaN `fallback`.
    Rounded {
        steps: Expr,
        fallback: i64,
    },
    /// Likewise for that integer plus a `zero` point that is loaded, or 0 for NaN.
    Shifted {
        steps: Expr,
        zero: Expr,
    },
}

/// `bias + Σ integer × scale`, with constant scales and bias.
struct Affine {
    terms: Vec<(Expr, Expr)>,
    bias: Expr,
}

/// `total`, clamped to `limits`.
struct Scaled {
    total: Expr,
    limits: [f64; 2],
}

pub fn requantize(graph: &Graph, machine: &Machine) -> Graph {
    let is_code = |expr: Expr| Code::of(expr).is_some_and(|code| !matches!(code.source, Source::Loaded(_)));
    if !graph.has_map(|_, body| body.nodes().into_iter().any(is_code)) {
        return graph.clone();
    }
    rewrite_maps(graph, |old, body, output| {
        let code = Code::of(body).filter(|_| machine.narrows_integers());
        let short = code.and_then(|code| code.saturated(body.dtype(), output));
        let short = short.unwrap_or_else(|| shortened(body, output));
        output.keep(old, short)
    })
}

/// The load and the offset, if `formula` is a narrow integer that only shifts a loaded one.
pub(super) fn shifted_code(formula: Expr) -> Option<(Expr, i64)> {
    let Code { source: Source::Loaded(load), offset, .. } = Code::of(formula)? else { return None };
    is_narrow(formula.dtype()).then_some((load, offset))
}

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::U16)
}

fn shortened(formula: Expr, output: &mut Output) -> Expr {
    formula.rewrite(&mut |expr| match expr.node() {
        Node::Cast(integer) if expr.dtype() == DType::F32 => Some(Code::of(integer)?.as_float(output)),
        _ => Some(Code::of(expr)?.as_integer(expr.dtype(), output)),
    })
}

fn number(expr: Expr) -> Option<f64> {
    Some(scalar::to_f64(expr.dtype(), expr.as_constant()?)).filter(|value| !value.is_nan())
}

fn small_integer(expr: Expr) -> Option<i64> {
    number(expr).filter(|value| value.fract() == 0.0 && value.abs() <= LARGEST_CODE).map(|value| value as i64)
}

impl Code {
    fn of(value: Expr) -> Option<Self> {
        let range = value.dtype().range();
        let code = match value.node() {
            _ if !is_narrow(value.dtype()) && value.dtype() != DType::I32 => return None,
            Node::Load(..) if is_narrow(value.dtype()) => {
                Self { source: Source::Loaded(value), offset: 0, low: range.low as i64, high: range.high as i64 }
            }
            Node::Composite(..) => Self::of_quantized(value.as_composite(Composite::Quantize)?)?,
            Node::Cast(integer) => Self::of(integer)?,
            Node::Binary(Binary::Add, code, offset) => Self::of(code)?.plus(small_integer(offset)?),
            Node::Binary(Binary::Sub, code, offset) => Self::of(code)?.plus(-small_integer(offset)?),
            _ => return None,
        };
        let is_small = code.low.abs().max(code.high.abs()) as f64 <= LARGEST_CODE;
        (is_small && range.low <= code.low.into() && range.high >= code.high.into()).then_some(code)
    }

    fn of_quantized([steps, zero, low, high]: [Expr; 4]) -> Option<Self> {
        let low = small_integer(low).filter(|&low| low <= 0)?;
        let high = small_integer(high).filter(|&high| high >= 0)?;
        if let Node::Cast(zero) = zero.node() {
            let source = Source::Shifted { steps, zero };
            return is_narrow(zero.dtype()).then_some(Self { source, offset: 0, low, high });
        }
        let offset = small_integer(zero)?;
        Some(Self { source: Source::Rounded { steps, fallback: -offset }, offset, low, high })
    }

    fn plus(self, amount: i64) -> Self {
        Self { source: self.source, offset: self.offset + amount, low: self.low + amount, high: self.high + amount }
    }

    fn as_integer(self, dtype: DType, output: &mut Output) -> Expr {
        let high_bits = if is_narrow(dtype) { 0 } else { i64::from(ROUNDER.to_bits()) };
        let word = match self.source {
            Source::Loaded(load) => load.cast(DType::I32) + self.offset,
            Source::Rounded { steps, fallback } => self.in_low_bits(self.clamped(steps, fallback, output), -high_bits),
            Source::Shifted { steps, zero } => {
                let steps = shortened(steps, output);
                let limit = |code: i64| code.like(steps) - zero.cast(DType::F32);
                let clamped = steps.clamp(limit(self.low - self.offset), limit(self.high - self.offset));
                let rounded = steps.equals(steps).select(clamped, limit(0)) + f64::from(ROUNDER);
                rounded.bitcast(DType::I32) + (zero.cast(DType::I32) + (self.offset - high_bits))
            }
        };
        word.cast(dtype)
    }

    /// An `i32` whose low 16 bits are the nearest integer to `steps`, plus the offset. `more` is added to all of it.
    fn in_low_bits(self, steps: Expr, more: i64) -> Expr {
        // An odd number would send ties the other way.
        let odd = self.offset & 1;
        (steps + (f64::from(ROUNDER) + (self.offset - odd) as f64)).bitcast(DType::I32) + (odd + more)
    }

    /// The code as a byte that is clamped from 16 bits, if it fills that type and its steps surely fit those.
    fn saturated(self, dtype: DType, output: &mut Output) -> Option<Expr> {
        let Source::Rounded { steps, .. } = self.source else { return None };
        let limits = self.limits();
        let Scaled { total, limits: kept } = Scaled::of(steps, limits, output)?;
        let fills_byte = dtype.bytes() == 1 && self.high - self.low == 255 && self.offset.abs() <= 255;
        (fills_byte && kept == limits && magnitude(total) <= MOST_UNCLAMPED_STEPS).then(|| {
            let word = self.in_low_bits(total, 0);
            Composite::Saturate.of(&[word, self.low.like(word), self.high.like(word)]).cast(dtype)
        })
    }

    /// The range of the source.
    fn limits(self) -> [f64; 2] {
        [self.low, self.high].map(|code| (code - self.offset) as f64)
    }

    fn as_float(self, output: &mut Output) -> Expr {
        let Source::Rounded { steps, fallback } = self.source else {
            return self.as_integer(DType::I32, output).cast(DType::F32);
        };
        self.clamped(steps, fallback, output) + f64::from(ROUNDER) - (f64::from(ROUNDER) - self.offset as f64)
    }

    /// `steps`, within the range of the source.
    fn clamped(self, steps: Expr, fallback: i64, output: &mut Output) -> Expr {
        if let Some(Scaled { total, limits: [low, high] }) = Scaled::of(steps, self.limits(), output) {
            return total.clamp(low, high);
        }
        let [low, high] = self.limits();
        let steps = shortened(steps, output);
        let is_scaled_integer = Affine::of(steps).is_some();
        let clamped = steps.clamp(low, high);
        if is_scaled_integer { clamped } else { steps.equals(steps).select(clamped, fallback) }
    }
}

impl Scaled {
    /// `steps` within `limits`, if it divides a sum of scaled integers, perhaps after a Relu or a Clip.
    fn of(steps: Expr, limits: [f64; 2], output: &mut Output) -> Option<Self> {
        let Node::Binary(Binary::Div, real, scale) = steps.node() else { return None };
        let scale = number(scale).filter(|&scale| scale > 0.0 && (scale as f32).is_normal())?;
        Self::of_quotient(real, scale, limits, output)
    }

    fn of_quotient(real: Expr, scale: f64, [low, high]: [f64; 2], output: &mut Output) -> Option<Self> {
        if let Node::Binary(op @ (Binary::Min | Binary::Max), inner, limit) = real.node() {
            let limit = (number(limit)? / scale).clamp(low, high);
            let limits = if op == Binary::Max { [limit, high] } else { [low, limit] };
            return Self::of_quotient(inner, scale, limits, output);
        }
        let sum = Affine::of(real).filter(|sum| sum.terms.len() > 1 || follows_sum(real))?;
        let Affine { terms, bias } = sum.with_bias_in_sum(output).unwrap_or(sum);
        let mut total = folded(bias / scale, output);
        for (integer, factor) in terms {
            let integer = shortened(integer, output);
            let factor = folded(factor / scale, output);
            total = if number(total) == Some(0.0) { integer * factor } else { integer.mul_add(factor, total) };
        }
        Some(Self { total, limits: [low, high] })
    }
}

/// Whether `value` holds a sum, or loads one of integers that fusion has left in a map of its own.
fn follows_sum(value: Expr) -> bool {
    let is_sum = |source: Tensor| source.dtype() == DType::I32 && source.body().is_some_and(Expr::has_reduction);
    value.has_reduction() || value.sources().any(is_sum)
}

/// `constant` as a load of what is computed at compile time, unless that would take more room than its parts.
fn folded(constant: Expr, output: &mut Output) -> Expr {
    let vars: Vec<Var> = constant.vars().iter().collect();
    let count: f64 = vars.iter().map(|var| var.extent().estimate() as f64).product();
    let is_fixed = vars.iter().all(|var| var.is_index() && var.extent().constant().is_some());
    if !is_fixed || !constant.loads().iter().any(|(source, _)| source.estimated_count() >= count) {
        return constant;
    }
    output.folded(&vars, constant)
}

impl Affine {
    /// The same without a bias, if that is a whole number of the steps of its one sum, which cannot then overflow.
    fn with_bias_in_sum(&self, output: &mut Output) -> Option<Self> {
        let [(converted, factor)] = self.terms[..] else { return None };
        let sum = Some(converted.without_cast()).filter(|sum| sum.dtype() == DType::I32 && sum.has_reduction())?;
        let steps = (self.bias / factor).round();
        let excess = (self.bias - steps * factor).abs() - self.bias.abs() * BIAS_TOLERANCE;
        let is_whole = interval(folded(excess, output)).is_some_and(|excess| excess.high <= 0.0);
        if !is_whole || magnitude(sum) + magnitude(folded(steps, output)) >= f64::from(i32::MAX) {
            return None;
        }
        let (products, start) = match sum.node() {
            Node::Binary(Binary::Add, products, start) if start.is_constant() => (products, start),
            _ => (sum, 0.like(sum)),
        };
        let started = products + folded(start + steps.cast(DType::I32), output);
        Some(Self { terms: vec![(started.cast(converted.dtype()), factor)], bias: 0.like(factor) })
    }

    fn of(value: Expr) -> Option<Self> {
        let zero = 0.like(value);
        match value.node() {
            Node::Const(_) | Node::Load(..) if value.is_constant() => Some(Self { terms: Vec::new(), bias: value }),
            Node::Cast(integer) if integer.dtype().is_integer() => Some(match Code::of(integer) {
                Some(Code { source: Source::Loaded(load), offset, .. }) => {
                    Self { terms: vec![(load.cast(value.dtype()), 1.like(value))], bias: offset.like(value) }
                }
                _ => Self { terms: vec![(value, 1.like(value))], bias: zero },
            }),
            Node::Binary(Binary::Add, a, b) => {
                let a = Self::of(a)?;
                let b = Self::of(b)?;
                let bias = if a.bias == zero { b.bias } else { a.bias + b.bias };
                Some(Self { terms: [a.terms, b.terms].concat(), bias })
            }
            Node::Binary(Binary::Mul, scaled, scale) => {
                let scale = Self::of(scale).filter(|scale| scale.terms.is_empty())?.bias;
                let Self { terms, bias } = Self::of(scaled)?;
                let terms = terms.into_iter().map(|(integer, factor)| (integer, factor * scale)).collect();
                Some(Self { terms, bias: if bias == zero { zero } else { bias * scale } })
            }
            _ => None,
        }
    }
}
