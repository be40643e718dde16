//! Buffers that only grow.

use crate::{
    context::{CAPACITY, Words},
    platform::Platform,
};
use aotc_ir::loops::{Builder, FunctionId, Module};

/// `grow(buffer, bytes, kept) -> failed` makes room for `bytes`, keeping the first `kept`.
/// A buffer that keeps something doubles, so appending takes linear time. A failure changes nothing.
pub fn grow(module: &mut Module, platform: &Platform) -> FunctionId {
    let mut code = Builder::new(3, 1);
    let [buffer, bytes, kept] = code.parameters();
    let capacity = code.get(buffer, CAPACITY);
    let fits = code.le(bytes, capacity);
    Builder::when(&mut code, fits, |code| code.give(0));
    let doubled = code.mul(bytes, 2);
    let bytes = code.select(kept, doubled, bytes);
    let old = code.get(buffer, 0);
    let new = platform.allocate(&mut code, bytes);
    let failed = code.not(new);
    Builder::when(&mut code, failed, |code| code.give(1));
    platform.copy(&mut code, new, old, kept);
    platform.free(&mut code, old);
    code.set(buffer, 0, new);
    code.set(buffer, CAPACITY, bytes);
    code.give(0);
    module.add("stub.grow", code.finish())
}
