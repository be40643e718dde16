//! Takes the zero points out of integer contractions, so that their operands stay bytes.
//!
//! ```text
//! a'[i, k] = i16(a[i, k] - p)
//! b'[k, j] = i16(b[k, j] - q[j])        →   y[i, j] = contract(k: a[i, k] * b[k, j]) - q[j] * rows[i] - p * columns[j]
//! y[i, j] = contract(k: a'[i, k] * b'[k, j])     rows[i] = sum(k: a[i, k])      columns[j] = sum(k: b[k, j] - q[j])
//! ```
//!
//! Both sides are equal modulo 2³². Bytes get the signedness that the machine's dot instruction wants by a flip
//! of their top bit, which moves their zero point by 128, and padding becomes the zero point. A machine
//! that multiplies pairs keeps 16 bits for all but weights.
//!
//! A zero point must not vary along the sum. This runs before fusion, which drops the forms that go unused.

use super::rewriter::{Output, rewrite_maps};
use crate::{
    Binary, Contraction, DType, Expr, Machine, Node, Tensor, Var,
    analysis::dot::{is_nibble, is_within_limit, unflipped},
    graph::Graph,
};
use rustc_hash::FxHashMap;

/// `code − zero`, where `zero` is an `i32` that the type of `code` can hold.
#[derive(Clone, Copy)]
struct Offset {
    code: Expr,
    zero: Expr,
}

/// For each `i16` map that is a difference of bytes, its elements as signed and as unsigned codes.
type Forms = FxHashMap<(Tensor, DType), Offset>;

pub fn byte_products(graph: &Graph, machine: &Machine) -> Graph {
    let mut forms = Forms::default();
    rewrite_maps(graph, |old, body, output| {
        let body = without_zero_points(body, &old.axes(), machine, &forms, output).unwrap_or(body);
        let body = with_bytes_by_codes(body, &old.axes(), machine, &forms, output);
        let new = output.redefine(old, body);
        for dtype in [DType::I8, DType::U8] {
            if let Some(Offset { code, zero }) = Offset::of(body, dtype, &forms).filter(|_| !old.is_buffer()) {
                forms.insert((new.tensor, dtype), Offset { code: output.mapped(&old.axes(), code), zero });
            }
        }
        new
    })
}

/// The indices and the two `i16` factors of an integer sum of products.
fn factors(formula: Expr) -> Option<(Vec<Var>, [Expr; 2])> {
    let Node::Contraction(Contraction { depth, factors, .. }) = formula.node() else { return None };
    let factors = factors.map(Expr::without_cast);
    (formula.dtype() == DType::I32 && factors.iter().all(|factor| factor.dtype() == DType::I16))
        .then_some((depth, factors))
}

/// The contraction that `expr` is, if it multiplies an `i16` by a code of a block of weights.
fn block_product(expr: Expr) -> Option<Contraction> {
    let Node::Contraction(contraction) = expr.node() else { return None };
    let [factor, weight] = contraction.factors;
    let is_code = is_nibble(weight) || unflipped(weight.without_cast()).is_some();
    (factor.without_cast().dtype() == DType::I16 && is_code).then_some(contraction)
}

/// `formula`, with signed bytes beside the codes of blocks wherever an instruction for quads takes them. Narrow codes
/// serve as either operand. Those of 8 bits become unsigned if one operand must be.
fn with_bytes_by_codes(formula: Expr, axes: &[Var], machine: &Machine, forms: &Forms, output: &mut Output) -> Expr {
    formula.rewrite(&mut |expr| {
        let Contraction { depth, factors: [factor, weight], .. } = block_product(expr)?;
        let unsigned = unflipped(weight.without_cast());
        let dot =
            machine.integer_dot(|dot| dot.operands[1] == DType::I8 && (unsigned.is_none() || dot.limit.is_none()))?;
        let bytes =
            Offset::of(factor.without_cast(), DType::I8, forms).filter(|it| it.zero.as_constant() == Some(0))?;
        let bytes = bytes.code.cast(DType::I32);
        let Some(unsigned) = unsigned.filter(|_| dot.operands[0] == DType::U8) else {
            return Some(Contraction::new(depth, [bytes, weight]).into());
        };
        let offset = bytes.reduced(Binary::Add, depth.clone()) * -128;
        let mut used = Vec::from_iter(offset.vars().iter().filter(|var| var.is_index()));
        used.sort_by_key(|var| axes.iter().position(|axis| axis == var).unwrap_or(axes.len()));
        let offset = output.map(&used, offset).element(&used);
        Some(Expr::from(Contraction::new(depth, [bytes, unsigned.cast(DType::I32)])) + offset)
    })
}

impl Offset {
    /// The `i16` formula `value`, with a code of `dtype`.
    fn of(value: Expr, dtype: DType, forms: &Forms) -> Option<Self> {
        match value.node() {
            _ if value.dtype() != DType::I16 => None,
            Node::Load(source, index) => {
                let Self { code, zero } = forms.get(&(source, dtype))?;
                let place = source.axes_at(&index);
                Some(Self { code: code.substitute(&place), zero: zero.substitute(&place) })
            }
            Node::Guard(holds, inside, fill) if fill.as_constant() == Some(0) => {
                let Self { code, zero } = Self::of(inside, dtype, forms)?;
                let is_uniform = !zero.vars().iter().any(Var::is_index);
                is_uniform.then(|| Self { code: Expr::guard(holds, code, zero.cast(dtype)), zero })
            }
            Node::Cast(wide) => Some(Self::of_difference(wide)?.converted(dtype)),
            _ => None,
        }
    }

    fn of_difference(value: Expr) -> Option<Self> {
        let (code, zero) = match value.node() {
            Node::Binary(Binary::Sub, code, zero) if value.dtype() == DType::I32 => (code.without_cast(), zero),
            _ => (value, Expr::int(DType::I32, 0)),
        };
        let fits = match zero.as_dim() {
            Some(known) => known.range().lies_in(code.dtype().range()),
            None => zero.without_cast().dtype() == code.dtype(),
        };
        (matches!(code.dtype(), DType::I8 | DType::U8) && fits).then_some(Self { code, zero })
    }

    fn converted(self, dtype: DType) -> Self {
        let shift = (dtype.range().low - self.code.dtype().range().low) as i64;
        Self { code: (self.code.cast(DType::I32) + shift).cast(dtype), zero: self.zero + shift }
    }
}

fn without_zero_points(
    formula: Expr,
    axes: &[Var],
    machine: &Machine,
    forms: &Forms,
    output: &mut Output,
) -> Option<Expr> {
    let (depth, mut factors) = factors(formula)?;
    // The second operand of every instruction is signed, as weights usually are.
    factors.sort_by_key(|factor| factor.is_constant());
    let weights = Offset::of(factors[1], DType::I8, forms).map_or(factors[1], |weights| weights.code);
    let [left, right] = machine.integer_dot(|dot| is_within_limit(dot, weights))?.operands;
    let dtypes = [left, if factors[1].is_constant() { DType::I8 } else { right }];
    let [a, b] = [0, 1].map(|side| {
        let value = factors[side];
        let other = factors[1 - side];
        let offset = Offset::of(value, dtypes[side], forms).filter(|offset| {
            let zero = offset.zero;
            zero.as_constant() == Some(0) || (depth.iter().all(|&var| !zero.uses(var)) && is_cheap_to_sum(other, axes))
        });
        offset.unwrap_or(Offset { code: value, zero: Expr::int(DType::I32, 0) })
    });
    let sum = |term: Expr| term.reduced(Binary::Add, depth.clone());
    let a_code = a.code.cast(DType::I32);
    let b_code = b.code.cast(DType::I32);
    let mut result = Expr::from(Contraction::new(depth.clone(), [a_code, b_code]));
    let mut as_map = |value: Expr| output.mapped(&value.used(axes), value);
    for (zero, term) in [(a.zero, b_code - b.zero), (b.zero, a_code)] {
        if zero.as_constant() != Some(0) {
            let correction = -zero * as_map(sum(term));
            result = result + if correction.is_constant() { as_map(correction) } else { correction };
        }
    }
    Some(result)
}

/// Whether summing `factor` alone takes far less than the product, which it does not in a grouped convolution.
fn is_cheap_to_sum(factor: Expr, axes: &[Var]) -> bool {
    factor.is_constant() || axes.iter().any(|&axis| !factor.uses(axis) && !axis.extent().is(1))
}
