//! Where each value is defined and used, in the order that the emitter visits statements.
//!
//! Every statement has a position, and so has the end of every block, where its yields are used.

use aotc_ir::loops::{Block, Function, Op, PerValue, Statement, Type, Value};
use itertools::Itertools;

#[derive(Clone, Default)]
pub struct Life {
    pub start: u32,
    /// The last position that needs it. A use inside a loop lasts to the loop's end.
    pub end: u32,
    pub uses: Vec<u32>,
    /// A comparison that is made where its one user needs the flags.
    pub is_deferred: bool,
}

pub struct Liveness<'a> {
    function: &'a Function,
    pub definitions: PerValue<Option<Op>>,
    pub lives: PerValue<Life>,
    position: u32,
    /// For each open loop, its position and the values from outside that it uses.
    loops: Vec<(u32, Vec<Value>)>,
}

/// The number of positions that a block takes.
pub fn length(block: &Block) -> u32 {
    1 + block.statements.iter().map(|statement| 1 + statement.blocks().iter().map(length).sum::<u32>()).sum::<u32>()
}

impl<'a> Liveness<'a> {
    pub fn new(function: &'a Function) -> Self {
        let definitions = function.definitions();
        let mut this = Self { function, definitions, lives: PerValue::new(), position: 0, loops: Vec::new() };
        this.defer(&function.body, &function.use_counts());
        this.block(&function.body);
        this
    }

    pub fn of(&self, value: Value) -> &Life {
        &self.lives[value]
    }

    /// How many of `values` need a register at one time.
    pub fn most_alive(&self, values: impl Iterator<Item = Value>) -> usize {
        let changes = |life: &Life| [(life.start, 1), (life.end.max(life.start + 1), -1)];
        let mut alive = 0;
        let mut most = 0;
        for (_, change) in values.flat_map(|value| changes(self.of(value))).sorted() {
            alive += change;
            most = most.max(alive);
        }
        most as usize
    }

    fn defer(&mut self, block: &Block, counts: &PerValue<usize>) {
        let mut tested: rustc_hash::FxHashSet<Value> = block.repeat.into_iter().collect();
        for statement in block.statements.iter().rev() {
            match statement {
                Statement::Let(_, Op::Select(condition, ..)) | Statement::If { condition, .. } => {
                    _ = tested.insert(*condition)
                }
                Statement::Let(value, Op::Binary(op, a, _) | Op::Unsigned(op, a, _))
                    if op.is_comparison() && self.function.type_of(*a) == Type::Int =>
                {
                    self.lives[*value].is_deferred = tested.contains(value) && counts[*value] == 1;
                }
                _ => {}
            }
            statement.blocks().iter().for_each(|inner| self.defer(inner, counts));
        }
    }

    fn note_use(&mut self, value: Value) {
        if let Some(op) = self.definitions[value].filter(|_| self.of(value).is_deferred) {
            return op.operands().into_iter().for_each(|operand| self.note_use(operand));
        }
        let life = &mut self.lives[value];
        life.uses.push(self.position);
        life.end = life.end.max(self.position);
        if let Some((_, outside)) = self.loops.iter_mut().find(|(start, _)| life.start < *start) {
            outside.push(value);
        }
    }

    fn define(&mut self, values: &[Value]) {
        for &value in values {
            self.lives[value].start = self.position;
            self.lives[value].end = self.position;
        }
    }

    fn block(&mut self, block: &Block) {
        for statement in &block.statements {
            self.position += 1;
            if !matches!(statement, Statement::Let(value, _) if self.of(*value).is_deferred) {
                statement.operands().into_iter().for_each(|operand| self.note_use(operand));
            }
            if let Statement::Loop { body, .. } = statement {
                self.define(&body.carried);
                self.loops.push((self.position, Vec::new()));
                self.block(body);
                let (_, outside) = self.loops.pop().expect("this loop is open");
                outside.into_iter().for_each(|value| self.lives[value].end = self.position);
            } else {
                statement.blocks().iter().for_each(|arm| self.block(arm));
            }
            self.define(statement.results());
        }
        self.position += 1;
        block.live_out().for_each(|value| self.note_use(value));
    }
}
