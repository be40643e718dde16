//! x86-64 instructions as bytes, with jumps and a pool of constants behind the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// The low four bits of a conditional instruction's opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Below = 2,
    Equal = 4,
    NotEqual = 5,
    BelowOrEqual = 6,
    Less = 12,
    LessOrEqual = 14,
    Greater = 15,
}

/// A jump that still needs its destination: the position just behind it.
pub struct Jump(usize);

/// What a displacement from the instruction pointer leads to, with its addend. It is filled in once all code has its place.
#[derive(Clone, Copy)]
enum Reference {
    Pool(i64),
    Data(i64),
}

/// Instructions that belong at `position`, and wait to be put behind all others.
struct Aside {
    position: usize,
    entry: Jump,
    code: Vec<u8>,
    references: Vec<(usize, Reference)>,
}

#[derive(Default)]
pub struct Assembler {
    code: Vec<u8>,
    pool: Vec<u8>,
    /// Each with the position of its displacement.
    references: Vec<(usize, Reference)>,
    asides: Vec<Aside>,
}

impl Assembler {
    pub fn position(&self) -> usize {
        self.code.len()
    }

    pub fn add(&mut self, instruction: Result<Instruction, IcedError>) {
        let instruction = instruction.expect("the operands suit the instruction");
        let mut encoder = Encoder::new(64);
        let length =
            encoder.encode(&instruction, 0).unwrap_or_else(|error| panic!("{:?}: {error}", instruction.code()));
        if instruction.is_ip_rel_memory_operand() {
            // A displacement counts from the instruction's end.
            let field = encoder.get_constant_offsets().displacement_offset();
            let addend = instruction.memory_displacement64() as i64 - (length - field) as i64;
            self.references.push((self.position() + field, Reference::Pool(addend)));
        }
        self.code.append(&mut encoder.take_buffer());
    }

    pub fn plain(&mut self, code: Code) {
        self.add(Ok(Instruction::with(code)));
    }

    /// These bytes in the pool. Their length is a multiple of 32, to which they are aligned.
    pub fn constant(&mut self, bytes: &[u8]) -> MemoryOperand {
        let known = (0..self.pool.len()).step_by(bytes.len()).find(|&at| self.pool[at..].starts_with(bytes));
        let offset = known.unwrap_or_else(|| {
            self.pool.resize(self.pool.len().next_multiple_of(bytes.len()), 0);
            self.pool.extend_from_slice(bytes);
            self.pool.len() - bytes.len()
        });
        MemoryOperand::with_base_displ(Register::RIP, offset as i64)
    }

    /// Puts the address of the module's data at `offset` in `register`.
    pub fn data_address(&mut self, register: Register, offset: u32) {
        self.add(Instruction::with2(Code::Lea_r64_m, register, MemoryOperand::with_base_displ(Register::RIP, 0)));
        let (displacement, _) = self.references.pop().expect("that was relative to the instruction pointer");
        self.code[displacement..].fill(0);
        self.references.push((displacement, Reference::Data(i64::from(offset) - 4)));
    }

    fn jump_with(&mut self, opcode: &[u8]) -> Jump {
        self.code.extend([opcode, &[0; 4]].concat());
        Jump(self.code.len())
    }

    pub fn jump(&mut self, condition: Option<Condition>) -> Jump {
        match condition {
            Some(condition) => self.jump_with(&[0x0f, 0x80 | condition as u8]),
            None => self.jump_with(&[0xe9]),
        }
    }

    pub fn jump_unless(&mut self, condition: Condition) -> Jump {
        self.jump_with(&[0x0f, 0x80 | (condition as u8 ^ 1)])
    }

    pub fn aim(&mut self, jump: Jump, destination: usize) {
        self.code[jump.0 - 4..jump.0].copy_from_slice(&(destination as i32 - jump.0 as i32).to_le_bytes());
    }

    pub fn land(&mut self, jump: Jump) {
        self.aim(jump, self.position());
    }

    /// Moves the instructions from `position` on, which have no jump, out of the way. `entry` leads to them.
    pub fn set_aside(&mut self, position: usize, entry: Jump) {
        let code = self.code.split_off(position);
        let references = self.references.extract_if(.., |(at, _)| *at >= position).collect();
        self.asides.push(Aside { position, entry, code, references });
    }

    fn place(&mut self, aside: Aside) {
        let distance = self.position() - aside.position;
        self.land(aside.entry);
        self.code.extend(aside.code);
        self.references.extend(aside.references.into_iter().map(|(at, reference)| (at + distance, reference)));
        let back = self.jump(None);
        self.aim(back, aside.position);
    }

    /// Pads with as few no-ops as there can be.
    pub fn align(&mut self, alignment: usize) {
        const LONG: [u8; 8] = [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
        const SHORT: [u8; 4] = [0x0f, 0x1f, 0x40, 0];
        while let gap @ 1.. = self.position().next_multiple_of(alignment) - self.position() {
            self.code.extend_from_slice(match gap {
                8.. => &LONG,
                4.. => &SHORT,
                _ => &[0x66, 0x66, 0x90][3 - gap..],
            });
        }
    }

    /// The bytes, which must be placed at a multiple of 64, and the references to the module's data.
    pub fn finish(mut self) -> (Vec<u8>, Vec<(u32, i64)>) {
        std::mem::take(&mut self.asides).into_iter().for_each(|aside| self.place(aside));
        if !self.pool.is_empty() {
            self.code.resize(self.position().next_multiple_of(64), 0xcc);
        }
        let start = self.position() as i64;
        let mut to_data = Vec::new();
        for (at, reference) in self.references {
            match reference {
                Reference::Pool(addend) => {
                    self.code[at..][..4].copy_from_slice(&((start + addend - at as i64) as i32).to_le_bytes());
                }
                Reference::Data(addend) => to_data.push((at as u32, addend)),
            }
        }
        self.code.append(&mut self.pool);
        (self.code, to_data)
    }
}
