//! The ways to run a model file after optimizing it.

use crate::{
    isolated,
    library::{Call, Library, Outcome, is_tested_here},
    x86,
};
use aotc::{Options, pipeline};
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::{Array, Interpreter, Stop, Substitute, run_program};
use aotc_ir::Machine;
use aotc_targets::Cpu;
use std::path::Path;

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
    /// With a legal schedule that is drawn at random from this seed, and in the interpreter if the CPU is not at hand.
    Rescheduled(Cpu, u64),
}

pub fn options(cpu: Cpu) -> Options {
    let mut options = Options::default();
    options.cpu = Some(cpu.name().into());
    options
}

impl BackEnd {
    /// `interpreted`, `emulated`, `emulated+vnni`, `emulated+bf16`, or a name that `--cpu` takes.
    pub fn named(name: &str) -> Self {
        match name {
            "interpreted" => Self::Interpreted(Cpu::named("x86-64-v4")),
            "emulated" => Self::Emulated(Cpu::named("x86-64-v4")),
            "emulated+vnni" => Self::Emulated(Cpu::named("x86-64-v4+vnni")),
            "emulated+bf16" => Self::Emulated(Cpu::named("x86-64-v4+bf16")),
            cpu => Self::Native(Cpu::named(cpu)),
        }
    }

    /// All that this machine can run, its own level first.
    pub fn available() -> Vec<Self> {
        let mut levels: Vec<Cpu> = Cpu::all().collect();
        levels.sort_by_key(|&cpu| Ok(cpu) != Cpu::native());
        let (runs, lacks): (Vec<Cpu>, Vec<Cpu>) = levels.into_iter().partition(|&cpu| is_tested_here(cpu));
        println!("skipped on this machine: {lacks:?}");
        let is_beyond_avx2 = |&cpu: &Cpu| cpu.machine().lanes >= 8 && cpu != Cpu::named("x86-64-v3");
        runs.into_iter()
            .map(Self::Native)
            .chain(["x86-64-v2", "x86-64-v4"].map(Cpu::named).map(Self::Shared))
            .chain(Cpu::all().filter(is_beyond_avx2).map(Self::Emulated))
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
        self.run_with(Options::default(), model, runs, types, outputs)
    }

    /// Likewise with other options than the CPU.
    pub fn run_with(
        self,
        mut options: Options,
        model: &Path,
        runs: &[Vec<Array>],
        types: &[DataType],
        outputs: usize,
    ) -> Result<Vec<Outcome>, String> {
        if let Self::Rescheduled(_, seed) = self {
            options.random_schedule = Some(seed);
            options.compact = Some(true);
        }
        match self {
            Self::Rescheduled(cpu, _) if is_tested_here(cpu) => {
                Self::Native(cpu).run_with(options, model, runs, types, outputs)
            }
            Self::Native(cpu) => {
                options.cpu = Some(cpu.name().into());
                let library = Library { cpu, model, options, types, outputs, states: 0 };
                library.call(&Vec::from_iter(runs.iter().cloned().map(Call::RunInBuffers)))
            }
            Self::Interpreted(cpu) | Self::Shared(cpu) | Self::Emulated(cpu) | Self::Rescheduled(cpu, _) => {
                isolated(|| self.interpret(cpu, options, model, runs))?
            }
        }
    }

    fn interpret(self, cpu: Cpu, options: Options, model: &Path, runs: &[Vec<Array>]) -> Result<Vec<Outcome>, String> {
        let panel_columns = (self == Self::Shared(cpu)).then_some(pipeline::SHARED_PANEL_COLUMNS);
        let machine = Machine { panel_columns, ..cpu.machine() };
        let compiled = pipeline::for_one_level(
            &[pipeline::Source::unnamed(model)],
            &options,
            cpu.into(),
            machine,
            Default::default(),
        );
        let program = compiled.map_err(|error| error.to_string())?.into_program();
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
