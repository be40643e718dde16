//! What the tests of several platforms share.

use crate::{interface::probe_model, support::*};
use std::{
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// Between them they have dynamic sizes, byte products, branches, loops, state and calls of libm.
pub const MODELS: [&str; 6] = ["resnet", "cnn_qdq", "unfold_dynamic", "control_flow", "lstm", "gpt2_kv"];

/// A new folder with `model` compiled to `output` in it.
pub fn compiled(model: &Path, flags: &[&str], output: &str) -> TempDir {
    let folder = scratch();
    aotc().current_dir(&folder).arg(model).args(flags).args(["-o", output]).succeeds();
    folder
}

/// Likewise for the model that `c/probe.h` calls.
pub fn compiled_probe(flags: &[&str], output: &str) -> TempDir {
    compiled(&probe_model().save(scratch().path()), flags, output)
}

/// A C file beside these tests or, failing that, one of the suite's.
pub fn c_file(name: &str) -> PathBuf {
    let own = source("tests/suite/platforms/c").join(name);
    if own.exists() { own } else { source("tests/suite/c").join(name) }
}

/// Has `compiler` build such a file in `folder`.
pub fn build<'a>(compiler: &'a mut Command, folder: &Path, file: &str) -> &'a mut Command {
    compiler.current_dir(folder).args(["-I.", "-I"]).arg(source("tests/suite/c")).arg(c_file(file))
}

pub fn verify(name: &str, flags: &[&str]) {
    assert_says(&aotc().arg("verify").arg(fixture(name)).args(flags).succeeds(), &["outputs match"]);
}

pub fn assert_golden(name: &str, results: &[Vec<Tensor>]) {
    let expected = data_sets(&fixture(name)).into_iter().flat_map(|set| set.outputs).collect::<Vec<_>>();
    assert_eq!(results.iter().flatten().count(), expected.len());
    for (actual, expected) in results.iter().flatten().zip(&expected) {
        Tolerance::of(&fixture(name)).check(actual, expected).unwrap_or_else(|fault| panic!("{name}: {fault}"));
    }
}

/// The names of what a file of any format leaves undefined.
pub fn imports(file: &Path) -> Vec<String> {
    let names = Command::new("llvm-nm-19").args(["--undefined-only", "--format=just-symbols"]).arg(file).succeeds();
    names.lines().map(String::from).collect()
}

/// Apple and Android keep that register for themselves.
pub fn assert_no_x18(file: &Path) {
    let code = Command::new("llvm-objdump-19").args(["-d", "--no-leading-addr"]).arg(file).succeeds();
    let mut words = code.split(|letter: char| !letter.is_ascii_alphanumeric());
    assert!(code.contains("x19") && !words.any(|word| word == "x18" || word == "w18"));
}
