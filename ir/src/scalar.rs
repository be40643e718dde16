//! What each scalar operation means. Constant folding and both interpreters share these definitions.
//!
//! A value is 64 [`Bits`]: a float's pattern, or an integer extended according to its sign.

use crate::DType;
use half::{bf16, f16};
use strum::{Display, EnumString, IntoStaticStr};

pub type Bits = u64;

/// Those from `Exp` on have the names of libm's functions.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Tanh,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

impl Unary {
    /// Whether every target has an instruction for it.
    pub fn is_instruction(self) -> bool {
        matches!(self, Self::Neg | Self::Abs | Self::Sqrt | Self::Floor | Self::Ceil | Self::Round)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and division by zero gives 0.
    Div,
    /// Has the sign of the dividend. An integer remainder by zero is 0.
    Rem,
    /// NaN if either operand is, like `Max`.
    Min,
    Max,
    /// Floats only.
    Pow,
    And,
    Or,
    Xor,
    /// The amount must be below the type's width, as for `Shr`.
    Shl,
    /// Arithmetic on signed types.
    Shr,
    Eq,
    Lt,
    Le,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Lt | Self::Le)
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor | Self::Eq | Self::Min | Self::Max)
    }
}

/// Cuts an integer down to the width of `dtype` and extends it again.
#[inline]
pub fn wrap(dtype: DType, bits: Bits) -> Bits {
    let spare = 64 - dtype.bits();
    match dtype {
        DType::Bool => (bits & 0xff != 0).into(),
        _ if dtype.is_signed_integer() => ((bits << spare) as i64 >> spare) as Bits,
        _ => bits << spare >> spare,
    }
}

#[inline]
pub fn to_f64(dtype: DType, bits: Bits) -> f64 {
    match dtype {
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F64 => f64::from_bits(bits),
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::Bf16 => bf16::from_bits(bits as u16).into(),
        DType::U64 => bits as f64,
        _ => bits as i64 as f64,
    }
}

/// Floats become integers by truncation. They saturate at 32 or 64 bits and then wrap; NaN gives 0.
#[inline]
pub fn from_f64(dtype: DType, value: f64) -> Bits {
    match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        DType::Bool => (value != 0.0).into(),
        DType::U64 => value as u64,
        DType::I64 | DType::U32 => wrap(dtype, value as i64 as Bits),
        _ => wrap(dtype, value as i32 as Bits),
    }
}

#[inline]
pub fn cast(from: DType, to: DType, bits: Bits) -> Bits {
    match (from, to) {
        _ if !from.is_integer() || to.is_narrow_float() => from_f64(to, to_f64(from, bits)),
        (DType::U64, DType::F32) => (bits as f32).to_bits().into(),
        (_, DType::F32) => (bits as i64 as f32).to_bits().into(),
        (_, DType::F64) => to_f64(from, bits).to_bits(),
        (_, DType::Bool) => (bits != 0).into(),
        _ => wrap(to, bits),
    }
}

/// Reads the element at `position` of little-endian `data`.
#[inline]
pub fn read(dtype: DType, data: &[u8], position: usize) -> Bits {
    fn unsigned<const N: usize>(data: &[u8], position: usize) -> Bits {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&data[position * N..][..N]);
        Bits::from_le_bytes(bytes)
    }
    match dtype.bytes() {
        1 => wrap(dtype, unsigned::<1>(data, position)),
        2 => wrap(dtype, unsigned::<2>(data, position)),
        4 => wrap(dtype, unsigned::<4>(data, position)),
        _ => unsigned::<8>(data, position),
    }
}

pub fn unary(op: Unary, dtype: DType, bits: Bits) -> Bits {
    if !dtype.is_float() {
        let negates = op == Unary::Neg || (op == Unary::Abs && dtype.is_signed_integer() && (bits as i64) < 0);
        return if negates { wrap(dtype, bits.wrapping_neg()) } else { bits };
    }
    let function: fn(f64) -> f64 = match op {
        Unary::Neg => |x| -x,
        Unary::Abs => f64::abs,
        Unary::Sqrt => f64::sqrt,
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
        Unary::Exp => libm::exp,
        Unary::Expm1 => libm::expm1,
        Unary::Log => libm::log,
        Unary::Log1p => libm::log1p,
        Unary::Erf => libm::erf,
        Unary::Tanh => libm::tanh,
        Unary::Sin => libm::sin,
        Unary::Cos => libm::cos,
        Unary::Tan => libm::tan,
        Unary::Asin => libm::asin,
        Unary::Acos => libm::acos,
        Unary::Atan => libm::atan,
        Unary::Sinh => libm::sinh,
        Unary::Cosh => libm::cosh,
        Unary::Asinh => libm::asinh,
        Unary::Acosh => libm::acosh,
        Unary::Atanh => libm::atanh,
    };
    from_f64(dtype, function(to_f64(dtype, bits)))
}

#[inline(always)]
pub fn binary(op: Binary, dtype: DType, a: Bits, b: Bits) -> Bits {
    if dtype.is_float() {
        float_binary(op, dtype, to_f64(dtype, a), to_f64(dtype, b))
    } else {
        integer_binary(op, dtype, a, b)
    }
}

/// One operation in f64, rounded to f32, is the correctly rounded f32 operation.
#[inline(always)]
fn float_binary(op: Binary, dtype: DType, a: f64, b: f64) -> Bits {
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Pow => libm::pow(a, b),
        Binary::Eq => return (a == b).into(),
        Binary::Lt => return (a < b).into(),
        Binary::Le => return (a <= b).into(),
        Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => panic!("{op:?} needs integers"),
    };
    from_f64(dtype, result)
}

fn integer_binary(op: Binary, dtype: DType, a: Bits, b: Bits) -> Bits {
    let widen = |bits: Bits| if dtype == DType::U64 { i128::from(bits) } else { i128::from(bits as i64) };
    let a = widen(a);
    let b = widen(b);
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << (b & 63),
        Binary::Shr => a >> (b & 63),
        Binary::Eq => return (a == b).into(),
        Binary::Lt => return (a < b).into(),
        Binary::Le => return (a <= b).into(),
        Binary::Pow => panic!("Pow needs floats"),
    };
    wrap(dtype, result as Bits)
}

pub fn mul_add(dtype: DType, a: Bits, b: Bits, c: Bits) -> Bits {
    let single = |bits: Bits| f32::from_bits(bits as u32);
    match dtype {
        DType::F32 => single(a).mul_add(single(b), single(c)).to_bits().into(),
        DType::F64 => f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits(),
        DType::F16 => f16::from_f64(to_f64(dtype, a) * to_f64(dtype, b) + to_f64(dtype, c)).to_bits().into(),
        _ => wrap(dtype, a.wrapping_mul(b).wrapping_add(c)),
    }
}

/// The value that leaves a reduction by `op` unchanged.
pub fn identity(op: Binary, dtype: DType) -> Bits {
    match op {
        Binary::Mul => cast(DType::I64, dtype, 1),
        Binary::Min if dtype.is_float() => from_f64(dtype, f64::INFINITY),
        Binary::Max if dtype.is_float() => from_f64(dtype, f64::NEG_INFINITY),
        Binary::Min => dtype.range().high as Bits,
        Binary::Max => dtype.range().low as Bits,
        _ => 0,
    }
}
