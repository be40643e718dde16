//! What a library says about itself: its prefix and the JSON of `model_info`.

use crate::{entry::Entry, states::State};
use aotc_ir::{
    Dim,
    graph::Port,
    metadata::{Classes, Legend},
};
use serde_json::{Value, json};
use std::{fmt, str::FromStr};

/// glibc has a function such as `timer_create` for each of these, or a header that ours includes.
const TAKEN: &str = "aio argp argz cnd epoll gai malloc memfd mtx posix_spawnattr posix_spawn_file_actions \
                     printf_size sem stddef stdint thrd timer timerfd tss";

/// What the names of a library's functions start with: a C identifier.
#[derive(Clone, Debug)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_identifier = text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        match text {
            _ if !is_identifier || text.len() > 200 => Err(format!(
                "the prefix {text:?} must be a letter followed by at most 199 letters, digits and underscores"
            )),
            _ if TAKEN.split(' ').any(|taken| taken == text) || text.starts_with("pthread") => {
                Err(format!("the prefix {text:?} would replace a function or a header of the C library"))
            }
            _ => Ok(Self(text.into())),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An unnamed model is described at the top, and any other among the `entries`.
pub fn info(entries: &[Entry], state: &[State], cpu: &str) -> String {
    let mut info = json!({"abi": 1, "cpu": cpu});
    match entries {
        [only] if only.name.is_empty() => describe_entry(only, &mut info),
        _ => info["entries"] = entries.iter().map(named_entry).collect(),
    }
    info["state"] = state.iter().map(state_info).collect();
    info.to_string()
}

fn named_entry(entry: &Entry) -> Value {
    let mut info = json!({"name": entry.name});
    describe_entry(entry, &mut info);
    info
}

fn describe_entry(Entry { program, metadata, .. }: &Entry, info: &mut Value) {
    info["inputs"] = program.inputs.iter().map(port_info).collect();
    info["outputs"] = program.outputs.iter().map(port_info).collect();
    info["metadata"] = json!({
        "producer_name": metadata.producer_name,
        "producer_version": metadata.producer_version,
        "graph_name": metadata.graph_name,
        "graph_description": metadata.graph_description,
        "domain": metadata.domain,
        "description": metadata.description,
        "version": metadata.version,
        "properties": metadata.properties,
    });
}

fn state_info(state: &State) -> Value {
    let mut info = port_info(&state.input);
    info["output"] = json!(state.output);
    info
}

/// An extent is a number if it is fixed, and otherwise its formula.
fn port_info(port: &Port) -> Value {
    let extent = |extent: &Dim| extent.constant().map_or_else(|| extent.to_string().into(), Value::from);
    let shape: Vec<Value> = port.reported_shape.iter().map(extent).collect();
    let mut info = json!({"name": port.name, "dtype": port.element.code, "shape": shape});
    let optional_axes = Vec::from_iter((0..port.shape.len()).filter(|&axis| !port.presence[axis].is(1)));
    if !optional_axes.is_empty() {
        info["optional_axes"] = json!(optional_axes);
    }
    match &port.legend {
        Some(Legend::Labels(labels)) => info["labels"] = json!(labels[..]),
        Some(Legend::Keys(Classes::Integers(keys))) => info["keys"] = json!(keys[..]),
        Some(Legend::Keys(Classes::Strings(keys))) => info["keys"] = json!(keys[..]),
        None => {}
    }
    info
}

/// `text` as printable ASCII that cannot end a C comment, start one, or form a trigraph.
pub fn comment(text: &str) -> String {
    let printable = text.chars().map(|letter| {
        if letter == ' ' || letter.is_ascii_graphic() {
            letter.to_string()
        } else {
            letter.escape_default().to_string()
        }
    });
    printable.collect::<String>().replace("*/", "* /").replace("/*", "/ *").replace("??", "? ? ")
}
