//! The values that a formula can have, from its types and its constants.

use crate::{Binary, DType, Definition, Expr, Node, Tensor, scalar};
use rustc_hash::FxHashMap;

/// How many stored tensors deep the formulas of integers are followed.
const MOST_DEPTH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// `None` if `formula` may be NaN, or is a float of which nothing is known.
pub fn interval(formula: Expr) -> Option<Interval> {
    Analysis::default().of(formula)
}

/// The largest magnitude that `formula` can have.
pub fn magnitude(formula: Expr) -> f64 {
    interval(formula).map_or(f64::INFINITY, |values| values.high.max(-values.low))
}

impl Interval {
    const NUMBERS: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    fn around(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = values.into_iter();
        let first = values.next().filter(|first| !first.is_nan())?;
        values.try_fold(Self { low: first, high: first }, |Self { low, high }, value| {
            (!value.is_nan()).then_some(Self { low: low.min(value), high: high.max(value) })
        })
    }

    fn of_type(dtype: DType) -> Option<Self> {
        dtype.is_integer().then(|| Self { low: dtype.range().low as f64, high: dtype.range().high as f64 })
    }

    /// For an operation that is monotonic in each operand. An infinity could make it NaN.
    fn combined(self, other: Self, op: fn(f64, f64) -> f64) -> Option<Self> {
        let ends = [self.low, self.high, other.low, other.high];
        let corners = [(0, 2), (0, 3), (1, 2), (1, 3)].map(|(a, b)| op(ends[a], ends[b]));
        Self::around(corners).filter(|_| ends.iter().all(|end| end.is_finite()))
    }

    /// These exact values, once they are rounded or wrapped to `dtype`.
    fn held_in(self, dtype: DType) -> Option<Self> {
        match Self::of_type(dtype) {
            None if dtype == DType::F32 => Self::around([self.low, self.high].map(|end| f64::from(end as f32))),
            None => Some(self),
            Some(all) => {
                let period = all.high - all.low + 1.0;
                let shift = ((self.low - all.low) / period).floor() * period;
                let is_exact = self.high.max(-self.low) < 2f64.powi(f64::MANTISSA_DIGITS as i32 - 1);
                let stays_whole = is_exact && self.high - shift <= all.high && dtype.bytes() <= 4;
                stays_whole.then_some(Self { low: self.low - shift, high: self.high - shift })
            }
        }
    }
}

#[derive(Default)]
struct Analysis {
    known: FxHashMap<Expr, Option<Interval>>,
    depth: usize,
}

impl Analysis {
    fn of(&mut self, expr: Expr) -> Option<Interval> {
        if let Some(&known) = self.known.get(&expr) {
            return known;
        }
        let held = self.exact(expr).and_then(|exact| exact.held_in(expr.dtype()));
        let result = held.or(Interval::of_type(expr.dtype()));
        self.known.insert(expr, result);
        result
    }

    fn exact(&mut self, expr: Expr) -> Option<Interval> {
        match expr.node() {
            _ if expr.dtype() == DType::Bool => None,
            Node::Const(bits) => Interval::around([scalar::to_f64(expr.dtype(), bits)]),
            Node::Load(source, _) => self.elements(source),
            Node::Cast(source) if source.dtype().is_integer() => self.of(source),
            Node::Composite(kind, operands) => self.of(kind.expansion(&operands)),
            Node::Bitcast(source) if source.dtype() == DType::F32 => {
                let floats = self.of(source).filter(|floats| floats.low > 0.0)?;
                Interval::around([floats.low, floats.high].map(|end| (end as f32).to_bits().into()))
            }
            Node::Binary(op, a, b) => {
                let a = self.of(a)?;
                let b = self.of(b)?;
                match op {
                    Binary::Add => a.combined(b, |a, b| a + b),
                    Binary::Sub => a.combined(b, |a, b| a - b),
                    Binary::Mul => a.combined(b, |a, b| a * b),
                    Binary::Min => Some(Interval { low: a.low.min(b.low), high: a.high.min(b.high) }),
                    Binary::Max => Some(Interval { low: a.low.max(b.low), high: a.high.max(b.high) }),
                    _ => None,
                }
            }
            // It may be rounded once or twice.
            Node::MulAdd(a, b, c) => {
                let fused = self.of(a)?.combined(self.of(b)?, |a, b| a * b)?.combined(self.of(c)?, |a, b| a + b)?;
                let plain = self.of(a * b + c)?;
                Interval::around([fused.low, fused.high, plain.low, plain.high])
            }
            Node::Select(holds, then, otherwise) => {
                let then = match holds.node() {
                    Node::Binary(Binary::Eq, a, b) if a == b => self.where_not_nan(a).of(then)?,
                    _ => self.of(then)?,
                };
                self.either(then, otherwise)
            }
            Node::Guard(_, inside, fill) => self.of(inside).and_then(|inside| self.either(inside, fill)),
            _ => {
                let (op, vars, term) = expr.as_reduction().filter(|_| !expr.dtype().is_float())?;
                let steps = vars.iter().try_fold(1.0, |steps, var| Some(steps * var.extent().constant()? as f64))?;
                let term = self.of(term).filter(|_| op == Binary::Add)?;
                Interval::around([steps * term.low, steps * term.high])
            }
        }
    }

    fn either(&mut self, first: Interval, other: Expr) -> Option<Interval> {
        let other = self.of(other)?;
        Interval::around([first.low, first.high, other.low, other.high])
    }

    fn where_not_nan(&self, value: Expr) -> Self {
        let numbers = Interval::of_type(value.dtype()).unwrap_or(Interval::NUMBERS);
        Self { known: [(value, Some(numbers))].into_iter().collect(), depth: self.depth }
    }

    /// Bytes are not examined, since they are many and their type says nearly as much.
    fn elements(&self, source: Tensor) -> Option<Interval> {
        let dtype = source.dtype();
        match source.definition() {
            _ if dtype.bytes() == 1 => None,
            _ if source.is_constant() => {
                let data = source.evaluated().ok()?;
                let element = |at: usize| scalar::to_f64(dtype, scalar::read(dtype, &data, at));
                Interval::around((0..data.len() / dtype.bytes()).map(element))
            }
            Definition::Stored(body) if !dtype.is_float() && self.depth < MOST_DEPTH => {
                Self { depth: self.depth + 1, ..Self::default() }.of(body)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tables;

    fn input(dtype: DType) -> Expr {
        Tensor::new(dtype, &[], Definition::Input, [].into()).at(&[])
    }

    fn ends(formula: Expr) -> Option<[f64; 2]> {
        interval(formula).map(|values| [values.low, values.high])
    }

    #[test]
    fn integers_wrap_as_a_whole_or_fill_their_type() {
        let _tables = Tables::open();
        let byte = input(DType::U8).cast(DType::I32);
        assert_eq!(ends(byte * -3 + 5), Some([-760.0, 5.0]));
        assert_eq!(ends((byte + 65536).cast(DType::I16)), Some([0.0, 255.0]));
        assert_eq!(ends((byte + 32700).cast(DType::I16)), Some([-32768.0, 32767.0]));
        assert_eq!(ends(byte * (1 << 24)), Some([f64::from(i32::MIN), f64::from(i32::MAX)]));
    }

    #[test]
    fn a_clamp_bounds_only_what_is_not_nan() {
        let _tables = Tables::open();
        let x = input(DType::F32);
        assert_eq!(ends(x.clamp(-7.0, 9.0)), None);
        let code = x.equals(x).select(x.clamp(-7.0, 9.0), 0.0) + 12582912.0;
        assert_eq!(ends(code.bitcast(DType::I32).cast(DType::I16)), Some([-7.0, 9.0]));
    }
}
