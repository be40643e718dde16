//! Products with weights that are quantized in blocks along the depth, with several codes to a byte.

use crate::{element::bitstream::Fields, node::OnnxNode};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{BlockColumn, Result, byte_block_product, replaced},
};

/// The `accuracy_level` that lets activations be quantized to bytes.
const BYTE_ACCURACY: i64 = 4;

/// The code at `at`, where the last axis of `bytes` holds codes of `bits` each.
pub fn code(bytes: Tensor, bits: i64, at: &[Dim]) -> Expr {
    let last = at.len() - 1;
    let byte = |position: Dim| bytes.at(&replaced(at, last, position)).cast(DType::I32);
    Fields { count: bytes.dim(last), bits: 8 }.regrouped(byte, bits, at[last])
}

pub fn allows_bytes(n: &OnnxNode) -> Result<bool> {
    Ok(n.optional_int("accuracy_level")? == Some(BYTE_ACCURACY))
}

/// One matrix, or a stack of them. The last two axes of each tensor are the product's columns and its depth.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub codes: Tensor,
    pub scales: Tensor,
    /// Packed like the codes if they are bytes, and otherwise floats. Without them the middle code is zero.
    pub zeros: Option<Tensor>,
    pub bits: i64,
    /// The steps of the depth that share a scale.
    pub block: Dim,
    pub allows_bytes: bool,
}

impl Blocks {
    /// The weight at `step` of the depth in `column`, which is indexed by all the other axes.
    pub fn weight(&self, column: &[Dim], step: Dim, block: Dim) -> Expr {
        let dtype = self.scales.dtype();
        let value = code(self.codes, self.bits, &[column, &[step]].concat());
        let own = [column, &[block]].concat();
        let centered = match self.zeros {
            Some(zeros) if zeros.dtype() == DType::U8 => value - code(zeros, self.bits, &own),
            Some(zeros) => value.cast(dtype) - zeros.at(&own),
            None => value - (1 << (self.bits - 1)),
        };
        centered.cast(dtype) * self.scales.at(&own)
    }

    /// `a`, whose last axis is the `depth`, times the matrix at the index `matrix` of the stack.
    pub fn multiply(&self, n: &mut OnnxNode, a: Tensor, depth: Dim, matrix: &[Dim]) -> Tensor {
        let has_whole_blocks = (depth % self.block).is(0) && a.shape().last() == Some(&depth);
        let has_integer_zeros = self.zeros.is_none_or(|zeros| zeros.dtype() == DType::U8);
        let is_usual = matches!(self.bits, 2 | 4 | 8) && a.dtype() == DType::F32 && self.codes.is_constant();
        if self.allows_bytes && is_usual && has_whole_blocks && has_integer_zeros {
            return self.multiply_bytes(n, a, matrix);
        }
        // The whole stack is a constant, and so is decoded only where it is read.
        let lead = matrix.len();
        let columns = self.scales.dim(lead);
        let weights = n.map(&[&self.scales.shape()[..lead], &[depth, columns]].concat(), |at| {
            self.weight(&[&at[..lead], &[at[lead + 1]]].concat(), at[lead], at[lead] / self.block)
        });
        let last = a.rank() - 1;
        n.map(&replaced(&a.shape(), last, columns), |at| {
            Expr::sum(&[depth], |k| a.at(&replaced(at, last, k[0])) * weights.at(&[matrix, &[k[0], at[last]]].concat()))
        })
    }

    /// Rounds `a` to bytes in blocks, and sums their products with the codes as integers.
    fn multiply_bytes(&self, n: &mut OnnxNode, a: Tensor, matrix: &[Dim]) -> Tensor {
        let Self { codes, scales, zeros, bits, block, .. } = *self;
        let last = a.rank() - 1;
        let shape = replaced(&a.shape(), last, scales.dim(matrix.len()));
        let a = n.reshape(a, &[&shape[..last], &[scales.dim(matrix.len() + 1), block]].concat());
        let at = Tensor::coordinates(&shape);
        let in_column = |position: Dim| [matrix, &[at[last], position]].concat();
        let zero = zeros.map(|zeros| move |b: Dim| code(zeros, bits, &in_column(b)).cast(DType::U8).cast(DType::I32));
        let column = BlockColumn {
            code: &|b, step| {
                let index = in_column(b * block + step);
                if bits == 8 { codes.at(&index) } else { code(codes, bits, &index) }
            },
            zero: zero.as_ref().map(|zero| zero as _),
            scale: &|b| scales.at(&in_column(b)),
            bits,
            rounding: DType::I8,
        };
        let product = byte_block_product(&mut |shape, element| n.map(shape, element), a, &at[..last], &column);
        n.map(&shape, |_| product)
    }
}
