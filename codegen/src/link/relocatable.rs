//! Objects and archives for the user's own linker.
//!
//! The weights are defined inside, and last in the file so that they can be streamed into it. Every symbol
//! but the model's five functions is local, so any number of models link into one program.

use super::Result;
use crate::WEIGHTS_SYMBOL;
use object::{
    BinaryFormat, Endianness, LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind,
    SymbolFlags, SymbolKind, SymbolScope,
    elf::{FileHeader64, SectionHeader64},
    write::{self, SymbolSection},
};
use rustc_hash::FxHashMap;

/// The user's linker puts the weights between the code and its data, which must be within 2 GiB of each other.
pub const MOST_STATIC_WEIGHT_BYTES: u64 = 2_000_000_000;

const WEIGHTS_SECTION: &str = ".rodata.aotc.weights";
const ALIGNMENT: usize = aotc_ir::program::ALIGNMENT;
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";
const MEMBER_HEADER_BYTES: usize = 60;

/// The start of a `.o` file. The weights, of `weight_bytes`, follow it directly.
pub fn static_object(object: &[u8], weight_bytes: u64) -> Result<Vec<u8>> {
    let mut file = with_empty_weights(&object::File::parse(object)?, weight_bytes)?.write()?;
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    // The writer would want the weights in memory, so their section is moved to the end afterwards.
    let section = object::File::parse(&*file)?.section_by_name(WEIGHTS_SECTION).ok_or("no weights")?.index().0;
    let end = file.len();
    let (header, _) = object::from_bytes::<FileHeader64<LE>>(&file).or(Err("no header"))?;
    let entry = header.e_shoff.get(LE) as usize + section * size_of::<SectionHeader64<LE>>();
    let (entry, _) = object::from_bytes_mut::<SectionHeader64<LE>>(&mut file[entry..]).or(Err("no section header"))?;
    entry.sh_offset.set(LE, end as u64);
    entry.sh_size.set(LE, weight_bytes);
    Ok(file)
}

/// A copy of `source` that defines the weights' symbol, in a section that is still empty.
fn with_empty_weights<'a>(source: &object::File<'a>, weight_bytes: u64) -> Result<write::Object<'a>> {
    let mut copy = write::Object::new(BinaryFormat::Elf, source.architecture(), Endianness::Little);
    let mut sections = FxHashMap::default();
    for section in source.sections().filter(|each| matches!(each.kind(), SectionKind::Text | SectionKind::ReadOnlyData))
    {
        let id = copy.add_section(Vec::new(), section.name_bytes()?.into(), section.kind());
        copy.set_section_data(id, section.data()?, section.align());
        sections.insert(section.index(), id);
    }
    // Without this note, the program would get an executable stack.
    copy.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Linker);
    let weights = copy.add_section(Vec::new(), WEIGHTS_SECTION.into(), SectionKind::ReadOnlyData);
    copy.set_section_data(weights, Vec::new(), ALIGNMENT as u64);

    let mut symbols = FxHashMap::default();
    for symbol in source.symbols().filter(|symbol| symbol.kind() != SymbolKind::File) {
        let same = write::Symbol {
            name: symbol.name_bytes()?.into(),
            value: symbol.address(),
            size: symbol.size(),
            kind: symbol.kind(),
            scope: if symbol.is_global() { SymbolScope::Dynamic } else { SymbolScope::Compilation },
            weak: false,
            section: symbol
                .section_index()
                .map_or(SymbolSection::Undefined, |at| SymbolSection::Section(sections[&at])),
            flags: SymbolFlags::None,
        };
        let copied = if symbol.name()? == WEIGHTS_SYMBOL {
            let section = SymbolSection::Section(weights);
            let scope = SymbolScope::Compilation;
            write::Symbol { size: weight_bytes, kind: SymbolKind::Data, scope, section, ..same }
        } else {
            same
        };
        symbols.insert(symbol.index(), copy.add_symbol(copied));
    }
    for section in source.sections() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(target) = relocation.target() else {
                return Err("a relocation is not against a symbol".into());
            };
            let symbol = symbols[&target];
            let addend = relocation.addend();
            let flags = relocation.flags();
            copy.add_relocation(sections[&section.index()], write::Relocation { offset, symbol, addend, flags })?;
        }
    }
    Ok(copy)
}

/// The start of a `.a` file, which holds an index and that one object. The weights follow it directly.
pub fn static_library(object: &[u8], weight_bytes: u64) -> Result<Vec<u8>> {
    let member = static_object(object, weight_bytes)?;
    let source = object::File::parse(object)?;
    let mut names = Vec::new();
    let mut count = 0;
    for symbol in source.symbols().filter(|symbol| symbol.is_global() && symbol.is_definition()) {
        names.extend([symbol.name_bytes()?, &[0]].concat());
        count += 1;
    }
    names.resize(names.len().next_multiple_of(2), 0);
    let member_offset = ARCHIVE_MAGIC.len() + MEMBER_HEADER_BYTES + 4 + 4 * count + names.len();
    let index =
        [&(count as u32).to_be_bytes()[..], &(member_offset as u32).to_be_bytes().repeat(count), &names].concat();
    let headers =
        [member_header("/", index.len() as u64)?, member_header("model.o/", member.len() as u64 + weight_bytes)?];
    Ok([ARCHIVE_MAGIC, headers[0].as_bytes(), &index, headers[1].as_bytes(), &member].concat())
}

/// The time, owner and group are 0, so that the archive is reproducible.
fn member_header(name: &str, bytes: u64) -> Result<String> {
    let header = format!("{name:16}{0:<12}{0:<6}{0:<6}{1:<8}{bytes:<10}`\n", 0, 644);
    if header.len() == MEMBER_HEADER_BYTES { Ok(header) } else { Err("an archive cannot hold 10 GB".into()) }
}
