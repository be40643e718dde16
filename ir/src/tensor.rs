//! Tensors: immutable definitions, referred to by small handles. All are dense and row-major.

use crate::{
    Binary, DType, Dim, Expr, Node, Paging, Var,
    handle::{HandleTable, TableIndex},
    scalar,
    tables::TABLES,
    walk::post_order,
};
use bytes::Bytes;
use std::{fmt, rc::Rc};

/// A later tensor has a larger handle, so sorting puts definitions before their uses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tensor(TableIndex);

#[derive(Clone)]
pub enum Definition {
    /// Given by the caller.
    Input,
    /// Written by control flow: a loop's state, or the result of a branch.
    Cell,
    /// The pages of a state. The runtime keeps them from call to call.
    Pages(Paging),
    /// Little-endian elements, usually a slice of the mapped model file.
    Data(Bytes),
    /// Each element is a formula of its index, whose variables are [`Tensor::axes`].
    Map(Expr),
    /// A map that the passes have decided to compute at run time and keep in memory.
    Stored(Expr),
    /// A map that is stored exactly as declared, because it leaves the graph or a routine updates it.
    Buffer(Expr),
    /// A buffer that holds nothing until a routine writes it.
    Blank,
}

/// The names of the model's nodes that a tensor came from.
pub type Origin = Rc<[Rc<str>]>;

pub(crate) struct Entry {
    dtype: DType,
    shape: Rc<[Dim]>,
    definition: Definition,
    origin: Origin,
    is_constant: bool,
}

pub(crate) type TensorTable = HandleTable<Rc<Entry>>;

impl Tensor {
    pub fn new(dtype: DType, shape: &[Dim], definition: Definition, origin: Origin) -> Self {
        let is_constant = match definition {
            Definition::Data(_) => true,
            Definition::Map(body) => {
                let is_checked =
                    |expr: &Expr| matches!(expr.node(), Node::Lookup { position, .. } if position.as_dim().is_some());
                shape.iter().all(|extent| extent.constant().is_some())
                    && body.vars().iter().all(Var::is_index)
                    && body.is_constant()
                    && !body.nodes().iter().any(is_checked)
            }
            _ => false,
        };
        let entry = Rc::new(Entry { dtype, shape: shape.into(), definition, origin, is_constant });
        Self(TABLES.with_borrow_mut(|tables| tables.tensors.push(entry)))
    }

    /// A map whose axes are `vars`, in that order.
    pub(crate) fn over(vars: &[Var], body: Expr, kind: fn(Expr) -> Definition, origin: Origin) -> Self {
        let shape: Vec<Dim> = vars.iter().map(|var| var.extent()).collect();
        let renaming: Vec<(Var, Dim)> = vars.iter().copied().zip(Self::coordinates(&shape)).collect();
        Self::new(body.dtype(), &shape, kind(body.substitute(&renaming)), origin)
    }

    /// A tensor of the same shape with another formula, that is kept in memory.
    pub(crate) fn with_body(self, body: Expr, origin: Origin) -> Self {
        let definition = match self.definition() {
            Definition::Blank => Definition::Blank,
            Definition::Buffer(_) => Definition::Buffer(body),
            _ => Definition::Stored(body),
        };
        Self::new(self.dtype(), &self.shape(), definition, origin)
    }

    /// How many positions these axes have together.
    pub(crate) fn extent_of(self, axes: &[usize]) -> Dim {
        axes.iter().fold(1.into(), |extent: Dim, &axis| extent * self.dim(axis))
    }

    /// The load of the element at these indices.
    pub(crate) fn element(self, vars: &[Var]) -> Expr {
        self.stored_at(vars.iter().map(|&var| var.into()).collect())
    }

    /// The index that the formula of a tensor of this shape is written in.
    pub fn coordinates(shape: &[Dim]) -> Vec<Dim> {
        shape.iter().enumerate().map(|(axis, &extent)| Var::axis(axis, extent).into()).collect()
    }

    fn entry(self) -> Rc<Entry> {
        TABLES.with_borrow(|tables| tables.tensors.get(self.0).clone())
    }

    pub fn id(self) -> u32 {
        self.0.index()
    }

    pub fn dtype(self) -> DType {
        self.entry().dtype
    }

    pub fn shape(self) -> Rc<[Dim]> {
        self.entry().shape.clone()
    }

    pub fn rank(self) -> usize {
        self.entry().shape.len()
    }

    pub fn dim(self, axis: usize) -> Dim {
        self.entry().shape[axis]
    }

    /// The number of elements.
    pub fn count(self) -> Dim {
        Dim::product(&self.shape())
    }

    pub fn bytes(self) -> Dim {
        self.count() * self.dtype().bytes()
    }

    /// The number of elements for cost models: a float, so that it cannot overflow.
    pub fn estimated_count(self) -> f64 {
        self.shape().iter().map(|extent| extent.estimate().max(1) as f64).product()
    }

    pub fn estimated_bytes(self) -> f64 {
        self.estimated_count() * self.dtype().bytes() as f64
    }

    pub fn definition(self) -> Definition {
        self.entry().definition.clone()
    }

    pub fn origin(self) -> Origin {
        self.entry().origin.clone()
    }

    /// Whether the elements could be computed at compile time.
    pub fn is_constant(self) -> bool {
        self.entry().is_constant
    }

    pub fn is_buffer(self) -> bool {
        matches!(self.entry().definition, Definition::Buffer(_) | Definition::Blank)
    }

    pub fn paging(self) -> Option<Paging> {
        if let Definition::Pages(paging) = self.entry().definition { Some(paging) } else { None }
    }

    pub fn is_blank(self) -> bool {
        matches!(self.entry().definition, Definition::Blank)
    }

    pub fn body(self) -> Option<Expr> {
        match self.entry().definition {
            Definition::Map(body) | Definition::Stored(body) | Definition::Buffer(body) => Some(body),
            // Compiled code need not store this. It makes a read of an unwritten element stand out in tests.
            Definition::Blank => Some(Expr::int(self.dtype(), 85)),
            _ => None,
        }
    }

    /// The body of a tensor that is known to be a map.
    pub(crate) fn formula(self) -> Expr {
        self.body().expect("a map has a formula")
    }

    /// All that its formula reads, however indirectly, and then itself.
    pub(crate) fn parts(self) -> Vec<Tensor> {
        post_order([self], |part| part.body().into_iter().flat_map(Expr::sources))
    }

    /// The variables of the formula, one per axis.
    pub fn axes(self) -> Vec<Var> {
        self.shape().iter().enumerate().map(|(axis, &extent)| Var::axis(axis, extent)).collect()
    }

    /// The element at `index`, which must lie inside the tensor. Views and tensors of index
    /// arithmetic are looked through, so they compose as the graph is built and never exist.
    pub fn at(self, index: &[Dim]) -> Expr {
        assert_eq!(index.len(), self.rank(), "an index has one entry per axis");
        match self.definition() {
            Definition::Map(body) if self.is_transparent(body) => self.inlined_at(index),
            _ => self.stored_at(index.to_vec()),
        }
    }

    fn is_transparent(self, body: Expr) -> bool {
        /// Enough for a shape or a list of pads.
        const SMALL: i64 = 64;
        let is_small = || self.count().constant().is_some_and(|count| count <= SMALL);
        match body.node() {
            Node::Const(_) | Node::Index(_) => true,
            // A view that folds back at its borders is a pad, on which fusion decides.
            Node::Load(_, index) => !(self.dtype().is_float() && index.into_iter().any(|at| at.clamps_an_index())),
            _ => {
                // A table of sines or powers is better computed once, at compile time.
                let is_costly = |expr: Expr| matches!(expr.node(), Node::Unary(..) | Node::Binary(Binary::Pow, ..));
                let is_table = || self.is_constant() && body.nodes().into_iter().any(is_costly);
                body.weight() < 4 * SMALL as u32
                    && body.loads().is_empty()
                    && (!self.dtype().is_float() || (is_small() && !is_table()))
            }
        }
    }

    /// The formula of a map, at `index`.
    pub(crate) fn inlined_at(self, index: &[Dim]) -> Expr {
        self.formula().substitute(&self.axes_at(index))
    }

    /// Each of its axes with its entry of `index`, to be substituted in what is written in those axes.
    pub(crate) fn axes_at(self, index: &[Dim]) -> Vec<(Var, Dim)> {
        self.axes().into_iter().zip(index.iter().copied()).collect()
    }

    /// A load from this very tensor, or the number that it would give.
    pub fn stored_at(self, mut index: Vec<Dim>) -> Expr {
        let entry = self.entry();
        for (at, _) in index.iter_mut().zip(entry.shape.iter()).filter(|(_, extent)| extent.is(1)) {
            *at = 0.into();
        }
        if let Definition::Data(data) = &entry.definition
            && index.iter().all(|at| at.constant().is_some())
        {
            // Out of range, the load sits on the unused side of a guard and any value will do.
            let position = Dim::flatten(&index, &entry.shape).constant().and_then(|at| usize::try_from(at).ok());
            let position = position.filter(|&at| at < data.len() / entry.dtype.bytes());
            return Expr::constant(entry.dtype, position.map_or(0, |at| scalar::read(entry.dtype, data, at)));
        }
        Expr::load(self, index)
    }

    /// The element at `index` of a larger shape that this tensor broadcasts to, as in numpy.
    /// `index` must be the plain index of that shape, or lie in the same range.
    pub fn broadcast_at(self, index: &[Dim]) -> Expr {
        let own = index[index.len() - self.rank()..].iter().zip(self.shape().to_vec());
        self.at(&own.map(|(at, extent)| at.stretched_to(extent)).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "t{}: {self}", self.id())
    }
}

/// The type and shape, as in `f32[batch, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype(), crate::expr::list(self.shape().iter()))
    }
}
