//! The results of single nodes on constants.

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, TensorProto, tensor_proto::DataType};
use aotc_interpreter::run_graph;
use aotc_ir::passes::hoist_checks;

/// The `float32` output named `y`, of one node whose inputs are all constants.
pub fn result(
    operator: &str,
    wiring: [&str; 2],
    attributes: &[AttributeProto],
    constants: Vec<TensorProto>,
) -> Vec<f32> {
    let nodes = vec![node(operator, wiring[0], wiring[1], attributes)];
    let graph = hoist_checks(&imported(&model(graph(nodes, constants))));
    assert_eq!(graph.outputs[0].element.name, "float32");
    let y = run_graph(&graph, &[]).unwrap().remove(0);
    y.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32]) {
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(agree, "{actual:?} is not {expected:?}");
}

pub fn bytes(name: &str, element: DataType, dims: &[i64], values: &[i16]) -> TensorProto {
    raw(name, element, dims, values.iter().map(|&value| value as u8).collect())
}

pub fn lengths(name: &str, values: &[i32]) -> TensorProto {
    TensorProto { int32_data: values.into(), ..raw(name, DataType::Int32, &[values.len() as i64], Vec::new()) }
}
