//! `aotc MODEL`: writes a library, or prints a stage on the way to one.

use super::{dot, flags::Flags, sources};
use crate::{
    Error, naming, output,
    pipeline::{self, Compiled, Details},
    progress::Progress,
};
use aotc_ir::schedule::Schedule;
use aotc_targets::{ObjectFormat, System};
use clap::{Args, ValueEnum};
use indicatif::DecimalBytes;
use std::{path::PathBuf, time::Instant};

#[derive(Args)]
pub struct Compile {
    /// The ONNX file, or several with names. A name in a flag then applies to each that has it, and ENTRY:NAME to one
    #[arg(required = true, value_name = "[ENTRY=]MODEL")]
    pub models: Vec<PathBuf>,
    /// The .so, .dll, .a, .lib, .o, .obj or .wasm file to write; the header or loader goes beside it.
    /// Without --target, its extension implies the system
    /// [default: libmodel.so, model.dll, libmodel.a or model.wasm, by the target]
    #[arg(short, long, value_name = "FILE", verbatim_doc_comment)]
    output: Option<PathBuf>,
    /// Print a stage of the compilation instead of writing a library
    #[arg(long, value_name = "STAGE", conflicts_with = "output")]
    emit: Option<Listing>,
    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Listing {
    /// The tensor graph after fusion and layout
    Graph,
    /// That graph for Graphviz, with the model's nodes that each tensor comes from
    Dot,
    /// Every choice of the scheduler, by name and node, with its reason
    Decisions,
    /// The layouts, kernels, tiles and loop shapes that come of them
    Schedule,
    /// The loop IR
    Loops,
    /// Cranelift IR, for the functions that go through Cranelift
    Clif,
    /// The machine code
    Asm,
}

pub fn compile(arguments: &Compile) -> Result<String, Error> {
    let Compile { models, output, emit, quiet, flags } = arguments;
    let start = Instant::now();
    let progress = if *quiet { Progress::hidden() } else { Progress::shown() };
    let mut options = flags.options()?;
    if let Some(output) = output {
        options = naming::with_implied_target(&options, output)?;
    }
    let compiled = pipeline::compile(&sources::parse(models)?, &options)?;
    if let Some(stage) = emit {
        return text(&compiled, *stage);
    }
    let target = compiled.target;
    let cpu = target.cpu.name();
    let (companion, needs) = match target.system() {
        System::Wasm => ("mjs", format!("WebAssembly with {cpu}")),
        System::Linux => ("h", format!("an {cpu} CPU")),
        _ => ("h", format!("an {cpu} CPU on {}", target.platform.triple)),
    };
    let output = output.as_deref().unwrap_or(naming::default_output(target).as_ref());
    output::write(&compiled, output, &progress)?;
    drop(progress);
    let names_apple_core = options.cpu.iter().flat_map(|cpus| cpus.split(',')).any(|cpu| cpu.starts_with("apple-"));
    if names_apple_core && target.object_format() != ObjectFormat::MachO {
        let written = format!("{} is written for {}", output.display(), target.platform.triple);
        eprintln!("warning: {written}; for macOS, give --target aarch64-apple-darwin");
    }
    if !quiet {
        let import_library = naming::import_library(output, target);
        let import_library = import_library.map_or(String::new(), |path| format!(", {}", path.display()));
        let kernels = compiled.entries.iter().map(|entry| entry.program.launches().len()).sum::<usize>();
        let higher: Vec<&str> = compiled.levels.iter().skip(1).map(|(level, _)| level.cpu.name()).collect();
        let higher = if higher.is_empty() { String::new() } else { format!(" and has code for {}", higher.join(", ")) };
        eprintln!(
            "wrote {} ({}, {kernels} kernel{}){import_library} and {}.{companion} in {:.2} s; it needs {needs}{higher}",
            output.display(),
            DecimalBytes(output.metadata().map_or(0, |metadata| metadata.len())),
            if kernels == 1 { "" } else { "s" },
            compiled.prefix,
            start.elapsed().as_secs_f32(),
        );
    }
    Ok(String::new())
}

fn text(compiled: &Compiled, stage: Listing) -> Result<String, Error> {
    let module = &compiled.module;
    let target = compiled.target;
    let of_each = |print: fn(&Schedule) -> String| {
        let section = |(source, details): (_, &Details)| sources::heading(source) + &print(&details.schedule);
        Ok(compiled.sources.iter().zip(&compiled.details).map(section).collect())
    };
    match stage {
        _ if !compiled.levels.is_empty() => Err(Error::Usage("--emit prints one --cpu at a time".into())),
        Listing::Graph => of_each(|schedule| schedule.graph.to_string()),
        Listing::Dot => of_each(|schedule| dot::draw(&schedule.graph)),
        Listing::Schedule => of_each(Schedule::to_string),
        Listing::Decisions => of_each(|schedule| schedule.decisions.to_string()),
        Listing::Loops => Ok(module.to_string()),
        Listing::Clif | Listing::Asm if target.object_format() == ObjectFormat::Wasm => {
            Err(Error::Usage("wasm32 has no stage after loops".into()))
        }
        Listing::Clif => aotc_codegen::clif_text(module, target).map_err(Error::internal),
        Listing::Asm => aotc_codegen::assembly(module, target).map_err(Error::internal),
    }
}
