//! The ways to run a model file after optimizing it.

use crate::{isolated, x86};
use aotc::{Options, pipeline};
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_ir::{
    Machine,
    interpret::{Array, Interpreter, Stop, Substitute, run_program},
};
use aotc_targets::{Architecture, Cpu};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum BackEnd {
    /// The library itself, under qemu or Node if it is for another architecture.
    Native(Cpu),
    /// In the loop-IR interpreter.
    Interpreted(Cpu),
    /// The same, with weights packed as in a library for several levels.
    Shared(Cpu),
    /// An AVX-512 level, with each wide function as instructions in the emulator.
    Emulated(Cpu),
    /// In the interpreter, with a legal schedule that is drawn at random from this seed.
    Rescheduled(Cpu, u64),
}

/// The outputs, or `None` if the model reported that the inputs are wrong.
pub type Outcome = Option<Vec<Array>>;

const AARCH64_ROOT: &str = "/usr/aarch64-linux-gnu";

static HOST_RUNNER: LazyLock<Option<PathBuf>> = LazyLock::new(|| build_runner("cc"));
static AARCH64_RUNNER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    Command::new("qemu-aarch64").arg("--version").output().ok()?;
    build_runner("aarch64-linux-gnu-gcc")
});

static HAS_NODE: LazyLock<bool> = LazyLock::new(|| Command::new("node").arg("--version").output().is_ok());

fn build_runner(compiler: &str) -> Option<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let built = folder.join(format!("runner.{}", std::process::id()));
    let runner = folder.join(format!("{compiler}-runner"));
    let built = built.with_added_extension(compiler);
    let mut command = Command::new(compiler);
    command.arg(root.join("tests/differential/runner.c")).arg("-I").arg(root.join("runtime-stub/src"));
    assert!(command.args(["-ldl", "-o"]).arg(&built).status().ok()?.success(), "{compiler} compiles the runner");
    // Renaming does not disturb another test process that is using the old one.
    fs::rename(built, &runner).unwrap();
    Some(runner)
}

fn runner(cpu: Cpu) -> Option<Command> {
    match cpu.architecture() {
        _ if cpu.runs_here() => HOST_RUNNER.as_ref().map(Command::new),
        Architecture::Wasm32 => HAS_NODE.then(|| Command::new("node")),
        Architecture::Aarch64 => AARCH64_RUNNER.as_ref().map(|runner| {
            let mut qemu = Command::new("qemu-aarch64");
            qemu.args(["-L", AARCH64_ROOT]).arg(runner);
            qemu
        }),
        _ => None,
    }
}

fn options(cpu: Cpu) -> Options {
    let mut options = Options::default();
    options.cpu = Some(cpu.name().into());
    options
}

impl BackEnd {
    /// `interpreted`, `emulated`, `emulated+vnni`, or a name that `--cpu` takes.
    pub fn named(name: &str) -> Self {
        match name {
            "interpreted" => Self::Interpreted(Cpu::named("x86-64-v4")),
            "emulated" => Self::Emulated(Cpu::named("x86-64-v4")),
            "emulated+vnni" => Self::Emulated(Cpu::named("x86-64-v4+vnni")),
            cpu => Self::Native(Cpu::named(cpu)),
        }
    }

    /// All that this machine can run, its own level first.
    pub fn available() -> Vec<Self> {
        // Node may lack relaxed SIMD.
        let mut levels: Vec<Cpu> =
            Cpu::all().filter(|cpu| cpu.name() == "simd128" || !cpu.name().contains("simd")).collect();
        levels.sort_by_key(|&cpu| Ok(cpu) != Cpu::native());
        let (runs, lacks): (Vec<Cpu>, Vec<Cpu>) = levels.into_iter().partition(|&cpu| runner(cpu).is_some());
        println!("skipped, since this machine cannot run them: {lacks:?}");
        runs.into_iter()
            .map(Self::Native)
            .chain(["x86-64-v2", "x86-64-v4"].map(Cpu::named).map(Self::Shared))
            .chain(["x86-64-v4", "x86-64-v4+vnni"].map(Cpu::named).map(Self::Emulated))
            .collect()
    }

    /// Compiles `model` once, and runs it on each list of inputs.
    pub fn run(
        self,
        model: &Path,
        runs: &[Vec<Array>],
        types: &[DataType],
        outputs: usize,
    ) -> Result<Vec<Outcome>, String> {
        match self {
            Self::Native(cpu) => run_library(cpu, model, runs, types, outputs),
            Self::Interpreted(cpu) | Self::Shared(cpu) | Self::Emulated(cpu) | Self::Rescheduled(cpu, _) => {
                isolated(|| self.interpret(cpu, model, runs))?
            }
        }
    }

    fn interpret(self, cpu: Cpu, model: &Path, runs: &[Vec<Array>]) -> Result<Vec<Outcome>, String> {
        let panel_columns = (self == Self::Shared(cpu)).then_some(pipeline::SHARED_PANEL_COLUMNS);
        let machine = Machine { panel_columns, ..cpu.machine() };
        let mut options = options(cpu);
        if let Self::Rescheduled(_, seed) = self {
            options.random_schedule = Some(seed);
        }
        let compiled = pipeline::for_one_level(model, &options, cpu.into(), machine, None);
        let program = compiled.map_err(|error| error.to_string())?.program;
        let functions = program.module.functions.iter().map(|each| &each.function);
        let code: Vec<_> = functions
            .map(|each| (self == Self::Emulated(cpu) && aotc_codegen::is_wide(each)).then(|| x86::Routine::new(each)))
            .collect();
        let emulate: Substitute = &|interpreter: &mut Interpreter, id, arguments| {
            Some(code[id.0 as usize].as_ref()?.run(&mut interpreter.memory, interpreter.data, arguments))
        };
        let run = |inputs: &Vec<Array>| match run_program(&program, inputs, Some(emulate)) {
            Err(Stop::Undefined(message)) => Err(message.to_string()),
            result => Ok(result.ok()),
        };
        runs.iter().map(run).collect()
    }
}

/// See `runner.c` for the formats.
fn run_library(
    cpu: Cpu,
    model: &Path,
    runs: &[Vec<Array>],
    types: &[DataType],
    outputs: usize,
) -> Result<Vec<Outcome>, String> {
    let library =
        model.with_file_name(if cpu.architecture() == Architecture::Wasm32 { "model.wasm" } else { "libmodel.so" });
    let request = model.with_file_name("request");
    aotc::compile(model, &library, &options(cpu)).map_err(|error| error.to_string())?;
    let mut bytes: Vec<u8> = [types.len(), outputs, runs.len()].into_iter().flat_map(usize::to_le_bytes).collect();
    for (input, &kind) in runs.iter().flat_map(|inputs| inputs.iter().zip(types)) {
        let header = [&[kind as i64, input.shape.len() as i64], &input.shape[..], &[input.bytes.len() as i64]].concat();
        bytes.extend(header.into_iter().flat_map(i64::to_le_bytes).chain(input.bytes.iter().copied()));
    }
    fs::write(&request, bytes).unwrap();
    let mut runner = runner(cpu).unwrap_or_else(|| panic!("this machine cannot run code for {cpu:?}"));
    let program = if cpu.architecture() == Architecture::Wasm32 {
        let script = model.with_file_name("runner.mjs");
        fs::write(&script, include_str!("runner.mjs")).unwrap();
        script
    } else {
        library
    };
    let ended =
        runner.arg(program).current_dir(model.parent().unwrap()).stdin(File::open(request).unwrap()).output().unwrap();
    if !ended.status.success() {
        return Err(format!("the run ended with {} {}", ended.status, String::from_utf8_lossy(&ended.stderr)));
    }
    let reply = &mut &ended.stdout[..];
    let outcome = |_| match take_number(reply) {
        0 => Ok(Some((0..outputs).map(|_| take_array(reply)).collect())),
        1 | 2 => Ok(None),
        status => Err(format!("model_run gave the status {status}")),
    };
    runs.iter().map(outcome).collect()
}

fn take_number(reply: &mut &[u8]) -> i64 {
    i64::from_le_bytes(reply.split_off(..8).unwrap().try_into().unwrap())
}

fn take_array(reply: &mut &[u8]) -> Array {
    let shape = (0..take_number(reply)).map(|_| take_number(reply)).collect();
    let size = take_number(reply) as usize;
    Array { shape, bytes: reply.split_off(..size).unwrap().into() }
}
