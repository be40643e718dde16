//! The instructions for each operation of the loop IR.

use super::{function::Translator, threads};
use crate::encoding_of;
use aotc_ir::{
    Binary, DType, Unary,
    loops::{Op, Type, Value},
};
use wasm_encoder::{
    Ieee32, Ieee64, Instruction as I,
    ValType::{self, I32, I64, V128},
};

/// The encoding of each [`Dot`](aotc_ir::Dot), by its name.
const DOTS: &[(&str, I)] = &[("pmaddwd", I::I32x4DotI16x8S)];

/// Byte `i` of the result is byte `source(i)` of the first operand followed by the second.
pub fn shuffle_bytes(source: impl Fn(u8) -> u8) -> I<'static> {
    I::I8x16Shuffle(std::array::from_fn(|byte| source(byte as u8)))
}

fn shuffle(source: impl Fn(u8) -> u8) -> I<'static> {
    shuffle_bytes(|byte| source(byte / 4) * 4 + byte % 4)
}

fn vector(word: impl Fn(u32) -> u32) -> I<'static> {
    I::V128Const((0..4).rev().fold(0, |bits, position| bits << 32 | i128::from(word(position))))
}

fn by_float_type(kind: Type, [single, double, vector, doubles]: [I<'static>; 4]) -> I<'static> {
    match kind {
        Type::F32 => single,
        Type::F64 => double,
        Type::DOUBLES => doubles,
        _ => vector,
    }
}

fn unary(op: Unary) -> [I<'static>; 4] {
    match op {
        Unary::Neg => [I::F32Neg, I::F64Neg, I::F32x4Neg, I::F64x2Neg],
        Unary::Abs => [I::F32Abs, I::F64Abs, I::F32x4Abs, I::F64x2Abs],
        Unary::Sqrt => [I::F32Sqrt, I::F64Sqrt, I::F32x4Sqrt, I::F64x2Sqrt],
        Unary::Floor => [I::F32Floor, I::F64Floor, I::F32x4Floor, I::F64x2Floor],
        Unary::Ceil => [I::F32Ceil, I::F64Ceil, I::F32x4Ceil, I::F64x2Ceil],
        Unary::Round => [I::F32Nearest, I::F64Nearest, I::F32x4Nearest, I::F64x2Nearest],
        _ => unreachable!("{op:?} is a call or a polynomial"),
    }
}

fn float_binary(op: Binary) -> [I<'static>; 4] {
    match op {
        Binary::Add => [I::F32Add, I::F64Add, I::F32x4Add, I::F64x2Add],
        Binary::Sub => [I::F32Sub, I::F64Sub, I::F32x4Sub, I::F64x2Sub],
        Binary::Mul => [I::F32Mul, I::F64Mul, I::F32x4Mul, I::F64x2Mul],
        Binary::Div => [I::F32Div, I::F64Div, I::F32x4Div, I::F64x2Div],
        Binary::Min => [I::F32Min, I::F64Min, I::F32x4PMin, I::F64x2Min],
        Binary::Max => [I::F32Max, I::F64Max, I::F32x4PMax, I::F64x2Max],
        Binary::Eq => [I::F32Eq, I::F64Eq, I::F32x4Eq, I::F64x2Eq],
        Binary::Lt => [I::F32Lt, I::F64Lt, I::F32x4Lt, I::F64x2Lt],
        Binary::Le => [I::F32Le, I::F64Le, I::F32x4Le, I::F64x2Le],
        _ => unreachable!("floats have no {op:?}"),
    }
}

fn integer_binary(op: Binary, kind: ValType, is_signed: bool) -> I<'static> {
    let [narrow, wide, vector] = match (op, is_signed) {
        (Binary::Add, _) => [I::I32Add, I::I64Add, I::I32x4Add],
        (Binary::Sub, _) => [I::I32Sub, I::I64Sub, I::I32x4Sub],
        (Binary::Mul, _) => [I::I32Mul, I::I64Mul, I::I32x4Mul],
        (Binary::And, _) => [I::I32And, I::I64And, I::V128And],
        (Binary::Or, _) => [I::I32Or, I::I64Or, I::V128Or],
        (Binary::Xor, _) => [I::I32Xor, I::I64Xor, I::V128Xor],
        (Binary::Shl, _) => [I::I32Shl, I::I64Shl, I::I32x4Shl],
        (Binary::Shr, true) => [I::I32ShrS, I::I64ShrS, I::I32x4ShrS],
        (Binary::Shr, false) => [I::I32ShrU, I::I64ShrU, I::I32x4ShrU],
        (Binary::Eq, _) => [I::I32Eq, I::I64Eq, I::I32x4Eq],
        (Binary::Lt, true) => [I::I32LtS, I::I64LtS, I::I32x4LtS],
        (Binary::Lt, false) => [I::I32LtU, I::I64LtU, I::I32x4LtU],
        (Binary::Le, true) => [I::I32LeS, I::I64LeS, I::I32x4LeS],
        (Binary::Le, false) => [I::I32LeU, I::I64LeU, I::I32x4LeU],
        (Binary::Div, true) => return I::I64DivS,
        (Binary::Div, false) => return I::I64DivU,
        (Binary::Rem, true) => return I::I64RemS,
        (Binary::Rem, false) => return I::I64RemU,
        (Binary::Min, _) => return I::I32x4MinS,
        (Binary::Max, _) => return I::I32x4MaxS,
        (Binary::Pow, _) => unreachable!("integers have no Pow"),
    };
    match kind {
        I32 => narrow,
        I64 => wide,
        _ => vector,
    }
}

fn conversion(op: Op, from: Type, to: Type) -> &'static [I<'static>] {
    match (op, from, to) {
        (Op::Convert(_), Type::Int, Type::F32) => &[I::F32ConvertI64S],
        (Op::Convert(_), Type::Int, Type::F64) => &[I::F64ConvertI64S],
        (Op::Convert(_), Type::Int, Type::FLOATS) => &[I::F32ConvertI64S, I::F32x4Splat],
        (Op::Convert(_), Type::F32, Type::Int) => &[I::I64TruncSatF32S],
        (Op::Convert(_), Type::F64, Type::Int) => &[I::I64TruncSatF64S],
        (Op::Convert(_), Type::FLOATS, Type::Int) => &[I::F32x4ExtractLane(0), I::I64TruncSatF32S],
        (Op::Convert(_), Type::F32, Type::F64) => &[I::F64PromoteF32],
        (Op::Convert(_), Type::F64, Type::F32) => &[I::F32DemoteF64],
        (Op::Convert(_), Type::INTS, Type::FLOATS) => &[I::F32x4ConvertI32x4S],
        (Op::Convert(_), Type::FLOATS, Type::INTS) => &[I::I32x4TruncSatF32x4S],
        (Op::Convert(_), Type::Int, Type::DOUBLES) => &[I::F64ConvertI64S, I::F64x2Splat],
        (Op::Convert(_), Type::INTS, Type::DOUBLES) => &[I::F64x2ConvertLowI32x4S],
        (Op::Convert(_), Type::FLOATS, Type::DOUBLES) => &[I::F64x2PromoteLowF32x4],
        (Op::Convert(_), Type::DOUBLES, Type::FLOATS) => &[I::F32x4DemoteF64x2Zero],
        (Op::ConvertUnsigned(_), Type::Int, Type::F32) => &[I::F32ConvertI64U],
        (Op::ConvertUnsigned(_), Type::Int, Type::F64) => &[I::F64ConvertI64U],
        (Op::ConvertUnsigned(_), Type::F32, Type::Int) => &[I::I64TruncSatF32U],
        (Op::ConvertUnsigned(_), Type::F64, Type::Int) => &[I::I64TruncSatF64U],
        (Op::Bitcast(_), Type::Int, Type::F32) => &[I::I32WrapI64, I::F32ReinterpretI32],
        (Op::Bitcast(_), Type::Int, Type::F64) => &[I::F64ReinterpretI64],
        (Op::Bitcast(_), Type::F32, Type::Int) => &[I::I32ReinterpretF32, I::I64ExtendI32U],
        (Op::Bitcast(_), Type::F64, Type::Int) => &[I::I64ReinterpretF64],
        (Op::Bitcast(_), ..) if from == to || from.is_vector() && to.is_vector() => &[],
        (Op::FirstLane(_), ..) => &[I::I32x4ExtractLane(0), I::I64ExtendI32S],
        _ => unreachable!("{op:?} does not turn {from:?} into {to:?}"),
    }
}

impl Translator<'_> {
    /// An `Int` that is known, and so is written at each use. The addresses of symbols are.
    pub fn integer_constant(&self, value: Value) -> Option<i64> {
        let bits = match self.definitions[value]? {
            Op::Const(bits) if self.source.type_of(value) == Type::Int => bits,
            Op::Frame(offset) if !self.symbols.is_shared => self.symbols.frames + self.frame + u64::from(offset),
            Op::Data(offset) => self.symbols.data + u64::from(offset),
            Op::Weights => self.symbols.weights,
            Op::Function(id) => id.0.into(),
            _ => return None,
        };
        Some(bits as i64)
    }

    /// Whether the operation's instructions push an operand more than once.
    pub fn repeats_operands(&self, op: Op) -> bool {
        match op {
            Op::Binary(Binary::Min | Binary::Max, _, b) => !self.is_number(b),
            _ => matches!(op, Op::SplatLane(..) | Op::SwapLanes(..) | Op::Permute(..)),
        }
    }

    /// Whether the value is a constant vector other than NaN.
    fn is_number(&self, value: Value) -> bool {
        self.source.type_of(value) == Type::FLOATS
            && matches!(self.definitions[value], Some(Op::Const(bits)) if !f32::from_bits(bits as u32).is_nan())
    }

    /// Pushes the result of `op`, and gives the type that it has on the stack.
    pub fn operation(&mut self, result: Value, op: Op) -> ValType {
        let kind = self.source.type_of(result);
        let held = self.held_as(result);
        match op {
            Op::Const(bits) if kind == Type::F32 => self.emit([I::F32Const(Ieee32::new(bits as u32))]),
            Op::Const(bits) if kind == Type::F64 => self.emit([I::F64Const(Ieee64::new(bits))]),
            Op::Const(bits) => self.emit([vector(|word| kind.constant_word(bits, word))]),
            Op::Iota => self.emit([vector(|lane| lane)]),
            Op::Unary(op, a) => self.apply(&[a], by_float_type(kind, unary(op))),
            Op::Binary(op, a, b) => return self.binary(result, op, [a, b], true),
            Op::Unsigned(op, a, b) => return self.binary(result, op, [a, b], false),
            Op::MulAdd(a, b, c) if kind == Type::DOUBLES => self.apply(&[a, b, c], I::F64x2RelaxedMadd),
            Op::MulAdd(a, b, c) if kind.is_vector() => self.apply(&[a, b, c], I::F32x4RelaxedMadd),
            // No scalar instruction fuses them.
            Op::MulAdd(a, b, c) => {
                self.apply(&[a, b], by_float_type(kind, float_binary(Binary::Mul)));
                self.apply(&[c], by_float_type(kind, float_binary(Binary::Add)));
            }
            Op::Dot(dot, a, b, sum) if dot.is_fused => self.apply(&[a, b, sum], encoding_of(dot, DOTS).clone()),
            Op::Dot(dot, a, b, sum) => {
                self.apply(&[a, b], encoding_of(dot, DOTS).clone());
                self.apply(&[sum], I::I32x4Add);
            }
            Op::Select(mask, a, b) if kind.is_vector() => self.apply(&[a, b, mask], I::V128Bitselect),
            Op::Select(condition, a, b) => {
                [a, b].into_iter().for_each(|arm| self.push_as(arm, held));
                self.push_condition(condition);
                self.emit([I::Select]);
            }
            Op::Convert(a) | Op::ConvertUnsigned(a) | Op::Bitcast(a) | Op::FirstLane(a) => {
                self.push(&[a]);
                self.emit(conversion(op, self.source.type_of(a), kind).iter().cloned());
                return if kind == Type::Int { I64 } else { held };
            }
            Op::Splat(a) => {
                self.push_as(a, I32);
                self.emit([I::I32x4Splat]);
            }
            Op::SplatLane(a, lane) => self.apply(&[a, a], shuffle(|_| lane)),
            Op::Blend(a, b, lanes) => self.apply(&[a, b], shuffle(|lane| lane + 4 * (lanes >> lane & 1) as u8)),
            Op::Narrow(a, b) => {
                let width = kind.dtype().bytes() as u8;
                self.apply(&[a, b], shuffle_bytes(|byte| byte / width * 2 * width + byte % width))
            }
            Op::Saturate(a, b) if kind.dtype() == DType::I8 => self.apply(&[a, b], I::I8x16NarrowI16x8S),
            Op::Saturate(a, b) => self.apply(&[a, b], I::I8x16NarrowI16x8U),
            Op::Zip(..) => unreachable!("this target has no dot by lane"),
            Op::SwapLanes(a, distance) => self.apply(&[a, a], shuffle(|lane| lane ^ distance)),
            Op::Permute(a, order) => self.apply(&[a, a], shuffle(|lane| order.source(lane.into()) as u8)),
            Op::Load(dtype, address) if kind == Type::Vector(dtype) => self.load_with(I::V128Load, address),
            Op::Load(_, address) if kind == Type::Vector(DType::I16) => self.load_with(I::V128Load8x8S, address),
            Op::Load(dtype, address) => self.load(dtype, address, held),
            Op::AddPairs(..) | Op::Widen(..) => unreachable!("this target has no float16"),
            Op::LoadSplat(address) if kind == Type::DOUBLES => self.load_with(I::V128Load64Splat, address),
            Op::LoadSplat(address) => self.load_with(I::V128Load32Splat, address),
            Op::Frame(offset) => {
                let offset = self.frame + u64::from(offset);
                self.emit([I::GlobalGet(threads::FRAMES_GLOBAL), I::I64Const(offset as i64), I::I64Add]);
                return I64;
            }
            Op::AtomicLoad(word) => return self.atomic(I::I64AtomicLoad, word, &[]),
            Op::AtomicAdd(word, amount) => return self.atomic(I::I64AtomicRmwAdd, word, &[amount]),
            Op::CompareSwap(word, expected, new) => return self.atomic(I::I64AtomicRmwCmpxchg, word, &[expected, new]),
            Op::Data(_) | Op::Weights | Op::Function(_) => unreachable!("a symbol is a constant"),
            Op::LoadFirst(..) => unreachable!("this target has no masks"),
        }
        held
    }

    fn apply(&mut self, operands: &[Value], instruction: I) {
        self.push(operands);
        self.emit([instruction]);
    }

    fn binary(&mut self, result: Value, op: Binary, [a, b]: [Value; 2], is_signed: bool) -> ValType {
        let kind = self.source.type_of(a);
        let is_extreme = matches!(op, Binary::Min | Binary::Max);
        let mut computed = self.held_as(result);
        match kind {
            Type::Int if is_extreme => {
                computed = I64;
                self.apply(&[a, b, a, b], if op == Binary::Min { I::I64LtS } else { I::I64GtS });
                self.emit([I::Select]);
            }
            Type::Int => {
                computed = if self.widths.computes_narrow(result, op, b) { I32 } else { I64 };
                [a, b].into_iter().for_each(|operand| self.push_as(operand, computed));
                self.emit([integer_binary(op, computed, is_signed)]);
            }
            Type::Vector(dtype) if dtype.is_integer() => {
                self.push(&[a]);
                self.push_as(b, if self.source.type_of(b) == Type::Int { I32 } else { V128 });
                self.emit([integer_binary(op, V128, is_signed)]);
            }
            Type::F32 | Type::F64 | Type::Vector(_) => {
                self.apply(&[a, b], by_float_type(kind, float_binary(op)));
                // `pmin` and `pmax` are one x86 instruction where `min` and `max` are eight, but
                // pass on only the first operand's NaN. A lane of all ones is NaN too.
                if kind == Type::FLOATS && is_extreme && !self.is_number(b) {
                    self.apply(&[b, b], I::F32x4Ne);
                    self.emit([I::V128Or]);
                }
            }
        }
        if op.is_comparison() && !kind.is_vector() { I32 } else { computed }
    }
}
