//! Integer expressions, shared by shapes, indices and the conditions on them.
//!
//! A [`Dim`] is a polynomial over [`Atom`]s in canonical form, simplified as it is built. A
//! condition is a `Dim` that is 0 or 1, so "and" is a product and a select is `b + c × (a − b)`.

mod bounds;
mod divide;
pub(crate) mod facts;
mod message;
mod operations;
mod print;
mod var;

pub use bounds::Range;
pub use facts::Facts;
pub use message::{Message, Phrase};
pub(crate) use var::VarTable;
pub use var::{SYMBOL_LIMIT, Var, Vars};

use crate::{budget, handle::TableIndex, intern::Interner, tables::TABLES, walk::post_order};
use operations::Operation;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::{collections::BTreeMap, rc::Rc};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(TableIndex);

/// What a polynomial cannot express. Division rounds down. A divisor below 1 does not trap, but the result means nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Atom {
    Var(Var),
    Div(Dim, Dim),
    Mod(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// 1 if the operand is at least 0, else 0.
    NonNegative(Dim),
    /// What the [page table](crate::Paging) at an address has at a position. Only the flat loads of a stage have
    /// this, and cost models take it for the position.
    Page(Dim, Dim),
}

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Term {
    pub factors: SmallVec<[Atom; 2]>,
    pub coefficient: i64,
}

/// Terms are sorted by their factors, so the constant, which has none, comes first.
type Terms = Vec<Term>;

/// Each polynomial with its value, if that is constant, and its variables.
pub(crate) type Polynomials = Interner<Terms, (Option<i64>, Vars)>;

impl Atom {
    pub fn operands(self) -> SmallVec<[Dim; 2]> {
        match self {
            Self::Var(_) => smallvec![],
            Self::NonNegative(a) => smallvec![a],
            Self::Div(a, b) | Self::Mod(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Page(a, b) => smallvec![a, b],
        }
    }

    pub fn uses(self, var: Var) -> bool {
        self == Self::Var(var) || self.operands().iter().any(|operand| operand.uses(var))
    }

    /// The same operation on other operands, simplified.
    pub fn rebuilt(self, mut operand: impl FnMut(Dim) -> Dim) -> Dim {
        match self {
            Self::Var(var) => var.into(),
            Self::Div(a, b) => operand(a) / operand(b),
            Self::Mod(a, b) => operand(a) % operand(b),
            Self::Min(a, b) => operand(a).smaller(operand(b)),
            Self::Max(a, b) => operand(a).larger(operand(b)),
            Self::NonNegative(a) => operand(a).at_least(0),
            Self::Page(table, entry) => Self::Page(operand(table), operand(entry)).into(),
        }
    }

    /// The result for these operand values. `b` is ignored where there is one operand.
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Var(_) => a,
            Self::Div(..) => a.div_euclid(b.max(1)),
            Self::Mod(..) => a.rem_euclid(b.max(1)),
            Self::Min(..) => a.min(b),
            Self::Max(..) => a.max(b),
            Self::NonNegative(_) => i64::from(a >= 0),
            Self::Page(..) => b,
        }
    }
}

impl Term {
    fn times(&self, other: &Term) -> Term {
        let mut factors = self.factors.clone();
        factors.extend_from_slice(&other.factors);
        factors.sort_unstable();
        factors.dedup_by(|a, b| a == b && matches!(a, Atom::NonNegative(_)));
        Term { factors, coefficient: self.coefficient.wrapping_mul(other.coefficient) }
    }

    fn scaled(&self, factor: i64) -> Term {
        Term { factors: self.factors.clone(), coefficient: self.coefficient.wrapping_mul(factor) }
    }

    /// This term with one of its factors left out.
    fn without(&self, position: usize) -> Term {
        let mut rest = self.clone();
        rest.factors.remove(position);
        rest
    }

    pub fn uses(&self, var: Var) -> bool {
        self.factors.iter().any(|atom| atom.uses(var))
    }
}

impl Dim {
    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let given = terms.into_iter();
        let mut terms = Terms::with_capacity(given.size_hint().0);
        for term in given {
            budget::spend(5 + 2 * term.factors.len());
            if budget::is_exhausted() && !term.factors.is_empty() {
                return Self::unknown();
            }
            terms.push(term);
        }
        Self::canonical(terms)
    }

    /// Not generic, so that the sort is compiled once.
    fn canonical(mut terms: Terms) -> Self {
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.wrapping_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        Self::interned(terms)
    }

    /// What stands for every result once the [`budget`] has run out.
    #[cold]
    pub(crate) fn unknown() -> Self {
        Self::interned(vec![Term { factors: smallvec![Atom::Var(Var::unknown())], coefficient: 1 }])
    }

    fn interned(terms: Terms) -> Self {
        if let Some(handle) = TABLES.with_borrow(|tables| tables.dims.find(&terms)) {
            return Self(handle);
        }
        let constant = match &terms[..] {
            [] => Some(0),
            [only] if only.factors.is_empty() => Some(only.coefficient),
            _ => None,
        };
        let mut vars = Vec::new();
        for &atom in terms.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Var(var) => vars.push(var),
                _ => vars.extend(atom.operands().iter().flat_map(|operand| operand.vars().iter())),
            }
        }
        Self(TABLES.with_borrow_mut(|tables| tables.dims.insert(terms, (constant, vars.into_iter().collect()))))
    }

    pub fn terms(self) -> Rc<Terms> {
        let shown = if budget::is_exhausted() && self.constant().is_none() { Self::unknown() } else { self };
        TABLES.with_borrow(|tables| tables.dims.node(shown.0).clone())
    }

    pub fn constant(self) -> Option<i64> {
        TABLES.with_borrow(|tables| tables.dims.summary(self.0).0)
    }

    pub fn is(self, value: i64) -> bool {
        self.constant() == Some(value)
    }

    pub fn vars(self) -> Vars {
        TABLES.with_borrow(|tables| tables.dims.summary(self.0).1.clone())
    }

    pub fn uses(self, var: Var) -> bool {
        TABLES.with_borrow(|tables| tables.dims.summary(self.0).1.contains(var))
    }

    /// The symbols in it that stand for others, and those in their definitions. Each follows the ones that it uses.
    pub fn definitions(self) -> BTreeMap<Var, Dim> {
        let parts = |var: Var| var.definition().into_iter().flat_map(|count| count.vars().iter());
        post_order(self.vars().iter(), parts).into_iter().filter_map(|var| Some((var, var.definition()?))).collect()
    }

    pub fn has_index(self) -> bool {
        self.vars().iter().any(Var::is_index)
    }

    /// Whether it takes the minimum or maximum of something that depends on an index.
    pub fn clamps_an_index(self) -> bool {
        let clamps = |atom: Atom| matches!(atom, Atom::Min(..) | Atom::Max(..)) && Dim::from(atom).has_index();
        self.atoms().into_iter().any(clamps)
    }

    pub fn as_atom(self) -> Option<Atom> {
        match &self.terms()[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => Some(factors[0]),
            _ => None,
        }
    }

    pub fn as_var(self) -> Option<Var> {
        if let Some(Atom::Var(var)) = self.as_atom() { Some(var) } else { None }
    }

    /// If this condition only demands that some expressions are at least 0: those.
    pub(crate) fn slacks(self) -> Option<Vec<Dim>> {
        let [Term { factors, coefficient: 1 }] = &self.terms()[..] else { return None };
        factors.iter().map(|&atom| if let Atom::NonNegative(slack) = atom { Some(slack) } else { None }).collect()
    }

    /// The term that has no factors.
    pub fn constant_term(self) -> i64 {
        self.terms().first().filter(|term| term.factors.is_empty()).map_or(0, |term| term.coefficient)
    }

    /// The sum of the terms that `keep` selects.
    pub fn filtered(self, keep: impl Fn(&Term) -> bool) -> Dim {
        Self::from_terms(self.terms().iter().filter(|term| keep(term)).cloned())
    }

    /// `s` if this is `s × var + rest`, where neither `s` nor `rest` uses `var`.
    pub fn stride(self, var: Var) -> Option<Dim> {
        let mut stride = Vec::new();
        for term in self.terms().iter().filter(|term| term.uses(var)) {
            let rest = term.without(term.factors.iter().position(|&atom| atom == Atom::Var(var))?);
            if rest.uses(var) {
                return None;
            }
            stride.push(rest);
        }
        Some(Self::from_terms(stride))
    }

    /// Whether it grows by exactly one with `var`.
    pub fn is_contiguous_along(self, var: Var) -> bool {
        self.stride(var).is_some_and(|stride| stride.is(1))
    }

    /// Every atom, outer ones before those in their operands.
    pub fn atoms(self) -> Vec<Atom> {
        let mut atoms: Vec<Atom> = Vec::new();
        let mut pending = vec![self];
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(dim) = pending.pop() {
            for &atom in dim.terms().iter().flat_map(|term| &term.factors).filter(|&&atom| seen.insert(atom)) {
                atoms.push(atom);
                pending.extend(atom.operands());
            }
        }
        atoms
    }

    /// The number of atoms when it is written out, or `limit` if that is less.
    pub fn weight_up_to(self, limit: usize) -> usize {
        let mut weight = 0;
        let mut pending = vec![self];
        while let Some(dim) = pending.pop().filter(|_| weight < limit) {
            for atom in dim.terms().iter().flat_map(|term| &term.factors) {
                weight += 1;
                pending.extend(atom.operands());
            }
        }
        weight.min(limit)
    }

    /// Replaces each factor of each term.
    pub fn map_factors(self, mut replace: impl FnMut(Atom) -> Dim) -> Dim {
        let mut sum = Vec::new();
        for term in self.terms().iter() {
            let product = term.factors.iter().map(|&atom| replace(atom)).reduce(|a, b| a * b);
            match product {
                Some(product) => sum.extend(product.terms().iter().map(|part| part.scaled(term.coefficient))),
                None => sum.push(term.clone()),
            }
        }
        Self::from_terms(sum).recombined()
    }

    /// Replaces variables, all at once.
    pub fn substitute(self, bindings: &[(Var, Dim)]) -> Dim {
        self.substitute_shared(bindings, &mut Default::default())
    }

    pub(crate) fn substitute_shared(self, bindings: &[(Var, Dim)], done: &mut FxHashMap<Dim, Dim>) -> Dim {
        if !bindings.iter().any(|&(var, _)| self.uses(var)) {
            return self;
        }
        if let Some(&result) = done.get(&self) {
            return result;
        }
        let result = self.map_factors(|atom| match bindings.iter().find(|&&(var, _)| atom == Atom::Var(var)) {
            Some(&(_, value)) => value,
            None if bindings.iter().any(|&(var, _)| atom.uses(var)) => {
                atom.rebuilt(|operand| operand.substitute_shared(bindings, done))
            }
            None => atom.into(),
        });
        done.insert(self, result);
        result
    }

    pub fn evaluate(self, value_of: &impl Fn(Var) -> i64) -> i64 {
        self.fold(0, &mut FxHashMap::default(), &|dim, operand| {
            let mut atom_value = |atom: Atom| match (atom, &atom.operands()[..]) {
                (Atom::Var(var), _) => value_of(var),
                (_, &[a, b]) => atom.apply(operand(a), operand(b)),
                (_, operands) => atom.apply(operand(operands[0]), 0),
            };
            let term_value =
                |term: &Term| term.factors.iter().fold(term.coefficient, |p, &a| p.wrapping_mul(atom_value(a)));
            dim.terms().iter().map(term_value).fold(0, i64::wrapping_add)
        })
    }

    /// Like [`Dim::evaluate`], where the symbols that stand for others are worked out.
    pub fn evaluate_in_full(self, value_of: &impl Fn(Var) -> i64) -> i64 {
        let mut known = BTreeMap::new();
        for (symbol, count) in self.definitions() {
            known.insert(symbol, count.evaluate(&|var| known.get(&var).copied().unwrap_or_else(|| value_of(var))));
        }
        self.evaluate(&|var| known.get(&var).copied().unwrap_or_else(|| value_of(var)))
    }

    /// A bound on the absolute value, given one for each variable.
    pub(crate) fn magnitude(self, limit: &impl Fn(Var) -> i64) -> f64 {
        self.fold(0, &mut FxHashMap::default(), &|dim, operand| {
            let mut of_atom = |atom: &Atom| match *atom {
                Atom::Var(var) => limit(var) as f64,
                Atom::NonNegative(_) => 1.0,
                _ => atom.operands().into_iter().map(&mut *operand).fold(1.0, f64::max),
            };
            let of_term =
                |term: &Term| (term.coefficient as f64).abs() * term.factors.iter().map(&mut of_atom).product::<f64>();
            dim.terms().iter().map(of_term).sum()
        })
    }

    /// What `value` makes of this expression, given a function that does the same for an operand.
    ///
    /// Each Slice in a chain uses the size before it several times, so deep operands are remembered.
    /// Most expressions have none, and then nothing is allocated.
    fn fold<T: Copy>(
        self,
        depth: usize,
        done: &mut FxHashMap<Dim, T>,
        value: &impl Fn(Dim, &mut dyn FnMut(Dim) -> T) -> T,
    ) -> T {
        done.get(&self).copied().unwrap_or_else(|| {
            let result = value(self, &mut |operand| operand.fold(depth + 1, done, value));
            if depth > 3 {
                done.insert(self, result);
            }
            result
        })
    }

    /// A plausible value, for cost models alone.
    pub fn estimate(self) -> i64 {
        self.constant().unwrap_or_else(|| self.evaluate(&bounds::typical))
    }

    /// Like [`Dim::estimate`], where no size is 1. What would be repeated along a batch then shows.
    pub(crate) fn plural_estimate(self) -> f64 {
        let plural = |var: Var| if var.is_index() { 0 } else { Dim::from(var).estimate().max(2) };
        self.evaluate(&plural).max(1) as f64
    }

    pub fn smaller(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        self.ordered(other).map_or_else(|| Atom::Min(self.min(other), self.max(other)).into(), |(low, _)| low)
    }

    pub fn larger(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        self.ordered(other).map_or_else(|| Atom::Max(self.min(other), self.max(other)).into(), |(_, high)| high)
    }

    /// Both, smaller first, if their order is known.
    fn ordered(self, other: Dim) -> Option<(Dim, Dim)> {
        if self.never_exceeds(other) { Some((self, other)) } else { other.never_exceeds(self).then_some((other, self)) }
    }

    /// Whether `self <= other` is proved.
    pub fn never_exceeds(self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        // The ranges come first, because the difference from a huge constant would wrap.
        let mine = self.range();
        let theirs = other.range();
        let overlap = mine.low <= theirs.high;
        mine.high <= theirs.low || (overlap && !self.is_huge() && !other.is_huge() && (other - self).is_non_negative())
    }

    /// Whether arithmetic on this might wrap around, as it would on the `INT64_MAX` of an open slice.
    pub fn is_huge(self) -> bool {
        self.terms().iter().any(|term| term.coefficient.unsigned_abs() > 1 << 56)
    }

    pub fn clamped(self, low: impl Into<Dim>, high: impl Into<Dim>) -> Dim {
        self.larger(low).smaller(high)
    }

    /// This index of a broadcast result, as an index of an operand whose axis has `extent`: itself, or
    /// 0 if the extent is 1. Where only the run decides, that is a stride of 0 or 1.
    pub fn stretched_to(self, extent: Dim) -> Dim {
        let is_same = || self.as_var().is_some_and(|var| var.is_index() && var.extent().equals(extent).is(1));
        if self.below(extent).is(1) || is_same() { self } else { self * extent.at_least(2) }
    }

    pub fn div_ceil(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }

    /// The condition `self >= other`.
    pub fn at_least(self, other: impl Into<Dim>) -> Dim {
        Operation::AtLeast(self, other.into()).result()
    }

    fn compared(self, other: Dim) -> Dim {
        if other.never_exceeds(self) {
            return 1.into();
        }
        if self.range().high < other.range().low || (self + 1).never_exceeds(other) && !self.is_huge() {
            return 0.into();
        }
        let difference = self - other;
        let varying = difference.filtered(|term| !term.factors.is_empty());
        let common = varying.terms().iter().fold(0, |common, term| divide::gcd(common, term.coefficient));
        Atom::NonNegative(difference / common.max(1)).into()
    }

    /// The condition `self < other`.
    pub fn below(self, other: impl Into<Dim>) -> Dim {
        self.at_least(other).not()
    }

    /// The condition `self == other`.
    pub fn equals(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        self.at_least(other).and(other.at_least(self))
    }

    /// The condition `0 <= self < extent`.
    pub fn within(self, extent: impl Into<Dim>) -> Dim {
        self.at_least(0).and(self.below(extent))
    }

    pub fn and(self, other: Dim) -> Dim {
        let both = self * other;
        let contradicts = |term: &Term| {
            let opposite = |atom: &Atom| matches!(*atom, Atom::NonNegative(a) if term.factors.contains(&Atom::NonNegative(-a - 1)));
            term.factors.iter().any(opposite)
        };
        both.filtered(|term| !contradicts(term))
    }

    pub fn or(self, other: Dim) -> Dim {
        self + other - self.and(other)
    }

    #[expect(clippy::should_implement_trait, reason = "`!` would suggest the bitwise operation")]
    pub fn not(self) -> Dim {
        match self.as_atom() {
            Some(Atom::NonNegative(operand)) => Atom::NonNegative(-operand - 1).into(),
            _ => Dim::from(1) - self,
        }
    }

    /// `then` where this condition holds, else `otherwise`.
    pub fn select(self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        let otherwise = otherwise.into();
        otherwise + self * (then.into() - otherwise)
    }

    /// The condition that all of `conditions` hold.
    pub fn all(conditions: impl IntoIterator<Item = Dim>) -> Dim {
        conditions.into_iter().fold(1.into(), Dim::and)
    }

    pub fn product(dims: &[Dim]) -> Dim {
        dims.iter().fold(1.into(), |product, &dim| product * dim)
    }

    /// The row-major position of `index` in `shape`.
    pub fn flatten(index: &[Dim], shape: &[Dim]) -> Dim {
        index.iter().zip(shape).fold(Dim::from(0), |flat, (&at, &extent)| (flat * extent + at).recombined())
    }

    /// The index in `shape` of this row-major position, which must lie inside it.
    pub fn unflatten(self, shape: &[Dim]) -> Vec<Dim> {
        let mut index = vec![Dim::from(0); shape.len()];
        let outermost = shape.iter().position(|extent| !extent.is(1)).unwrap_or(shape.len());
        let mut rest = self;
        for axis in (outermost..shape.len()).rev() {
            index[axis] = if axis == outermost { rest } else { rest % shape[axis] };
            rest = rest / shape[axis];
        }
        index
    }
}

impl From<Term> for Dim {
    fn from(term: Term) -> Self {
        Self::from_terms([term])
    }
}
