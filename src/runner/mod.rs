//! Runs a compiled model on data sets, whatever its target. Each way to do so is one function here.

mod node;
mod qemu;

use crate::{
    Error,
    data::{self, Array},
    output,
    pipeline::Compiled,
    progress::Progress,
};
use aotc_ir::graph::Port;
use aotc_loader::{Library, Tensor};
use aotc_targets::System;
use std::path::Path;

/// A child process's exit status when the model fails. The message is on stderr.
const MODEL_FAILED: i32 = 3;

/// The model has the default prefix, and one context runs all the sets of inputs in order.
pub struct Job<'a> {
    pub compiled: &'a Compiled,
    pub inputs: Vec<&'a [Array]>,
    pub threads: usize,
    /// The folder that holds another architecture's `lib`.
    pub sysroot: Option<&'a Path>,
}

/// The outputs for each set of inputs.
pub fn run(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    if job.compiled.target.is_host() {
        in_process(job, progress)
    } else if job.compiled.target.system() == System::Wasm {
        node::run(job, progress)
    } else {
        qemu::run(job, progress)
    }
}

/// Reads what a child process has written: for each set and each output, the extents and then the bytes.
fn take_outputs(job: &Job, mut stream: &[u8]) -> Result<Vec<Vec<Array>>, Error> {
    let ports = &job.compiled.program.outputs;
    let sets = job.inputs.iter().map(|_| ports.iter().map(|port| take_output(&mut stream, port)).collect());
    sets.collect::<Option<_>>().ok_or_else(|| Error::internal("the model's outputs are garbled"))
}

fn take_output(stream: &mut &[u8], port: &Port) -> Option<Array> {
    let extents = stream.split_off(..8 * port.shape.len())?;
    let dtype = data::dtype(port.element.code);
    let shape: Vec<i64> = extents.as_chunks().0.iter().map(|&extent| i64::from_le_bytes(extent)).collect();
    Tensor::from_bytes(dtype, &shape, stream.split_off(..dtype.bytes_of(&shape)?)?.to_vec()).ok()
}

fn in_process(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let mut context = load(job.compiled, progress)?.context(job.threads)?;
    progress.stage("running");
    job.inputs.iter().map(|inputs| Ok(context.run(inputs)?.into_iter().map(Tensor::into_owned).collect())).collect()
}

/// Loads a model that was compiled for this machine.
pub fn load(compiled: &Compiled, progress: &Progress) -> Result<Library, Error> {
    if !compiled.target.is_host() {
        let triple = compiled.target.platform.triple;
        return Err(Error::Usage(format!("this machine cannot run code for {triple}; aotc verify can emulate it")));
    }
    let folder = output::scratch_folder()?;
    let path = folder.path().join("libmodel.so");
    output::write(compiled, &path, progress)?;
    Ok(Library::open_with_prefix(path, &compiled.prefix.to_string())?)
}
