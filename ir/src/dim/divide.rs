//! Floor division and modulo, and the rules that make them vanish again.
//!
//! With `w < W`, `(h × W + w) / W` is `h`, and `(i / 8) × 8 + i % 8` is `i`. These two are why a
//! chain of reshapes and transposes costs nothing.
//!
//! The rules take a symbolic divisor to be positive, so whoever divides must know that it is wherever
//! the result is used: by a check, or because it is a factor of the extent of an index. See [`Dim::can_divide`].

use super::{Atom, Dim, Term};

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl Term {
    fn exact_quotient(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }

    pub(super) fn common_factor(&self, other: &Term) -> Term {
        let mut factors = self.factors.clone();
        let mut unmatched = other.factors.clone();
        let mut take = |atom: Atom| unmatched.iter().position(|&other| other == atom).map(|at| unmatched.remove(at));
        factors.retain(|atom| take(*atom).is_some());
        Term { factors, coefficient: gcd(self.coefficient, other.coefficient) }
    }
}

impl Dim {
    /// `(q, r)` with `self = q × divisor + r`, where `q` takes the terms that divide evenly.
    fn split(self, divisor: Dim) -> (Dim, Dim) {
        let divisors = divisor.terms();
        let Some(leading) = divisors.iter().max_by_key(|term| (term.factors.len(), &term.factors)) else {
            return (0.into(), self);
        };
        let mut quotient = Dim::from(0);
        let mut rest = self;
        for _ in 0..divisors.len() {
            let step = Dim::from_terms(rest.terms().iter().filter_map(|term| term.exact_quotient(leading)));
            (quotient, rest) = (quotient + step, rest - step * divisor);
        }
        if let Some(divisor) = divisor.constant() {
            let carry = rest.constant_term().div_euclid(divisor);
            return (quotient + carry, rest - carry.wrapping_mul(divisor));
        }
        if rest.terms().len() > self.terms().len() { (0.into(), self) } else { (quotient, rest) }
    }

    /// The largest number that divides all coefficients of both.
    pub(crate) fn common_divisor(self, other: Dim) -> i64 {
        self.terms().iter().chain(other.terms().iter()).fold(0, |common, term| gcd(common, term.coefficient))
    }

    /// Whether this is positive wherever `number` has a value, which needs each of its indices to exist.
    pub fn can_divide(self, number: Dim) -> bool {
        let implies = |extent: Dim| extent.never_exceeds(self) || extent.exact_quotient(self).is_some();
        self.at_least(1).is(1)
            || (self.is_non_negative() && number.vars().iter().any(|var| var.is_index() && implies(var.extent())))
    }

    /// `self % divisor` for a divisor that is at least 0, and 0 where it is 0.
    pub fn wrapped(self, divisor: Dim) -> Dim {
        if divisor.can_divide(self) || self.exact_quotient(divisor).is_some() {
            self % divisor
        } else {
            self % divisor.larger(1)
        }
    }

    /// The quotient, if the division leaves nothing whatever the variables are.
    pub fn exact_quotient(self, divisor: Dim) -> Option<Dim> {
        if divisor.constant().is_some_and(|divisor| divisor < 1) {
            return None;
        }
        let (quotient, rest) = self.split(divisor);
        rest.is(0).then_some(quotient)
    }

    /// The quotient, if it is the same constant whatever the variables are.
    fn fixed_quotient(self, divisor: Dim) -> Option<i64> {
        let range = self.range();
        let guess = divisor.constant().map_or(0, |divisor| range.low.div_euclid(divisor.into()));
        let guess = i64::try_from(guess).ok().filter(|guess| guess.unsigned_abs() < 1 << 20)?;
        let rest = self - divisor * guess;
        (rest.is_non_negative() && (rest + 1).never_exceeds(divisor)).then_some(guess)
    }

    /// `(f, high, low)` with `self = f × high + low` and `0 <= low < f`, for a factor `f` of `divisor`.
    fn digits(self, divisor: Dim) -> Option<(Dim, Dim, Dim)> {
        let divisors = divisor.terms();
        let [divisor] = &divisors[..] else { return None };
        let mut factors: Vec<Dim> = self.terms().iter().map(|term| term.common_factor(divisor).into()).collect();
        factors.retain(|factor| !factor.is(1) && *factor != divisor.clone().into() && factor.is_non_negative());
        factors.sort_by_key(|factor| std::cmp::Reverse(factor.estimate()));
        factors.into_iter().find_map(|factor| {
            let (high, low) = self.split(factor);
            let carry = low.fixed_quotient(factor)?;
            Some((factor, high + carry, low - factor * carry))
        })
    }

    /// `(atom, rest)` for each term that is one atom with coefficient 1.
    fn lone_atoms(self) -> Vec<(Atom, Dim)> {
        let terms = self.terms();
        let lone = terms.iter().filter(|term| term.coefficient == 1 && term.factors.len() == 1);
        lone.map(|term| (term.factors[0], self - term.factors[0])).collect()
    }

    /// Rewrites `(a / d) × d + a % d` to `a`, and joins neighbouring digits of one number.
    pub fn recombined(self) -> Dim {
        let terms = self.terms();
        if terms.len() < 2 {
            return self;
        }
        let remainders = || {
            terms.iter().flat_map(|term| {
                term.factors.iter().enumerate().filter_map(move |(position, &atom)| match atom {
                    Atom::Mod(number, divisor) => Some((Dim::from(term.without(position)), number, divisor)),
                    _ => None,
                })
            })
        };
        let holds = |part: Dim| part.terms().iter().all(|term| term.factors.is_empty() || terms.contains(term));
        for (scale, number, divisor) in remainders() {
            let low = scale * Atom::Mod(number, divisor);
            let quotient = number / divisor;
            let high = scale * divisor * quotient;
            if quotient.constant().is_none() && holds(high) && holds(low) {
                return (self - low - high + scale * number).recombined();
            }
            for (upper_scale, upper, count) in remainders() {
                if upper_scale == scale * divisor && (upper - quotient).exact_quotient(count).is_some() {
                    let joined =
                        self - low - upper_scale * Atom::Mod(upper, count) + scale * (number % (divisor * count));
                    if joined.terms().len() < terms.len() {
                        return joined.recombined();
                    }
                }
            }
        }
        self
    }

    pub(super) fn quotient(self, divisor: Dim) -> Dim {
        if divisor.range().high <= 1 {
            return self;
        }
        let (whole, rest) = self.split(divisor);
        if rest.is(0) {
            return whole;
        }
        if let Some(quotient) = rest.fixed_quotient(divisor) {
            return whole + quotient;
        }
        if let Some((factor, high, _)) = rest.digits(divisor) {
            return whole + high / (divisor / factor);
        }
        for (atom, others) in rest.lone_atoms() {
            match atom {
                Atom::Div(number, inner) if !(inner * divisor).is_huge() => {
                    return whole + (number + others * inner) / (inner * divisor);
                }
                Atom::Mod(number, period)
                    if others.is(0)
                        && let Some(count) = period.exact_quotient(divisor) =>
                {
                    return whole + number / divisor % count;
                }
                _ => {}
            }
        }
        whole + Atom::Div(rest, divisor)
    }

    pub(super) fn remainder(self, divisor: Dim) -> Dim {
        if divisor.range().high <= 1 {
            return 0.into();
        }
        let (_, rest) = self.split(divisor);
        if rest.is(0) {
            return rest;
        }
        if let Some(quotient) = rest.fixed_quotient(divisor) {
            return rest - divisor * quotient;
        }
        if let Some((factor, high, low)) = rest.digits(divisor) {
            return high % (divisor / factor) * factor + low;
        }
        for (atom, others) in rest.lone_atoms() {
            if let Atom::Mod(number, period) = atom
                && period.exact_quotient(divisor).is_some()
            {
                return (number + others) % divisor;
            }
        }
        Atom::Mod(rest, divisor).into()
    }
}
