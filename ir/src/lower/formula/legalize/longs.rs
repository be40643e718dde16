//! Comparisons and narrowing casts of `i64`, which no lane holds, as operations on their two words.

use crate::{
    Binary, DType, Expr, Node, Var,
    analysis::vectors::takes_words,
    loops::{LaneOrder, Op, Type, Value},
    lower::formula::{
        Emitter,
        arithmetic::{binary, wrap},
        as_load,
    },
};

struct Words {
    low: Value,
    high: Value,
}

/// The value of `expr` in whole vectors, if it [`takes_words`] of `i64` that lie side by side.
pub fn by_words(e: &mut Emitter, expr: Expr, lane: Var) -> Option<Value> {
    if !takes_words(expr, lane) || !lane.extent().is(e.code.lanes() as i64) {
        return None;
    }
    let operands: Vec<Words> = expr.operands().into_iter().map(|operand| words(e, operand, lane)).collect();
    Some(match (expr.node(), &operands[..]) {
        (Node::Binary(op, ..), [a, b]) => compare(e, op, a, b),
        _ => wrap(e, operands[0].low, expr.dtype()),
    })
}

fn words(e: &mut Emitter, operand: Expr, lane: Var) -> Words {
    let Some((pointer, offset)) = as_load(operand).filter(|_| operand.uses(lane)) else {
        let [low, high] = [operand, operand >> 32].map(|word| e.vector_of(word.cast(DType::I32)));
        return Words { low, high };
    };
    let lanes = e.lanes();
    let [first, second] = [0, lanes / 2].map(|start| {
        let address = e.address(pointer, offset.substitute(&[(lane, start.into())]));
        e.read(pointer, Type::INTS, Op::Load(DType::I32, address))
    });
    // The even lanes take the words of the first vector, and the odd lanes those of the second.
    let odd_lanes = 0xaaaa >> (16 - lanes);
    let sources = Vec::from_iter((0..lanes).map(|at| (at, 2 * at % lanes + 2 * at / lanes)));
    let [swapped_first, swapped_second] =
        [first, second].map(|vector| e.code.pure(Type::INTS, Op::SwapLanes(vector, 1)));
    let [low, high] = [(first, swapped_second), (swapped_first, second)].map(|(even, odd)| {
        let mixed = e.code.pure(Type::INTS, Op::Blend(even, odd, odd_lanes));
        e.code.pure(Type::INTS, Op::Permute(mixed, LaneOrder::new(&sources)))
    });
    Words { low, high }
}

/// The low words decide only where the high ones are equal, and they have no sign.
fn compare(e: &mut Emitter, op: Binary, a: &Words, b: &Words) -> Value {
    let same_high = e.code.binary(Binary::Eq, a.high, b.high);
    let by_low = binary(e, op, DType::U32, a.low, b.low);
    let by_low = e.code.binary(Binary::And, same_high, by_low);
    if op == Binary::Eq {
        return by_low;
    }
    let by_high = e.code.binary(Binary::Lt, a.high, b.high);
    e.code.binary(Binary::Or, by_high, by_low)
}
