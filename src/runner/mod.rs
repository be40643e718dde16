//! Runs a compiled model on data sets, whatever its target. Each way to do so is one function here.

mod caller;
mod job;
mod node;
mod qemu;
mod wine;

pub use job::{Call, Job};

use crate::{Error, data::Array, naming, output, pipeline::Compiled, progress::Progress, temporary::Temporary};
use aotc_loader::{Library, Tensor};
use aotc_targets::{ObjectFormat, System};
use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    process::Command,
};

thread_local! {
    /// Windows does not let a loaded DLL be removed, so its folder stays until the command's thread ends.
    static LOADED_FOLDERS: RefCell<Vec<Temporary>> = const { RefCell::new(Vec::new()) };
}

/// The outputs of each call.
pub fn run(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let target = job.compiled.target;
    let needs_glibc = matches!(target.system(), System::Linux | System::Android) && !target.is_host();
    if job.sysroot.is_some() && !needs_glibc {
        return Err(Error::Usage("--sysroot is only for a Linux or Android target that is not this machine".into()));
    }
    match target.system() {
        _ if target.is_host() => in_process(job, progress),
        System::Wasm => node::run(job, progress),
        System::Linux | System::Android => qemu::run(job, progress),
        System::Windows(_) => wine::run(job, progress),
        System::MacOs | System::Ios | System::IosSimulator | System::BareMetal => Err(Error::Usage(format!(
            "this machine cannot run code for {}; --target {} --cpu {} has the same kernels",
            target.platform.triple,
            target.architecture().name(),
            target.cpu.name()
        ))),
    }
}

fn in_process(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let mut context = load(job.compiled, progress)?.context(job.threads)?;
    progress.stage("running");
    let outputs = |call: &Call| {
        let outputs = context.run_entry(&call.entry.name, call.inputs)?;
        Ok(outputs.into_iter().map(Tensor::into_owned).collect())
    };
    job.calls.iter().map(outputs).collect()
}

/// Loads a model that was compiled for this machine.
pub fn load(compiled: &Compiled, progress: &Progress) -> Result<Library, Error> {
    if !compiled.target.is_host() {
        let triple = compiled.target.platform.triple;
        return Err(Error::Usage(format!(
            "this machine cannot run code for {triple}; aotc verify may be able to emulate it"
        )));
    }
    let folder = Temporary::folder()?;
    let path = folder.path().join(naming::default_output(compiled.target));
    output::write(compiled, &path, progress)?;
    let path = if compiled.target.object_format() == ObjectFormat::MachO { link_dylib(&path, &folder)? } else { path };
    let library = Library::open_with_prefix(path, &compiled.prefix.to_string())?;
    if cfg!(windows) {
        LOADED_FOLDERS.with_borrow_mut(|folders| folders.push(folder));
    }
    Ok(library)
}

/// Makes an archive or an object into a library that macOS will load, which takes its own linker.
pub fn link_dylib(archive: &Path, folder: &Temporary) -> Result<PathBuf, Error> {
    let library = folder.path().join("libmodel.dylib");
    let done = Command::new("cc").args(["-dynamiclib", "-Wl,-all_load"]).arg(archive).arg("-o").arg(&library).output();
    let cause = match done {
        Ok(done) if done.status.success() => return Ok(library),
        Ok(done) => String::from_utf8_lossy(&done.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::Data(format!("cannot link the model with cc, which xcode-select --install provides: {cause}")))
}
