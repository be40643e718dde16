//! Writes a library and its header, or a module and its loader. Each appears whole or not at all.

use crate::{
    Error,
    destination::{self, Destinations, Kind, Pending},
    kinds, naming,
    pipeline::Compiled,
    wasm,
};
use aotc_codegen::{BuildId, FileKind, Linked};
use aotc_targets::System;
use std::path::{Path, PathBuf};

/// Is told how far the writing has come.
pub trait Observer {
    fn generating_code(&self) {}
    fn packing_weights(&self, _total_bytes: u64) {}
    fn packed(&self, _bytes: usize) {}
}

pub struct Unobserved;

impl Observer for Unobserved {}

/// A file that goes beside the library.
struct Companion {
    kind: Kind,
    path: PathBuf,
    bytes: Vec<u8>,
}

/// The file at `path` but for its weights, and what goes beside it.
fn native(compiled: &Compiled, path: &Path, kind: FileKind) -> Result<(Linked, Vec<Companion>), Error> {
    let Compiled { target, prefix, entries, module, weights, levels, .. } = compiled;
    let weight_bytes = weights.bytes();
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
    let unit = aotc_codegen::compile_levels(module, *target, levels).map_err(Error::internal)?;
    let header = aotc_runtime_stub::header(entries, prefix, target.cpu.name(), &compiled.stub);
    let header_path = path.with_file_name(format!("{prefix}.h"));
    let mut companions = vec![Companion { kind: kinds::HEADER, path: header_path, bytes: header.into() }];
    if let Some(path) = naming::import_library(path, *target) {
        let bytes = aotc_codegen::import_library(&unit, &name).map_err(Error::internal)?;
        companions.push(Companion { kind: kinds::LIBRARY, path, bytes });
    }
    Ok((aotc_codegen::link(unit, kind, &name, weight_bytes).map_err(Error::internal)?, companions))
}

/// Likewise for WebAssembly.
fn module(compiled: &Compiled, path: &Path) -> Result<(Linked, Vec<Companion>), Error> {
    let binary = wasm::module(compiled)?;
    let companion = |(extension, text): (&str, String)| {
        let path = path.with_file_name(format!("{}.{extension}", compiled.prefix));
        Companion { kind: kinds::SCRIPT, path, bytes: text.into() }
    };
    let companions = wasm::companions(compiled).into_iter().map(companion).collect();
    Ok((Linked { head: binary.head, tail: binary.tail, build_id: None }, companions))
}

pub fn write(compiled: &Compiled, path: &Path, observer: &dyn Observer) -> Result<(), Error> {
    let kind = naming::file_kind(path, compiled.target)?;
    let mut destinations = Destinations::new(compiled.files());
    let is_executable = kind == Some(FileKind::Shared);
    let mut files = vec![destinations.open(path, Kind { is_executable, ..kinds::LIBRARY })?];
    observer.generating_code();
    let (linked, companions) = match kind {
        Some(kind) => native(compiled, path, kind)?,
        None => module(compiled, path)?,
    };
    for Companion { kind, path, bytes } in companions {
        files.push(destinations.with_contents(&path, kind, &bytes)?);
    }
    write_with_weights(&mut files[0], &linked, compiled, observer)?;
    destination::commit(&files)
}

fn write_with_weights(
    file: &mut Pending,
    linked: &Linked,
    compiled: &Compiled,
    observer: &dyn Observer,
) -> Result<(), Error> {
    let weights = &compiled.weights;
    let mut build_id = BuildId::default();
    file.write(&linked.head)?;
    build_id.add(&linked.head);
    observer.packing_weights(weights.bytes());
    for piece in weights.pieces() {
        let piece = piece.map_err(|fault| Error::refused(&compiled.sources, fault))?;
        file.write(&piece)?;
        build_id.add(&piece);
        observer.packed(piece.len());
    }
    file.write(&linked.tail)?;
    linked.build_id.map_or(Ok(()), |offset| file.overwrite(offset, &build_id.finish()))
}
