//! Runs a compiled model on data sets, whatever its target. Each way to do so is one function here.

mod qemu;

use crate::{Error, data::Array, output, pipeline::Compiled, progress::Progress};
use aotc_loader::{Library, Tensor};
use std::path::Path;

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
    if job.compiled.cpu.architecture().name() == std::env::consts::ARCH {
        in_process(job, progress)
    } else {
        qemu::run(job, progress)
    }
}

fn in_process(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let mut context = load(job.compiled, progress)?.context(job.threads)?;
    progress.stage("running");
    job.inputs.iter().map(|inputs| Ok(context.run(inputs)?.into_iter().map(Tensor::into_owned).collect())).collect()
}

/// Loads a model that was compiled for this machine.
pub fn load(compiled: &Compiled, progress: &Progress) -> Result<Library, Error> {
    let architecture = compiled.cpu.architecture().name();
    if architecture != std::env::consts::ARCH {
        return Err(Error::Usage(format!(
            "this machine cannot run code for {architecture}; aotc verify can emulate it"
        )));
    }
    let folder = output::scratch_folder()?;
    let path = folder.path().join("libmodel.so");
    output::write(compiled, &path, progress)?;
    Ok(Library::open_with_prefix(path, &compiled.prefix.to_string())?)
}
