//! Axes of the inputs that share a name may differ until they meet.

use crate::{runs::*, support::*};
use aotc_frontend::{
    AxisSize, Model, Options, import,
    proto::{GraphProto, NodeProto, tensor_proto::DataType},
};
use aotc_ir::graph::Graph;
use prost::Message;

fn of_two(shape: &str, nodes: Vec<NodeProto>) -> Graph {
    graph_of(vec![float_input("a", shape), float_input("b", shape)], nodes, Vec::new())
}

#[test]
fn only_the_axes_that_meet_are_one_size() {
    let graph = of_two("rows, columns", vec![node("Concat", "a, b", "y", &[int("axis", 1)])]);
    let [a, b] = [0, 1].map(|input| &graph.inputs[input].shape);
    assert!(a[0] == b[0] && a[1] != b[1]);
    assert_eq!(aotc_ir::expr::list(&graph.outputs[0].reported_shape), "rows, 2*columns");
    let joined = array(&[2, 3], &[1.0, 1.0, -2.0, -2.0, 3.0, -4.0]);
    assert_eq!(run(&graph, &[alternating(&[2, 1]), alternating(&[2, 2])]), Ok(joined));
    assert_fails(&graph, &[alternating(&[2, 1]), alternating(&[3, 1])], "\"b\"");
}

#[test]
fn options_give_an_input_of_undeclared_rank_dynamic_sizes() {
    keep_tables_open();
    let input = vec![typed("x", DataType::Float, None)];
    let bytes = model(GraphProto { input, ..graph(vec![node("Neg", "x", "y", &[])], Vec::new()) }).encode_to_vec();
    let shape = vec![AxisSize::Named("batch".into()), AxisSize::Fixed(2)];
    let options = Options { input_shapes: [("x".into(), shape)].into(), ..Options::default() };
    let graph = import(&Model::decode(bytes.into(), None).unwrap(), &options).unwrap();
    assert_eq!(run(&graph, &[alternating(&[1, 2])]), Ok(array(&[1, 2], &[-1.0, 2.0])));
    assert_eq!(run(&graph, &[alternating(&[0, 2])]), Ok(array(&[0, 2], &[])));
}

#[test]
fn sizes_that_are_broadcast_leave_no_trace() {
    let graph = of_two("n, n", vec![node("Add", "a, b", "y", &[])]);
    assert!(graph.inputs[0].shape == graph.inputs[1].shape && graph.outputs[0].shape == graph.inputs[0].shape);
    assert!(!graph.to_string().contains(">="), "{graph}");
    assert_eq!(run(&graph, &[alternating(&[1, 2]), alternating(&[1, 2])]), Ok(array(&[1, 2], &[2.0, -4.0])));
}

#[test]
fn a_state_may_be_smaller_than_its_name_says() {
    let nodes = |step: &str| {
        vec![
            node("Slice", &format!("a, zero, far, one, {step}"), "features", &[]),
            node("Shape", "features", "shape", &[]),
            node("Expand", "b, shape", "state", &[]),
            node("Add", "features, state", "y", &[]),
        ]
    };
    let halving = of_two("batch, width", nodes("two"));
    let frame = || alternating(&[2, 4]);
    assert_eq!(run(&halving, &[frame(), array(&[1, 1], &[10.0])]), Ok(array(&[2, 2], &[11.0, 13.0, 15.0, 17.0])));
    assert_eq!(run(&halving, &[frame(), alternating(&[2, 2])]), Ok(array(&[2, 2], &[2.0, 1.0, 8.0, 3.0])));
    assert_fails(&halving, &[frame(), alternating(&[2, 3])], "broadcast");

    let whole = of_two("batch, width", nodes("one"));
    assert_eq!(run(&whole, &[alternating(&[2, 1]), array(&[1, 1], &[10.0])]), Ok(array(&[2, 1], &[11.0, 8.0])));
    assert_fails(&whole, &[frame(), alternating(&[3, 4])], "cannot be expanded");
}

#[test]
fn sizes_that_meet_in_one_branch_may_differ_in_the_other() {
    let side = |name: &str, node: NodeProto| {
        subgraph(name, GraphProto { output: vec![untyped(&node.output[0])], ..graph(vec![node], Vec::new()) })
    };
    let sides = [
        side("then_branch", node("Mul", "a, cache", "later", &[])),
        side("else_branch", node("Neg", "a", "first", &[])),
    ];
    let inputs = vec![float_input("a", "n"), float_input("cache", "n"), input("has_cache", DataType::Bool, &[])];
    let graph = graph_of(inputs, vec![node("If", "has_cache", "y", &sides)], Vec::new());
    assert_eq!(graph.outputs[0].shape, graph.inputs[0].shape);
    let given = |cached: i64, has_cache: bool| [alternating(&[2]), alternating(&[cached]), flag(has_cache)];
    assert_eq!(run(&graph, &given(0, false)), Ok(array(&[2], &[-1.0, 2.0])));
    assert_eq!(run(&graph, &given(2, true)), Ok(array(&[2], &[1.0, 4.0])));
    assert!(run(&graph, &given(3, true)).is_err());
}

#[test]
fn the_caches_of_all_layers_meet_through_the_mask() {
    let layer = |cache: &str| {
        let keys = format!("{cache}_keys");
        [
            node("Concat", &format!("{cache}, x"), &keys, &[int("axis", 0)]),
            node("Mul", &format!("{keys}, mask"), &format!("{cache}_out"), &[]),
        ]
    };
    let nodes = [&layer("a")[..], &layer("b"), &[node("Concat", "a_out, b_out", "y", &[int("axis", 0)])]].concat();
    let inputs = [("a", "past"), ("b", "past"), ("x", "new"), ("mask", "total")];
    let graph = graph_of(inputs.map(|(name, size)| float_input(name, size)).into(), nodes, Vec::new());
    assert_eq!(graph.inputs[0].shape, graph.inputs[1].shape);
}
