//! ONNX's element types, and how each is stored and computed.
//!
//! The graph has arithmetic only for the types of [`DType`]. A narrower type is decoded where it is
//! read and encoded where it leaves the graph, by formulas that fuse like any other.

use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Builder, Element, Result},
};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ElementType {
    element: Element,
    computed_as: DType,
}

const fn element(code: i32, name: &'static str, bits: u32, computed_as: DType) -> ElementType {
    ElementType { element: Element { code, bits, name }, computed_as }
}

const TYPES: &[ElementType] = &[
    element(1, "float32", 32, DType::F32),
    element(2, "uint8", 8, DType::U8),
    element(3, "int8", 8, DType::I8),
    element(4, "uint16", 16, DType::U16),
    element(5, "int16", 16, DType::I16),
    element(6, "int32", 32, DType::I32),
    element(7, "int64", 64, DType::I64),
    element(9, "bool", 8, DType::Bool),
    element(11, "float64", 64, DType::F64),
    element(12, "uint32", 32, DType::U32),
    element(13, "uint64", 64, DType::U64),
];

impl ElementType {
    /// From a number of `TensorProto.DataType`.
    pub fn from_code(code: i64) -> Result<Self> {
        let known = TYPES.iter().find(|known| i64::from(known.element.code) == code).copied();
        let name = i32::try_from(code).ok().and_then(|code| crate::proto::tensor_proto::DataType::try_from(code).ok());
        known.ok_or_else(|| {
            format!(
                "the element type {} is not supported",
                name.map_or(code.to_string(), |name| name.as_str_name().to_lowercase())
            )
        })
    }

    /// The type that is stored just as `dtype` is computed.
    pub fn native(dtype: DType) -> Self {
        *TYPES
            .iter()
            .find(|known| known.computed_as == dtype && known.bits() == dtype.bits())
            .expect("every DType is an ONNX type")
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
        self.computed_as
    }

    /// The type and shape of the tensor that holds the bytes of a tensor of this type.
    pub(crate) fn storage(self, shape: &[Dim]) -> (DType, Vec<Dim>) {
        (self.computed_as, shape.to_vec())
    }

    /// The values in `storage`, as a tensor of `shape`.
    pub(crate) fn decode(self, _graph: &mut Builder, storage: Tensor, _shape: &[Dim]) -> Tensor {
        storage
    }

    /// The storage of `values`.
    pub(crate) fn encode(self, _graph: &mut Builder, values: Tensor) -> Tensor {
        values
    }

    /// The nearest value of this type, as ONNX's Cast gives it.
    pub(crate) fn convert(self, value: Expr) -> Expr {
        value.cast(self.computed_as)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.element.name)
    }
}
