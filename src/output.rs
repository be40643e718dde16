//! Writes a library and its header, or a module and its loader. Each appears whole or not at all.

use crate::{Error, pipeline::Compiled, progress::Progress, wasm};
use aotc_targets::{ObjectFormat, System};
use std::{
    fs::Permissions,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::{NamedTempFile, TempDir};

/// A file that takes the place of `path` only when it is complete.
struct Pending {
    file: NamedTempFile,
    path: PathBuf,
}

impl Pending {
    fn new(path: PathBuf, mode: u32, compiled: &Compiled) -> Result<Self, Error> {
        let mut sources = compiled.external_files.iter().chain([&compiled.model]).flat_map(|file| file.canonicalize());
        if path.canonicalize().is_ok_and(|path| sources.any(|source| source == path)) {
            return Err(Error::cannot_write(&path, "that is the model or its weights"));
        }
        if path.exists() && !path.is_file() {
            return Err(Error::cannot_write(&path, "it is not a regular file"));
        }
        let file = tempfile::Builder::new()
            .prefix(".aotc")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(path.parent().unwrap_or(&path));
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::cannot_write(&path, "its folder does not exist"),
            other => Error::cannot_write(&path, other),
        })?;
        Ok(Self { file, path })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.as_file_mut().write_all(bytes).map_err(|error| Error::cannot_write(&self.path, error))
    }

    fn commit(self) -> Result<(), Error> {
        self.file.persist(&self.path).map(drop).map_err(|error| Error::cannot_write(&self.path, error.error))
    }
}

/// All of the file at `path` that comes before the weights. Its extension chooses its kind.
fn code(compiled: &Compiled, path: &Path) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let Compiled { target, program, levels, .. } = compiled;
    let object = aotc_codegen::compile_levels(&program.module, *target, levels)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let weight_bytes = program.weights.bytes();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("o") => aotc_codegen::static_object(&object, weight_bytes),
        Some("a") => aotc_codegen::static_library(&object, weight_bytes),
        _ => aotc_codegen::shared_library(&object, target.architecture(), &name, weight_bytes),
    }
}

pub fn write(compiled: &Compiled, path: &Path, progress: &Progress) -> Result<(), Error> {
    let Compiled { model, target, prefix, program, .. } = compiled;
    let extension = path.extension().and_then(|extension| extension.to_str());
    if !matches!(target.system(), System::Linux | System::Wasm) {
        return Err(Error::Usage(format!("aotc cannot write a library for {}", target.platform.triple)));
    }
    let is_module = target.object_format() == ObjectFormat::Wasm;
    match (is_module, extension) {
        (true, Some("so" | "a" | "o")) => return Err(Error::Usage("wasm32 is written as a .wasm file".into())),
        (false, Some("wasm")) => return Err(Error::Usage("a .wasm file needs --target wasm32".into())),
        (false, Some("o" | "a")) if program.weights.bytes() > aotc_codegen::MOST_STATIC_WEIGHT_BYTES => {
            return Err(Error::cannot_write(path, "linkers cannot place over 2 GB of weights; write a shared library"));
        }
        _ => {}
    }
    let mode = if matches!(extension, Some("o" | "a" | "wasm")) { 0o666 } else { 0o777 };
    let mut library = Pending::new(path.into(), mode, compiled)?;
    let (role, texts) = if is_module {
        ("loader", wasm::companions(program))
    } else {
        ("header", vec![("h", aotc_runtime_stub::header(program, prefix, target.cpu.name(), &compiled.stub))])
    };
    let mut companions = Vec::new();
    for (extension, text) in texts {
        let mut companion = Pending::new(path.with_file_name(format!("{prefix}.{extension}")), 0o666, compiled)?;
        if companion.path == library.path {
            return Err(Error::cannot_write(path, format!("that is the {role}'s name")));
        }
        companion.write(text.as_bytes())?;
        companions.push(companion);
    }
    progress.stage("generating code");
    let (head, tail) = if is_module {
        wasm::module(compiled).map(|module| (module.head, module.tail))?
    } else {
        (code(compiled, path).map_err(Error::internal)?, Vec::new())
    };
    library.write(&head)?;
    progress.stage_of_bytes("packing weights", program.weights.bytes());
    for piece in program.weights.pieces() {
        let piece = piece.map_err(|fault| Error::refused(model, fault))?;
        library.write(&piece)?;
        progress.advance(piece.len());
    }
    library.write(&tail)?;
    library.commit()?;
    companions.into_iter().try_for_each(Pending::commit)
}

/// A folder for files that are only written to be run. It is removed when it is dropped.
pub fn scratch_folder() -> Result<TempDir, Error> {
    tempfile::tempdir().map_err(|error| Error::cannot_write(&std::env::temp_dir(), error.kind()))
}
