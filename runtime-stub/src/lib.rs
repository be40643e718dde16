//! What a compiled model needs around its kernels: the C interface, the arena and the thread pool.
//!
//! All of it is written in the loop IR and compiled with the model, so aotc needs no cross compiler
//! and ships no prebuilt code. This crate is internal to aotc and has no stable API.

mod buffer;
mod context;
mod derived;
mod describe;
mod driver;
mod entry;
mod error_text;
mod explain;
mod exports;
mod footprint;
mod header;
mod heap;
mod javascript;
mod launch;
pub mod levels;
mod libm;
mod lifetime;
mod page_copies;
mod page_placement;
mod pairs;
mod plan;
mod platform;
mod pool;
mod random;
mod settings;
mod state;
mod states;
mod tensors;
mod words;

pub use describe::Prefix;
pub use entry::{Entry, check_entry_name};
pub use exports::{Stub, add_to};
pub use header::header;
pub use javascript::{LOADER, declarations};
pub use pairs::{EntryPorts, arrange_state, suggest_state};
pub use plan::LEAST_SHARED_WORK;
pub use settings::Settings;
pub use state::steady::steady_states;
