//! Files as tools really write them.

use crate::support::*;
use aotc_frontend::RawTensor;
use aotc_frontend::proto::{
    AttributeProto, GraphProto, ModelProto, OperatorSetIdProto, SparseTensorProto, TensorProto, tensor_proto::DataType,
};
use prost::Message;

#[test]
fn nodes_may_be_unsorted_or_unused() {
    let nodes = vec![node("Neg", "a", "y", &[]), node("com.acme.Log", "a", "unused", &[]), node("Relu", "x", "a", &[])];
    let mut model = model(graph(nodes, vec![floats("x", &[2], &[-1.0, 2.0])]));
    model.opset_import.insert(0, OperatorSetIdProto { domain: Some("com.acme".into()), version: Some(1000) });
    assert_eq!(output_values(&imported(&model)), [0.0, -2.0]);
}

#[test]
fn an_input_with_an_initializer_is_a_constant() {
    let graph = imported(&model(GraphProto {
        input: vec![input("y", DataType::Float, &[1])],
        ..graph(vec![], vec![floats("y", &[1], &[4.0])])
    }));
    assert!(graph.inputs.is_empty());
    assert_eq!(output_values(&graph), [4.0]);
}

#[test]
fn negative_sizes_are_separate_unknowns_and_annotations_do_not_count() {
    let stale = input("y", DataType::Int64, &[7]);
    let input = vec![input("x", DataType::Float, &[-1, -1, 3])];
    let node = vec![node("Relu", "x", "y", &[])];
    let graph = imported(&model(GraphProto {
        input,
        node,
        output: vec![stale.clone()],
        value_info: vec![stale],
        ..Default::default()
    }));
    let shape = &graph.inputs[0].shape;
    assert!(shape[0].constant().is_none() && shape[0] != shape[1]);
    assert!(graph.outputs[0].shape == *shape && graph.outputs[0].element.name == "float32");
}

#[test]
fn an_optional_input_may_be_empty() {
    let constants = vec![floats("x", &[2], &[-5.0, 5.0]), floats("high", &[], &[1.0])];
    assert_eq!(
        output_values(&imported(&model(graph(vec![node("Clip", "x, , high", "y", &[])], constants)))),
        [-5.0, 1.0]
    );
}

#[test]
fn typed_fields_hold_every_width() {
    let cases: [(DataType, &[i32], [f64; 3]); 5] = [
        (DataType::Int8, &[-1, 2, -128], [-1.0, 2.0, -128.0]),
        (DataType::Float16, &[0x3c00, 0xc000, 0x3800], [1.0, -2.0, 0.5]),
        (DataType::Int4, &[0x2f, 0x08], [-1.0, 2.0, -8.0]),
        (DataType::Uint2, &[0b11_00_10], [2.0, 0.0, 3.0]),
        (DataType::Float6e2m3, &[0b001000, 0b111111, 0b000001], [1.0, -7.5, 0.125]),
    ];
    for (element, entries, expected) in cases {
        let x = TensorProto { int32_data: entries.into(), ..raw("x", element, &[3], vec![]) };
        assert_eq!(
            output_values(&imported(&model(graph(vec![node("Cast", "x", "y", &[int("to", 1)])], vec![x])))),
            expected
        );
    }
}

#[test]
fn the_oldest_files_have_no_opset_and_broadcast_by_attribute() {
    let attributes = [int("broadcast", 1), int("axis", 0), int("consumed_inputs", 0)]
        .map(|typed| AttributeProto { r#type: None, ..typed });
    let constants = vec![floats("a", &[2, 2], &[1.0, 2.0, 3.0, 4.0]), floats("b", &[2], &[10.0, 20.0])];
    let model = ModelProto {
        ir_version: Some(2),
        opset_import: vec![],
        ..model(graph(vec![node("Add", "a, b", "y", &attributes)], constants))
    };
    assert_eq!(output_values(&imported(&model)), [11.0, 12.0, 23.0, 24.0]);
}

#[test]
fn a_sparse_initializer_has_positions_or_coordinates() {
    let sparse = |dims: &[i64], shape: &[i64], indices: &[i64]| {
        let indices = Some(TensorProto { dims: shape.into(), ..integers("", indices) });
        let tensor = SparseTensorProto { values: Some(floats("y", &[2], &[4.0, -1.0])), indices, dims: dims.into() };
        model(GraphProto { sparse_initializer: vec![tensor], ..graph(vec![], vec![]) })
    };
    for model in [sparse(&[2, 3], &[2], &[1, 5]), sparse(&[2, 3], &[2, 2], &[0, 1, 1, 2])] {
        assert_eq!(output_values(&imported(&model)), [0.0, 4.0, 0.0, 0.0, 0.0, -1.0]);
    }
    assert_refused(&sparse(&[2, 3], &[2], &[1, -1]), "out of range");
    assert_refused(&sparse(&[2, 3], &[2, 2], &[0, 1, 0, 3]), "out of range");
    assert_refused(&sparse(&[2, 3], &[1], &[1]), "one integer index for each");
    assert_refused(&sparse(&[1 << 15, 1 << 15], &[2], &[1, 5]), "at most 1 GiB");
}

/// `file` with each `#` and `$` replaced by one of two bytes that are not UTF-8.
fn in_code_page(file: Vec<u8>) -> Vec<u8> {
    let stray = |byte| match byte {
        b'#' => 0xbe,
        b'$' => 0xed,
        _ => byte,
    };
    file.into_iter().map(stray).collect()
}

#[test]
fn names_that_are_not_utf8_stay_apart() {
    let constants = vec![floats("#", &[1], &[5.0]), floats("$", &[1], &[7.0])];
    let graph = GraphProto { output: vec![untyped("é#")], ..graph(vec![node("Sub", "#, $", "é#", &[])], constants) };
    let model = ModelProto { doc_string: Some("#$".into()), ..model(graph) };
    let graph = import_bytes(&in_code_page(model.encode_to_vec())).unwrap();
    assert_eq!(output_values(&graph), [-2.0]);
    assert_eq!(graph.outputs[0].name, r"é\xbe");
    let tensor = RawTensor::decode(in_code_page(floats("#", &[1], &[5.0]).encode_to_vec()).into()).unwrap();
    assert_eq!(tensor.data, 5f32.to_le_bytes()[..]);
}
