//! Hash-consing: equal nodes share one handle, so equality and hashing take constant time.

use crate::{
    budget,
    handle::{HandleTable, TableIndex},
};
use rustc_hash::FxHashMap;
use std::{hash::Hash, rc::Rc};

/// Nodes of type `N`, each with a summary `S` that is computed once.
pub(crate) struct Interner<N, S> {
    entries: HandleTable<(Rc<N>, S)>,
    handles: FxHashMap<Rc<N>, TableIndex>,
}

impl<N, S> Default for Interner<N, S> {
    fn default() -> Self {
        Self { entries: HandleTable::default(), handles: FxHashMap::default() }
    }
}

impl<N: Hash + Eq, S> Interner<N, S> {
    pub fn find(&self, node: &N) -> Option<TableIndex> {
        self.handles.get(node).copied()
    }

    pub fn insert(&mut self, node: N, summary: S) -> TableIndex {
        let node = Rc::new(node);
        let handle = self.entries.push((node.clone(), summary));
        self.handles.insert(node, handle);
        handle
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Removes the nodes from `length` on, and gives their handles.
    pub fn split_off(&mut self, length: usize) -> Vec<TableIndex> {
        self.entries.split_off(length).filter_map(|(node, _)| self.handles.remove(&node)).collect()
    }

    pub fn node(&self, handle: TableIndex) -> &Rc<N> {
        budget::spend(1);
        &self.entries.get(handle).0
    }

    pub fn summary(&self, handle: TableIndex) -> &S {
        budget::spend(1);
        &self.entries.get(handle).1
    }
}
