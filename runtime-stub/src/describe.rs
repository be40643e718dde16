//! What a library says about itself: its C header and the JSON of `model_info`.

use aotc_ir::{expr::list, graph::Port, program::Program};
use serde_json::{Value, json};
use std::{collections::BTreeSet, fmt, str::FromStr};

/// The interface with the default prefix. It is fixed: later releases only add to it.
const INTERFACE: &str = include_str!("abi.h");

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

/// An extent is a number if it is fixed, and otherwise its formula.
pub fn info(program: &Program, cpu: &str) -> String {
    let port = |port: &Port| {
        let shape: Vec<Value> = port
            .shape
            .iter()
            .map(|extent| extent.constant().map_or_else(|| extent.to_string().into(), Value::from))
            .collect();
        json!({"name": port.name, "dtype": port.element.code, "shape": shape})
    };
    json!({"abi": 1, "cpu": cpu, "inputs": Vec::from_iter(program.inputs.iter().map(port)), "outputs": Vec::from_iter(program.outputs.iter().map(port))}).to_string()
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

/// The count and the index of each port as constants. Names that clash get their index appended.
fn constants(prefix: &Prefix, role: &str, ports: &[Port]) -> String {
    let start = format!("{}_{role}", prefix.0.to_uppercase());
    let mut taken = BTreeSet::from(["COUNT".to_owned()]);
    let mut text = format!("enum {{\n    {start}_COUNT = {}", ports.len());
    for (index, port) in ports.iter().enumerate() {
        let words = port.name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("_").to_uppercase();
        while name.is_empty() || !taken.insert(name.clone()) {
            name = format!("{name}_{index}").trim_start_matches('_').into();
        }
        let description = comment(&format!("{:?}: {}[{}]", port.name, port.element.name, list(&port.shape)));
        text += &format!(",\n    /* {description} */\n    {start}_{name} = {index}");
    }
    text + "\n};\n"
}

pub fn header(program: &Program, prefix: &Prefix, cpu: &str) -> String {
    let inputs = constants(prefix, "INPUT", &program.inputs);
    let outputs = constants(prefix, "OUTPUT", &program.outputs);
    let (_, declarations) = INTERFACE.split_once("*/\n").expect("the interface starts with a comment");
    let declarations = declarations.replace("model_", "\0_").replace("_model", "_\0").replace('\0', &prefix.0);
    let (functions, end) =
        declarations.split_at(declarations.rfind("#ifdef __cplusplus").expect("the interface ends its C linkage"));
    format!(
        "/* Written by aotc. The library needs a CPU of the level {cpu}. */\n{functions}/* This model's inputs and outputs: how many, and the index of each. */\n{inputs}{outputs}\n{end}"
    )
}
