//! Multiply-adds, and the dot instructions for narrow numbers.

use super::{
    Source, WideEmitter,
    encodings::{Encoding, arithmetic},
};
use crate::encoding_of;
use aotc_ir::{
    Binary, Dot,
    loops::{Type, Value},
};
use iced_x86::Code::*;

const PMADDWD: Encoding = (VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512);

/// The encoding of each [`Dot`], by its name.
const DOTS: &[(&str, Encoding)] = &[
    ("pmaddwd", PMADDWD),
    ("vpmaddubsw", (VEX_Vpmaddubsw_ymm_ymm_ymmm256, EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512)),
    ("vpdpbusd", (VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32)),
    ("vpdpwssd", (VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32)),
    ("vdpbf16ps", (INVALID, EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32)),
];

impl WideEmitter<'_> {
    /// Overwrites whichever operand dies, and by preference the addend, so that a sum stays in its register.
    pub(super) fn mul_add(&mut self, result: Value, encoding: [Encoding; 3], a: Value, b: Value, c: Value) {
        let is_free = |value: Value| self.dies_here(value) && self.is_in_register(value);
        let (a, b) = if is_free(b) || !self.is_in_register(a) { (b, a) } else { (a, b) };
        let (encoding, overwritten, second, third) = match (is_free(c) || !is_free(a), self.is_in_register(b)) {
            (true, _) => (encoding[0], c, a, b),
            (false, true) => (encoding[1], a, b, c),
            (false, false) => (encoding[2], a, c, b),
        };
        let (second, third) = self.operands(second, third);
        let to = self.output_from(result, overwritten);
        self.op3(self.code_of(encoding), to, second, third);
    }

    pub(super) fn dot(&mut self, result: Value, dot: Dot, a: Value, b: Value, sum: Value) {
        let encoding = *encoding_of(dot, DOTS);
        let (first, second) = self.operands(a, b);
        if dot.is_fused {
            let to = self.output_from(result, sum);
            return self.op3(self.code_of(encoding), to, first, second);
        }
        let products = self.temporary();
        let to = self.output_from(result, sum);
        self.op3(self.code_of(encoding), products, first, second);
        // Such an instruction adds only pairs.
        if dot.k > 2 {
            let ones = Source::Memory(self.lanes_of(|_| 0x0001_0001));
            self.op3(self.code_of(PMADDWD), products, products, ones);
        }
        self.op3(self.code_of(arithmetic(Binary::Add, Type::INTS)), to, to, Source::Register(products));
    }
}
