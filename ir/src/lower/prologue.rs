//! The start of a stage's or a routine's function, which reads its arguments as it comes to need them.

use super::formula::Emitter;
use crate::{
    DType, Dim, Expr, Node, Tensor, Var,
    loops::{Address, FunctionId, Op, Type, Value},
    math,
};
use rustc_hash::FxHashMap;

/// What one argument of a function stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    /// Its address or, if it is local, its offset in scratch.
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
    pointers: FxHashMap<Tensor, Tensor>,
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

    /// The address of `tensor`, which is in scratch if it is local.
    pub fn address(&mut self, tensor: Tensor, is_local: bool) -> Value {
        let [_, _, scratch] = self.emitter.code.parameters();
        let value = self.argument(Parameter::Tensor(tensor));
        if is_local { self.emitter.code.add(scratch, value) } else { value }
    }

    /// The flat tensor through which a routine reaches `tensor`.
    pub fn pointer(&mut self, tensor: Tensor, is_local: bool, is_written: bool) -> Tensor {
        if !self.pointers.contains_key(&tensor) {
            let address = self.address(tensor, is_local);
            self.pointers.insert(tensor, self.emitter.pointer(tensor.dtype(), address, is_written));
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
