//! Sizes stay plain arithmetic, so that later operators can still prove things about them.

use crate::support::*;
use aotc_frontend::proto::{GraphProto, NodeProto, OperatorSetIdProto, TensorProto, tensor_proto::DataType};
use aotc_interpreter::{Array, Stop, run_graph};
use aotc_ir::{
    Node,
    graph::{Graph, Step},
    passes::hoist_checks,
};

/// `inputs` are float tensors of `rank` whose sizes are all unknown and unrelated.
fn dynamic(inputs: &str, rank: usize, nodes: Vec<NodeProto>, constants: Vec<TensorProto>) -> Graph {
    let input = names(inputs).iter().map(|name| input(name, DataType::Float, &vec![-1; rank])).collect();
    imported(&model(GraphProto { input, ..graph(nodes, constants) }))
}

fn count(graph: &Graph, is_counted: impl Fn(&Step) -> bool) -> usize {
    graph.steps.iter().filter(|step| is_counted(step)).count()
}

#[test]
fn nearest_resize_by_an_integer_is_a_view() {
    let graph = dynamic("x", 1, vec![node("Resize", "x, , scales", "y", &[])], vec![floats("scales", &[1], &[3.0])]);
    let x = graph.inputs[0].storage;
    let y = graph.outputs[0].storage;
    assert_eq!(y.dim(0), x.dim(0) * 3);
    let source = aotc_ir::Dim::from(y.axes()[0]) / 3;
    assert!(y.body().is_some_and(|body| body.node() == Node::Load(x, vec![source])), "{graph}");
}

#[test]
fn one_mask_selects_one_size() {
    let nodes = vec![node("NonZero", "x", "a", &[]), node("NonZero", "x", "b", &[]), node("Add", "a, b", "y", &[])];
    let graph = dynamic("x", 2, nodes, Vec::new());
    assert_eq!(count(&graph, |step| matches!(step, Step::Bind(..))), 1);
    assert_eq!(count(&graph, |step| matches!(step, Step::Check(_))), 0);
}

#[test]
fn unrelated_sizes_are_broadcast_once() {
    let nodes = vec![
        node("Add", "a, b", "c", &[]),
        node("Add", "c, a", "d", &[]),
        node("Add", "b, d", "e", &[]),
        node("Add", "e, c", "y", &[]),
    ];
    assert_eq!(count(&dynamic("a, b", 1, nodes, Vec::new()), |step| matches!(step, Step::Check(_))), 1);
}

#[test]
fn a_slice_of_position_embeddings_leaves_the_length_plain() {
    let nodes = vec![
        node("Shape", "past", "start", &[]),
        node("Shape", "x", "count", &[]),
        node("Add", "start, count", "end", &[]),
        node("Slice", "table, start, end", "positions", &[]),
        node("Add", "x, positions", "y", &[]),
    ];
    let graph = dynamic("x, past", 1, nodes, vec![floats("table", &[4], &[10.0, -20.0, 30.0, -40.0])]);
    assert_eq!(graph.outputs[0].shape, graph.inputs[0].shape);
    let run = |count: usize, past: usize| {
        let ones = |size: usize| Array { shape: vec![size as i64], bytes: 1f32.to_le_bytes().repeat(size) };
        let y = run_graph(&hoist_checks(&graph), &[ones(count), ones(past)])?.remove(0);
        Ok(y.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect::<Vec<_>>())
    };
    assert_eq!(run(2, 1), Ok(vec![-19.0, 31.0]));
    assert_eq!(run(0, 9), Ok(vec![]));
    // The table's last row alone is broadcast.
    assert_eq!(run(2, 3), Ok(vec![-39.0, -39.0]));
    for (count, past) in [(3, 2), (1, 4)] {
        assert!(matches!(run(count, past), Err(Stop::Check(message)) if message.contains("do not broadcast")));
    }
}

#[test]
fn a_size_that_may_be_zero_is_no_divisor() {
    let nodes = |operator: &str, dividend: &str| {
        vec![
            node("Shape", "x", "size", &[]),
            node("Range", "zero, size, one", "all", &[]),
            node(operator, &format!("{dividend}, size"), "wrapped", &[]),
            node("Gather", "x, wrapped", "y", &[]),
        ]
    };
    let constants = || vec![integers("some", &[3, 4, 5]), integers("zero", &[0]), integers("one", &[1])];
    let run = |graph: &Graph, values: &[f32]| {
        let x =
            Array { shape: vec![values.len() as i64], bytes: values.iter().flat_map(|x| x.to_le_bytes()).collect() };
        let y = run_graph(&hoist_checks(graph), &[x])?.remove(0);
        Ok(y.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect::<Vec<_>>())
    };
    let graph = dynamic("x", 1, nodes("Mod", "some"), constants());
    assert_eq!(run(&graph, &[-1.0, 7.0]), Ok(vec![7.0, -1.0, 7.0]));
    assert!(matches!(run(&graph, &[]), Err(Stop::Lookup(_))));
    let graph = dynamic("x", 1, nodes("Div", "some"), constants());
    assert_eq!(run(&graph, &[-1.0, 7.0, 2.0, 0.5]), Ok(vec![-1.0, 7.0, 7.0]));
    assert!(matches!(run(&graph, &[]), Err(Stop::Check(message)) if message.contains("must not be 0")));
    // Nothing is divided where the dividend is as empty, and the Gather is still a view.
    let graph = dynamic("x", 1, nodes("Mod", "all"), constants());
    assert_eq!(run(&graph, &[]), Ok(vec![]));
    assert!(graph.outputs[0].storage.body().is_some_and(|body| matches!(body.node(), Node::Load(..))), "{graph}");
}

#[test]
fn a_loop_without_trips_stacks_no_negative_extent() {
    let body = GraphProto {
        input: vec![input("trip", DataType::Int64, &[]), input("goes_on", DataType::Bool, &[])],
        output: vec![input("goes_on", DataType::Bool, &[]), input("cropped", DataType::Float, &[-1])],
        ..graph(vec![node("Pad", "x, pads", "cropped", &[])], Vec::new())
    };
    let body = subgraph("body", body);
    let nodes = vec![node("Size", "x", "trips", &[]), node("Loop", "trips, ", "y", &[body])];
    let graph = hoist_checks(&dynamic("x", 1, nodes, vec![integers("pads", &[-2, 0])]));
    for (size, stacked) in [(0, [0, 0]), (3, [3, 1])] {
        let x = Array { shape: vec![size], bytes: vec![0; 4 * size as usize] };
        assert_eq!(run_graph(&graph, &[x]).unwrap()[0].shape, stacked);
    }
}

#[test]
fn hundreds_of_unrelated_sizes_are_broadcast() {
    let inputs = (0..300).map(|number| format!("x{number}")).collect::<Vec<_>>().join(",");
    let graph = hoist_checks(&dynamic(&inputs, 1, vec![node("Sum", &inputs, "y", &[])], Vec::new()));
    let ones = |size: usize| Array { shape: vec![size as i64], bytes: 1f32.to_le_bytes().repeat(size) };
    let given: Vec<Array> = (0..300).map(|number| ones(if number % 70 == 25 { 3 } else { 1 })).collect();
    assert_eq!(run_graph(&graph, &given), Ok(vec![Array { shape: vec![3], bytes: 300f32.to_le_bytes().repeat(3) }]));
}

#[test]
fn causal_attention_needs_a_key_for_each_query() {
    let attributes = [int("num_heads", 2), int("unidirectional", 1)];
    let nodes = vec![node("com.microsoft.MultiHeadAttention", "q, k, k", "y", &attributes)];
    let input = vec![input("q", DataType::Float, &[1, 1, 8]), input("k", DataType::Float, &[1, 5, 8])];
    let mut model = model(GraphProto { input, ..graph(nodes, Vec::new()) });
    model.opset_import.push(OperatorSetIdProto { domain: Some("com.microsoft".into()), version: Some(1) });
    assert_refused(&model, "one new key for each query");
}
