//! A context's buffers, which only grow. Their memory is the caller's if it gave some, and else the system's.

use crate::{
    context::{ADDRESS, BUFFER_BYTES, CAPACITY, HEAP_END, HEAP_START, Layout, SCRATCH},
    heap,
    platform::{Allocator, Primitives},
    words::{Words, give_unless},
};
use aotc_ir::loops::{Builder, FunctionId, Module, Value};

fn allocate_in_heap(code: &mut Builder, context: Value, bytes: Value) -> Value {
    let start = code.get(context, HEAP_START);
    let end = code.get(context, HEAP_END);
    let size = heap::block_size(code, bytes);
    heap::first_fit(code, start, end, size).found
}

fn allocate(code: &mut Builder, platform: &Primitives, context: Value, bytes: Value) -> Value {
    let Some(system) = &platform.allocator else { return allocate_in_heap(code, context, bytes) };
    let has_heap = code.get(context, HEAP_START);
    Builder::branch(code, has_heap, |code, has_heap| {
        vec![if has_heap { allocate_in_heap(code, context, bytes) } else { system.allocate(code, bytes) }]
    })[0]
}

fn free(code: &mut Builder, platform: &Primitives, context: Value, address: Value) {
    let Some(system) = &platform.allocator else { return heap::free(code, address) };
    let has_heap = code.get(context, HEAP_START);
    Builder::branch(code, has_heap, |code, has_heap| {
        if has_heap {
            heap::free(code, address);
        } else {
            system.free(code, address);
        }
        Vec::new()
    });
}

/// `grow(context, buffer, bytes, kept) -> failed` makes room for `bytes`, keeping the first `kept`.
/// A buffer that keeps something doubles, so appending takes linear time. A failure changes nothing.
pub fn grow(module: &mut Module, platform: &Primitives) -> FunctionId {
    let mut code = Builder::new(4, 1);
    let [context, buffer, bytes, kept] = code.parameters();
    let capacity = code.get(buffer, CAPACITY);
    let fits = code.le(bytes, capacity);
    Builder::when(&mut code, fits, |code| code.give(0));
    let doubled = code.mul(bytes, 2);
    let bytes = code.select(kept, doubled, bytes);
    let old = code.get(buffer, ADDRESS);
    let new = allocate(&mut code, platform, context, bytes);
    give_unless(&mut code, new, 1);
    platform.copy(&mut code, new, old, kept);
    free(&mut code, platform, context, old);
    code.set(buffer, ADDRESS, new);
    code.set(buffer, CAPACITY, bytes);
    code.give(0);
    module.add("stub.grow", code.finish())
}

/// For a context whose memory is the system's.
pub fn free_all(code: &mut Builder, system: &dyn Allocator, layout: &Layout, context: Value) {
    let first = code.field(context, SCRATCH);
    let count = code.int(i64::from(layout.buffer_count));
    Builder::for_each(code, count, |code, number| {
        let offset = code.mul(number, i64::from(BUFFER_BYTES));
        let buffer = code.add(first, offset);
        let address = code.get(buffer, ADDRESS);
        system.free(code, address);
    });
}
