//! The files that aotc writes are reproducible, appear whole, and replace nothing that they should not.

use crate::support::*;
use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
};

fn contents(folder: &Path) -> Vec<(String, Vec<u8>)> {
    listing(folder).into_iter().map(|name| (name.clone(), fs::read(folder.join(name)).unwrap())).collect()
}

#[test]
fn the_same_model_gives_the_same_bytes_from_anywhere() {
    for (name, target) in [("carafe", "x86_64"), ("control_flow", "aarch64"), ("cnn_qdq", "aarch64")] {
        let first = Library::of(name, &["--target", target]);
        let elsewhere = scratch();
        let copy = elsewhere.path().join("renamed.onnx");
        fs::copy(fixture(name).join("model.onnx"), &copy).unwrap();
        // On one core, in case the compiler's own threads matter.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec taskset -c "$(cut -d' ' -f39 /proc/self/stat)" "$@""#, "sh"]);
        command.arg(aotc().get_program()).args(["renamed.onnx", "--target", target]).current_dir(&elsewhere).succeeds();
        fs::remove_file(copy).unwrap();
        assert!(contents(first.folder()) == contents(elsewhere.path()), "{name} for {target}");
    }
}

#[test]
fn earlier_compilations_in_the_process_change_nothing() {
    let compiled = |name: &str| {
        let folder = scratch();
        aotc::compile(fixture(name).join("model.onnx"), folder.path().join("libmodel.so"), &Default::default())
            .unwrap();
        contents(folder.path())
    };
    compiled("roll");
    assert!(compiled("fold_overlap") == contents(Library::of("fold_overlap", &[]).folder()));
}

#[test]
fn a_library_in_use_is_replaced_and_not_rewritten() {
    let library = Library::of("mlp_tiny", &[]);
    let before = fs::read(library.path()).unwrap();
    let mut in_use = File::open(library.path()).unwrap();
    aotc().arg(fixture("conv3d_dynamic/model.onnx")).arg("-o").arg(library.path()).succeeds();
    let mut seen = Vec::new();
    in_use.read_to_end(&mut seen).unwrap();
    assert!(seen == before && fs::read(library.path()).unwrap() != before);
}

/// A limit on file size fails a write part of the way through, as a full disk does.
#[test]
fn a_failed_write_keeps_the_earlier_output() {
    let library = Library::of("conv3d_dynamic", &[]);
    let before = contents(library.folder());
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 40; exec "$@""#, "sh"]).arg(aotc().get_program());
    let message = command.arg(fixture("mlp_tiny/model.onnx")).arg("-o").arg(library.path()).fails(1);
    assert_says(&message, &["cannot write", "libmodel.so", "too large"]);
    assert!(contents(library.folder()) == before);
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    let folder = scratch();
    fs::create_dir_all(folder.path().join("taken/model.h")).unwrap();
    // Not even root can make a file in /proc.
    let cases = [
        ("missing/libmodel.so", "missing/libmodel.so"),
        ("/proc/libmodel.so", "/proc/libmodel.so"),
        ("taken", "taken"),
        ("taken/libmodel.so", "taken/model.h"),
        ("model.h", "model.h"),
    ];
    for (output, blamed) in cases {
        let message = aotc().current_dir(&folder).arg(fixture("mlp_tiny/model.onnx")).args(["-o", output]).fails(1);
        assert_says(&message, &[&format!("cannot write {blamed}")]);
        assert_eq!([listing(folder.path()), listing(&folder.path().join("taken"))], [["taken"], ["model.h"]]);
    }
}

#[test]
fn the_model_is_never_overwritten() {
    let folder = scratch();
    for name in ["model.onnx", "model.onnx.data"] {
        fs::copy(fixture("resnet_dynamo").join(name), folder.path().join(name)).unwrap();
    }
    symlink("model.onnx", folder.path().join("link.onnx")).unwrap();
    fs::copy(fixture("mlp_tiny/model.onnx"), folder.path().join("model.h")).unwrap();
    let before = contents(folder.path());
    let cases = [
        ["model.onnx", "./model.onnx"],
        ["link.onnx", "model.onnx"],
        ["link.onnx", "link.onnx"],
        ["model.onnx", "model.onnx.data"],
        ["model.h", "libmodel.so"],
    ];
    for [model, output] in cases {
        assert_says(&aotc().current_dir(&folder).args([model, "-o", output]).fails(1), &["cannot write", "the model"]);
        assert!(contents(folder.path()) == before, "{model} -o {output}");
    }
}
