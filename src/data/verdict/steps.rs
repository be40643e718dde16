//! The quantization step of a model's output: the distance between the values that it can take.

use crate::data::{self, compare::largest};
use aotc_frontend::{Model, proto::GraphProto};
use aotc_loader::{DType, Tensor};

/// Operators that give only values of their first input.
const SELECTING: [&str; 11] = [
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "MaxPool",
    "Relu",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// `None` unless the output is quantized. Wider integers are labels or indices, to which 1 is no small error.
pub fn step_size(model: &Model, output: &str, dtype: DType) -> Option<f64> {
    if matches!(dtype, DType::INT8 | DType::UINT8 | DType::INT16 | DType::UINT16) {
        return Some(1.0);
    }
    let graph = model.proto.graph.as_ref()?;
    let mut name = output;
    // The model has been compiled, so its graph has no cycle.
    loop {
        let node = graph.node.iter().find(|node| node.output.first().is_some_and(|first| first == name))?;
        match node.op_type() {
            "DequantizeLinear" => return only_scale(model, graph, node.input.get(1)?),
            operator if SELECTING.contains(&operator) => name = node.input.first()?,
            _ => return None,
        }
    }
}

/// The value of a constant that has one element.
fn only_scale(model: &Model, graph: &GraphProto, name: &str) -> Option<f64> {
    let initializer = graph.initializer.iter().find(|tensor| tensor.name() == name);
    let constant = graph.node.iter().find(|node| node.op_type() == "Constant" && node.output == [name]);
    let raw = model.tensor(initializer.or_else(|| constant?.attribute.first()?.t.as_ref())?).ok()?;
    let scales = data::numbers(&Tensor::from_bytes(data::dtype(raw.element.code()), &raw.shape, &*raw.data).ok()?)?;
    Some(largest(&scales)).filter(|&scale| scales.len() == 1 && scale > 0.0)
}
