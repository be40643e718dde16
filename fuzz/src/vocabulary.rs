//! The operators and attributes of the models that have been imported, for mutations to draw on.

use aotc_frontend::proto::{AttributeProto, ModelProto};
use fastrand::Rng;
use std::{collections::BTreeMap, sync::Mutex};

/// One attribute for each name and text, so that every mode of an operator is kept.
type Attributes = BTreeMap<(String, Vec<u8>), AttributeProto>;

/// By domain and name.
static OPERATORS: Mutex<BTreeMap<(String, String), Attributes>> = Mutex::new(BTreeMap::new());

pub fn learn(model: &ModelProto) {
    let Some(graph) = &model.graph else { return };
    // A node that no output needs is never read, so it may hold anything.
    let is_output = |name: &String| graph.output.iter().any(|output| output.name() == name);
    let mut operators = OPERATORS.lock().unwrap();
    for node in graph.node.iter().filter(|node| node.output.iter().any(is_output)) {
        let known = operators.entry((node.domain().into(), node.op_type().into())).or_default();
        for attribute in &node.attribute {
            known.entry((attribute.name().into(), attribute.s().into())).or_insert_with(|| attribute.clone());
        }
    }
}

/// A domain and a name.
pub fn operator(rng: &mut Rng) -> Option<(String, String)> {
    rng.choice(OPERATORS.lock().unwrap().keys()).cloned()
}

pub fn attribute(domain: &str, operator: &str, rng: &mut Rng) -> Option<AttributeProto> {
    rng.choice(OPERATORS.lock().unwrap().get(&(domain.into(), operator.into()))?.values()).cloned()
}
