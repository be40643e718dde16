//! Makes calls to a compiled library in another process, under qemu or Node if it is for another architecture.
//!
//! `runner.c` has the formats.

use aotc::Options;
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::Array;
use aotc_targets::{Architecture, Cpu};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, OnceLock},
};

#[derive(Clone)]
pub enum Call {
    /// Runs twice, the second time into buffers of just the outputs' sizes. So it does not suit a library with state.
    RunInBuffers(Vec<Array>),
    Run(Vec<Array>),
    Reset,
    /// Gives the state.
    Show,
    /// Copies the state out, for the next `Restore`.
    Save,
    Restore,
    /// Goes on in a new context, which gets the state of the old one.
    Move,
    Truncate(i64),
    Select(Vec<i64>),
}

/// The tensors that a call gives, or `None` if the model reported that the inputs are wrong.
pub type Outcome = Option<Vec<Array>>;

pub struct Library<'a> {
    pub cpu: Cpu,
    pub model: &'a Path,
    pub options: Options,
    /// Those of its inputs.
    pub types: &'a [DataType],
    pub outputs: usize,
    pub states: usize,
}

const AARCH64_ROOT: &str = "/usr/aarch64-linux-gnu";

static HAS_NODE: LazyLock<bool> = LazyLock::new(|| Command::new("node").arg("--version").output().is_ok());
static HAS_QEMU: LazyLock<bool> = LazyLock::new(|| Command::new("qemu-aarch64").arg("--version").output().is_ok());

/// A program that calls a library. It has a source in C and one in JavaScript.
pub struct Program {
    /// In `tests/differential`, without the extension.
    source: &'static str,
    host: OnceLock<Option<PathBuf>>,
    aarch64: OnceLock<Option<PathBuf>>,
}

static RUNNER: Program = Program::new("runner");
pub static FUNCTION_CALLER: Program = Program::new("functions/caller");

impl Program {
    const fn new(source: &'static str) -> Self {
        Self { source, host: OnceLock::new(), aarch64: OnceLock::new() }
    }

    fn source(&self, extension: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/differential").join(self.source).with_extension(extension)
    }

    fn build(&self, compiler: &str) -> Option<PathBuf> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let program = folder.join(format!("{compiler}-{}", self.source.replace('/', "-")));
        let built = program.with_added_extension(std::process::id().to_string());
        let mut command = Command::new(compiler);
        command.arg(self.source("c")).arg("-I").arg(root.join("runtime-stub/src"));
        assert!(
            command.args(["-ldl", "-o"]).arg(&built).status().ok()?.success(),
            "{compiler} compiles {}",
            self.source
        );
        // Renaming does not disturb another test process that is using the old one.
        fs::rename(built, &program).unwrap();
        Some(program)
    }
}

/// The command that runs `program` for code of `cpu`, if this machine can.
pub fn command(cpu: Cpu, program: &Program) -> Option<Command> {
    match cpu.architecture() {
        _ if cpu.runs_here() => program.host.get_or_init(|| program.build("cc")).as_ref().map(Command::new),
        Architecture::Wasm32 if *HAS_NODE => {
            let mut node = Command::new("node");
            node.arg(program.source("mjs"));
            Some(node)
        }
        Architecture::Aarch64 if *HAS_QEMU => {
            let built = program.aarch64.get_or_init(|| program.build("aarch64-linux-gnu-gcc")).as_ref()?;
            let mut qemu = Command::new("qemu-aarch64");
            qemu.args(["-L", AARCH64_ROOT]).arg(built);
            Some(qemu)
        }
        _ => None,
    }
}

pub fn can_run(cpu: Cpu) -> bool {
    command(cpu, &RUNNER).is_some()
}

/// Whether random cases run at this level. Node may lack relaxed SIMD, and threads need a loader's workers.
pub fn is_tested_here(cpu: Cpu) -> bool {
    can_run(cpu) && (cpu.architecture() != Architecture::Wasm32 || cpu.name() == "simd128")
}

impl Library<'_> {
    /// Compiles the model, and makes the calls in one context.
    pub fn call(&self, calls: &[Call]) -> Result<Vec<Outcome>, String> {
        let is_wasm = self.cpu.architecture() == Architecture::Wasm32;
        let library = self.model.with_file_name(if is_wasm { "model.wasm" } else { "libmodel.so" });
        aotc::compile(self.model, &library, &self.options).map_err(|error| error.to_string())?;
        let request = self.model.with_file_name("request");
        fs::write(&request, self.request(calls)).unwrap();
        let mut runner = command(self.cpu, &RUNNER).expect("this machine runs the level");
        runner.arg(library).current_dir(self.model.parent().unwrap()).stdin(File::open(request).unwrap());
        let ended = runner.output().unwrap();
        if !ended.status.success() {
            return Err(format!("the run ended with {} {}", ended.status, String::from_utf8_lossy(&ended.stderr)));
        }
        let reply = &mut &ended.stdout[..];
        let outcome = |_| match take_number(reply) {
            0 => Ok(Some((0..take_number(reply)).map(|_| take_array(reply)).collect())),
            1 | 2 => Ok(None),
            status => Err(format!("a call gave the status {status}")),
        };
        calls.iter().map(outcome).collect()
    }

    fn request(&self, calls: &[Call]) -> Vec<u8> {
        let counts = [self.types.len(), self.outputs, self.states, calls.len()];
        let mut bytes: Vec<u8> = counts.into_iter().flat_map(usize::to_le_bytes).collect();
        for call in calls {
            let (numbers, inputs): (Vec<i64>, &[Array]) = match call {
                Call::RunInBuffers(inputs) => (vec![0], inputs),
                Call::Run(inputs) => (vec![1], inputs),
                Call::Reset => (vec![2], &[]),
                Call::Show => (vec![3], &[]),
                Call::Save => (vec![4], &[]),
                Call::Restore => (vec![5], &[]),
                Call::Move => (vec![6], &[]),
                Call::Truncate(rows) => (vec![7, *rows], &[]),
                Call::Select(items) => ([&[8, items.len() as i64], &items[..]].concat(), &[]),
            };
            bytes.extend(numbers.into_iter().flat_map(i64::to_le_bytes));
            for (Array { shape, bytes: data }, &kind) in inputs.iter().zip(self.types) {
                let header = [&[kind as i64, shape.len() as i64], &shape[..], &[data.len() as i64]].concat();
                bytes.extend(header.into_iter().flat_map(i64::to_le_bytes));
                bytes.extend_from_slice(data);
            }
        }
        bytes
    }
}

fn take_number(reply: &mut &[u8]) -> i64 {
    i64::from_le_bytes(reply.split_off(..8).unwrap().try_into().unwrap())
}

fn take_array(reply: &mut &[u8]) -> Array {
    let shape = (0..take_number(reply)).map(|_| take_number(reply)).collect();
    let size = take_number(reply) as usize;
    Array { shape, bytes: reply.split_off(..size).unwrap().into() }
}
