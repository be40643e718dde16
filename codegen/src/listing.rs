//! A module as Cranelift IR or as assembly, to be read rather than assembled.

use crate::{
    Result, clif,
    compile::{compile, is_wide},
    cranelift::{Cranelift, Translated},
    symbols::Symbols,
    unit::Unit,
};
use aotc_ir::loops::Module;
use aotc_targets::{Architecture, Target};
use cranelift_module::{DataId, FuncId, Module as _, ModuleDeclarations, ModuleRelocTarget};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use std::{borrow::Cow, collections::BTreeMap, fmt::Write};

/// The Cranelift IR of each function that goes through Cranelift.
pub fn clif_text(module: &Module, target: Target) -> Result<String> {
    each_translated(module, target, |name, (function, _), _| Ok(format!("; {name}\n{function}\n")))
}

pub fn assembly(module: &Module, target: Target) -> Result<String> {
    match target.architecture() {
        Architecture::X86_64 => decoded(&compile(module, target)?),
        Architecture::Aarch64 => each_translated(module, target, |name, function, cranelift| {
            Ok(format!("{name}:\n{}\n", cranelift.listing(function)?))
        }),
        Architecture::Wasm32 => unreachable!("WebAssembly has no machine code"),
    }
}

fn each_translated(
    module: &Module,
    target: Target,
    print: impl Fn(&str, Translated, &Cranelift) -> Result<String>,
) -> Result<String> {
    let mut symbols = Symbols::declare(Unit::new(target)?, module, String::new())?;
    let cranelift = Cranelift::for_level(target);
    let narrow = module.functions.iter().filter(|each| !is_wide(&each.function));
    narrow
        .map(|each| print(&each.name, clif::translate(&each.function, &mut symbols, &cranelift), &cranelift))
        .collect()
}

/// Decodes the unit's own bytes, so both emitters' code reads alike. Constants behind a function decode as noise.
fn decoded(unit: &Unit) -> Result<String> {
    let declarations = unit.module.declarations();
    let mut text = String::new();
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_rip_relative_addresses(true);
    for (id, code) in &unit.functions {
        writeln!(text, "{}:", name(declarations, &(*id).into()))?;
        let targets = BTreeMap::from_iter(code.relocations.iter().map(|each| (u64::from(each.offset), &each.name)));
        for instruction in Decoder::new(64, &code.bytes, DecoderOptions::NONE) {
            write!(text, "{:8X}  ", instruction.ip())?;
            formatter.format(&instruction, &mut text);
            if let Some((_, target)) = targets.range(instruction.ip()..instruction.next_ip()).next() {
                write!(text, "  ; {}", name(declarations, target))?;
            }
            text.push('\n');
        }
        text.push('\n');
    }
    Ok(text)
}

fn name<'a>(declarations: &'a ModuleDeclarations, target: &ModuleRelocTarget) -> Cow<'a, str> {
    if ModuleDeclarations::is_function(target) {
        let id = FuncId::from_name(target);
        declarations.get_function_decl(id).linkage_name(id)
    } else {
        let id = DataId::from_name(target);
        declarations.get_data_decl(id).linkage_name(id)
    }
}
