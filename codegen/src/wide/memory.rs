//! Loads and stores of vectors, whole or in part.

use super::{Condition, Source, WideEmitter, encodings::*, masks::masked, vector::low_part};
use aotc_ir::{
    DType,
    loops::{Address, Value},
};
use iced_x86::{Code, Code::*, Instruction, MemoryOperand, Register, Register::*};

/// The instructions that load and store the first so many lanes of a register.
struct Moves {
    lanes: i32,
    /// The first register of that width.
    registers: Register,
    load: Code,
    store: Code,
}

const AVX2_MOVES: [Moves; 2] = [
    Moves { lanes: 4, registers: XMM0, load: VEX_Vmovups_xmm_xmmm128, store: VEX_Vmovups_xmmm128_xmm },
    Moves { lanes: 8, registers: YMM0, load: VEX_Vmovups_ymm_ymmm256, store: VEX_Vmovups_ymmm256_ymm },
];

const AVX512_MOVES: [Moves; 3] = [
    Moves { lanes: 4, registers: XMM0, load: EVEX_Vmovups_xmm_k1z_xmmm128, store: EVEX_Vmovups_xmmm128_k1z_xmm },
    Moves { lanes: 8, registers: YMM0, load: EVEX_Vmovups_ymm_k1z_ymmm256, store: EVEX_Vmovups_ymmm256_k1z_ymm },
    Moves { lanes: 16, registers: ZMM0, load: EVEX_Vmovups_zmm_k1z_zmmm512, store: EVEX_Vmovups_zmmm512_k1z_zmm },
];

impl Moves {
    fn part_of(&self, register: Register) -> Register {
        self.registers + register.number() as u32
    }
}

impl WideEmitter<'_> {
    pub(super) fn load(&mut self, result: Value, address: Address, encoding: Encoding) {
        let from = self.memory(address);
        let to = self.output(result, &[]);
        self.op2(self.code_of(encoding), to, Source::Memory(from));
    }

    pub(super) fn load_first(&mut self, result: Value, address: Address, count: Value) {
        let (moves, is_exact) = self.narrowest_moves(count);
        let mask = (!is_exact).then(|| self.first_lanes(count));
        let from = self.memory(address);
        let to = self.output(result, &[]);
        let load = Instruction::with2(moves.load, moves.part_of(to), from);
        self.code.add(match mask {
            Some(mask) if self.is_avx512() => masked(load, mask, true),
            Some(mask) => Instruction::with3(VEX_Vmaskmovps_ymm_ymm_m256, to, mask, from),
            Option::None => load,
        });
    }

    /// The narrowest that reach `count` lanes, and whether they reach no more. Masked lanes still cost their cache line.
    fn narrowest_moves(&self, count: Value) -> (&'static Moves, bool) {
        let all = self.pick(&AVX2_MOVES[..], &AVX512_MOVES[..]);
        let count = self.immediate(count);
        let narrowest = count.and_then(|count| all.iter().find(|moves| moves.lanes >= count));
        let moves = narrowest.unwrap_or(&all[all.len() - 1]);
        (moves, count == Some(moves.lanes))
    }

    /// A register with the first `count` lanes as a mask.
    fn first_lanes(&mut self, count: Value) -> Register {
        if let Some(count) = self.immediate(count) {
            if self.is_avx512() {
                return self.constant_mask(!u16::MAX.unbounded_shl(count as u32));
            }
            let mask = self.temporary();
            let constant = self.lanes_of(|lane| if lane < count as u32 { u32::MAX } else { 0 });
            self.op2(VEX_Vmovups_ymm_ymmm256, mask, Source::Memory(constant));
            return mask;
        }
        self.fetch(RDX, count);
        if self.is_avx512() {
            return self.counted_mask();
        }
        let mask = self.temporary();
        let ones_then_zeros = self.code.constant([[0xff; 32], [0; 32]].as_flattened());
        self.code.add(Instruction::with2(Lea_r64_m, RAX, ones_then_zeros));
        self.code.add(Instruction::with1(Neg_rm64, RDX));
        let window = MemoryOperand::with_base_index_scale_displ_size(RAX, RDX, 4, 32, 1);
        self.op2(VEX_Vmovups_ymm_ymmm256, mask, Source::Memory(window));
        mask
    }

    pub(super) fn store_vector(&mut self, dtype: DType, address: Address, value: Value) {
        let held = self.function.type_of(value).dtype();
        if held == DType::F32 && dtype.is_narrow_float() {
            return self.store_rounded(dtype, address, value);
        }
        let from = self.input(value);
        let to = self.memory(address);
        let code = self.code_of(if dtype.bytes() == held.bytes() { STORE } else { conversion(held, dtype) });
        if code != INVALID {
            return self.code.add(Instruction::with2(code, to, from));
        }
        // Each half gathers its own low bytes, and is stored by itself.
        let width = dtype.bytes() as u32;
        let packed = self.temporary();
        let order = Vec::from_iter((0..32).map(|byte| (byte % 16 / width * 4 + byte % width) as u8));
        let order = self.code.constant(&order);
        let store = if width == 1 { VEX_Vmovd_rm32_xmm } else { VEX_Vmovq_xmmm64_xmm };
        let upper = self.memory(Address { offset: address.offset + 4 * width as i32, ..address });
        self.op3(VEX_Vpshufb_ymm_ymm_ymmm256, packed, from, Source::Memory(order));
        self.code.add(Instruction::with2(store, to, low_part(packed)));
        self.code.add(Instruction::with3(VEX_Vextracti128_xmmm128_ymm_imm8, low_part(packed), packed, 1));
        self.code.add(Instruction::with2(store, upper, low_part(packed)));
    }

    pub(super) fn store_first(&mut self, address: Address, value: Value, count: Value) {
        let from = self.input(value);
        let (moves, is_exact) = self.narrowest_moves(count);
        if !is_exact && !self.is_avx512() {
            return self.store_in_pieces(address, from, count);
        }
        let mask = (!is_exact).then(|| self.first_lanes(count));
        let to = self.memory(address);
        let store = Instruction::with2(moves.store, to, moves.part_of(from));
        self.code.add(match mask {
            Some(mask) => masked(store, mask, false),
            Option::None => store,
        });
    }

    /// One store for each bit of `count`. AVX2's masked store takes AMD's cores some forty operations.
    fn store_in_pieces(&mut self, address: Address, from: Register, count: Value) {
        let rest = self.temporary();
        self.op2(VEX_Vmovups_ymm_ymmm256, rest, Source::Register(from));
        self.fetch(RDX, count);
        let start = self.memory(address);
        self.code.add(Instruction::with2(Lea_r64_m, RAX, start));
        let low = low_part(rest);
        let pieces = [
            (8, VEX_Vmovups_ymmm256_ymm),
            (4, VEX_Vmovups_xmmm128_xmm),
            (2, VEX_Vmovq_xmmm64_xmm),
            (1, VEX_Vmovd_rm32_xmm),
        ];
        for (lanes, store) in pieces {
            self.code.add(Instruction::with2(Test_rm64_imm32, RDX, lanes));
            let skip = self.code.jump(Some(Condition::Equal));
            let piece = if lanes == 8 { rest } else { low };
            self.code.add(Instruction::with2(store, MemoryOperand::with_base(RAX), piece));
            match lanes {
                4 => self.code.add(Instruction::with3(VEX_Vextracti128_xmmm128_ymm_imm8, low, rest, 1)),
                2 => self.code.add(Instruction::with3(VEX_Vpermilps_ymm_ymmm256_imm8, rest, rest, 0b10)),
                _ => {}
            }
            self.code.add(Instruction::with2(Add_rm64_imm32, RAX, 4 * lanes));
            self.code.land(skip);
        }
    }
}
