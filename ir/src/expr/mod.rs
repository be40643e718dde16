//! Scalar formulas: the value of one element of a tensor, in terms of its indices.
//!
//! Like [`Dim`]s they are hash-consed and simplified as they are built. Integer arithmetic on
//! indices stays a `Dim`, which is how an exporter's Range, Add and Gather turn into a view.

mod build;
mod composite;
mod contraction;
mod print;
mod rewrite;

pub use build::Operand;
pub use composite::Composite;
pub use contraction::{Contraction, Panels};
pub use print::{SIGNS, list};
pub(crate) use rewrite::{certain_nodes, certain_reductions};

use crate::{
    Binary, DType, Dim, Tensor, Unary, Var, budget, dim::Vars, handle::TableIndex, intern::Interner, scalar::Bits,
    tables::TABLES,
};
use smallvec::{SmallVec, smallvec};
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Expr(TableIndex);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Node {
    Const(Bits),
    /// An integer or a condition computed from indices and symbols.
    Index(Dim),
    /// The index must lie inside the tensor whenever the load is evaluated.
    Load(Tensor, Vec<Dim>),
    Unary(Unary, Expr),
    Binary(Binary, Expr, Expr),
    /// `a × b + c`, rounded once or twice as suits the target.
    MulAdd(Expr, Expr, Expr),
    Cast(Expr),
    Bitcast(Expr),
    Composite(Composite, Vec<Expr>),
    /// Evaluates both choices.
    Select(Expr, Expr, Expr),
    /// Evaluates only the chosen side, so it can protect a load.
    Guard(Dim, Expr, Expr),
    /// A select whose condition seldom holds, and is worth testing outside the loops. With no other choice the value
    /// is unspecified, so a map of that form is *partial*: it is computed only where the condition holds.
    Rarely(Expr, Expr, Option<Expr>),
    /// Combines the body over all values of the indices, by `Add`, `Mul`, `Min` or `Max`.
    Reduce(Binary, Vec<Var>, Expr),
    Contraction(Contraction),
    /// Evaluates `body` with `var` set to `position`, which comes from data. A position outside
    /// the extent of `var` fails the run with `fault`.
    Lookup {
        var: Var,
        position: Expr,
        fault: Rc<str>,
        body: Expr,
    },
}

pub(crate) struct Summary {
    vars: Vars,
    weight: u32,
}

pub(crate) type Formulas = Interner<(Node, DType), Summary>;

impl Node {
    pub fn operands(&self) -> SmallVec<[Expr; 3]> {
        match *self {
            Self::Const(_) | Self::Index(_) | Self::Load(..) => smallvec![],
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) | Self::Reduce(_, _, a) => smallvec![a],
            Self::Binary(_, a, b) | Self::Guard(_, a, b) | Self::Lookup { position: a, body: b, .. } => smallvec![a, b],
            Self::Contraction(Contraction { factors: [a, b], .. }) => smallvec![a, b],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => smallvec![a, b, c],
            Self::Composite(_, ref operands) => operands[..].into(),
            Self::Rarely(holds, then, otherwise) => [holds, then].into_iter().chain(otherwise).collect(),
        }
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(..) | Self::Contraction(_))
    }

    /// The indices that this node gives a value to.
    pub fn bound_vars(&self) -> &[Var] {
        match self {
            Self::Reduce(_, vars, _) | Self::Contraction(Contraction { depth: vars, .. }) => vars,
            Self::Lookup { var, .. } => std::slice::from_ref(var),
            _ => &[],
        }
    }

    fn dims(&self) -> Vec<Dim> {
        match self {
            Self::Index(dim) | Self::Guard(dim, ..) => vec![*dim],
            Self::Load(_, index) => index.clone(),
            _ => self.bound_vars().iter().map(|var| var.extent()).collect(),
        }
    }
}

impl Expr {
    fn new(node: Node, dtype: DType) -> Self {
        let key = (node, dtype);
        if let Some(handle) = TABLES.with_borrow(|tables| tables.exprs.find(&key)) {
            return Self(handle);
        }
        let node = &key.0;
        let operands = key.0.operands();
        let used = operands.iter().map(|operand| operand.vars()).chain(node.dims().into_iter().map(Dim::vars));
        let vars = used.flat_map(|vars| vars.iter()).filter(|var| !node.bound_vars().contains(var)).collect();
        let weight = operands.iter().fold(1, |sum: u32, operand| sum.saturating_add(operand.weight()));
        Self(TABLES.with_borrow_mut(|tables| tables.exprs.insert(key, Summary { vars, weight })))
    }

    pub fn node(self) -> Node {
        match TABLES.with_borrow(|tables| tables.exprs.node(self.0).0.clone()) {
            node if !budget::is_exhausted() || matches!(node, Node::Const(_)) => node,
            _ => Node::Index(Dim::unknown()),
        }
    }

    /// Those of its node, which this need not copy.
    pub fn operands(self) -> SmallVec<[Expr; 3]> {
        if budget::is_exhausted() {
            smallvec![]
        } else {
            TABLES.with_borrow(|tables| tables.exprs.node(self.0).0.operands())
        }
    }

    pub fn dtype(self) -> DType {
        TABLES.with_borrow(|tables| tables.exprs.node(self.0).1)
    }

    /// The indices and symbols that the value depends on.
    pub fn vars(self) -> Vars {
        TABLES.with_borrow(|tables| tables.exprs.summary(self.0).vars.clone())
    }

    pub fn uses(self, var: Var) -> bool {
        TABLES.with_borrow(|tables| tables.exprs.summary(self.0).vars.contains(var))
    }

    /// Those of `vars` that it uses, in their order.
    pub(crate) fn used(self, vars: &[Var]) -> Vec<Var> {
        vars.iter().copied().filter(|&var| self.uses(var)).collect()
    }

    /// The number of nodes when written out as a tree.
    pub fn weight(self) -> u32 {
        TABLES.with_borrow(|tables| tables.exprs.summary(self.0).weight)
    }

    pub fn as_constant(self) -> Option<Bits> {
        if let Node::Const(bits) = self.node() { Some(bits) } else { None }
    }

    /// The value as an integer expression, if it is an integer or a condition that needs no data.
    pub fn as_dim(self) -> Option<Dim> {
        match self.node() {
            Node::Index(dim) => Some(dim),
            Node::Const(bits) if self.dtype().is_integer() && (self.dtype() != DType::U64 || (bits as i64) >= 0) => {
                Some((bits as i64).into())
            }
            _ => None,
        }
    }
}
