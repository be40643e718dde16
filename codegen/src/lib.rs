//! Machine code for a module of the loop IR, and a linker that makes it a library; or a WebAssembly module.
//!
//! This crate is internal to aotc and has no stable API. It knows no operator.

mod clif;
mod intrinsics;
mod isa;
mod link;
mod listing;
mod object_file;
pub mod wasm;
mod wide;

pub use link::{MOST_STATIC_WEIGHT_BYTES, shared_library, static_library, static_object};
pub use listing::assembly;
pub use object_file::{WEIGHTS_SYMBOL, clif_text, compile, compile_levels, is_wide};
pub use wide::compile as wide_code;
