//! What is to be run, and how another process reports the results.

use crate::{
    Error,
    data::{self, Array},
    pipeline::Compiled,
};
use aotc_ir::graph::Port;
use aotc_loader::Tensor;
use aotc_runtime_stub::Entry;
use std::path::Path;

/// A child process's exit status when the model fails.
pub const MODEL_FAILED: i32 = 3;

/// A run of one of the library's entries.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub entry: &'a Entry,
    pub inputs: &'a [Array],
}

/// One context makes all the calls in order.
pub struct Job<'a> {
    pub compiled: &'a Compiled,
    pub calls: Vec<Call<'a>>,
    pub threads: usize,
    /// The folder that holds another architecture's `lib`.
    pub sysroot: Option<&'a Path>,
}

/// Reads what a child process has written: for each call and each output, the rank in 32 bits, the extents and the bytes.
pub fn take_outputs(job: &Job, mut stream: &[u8]) -> Result<Vec<Vec<Array>>, Error> {
    let outputs = |call: &Call| call.entry.program.outputs.iter().map(|port| take_output(&mut stream, port)).collect();
    job.calls
        .iter()
        .map(outputs)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::internal("the model's outputs are garbled"))
}

fn take_output(stream: &mut &[u8], port: &Port) -> Option<Array> {
    let rank = u32::from_le_bytes(stream.split_off(..4)?.try_into().ok()?);
    let extents = stream.split_off(..8 * rank as usize)?;
    let dtype = data::dtype(port.element.code);
    let shape: Vec<i64> = extents.as_chunks().0.iter().map(|&extent| i64::from_le_bytes(extent)).collect();
    Tensor::from_bytes(dtype, &shape, stream.split_off(..dtype.bytes_of(&shape)?)?.to_vec()).ok()
}
