//! The command line. Each command is one module with its arguments and one function.

mod bench;
mod board_check;
mod compile;
mod dot;
mod files;
mod flags;
mod identify;
mod inspect;
mod model_file;
mod run;
mod sizes;
mod sources;
mod table;
mod verify;

use crate::{Error, pipeline, temporary};
use clap::{Args, CommandFactory, Parser, Subcommand, error::ContextKind};
use std::{io::Write, process::ExitCode};

const EXAMPLES: &str = "\
Examples:
  aotc model.onnx                                    libmodel.so and model.h, for this machine
  aotc model.onnx --cpu cortex-a76 -o libmodel.a     a static library for a Raspberry Pi 5
  aotc model.onnx --dim batch=1 --prefix detector    a fixed size, and detector_run()
  aotc encoder=a.onnx decoder=b.onnx                 model_run_encoder() and model_run_decoder()
  aotc inspect model.onnx                            what it takes, gives and costs
  aotc run model.onnx image.npy -o result.npz        one run on NumPy arrays
  aotc verify folder --target aarch64                golden outputs, under qemu

Exit status: 0 done; 1 the model is refused, a file is bad or an output is wrong; 2 bad usage;
70 a fault in aotc itself.";

/// Compiles an ONNX model into a standalone library and its C header.
#[derive(Parser)]
#[command(name = "aotc", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Command {
    #[command(subcommand)]
    tool: Option<Tool>,
    #[command(flatten)]
    compile: compile::Compile,
}

#[derive(Subcommand)]
enum Tool {
    /// Compile a model, as aotc does without a command
    Compile(compile::Compile),
    /// Describe a model, and list what would block its compilation
    Inspect(inspect::Inspect),
    /// Run a model or a compiled library on tensors from files
    Run(run::Run),
    /// Compare a model's results with the golden outputs in its folder
    Verify(verify::Verify),
    /// Time a model on this machine, kernel by kernel
    Bench(bench::Bench),
    /// Write a C program and its data, which check a library on the real device
    BoardCheck(board_check::BoardCheck),
    /// For the Python package: print a model's digest and the shapes that it declares
    #[command(hide = true)]
    Identify(identify::Identify),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(aotc completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// What a command prints on stdout, and whether that is good news.
struct Report {
    text: String,
    has_passed: bool,
}

impl From<String> for Report {
    fn from(text: String) -> Self {
        Self { text, has_passed: true }
    }
}

/// clap takes a misspelt command for a model, and then blames the next word. Parsed as only the form that was
/// meant, the line gets a message about the right word.
fn parse() -> Result<Command, clap::Error> {
    let parsed = Command::try_parse();
    let is_in_doubt = match &parsed {
        Ok(command) => command.tool.is_none() && command.compile.models.len() > 1,
        Err(error) => error.get(ContextKind::InvalidSubcommand).is_some(),
    };
    if is_in_doubt {
        let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        let is_bare = |word: &String| !word.starts_with('-') && !word.contains(['.', '/', '=']);
        let has_command = parsed.is_err() && words.iter().any(|word| Tool::has_subcommand(word));
        let means_a_command = words.first().is_some_and(is_bare) || has_command;
        let form = if means_a_command { Tool::augment_subcommands } else { compile::Compile::augment_args };
        form(clap::Command::new("aotc")).try_get_matches()?;
    }
    parsed
}

fn execute(command: &Command) -> Result<Report, Error> {
    match &command.tool {
        None => compile::compile(&command.compile).map(Report::from),
        Some(Tool::Compile(arguments)) => compile::compile(arguments).map(Report::from),
        Some(Tool::Inspect(arguments)) => inspect::inspect(arguments),
        Some(Tool::Run(arguments)) => run::run(arguments).map(Report::from),
        Some(Tool::Verify(arguments)) => verify::verify(arguments),
        Some(Tool::Bench(arguments)) => bench::bench(arguments).map(Report::from),
        Some(Tool::BoardCheck(arguments)) => board_check::write(arguments).map(Report::from),
        Some(Tool::Identify(arguments)) => identify::identify(arguments).map(Report::from),
        Some(Tool::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Command::command(), "aotc", &mut script);
            Ok(String::from_utf8_lossy(&script).into_owned().into())
        }
    }
}

/// A reader that has seen enough, such as `head`, closes the pipe. That is no failure.
fn print(report: Report) -> Result<ExitCode, Error> {
    match std::io::stdout().write_all(report.text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::cannot_write("stdout".as_ref(), error))
        }
        _ => Ok(ExitCode::from(u8::from(!report.has_passed))),
    }
}

/// Exits with 0 when done, 2 on bad usage, 70 on a fault in aotc, and 1 on any other failure.
pub fn main() -> ExitCode {
    let command = parse().unwrap_or_else(|error| error.exit());
    let report = temporary::remove_on_signal().and_then(|()| pipeline::isolated(|| execute(&command)));
    report.and_then(print).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(match error {
            Error::Usage(_) => 2,
            // EX_SOFTWARE, so that no test mistakes a fault in aotc for a refusal.
            Error::Internal(_) => 70,
            _ => 1,
        })
    })
}
