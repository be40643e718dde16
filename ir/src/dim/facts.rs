//! Conditions that proofs may rely on, for as long as a [`Facts`] lives.

use super::{Atom, Dim, Range, operations::Operation};
use crate::{
    handle::{Generation, TableIndex},
    tables::TABLES,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem;

/// What the conditions of one [`Facts`] say.
#[derive(Clone, Default)]
pub(super) struct Assumed {
    pub ranges: FxHashMap<Atom, Range>,
    pub non_negative: FxHashSet<Dim>,
}

#[derive(Default)]
pub(crate) struct Knowledge {
    pub(super) assumed: Assumed,
    /// Each living [`Facts`], oldest first, with what was in force before it.
    hidden: Vec<(Generation, Assumed)>,
    /// What has been worked out from `assumed`.
    pub(super) ranges: FxHashMap<Dim, Range>,
    pub(super) proofs: FxHashMap<Dim, bool>,
    pub(super) results: FxHashMap<Operation, Dim>,
}

pub(super) fn known<T>(access: impl FnOnce(&mut Knowledge) -> T) -> T {
    TABLES.with_borrow_mut(|tables| access(&mut tables.known))
}

impl Knowledge {
    pub fn forget_dims(&mut self, handles: Vec<TableIndex>) {
        self.results.clear();
        for dim in handles.into_iter().map(Dim) {
            self.ranges.remove(&dim);
            self.proofs.remove(&dim);
        }
    }

    pub(super) fn forget_conclusions(&mut self) {
        self.ranges = FxHashMap::default();
        self.proofs = FxHashMap::default();
        self.results.clear();
    }
}

/// Keeps a set of conditions in force until it is dropped. Only the newest on a thread counts.
#[must_use = "the facts are forgotten when this is dropped"]
pub struct Facts {
    scope: Generation,
    stays_on_its_thread: std::marker::PhantomData<Dim>,
}

impl Facts {
    /// Starts with no facts at all.
    pub(crate) fn none() -> Self {
        Self::starting_with(Assumed::default())
    }

    /// Starts with those that are in force.
    pub(crate) fn inherited() -> Self {
        Self::starting_with(known(|known| known.assumed.clone()))
    }

    fn starting_with(assumed: Assumed) -> Self {
        let scope = Generation::fresh();
        known(|known| {
            let before = mem::replace(&mut known.assumed, assumed);
            known.hidden.push((scope, before));
            known.forget_conclusions();
        });
        Self { scope, stays_on_its_thread: std::marker::PhantomData }
    }

    /// Takes a condition on symbols as a fact. The caller makes sure that it holds wherever it is used.
    pub(crate) fn assume(&self, holds: Dim) {
        let newest = known(|known| known.hidden.last().map(|&(scope, _)| scope));
        debug_assert!(newest == Some(self.scope), "facts are added only to the newest set");
        holds.assume();
    }
}

impl Drop for Facts {
    fn drop(&mut self) {
        known(|known| {
            let Some(position) = known.hidden.iter().position(|&(scope, _)| scope == self.scope) else { return };
            let (_, before) = known.hidden.remove(position);
            match known.hidden.get_mut(position) {
                Some((_, hidden_by_newer)) => *hidden_by_newer = before,
                None => known.assumed = before,
            }
            known.forget_conclusions();
        });
    }
}
