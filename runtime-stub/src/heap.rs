//! An allocator within one stretch of memory: the caller's, or WebAssembly's.
//!
//! The stretch is a row of blocks, each a header and its bytes. A context has few buffers and seldom
//! replaces one, so allocation simply walks the row for the first gap that is large enough.

use crate::words::Words;
use aotc_ir::{
    Binary,
    loops::{Builder, Value},
    program::ALIGNMENT,
};

/// A header has the address of the next block and whether this one is in use.
pub const HEADER_BYTES: i64 = ALIGNMENT as i64;
const NEXT: i32 = 0;
const IS_USED: i32 = 8;

/// The size of the block that holds this many bytes.
pub fn block_size(code: &mut Builder, bytes: Value) -> Value {
    let at_least_one = code.max(bytes, 1);
    let aligned = code.align(at_least_one, HEADER_BYTES);
    code.add(aligned, HEADER_BYTES)
}

/// Makes a stretch, which may be empty, one free block.
pub fn clear(code: &mut Builder, start: Value, end: Value) {
    let has_room = code.ne(start, end);
    Builder::when(code, has_room, |code| {
        code.set(start, NEXT, end);
        code.set(start, IS_USED, 0);
    });
}

/// Makes the start of a gap a block in use, and what is left of it a free one. Gives the block's bytes.
pub fn take(code: &mut Builder, gap: Value, gap_end: Value, size: Value) -> Value {
    let rest = code.add(gap, size);
    code.set(gap, NEXT, rest);
    code.set(gap, IS_USED, 1);
    clear(code, rest, gap_end);
    code.add(gap, HEADER_BYTES)
}

pub struct Search {
    /// The bytes of the block that was taken, or null if no gap was large enough.
    pub found: Value,
    /// If none was, the start of the free blocks at the end of the stretch.
    pub last_gap: Value,
}

/// Takes a block of `size` from the first gap, a run of free blocks, that has room for it.
pub fn first_fit(code: &mut Builder, start: Value, end: Value, size: Value) -> Search {
    let null = code.int(0);
    let has_blocks = code.ne(start, end);
    let results = Builder::branch(code, has_blocks, |code, has_blocks| {
        if !has_blocks {
            return vec![null, start, start];
        }
        Builder::repeat(code, &[null, start, start], |code, carried| {
            let block = carried[2];
            let next = code.get(block, NEXT);
            let is_used = code.get(block, IS_USED);
            let gap = code.select(is_used, next, carried[1]);
            let room = code.sub(next, gap);
            let fits = code.unsigned(Binary::Le, size, room);
            let found =
                Builder::branch(code, fits, |code, fits| vec![if fits { take(code, gap, next, size) } else { null }]);
            let is_last = code.eq(next, end);
            let stops = code.or(fits, is_last);
            (vec![found[0], gap, next], code.not(stops))
        })
    });
    Search { found: results[0], last_gap: results[1] }
}

/// The address may be null.
pub fn free(code: &mut Builder, address: Value) {
    Builder::when(code, address, |code| code.set(address, IS_USED - HEADER_BYTES as i32, 0));
}
