//! Sparse tensors, which are stored densely from here on.

use crate::{Model, RawTensor, limits, proto::SparseTensorProto};
use aotc_ir::{DType, graph::Result, scalar};

/// A few bytes of a file can describe any number of zeros.
const MOST_BYTES: usize = 1 << 30;

pub fn name(sparse: &SparseTensorProto) -> &str {
    sparse.values.as_ref().map_or("", |values| values.name())
}

/// Each index is a position in the flattened tensor, or has one coordinate per axis.
pub fn dense(model: &Model, sparse: &SparseTensorProto) -> Result<RawTensor> {
    let values = model.tensor(sparse.values.as_ref().ok_or("it has no values")?)?;
    let count = limits::element_count(&sparse.dims)?;
    let width = values.element.bits() as usize / 8;
    if width == 0 || count as usize * width > MOST_BYTES {
        return Err("a sparse tensor must have elements of whole bytes, and at most 1 GiB of them".into());
    }
    let mut data = vec![0; count as usize * width];
    let given = values.data.len() / width;
    if given > 0 {
        let indices = model.tensor(sparse.indices.as_ref().ok_or("it has no indices")?)?;
        let dtype = indices.element.computed_as();
        let extents = if indices.shape.len() == 1 { &[count][..] } else { &sparse.dims };
        let is_integer = dtype.is_signed_integer() && indices.element.is_native();
        if !is_integer || indices.data.len() != given * extents.len() * dtype.bytes() {
            return Err(format!("it must have one integer index for each of its {given} values"));
        }
        for (row, value) in values.data.chunks(width).enumerate() {
            let position = extents.iter().enumerate().try_fold(0, |position, (axis, &extent)| {
                let at =
                    scalar::cast(dtype, DType::I64, scalar::read(dtype, &indices.data, row * extents.len() + axis));
                (at < extent as u64).then(|| position * extent as usize + at as usize)
            });
            data[position.ok_or("an index is out of range")? * width..][..width].copy_from_slice(value);
        }
    }
    Ok(RawTensor { element: values.element, shape: sparse.dims.clone(), data: data.into() })
}
