//! Pinning sizes and cutting the graph.

use crate::support::*;
use serde_json::json;

#[test]
fn pinned_sizes_give_the_same_results() {
    // The second data set is 2×16×7×13.
    let set = &data_sets(&fixture("unfold_dynamic"))[1..2];
    let cases: [(&[&str], _); 3] = [
        (&["--dim", "width=7"], json!(["batch", 144, 7, "height"])),
        (&["--dim", "batch=2", "--dim", "width=7", "--dim", "height=13"], json!([2, 144, 7, 13])),
        (&["--input-shape", "data=2x16x7x13"], json!([2, 144, 7, 13])),
    ];
    for (flags, shape) in cases {
        let library = Library::of("unfold_dynamic", flags);
        assert_eq!(library.info()["outputs"][0]["shape"], shape);
        assert!(run_model(&library, HOST, 1, set)[0] == set[0].outputs, "{flags:?}");
    }
}

#[test]
fn a_pinned_shape_fixes_its_dimensions_in_other_inputs_too() {
    let info = Library::of("lstm", &["--input-shape", "features=3x17x20"]).info();
    assert_eq!(info["inputs"][1]["shape"], json!([1, 3, 36]));
}

#[test]
fn an_input_shape_may_name_its_sizes() {
    let model = Onnx::default().input("x", "-1, -1, -1").node("y", "Neg", "x").outputs("y");
    let cases: [(&[&str], _); 5] = [
        (&["--input-shape", "x=batch,3,max_width"], json!(["batch", 3, "max_width"])),
        (&["--input-shape", "x=Nx3xW"], json!(["N", 3, "W"])),
        (&["--input-shape", "x=batch,3,w", "--dim", "w=5"], json!(["batch", 3, 5])),
        (&["--dim", "x[1]=7"], json!(["x[0]", 7, "x[2]"])),
        (&["--from", "x", "--dim", "x[0]=2"], json!([2, "x[1]", "x[2]"])),
    ];
    for (flags, shape) in cases {
        assert_eq!(model.compile(flags).info()["outputs"][0]["shape"], shape, "{flags:?}");
    }
}

#[test]
fn an_option_that_does_not_fit_the_model_is_refused() {
    let folder = scratch();
    let cases: [(&[&str], &[&str]); 7] = [
        (&["--dim", "bach=1"], &["bach", "batch"]),
        (&["--input-shape", "date=1x16x4x4"], &["date", "data"]),
        (&["--input-shape", "data=1x16x4"], &["data"]),
        (&["--input-shape", "data=1x17x4x4"], &["data", "16"]),
        (&["--input-shape", "data=1x16x4x4", "--dim", "batch=2"], &["axis 0", "data"]),
        (&["--to", "nowhere"], &["nowhere"]),
        (&["--from", "nowhere"], &["nowhere"]),
    ];
    for (flags, words) in cases {
        let message = aotc().current_dir(&folder).arg(fixture("unfold_dynamic/model.onnx")).args(flags).fails(1);
        assert_says(&message, words);
    }
    assert!(listing(folder.path()).is_empty());
}

#[test]
fn a_cut_computes_only_its_part() {
    let model = Onnx::default()
        .input("x", "n, 5")
        .node("doubled", "Add", "x, x")
        .node("negated", "Neg", "doubled")
        .node("positive", "Relu", "negated")
        .node("y", "com.acme.Decode", "positive")
        .outputs("y");
    let applied =
        |formula: fn(f32) -> f32| Tensor::floats(&[3, 5], &Vec::from_iter(noise(&[3, 5]).into_iter().map(formula)));
    let check = |flags: &[&str], input: &str, outputs: Vec<Tensor>| {
        let library = model.compile(flags);
        let set = [DataSet { inputs: vec![applied(|x| x)], outputs }];
        assert_eq!(library.info()["inputs"][0]["name"], input);
        assert_eq!(library.info()["inputs"][0]["shape"][0], "n");
        assert_eq!(run_model(&library, HOST, 1, &set)[0], set[0].outputs, "{flags:?}");
    };
    check(&["--to", "negated", "--to", "doubled"], "x", vec![applied(|x| -2.0 * x), applied(|x| 2.0 * x)]);
    check(&["--from", "doubled", "--to", "positive"], "doubled", vec![applied(|x| (-x).max(0.0))]);
}

#[test]
fn a_typical_size_changes_the_schedule_and_no_result() {
    // Without a typical size, the dynamic depth of a product is taken to be long.
    let model = Onnx::default().input("a", "40, k").input("b", "k, 48").node("y", "MatMul", "a, b").outputs("y");
    let folder = scratch();
    let path = model.save(folder.path());
    let predicted_cycles = |flags: &[&str]| -> f64 {
        let schedule = aotc().arg(&path).args(["--emit", "schedule"]).args(flags).succeeds();
        let kernels = schedule.lines().filter_map(|line| line.split_once(" cycles:"));
        kernels.map(|(start, _)| start.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let assumed = predicted_cycles(&[]);
    assert!(4.0 * predicted_cycles(&["--typical", "k=16"]) < assumed);
    assert!(predicted_cycles(&["--typical", "k=65536"]) > 4.0 * assumed);

    let set = &data_sets(&fixture("unfold_dynamic"))[1..2];
    let library = Library::of("unfold_dynamic", &["--typical", "batch=64", "--typical", "width=1000"]);
    assert_eq!(library.info()["outputs"][0]["shape"], json!(["batch", 144, "width", "height"]));
    assert!(run_model(&library, HOST, 1, set)[0] == set[0].outputs);
}

#[test]
fn a_typical_size_needs_a_dynamic_dimension() {
    let cases: [(&[&str], &[&str]); 3] = [
        (&["--typical", "bach=8"], &["bach", "batch"]),
        (&["--typical", "batch=8", "--dim", "batch=8"], &["no dynamic dimension", "batch"]),
        (&["--typical", "batch=0"], &["batch", "from 1"]),
    ];
    for (flags, words) in cases {
        assert_says(&aotc().arg("inspect").arg(fixture("unfold_dynamic/model.onnx")).args(flags).fails(2), words);
    }
}
