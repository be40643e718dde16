//! Running imported graphs in the interpreter.

use crate::support::*;
use aotc_frontend::proto::{GraphProto, NodeProto, TensorProto, ValueInfoProto, tensor_proto::DataType};
use aotc_interpreter::{Array, Stop, run_graph};
use aotc_ir::{graph::Graph, passes::hoist_checks};

/// An input whose sizes are numbers and names, separated by commas.
pub fn named_input(name: &str, element: DataType, shape: &str) -> ValueInfoProto {
    let sizes = names(shape).into_iter().map(|size| size.parse().map_or(DimParam(size), DimValue));
    typed(name, element, Some(sizes.collect()))
}

pub fn float_input(name: &str, shape: &str) -> ValueInfoProto {
    named_input(name, DataType::Float, shape)
}

/// The graph of these nodes. They may read the vectors `zero`, `one`, `two`, `last` (−1) and `far`.
pub fn graph_of(input: Vec<ValueInfoProto>, nodes: Vec<NodeProto>, mut constants: Vec<TensorProto>) -> Graph {
    let common = [("zero", 0), ("one", 1), ("two", 2), ("last", -1), ("far", i64::MAX)];
    constants.extend(common.map(|(name, value)| integers(name, &[value])));
    imported(&model(GraphProto { input, ..graph(nodes, constants) }))
}

pub fn array(shape: &[i64], values: &[f32]) -> Array {
    Array { shape: shape.into(), bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect() }
}

pub fn integer_array(values: &[i64]) -> Array {
    Array { shape: vec![values.len() as i64], bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect() }
}

pub fn flag(holds: bool) -> Array {
    Array { shape: Vec::new(), bytes: vec![holds.into()] }
}

/// 1, −2, 3, −4 and so on.
pub fn alternating(shape: &[i64]) -> Array {
    let values = (1..=shape.iter().product()).map(|at: i64| if at % 2 == 0 { -at } else { at } as f32);
    array(shape, &Vec::from_iter(values))
}

/// The first output, or the message of the check that fails.
pub fn run(graph: &Graph, inputs: &[Array]) -> Result<Array, String> {
    match run_graph(&hoist_checks(graph), inputs) {
        Ok(mut outputs) => Ok(outputs.remove(0)),
        Err(Stop::Check(message) | Stop::Lookup(message)) => Err(message.to_string()),
        Err(Stop::Undefined(fault)) => panic!("{fault}"),
    }
}

#[track_caller]
pub fn assert_fails(graph: &Graph, inputs: &[Array], cause: &str) {
    let message = run(graph, inputs).expect_err("the run must fail");
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
