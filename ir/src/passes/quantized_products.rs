//! Sums products of dequantized operands in integers, and applies their scales afterwards.
//!
//! ```text
//! a'[i, k] = f32(a[i, k] - p) * s                a'[i, k] = i16(a[i, k] - p)
//! b'[k, j] = f32(b[k, j] - q[j]) * t[j]     →    b'[k, j] = i16(b[k, j] - q[j])
//! y[i, j] = sum(k: a'[i, k] * b'[k, j])          y[i, j] = f32(sum(k: i32(a'[i, k]) * i32(b'[k, j]))) * (s * t[j])
//! ```
//!
//! The integers must be differences of bytes, the sum too short to overflow, and no scale may vary along
//! it. An operand may be padded with zeros. This runs before fusion, which drops the forms that go unused.

use super::rewriter::{Output, Replacement, rewrite_maps};
use crate::{Binary, DType, Dim, Expr, Node, Operand, Tensor, Var, graph::Graph};
use rustc_hash::FxHashMap;

/// The largest magnitude of a difference of two bytes.
const WIDEST: i64 = 255;
/// The most products of such differences whose sum surely fits in an `i32`.
const DEEPEST: i64 = i32::MAX as i64 / (WIDEST * WIDEST);

/// A float that is an `i16` times a scale.
#[derive(Clone, Copy)]
struct Dequantized {
    integer: Expr,
    scale: Expr,
}

/// The elements of each map that is dequantized, in the map's own axes.
type Forms = FxHashMap<Tensor, Dequantized>;

pub fn quantized_products(graph: &Graph) -> Graph {
    if !graph.has_formula(|body| Dequantized::new(body).is_some()) {
        return graph.clone();
    }
    let mut forms = Forms::default();
    rewrite_maps(graph, |old, body, output| {
        let axes = old.axes();
        if old.is_pinned() {
            return output.keep(old, body);
        }
        let form = Dequantized::new(body).or_else(|| Dequantized::padded(body, &forms));
        let body = in_integers(body, &axes, &forms, output).unwrap_or(body);
        let new = output.map(&axes, body);
        if let Some(Dequantized { integer, scale }) = form {
            forms.insert(new, Dequantized { integer: as_map(integer, &axes, output), scale });
        }
        Replacement::same_layout(new)
    })
}

/// Makes `value` a map over `axes`, and gives its element.
fn as_map(value: Expr, axes: &[Var], output: &mut Output) -> Expr {
    output.map(axes, value).at(&Vec::from_iter(axes.iter().map(|&axis| Dim::from(axis))))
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

impl Dequantized {
    /// `value`, if it converts a small integer to a float and perhaps scales it.
    fn new(value: Expr) -> Option<Self> {
        let (converted, scale) = match value.node() {
            _ if !value.dtype().is_float() => return None,
            Node::Binary(Binary::Mul, converted, scale) => (converted, scale),
            _ => (value, 1.like(value)),
        };
        let Node::Cast(integer) = converted.node() else { return None };
        let (low, high) = range(integer)?;
        (low.abs().max(high.abs()) <= WIDEST.into()).then(|| Self { integer: integer.cast(DType::I16), scale })
    }

    /// `value`, if it is an element of a dequantized map.
    fn loaded(value: Expr, forms: &Forms) -> Option<Self> {
        let Node::Load(source, index) = value.node() else { return None };
        let Self { integer, scale } = forms.get(&source)?;
        let place: Vec<(Var, Dim)> = source.axes().into_iter().zip(index).collect();
        Some(Self { integer: integer.substitute(&place), scale: scale.substitute(&place) })
    }

    /// `value`, if it surrounds a dequantized map with zeros. The scale must exist in the padding too.
    fn padded(value: Expr, forms: &Forms) -> Option<Self> {
        let Node::Guard(holds, inside, fill) = value.node() else { return None };
        let Self { integer, scale } = Self::loaded(inside, forms)?;
        let is_uniform = !scale.vars().iter().any(Var::is_index);
        (is_uniform && fill.as_constant() == Some(0)).then(|| Self { integer: Expr::guard(holds, integer, 0), scale })
    }
}

fn in_integers(formula: Expr, axes: &[Var], forms: &Forms, output: &mut Output) -> Option<Expr> {
    let Node::Reduce(Binary::Add, depth, product) = formula.node() else { return None };
    let Node::Binary(Binary::Mul, a, b) = product.node() else { return None };
    let a = Dequantized::loaded(a, forms)?;
    let b = Dequantized::loaded(b, forms)?;
    let scale = a.scale * b.scale;
    let terms = Dim::product(&Vec::from_iter(depth.iter().map(|var| var.extent())));
    if !terms.never_exceeds(DEEPEST) || depth.iter().any(|&var| scale.uses(var)) {
        return None;
    }
    let sum = (a.integer.cast(DType::I32) * b.integer.cast(DType::I32)).reduced(Binary::Add, depth);
    let scaled_axes: Vec<Var> = axes.iter().copied().filter(|&axis| scale.uses(axis)).collect();
    let sum = as_map(sum, axes, output);
    let scale = as_map(scale, &scaled_axes, output);
    Some(sum.cast(scale.dtype()) * scale)
}
