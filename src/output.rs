//! Writes a library and its header. Each appears whole or not at all.

use crate::{Error, pipeline::Compiled};
use std::{
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// A file that takes the place of `path` only when it is complete.
struct Pending {
    file: NamedTempFile,
    path: PathBuf,
}

fn cannot_write(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Output(format!("cannot write {}: {error}", path.display()))
}

impl Pending {
    fn new(path: PathBuf, mode: u32, model: &Path) -> Result<Self, Error> {
        if path.canonicalize().is_ok_and(|path| model.canonicalize().is_ok_and(|model| model == path)) {
            return Err(cannot_write(&path, "that is the model"));
        }
        if path.exists() && !path.is_file() {
            return Err(cannot_write(&path, "it is not a regular file"));
        }
        let file = tempfile::Builder::new()
            .prefix(".aotc")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(path.parent().unwrap_or(&path));
        Ok(Self { file: file.map_err(|error| cannot_write(&path, error.kind()))?, path })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.as_file_mut().write_all(bytes).map_err(|error| cannot_write(&self.path, error))
    }

    fn commit(self) -> Result<(), Error> {
        self.file.persist(&self.path).map(drop).map_err(|error| cannot_write(&self.path, error.error))
    }
}

pub fn write(compiled: &Compiled, path: &Path) -> Result<(), Error> {
    let Compiled { model, cpu, prefix, program, .. } = compiled;
    let mut library = Pending::new(path.into(), 0o777, model)?;
    let mut header = Pending::new(path.with_file_name(format!("{prefix}.h")), 0o666, model)?;
    if header.path == library.path {
        return Err(cannot_write(path, "that is the header's name"));
    }
    let internal = |error: Box<dyn std::error::Error>| Error::Internal(error.to_string());
    let object = aotc_codegen::compile(&program.module, *cpu).map_err(internal)?;
    let soname = path.file_name().unwrap_or_default().to_string_lossy();
    library.write(
        &aotc_codegen::shared_library(&object, cpu.architecture(), &soname, program.weights.bytes())
            .map_err(internal)?,
    )?;
    for piece in program.weights.pieces() {
        library.write(
            &piece.map_err(|fault| Error::Refused(format!("{} cannot be compiled: {fault}", model.display())))?,
        )?;
    }
    header.write(aotc_runtime_stub::header(program, prefix, cpu.name()).as_bytes())?;
    library.commit()?;
    header.commit()
}
