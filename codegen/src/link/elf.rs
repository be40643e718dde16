//! The layout and the bytes of an ELF shared library.
//!
//! There are four segments: tables and constants, code, the GOT, and the weights, which come last in
//! the file so that they can be streamed into it. Each starts 64 KB further on in memory than in the
//! file, so they load with 4 KB, 16 KB and 64 KB pages and the file needs no padding.
//! Only the GOT's segment is writable, and only until the loader has filled it.

use aotc_targets::Architecture;
use object::{
    LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice,
    elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64},
};

const LARGEST_PAGE: u64 = 1 << 16;
const NEEDED: [&str; 3] = ["libm.so.6", "libpthread.so.0", "libc.so.6"];
const PROGRAM_HEADERS: usize = 7;
const DYNAMIC_ENTRIES: usize = NEEDED.len() + 12;

/// The sections, in the order of the file and of their numbers, which start at 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Hash,
    DynamicSymbols,
    DynamicNames,
    Relocations,
    Data,
    Text,
    Dynamic,
    Got,
    /// The loader protects whole pages only, so this extends the GOT to the end of the largest.
    Padding,
    #[expect(dead_code, reason = "it gives the later sections their numbers")]
    Symbols,
    Names,
    SectionNames,
    Weights,
}

struct Section {
    name: &'static str,
    kind: u32,
    /// Which loaded segment it is in.
    segment: Option<u64>,
    link: Option<Part>,
    entry_bytes: u64,
}

const fn section(name: &'static str, kind: u32, segment: Option<u64>, link: Option<Part>, entry_bytes: u64) -> Section {
    Section { name, kind, segment, link, entry_bytes }
}

const SECTIONS: [Section; 13] = [
    section(".hash", elf::SHT_HASH, Some(0), Some(Part::DynamicSymbols), 4),
    section(".dynsym", elf::SHT_DYNSYM, Some(0), Some(Part::DynamicNames), 24),
    section(".dynstr", elf::SHT_STRTAB, Some(0), None, 0),
    section(".rela.dyn", elf::SHT_RELA, Some(0), Some(Part::DynamicSymbols), 24),
    section(".rodata", elf::SHT_PROGBITS, Some(0), None, 0),
    section(".text", elf::SHT_PROGBITS, Some(1), None, 0),
    section(".dynamic", elf::SHT_DYNAMIC, Some(2), Some(Part::DynamicNames), 16),
    section(".got", elf::SHT_PROGBITS, Some(2), None, 8),
    section(".padding", elf::SHT_NOBITS, Some(2), None, 0),
    section(".symtab", elf::SHT_SYMTAB, None, Some(Part::Names), 24),
    section(".strtab", elf::SHT_STRTAB, None, None, 0),
    section(".shstrtab", elf::SHT_STRTAB, None, None, 0),
    section(".weights", elf::SHT_PROGBITS, Some(3), None, 0),
];

const SEGMENT_FLAGS: [u32; 4] = [elf::PF_R, elf::PF_R | elf::PF_X, elf::PF_R | elf::PF_W, elf::PF_R];

pub struct Symbol<'a> {
    pub name: &'a str,
    /// `None` for an import.
    pub part: Option<Part>,
    pub offset: u64,
    pub size: u64,
    pub is_global: bool,
}

/// A string table, and the offset of each string in it.
struct Names(Vec<u8>, Vec<u32>);

impl Names {
    fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut table = Self(vec![0], Vec::new());
        for name in names {
            table.1.push(table.0.len() as u32);
            table.0.extend(name.bytes().chain([0]));
        }
        table
    }
}

pub struct Image<'a> {
    architecture: Architecture,
    symbols: &'a [Symbol<'a>],
    /// Positions in `symbols`: the locals and then the globals, and those with a GOT entry.
    locals: Vec<usize>,
    globals: Vec<usize>,
    got: &'a [usize],
    data: &'a [u8],
    dynamic_names: Names,
    names: Names,
    section_names: Names,
    /// `(offset in the file, size)` of each section.
    spans: Vec<(u64, u64)>,
}

impl<'a> Image<'a> {
    pub fn new(
        architecture: Architecture,
        soname: &str,
        symbols: &'a [Symbol],
        got: &'a [usize],
        text_bytes: u64,
        data: &'a [u8],
        weight_bytes: u64,
    ) -> Self {
        let (globals, locals): (Vec<usize>, Vec<usize>) =
            (0..symbols.len()).partition(|&position| symbols[position].is_global);
        let dynamic_names =
            Names::new(globals.iter().map(|&position| symbols[position].name).chain(NEEDED).chain([soname]));
        let names = Names::new(locals.iter().chain(&globals).map(|&position| symbols[position].name));
        let section_names = Names::new(SECTIONS.iter().map(|section| section.name));
        let entries = [
            globals.len() + 4,
            globals.len() + 1,
            dynamic_names.0.len(),
            got.len(),
            data.len(),
            text_bytes as usize,
            DYNAMIC_ENTRIES,
            got.len(),
            0,
            symbols.len() + 1,
            names.0.len(),
            section_names.0.len(),
            weight_bytes as usize,
        ];
        let mut end = (size_of::<FileHeader64<LE>>()
            + PROGRAM_HEADERS * size_of::<ProgramHeader64<LE>>()
            + (SECTIONS.len() + 1) * size_of::<SectionHeader64<LE>>()) as u64;
        let place = |(section, entries): (&Section, usize)| {
            let span = (end.next_multiple_of(64), entries as u64 * section.entry_bytes.max(1));
            end = span.0 + span.1;
            span
        };
        let mut spans: Vec<_> = SECTIONS.iter().zip(entries).map(place).collect();
        let (start, size) = &mut spans[Part::Padding as usize];
        *size = start.next_multiple_of(LARGEST_PAGE) - *start;
        Self { architecture, symbols, locals, globals, got, data, dynamic_names, names, section_names, spans }
    }

    fn section_address(&self, section: usize) -> u64 {
        SECTIONS[section].segment.map_or(0, |segment| self.spans[section].0 + segment * LARGEST_PAGE)
    }

    pub fn start(&self, part: Part) -> u64 {
        self.section_address(part as usize)
    }

    pub fn address(&self, symbol: &Symbol) -> Option<u64> {
        Some(self.start(symbol.part?) + symbol.offset)
    }

    pub fn got_entry(&self, entry: usize) -> u64 {
        self.start(Part::Got) + 8 * entry as u64
    }

    /// Everything before the weights.
    pub fn write(&self, code: &[u8]) -> Vec<u8> {
        let mut file = [
            bytes_of(&self.file_header()),
            bytes_of_slice(&self.program_headers()),
            bytes_of_slice(&self.section_headers()),
        ]
        .concat();
        let all = [&self.locals[..], &self.globals].concat();
        let contents = [
            self.hash_table(),
            self.symbol_table(&self.globals, &self.dynamic_names),
            self.dynamic_names.0.clone(),
            self.relocations(),
            self.data.to_vec(),
            code.to_vec(),
            self.dynamic(),
            vec![0; 8 * self.got.len()],
            Vec::new(),
            self.symbol_table(&all, &self.names),
            self.names.0.clone(),
            self.section_names.0.clone(),
            Vec::new(),
        ];
        for (content, &(offset, _)) in contents.iter().zip(&self.spans) {
            file.resize(offset as usize, 0);
            file.extend_from_slice(content);
        }
        file
    }

    fn file_header(&self) -> FileHeader64<LE> {
        let header = size_of::<FileHeader64<LE>>();
        let program_header = size_of::<ProgramHeader64<LE>>();
        let half = |value: usize| U16::new(LE, value as u16);
        FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_SYSV,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_DYN),
            e_machine: U16::new(
                LE,
                if self.architecture == Architecture::X86_64 { elf::EM_X86_64 } else { elf::EM_AARCH64 },
            ),
            e_version: U32::new(LE, elf::EV_CURRENT.into()),
            e_entry: U64::new(LE, 0),
            e_phoff: U64::new(LE, header as u64),
            e_shoff: U64::new(LE, (header + PROGRAM_HEADERS * program_header) as u64),
            e_flags: U32::new(LE, 0),
            e_ehsize: half(header),
            e_phentsize: half(program_header),
            e_phnum: half(PROGRAM_HEADERS),
            e_shentsize: half(size_of::<SectionHeader64<LE>>()),
            e_shnum: half(SECTIONS.len() + 1),
            e_shstrndx: half(Part::SectionNames as usize + 1),
        }
    }

    fn program_headers(&self) -> Vec<ProgramHeader64<LE>> {
        let header = |kind: u32, flags: u32, offset: u64, address: u64, size: u64, alignment: u64| ProgramHeader64 {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, flags),
            p_offset: U64::new(LE, offset),
            p_vaddr: U64::new(LE, address),
            p_paddr: U64::new(LE, address),
            p_filesz: U64::new(LE, size),
            p_memsz: U64::new(LE, size),
            p_align: U64::new(LE, alignment),
        };
        let segment = |kind: u32, number: u64| {
            let sections = || SECTIONS.iter().zip(&self.spans).filter(|(section, _)| section.segment == Some(number));
            let start = sections().next().filter(|_| number > 0).map_or(0, |(_, &(offset, _))| offset);
            let (last, &(offset, size)) = sections().next_back().expect("a segment has sections");
            let (flags, alignment) =
                if kind == elf::PT_LOAD { (SEGMENT_FLAGS[number as usize], LARGEST_PAGE) } else { (elf::PF_R, 1) };
            let whole = header(kind, flags, start, start + number * LARGEST_PAGE, offset + size - start, alignment);
            let stored = if last.kind == elf::SHT_NOBITS { 0 } else { size };
            ProgramHeader64 { p_filesz: U64::new(LE, offset + stored - start), ..whole }
        };
        let (offset, size) = self.spans[Part::Dynamic as usize];
        let writable = elf::PF_R | elf::PF_W;
        let others = [
            header(elf::PT_DYNAMIC, writable, offset, self.start(Part::Dynamic), size, 8),
            header(elf::PT_GNU_STACK, writable, 0, 0, 0, 16),
            segment(elf::PT_GNU_RELRO, 2),
        ];
        (0..4).map(|number| segment(elf::PT_LOAD, number)).chain(others).collect()
    }

    fn section_headers(&self) -> Vec<SectionHeader64<LE>> {
        let header = |number: usize| {
            let section = &SECTIONS[number];
            let (offset, size) = self.spans[number];
            let flags = section
                .segment
                .map_or(0, |segment| elf::SHF_ALLOC | [0, elf::SHF_EXECINSTR, elf::SHF_WRITE, 0][segment as usize]);
            let first_global = match section.kind {
                elf::SHT_SYMTAB => self.locals.len() as u32 + 1,
                kind => u32::from(kind == elf::SHT_DYNSYM),
            };
            SectionHeader64 {
                sh_name: U32::new(LE, self.section_names.1[number]),
                sh_type: U32::new(LE, section.kind),
                sh_flags: U64::new(LE, flags.into()),
                sh_addr: U64::new(LE, self.section_address(number)),
                sh_offset: U64::new(LE, offset),
                sh_size: U64::new(LE, size),
                sh_link: U32::new(LE, section.link.map_or(0, |part| part as u32 + 1)),
                sh_info: U32::new(LE, first_global),
                sh_addralign: U64::new(LE, 64),
                sh_entsize: U64::new(LE, section.entry_bytes),
            }
        };
        let (null, _) = object::from_bytes::<SectionHeader64<LE>>(&[0; 64]).expect("any 64 bytes are a section header");
        [*null].into_iter().chain((0..SECTIONS.len()).map(header)).collect()
    }

    /// One bucket that chains all symbols, of which there are about thirty.
    fn hash_table(&self) -> Vec<u8> {
        let count = self.globals.len() as u32;
        [1, count + 1, count, 0].into_iter().chain(0..count).flat_map(u32::to_le_bytes).collect()
    }

    fn symbol_table(&self, positions: &[usize], names: &Names) -> Vec<u8> {
        let entry = |(&position, &name): (&usize, &u32)| {
            let symbol = &self.symbols[position];
            let kind = if matches!(symbol.part, Some(Part::Text) | None) { elf::STT_FUNC } else { elf::STT_OBJECT };
            Sym64 {
                st_name: U32::new(LE, name),
                st_info: (if symbol.is_global { elf::STB_GLOBAL } else { elf::STB_LOCAL }) << 4 | kind,
                st_other: elf::STV_DEFAULT,
                st_shndx: U16::new(LE, symbol.part.map_or(elf::SHN_UNDEF, |part| part as u16 + 1)),
                st_value: U64::new(LE, self.address(symbol).unwrap_or(0)),
                st_size: U64::new(LE, symbol.size),
            }
        };
        bytes_of_slice(
            &[Sym64::default()].into_iter().chain(positions.iter().zip(&names.1).map(entry)).collect::<Vec<_>>(),
        )
        .to_vec()
    }

    fn relocations(&self) -> Vec<u8> {
        let (relative, by_name) = match self.architecture {
            Architecture::X86_64 => (elf::R_X86_64_RELATIVE, elf::R_X86_64_GLOB_DAT),
            Architecture::Aarch64 => (elf::R_AARCH64_RELATIVE, elf::R_AARCH64_GLOB_DAT),
            Architecture::Wasm32 => unreachable!("WebAssembly is not linked"),
        };
        let relocation = |(entry, &position): (usize, &usize)| {
            let number =
                self.globals.iter().position(|&global| global == position).map_or(0, |number| number as u32 + 1);
            let (symbol, kind, addend) = self
                .address(&self.symbols[position])
                .map_or((number, by_name, 0), |address| (0, relative, address as i64));
            Rela64 {
                r_offset: U64::new(LE, self.got_entry(entry)),
                r_info: Rela64::r_info(LE, false, symbol, kind),
                r_addend: object::I64::new(LE, addend),
            }
        };
        bytes_of_slice(&self.got.iter().enumerate().map(relocation).collect::<Vec<_>>()).to_vec()
    }

    fn dynamic(&self) -> Vec<u8> {
        let libraries = [elf::DT_NEEDED; NEEDED.len()]
            .into_iter()
            .chain([elf::DT_SONAME])
            .zip(self.dynamic_names.1[self.globals.len()..].iter().map(|&name| name.into()));
        let size = |part: Part| self.spans[part as usize].1;
        // As with other linkers, a function of this name runs when the library loads. Models have none.
        let initializer = self.symbols.iter().find(|symbol| symbol.name == "_init");
        let tables = [
            (elf::DT_HASH, self.start(Part::Hash)),
            (elf::DT_SYMTAB, self.start(Part::DynamicSymbols)),
            (elf::DT_SYMENT, 24),
            (elf::DT_STRTAB, self.start(Part::DynamicNames)),
            (elf::DT_STRSZ, size(Part::DynamicNames)),
            (elf::DT_RELA, self.start(Part::Relocations)),
            (elf::DT_RELASZ, size(Part::Relocations)),
            (elf::DT_RELAENT, 24),
            (elf::DT_FLAGS, elf::DF_BIND_NOW as u64),
            initializer.and_then(|symbol| self.address(symbol)).map_or((elf::DT_NULL, 0), |at| (elf::DT_INIT, at)),
            (elf::DT_NULL, 0),
        ];
        bytes_of_slice(
            &libraries
                .chain(tables)
                .map(|(tag, value)| Dyn64 { d_tag: object::I64::new(LE, tag), d_val: U64::new(LE, value) })
                .collect::<Vec<_>>(),
        )
        .to_vec()
    }
}
