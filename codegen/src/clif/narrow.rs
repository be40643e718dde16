//! Vectors of narrow elements, and their dot instructions. On aarch64 most of these are stand-ins.

use super::{MEMORY, Translator};
use crate::{
    aarch64::stand_in::{self, Instruction, product},
    encoding_of,
};
use Encoding::{ByLane, FromZero, Patched, Selected};
use aotc_ir::{
    DType, Dot,
    loops::{self, Op},
};
use cranelift_codegen::ir::{self, InstBuilder, Value, types};

/// How a [`Dot`] is compiled. One with several entries takes the first that suits its operands.
enum Encoding {
    /// Cranelift selects it for the tree of [`Translator::signed_dot`].
    Selected,
    Patched(Instruction),
    /// Where one factor is a lane of a vector.
    ByLane(Instruction),
    /// Where the sum is 0. It takes only the factors.
    FromZero(Instruction),
}

const DOTS: &[(&str, &[Encoding])] = &[
    ("pmaddwd", &[Selected]),
    ("smull", &[Selected]),
    ("sdot", &[ByLane(product(0x4f80_e000, "sdot vD.4s, vN.16b, vM.4b[L]")), Selected]),
    ("smmla", &[Patched(product(0x4e80_a400, "smmla vD.4s, vN.16b, vM.16b"))]),
    ("bfdot", &[ByLane(product(0x4f40_f000, "bfdot vD.4s, vN.8h, vM.2h[L]")), Patched(BFDOT)]),
    ("bfmmla", &[Patched(product(0x6e40_ec00, "bfmmla vD.4s, vN.8h, vM.8h"))]),
    ("fmla.8h", &[FromZero(stand_in::FMUL_F16), Patched(product(0x4e40_0c00, "fmla vD.8h, vN.8h, vM.8h"))]),
];
const BFDOT: Instruction = product(0x6e40_fc00, "bfdot vD.4s, vN.8h, vM.8h");

impl Translator<'_> {
    /// `instruction`, whose stand-in takes vectors of bytes.
    pub(super) fn on_bytes(&mut self, instruction: Instruction, operands: &[Value], result: ir::Type) -> Value {
        let bytes: Vec<Value> = operands.iter().map(|&operand| self.cast(types::I8X16, operand)).collect();
        let value = self.patches.emit(&mut self.code, instruction, &bytes);
        self.cast(result, value)
    }

    pub(super) fn dot(&mut self, dot: Dot, [a, b, sum]: [loops::Value; 3], result: ir::Type) -> Value {
        let by_lane = [(b, a), (a, b)].into_iter().find_map(|(splat, other)| match self.definitions[splat] {
            Some(Op::SplatLane(lanes, lane)) => Some(([sum, other, lanes], lane)),
            _ => None,
        });
        let is_from_zero = self.definitions[sum] == Some(Op::Const(0));
        for encoding in *encoding_of(dot, DOTS) {
            let (instruction, operands) = match (encoding, by_lane) {
                (ByLane(instruction), Some((operands, lane))) => (instruction.for_lane(lane), self.all(&operands)),
                (FromZero(instruction), _) if is_from_zero => (*instruction, self.all(&[a, b])),
                (ByLane(_) | FromZero(_), _) => continue,
                (Patched(instruction), _) => (*instruction, self.all(&[sum, a, b])),
                (Selected, _) => return self.signed_dot(dot, [a, b], sum),
            };
            return self.on_bytes(instruction, &operands, result);
        }
        panic!("`{}` has no encoding for these operands", dot.name)
    }

    /// Cranelift has no such operation, but knows these trees as `pmaddwd` and `sdot`.
    fn signed_dot(&mut self, dot: Dot, factors: [loops::Value; 2], sum: loops::Value) -> Value {
        let [dtype, other] = dot.operands;
        assert!(dtype == other && dtype.is_signed_integer() && dot.m == 1, "Cranelift cannot select `{}`", dot.name);
        let sum = self.get(sum);
        let [a, b] = factors.map(|factor| {
            let factor = self.get(factor);
            let factor = self.cast(if dtype == DType::I8 { types::I8X16 } else { types::I16X8 }, factor);
            self.widened_halves(factor)
        });
        let [low, high] = [0, 1].map(|half| {
            let products = self.code.ins().imul(a[half], b[half]);
            if dtype == DType::I16 {
                return products;
            }
            let [low, high] = self.widened_halves(products);
            self.code.ins().iadd_pairwise(low, high)
        });
        let products = self.code.ins().iadd_pairwise(low, high);
        self.code.ins().iadd(products, sum)
    }

    fn widened_halves(&mut self, narrow: Value) -> [Value; 2] {
        [self.code.ins().swiden_low(narrow), self.code.ins().swiden_high(narrow)]
    }

    pub(super) fn narrow(&mut self, dtype: DType, a: Value, b: Value) -> Value {
        let width = dtype.bytes() as u8;
        self.shuffle_bytes(a, b, |byte| byte / width * 2 * width + byte % width)
    }

    /// Four narrow numbers, loaded straight into a vector register and widened there.
    pub(super) fn load_neon(&mut self, dtype: DType, pointer: Value, offset: i32, result: ir::Type) -> Value {
        let (bits, widen) = match dtype {
            DType::F16 => (types::F64, stand_in::FCVTL_LOADED),
            DType::I8 => (types::F32, stand_in::SXTL_I8),
            DType::I16 => (types::F64, stand_in::SXTL_I16),
            DType::U16 => (types::F64, stand_in::UXTL_U16),
            _ => (types::F32, stand_in::UXTL_U8),
        };
        let loaded = self.code.ins().load(bits, MEMORY, pointer, offset);
        let widened = self.patches.emit(&mut self.code, widen, &[loaded]);
        if dtype.bytes() == 2 {
            return self.cast(result, widened);
        }
        let halves = self.cast(types::I16X8, widened);
        self.code.ins().swiden_low(halves)
    }

    /// A vector that starts with the elements of `value`, as `dtype`.
    pub(super) fn packed(&mut self, dtype: DType, value: Value) -> Value {
        match dtype {
            DType::F16 => self.on_bytes(stand_in::FCVTN, &[value], types::I32X4),
            DType::Bf16 => self.on_bytes(stand_in::BFCVTN, &[value], types::I32X4),
            _ => {
                let halves = self.narrow(DType::U16, value, value);
                if dtype.bytes() == 1 { self.narrow(DType::U8, halves, halves) } else { halves }
            }
        }
    }
}
