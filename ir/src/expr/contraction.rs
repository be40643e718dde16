//! A sum of products that may become register tiles.

use super::{Expr, Node, rewrite::certain_reductions};
use crate::{Binary, DType, Dim, Dot, Var};

/// The sum, over `depth`, of the product of two factors. Unlike a reduction, it is never simplified away.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub depth: Vec<Var>,
    pub factors: [Expr; 2],
    /// Set by layout. The first factor is then the same in all columns, and the second lies in panels.
    pub panels: Option<Panels>,
}

/// How a contraction's second factor lies in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Panels {
    /// The columns that lie side by side. A whole panel can be read, even past the last column.
    pub columns: usize,
    /// The instruction that neighbouring steps are grouped for, if the factors are narrow.
    pub dot: Option<Dot>,
    /// Whether its elements are fields of under a byte, several groups of which share a lane.
    pub has_nibbles: bool,
}

impl Contraction {
    pub fn new(depth: Vec<Var>, factors: [Expr; 2]) -> Self {
        Self { depth, factors, panels: None }
    }

    /// The same value as a plain reduction.
    pub fn as_sum(&self) -> Expr {
        (self.factors[0] * self.factors[1]).reduced(Binary::Add, self.depth.clone())
    }

    /// The index of the innermost loop.
    pub fn inner(&self) -> Var {
        *self.depth.last().expect("a sum has an index")
    }
}

impl From<Contraction> for Expr {
    fn from(contraction: Contraction) -> Self {
        let dtype = contraction.factors[0].dtype();
        Expr::new(Node::Contraction(contraction), dtype)
    }
}

/// The contraction that `sum` is, or that its term has.
fn innermost(sum: Expr) -> Option<Contraction> {
    match sum.node() {
        Node::Contraction(contraction) => Some(contraction),
        Node::Reduce(_, _, term) => certain_reductions(term).into_iter().find_map(innermost),
        _ => None,
    }
}

/// Whether `factor` loads something, and has no reduction or lookup of its own.
fn is_plain(factor: Expr) -> bool {
    let nodes = Vec::from_iter(factor.nodes().into_iter().map(Expr::node));
    let is_nested = |node: &Node| node.is_reduction() || matches!(node, Node::Lookup { .. });
    nodes.iter().any(|node| matches!(node, Node::Load(..))) && !nodes.iter().any(is_nested)
}

impl Expr {
    /// This node as a contraction, if it is a sum of products.
    pub fn as_products(self) -> Option<Contraction> {
        match self.node() {
            Node::Contraction(contraction) => Some(contraction),
            Node::Reduce(Binary::Add, depth, term) if let Node::Binary(Binary::Mul, left, right) = term.node() => {
                Some(Contraction::new(depth, [left, right]))
            }
            _ => None,
        }
    }

    /// This formula with each innermost sum of products as a contraction.
    pub fn with_contractions(self) -> Expr {
        let is_innermost = |products: &Contraction| !products.factors.iter().any(|factor| factor.has_reduction());
        self.rewrite(&mut |expr| expr.as_products().filter(is_innermost).map(Expr::from))
    }

    /// This formula with a plain reduction for each contraction that layout has given no panels.
    pub fn without_contractions(self) -> Expr {
        self.rewrite(&mut |expr| match expr.node() {
            Node::Contraction(contraction) if contraction.panels.is_none() => Some(contraction.as_sum()),
            _ => None,
        })
    }

    /// The contraction that register tiles can compute of this formula.
    pub fn contraction(self) -> Option<Contraction> {
        innermost(self.tiled_sum()?)
    }

    /// That contraction or, if it sums integers in blocks, the sum of scaled blocks around it:
    ///
    /// ```text
    /// y[i, j] = sum(b: f32(contract(k: x[i, b, k] * w[b, k, j])) * t[b, j] * s[i, b])
    /// ```
    ///
    /// It must be the formula's only unconditional reduction, and its factors must be plain.
    pub fn tiled_sum(self) -> Option<Expr> {
        let sums = certain_reductions(self);
        let (sum, contraction) = sums.iter().find_map(|&sum| Some((sum, innermost(sum)?)))?;
        if contraction.panels.is_some() {
            return Some(sum);
        }
        let block = Expr::from(contraction.clone());
        let scales_blocks = |products: Contraction| {
            let [scaled, scale] = products.factors;
            let rest = (scaled * scale).replace(block, Expr::int(block.dtype(), 1));
            [sum.dtype(), block.dtype()] == [DType::F32, DType::I32] && !scale.has_reduction() && is_plain(rest)
        };
        let is_whole = sum == block || sum.as_products().is_some_and(scales_blocks);
        (sums.len() == 1 && is_whole && contraction.factors.into_iter().all(is_plain)).then_some(sum)
    }

    /// The indices and the term of that sum of blocks, if there is one.
    pub fn scaled_blocks(self) -> Option<(Vec<Var>, Expr)> {
        if let Node::Reduce(_, blocks, term) = self.tiled_sum()?.node() { Some((blocks, term)) } else { None }
    }

    /// How many blocks its contraction is summed in.
    pub fn block_count(self) -> Dim {
        self.scaled_blocks().map_or(1.into(), |(blocks, _)| Var::joint_extent(&blocks))
    }

    /// The operation, indices and term, if this node is a reduction or a contraction.
    pub fn as_reduction(self) -> Option<(Binary, Vec<Var>, Expr)> {
        match self.node() {
            Node::Reduce(op, vars, term) => Some((op, vars, term)),
            Node::Contraction(Contraction { depth, factors: [a, b], .. }) => Some((Binary::Add, depth, a * b)),
            _ => None,
        }
    }

    /// This reduction or contraction over other indices, with each of its operands changed to suit them.
    pub(crate) fn reindexed(self, vars: Vec<Var>, mut change: impl FnMut(Expr) -> Expr) -> Expr {
        match self.node() {
            Node::Reduce(op, _, term) => change(term).reduced(op, vars),
            Node::Contraction(old) => Contraction { depth: vars, factors: old.factors.map(change), ..old }.into(),
            _ => unreachable!("only a reduction has indices"),
        }
    }
}
