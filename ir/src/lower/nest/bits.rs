//! A loop that only moves or combines bits, in whole vectors whatever the width of its elements.

use super::vectors::{in_groups, scalars, widest};
use crate::{
    Binary, DType, Dim, Expr, Node, Var,
    graph::Store,
    loops::{Op, Statement, Type, Value},
    lower::formula::{Emitter, as_load},
};

/// Performs `stores` for every value of `var`, in whole vectors if they allow it and there are enough.
pub fn whole_vectors(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize) {
    match *stores {
        [store] if is_packed(store.place, var) && is_packed(store.value, var) => packed(e, var, store, unroll),
        _ => by_elements(e, var, stores, unroll),
    }
}

fn by_elements(e: &mut Emitter, var: Var, stores: &[Store], unroll: usize) {
    if stores[0].place.dtype().bytes() == 8 { scalars(e, var, stores, 1) } else { widest(e, var, stores, unroll) }
}

/// Whether the values of `formula` along `var` can be computed side by side, as they lie in memory.
fn is_packed(formula: Expr, var: Var) -> bool {
    formula.nodes().iter().all(|expr| match expr.node() {
        Node::Const(bits) => repeated(expr.dtype(), bits).is_some(),
        Node::Load(_, index) => index[0].is_contiguous_along(var),
        node => matches!(node, Node::Binary(Binary::And | Binary::Or | Binary::Xor, ..)),
    })
}

/// The word that a run of such elements repeats, if it has one.
fn repeated(dtype: DType, bits: u64) -> Option<u32> {
    let run = bits.to_le_bytes()[..dtype.bytes()].repeat(8);
    let words = run.as_chunks().0;
    (words[0] == words[1]).then(|| u32::from_le_bytes(words[0]))
}

fn packed(e: &mut Emitter, var: Var, store: Store, unroll: usize) {
    let count = e.machine.vector_bytes() / store.place.dtype().bytes();
    e.either(var.extent().at_least(unroll * count), |e, fills_one| {
        if fills_one {
            in_groups(e, var.extent(), unroll * count, |e, start| {
                (0..unroll).for_each(|vector| write_vector(e, store, var, start + vector * count));
            });
        } else if unroll > 1 {
            packed(e, var, store, 1);
        } else {
            by_elements(e, var, &[store], 1);
        }
    });
}

fn write_vector(e: &mut Emitter, store: Store, var: Var, start: Dim) {
    let Store { place, value } = store.substitute(&[(var, start)]);
    let value = vector(e, value);
    let (pointer, offset) = as_load(place).expect("a place is a flat load");
    let address = e.address(pointer, offset);
    e.code.push(Statement::Store(DType::I32, address, value));
}

/// The element that `formula` gives, and those that follow it.
fn vector(e: &mut Emitter, formula: Expr) -> Value {
    let dtype = formula.dtype();
    match formula.node() {
        Node::Const(bits) => constant(e, repeated(dtype, bits).expect("the formula is packed")),
        Node::Load(pointer, index) => {
            let address = e.address(pointer, index[0]);
            let loaded = e.read(pointer, Type::INTS, Op::Load(DType::I32, address));
            if dtype == DType::Bool { ones_where_not_zero(e, loaded) } else { loaded }
        }
        Node::Binary(op, a, b) => {
            let a = vector(e, a);
            let b = vector(e, b);
            e.code.binary(op, a, b)
        }
        _ => unreachable!("the formula is packed"),
    }
}

fn constant(e: &mut Emitter, word: u32) -> Value {
    e.code.pure(Type::INTS, Op::Const(word.into()))
}

/// A caller's booleans may be any bytes. Adding 127 to the low bits of one carries into its high bit unless they are 0.
fn ones_where_not_zero(e: &mut Emitter, bytes: Value) -> Value {
    let low_mask = constant(e, 0x7f7f_7f7f);
    let ones = constant(e, 0x0101_0101);
    let low_bits = e.code.binary(Binary::And, bytes, low_mask);
    let carried = e.code.binary(Binary::Add, low_bits, low_mask);
    let any = e.code.binary(Binary::Or, carried, bytes);
    let lowest = e.code.unsigned(Binary::Shr, any, 7);
    e.code.binary(Binary::And, lowest, ones)
}
