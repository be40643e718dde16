//! What loadable files of every format share: stubs for the imports, and code with its addresses filled in.

use crate::{
    Result,
    unit::{MachineCode, Reference, ReferenceKind, Role, SymbolId, Unit},
};
use aotc_targets::Architecture;

/// An export of this name runs as soon as the file is loaded. Models have none.
pub const ENTRY: &str = "_init";

/// Makes each call of an import go to a stub, which jumps through a slot that the system's loader fills.
/// A reference to the import itself then means that slot.
pub fn with_stubs(mut unit: Unit) -> Unit {
    for import in Vec::from_iter(unit.with_role(Role::Import)) {
        let stub = unit.declare(format!("{}.plt", unit.symbol(import).bare_name()), Role::Private);
        for reference in unit.references.iter_mut().filter(|reference| reference.symbol == import) {
            reference.symbol = stub;
        }
        unit.define(stub, jump_through(import, unit.target.architecture()));
    }
    unit
}

fn jump_through(symbol: SymbolId, architecture: Architecture) -> MachineCode {
    let reference = |offset, kind, addend| Reference { offset, kind, symbol, addend };
    if architecture == Architecture::X86_64 {
        let bytes = vec![0xff, 0x25, 0, 0, 0, 0]; // jmp [rip + slot]
        MachineCode { references: vec![reference(2, ReferenceKind::X86Address, -4)], ..MachineCode::plain(bytes, None) }
    } else {
        let words: [u32; 4] = [
            0x9000_0010, // adrp x16, slot
            0x9100_0210, // add x16, x16, :lo12:slot
            0xf940_0211, // ldr x17, [x16]
            0xd61f_0220, // br x17
        ];
        let references = vec![reference(0, ReferenceKind::ArmPage, 0), reference(4, ReferenceKind::ArmPageOffset, 0)];
        MachineCode { references, ..MachineCode::plain(words.into_iter().flat_map(u32::to_le_bytes).collect(), None) }
    }
}

/// Where the parts of a unit are once it is loaded, from the start of the image.
pub struct Addresses {
    pub text: u64,
    pub data: u64,
    pub weights: u64,
    /// That of each import's slot.
    pub slots: Vec<(SymbolId, u64)>,
}

impl Addresses {
    pub fn of(&self, unit: &Unit, id: SymbolId) -> u64 {
        let symbol = unit.symbol(id);
        match symbol.role {
            Role::Export | Role::Private | Role::Mapping => self.text + symbol.offset,
            Role::Data => self.data + symbol.offset,
            Role::Weights => self.weights,
            Role::Import => self.slots.iter().find(|&&(import, _)| import == id).expect("an import has a slot").1,
        }
    }

    /// The unit's text, ready to run.
    pub fn relocate(&self, unit: &Unit) -> Result<Vec<u8>> {
        let mut text = unit.text.clone();
        for reference in &unit.references {
            let place = (self.text + reference.offset) as i64;
            let target = self.of(unit, reference.symbol) as i64 + reference.addend;
            let word = text[reference.offset as usize..].first_chunk_mut().ok_or("a reference is outside the code")?;
            *word = (u32::from_le_bytes(*word) | field(reference.kind, place, target)?).to_le_bytes();
        }
        Ok(text)
    }
}

/// The bits that make the four bytes at `place` refer to `target`.
fn field(kind: ReferenceKind, place: i64, target: i64) -> Result<u32> {
    let signed = |value: i64, bits: u32| {
        if (-(1 << (bits - 1))..1 << (bits - 1)).contains(&value) {
            Ok((value & ((1 << bits) - 1)) as u32)
        } else {
            Err("the code is too large to link")
        }
    };
    Ok(match kind {
        ReferenceKind::X86Call | ReferenceKind::X86Address => signed(target - place, 32)?,
        ReferenceKind::ArmCall => signed((target - place) >> 2, 26)?,
        ReferenceKind::ArmPage => {
            let pages = signed((target >> 12) - (place >> 12), 21)?;
            (pages & 3) << 29 | (pages >> 2) << 5
        }
        ReferenceKind::ArmPageOffset => (target as u32 & 0xfff) << 10,
    })
}
