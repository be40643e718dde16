//! What a model's file said about it, and about outputs that were strings or maps there.

use serde_json::Value;
use std::collections::BTreeMap;

/// The notes in the model's ONNX file. What the file leaves out is empty, and so is everything in a library from a
/// release of aotc that did not keep them.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub struct Metadata {
    pub producer_name: String,
    pub producer_version: String,
    pub graph_name: String,
    pub graph_description: String,
    pub domain: String,
    pub description: String,
    pub version: Option<i64>,
    /// ONNX's `metadata_props`, where models keep such things as their class names.
    pub properties: BTreeMap<String, String>,
}

/// The key of one column of an output that ONNX gives as a map per row.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Key {
    Integer(i64),
    Text(String),
}

impl Metadata {
    pub(crate) fn parse(json: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let properties = json["properties"].as_object().into_iter().flatten();
        Self {
            producer_name: text(&json["producer_name"]),
            producer_version: text(&json["producer_version"]),
            graph_name: text(&json["graph_name"]),
            graph_description: text(&json["graph_description"]),
            domain: text(&json["domain"]),
            description: text(&json["description"]),
            version: json["version"].as_i64(),
            properties: properties.map(|(key, value)| (key.clone(), text(value))).collect(),
        }
    }
}

pub(crate) fn labels(json: &Value) -> Option<Vec<String>> {
    json.as_array()?.iter().map(|label| Some(label.as_str()?.into())).collect()
}

pub(crate) fn keys(json: &Value) -> Option<Vec<Key>> {
    let key = |key: &Value| key.as_i64().map(Key::Integer).or_else(|| Some(Key::Text(key.as_str()?.into())));
    json.as_array()?.iter().map(key).collect()
}
