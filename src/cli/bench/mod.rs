//! `aotc bench`: a model's latency on this machine, and where the time goes.

mod kernels;
mod report;
mod timing;

use super::{
    files::read_inputs,
    flags::{Flags, named_size},
    sizes::Sizes,
    sources,
};
use crate::{
    Error, Options,
    data::{self, Array},
    pipeline,
    progress::Progress,
    runner,
};
use aotc_ir::graph::Port;
use aotc_loader::{DType, Library, Tensor};
use clap::Args;
use report::{Profile, SpeedUp};
use std::{num::NonZero, path::PathBuf, thread};
use timing::Laps;

const MOST_ROWS: usize = 25;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  aotc bench model.onnx --at batch=1 --threads 4\n  aotc bench detector.onnx image.npy"
)]
pub struct Bench {
    /// The ONNX file, or several as ENTRY=FILE
    model: PathBuf,
    /// .npy, .npz or .pb files, as for `run`. Without them the inputs are made up
    #[arg(value_name = "[INPUT=]FILE")]
    inputs: Vec<String>,
    /// Run at this size of a named dimension, which stays dynamic in the library
    #[arg(long = "at", value_name = "NAME=N", value_parser = named_size)]
    sizes: Vec<(String, i64)>,
    /// Which of several entries to time
    #[arg(long)]
    entry: Option<String>,
    /// How many threads run the model; 0 means every core. With several, the speed-up is given too
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// How long to measure
    #[arg(long, default_value_t = 1.0)]
    seconds: f32,
    /// Show every kernel, and not only the costliest
    #[arg(long)]
    all: bool,
    /// Print JSON, with every kernel
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn bench(arguments: &Bench) -> Result<String, Error> {
    let (sources, files) = sources::before_tensors(&arguments.model, &arguments.inputs)?;
    let chosen = sources::the_chosen(sources::names(&sources), arguments.entry.as_deref())?;
    if !files.is_empty() && !arguments.sizes.is_empty() {
        return Err(Error::Usage("--at cannot be used with input files, which have their own sizes".into()));
    }
    let progress = Progress::shown();
    let compiled = pipeline::compile(&sources, &Options { profile: true, ..arguments.flags.options()? })?;
    let library = runner::load(&compiled, &progress)?;
    let entry = &compiled.entries[chosen];
    let read_states = Vec::from_iter(entry.state_inputs.iter().filter_map(|port| port.state));
    // The state is made up or read like the inputs, and has sizes like theirs.
    let (mut inputs, sizes) = if files.is_empty() {
        let sizes = Sizes::new(entry, &compiled.entries, &arguments.sizes)?;
        if !sizes.missing.is_empty() {
            return Err(Error::Usage(format!("give a size with {}, or give input files", sizes.missing_flags())));
        }
        (entry.all_inputs().map(|port| sample(port, &sizes)).collect::<Result<_, _>>()?, sizes)
    } else {
        let mut ports = library.entries()[chosen].inputs.clone();
        ports.extend(read_states.iter().map(|&state| library.state()[state].clone()));
        let inputs = read_inputs(files, &ports)?;
        let sizes = Sizes::of(entry, &inputs);
        (inputs, sizes)
    };
    let state = whole_state(&library, &read_states, inputs.split_off(entry.program.inputs.len()))?;
    // Its drawing would disturb the measurement.
    drop(progress);

    let threads =
        NonZero::new(arguments.threads).or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from);
    let measure =
        |threads: usize| Laps::measure(&mut library.context(threads)?, &entry.name, &inputs, &state, arguments.seconds);
    let laps = measure(threads)?;
    let launches = entry.program.launches();
    let alone = (threads > 1).then(|| measure(1)).transpose()?;
    let speed_up = alone.map(|alone| SpeedUp {
        measured: alone.median() / laps.median(),
        modelled: kernels::modelled_speed_up(&launches, &alone.typical(), &sizes, threads),
    });
    let typical = laps.typical();
    let groups = kernels::grouped(&launches, &typical, &sizes);
    let profile = Profile { cpu: compiled.target.cpu.name(), threads, laps, seconds: typical.total, groups, speed_up };
    Ok(match arguments {
        Bench { json: true, .. } => format!("{:#}\n", profile.json()),
        Bench { all: true, .. } => profile.text(usize::MAX),
        _ => profile.text(MOST_ROWS),
    })
}

/// The states with these `numbers` get the `values`, and the others have not started.
fn whole_state(library: &Library, numbers: &[usize], values: Vec<Array>) -> Result<Vec<Array>, Error> {
    let mut state = Vec::from_iter(library.context(1)?.state()?.into_iter().map(Tensor::into_owned));
    numbers.iter().zip(values).for_each(|(&number, value)| state[number] = value);
    Ok(state)
}

/// Floats are noise in ±1. Other types are 0, which is a valid index and token.
fn sample(port: &Port, sizes: &Sizes) -> Result<Array, Error> {
    let shape: Vec<i64> = port.shape.iter().filter_map(|&extent| sizes.value(extent)).collect();
    let dtype = data::dtype(port.element.code);
    let mut bytes = Vec::new();
    let length = dtype.bytes_of(&shape).filter(|&length| bytes.try_reserve_exact(length).is_ok());
    let length = length.ok_or_else(|| Error::Usage(format!("the input {:?} is too large at {shape:?}", port.name)))?;
    if dtype == DType::FLOAT32 {
        let noise = |at: usize| (at as u32).wrapping_mul(2_654_435_761) as i32 as f32 / i32::MAX as f32;
        bytes.extend((0..length / 4).flat_map(|at| noise(at).to_le_bytes()));
    }
    bytes.resize(length, 0);
    Ok(Tensor::from_bytes(dtype, &shape, bytes)?)
}
