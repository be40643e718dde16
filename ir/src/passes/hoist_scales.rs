//! Takes the scales of a contraction's factors out of its sum. Factors that were dequantized are summed as integers.
//!
//! ```text
//! a'[i, k] = f32(a[i, k] - p) * s               a'[i, k] = i16(a[i, k] - p)
//! b'[k, j] = f32(b[k, j] - q[j]) * t[j]    →    b'[k, j] = i16(b[k, j] - q[j])
//! y[i, j] = contract(k: a' * b')                y[i, j] = f32(contract(k: i32(a') * i32(b'))) * (s * t[j])
//! ```
//!
//! No scale may vary along the sum, and a factor may be padded with zeros. Integers must be differences of bytes, in a
//! sum too short to overflow. Floats, such as the queries and the keys of attention, need a scale that hardly changes
//! the sum's range. This runs before fusion, which drops the forms that go unused.

use super::rewriter::{Output, rewrite_maps};
use crate::{Binary, Contraction, DType, Expr, Node, Operand, Tensor, Var, graph::Graph};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

const MILD_SCALES: RangeInclusive<f32> = 1.0 / 64.0..=64.0;
/// The largest magnitude of a difference of two bytes.
const WIDEST: i64 = 255;
/// The most products of such differences whose sum surely fits in an `i32`.
const DEEPEST: i64 = i32::MAX as i64 / (WIDEST * WIDEST);

/// A float that is a scale times either an `i16` or another float.
#[derive(Clone, Copy)]
struct Scaled {
    core: Expr,
    scale: Expr,
}

/// The elements of each map that is scaled, in the map's own axes.
type Forms = FxHashMap<Tensor, Scaled>;

pub fn hoist_scales(graph: &Graph) -> Graph {
    let mut forms = Forms::default();
    rewrite_maps(graph, |old, body, output| {
        let axes = old.axes();
        let form = Scaled::new(body).or_else(|| Scaled::padded(body, &forms)).filter(|_| !old.is_buffer());
        let body = with_scales_outside(body, &axes, &forms, output).unwrap_or(body);
        let new = output.redefine(old, body);
        if let Some(Scaled { core, scale }) = form {
            let is_load = matches!(core.node(), Node::Load(..));
            forms.insert(new.tensor, Scaled { core: if is_load { core } else { output.mapped(&axes, core) }, scale });
        }
        new
    })
}

/// The least and the greatest value of `integer`, if it is made of bytes and constants by subtraction.
fn range(integer: Expr) -> Option<(i128, i128)> {
    let dtype = integer.dtype();
    match integer.node() {
        _ if dtype.is_float() => None,
        Node::Const(bits) => Some(((bits as i64).into(), (bits as i64).into())),
        _ if dtype.bits() == 8 => Some((dtype.range().low, dtype.range().high)),
        Node::Cast(inner) if dtype == DType::I32 => range(inner),
        Node::Binary(Binary::Sub, a, b) if dtype == DType::I32 => {
            range(a).zip(range(b)).map(|(a, b)| (a.0 - b.1, a.1 - b.0))
        }
        _ => None,
    }
}

impl Scaled {
    /// `value`, if it is a small integer that is converted and perhaps scaled, or a load times a mild constant.
    fn new(value: Expr) -> Option<Self> {
        let (core, scale) = match value.node() {
            _ if !value.dtype().is_float() => return None,
            Node::Binary(Binary::Mul, scale, core) if scale.as_constant().is_some() => (core, scale),
            Node::Binary(Binary::Mul, core, scale) => (core, scale),
            _ => (value, 1.like(value)),
        };
        match core.node() {
            Node::Cast(integer) => {
                let (low, high) = range(integer)?;
                (low.abs().max(high.abs()) <= WIDEST.into()).then(|| Self { core: integer.cast(DType::I16), scale })
            }
            Node::Load(..) if core != value && core.dtype() == DType::F32 => {
                let magnitude = f32::from_bits(scale.as_constant()? as u32).abs();
                MILD_SCALES.contains(&magnitude).then_some(Self { core, scale })
            }
            _ => None,
        }
    }

    /// `value`, if it is an element of a scaled map.
    fn loaded(value: Expr, forms: &Forms) -> Option<Self> {
        let Node::Load(source, index) = value.node() else { return None };
        let Self { core, scale } = forms.get(&source)?;
        let place = source.axes_at(&index);
        Some(Self { core: core.substitute(&place), scale: scale.substitute(&place) })
    }

    /// `value`, if it surrounds a scaled map with zeros. The scale must exist in the padding too.
    fn padded(value: Expr, forms: &Forms) -> Option<Self> {
        let Node::Guard(holds, inside, fill) = value.node() else { return None };
        let Self { core, scale } = Self::loaded(inside, forms)?;
        let is_uniform = !scale.vars().iter().any(Var::is_index);
        (is_uniform && fill.as_constant() == Some(0)).then(|| Self { core: Expr::guard(holds, core, 0), scale })
    }
}

fn with_scales_outside(formula: Expr, axes: &[Var], forms: &Forms, output: &mut Output) -> Option<Expr> {
    let Node::Contraction(Contraction { depth, factors, .. }) = formula.node() else { return None };
    let mut parts = factors.map(|factor| Scaled::loaded(factor, forms));
    let terms = Var::joint_extent(&depth);
    let is_integer = |part: &Option<Scaled>| part.is_some_and(|part| part.core.dtype() == DType::I16);
    let dtype = if parts.iter().all(is_integer) && terms.never_exceeds(DEEPEST) { DType::I32 } else { formula.dtype() };
    // Weights are cheap to read, and their other factor is scaled where it is computed.
    let has_weights = factors.iter().any(|factor| factor.is_constant());
    if dtype.is_float() {
        parts = parts.map(|part| part.filter(|part| part.core.dtype() == dtype && !has_weights));
    }
    let scale = parts.iter().flatten().map(|part| part.scale).reduce(|a, b| a * b)?;
    if depth.iter().any(|&var| scale.uses(var)) {
        return None;
    }
    let cores = [0, 1].map(|side| parts[side].map_or(factors[side], |part| part.core.cast(dtype)));
    let sum = output.mapped(axes, Contraction::new(depth, cores).into());
    Some(sum.cast(scale.dtype()) * output.mapped(&scale.used(axes), scale))
}
