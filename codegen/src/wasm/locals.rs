//! Gives values locals, and takes each back after its last use.
//!
//! Engines allow 50,000 locals, and their time to compile a branch grows with the count.

use aotc_ir::loops::{Block, Value};
use rustc_hash::FxHashMap;
use wasm_encoder::ValType;

pub struct Locals {
    /// Of the parameters, and then of the declared locals.
    types: Vec<ValType>,
    parameters: usize,
    assigned: FxHashMap<Value, u32>,
    free: Vec<u32>,
}

impl Locals {
    pub fn new(parameters: u32) -> Self {
        Self {
            types: vec![ValType::I64; parameters as usize],
            parameters: parameters as usize,
            assigned: (0..parameters).map(|position| (Value(position), position)).collect(),
            free: Vec::new(),
        }
    }

    pub fn of(&self, value: Value) -> Option<u32> {
        self.assigned.get(&value).copied()
    }

    pub fn assign(&mut self, value: Value, kind: ValType) -> u32 {
        let reused = self.free.iter().rposition(|&local| self.types[local as usize] == kind);
        let local = reused.map(|position| self.free.remove(position)).unwrap_or_else(|| {
            self.types.push(kind);
            self.types.len() as u32 - 1
        });
        self.assigned.insert(value, local);
        local
    }

    pub fn hand_over(&mut self, from: Value, to: Value) {
        let local = self.assigned.remove(&from).expect("only a value with a local hands it over");
        self.assigned.insert(to, local);
    }

    pub fn release(&mut self, value: Value) {
        self.free.extend(self.assigned.remove(&value));
    }

    pub fn declared(&self) -> impl Iterator<Item = ValType> {
        self.types[self.parameters..].iter().copied()
    }
}

/// For each statement, the block's own values that nothing reads after it. One more entry has those
/// that last to the end.
pub fn last_uses(block: &Block) -> Vec<Vec<Value>> {
    let mut last = FxHashMap::default();
    for (position, statement) in block.statements.iter().enumerate() {
        last.extend(statement.results().iter().map(|&value| (value, position)));
        statement.each_use(&mut |value| _ = last.insert(value, position));
    }
    last.extend(block.live_out().map(|value| (value, block.statements.len())));
    let mut ends = vec![Vec::new(); block.statements.len() + 1];
    for &value in block.statements.iter().flat_map(|statement| statement.results()) {
        ends[last[&value]].push(value);
    }
    ends
}
