//! Hash-consing: equal nodes share one small index, so equality and hashing take constant time.
//!
//! The tables are per thread, which keeps handles `Copy` and lets them have operators. A
//! compilation runs on a thread of its own, and its tables are freed with that thread.

use crate::budget;
use rustc_hash::FxHashMap;
use std::{hash::Hash, rc::Rc};

/// Nodes of type `N`, each with a summary `S` that is computed once.
pub(crate) struct Interner<N, S> {
    entries: Vec<(Rc<N>, S)>,
    indices: FxHashMap<Rc<N>, u32>,
}

impl<N: Hash + Eq, S> Interner<N, S> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), indices: FxHashMap::default() }
    }

    pub fn find(&self, node: &N) -> Option<u32> {
        self.indices.get(node).copied()
    }

    pub fn insert(&mut self, node: N, summary: S) -> u32 {
        let node = Rc::new(node);
        let index = self.entries.len() as u32;
        self.indices.insert(node.clone(), index);
        self.entries.push((node, summary));
        index
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.entries.drain(length..).for_each(|(node, _)| _ = self.indices.remove(&node));
    }

    pub fn node(&self, index: u32) -> Rc<N> {
        budget::spend(1);
        self.entries[index as usize].0.clone()
    }

    pub fn summary(&self, index: u32) -> &S {
        budget::spend(1);
        &self.entries[index as usize].1
    }
}
