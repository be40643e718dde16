//! The notes that a model's author leaves in its file.

use crate::Model;
use aotc_ir::metadata::Metadata;

pub fn metadata(model: &Model) -> Metadata {
    let proto = &model.proto;
    let graph = proto.graph.as_ref();
    Metadata {
        producer_name: proto.producer_name().into(),
        producer_version: proto.producer_version().into(),
        graph_name: graph.map_or("", |graph| graph.name()).into(),
        graph_description: graph.map_or("", |graph| graph.doc_string()).into(),
        domain: proto.domain().into(),
        description: proto.doc_string().into(),
        version: proto.model_version,
        // Of a key that is given twice the last value counts, as in ONNX Runtime.
        properties: proto.metadata_props.iter().map(|entry| (entry.key().into(), entry.value().into())).collect(),
    }
}
