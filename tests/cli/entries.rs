//! Several models in one library, through the command, C and the loader.

use crate::{
    board_check::build_check,
    support::{Folder, launcher},
};
use aotc_loader::{Library, Tensor};
use aotc_test_onnx::{Onnx, noise};
use serde_json::Value;
use std::fs;

const FILTERS: &str = "blur=examples/models/blur.onnx edges=examples/models/edges.onnx";
const NETWORKS: &str = "cnn=tests/models/resnet text=tests/models/gpt2_kv";

fn save(folder: &Folder, name: &str, model: Onnx) {
    fs::rename(model.save(&folder.path("")), folder.path(name)).unwrap();
}

fn inspected(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("aotc inspect {arguments} --json"))).unwrap()
}

fn shapes(inspection: &Value) -> Vec<String> {
    let entries = inspection["entries"].as_object().unwrap().values();
    entries.map(|entry| entry["inputs"][0]["shape"].to_string()).collect()
}

#[test]
fn each_entry_gives_its_golden_outputs_on_every_target() {
    let folder = Folder::new();
    for flags in ["--threads 2", "--target aarch64", "--target wasm32", "--target x86_64 --cpu x86-64-v2,x86-64-v3"] {
        let report = folder.run(&format!("aotc verify {NETWORKS} {flags}"));
        assert!(report.contains("# entry cnn") && report.contains("# entry text"), "{report}");
    }
    folder.add_wrong_golden();
    folder.says(1, "aotc verify good=tests/models/resnet bad=wrong", "WRONG");
    folder.says(0, "aotc verify good=tests/models/resnet bad=wrong --entry good", "3 of 3 outputs match");
}

#[test]
fn a_second_copy_of_a_model_adds_neither_weights_nor_kernels() {
    let folder = Folder::new();
    let model = "tests/models/resnet/model.onnx";
    for flags in ["", "--weights int8", "--precision reduced"] {
        let both = inspected(&folder, &format!("a={model} b={model} --entry b {flags}"));
        assert_eq!(both["weight_bytes"], inspected(&folder, &format!("a={model} --entry a {flags}"))["weight_bytes"]);
    }
    let kernels = |models: &str| {
        let loops = folder.run(&format!("aotc {models} --emit loops"));
        loops.lines().filter(|line| !line.starts_with(' ') && line.contains("kernel.")).count()
    };
    assert!(kernels(model) > 5);
    assert_eq!(kernels(&format!("a={model} b={model}")), kernels(model));
}

#[test]
fn a_table_and_its_transpose_are_stored_once() {
    const SHAPE: [usize; 2] = [384, 80];
    let [rows, columns] = SHAPE;
    let table = noise(&SHAPE.map(|extent| extent as i64));
    let turned = Vec::from_iter((0..rows * columns).map(|at| table[at % rows * columns + at / rows]));
    let mut other = turned.clone();
    other[rows * columns / 2] += 1.0;
    let folder = Folder::new();
    let ids = Onnx::default().typed_input("ids", aotc_frontend::proto::tensor_proto::DataType::Int64, "n");
    save(&folder, "embed.onnx", ids.floats("table", &[384, 80], &table).node("x", "Gather", "table, ids").outputs("x"));
    for (name, weight) in [("tied.onnx", &turned), ("other.onnx", &other)] {
        let product = Onnx::default().input("x", "n, 80").floats("w", &[80, 384], weight).node("y", "MatMul", "x, w");
        save(&folder, name, product.outputs("y"));
    }

    for (head, weight, copies) in [("tied", &turned, 1), ("other", &other, 2)] {
        for models in [format!("embed=embed.onnx head={head}.onnx"), format!("head={head}.onnx embed=embed.onnx")] {
            let stored = &inspected(&folder, &format!("{models} --entry head"))["weight_bytes"];
            assert_eq!(stored, copies * 4 * rows * columns, "{models}");
            folder.run(&format!("aotc {models}"));
            let mut context = Library::open(folder.path("libmodel.so")).unwrap().context(1).unwrap();
            let embedded = context.run_entry("embed", &[Tensor::new(&[1], &[201_i64]).unwrap()]).unwrap();
            let x = embedded[0].values::<f32>().unwrap().to_vec();
            assert_eq!(x, table[201 * columns..][..columns]);
            let scores = context.run_entry("head", &[Tensor::new(&[1, 80], &x).unwrap()]).unwrap();
            for (column, score) in scores[0].values::<f32>().unwrap().iter().enumerate() {
                let expected: f32 = (0..columns).map(|step| x[step] * weight[step * rows + column]).sum();
                assert!((score - expected).abs() < 1e-3, "{models}: {score} is not {expected}");
            }
        }
    }
}

#[test]
fn a_flag_goes_to_each_entry_that_has_its_name_or_to_one() {
    let folder = Folder::new();
    let negation = |input: &str, shape: &str| {
        Onnx::default().input(input, shape).node("half", "Neg", input).node("y", "Abs", "half").outputs("y")
    };
    save(&folder, "a.onnx", negation("x:0", "n, m"));
    save(&folder, "b.onnx", negation("z", "n, 3"));
    for (flags, expected) in [
        ("--dim n=2", [r#"[2,"m"]"#, "[2,3]"]),
        ("--dim m=5 --typical n=9", [r#"["n",5]"#, r#"["n",3]"#]),
        ("--dim a:n=4 --dim n=2", [r#"[4,"m"]"#, "[2,3]"]),
        ("--input-shape x:0=6x7", ["[6,7]", r#"["n",3]"#]),
        ("--input-shape a:x:0=6,k --dim k=8", ["[6,8]", r#"["n",3]"#]),
    ] {
        assert_eq!(shapes(&inspected(&folder, &format!("a=a.onnx b=b.onnx {flags}"))), expected, "{flags}");
    }
    let cut = &inspected(&folder, "a=a.onnx b=b.onnx --to b:half --slice y[0]")["entries"];
    assert_eq!(cut["a"]["outputs"][0]["shape"].to_string(), r#"["m"]"#);
    assert_eq!(cut["b"]["outputs"][0]["name"], "half");

    folder.says(2, "aotc a=a.onnx b=b.onnx --dim k=2", r#"none of the entries ["a", "b"] has "k""#);
    folder.says(1, "aotc a=a.onnx b=b.onnx --dim b:m=2", r#"no input has a dimension named "m""#);
    folder.says(1, "aotc a=a.onnx b=b.onnx --state b:z=c:y", r#"the outputs are ["a:y", "b:y"]"#);
    folder.says(1, "aotc a=a.onnx b=b.onnx --state z=a:y --state x:0=a:y", r#"the output "a:y" is state twice"#);
}

#[test]
fn names_are_checked() {
    let folder = Folder::new();
    let model = "examples/models/blur.onnx";
    folder.says(2, &format!("aotc a={model} {model}"), "needs a name");
    folder.says(2, &format!("aotc a={model} A={model}"), "two entries are named");
    folder.says(2, &format!("aotc a-b={model}"), "must be a letter followed by");
    folder.says(2, &format!("aotc offering={model}"), "run_offering");
    folder.says(2, &format!("aotc bench {FILTERS}"), r#"choose one of the entries ["blur", "edges"]"#);
    folder.says(2, &format!("aotc inspect {FILTERS} --entry sharpen"), "is not one of the entries");
    folder.says(2, &format!("aotc inspect {model} --entry blur"), "no named entries");
    folder.run(&format!("cp {model} lr=1.onnx"));
    folder.run("aotc lr=1.onnx");
    assert_eq!(Library::open(folder.path("libmodel.so")).unwrap().inputs().len(), 1);
}

#[test]
fn the_tools_and_the_loader_name_an_entry() {
    let folder = Folder::new();
    let models = "blur=examples/models/blur.onnx cnn=tests/models/resnet/model.onnx";
    let input = "tests/models/resnet/test_data_set_0/input_0.pb";
    let alone = folder.run(&format!("aotc run tests/models/resnet/model.onnx {input}"));
    folder.run(&format!("aotc {models}"));
    assert_eq!(folder.run(&format!("aotc run libmodel.so --entry cnn {input}")), alone);
    assert_eq!(folder.run(&format!("aotc run {models} input={input} --entry cnn")), alone);
    folder.says(0, &format!("aotc bench {models} --entry cnn --at batch=1 --seconds 0"), "/conv1/Conv");
    folder.run("aotc board-check tests/models/resnet --entry cnn");
    build_check(&folder, std::env::consts::ARCH);
    folder.says(0, "./check libmodel.so check.data 1 1", "all outputs match");

    let library = Library::open(folder.path("libmodel.so")).unwrap();
    assert_eq!(Vec::from_iter(library.entries().iter().map(|entry| &entry.name)), ["blur", "cnn"]);
    let mut context = library.context(1).unwrap();
    assert!(context.run(&[]).unwrap_err().to_string().contains("name one with run_entry"));
    assert!(context.run_entry("sharpen", &[]).unwrap_err().to_string().contains("is not one of"));
}

/// Blurs once, and finds the edges of that result several times.
const PROGRAM: &str = r#"
#include "filters.h"
#include <stdio.h>
int main(void) {
    static char memory[FILTERS_MEMORY_BYTES];
    static float image[7][12];
    for (int at = 0; at < 7 * 12; at++) image[at / 12][at % 12] = at % 12 >= 6;
    filters_context *context = filters_create_in(memory, sizeof memory);
    const int64_t shape[] = {1, 1, 7, 12};
    aotc_tensor input = {image, sizeof image, shape, 4, AOTC_FLOAT32}, blurred = {0};
    if (filters_run_blur(context, &input, FILTERS_BLUR_INPUT_COUNT, &blurred, FILTERS_BLUR_OUTPUT_COUNT)) return 1;
    blurred.capacity = sizeof image;
    for (int round = 0; round < 3; round++) {
        aotc_tensor edges = {0};
        if (filters_run_offering_edges(context, &blurred, 1, &edges, FILTERS_EDGES_OUTPUT_COUNT, NULL)) return 2;
        for (int x = 3; x < 9; x++) printf("%g ", ((const float *)edges.data)[3 * 12 + x]);
    }
}"#;

#[test]
fn one_entrys_output_outlasts_the_calls_of_another_in_c() {
    let folder = Folder::new();
    fs::write(folder.path("main.c"), PROGRAM).unwrap();
    let sizes = "--dim height=7 --dim width=12";
    folder.run(&format!("aotc {FILTERS} {sizes} --target aarch64 --prefix filters -o libfilters.a"));
    folder.run("aarch64-linux-gnu-gcc -Wall -Werror main.c libfilters.a -lm -pthread -o main");
    assert_eq!(folder.run(&format!("{} ./main", launcher("aarch64"))), "0 1 3 3 1 0 ".repeat(3));

    let project = format!(
        "cmake_minimum_required(VERSION 3.18)\nproject(filters C)\ninclude(examples/cmake/aotc.cmake)\n\
         aotc_add_model(filters {FILTERS} {sizes})\n\
         add_executable(main main.c)\ntarget_link_libraries(main PRIVATE filters)\n"
    );
    fs::write(folder.path("CMakeLists.txt"), project).unwrap();
    folder.shell("cmake -B build && cmake --build build");
    assert_eq!(folder.run("./build/main"), "0 1 3 3 1 0 ".repeat(3));
}
