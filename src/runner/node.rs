//! Runs a WebAssembly module under Node, through the loader that a user gets.

use super::job::{Job, MODEL_FAILED, take_outputs};
use crate::{Error, data::Array, output, progress::Progress, temporary::Temporary};
use serde_json::{Value, json};
use std::{fs, process::Command};

const CALLER: &str = include_str!("caller.mjs");
/// The loader is named after the prefix, which has no hyphen.
const CALLER_FILE: &str = "aotc-caller.mjs";

pub fn run(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let folder = Temporary::folder()?;
    output::write(job.compiled, &folder.path().join("model.wasm"), progress)?;
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).map_err(|error| Error::cannot_write(&path, error))
    };
    let mut sets = Vec::new();
    for (set, call) in job.calls.iter().enumerate() {
        let describe = |(position, input): (usize, &Array)| {
            let file = format!("{set}.{position}.bin");
            write(&file, input.bytes())?;
            Ok(json!({"file": file, "dtype": input.dtype().code(), "shape": input.shape()}))
        };
        let tensors = call.inputs.iter().enumerate().map(describe).collect::<Result<Value, Error>>()?;
        sets.push(json!({"entry": call.entry.name, "tensors": tensors}));
    }
    write("sets.json", Value::from(sets).to_string().as_bytes())?;
    write(CALLER_FILE, CALLER.as_bytes())?;

    progress.stage("running under Node");
    let arguments = [CALLER_FILE.into(), job.compiled.prefix.to_string(), job.threads.to_string()];
    let done = Command::new("node").current_dir(folder.path()).args(arguments).output();
    let done = done.map_err(|error| Error::Data(format!("cannot start node: {error}; install Node.js 20 or later")))?;
    let message = String::from_utf8_lossy(&done.stderr);
    match done.status.code() {
        Some(0) => take_outputs(job, &done.stdout),
        Some(MODEL_FAILED) => Err(Error::Data(message.trim().into())),
        _ => Err(Error::Data(format!("node ended with {}: {}", done.status, message.trim()))),
    }
}
