//! The start of a stage's or a routine's function, which reads its arguments as it comes to need them.

use super::formula::Emitter;
use crate::{
    DType, Dim, Expr, Node, Tensor, Var,
    loops::{Address, FunctionId, Op, Type, Value},
    math, page_table,
    schedule::nest::Pointer,
};
use rustc_hash::FxHashMap;

/// What one argument of a function stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    /// Its address, that of its page table or, if it is local, its offset in scratch.
    Tensor(Tensor),
    Symbol(Var),
    Fault,
}

/// A function, and what it must be given.
pub type Written = (FunctionId, Vec<Parameter>);

pub struct Prologue<'m> {
    pub emitter: Emitter<'m>,
    /// Symbols that the function gives values to, and so is not given.
    pub computed: Vec<Var>,
    parameters: Vec<Parameter>,
    pointers: FxHashMap<Tensor, Pointer>,
}

impl<'m> Prologue<'m> {
    pub fn new(emitter: Emitter<'m>) -> Self {
        Self { emitter, computed: Vec::new(), parameters: Vec::new(), pointers: FxHashMap::default() }
    }

    fn argument(&mut self, parameter: Parameter) -> Value {
        let [arguments, _, _] = self.emitter.code.parameters();
        let offset = 8 * self.parameters.len() as i32;
        self.parameters.push(parameter);
        self.emitter.code.read(Type::Int, Op::Load(DType::I64, Address::new(arguments, offset)))
    }

    pub fn symbols(&mut self, vars: impl Iterator<Item = Var>) {
        for var in vars.filter(|var| !var.is_index()) {
            if !self.parameters.contains(&Parameter::Symbol(var)) && !self.computed.contains(&var) {
                let value = self.argument(Parameter::Symbol(var));
                self.emitter.bind(var, value);
            }
        }
    }

    /// Has `pointer` lead to `tensor`, which is in scratch if it is local.
    pub fn locate(&mut self, pointer: Pointer, tensor: Tensor, is_local: bool, is_written: bool) {
        let [_, _, scratch] = self.emitter.code.parameters();
        let given = self.argument(Parameter::Tensor(tensor));
        let address = match pointer.table {
            Some((_, table)) => {
                self.computed.push(table);
                self.emitter.bind(table, given);
                self.emitter.code.read(Type::Int, Op::Load(DType::I64, Address::new(given, page_table::PAGES)))
            }
            None if is_local => self.emitter.code.add(scratch, given),
            None => given,
        };
        self.emitter.locate(pointer.flat, address, is_written);
    }

    /// The pointer through which a routine reaches `tensor`.
    pub fn pointer(&mut self, tensor: Tensor, is_local: bool, is_written: bool) -> Pointer {
        if !self.pointers.contains_key(&tensor) {
            let pointer = Pointer::new(tensor.dtype(), tensor.paging());
            self.locate(pointer, tensor, is_local, is_written);
            self.pointers.insert(tensor, pointer);
        }
        self.pointers[&tensor]
    }

    /// `formula` with flat loads and expanded functions, and everything that it needs loaded.
    pub fn prepare(&mut self, formula: Expr, mut flatten: impl FnMut(&mut Self, Tensor, &[Dim]) -> Expr) -> Expr {
        let flat = math::expand(formula.rewrite_loads(|tensor, index| Some(flatten(self, tensor, index))));
        self.provide_for(flat);
        flat
    }

    /// Loads the symbols in `formula`, and the place for a fault if it can have one.
    pub fn provide_for(&mut self, formula: Expr) {
        self.symbols(formula.vars().iter());
        if formula.nodes().iter().any(|expr| matches!(expr.node(), Node::Lookup { .. })) {
            self.expect_faults();
        }
    }

    pub fn expect_faults(&mut self) {
        if self.emitter.fault.is_none() {
            self.emitter.fault = Some(self.argument(Parameter::Fault));
        }
    }

    pub fn finish(self, name: &str) -> Written {
        (self.emitter.module.add(name, self.emitter.code.finish()), self.parameters)
    }
}
