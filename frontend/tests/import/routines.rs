//! Routines in the interpreter, which stops at any index that compiled code takes on trust.

use crate::support::*;
use aotc_frontend::proto::{
    AttributeProto, GraphProto, NodeProto, TensorProto, attribute_proto::AttributeType, tensor_proto::DataType,
};
use aotc_interpreter::{Array, run_graph};
use aotc_ir::{
    graph::{Graph, Step},
    passes::{fuse, hoist_checks, update_in_place},
};

/// A graph from `x` to `y`.
fn from_x(shape: &[i64], nodes: Vec<NodeProto>, constants: Vec<TensorProto>) -> Graph {
    let input = vec![input("x", DataType::Float, shape)];
    hoist_checks(&imported(&model(GraphProto { input, ..graph(nodes, constants) })))
}

fn run(graph: &Graph, x: &[f32]) -> Vec<u8> {
    let shape = graph.inputs[0].shape.iter().map(|extent| extent.estimate()).collect();
    let bytes = x.iter().flat_map(|x| x.to_le_bytes()).collect();
    run_graph(graph, &[Array { shape, bytes }]).unwrap().remove(0).bytes
}

fn as_floats(bytes: Vec<u8>) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn as_integers(bytes: Vec<u8>) -> Vec<i64> {
    bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect()
}

#[test]
fn a_long_running_sum_does_not_drift() {
    const LENGTH: i64 = 20_000;
    for columns in [1, 5] {
        let graph = from_x(&[LENGTH, columns], vec![node("CumSum", "x, axis", "y", &[])], vec![integers("axis", &[0])]);
        let sums = as_floats(run(&graph, &vec![0.1; (LENGTH * columns) as usize]));
        for (at, sum) in (0..).zip(sums) {
            let exact = f64::from(0.1f32) * (at / columns + 1) as f64;
            assert!((f64::from(sum) / exact - 1.0).abs() < 2e-7, "{sum} is not {exact}");
        }
    }
}

#[test]
fn top_k_is_a_stable_sort_in_any_order_of_the_elements() {
    let noise = |at: i64| ((at * at * 37 + 11) % 101 - 50) as f32;
    let rows: [&dyn Fn(i64) -> f32; 4] =
        [&noise, &|at| at as f32, &|at| -at as f32, &|at| [0.0, -0.0][at as usize % 2]];
    for (size, k) in [(1, 1), (20, 3), (300, 8), (300, 9), (97, 97), (500, 40)] {
        let graph = from_x(&[size], vec![node("TopK", "x, k", "values, y", &[])], vec![integers("k", &[k])]);
        for row in rows {
            let mut expected = Vec::from_iter(0..size);
            expected.sort_by(|&a, &b| row(b).partial_cmp(&row(a)).unwrap());
            assert_eq!(as_integers(run(&graph, &Vec::from_iter((0..size).map(row)))), expected[..k as usize]);
        }
    }
}

#[test]
fn suppression_looks_past_the_first_block_of_kept_boxes() {
    // Box i + 100 nearly covers box i, and has a lower score.
    let corners = (0..200).flat_map(|at| [(at % 100 * 20 + at / 100) as f32, -5.0, (at % 100 * 20 + 10) as f32, 5.0]);
    let constants = vec![
        floats("boxes", &[1, 200, 4], &Vec::from_iter(corners)),
        integers("limit", &[200]),
        floats("overlap", &[], &[0.5]),
    ];
    let graph = from_x(&[1, 1, 200], vec![node("NonMaxSuppression", "boxes, x, limit, overlap", "y", &[])], constants);
    let chosen = as_integers(run(&graph, &Vec::from_iter((0..200).map(|at| -at as f32))));
    assert_eq!(chosen, Vec::from_iter((0..100).flat_map(|at| [0, 0, at])));
}

/// Adds [10, -20] to row `step` of the state `next` in each of three steps, and then does `rest` to give `after`.
fn scattering_loop(rest: NodeProto) -> Graph {
    let named = |list: &str| Vec::from_iter(names(list).iter().map(|name| untyped(name)));
    let add = AttributeProto { s: Some("add".into()), ..attribute("reduction", AttributeType::String) };
    let steps =
        vec![node("Reshape", "step, shape", "at", &[]), node("ScatterND", "state, at, row", "next", &[add]), rest];
    let body = GraphProto { input: named("step, again, state"), output: named("again, after"), ..graph(steps, vec![]) };
    let constants = vec![integers("count", &[3]), integers("shape", &[1, 1]), floats("row", &[1, 2], &[10.0, -20.0])];
    let nodes = vec![node("Loop", "count, , x", "y", &[subgraph("body", body)])];
    update_in_place(&fuse(&from_x(&[4, 2], nodes, constants)))
}

/// How many maps in the loop write a whole state.
fn copies_per_step(graph: &Graph) -> usize {
    let in_loop = graph.steps.iter().flat_map(Step::regions).flatten();
    in_loop.filter(|step| matches!(step, Step::Map(map) if map.count().is(8))).count()
}

#[test]
fn a_state_is_updated_in_place_unless_its_old_value_is_read() {
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let plain = scattering_loop(node("Identity", "next", "after", &[]));
    assert_eq!(copies_per_step(&plain), 0, "{plain}");
    assert_eq!(as_floats(run(&plain, &x)), [11.0, -18.0, 13.0, -16.0, 15.0, -14.0, 7.0, 8.0]);
    let reading = scattering_loop(node("Max", "next, state", "after", &[]));
    assert_eq!(copies_per_step(&reading), 2, "{reading}");
    assert_eq!(as_floats(run(&reading, &x)), [11.0, 2.0, 13.0, 4.0, 15.0, 6.0, 7.0, 8.0]);
}

#[test]
fn a_routine_writes_an_output_directly() {
    let graph = from_x(&[3, 40], vec![node("CumSum", "x, axis", "y", &[])], vec![integers("axis", &[1])]);
    let graph = update_in_place(&fuse(&graph));
    assert!(graph.outputs[0].storage.is_blank(), "{graph}");
    assert_eq!(as_floats(run(&graph, &[-1.0; 120]))[38..42], [-39.0, -40.0, -1.0, -2.0]);
}
