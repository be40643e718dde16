use crate::support::{ARCHITECTURES, Folder};
use aotc_frontend::proto::TensorProto;
use prost::Message;
use std::fs;

fn change_bytes(folder: &Folder, name: &str, change: impl FnOnce(&mut [u8], &[i64])) {
    let mut tensor = TensorProto::decode(&*folder.read(name)).unwrap();
    let mut bytes = tensor.raw_data().to_vec();
    change(&mut bytes, &tensor.dims);
    tensor.raw_data = Some(bytes.into());
    fs::write(folder.path(name), tensor.encode_to_vec()).unwrap();
}

/// Expects `line` to fail with `finding`, and to pass with the flags that it suggests. Gives those.
fn suggested_flags(folder: &Folder, line: &str, finding: &str) -> String {
    let text = folder.exits(1, line);
    assert!(text.contains(finding) && text.contains("would accept it"), "{text}");
    let (_, flags) = text.split_once("all would match with ").expect(&text);
    folder.run(&format!("{line} {flags}"));
    flags.trim().into()
}

#[test]
fn suggests_a_tolerance_that_overrides_the_folders() {
    let folder = Folder::new();
    folder.add_wrong_golden();
    assert!(suggested_flags(&folder, "aotc verify wrong", "cosine similarity 0.9999").starts_with("--scaled"));
    fs::write(folder.path("wrong/tolerance.json"), r#"{"rtol": 0.02}"#).unwrap();
    folder.exits(1, "aotc verify wrong --rtol 1e-3");
    folder.run("aotc verify wrong --rtol 0 --atol 1");
    folder.says(2, "aotc verify wrong --atol nan", "a number from 0 up");
}

#[test]
fn counts_a_quantized_models_error_in_steps() {
    let folder = Folder::new();
    folder.run("cp -rL tests/models/cnn_qdq model");
    folder.run("rm model/tolerance.json");
    let model = aotc_frontend::Model::open(&folder.path("model/model.onnx")).unwrap();
    let graph = model.proto.graph.as_ref().unwrap();
    let last = graph.node.iter().find(|node| node.output[0] == graph.output[0].name()).unwrap();
    let scale = graph.initializer.iter().find(|tensor| tensor.name() == last.input[1]).unwrap();
    let step = f32::from_le_bytes(model.tensor(scale).unwrap().data[..].try_into().unwrap());
    folder.run("rm -r model/test_data_set_1");
    let expected = "model/test_data_set_0/output_0.pb";
    folder.run(&format!("aotc run model/model.onnx model/test_data_set_0/input_0.pb -o {expected}"));
    change_bytes(&folder, expected, |bytes, _| {
        let first = bytes.first_chunk_mut().unwrap();
        *first = (f32::from_le_bytes(*first) + 3.0 * step).to_le_bytes();
    });
    assert_eq!(suggested_flags(&folder, "aotc verify model", "at most 3 quantization steps"), "--steps 3");
    folder.exits(1, "aotc verify model --steps 2");
}

#[test]
fn knows_detections_that_changed_places() {
    let folder = Folder::new();
    folder.run("cp -rL tests/models/vinvl_c4 model");
    for output in 0..5 {
        change_bytes(&folder, &format!("model/test_data_set_0/output_{output}.pb"), |bytes, shape| {
            let row = bytes.len() / shape[0] as usize;
            bytes[..2 * row].rotate_left(row);
        });
    }
    assert_eq!(suggested_flags(&folder, "aotc verify model", "2 rows match in another order"), "--any-order");
}

#[test]
fn a_data_set_that_fails_leaves_the_others_to_run() {
    let folder = Folder::new();
    folder.run("cp -rL tests/models/mlp_tiny model");
    folder.run("cp tests/models/resnet/test_data_set_0/input_0.pb model/test_data_set_0");
    fs::write(folder.path("model/test_data_set_1/input_0.pb"), "no tensor").unwrap();
    for target in ARCHITECTURES {
        let text = folder.exits(1, &format!("aotc verify model --target {target}"));
        let rows: Vec<&str> = text.lines().collect();
        assert!(rows[1].starts_with("test_data_set_0") && rows[1].contains("FAILED: the input"), "{text}");
        assert!(rows[2].contains("FAILED: cannot read") && rows[3].ends_with("ok"), "{text}");
        assert!(rows[4].starts_with("1 of 3 outputs match"), "{text}");
    }
}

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
