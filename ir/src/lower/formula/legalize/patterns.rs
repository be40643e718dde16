//! A load whose lanes lie at fixed distances, as a few whole loads that are permuted and blended.
//!
//! This serves small strides, reversals, repeats and interleaved channels. No load reaches beyond the first and
//! the last element that the lanes need.

use crate::{
    DType, Dim, Tensor, Var,
    loops::{LaneOrder, Op, Type, Value},
    lower::{Integers, formula::Emitter},
};

/// One load: `count` elements from `start`, and for some lanes which of them they take.
struct Piece {
    start: Dim,
    count: usize,
    takers: Vec<(usize, usize)>,
}

/// The vector at `offset`, which depends on `lane`, if that takes fewer loads than it has lanes.
pub fn load_pattern(e: &mut Emitter, pointer: Tensor, offset: Dim, lane: Var) -> Option<Value> {
    let lanes = e.lanes();
    let dtype = pointer.dtype().moved_as();
    if !lane.extent().is(lanes as i64) || dtype == DType::Bool || e.machine.lane_bytes != 4 {
        return None;
    }
    let can_mask = e.machine.has_masked_memory && dtype.bytes() == 4;
    let offsets: Vec<Dim> = (0..lanes).map(|at| offset.substitute(&[(lane, at.into())])).collect();
    let pieces = pieces(&offsets, can_mask);
    if 2 * pieces.len() > lanes || pieces.iter().any(|piece| piece.count == 1 && dtype.bytes() != 4) {
        return None;
    }
    let kind = if dtype.is_float() { Type::FLOATS } else { Type::INTS };
    let mut result = None;
    for Piece { start, count, takers } in pieces {
        let address = e.address(pointer, start);
        let load = match count {
            1 => Op::LoadSplat(address),
            _ if count == lanes => Op::Load(dtype, address),
            _ => Op::LoadFirst(address, e.integer(count.into())),
        };
        let mut value = e.read(pointer, kind, load);
        if count > 1 && takers.iter().any(|&(lane, element)| lane != element) {
            value = e.code.pure(kind, Op::Permute(value, LaneOrder::new(&takers)));
        }
        let taken = takers.iter().fold(0, |mask, &(lane, _)| mask | 1 << lane);
        result = Some(result.map_or(value, |others| e.code.pure(kind, Op::Blend(others, value, taken))));
    }
    result
}

/// Loads that cover `offsets`, of which there is one for each lane.
fn pieces(offsets: &[Dim], can_mask: bool) -> Vec<Piece> {
    let lanes = offsets.len() as i64;
    // Lanes whose offsets differ by constants have one base.
    let base_of = |offset: Dim| offset - offset.constant_term();
    let mut waiting: Vec<usize> = (0..offsets.len()).collect();
    waiting.sort_by_key(|&lane| offsets[lane].constant_term());
    let mut pieces = Vec::new();
    while let Some(&first) = waiting.first() {
        let base = base_of(offsets[first]);
        let position = |lane: usize| offsets[lane].constant_term();
        let has_base = |lane: &usize| base_of(offsets[*lane]) == base;
        let needed: Vec<i64> = (0..offsets.len()).filter(has_base).map(position).collect();
        let lowest = needed.iter().copied().fold(i64::MAX, i64::min);
        let highest = needed.iter().copied().fold(i64::MIN, i64::max);
        let reach = needed.iter().map(|at| at - position(first)).filter(|&distance| distance < lanes).fold(0, i64::max);
        let (start, count) = match reach {
            0 => (position(first), 1),
            _ if highest - lowest >= lanes - 1 => (position(first).min(highest - (lanes - 1)), lanes),
            _ if can_mask => (position(first), reach + 1),
            _ => (position(first), 1),
        };
        let covered = waiting.extract_if(.., |lane| has_base(lane) && position(*lane) < start + count);
        let takers = covered.map(|lane| (lane, (position(lane) - start) as usize)).collect();
        pieces.push(Piece { start: base + start, count: count as usize, takers });
    }
    pieces
}
