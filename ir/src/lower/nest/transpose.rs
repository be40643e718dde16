//! A map that reads along one axis and writes along another, a square of vectors at a time.

use super::vectors::{overlapping, perform};
use crate::{
    Dim, Expr, Var,
    analysis::vectors::{can_transpose, is_transposed},
    graph::Store,
    loops::{Op, Value},
    lower::formula::{Emitter, as_load},
};

/// Performs `store` for every value of `across`, along which it reads, and of `inner`.
pub fn transposing(e: &mut Emitter, across: Var, inner: Var, store: Store) {
    let lanes = e.lanes();
    let is_strided = |load: &Expr| {
        can_transpose(load.dtype()) && as_load(*load).is_some_and(|(_, offset)| is_transposed(offset, across, inner))
    };
    let loads: Vec<Expr> = store.value.nodes().into_iter().filter(is_strided).collect();
    let squares = [across, inner].map(|var| Var::index("q", var.extent().div_ceil(lanes)));
    // The side whose rows lie further apart is walked in order, so that its lines are used up at once.
    let distance =
        |formula: Expr, var: Var| as_load(formula).and_then(|(_, offset)| offset.stride(var)).map_or(0, Dim::estimate);
    let order =
        if distance(loads[0], inner) > distance(store.place, across) { [squares[1], squares[0]] } else { squares };
    e.either(across.extent().at_least(lanes).and(inner.extent().at_least(lanes)), |e, fits| {
        if !fits {
            return e.nest(&[across, inner], |e| perform(e, &[store]));
        }
        e.nest(&order, |e| {
            let row = overlapping(e, squares[0], lanes, across.extent());
            let column = overlapping(e, squares[1], lanes, inner.extent());
            e.with_lanes(lanes.into(), |e, lane| {
                let at = |across_by: Dim, inner_by: Dim| [(across, row + across_by), (inner, column + inner_by)];
                for &load in &loads {
                    let rows = (0..lanes).map(|each| e.value(load.substitute(&at(lane, each.into())))).collect();
                    for (each, value) in transposed(e, rows).into_iter().enumerate() {
                        e.remember(load.substitute(&at(each.into(), lane)), value);
                    }
                }
                perform(e, &(0..lanes).map(|each| store.substitute(&at(each.into(), lane))).collect::<Vec<_>>());
            });
        });
    });
}

/// Each round exchanges the off-diagonal quarters of every block of twice the distance.
fn transposed(e: &mut Emitter, mut rows: Vec<Value>) -> Vec<Value> {
    let kind = e.code.type_of(rows[0]);
    for distance in (0..rows.len().ilog2()).map(|bit| 1usize << bit) {
        let upper = (0..rows.len()).filter(|lane| lane & distance != 0).fold(0, |mask, lane| mask | 1 << lane);
        for low in (0..rows.len()).filter(|row| row & distance == 0) {
            let a = rows[low];
            let b = rows[low + distance];
            let [swapped_a, swapped_b] = [a, b].map(|row| e.code.pure(kind, Op::SwapLanes(row, distance as u8)));
            rows[low] = e.code.pure(kind, Op::Blend(a, swapped_b, upper));
            rows[low + distance] = e.code.pure(kind, Op::Blend(swapped_a, b, upper));
        }
    }
    rows
}
