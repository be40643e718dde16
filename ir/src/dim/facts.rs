//! Conditions that proofs may rely on, for as long as a [`Facts`] lives.

use super::{Atom, Dim, Range};
use crate::handle::Generation;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::RefCell, mem};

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
}

thread_local! {
    pub(super) static KNOWN: RefCell<Knowledge> = RefCell::default();
}

impl Knowledge {
    pub fn swap_with_current(&mut self) {
        KNOWN.with_borrow_mut(|current| mem::swap(current, self));
    }

    pub(super) fn forget_conclusions(&mut self) {
        self.ranges = FxHashMap::default();
        self.proofs = FxHashMap::default();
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
        Self::starting_with(KNOWN.with_borrow(|known| known.assumed.clone()))
    }

    fn starting_with(assumed: Assumed) -> Self {
        let scope = Generation::fresh();
        KNOWN.with_borrow_mut(|known| {
            let before = mem::replace(&mut known.assumed, assumed);
            known.hidden.push((scope, before));
            known.forget_conclusions();
        });
        Self { scope, stays_on_its_thread: std::marker::PhantomData }
    }

    /// Takes a condition on symbols as a fact. The caller makes sure that it holds wherever it is used.
    pub(crate) fn assume(&self, holds: Dim) {
        debug_assert!(
            KNOWN.with_borrow(|known| known.hidden.last().is_some_and(|&(newest, _)| newest == self.scope)),
            "facts are added only to the newest set"
        );
        holds.assume();
    }
}

impl Drop for Facts {
    fn drop(&mut self) {
        KNOWN.with_borrow_mut(|known| {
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
