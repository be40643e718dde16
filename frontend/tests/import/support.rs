//! Importing small models, and reading what they import to.

pub use aotc_test_onnx::messages::*;

use aotc_frontend::{Model, Options, import, proto::ModelProto};
use aotc_ir::{
    Dim, Tables,
    graph::{Graph, GraphBuilder},
    scalar::{self, Bits},
};
use prost::Message;
use std::{cell::OnceCell, mem};

/// Opens tables that last as long as the test's thread, so that its graphs do.
pub fn keep_tables_open() {
    thread_local!(static OPENED: OnceCell<()> = const { OnceCell::new() });
    OPENED.with(|opened| *opened.get_or_init(|| mem::forget(Tables::open())));
}

pub fn import_model(model: Result<Model, String>) -> Result<Graph, String> {
    keep_tables_open();
    let graph = import(&model?, &Options::default()).map_err(|refusal| refusal.to_string())?;
    graph.verify().expect("an imported graph is valid");
    Ok(graph)
}

pub fn import_bytes(bytes: &[u8]) -> Result<Graph, String> {
    import_model(Model::decode(bytes.to_vec().into(), None))
}

pub fn imported(model: &ModelProto) -> Graph {
    import_bytes(&model.encode_to_vec()).unwrap_or_else(|refusal| panic!("the model {refusal}"))
}

#[track_caller]
pub fn assert_refusal(result: Result<Graph, String>, cause: &str) {
    let message = result.err().unwrap_or_else(|| panic!("the model was accepted in spite of: {cause}"));
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

#[track_caller]
pub fn assert_refused(model: &ModelProto, cause: &str) {
    assert_refusal(import_bytes(&model.encode_to_vec()), cause);
}

/// The stored elements of the first output, which depends on no input.
pub fn output_bits(graph: &Graph) -> Vec<Bits> {
    let stored = graph.outputs[0].storage;
    let body = stored.body().expect("an output is a map");
    let mut builder = GraphBuilder::default();
    let formula = |at: &[Dim]| body.substitute(&stored.axes().into_iter().zip(at.iter().copied()).collect::<Vec<_>>());
    let output = builder.map(&stored.shape(), formula);
    builder.constant_elements(output).expect("the output is a constant")
}

pub fn output_values(graph: &Graph) -> Vec<f64> {
    output_bits(graph).into_iter().map(|bits| scalar::to_f64(graph.outputs[0].storage.dtype(), bits)).collect()
}
