//! ONNX's element types, and how each is stored and computed.
//!
//! The graph has arithmetic only for the types of [`DType`]. A narrower type is decoded where it is
//! read and encoded where it leaves the graph, by formulas that fuse like any other. In between, a
//! narrow float is an `f32` that only a conversion rounds.

pub(crate) mod bitstream;
mod minifloat;

pub(crate) use minifloat::{Direction, Minifloat, Rounding};

use crate::proto::tensor_proto::DataType;
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Element, GraphBuilder, Result},
};
use minifloat::{Specials, power_of_two};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ElementType {
    element: Element,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Format {
    Native(DType),
    /// An integer of under 8 bits, computed in `i8` or `u8`.
    Narrow(DType),
    Float(Minifloat),
    /// An exponent with neither sign nor mantissa.
    PowerOfTwo,
}

const fn element(code: DataType, name: &'static str, bits: u32, format: Format) -> ElementType {
    ElementType { element: Element { code: code as i32, bits, name }, format }
}

const fn float(code: DataType, name: &'static str, exponent: i64, mantissa: i64, specials: Specials) -> ElementType {
    element(code, name, (1 + exponent + mantissa) as u32, Format::Float(Minifloat { exponent, mantissa, specials }))
}

const TYPES: &[ElementType] = &[
    element(DataType::Float, "float32", 32, Format::Native(DType::F32)),
    element(DataType::Uint8, "uint8", 8, Format::Native(DType::U8)),
    element(DataType::Int8, "int8", 8, Format::Native(DType::I8)),
    element(DataType::Uint16, "uint16", 16, Format::Native(DType::U16)),
    element(DataType::Int16, "int16", 16, Format::Native(DType::I16)),
    element(DataType::Int32, "int32", 32, Format::Native(DType::I32)),
    element(DataType::Int64, "int64", 64, Format::Native(DType::I64)),
    element(DataType::Bool, "bool", 8, Format::Native(DType::Bool)),
    ElementType::FLOAT16,
    element(DataType::Double, "float64", 64, Format::Native(DType::F64)),
    element(DataType::Uint32, "uint32", 32, Format::Native(DType::U32)),
    element(DataType::Uint64, "uint64", 64, Format::Native(DType::U64)),
    float(DataType::Bfloat16, "bfloat16", 8, 7, Specials::Ieee),
    ElementType::FLOAT8_E4M3,
    float(DataType::Float8e4m3fnuz, "float8e4m3fnuz", 4, 3, Specials::NanIsNegativeZero),
    float(DataType::Float8e5m2, "float8e5m2", 5, 2, Specials::Ieee),
    float(DataType::Float8e5m2fnuz, "float8e5m2fnuz", 5, 2, Specials::NanIsNegativeZero),
    element(DataType::Uint4, "uint4", 4, Format::Narrow(DType::U8)),
    element(DataType::Int4, "int4", 4, Format::Narrow(DType::I8)),
    ElementType::FLOAT4,
    ElementType::FLOAT8_E8M0,
    element(DataType::Uint2, "uint2", 2, Format::Narrow(DType::U8)),
    element(DataType::Int2, "int2", 2, Format::Narrow(DType::I8)),
    float(DataType::Float6e2m3, "float6e2m3", 2, 3, Specials::None),
    float(DataType::Float6e3m2, "float6e3m2", 3, 2, Specials::None),
];

impl ElementType {
    pub(crate) const FLOAT16: Self = float(DataType::Float16, "float16", 5, 10, Specials::Ieee);
    pub(crate) const FLOAT8_E4M3: Self = float(DataType::Float8e4m3fn, "float8e4m3fn", 4, 3, Specials::NanIsAllOnes);
    pub(crate) const FLOAT4: Self = float(DataType::Float4e2m1, "float4e2m1", 2, 1, Specials::None);
    pub(crate) const FLOAT8_E8M0: Self = element(DataType::Float8e8m0, "float8e8m0", 8, Format::PowerOfTwo);

    /// From a number of `TensorProto.DataType`.
    pub fn from_code(code: i64) -> Result<Self> {
        let known = TYPES.iter().find(|known| i64::from(known.element.code) == code).copied();
        let name = i32::try_from(code).ok().and_then(|code| DataType::try_from(code).ok());
        known.ok_or_else(|| {
            format!(
                "the element type {} is not supported",
                name.map_or(code.to_string(), |name| name.as_str_name().to_lowercase())
            )
        })
    }

    /// The type that is stored just as `dtype` is computed.
    pub fn native(dtype: DType) -> Self {
        *TYPES.iter().find(|known| known.format == Format::Native(dtype)).expect("every DType is an ONNX type")
    }

    pub(crate) fn is_native(self) -> bool {
        matches!(self.format, Format::Native(_))
    }

    pub(crate) fn all() -> &'static [Self] {
        TYPES
    }

    pub fn code(self) -> i32 {
        self.element.code
    }

    pub fn bits(self) -> u32 {
        self.element.bits
    }

    pub(crate) fn interface(self) -> Element {
        self.element
    }

    pub(crate) fn computed_as(self) -> DType {
        match self.format {
            Format::Native(dtype) | Format::Narrow(dtype) => dtype,
            Format::Float(_) | Format::PowerOfTwo => DType::F32,
        }
    }

    /// The least and the greatest value of an integer type.
    pub(crate) fn limits(self) -> (f64, f64) {
        let count = f64::from(self.bits()).exp2();
        if self.computed_as().is_signed_integer() { (-count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) }
    }

    /// The type that holds one element's bit pattern.
    pub(crate) fn pattern_type(self) -> DType {
        match self.format {
            Format::Native(dtype) => dtype,
            _ if self == Self::FLOAT16 => DType::F16,
            _ if self.bits() == 16 => DType::Bf16,
            _ => DType::U8,
        }
    }

    /// The value that a bit pattern stands for.
    pub(crate) fn value_of(self, pattern: Expr) -> Expr {
        match self.format {
            Format::Native(_) => pattern,
            Format::Narrow(_) => self.convert(pattern),
            Format::Float(_) if self.bits() == 16 => {
                pattern.bits().cast(DType::U16).bitcast(self.pattern_type()).cast(DType::F32)
            }
            Format::Float(format) => format.decode(pattern.cast(DType::I32)),
            Format::PowerOfTwo => power_of_two::decode(pattern.cast(DType::I32)),
        }
    }

    /// The bit pattern of a value that has this type.
    pub(crate) fn pattern_of(self, value: Expr) -> Expr {
        self.rounded_pattern(value, Rounding::default())
            .cast(self.pattern_type().moved_as())
            .bitcast(self.pattern_type())
    }

    fn rounded_pattern(self, value: Expr, rounding: Rounding) -> Expr {
        match self.format {
            Format::Native(_) => value,
            Format::Narrow(_) => self.narrowed(value) & ((1 << self.bits()) - 1),
            Format::Float(format) => format.encode(minifloat::single(value), rounding.saturates && self.bits() == 8),
            Format::PowerOfTwo => power_of_two::encode(minifloat::single(value), rounding),
        }
    }

    /// An `i32` whose low bits are `value` as a narrow integer. ONNX leaves a float that is out of
    /// range undefined; it gives 0, as in the reference implementation.
    fn narrowed(self, value: Expr) -> Expr {
        let (least, greatest) = self.limits();
        let integer = value.cast(DType::I32);
        if value.dtype().is_float() {
            (value.greater(least - 1.0) & value.less(greatest + 1.0)).select(integer, 0)
        } else {
            integer
        }
    }

    /// The type and shape of the tensor that holds the bytes of a tensor of this type.
    pub(crate) fn storage(self, shape: &[Dim]) -> (DType, Vec<Dim>) {
        let packed = || vec![(Dim::product(shape) * i64::from(self.bits())).div_ceil(8)];
        (self.pattern_type(), if self.bits() < 8 { packed() } else { shape.to_vec() })
    }

    /// The values in `storage`, as a tensor of `shape`.
    pub(crate) fn decode(self, graph: &mut GraphBuilder, storage: Tensor, shape: &[Dim]) -> Tensor {
        match self.format {
            Format::Native(_) => storage,
            _ if self.bits() >= 8 => graph.apply(storage, |pattern| self.value_of(pattern)),
            _ => {
                let bytes = bitstream::Fields { count: storage.dim(0), bits: 8 };
                let byte = |position| storage.at(&[position]).cast(DType::I32);
                graph.map(shape, |at| self.value_of(bytes.regrouped(byte, self.bits().into(), Dim::flatten(at, shape))))
            }
        }
    }

    /// The storage of `values`.
    pub(crate) fn encode(self, graph: &mut GraphBuilder, values: Tensor) -> Tensor {
        if let Format::Native(_) = self.format {
            return values;
        }
        let patterns = graph.apply(values, |value| self.pattern_of(value));
        if self.bits() >= 8 {
            return patterns;
        }
        let fields = bitstream::Fields { count: values.count(), bits: self.bits().into() };
        let pattern = |position: Dim| patterns.at(&position.unflatten(&values.shape())).cast(DType::I32);
        graph.map(&self.storage(&values.shape()).1, |at| fields.regrouped(pattern, 8, at[0]).cast(DType::U8))
    }

    /// The nearest value of this type. Integers wrap around.
    pub(crate) fn convert(self, value: Expr) -> Expr {
        self.convert_with(value, Rounding::default())
    }

    pub(crate) fn convert_with(self, value: Expr, rounding: Rounding) -> Expr {
        match self.format {
            Format::Native(dtype) => value.cast(dtype),
            Format::Narrow(DType::I8) => {
                let spare = 32 - i64::from(self.bits());
                ((self.narrowed(value) << spare) >> spare).cast(DType::I8)
            }
            Format::Narrow(dtype) => self.rounded_pattern(value, rounding).cast(dtype),
            Format::Float(_) | Format::PowerOfTwo => self.value_of(self.rounded_pattern(value, rounding)),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.element.name)
    }
}
