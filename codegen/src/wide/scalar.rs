//! Operations whose result is an `Int`.

use super::{Condition, Source, WideEmitter, encodings::Encoding, vector::low_part};
use aotc_ir::{
    Binary, DType,
    loops::{Address, Op, Value},
};
use iced_x86::{Code, Code::*, Instruction, MemoryOperand, Register, Register::*};

const TRUNCATE: Encoding = (VEX_Vcvttss2si_r64_xmmm32, EVEX_Vcvttss2si_r64_xmmm32_sae);
const COMPARE_FIRST: Encoding = (VEX_Vucomiss_xmm_xmmm32, EVEX_Vucomiss_xmm_xmmm32_sae);

impl Condition {
    /// `(setcc, cmovcc)`
    fn instructions(self) -> (Code, Code) {
        match self {
            Self::Below => (Setb_rm8, Cmovb_r64_rm64),
            Self::Equal => (Sete_rm8, Cmove_r64_rm64),
            Self::NotEqual => (Setne_rm8, Cmovne_r64_rm64),
            Self::BelowOrEqual => (Setbe_rm8, Cmovbe_r64_rm64),
            Self::Less => (Setl_rm8, Cmovl_r64_rm64),
            Self::LessOrEqual => (Setle_rm8, Cmovle_r64_rm64),
            Self::Greater => (Setg_rm8, Cmovg_r64_rm64),
        }
    }
}

impl WideEmitter<'_> {
    /// Sets the flags, so that the condition that it gives holds if `value` is not 0.
    pub(super) fn test(&mut self, value: Value) -> Condition {
        if let Some(comparison) = self.definition(value).filter(|_| self.liveness.of(value).is_deferred) {
            return self.compare(comparison);
        }
        let register = self.in_register_or_scratch(value);
        self.code.add(Instruction::with2(Test_rm64_r64, register, register));
        Condition::NotEqual
    }

    /// For a value that is needed only for a moment, and not worth evicting another for.
    fn in_register_or_scratch(&mut self, value: Value) -> Register {
        if self.is_in_register(value) {
            return self.input(value);
        }
        self.fetch(RAX, value);
        RAX
    }

    fn compare(&mut self, comparison: Op) -> Condition {
        let (condition, a, b) = match comparison {
            Op::Binary(Binary::Eq, a, b) => (Condition::Equal, a, b),
            Op::Binary(Binary::Lt, a, b) => (Condition::Less, a, b),
            Op::Binary(Binary::Le, a, b) => (Condition::LessOrEqual, a, b),
            Op::Unsigned(Binary::Lt, a, b) => (Condition::Below, a, b),
            Op::Unsigned(Binary::Le, a, b) => (Condition::BelowOrEqual, a, b),
            _ => unreachable!("{comparison:?} is not a comparison"),
        };
        let a = self.in_register_or_scratch(a);
        if let Some(small) = self.immediate(b) {
            self.code.add(Instruction::with2(Cmp_rm64_imm32, a, small));
        } else {
            let b = self.source(b);
            self.op2(Cmp_r64_rm64, a, b);
        }
        condition
    }

    pub(super) fn scalar(&mut self, result: Value, op: Op) {
        match op {
            Op::Binary(which, ..) | Op::Unsigned(which, ..) if which.is_comparison() => {
                let (set, _) = self.compare(op).instructions();
                self.code.add(Instruction::with1(set, AL));
                let to = self.output(result, &op.operands());
                self.code.add(Instruction::with2(Movzx_r64_rm8, to, AL));
            }
            Op::Binary(which @ (Binary::Div | Binary::Rem), a, b)
            | Op::Unsigned(which @ (Binary::Div | Binary::Rem), a, b) => {
                let is_signed = matches!(op, Op::Binary(..));
                let divisor = self.input(b);
                self.fetch(RAX, a);
                if is_signed {
                    self.code.plain(Cqo)
                } else {
                    self.code.add(Instruction::with2(Xor_r32_rm32, EDX, EDX))
                }
                self.code.add(Instruction::with1(if is_signed { Idiv_rm64 } else { Div_rm64 }, divisor));
                let to = self.output(result, &[a, b]);
                self.code.add(Instruction::with2(Mov_r64_rm64, to, if which == Binary::Div { RAX } else { RDX }));
            }
            Op::Binary(Binary::Shl, a, b) => self.shift(result, a, b, Shl_rm64_imm8, VEX_Shlx_r64_rm64_r64),
            Op::Binary(Binary::Shr, a, b) => self.shift(result, a, b, Sar_rm64_imm8, VEX_Sarx_r64_rm64_r64),
            Op::Unsigned(Binary::Shr, a, b) => self.shift(result, a, b, Shr_rm64_imm8, VEX_Shrx_r64_rm64_r64),
            Op::Binary(which @ (Binary::Min | Binary::Max), a, b) => {
                let b = self.source(b);
                let to = self.output_from(result, a);
                let (_, replace) =
                    if which == Binary::Min { Condition::Greater } else { Condition::Less }.instructions();
                self.op2(Cmp_r64_rm64, to, b);
                self.op2(replace, to, b);
            }
            Op::Binary(which, a, b) => self.arithmetic(result, which, a, b),
            Op::Select(condition, then, otherwise) => {
                let (_, choose) = self.test(condition).instructions();
                let then = self.source(then);
                let to = self.output_from(result, otherwise);
                self.op2(choose, to, then);
            }
            Op::Load(dtype, address) => {
                let from = self.memory(address);
                let to = self.output(result, &address.operands());
                let (code, to) = match dtype {
                    DType::Bool | DType::U8 => (Movzx_r64_rm8, to),
                    DType::I8 => (Movsx_r64_rm8, to),
                    DType::U16 => (Movzx_r64_rm16, to),
                    DType::I16 => (Movsx_r64_rm16, to),
                    DType::U32 => (Mov_r32_rm32, to.full_register32()),
                    DType::I32 => (Movsxd_r64_rm32, to),
                    _ => (Mov_r64_rm64, to),
                };
                self.op2(code, to, Source::Memory(from));
            }
            Op::FirstLane(vector) => {
                let from = low_part(self.input(vector));
                let to = self.output(result, &[]);
                self.code.add(Instruction::with2(self.pick(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm), EAX, from));
                self.code.add(Instruction::with2(Movsxd_r64_rm32, to, EAX));
            }
            Op::Convert(vector) => {
                let from = low_part(self.input(vector));
                let to = self.output(result, &[]);
                let limit = self.lanes_of(|_| (i64::MAX as f32).to_bits());
                // The instruction gives the least integer for everything out of range.
                self.op2(self.code_of(TRUNCATE), to, Source::Register(from));
                self.code.add(Instruction::with2(Mov_r64_imm64, RAX, i64::MAX));
                self.code.add(Instruction::with2(Xor_r32_rm32, EDX, EDX));
                self.op2(self.code_of(COMPARE_FIRST), from, Source::Memory(limit));
                self.code.add(Instruction::with2(Cmovae_r64_rm64, to, RAX));
                self.code.add(Instruction::with2(Cmovp_r64_rm64, to, RDX));
            }
            _ => unreachable!("a wide function has no scalar {op:?}"),
        }
    }

    fn shift(&mut self, result: Value, a: Value, amount: Value, by_constant: Code, by_register: Code) {
        if let Some(amount) = self.immediate(amount) {
            let to = self.output_from(result, a);
            return self.code.add(Instruction::with2(by_constant, to, amount & 63));
        }
        let from = self.input(a);
        let amount = self.input(amount);
        let to = self.output(result, &[a]);
        self.code.add(Instruction::with3(by_register, to, from, amount));
    }

    fn arithmetic(&mut self, result: Value, op: Binary, a: Value, b: Value) {
        let (with_register, with_constant) = match op {
            Binary::Add => (Add_r64_rm64, Add_rm64_imm32),
            Binary::Sub => (Sub_r64_rm64, Sub_rm64_imm32),
            Binary::Mul => (Imul_r64_rm64, Imul_r64_rm64_imm32),
            Binary::And => (And_r64_rm64, And_rm64_imm32),
            Binary::Or => (Or_r64_rm64, Or_rm64_imm32),
            Binary::Xor => (Xor_r64_rm64, Xor_rm64_imm32),
            _ => unreachable!("integers have no {op:?}"),
        };
        match self.immediate(b) {
            Some(small) if op == Binary::Add && self.is_in_register(a) => {
                let from = self.input(a);
                let to = self.output(result, &[a]);
                self.code.add(Instruction::with2(Lea_r64_m, to, MemoryOperand::with_base_displ(from, small.into())));
            }
            Some(small) => {
                let to = self.output_from(result, a);
                self.code.add(if op == Binary::Mul {
                    Instruction::with3(with_constant, to, to, small)
                } else {
                    Instruction::with2(with_constant, to, small)
                });
            }
            Option::None => {
                let swaps = op != Binary::Sub && self.dies_here(b) && self.is_in_register(b);
                let second = self.source(if swaps { a } else { b });
                let to = self.output_from(result, if swaps { b } else { a });
                self.op2(with_register, to, second);
            }
        }
    }

    pub(super) fn store_scalar(&mut self, dtype: DType, address: Address, value: Value) {
        let to = self.memory(address);
        self.fetch(RAX, value);
        let (code, from) = match dtype.bytes() {
            1 => (Mov_rm8_r8, AL),
            2 => (Mov_rm16_r16, AX),
            4 => (Mov_rm32_r32, EAX),
            _ => (Mov_rm64_r64, RAX),
        };
        self.code.add(Instruction::with2(code, to, from));
    }
}
