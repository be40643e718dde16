//! A library's C header.

use crate::{
    describe::{Prefix, comment},
    entry::Entry,
    exports::Stub,
};
use aotc_ir::{expr::list, graph::Port};
use std::collections::BTreeSet;

/// The interface with the default prefix. It is fixed: later releases only add to it.
const INTERFACE: &str = include_str!("abi.h");

/// The count and the index of each port as constants. Names that clash get their index appended.
fn constants(prefix: &Prefix, role: &str, ports: &[Port], taken: &mut BTreeSet<String>) -> String {
    let start = format!("{}_{role}", prefix.to_string().to_uppercase());
    taken.insert(format!("{start}_COUNT"));
    let mut text = format!("enum {{\n    {start}_COUNT = {}", ports.len());
    for (index, port) in ports.iter().enumerate() {
        let words = port.name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("_").to_uppercase();
        while name.is_empty() || !taken.insert(format!("{start}_{name}")) {
            name = format!("{name}_{index}").trim_start_matches('_').into();
        }
        let description = comment(&format!("{:?}: {}[{}]", port.name, port.element.name, list(&port.reported_shape)));
        text += &format!(",\n    /* {description} */\n    {start}_{name} = {index}");
    }
    text + "\n};\n"
}

fn memory_bytes(prefix: &Prefix, bytes: u64) -> String {
    let name = format!("{}_MEMORY_BYTES", prefix.to_string().to_uppercase());
    format!("\n/* Enough memory for {prefix}_create_in, at any alignment. */\n#define {name} {bytes}\n")
}

/// The interface's paragraphs that this library has, under its prefix.
fn declarations(entries: &[Entry], prefix: &Prefix, stub: &Stub) -> String {
    let (_, interface) = INTERFACE.split_once("*/\n").expect("the interface starts with a comment");
    let is_offered = |paragraph: &&str| stub.has_create() || !paragraph.contains("*model_create(");
    let offered = Vec::from_iter(interface.split("\n\n").filter(is_offered)).join("\n\n");
    let causes = if stub.state.is_empty() { "the inputs alone" } else { "the inputs and the state" };
    let offered = offered.replace("the inputs alone", causes);
    // By way of a mark, since the prefix may itself contain either pattern.
    let marked = offered.replace("model_", "\0_").replace("_model", "_\0");
    let paragraphs = marked.split("\n\n").map(|paragraph| for_each_entry(paragraph, entries));
    Vec::from_iter(paragraphs).join("\n\n").replace('\0', &prefix.to_string())
}

/// If the paragraph declares a function that runs a model, it does so for each entry.
fn for_each_entry(paragraph: &str, entries: &[Entry]) -> String {
    let Some((comment, declaration)) = paragraph.split_once("int32_t \0_run") else { return paragraph.into() };
    let (variant, parameters) = declaration.split_once('(').expect("a function has parameters");
    let declare = |entry: &Entry| {
        let name = entry.function_name(&format!("run{variant}"));
        let indent = " ".repeat(entry.function_name("").len());
        format!("int32_t \0_{name}({}", parameters.replace('\n', &format!("\n{indent}")))
    };
    comment.to_owned() + &Vec::from_iter(entries.iter().map(declare)).join("\n")
}

pub fn header(entries: &[Entry], prefix: &Prefix, cpu: &str, stub: &Stub) -> String {
    let declarations = declarations(entries, prefix, stub);
    let end_of_linkage = declarations.rfind("#ifdef __cplusplus").expect("the interface ends its C linkage");
    let (functions, end) = declarations.split_at(end_of_linkage);
    let mut text = format!("/* Written by aotc. The library needs a CPU of the level {cpu}. */\n{functions}");
    let mut taken = BTreeSet::new();
    text += "/* This model's inputs, outputs and state: how many, and the index of each. */\n";
    for Entry { name, program, .. } in entries {
        let start = if name.is_empty() { String::new() } else { format!("{}_", name.to_uppercase()) };
        text += &constants(prefix, &format!("{start}INPUT"), &program.inputs, &mut taken);
        text += &constants(prefix, &format!("{start}OUTPUT"), &program.outputs, &mut taken);
    }
    text += &constants(prefix, "STATE", &stub.state_ports(), &mut taken);
    text.extend(stub.memory_bytes.map(|bytes| memory_bytes(prefix, bytes)));
    text + "\n" + end
}
