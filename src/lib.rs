//! Compiles ONNX models ahead of time into standalone native libraries.
//!
//! ```no_run
//! let mut options = aotc::Options::default();
//! options.target = Some("aarch64".into());
//! aotc::compile("resnet.onnx", "libmodel.so", &options)?;
//! # Ok::<(), aotc::Error>(())
//! ```

#[doc(hidden)]
pub mod cli;
mod error;
mod options;
mod output;
mod pipeline;

pub use error::Error;
pub use options::Options;

use std::path::Path;

/// Compiles the ONNX file `model` to the shared library `library`, and writes its header beside it.
///
/// # Errors
///
/// If the options are wrong, the model is refused or a file cannot be written. Earlier outputs then
/// stay as they were.
pub fn compile(model: impl AsRef<Path>, library: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    let (model, library) = (model.as_ref(), library.as_ref());
    pipeline::isolated(|| output::write(&pipeline::compile(model, options)?, library))
}
