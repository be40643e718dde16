//! The types of elements. Those of under a byte are [fields](crate::Composite::Field) of these.

use crate::dim::Range;
use strum::{Display, EnumString};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum DType {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    /// IEEE's binary16, and the upper half of an `f32`. Both are only stored, moved and cast.
    F16,
    Bf16,
    F32,
    F64,
}

impl DType {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        self.bytes() as u32 * 8
    }

    /// Whether it is a float that has arithmetic.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_narrow_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Booleans count too.
    pub fn is_integer(self) -> bool {
        !self.is_float() && !self.is_narrow_float()
    }

    /// The type as which it is moved, unchanged.
    pub fn moved_as(self) -> Self {
        if self.is_narrow_float() { Self::U16 } else { self }
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The values of an integer or boolean type.
    pub fn range(self) -> Range {
        match self {
            Self::Bool => Range::new(0, 1),
            _ if self.is_signed_integer() => {
                Range { low: -(1 << (self.bits() - 1)), high: (1 << (self.bits() - 1)) - 1 }
            }
            _ => Range { low: 0, high: (1 << self.bits()) - 1 },
        }
    }
}
