//! No name from a model or an option can be more than text, in a header, a symbol or a terminal.

use crate::support::*;
use std::{fs, process::Command};

const AWKWARD: [&str; 16] = [
    "*/ #error escaped /*",
    "/*/",
    "x\n#error escaped",
    "ends in *\\\n/",
    "???/",
    "%s%n{}",
    "\"quoted\" \\",
    "\u{1b}]0;title\u{7}\r\u{1b}[2J",
    "\u{9b}31m\u{202e}",
    "nul\0inside",
    "größe",
    "count",
    "COUNT",
    "a.b",
    "a_b",
    "a_b_14",
];

/// Each name is an input, a dimension, a node and an output, with `operator` between them.
fn named_awkwardly(operator: &str) -> Onnx {
    AWKWARD.iter().fold(Onnx::default(), |model, name| {
        let result = format!("{name}'");
        model.input(name, name).node(&result, operator, name).outputs(&result)
    })
}

#[track_caller]
fn assert_harmless(text: &str) {
    let is_harmful = |letter: char| (letter.is_control() && letter != '\n') || letter == '\u{202e}';
    assert!(!text.contains(is_harmful) && !text.contains("\n#error"), "{text:?}");
}

#[test]
fn the_header_compiles_and_info_keeps_the_names() {
    let library = named_awkwardly("Neg").compile(&[]);
    let info = library.info();
    for (index, name) in AWKWARD.into_iter().enumerate() {
        assert_eq!(info["inputs"][index]["name"], name);
        assert_eq!(info["outputs"][index]["name"], format!("{name}'"));
    }
    let header = fs::read_to_string(library.folder().join("model.h")).unwrap();
    assert!(header.is_ascii());
    assert_harmless(&header);
    assert_says(&header, &["MODEL_INPUT_COUNT = 16", "MODEL_OUTPUT_COUNT = 16", "MODEL_INPUT_A_B = 13"]);
    for (compiler, standard) in [("gcc", "-std=c99"), ("g++", "-std=c++11")] {
        let flags = [standard, "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", "model.h"];
        HOST.tool(compiler).current_dir(library.folder()).args(flags).succeeds();
    }
}

#[test]
fn a_message_at_run_time_quotes_the_name() {
    let library = named_awkwardly("Neg").compile(&[]);
    let messages = Command::new(library.link(HOST.cc(), "messages.c")).succeeds();
    assert_harmless(&messages);
    assert_eq!(messages.lines().count(), AWKWARD.len());
    messages.lines().zip(AWKWARD).for_each(|(message, name)| assert_says(message, &[&format!("{name:?}")]));
}

#[test]
fn symbols_are_plain() {
    let library = named_awkwardly("Neg").compile(&[]);
    let symbols = HOST.tool("nm").arg("--just-symbols").arg(library.path()).succeeds();
    assert_says(&symbols, &["model_run"]);
    assert!(symbols.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.\n".contains(letter)), "{symbols:?}");
}

#[test]
fn nothing_printed_can_drive_a_terminal() {
    let folder = scratch();
    let model = named_awkwardly("Neg").save(folder.path());
    for stage in ["graph", "loops"] {
        assert_harmless(&aotc().arg(&model).args(["--emit", stage]).succeeds());
    }
    assert_harmless(&aotc().arg("inspect").arg(&model).succeeds());
    for flags in [["--dim", "other=1"], ["--input-shape", "other=1"], ["--to", "other"]] {
        assert_harmless(&aotc().current_dir(&folder).arg(&model).args(flags).fails(1));
    }
    // Add lacks an operand, so its message describes a tensor too.
    for operator in ["Add", "com.acme.\u{1b}[2J", "\u{1b}[2J.Neg"] {
        assert_harmless(&aotc().current_dir(&folder).arg(named_awkwardly(operator).save(folder.path())).fails(1));
    }
    let attribute = Onnx::default().input("x", "1").node("y", "Neg", "x").int("\u{1b}[2J", 1).outputs("y");
    assert_harmless(&aotc().current_dir(&folder).arg(attribute.save(folder.path())).fails(1));
}

#[test]
fn a_prefix_is_an_identifier_that_replaces_nothing_in_the_c_library() {
    let folder = scratch();
    let model = fixture("mlp_tiny/model.onnx");
    let malformed = ["", "1st", "a b", "a-b", "../up", "a;int b", "größe", "_private", "a\n", "\u{1b}[2J"];
    for prefix in malformed.into_iter().chain(["pthread", "pthread_mutex", "timer", "sem", "epoll", "stdint"]) {
        let message = aotc().current_dir(&folder).arg(&model).args(["--prefix", prefix]).fails(2);
        assert_says(&message, &["prefix"]);
        assert_harmless(&message);
    }
    assert!(listing(folder.path()).is_empty());
    for prefix in ["int", "aotc", "model_model", "my_model", "X"] {
        let library = Library::compile(&model, &["--prefix", prefix]);
        let program = format!("#include \"{prefix}.h\"\nint main(void) {{ {prefix}_destroy({prefix}_create(1)); }}\n");
        fs::write(library.folder().join("main.c"), program).unwrap();
        HOST.cc().current_dir(library.folder()).args(["main.c", "-L.", "-lmodel"]).succeeds();
    }
}
