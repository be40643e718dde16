//! The `ai.onnx.ml` operators, which scikit-learn, XGBoost and LightGBM export.
//!
//! Their spec leaves much open. Exporters are written against ONNX Runtime, so that is what decides.

mod attributes;
mod classes;
mod coupling;
pub mod encoders;
pub mod features;
pub mod linear;
mod order;
mod scores;
pub mod strings;
pub mod svm;
mod tables;
pub mod trees;
