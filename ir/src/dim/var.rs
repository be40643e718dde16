//! The unknowns of integer expressions.

use super::{Dim, Range};
use std::{cell::RefCell, fmt, rc::Rc};

/// A *symbol* (a size or other integer known at run time) or an *index* (it ranges over `0..extent`).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(u32);

#[derive(Clone)]
enum Kind {
    Symbol { name: Rc<str>, range: Range },
    Index { name: Rc<str>, extent: Dim },
}

thread_local! {
    static VARS: RefCell<Vec<Kind>> = const { RefCell::new(Vec::new()) };
    static STANDARD: RefCell<rustc_hash::FxHashMap<(char, usize, Dim), Var>> = RefCell::default();
}

/// No symbol is larger in magnitude, which leaves room for arithmetic on it in 64 bits.
pub const SYMBOL_LIMIT: i64 = 1 << 40;

impl Var {
    fn new(kind: Kind) -> Self {
        VARS.with_borrow_mut(|vars| {
            vars.push(kind);
            Self(vars.len() as u32 - 1)
        })
    }

    /// A fresh symbol that is at least 0.
    pub fn size(name: &str) -> Self {
        Self::new(Kind::Symbol { name: name.into(), range: Range::new(0, SYMBOL_LIMIT) })
    }

    /// A fresh symbol of either sign.
    pub fn integer(name: &str) -> Self {
        Self::new(Kind::Symbol { name: name.into(), range: Range::new(-SYMBOL_LIMIT, SYMBOL_LIMIT) })
    }

    /// A fresh index.
    pub fn index(name: &str, extent: impl Into<Dim>) -> Self {
        Self::new(Kind::Index { name: name.into(), extent: extent.into() })
    }

    /// The index that every tensor uses for this axis and extent, so that equal formulas are equal.
    pub fn axis(position: usize, extent: Dim) -> Self {
        Self::standard('i', position, extent)
    }

    /// Likewise for the indices of reductions, counted through a formula.
    pub(crate) fn term(position: usize, extent: Dim) -> Self {
        Self::standard('r', position, extent)
    }

    fn standard(letter: char, position: usize, extent: Dim) -> Self {
        let fresh = || Self::index(&format!("{letter}{position}"), extent);
        STANDARD.with_borrow_mut(|standard| *standard.entry((letter, position, extent)).or_insert_with(fresh))
    }

    pub(crate) fn mark() -> usize {
        VARS.with_borrow(Vec::len)
    }

    pub(crate) fn forget_since(mark: usize) {
        STANDARD.with_borrow_mut(|standard| standard.retain(|_, var| (var.0 as usize) < mark));
        VARS.with_borrow_mut(|vars| vars.truncate(mark));
    }

    fn kind(self) -> Kind {
        VARS.with_borrow(|vars| vars[self.0 as usize].clone())
    }

    pub fn is_index(self) -> bool {
        VARS.with_borrow(|vars| matches!(vars[self.0 as usize], Kind::Index { .. }))
    }

    /// How many values an index takes.
    pub fn extent(self) -> Dim {
        match self.kind() {
            Kind::Index { extent, .. } => extent,
            Kind::Symbol { name, .. } => panic!("the symbol {name} is not an index"),
        }
    }

    pub(super) fn range(self) -> Range {
        match self.kind() {
            Kind::Symbol { range, .. } => range,
            Kind::Index { extent, .. } => Range { low: 0, high: (extent.range().high - 1).max(0) },
        }
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Kind::Symbol { name, .. } | Kind::Index { name, .. }) = self.kind();
        f.write_str(&name)
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}#{}", self.0)
    }
}

/// A sorted set of variables.
#[derive(Clone, Default)]
pub struct Vars(Rc<[Var]>);

impl Vars {
    pub fn contains(&self, var: Var) -> bool {
        self.0.binary_search(&var).is_ok()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Var> + use<> {
        let vars = self.0.clone();
        (0..vars.len()).map(move |position| vars[position])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Var> for Vars {
    fn from_iter<I: IntoIterator<Item = Var>>(vars: I) -> Self {
        let mut vars: Vec<Var> = vars.into_iter().collect();
        vars.sort_unstable();
        vars.dedup();
        Self(vars.into())
    }
}
