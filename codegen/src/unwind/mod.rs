//! The tables by which a debugger, a profiler or a crash reporter finds a function's caller.
//!
//! Both emitters build the same kind of frame, so one description of it serves every format.

pub mod compact;
pub mod dwarf;
pub mod windows;
