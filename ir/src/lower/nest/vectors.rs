//! A loop whose iterations are the lanes of vectors.

use super::{padding::choose_pointers, prefetch::fetch_vector, runs::Run};
use crate::{
    DType, Dim, Expr, Node, Var,
    expr::certain_nodes,
    graph::Store,
    loops::Builder,
    lower::{
        formula::{self, Emitter, adds_lone_product, jam},
        integer::Integers,
    },
};

/// Writes a loop in which no condition changes, given its index, its stores and how much one iteration should do.
pub type PlainLoop = fn(&mut Emitter, Var, &[Store], usize);

pub fn substituted(stores: &[Store], var: Var, value: Dim) -> Vec<Store> {
    stores.iter().map(|store| store.substitute(&[(var, value)])).collect()
}

pub fn perform(e: &mut Emitter, stores: &[Store]) {
    if e.lane.is_some() {
        let (places, values): (Vec<Expr>, Vec<Expr>) = stores.iter().map(|store| (store.place, store.value)).unzip();
        formula::interleave_rows(e, &values);
        jam(e, &values);
        if (2..=e.chains).contains(&values.len()) {
            interleave(e, &values);
        }
        if places.first().is_some_and(|place| place.dtype().bytes() < 4 && place.dtype() != DType::Bool) {
            return formula::store_narrow(e, &places, &values);
        }
    }
    for store in stores {
        let value = e.value(store.value);
        formula::store(e, store.place, value);
    }
}

/// Evaluates like formulas a step of each in turn. A core looks too few instructions ahead to overlap them by itself.
fn interleave(e: &mut Emitter, formulas: &[Expr]) {
    let is_step = |expr: &Expr| adds_lone_product(e, *expr) || (expr.dtype().is_float() && !expr.operands().is_empty());
    let chains: Vec<Vec<Expr>> =
        formulas.iter().map(|&formula| certain_nodes(formula).into_iter().filter(is_step).collect()).collect();
    for position in 0..chains[0].len() {
        chains.iter().filter_map(|chain| chain.get(position)).for_each(|&step| _ = e.value(step));
    }
}

/// Performs `stores` for every value of `var`, whose extent is at least 1, `unroll` vectors at a time.
pub fn vector_loop(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize) {
    as_plain_loops(e, var, stores, unroll, widest);
}

/// Takes the checks and conditions out of the loop over `var`, and has `plain` write each loop that is left.
pub fn as_plain_loops(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize, plain: PlainLoop) {
    let Some(lookup) = invariant_lookup(stores, var) else { return in_runs(e, var, stores, unroll, plain) };
    let Node::Lookup { var: index, position, fault, body } = lookup.node() else { unreachable!("this is a lookup") };
    // Lookups that were written out from one share their index, and each must now keep its own value.
    let own = Var::index("at", index.extent());
    let body = body.substitute(&[(index, own.into())]);
    let position = e.value(position);
    e.lookup(own, position, &fault, |e, is_inside| {
        // The run has failed, but later stages still read what this one leaves.
        let value = |old: Expr| if is_inside { old.replace(lookup, body) } else { Expr::constant(old.dtype(), 0) };
        let stores: Vec<Store> = stores.iter().map(|&store| Store { value: value(store.value), ..store }).collect();
        as_plain_loops(e, var, &stores, if is_inside { unroll } else { 1 }, plain);
        Vec::new()
    });
}

/// A lookup that can be checked once for the whole loop over `var`.
fn invariant_lookup(stores: &[Store], var: Var) -> Option<Expr> {
    let [store] = stores else { return None };
    certain_nodes(store.value).into_iter().find(|expr| match expr.node() {
        Node::Lookup { var: index, position, body, .. } => {
            expr.uses(var) && !position.uses(var) && !body.has_extent_using(index)
        }
        _ => false,
    })
}

/// Cuts the loop wherever a condition changes.
fn in_runs(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize, plain: PlainLoop) {
    let mut run = Run::new(var, e.machine.lanes + 1);
    let within: Vec<Store> = stores.iter().map(|store| store.map(|formula| run.within(formula))).collect();
    if run.limits.is_empty() {
        return uncut(e, var, stores, unroll, plain);
    }
    let is_copy = matches!(stores, [store] if store.value.only_moves_data());
    if let Some(known) = run.known_bounds(e.written_runs).filter(|_| is_copy) {
        for (start, length) in known {
            let step = Var::index("j", length);
            let at_start = substituted(&within, run.start, start.into());
            uncut(e, step, &substituted(&at_start, run.step, step.into()), unroll, plain);
        }
        return;
    }
    let extent = e.integer(var.extent());
    let zero = e.code.int(0);
    Builder::repeat(e, &[zero], |e, start| {
        e.bind(run.start, start[0]);
        e.scoped(|e| {
            let mut length = e.code.sub(extent, start[0]);
            for &limit in &run.limits {
                let limit = e.integer(limit);
                length = e.code.min(length, limit);
            }
            let last = e.code.sub(length, 1);
            let step = Var::index("j", e.named(var.extent(), last) + 1);
            uncut(e, step, &substituted(&within, run.step, step.into()), if is_copy { unroll } else { 1 }, plain);
            let next = e.code.add(start[0], length);
            (vec![next], e.code.lt(next, extent))
        })
    });
}

/// Loops over `extent` in groups of `width`, of which it fills at least one, and gives `body` the start of each.
pub fn in_groups(e: &mut Emitter, extent: Dim, width: usize, mut body: impl FnMut(&mut Emitter, Dim)) {
    let group = Var::index("v", extent.div_ceil(width));
    e.nest(&[group], |e| {
        let start = overlapping(e, group, width, extent);
        body(e, start);
    });
}

/// Where `group` of `width` elements starts. Instead of a tail, the last overlaps the one
/// before it and writes some results again.
pub fn overlapping(e: &mut Emitter, group: Var, width: usize, extent: Dim) -> Dim {
    let start = Dim::from(group) * width;
    if (extent % width).is(0) {
        return start;
    }
    // What divides both keeps dividing the start, so that lanes keep their places within pairs and the like.
    let unit = (1..=width).rfind(|&unit| width.is_multiple_of(unit) && (extent % unit).is(0)).unwrap_or(1);
    let last = (extent - width) / unit;
    e.opaque(last + 1, (start / unit).smaller(last)) * unit
}

/// A loop within which no condition changes.
fn uncut(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize, plain: PlainLoop) {
    // A piece of a concatenation may be in place already.
    if stores.iter().all(|store| store.value == store.place) {
        return;
    }
    let values: Vec<Expr> = stores.iter().map(|store| store.value).collect();
    let values = choose_pointers(e, &values, var);
    let stores: Vec<Store> = stores.iter().zip(values).map(|(&store, value)| Store { value, ..store }).collect();
    match stores[..] {
        [store] => by_pieces(e, var, store, unroll, plain),
        _ => plain(e, var, &stores, unroll),
    }
}

/// A loop for each piece of a concatenation, so that none asks which piece it is in.
fn by_pieces(e: &mut Emitter, var: Var, store: Store, unroll: usize, plain: PlainLoop) {
    match store.value.node() {
        Node::Guard(holds, then, otherwise) if !holds.uses(var) => e.either(holds, |e, taken| {
            by_pieces(e, var, Store { value: if taken { then } else { otherwise }, ..store }, unroll, plain);
        }),
        _ => plain(e, var, &[store], unroll),
    }
}

/// Loops in groups of `unroll` elements, or if the extent is too short for one, element by element.
pub fn scalars(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize) {
    e.either(var.extent().at_least(unroll) * i64::from(unroll > 1), |e, fills_one| {
        if !fills_one {
            return e.nest(&[var], |e| perform(e, stores));
        }
        in_groups(e, var.extent(), unroll, |e, start| {
            (0..unroll).for_each(|at| perform(e, &substituted(stores, var, start + at)));
        });
    });
}

/// Loops in groups of `unroll` vectors, or if the extent is too short for one, in single vectors or a part of one.
pub fn widest(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize) {
    let extent = var.extent();
    let lanes = e.lanes();
    e.either(extent.at_least(unroll * lanes), |e, fills_one| {
        if fills_one {
            fetching_groups(e, var, stores, unroll, &[]);
        } else if unroll > 1 {
            widest(e, var, stores, 1);
        } else {
            e.with_lanes(extent.smaller(lanes - 1), |e, lane| perform(e, &substituted(stores, var, lane)));
        }
    });
}

/// Loops in groups of `unroll` vectors, of which the extent fills one. It prefetches what the loads `ahead` would read.
pub fn fetching_groups(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize, ahead: &[Expr]) {
    let lanes = e.lanes();
    in_groups(e, var.extent(), unroll * lanes, |e, start| {
        e.with_lanes(lanes.into(), |e, lane| {
            ahead.iter().for_each(|load| fetch_vector(e, load.substitute(&[(var, start + lane)])));
            let vector = |vector: usize| substituted(stores, var, start + vector * lanes + lane);
            perform(e, &(0..unroll).flat_map(vector).collect::<Vec<_>>());
        });
    });
}
