//! `aotc run`: one call of a model, on tensors from files.

use super::{flags::Flags, table};
use crate::{
    Error,
    data::{self, Array, Format},
    pipeline,
    progress::Progress,
    runner,
};
use aotc_loader::{DType, Library, Port, Tensor};
use clap::Args;
use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

const VALUES_SHOWN: usize = 6;
const BAD_ARGUMENT: i32 = 1;

#[derive(Args)]
#[command(after_help = "Examples:
  aotc run model.onnx image.npy -o scores.npy
  aotc run model.onnx ids=ids.npy mask=mask.npy -o all.npz
  aotc run libmodel.so inputs.npz -o logits=logits.pb")]
pub struct Run {
    /// An ONNX file, or a shared library that aotc wrote
    model: PathBuf,
    /// .npy, .npz or .pb files. Tensors without a name go to the remaining inputs in order
    #[arg(value_name = "[INPUT=]FILE")]
    inputs: Vec<String>,
    /// Save an output as .npy or .pb, by name or in order, or save all as .npz
    #[arg(short, long = "output", value_name = "[OUTPUT=]FILE")]
    outputs: Vec<String>,
    /// How many threads run the model; 0 means every core
    #[arg(long, default_value_t = 0)]
    threads: usize,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: &Run) -> Result<String, Error> {
    let library = load(&arguments.model, &arguments.flags)?;
    let inputs = read_inputs(&arguments.inputs, library.inputs())?;
    let destinations = destinations(&arguments.outputs, library.outputs())?;
    let mut context = library.context(arguments.threads)?;
    let outputs = context.run(&inputs).map_err(|error| match error {
        aotc_loader::Error::Run { status: BAD_ARGUMENT, message } => {
            let given =
                library.inputs().iter().zip(&inputs).map(|(port, input)| {
                    [format!("{:?}", port.name), format!("expects {port}"), format!("got {input}")]
                });
            Error::Data(format!("{message}\n{}", table::columns("  ", given).trim_end()))
        }
        other => other.into(),
    })?;
    let named: Vec<(&str, &Tensor)> = library.outputs().iter().map(|port| &*port.name).zip(&outputs).collect();
    for (path, positions) in destinations {
        data::write(path, &named[positions])?;
    }
    Ok(table::columns("", named.iter().map(|(name, tensor)| [name.to_string(), tensor.to_string(), preview(tensor)])))
}

fn load(model: &Path, flags: &Flags) -> Result<Library, Error> {
    let (mut magic, options) = ([0; 4], flags.options());
    let has_magic = model.is_file() && File::open(model).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    match has_magic.then_some(&magic) {
        Some(b"\x7fELF") => {
            if flags.change_the_code() {
                eprintln!("warning: {} is already compiled, so only --prefix applies to it", model.display());
            }
            Ok(Library::open_with_prefix(model, &options.prefix)?)
        }
        Some(b"!<ar" | b"\0asm") => Err(Error::cannot_read(model, "only an ONNX file or a shared library can be run")),
        _ => {
            let progress = Progress::shown();
            runner::load(&pipeline::compile(model, &options)?, &progress)
        }
    }
}

/// Splits `NAME=FILE` into the port's position and the file. Both names and paths may hold a `=`.
fn split<'a>(argument: &'a str, ports: &[Port]) -> Result<(Option<usize>, &'a Path), Error> {
    let named =
        |(position, port): (usize, &Port)| Some((position, argument.strip_prefix(&port.name)?.strip_prefix('=')?));
    match (ports.iter().enumerate().filter_map(named).min_by_key(|(_, file)| file.len()), argument.split_once('=')) {
        (Some((position, file)), _) => Ok((Some(position), file.as_ref())),
        (None, Some((name, _))) if !name.contains('/') && !Path::new(argument).exists() => Err(unknown(name, ports)),
        (None, _) => Ok((None, argument.as_ref())),
    }
}

fn unknown(name: &str, ports: &[Port]) -> Error {
    let names: Vec<&String> = ports.iter().map(|port| &port.name).collect();
    Error::Usage(format!("{name:?} is not one of the names {names:?}"))
}

/// Whether `numpy.savez` made this name up for a positional argument.
fn is_made_up(name: &str) -> bool {
    name.strip_prefix("arr_").is_some_and(|number| number.parse::<u32>().is_ok())
}

fn read_inputs(arguments: &[String], ports: &[Port]) -> Result<Vec<Array>, Error> {
    let position = |name: &str| ports.iter().position(|port| port.name == name);
    let (mut inputs, mut loose) = (vec![None; ports.len()], Vec::new());
    for argument in arguments {
        let (chosen, path) = split(argument, ports)?;
        let is_archive = Format::of(path)? == Format::Npz;
        for (name, tensor) in data::read(path)? {
            let at = match chosen {
                Some(at) => at,
                None if is_archive && !is_made_up(&name) => position(&name)
                    .ok_or_else(|| Error::Usage(format!("in {}, {}", path.display(), unknown(&name, ports))))?,
                None => {
                    loose.push((name, tensor));
                    continue;
                }
            };
            if inputs[at].replace(tensor).is_some() {
                return Err(Error::Usage(format!("the input {:?} is given twice", ports[at].name)));
            }
        }
    }
    let missing = inputs.iter().zip(ports).filter(|(input, _)| input.is_none()).map(|(_, port)| port.name.clone());
    let mut unnamed = data::in_order_of(&Vec::from_iter(missing), loose).into_iter();
    let fill = |(input, port): (Option<Array>, &Port)| {
        let missing = || Error::Usage(format!("give a file for the input {:?}, which is {port}", port.name));
        input.or_else(|| unnamed.next()).ok_or_else(missing)
    };
    let inputs = inputs.into_iter().zip(ports).map(fill).collect::<Result<Vec<_>, _>>()?;
    match unnamed.len() {
        0 => Ok(inputs),
        more => {
            Err(Error::Usage(format!("{} tensors are given, but the model takes {}", ports.len() + more, ports.len())))
        }
    }
}

/// Each file to write, and the positions of the outputs that go into it.
fn destinations<'a>(arguments: &'a [String], ports: &[Port]) -> Result<Vec<(&'a Path, std::ops::Range<usize>)>, Error> {
    let (mut in_order, mut paths) = (0..ports.len(), BTreeSet::new());
    let destination = |argument: &'a String| {
        let (chosen, path) = split(argument, ports)?;
        if !paths.insert(path) {
            return Err(Error::Usage(format!("{} would be written twice", path.display())));
        }
        if Format::of(path)? == Format::Npz && chosen.is_none() {
            return Ok((path, 0..ports.len()));
        }
        let position = chosen.or_else(|| in_order.next());
        let position = position.ok_or_else(|| Error::Usage(format!("the model has no output left for {argument}")))?;
        Ok((path, position..position + 1))
    };
    arguments.iter().map(destination).collect()
}

/// The first few elements, or bytes for a type that is only stored.
fn preview(tensor: &Tensor) -> String {
    let Some(numbers) = data::numbers(tensor) else {
        return first_few(tensor.bytes(), |byte| format!("{byte:#04x}"));
    };
    let text = |&number: &f64| match tensor.dtype() {
        DType::FLOAT32 | DType::FLOAT16 | DType::BFLOAT16 => format!("{:?}", number as f32),
        DType::FLOAT64 => format!("{number:?}"),
        _ if number.abs() >= 2f64.powi(53) => format!("{number:.6e}"),
        _ => number.to_string(),
    };
    first_few(&numbers, text)
}

fn first_few<T>(values: &[T], text: impl Fn(&T) -> String) -> String {
    let more = (values.len() > VALUES_SHOWN).then(|| "…".into());
    values.iter().take(VALUES_SHOWN).map(text).chain(more).collect::<Vec<_>>().join(" ")
}
