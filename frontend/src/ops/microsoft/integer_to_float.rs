//! Products of bytes whose result is in floats: (a × b) × scales + bias.

use super::common::plus;
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::quantized::{
        integer_product::{matrix_product, product_with},
        quantization::{centered, dynamic_codes},
    },
};
use aotc_ir::{DType, Expr, Tensor, graph::Result};

const SCALED_BIAS: &str =
    "As in ONNX Runtime, a scale that is neither one number nor one per column also scales the bias.";

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.DynamicQuantizeMatMul", dynamic_product).limited(SCALED_BIAS),
    op("com.microsoft.MatMulIntegerToFloat", integer_product).limited(SCALED_BIAS),
];

struct Scale {
    /// They broadcast to the product.
    values: Tensor,
    /// Whether ONNX Runtime's kernel applies it while it sums, and so before it adds the bias.
    is_early: bool,
}

impl Scale {
    fn of_rows(n: &mut OnnxNode, position: usize, product: Tensor) -> Result<Self> {
        let is_early = is_single(n.float_input(position)?);
        Ok(Self { values: fitted(n, position, product)?, is_early })
    }

    fn of_columns(n: &mut OnnxNode, position: usize, product: Tensor) -> Result<Self> {
        let given = n.float_input(position)?;
        let is_early = given.rank() <= 1 || (given.rank() == n.input(1)?.rank() && is_one_row(given));
        Ok(Self { values: fitted(n, position, product)?, is_early })
    }
}

fn is_single(scale: Tensor) -> bool {
    scale.rank() <= 1 && scale.count().is(1)
}

fn is_one_row(scale: Tensor) -> bool {
    scale.rank() >= 2 && scale.dim(scale.rank() - 2).is(1)
}

/// The input at `position`, in a shape that broadcasts to `product`.
fn fitted(n: &mut OnnxNode, position: usize, product: Tensor) -> Result<Tensor> {
    let mut scale = n.input(position)?;
    if scale.count().is(1) {
        scale = n.reshape(scale, &[]);
    } else if n.input(0)?.rank() == 1 && is_one_row(scale) {
        // The product of a vector has no axis of rows.
        let mut shape = scale.shape().to_vec();
        shape.remove(scale.rank() - 2);
        scale = n.reshape(scale, &shape);
    }
    n.broadcast_to(position, scale, &product.shape())?;
    Ok(n.cast(scale, DType::F32))
}

fn in_floats(n: &mut OnnxNode, sums: Tensor, scales: [Scale; 2], bias: usize) -> Result<Outputs> {
    let mut early = n.scalar(Expr::int(DType::F32, 1));
    let mut late = early;
    for scale in scales {
        let factors = if scale.is_early { &mut early } else { &mut late };
        *factors = n.elementwise([*factors, scale.values], |[others, scale]| others * scale)?;
    }
    let y = n.map(&sums.shape(), |at| sums.at(at).cast(DType::F32) * early.broadcast_at(at));
    let y = plus(n, y, bias)?;
    Ok(n.map(&y.shape(), |at| y.at(at) * late.broadcast_at(at)).into())
}

fn dynamic_product(n: &mut OnnxNode) -> Result<Outputs> {
    let [codes, scale, zero] = dynamic_codes(n, n.float_input(0)?);
    let a = n.apply(codes, |code| centered(code, Some(zero.at(&[]))).cast(DType::I16));
    let sums = product_with(n, a, [1, 3])?;
    let scales = [Scale { values: n.cast(scale, DType::F32), is_early: true }, Scale::of_columns(n, 2, sums)?];
    in_floats(n, sums, scales, 4)
}

/// ONNX Runtime's optimizer writes the two scales in either order, and its kernel tells them apart by their shapes.
fn integer_product(n: &mut OnnxNode) -> Result<Outputs> {
    let sums = matrix_product(n, [0, 4], [1, 5])?;
    let first = n.float_input(2)?;
    let second = n.float_input(3)?;
    let is_swapped = if is_single(first) {
        second.rank() >= 2 && !is_one_row(second)
    } else {
        first.rank() == 1 || !first.dim(first.rank() - 1).is(1)
    };
    let [of_rows, of_columns] = if is_swapped { [3, 2] } else { [2, 3] };
    let scales = [Scale::of_rows(n, of_rows, sums)?, Scale::of_columns(n, of_columns, sums)?];
    in_floats(n, sums, scales, 6)
}
