//! The operators of [`Dim`], and the memory of their results.

use super::{Atom, Dim, Term, Var, facts};
use crate::budget;
use itertools::iproduct;
use smallvec::smallvec;
use std::ops;

/// The steps that most of the simplifier's work is made of. Their results are remembered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Constant(i64),
    Atom(Atom),
    Sum(Dim, Dim),
    Difference(Dim, Dim),
    Product(Dim, Dim),
    Quotient(Dim, Dim),
    Remainder(Dim, Dim),
    AtLeast(Dim, Dim),
}

/// Few enough that they stay in the second-level cache.
const MOST_REMEMBERED: usize = 1 << 13;

impl Operation {
    pub(super) fn result(self) -> Dim {
        budget::spend(1);
        if let Some(result) = facts::known(|known| known.results.get(&self).copied()) {
            return result;
        }
        let result = match self {
            Self::Constant(coefficient) => Term { factors: smallvec![], coefficient }.into(),
            Self::Atom(atom) => Term { factors: smallvec![atom], coefficient: 1 }.into(),
            Self::Sum(a, b) => Dim::from_terms(a.terms().iter().chain(b.terms().iter()).cloned()),
            Self::Difference(a, b) => {
                Dim::from_terms(a.terms().iter().cloned().chain(b.terms().iter().map(|term| term.scaled(-1))))
            }
            Self::Product(a, b) => Dim::from_terms(iproduct!(&*a.terms(), &*b.terms()).map(|(a, b)| a.times(b))),
            Self::Quotient(a, b) => a.quotient(b),
            Self::Remainder(a, b) => a.remainder(b),
            Self::AtLeast(a, b) => a.compared(b),
        };
        facts::known(|known| {
            if known.results.len() == MOST_REMEMBERED {
                known.results.clear();
            }
            // Without steps left, the result means nothing.
            known.results.extend((!budget::is_exhausted()).then_some((self, result)));
        });
        result
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Operation::Constant(value).result()
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        (value as i64).into()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Operation::Atom(atom).result()
    }
}

impl From<Var> for Dim {
    fn from(var: Var) -> Self {
        if var.is_index() && var.extent().is(1) { 0.into() } else { Atom::Var(var).into() }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $operation:ident),*) => {$(
        impl<T: Into<Dim>> ops::$trait<T> for Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                Operation::$operation(self, other.into()).result()
            }
        }
    )*};
}

operators!(Add add Sum, Sub sub Difference, Mul mul Product, Div div Quotient, Rem rem Remainder);

impl std::iter::Sum for Dim {
    fn sum<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(0.into(), |sum, dim| sum + dim)
    }
}

impl ops::Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}
