//! Routines: sequential statements, for what no formula per element can express.
//!
//! Scatter, running sums, sorting and non-maximum suppression are routines. They run as scalar code
//! on one thread, so an operator leaves as much as it can to maps around them.

use super::{Builder, Step};
use crate::{DType, Dim, Expr, Tensor, Var};
use std::rc::Rc;

#[derive(Clone)]
pub struct Routine {
    pub body: Vec<Statement>,
    pub origin: Rc<str>,
}

/// A load in a statement sees every earlier store.
#[derive(Clone)]
pub enum Statement {
    /// Writes a value to the element that the first formula, a load from a pinned tensor, names.
    Store(Expr, Expr),
    For(Var, Vec<Statement>),
    While(Expr, Vec<Statement>),
    If(Expr, Vec<Statement>, Vec<Statement>),
    /// Like [`crate::Node::Lookup`]. The position is read once, before the body.
    Lookup {
        var: Var,
        position: Expr,
        fault: Rc<str>,
        body: Vec<Statement>,
    },
}

impl Statement {
    /// The same statement with `change` applied to every formula.
    fn map(&self, change: &mut impl FnMut(Expr) -> Expr) -> Self {
        fn each(body: &[Statement], change: &mut impl FnMut(Expr) -> Expr) -> Vec<Statement> {
            body.iter().map(|statement| statement.map(change)).collect()
        }
        match self {
            Self::Store(place, value) => Self::Store(change(*place), change(*value)),
            Self::For(var, body) => Self::For(*var, each(body, change)),
            Self::While(holds, body) => Self::While(change(*holds), each(body, change)),
            Self::If(holds, then, otherwise) => Self::If(change(*holds), each(then, change), each(otherwise, change)),
            Self::Lookup { var, position, fault, body } => {
                Self::Lookup { var: *var, position: change(*position), fault: fault.clone(), body: each(body, change) }
            }
        }
    }

    /// Calls `visit` on this statement and on every statement nested in it.
    pub fn walk(&self, visit: &mut impl FnMut(&Statement)) {
        visit(self);
        match self {
            Self::Store(..) => {}
            Self::For(_, body) | Self::While(_, body) | Self::Lookup { body, .. } => {
                body.iter().for_each(|inner| inner.walk(visit))
            }
            Self::If(_, then, otherwise) => then.iter().chain(otherwise).for_each(|inner| inner.walk(visit)),
        }
    }
}

impl Routine {
    pub fn map(&self, mut change: impl FnMut(Expr) -> Expr) -> Self {
        Self {
            body: self.body.iter().map(|statement| statement.map(&mut change)).collect(),
            origin: self.origin.clone(),
        }
    }

    pub fn formulas(&self) -> Vec<Expr> {
        let mut formulas = Vec::new();
        self.map(|formula| {
            formulas.push(formula);
            formula
        });
        formulas
    }

    /// Every tensor that is read or written.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.formulas().into_iter().flat_map(Expr::loads).map(|(tensor, _)| tensor).collect()
    }

    pub fn written(&self) -> Vec<Tensor> {
        let mut written = Vec::new();
        for statement in &self.body {
            statement.walk(&mut |statement| {
                if let Statement::Store(place, _) = statement {
                    written.extend(place.loads().into_iter().map(|(tensor, _)| tensor));
                }
            });
        }
        written
    }
}

#[derive(Default)]
pub struct RoutineBuilder {
    statements: Vec<Statement>,
}

impl RoutineBuilder {
    fn block(body: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let mut inner = Self::default();
        body(&mut inner);
        inner.statements
    }

    /// Writes one element of a tensor from [`Builder::pin`] or [`Builder::zeros`].
    pub fn store(&mut self, tensor: Tensor, index: &[Dim], value: Expr) {
        assert!(
            tensor.is_pinned() && tensor.dtype() == value.dtype(),
            "a routine writes pinned tensors of the value's type"
        );
        self.statements.push(Statement::Store(tensor.at(index), value));
    }

    /// Runs `body` for each index of `extents`, in row-major order.
    pub fn for_each(&mut self, extents: &[Dim], body: impl FnOnce(&mut Self, &[Dim])) {
        let vars: Vec<Var> = extents.iter().map(|&extent| Var::index("j", extent)).collect();
        let index: Vec<Dim> = vars.iter().map(|&var| var.into()).collect();
        let innermost = Self::block(|inner| body(inner, &index));
        self.statements.extend(vars.iter().rev().fold(innermost, |nest, &var| vec![Statement::For(var, nest)]));
    }

    pub fn repeat_while(&mut self, holds: Expr, body: impl FnOnce(&mut Self)) {
        self.statements.push(Statement::While(holds, Self::block(body)));
    }

    pub fn when(&mut self, holds: Expr, then: impl FnOnce(&mut Self)) {
        self.either(holds, then, |_| {});
    }

    pub fn either(&mut self, holds: Expr, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        self.statements.push(Statement::If(holds, Self::block(then), Self::block(otherwise)));
    }

    /// Uses an integer as an index below `extent`. Any other value fails the run with `fault`.
    pub fn lookup(&mut self, position: Expr, extent: Dim, fault: &str, body: impl FnOnce(&mut Self, Dim)) {
        let var = Var::index("at", extent);
        let body = Self::block(|inner| body(inner, var.into()));
        self.statements.push(Statement::Lookup { var, position: position.cast(DType::I64), fault: fault.into(), body });
    }
}

impl Builder {
    /// Memory for a routine. With an empty shape it is a local variable.
    pub fn zeros(&mut self, dtype: DType, shape: &[Dim]) -> Tensor {
        let zeros = self.map(shape, |_| Expr::int(dtype, 0));
        self.pin(zeros)
    }

    /// Adds a routine. Nothing may have read the tensors that it writes.
    pub fn routine(&mut self, body: impl FnOnce(&mut RoutineBuilder)) {
        let origin = self.message("").trim_end_matches(": ").into();
        self.push(Step::Routine(Routine { body: RoutineBuilder::block(body), origin }));
    }
}
