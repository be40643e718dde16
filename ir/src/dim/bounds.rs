//! What is known about an expression's value: numeric ranges, symbolic bounds and assumed facts.

use super::{Atom, Dim, SYMBOL_LIMIT, Term, Var, facts::known};
use crate::tuning::USUAL_LENGTH;

/// An inclusive interval. The ends saturate far outside 64 bits, where they mean "unbounded".
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Range {
    pub low: i128,
    pub high: i128,
}

const UNBOUNDED: i128 = 1 << 100;
/// How many atoms a proof may expand, one inside the other.
const PROOF_DEPTH: u32 = 4;
const MOST_PROVED_TERMS: usize = 12;

impl Range {
    pub fn new(low: i64, high: i64) -> Self {
        Self { low: low.into(), high: high.into() }
    }

    fn combine(self, other: Self, op: impl Fn(i128, i128) -> i128) -> Self {
        let corners = [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)];
        let mut values = corners.map(|(a, b)| op(a, b).clamp(-UNBOUNDED, UNBOUNDED));
        values.sort_unstable();
        Self { low: values[0], high: values[3] }
    }

    pub fn lies_in(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }
}

impl Atom {
    fn range(self) -> Range {
        let positive = |d: Dim| d.range().combine(Range::new(1, 1), i128::max);
        let derived = match self {
            Self::Var(var) => var.range(),
            Self::Div(a, b) => a.range().combine(positive(b), i128::div_euclid),
            Self::Mod(a, b) if a.range().low >= 0 => Range { low: 0, high: a.range().high.min(positive(b).high - 1) },
            Self::Mod(_, b) => Range { low: 0, high: positive(b).high - 1 },
            Self::Min(a, b) => a.range().combine(b.range(), i128::min),
            Self::Max(a, b) => a.range().combine(b.range(), i128::max),
            Self::NonNegative(_) => Range::new(0, 1),
            Self::Page(..) => Range::new(0, SYMBOL_LIMIT),
        };
        match known(|known| known.assumed.ranges.get(&self).copied()) {
            Some(assumed) => Range { low: derived.low.max(assumed.low), high: derived.high.min(assumed.high) },
            None => derived,
        }
    }

    /// A bound that uses no index.
    fn bound(self, upper: bool) -> Option<Dim> {
        if !Dim::from(self).has_index() {
            return Some(self.into());
        }
        match self {
            Self::Var(_) | Self::Mod(..) | Self::NonNegative(_) if !upper => Some(0.into()),
            // An index exists only while its extent is positive, which settles a `max(0, n)`.
            Self::Var(var) => match var.extent().as_atom() {
                Some(Self::Max(zero, extent) | Self::Max(extent, zero)) if zero.is(0) => (extent - 1).bound(true),
                _ => (var.extent() - 1).bound(true),
            },
            Self::Mod(_, divisor) => (divisor - 1).bound(true),
            Self::NonNegative(_) => Some(1.into()),
            Self::Div(_, divisor) if divisor.has_index() => None,
            Self::Div(number, _) if !upper && number.is_non_negative() => Some(0.into()),
            // Written as `(n + 1) / d − 1` where that is exact, since `(d × q − 1) / d` is `q − 1`.
            Self::Div(number, divisor) => {
                let bound = number.bound(upper)?;
                Some((bound + 1).exact_quotient(divisor).map_or_else(|| bound / divisor, |quotient| quotient - 1))
            }
            Self::Min(a, b) => Some(a.bound(upper)?.smaller(b.bound(upper)?)),
            Self::Max(a, b) => Some(a.bound(upper)?.larger(b.bound(upper)?)),
            Self::Page(..) => None,
        }
    }
}

impl Term {
    fn range(&self) -> Range {
        let coefficient = Range::new(self.coefficient, self.coefficient);
        self.factors.iter().fold(coefficient, |product, atom| product.combine(atom.range(), i128::saturating_mul))
    }

    fn bound(&self, upper: bool) -> Option<Dim> {
        let is_monotonic = self.factors.len() == 1 || self.factors.iter().all(|atom| atom.range().low >= 0);
        if !is_monotonic {
            return Some(Dim::from(self.clone())).filter(|term| !term.has_index());
        }
        let upper = upper == (self.coefficient > 0);
        self.factors.iter().try_fold(Dim::from(self.coefficient), |product, atom| Some(product * atom.bound(upper)?))
    }
}

impl Dim {
    pub fn range(self) -> Range {
        if let Some(value) = self.constant() {
            return Range::new(value, value);
        }
        if let Some(range) = known(|known| known.ranges.get(&self).copied()) {
            return range;
        }
        // Saturation would let two unbounded terms cancel, so an unbounded end stays unbounded.
        let mut low = 0;
        let mut high = 0;
        for range in self.terms().iter().map(Term::range) {
            low = if low.min(range.low) <= -UNBOUNDED { -UNBOUNDED } else { low + range.low };
            high = if high.max(range.high) >= UNBOUNDED { UNBOUNDED } else { high + range.high };
        }
        known(|known| known.ranges.insert(self, Range { low, high }));
        Range { low, high }
    }

    /// An upper or lower bound over all values of the indices. It is reached if this is affine in them.
    pub fn bound(self, upper: bool) -> Option<Dim> {
        // Grouping by index keeps `i × (n − 1)` together, where its two terms would pull apart.
        let mut rest = self;
        let mut sum = Dim::from(0);
        for var in self.vars().iter().filter(|var| var.is_index()) {
            let Some(stride) = rest.stride(var).filter(|stride| stride.terms().len() > 1 && !stride.has_index()) else {
                continue;
            };
            let has_direction = |&rises: &bool| (if rises { stride } else { -stride }).is_non_negative();
            if let Some(rises) = [true, false].into_iter().find(has_direction) {
                sum = sum + stride * Atom::Var(var).bound(upper == rises)?;
                rest = rest - stride * var;
            }
        }
        rest.terms().iter().try_fold(sum, |sum, term| Some(sum + term.bound(upper)?))
    }

    /// Whether `self >= 0` is proved.
    pub fn is_non_negative(self) -> bool {
        let range = self.range();
        if range.low >= 0 || range.high < 0 {
            return range.low >= 0;
        }
        if let Some(proved) = known(|known| known.proofs.get(&self).copied()) {
            return proved;
        }
        // Marked first, so that a proof that comes back to this question ends.
        known(|known| known.proofs.insert(self, false));
        let proved = self.bound(false).is_some_and(|least| least.prove(PROOF_DEPTH));
        known(|known| known.proofs.insert(self, proved));
        proved
    }

    /// Tries to show `self >= 0`, for an expression of symbols, by replacing an atom with its worst case.
    fn prove(self, depth: u32) -> bool {
        let range = self.range();
        if range.low >= 0 || known(|known| known.assumed.non_negative.contains(&self)) {
            return true;
        }
        if depth == 0 || range.high < 0 || self.is_huge() || self.terms().len() > MOST_PROVED_TERMS || self.is_refuted()
        {
            return false;
        }
        let terms = self.terms();
        let common = Dim::from(terms.iter().fold(terms[0].clone(), |common, term| common.common_factor(term)));
        if common.constant().is_none() && common.range().low >= 0 {
            return self.exact_quotient(common).is_some_and(|rest| rest.prove(depth - 1));
        }
        let holds = |claim: Dim| claim.prove(depth - 1);
        terms.iter().filter(|term| term.factors.len() == 1).any(|term| {
            let scale = term.coefficient;
            let rest = self - term.clone();
            match term.factors[0] {
                Atom::Min(a, b) if scale < 0 => holds(rest + a * scale) || holds(rest + b * scale),
                Atom::Max(a, b) if scale > 0 => holds(rest + a * scale) || holds(rest + b * scale),
                Atom::Min(a, b) | Atom::Max(a, b) => holds(rest + a * scale) && holds(rest + b * scale),
                Atom::Mod(_, divisor) if scale < 0 && divisor.range().low >= 0 => {
                    holds(rest + (divisor - i64::from(divisor.range().low >= 1)) * scale)
                }
                Atom::Div(number, divisor) => divisor.constant().is_some_and(|divisor| {
                    let worst = if scale > 0 { number - (divisor - 1) } else { number };
                    holds(rest * divisor + worst * scale + (divisor - 1))
                }),
                _ => false,
            }
        })
    }

    /// Whether it is negative for some size of tiles. That is far quicker to find than for a proof to fail.
    fn is_refuted(self) -> bool {
        let is_of_tile = |var: Var| var.definition().is_some();
        let at = |tiles: i64| {
            self.evaluate(&|var: Var| if is_of_tile(var) { tiles.min(var.range().high as i64) } else { typical(var) })
        };
        self.vars().iter().any(is_of_tile) && (at(1) < 0 || at(USUAL_LENGTH * USUAL_LENGTH) < 0)
    }

    /// Adds this condition to the facts that are in force, if it is a product of comparisons.
    pub(super) fn assume(self) {
        let terms = self.terms();
        let [Term { factors, coefficient: 1 }] = &terms[..] else { return };
        for &atom in factors {
            if let Atom::NonNegative(operand) = atom {
                operand.assume_non_negative();
            }
        }
        known(|known| known.forget_conclusions());
    }

    fn assume_non_negative(self) {
        known(|known| known.assumed.non_negative.insert(self));
        let offset = self.constant_term();
        let (atom, range) = match ((self - offset).as_atom(), (-self + offset).as_atom()) {
            (Some(atom), _) => (atom, Range { low: -i128::from(offset), high: UNBOUNDED }),
            (_, Some(atom)) => (atom, Range { low: -UNBOUNDED, high: offset.into() }),
            _ => return,
        };
        let before = atom.range();
        let narrowed = Range { low: before.low.max(range.low), high: before.high.min(range.high) };
        if narrowed.low <= narrowed.high {
            known(|known| known.assumed.ranges.insert(atom, narrowed));
        }
        if let Atom::Div(number, divisor) = atom
            && divisor.constant().is_some()
            && range.high == UNBOUNDED
        {
            (number + divisor * offset).assume_non_negative();
        }
    }

    /// Tells cost models that this symbol is usually about `value`.
    pub fn expect_about(self, value: i64) {
        if let Some(var) = self.as_var() {
            var.set_typical(value);
        }
    }

    /// Tells them that it usually exceeds `least`. By how much is guessed as any unknown size is.
    pub fn expect_above(self, least: i64) {
        self.expect_about(least.saturating_add(USUAL_LENGTH).max(self.estimate()));
    }
}

pub(super) fn typical(var: Var) -> i64 {
    let range = Atom::Var(var).range();
    let usual = i128::from(var.typical().unwrap_or(USUAL_LENGTH));
    if var.is_index() { 0 } else { usual.min(range.high).max(range.low) as i64 }
}
