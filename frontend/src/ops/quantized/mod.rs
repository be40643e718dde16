//! Codes that stand for real numbers.

pub mod gguf;
pub mod integer_product;
pub mod packing;
pub mod quantization;
