//! One library for several CPU levels.

use crate::{
    board_check::build_check,
    support::{Folder, emulator},
};
use std::fs;

/// SSE rounds a product before it adds and AVX2 does not, so the exact errors tell which code ran.
#[test]
fn each_cpu_runs_its_best_level() {
    let folder = Folder::new();
    let model = "tests/models/mlp_tiny";
    folder.run(&format!("aotc board-check {model}"));
    build_check(&folder, "x86_64");
    let errors = |levels: &str, cpu: &str| {
        folder.run(&format!("aotc {model}/model.onnx --cpu {levels}"));
        let text = folder.run(&format!("{} -cpu {cpu} ./check libmodel.so check.data 2 1", emulator("x86_64")));
        text.lines().filter(|line| line.contains("worst error")).collect::<String>()
    };
    let old = errors("x86-64-v2", "max");
    let new = errors("x86-64-v3", "max");
    assert_ne!(old, new);
    assert_eq!(errors("x86-64-v3,x86-64-v2", "max"), new);
    assert_eq!(errors("x86-64-v2,x86-64-v3,x86-64-v4", "Nehalem"), old);
    let too_old = format!("{} -cpu qemu64 ./check libmodel.so check.data", emulator("x86_64"));
    folder.says(1, &too_old, "needs a CPU of the level x86-64-v2");
}

#[test]
fn equal_weights_are_stored_once() {
    let folder = Folder::new();
    let model = "tests/models/resnet";
    let weight_bytes = |cpus: &str| {
        let facts = folder.run(&format!("aotc inspect {model}/model.onnx --json --cpu {cpus}"));
        serde_json::from_str::<serde_json::Value>(&facts).unwrap()["weight_bytes"].as_u64().unwrap()
    };
    assert!(weight_bytes("cortex-a53,cortex-a76") <= weight_bytes("cortex-a53"));

    assert!(weight_bytes("x86-64-v2,x86-64-v3,x86-64-v4+vnni") <= weight_bytes("x86-64-v3") * 5 / 4);
    folder.says(0, &format!("aotc verify {model} --cpu x86-64-v2,x86-64-v3,x86-64-v4"), "outputs match");
    folder.run(&format!("aotc {model}/model.onnx --cpu cortex-a53,cortex-a76"));
    folder.run(&format!("aotc board-check {model}"));
    build_check(&folder, "aarch64");
    for cpu in ["cortex-a53", "cortex-a76"] {
        folder.run(&format!("{} -cpu {cpu} ./check libmodel.so check.data 1 1", emulator("aarch64")));
    }
}

#[test]
fn weights_are_found_from_nested_regions() {
    Folder::new().says(0, "aotc verify tests/models/control_flow --cpu x86-64-v2,x86-64-v3", "outputs match");
}

#[test]
fn a_static_library_exports_only_its_interface_and_takes_null() {
    let folder = Folder::new();
    let cpus = if cfg!(target_arch = "aarch64") { "cortex-a53,cortex-a76" } else { "nehalem,haswell" };
    folder.run(&format!("aotc examples/models/blur.onnx --cpu {cpus} -o libmodel.a"));
    folder.run("aotc examples/models/blur.onnx -o libplain.a");
    let exports = |file: &str| folder.run(&format!("nm --extern-only --defined-only --format=just-symbols {file}"));
    assert_eq!(exports("libmodel.a"), exports("libplain.a"));
    assert!(exports("libmodel.a").lines().all(|name| name.starts_with("model_")));
    let program = "#include \"model.h\"
        int main(void) { model_destroy(0); return model_run(0, 0, 0, 0, 0) != AOTC_BAD_ARGUMENT || !*model_error(0); }";
    fs::write(folder.path("null.c"), program).unwrap();
    folder.run("cc null.c libmodel.a -lm -pthread -o null");
    folder.run("./null");
}

#[test]
fn architectures_do_not_mix() {
    Folder::new().says(2, "aotc examples/models/blur.onnx --cpu x86-64-v3,armv8-a", "cannot serve both");
}
