//! `aotc run`: one call of a model, on tensors from files.

use super::{
    files::{self, read_inputs},
    flags::Flags,
    model_file, sources, table,
};
use crate::{
    Error,
    data::{self, Format},
    destination::{self, Destinations},
};
use aotc_loader::{DType, Tensor};
use clap::Args;
use std::path::PathBuf;

const VALUES_SHOWN: usize = 6;
const BAD_ARGUMENT: i32 = 1;

#[derive(Args)]
#[command(after_help = "Examples:
  aotc run model.onnx image.npy -o scores.npy
  aotc run model.onnx ids=ids.npy mask=mask.npy -o all.npz
  aotc run libmodel.so inputs.npz -o logits=logits.pb
  aotc run libmodel.so --entry encoder ids.npy")]
pub struct Run {
    /// An ONNX file, several as ENTRY=FILE, or a shared library that aotc wrote, which takes no compilation flag but --prefix
    model: PathBuf,
    /// .npy, .npz or .pb files. Tensors without a name go to the remaining inputs in order
    #[arg(value_name = "[INPUT=]FILE")]
    inputs: Vec<String>,
    /// Save an output as .npy or .pb, by name or in order, or save all as .npz
    #[arg(short, long = "output", value_name = "[OUTPUT=]FILE")]
    outputs: Vec<String>,
    /// Which of several entries to run
    #[arg(long)]
    entry: Option<String>,
    /// How many threads run the model; 0 means the fast physical cores
    #[arg(long, default_value_t = 0)]
    threads: usize,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: &Run) -> Result<String, Error> {
    let (sources, input_files) = sources::before_tensors(&arguments.model, &arguments.inputs)?;
    let (library, mut read) = model_file::load(&sources, &arguments.flags)?;
    let names = library.entries().iter().map(|entry| &entry.name);
    let entry = &library.entries()[sources::the_chosen(names, arguments.entry.as_deref())?];
    let inputs = read_inputs(input_files, &entry.inputs)?;
    read.extend(files::paths(input_files, &entry.inputs)?);
    let mut destinations = Destinations::new(read);
    let wanted = files::destinations(&arguments.outputs, &entry.outputs)?;
    let mut pending = Vec::new();
    for (path, _) in &wanted {
        pending.push(destinations.open(path, Format::of(path)?.kind())?);
    }
    let mut context = library.context(arguments.threads)?;
    let outputs = context.run_entry(&entry.name, &inputs).map_err(|error| match error {
        aotc_loader::Error::Run { status: BAD_ARGUMENT, message } => {
            let given =
                entry.inputs.iter().zip(&inputs).map(|(port, input)| {
                    [format!("{:?}", port.name), format!("expects {port}"), format!("got {input}")]
                });
            Error::Data(format!("{message}\n{}", table::columns("  ", given).trim_end()))
        }
        other => other.into(),
    })?;
    let named: Vec<(&str, &Tensor)> = entry.outputs.iter().map(|port| &*port.name).zip(&outputs).collect();
    for (file, (path, positions)) in pending.iter_mut().zip(wanted) {
        file.write(&data::encode(path, &named[positions])?)?;
    }
    destination::commit(&pending)?;
    Ok(table::columns("", named.iter().map(|(name, tensor)| [name.to_string(), tensor.to_string(), preview(tensor)])))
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
