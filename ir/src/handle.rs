//! Handles, and the tables that they point into.
//!
//! A handle is an index, which keeps it `Copy` and lets it have operators. It cannot leave its thread.
//! In debug builds it also names the scope that made it, so that a stale one is caught.

use std::{
    cell::Cell,
    hash::{Hash, Hasher},
    marker::PhantomData,
    num::NonZeroU32,
};

/// The life of one [`Tables`](crate::Tables), or a temporary part of it. No two on a thread are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(NonZeroU32);

thread_local! {
    static CURRENT: Cell<Option<Generation>> = const { Cell::new(None) };
    static OPENED: Cell<u32> = const { Cell::new(0) };
}

impl Generation {
    pub fn fresh() -> Self {
        Self(NonZeroU32::MIN.saturating_add(OPENED.replace(OPENED.get() + 1)))
    }

    /// Makes `scope` the one that new entries belong to, and gives the one that was.
    pub fn switch_to(scope: Option<Self>) -> Option<Self> {
        CURRENT.replace(scope)
    }
}

/// The scope that made an entry. Release builds keep none.
type Stamp = [Generation; cfg!(debug_assertions) as usize];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableIndex {
    index: u32,
    stamp: Stamp,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl TableIndex {
    pub fn index(self) -> u32 {
        self.index
    }
}

/// Without the scope, so that debug and release builds walk their hash maps in the same order.
impl Hash for TableIndex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index.hash(state);
    }
}

pub(crate) struct HandleTable<T>(Vec<(T, Stamp)>);

impl<T> Default for HandleTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> HandleTable<T> {
    pub fn push(&mut self, entry: T) -> TableIndex {
        let stamp = [CURRENT.get().expect("the IR is used only while a `Tables` is open"); _];
        self.0.push((entry, stamp));
        TableIndex { index: self.0.len() as u32 - 1, stamp, stays_on_its_thread: PhantomData }
    }

    pub fn get(&self, handle: TableIndex) -> &T {
        &self.0[self.position(handle)].0
    }

    pub fn get_mut(&mut self, handle: TableIndex) -> &mut T {
        let position = self.position(handle);
        &mut self.0[position].0
    }

    fn position(&self, handle: TableIndex) -> usize {
        let position = handle.index as usize;
        let stamp = self.0.get(position).map(|(_, stamp)| *stamp);
        debug_assert!(stamp == Some(handle.stamp), "a handle is used outside the scope that made it");
        position
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Removes the entries from `length` on, and gives them.
    pub fn split_off(&mut self, length: usize) -> impl Iterator<Item = T> + use<T> {
        self.0.split_off(length).into_iter().map(|(entry, _)| entry)
    }
}
