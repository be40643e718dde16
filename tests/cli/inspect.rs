use crate::support::Folder;
use serde_json::{Value, json};

#[test]
fn gives_shapes_and_costs() {
    let folder = Folder::new();
    let facts = |flags: &str| -> Value {
        serde_json::from_str(&folder.run(&format!("aotc inspect examples/models/edges.onnx --json {flags}"))).unwrap()
    };
    let dynamic = facts("");
    let sized = facts("--at height=100 --at width=100");
    assert_eq!(
        dynamic["outputs"],
        json!([{"name": "strength", "dtype": "float32", "shape": [1, 1, "height", "width"]}])
    );
    assert_eq!(dynamic["operators"], json!({"Conv": 1, "ReduceL2": 1}));
    assert_eq!(
        [&dynamic["parameters"], &dynamic["flops"], &dynamic["blockers"]],
        [&json!(18), &Value::Null, &json!([])]
    );
    // The convolution alone has 18 multiply-adds for each pixel.
    assert!((360_000..600_000).contains(&sized["flops"].as_u64().unwrap()), "{sized}");
    assert!(sized["arena_bytes"].is_u64(), "{sized}");
}

#[test]
fn describes_a_model_that_is_blocked() {
    let folder = Folder::new();
    folder.add_changed_model(|graph| graph.node[1].op_type = Some("Sideways".into()));
    let facts: Value = serde_json::from_str(&folder.exits(1, "aotc inspect changed.onnx --json")).unwrap();
    assert_eq!(
        facts["blockers"],
        json!([{"node": "strength (Sideways, opset 17)", "reason": "this operator is not supported"}])
    );
    assert_eq!(facts["inputs"][0]["shape"], json!([1, 1, "height", "width"]));
    folder.says(1, "aotc inspect changed.onnx", r#"--to "gradients""#);
}

#[test]
fn shows_the_sizes_that_it_tunes_for() {
    let folder = Folder::new();
    let command = "aotc inspect examples/models/edges.onnx --typical width=1920";
    assert!(folder.run(command).contains("height=256 (assumed), width=1920\n"));
    let facts: Value = serde_json::from_str(&folder.run(&format!("{command} --json"))).unwrap();
    assert_eq!(
        facts["typical"],
        json!({"height": {"size": 256, "given": false}, "width": {"size": 1920, "given": true}})
    );
}
