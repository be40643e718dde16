//! `aotc bench`: a model's latency on this machine, and where the time goes.

use super::{
    files::read_inputs,
    flags::{Flags, named_size},
    sizes::Sizes,
};
use crate::{
    Error, Options,
    data::{self, Array},
    pipeline,
    progress::Progress,
    runner,
};
use aotc_ir::{Dim, graph::Port, program::Launch};
use aotc_loader::{Context, DType, Tensor};
use clap::Args;
use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

const LEAST_RUNS: usize = 3;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  aotc bench model.onnx --at batch=1 --threads 4\n  aotc bench detector.onnx image.npy"
)]
pub struct Bench {
    /// The ONNX file
    model: PathBuf,
    /// .npy, .npz or .pb files, as for `run`. Without them the inputs are made up
    #[arg(value_name = "[INPUT=]FILE", conflicts_with = "sizes")]
    inputs: Vec<String>,
    /// Run at this size of a named dimension, which stays dynamic in the library
    #[arg(long = "at", value_name = "NAME=N", value_parser = named_size)]
    sizes: Vec<(String, i64)>,
    /// How many threads run the model; 0 means every core
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// How long to measure
    #[arg(long, default_value_t = 1.0)]
    seconds: f32,
    #[command(flatten)]
    flags: Flags,
}

/// The time of every run, and of each kernel in it. Each list is sorted.
struct Timings {
    runs: Vec<Duration>,
    kernels: Vec<Vec<Duration>>,
}

pub fn bench(arguments: &Bench) -> Result<String, Error> {
    let progress = Progress::shown();
    let compiled = pipeline::compile(&arguments.model, &Options { profile: true, ..arguments.flags.options() })?;
    let program = &compiled.program;
    let library = runner::load(&compiled, &progress)?;
    let (inputs, sizes) = if arguments.inputs.is_empty() {
        let sizes = Sizes::new(program, &arguments.sizes)?;
        if !sizes.missing.is_empty() {
            return Err(Error::Usage(format!("give a size with {}, or give input files", sizes.missing_flags())));
        }
        (program.inputs.iter().map(|port| sample(port, &sizes)).collect::<Result<_, _>>()?, sizes)
    } else {
        let inputs = read_inputs(&arguments.inputs, library.inputs())?;
        let sizes = Sizes::of(program, &inputs);
        (inputs, sizes)
    };
    let mut context = library.context(arguments.threads)?;
    // Its drawing would disturb the measurement.
    drop(progress);
    let Timings { runs, kernels } = measure(&mut context, &inputs, arguments.seconds)?;

    let latency = median(&runs);
    let launches = program.launches();
    let rows = launches.iter().zip(&kernels).map(|(launch, times)| row(launch, median(times), latency, &sizes));
    Ok(format!(
        "       ms  share  GFLOP/s   GB/s stages  tasks  nodes\n{}median {:.3} ms, best {:.3} ms of {} runs\n",
        rows.collect::<String>(),
        latency * 1e3,
        runs[0].as_secs_f64() * 1e3,
        runs.len()
    ))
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

fn measure(context: &mut Context, inputs: &[Array], seconds: f32) -> Result<Timings, Error> {
    let mut before = context.profile().to_vec();
    let mut runs = Vec::new();
    let mut kernels = vec![Vec::new(); before.len()];
    let began = Instant::now();
    while runs.len() < LEAST_RUNS || began.elapsed().as_secs_f32() < seconds {
        let start = Instant::now();
        context.run(inputs)?;
        runs.push(start.elapsed());
        for ((times, before), &total) in kernels.iter_mut().zip(&mut before).zip(context.profile()) {
            times.push(Duration::from_nanos(total - std::mem::replace(before, total)));
        }
    }
    kernels.iter_mut().chain([&mut runs]).for_each(|times| times.sort_unstable());
    Ok(Timings { runs, kernels })
}

/// In seconds.
fn median(sorted: &[Duration]) -> f64 {
    sorted[sorted.len() / 2].as_secs_f64()
}

fn row(launch: &Launch, seconds: f64, latency: f64, sizes: &Sizes) -> String {
    let rate = |amount: Dim| {
        let amount = sizes.value(amount).filter(|_| seconds > 0.0);
        amount.map_or("-".into(), |amount| format!("{:.1}", amount as f64 / seconds / 1e9))
    };
    let summary = &launch.summary;
    let tasks = sizes.value(launch.tasks).map_or("-".into(), |tasks| tasks.to_string());
    let nodes = match &summary.nodes[..] {
        [first, _, _, .., last] => format!("{first} … {last} ({} nodes)", summary.nodes.len()),
        nodes => nodes.join(", "),
    };
    format!(
        "{:9.3} {:5.1}% {:>8} {:>6} {:6} {tasks:>6}  {nodes}\n",
        seconds * 1e3,
        100.0 * seconds / latency,
        rate(summary.operations),
        rate(summary.bytes),
        summary.stages
    )
}
