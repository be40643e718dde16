//! Rows of narrow integers that fill one lane each, as the groups of a dot instruction's operand do.

use super::vectors::vector_loop;
use crate::{
    DType, Dim, Expr, Var,
    graph::Store,
    lower::formula::{Emitter, as_load},
};

/// Performs `store` for every value of `row` and of `member`, as one word for each row.
pub fn in_words(e: &mut Emitter, row: Var, member: Var, store: Store) {
    let (pointer, offset) = as_load(store.place).expect("a place is a flat load");
    let start = e.address_value(pointer, offset.substitute(&[(row, 0.into()), (member, 0.into())]));
    let place = Expr::load(e.pointer(DType::I32, start, true), vec![row.into()]);
    let count = member.extent().estimate() as usize;
    let value = word(count, |at| store.value.substitute(&[(member, Dim::from(at))]).bits());
    vector_loop(e, row, &[Store { place, value }], 1);
}

/// One lane that holds the low bits of each of `count` members, which are `i32`.
pub fn word(count: usize, member: impl Fn(usize) -> Expr) -> Expr {
    let bits = 32 / count;
    let placed = |at: usize| (member(at) & ((1i64 << bits) - 1)) << (at * bits) as i64;
    (1..count).fold(placed(0), |word, at| word | placed(at))
}
