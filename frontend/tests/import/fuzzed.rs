//! What fuzzing has found, each made small.

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, GraphProto, attribute_proto::AttributeType, tensor_proto::DataType};

/// The tables of weights were simplified an element at a time, for half a second per axis.
#[test]
fn a_resize_of_many_axes_is_refused_for_its_size_and_not_for_its_time() {
    let cubic = AttributeProto { s: Some("cubic".into()), ..attribute("mode", AttributeType::String) };
    let resize = node("Resize", "x, , scales", "y", &[cubic, int("exclude_outside", 1)]);
    let nodes = graph(vec![resize], vec![floats("scales", &[16], &[4095.0; 16])]);
    let model = model(GraphProto { input: vec![input("x", DataType::Float, &[4; 16])], ..nodes });
    assert_refused(&model, "at most 2^40 elements");
}
