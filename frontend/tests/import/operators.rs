//! What ONNX's node tests do not reach: random numbers, ties in Resize, long transforms and growing sequences.

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, GraphProto, attribute_proto::AttributeType, tensor_proto::DataType};
use aotc_interpreter::{Array, run_graph};
use aotc_ir::graph::Step;
use std::f64::consts::TAU;

fn drawn(operator: &str, attributes: &[AttributeProto]) -> Vec<f64> {
    let shape = AttributeProto { ints: vec![40, 50], ..attribute("shape", AttributeType::Ints) };
    let graph = imported(&model(graph(vec![node(operator, "", "y", &[attributes, &[shape]].concat())], Vec::new())));
    let keys = Array { shape: vec![2, 2], bytes: (1..=16).collect() };
    let bytes = run_graph(&graph, &[keys]).unwrap().remove(0).bytes;
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()
}

#[track_caller]
fn assert_moments(values: &[f64], mean: f64, deviation: f64) {
    let average = |term: &dyn Fn(f64) -> f64| values.iter().map(|&x| term(x)).sum::<f64>() / values.len() as f64;
    let actual_mean = average(&|x| x);
    let actual_deviation = average(&|x| (x - mean).powi(2)).sqrt();
    // Four standard errors of the mean.
    let slack = 4.0 * deviation / (values.len() as f64).sqrt();
    assert!((actual_mean - mean).abs() < slack, "the mean is {actual_mean}");
    assert!((actual_deviation - deviation).abs() < slack, "the deviation is {actual_deviation}");
}

#[test]
fn random_numbers_have_their_distribution() {
    assert_moments(&drawn("RandomNormal", &[float("mean", -3.0), float("scale", 2.0)]), -3.0, 2.0);
    assert_moments(&drawn("RandomUniform", &[float("low", -1.0), float("high", 5.0)]), 2.0, 3f64.sqrt());
}

#[test]
fn the_seed_decides_the_numbers() {
    let [first, again, other] = [1.0, 1.0, 2.0].map(|seed| drawn("RandomUniform", &[float("seed", seed)]));
    assert_eq!(first, again);
    assert!(first.iter().zip(&other).all(|(a, b)| a != b));
}

#[test]
fn a_split_transform_finds_a_tone() {
    let length = 260;
    let tone = 37;
    let signal = Vec::from_iter((0..length).map(|at| (TAU * (tone * at) as f64 / length as f64).sin() as f32));
    let nodes = vec![node("DFT", "x", "y", &[int("onesided", 1)])];
    let spectrum = output_values(&imported(&model(graph(nodes, vec![floats("x", &[length, 1], &signal)]))));
    assert_eq!(spectrum.len() as i64, (length / 2 + 1) * 2);
    for (position, value) in (0..).zip(spectrum) {
        let expected = if position == tone * 2 + 1 { -length as f64 / 2.0 } else { 0.0 };
        assert!((value - expected).abs() < 1e-3, "element {position} is {value}");
    }
}

#[test]
fn a_sequence_grows_in_place() {
    let named = |list: &str| Vec::from_iter(names(list).iter().map(|name| untyped(name)));
    let append = vec![node("SequenceInsert", "before, x", "after", &[])];
    let body =
        GraphProto { input: named("step, again, before"), output: named("again, after"), ..graph(append, Vec::new()) };
    let nodes = vec![
        node("SequenceEmpty", "", "empty", &[]),
        node("Loop", "count, , empty", "all", &[subgraph("body", body)]),
        node("ConcatFromSequence", "all", "y", &[int("axis", 0), int("new_axis", 1)]),
    ];
    let input = vec![input("x", DataType::Float, &[3]), input("count", DataType::Int64, &[])];
    let graph = imported(&model(GraphProto { input, ..graph(nodes, Vec::new()) }));
    let mut in_loop = graph.steps.iter().flat_map(Step::regions).flatten();
    assert!(in_loop.any(|step| matches!(step, Step::Append(_))), "{graph}");
    assert!(graph.outputs[0].shape[1].is(3));
}

/// The positions that a nearest Resize from `size` to `count` elements reads.
fn nearest(size: i64, count: i64, rounding: &str) -> Vec<f64> {
    let modes = [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", rounding)].map(|(name, mode)| {
        AttributeProto { s: Some(mode.as_bytes().to_vec().into()), ..attribute(name, AttributeType::String) }
    });
    let constants = vec![floats("x", &[size], &Vec::from_iter((0..size).map(|at| at as f32))), integers("n", &[count])];
    output_values(&imported(&model(graph(vec![node("Resize", "x, , , n", "y", &modes)], constants))))
}

#[test]
fn a_resize_by_sizes_meets_its_ties_exactly() {
    // In f32, 4 / (8 / 7) falls short of 3.5, and 1 / (2 / 14) of 7.
    assert_eq!(nearest(7, 8, "round_prefer_ceil"), [0.0, 1.0, 2.0, 3.0, 4.0, 4.0, 5.0, 6.0]);
    assert_eq!(nearest(14, 2, "floor"), [0.0, 7.0]);
}

#[test]
fn a_fused_activation_takes_its_second_parameter_without_the_first() {
    let name = AttributeProto { s: Some("HardSigmoid".into()), ..attribute("activation", AttributeType::String) };
    let gemm = node("com.microsoft.FusedGemm", "a, b", "y", &[name, float("activation_beta", 0.25)]);
    let constants = vec![floats("a", &[1, 1], &[1.25]), floats("b", &[1, 3], &[-2.0, 0.0, 1.0])];
    assert_eq!(output_values(&imported(&model(graph(vec![gemm], constants)))), [0.0, 0.25, 0.5]);
}

#[test]
fn one_hot_counts_from_the_end_only_from_opset_11() {
    let hot = |opset: i64| {
        let constants = vec![integers("at", &[-1, 1]), integers("depth", &[3]), floats("values", &[2], &[-2.0, 5.0])];
        output_values(&imported(&model_at(
            opset,
            graph(vec![node("OneHot", "at, depth, values", "y", &[])], constants),
        )))
    };
    assert_eq!(hot(9), [-2.0, -2.0, -2.0, -2.0, 5.0, -2.0]);
    assert_eq!(hot(11), [-2.0, -2.0, 5.0, -2.0, 5.0, -2.0]);
}
