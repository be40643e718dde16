//! Cancelling through `aotc-loader`.

use crate::support::Folder;
use aotc_frontend::proto::{AttributeProto, GraphProto, NodeProto, ValueInfoProto, attribute_proto::AttributeType};
use aotc_loader::{Library, Tensor};
use std::{sync::mpsc, thread, time::Duration};

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn untyped(names: &[&str]) -> Vec<ValueInfoProto> {
    names.iter().map(|&name| ValueInfoProto { name: Some(name.into()), ..Default::default() }).collect()
}

fn node(operator: &str, inputs: &[&str], output: &str) -> NodeProto {
    NodeProto {
        op_type: Some(operator.into()),
        input: strings(inputs),
        output: strings(&[output]),
        ..Default::default()
    }
}

/// Negates an image of one pixel for as long as it is not zero.
fn loop_until_zero(graph: &mut GraphProto) {
    let to_bool = |input: &str, output: &str| {
        let kind = Some(AttributeType::Int.into());
        let attribute =
            vec![AttributeProto { name: Some("to".into()), r#type: kind, i: Some(9), ..Default::default() }];
        NodeProto { attribute, ..node("Cast", &[input], output) }
    };
    let body = GraphProto {
        input: untyped(&["trip", "went_on", "old"]),
        node: vec![node("Neg", &["old"], "new"), to_bool("new", "goes_on")],
        output: untyped(&["goes_on", "new"]),
        ..Default::default()
    };
    let kind = Some(AttributeType::Graph.into());
    let attribute =
        vec![AttributeProto { name: Some("body".into()), r#type: kind, g: Some(body), ..Default::default() }];
    graph.initializer.clear();
    graph.node =
        vec![to_bool("image", "starts"), NodeProto { attribute, ..node("Loop", &["", "starts", "image"], "strength") }];
}

#[test]
fn an_endless_loop_is_cancelled_and_the_context_goes_on() {
    let folder = Folder::new();
    folder.add_changed_model(loop_until_zero);
    folder.run("aotc changed.onnx --dim height=1 --dim width=1");
    let mut context = Library::open(folder.path("libmodel.so")).unwrap().context(2).unwrap();
    let canceller = context.canceller().unwrap();
    let pixel = |value: &'static [f32]| [Tensor::new(&[1, 1, 1, 1], value).unwrap()];

    let (running, has_ended) = mpsc::channel::<()>();
    let other = canceller.clone();
    // A request that comes before the run is dropped, so it is repeated.
    let thread = thread::spawn(move || {
        while has_ended.recv_timeout(Duration::from_millis(5)) == Err(mpsc::RecvTimeoutError::Timeout) {
            other.cancel();
        }
    });
    let error = context.run(&pixel(&[3.0])).unwrap_err();
    assert!(error.is_cancelled(), "{error}");
    drop(running);
    thread.join().unwrap();

    canceller.cancel();
    assert_eq!(context.run(&pixel(&[0.0])).unwrap(), pixel(&[0.0]));
    drop(context);
    canceller.cancel();
}
