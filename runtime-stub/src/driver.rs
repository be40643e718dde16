//! The plan as code: checks, arena offsets, launches and control flow.
//!
//! All state is in the context, so the plan is cut into functions `(context) -> status` of a few
//! dozen actions, which keeps compile time linear.

use crate::{
    context::{ERROR, FAULT, Layout, SCRATCH, Status, THREADS, Words, string},
    platform::Platform,
};
use aotc_ir::{
    Binary, DType, Dim, Var,
    dim::Range,
    graph::Check,
    loops::{Builder, Callee, FunctionId, Module, Op, Type, Value},
    lower::Integers,
    program::{ALIGNMENT, Action, Argument, Copy, Launch, Place, Program, Size},
};
use std::collections::BTreeMap;

const ACTIONS_PER_FUNCTION: usize = 32;
/// No product of sizes may be larger, so that sums of them cannot overflow either.
const LARGEST_PRODUCT: f64 = (1u64 << 52) as f64;
/// A kernel with fewer operations and bytes than this is over before another thread could help.
const LEAST_SHARED_WORK: i64 = 150_000;

/// What every part of the driver refers to.
pub struct Shared<'a> {
    pub program: &'a Program,
    pub layout: &'a Layout,
    pub grow: FunctionId,
    pub platform: &'a Platform,
    pub is_profiled: bool,
}

/// A function of the driver while it is written. Its first parameter is the context.
pub struct Driver<'a> {
    pub code: Builder,
    pub module: &'a mut Module,
    pub shared: &'a Shared<'a>,
    pub context: Value,
    symbols: BTreeMap<Var, Value>,
    /// While an expression is computed, the parts of it that already are.
    parts: Option<BTreeMap<Dim, Value>>,
    /// While sizes are computed, whether a product has been too large.
    overflow: Option<Value>,
    /// How many launches come before the next one in the plan.
    launches: usize,
}

impl AsMut<Builder> for Driver<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}

impl Integers for Driver<'_> {
    fn variable(&mut self, var: Var) -> Value {
        *self.symbols.entry(var).or_insert_with(|| self.code.get(self.context, self.shared.layout.symbol(var)))
    }

    /// Parts are shared within one expression only, since symbols change and overflow is not always watched.
    fn integer(&mut self, dim: Dim) -> Value {
        let is_whole = self.parts.is_none();
        let value = self.parts.get_or_insert_default().get(&dim).copied().unwrap_or_else(|| self.compute(dim));
        self.parts.get_or_insert_default().insert(dim, value);
        self.parts.take_if(|_| is_whole);
        value
    }

    /// Ranges rest on facts, and the driver is what checks those.
    fn range_of(&self, _: Dim) -> Range {
        DType::I64.range()
    }

    fn multiply(&mut self, a: Value, b: Value) -> Value {
        let code = &mut self.code;
        match (self.overflow, code.constant_of(a), code.constant_of(b)) {
            (None, ..) | (_, Some(1), _) | (_, _, Some(1)) => {}
            (Some(before), Some(a), Some(b)) => {
                self.overflow = Some(code.or(before, i64::from((a as f64 * b as f64).abs() > LARGEST_PRODUCT)))
            }
            (Some(before), ..) => {
                let [x, y] = [a, b].map(|factor| code.pure(Type::F64, Op::Convert(factor)));
                let product = code.binary(Binary::Mul, x, y);
                let square = code.binary(Binary::Mul, product, product);
                let limit = code.pure(Type::F64, Op::Const((LARGEST_PRODUCT * LARGEST_PRODUCT).to_bits()));
                let is_too_large = code.binary(Binary::Lt, limit, square);
                self.overflow = Some(code.or(before, is_too_large));
            }
        }
        self.code.mul(a, b)
    }
}

impl<'a> Driver<'a> {
    pub fn new(module: &'a mut Module, shared: &'a Shared<'a>, parameters: u32) -> Self {
        Self {
            code: Builder::new(parameters, 1),
            module,
            shared,
            context: Value(0),
            symbols: BTreeMap::new(),
            parts: None,
            overflow: None,
            launches: 0,
        }
    }

    pub fn finish(mut self, name: &str) -> FunctionId {
        self.code.give(0);
        self.module.add(name, self.code.finish())
    }

    pub fn fail_if(&mut self, condition: Value, status: Status, message: &str) {
        Builder::when(self, condition, |this| {
            let message = string(&mut this.code, this.module, message);
            this.code.set(this.context, ERROR, message);
            this.code.give(status as i64);
        });
    }

    pub fn fail_unless(&mut self, condition: Value, status: Status, message: &str) {
        let fails = self.code.not(condition);
        self.fail_if(fails, status, message);
    }

    /// Runs `compute`, and fails the run if a product in it was too large.
    pub fn checked<T>(&mut self, status: Status, message: &str, compute: impl FnOnce(&mut Self) -> T) -> T {
        self.overflow = Some(self.code.int(0));
        let result = compute(self);
        let overflow = self.overflow.take().expect("it was set above");
        self.fail_if(overflow, status, message);
        result
    }

    pub fn sizes<T>(&mut self, compute: impl FnOnce(&mut Self) -> T) -> T {
        self.checked(Status::OutOfMemory, "a tensor is too large for any memory", compute)
    }

    pub fn product(&mut self, factors: &[Dim]) -> Value {
        factors.iter().fold(self.code.int(1), |product, &factor| {
            let factor = self.integer(factor);
            self.multiply(product, factor)
        })
    }

    pub fn set_symbol(&mut self, var: Var, value: Value) {
        self.code.set(self.context, self.shared.layout.symbol(var), value);
        self.symbols.insert(var, value);
    }

    /// Grows the buffer at this address, and gives where its memory is.
    pub fn grow(&mut self, buffer: Value, bytes: Value, kept: Value) -> Value {
        let failed = self.code.call_for(Type::Int, Callee::Function(self.shared.grow), &[buffer, bytes, kept]);
        self.fail_if(failed, Status::OutOfMemory, "out of memory");
        self.code.get(buffer, 0)
    }

    fn grow_field(&mut self, offset: i32, bytes: Value) -> Value {
        let buffer = self.code.field(self.context, offset);
        let nothing = self.code.int(0);
        self.grow(buffer, bytes, nothing)
    }

    fn address(&mut self, place: Place) -> Value {
        let layout = self.shared.layout;
        let offset = match place {
            Place::Input(number) => layout.input(number),
            Place::Output(number) => layout.output(number),
            Place::Slot(number) => layout.slot(number),
            Place::Cell(number) => layout.cell(number),
            Place::Weight(offset) => {
                let weights = self.code.pure(Type::Int, Op::Weights);
                return self.code.add(weights, offset as i64);
            }
        };
        self.code.get(self.context, offset)
    }

    /// Runs `actions` in functions of their own, and passes a failure on.
    pub fn run(&mut self, actions: &[Action]) {
        for chunk in actions.chunks(ACTIONS_PER_FUNCTION) {
            let mut part = Driver { launches: self.launches, ..Driver::new(self.module, self.shared, 1) };
            chunk.iter().for_each(|action| part.action(action));
            self.launches = part.launches;
            let function = part.finish("stub.plan");
            let status = self.code.call_for(Type::Int, Callee::Function(function), &[self.context]);
            Builder::when(&mut self.code, status, |code| code.give(status));
        }
        self.symbols.clear();
    }

    fn flag(&mut self, place: Place) -> Value {
        let address = self.address(place);
        self.code.load(DType::U8, address, 0)
    }

    fn action(&mut self, action: &Action) {
        match action {
            Action::Check(check) => self.check(check),
            Action::Reserve { block, slots } => self.reserve(*block, slots),
            Action::PlaceOutputs => self.place_outputs(),
            Action::Launch(launch) => self.launch(launch),
            Action::Bind(var, place) => {
                let address = self.address(*place);
                let value = self.code.get(address, 0);
                self.set_symbol(*var, value);
            }
            Action::Assign(copies, sizes) => {
                let values: Vec<Value> = sizes.iter().map(|&(_, size)| self.integer(size)).collect();
                copies.iter().for_each(|copy| self.copy(copy));
                sizes.iter().zip(values).for_each(|(&(var, _), value)| self.set_symbol(var, value));
            }
            Action::If(place, branches) => {
                let holds = self.flag(*place);
                Builder::branch(self, holds, |this, taken| {
                    this.run(&branches[usize::from(!taken)]);
                    Vec::new()
                });
            }
            Action::While(place, body) => {
                let enters = self.flag(*place);
                Builder::when(self, enters, |this| {
                    Builder::repeat(this, &[], |this, _| {
                        this.run(body);
                        (Vec::new(), this.flag(*place))
                    });
                });
            }
        }
    }

    /// A check on the inputs' sizes alone blames the arguments, and says which inputs have those sizes.
    fn check(&mut self, check: &Check) {
        let source = |var: Var| {
            let axis_of = |input: &aotc_ir::graph::Port| {
                Some((input.shape.iter().position(|extent| extent.as_var() == Some(var))?, input.name.clone()))
            };
            self.shared
                .program
                .inputs
                .iter()
                .find_map(axis_of)
                .map(|(axis, name)| format!("{var} is axis {axis} of the input {name:?}"))
        };
        let (status, message) = match check.holds.vars().iter().map(source).collect::<Option<Vec<String>>>() {
            Some(sources) => (Status::BadArgument, format!("{}; {}", check.message, sources.join(", "))),
            None => (Status::BadValue, check.message.to_string()),
        };
        let holds = self.sizes(|this| this.integer(check.holds));
        self.fail_unless(holds, status, &message);
    }

    fn reserve(&mut self, block: usize, slots: &[(usize, Vec<Size>)]) {
        let mut offsets = Vec::new();
        let mut end = self.code.int(0);
        self.sizes(|this| {
            for (_, sizes) in slots {
                let largest = sizes.iter().fold(this.code.int(0), |largest, size| {
                    let bytes = this.product(size);
                    this.code.max(largest, bytes)
                });
                offsets.push(end);
                let padded = this.code.add(largest, ALIGNMENT as i64 - 1);
                let aligned = this.code.and(padded, -(ALIGNMENT as i64));
                let sum = this.code.add(end, aligned);
                // Too much to allocate, yet far from overflowing however many slots follow.
                end = this.code.min(sum, 1 << 60);
            }
        });
        let start = self.grow_field(self.shared.layout.block(block), end);
        for (&(slot, _), offset) in slots.iter().zip(offsets) {
            let address = self.code.add(start, offset);
            self.code.set(self.context, self.shared.layout.slot(slot), address);
        }
    }

    fn copy(&mut self, copy: &Copy) {
        let bytes = self.integer(copy.bytes);
        let offset = self.integer(copy.offset);
        let cell = self.code.field(self.context, self.shared.layout.cell(copy.cell));
        let end = self.code.add(offset, bytes);
        let start = self.grow(cell, end, offset);
        let from = self.address(copy.from);
        let to = self.code.add(start, offset);
        self.shared.platform.copy(&mut self.code, to, from, bytes);
    }

    fn launch(&mut self, launch: &Launch) {
        let context = self.context;
        let layout = self.shared.layout;
        let mut scratch = self.code.int(0);
        if !launch.scratch.is(0) {
            let threads = self.code.get(context, THREADS);
            scratch = self.sizes(|this| this.integer(launch.scratch));
            let all = self.code.mul(scratch, threads);
            self.grow_field(SCRATCH, all);
        }
        for (position, argument) in (0..).zip(&launch.arguments) {
            let value = match *argument {
                Argument::Address(place) => self.address(place),
                Argument::Integer(dim) => self.integer(dim),
                Argument::Fault => self.code.field(context, FAULT),
            };
            self.code.set(context, layout.arguments + 8 * position, value);
        }
        let function = self.code.pure(Type::Int, Op::Function(launch.function));
        let tasks = self.integer(launch.tasks);
        let work =
            self.integer(if launch.tasks.is(1) { 0.into() } else { launch.summary.operations + launch.summary.bytes });
        let is_large = self.code.le(LEAST_SHARED_WORK, work);
        self.timed(|this| {
            this.code
                .call(Callee::Function(this.shared.platform.launch()), &[context, function, tasks, scratch, is_large])
        });
        if launch.arguments.iter().any(|argument| matches!(argument, Argument::Fault)) {
            let message = self.code.get(context, FAULT);
            Builder::when(&mut self.code, message, |code| {
                code.set(context, ERROR, message);
                code.set(context, FAULT, 0);
                code.give(Status::BadValue as i64);
            });
        }
    }

    fn timed(&mut self, launch: impl FnOnce(&mut Self)) {
        let start = self.shared.is_profiled.then(|| self.shared.platform.nanoseconds(&mut self.code));
        launch(self);
        if let Some(start) = start {
            let end = self.shared.platform.nanoseconds(&mut self.code);
            let counter = self.shared.layout.profile + 8 * self.launches as i32;
            let spent = self.code.sub(end, start);
            let before = self.code.get(self.context, counter);
            let total = self.code.add(before, spent);
            self.code.set(self.context, counter, total);
        }
        self.launches += 1;
    }
}
