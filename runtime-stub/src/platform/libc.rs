//! What every C library has.

use crate::words::call;
use aotc_ir::loops::{Builder, Value};

/// Not `memcpy`, whose unversioned name binds to an obsolete one in glibc.
pub fn copy_bytes(code: &mut Builder, to: Value, from: Value, bytes: Value) {
    call(code, "memmove", &[to, from, bytes]);
}

pub fn clear(code: &mut Builder, address: Value, bytes: Value) {
    let zero = code.int(0);
    call(code, "memset", &[address, zero, bytes]);
}
