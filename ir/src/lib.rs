//! The middle of aotc: a tensor graph, the passes over it, and the loop IR that it is lowered to.
//!
//! This crate is internal to aotc and has no stable API. It knows neither ONNX nor any instruction
//! set; a target is only the numbers in a [`Machine`].

mod analysis;
pub mod budget;
pub mod dim;
mod dtype;
mod evaluate;
pub mod expr;
pub mod graph;
mod handle;
mod intern;
pub mod loops;
pub mod lower;
mod machine;
mod math;
pub mod metadata;
mod paging;
pub mod passes;
pub mod program;
pub mod scalar;
pub mod schedule;
pub mod size_rules;
mod tables;
mod tensor;
mod tuning;
mod walk;

pub use dim::{Dim, Var};
pub use dtype::DType;
pub use expr::{Composite, Contraction, Expr, Node, Operand, Panels};
pub use machine::{Dot, DotInstruction, Machine, Speed};
pub use paging::{Paging, page_table};
pub use scalar::{Binary, Unary};
pub use tables::Tables;
pub use tensor::{Definition, Tensor};
