//! What goes beside a WebAssembly module: its loader and the loader's type declarations.

use crate::{entry::Entry, exports::Stub};
use aotc_ir::{expr::list, graph::Port};

/// The same for every model. It learns the inputs and outputs from the module.
pub const LOADER: &str = include_str!("js/loader.mjs");
const DECLARATIONS: &str = include_str!("js/loader.d.mts");
const INPUT_TENSOR: &str = "InputTensor";

/// As in the loader's table. An element with no array of its own is its bits.
fn array_type(port: &Port) -> &'static str {
    match (port.element.name, port.element.bits) {
        ("float32", _) => "Float32Array",
        ("float64", _) => "Float64Array",
        ("int8", _) => "Int8Array",
        ("int16", _) => "Int16Array",
        ("int32", _) => "Int32Array",
        ("int64", _) => "BigInt64Array",
        (_, 64) => "BigUint64Array",
        (_, 32) => "Uint32Array",
        (_, 16) => "Uint16Array",
        _ => "Uint8Array",
    }
}

/// A string literal. JSON allows two line separators in one that TypeScript does not.
fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029")
}

fn interface(name: &str, tensor: &str, ports: &[Port]) -> String {
    let member = |port: &Port| {
        let description = crate::describe::comment(&format!("{}[{}]", port.element.name, list(&port.reported_shape)));
        let strings = if tensor == INPUT_TENSOR && port.legend.is_some() { "readonly string[] | " } else { "" };
        format!("  /** {description} */\n  {}: {tensor}<{strings}{}>;\n", literal(&port.name), array_type(port))
    };
    // A graph may list one tensor as two outputs.
    let is_first = |&(position, port): &(usize, &Port)| ports[..position].iter().all(|other| other.name != port.name);
    let members: String = ports.iter().enumerate().filter(is_first).map(|(_, port)| member(port)).collect();
    format!("\nexport interface {name} {{\n{members}}}\n")
}

/// The types of one entry's ports, and its signature of `run`.
fn entry_types(Entry { name, program, .. }: &Entry) -> (String, String) {
    let [inputs, outputs] =
        ["Inputs", "Outputs"].map(|role| if name.is_empty() { role.into() } else { format!("{role}_{name}") });
    let types = interface(&inputs, INPUT_TENSOR, &program.inputs) + &interface(&outputs, "Tensor", &program.outputs);
    let options =
        if name.is_empty() { "options?: ".into() } else { format!("options: {{ entry: {} }} & ", literal(name)) };
    (types, format!("  (inputs: {inputs}, {options}RunOptions<{outputs}>): {outputs};\n"))
}

/// The TypeScript declarations of the loader, with this model's inputs, outputs and state.
pub fn declarations(entries: &[Entry], stub: &Stub) -> String {
    let (types, signatures): (String, String) = entries.iter().map(entry_types).unzip();
    let state = interface("State", "Tensor", &stub.state_ports());
    format!("{DECLARATIONS}{types}{state}\nexport interface Run {{\n{signatures}}}\n")
}
