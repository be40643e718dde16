//! `aotc bench`: a model's latency on this machine, and where the time goes.

use super::Source;
use crate::{Error, output, pipeline};
use aotc_ir::{Dim, Var, graph::Port, program::Launch};
use clap::Args;
use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char, c_void},
    fmt::Write,
    time::{Duration, Instant},
};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    /// Run at this size of a named dimension, which stays dynamic in the library
    #[arg(long = "at", value_name = "NAME=N", value_parser = super::named_size)]
    sizes: Vec<(String, i64)>,
    #[arg(long, default_value_t = 1)]
    threads: i32,
    /// How long to measure
    #[arg(long, default_value_t = 1.0)]
    seconds: f32,
}

#[repr(C)]
struct Tensor(*const u8, usize, *const i64, i32, i32);

/// Floats are noise in ±1. Other types are 0, which is a valid index and token.
fn sample(port: &Port, shape: &[i64]) -> Vec<u32> {
    let words = (shape.iter().product::<i64>() as usize * port.element.bits as usize).div_ceil(32);
    let noise = |at: usize| ((at as u32).wrapping_mul(2_654_435_761) as i32 as f32 / i32::MAX as f32).to_bits();
    (0..words).map(|at| if port.element.name == "float32" { noise(at) } else { 0 }).collect()
}

pub fn bench(arguments: &Bench) -> Result<String, Error> {
    let compiled = pipeline::compile(
        &arguments.source.model,
        &crate::Options { profile: true, prefix: "model".into(), ..arguments.source.options() },
    )?;
    let folder = tempfile::tempdir().map_err(|error| Error::Output(error.to_string()))?;
    let path = folder.path().join("libmodel.so");
    output::write(&compiled, &path)?;
    let (program, mut sizes) = (&compiled.program, BTreeMap::new());
    for var in program.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var()) {
        let given = arguments.sizes.iter().find(|(name, _)| *name == var.to_string());
        sizes.insert(var, given.ok_or_else(|| Error::Usage(format!("give a size with --at {var}=N")))?.1);
    }
    let value =
        |dim: Dim| dim.vars().iter().all(|var| sizes.contains_key(&var)).then(|| dim.evaluate(&|var: Var| sizes[&var]));
    let shapes: Vec<Vec<i64>> =
        program.inputs.iter().map(|input| input.shape.iter().filter_map(|&extent| value(extent)).collect()).collect();
    let data: Vec<Vec<u32>> = program.inputs.iter().zip(&shapes).map(|(port, shape)| sample(port, shape)).collect();
    let tensor = |at: usize| {
        Tensor(
            data[at].as_ptr().cast(),
            4 * data[at].len(),
            shapes[at].as_ptr(),
            shapes[at].len() as i32,
            program.inputs[at].element.code,
        )
    };
    let inputs: Vec<Tensor> = (0..data.len()).map(tensor).collect();
    let mut outputs: Vec<Tensor> =
        program.outputs.iter().map(|_| Tensor(std::ptr::null(), 0, std::ptr::null(), 0, 0)).collect();
    let launches = program.launches();
    let (mut latencies, mut samples) = (Vec::new(), vec![Vec::new(); launches.len()]);
    // SAFETY: the library was just written by aotc, and these are the signatures of its header.
    unsafe {
        let library = libloading::Library::new(&path).map_err(|error| Error::Usage(error.to_string()))?;
        let context = library.get::<extern "C" fn(i32) -> *mut c_void>(b"model_create").unwrap()(arguments.threads);
        let run = library
            .get::<extern "C" fn(*mut c_void, *const Tensor, usize, *mut Tensor, usize) -> i32>(b"model_run")
            .unwrap();
        let counters = library.get::<extern "C" fn(*mut c_void) -> *mut u64>(b"model_profile").unwrap()(context);
        let began = Instant::now();
        while latencies.len() < 3 || began.elapsed().as_secs_f32() < arguments.seconds {
            let start = Instant::now();
            if run(context, inputs.as_ptr(), inputs.len(), outputs.as_mut_ptr(), outputs.len()) != 0 {
                return Err(Error::Refused(
                    CStr::from_ptr(
                        library.get::<extern "C" fn(*mut c_void) -> *const c_char>(b"model_error").unwrap()(context),
                    )
                    .to_string_lossy()
                    .into(),
                ));
            }
            latencies.push(start.elapsed());
            samples
                .iter_mut()
                .enumerate()
                .for_each(|(at, times)| times.push(Duration::from_nanos(counters.add(at).replace(0))));
        }
        library.get::<extern "C" fn(*mut c_void)>(b"model_destroy").unwrap()(context);
    }
    let rows: Vec<(&Launch, f64)> = launches.into_iter().zip(samples.iter_mut().map(|times| median(times))).collect();
    let latency = median(&mut latencies);
    let mut table =
        format!("{:>9} {:>6} {:>8} {:>6} {:>6} {:>6}  nodes\n", "ms", "share", "GFLOP/s", "GB/s", "stages", "tasks");
    for (launch, seconds) in rows {
        let rate =
            |amount: Dim| value(amount).map_or("-".into(), |amount| format!("{:.1}", amount as f64 / seconds / 1e9));
        let (summary, tasks) = (&launch.summary, value(launch.tasks).map_or("-".into(), |tasks| tasks.to_string()));
        let nodes = match &summary.nodes[..] {
            [first, .., last] if summary.nodes.len() > 3 => format!("{first} … {last} ({} nodes)", summary.nodes.len()),
            nodes => nodes.join(", "),
        };
        _ = writeln!(
            table,
            "{:9.3} {:5.1}% {:>8} {:>6} {:6} {tasks:>6}  {nodes}",
            seconds * 1e3,
            100.0 * seconds / latency,
            rate(summary.operations),
            rate(summary.bytes),
            summary.stages
        );
    }
    Ok(format!(
        "{table}median {:.3} ms, best {:.3} ms of {} runs\n",
        latency * 1e3,
        latencies[0].as_secs_f64() * 1e3,
        latencies.len()
    ))
}

/// In seconds. Sorts the times.
fn median(times: &mut [Duration]) -> f64 {
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}
