//! Links aotc's one object into a shared library.
//!
//! Imports are bound by name through the GOT when the library loads. They carry no symbol versions,
//! so the library loads on old glibc and on musl alike; the stub calls nothing whose oldest
//! version differs in behaviour.

mod elf;
mod relocatable;

pub use relocatable::{MOST_STATIC_WEIGHT_BYTES, static_library, static_object};

use crate::WEIGHTS_SYMBOL;
use aotc_targets::Architecture;
use elf::{Image, Part, Symbol};
use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind, SymbolIndex, SymbolKind,
    elf as abi,
};
use std::error::Error;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The start of the library's file. The weights, of `weight_bytes`, follow it directly.
pub fn shared_library(object: &[u8], architecture: Architecture, soname: &str, weight_bytes: u64) -> Result<Vec<u8>> {
    let object = object::File::parse(object)?;
    let only = |kind: SectionKind| {
        object
            .sections()
            .find(|section| section.kind() == kind)
            .ok_or_else(|| format!("the object has no {kind:?} section"))
    };
    let text = only(SectionKind::Text)?;
    let data = only(SectionKind::ReadOnlyData)?;
    let mut indices = Vec::new();
    let mut symbols = Vec::new();
    for symbol in object.symbols().filter(|symbol| symbol.kind() != SymbolKind::File) {
        let part = match symbol.section_index() {
            Some(section) => Some(if section == text.index() { Part::Text } else { Part::Data }),
            None => (symbol.name()? == WEIGHTS_SYMBOL).then_some(Part::Weights),
        };
        let is_global = symbol.is_global() && part != Some(Part::Weights);
        indices.push(symbol.index());
        symbols.push(Symbol { name: symbol.name()?, part, offset: symbol.address(), size: symbol.size(), is_global });
    }
    let position = |index: SymbolIndex| {
        indices.binary_search_by_key(&index.0, |index| index.0).map_err(|_| "a relocation names no symbol")
    };

    let mut relocations = Vec::new();
    for (offset, relocation) in text.relocations() {
        let (RelocationTarget::Symbol(target), RelocationFlags::Elf { r_type }) =
            (relocation.target(), relocation.flags())
        else {
            return Err("a relocation is not an ELF one against a symbol".into());
        };
        relocations.push((offset, r_type, position(target)?, relocation.addend()));
    }
    let mut got: Vec<usize> = relocations
        .iter()
        .filter(|&&(_, kind, ..)| uses_got(architecture, kind))
        .map(|&(_, _, symbol, _)| symbol)
        .collect();
    got.sort_unstable();
    got.dedup();

    let image = Image::new(architecture, soname, &symbols, &got, text.size(), data.data()?, weight_bytes);
    let mut code = text.data()?.to_vec();
    for (offset, kind, symbol, addend) in relocations {
        let target = match got.binary_search(&symbol).ok().filter(|_| uses_got(architecture, kind)) {
            Some(entry) => image.got_entry(entry),
            None => image.address(&symbols[symbol]).ok_or("an import is referred to directly")?,
        };
        let word = code[offset as usize..].first_chunk_mut().ok_or("a relocation is outside the code")?;
        *word = relocated(
            architecture,
            kind,
            u32::from_le_bytes(*word),
            target as i64 + addend,
            (image.start(Part::Text) + offset) as i64,
        )?
        .to_le_bytes();
    }
    Ok(image.write(&code))
}

fn uses_got(architecture: Architecture, kind: u32) -> bool {
    match architecture {
        Architecture::X86_64 => {
            matches!(kind, abi::R_X86_64_GOTPCREL | abi::R_X86_64_GOTPCRELX | abi::R_X86_64_REX_GOTPCRELX)
        }
        Architecture::Aarch64 => matches!(kind, abi::R_AARCH64_ADR_GOT_PAGE | abi::R_AARCH64_LD64_GOT_LO12_NC),
        Architecture::Wasm32 => unreachable!("WebAssembly is not linked"),
    }
}

/// The four bytes at `place`, made to refer to `target`.
fn relocated(architecture: Architecture, kind: u32, word: u32, target: i64, place: i64) -> Result<u32> {
    let field = |value: i64, bits: u32| {
        if (-(1 << (bits - 1))..1 << (bits - 1)).contains(&value) {
            Ok((value & ((1 << bits) - 1)) as u32)
        } else {
            Err("the code is too large to link")
        }
    };
    Ok(match (architecture, kind) {
        (Architecture::X86_64, _)
            if uses_got(architecture, kind) || matches!(kind, abi::R_X86_64_PC32 | abi::R_X86_64_PLT32) =>
        {
            field(target - place, 32)?
        }
        (Architecture::Aarch64, abi::R_AARCH64_CALL26) => word | field((target - place) >> 2, 26)?,
        (Architecture::Aarch64, abi::R_AARCH64_ADR_GOT_PAGE | abi::R_AARCH64_ADR_PREL_PG_HI21) => {
            let pages = field((target >> 12) - (place >> 12), 21)?;
            word | (pages & 3) << 29 | (pages >> 2) << 5
        }
        (Architecture::Aarch64, abi::R_AARCH64_LD64_GOT_LO12_NC) => word | (target as u32 & 0xfff) >> 3 << 10,
        (Architecture::Aarch64, abi::R_AARCH64_ADD_ABS_LO12_NC) => word | (target as u32 & 0xfff) << 10,
        _ => return Err(format!("relocations of kind {kind} are not linked").into()),
    })
}
