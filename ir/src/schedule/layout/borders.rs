//! Pads a window's source ahead of time, where its border would otherwise cut through vectors.
//!
//! ```text
//! y[h, w] = sum(j < 3: if 0 <= w + j - 1 < n then x[h, w + j - 1] else 0)
//!   →  padded[h, u] = if 0 <= u - 1 < n then x[h, u - 1] else 0
//!      y[h, w]      = sum(j < 3: padded[h, w + j])
//! ```

use crate::{Dim, Expr, Node, Var, passes::rewriter::Output};

/// `formula`, in which no reduction tests a border that depends on both a tap and `lane`, if that can be helped.
pub fn with_padded_copies(formula: Expr, lane: Var, output: &mut Output) -> Expr {
    formula.rewrite(&mut |expr| {
        let Node::Guard(holds, ..) = expr.node() else { return None };
        let has_tap = holds.vars().iter().any(|var| !formula.uses(var));
        (has_tap && holds.uses(lane)).then(|| padded_copy(expr, output))?
    })
}

/// The value of a guarded load from a copy, if the guard tests exactly whether the index lies inside the source.
fn padded_copy(guarded: Expr, output: &mut Output) -> Option<Expr> {
    let Node::Guard(holds, load, fill) = guarded.node() else { return None };
    let Node::Load(source, index) = load.node() else { return None };
    let is_inside =
        |index: &[Dim]| Dim::all(index.iter().zip(source.shape().iter()).map(|(at, &extent)| at.within(extent)));
    if fill.as_constant().is_none() || is_inside(&index) != holds {
        return None;
    }
    let mut axes = Vec::new();
    let mut origins = Vec::new();
    for (at, &extent) in index.iter().zip(source.shape().iter()) {
        let is_bordered = !at.within(extent).is(1);
        let first = if is_bordered { at.bound(false)?.constant()? } else { 0 };
        let end = if is_bordered { at.bound(true)? + 1 } else { extent };
        axes.push(Var::index("u", (end - first).larger(0)));
        origins.push(first);
    }
    let read: Vec<Dim> = axes.iter().zip(&origins).map(|(&axis, &first)| Dim::from(axis) + first).collect();
    let element = Expr::guard(is_inside(&read), source.stored_at(read), fill);
    let place: Vec<Dim> = index.iter().zip(&origins).map(|(&at, &first)| at - first).collect();
    Some(output.store(&axes, element).stored_at(place))
}
