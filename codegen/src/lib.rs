//! Machine code for a module of the loop IR, and a linker that makes it a library; or a WebAssembly module.
//!
//! This crate is internal to aotc and has no stable API. It knows no operator.

mod aarch64;
mod assembled;
mod clif;
mod compile;
mod cranelift;
mod frame;
mod intrinsics;
mod link;
mod listing;
mod symbols;
mod unit;
mod unwind;
pub mod wasm;
mod wide;

pub use compile::{compile, compile_levels, is_wide};
pub use link::{BuildId, ENTRY, FileKind, Linked, import_library, link, most_weight_bytes};
pub use listing::{assembly, clif_text};
pub use unit::Unit;
pub use wide::standalone as wide_code;

/// An error here is a fault in aotc, not in the model.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The entry of an emitter's table for a product instruction.
fn encoding_of<T>(dot: aotc_ir::Dot, table: &'static [(&str, T)]) -> &'static T {
    let entry = table.iter().find(|(name, _)| *name == dot.name);
    &entry.unwrap_or_else(|| panic!("`{}` has no encoding for this target", dot.name)).1
}
