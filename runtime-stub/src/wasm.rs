//! WebAssembly as a platform: one thread, and a heap at the end of the memory.
//!
//! The heap is a row of blocks, each a header and its bytes. A context has few buffers and seldom
//! replaces one, so allocation simply walks the row for the first gap that is large enough.

use crate::context::{SCRATCH, THREADS, Words};
use aotc_ir::{
    Binary,
    loops::{Builder, Callee, FunctionId, Module, Type, Value},
    program::ALIGNMENT,
};

const PAGE_BITS: i64 = 16;
const MEMORY_BYTES: i64 = 1 << 32;

/// A header has the address of the next block and whether this one is in use.
const HEADER_BYTES: i64 = ALIGNMENT as i64;
const NEXT: i32 = 0;
const IS_USED: i32 = 8;

pub struct Wasm {
    allocate: FunctionId,
    pub launch: FunctionId,
}

impl Wasm {
    /// Also exports `allocate` and `free`, since a caller has no other way to place its inputs.
    pub fn new(module: &mut Module, arguments: i32) -> Self {
        let allocate = FunctionId(module.functions.len() as u32);
        module.export("allocate".into(), allocator().finish());
        let mut code = Builder::new(1, 1);
        let [address] = code.parameters();
        free(&mut code, address);
        module.export("free".into(), code.finish());
        Self { allocate, launch: module.add("stub.launch", launcher(arguments).finish()) }
    }

    pub fn allocate(&self, code: &mut Builder, bytes: Value) -> Value {
        code.call_for(Type::Int, Callee::Function(self.allocate), &[bytes])
    }
}

/// The code generator turns these calls into single instructions.
fn memory(code: &mut Builder, name: &'static str, arguments: &[Value]) -> Value {
    code.call_for(Type::Int, Callee::Import(name), arguments)
}

fn end_of_memory(code: &mut Builder) -> Value {
    let pages = memory(code, "memory.size", &[]);
    code.shl(pages, PAGE_BITS)
}

/// Makes the start of a gap a block in use, and what is left of it a free one. Returns the block's bytes.
fn give_block(code: &mut Builder, gap: Value, gap_end: Value, size: Value) {
    let rest = code.add(gap, size);
    code.set(gap, NEXT, rest);
    code.set(gap, IS_USED, 1);
    let has_rest = code.lt(rest, gap_end);
    Builder::when(code, has_rest, |code| {
        code.set(rest, NEXT, gap_end);
        code.set(rest, IS_USED, 0);
    });
    let bytes = code.add(gap, HEADER_BYTES);
    code.give(bytes);
}

/// `allocate(bytes) -> address`, or null.
fn allocator() -> Builder {
    let mut code = Builder::new(1, 1);
    let [bytes] = code.parameters();
    let is_too_large = code.unsigned(Binary::Le, MEMORY_BYTES, bytes);
    Builder::when(&mut code, is_too_large, |code| code.give(0));
    let at_least_one = code.max(bytes, 1);
    let padded = code.add(at_least_one, 2 * HEADER_BYTES - 1);
    let size = code.and(padded, -HEADER_BYTES);

    // A gap is a run of free blocks. The last one may be empty.
    let heap = memory(&mut code, "memory.heap", &[]);
    let end = end_of_memory(&mut code);
    let has_blocks = code.lt(heap, end);
    let last_gap = Builder::branch(&mut code, has_blocks, |code, has_blocks| {
        if !has_blocks {
            return vec![heap, heap];
        }
        Builder::repeat(code, &[heap, heap], |code, carried| {
            let next = code.get(carried[1], NEXT);
            let is_used = code.get(carried[1], IS_USED);
            let gap = code.select(is_used, next, carried[0]);
            let room = code.sub(next, gap);
            let fits = code.le(size, room);
            Builder::when(code, fits, |code| give_block(code, gap, next, size));
            (vec![gap, next], code.lt(next, end))
        })
    })[0];

    let room = code.sub(end, last_gap);
    let missing = code.sub(size, room);
    let padded = code.add(missing, (1 << PAGE_BITS) - 1);
    let pages = code.shr(padded, PAGE_BITS);
    let before = memory(&mut code, "memory.grow", &[pages]);
    let failed = code.lt(before, 0);
    Builder::when(&mut code, failed, |code| code.give(0));
    let end = end_of_memory(&mut code);
    give_block(&mut code, last_gap, end, size);
    code
}

fn launcher(arguments: i32) -> Builder {
    let mut code = Builder::new(5, 1);
    let [context, function, tasks, _scratch_bytes, _is_large] = code.parameters();
    let arguments = code.field(context, arguments);
    let scratch = code.get(context, SCRATCH);
    Builder::for_each(&mut code, tasks, |code, task| code.call(Callee::Pointer(function), &[arguments, task, scratch]));
    code
}

pub fn start(code: &mut Builder, context: Value) {
    code.set(context, THREADS, 1);
}

pub fn free(code: &mut Builder, address: Value) {
    Builder::when(code, address, |code| code.set(address, IS_USED - HEADER_BYTES as i32, 0));
}

pub fn clear(code: &mut Builder, address: Value, bytes: Value) {
    let zero = code.int(0);
    code.call(Callee::Import("memory.fill"), &[address, zero, bytes]);
}

pub fn copy(code: &mut Builder, to: Value, from: Value, bytes: Value) {
    code.call(Callee::Import("memory.copy"), &[to, from, bytes]);
}
