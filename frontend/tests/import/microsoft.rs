//! ONNX Runtime's own operators, where its kernels do more than their schemas say. The values are its results.

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, GraphProto, TensorProto, tensor_proto::DataType};
use aotc_ir::{interpret::run_graph, passes::hoist_checks};

/// The `float32` output named `y`, of one node whose inputs are all constants.
fn result(operator: &str, wiring: [&str; 2], attributes: &[AttributeProto], constants: Vec<TensorProto>) -> Vec<f32> {
    let nodes = vec![node(operator, wiring[0], wiring[1], attributes)];
    let graph = hoist_checks(&imported(&model(graph(nodes, constants))));
    assert_eq!(graph.outputs[0].element.name, "float32");
    let y = run_graph(&graph, &[]).unwrap().remove(0);
    y.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32]) {
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(agree, "{actual:?} is not {expected:?}");
}

fn bytes(name: &str, element: DataType, dims: &[i64], values: &[i16]) -> TensorProto {
    raw(name, element, dims, values.iter().map(|&value| value as u8).collect())
}

fn lengths(name: &str, values: &[i32]) -> TensorProto {
    TensorProto { int32_data: values.into(), ..raw(name, DataType::Int32, &[values.len() as i64], Vec::new()) }
}

#[test]
fn the_scales_of_an_integer_product_come_in_either_order() {
    // The sums are [[-5, 10], [-9, 22]].
    let product = |scales: &str| {
        let constants = vec![
            bytes("a", DataType::Uint8, &[2, 2], &[1, 2, 3, 4]),
            bytes("b", DataType::Int8, &[2, 2], &[1, 2, -3, 4]),
            floats("one", &[], &[2.0]),
            floats("columns", &[2], &[1.0, 10.0]),
            floats("wide", &[1, 2], &[1.0, 10.0]),
            floats("rows", &[2, 1], &[1.0, 10.0]),
            floats("bias", &[2], &[0.5, -1.0]),
        ];
        result("com.microsoft.MatMulIntegerToFloat", [&format!("a, b, {scales}, , , bias"), "y"], &[], constants)
    };
    for scales in ["one, columns", "columns, one", "wide, one"] {
        assert_eq!(product(scales), [-9.5, 199.0, -17.5, 439.0], "{scales}");
    }
    for scales in ["rows, columns", "columns, rows"] {
        assert_eq!(product(scales), [-4.5, 99.0, -85.0, 2190.0], "{scales}");
    }
}

#[test]
fn a_quantized_gemm_without_a_zero_point_stays_in_floats() {
    let constants = vec![
        bytes("a", DataType::Int8, &[1, 2], &[1, -2]),
        bytes("b", DataType::Int8, &[2, 1], &[3, 4]),
        bytes("zero", DataType::Int8, &[], &[0]),
        floats("one", &[], &[1.0]),
        floats("step", &[], &[4.0]),
    ];
    assert_eq!(result("com.microsoft.QGemm", ["a, one, zero, b, one, zero, , step", "y"], &[], constants), [-1.25]);
}

#[test]
fn blocks_of_levels_run_on_from_row_to_row() {
    let weights = |kind: i64| {
        let attributes = [int("K", 3), int("N", 2), int("block_size", 4), int("quant_type", kind)];
        let constants = vec![
            floats("a", &[3, 3], &[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]),
            bytes("b", DataType::Uint8, &[3], &[0x3f, 0x07, 0xa5]),
            floats("largest", &[2], &[1.0, 3.0]),
        ];
        result("com.microsoft.MatMulBnb4", ["a, b, largest", "y"], &attributes, constants)
    };
    assert_close(&weights(0), &[1.0, 0.25, -0.25, -2.0, 0.0, 1.5]);
    assert_close(&weights(1), &[-0.394917, 0.0, 1.0, 0.738337, -1.0, -0.55432]);
}

#[test]
fn an_inverse_needs_no_diagonal() {
    let x = floats("x", &[2, 2, 2], &[0.0, 2.0, -4.0, 1.0, 1.0, 2.0, 3.0, 4.0]);
    assert_close(
        &result("com.microsoft.Inverse", ["x", "y"], &[], vec![x]),
        &[0.125, -0.25, 0.5, 0.0, -2.0, 1.0, 1.5, -0.5],
    );
}

#[test]
fn grid_sample_is_the_standard_one() {
    let x = floats("x", &[1, 1, 2, 3], &[1.0, -2.0, 4.0, 3.0, 0.0, 8.0]);
    let constants = vec![x, floats("grid", &[1, 1, 2, 2], &[0.5, 0.0, -1.0, 1.0])];
    let y = result("com.microsoft.GridSample", ["x, grid", "y"], &[int("align_corners", 1)], constants);
    assert_eq!(y, [2.5, 3.0]);
}

#[test]
fn the_statistics_of_a_norm_are_float32() {
    let halves = |name: &str, dims: &[i64], values: &[f32]| {
        let data = values.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes()).collect();
        raw(name, DataType::Float16, dims, data)
    };
    let constants = vec![halves("x", &[1, 2, 2], &[1.0, -7.0, 2.0, 2.0]), halves("scale", &[2], &[1.0, 3.0])];
    let factor = result("SimplifiedLayerNormalization", ["x, scale", "z, y"], &[], constants.clone());
    assert_close(&factor, &[0.2, 0.5]);
    let mean = result("com.microsoft.SkipLayerNormalization", ["x, x, scale", "z, y"], &[], constants);
    assert_eq!(mean, [-6.0, 4.0]);
}

#[test]
fn a_partial_rotation_reads_a_wide_table_as_narrow_rows() {
    let constants = vec![
        floats("x", &[1, 1, 4], &[1.0, -2.0, 3.0, 4.0]),
        integers("first", &[1]),
        floats("cos", &[2, 2], &[9.0, 2.0, 9.0, 9.0]),
        floats("sin", &[2, 2], &[9.0, 5.0, 9.0, 9.0]),
    ];
    let attributes = [int("num_heads", 1), int("rotary_embedding_dim", 2), float("scale", 3.0)];
    let y = result("com.microsoft.RotaryEmbedding", ["x, first, cos, sin", "y"], &attributes, constants);
    assert_eq!(y, [12.0, 1.0, 3.0, 4.0]);
}

/// Two queries of zeros over a cache of [1, 2, 6, 100], of which three are in use once the `new` ones are in.
fn grouped_attention(new: &[f32], rest: &str, attributes: &[AttributeProto]) -> Vec<f32> {
    let constants = vec![
        floats("q", &[1, 2, 1], &[0.0; 2]),
        floats("new", &[1, new.len() as i64, 1], new),
        floats("past", &[1, 1, 4, 1], &[1.0, 2.0, 6.0, 100.0]),
        lengths("last", &[2]),
        lengths("total", &[3]),
        floats("bias", &[1, 1, 1, 3], &[0.0, 2f32.ln(), 0.0]),
        floats("sink", &[1], &[3f32.ln()]),
    ];
    let attributes = [&[int("num_heads", 1), int("kv_num_heads", 1)], attributes].concat();
    let inputs = format!("q, new, new, past, past, last, total, , , , {rest}");
    result("com.microsoft.GroupQueryAttention", [inputs.trim(), "y"], &attributes, constants)
}

#[test]
fn grouped_attention_may_bring_no_keys() {
    assert_close(&grouped_attention(&[], "", &[]), &[1.5, 3.0]);
    assert_close(&grouped_attention(&[-3.0, 8.0], "", &[]), &[-1.0, 2.0]);
}

#[test]
fn grouped_attention_takes_its_options() {
    let inert = [int("kv_cache_bit_width", 0), float("q_norm_epsilon", 0.1), float("k_norm_epsilon", 0.1)];
    assert_close(&grouped_attention(&[], "", &inert), &[1.5, 3.0]);
    assert_close(&grouped_attention(&[], "", &[int("causal", 0)]), &[3.0, 3.0]);
    assert_close(&grouped_attention(&[], "", &[int("smooth_softmax", 1)]), &[1.0, 2.25]);
    assert_close(&grouped_attention(&[], ", sink", &[]), &[0.6, 1.5]);
    assert_close(&grouped_attention(&[], "bias", &[]), &[5.0 / 3.0, 2.75]);
}

#[test]
fn a_quantized_lstm_takes_its_ranges_from_the_steps_in_use() {
    let constants = vec![
        floats("x", &[4, 2, 1], &[0.3, -2.0, -0.7, 0.4, 1.1, 3.0, 90.0, -90.0]),
        bytes("w", DataType::Int8, &[1, 1, 4], &[20, -30, 10, 50]),
        bytes("r", DataType::Int8, &[1, 1, 4], &[-40, 60, 30, -55]),
        lengths("lengths", &[3, 1]),
        floats("scale", &[1], &[0.05]),
        bytes("zero", DataType::Int8, &[1], &[0]),
    ];
    let direction =
        AttributeProto { s: Some("reverse".into()), r#type: None, ..attribute("direction", Default::default()) };
    let wiring = ["x, w, r, , lengths, , , , scale, zero, scale, zero", "y"];
    let y = result("com.microsoft.DynamicQuantizeLSTM", wiring, &[direction, int("hidden_size", 1)], constants);
    assert_close(&y, &[0.135689, -0.113005, 0.045546, 0.0, 0.101974, 0.0, 0.0, 0.0]);
}

#[test]
fn a_layout_for_one_machine_is_refused_with_the_way_to_save_again() {
    for operator in ["com.microsoft.nchwc.Conv", "com.microsoft.NhwcMaxPool", "com.microsoft.QLinearConv"] {
        let input = vec![input("x", DataType::Float, &[1])];
        let graph = GraphProto { input, ..graph(vec![node(operator, "x", "y", &[])], Vec::new()) };
        assert_refused(&model(graph), "save it again with graph_optimization_level = ORT_ENABLE_EXTENDED");
    }
}
