//! `--weights` stays near the float model, and stores each weight once, in as many bits as it says.

use crate::support::*;
use aotc_frontend::proto::tensor_proto::DataType;
use serde_json::Value;

const WORDS: i64 = 150;
const WIDTH: i64 = 96;
/// No multiple of a block.
const HIDDEN: i64 = 200;

/// A table that is also the last product's factor, and an MLP between the two.
fn tied() -> Onnx {
    Onnx::default()
        .typed_input("ids", DataType::Int64, "n")
        .weight("table", &[WORDS, WIDTH])
        .weight("up", &[WIDTH, HIDDEN])
        .weight("down", &[HIDDEN, WIDTH])
        .node("x", "Gather", "table, ids")
        .node("wide", "MatMul", "x, up")
        .node("active", "Relu", "wide")
        .node("narrow", "MatMul", "active, down")
        .node("y", "Gemm", "narrow, table")
        .int("transB", 1)
        .outputs("x, wide, y")
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// The root mean square of the errors, over that of the expected values.
fn error(actual: &Tensor, expected: &Tensor) -> f32 {
    assert_eq!(actual.shape, expected.shape);
    let errors: f32 = floats(actual).iter().zip(floats(expected)).map(|(a, b)| (a - b).powi(2)).sum();
    (errors / floats(expected).iter().map(|value| value.powi(2)).sum::<f32>()).sqrt()
}

fn facts(model: &Onnx, flags: &[&str]) -> Value {
    let folder = scratch();
    let text = aotc().arg("inspect").arg(model.save(folder.path())).arg("--json").args(flags).succeeds();
    serde_json::from_str(&text).unwrap()
}

fn bits(facts: &Value) -> Vec<u64> {
    facts["quantized"].as_array().unwrap().iter().map(|weight| weight["bits"].as_u64().unwrap()).collect()
}

fn stays_near_the_floats(platform: Platform, cpus: &[&str]) {
    let set = |count: i64| {
        let data = (0..count).flat_map(|at| ((at * 37 + 149) % WORDS).to_le_bytes()).collect();
        let ids = Tensor { dtype: DataType::Int64.into(), shape: vec![count], data };
        DataSet { inputs: vec![ids.clone()], outputs: vec![ids; 3] }
    };
    let sets = [set(1), set(19)];
    let expected = run_model(&tied().compile(&[]), HOST, 1, &sets).concat();
    for cpu in cpus {
        for (weights, most) in [("int8", 0.015), ("int5", 0.06), ("int4", 0.12)] {
            let actual = run_model(&tied().compile(&["--weights", weights, "--cpu", cpu]), platform, 2, &sets).concat();
            let errors = Vec::from_iter(actual.iter().zip(&expected).map(|(a, b)| error(a, b)));
            assert!(errors.iter().all(|error| (1e-4..most).contains(error)), "{weights} on {cpu}: {errors:?}");
        }
    }
}

#[test]
fn stays_near_the_floats_on_x86() {
    stays_near_the_floats(X86_64, &["x86-64-v2", "x86-64-v3"]);
}

#[test]
fn stays_near_the_floats_on_arm() {
    stays_near_the_floats(AARCH64, &["armv8-a", "armv8.2-a+i8mm"]);
}

#[test]
fn a_tied_weight_is_stored_once() {
    let model = Onnx::default()
        .typed_input("ids", DataType::Int64, "n")
        .weight("table", &[960, 128])
        .node("x", "Gather", "table, ids")
        .node("y", "Gemm", "x, table")
        .int("transB", 1)
        .outputs("y");
    let all_of_arm = "armv8-a,armv8.2-a+dotprod,armv8.2-a+i8mm";
    for cpu in ["x86-64-v2", "x86-64-v3", "x86-64-v4+vnni", "armv8.2-a+dotprod", all_of_arm] {
        for (weights, bits) in [("int8", 8.5), ("int4", 6.5)] {
            let bytes = facts(&model, &["--weights", weights, "--cpu", cpu])["weight_bytes"].as_f64().unwrap();
            let least = 960.0 * 128.0 * bits / 8.0;
            assert!((least..1.05 * least).contains(&bytes), "{weights} on {cpu} takes {bytes} bytes");
        }
    }
}

#[test]
fn filters_are_stored_as_codes() {
    let model = Onnx::default()
        .input("x", "1, 64, 20, 24")
        .weight("square", &[96, 64, 3, 3])
        .weight("point", &[128, 96, 1, 1])
        .weight("strided", &[40, 128, 3, 3])
        .node("a", "Conv", "x, square")
        .node("b", "Conv", "a, point")
        .node("y", "Conv", "b, strided")
        .ints("strides", &[2, 2])
        .outputs("y");
    let x = Tensor::floats(&[1, 64, 20, 24], &noise(&[64, 20, 24]));
    let sets = [DataSet { inputs: vec![x.clone()], outputs: vec![x] }];
    let run = |flags: &[&str]| run_model(&model.compile(flags), HOST, 1, &sets).concat().remove(0);
    let expected = run(&[]);
    let float_bytes = 4.0 * f64::from(96 * 64 * 9 + 128 * 96 + 40 * 128 * 9);
    for (weights, share, most) in [("int8", 0.32, 0.015), ("int5", 0.23, 0.08), ("int4", 0.19, 0.16)] {
        let bytes = facts(&model, &["--weights", weights])["weight_bytes"].as_f64().unwrap();
        assert!(bytes < share * float_bytes, "{weights} takes {bytes} of {float_bytes} bytes");
        let error = error(&run(&["--weights", weights]), &expected);
        assert!((1e-4..most).contains(&error), "{weights} is off by {error}");
    }
}

/// Rounded each to its nearest, the nine taps would be three times as far off in sum as one is.
#[test]
fn the_errors_of_a_filters_taps_cancel_on_a_flat_image() {
    let error_with = |side: i64| {
        let mut rng = fastrand::Rng::with_seed(1);
        let weights = Vec::from_iter((0..96 * 64 * side * side).map(|_| rng.f32() - 0.5));
        let model = Onnx::default().input("x", "1, 64, 3, 3").floats("w", &[96, 64, side, side], &weights);
        let model = model.node("y", "Conv", "x, w").outputs("y");
        let flat = Vec::from_iter(noise(&[64]).into_iter().flat_map(|value| [value; 9]));
        let x = Tensor::floats(&[1, 64, 3, 3], &flat);
        let sets = [DataSet { inputs: vec![x.clone()], outputs: vec![x] }];
        let run = |flags: &[&str]| run_model(&model.compile(flags), HOST, 1, &sets).concat().remove(0);
        error(&run(&["--weights", "int8"]), &run(&[]))
    };
    let [one_tap, nine_taps] = [1, 3].map(error_with);
    assert!(nine_taps < 0.6 * one_tap, "{nine_taps} beside {one_tap}");
}

#[test]
fn sensitive_weights_keep_more_bits() {
    assert_eq!(bits(&facts(&tied(), &["--weights", "int4"])), [8, 4, 5]);
    assert_eq!(bits(&facts(&tied(), &["--weights", "int8"])), [8, 8, 8]);

    let first_of_two = |change: fn(usize, f32) -> f32| {
        let values = Vec::from_iter(noise(&[96, 96]).into_iter().enumerate().map(|(at, value)| change(at, value)));
        let model = Onnx::default().input("x", "n, 96").floats("a", &[96, 96], &values).weight("b", &[96, 96]);
        bits(&facts(&model.node("h", "MatMul", "x, a").node("y", "MatMul", "h, b").outputs("y"), &["--weights=int4"]))
    };
    assert_eq!(first_of_two(|_, value| value * 1e-30), [4, 6]);
    assert_eq!(first_of_two(|at, value| if at / 96 % 32 == 0 { 8.0 } else { value }), [5, 6]);
    assert_eq!(first_of_two(|at, value| if at == 7 { f32::INFINITY } else { value }), [6]);
}

#[test]
fn blocks_that_the_file_has_are_multiplied_as_integers() {
    use aotc_test_onnx::messages::{floats, graph, input, int, model_at, node, raw, untyped};
    let x = Tensor::floats(&[5, 128], &noise(&[5, 128]));
    let sets = [DataSet { inputs: vec![x.clone()], outputs: vec![x] }];
    let bytes = |count: usize| Vec::from_iter((0..count).map(|at| (at * at / 7 + at) as u8));
    for (element, bits) in [(DataType::Int4, 4), (DataType::Uint4, 4), (DataType::Int8, 8), (DataType::Uint8, 8)] {
        for inputs in ["codes, scales", "codes, scales, zeros"] {
            let constants = vec![
                raw("codes", element, &[128, 96], bytes(128 * 96 * bits / 8)),
                raw("zeros", element, &[4, 96], bytes(4 * 96 * bits / 8)),
                floats("scales", &[4, 96], &noise(&[4, 96])),
            ];
            let decoding = node("DequantizeLinear", inputs, "w", &[int("axis", 0), int("block_size", 32)]);
            let mut graph = graph(vec![decoding, node("MatMul", "x, w", "y", &[])], constants);
            graph.input = vec![input("x", DataType::Float, &[5, 128])];
            graph.output = vec![untyped("y")];
            let folder = scratch();
            let path = folder.path().join("model.onnx");
            std::fs::write(&path, prost::Message::encode_to_vec(&model_at(21, graph))).unwrap();
            let run = |flags: &[&str]| run_model(&Library::compile(&path, flags), HOST, 1, &sets).concat().remove(0);
            let error = error(&run(&["--weights", "int4"]), &run(&[]));
            assert!((1e-4..0.01).contains(&error), "{element:?} with {inputs} is off by {error}");
        }
    }
}

#[test]
fn the_same_file_gives_the_same_bytes() {
    let bytes = || std::fs::read(tied().compile(&["--weights", "int5"]).path()).unwrap();
    assert!(bytes() == bytes());
}
