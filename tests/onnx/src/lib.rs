//! Writes small ONNX models for every test suite: message by message, or as a chain of calls on [`Onnx`].

mod builder;
pub mod messages;

pub use builder::{Onnx, noise};
