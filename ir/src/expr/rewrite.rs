//! Walking and rebuilding formulas. Shared nodes are visited once.

use super::{Composite, Expr, Node};
use crate::{Dim, Tensor, Var, walk::post_order};
use rustc_hash::FxHashMap;

impl Expr {
    /// The same formula for all that differ only in the names of their reductions' indices.
    pub(crate) fn with_standard_indices(self) -> Expr {
        standardized(self, &mut 0)
    }

    /// Every distinct node, operands first.
    pub fn nodes(self) -> Vec<Expr> {
        post_order([self], Expr::operands)
    }

    /// Every distinct load.
    pub fn loads(self) -> Vec<(Tensor, Vec<Dim>)> {
        let load = |expr: Expr| if let Node::Load(tensor, index) = expr.node() { Some((tensor, index)) } else { None };
        self.nodes().into_iter().filter_map(load).collect()
    }

    /// The tensor of each of its loads.
    pub fn sources(self) -> impl Iterator<Item = Tensor> {
        self.loads().into_iter().map(|(source, _)| source)
    }

    /// Whether all that it loads is known at compile time.
    pub(crate) fn is_constant(self) -> bool {
        self.sources().all(Tensor::is_constant)
    }

    /// The operand, if this is a cast.
    pub(crate) fn without_cast(self) -> Expr {
        if let Node::Cast(operand) = self.node() { operand } else { self }
    }

    /// Whether it does no arithmetic, as a view, a pad or a concatenation does.
    pub(crate) fn only_moves_data(self) -> bool {
        self.nodes().iter().all(|expr| matches!(expr.node(), Node::Const(_) | Node::Load(..) | Node::Guard(..)))
    }

    /// Whether the extent of a reduction or lookup in it depends on `var`, which then cannot be substituted.
    pub(crate) fn has_extent_using(self, var: Var) -> bool {
        self.nodes().iter().any(|expr| expr.node().bound_vars().iter().any(|inner| inner.extent().uses(var)))
    }

    pub fn has_reduction(self) -> bool {
        let is_sum = |node: Node| node.is_reduction() || matches!(node, Node::Composite(Composite::Dot, _));
        self.nodes().into_iter().map(Expr::node).any(is_sum)
    }

    /// This node with other operands and integer expressions, simplified again.
    pub fn rebuilt(self, mut operand: impl FnMut(Expr) -> Expr, mut dim: impl FnMut(Dim) -> Dim) -> Expr {
        let dtype = self.dtype();
        match self.node() {
            Node::Const(_) => self,
            Node::Index(value) => Expr::from_dim(dtype, dim(value)),
            Node::Load(tensor, index) => tensor.stored_at(index.into_iter().map(dim).collect()),
            Node::Unary(op, a) => operand(a).unary(op),
            Node::Binary(op, a, b) => operand(a).binary(op, operand(b)),
            Node::MulAdd(a, b, c) => operand(a).mul_add(operand(b), operand(c)),
            Node::Cast(a) => operand(a).cast(dtype),
            Node::Bitcast(a) => operand(a).bitcast(dtype),
            Node::Composite(kind, operands) => kind.of(&Vec::from_iter(operands.into_iter().map(operand))),
            Node::Select(holds, a, b) => match operand(holds) {
                holds if holds.as_constant().is_some() => operand(if holds.as_constant() == Some(0) { b } else { a }),
                holds => holds.select(operand(a), operand(b)),
            },
            Node::Guard(holds, a, b) => match dim(holds) {
                holds if holds.constant().is_some() => operand(if holds.is(0) { b } else { a }),
                holds => Expr::guard(holds, operand(a), operand(b)),
            },
            Node::Rarely(holds, a, b) => operand(holds).rarely(operand(a), b.map(operand)),
            Node::Reduce(op, vars, body) => operand(body).reduced(op, vars),
            Node::Contraction(contraction) => self.reindexed(contraction.depth, operand),
            Node::Lookup { var, position, fault, body } => operand(position).looked_up(var, fault, operand(body)),
        }
    }

    /// Replaces each outermost node for which `rule` has a result, and rebuilds what lies above.
    pub fn rewrite(self, rule: &mut impl FnMut(Expr) -> Option<Expr>) -> Expr {
        fn visit(expr: Expr, rule: &mut impl FnMut(Expr) -> Option<Expr>, done: &mut FxHashMap<Expr, Expr>) -> Expr {
            if let Some(&result) = done.get(&expr) {
                return result;
            }
            let result = rule(expr).unwrap_or_else(|| expr.rebuilt(|operand| visit(operand, rule, done), |dim| dim));
            done.insert(expr, result);
            result
        }
        visit(self, rule, &mut FxHashMap::default())
    }

    pub fn replace(self, old: Expr, new: Expr) -> Expr {
        self.rewrite(&mut |expr| (expr == old).then_some(new))
    }

    /// Replaces the loads for which `rule` has a result.
    pub fn rewrite_loads(self, mut rule: impl FnMut(Tensor, &[Dim]) -> Option<Expr>) -> Expr {
        self.rewrite(&mut |expr| if let Node::Load(tensor, index) = expr.node() { rule(tensor, &index) } else { None })
    }

    /// Replaces free variables, all at once.
    pub fn substitute(self, bindings: &[(Var, Dim)]) -> Expr {
        let changed: Vec<_> = bindings.iter().copied().filter(|&(var, value)| value.as_var() != Some(var)).collect();
        let mut dims = FxHashMap::default();
        let vars: Vec<Var> = changed.iter().map(|&(var, _)| var).collect();
        self.map_dims(&vars, &mut |dim| dim.substitute_shared(&changed, &mut dims))
    }

    /// Applies `change` to the integer expressions in every node that depends on one of `vars`.
    pub fn map_dims(self, vars: &[Var], change: &mut impl FnMut(Dim) -> Dim) -> Expr {
        type Change<'a> = std::cell::RefCell<&'a mut dyn FnMut(Dim) -> Dim>;
        fn visit(expr: Expr, vars: &[Var], change: &Change, done: &mut FxHashMap<Expr, Expr>) -> Expr {
            if !vars.iter().any(|&var| expr.uses(var)) {
                return expr;
            }
            if let Some(&result) = done.get(&expr) {
                return result;
            }
            let result = expr.rebuilt(|operand| visit(operand, vars, change, done), |dim| change.borrow_mut()(dim));
            done.insert(expr, result);
            result
        }
        visit(self, vars, &Change::new(change), &mut FxHashMap::default())
    }
}

/// The nodes that are evaluated once whenever `formula` is, operands first.
pub fn certain_nodes(formula: Expr) -> Vec<Expr> {
    post_order([formula], |expr| match expr.node() {
        Node::Reduce(..) | Node::Contraction(_) | Node::Guard(..) | Node::Lookup { .. } => Default::default(),
        node => node.operands(),
    })
}

/// Gives the reductions of `formula` indices that depend only on their order and extents. `count` have been given.
fn standardized(formula: Expr, count: &mut usize) -> Expr {
    formula.rewrite(&mut |expr| {
        let node = expr.node();
        let vars = node.bound_vars();
        if !node.is_reduction() || vars.iter().any(|var| var.extent().has_index()) {
            return None;
        }
        let standard: Vec<Var> = (*count..).zip(vars).map(|(at, var)| Var::term(at, var.extent())).collect();
        let renaming: Vec<(Var, Dim)> = vars.iter().copied().zip(standard.iter().map(|&var| var.into())).collect();
        *count += standard.len();
        Some(expr.reindexed(standard, |operand| standardized(operand.substitute(&renaming), count)))
    })
}

/// The reductions among [`certain_nodes`].
pub fn certain_reductions(formula: Expr) -> Vec<Expr> {
    certain_nodes(formula).into_iter().filter(|expr| expr.node().is_reduction()).collect()
}
