//! State: an input of the graph that is its output of the call before, and stays in the context.
//!
//! Each has two buffers. A call reads the current one and writes the next, and they change places once it
//! has succeeded. So the runtime never copies state, and a call that fails leaves it as it was.

pub mod access;
pub mod call;
mod record;
