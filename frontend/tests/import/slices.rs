//! Sequences and slices whose lengths only the run knows.

use crate::{runs::*, support::*};
use aotc_frontend::proto::{GraphProto, NodeProto, TensorProto, tensor_proto::DataType};
use aotc_ir::graph::{Graph, Step};

fn scalar(name: &str, value: i64) -> TensorProto {
    TensorProto { dims: Vec::new(), ..integers(name, &[value]) }
}

/// `y` stacks the `item` that `nodes` give for each `trip` below `trips`.
fn stacking_loop(nodes: Vec<NodeProto>) -> NodeProto {
    let body = GraphProto {
        input: vec![input("trip", DataType::Int64, &[]), input("goes_on", DataType::Bool, &[])],
        output: vec![untyped("goes_on"), untyped("item")],
        ..graph(nodes, Vec::new())
    };
    node("Loop", "trips, ", "y", &[subgraph("body", body)])
}

fn with_integers(shape: &str, nodes: Vec<NodeProto>) -> Graph {
    let inputs = vec![float_input("x", shape), named_input("k", DataType::Int64, "count")];
    graph_of(inputs, nodes, vec![scalar("unit", 1)])
}

#[test]
fn a_tensor_is_split_by_any_number_of_lengths() {
    let sum = vec![
        node("SequenceAt", "pieces, trip", "piece", &[]),
        node("ReduceSum", "piece, one", "item", &[int("keepdims", 0)]),
    ];
    let split = node("SplitToSequence", "x, k", "pieces", &[int("axis", 1)]);
    let graph = with_integers("2, n", vec![split, node("SequenceLength", "pieces", "trips", &[]), stacking_loop(sum)]);
    let sums = array(&[3, 2], &[2.0, 6.0, 0.0, 0.0, -4.0, -8.0]);
    assert_eq!(run(&graph, &[alternating(&[2, 4]), integer_array(&[3, 0, 1])]), Ok(sums));
    for lengths in [&[3, 2][..], &[5, -1], &[i64::MAX, i64::MAX, 6], &[]] {
        assert_fails(&graph, &[alternating(&[2, 4]), integer_array(lengths)], "must add up");
    }
}

#[test]
fn a_scalar_split_of_one_drops_the_axis_if_asked_to() {
    for shape in ["2, 3", "2, n"] {
        let item = |split: &str| {
            let split =
                node("SplitToSequence", &format!("x, {split}"), "pieces", &[int("axis", 1), int("keepdims", 0)]);
            let nodes = vec![split, node("SequenceAt", "pieces, unit", "y", &[])];
            let graph =
                graph_of(vec![float_input("x", shape)], nodes, vec![scalar("unit", 1), integers("units", &[1; 3])]);
            run(&graph, &[alternating(&[2, 3])])
        };
        assert_eq!(item("unit"), Ok(array(&[2], &[-2.0, 5.0])));
        assert_eq!(item("units"), Ok(array(&[2, 1], &[-2.0, 5.0])));
    }
}

#[test]
fn a_short_slice_at_a_run_time_position_can_be_a_shape() {
    let nodes = vec![
        node("Gather", "k, zero", "start", &[]),
        node("Add", "start, two", "end", &[]),
        node("Slice", "k, start, end", "shape", &[]),
        node("Reshape", "x, shape", "y", &[]),
    ];
    let graph = with_integers("n", nodes);
    assert_eq!(run(&graph, &[alternating(&[6]), integer_array(&[2, 9, 3, 2])]), Ok(alternating(&[3, 2])));
    assert_fails(&graph, &[alternating(&[6]), integer_array(&[1, 6])], "must have 2 elements");
}

#[test]
fn a_loop_slices_between_offsets() {
    let bag = vec![
        node("Unsqueeze", "trip, zero", "at", &[]),
        node("Add", "at, one", "next", &[]),
        node("Add", "at, two", "after", &[]),
        node("Slice", "k, at, next", "start", &[]),
        node("Slice", "k, next, after", "end", &[]),
        node("Slice", "x, start, end", "bag", &[]),
        node("ReduceSum", "bag", "item", &[int("keepdims", 0)]),
    ];
    let nodes = vec![node("Size", "k", "offsets", &[]), node("Sub", "offsets, unit", "trips", &[]), stacking_loop(bag)];
    let sums = run(&with_integers("n", nodes), &[alternating(&[5]), integer_array(&[0, 2, 2, 5])]);
    assert_eq!(sums, Ok(array(&[3], &[-1.0, 0.0, 4.0])));
}

/// `count` slices of slices, whose start, end and step go round `bounds`.
fn chain(count: usize, bounds: &[[i64; 3]]) -> Graph {
    let name = |at: usize| if at == count { "y".into() } else { format!("x{at}") };
    let mut nodes = Vec::new();
    let mut constants = Vec::new();
    for (at, bounds) in (0..count).zip(bounds.iter().cycle()) {
        constants.extend(
            ["start", "end", "step"]
                .iter()
                .zip(bounds)
                .map(|(role, &value)| integers(&format!("{role}{at}"), &[value])),
        );
        nodes.push(node("Slice", &format!("x{at}, start{at}, end{at}, zero, step{at}"), &name(at + 1), &[]));
    }
    graph_of(vec![float_input("x0", "n")], nodes, constants)
}

#[test]
fn the_size_of_a_slice_of_slices_stays_short() {
    let graph = chain(200, &[[1, i64::MAX, 1], [1, -1, 1]]);
    assert!(graph.outputs[0].shape[0].to_string().len() < 60, "{}", graph.outputs[0].shape[0]);
    assert!(!graph.steps.iter().any(|step| matches!(step, Step::Bind(..))));
    assert_eq!(run(&graph, &[alternating(&[302])]), Ok(array(&[2], &[201.0, -202.0])));
}

#[test]
fn slices_of_slices_agree_with_those_of_a_vector() {
    fn sliced(values: &[f32], [start, end, step]: [i64; 3]) -> Vec<f32> {
        let size = values.len() as i64;
        let wrapped = |at: i64| if at < 0 { at + size } else { at };
        let picks = |at: &i64| match step {
            1.. => (wrapped(start).max(0)..wrapped(end)).contains(at) && (at - wrapped(start).max(0)) % step == 0,
            _ => *at <= wrapped(start).max(0) && *at > wrapped(end),
        };
        let picked = (0..size).filter(picks).map(|at| values[at as usize]);
        if step > 0 { picked.collect() } else { picked.rev().collect() }
    }
    let kinds = [
        [1, i64::MAX, 1],
        [2, -1, 1],
        [1, 50, 1],
        [-40, i64::MAX, 1],
        [-45, -2, 1],
        [-50, 44, 1],
        [0, -1, 2],
        [-2, i64::MIN, -1],
    ];
    for (first, second) in kinds.iter().flat_map(|&first| kinds.map(|second| (first, second))) {
        let graph = chain(8, &[first, second]);
        for size in [0, 1, 9, 47, 120] {
            let values = Vec::from_iter((0..size).map(|at| at as f32));
            let expected =
                [first, second].repeat(4).into_iter().fold(values.clone(), |values, bounds| sliced(&values, bounds));
            let expected = array(&[expected.len() as i64], &expected);
            assert_eq!(run(&graph, &[array(&[size], &values)]), Ok(expected), "{first:?}, {second:?} of {size}");
        }
    }
}
