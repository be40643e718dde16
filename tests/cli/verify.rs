use crate::support::{ARCHITECTURES, Folder};
use std::fs;

#[test]
fn passes_right_outputs_on_every_target() {
    let folder = Folder::new();
    for target in ARCHITECTURES {
        for model in ["control_flow", "cnn_fp16", "edge/empty_linear", "edge/awkward_names"] {
            folder.says(0, &format!("aotc verify tests/models/{model} --target {target} --threads 2"), "outputs match");
        }
    }
}

#[test]
fn finds_one_wrong_element_on_every_target() {
    let folder = Folder::new();
    folder.add_wrong_golden();
    for target in ARCHITECTURES {
        let text = folder.exits(1, &format!("aotc verify wrong --target {target}"));
        assert!(text.contains("WRONG in 1 of its") && text.contains("2 of 3 outputs match"), "{text}");
    }
    let plain = r#"{"rtol": 0.02}"#;
    let marked = "\u{feff}{\"rtol\": 0.02}\r\n";
    let from_powershell: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [plain.as_bytes(), marked.as_bytes(), &from_powershell] {
        fs::write(folder.path("wrong/tolerance.json"), file).unwrap();
        folder.says(0, "aotc verify wrong", "3 of 3 outputs match");
    }
}

#[test]
fn pairs_named_files_with_their_inputs() {
    let folder = Folder::new();
    folder.run("cp -rL tests/models/edge/integer_division_signs model");
    folder.run("aotc board-check model -o straight");
    let [first, second] = [0, 1].map(|at| format!("model/test_data_set_0/input_{at}.pb"));
    folder.copy_tensor(&first, "a.pb", "a");
    folder.copy_tensor(&second, &first, "b");
    folder.copy_tensor("a.pb", &second, "a");
    folder.says(0, "aotc verify model", "outputs match");
    folder.run("aotc board-check model -o swapped");
    assert_eq!(folder.read("swapped/check.data"), folder.read("straight/check.data"));
    folder.copy_tensor("a.pb", &second, "stale");
    folder.exits(1, "aotc verify model");
}

#[test]
fn passes_on_the_librarys_message_on_every_target() {
    let folder = Folder::new();
    for target in ARCHITECTURES {
        folder.says(1, &format!("aotc verify tests/models/resnet --dim batch=77 --target {target}"), "must be 77");
    }
}

#[test]
fn never_passes_a_folder_with_nothing_to_compare() {
    let folder = Folder::new();
    folder.run("cp -rL tests/models/mlp_tiny model");
    folder.run("rm model/test_data_set_1/input_0.pb");
    folder.says(1, "aotc verify model", "has 0 input and 1 output files");
    folder.run("rm model/test_data_set_1/output_0.pb");
    folder.says(1, "aotc verify model", "no output_0.pb");
    folder.run("rm -r model/test_data_set_0 model/test_data_set_1 model/test_data_set_2");
    folder.says(1, "aotc verify model", "no test_data_set_0");
}
