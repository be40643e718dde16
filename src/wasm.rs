//! The files of the WebAssembly target.

use crate::{Error, entries::Source, pipeline::Compiled};
use aotc_codegen::wasm::{self, Binary, LONGEST_FILE, MEMORY_BYTES};
use aotc_ir::{Dim, program::Program};

/// What the inputs, the outputs, the derived weights and the arena take together, whatever the dynamic sizes are.
fn least_working_bytes(program: &Program) -> i128 {
    let ports = program.inputs.iter().chain(&program.outputs).map(|port| {
        let extents = port.shape.iter().map(|&extent| least(extent));
        extents.fold(i128::from(port.element.bits), i128::saturating_mul) / 8
    });
    ports.chain([program.derived.bytes.into()]).fold(least(program.arena_bytes()), i128::saturating_add)
}

fn least(size: Dim) -> i128 {
    size.range().low.max(0)
}

/// The module but for its weights. Refuses a model that no engine could run.
pub fn module(compiled: &Compiled) -> Result<Binary, Error> {
    let Compiled { sources, entries, module, weights, .. } = compiled;
    let binary = wasm::compile(module, weights.bytes(), compiled.target.cpu);
    let working_bytes = entries.iter().map(|entry| least_working_bytes(&entry.program)).max().unwrap_or(0);
    let memory_bytes = working_bytes.saturating_add(binary.static_bytes.into());
    let file_bytes = (binary.head.len() + binary.tail.len()) as u64 + weights.bytes();
    let cause = if memory_bytes > MEMORY_BYTES.into() {
        format!("it needs at least {} MiB, and a 32-bit memory has {}", memory_bytes >> 20, MEMORY_BYTES >> 20)
    } else if file_bytes > LONGEST_FILE {
        format!("its module would have {} MiB, and browsers load at most {}", file_bytes >> 20, LONGEST_FILE >> 20)
    } else {
        return Ok(binary);
    };
    Err(Error::Refused(format!(
        "{} is too large for wasm32: {cause}; use smaller shapes, quantize it, or split it with --from and --to",
        Source::listed(sources)
    )))
}

/// The extension and the text of each file that goes beside the module.
pub fn companions(compiled: &Compiled) -> Vec<(&'static str, String)> {
    let declarations = aotc_runtime_stub::declarations(&compiled.entries, &compiled.stub);
    vec![("mjs", aotc_runtime_stub::LOADER.into()), ("d.mts", declarations)]
}
