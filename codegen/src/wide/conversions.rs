//! Conversions between vectors. Of two widths, the narrower elements lie side by side in the first half of a vector.

use super::{Source, WideEmitter, encodings::*, vector::low_part};
use aotc_ir::{
    DType,
    loops::{Address, Type, Value},
};
use iced_x86::{Code::*, Instruction};

const TO_NEAREST: u32 = 0;

impl WideEmitter<'_> {
    pub(super) fn convert(&mut self, result: Value, a: Value) {
        let from = self.function.type_of(a).dtype();
        let to = self.function.type_of(result).dtype();
        match (from, to) {
            (DType::I64, _) => self.splat_integer(result, to, a),
            (DType::I32, DType::F32) => self.unary(result, conversion(from, to), a),
            (DType::F32, DType::I32) => self.truncate(result, a),
            _ if from.bytes() > to.bytes() => self.narrow(result, from, to, a),
            _ => {
                let narrow = self.input(a);
                let wide = self.output(result, &[a]);
                self.op2(self.code_of(conversion(from, to)), wide, Source::Register(self.lower_half(narrow)));
            }
        }
    }

    fn splat_integer(&mut self, result: Value, dtype: DType, a: Value) {
        let from = self.input(a);
        let to = self.output(result, &[]);
        self.op3(self.code_of(XOR), to, to, Source::Register(to));
        self.op3(self.code_of(conversion(DType::I64, dtype)), low_part(to), low_part(to), Source::Register(from));
        let broadcast = if dtype == DType::F64 { BROADCAST_DOUBLE } else { BROADCAST };
        self.op2(self.code_of(broadcast), to, Source::Register(low_part(to)));
    }

    /// The instruction gives the least integer for everything out of range.
    fn truncate(&mut self, result: Value, a: Value) {
        let from = self.input(a);
        let mask = self.temporary();
        let to = self.output(result, &[]);
        let limit = Source::Memory(self.lanes_of(|_| (i32::MAX as f32).to_bits()));
        self.op2(self.code_of(conversion(DType::F32, DType::I32)), to, Source::Register(from));
        for (other, predicate, fix) in [(limit, AT_LEAST, XOR), (Source::Register(from), ORDERED, AND)] {
            self.compare_into(mask, Type::FLOATS, from, other, predicate);
            self.op3(self.code_of(fix), to, to, Source::Register(mask));
        }
    }

    fn narrow(&mut self, result: Value, from: DType, to: DType, a: Value) {
        let wide = self.input(a);
        let narrow = self.output(result, &[a]);
        let code = self.code_of(conversion(from, to));
        if to == DType::F16 {
            self.code.add(Instruction::with3(code, self.lower_half(narrow), wide, TO_NEAREST));
        } else if code != INVALID {
            self.op2(code, self.lower_half(narrow), Source::Register(wide));
        } else {
            // Each 128 bits gather their own low words, and then the two gatherings are joined.
            let order: Vec<u8> = (0..32).map(|byte| byte % 8 / 2 * 4 + byte % 2).collect();
            let order = self.code.constant(&order);
            self.op3(VEX_Vpshufb_ymm_ymm_ymmm256, narrow, wide, Source::Memory(order));
            self.code.add(Instruction::with3(VEX_Vpermq_ymm_ymmm256_imm8, narrow, narrow, 0b10_00));
        }
    }

    pub(super) fn store_rounded(&mut self, dtype: DType, address: Address, value: Value) {
        let from = self.input(value);
        let code = self.code_of(conversion(DType::F32, dtype));
        if dtype == DType::F16 {
            let to = self.memory(address);
            return self.code.add(Instruction::with3(code, to, from, TO_NEAREST));
        }
        let packed = self.temporary();
        let packed = self.lower_half(packed);
        let to = self.memory(address);
        self.op2(code, packed, Source::Register(from));
        self.code.add(Instruction::with2(EVEX_Vmovups_ymmm256_k1z_ymm, to, packed));
    }
}
