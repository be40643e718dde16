//! A module as assembly, to be read rather than assembled.

use crate::{clif, isa, object_file::Symbols};
use aotc_ir::loops::Module;
use aotc_targets::{Architecture, Target};
use cranelift_codegen::{Context, control::ControlPlane};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};
use std::{collections::BTreeMap, error::Error, fmt::Write};

pub fn assembly(module: &Module, target: Target) -> Result<String, Box<dyn Error>> {
    match target.architecture() {
        Architecture::X86_64 => decoded(&crate::compile(module, target)?),
        Architecture::Aarch64 => as_cranelift_lists_it(module, target),
        Architecture::Wasm32 => unreachable!("WebAssembly has no machine code"),
    }
}

/// Decodes the object's own bytes, so both emitters' code reads alike. Constants behind a function decode as noise.
fn decoded(object: &[u8]) -> Result<String, Box<dyn Error>> {
    let object = object::File::parse(object)?;
    let section = object.section_by_name(".text").ok_or("the object has no code")?;
    let mut references = BTreeMap::new();
    for (offset, relocation) in section.relocations() {
        if let RelocationTarget::Symbol(target) = relocation.target() {
            references.insert(offset, object.symbol_by_index(target)?.name()?);
        }
    }
    let mut text = String::new();
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_rip_relative_addresses(true);
    for function in object.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition()) {
        writeln!(text, "{}:", function.name()?)?;
        let start = function.address();
        let size = function.size();
        let code = section.data_range(start, size)?.ok_or("a function is outside the code")?;
        for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
            write!(text, "{:8X}  ", instruction.ip())?;
            formatter.format(&instruction, &mut text);
            if let Some((_, name)) = references.range(start + instruction.ip()..start + instruction.next_ip()).next() {
                write!(text, "  ; {name}")?;
            }
            text.push('\n');
        }
        text.push('\n');
    }
    Ok(text)
}

fn as_cranelift_lists_it(module: &Module, target: Target) -> Result<String, Box<dyn Error>> {
    let mut symbols = Symbols::new(module, target)?;
    let isa = isa::for_level(target);
    let mut text = String::new();
    for each in &module.functions {
        let mut context = Context::for_function(clif::translate(&each.function, &mut symbols));
        context.set_disasm(true);
        let code =
            context.compile(&*isa, &mut ControlPlane::default()).map_err(|error| format!("{:?}", error.inner))?;
        writeln!(text, "{}:\n{}", each.name, code.vcode.as_deref().unwrap_or_default())?;
    }
    Ok(text)
}
