//! The state of one stage's function while it is written: where tensors are and what indices hold.
//!
//! Every load here is *flat*: its tensor is a pointer, and its one index counts elements. Vector
//! code is scalar code with one free index, the *lane*, whose extent is the number of lanes in use.

mod access;
mod arithmetic;
mod dots;
mod legalize;
mod long_sum;
mod reduction;
mod value;

pub use access::store;
pub use arithmetic::mul_add;
pub use dots::{adds_lone_product, interleave_rows};
pub use legalize::{fields, store_narrow};
pub use long_sum::LongSum;
pub use reduction::jam;

use super::integer::Integers;
use crate::{
    DType, Dim, Expr, Machine, Node, Tensor, Var,
    loops::{Address, Builder, Module, Op, Type, Value},
    schedule::nest::flat_pointer,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Known {
    values: FxHashMap<Expr, Value>,
    integers: FxHashMap<Dim, Value>,
}

pub struct Emitter<'a> {
    pub code: Builder,
    pub module: &'a mut Module,
    pub machine: &'a Machine,
    /// The index that differs between lanes, while vector code is written.
    pub lane: Option<Var>,
    /// The index of a reduction that is written out, inside the loops over its others.
    pub written_out: Option<Var>,
    /// As [`Loops`](crate::schedule::Loops) has them.
    pub chains: usize,
    pub written_runs: usize,
    /// Whether a partial vector may be stored whole, because what follows it is written later or is spare.
    pub may_overrun: bool,
    /// Likewise where it ends before this offset.
    pub overrun_limit: Option<Dim>,
    /// Where a failed lookup leaves the address of its message.
    pub fault: Option<Value>,
    /// For each pointer, its address and whether the function also writes there.
    pointers: FxHashMap<Tensor, (Value, bool)>,
    variables: FxHashMap<Var, Value>,
    known: Vec<Known>,
    /// A vector's worth of frame, for stores that the machine cannot mask.
    staging: Option<Value>,
}

impl AsMut<Builder> for Emitter<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}

impl Integers for Emitter<'_> {
    fn variable(&mut self, var: Var) -> Value {
        *self.variables.get(&var).unwrap_or_else(|| panic!("{var:?} has no value in this stage"))
    }

    fn integer(&mut self, dim: Dim) -> Value {
        if let Some(&value) = self.known.iter().rev().find_map(|known| known.integers.get(&dim)) {
            return value;
        }
        let value = self.compute(dim);
        self.innermost().integers.insert(dim, value);
        value
    }
}

/// The tensor and offset of a flat load. A routine's variable has no offset, and is none.
pub fn as_load(expr: Expr) -> Option<(Tensor, Dim)> {
    if let Node::Load(pointer, index) = expr.node() { Some((pointer, *index.first()?)) } else { None }
}

impl<'a> Emitter<'a> {
    /// A stage is `fn(arguments, task, scratch)`. Its vectors have so many 32-bit `words`, or it has none and that is 1.
    pub fn new(module: &'a mut Module, machine: &'a Machine, words: usize) -> Self {
        Self {
            code: Builder::new(3, words),
            module,
            machine,
            lane: None,
            written_out: None,
            chains: 1,
            written_runs: 0,
            may_overrun: false,
            overrun_limit: None,
            fault: None,
            pointers: FxHashMap::default(),
            variables: FxHashMap::default(),
            known: vec![Known::default()],
            staging: None,
        }
    }

    pub fn lanes(&self) -> usize {
        if self.is_vector_code() { self.machine.lanes } else { 1 }
    }

    pub fn is_vector_code(&self) -> bool {
        self.code.lanes() > 1
    }

    fn innermost(&mut self) -> &mut Known {
        self.known.last_mut().expect("the outermost scope is never left")
    }

    pub fn recall(&self, expr: Expr) -> Option<Value> {
        self.known.iter().rev().find_map(|known| known.values.get(&expr)).copied()
    }

    pub fn remember(&mut self, expr: Expr, value: Value) {
        self.innermost().values.insert(expr, value);
    }

    /// Runs `write`, and then forgets what it computed. Every nested block is written this way.
    pub fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.known.push(Known::default());
        let result = write(self);
        self.known.pop();
        result
    }

    pub fn bind(&mut self, var: Var, value: Value) {
        self.variables.insert(var, value);
    }

    /// A fresh index below `extent` that holds `value`.
    pub fn named(&mut self, extent: Dim, value: Value) -> Dim {
        if let Some(known) = self.code.constant_of(value) {
            return known.into();
        }
        let var = Var::index("x", extent);
        self.bind(var, value);
        var.into()
    }

    /// A flat tensor at `address`.
    pub fn pointer(&mut self, dtype: DType, address: Value, is_written: bool) -> Tensor {
        let pointer = flat_pointer(dtype);
        self.locate(pointer, address, is_written);
        pointer
    }

    /// Notes where a flat tensor is, and whether the function both reads and writes it.
    pub fn locate(&mut self, pointer: Tensor, address: Value, is_written: bool) {
        self.pointers.insert(pointer, (address, is_written));
    }

    /// A fresh index below `extent` that holds `dim`, and so hides how that is computed.
    pub fn opaque(&mut self, extent: Dim, dim: Dim) -> Dim {
        let value = self.integer(dim);
        self.named(extent, value)
    }

    /// Loops over `var`, whose extent may be 0.
    pub fn for_each(&mut self, var: Var, body: impl FnOnce(&mut Self)) {
        self.over(var, false, &[], |this, _| {
            body(this);
            Vec::new()
        });
    }

    /// Loops over `var`, passing values along. With `is_entered`, its extent is at least 1.
    pub fn over(
        &mut self,
        var: Var,
        is_entered: bool,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let count = self.integer(var.extent());
        let iteration = |this: &mut Self, at: Value, carried: &[Value]| {
            this.bind(var, at);
            this.scoped(|this| body(this, carried))
        };
        if is_entered || var.extent().at_least(1).is(1) {
            Builder::count_from_one(self, count, initial, iteration)
        } else {
            Builder::count(self, count, initial, iteration)
        }
    }

    /// Loops over all of `vars`, outermost first, passing values along.
    pub fn over_all(
        &mut self,
        vars: &[Var],
        is_entered: bool,
        initial: &[Value],
        body: &mut dyn FnMut(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        match vars.split_first() {
            Some((&var, inner)) => {
                self.over(var, is_entered, initial, |this, carried| this.over_all(inner, is_entered, carried, body))
            }
            None => body(self, initial),
        }
    }

    /// Loops over all of `vars`, whose extents are at least 1.
    pub fn nest(&mut self, vars: &[Var], mut body: impl FnMut(&mut Self)) {
        self.over_all(vars, true, &[], &mut |this, _| {
            body(this);
            Vec::new()
        });
    }

    pub fn branch(&mut self, condition: Value, mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>) -> Vec<Value> {
        Builder::branch(self, condition, |this, taken| this.scoped(|this| arm(this, taken)))
    }

    /// A branch on indices that gives no values.
    pub fn either(&mut self, holds: Dim, mut arm: impl FnMut(&mut Self, bool)) {
        let holds = self.integer(holds);
        self.branch(holds, |this, taken| {
            arm(this, taken);
            Vec::new()
        });
    }

    /// A branch on indices that gives one value.
    pub fn choose(&mut self, holds: Dim, mut arm: impl FnMut(&mut Self, bool) -> Value) -> Value {
        let holds = self.integer(holds);
        self.branch(holds, |this, taken| vec![arm(this, taken)])[0]
    }

    /// The part that changes in the innermost loop becomes the index register, and the constant
    /// the displacement, so that neighbouring loads share all their arithmetic.
    pub fn address(&mut self, pointer: Tensor, offset: Dim) -> Address {
        let bytes = offset * pointer.dtype().bytes();
        let displacement =
            i32::try_from(bytes.constant_term()).ok().filter(|bytes| bytes.unsigned_abs() < 1 << 30).unwrap_or(0);
        let bytes = bytes - displacement;
        let start = self.pointers[&pointer].0;
        let depth = |dim: Dim| dim.vars().iter().map(|var| self.code.depth(self.variables[&var])).max().unwrap_or(0);
        let deepest = depth(bytes).max(self.code.depth(start));
        let inner = bytes.filtered(|term| depth(term.clone().into()) == deepest && !term.factors.is_empty());
        let outer = self.integer(bytes - inner);
        let base = self.code.add(start, outer);
        Address { base, index: (!inner.is(0)).then(|| self.integer(inner)), offset: displacement }
    }

    /// A pointer to `offset` in `source` where `holds`, and otherwise to `elsewhere`.
    pub fn pointer_or(&mut self, holds: Dim, source: Tensor, offset: Dim, elsewhere: Value) -> Tensor {
        let holds = self.integer(holds);
        let inside = self.address_value(source, offset);
        let chosen = self.code.select(holds, inside, elsewhere);
        self.pointer(source.dtype(), chosen, self.pointers[&source].1)
    }

    /// Where `offset` lies in `pointer`, as one value.
    pub fn address_value(&mut self, pointer: Tensor, offset: Dim) -> Value {
        let bytes = self.integer(offset * pointer.dtype().bytes());
        self.code.add(self.pointers[&pointer].0, bytes)
    }

    pub fn read(&mut self, pointer: Tensor, kind: Type, op: Op) -> Value {
        if self.pointers[&pointer].1 { self.code.effect(kind, op) } else { self.code.read(kind, op) }
    }

    pub fn read_here(&mut self, pointer: Tensor, kind: Type, op: Op) -> Value {
        if self.pointers[&pointer].1 { self.code.effect(kind, op) } else { self.code.read_here(kind, op) }
    }

    pub fn varies(&self, expr: Expr) -> bool {
        self.lane.is_some_and(|lane| expr.uses(lane))
    }

    /// Runs `write` with a fresh lane index of `count` lanes.
    pub fn with_lanes<T>(&mut self, count: Dim, write: impl FnOnce(&mut Self, Dim) -> T) -> T {
        let lane = Var::index("lane", count);
        let outer = self.lane.replace(lane);
        let result = write(self, lane.into());
        self.lane = outer;
        result
    }
}
