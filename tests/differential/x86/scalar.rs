//! Instructions on the general registers.

use super::{Cpu, Flags, fault};
use aotc_interpreter::Result;
use iced_x86::{ConditionCode, Instruction, Mnemonic::*, OpKind, Register};

const RAX: usize = 0;
const RDX: usize = 2;
const RSP: usize = 4;

fn bytes(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        OpKind::Memory => instruction.memory_size().size(),
        _ => 8,
    }
}

impl Cpu<'_> {
    pub fn push(&mut self, value: u64) -> Result<()> {
        self.general[RSP] -= 8;
        self.memory.write(self.general[RSP], &value.to_le_bytes())
    }

    pub fn pop(&mut self) -> Result<u64> {
        self.general[RSP] += 8;
        self.memory.word(self.general[RSP] - 8)
    }

    /// A register or memory operand is zero-extended, and an immediate as its encoding says.
    pub fn integer(&self, instruction: &Instruction, operand: u32) -> Result<u64> {
        let size = bytes(instruction, operand);
        let mut value = [0; 8];
        match instruction.op_kind(operand) {
            OpKind::Register => {
                let whole = self.general[instruction.op_register(operand).full_register().number()];
                return Ok(whole & u64::MAX >> (64 - 8 * size));
            }
            OpKind::Memory => value[..size].copy_from_slice(self.read(self.address(instruction), size)?),
            _ => return Ok(instruction.immediate(operand)),
        }
        Ok(u64::from_le_bytes(value))
    }

    /// Writes the first operand. A 32-bit register clears its upper half, and a narrower one keeps it.
    pub fn set_integer(&mut self, instruction: &Instruction, value: u64) -> Result<()> {
        let size = bytes(instruction, 0);
        if instruction.op0_kind() == OpKind::Memory {
            return self.memory.write(self.address(instruction), &value.to_le_bytes()[..size]);
        }
        let register = Register::full_register(instruction.op0_register());
        let low = u64::MAX >> (64 - 8 * size);
        let kept = if size < 4 { self.general[register.number()] & !low } else { 0 };
        self.general[register.number()] = kept | value & low;
        Ok(())
    }

    pub fn holds(&self, instruction: &Instruction) -> Result<bool> {
        let Some(Flags { zero, carry, less, parity }) = self.flags else {
            return fault("the flags are not those of a comparison");
        };
        Ok(match (instruction.condition_code(), parity) {
            (ConditionCode::e, _) => zero,
            (ConditionCode::ne, _) => !zero,
            (ConditionCode::b, _) => carry,
            (ConditionCode::ae, _) => !carry,
            (ConditionCode::be, _) => carry || zero,
            (ConditionCode::a, _) => !(carry || zero),
            (ConditionCode::l, _) => less,
            (ConditionCode::ge, _) => !less,
            (ConditionCode::le, _) => less || zero,
            (ConditionCode::g, _) => !(less || zero),
            (ConditionCode::p, Some(parity)) => parity,
            _ => return fault("this condition is not emulated"),
        })
    }

    fn divide(&mut self, divisor: u64, is_signed: bool) -> Result<()> {
        let dividend = u128::from(self.general[RDX]) << 64 | u128::from(self.general[RAX]);
        let quotient = if is_signed {
            (dividend as i128)
                .checked_div((divisor as i64).into())
                .and_then(|whole| i64::try_from(whole).ok())
                .map(|whole| whole as u64)
        } else {
            dividend.checked_div(divisor.into()).and_then(|whole| whole.try_into().ok())
        };
        let Some(quotient) = quotient else { return fault("the division traps") };
        (self.general[RAX], self.general[RDX]) =
            (quotient, (dividend as u64).wrapping_sub(quotient.wrapping_mul(divisor)));
        self.flags = Option::None;
        Ok(())
    }

    pub fn scalar(&mut self, instruction: &Instruction) -> Result<()> {
        let mnemonic = instruction.mnemonic();
        let count = instruction.op_count();
        // The last two operands are the sources, whether or not the first of them is also the result.
        let a = || self.integer(instruction, count - 2);
        let b = || self.integer(instruction, count - 1);
        let result = match mnemonic {
            Nop | Prefetcht0 | Prefetcht1 => return Ok(()),
            Vzeroupper => {
                self.vectors[..16].iter_mut().for_each(|vector| vector[4..].fill(0));
                return Ok(());
            }
            Push => return self.push(b()?),
            Div | Idiv => return self.divide(b()?, mnemonic == Idiv),
            Cqo => {
                self.general[RDX] = (self.general[RAX] as i64 >> 63) as u64;
                return Ok(());
            }
            Cmp | Test if bytes(instruction, 0) == 8 => {
                let (a, b) = if mnemonic == Cmp { (a()?, b()?) } else { (a()? & b()?, 0) };
                self.flags =
                    Some(Flags { zero: a == b, carry: a < b, less: (a as i64) < b as i64, parity: Option::None });
                return Ok(());
            }
            Pop => self.pop()?,
            Lea => self.address(instruction),
            Mov | Movzx => b()?,
            Movsx | Movsxd => {
                let spare = 64 - 8 * bytes(instruction, 1);
                ((b()? << spare) as i64 >> spare) as u64
            }
            Setb | Sete | Setne | Setbe | Setl | Setle | Setg => self.holds(instruction)?.into(),
            Cmovb | Cmove | Cmovne | Cmovbe | Cmovl | Cmovle | Cmovg | Cmovae | Cmovp => {
                [a()?, b()?][usize::from(self.holds(instruction)?)]
            }
            Add => a()?.wrapping_add(b()?),
            Sub => a()?.wrapping_sub(b()?),
            Imul if count > 1 => a()?.wrapping_mul(b()?),
            Neg => b()?.wrapping_neg(),
            And => a()? & b()?,
            Or => a()? | b()?,
            Xor => a()? ^ b()?,
            Shl | Shlx => a()? << (b()? & 63),
            Shr | Shrx => a()? >> (b()? & 63),
            Sar | Sarx => (a()? as i64 >> (b()? & 63)) as u64,
            Bzhi => a()? & !u64::MAX.unbounded_shl(b()? as u32 & 0xff),
            _ => return fault("this instruction is not emulated"),
        };
        if matches!(mnemonic, Add | Sub | Imul | Neg | And | Or | Xor | Shl | Shr | Sar | Bzhi) {
            self.flags = Option::None;
        }
        self.set_integer(instruction, result)
    }
}
