//! Fusion really happens: kernels and arena bytes are counted, on the 128-bit and the wide back ends.

use crate::support::*;
use aotc::{Options, pipeline};
use aotc_ir::{Dim, Var, program::Program};
use expect_test::expect;
use std::path::Path;

const CPUS: [&str; 3] = ["armv8-a", "x86-64-v3", "x86-64-v4"];

fn measure<T: Send>(model: &Path, cpu: &str, dims: &[(&str, i64)], measure: fn(&Program) -> T) -> T {
    let mut options = Options::default();
    options.cpu = Some(cpu.into());
    options.dims = dims.iter().map(|&(name, size)| (name.into(), size)).collect();
    pipeline::isolated(|| {
        Ok(measure(&pipeline::compile(&[pipeline::Source::unnamed(model)], &options)?.into_program()))
    })
    .unwrap()
}

#[track_caller]
fn assert_one_kernel_and_no_arena(model: Onnx) {
    let folder = scratch();
    let model = model.outputs("y").save(folder.path());
    for cpu in CPUS {
        let found = measure(&model, cpu, &[], |program| (program.launches().len(), program.arena_bytes().to_string()));
        assert_eq!(found, (1, "0".into()), "kernels and arena bytes on {cpu}");
    }
}

/// As both exporters write `torch.roll`.
fn roll(model: Onnx, result: &str, source: &str, shift: i64, axis: i64) -> Onnx {
    let [start, cut, end, axes, head, tail] =
        ["start", "cut", "end", "axes", "head", "tail"].map(|part| format!("{result}.{part}"));
    model
        .integers(&start, &[0])
        .integers(&cut, &[-shift])
        .integers(&end, &[i64::MAX])
        .integers(&axes, &[axis])
        .node(&head, "Slice", &format!("{source}, {start}, {cut}, {axes}"))
        .node(&tail, "Slice", &format!("{source}, {cut}, {end}, {axes}"))
        .node(result, "Concat", &format!("{tail}, {head}"))
        .int("axis", axis)
}

#[test]
fn a_roll_feeding_an_add_is_one_kernel() {
    for shape in ["2, 5, 19, 23", "batch, 5, height, width"] {
        let model = Onnx::default().input("x", shape).input("other", shape);
        let model = roll(roll(model, "down", "x", 3, 2), "rolled", "down", -4, 3);
        assert_one_kernel_and_no_arena(model.node("y", "Add", "rolled, other"));
    }
}

#[test]
fn shape_arithmetic_leaves_no_kernel() {
    let model = Onnx::default()
        .input("x", "batch, 6, height, width")
        .integers("outer", &[0, 1])
        .integers("two", &[2])
        .integers("three", &[3])
        .node("shape", "Shape", "x")
        .node("kept", "Gather", "shape, outer")
        .node("rows", "Gather", "shape, two")
        .node("columns", "Gather", "shape, three")
        .node("area", "Mul", "rows, columns")
        .node("half", "Div", "area, two")
        .node("target", "Concat", "kept, half, two")
        .int("axis", 0)
        .node("paired", "Reshape", "x, target");
    assert_one_kernel_and_no_arena(model.node("y", "Relu", "paired"));
}

#[test]
fn softmax_is_one_kernel() {
    for shape in ["8, 12, 197", "batch, 12, length"] {
        assert_one_kernel_and_no_arena(Onnx::default().input("x", shape).node("y", "Softmax", "x"));
    }
}

#[test]
fn layer_norm_is_one_kernel_however_it_is_spelled() {
    for shape in ["2, 50, 96", "batch, length, 96"] {
        let start = || Onnx::default().input("x", shape).weight("gain", &[96]).weight("bias", &[96]);
        assert_one_kernel_and_no_arena(start().node("y", "LayerNormalization", "x, gain, bias"));
        let spelled_out = start()
            .weight("epsilon", &[])
            .node("mean", "ReduceMean", "x")
            .ints("axes", &[-1])
            .node("centred", "Sub", "x, mean")
            .node("squares", "Mul", "centred, centred")
            .node("variance", "ReduceMean", "squares")
            .ints("axes", &[-1])
            .node("padded", "Add", "variance, epsilon")
            .node("deviation", "Sqrt", "padded")
            .node("normal", "Div", "centred, deviation")
            .node("scaled", "Mul", "normal, gain");
        assert_one_kernel_and_no_arena(spelled_out.node("y", "Add", "scaled, bias"));
    }
}

#[test]
fn an_exported_unfold_is_one_kernel() {
    for (name, cpu) in ["unfold_dynamic", "unfold_dynamo"].into_iter().flat_map(|name| CPUS.map(|cpu| (name, cpu))) {
        let kernels = measure(&fixture(name).join("model.onnx"), cpu, &[], |program| program.launches().len());
        assert_eq!(kernels, 1, "{name} on {cpu}");
    }
}

#[test]
fn carafe_never_holds_its_unfolded_tensor() {
    // 24 channels are doubled in size, and then unfolded by 5×5.
    const SIDE: i64 = 64;
    const UNFOLDED: i64 = 4 * 24 * 25 * (2 * SIDE) * (2 * SIDE);
    let working_bytes = |program: &Program| {
        let scratch = program.launches().iter().fold(Dim::from(0), |most, launch| most.larger(launch.scratch));
        let value_of = |symbol: Var| if symbol.to_string() == "batch" { 1 } else { SIDE };
        (program.arena_bytes() + scratch).evaluate_in_full(&value_of)
    };
    for cpu in CPUS {
        for dims in [&[][..], &[("batch", 1), ("height", SIDE), ("width", SIDE)]] {
            let bytes = measure(&fixture("carafe/model.onnx"), cpu, dims, working_bytes);
            assert!((1..UNFOLDED / 4).contains(&bytes), "{bytes} bytes on {cpu}, and unfolded it is {UNFOLDED}");
        }
    }
}

/// `UPDATE_EXPECT=1 cargo test` rewrites the snapshot.
#[test]
fn a_convolution_takes_over_its_padding_bias_and_activation() {
    let folder = scratch();
    let model = Onnx::default()
        .input("x", "batch, 16, 14, 14")
        .weight("w", &[16, 16, 3, 3])
        .weight("b", &[16])
        .node("sum", "Conv", "x, w, b")
        .ints("pads", &[1; 4])
        .ints("strides", &[2; 2])
        .node("y", "Relu", "sum");
    let model = model.outputs("y").save(folder.path());
    let graph = aotc().arg(model).args(["--target", "aarch64", "--emit", "graph"]).succeeds();
    expect![[r#"
        t0: f32[batch, 16, 14, 14] = input "x"
        t3: f32[batch, 7, 7, 16] = max((contract(r0<3, r1<3, r2<16: (if [2*i1 + r0 >= 1]*[2*i2 + r1 >= 1] then t0[i0, r2, 2*i1 + r0 - 1, 2*i2 + r1 - 1] else 0.0) * w1[0, r0, r1, r2, i3]) + w2[i3]), 0.0)
        t4: f32[batch, 16, 7, 7] = t3[i0, i2, i3, i1]
        output "y" = t4
    "#]].assert_eq(&graph);
}

#[test]
fn sines_and_powers_are_vector_code() {
    let widest = |exponent: i64| {
        let waves =
            Onnx::default().input("x", "19, 32").node("s", "Sin", "x").node("c", "Cos", "s").node("a", "Atan", "c");
        let folder = scratch();
        let model = waves.integers("exponent", &[exponent]).node("y", "Pow", "a, exponent");
        measure(&model.outputs("y").save(folder.path()), "x86-64-v3", &[], |program| {
            program.module.functions.iter().map(|each| each.function.lanes).max()
        })
    };
    assert_eq!([-2, 9].map(widest), [Some(8), Some(8)]);
}

/// The kernels for a few rows store the scores whole, which no call with many rows may pay for.
#[test]
fn a_variant_that_does_not_run_takes_no_memory() {
    const LENGTH: i64 = 4000;
    let arena_bytes = |program: &Program| {
        let value_of = |symbol: Var| if symbol.to_string() == "batch" { 1 } else { LENGTH };
        program.arena_bytes().evaluate(&value_of)
    };
    let folder = scratch();
    let model = Onnx::default()
        .input("q", "batch, 8, length, 64")
        .input("k", "batch, 8, 64, total")
        .input("v", "batch, 8, total, 64")
        .node("scores", "MatMul", "q, k")
        .node("shares", "Softmax", "scores")
        .node("y", "MatMul", "shares, v");
    let model = model.outputs("y").save(folder.path());
    for cpu in CPUS {
        let bytes = measure(&model, cpu, &[], arena_bytes);
        assert!(bytes < 4 * LENGTH * LENGTH, "{bytes} bytes on {cpu}");
    }
}
