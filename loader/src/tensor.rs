//! Tensors whose data is known to fit their shape.

use crate::{DType, Element, Error};
use std::{borrow::Cow, fmt};

/// A dense row-major tensor that borrows or owns its data. It prints as its type, such as `float32[1, 3]`.
#[derive(Clone, PartialEq, Debug)]
pub struct Tensor<'a> {
    dtype: DType,
    shape: Vec<i64>,
    data: Cow<'a, [u8]>,
}

impl<'a> Tensor<'a> {
    /// Borrows `values`.
    ///
    /// # Errors
    ///
    /// If the shape has another number of elements.
    pub fn new<T: Element>(shape: &[i64], values: &'a [T]) -> Result<Self, Error> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice::<T, u8>(values))
    }

    /// A tensor of any type, stored as in ONNX: little-endian, and packed under 8 bits.
    ///
    /// # Errors
    ///
    /// If the shape has another number of bytes, or a `bool` is neither 0 nor 1.
    pub fn from_bytes(dtype: DType, shape: &[i64], data: impl Into<Cow<'a, [u8]>>) -> Result<Self, Error> {
        let tensor = Self { dtype, shape: shape.to_vec(), data: data.into() };
        let fault = match dtype.bytes_of(shape) {
            None => "has an impossible shape".into(),
            Some(needed) if needed != tensor.data.len() => {
                format!("needs {needed} bytes, but has {}", tensor.data.len())
            }
            Some(_) if dtype == DType::BOOL && tensor.data.iter().any(|&byte| byte > 1) => {
                "may hold only 0 and 1".into()
            }
            Some(_) => return Ok(tensor),
        };
        Err(Error::Tensor(format!("a {tensor} {fault}")))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements. They are copied only if the tensor was made from bytes that are not aligned.
    ///
    /// # Errors
    ///
    /// If they have another type.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>, Error> {
        if T::DTYPE != self.dtype {
            return Err(Error::Tensor(format!("a {self} cannot be read as {}", T::DTYPE)));
        }
        let copied = |_| bytemuck::pod_collect_to_vec(self.bytes()).into();
        Ok(bytemuck::try_cast_slice(self.bytes()).map_or_else(copied, Cow::Borrowed))
    }

    /// Copies borrowed data, so that an output outlives the next run.
    pub fn into_owned(self) -> Tensor<'static> {
        Tensor { dtype: self.dtype, shape: self.shape, data: self.data.into_owned().into() }
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
