//! The fast Fourier transform against the sum that defines it.

use crate::support::*;
use aotc_frontend::proto::{GraphProto, tensor_proto::DataType, tensor_shape_proto::dimension::Value};
use aotc_interpreter::{Array, run_graph};
use aotc_ir::{graph::Graph, passes::hoist_checks};
use std::f64::consts::TAU;

#[test]
fn every_mix_of_radices_gives_the_defining_sum() {
    assert_defining_sums((1..=36).chain([70, 75, 96, 154]), DimValue);
}

#[test]
fn a_large_prime_factor_gives_the_defining_sum() {
    assert_defining_sums([131, 262], DimValue);
}

#[test]
fn a_length_from_the_run_gives_the_defining_sum() {
    assert_defining_sums((1..=9).chain([32, 33, 64]), |_| DimParam("n".into()));
}

#[test]
fn no_long_transform_sums_over_its_length() {
    for length in [DimValue(10_007), DimValue(2 * 1009), DimParam("n".into())] {
        let text = transform(length, 2, 0).to_string();
        assert!(!text.contains("sum("), "{text}");
    }
}

fn transform(length: Value, parts: i64, inverse: i64) -> Graph {
    let nodes = vec![node("DFT", "x", "y", &[int("inverse", inverse)])];
    let input = vec![typed("x", DataType::Double, Some(vec![DimValue(2), length, DimValue(parts)]))];
    hoist_checks(&imported(&model(GraphProto { input, ..graph(nodes, Vec::new()) })))
}

fn assert_defining_sums(lengths: impl IntoIterator<Item = i64>, declared: fn(i64) -> Value) {
    for (length, parts, inverse) in lengths.into_iter().flat_map(|n| [(n, 2, 0), (n, 2, 1), (n, 1, 0)]) {
        let graph = transform(declared(length), parts, inverse);
        let x: Vec<f64> = (0..2 * length * parts).map(|at| ((at * at * 37 + 11) % 101 - 50) as f64).collect();
        let bytes = x.iter().flat_map(|x| x.to_le_bytes()).collect();
        let y = run_graph(&graph, &[Array { shape: vec![2, length, parts], bytes }]).unwrap().remove(0);
        assert_eq!(y.shape, [2, length, 2]);
        let (turn, scale) = if inverse == 1 { (TAU, 1.0 / length as f64) } else { (-TAU, 1.0) };
        for (at, &bytes) in (0..).zip(y.bytes.as_chunks().0) {
            let signal = at / 2 / length;
            let bin = at / 2 % length;
            let part = at % 2;
            let term = |source: i64| {
                let angle =
                    turn * (source / parts * bin) as f64 / length as f64 + TAU / 4.0 * (source % parts - part) as f64;
                x[(signal * length * parts + source) as usize] * angle.cos()
            };
            let given = f64::from_le_bytes(bytes);
            let exact = (0..length * parts).map(term).sum::<f64>() * scale;
            assert!((given - exact).abs() < 1e-8, "{given} is not {exact}, at {at} of {length} with {parts} parts");
        }
    }
}
