//! Arithmetic on vectors, and the choice of code for each operation.
//!
//! Masks are vectors in both instruction sets.

use super::{Source, WideEmitter, encodings::*, masks::masked, with_three};
use aotc_ir::{
    Binary, Unary,
    loops::{Op, Type, Value},
    scalar::to_f64,
};
use iced_x86::{Code, Code::*, Instruction, MemoryOperand, Register, Register::*};

/// The 128-bit register inside a wider one.
pub fn low_part(register: Register) -> Register {
    XMM0 + register.number() as u32
}

/// Integers are loaded as `f32` are.
fn floats(kind: Type) -> FloatEncodings {
    if kind == Type::DOUBLES { DOUBLES } else { SINGLES }
}

impl WideEmitter<'_> {
    pub(super) fn code_of(&self, (avx2, avx512): Encoding) -> Code {
        self.pick(avx2, avx512)
    }

    /// The register that is the first half of a vector's.
    pub(super) fn lower_half(&self, register: Register) -> Register {
        self.pick(XMM0, YMM0) + register.number() as u32
    }

    /// A constant vector in memory.
    pub(super) fn lanes_of(&mut self, lane: impl Fn(u32) -> u32) -> MemoryOperand {
        self.code.constant(&(0..self.function.lanes as u32).flat_map(|at| lane(at).to_le_bytes()).collect::<Vec<u8>>())
    }

    /// Likewise, of an [`Op::Const`].
    pub(super) fn constant(&mut self, kind: Type, bits: u64) -> MemoryOperand {
        self.lanes_of(|word| kind.constant_word(bits, word))
    }

    pub(super) fn with_immediate(&mut self, code: Code, to: Register, a: Register, b: Source, immediate: u32) {
        self.code.add(match b {
            Source::Register(b) => Instruction::with4(code, to, a, b, immediate),
            Source::Memory(b) => Instruction::with4(code, to, a, b, immediate),
        });
    }

    pub(super) fn unary(&mut self, result: Value, encoding: Encoding, a: Value) {
        let from = self.source(a);
        let to = self.output(result, &[a]);
        self.op2(self.code_of(encoding), to, from);
    }

    pub(super) fn unary_with_immediate(&mut self, result: Value, encoding: Encoding, a: Value, immediate: u32) {
        let from = self.input(a);
        let to = self.output(result, &[a]);
        self.code.add(Instruction::with3(self.code_of(encoding), to, from, immediate));
    }

    fn unary_with_constant(&mut self, result: Value, encoding: Encoding, a: Value, bits: u64) {
        let from = self.input(a);
        let to = self.output(result, &[a]);
        let constant = self.constant(self.function.type_of(a), bits);
        self.op3(self.code_of(encoding), to, from, Source::Memory(constant));
    }

    fn shift_lanes(&mut self, result: Value, [by_immediate, by_register]: [Encoding; 2], a: Value, amount: Value) {
        if let Some(amount) = self.immediate(amount) {
            return self.unary_with_immediate(result, by_immediate, a, amount as u32 & 63);
        }
        let from = self.input(a);
        let amount = self.input(amount).full_register32();
        let count = low_part(self.temporary());
        self.code.add(Instruction::with2(self.pick(VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32), count, amount));
        let to = self.output(result, &[a]);
        self.op3(self.code_of(by_register), to, from, Source::Register(count));
    }

    /// `a` in a register and `b` anywhere.
    pub(super) fn operands(&mut self, a: Value, b: Value) -> (Register, Source) {
        let second = self.source(b);
        (self.input(a), second)
    }

    pub(super) fn binary(&mut self, result: Value, encoding: Encoding, a: Value, b: Value, commutes: bool) {
        let (first, second) =
            if commutes && !self.is_in_register(a) { self.operands(b, a) } else { self.operands(a, b) };
        let to = self.output(result, &[a, b]);
        self.op3(self.code_of(encoding), to, first, second);
    }

    pub(super) fn compare_into(&mut self, to: Register, kind: Type, a: Register, b: Source, predicate: u32) {
        if !self.is_avx512() {
            return self.with_immediate(floats(kind).compare.0, to, a, b, predicate);
        }
        let code = if kind == Type::INTS { EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8 } else { floats(kind).compare.1 };
        self.with_immediate(code, K1, a, b, predicate);
        let spread = if kind == Type::DOUBLES { EVEX_Vpmovm2q_zmm_kr } else { EVEX_Vpmovm2d_zmm_kr };
        self.op2(spread, to, Source::Register(K1));
    }

    fn comparison(&mut self, result: Value, op: Binary, a: Value, b: Value) {
        const GREATER: Encoding = (VEX_Vpcmpgtd_ymm_ymm_ymmm256, INVALID);
        match (op, self.function.type_of(a)) {
            (_, kind) if kind != Type::INTS || self.is_avx512() => {
                let predicate = match op {
                    Binary::Eq => EQUAL,
                    Binary::Lt => LESS,
                    _ => LESS_OR_EQUAL,
                };
                let (first, second) = self.operands(a, b);
                let to = self.output(result, &[a, b]);
                self.compare_into(to, kind, first, second, predicate);
            }
            (Binary::Eq, _) => self.binary(result, (VEX_Vpcmpeqd_ymm_ymm_ymmm256, INVALID), a, b, true),
            (Binary::Lt, _) => self.binary(result, GREATER, b, a, false),
            _ => {
                self.binary(result, GREATER, a, b, false);
                let to = self.input(result);
                let ones = self.lanes_of(|_| u32::MAX);
                self.op3(XOR.0, to, to, Source::Memory(ones));
            }
        }
    }

    /// The instructions give their second operand if either is NaN, which is right when the first is a number.
    fn extreme(&mut self, result: Value, op: Binary, a: Value, b: Value) {
        let kind = self.function.type_of(result);
        let encoding = arithmetic(op, kind);
        for (number, other) in [(a, b), (b, a)] {
            if matches!(self.definition(number), Some(Op::Const(bits)) if !to_f64(kind.dtype(), bits).is_nan()) {
                return self.binary(result, encoding, number, other, false);
            }
        }
        let (first, second) = self.operands(a, b);
        if self.is_avx512() && kind == Type::FLOATS {
            // Lanes in which the first is NaN keep it.
            self.with_immediate(SINGLES.compare.1, K1, first, Source::Register(first), ORDERED);
            let to = self.output_from(result, a);
            return self.code.add(masked(with_three(encoding.1, to, first, second), K1, false));
        }
        let nan = self.temporary();
        self.compare_into(nan, kind, first, second, UNORDERED);
        let to = self.output(result, &[a, b]);
        self.op3(self.code_of(encoding), to, first, second);
        self.op3(self.code_of(OR), to, to, Source::Register(nan));
    }

    pub(super) fn vector(&mut self, result: Value, op: Op) {
        let kind = self.function.type_of(result);
        let sign = 1 << (kind.dtype().bits() - 1);
        match op {
            Op::Bitcast(a) => _ = self.output_from(result, a),
            Op::Convert(a) | Op::Widen(a, 0) => self.convert(result, a),
            Op::Unary(Unary::Neg, a) => self.unary_with_constant(result, XOR, a, sign),
            Op::Unary(Unary::Abs, a) => self.unary_with_constant(result, AND, a, !sign),
            Op::Unary(Unary::Sqrt, a) => self.unary(result, floats(kind).sqrt, a),
            Op::Unary(Unary::Round, a) => self.unary_with_immediate(result, floats(kind).round, a, 8),
            Op::Unary(Unary::Floor, a) => self.unary_with_immediate(result, floats(kind).round, a, 9),
            Op::Unary(Unary::Ceil, a) => self.unary_with_immediate(result, floats(kind).round, a, 10),
            Op::Binary(op, a, b) if op.is_comparison() => self.comparison(result, op, a, b),
            Op::Binary(op @ (Binary::Min | Binary::Max), a, b) if kind != Type::INTS => self.extreme(result, op, a, b),
            Op::Binary(Binary::Shl, a, b) => self.shift_lanes(result, SHIFT_LEFT, a, b),
            Op::Binary(Binary::Shr, a, b) => self.shift_lanes(result, SHIFT_SIGNED, a, b),
            Op::Unsigned(Binary::Shr, a, b) => self.shift_lanes(result, SHIFT_UNSIGNED, a, b),
            Op::Binary(op, a, b) => self.binary(result, arithmetic(op, kind), a, b, op.commutes()),
            Op::MulAdd(a, b, c) => self.mul_add(result, floats(kind).mul_add, a, b, c),
            Op::Dot(dot, a, b, sum) => self.dot(result, dot, a, b, sum),
            Op::Select(mask, then, otherwise) if self.is_avx512() => {
                // The truth table of "first ? second : third".
                let (then, otherwise) = self.operands(then, otherwise);
                let to = self.output_from(result, mask);
                self.with_immediate(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, to, then, otherwise, 0xca);
            }
            Op::Select(..) => {
                let [mask, then, otherwise] = [0, 1, 2].map(|position| self.input(op.operands()[position]));
                let to = self.output(result, &op.operands());
                self.code.add(Instruction::with4(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, to, otherwise, then, mask));
            }
            Op::Splat(a) => {
                let from = self.input(a).full_register32();
                let to = self.output(result, &[]);
                if self.is_avx512() {
                    return self.op2(EVEX_Vpbroadcastd_zmm_k1z_r32, to, Source::Register(from));
                }
                self.op2(VEX_Vmovd_xmm_rm32, low_part(to), Source::Register(from));
                self.op2(BROADCAST.0, to, Source::Register(low_part(to)));
            }
            Op::Blend(..) | Op::SwapLanes(..) | Op::Permute(..) => self.shuffle(result, op),
            Op::Load(dtype, address) if dtype.bytes() == kind.dtype().bytes() => self.load(result, address, MOVE),
            Op::Load(dtype, address) => self.load(result, address, conversion(dtype, kind.dtype())),
            Op::LoadSplat(address) => self.load(result, address, floats(kind).load_splat),
            Op::LoadFirst(address, count) => self.load_first(result, address, count),
            _ => unreachable!("a wide function has no vector {op:?}"),
        }
    }
}
