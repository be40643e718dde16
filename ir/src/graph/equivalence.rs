//! Proves that two computations give the same elements while a condition on sizes holds.
//!
//! With `n == 1`, `y[i, j] = sum(k: x[i, k] * w[k, j])` over `[n, 10]` is `y[j] = sum(k: x[0, k] * w[k, j])`
//! over `[10]`. So one kernel can serve a tensor whose first axis is squeezed away if it is 1.

use crate::{
    Definition, Dim, Expr, Node, Tensor, Var,
    dim::{Atom, Facts},
};
use rustc_hash::FxHashSet;

/// A condition on symbols, which every proof takes to hold while this lives. So nothing may be built meanwhile.
pub struct Case {
    _facts: Facts,
    /// Formulas that have been found equal.
    alike: FxHashSet<(Expr, Expr)>,
}

impl Case {
    pub fn assume(holds: Dim) -> Self {
        let facts = Facts::inherited();
        let terms = holds.terms();
        let is_common = |atom: &&Atom| terms.iter().all(|term| term.factors.contains(atom));
        for &factor in terms.iter().take(1).flat_map(|term| &term.factors).filter(is_common) {
            facts.assume(factor.into());
        }
        Self { _facts: facts, alike: FxHashSet::default() }
    }

    /// `dim`, simplified again with what is known now.
    pub fn simplified(&self, dim: Dim) -> Dim {
        dim.map_factors(|atom| {
            let simple = atom.rebuilt(|operand| self.simplified(operand));
            let range = simple.range();
            i64::try_from(range.low).ok().filter(|_| range.low == range.high).map_or(simple, Dim::from)
        })
    }

    pub fn are_equal(&self, a: Dim, b: Dim) -> bool {
        a == b || self.simplified(a) == self.simplified(b) || a.equals(b).is(1)
    }

    pub fn is_one(&self, dim: Dim) -> bool {
        self.are_equal(dim, 1.into())
    }

    pub fn are_all_equal(&self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.are_equal(a, b))
    }

    /// For each axis of `other` that is not 1, the same axis of `shape`, if the two differ only in axes that are.
    pub fn paired_axes(&self, shape: &[Dim], other: &[Dim]) -> Option<Vec<Option<usize>>> {
        let mut long_axes = (0..shape.len()).filter(|&axis| !self.is_one(shape[axis]));
        let mut axes = vec![None; other.len()];
        for (paired, &extent) in axes.iter_mut().zip(other).filter(|(_, extent)| !self.is_one(**extent)) {
            *paired = Some(long_axes.next().filter(|&axis| self.are_equal(shape[axis], extent))?);
        }
        long_axes.next().is_none().then_some(axes)
    }

    /// For each axis of `shape`, its place among those of `wider`. The places left over are where that is 1, if possible.
    pub fn places(&self, shape: &[Dim], wider: &[Dim]) -> Vec<usize> {
        let mut places = Vec::new();
        for (place, &extent) in wider.iter().enumerate() {
            let Some(&own) = shape.get(places.len()) else { break };
            let has_room = wider.len() - place > shape.len() - places.len();
            let is_left_over = has_room && extent != own && self.is_one(extent);
            places.extend((!is_left_over).then_some(place));
        }
        places
    }

    /// Whether the two have the same elements in the same order, and the same extents but for those that are 1.
    pub fn have_same_elements(&mut self, a: Tensor, b: Tensor) -> bool {
        self.compare(a, b, Tensor::at)
    }

    fn compare(&mut self, a: Tensor, b: Tensor, element: fn(Tensor, &[Dim]) -> Expr) -> bool {
        let Some(axes) = self.paired_axes(&a.shape(), &b.shape()) else { return false };
        let a_index: Vec<Dim> = Tensor::coordinates(&a.shape()).into_iter().map(|at| self.simplified(at)).collect();
        let b_index: Vec<Dim> = axes.iter().map(|axis| axis.map_or(0.into(), |axis| a_index[axis])).collect();
        self.are_alike(element(a, &a_index), element(b, &b_index))
    }

    fn are_alike(&mut self, a: Expr, b: Expr) -> bool {
        if a == b || self.alike.contains(&(a, b)) {
            return true;
        }
        let are_alike =
            a.dtype() == b.dtype() && self.have_alike_nodes(self.without_single_steps(a), self.without_single_steps(b));
        if are_alike {
            self.alike.insert((a, b));
        }
        are_alike
    }

    /// `formula` without the indices of its outermost reduction that take only one value.
    fn without_single_steps(&self, formula: Expr) -> Expr {
        let Node::Reduce(op, vars, body) = formula.node() else { return formula };
        let (single, others): (Vec<Var>, Vec<Var>) = vars.into_iter().partition(|var| self.is_one(var.extent()));
        body.substitute(&Vec::from_iter(single.into_iter().map(|var| (var, 0.into())))).reduced(op, others)
    }

    fn have_alike_nodes(&mut self, a: Expr, b: Expr) -> bool {
        if a == b {
            return true;
        }
        if let (Some(a), Some(b)) = (a.as_dim(), b.as_dim()) {
            return self.are_equal(a, b);
        }
        let is_same_operation = match (a.node(), b.node()) {
            (Node::Load(x, x_index), Node::Load(y, y_index)) => return self.load_alike(x, &x_index, y, &y_index),
            (Node::Reduce(op, vars, body), Node::Reduce(other_op, other_vars, other_body)) => {
                return op == other_op && self.bind_alike(&vars, body, &other_vars, other_body);
            }
            (
                Node::Lookup { var, position, body, .. },
                Node::Lookup { var: other_var, position: other_position, body: other_body, .. },
            ) => {
                return self.are_alike(position, other_position)
                    && self.bind_alike(&[var], body, &[other_var], other_body);
            }
            (Node::Unary(op, _), Node::Unary(other, _)) => op == other,
            (Node::Binary(op, ..), Node::Binary(other, ..)) => op == other,
            (Node::Guard(holds, ..), Node::Guard(other, ..)) => self.are_equal(holds, other),
            (Node::MulAdd(..), Node::MulAdd(..))
            | (Node::Cast(_), Node::Cast(_))
            | (Node::Bitcast(_), Node::Bitcast(_))
            | (Node::Select(..), Node::Select(..)) => true,
            (Node::Composite(first, _), Node::Composite(second, _)) => first == second,
            _ => false,
        };
        is_same_operation && a.operands().into_iter().zip(b.operands()).all(|(a, b)| self.are_alike(a, b))
    }

    fn load_alike(&mut self, x: Tensor, x_index: &[Dim], y: Tensor, y_index: &[Dim]) -> bool {
        let is_same_place = self.are_equal(Dim::flatten(x_index, &x.shape()), Dim::flatten(y_index, &y.shape()));
        // A routine may have changed a buffer since its formula gave it a value.
        let is_formula = |tensor: Tensor| matches!(tensor.definition(), Definition::Map(_));
        is_same_place && (x == y || (is_formula(x) && is_formula(y) && self.compare(x, y, Tensor::inlined_at)))
    }

    /// Whether two bodies are alike once their indices are paired.
    fn bind_alike(&mut self, vars: &[Var], body: Expr, other_vars: &[Var], other_body: Expr) -> bool {
        let pairs = || vars.iter().copied().zip(other_vars.iter().copied());
        let renaming: Vec<(Var, Dim)> = pairs().map(|(var, other)| (other, var.into())).collect();
        vars.len() == other_vars.len()
            && pairs().all(|(var, other)| self.are_equal(var.extent(), other.extent()))
            && self.are_alike(body, other_body.substitute(&renaming))
    }
}
