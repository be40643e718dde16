//! Branches, loops, sequences and optionals.

pub mod branch;
pub mod loops;
pub mod sequence;
