//! Arithmetic of each element type, in the few types that the loop IR has.
//!
//! A narrow integer is held extended to the full `Int` or lane, and cut back after each operation.

use super::{Emitter, legalize::compare};
use crate::{
    Binary, DType, Unary,
    loops::{Callee, Op, Type, Value},
};

fn constant_like(e: &mut Emitter, like: Value, value: i64) -> Value {
    let kind = e.code.type_of(like);
    e.code.pure(kind, Op::Const(if kind == Type::Int { value as u64 } else { u64::from(value as u32) }))
}

/// Cuts an integer down to `dtype` and extends it again.
pub fn wrap(e: &mut Emitter, value: Value, dtype: DType) -> Value {
    let spare = i64::from(e.code.type_of(value).dtype().bits()) - i64::from(dtype.bits());
    if dtype.is_float() || dtype == DType::Bool || spare <= 0 {
        value
    } else if dtype.is_signed_integer() {
        let high = e.code.shl(value, spare);
        e.code.shr(high, spare)
    } else {
        let mask = constant_like(e, value, dtype.range().high as i64);
        e.code.binary(Binary::And, value, mask)
    }
}

pub fn mul_add(e: &mut Emitter, a: Value, b: Value, c: Value) -> Value {
    if e.machine.fma().is_some() {
        return e.code.pure(e.code.type_of(a), Op::MulAdd(a, b, c));
    }
    let product = e.code.binary(Binary::Mul, a, b);
    e.code.binary(Binary::Add, c, product)
}

pub fn binary(e: &mut Emitter, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
    let fills_register = dtype.bits() == e.code.type_of(a).dtype().bits();
    let is_unsigned = !dtype.is_float() && !dtype.is_signed_integer();
    match op {
        Binary::Pow => libm(e, "pow", &[a, b]),
        Binary::Rem if dtype.is_float() => libm(e, "fmod", &[a, b]),
        _ if dtype.is_float() && op.is_comparison() => compare(e, op, a, b),
        _ if dtype.is_float() => e.code.binary(op, a, b),
        Binary::Div | Binary::Rem => divide(e, op, dtype, a, b),
        Binary::Shr if is_unsigned => e.code.unsigned(op, a, b),
        // A true lane is −1, which is below a false one.
        Binary::Lt | Binary::Le if dtype == DType::Bool && e.code.type_of(a).is_vector() => e.code.binary(op, b, a),
        Binary::Add | Binary::Max if dtype == DType::Bool => e.code.binary(Binary::Or, a, b),
        Binary::Mul | Binary::Min if dtype == DType::Bool => e.code.binary(Binary::And, a, b),
        Binary::Sub if dtype == DType::Bool => e.code.binary(Binary::Xor, a, b),
        Binary::Lt | Binary::Le | Binary::Min | Binary::Max if is_unsigned && fills_register => {
            let sign = constant_like(e, a, 1 << (dtype.bits() - 1));
            let a = e.code.binary(Binary::Xor, a, sign);
            let b = e.code.binary(Binary::Xor, b, sign);
            let result = e.code.binary(op, a, b);
            if op.is_comparison() { result } else { e.code.binary(Binary::Xor, result, sign) }
        }
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Shl => {
            let result = e.code.binary(op, a, b);
            wrap(e, result, dtype)
        }
        _ => e.code.binary(op, a, b),
    }
}

/// Keeps the two divisors that trap, 0 and −1, away from the instruction.
fn divide(e: &mut Emitter, op: Binary, dtype: DType, a: Value, b: Value) -> Value {
    let code = &mut e.code;
    let by_zero = code.eq(b, 0);
    let negates = if dtype.is_signed_integer() { code.eq(b, -1) } else { code.int(0) };
    let would_trap = code.or(by_zero, negates);
    let divisor = code.select(would_trap, 1, b);
    let result = if dtype.is_signed_integer() { code.binary(op, a, divisor) } else { code.unsigned(op, a, divisor) };
    let negated = code.sub(0, result);
    let result = code.select(negates, negated, result);
    let result = code.select(by_zero, 0, result);
    wrap(e, result, dtype)
}

pub fn cast(e: &mut Emitter, value: Value, from: DType, to: DType) -> Value {
    let kind = e.code.type_of(value);
    let value = if from == DType::Bool && kind == Type::INTS { e.code.unsigned(Binary::Shr, value, 31) } else { value };
    match (from.is_float(), to.is_float()) {
        (false, false) if from.range().lies_in(to.range()) => value,
        (false, false) => wrap(e, value, to),
        _ if from == DType::U64 || to == DType::U64 => e.code.pure(e.uniform_type(to), Op::ConvertUnsigned(value)),
        (_, true) => e.code.pure(e.uniform_type(to), Op::Convert(value)),
        (true, false) => {
            let is_wide = matches!(to, DType::I64 | DType::U32);
            let mut whole =
                e.code.pure(if kind == Type::FLOATS && !is_wide { Type::INTS } else { Type::Int }, Op::Convert(value));
            if !is_wide && kind != Type::FLOATS {
                let at_most = e.code.min(whole, i64::from(i32::MAX));
                whole = e.code.max(at_most, i64::from(i32::MIN));
            }
            wrap(e, whole, to)
        }
    }
}

pub fn unary(e: &mut Emitter, op: Unary, x: Value) -> Value {
    if op.is_instruction() { e.code.pure(e.code.type_of(x), Op::Unary(op, x)) } else { libm(e, op.into(), &[x]) }
}

/// Calls a function of `f64`, converting from and to `f32` if that is what the arguments are.
fn libm(e: &mut Emitter, name: &'static str, arguments: &[Value]) -> Value {
    let kind = e.code.type_of(arguments[0]);
    let convert = |e: &mut Emitter, to: Type, value: Value| {
        if kind == Type::F64 { value } else { e.code.pure(to, Op::Convert(value)) }
    };
    let arguments: Vec<Value> = arguments.iter().map(|&argument| convert(e, Type::F64, argument)).collect();
    let result = e.code.call_for(Type::F64, Callee::Import(name), &arguments);
    convert(e, kind, result)
}
