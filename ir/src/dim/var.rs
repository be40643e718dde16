//! The unknowns of integer expressions.

use super::{Dim, Range};
use crate::{
    handle::{HandleTable, TableIndex},
    tables::TABLES,
};
use rustc_hash::FxHashMap;
use std::{fmt, rc::Rc};

/// A *symbol* (a size or other integer known at run time) or an *index* (it ranges over `0..extent`).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(TableIndex);

#[derive(Clone, Copy)]
enum Kind {
    /// With what it stands for, if anything.
    Symbol(Range, Option<Dim>),
    /// With its extent.
    Index(Dim),
}

struct Entry {
    name: Rc<str>,
    kind: Kind,
    typical: Option<i64>,
    is_typical_given: bool,
}

#[derive(Default)]
pub(crate) struct VarTable {
    entries: HandleTable<Entry>,
    /// By letter, position and extent.
    standard: FxHashMap<(char, usize, Dim), Var>,
}

impl VarTable {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.standard.retain(|_, var| (var.0.index() as usize) < length);
        drop(self.entries.split_off(length));
    }
}

/// No symbol is larger in magnitude, which leaves room for arithmetic on it in 64 bits.
pub const SYMBOL_LIMIT: i64 = 1 << 40;

impl Var {
    fn new(name: &str, kind: Kind, typical: Option<i64>) -> Self {
        let entry = Entry { name: name.into(), kind, typical, is_typical_given: false };
        Self(TABLES.with_borrow_mut(|tables| tables.vars.entries.push(entry)))
    }

    fn symbol(name: &str, least: i64, typical: Option<i64>, definition: Option<Dim>) -> Self {
        let most = definition.map_or(i128::MAX, |count| count.range().high).clamp(1, SYMBOL_LIMIT.into());
        Self::new(name, Kind::Symbol(Range { low: least.into(), high: most }, definition), typical)
    }

    /// A fresh symbol that is at least 0.
    pub fn size(name: &str) -> Self {
        Self::symbol(name, 0, None, None)
    }

    /// A fresh symbol of either sign.
    pub fn integer(name: &str) -> Self {
        Self::symbol(name, -SYMBOL_LIMIT, None, None)
    }

    /// The one symbol that stands for `count`, which is at least 1, and about `typical`. It is computed once, and
    /// keeps the expressions that use it short.
    pub(crate) fn standing_for(count: Dim, typical: i64) -> Self {
        Self::once(('n', typical as usize, count), || {
            Self::symbol(&format!("~{typical}"), 1, Some(typical), Some(count))
        })
    }

    /// What it stands for, if it is such a symbol.
    pub fn definition(self) -> Option<Dim> {
        if let Kind::Symbol(_, definition) = self.kind() { definition } else { None }
    }

    /// The symbol that stands for every result once the [budget](crate::budget) has run out.
    pub(super) fn unknown() -> Self {
        Self::once(('?', 0, 0.into()), || Self::integer("?"))
    }

    /// A fresh index.
    pub fn index(name: &str, extent: impl Into<Dim>) -> Self {
        Self::new(name, Kind::Index(extent.into()), None)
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
        Self::once((letter, position, extent), || Self::index(&format!("{letter}{position}"), extent))
    }

    fn once(key: (char, usize, Dim), fresh: impl FnOnce() -> Self) -> Self {
        TABLES.with_borrow(|tables| tables.vars.standard.get(&key).copied()).unwrap_or_else(|| {
            let fresh = fresh();
            TABLES.with_borrow_mut(|tables| tables.vars.standard.insert(key, fresh));
            fresh
        })
    }

    fn entry<T>(self, access: impl FnOnce(&mut Entry) -> T) -> T {
        TABLES.with_borrow_mut(|tables| access(tables.vars.entries.get_mut(self.0)))
    }

    fn kind(self) -> Kind {
        self.entry(|entry| entry.kind)
    }

    pub fn is_index(self) -> bool {
        matches!(self.kind(), Kind::Index(_))
    }

    pub(super) fn set_typical(self, value: i64) {
        self.entry(|entry| entry.typical = Some(value));
    }

    /// Like [`Dim::expect_about`], for a size that the user has given. No default replaces it.
    pub fn give_typical(self, value: i64) {
        self.set_typical(value);
        self.entry(|entry| entry.is_typical_given = true);
    }

    pub fn has_given_typical(self) -> bool {
        self.entry(|entry| entry.is_typical_given)
    }

    pub(super) fn typical(self) -> Option<i64> {
        self.entry(|entry| entry.typical)
    }

    /// How many values an index takes.
    pub fn extent(self) -> Dim {
        match self.kind() {
            Kind::Index(extent) => extent,
            Kind::Symbol(..) if self == Self::unknown() => self.into(),
            Kind::Symbol(..) => panic!("the symbol {self} is not an index"),
        }
    }

    /// How many values these indices take together.
    pub fn joint_extent(indices: &[Self]) -> Dim {
        indices.iter().fold(1.into(), |product: Dim, index| product * index.extent())
    }

    /// Each of these indices with its value, where they count through `position` in row-major order.
    pub(crate) fn digits_of(position: Dim, indices: &[Self]) -> Vec<(Self, Dim)> {
        let extents = Vec::from_iter(indices.iter().map(|index| index.extent()));
        indices.iter().copied().zip(position.unflatten(&extents)).collect()
    }

    pub(super) fn range(self) -> Range {
        match self.kind() {
            Kind::Symbol(range, _) => range,
            Kind::Index(extent) => Range { low: 0, high: (extent.range().high - 1).max(0) },
        }
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.entry(|entry| entry.name.clone()))
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}#{}", self.0.index())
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
