//! Executes the bytes that the wide emitter writes, so that its AVX-512 code runs on any machine.
//!
//! It is stricter than a CPU: memory is bounds-checked, only a comparison leaves flags that may be
//! read, and the calling convention must be kept. An instruction that it lacks is an error.

mod scalar;
mod vector;

use aotc_interpreter::{Memory, Result, Stop};
use aotc_ir::loops::Function;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use std::cell::OnceCell;

/// The code pretends to lie this far behind the module's data, within reach of a 32-bit displacement.
const CODE_OFFSET: u64 = 1 << 30;
const STACK_BYTES: usize = 128 << 10;
const RETURN_ADDRESS: u64 = 0x5eed;
const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub struct Routine {
    code: Vec<u8>,
    /// By position in the code. An instruction's addresses count from the code's start.
    decoded: Vec<OnceCell<Box<Instruction>>>,
}

#[derive(Clone, Copy)]
struct Flags {
    zero: bool,
    carry: bool,
    /// The sign flag differs from the overflow flag.
    less: bool,
    parity: Option<bool>,
}

struct Cpu<'a> {
    general: [u64; 16],
    vectors: [[u32; 16]; 32],
    masks: [u16; 8],
    flags: Option<Flags>,
    memory: &'a mut Memory,
    code: &'a [u8],
    code_address: u64,
}

fn fault<T>(message: impl Into<String>) -> Result<T> {
    Err(Stop::Undefined(message.into().into()))
}

impl Routine {
    pub fn new(function: &Function) -> Self {
        let (mut code, references) = aotc_codegen::wide_code(function);
        for (position, addend) in references {
            let displacement = (addend - i64::from(position) - CODE_OFFSET as i64) as i32;
            code[position as usize..][..4].copy_from_slice(&displacement.to_le_bytes());
        }
        Self { decoded: vec![OnceCell::new(); code.len()], code }
    }

    /// `data` is the address of the module's data.
    pub fn run(&self, memory: &mut Memory, data: u64, arguments: &[u64]) -> Result<()> {
        let stack = memory.allocate(STACK_BYTES);
        let mut cpu = Cpu {
            general: std::array::from_fn(|number| 0xbad0_0000_bad0_0000 + number as u64),
            vectors: [[0x7bad_7bad; 16]; 32],
            masks: [0x5a5a; 8],
            flags: None,
            memory,
            code: &self.code,
            code_address: data + CODE_OFFSET,
        };
        for (register, &argument) in [Register::RDI, Register::RSI, Register::RDX].iter().zip(arguments) {
            cpu.general[register.number()] = argument;
        }
        cpu.general[Register::RSP.number()] = stack + STACK_BYTES as u64;
        let on_entry = cpu.general;
        cpu.push(RETURN_ADDRESS)?;
        let mut position = 0;
        loop {
            let instruction = self.decoded[position as usize].get_or_init(|| {
                Box::new(Decoder::with_ip(64, &self.code[position as usize..], position, DecoderOptions::NONE).decode())
            });
            if instruction.mnemonic() == Mnemonic::Ret {
                break;
            }
            position = cpu.step(instruction).or_else(|stop| fault(format!("{position:#x} {instruction}: {stop:?}")))?;
        }
        let is_kept = |cpu: &Cpu, register: Register| cpu.general[register.number()] == on_entry[register.number()];
        if cpu.pop()? != RETURN_ADDRESS
            || !is_kept(&cpu, Register::RSP)
            || !CALLEE_SAVED.iter().all(|&each| is_kept(&cpu, each))
        {
            return fault("the calling convention is broken");
        }
        memory.release(stack);
        Ok(())
    }
}

impl Cpu<'_> {
    /// Gives the position of the next instruction.
    fn step(&mut self, instruction: &Instruction) -> Result<u64> {
        if instruction.is_jmp_near() || (instruction.is_jcc_near() && self.holds(instruction)?) {
            return Ok(instruction.near_branch_target());
        }
        let is_vector = |operand: u32| {
            instruction.op_kind(operand) == OpKind::Register && !instruction.op_register(operand).is_gpr()
        };
        if (0..instruction.op_count()).any(is_vector) {
            self.vector(instruction)?;
        } else if !instruction.is_jcc_near() {
            self.scalar(instruction)?;
        }
        Ok(instruction.next_ip())
    }

    fn address(&self, instruction: &Instruction) -> u64 {
        let value = |register: Register| match register {
            Register::None => 0,
            Register::RIP => self.code_address,
            _ => self.general[register.number()],
        };
        let index = value(instruction.memory_index()).wrapping_mul(instruction.memory_index_scale().into());
        value(instruction.memory_base()).wrapping_add(index).wrapping_add(instruction.memory_displacement64())
    }

    fn read(&self, address: u64, length: usize) -> Result<&[u8]> {
        let constants = self.code.get(address.wrapping_sub(self.code_address) as usize..);
        constants.and_then(|constants| constants.get(..length)).map_or_else(|| self.memory.read(address, length), Ok)
    }
}
