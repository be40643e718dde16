//! Functions that a model defines itself.

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, FunctionProto, ModelProto, NodeProto, attribute_proto::AttributeType};

/// `local.NAME(a) -> b`, which has an attribute `slope`.
fn function(name: &str, node: Vec<NodeProto>) -> FunctionProto {
    FunctionProto {
        domain: Some("local".into()),
        name: Some(name.into()),
        input: names("a"),
        output: names("b"),
        attribute: names("slope"),
        node,
        ..Default::default()
    }
}

fn slope_as(name: &str) -> AttributeProto {
    AttributeProto { ref_attr_name: Some("slope".into()), ..attribute(name, AttributeType::Float) }
}

/// Calls `local.F` on [[−1, 2]].
fn calling(attributes: &[AttributeProto], functions: Vec<FunctionProto>) -> ModelProto {
    ModelProto {
        functions,
        ..model(graph(vec![node("local.F", "x", "y", attributes)], vec![floats("x", &[1, 2], &[-1.0, 2.0])]))
    }
}

#[test]
fn an_attribute_comes_from_the_call_or_a_default() {
    let leaky = function("G", vec![node("LeakyRelu", "a", "b", &[slope_as("alpha")])]);
    let with_default =
        FunctionProto { attribute: vec![], attribute_proto: vec![float("slope", 0.25)], ..leaky.clone() };
    let outer = function("F", vec![node("local.G", "a", "b", &[slope_as("slope")])]);
    let result = |given: &[AttributeProto], inner: &FunctionProto| {
        output_values(&imported(&calling(given, vec![outer.clone(), inner.clone()])))
    };
    assert_eq!(result(&[float("slope", 0.5)], &with_default), [-0.5, 2.0]);
    assert_eq!(result(&[], &with_default), [-0.25, 2.0]);
    assert_eq!(result(&[], &leaky), [f64::from(-0.01f32), 2.0]);
    assert_refused(&calling(&[int("tilt", 1)], vec![outer, leaky]), "no attribute \"tilt\"");
}

#[test]
fn a_function_has_its_own_opset() {
    // Over axis 0 alone each element is a row; before opset 13 the row is the whole tensor.
    let hardmax = function("F", vec![node("Hardmax", "a", "b", &[int("axis", 0)])]);
    let result = |version| {
        output_values(&imported(&calling(&[], vec![FunctionProto { opset_import: opset(version), ..hardmax.clone() }])))
    };
    assert_eq!(result(13), [1.0, 1.0]);
    assert_eq!(result(11), [0.0, 1.0]);
}

#[test]
fn omitted_inputs_and_outputs_are_absent() {
    let body = vec![node("Clip", "a, low", "b", &[]), node("com.acme.Unknown", "a", "extra", &[])];
    let clip = FunctionProto { input: names("a, low"), output: names("b, extra"), ..function("F", body) };
    assert_eq!(output_values(&imported(&calling(&[], vec![clip]))), [-1.0, 2.0]);
}

#[test]
fn a_body_does_not_see_its_caller() {
    assert_refused(
        &calling(&[], vec![function("F", vec![node("Add", "a, x", "b", &[])])]),
        "y/b (Add, opset 25): \"x\" is not defined",
    );
}

#[test]
fn recursion_is_refused() {
    let call = |name: &str| vec![node(name, "a", "b", &[])];
    assert_refused(&calling(&[], vec![function("F", call("local.F"))]), "\"F\" is recursive");
    assert_refused(
        &calling(&[], vec![function("F", call("local.G")), function("G", call("local.F"))]),
        "\"F\" is recursive",
    );
}

#[test]
fn expansion_is_limited() {
    let chain = |depth: usize, calls: usize| {
        let name = |level: usize| "F".repeat(level + 1);
        let body = |level: usize| {
            let callee = if level + 1 < depth { format!("local.{}", name(level + 1)) } else { "Neg".into() };
            (0..calls).map(|_| node(&callee, "a", "b", &[])).collect()
        };
        calling(&[], (0..depth).map(|level| function(&name(level), body(level))).collect())
    };
    assert_eq!(output_values(&imported(&chain(30, 1))), [1.0, -2.0]);
    assert_refused(&chain(31, 1), "nested more than 30 deep");
    assert_refused(&chain(30, 4), "more than 1000000 nodes");
}
