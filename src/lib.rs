//! Compiles ONNX models ahead of time into standalone native libraries.
//!
//! ```no_run
//! let mut options = aotc::Options::default();
//! options.target = Some("aarch64".into());
//! aotc::compile("resnet.onnx", "libmodel.so", &options)?;
//! # Ok::<(), aotc::Error>(())
//! ```
//!
//! [`build`] does that from a `build.rs`. The small `aotc-loader` crate calls the result from safe Rust.

mod cargo;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod data;
mod error;
mod naming;
mod options;
mod output;
#[doc(hidden)]
pub mod pipeline;
mod progress;
mod runner;
mod typical;
mod wasm;

pub use cargo::build;
pub use error::Error;
pub use options::Options;

use std::path::Path;

/// Compiles the ONNX file `model` to `library`, and writes its header beside it.
///
/// That is an object if its name ends in `.o`, a static library if in `.a`, and otherwise a shared library.
/// For Windows, `.obj` and `.lib` count too, and a DLL comes with its import library.
/// For the target `wasm32` it is a WebAssembly module, with a JavaScript loader in place of the header.
///
/// # Errors
///
/// If the options are wrong, the model is refused or a file cannot be written. Earlier outputs then
/// stay as they were.
pub fn compile(model: impl AsRef<Path>, library: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    let model = model.as_ref();
    let library = library.as_ref();
    pipeline::isolated(|| output::write(&pipeline::compile(model, options)?, library, &progress::Progress::hidden()))
}
