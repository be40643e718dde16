//! ONNX import: decodes a model and defines each of its operators over the tensor graph.
//!
//! This crate is internal to aotc and has no stable API. It knows nothing of loops, tiles or targets.

mod element;
mod external;
mod file;
mod footprint;
mod function;
mod import;
mod inputs;
mod interface;
mod limits;
mod manual;
mod mapping;
mod metadata;
mod names;
mod namesakes;
mod node;
mod operator;
mod ops;
mod order;
mod output_slice;
mod padding;
mod random_keys;
mod refusal;
mod schema;
mod sparse;
mod stack;
mod stacking;
mod state;
mod stored;
mod string_inputs;
mod text;
mod unsupported;
mod value;
mod wire;

/// The ONNX messages.
#[allow(clippy::all, reason = "generated code")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

pub use element::ElementType;
pub use file::{Model, RawTensor};
pub use inputs::{AxisSize, declared_shape};
pub use interface::{Options, import};
pub use manual::operator_manual;
pub use metadata::metadata;
pub use names::Names;
pub use output_slice::OutputSlice;
pub use refusal::{Blocker, Refusal};
pub use text::escaped;
