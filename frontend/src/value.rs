//! What an ONNX name stands for while a graph is imported.

use crate::{ElementType, RawTensor};
use aotc_ir::{
    Dim, Expr, Tensor,
    graph::{Builder, Result},
    metadata::Legend,
};

#[derive(Clone)]
pub enum Value {
    /// The tensor's `DType` is the one that the element type is computed in.
    Tensor(Tensor, ElementType),
    /// Strings or a sequence of maps, as the numbers that stand for them.
    Coded(Tensor, Legend),
    /// A sequence whose length is known at compile time.
    Sequence(Vec<Value>),
    /// A sequence whose length is known only at run time.
    Stack(crate::stack::Stack),
    /// An optional that is empty. One that is not is just its content.
    Absent,
    /// The first of two tensors of different ranks if the condition holds, else the second. One may be absent.
    Either(Expr, Vec<Value>),
}

impl Value {
    pub fn native(tensor: Tensor) -> Self {
        Self::Tensor(tensor, ElementType::native(tensor.dtype()))
    }

    pub fn constant(graph: &mut Builder, raw: RawTensor) -> Self {
        let shape: Vec<Dim> = raw.shape.iter().map(|&extent| extent.into()).collect();
        let (dtype, stored) = raw.element.storage(&shape);
        let storage =
            graph.constant(dtype, &stored.iter().map(|extent| extent.estimate()).collect::<Vec<_>>(), raw.data);
        Self::Tensor(raw.element.decode(graph, storage, &shape), raw.element)
    }

    pub fn typed(&self) -> Result<(Tensor, ElementType)> {
        match *self {
            Self::Tensor(tensor, element) => Ok((tensor, element)),
            Self::Sequence(_) | Self::Stack(_) => Err("a sequence is given where a tensor is needed".into()),
            Self::Coded(_, Legend::Labels(_)) => Err("strings are given where numbers are needed".into()),
            Self::Coded(_, Legend::Keys(_)) => Err("a sequence of maps is given where a tensor is needed".into()),
            Self::Absent => Err("an empty optional is given where a tensor is needed".into()),
            Self::Either(..) => Err("the rank of a tensor, or whether there is one, depends on a branch".into()),
        }
    }

    /// The numbers that stand for strings or maps, and how to read them. Any other value stays as it is.
    pub fn without_legend(self) -> (Self, Option<Legend>) {
        match self {
            Self::Coded(tensor, legend) => (Self::native(tensor), Some(legend)),
            other => (other, None),
        }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        Ok(self.typed()?.0)
    }
}
