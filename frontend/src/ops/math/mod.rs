//! Arithmetic on elements and along axes.

pub mod activation;
pub mod cast;
pub mod cumulative;
pub mod elementwise;
pub mod random;
pub mod reduction;
pub mod signal;
