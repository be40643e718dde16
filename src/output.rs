//! Writes a library and its header, or a module and its loader. Each appears whole or not at all.

use crate::{Error, naming, pipeline::Compiled, progress::Progress, wasm};
use aotc_codegen::{BuildId, FileKind, Linked};
use aotc_targets::System;
use std::{
    io::{ErrorKind, Seek, SeekFrom, Write},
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
        let file = builder(mode).prefix(".aotc").tempfile_in(path.parent().unwrap_or(&path));
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::cannot_write(&path, "its folder does not exist"),
            other => Error::cannot_write(&path, other),
        })?;
        Ok(Self { file, path })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.as_file_mut().write_all(bytes).map_err(|error| Error::cannot_write(&self.path, error))
    }

    fn overwrite(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.file.seek(SeekFrom::Start(offset as u64)).map_err(|error| Error::cannot_write(&self.path, error))?;
        self.write(bytes)
    }

    fn commit(self) -> Result<(), Error> {
        self.file.persist(&self.path).map(drop).map_err(|error| Error::cannot_write(&self.path, error.error))
    }
}

#[cfg(unix)]
fn builder(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    builder
}

#[cfg(not(unix))]
fn builder(_mode: u32) -> tempfile::Builder<'static, 'static> {
    tempfile::Builder::new()
}

/// A file that goes beside the library.
struct Companion {
    role: &'static str,
    path: PathBuf,
    bytes: Vec<u8>,
}

/// The file at `path` but for its weights, and what goes beside it.
fn native(compiled: &Compiled, path: &Path, kind: FileKind) -> Result<(Linked, Vec<Companion>), Error> {
    let Compiled { target, prefix, program, levels, .. } = compiled;
    let weight_bytes = program.weights.bytes();
    if let Some(most) = aotc_codegen::most_weight_bytes(*target, kind).filter(|&most| weight_bytes > most) {
        let way_out = match target.system() {
            System::Linux | System::Android => "write a shared library",
            _ => "quantize the model, or split it with --from and --to",
        };
        let gigabytes = most as f64 / 1e9;
        return Err(Error::cannot_write(
            path,
            format!("linkers cannot place over {gigabytes} GB of weights; {way_out}"),
        ));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unit = aotc_codegen::compile_levels(&program.module, *target, levels).map_err(Error::internal)?;
    let header = aotc_runtime_stub::header(program, prefix, target.cpu.name(), &compiled.stub);
    let header_path = path.with_file_name(format!("{prefix}.h"));
    let mut companions = vec![Companion { role: "header", path: header_path, bytes: header.into() }];
    if let Some(path) = naming::import_library(path, *target) {
        let bytes = aotc_codegen::import_library(&unit, &name).map_err(Error::internal)?;
        companions.push(Companion { role: "import library", path, bytes });
    }
    Ok((aotc_codegen::link(unit, kind, &name, weight_bytes).map_err(Error::internal)?, companions))
}

/// Likewise for WebAssembly.
fn module(compiled: &Compiled, path: &Path) -> Result<(Linked, Vec<Companion>), Error> {
    let binary = wasm::module(compiled)?;
    let companion = |(extension, text): (&str, String)| {
        let path = path.with_file_name(format!("{}.{extension}", compiled.prefix));
        Companion { role: "loader", path, bytes: text.into() }
    };
    let companions = wasm::companions(compiled).into_iter().map(companion).collect();
    Ok((Linked { head: binary.head, tail: binary.tail, build_id: None }, companions))
}

pub fn write(compiled: &Compiled, path: &Path, progress: &Progress) -> Result<(), Error> {
    let kind = naming::file_kind(path, compiled.target)?;
    let mode = if kind == Some(FileKind::Shared) { 0o777 } else { 0o666 };
    let mut library = Pending::new(path.into(), mode, compiled)?;
    progress.stage("generating code");
    let (linked, companions) = match kind {
        Some(kind) => native(compiled, path, kind)?,
        None => module(compiled, path)?,
    };
    let mut others = Vec::new();
    for companion in companions {
        if companion.path == path {
            return Err(Error::cannot_write(path, format!("that is the {}'s name", companion.role)));
        }
        let mut other = Pending::new(companion.path, 0o666, compiled)?;
        other.write(&companion.bytes)?;
        others.push(other);
    }
    write_with_weights(&mut library, &linked, compiled, progress)?;
    library.commit()?;
    others.into_iter().try_for_each(Pending::commit)
}

fn write_with_weights(
    file: &mut Pending,
    linked: &Linked,
    compiled: &Compiled,
    progress: &Progress,
) -> Result<(), Error> {
    let weights = &compiled.program.weights;
    let mut build_id = BuildId::default();
    file.write(&linked.head)?;
    build_id.add(&linked.head);
    progress.stage_of_bytes("packing weights", weights.bytes());
    for piece in weights.pieces() {
        let piece = piece.map_err(|fault| Error::refused(&compiled.model, fault))?;
        file.write(&piece)?;
        build_id.add(&piece);
        progress.advance(piece.len());
    }
    file.write(&linked.tail)?;
    linked.build_id.map_or(Ok(()), |offset| file.overwrite(offset, &build_id.finish()))
}

/// A folder for files that are only written to be run. It is removed when it is dropped.
pub fn scratch_folder() -> Result<TempDir, Error> {
    tempfile::tempdir().map_err(|error| Error::cannot_write(&std::env::temp_dir(), error.kind()))
}
