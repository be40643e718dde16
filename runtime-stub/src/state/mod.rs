//! State: an input of the graph that is its output of the call before, and stays in the context.
//!
//! Each has two buffers. A call reads the current one and writes the next, and they change places once it has
//! succeeded. For a paged state, those are its page tables, and a call writes no row that the current one has.
//! Either way, a call that fails leaves the state as it was.

pub mod access;
pub mod call;
pub mod extend;
mod pages;
mod record;
pub mod select;
pub mod steady;
pub mod truncate;
