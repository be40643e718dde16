//! Arithmetic of each element type, in the few types that the loop IR has.
//!
//! A narrow integer is held extended to the full `Int` or lane, and cut back after each operation.

use super::emitter::Emitter;
use crate::{
    Binary, DType,
    loops::{Op, Type, Value},
};

impl Emitter<'_> {
    fn constant_like(&mut self, like: Value, value: i64) -> Value {
        let kind = self.code.type_of(like);
        self.code.pure(kind, Op::Const(if kind == Type::Int { value as u64 } else { u64::from(value as u32) }))
    }

    /// Cuts an integer down to `dtype` and extends it again.
    pub fn wrap(&mut self, value: Value, dtype: DType) -> Value {
        let spare = i64::from(self.code.type_of(value).dtype().bits()) - i64::from(dtype.bits());
        if dtype.is_float() || dtype == DType::Bool || spare <= 0 {
            value
        } else if dtype.is_signed_integer() {
            let high = self.code.shl(value, spare);
            self.code.shr(high, spare)
        } else {
            let mask = self.constant_like(value, dtype.range().high as i64);
            self.code.binary(Binary::And, value, mask)
        }
    }

    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.machine.has_fma {
            return self.code.pure(self.code.type_of(a), Op::MulAdd(a, b, c));
        }
        let product = self.code.binary(Binary::Mul, a, b);
        self.code.binary(Binary::Add, c, product)
    }

    pub fn binary(&mut self, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
        let fills_register = dtype.bits() == self.code.type_of(a).dtype().bits();
        let is_unsigned = !dtype.is_float() && !dtype.is_signed_integer();
        match op {
            Binary::Pow => self.libm("pow", &[a, b]),
            Binary::Rem if dtype.is_float() => self.libm("fmod", &[a, b]),
            _ if dtype.is_float() => self.code.binary(op, a, b),
            Binary::Div | Binary::Rem => self.divide(op, dtype, a, b),
            Binary::Shr if is_unsigned => self.code.unsigned(op, a, b),
            // A true lane is −1, which is below a false one.
            Binary::Lt | Binary::Le if dtype == DType::Bool && self.code.type_of(a).is_vector() => {
                self.code.binary(op, b, a)
            }
            Binary::Add | Binary::Max if dtype == DType::Bool => self.code.binary(Binary::Or, a, b),
            Binary::Mul | Binary::Min if dtype == DType::Bool => self.code.binary(Binary::And, a, b),
            Binary::Sub if dtype == DType::Bool => self.code.binary(Binary::Xor, a, b),
            Binary::Lt | Binary::Le | Binary::Min | Binary::Max if is_unsigned && fills_register => {
                let sign = self.constant_like(a, 1 << (dtype.bits() - 1));
                let a = self.code.binary(Binary::Xor, a, sign);
                let b = self.code.binary(Binary::Xor, b, sign);
                let result = self.code.binary(op, a, b);
                if op.is_comparison() { result } else { self.code.binary(Binary::Xor, result, sign) }
            }
            Binary::Add | Binary::Sub | Binary::Mul | Binary::Shl => {
                let result = self.code.binary(op, a, b);
                self.wrap(result, dtype)
            }
            _ => self.code.binary(op, a, b),
        }
    }

    /// Keeps the two divisors that trap, 0 and −1, away from the instruction.
    fn divide(&mut self, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
        let code = &mut self.code;
        let by_zero = code.eq(b, 0);
        let negates = if dtype.is_signed_integer() { code.eq(b, -1) } else { code.int(0) };
        let would_trap = code.or(by_zero, negates);
        let divisor = code.select(would_trap, 1, b);
        let result =
            if dtype.is_signed_integer() { code.binary(op, a, divisor) } else { code.unsigned(op, a, divisor) };
        let negated = code.sub(0, result);
        let result = code.select(negates, negated, result);
        let result = code.select(by_zero, 0, result);
        self.wrap(result, dtype)
    }

    pub fn cast(&mut self, value: Value, from: DType, to: DType) -> Value {
        let kind = self.code.type_of(value);
        let value =
            if from == DType::Bool && kind == Type::Ints { self.code.unsigned(Binary::Shr, value, 31) } else { value };
        match (from.is_float(), to.is_float()) {
            (false, false) if from.range().lies_in(to.range()) => value,
            (false, false) => self.wrap(value, to),
            _ if from == DType::U64 || to == DType::U64 => {
                self.code.pure(self.uniform_type(to), Op::ConvertUnsigned(value))
            }
            (_, true) => self.code.pure(self.uniform_type(to), Op::Convert(value)),
            (true, false) => {
                let is_wide = matches!(to, DType::I64 | DType::U32);
                let mut whole = self
                    .code
                    .pure(if kind == Type::Floats && !is_wide { Type::Ints } else { Type::Int }, Op::Convert(value));
                if !is_wide && kind != Type::Floats {
                    let at_most = self.code.min(whole, i64::from(i32::MAX));
                    whole = self.code.max(at_most, i64::from(i32::MIN));
                }
                self.wrap(whole, to)
            }
        }
    }
}
