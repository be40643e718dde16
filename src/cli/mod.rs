//! The command line.

mod bench;

use crate::{Error, Options, output, pipeline};
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::{io::Write, path::PathBuf, process::ExitCode};

/// Compiles an ONNX model into a standalone library and its C header.
#[derive(Parser)]
#[command(name = "aotc", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Command {
    #[command(subcommand)]
    tool: Option<Tool>,
    #[command(flatten)]
    source: Option<Source>,
    /// The library to write; the header goes beside it
    #[arg(short, long, value_name = "FILE", default_value = "libmodel.so")]
    output: PathBuf,
    /// Print a stage of the compilation instead of writing a library
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
}

#[derive(Subcommand)]
enum Tool {
    /// Time a model on this machine, kernel by kernel
    Bench(bench::Bench),
}

/// A model and how to compile it.
#[derive(Args)]
struct Source {
    /// The ONNX file
    model: PathBuf,
    /// x86_64, aarch64 or a Linux triple of either [default: this machine]
    #[arg(long)]
    target: Option<String>,
    /// native, x86-64-v2, x86-64-v3, x86-64-v4, armv8-a or armv8.2-a+dotprod
    #[arg(long)]
    cpu: Option<String>,
    /// Fix a named dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = named_size)]
    dims: Vec<(String, i64)>,
    /// Fix an input's whole shape
    #[arg(long = "input-shape", value_name = "INPUT=1x3x224x224", value_parser = named_shape)]
    input_shapes: Vec<(String, Vec<i64>)>,
    /// Make this tensor an input, and drop what only computed it
    #[arg(long, value_name = "TENSOR")]
    from: Vec<String>,
    /// Make this tensor an output, in place of the model's own
    #[arg(long, value_name = "TENSOR")]
    to: Vec<String>,
    /// What the exported functions and the header are named after
    #[arg(long, default_value = "model")]
    prefix: String,
    /// Compute 3×3 convolutions directly, which is slower and rounds less
    #[arg(long)]
    no_winograd: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// The tensor graph after fusion and layout
    Graph,
    /// The loop IR
    Loops,
    /// Cranelift IR, for the functions that go through Cranelift
    Clif,
}

fn size(text: &str) -> Result<i64, String> {
    text.parse::<u32>().map(i64::from).map_err(|_| format!("{text:?} is not a size"))
}

fn named_size(text: &str) -> Result<(String, i64), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=N")?;
    Ok((name.into(), size(value)?))
}

fn named_shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, shape) = text.rsplit_once('=').ok_or("expected INPUT=1x3x224x224")?;
    Ok((name.into(), shape.split_terminator('x').map(size).collect::<Result<_, _>>()?))
}

impl Source {
    fn options(&self) -> Options {
        Options {
            target: self.target.clone(),
            cpu: self.cpu.clone(),
            prefix: self.prefix.clone(),
            dims: self.dims.iter().cloned().collect(),
            input_shapes: self.input_shapes.iter().cloned().collect(),
            from: self.from.clone(),
            to: self.to.clone(),
            winograd: !self.no_winograd,
            profile: false,
        }
    }
}

/// Gives what is to be printed.
fn execute(command: &Command) -> Result<String, Error> {
    let source = match (&command.tool, &command.source) {
        (Some(Tool::Bench(arguments)), _) => return bench::bench(arguments),
        (None, source) => source.as_ref().expect("clap demands a model or a subcommand"),
    };
    let compiled = pipeline::compile(&source.model, &source.options())?;
    match command.emit {
        None => output::write(&compiled, &command.output).map(|()| String::new()),
        Some(Stage::Graph) => Ok(compiled.graph.to_string()),
        Some(Stage::Loops) => Ok(compiled.program.module.to_string()),
        Some(Stage::Clif) => aotc_codegen::clif_text(&compiled.program.module, compiled.cpu)
            .map_err(|error| Error::Internal(error.to_string())),
    }
}

/// Exits with 0 when done, 1 if the model is refused or a file cannot be written, and 2 on bad usage.
pub fn main() -> ExitCode {
    let command = Command::parse();
    match pipeline::isolated(|| execute(&command)) {
        Ok(text) => {
            // A reader that has seen enough, such as `head`, closes the pipe.
            _ = std::io::stdout().write_all(text.as_bytes());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}
