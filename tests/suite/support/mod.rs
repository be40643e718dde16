//! What the tests share.

mod client;
mod platform;
mod process;
mod tensor;

pub use client::run_model;
pub use platform::{AARCH64, HOST, Platform, X86_64};
pub use process::{Run, aotc};
pub use tensor::{DataSet, Tensor, Tolerance, data_sets};

use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder of a committed model.
pub fn fixture(name: &str) -> PathBuf {
    source("tests/models").join(name)
}

pub fn scratch() -> TempDir {
    TempDir::new().expect("a temporary folder")
}

/// A compiled model and its header, in a folder of their own.
pub struct Library {
    folder: TempDir,
}

impl Library {
    pub fn compile(model: &Path, flags: &[&str]) -> Self {
        let library = Self { folder: scratch() };
        aotc().arg(model).args(flags).arg("-o").arg(library.path()).succeeds();
        library
    }

    /// From a committed model.
    pub fn of(name: &str, flags: &[&str]) -> Self {
        Self::compile(&fixture(name).join("model.onnx"), flags)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join("libmodel.so")
    }
}
