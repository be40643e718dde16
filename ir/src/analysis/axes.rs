//! Splits indices at the factors that reshapes introduce, so that loads become affine in them.
//!
//! ```text
//! sum(k < 128: x[k / 32, i, k % 32] * w[k, j])   →   sum(h < 4, c < 32: x[h, i, c] * w[32*h + c, j])
//! ```

use super::dot::is_nibble;
use crate::{Dim, Expr, Node, Var, dim::Atom, tuning::LONG_LOOP};

/// The positions in memory that `formula` loads from, and the conditions that guard them.
fn addressing(formula: Expr) -> Vec<Dim> {
    let dim = |expr: Expr| match expr.node() {
        Node::Load(tensor, index) => Some(Dim::flatten(&index, &tensor.shape())),
        Node::Guard(holds, ..) => Some(holds),
        _ => None,
    };
    formula.nodes().into_iter().filter_map(dim).collect()
}

/// A proper factor of the extent of `var` that one of `dims` divides it by.
pub fn factor(dims: impl IntoIterator<Item = Dim>, var: Var) -> Option<Dim> {
    let divisions = dims.into_iter().filter(|dim| dim.uses(var)).flat_map(Dim::atoms);
    divisions.into_iter().find_map(|atom| {
        let (Atom::Div(number, divisor) | Atom::Mod(number, divisor)) = atom else { return None };
        let is_alone = number.uses(var) && number.vars().iter().all(|other| other == var || !other.is_index());
        let factor = divisor.exact_quotient(number.stride(var).filter(|_| is_alone && !divisor.has_index())?)?;
        let rest = var.extent().exact_quotient(factor)?;
        (!rest.is(1) && !factor.is(1) && rest.is_non_negative()).then_some(factor)
    })
}

/// The digits that `var` is split into, highest first, and `formula` in terms of them.
pub fn split(formula: Expr, var: Var) -> (Vec<Var>, Expr) {
    factor(addressing(formula), var).map_or((vec![var], formula), |factor| split_at(formula, var, factor))
}

/// Likewise, with a first split at `factor`.
pub fn split_at(formula: Expr, var: Var, factor: Dim) -> (Vec<Var>, Expr) {
    let [high, low] = [var.extent() / factor, factor].map(|extent| Var::index(&var.to_string(), extent));
    let (high, formula) = split(formula.substitute(&[(var, Dim::from(high) * factor + low)]), high);
    let (low, formula) = split(formula, low);
    ([high, low].concat(), formula)
}

/// The index that has these digits, highest first.
pub fn joined(digits: &[Var]) -> Dim {
    digits.iter().fold(Dim::from(0), |high, &digit| high * digit.extent() + digit)
}

/// How many elements a load moves when `var` grows by one, or `None` if that is not fixed.
pub fn stride(tensor: crate::Tensor, index: &[Dim], var: Var) -> Option<i64> {
    let offset = Dim::flatten(index, &tensor.shape());
    let smooth = |offset: Dim| offset.map_factors(|atom| usual(atom, var));
    let smoothed = (0..3).fold(offset, |offset, _| if offset.stride(var).is_some() { offset } else { smooth(offset) });
    smoothed.stride(var).map(Dim::estimate)
}

/// `atom` without its wrapping and clamping, which interrupt a stride along `var` only now and then.
fn usual(atom: Atom, var: Var) -> Dim {
    match atom {
        _ if !atom.uses(var) => atom.into(),
        Atom::NonNegative(_) => 0.into(),
        Atom::Min(a, _) | Atom::Max(a, _) if a.uses(var) => a,
        Atom::Min(_, b) | Atom::Max(_, b) => b,
        Atom::Mod(number, divisor) if divisor.estimate() >= LONG_LOOP => number,
        Atom::Div(_, divisor) if divisor.estimate() >= LONG_LOOP => 0.into(),
        Atom::Page(..) => atom.rebuilt(|operand| operand.map_factors(|inner| usual(inner, var))),
        _ => atom.into(),
    }
}

/// Splits the indices of every reduction, and orders them so that its innermost loop takes the
/// shortest steps through memory and tests no condition. Sums over the same data in another layout
/// therefore round differently.
pub fn order_reductions(formula: Expr) -> Expr {
    formula.rewrite(&mut |expr| {
        let (_, vars, term) = expr.as_reduction()?;
        let mut body = order_reductions(term);
        let mut digits = Vec::new();
        let mut places = Vec::new();
        // Weights of four bits are packed anew, so the way that they lay before does not count.
        let is_repacked = matches!(expr.node(), Node::Contraction(contraction) if is_nibble(contraction.factors[1]));
        for var in vars {
            let (parts, rewritten) = if is_repacked { (vec![var], body) } else { split(body, var) };
            places.push((var, joined(&parts)));
            digits.extend(parts);
            body = rewritten;
        }
        let largest =
            body.loads().into_iter().max_by_key(|(tensor, _)| (!tensor.is_constant(), tensor.estimated_count() as u64));
        let is_tested =
            |var: Var| body.nodes().iter().any(|expr| matches!(expr.node(), Node::Guard(holds, ..) if holds.uses(var)));
        let stride_of = |var: Var| largest.as_ref().and_then(|(tensor, index)| stride(*tensor, index, var));
        let step = |var: Var| stride_of(var).filter(|&step| step != 0).map_or(i64::MAX, i64::abs);
        digits.sort_by_cached_key(|&var| (!is_tested(var), std::cmp::Reverse(step(var))));
        Some(expr.reindexed(digits, |operand| order_reductions(operand).substitute(&places)))
    })
}
