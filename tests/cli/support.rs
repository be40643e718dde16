//! A folder to run commands in.

use aotc_frontend::proto::{ModelProto, TensorProto};
use prost::Message;
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// It starts with links to the repository's `tests` and `examples`.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["tests", "examples"] {
            symlink(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name), folder.path(name)).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs the words of `line`, expects this exit status, and gives stdout followed by stderr.
    #[track_caller]
    pub fn exits(&self, status: i32, line: &str) -> String {
        let mut words = line.split_whitespace();
        let program = match words.next().unwrap() {
            "aotc" => env!("CARGO_BIN_EXE_aotc").into(),
            local if local.starts_with("./") => self.path(local),
            other => other.into(),
        };
        self.finish(Command::new(program).args(words), status, line)
    }

    /// Runs `script` in bash with aotc on the `PATH`, and expects every line to succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let programs = Path::new(env!("CARGO_BIN_EXE_aotc")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        self.finish(Command::new("bash").args(["-ec", script]).env("PATH", path), 0, script)
    }

    #[track_caller]
    fn finish(&self, command: &mut Command, status: i32, line: &str) -> String {
        let done = command.current_dir(self.0.path()).output().expect(line);
        let text = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        assert_eq!(done.status.code(), Some(status), "{line}\n{text}");
        text
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.exits(0, line)
    }

    #[track_caller]
    pub fn says(&self, status: i32, line: &str, expected: &str) {
        let text = self.exits(status, line);
        assert!(text.contains(expected), "{line} should say {expected:?}:\n{text}");
    }

    /// Copies the ResNet's folder to `wrong`, with one expected value of its second set off by 1%.
    pub fn add_wrong_golden(&self) {
        self.run("cp -rL tests/models/resnet wrong");
        let name = "wrong/test_data_set_1/output_0.pb";
        let mut tensor = TensorProto::decode(&*self.read(name)).unwrap();
        let mut values: Vec<f32> =
            tensor.raw_data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        *values.iter_mut().max_by(|a, b| a.total_cmp(b)).unwrap() *= 1.01;
        tensor.raw_data = Some(values.into_iter().flat_map(f32::to_le_bytes).collect());
        fs::write(self.path(name), tensor.encode_to_vec()).unwrap();
    }

    /// Copies a `.pb` file, and gives its tensor a name.
    pub fn copy_tensor(&self, from: &str, to: &str, name: &str) {
        let tensor = TensorProto { name: Some(name.into()), ..TensorProto::decode(&*self.read(from)).unwrap() };
        fs::write(self.path(to), tensor.encode_to_vec()).unwrap();
    }

    /// Writes the edge detector, as `change` leaves it, to `changed.onnx`.
    pub fn add_changed_model(&self, change: impl FnOnce(&mut aotc_frontend::proto::GraphProto)) {
        let mut model = ModelProto::decode(&*self.read("examples/models/edges.onnx")).unwrap();
        change(model.graph.as_mut().unwrap());
        fs::write(self.path("changed.onnx"), model.encode_to_vec()).unwrap();
    }
}

/// What to put before a program of this architecture to run it.
pub fn launcher(architecture: &str) -> String {
    if architecture == std::env::consts::ARCH { String::new() } else { emulator(architecture) }
}

pub fn emulator(architecture: &str) -> String {
    let root =
        if architecture == std::env::consts::ARCH { "/".into() } else { format!("/usr/{architecture}-linux-gnu") };
    format!("qemu-{architecture} -L {root}")
}
