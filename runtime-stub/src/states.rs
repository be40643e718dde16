//! What a library keeps in its context, for all the entries that read or write it.

use crate::entry::Entry;
use aotc_ir::{Paging, graph::Port, program::Action};

#[derive(Clone)]
pub struct State {
    /// That of the first entry that reads it, under the state's name.
    pub input: Port,
    /// What the first entry that writes it calls it.
    pub output: String,
    /// The axis along which calls add rows, if its length is dynamic.
    pub row_axis: Option<usize>,
    /// See [`crate::steady_states`].
    pub is_steady: bool,
}

impl State {
    pub fn new(number: usize, name: &str, is_steady: bool, entries: &[Entry]) -> Self {
        let (_, input) = entries.iter().find_map(|entry| entry.reader(number)).expect("a state has a reader");
        let (_, output) = entries.iter().find_map(|entry| entry.writer(number)).expect("a state has a writer");
        let grows = entries.iter().any(|entry| adds_rows(entry, number));
        let paged_axis = input.storage.paging().map(|paging| paging.axis);
        let row_axis = paged_axis.filter(|&axis| grows && input.shape[axis].constant().is_none());
        Self { input: Port { name: name.into(), ..input.clone() }, output: output.name.clone(), row_axis, is_steady }
    }

    pub fn paging(&self) -> Option<Paging> {
        self.input.storage.paging()
    }

    pub fn element_bytes(&self) -> i64 {
        self.input.storage.dtype().bytes() as i64
    }

    pub fn is_fixed(&self) -> bool {
        self.input.shape.iter().all(|extent| extent.constant().is_some())
    }
}

fn adds_rows(entry: &Entry, state: usize) -> bool {
    let Some((input, _)) = entry.reader(state) else { return false };
    let mut found = false;
    let mut note = |action: &Action| {
        found |= matches!(action, Action::Extend(new) if new.input == input && !new.kept.is(0));
    };
    entry.program.plan.iter().for_each(|action| action.walk(&mut note));
    found
}
