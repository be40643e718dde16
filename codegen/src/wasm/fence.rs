//! Keeps an engine from doing all of a block's loads before any of its arithmetic.
//!
//! V8's older optimizer, which Node 20 has, delays arithmetic to the end of its basic block, so an
//! unrolled register tile spills nearly every operand. A way out of the function that reads the sums
//! so far makes it compute them there. It is never taken, and costs one predicted branch.
//!
//! ```text
//! s1 = s0 + load a[k]              s1 = s0 + load a[k]
//!                           →      if k == −1: store s1; return
//! s2 = s1 + load a[k + 1]          s2 = s1 + load a[k + 1]
//! ```

use aotc_ir::{
    Binary, DType,
    loops::{Address, Block, Function, Op, PerValue, Statement, Type, Types, Value},
};
use rustc_hash::FxHashMap;

/// How many vectors V8 can hold on x86 and still multiply two of them.
const REGISTERS: usize = 14;
/// A fence that frees fewer registers than this is not worth its branch.
const LEAST_FREED: usize = 3;

struct Fencer {
    types: Types,
    definitions: PerValue<Option<Op>>,
    fences: i64,
}

pub fn with_fences(function: &Function) -> Function {
    let mut body = function.body.clone();
    let mut fencer = Fencer { types: function.types.clone(), definitions: function.definitions(), fences: 0 };
    if !function.has_result {
        fencer.block(&mut body, None);
    }
    Function { types: fencer.types, body, ..*function }
}

impl Fencer {
    fn is_vector(&self, value: Value) -> bool {
        self.types[value].is_vector()
    }

    fn is_load(&self, value: Value) -> bool {
        matches!(self.definitions[value], Some(Op::Load(..) | Op::LoadSplat(_)))
    }

    /// The carried value that counts up from 0, and so is never negative.
    fn counter(&self, statement: &Statement) -> Option<Value> {
        let Statement::Loop { initial, body, .. } = statement else { return None };
        let &at = body.carried.last()?;
        let &first = initial.last()?;
        let &next = body.yields.last()?;
        let Op::Binary(Binary::Add, before, step) = self.definitions[next]? else { return None };
        let counts =
            self.definitions[first]? == Op::Const(0) && before == at && self.definitions[step]? == Op::Const(1);
        (counts && !self.is_vector(at)).then_some(at)
    }

    fn block(&mut self, block: &mut Block, counter: Option<Value>) {
        let mut last_use = FxHashMap::default();
        for (position, statement) in block.statements.iter().enumerate() {
            statement.each_use(&mut |value| _ = last_use.insert(value, position));
        }
        last_use.extend(block.yields.iter().map(|&value| (value, usize::MAX)));
        let mut live: Vec<Value> = block.carried.iter().copied().filter(|&value| self.is_vector(value)).collect();
        // The registers in use if all arithmetic since the last fence or store is still to be done.
        let mut pressure = live.len();
        for (position, mut statement) in std::mem::take(&mut block.statements).into_iter().enumerate() {
            live.retain(|value| last_use.get(value).is_some_and(|&last| last >= position));
            match &mut statement {
                &mut Statement::Let(value, _) if self.is_vector(value) => {
                    let is_crowded = self.is_load(value) && pressure >= REGISTERS.max(live.len() + LEAST_FREED);
                    if let Some(counter) = counter.filter(|_| is_crowded) {
                        self.fence(block, counter, &live);
                        pressure = live.len();
                    }
                    pressure += usize::from(self.is_load(value));
                    live.push(value);
                }
                Statement::Let(..) => {}
                other => {
                    let counter = self.counter(other).or(counter);
                    other.blocks_mut().iter_mut().for_each(|inner| self.block(inner, counter));
                    live.extend(other.results().iter().filter(|&&value| self.is_vector(value)));
                    pressure = live.len();
                }
            }
            block.statements.push(statement);
        }
    }

    fn fence(&mut self, block: &mut Block, counter: Value, live: &[Value]) {
        let mut exit = Block::default();
        let mut sum = None;
        for &value in live {
            if !self.is_load(value) {
                let term = exit.define(&mut self.types, Type::FLOATS, Op::Bitcast(value));
                let add = |sum| exit.define(&mut self.types, Type::FLOATS, Op::Binary(Binary::Add, sum, term));
                sum = Some(sum.map_or(term, add));
            }
        }
        let Some(sum) = sum else { return };
        let unused_page = Address::new(exit.define(&mut self.types, Type::Int, Op::Const(0)), 0);
        exit.statements.extend([Statement::Store(DType::F32, unused_page, sum), Statement::Return(None)]);
        // Each has a number of its own, since the engine would drop a test that it has already made.
        self.fences += 1;
        let impossible = block.define(&mut self.types, Type::Int, Op::Const(-self.fences as u64));
        let condition = block.define(&mut self.types, Type::Int, Op::Binary(Binary::Eq, counter, impossible));
        block.statements.push(Statement::If { condition, arms: [exit, Block::default()], results: Vec::new() });
    }
}
