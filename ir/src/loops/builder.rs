//! Builds a function, optimizing as it goes.
//!
//! A pure operation is folded if it can be, placed in the outermost block that has its operands,
//! and shared with an equal one there. That is all the hoisting that kernels get or need.
//!
//! Control flow takes any context that holds the builder, so its closures can use that context.

use super::{Address, Block, Callee, Function, Op, PerValue, Statement, Type, Value, sink::sink};
use crate::{Binary, DType, Dot, scalar};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Scope {
    block: Block,
    known: FxHashMap<(Op, Type), Value>,
    /// Whether the block runs whenever its parent does, so that a load can be hoisted out of it.
    is_certain: bool,
}

pub struct Builder {
    function: Function,
    scopes: Vec<Scope>,
    /// For each value, the depth of its block and the operation that defines it.
    origins: PerValue<(usize, Option<Op>)>,
}

/// An `Int` operand: a value or a number.
pub trait Int: Copy {
    fn value(self, builder: &mut Builder) -> Value;
}

impl Int for Value {
    fn value(self, _: &mut Builder) -> Value {
        self
    }
}

impl Int for i64 {
    fn value(self, builder: &mut Builder) -> Value {
        builder.pure(Type::Int, Op::Const(self as u64))
    }
}

macro_rules! integer_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, a: impl Int, b: impl Int) -> Value {
            let a = a.value(self);
            let b = b.value(self);
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl Builder {
    pub fn new(parameters: u32, lanes: usize) -> Self {
        let function = Function { parameters, lanes, ..Function::default() };
        let mut builder = Self { function, scopes: vec![Scope::default()], origins: PerValue::new() };
        (0..parameters).for_each(|_| _ = builder.fresh(Type::Int));
        builder
    }

    pub fn parameters<const N: usize>(&self) -> [Value; N] {
        assert_eq!(N, self.function.parameters as usize);
        std::array::from_fn(|position| Value(position as u32))
    }

    pub fn lanes(&self) -> usize {
        self.function.lanes
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.function.type_of(value)
    }

    /// How many blocks enclose the value's definition.
    pub fn depth(&self, value: Value) -> usize {
        self.origins[value].0
    }

    pub fn constant_of(&self, value: Value) -> Option<i64> {
        if let Some(Op::Const(bits)) = self.origins[value].1 { Some(bits as i64) } else { None }
    }

    fn fresh(&mut self, kind: Type) -> Value {
        let value = self.function.types.push(kind);
        self.origins[value] = (self.scopes.len() - 1, None);
        value
    }

    fn place(&mut self, depth: usize, kind: Type, op: Op) -> Value {
        let value = self.scopes[depth].block.define(&mut self.function.types, kind, op);
        self.origins[value] = (depth, Some(op));
        value
    }

    fn find_or_place(&mut self, depth: usize, kind: Type, op: Op) -> Value {
        if let Some(&known) = self.scopes[..=depth].iter().rev().find_map(|scope| scope.known.get(&(op, kind))) {
            return known;
        }
        let value = self.place(depth, kind, op);
        self.scopes[depth].known.insert((op, kind), value);
        value
    }

    fn depth_of_operands(&self, op: Op) -> usize {
        op.operands().iter().map(|&operand| self.depth(operand)).max().unwrap_or(0)
    }

    /// An operation that has no effect and cannot fail.
    pub fn pure(&mut self, kind: Type, op: Op) -> Value {
        self.find_or_place(self.depth_of_operands(op), kind, op)
    }

    /// A load from memory that does not change while the function runs.
    pub fn read(&mut self, kind: Type, op: Op) -> Value {
        let certain_from = self.scopes.iter().rposition(|scope| !scope.is_certain).unwrap_or(0);
        self.find_or_place(self.depth_of_operands(op).max(certain_from), kind, op)
    }

    /// The same, but not ahead of the loops that are open, which have no registers to keep it in.
    pub fn read_here(&mut self, kind: Type, op: Op) -> Value {
        self.find_or_place(self.scopes.len() - 1, kind, op)
    }

    /// An operation that happens exactly here: an atomic, or a load from memory that changes.
    pub fn effect(&mut self, kind: Type, op: Op) -> Value {
        self.place(self.scopes.len() - 1, kind, op)
    }

    pub fn push(&mut self, statement: Statement) {
        self.scopes.last_mut().expect("the function's body is always open").block.statements.push(statement);
    }

    pub fn int(&mut self, value: impl Int) -> Value {
        value.value(self)
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let kind = self.type_of(a);
        if kind == Type::Int {
            match (op, self.constant_of(a), self.constant_of(b)) {
                (_, Some(x), Some(y)) => return self.int(scalar::binary(op, DType::I64, x as u64, y as u64) as i64),
                (_, Some(_), None) if op.commutes() => return self.binary(op, b, a),
                (Binary::Add | Binary::Sub | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr, _, Some(0)) => {
                    return a;
                }
                (Binary::Mul | Binary::Div, _, Some(1)) => return a,
                (Binary::Mul | Binary::And, _, Some(0)) => return b,
                (Binary::Mul, _, Some(factor)) if factor > 0 && factor.count_ones() == 1 => {
                    return self.shl(a, i64::from(factor.ilog2()));
                }
                _ => {}
            }
        }
        let result = match (op.is_comparison(), kind.is_vector()) {
            (false, _) => kind,
            (true, true) => Type::INTS,
            (true, false) => Type::Int,
        };
        self.pure(result, Op::Binary(op, a, b))
    }

    integer_methods!(add Add, sub Sub, mul Mul, and And, or Or, xor Xor, shl Shl, shr Shr, min Min, max Max, eq Eq, lt Lt, le Le);

    pub fn not(&mut self, condition: Value) -> Value {
        self.eq(condition, 0)
    }

    pub fn ne(&mut self, a: impl Int, b: impl Int) -> Value {
        let equal = self.eq(a, b);
        self.not(equal)
    }

    pub fn unsigned(&mut self, op: Binary, a: impl Int, b: impl Int) -> Value {
        let a = a.value(self);
        let b = b.value(self);
        match (op, self.constant_of(a).filter(|_| self.type_of(a) == Type::Int), self.constant_of(b)) {
            (_, Some(x), Some(y)) => self.int(scalar::binary(op, DType::U64, x as u64, y as u64) as i64),
            (Binary::Div, _, Some(1)) | (Binary::Shr, _, Some(0)) => a,
            _ => self.pure(self.type_of(a), Op::Unsigned(op, a, b)),
        }
    }

    /// The same vector, as elements of `dtype`.
    pub fn bitcast(&mut self, vector: Value, dtype: DType) -> Value {
        match self.origins[vector].1 {
            _ if self.type_of(vector).dtype() == dtype => vector,
            Some(Op::Bitcast(source)) => self.bitcast(source, dtype),
            _ => self.pure(Type::Vector(dtype), Op::Bitcast(vector)),
        }
    }

    /// `sum` plus the product of two vectors, whose bytes are taken as the instruction's operands.
    pub fn dot(&mut self, dot: Dot, factors: [Value; 2], sum: Value) -> Value {
        let [a, b] = [0, 1].map(|side| self.bitcast(factors[side], dot.operands[side]));
        self.pure(self.type_of(sum), Op::Dot(dot, a, b, sum))
    }

    pub fn select(&mut self, condition: Value, then: impl Int, otherwise: impl Int) -> Value {
        let then = then.value(self);
        let otherwise = otherwise.value(self);
        match self.constant_of(condition) {
            Some(0) => otherwise,
            Some(_) => then,
            None => self.pure(self.type_of(then), Op::Select(condition, then, otherwise)),
        }
    }

    /// Reserves bytes in the frame and gives their address.
    pub fn frame(&mut self, bytes: usize) -> Value {
        let offset = self.function.frame_bytes;
        self.function.frame_bytes += (bytes as u32).next_multiple_of(64);
        self.pure(Type::Int, Op::Frame(offset))
    }

    /// A scalar integer from memory that may change.
    pub fn load(&mut self, dtype: DType, base: Value, offset: i32) -> Value {
        self.effect(Type::Int, Op::Load(dtype, Address::new(base, offset)))
    }

    pub fn store(&mut self, dtype: DType, base: Value, offset: i32, value: impl Int) {
        let value = value.value(self);
        self.push(Statement::Store(dtype, Address::new(base, offset), value));
    }

    pub fn call(&mut self, callee: Callee, arguments: &[Value]) {
        self.push(Statement::Call { result: None, callee, arguments: arguments.to_vec() });
    }

    pub fn call_for(&mut self, kind: Type, callee: Callee, arguments: &[Value]) -> Value {
        let result = self.fresh(kind);
        self.push(Statement::Call { result: Some(result), callee, arguments: arguments.to_vec() });
        result
    }

    pub fn give(&mut self, result: impl Int) {
        let result = result.value(self);
        self.function.has_result = true;
        self.push(Statement::Return(Some(result)));
    }

    fn open(&mut self, is_certain: bool) {
        self.scopes.push(Scope { is_certain, ..Scope::default() });
    }

    fn close(&mut self, yields: Vec<Value>) -> Block {
        Block { yields, ..self.scopes.pop().expect("a block is open").block }
    }

    fn like(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.fresh(self.type_of(value))).collect()
    }

    /// Gives what `arm(context, true)` yields if `condition` is not 0, else what `arm(context, false)` does.
    pub fn branch<C: AsMut<Self>>(
        context: &mut C,
        condition: Value,
        mut arm: impl FnMut(&mut C, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(known) = context.as_mut().constant_of(condition) {
            return arm(context, known != 0);
        }
        let arms = [true, false].map(|taken| {
            context.as_mut().open(false);
            let yields = arm(context, taken);
            context.as_mut().close(yields)
        });
        let this = context.as_mut();
        let results = this.like(&arms[usize::from(arms[0].returns())].yields);
        this.push(Statement::If { condition, arms, results: results.clone() });
        results
    }

    /// Like [`Builder::branch`], for a condition that nearly always holds.
    pub fn check<C: AsMut<Self>>(
        context: &mut C,
        condition: Value,
        mut arm: impl FnMut(&mut C, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        let has_arms = context.as_mut().constant_of(condition).is_none();
        Self::branch(context, condition, |context, taken| {
            if has_arms {
                context.as_mut().scopes.last_mut().expect("an arm is open").block.is_rare = !taken;
            }
            arm(context, taken)
        })
    }

    pub fn when<C: AsMut<Self>>(context: &mut C, condition: Value, then: impl FnOnce(&mut C)) {
        // The arm stays a block even if it is certain, because it may end in a return.
        if context.as_mut().constant_of(condition) != Some(0) {
            context.as_mut().open(false);
            then(context);
            let this = context.as_mut();
            let arms = [this.close(Vec::new()), Block::default()];
            this.push(Statement::If { condition, arms, results: Vec::new() });
        }
    }

    /// Runs `body` on the carried values once, and again while the condition that it gives holds.
    pub fn repeat<C: AsMut<Self>>(
        context: &mut C,
        initial: &[Value],
        body: impl FnOnce(&mut C, &[Value]) -> (Vec<Value>, Value),
    ) -> Vec<Value> {
        context.as_mut().open(true);
        let carried = context.as_mut().like(initial);
        let (yields, repeat) = body(context, &carried);
        let this = context.as_mut();
        let body = Block { carried, repeat: Some(repeat), ..this.close(yields) };
        let results = this.like(initial);
        this.push(Statement::Loop { initial: initial.to_vec(), body, results: results.clone() });
        results
    }

    /// Runs `body` for each of `0..count`, which must not be empty, passing values along.
    pub fn count_from_one<C: AsMut<Self>>(
        context: &mut C,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut C, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let zero = context.as_mut().int(0);
        if context.as_mut().constant_of(count) == Some(1) {
            return body(context, zero, initial);
        }
        let mut results = Self::repeat(context, &[initial, &[zero]].concat(), |context, carried| {
            let (&at, carried) = carried.split_last().expect("the counter is carried");
            let mut yields = body(context, at, carried);
            // Never shared with an `at + 1` in the body, which would keep two counters alive.
            let this = context.as_mut();
            let one = this.int(1);
            let next = this.effect(Type::Int, Op::Binary(Binary::Add, at, one));
            yields.push(next);
            (yields, this.lt(next, count))
        });
        results.pop();
        results
    }

    /// Like [`Builder::count_from_one`], for a count that may be 0 or less.
    pub fn count<C: AsMut<Self>>(
        context: &mut C,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut C, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let has_any = context.as_mut().lt(0, count);
        let mut body = Some(body);
        Self::branch(context, has_any, |context, taken| match body.take_if(|_| taken) {
            Some(body) => Self::count_from_one(context, count, initial, body),
            None => initial.to_vec(),
        })
    }

    pub fn for_each<C: AsMut<Self>>(context: &mut C, count: Value, body: impl FnOnce(&mut C, Value)) {
        Self::count(context, count, &[], |context, at, _| {
            body(context, at);
            Vec::new()
        });
    }

    pub fn finish(mut self) -> Function {
        let mut body = self.close(Vec::new());
        remove_unused(&mut body, &mut PerValue::new());
        sink(&mut body);
        if !self.function.types.values().any(|kind| kind.is_vector()) {
            self.function.lanes = 1;
        }
        let function = Function { body, ..self.function };
        debug_assert_eq!(function.verify(), Ok(()));
        function
    }
}

fn remove_unused(block: &mut Block, is_used: &mut PerValue<bool>) {
    block.live_out().for_each(|value| is_used[value] = true);
    for mut statement in std::mem::take(&mut block.statements).into_iter().rev() {
        if matches!(statement, Statement::Let(value, op) if !is_used[value] && !op.is_atomic()) {
            continue;
        }
        statement.blocks_mut().iter_mut().for_each(|inner| remove_unused(inner, is_used));
        statement.operands().into_iter().for_each(|value| is_used[value] = true);
        block.statements.push(statement);
    }
    block.statements.reverse();
}

impl AsMut<Builder> for Builder {
    fn as_mut(&mut self) -> &mut Builder {
        self
    }
}
