//! Padded loads without branches: from a pointer that leads into the tensor, or to a stretch of padding.

use crate::{
    Dim, Expr, Node, Tensor, Var,
    loops::Type,
    lower::{
        formula::{Emitter, as_load},
        integer::Integers,
    },
    scalar::Bits,
};
use rustc_hash::FxHashMap;

/// The longest stretch of padding that is kept in the library, in bytes.
const LONGEST_FILL: i128 = 1 << 16;

/// Loads from one stretch can share a pointer. They lie a constant distance apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stretch {
    holds: Dim,
    source: Tensor,
    start: Dim,
    fill: Bits,
}

/// Turns each padded load whose condition stays the same over `inner` into a plain one, from a
/// pointer that is chosen now.
pub fn choose_pointers(e: &mut Emitter, formulas: &[Expr], inner: Var) -> Vec<Expr> {
    let mut loads = Vec::new();
    for &formula in formulas {
        let padded = |expr: Expr| Some((expr, padded_load(e, expr, formula, inner)?));
        loads.extend(formula.nodes().into_iter().filter_map(padded));
    }
    loads.sort_by_key(|(_, (_, step))| step.constant_term());
    let mut firsts = FxHashMap::default();
    let mut lengths = FxHashMap::default();
    let mut plain = FxHashMap::default();
    for (expr, (stretch, step)) in loads {
        let width = stretch.source.dtype().bytes();
        let first = firsts.entry(stretch).or_insert(step.constant_term());
        let fits =
            |first: i64| (step - first).range().low >= 0 && (step - first).range().high < LONGEST_FILL / width as i128;
        if !fits(*first) {
            *first = step.constant_term();
        }
        if fits(*first) {
            let length = lengths.entry((stretch, *first)).or_insert(64);
            *length = ((step - *first).range().high as usize + 1).next_power_of_two().max(*length);
            plain.insert(expr, (stretch, *first, step - *first));
        }
    }
    let mut chosen = FxHashMap::default();
    let mut load = |expr: Expr| {
        let &(stretch, first, step) = plain.get(&expr)?;
        // Loads are known to be neighbours only if they have the same pointer.
        let pointer = chosen.entry((stretch, first)).or_insert_with(|| {
            let fill = &stretch.fill.to_le_bytes()[..stretch.source.dtype().bytes()];
            let padding = e.module.bytes(&fill.repeat(lengths[&(stretch, first)]));
            let padding = e.code.pure(Type::Int, padding);
            e.pointer_or(stretch.holds, stretch.source, stretch.start + first, padding)
        });
        Some(Expr::load(*pointer, vec![step]))
    };
    formulas.iter().map(|formula| formula.rewrite(&mut load)).collect()
}

/// 0 if each of `formulas` is a padding of zeros all along `inner`, and otherwise 1.
pub fn any_inside(e: &mut Emitter, formulas: &[Expr], inner: Var) -> Dim {
    let mut any = e.code.int(0);
    for &formula in formulas {
        let padded = padded_load(e, formula.without_cast(), formula, inner);
        let Some((Stretch { holds, fill: 0, .. }, _)) = padded else { return 1.into() };
        let holds = e.integer(holds);
        any = e.code.or(any, holds);
    }
    e.named(2.into(), any)
}

/// The stretch that `expr` loads from and its place there, if that is known before `inner` and the rest of `formula`.
fn padded_load(e: &Emitter, expr: Expr, formula: Expr, inner: Var) -> Option<(Stretch, Dim)> {
    let Node::Guard(holds, load, fill) = expr.node() else { return None };
    let (source, offset) = as_load(load)?;
    let fill = fill.as_constant()?;
    let is_later = |var: Var| var == inner || Some(var) == e.lane || !formula.uses(var);
    let start =
        offset.filtered(|term| !term.factors.is_empty() && !Dim::from(term.clone()).vars().iter().any(is_later));
    let is_ready = |dim: Dim| dim.vars().iter().all(|var| !is_later(var));
    (is_ready(holds) && is_ready(start)).then_some((Stretch { holds, source, start, fill }, offset - start))
}
