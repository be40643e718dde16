//! Runs a library through `c/client.c`, which describes the exchange.

use super::{DataSet, Library, Platform, Run, Tensor, source};
use bytes::{Buf, BufMut};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Mutex,
};

/// Built once per process, and renamed into place because other processes may be running it.
fn client(platform: Platform) -> PathBuf {
    static BUILT: Mutex<Vec<Platform>> = Mutex::new(Vec::new());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("client-{}", platform.0));
    let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !built.contains(&platform) {
        let draft = path.with_extension(std::process::id().to_string());
        let code = source("tests/suite/c/client.c");
        let interface = source("runtime-stub/src");
        platform.cc().arg(code).arg("-I").arg(interface).args(["-ldl", "-lm", "-pthread", "-o"]).arg(&draft).succeeds();
        fs::rename(draft, &path).unwrap();
        built.push(platform);
    }
    path
}

fn encode(job: &mut Vec<u8>, tensor: &Tensor) {
    let head = [tensor.dtype.into(), tensor.shape.len() as i64];
    head.iter().chain(&tensor.shape).for_each(|&word| job.put_i64_le(word));
    job.put_i64_le(tensor.data.len() as i64);
    job.put_slice(&tensor.data);
}

fn decode(results: &mut &[u8]) -> Tensor {
    let dtype = results.get_i64_le() as i32;
    let shape = (0..results.get_i64_le()).map(|_| results.get_i64_le()).collect();
    let bytes = results.get_i64_le() as usize;
    Tensor { dtype, shape, data: results.copy_to_bytes(bytes).into() }
}

/// The outputs for each data set's inputs, all computed in one context.
pub fn run_model(library: &Library, platform: Platform, threads: usize, sets: &[DataSet]) -> Vec<Vec<Tensor>> {
    let mut job = Vec::new();
    job.put_i64_le(sets.len() as i64);
    for set in sets {
        job.put_i64_le(set.inputs.len() as i64);
        job.put_i64_le(set.outputs.len() as i64);
        set.inputs.iter().for_each(|input| encode(&mut job, input));
    }
    let job_file = library.folder().join("job");
    fs::write(&job_file, job).unwrap();
    let mut command = platform.command(&client(platform));
    let output = command.arg(library.path()).arg(threads.to_string()).stdin(File::open(job_file).unwrap()).ends_with(0);
    let mut results = &output.stdout[..];
    sets.iter().map(|set| set.outputs.iter().map(|_| decode(&mut results)).collect()).collect()
}
