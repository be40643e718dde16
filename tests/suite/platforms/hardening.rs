//! What ELF code owes to debuggers, to hardened programs and to old cores.

use super::common::*;
use crate::support::*;
use aotc_codegen::FileKind;
use aotc_ir::{
    DType,
    loops::{Builder, Module},
};
use aotc_targets::Cpu;
use std::{fs, path::Path, process::Command};

const LEVELS: [(Platform, &str); 3] = [(X86_64, "x86-64-v2"), (X86_64, "x86-64-v3"), (AARCH64, "armv8-a")];

fn notes(file: &Path) -> String {
    Command::new("readelf").env("LC_ALL", "C").arg("-n").arg(file).succeeds()
}

#[test]
fn a_backtrace_leads_from_a_kernel_to_main() {
    for (platform, cpu) in LEVELS {
        for output in ["libmodel.so", "libmodel.a"] {
            let folder = compiled_probe(&["--cpu", cpu], output);
            let flags = ["-L.", "-lmodel", "-lm", "-pthread", "-Wl,-rpath,$ORIGIN"];
            build(&mut platform.cc(), folder.path(), "backtrace.c").args(flags).succeeds();
            platform.command(&folder.path().join("a.out")).succeeds();
        }
    }
}

#[test]
fn a_large_frame_stops_at_the_guard_page() {
    for (platform, cpu) in LEVELS {
        let cpu = Cpu::named(cpu);
        let mut code = Builder::new(0, cpu.machine().lanes);
        let frame = code.frame(200_000);
        code.store(DType::I64, frame, 0, 1);
        let mut module = Module::default();
        module.export("deep".into(), code.finish());
        let object = aotc_codegen::link(aotc_codegen::compile(&module, cpu.into()).unwrap(), FileKind::Object, "", 0);
        let object = object.unwrap();
        let folder = scratch();
        fs::write(folder.path().join("deep.o"), [object.head, object.tail].concat()).unwrap();
        build(&mut platform.cc(), folder.path(), "guard_page.c").arg("deep.o").succeeds();
        platform.command(&folder.path().join("a.out")).succeeds();
    }
}

#[test]
fn a_program_keeps_its_marks() {
    for (platform, flag, marks) in
        [(X86_64, "-fcf-protection", "IBT, SHSTK"), (AARCH64, "-mbranch-protection=standard", "BTI, PAC")]
    {
        let folder = compiled_probe(&["--target", platform.0], "model.o");
        // Not every distribution's start-up files have the marks.
        let flags = [flag, "-fPIC", "-shared", "-nostdlib", "model.o"];
        build(&mut platform.cc(), folder.path(), "info.c").args(flags).succeeds();
        assert_says(&notes(&folder.path().join("a.out")), &[marks]);
    }
}

/// qemu enforces aarch64's marks in every test that runs a shared library. Nothing here enforces these.
#[test]
fn every_x86_function_is_a_landing_pad() {
    let folder = compiled_probe(&["--cpu", "x86-64-v2,x86-64-v3"], "model.o");
    let code = X86_64.tool("objdump").current_dir(&folder).args(["-d", "model.o"]).succeeds();
    // objdump also gives a label to the padding before the first function.
    let starts: Vec<&str> = code.split(">:\n").skip(2).filter_map(|function| function.lines().next()).collect();
    assert!(starts.len() > 20 && starts.iter().all(|line| line.ends_with("endbr64")), "{starts:?}");
}

#[test]
fn the_build_id_tells_weights_apart() {
    let build_id = |indices: &[i64]| {
        let model = Onnx::default().typed_input("x", aotc_frontend::proto::tensor_proto::DataType::Int64, "1000");
        let notes = notes(&model.integers("w", indices).node("y", "Add", "x, w").outputs("y").compile(&[]).path());
        notes.split_once("Build ID: ").expect("there is a build id").1.to_owned()
    };
    let mut weights = Vec::from_iter((0..1000).map(|at| at * at % 97));
    let first = build_id(&weights);
    assert_eq!(build_id(&weights), first);
    weights[500] += 1;
    assert_ne!(build_id(&weights), first);
}

#[test]
fn no_multiply_add_follows_a_load_or_a_store_on_a_cortex_a53() {
    let folder = compiled(&fixture("mobilevitv2_dynamic/model.onnx"), &["--cpu", "cortex-a53"], "model.o");
    let flags = ["-d", "--no-show-raw-insn", "--no-addresses", "model.o"];
    let code = AARCH64.tool("objdump").current_dir(&folder).args(flags).succeeds();
    let lines: Vec<&str> = code.lines().map(str::trim).collect();
    let starts = |line: &str, words: &[&str]| words.iter().any(|word| line.starts_with(word));
    let is_multiply_add = |line| starts(line, &["madd\tx", "msub\tx", "smaddl", "smsubl", "umaddl", "umsubl"]);
    assert!(lines.iter().any(|line| is_multiply_add(line)));
    assert_eq!(lines.windows(2).find(|pair| starts(pair[0], &["ld", "st"]) && is_multiply_add(pair[1])), None);
    // objdump tells constants from code only by the mapping symbols.
    assert!(code.contains("\t.word\t") && !code.contains("undefined"));
}
