//! Loop versioning: a faster form of a stage's innermost loop, and the condition under which it gives the same.

use crate::{Dim, Expr, Node, Var, dim::Atom, expr::certain_reductions, graph::Store};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Version {
    /// Without the clamp in its one load, which seldom acts, as in all but the last of an operand's panels.
    Unclamped,
    /// With the results in the lanes, where a call gives their reductions at most so many terms.
    FewTerms(i64),
}

impl Version {
    /// The condition and the store, for a loop over `var`, if `store` has this version.
    pub fn of(self, store: Store, var: Var, lanes: usize) -> Option<(Dim, Store)> {
        let (holds, value) = match self {
            Self::Unclamped => unclamped(store.value, var)?,
            Self::FewTerms(most) => {
                let (are_few, value) = with_few_terms(store.value, most)?;
                (are_few.and(var.extent().at_least(lanes)), value)
            }
        };
        Some((holds, Store { value, ..store }))
    }
}

fn unclamped(value: Expr, var: Var) -> Option<(Dim, Expr)> {
    let Node::Load(_, index) = value.without_cast().node() else { return None };
    index[0].atoms().into_iter().find_map(|clamp| {
        let Atom::Min(a, b) = clamp else { return None };
        let (moving, limit) = if a.uses(var) { (a, b) } else { (b, a) };
        if moving.stride(var) != Some(1.into()) || limit.uses(var) {
            return None;
        }
        let mut free = |dim: Dim| dim.map_factors(|atom| if atom == clamp { moving } else { atom.into() });
        let free = value.map_dims(&[var], &mut free);
        (free != value).then(|| (limit.at_least(moving.substitute(&[(var, var.extent() - 1)])), free))
    })
}

/// A bound on each reduction's length spares it the blocks of a long sum.
fn with_few_terms(mut value: Expr, most: i64) -> Option<(Dim, Expr)> {
    let mut are_few = Dim::from(1);
    for reduction in certain_reductions(value) {
        let Node::Reduce(op, vars, term) = reduction.node() else { return None };
        let [var] = vars[..] else { return None };
        if var.extent().has_index() || term.has_reduction() || term.has_extent_using(var) {
            return None;
        }
        let step = Var::index("r", var.extent().smaller(most));
        are_few = are_few.and(var.extent().below(most + 1));
        value = value.replace(reduction, term.substitute(&[(var, step.into())]).reduced(op, vec![step]));
    }
    are_few.constant().is_none().then_some((are_few, value))
}
