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
//!
//! The default feature `cli` is the `aotc` command, which a build script does not need.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the command uses the rest"))]

mod cargo;
mod destination;
mod entries;
mod error;
mod kinds;
mod naming;
mod options;
mod output;
#[doc(hidden)]
pub mod pipeline;
mod temporary;
mod typical;
mod wasm;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod data;
#[cfg(feature = "cli")]
mod progress;
#[cfg(feature = "cli")]
mod runner;

pub use cargo::{build, build_entries};
pub use error::Error;
pub use options::{Options, Weights};

use entries::Source;
use std::path::{Path, PathBuf};

/// Compiles the ONNX file `model` to `library`, and writes its header beside it.
///
/// That is an object if its name ends in `.o`, a static library if in `.a`, and otherwise a shared library.
/// For Windows, `.obj` and `.lib` count too, and a DLL comes with its import library.
/// For the target `wasm32` it is a WebAssembly module, with a JavaScript loader in place of the header.
/// Without a target, a name such as `model.dll` or `model.wasm` implies one.
///
/// # Errors
///
/// If the options are wrong, the model is refused, or a file cannot be written or would replace one that aotc
/// did not write. Earlier outputs then stay as they were.
pub fn compile(model: impl AsRef<Path>, library: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    write_library(&[Source::unnamed(model.as_ref())], library.as_ref(), options).map(drop)
}

/// Like [`compile`], for a library of several models. Each has the name of its entry.
///
/// ```no_run
/// let entries = [("encoder", "encoder.onnx"), ("decoder", "decoder.onnx")];
/// aotc::compile_entries(&entries, "libmodel.so", &aotc::Options::default())?;
/// # Ok::<(), aotc::Error>(())
/// ```
///
/// # Errors
///
/// Also if a name is no C identifier, or comes twice.
pub fn compile_entries(
    entries: &[(&str, impl AsRef<Path>)],
    library: impl AsRef<Path>,
    options: &Options,
) -> Result<(), Error> {
    write_library(&Source::all_named(entries)?, library.as_ref(), options).map(drop)
}

/// Gives the files that it has read.
fn write_library(sources: &[Source], library: &Path, options: &Options) -> Result<Vec<PathBuf>, Error> {
    let options = naming::with_implied_target(options, library)?;
    pipeline::isolated(|| {
        let compiled = pipeline::compile(sources, &options)?;
        output::write(&compiled, library, &output::Unobserved)?;
        Ok(compiled.files())
    })
}
