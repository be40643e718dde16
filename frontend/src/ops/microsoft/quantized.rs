//! Operators on 8-bit codes. Each dequantizes, applies a standard operator and quantizes again.
//! A product of two dequantized operands is then summed in integers.

use super::common::{plus, renamed, standard};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        algebra::matmul::multiply_reals,
        indexing::shape::extents,
        layers::{normalization::softmax_over, recurrent::lstm},
        quantized::quantization::{centered, dynamic_codes, nearest_code},
    },
    value::Value,
};
use aotc_ir::{DType, Expr, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.DequantizeLinear", |n| renamed(n, "DequantizeLinear")),
    op("com.microsoft.DynamicQuantizeLSTM", dynamic_lstm)
        .limited("A batch is quantized as a whole, as ONNX Runtime does on one thread."),
    op("com.microsoft.QGemm", gemm),
    op("com.microsoft.QLinearAdd", |n| binary(n, "Add")),
    op("com.microsoft.QLinearAveragePool", |n| pool(n, "AveragePool")),
    op("com.microsoft.QLinearConcat", concat),
    op("com.microsoft.QLinearGlobalAveragePool", |n| pool(n, "GlobalAveragePool")),
    op("com.microsoft.QLinearLeakyRelu", |n| unary(n, "LeakyRelu")),
    op("com.microsoft.QLinearMul", |n| binary(n, "Mul")),
    op("com.microsoft.QLinearSigmoid", |n| unary(n, "Sigmoid")),
    op("com.microsoft.QLinearSoftmax", softmax),
    op("com.microsoft.QLinearWhere", r#where),
    op("com.microsoft.QuantizeLinear", |n| renamed(n, "QuantizeLinear")),
];

/// The inputs that hold an operand's codes, its scale and its zero point.
pub type Operand = [usize; 3];

/// A scale or zero point, if it is given: one for all of `x`, or one per column.
fn spread(n: &mut OnnxNode, position: usize, x: Tensor) -> Result<Option<Tensor>> {
    let Some(values) = n.optional(position)? else { return Ok(None) };
    let values = if values.count().is(1) { n.reshape(values, &[]) } else { values };
    n.broadcast_to(position, values, &x.shape()).map(Some)
}

fn reals(n: &mut OnnxNode, codes: Tensor, scale: Tensor, zero: Option<Tensor>) -> Tensor {
    n.map(&codes.shape(), |at| {
        centered(codes.at(at), zero.map(|zero| zero.broadcast_at(at))).cast(DType::F32)
            * scale.broadcast_at(at).cast(DType::F32)
    })
}

fn dequantized(n: &mut OnnxNode, operand: Operand) -> Result<Tensor> {
    dequantized_view(n, n.integer_input(operand[0])?, operand)
}

/// `codes` is the operand's input, perhaps transposed.
fn dequantized_view(n: &mut OnnxNode, codes: Tensor, [_, scale, zero]: Operand) -> Result<Tensor> {
    n.optional_like(zero, codes)?;
    let scale = spread(n, scale, codes)?.ok_or("a scale is missing")?;
    let zero = spread(n, zero, codes)?;
    Ok(reals(n, codes, scale, zero))
}

/// By the scale at `position` and the zero point after it. Without that, the type is that of input `like`.
fn quantized(n: &mut OnnxNode, y: Tensor, position: usize, like: usize) -> Result<Outputs> {
    let scale = n.scalar_input(position)?.ok_or("the result's scale is missing")?.cast(DType::F32);
    let zero = n.scalar_input(position + 1)?;
    let to = n.element_type(if zero.is_some() { position + 1 } else { like })?;
    if !matches!(to.computed_as(), DType::U8 | DType::I8) {
        return Err(format!("the result must be 8-bit integers, not {to}"));
    }
    let zero = zero.unwrap_or(Expr::int(DType::I32, 0));
    Ok(Value::Tensor(n.apply(y, |y| nearest_code(y / scale, zero, to)), to).into())
}

fn unary(n: &mut OnnxNode, name: &str) -> Result<Outputs> {
    let x = dequantized(n, [0, 1, 2])?;
    let y = standard(n, name, &[x])?;
    quantized(n, y, 3, 0)
}

fn binary(n: &mut OnnxNode, name: &str) -> Result<Outputs> {
    let operands = [dequantized(n, [0, 1, 2])?, dequantized(n, [3, 4, 5])?];
    let y = standard(n, name, &operands)?;
    quantized(n, y, 6, 0)
}

fn r#where(n: &mut OnnxNode) -> Result<Outputs> {
    let operands = [n.input(0)?, dequantized(n, [1, 2, 3])?, dequantized(n, [4, 5, 6])?];
    let y = standard(n, "Where", &operands)?;
    quantized(n, y, 7, 1)
}

fn concat(n: &mut OnnxNode) -> Result<Outputs> {
    let pieces = (2..n.inputs.len()).step_by(3).map(|first| dequantized(n, [first, first + 1, first + 2]));
    let pieces = pieces.collect::<Result<Vec<_>>>()?;
    let y = standard(n, "Concat", &pieces)?;
    quantized(n, y, 0, 2)
}

fn pool(n: &mut OnnxNode, name: &str) -> Result<Outputs> {
    let x = dequantized(n, [0, 1, 2])?;
    let turns = usize::from(n.flag("channels_last", false)? && x.rank() > 1);
    let [mut there, mut back] = [(); 2].map(|()| Vec::from_iter(0..x.rank()));
    there[turns..].rotate_right(turns);
    back[turns..].rotate_left(turns);
    let x = n.transpose(x, &there);
    let y = standard(n, name, &[x])?;
    let y = n.transpose(y, &back);
    quantized(n, y, 3, 0)
}

/// The attribute `opset` is that of the Softmax that was quantized.
fn softmax(n: &mut OnnxNode) -> Result<Outputs> {
    let x = dequantized(n, [0, 1, 2])?;
    let axis = n.axis(-1, x.rank())?;
    let end = if n.required_int("opset")? < 13 { x.rank() } else { axis + 1 };
    let y = softmax_over(n, x, &Vec::from_iter(axis..end))?;
    quantized(n, y, 3, 0)
}

/// a × b, plus the float input at `bias`.
pub fn product(n: &mut OnnxNode, a: Operand, b: Operand, bias: usize) -> Result<Tensor> {
    let a = dequantized(n, a)?;
    let b = dequantized(n, b)?;
    let y = multiply_reals(n, a, b)?;
    plus(n, y, bias)
}

/// The nearest of 256 values that span the range of `x`.
fn rounded_to_bytes(n: &mut OnnxNode, x: Tensor) -> Tensor {
    let [codes, scale, zero] = dynamic_codes(n, x);
    reals(n, codes, scale, Some(zero))
}

/// The weights are transposed, with a scale and a zero point for each direction or for each of its columns.
fn dynamic_lstm(n: &mut OnnxNode) -> Result<Outputs> {
    for (position, scale) in [(1, 8), (2, 10)] {
        let codes = n.integer_input(position)?;
        let [directions, depth, units] = extents(n, position)?;
        let scales = n.float_input(scale)?;
        let zeros = n.input_like(scale + 1, codes)?;
        let rank = scales.rank().clamp(1, 2);
        [scale, scale + 1].into_iter().try_for_each(|each| n.require_shape(each, &[directions, units][..rank]))?;
        n.inputs[position] = Value::native(n.map(&[directions, units, depth], |at| {
            let steps = centered(codes.at(&[at[0], at[2], at[1]]), Some(zeros.at(&at[..rank])));
            steps.cast(DType::F32) * scales.at(&at[..rank]).cast(DType::F32)
        }));
    }
    lstm(n, Some(rounded_to_bytes))
}

/// The bias is in units of the two scales. Without a zero point of its own, the result stays in floats.
fn gemm(n: &mut OnnxNode) -> Result<Outputs> {
    let mut operands = Vec::new();
    for (first, flip) in [(0, "transA"), (3, "transB")] {
        let codes = n.integer_input(first)?;
        let _ = extents::<2>(n, first)?;
        let codes = if n.flag(flip, false)? { n.transpose(codes, &[1, 0]) } else { codes };
        operands.push(dequantized_view(n, codes, [first, first + 1, first + 2])?);
    }
    let mut y = multiply_reals(n, operands[0], operands[1])?;
    let alpha = n.float("alpha", 1.0)?;
    if let (Some(bias), Some(a_scale), Some(b_scale)) = (spread(n, 6, y)?, n.scalar_input(1)?, spread(n, 4, y)?) {
        let real = |value: Expr| value.cast(DType::F32);
        y = n.map(&y.shape(), |at| y.at(at) + real(bias.at(at)) * (real(a_scale) * real(b_scale.at(at))));
    }
    let y = n.apply(y, |y| y * alpha);
    if n.optional(8)?.is_some() {
        return quantized(n, y, 7, 0);
    }
    Ok(n.scalar_input(7)?.map_or(y, |scale| n.apply(y, |y| y / scale.cast(DType::F32))).into())
}
