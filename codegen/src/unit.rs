//! Compiled code with its symbols, in no file format yet.

use crate::frame::Frame;
use aotc_targets::{Architecture, ObjectFormat, Target};
use std::ops::Range;

/// Marks where an indirect call may land, for Intel's CET. It does nothing on other CPUs.
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const INT3: u8 = 0xcc;

/// The alignment of the code and of the data: a cache line.
pub const ALIGNMENT: usize = 64;

/// All the functions of one library. It only names the weights, which are too large to hold.
pub struct Unit {
    pub(crate) target: Target,
    pub(crate) text: Vec<u8>,
    pub(crate) data: Vec<u8>,
    pub(crate) symbols: Vec<Symbol>,
    /// Their offsets are in `text`.
    pub(crate) references: Vec<Reference>,
    /// In the order of their addresses.
    pub(crate) functions: Vec<PlacedFunction>,
}

/// A position in [`Unit::symbols`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct SymbolId(pub usize);

pub struct Symbol {
    /// As in C. An import's may start with its library's, as in `kernel32.dll!Sleep`.
    pub name: String,
    pub role: Role,
    /// Within the text or the data.
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Export,
    Private,
    /// Tells tools that what follows in the text is code, or that it is not.
    Mapping,
    Data,
    Weights,
    Import,
}

/// Four bytes of code that depend on a symbol's address.
#[derive(Clone, Copy)]
pub struct Reference {
    pub offset: u64,
    pub kind: ReferenceKind,
    pub symbol: SymbolId,
    pub addend: i64,
}

/// All are relative, so code runs at any address and needs no table of addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReferenceKind {
    X86Call,
    /// An operand relative to `rip`.
    X86Address,
    /// `bl`
    ArmCall,
    /// `adrp`
    ArmPage,
    /// The `add` behind it.
    ArmPageOffset,
}

/// One function. Offsets count from its start.
pub struct MachineCode {
    pub bytes: Vec<u8>,
    pub alignment: usize,
    pub references: Vec<Reference>,
    /// `None` if it never moves the stack pointer.
    pub frame: Option<Frame>,
    /// On aarch64, the bytes that are not instructions.
    pub constants: Vec<Range<usize>>,
}

pub struct PlacedFunction {
    pub symbol: SymbolId,
    pub frame: Option<Frame>,
}

impl MachineCode {
    /// For a few instructions that refer to nothing.
    pub fn plain(bytes: Vec<u8>, frame: Option<Frame>) -> Self {
        Self { bytes, alignment: 16, references: Vec::new(), frame, constants: Vec::new() }
    }
}

impl Symbol {
    /// The library that an import names, if any.
    pub fn library(&self) -> Option<&str> {
        self.name.split_once('!').filter(|_| self.role == Role::Import).map(|(library, _)| library)
    }

    pub fn bare_name(&self) -> &str {
        &self.name[self.library().map_or(0, |library| library.len() + 1)..]
    }
}

impl Unit {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target,
            text: Vec::new(),
            data: Vec::new(),
            symbols: Vec::new(),
            references: Vec::new(),
            functions: Vec::new(),
        }
    }

    pub(crate) fn symbol(&self, id: SymbolId) -> &Symbol {
        &self.symbols[id.0]
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = SymbolId> {
        (0..self.symbols.len()).map(SymbolId).filter(move |&id| self.symbol(id).role == role)
    }

    pub(crate) fn declare(&mut self, name: String, role: Role) -> SymbolId {
        self.symbols.push(Symbol { name, role, offset: 0, size: 0 });
        SymbolId(self.symbols.len() - 1)
    }

    pub(crate) fn add_data(&mut self, name: String, bytes: &[u8]) -> SymbolId {
        self.data.resize(self.data.len().next_multiple_of(ALIGNMENT), 0);
        let id = self.declare(name, Role::Data);
        self.symbols[id.0].offset = self.data.len() as u64;
        self.symbols[id.0].size = bytes.len() as u64;
        self.data.extend(bytes);
        id
    }

    /// Appends the code of a declared function.
    pub(crate) fn define(&mut self, id: SymbolId, code: MachineCode) {
        let is_x86 = self.target.architecture() == Architecture::X86_64;
        let is_elf = self.target.object_format() == ObjectFormat::Elf;
        // Cranelift writes no landing pad on x86. It goes before the aligned address, so that constants stay aligned.
        let landing_pad: &[u8] = if is_x86 && is_elf { &ENDBR64 } else { &[] };
        let body = (self.text.len() + landing_pad.len()).next_multiple_of(code.alignment);
        let start = body - landing_pad.len();
        self.text.resize(start, if is_x86 { INT3 } else { 0 });
        self.text.extend(landing_pad);
        self.text.extend(&code.bytes);
        self.symbols[id.0].offset = start as u64;
        self.symbols[id.0].size = (self.text.len() - start) as u64;
        let moved = |reference: &Reference| Reference { offset: reference.offset + body as u64, ..*reference };
        self.references.extend(code.references.iter().map(moved));
        if is_elf && !is_x86 {
            self.add_mapping_symbols(body, &code);
        }
        let frame = code.frame.map(|frame| frame.delayed(landing_pad.len() as u32));
        self.functions.push(PlacedFunction { symbol: id, frame });
    }

    /// Linkers look for errata in what follows `$x`, and must leave alone what follows `$d`.
    fn add_mapping_symbols(&mut self, start: usize, code: &MachineCode) {
        let changes = code.constants.iter().flat_map(|range| [("$d", range.start), ("$x", range.end)]);
        for (name, offset) in [("$x", 0)].into_iter().chain(changes).filter(|&(_, offset)| offset < code.bytes.len()) {
            let id = self.declare(name.into(), Role::Mapping);
            self.symbols[id.0].offset = (start + offset) as u64;
        }
    }
}
