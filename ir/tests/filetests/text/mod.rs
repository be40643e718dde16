//! Graphs to and from text, so that a pass can be tested with text in and text out.
//!
//! The text is the printed graph, after a line for each constant that is not one of its steps:
//!
//! ```text
//! const w1: f32[64, 32] = data
//! t0: f32[n, 64] = input "x"
//! t2: f32[n, 32] = max(sum(r0<64: (t0[i0, r0] * w1[r0, i1])), 0.0)
//! output "y" = t2
//! ```
//!
//! Routines, appends and cells of changing size cannot be read.

mod formula;
mod read;
mod write;

pub use read::read;
pub use write::write;
