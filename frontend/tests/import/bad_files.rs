//! Files that must be refused, each with a message that names the cause.

use crate::support::*;
use aotc_frontend::{
    Model,
    proto::{GraphProto, ModelProto, NodeProto, tensor_proto::DataType},
};
use prost::Message;

fn with_x(nodes: Vec<NodeProto>) -> ModelProto {
    model(GraphProto { input: vec![input("x", DataType::Float, &[2, 3])], ..graph(nodes, vec![]) })
}

#[test]
fn other_kinds_of_file_are_named() {
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"PK\x03\x04\0\0archive/data.pkl", "zip archive"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime's own format"),
        (b"weights go here", "not an ONNX file"),
    ];
    files.into_iter().for_each(|(bytes, cause)| assert_refusal(import_bytes(bytes), cause));
    assert_refusal(import_model(Model::open(tempfile::tempdir().unwrap().path())), "not a regular file");
}

#[test]
fn every_truncation_is_refused() {
    let bytes = with_x(vec![node("Relu", "x", "y", &[])]).encode_to_vec();
    assert!(import_bytes(&bytes).is_ok());
    assert!((0..bytes.len()).all(|length| import_bytes(&bytes[..length]).is_err()));
    assert_refusal(import_bytes(&bytes[..bytes.len() / 2]), "cut short");
}

#[test]
fn names_must_be_defined_once_and_without_cycles() {
    assert_refused(
        &with_x(vec![node("Add", "x, b", "a", &[]), node("Relu", "a", "b", &[]), node("Relu", "b", "y", &[])]),
        "cycle",
    );
    assert_refused(&with_x(vec![node("Add", "x, y", "y", &[])]), "cycle");
    assert_refused(&with_x(vec![node("Add", "x, ghost", "y", &[])]), "\"ghost\" is not defined");
    assert_refused(&with_x(vec![]), "\"y\" is not defined");
    assert_refused(&with_x(vec![node("Relu", "x", "y", &[]), node("Neg", "x", "y", &[])]), "two nodes define \"y\"");
    assert_refused(
        &model(GraphProto { input: vec![input("y", DataType::Float, &[1]); 2], ..graph(vec![], vec![]) }),
        "two inputs",
    );
    assert_refused(&model(GraphProto::default()), "must have outputs");
}

#[test]
fn bad_attributes_are_named() {
    let cases = [
        (node("Relu", "x", "y", &[int("slope", 1)]), "\"slope\" is not supported"),
        (node("Softmax", "x", "y", &[float("axis", 1.0)]), "must be of the kind INT"),
        (node("Softmax", "x", "y", &[int("axis", 0), int("axis", 1)]), "\"axis\""),
        (node("Softmax", "x", "y", &[int("axis", i64::MIN)]), "there is no axis"),
        (node("Cast", "x", "y", &[]), "\"to\" is missing"),
        (node("Cast", "x", "y", &[int("to", 8)]), "string is not supported"),
        (node("LRN", "x", "y", &[int("size", 0)]), "size is 0"),
        (node("Add", "x", "y", &[]), "input 1 is missing"),
        (node("Relu", "x", "y, z", &[]), "it has 2 outputs"),
    ];
    cases.into_iter().for_each(|(node, cause)| assert_refused(&with_x(vec![node]), cause));
}

#[test]
fn opsets_must_be_known() {
    let relu = with_x(vec![node("Relu", "x", "y", &[])]);
    assert_refused(&ModelProto { opset_import: opset(30), ..relu.clone() }, "opset 30");
    assert_refused(&ModelProto { opset_import: vec![], ..relu }, "which opset");
}

#[test]
fn sizes_cannot_overflow() {
    let constant = |dims: &[i64]| model(graph(vec![], vec![raw("y", DataType::Float, dims, vec![0; 4])]));
    for dims in [&[1 << 32, 1 << 32][..], &[0, i64::MAX], &[-1, -1], &[1 << 62, 4]] {
        assert_refused(&constant(dims), "at most 2^40 elements");
    }
    assert_refused(&constant(&[1 << 30]), "needs 4294967296 bytes, but it has 4");
    assert_refused(&constant(&[1; 33]), "33 axes");
    let constants = vec![floats("x", &[], &[1.0]), integers("shape", &[1; 60_000])];
    assert_refused(&model(graph(vec![node("Reshape", "x, shape", "y", &[])], constants)), "60000 axes");
    let huge = GraphProto { input: vec![input("y", DataType::Float, &[1 << 40, 1 << 40])], ..graph(vec![], vec![]) };
    assert_refused(&model(huge), "at most 2^40 elements");
    let filled =
        graph(vec![node("ConstantOfShape", "shape", "y", &[])], vec![integers("shape", &[1 << 32, 1 << 32, 7])]);
    assert_refused(&model(filled), "at most 2^40 elements");
}

#[test]
fn nesting_is_limited() {
    for depth in [31, 200] {
        let nest = (0..depth).fold(graph(vec![], vec![]), |inner, _| {
            let branch = subgraph("then_branch", inner);
            graph(vec![NodeProto { attribute: vec![branch], ..node("If", "x", "y", &[]) }], vec![])
        });
        assert_refused(&model(nest), "nested more than 30 deep");
    }
}

#[test]
fn names_cannot_control_a_terminal() {
    let name = "a\u{1b}[2J\r\u{202e}b";
    let named = |node: NodeProto| NodeProto { name: Some(name.into()), ..node };
    let nodes = [
        node(&format!("{name}.{name}"), "x", "y", &[]),
        node("Relu", name, "y", &[]),
        node("Relu", "x", "y", &[int(name, 1)]),
    ];
    for node in nodes {
        let message = import_bytes(&with_x(vec![named(node)]).encode_to_vec()).err().expect("the node is refused");
        assert!(
            message.contains(r"a\u{1b}[2J\r\u{202e}b") && !message.contains(['\u{1b}', '\r', '\u{202e}']),
            "{message:?}"
        );
    }
}
