//! Operations that move whole lanes.

use super::{
    Source, WideEmitter,
    encodings::{Encoding, MOVE},
    masks::masked,
};
use aotc_ir::loops::{Op, Value};
use iced_x86::{Code::*, Instruction};

const PERMUTE_IN_128: Encoding = (VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8);
const SHUFFLE_128: Encoding = (VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8);
const PERMUTE: Encoding = (VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32);
/// Immediates that take four parts in another order.
const SWAP_NEIGHBOURS: u32 = 0b10_11_00_01;
const SWAP_HALVES: u32 = 0b01_00_11_10;

impl WideEmitter<'_> {
    pub(super) fn shuffle(&mut self, result: Value, op: Op) {
        match op {
            Op::Blend(a, b, lanes) if self.is_avx512() => {
                let first = self.input(a);
                let second = self.input(b);
                let to = self.output(result, &[a, b]);
                let mask = self.constant_mask(lanes);
                let blend = Instruction::with3(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, to, first, second);
                self.code.add(masked(blend, mask, false));
            }
            Op::Blend(a, b, lanes) => {
                let (first, second) = self.operands(a, b);
                let to = self.output(result, &[a, b]);
                self.with_immediate(VEX_Vblendps_ymm_ymm_ymmm256_imm8, to, first, second, lanes.into());
            }
            Op::SwapLanes(a, 1) => self.unary_with_immediate(result, PERMUTE_IN_128, a, SWAP_NEIGHBOURS),
            Op::SwapLanes(a, 2) => self.unary_with_immediate(result, PERMUTE_IN_128, a, SWAP_HALVES),
            Op::SwapLanes(a, distance) => {
                let from = self.input(a);
                let to = self.output(result, &[a]);
                let order = self.pick(1, if distance == 4 { SWAP_NEIGHBOURS } else { SWAP_HALVES });
                self.with_immediate(self.code_of(SHUFFLE_128), to, from, Source::Register(from), order);
            }
            Op::Permute(a, order) => {
                let from = self.source(a);
                let sources = self.temporary();
                let constant = self.lanes_of(|lane| order.source(lane as usize) as u32);
                self.op2(self.code_of(MOVE), sources, Source::Memory(constant));
                let to = self.output(result, &[a]);
                self.op3(self.code_of(PERMUTE), to, sources, from);
            }
            _ => unreachable!("{op:?} is no shuffle"),
        }
    }
}
