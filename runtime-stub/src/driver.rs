//! A function that acts on a context and gives a status: its sizes, its failures and its buffers.

use crate::{
    context::{ADDRESS, CAPACITY, ERROR, EntryLayout, IS_CANCELLED, Layout, Status},
    entry::Entry,
    error_text::{ErrorText, Number},
    page_copies::PageCopies,
    platform::Primitives,
    states::State,
    words::{Words, string},
};
use aotc_ir::{
    Binary, DType, Dim, Var,
    dim::Range,
    loops::{Builder, Callee, FunctionId, Int, Module, Op, Type, Value},
    lower::Integers,
};
use std::collections::BTreeMap;

/// No product of sizes may be larger, so that sums of them cannot overflow either.
const LARGEST_PRODUCT: f64 = (1u64 << 52) as f64;

/// What every part of the driver refers to.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    /// The entry whose `run` is being written, and its part of the context. Other functions do not use them.
    pub entry: &'a Entry,
    pub own: &'a EntryLayout,
    pub entries: &'a [Entry],
    pub state: &'a [State],
    pub layout: &'a Layout,
    pub platform: &'a Primitives,
    /// See [`crate::buffer::grow`] and [`crate::launch::function`].
    pub grow: FunctionId,
    pub launch: FunctionId,
    /// See [`crate::error_text::function`].
    pub write_error: FunctionId,
    pub page_copies: &'a PageCopies,
    /// See [`crate::page_placement::function`].
    pub place_pages: FunctionId,
    /// See [`crate::footprint::fixed_scratch`].
    pub fixed_scratch: i64,
    /// What times the launches, if they are timed.
    pub clock: Option<fn(&mut Builder) -> Value>,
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
        if let Some(&known) = self.parts.get_or_insert_default().get(&dim) {
            return known;
        }
        let value = self.compute(dim);
        if is_whole {
            self.parts = None;
        } else {
            self.parts.get_or_insert_default().insert(dim, value);
        }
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
                let x = code.pure(Type::F64, Op::Convert(a));
                let y = code.pure(Type::F64, Op::Convert(b));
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

    /// Like [`Driver::fail_if`], with a message that holds numbers. Those are computed only if it fails.
    pub fn fail_with(&mut self, condition: Value, status: Status, text: &ErrorText) {
        // What is loaded on this path has no value on the other.
        let symbols = self.symbols.clone();
        Builder::when(self, condition, |this| {
            for (position, &number) in (0..).zip(&text.numbers) {
                let value = match number {
                    Number::Size(size) => this.integer(size),
                    Number::Computed(value) => value,
                };
                this.code.set(this.context, this.shared.layout.message_numbers + 8 * position, value);
            }
            let template = string(&mut this.code, this.module, &text.template);
            this.code.call(Callee::Function(this.shared.write_error), &[this.context, template]);
            this.code.give(status as i64);
        });
        self.symbols = symbols;
    }

    /// Blames the arguments unless the two are equal.
    pub fn expect(&mut self, value: Value, expected: impl Int, message: &str) {
        let differs = self.code.ne(value, expected);
        self.fail_if(differs, Status::BadArgument, message);
    }

    pub fn fail_if_cancelled(&mut self) {
        let is_cancelled = self.code.get(self.context, IS_CANCELLED);
        self.fail_if(is_cancelled, Status::Cancelled, "the call was cancelled");
    }

    /// Calls another such function, and passes its failure on. It may have set any symbol.
    pub fn call(&mut self, function: FunctionId) {
        let status = self.code.call_for(Type::Int, Callee::Function(function), &[self.context]);
        Builder::when(&mut self.code, status, |code| code.give(status));
        self.symbols.clear();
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

    pub fn product_of(&mut self, factors: &[Value]) -> Value {
        let one = self.code.int(1);
        factors.iter().fold(one, |product, &factor| self.multiply(product, factor))
    }

    pub fn set_symbol(&mut self, var: Var, value: Value) {
        self.code.set(self.context, self.shared.layout.symbol(var), value);
        self.symbols.insert(var, value);
    }

    /// Makes room for `bytes` in a buffer that keeps nothing, and gives its address, which is never null. One that
    /// has been outgrown gets half as much again, so that a cache that grows on every call seldom allocates.
    pub fn grow_ahead(&mut self, buffer: Value, bytes: Value) -> Value {
        let code = &mut self.code;
        let needed = code.max(bytes, 1);
        let capacity = code.get(buffer, CAPACITY);
        let is_short = code.lt(capacity, needed);
        let is_outgrown = code.select(capacity, is_short, 0);
        let half = code.shr(needed, 1);
        let spare = code.select(is_outgrown, half, 0);
        let wanted = code.add(needed, spare);
        self.grow(buffer, wanted, 0)
    }

    /// Grows the buffer at this address, keeping its first `kept` bytes, and gives where its memory is.
    pub fn grow(&mut self, buffer: Value, bytes: Value, kept: impl Int) -> Value {
        let kept = self.code.int(kept);
        let arguments = [self.context, buffer, bytes, kept];
        let failed = self.code.call_for(Type::Int, Callee::Function(self.shared.grow), &arguments);
        self.fail_if(failed, Status::OutOfMemory, "out of memory");
        self.code.get(buffer, ADDRESS)
    }
}
