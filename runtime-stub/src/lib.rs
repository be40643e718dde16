//! What a compiled model needs around its kernels: the C interface, the arena and the thread pool.
//!
//! All of it is written in the loop IR and compiled with the model, so aotc needs no cross compiler
//! and ships no prebuilt code. This crate is internal to aotc and has no stable API.

mod buffer;
mod context;
mod cores;
mod describe;
mod driver;
mod entry;
mod javascript;
pub mod levels;
mod linux;
mod platform;
mod pool;
mod tensors;
mod wasm;

pub use describe::{Prefix, header, info};
pub use javascript::{LOADER, declarations};

use aotc_ir::program::Program;
use aotc_targets::Target;

pub struct Settings<'a> {
    pub prefix: &'a Prefix,
    pub target: Target,
    /// Times every launch, and exports `const uint64_t *PREFIX_profile(context)`: the nanoseconds
    /// spent in each of [`Program::launches`] since the context was created. `PREFIX_profile_count()`
    /// says how many those are.
    pub is_profiled: bool,
}

/// Adds the exported functions, and all that they need, to the program's module.
pub fn add_to(program: &mut Program, settings: &Settings) {
    let mut module = std::mem::take(&mut program.module);
    entry::export(&mut module, program, settings);
    program.module = module;
}
