use crate::support::{ARCHITECTURES, Folder, launcher};
use std::fs;

pub fn build_check(folder: &Folder, target: &str) {
    folder.run(&format!("{target}-linux-gnu-gcc -std=c99 -Wall -Wextra -pedantic -Werror check.c -o check -ldl"));
}

#[test]
fn tells_right_from_wrong_on_every_target() {
    let folder = Folder::new();
    folder.add_wrong_golden();
    for target in ARCHITECTURES {
        let check = format!("{} ./check libmodel.so check.data 2 1", launcher(target));
        folder.run(&format!("aotc wrong/model.onnx --target {target} --prefix net"));
        folder.run("aotc board-check tests/models/resnet --prefix net");
        build_check(&folder, target);
        let text = folder.run(&check);
        assert!(["worst error", "median", "p99", "peak memory"].iter().all(|word| text.contains(word)), "{text}");
        folder.run("aotc board-check wrong --prefix net");
        folder.says(1, &check, "WRONG in 1 of");
    }
}

#[test]
fn handles_other_types_and_bad_files() {
    let folder = Folder::new();
    for model in ["cnn_fp16", "edge/empty_linear", "edge/integer_division_signs"] {
        folder.run(&format!("aotc tests/models/{model}/model.onnx"));
        folder.run(&format!("aotc board-check tests/models/{model}"));
        build_check(&folder, std::env::consts::ARCH);
        folder.says(0, "./check libmodel.so check.data 1 1", "all outputs match");
    }
    fs::write(folder.path("short.data"), &folder.read("check.data")[..60]).unwrap();
    folder.says(2, "./check libmodel.so short.data", "cut short");
    folder.says(2, "./check libmodel.so check.c", "is not the data");
}
