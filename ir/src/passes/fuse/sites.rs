//! Where and how often a formula reads a tensor.

use crate::{Dim, Expr, Node, Tensor, Var};
use rustc_hash::FxHashSet;

/// A place where a formula reads a tensor.
#[derive(Clone, Default)]
pub struct Site {
    pub index: Vec<Dim>,
    pub evaluations: f64,
    pub is_conditional: bool,
    /// The indices of the innermost reduction around it.
    pub reduction: Option<Vec<Var>>,
    /// Whether it is a factor in a sum of products that uses each of its values many times.
    pub is_reused_factor: bool,
}

/// Where `formula`, which is evaluated `count` times, reads `tensor`.
pub fn sites(formula: Expr, tensor: Tensor, count: f64) -> Vec<Site> {
    let mut found = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![(formula, Site { evaluations: count, ..Site::default() })];
    while let Some((expr, site)) = pending.pop() {
        match expr.node() {
            _ if !seen.insert((expr, site.evaluations.to_bits(), site.is_conditional)) => {}
            Node::Load(source, index) if source == tensor => found.push(Site { index, ..site }),
            node if node.is_reduction() => {
                let vars = node.bound_vars();
                let evaluations =
                    site.evaluations * vars.iter().map(|var| var.extent().plural_estimate()).product::<f64>();
                let inner = Site { evaluations, reduction: Some(vars.to_vec()), ..site };
                let reduced = |is_reused_factor: bool| Site { is_reused_factor, ..inner.clone() };
                // A factor is reused if the other varies along an index that it does not, or only slowly.
                let is_reused = |factor: Expr, other: Expr| {
                    other.vars().iter().any(|var| var.is_index() && !vars.contains(&var) && !moves_with(factor, var))
                };
                match expr.as_products().map(|products| products.factors) {
                    Some([a, b]) => pending.extend([(a, reduced(is_reused(a, b))), (b, reduced(is_reused(b, a)))]),
                    None => pending.push((node.operands()[0], reduced(false))),
                }
            }
            node => {
                let is_conditional = site.is_conditional || matches!(node, Node::Guard(..) | Node::Lookup { .. });
                let inner = Site { is_conditional, ..site };
                pending.extend(node.operands().into_iter().map(|operand| (operand, inner.clone())));
            }
        }
    }
    // Guards choose between their sides, so loads under them share their evaluations.
    let is_shared = found.len() > 1 && found.iter().all(|site| site.is_conditional && site.index == found[0].index);
    found.truncate(if is_shared { 1 } else { found.len() });
    found
}

/// Whether each value of `var` makes `factor` read something else.
fn moves_with(factor: Expr, var: Var) -> bool {
    factor.loads().iter().flat_map(|(_, index)| index).any(|at| at.uses(var) && at.stride(var).is_some())
}
