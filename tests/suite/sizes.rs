//! What a caller learns about sizes: the rules beforehand, the real sizes on a failure, and each output's rank.

use crate::support::*;
use aotc_frontend::proto::tensor_proto::DataType;
use serde_json::{Value, json};

/// The message of a call with zeros of these shapes.
fn failure(model: &Onnx, shapes: &[&[i64]]) -> String {
    let library = model.compile(&[]);
    let loaded = aotc_loader::Library::open(library.path()).unwrap();
    let zeros = |(port, shape): (&aotc_loader::Port, &&[i64])| {
        aotc_loader::Tensor::from_bytes(port.dtype, shape, vec![0; port.dtype.bytes_of(shape).unwrap()]).unwrap()
    };
    let inputs = Vec::from_iter(loaded.inputs().iter().zip(shapes).map(zeros));
    loaded.context(1).unwrap().run(&inputs).expect_err("the call must fail").to_string()
}

fn rules(model: &Onnx) -> Value {
    let folder = scratch();
    let output = aotc().arg("inspect").arg(model.save(folder.path())).arg("--json").ends_with(0);
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["size_rules"].take()
}

/// Cuts an image into windows of 8 × 4.
fn windows() -> Onnx {
    let model = Onnx::default().input("image", "height, width").integers("window", &[8, 4]);
    let model = model.node("shape", "Shape", "image").node("counts", "Div", "shape, window");
    let model = model.node("target", "Concat", "counts, window").int("axis", 0);
    model.node("y", "Reshape", "image, target").outputs("y")
}

/// Halves `x` with a pool, stretches it again and joins that to `x`, as a U-Net does.
fn skip_connection(ceil_mode: i64) -> Onnx {
    let pool = |model: Onnx, result: &str, input: &str, size: i64| {
        model
            .node(result, "MaxPool", input)
            .ints("kernel_shape", &[size])
            .ints("strides", &[size])
            .int("ceil_mode", ceil_mode)
    };
    let model = Onnx::default().input("x", "1, 1, length").integers("repeats", &[1, 1, 8]);
    let model = pool(pool(model, "fine", "x", 4), "coarse", "fine", 8).node("wide", "Tile", "coarse, repeats");
    model.node("y", "Concat", "fine, wide").int("axis", 1).outputs("y")
}

#[test]
fn a_failure_gives_the_real_sizes_and_the_rule_that_they_break() {
    let message = failure(&windows(), &[&[100, 12]]);
    let expected = r#"/y: "image" (float32[100, 12]) cannot be reshaped to [12, 3, 8, 4]; "#.to_owned()
        + r#"height is axis 0 of the input "image", here 100, but height must be a multiple of 8; "#
        + r#"width is axis 1 of the input "image", here 12"#;
    assert!(message.ends_with(&expected), "{message}");
}

#[test]
fn a_wrong_input_is_told_what_it_had() {
    let model = Onnx::default().input("a", "n, 3").input("b", "n, 3").node("y", "Add", "a, b").outputs("y");
    assert_says(&failure(&model, &[&[2, 1234567], &[2, 3]]), &[r#"axis 1 of the input "a" must be 3, not 1234567"#]);
    assert_says(&failure(&model, &[&[2, 3], &[0, 3]]), &[r#"the same as axis 0 of the input "a", here 2, not 0"#]);
    assert_says(&failure(&model, &[&[2, 3], &[6]]), &[r#"the input "b" must have rank 2, not 1"#]);
}

#[test]
fn an_index_out_of_range_comes_with_the_sizes() {
    let model = Onnx::default().input("x", "rows").typed_input("pick", DataType::Int64, "2");
    let message = failure(&model.node("y", "Gather", "x, pick").outputs("y"), &[&[0], &[2]]);
    assert_says(&message, &["out of range", r#"rows is axis 0 of the input "x", here 0"#]);
}

#[test]
fn a_message_that_is_too_long_is_cut_short() {
    let name = "x".repeat(5000);
    let model = Onnx::default().input(&name, "3").node("y", "Neg", &name).outputs("y");
    let message = failure(&model, &[&[4]]);
    assert!(message.contains("axis 0 of the input \"xxx") && message.len() < 1100, "{message}");
}

#[test]
fn inspect_lists_the_rules() {
    assert_eq!(rules(&windows()), json!(["height must be a multiple of 8", "width must be a multiple of 4"]));
    assert_eq!(rules(&skip_connection(0)), json!(["length must be a multiple of 32 (or up to 3 more)"]));
    assert_eq!(rules(&skip_connection(1)), json!(["length must be a multiple of 32 (or up to 3 less)"]));

    let valid = Onnx::default().input("x", "1, 1, length").weight("w", &[1, 1, 5]).node("y", "Conv", "x, w");
    assert_eq!(rules(&valid.outputs("y")), json!(["length must be at least 5"]));

    let model = Onnx::default().input("past", "1, p").input("new", "1, n").input("mask", "1, total");
    let model =
        model.node("keys", "Concat", "past, new").int("axis", 1).node("y", "Concat", "keys, mask").int("axis", 0);
    assert_eq!(rules(&model.outputs("y")), json!(["total must equal p + n"]));

    assert_eq!(rules(&Onnx::default().input("x", "n").node("y", "Neg", "x").outputs("y")), json!([]));
}

#[test]
fn a_rule_is_found_through_float_arithmetic() {
    let model = Onnx::default().input("x", "length").integers("three", &[3]).node("shape", "Shape", "x");
    let model = model.node("real", "Cast", "shape").int("to", 1).node("divisor", "Cast", "three").int("to", 1);
    let model = model.node("third", "Div", "real, divisor").node("ceiling", "Ceil", "third");
    let model =
        model.node("rows", "Cast", "ceiling").int("to", 7).node("target", "Concat", "rows, three").int("axis", 0);
    let model = model.node("y", "Reshape", "x, target").outputs("y");
    assert_says(&failure(&model, &[&[10]]), &["(float32[10]) cannot be reshaped to [4, 3]", "must be a multiple of 3"]);
}

#[test]
fn a_squeezed_output_has_the_rank_of_each_call() {
    let model = Onnx::default().input("x", "rows, 1, columns").node("y", "Squeeze", "x").outputs("y");
    let shapes: [([i64; 3], &[i64]); 4] =
        [([2, 1, 3], &[2, 3]), ([1, 1, 3], &[3]), ([1, 1, 1], &[]), ([4, 1, 1], &[4])];
    let sets = shapes.map(|(given, squeezed)| DataSet {
        inputs: vec![Tensor::floats(&given, &noise(&given))],
        outputs: vec![Tensor::floats(squeezed, &noise(&given))],
    });
    let library = model.compile(&[]);
    assert_eq!(library.info()["outputs"][0]["optional_axes"], json!([0, 1]));
    assert_eq!(run_model(&library, HOST, 1, &sets), sets.map(|set| set.outputs));
}
