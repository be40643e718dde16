//! Routines: statements in order, for what no formula per element can express.
//!
//! Scatter, running sums, sorting and non-maximum suppression are routines. One is run once for each
//! of its independent *tasks*, which threads share, and its [`RoutineStatement::Map`]s and reductions are vectorized.

use super::{GraphBuilder, Step};
use crate::{DType, Definition, Dim, Expr, Node, Operand, Tensor, Var};
use std::{mem, rc::Rc};

/// The fault of a lookup that only a bug in the compiler could fail.
pub const INTERNAL: &str = "internal error: a routine left its bounds";

#[derive(Clone)]
pub struct Routine {
    /// The body is run for each value of this index, in any order. No task touches what another writes.
    pub task: Var,
    /// Memory that each task has to itself, and writes before it reads. One without axes is a [`Variable`].
    pub locals: Vec<Tensor>,
    pub body: Vec<RoutineStatement>,
    pub origin: Rc<str>,
}

/// Gives `value` to the element that `place`, a load, names.
#[derive(Clone, Copy)]
pub struct Store {
    pub place: Expr,
    pub value: Expr,
}

/// A load in a statement sees every earlier store.
#[derive(Clone)]
pub enum RoutineStatement {
    Store(Store),
    /// Makes the writes for every value of the index at once. For each, all values are computed before
    /// any is stored, and none reads or writes what is written for another.
    Map(Var, Vec<Store>),
    /// Gives the index a value for the rest of the block. Like a load's index, it must lie in range, and is not checked.
    Index(Var, Expr),
    For(Var, Vec<RoutineStatement>),
    While(Expr, Vec<RoutineStatement>),
    If(Expr, Vec<RoutineStatement>, Vec<RoutineStatement>),
    /// Like [`crate::Node::Lookup`]. The position is read once, before the body.
    Lookup {
        var: Var,
        position: Expr,
        fault: Rc<str>,
        body: Vec<RoutineStatement>,
    },
}

impl Store {
    pub fn new(tensor: Tensor, index: &[Dim], value: Expr) -> Self {
        assert!(
            (tensor.is_buffer() || matches!(tensor.definition(), Definition::Cell)) && tensor.dtype() == value.dtype(),
            "a routine writes buffers or locals of the value's type"
        );
        Self { place: tensor.at(index), value }
    }

    pub fn map(self, mut change: impl FnMut(Expr) -> Expr) -> Self {
        Self { place: change(self.place), value: change(self.value) }
    }

    pub fn substitute(self, bindings: &[(Var, Dim)]) -> Self {
        self.map(|formula| formula.substitute(bindings))
    }

    pub fn tensor(self) -> Tensor {
        let Node::Load(tensor, _) = self.place.node() else { unreachable!("a place is a load") };
        tensor
    }
}

impl RoutineStatement {
    /// The same statement with `change` applied to every formula.
    fn map(&self, change: &mut impl FnMut(Expr) -> Expr) -> Self {
        fn each(body: &[RoutineStatement], change: &mut impl FnMut(Expr) -> Expr) -> Vec<RoutineStatement> {
            body.iter().map(|statement| statement.map(change)).collect()
        }
        match self {
            Self::Store(write) => Self::Store(write.map(change)),
            Self::Map(var, writes) => Self::Map(*var, writes.iter().map(|write| write.map(&mut *change)).collect()),
            Self::Index(var, value) => Self::Index(*var, change(*value)),
            Self::For(var, body) => Self::For(*var, each(body, change)),
            Self::While(holds, body) => Self::While(change(*holds), each(body, change)),
            Self::If(holds, then, otherwise) => Self::If(change(*holds), each(then, change), each(otherwise, change)),
            Self::Lookup { var, position, fault, body } => {
                Self::Lookup { var: *var, position: change(*position), fault: fault.clone(), body: each(body, change) }
            }
        }
    }

    /// This statement and every one that is nested in it.
    pub fn nested(&self) -> Vec<&Self> {
        let blocks: [&[Self]; 2] = match self {
            Self::Store(..) | Self::Map(..) | Self::Index(..) => [&[], &[]],
            Self::For(_, body) | Self::While(_, body) | Self::Lookup { body, .. } => [body, &[]],
            Self::If(_, then, otherwise) => [then, otherwise],
        };
        [self].into_iter().chain(blocks.into_iter().flatten().flat_map(Self::nested)).collect()
    }

    /// The tensors that this statement or one nested in it writes.
    pub fn written(&self) -> Vec<Tensor> {
        let stores = self.nested().into_iter().flat_map(|statement| match statement {
            Self::Store(store) => std::slice::from_ref(store),
            Self::Map(_, stores) => stores,
            _ => &[],
        });
        stores.map(|store| store.tensor()).collect()
    }
}

impl Routine {
    pub fn map(&self, mut change: impl FnMut(Expr) -> Expr) -> Self {
        Self { body: self.body.iter().map(|statement| statement.map(&mut change)).collect(), ..self.clone() }
    }

    pub fn formulas(&self) -> Vec<Expr> {
        let mut formulas = Vec::new();
        self.map(|formula| {
            formulas.push(formula);
            formula
        });
        formulas
    }

    /// Every tensor of the graph that is read or written.
    pub fn tensors(&self) -> Vec<Tensor> {
        let all = self.formulas().into_iter().flat_map(Expr::sources);
        all.filter(|tensor| !self.locals.contains(tensor)).collect()
    }

    /// Every tensor of the graph that is written.
    pub fn written(&self) -> Vec<Tensor> {
        self.body.iter().flat_map(RoutineStatement::written).filter(|tensor| !self.locals.contains(tensor)).collect()
    }
}

/// A scalar of a routine, which lives until the end of the block that made it.
#[derive(Clone, Copy)]
pub struct Variable(Tensor);

impl Variable {
    /// A formula for the value that it has when the formula is evaluated.
    pub fn get(self) -> Expr {
        self.0.at(&[])
    }
}

#[derive(Default)]
pub struct RoutineBuilder {
    statements: Vec<RoutineStatement>,
    locals: Vec<Tensor>,
}

impl RoutineBuilder {
    fn block(&mut self, body: impl FnOnce(&mut Self)) -> Vec<RoutineStatement> {
        let outer = mem::take(&mut self.statements);
        body(self);
        mem::replace(&mut self.statements, outer)
    }

    /// Memory of the task's own, whose shape has no index.
    pub fn local(&mut self, dtype: DType, shape: &[Dim]) -> Tensor {
        let local = Tensor::new(dtype, shape, Definition::Cell, Rc::new([]));
        self.locals.push(local);
        local
    }

    pub fn variable(&mut self, initial: Expr) -> Variable {
        let variable = Variable(self.local(initial.dtype(), &[]));
        self.set(variable, initial);
        variable
    }

    /// A formula for the value that `value` has now, whatever is stored later.
    pub fn hold(&mut self, value: Expr) -> Expr {
        self.variable(value).get()
    }

    pub fn set(&mut self, variable: Variable, value: impl Operand) {
        self.store(variable.0, &[], value.like(variable.get()));
    }

    pub fn add(&mut self, variable: Variable, amount: impl Operand) {
        self.set(variable, variable.get() + amount);
    }

    /// Writes one element of a local tensor, or of one from [`GraphBuilder::buffer`] or [`GraphBuilder::blank`].
    pub fn store(&mut self, tensor: Tensor, index: &[Dim], value: Expr) {
        self.write(Store::new(tensor, index, value));
    }

    pub fn write(&mut self, write: Store) {
        self.statements.push(RoutineStatement::Store(write));
    }

    /// See [`RoutineStatement::Map`].
    pub fn map(&mut self, extent: Dim, writes: impl FnOnce(Dim) -> Vec<Store>) {
        let var = Var::index("j", extent);
        self.statements.push(RoutineStatement::Map(var, writes(var.into())));
    }

    /// Runs `body` for each index of `extents`, in row-major order.
    pub fn for_each(&mut self, extents: &[Dim], body: impl FnOnce(&mut Self, &[Dim])) {
        let vars: Vec<Var> = extents.iter().map(|&extent| Var::index("j", extent)).collect();
        let index: Vec<Dim> = vars.iter().map(|&var| var.into()).collect();
        let innermost = self.block(|inner| body(inner, &index));
        self.statements.extend(vars.iter().rev().fold(innermost, |nest, &var| vec![RoutineStatement::For(var, nest)]));
    }

    pub fn repeat_while(&mut self, holds: Expr, body: impl FnOnce(&mut Self)) {
        let body = self.block(body);
        self.statements.push(RoutineStatement::While(holds, body));
    }

    pub fn when(&mut self, holds: Expr, then: impl FnOnce(&mut Self)) {
        self.either(holds, then, |_| {});
    }

    pub fn either(&mut self, holds: Expr, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let then = self.block(then);
        let otherwise = self.block(otherwise);
        self.statements.push(RoutineStatement::If(holds, then, otherwise));
    }

    /// The value that an integer has now, as an index. The routine must keep it below `extent` whatever the data is.
    pub fn index(&mut self, position: Expr, extent: Dim) -> Dim {
        let var = Var::index("at", extent);
        self.statements.push(RoutineStatement::Index(var, position.cast(DType::I64)));
        var.into()
    }

    /// Uses an integer as an index below `extent`. Any other value fails the run with `fault`.
    pub fn lookup(&mut self, position: Expr, extent: Dim, fault: &str, body: impl FnOnce(&mut Self, Dim)) {
        if let Some(known) = position.as_dim().filter(|known| known.within(extent).is(1)) {
            return body(self, known);
        }
        let var = Var::index("at", extent);
        let body = self.block(|inner| body(inner, var.into()));
        let position = position.cast(DType::I64);
        self.statements.push(RoutineStatement::Lookup { var, position, fault: fault.into(), body });
    }
}

impl GraphBuilder {
    /// Memory for a routine to update.
    pub fn zeros(&mut self, dtype: DType, shape: &[Dim]) -> Tensor {
        let zeros = self.map(shape, |_| Expr::int(dtype, 0));
        self.buffer(zeros)
    }

    /// Memory for a routine to fill. Only the elements that it has written may be read.
    pub fn blank(&mut self, dtype: DType, shape: &[Dim]) -> Tensor {
        let blank = self.tensor(dtype, shape, Definition::Blank);
        self.push(Step::Map(blank));
        blank
    }

    /// Adds a routine of one task. Nothing may have read the tensors that it writes.
    pub fn routine(&mut self, body: impl FnOnce(&mut RoutineBuilder)) {
        self.routine_for_each(&[], |r, _| body(r));
    }

    /// Like [`GraphBuilder::routine`], with a task for each index of `batch`.
    pub fn routine_for_each(&mut self, batch: &[Dim], body: impl FnOnce(&mut RoutineBuilder, &[Dim])) {
        let origin = self.message("").trim_end_matches(": ").into();
        let task = Var::index("task", Dim::product(batch));
        if task.extent().is(0) {
            return;
        }
        let mut builder = RoutineBuilder::default();
        body(&mut builder, &Dim::from(task).unflatten(batch));
        self.push(Step::Routine(Routine { task, locals: builder.locals, body: builder.statements, origin }));
    }
}
