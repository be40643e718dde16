//! Matrix products and other linear algebra.

pub mod einsum;
pub mod elimination;
pub mod matmul;
