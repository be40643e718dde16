//! A model that cannot be compiled gets status 1 and one message, and bad usage gets status 2.

use crate::{limits::capped, support::*};
use std::fs;

/// Three independent blockers, and a node after them that is not to blame.
fn blocked() -> Onnx {
    Onnx::default()
        .input("x", "batch, 48, 7, 7")
        .weight("w", &[8, 64, 1, 1])
        .node("features", "Relu", "x")
        .node("head", "Conv", "features, w")
        .node("sorted", "com.acme.Sort", "features")
        .node("soft", "Softmax", "features")
        .int("temperature", 2)
        .node("innocent", "Neg", "sorted")
        .outputs("head, innocent, soft")
}

#[test]
fn one_message_lists_every_blocker() {
    let folder = scratch();
    let message = aotc().current_dir(&folder).arg(blocked().save(folder.path())).fails(1);
    let line = |node: &str| message.lines().find(|line| line.contains(node)).unwrap_or(&message);
    assert_says(line("error:"), &["model.onnx", "3 nodes"]);
    assert_says(line("/head"), &["/head", "Conv", "64", "48"]);
    assert_says(line("/sorted"), &["/sorted", "com.acme.Sort"]);
    assert_says(line("/soft"), &["/soft", "Softmax", "temperature"]);
    assert!(!message.contains("innocent"), "{message}");
    assert_eq!(listing(folder.path()), ["model.onnx"]);
}

#[test]
fn the_suggested_cut_compiles() {
    let folder = scratch();
    let message = aotc().current_dir(&folder).arg(blocked().save(folder.path())).fails(1);
    assert_says(&message, &["--to \"features\""]);
    assert_eq!(blocked().compile(&["--to", "features"]).info()["outputs"][0]["name"], "features");
}

#[test]
fn a_refusal_keeps_the_earlier_output() {
    // The second is refused late, when its weights are computed.
    let constant_fault = Onnx::default()
        .input("x", "2, 500")
        .weight("table", &[4, 500])
        .integers("rows", &[1, 4])
        .node("picked", "Gather", "table, rows")
        .node("y", "Add", "x, picked")
        .outputs("y");
    let library = Library::of("mlp_tiny", &[]);
    let contents = || ["libmodel.so", "model.h"].map(|name| fs::read(library.folder().join(name)).unwrap());
    let before = contents();
    for (model, node) in [(blocked(), "/head"), (constant_fault, "/picked")] {
        let message = aotc().arg(model.save(scratch().path())).arg("-o").arg(library.path()).fails(1);
        assert_says(&message, &[node]);
        assert!(contents() == before);
        assert_eq!(listing(library.folder()), ["libmodel.so", "model.h"]);
    }
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = scratch();
    let whole = fs::read(fixture("mlp_tiny/model.onnx")).unwrap();
    let cases: [(&[u8], &str); 4] = [
        (b"", "empty"),
        (&whole[..whole.len() / 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
    ];
    assert_says(&aotc().current_dir(&folder).arg("bad.onnx").fails(1), &["bad.onnx", "No such file"]);
    for (contents, cause) in cases {
        fs::write(folder.path().join("bad.onnx"), contents).unwrap();
        assert_says(&capped(folder.path()).arg("bad.onnx").fails(1), &["bad.onnx", cause]);
        assert_eq!(listing(folder.path()), ["bad.onnx"]);
    }
}

#[test]
fn a_malformed_model_is_refused_by_its_cause() {
    let folder = scratch();
    fs::write(folder.path().join("short"), [1; 8]).unwrap();
    let x = || Onnx::default().input("x", "3");
    let plus = |name: &str, length: i64| x().external(name, &[length]).node("y", "Add", &format!("x, {name}"));
    let cases = [
        (x().node("z", "Neg", "y").node("y", "Add", "x, z"), "cycle"),
        (x().node("y", "Add", "x, ghost"), "\"ghost\" is not defined"),
        (x().node("y", "Softmax", "x").int("axis", 1), "no axis 1"),
        (x().integers("shape", &[1 << 32, 1 << 32, 3]).node("y", "Expand", "x, shape"), "at most 2^40 elements"),
        (plus("missing", 3), "\"missing\" cannot be read"),
        (plus("short", 3), "has 8 bytes, but 12 are needed"),
        (plus("short", 1 << 40), "has 8 bytes, but 4398046511104 are needed"),
        (plus("../short", 1), "outside the model's folder"),
    ];
    for (model, cause) in cases {
        assert_says(&capped(folder.path()).arg(model.outputs("y").save(folder.path())).fails(1), &[cause]);
    }
}

#[test]
fn bad_usage_has_its_own_status() {
    let folder = scratch();
    let cases: [(&[&str], &str); 8] = [
        (&["--frobnicate"], "--frobnicate"),
        (&["--target", "riscv64"], "riscv64"),
        (&["--target", "aarch64-unknown-freebsd"], "aarch64-unknown-freebsd"),
        (&["--cpu", "pentium"], "x86-64-v3"),
        (&["--target", "aarch64", "--cpu", "x86-64-v3"], "aarch64"),
        (&["--dim", "batch"], "NAME=N"),
        (&["--dim", "batch=-1"], "-1"),
        (&["--input-shape", "input=1x-2"], "-2"),
    ];
    for (flags, words) in cases {
        assert_says(&aotc().current_dir(&folder).arg(fixture("mlp_tiny/model.onnx")).args(flags).fails(2), &[words]);
    }
    assert_says(&aotc().current_dir(&folder).fails(2), &["Usage"]);
    assert!(listing(folder.path()).is_empty());
}
