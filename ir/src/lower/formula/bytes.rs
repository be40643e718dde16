//! Whole vectors of bytes, in formulas whose lanes are wider.

use super::{Emitter, as_load, store};
use crate::{
    DType, Dim, Expr,
    analysis::dot::byte_group,
    loops::{Op, Statement, Type, Value},
};

/// `total + term` in one instruction, if `term` sums the products of a group of bytes that lie side by side.
pub fn add_byte_group(e: &mut Emitter, total: impl FnOnce(&mut Emitter) -> Value, term: Expr) -> Option<Value> {
    let (member, factors) = byte_group(term).filter(|_| e.machine.has_dot_by_lane && e.varies(term))?;
    let lane = e.lane.filter(|lane| lane.extent().is(e.lanes() as i64) && e.machine.lane_bytes == 4)?;
    let [a, b] = factors.map(|factor| {
        let (pointer, offset) = as_load(factor).filter(|(_, offset)| offset.stride(member) == Some(1.into()))?;
        let stride = offset.stride(lane)?.constant().filter(|stride| matches!(stride, 0 | 4))?;
        Some((pointer, offset.substitute(&[(member, 0.into()), (lane, 0.into())]), stride))
    });
    let groups = [a?, b?];
    let total = total(e);
    let [a, b] = groups.map(|(pointer, first, stride)| {
        let address = e.address(pointer, first);
        e.read(pointer, Type::Ints, if stride == 0 { Op::LoadSplat(address) } else { Op::Load(DType::I32, address) })
    });
    Some(e.code.pure(Type::Ints, Op::Dot(e.machine.dot, a, b, total)))
}

/// Stores the low bits of each value at its place. Neighbours that fill a vector between them are stored as one.
pub fn store_narrow(e: &mut Emitter, places: &[Expr], values: &[Value]) {
    let dtype = places[0].dtype();
    let count = 4 / dtype.bytes();
    let mut done = 0;
    while done < places.len() {
        let Some(first) = places.get(done..done + count).and_then(|places| start_of_row(e, places)) else {
            store(e, places[done], values[done]);
            done += 1;
            continue;
        };
        let mut parts: Vec<Value> = values[done..done + count].iter().map(|&value| e.vector(value, dtype)).collect();
        for kept in [DType::U16, DType::U8].into_iter().take(count / 2) {
            parts = parts.chunks(2).map(|pair| e.code.pure(Type::Ints, Op::Narrow(kept, pair[0], pair[1]))).collect();
        }
        let (pointer, _) = as_load(places[done]).expect("a place is a flat load");
        let address = e.address(pointer, first);
        e.code.push(Statement::Store(DType::I32, address, parts[0]));
        done += count;
    }
}

/// The offset of the first element, if `places` are whole vectors that follow each other.
fn start_of_row(e: &Emitter, places: &[Expr]) -> Option<Dim> {
    let lane = e.lane.filter(|lane| lane.extent().is(e.lanes() as i64))?;
    let (pointer, offset) = as_load(places[0])?;
    let follows = |(at, &place): (usize, &Expr)| as_load(place) == Some((pointer, offset + at * e.lanes()));
    let is_row = offset.stride(lane) == Some(1.into()) && places.iter().enumerate().all(follows);
    (is_row && e.machine.narrows_pairs && e.machine.lane_bytes == 4).then(|| offset.substitute(&[(lane, 0.into())]))
}
