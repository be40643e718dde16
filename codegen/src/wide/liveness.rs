//! Where each value is defined and used, in the order that the emitter visits statements.
//!
//! Every statement has a position, and so has the end of every block, where its yields are used.

use aotc_ir::loops::{Block, Function, Op, Statement, Type, Value};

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
    pub definitions: Vec<Option<Op>>,
    pub lives: Vec<Life>,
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
        let mut this = Self {
            function,
            definitions: function.definitions(),
            lives: vec![Life::default(); function.types.len()],
            position: 0,
            loops: Vec::new(),
        };
        let mut counts = vec![0; function.types.len()];
        let mut count = |values: &[Value]| values.iter().for_each(|value| counts[value.0 as usize] += 1);
        function.body.walk(&mut |statement| {
            count(&statement.operands());
            statement.blocks().iter().for_each(|block| count(&block.yields));
            if let Statement::Loop { repeat, .. } = statement {
                count(&[*repeat]);
            }
        });
        this.defer(&function.body, None, &counts);
        this.block(&function.body, None);
        this
    }

    pub fn of(&self, value: Value) -> &Life {
        &self.lives[value.0 as usize]
    }

    fn defer(&mut self, block: &Block, repeat: Option<Value>, counts: &[u32]) {
        let mut tested: rustc_hash::FxHashSet<Value> = repeat.into_iter().collect();
        for statement in block.statements.iter().rev() {
            match statement {
                Statement::Let(_, Op::Select(condition, ..)) | Statement::If { condition, .. } => {
                    _ = tested.insert(*condition)
                }
                Statement::Let(value, Op::Binary(op, a, _) | Op::Unsigned(op, a, _))
                    if op.is_comparison() && self.function.type_of(*a) == Type::Int =>
                {
                    self.lives[value.0 as usize].is_deferred = tested.contains(value) && counts[value.0 as usize] == 1;
                }
                _ => {}
            }
            let repeat = if let Statement::Loop { repeat, .. } = statement { Some(*repeat) } else { None };
            statement.blocks().iter().for_each(|inner| self.defer(inner, repeat, counts));
        }
    }

    fn note_use(&mut self, value: Value) {
        if let Some(op) = self.definitions[value.0 as usize].filter(|_| self.of(value).is_deferred) {
            return op.operands().into_iter().for_each(|operand| self.note_use(operand));
        }
        let life = &mut self.lives[value.0 as usize];
        life.uses.push(self.position);
        life.end = life.end.max(self.position);
        if let Some((_, outside)) = self.loops.iter_mut().find(|(start, _)| life.start < *start) {
            outside.push(value);
        }
    }

    fn define(&mut self, values: &[Value]) {
        values.iter().for_each(|value| {
            (self.lives[value.0 as usize].start, self.lives[value.0 as usize].end) = (self.position, self.position)
        });
    }

    fn block(&mut self, block: &Block, repeat: Option<Value>) {
        for statement in &block.statements {
            self.position += 1;
            if !matches!(statement, Statement::Let(value, _) if self.of(*value).is_deferred) {
                statement.operands().into_iter().for_each(|operand| self.note_use(operand));
            }
            match statement {
                Statement::Let(value, _) => self.define(&[*value]),
                Statement::If { arms, results, .. } => {
                    arms.iter().for_each(|arm| self.block(arm, None));
                    self.define(results);
                }
                Statement::Loop { carried, body, repeat, results, .. } => {
                    self.define(carried);
                    self.loops.push((self.position, Vec::new()));
                    self.block(body, Some(*repeat));
                    let (_, outside) = self.loops.pop().expect("this loop is open");
                    outside.iter().for_each(|value| self.lives[value.0 as usize].end = self.position);
                    self.define(results);
                }
                _ => {}
            }
        }
        self.position += 1;
        block.yields.iter().copied().chain(repeat).for_each(|value| self.note_use(value));
    }
}
