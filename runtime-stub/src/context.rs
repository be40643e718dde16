//! The layout of `model_context`: offsets of 64-bit words, fixed ones first.

use aotc_ir::{
    DType, Var,
    loops::{Builder, Int, Module, Type, Value},
    program::{Action, Program},
};
use std::collections::BTreeMap;

/// The statuses of the C interface.
#[derive(Clone, Copy)]
pub enum Status {
    BadArgument = 1,
    BadValue = 2,
    OutputTooSmall = 3,
    OutOfMemory = 4,
    UnsupportedCpu = 5,
}

/// The message of the last run.
pub const ERROR: i32 = 0;
/// Where a kernel leaves a message. It is read after that kernel's threads have finished.
pub const FAULT: i32 = 8;
pub const CPU_IS_SUPPORTED: i32 = 16;
/// The caller's array of outputs, during a run.
pub const OUTPUT_TENSORS: i32 = 24;
/// How many threads there are, the caller included, and their records.
pub const THREADS: i32 = 32;
pub const WORKERS: i32 = 40;
/// The process that started the workers. A child of `fork` has none.
pub const PROCESS: i32 = 48;
/// The job that threads share: its function, tasks per claim and scratch bytes per thread.
pub const JOB_FUNCTION: i32 = 64;
pub const JOB_CHUNK: i32 = 72;
pub const JOB_SCRATCH: i32 = 80;
/// These two have a cache line to themselves.
pub const POOL_STATE: i32 = 128;
pub const SLEEPERS: i32 = 136;
/// The first growable buffer, which holds all threads' scratch. The others follow it.
pub const SCRATCH: i32 = 192;

/// A growable buffer is its address and then its capacity.
pub const BUFFER_BYTES: i32 = 16;
pub const CAPACITY: i32 = 8;

/// The parts whose size depends on the model.
pub struct Layout {
    blocks: i32,
    cells: i32,
    /// Two for each output, since the last run's may be this run's input.
    output_buffers: i32,
    pub buffer_count: i32,
    slots: i32,
    inputs: i32,
    outputs: i32,
    pub output_shapes: Vec<i32>,
    symbols: BTreeMap<Var, i32>,
    pub arguments: i32,
    pub profile: i32,
    pub bytes: i32,
}

impl Layout {
    pub fn new(program: &Program, is_profiled: bool) -> Self {
        let mut end = SCRATCH + BUFFER_BYTES;
        let mut words = |count: usize| (end, end += 8 * count as i32).0;
        let [blocks, cells, output_buffers] =
            [program.counts.blocks, program.counts.cells, 2 * program.outputs.len()].map(|count| words(2 * count));
        let [slots, inputs, outputs] =
            [program.counts.slots, program.inputs.len(), program.outputs.len()].map(&mut words);
        let output_shapes = program.outputs.iter().map(|output| words(output.shape.len())).collect();
        let mut vars: Vec<Var> =
            program.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var()).collect();
        for action in &program.plan {
            action.walk(&mut |action| match action {
                Action::Bind(var, _) => vars.push(*var),
                Action::Assign(_, sizes) => vars.extend(sizes.iter().map(|&(var, _)| var)),
                _ => {}
            });
        }
        let symbols = vars.into_iter().map(|var| (var, words(1))).collect();
        let launches = program.launches();
        let arguments = words(launches.iter().map(|launch| launch.arguments.len()).max().unwrap_or(0));
        let profile = words(if is_profiled { launches.len() } else { 0 });
        Self {
            blocks,
            cells,
            output_buffers,
            buffer_count: (slots - SCRATCH) / BUFFER_BYTES,
            slots,
            inputs,
            outputs,
            output_shapes,
            symbols,
            arguments,
            profile,
            bytes: end,
        }
    }

    pub fn block(&self, number: usize) -> i32 {
        self.blocks + BUFFER_BYTES * number as i32
    }

    pub fn cell(&self, number: usize) -> i32 {
        self.cells + BUFFER_BYTES * number as i32
    }

    pub fn output_buffers(&self, number: usize) -> i32 {
        self.output_buffers + 2 * BUFFER_BYTES * number as i32
    }

    pub fn slot(&self, number: usize) -> i32 {
        self.slots + 8 * number as i32
    }

    /// Where an input's data starts and, below, where an output's does.
    pub fn input(&self, number: usize) -> i32 {
        self.inputs + 8 * number as i32
    }

    pub fn output(&self, number: usize) -> i32 {
        self.outputs + 8 * number as i32
    }

    pub fn symbol(&self, var: Var) -> i32 {
        self.symbols[&var]
    }
}

/// Loads and stores of 64-bit words.
pub trait Words {
    fn get(&mut self, base: Value, offset: i32) -> Value;
    fn set(&mut self, base: Value, offset: i32, value: impl Int);
    fn field(&mut self, base: Value, offset: i32) -> Value;
}

impl Words for Builder {
    fn get(&mut self, base: Value, offset: i32) -> Value {
        self.load(DType::I64, base, offset)
    }

    fn set(&mut self, base: Value, offset: i32, value: impl Int) {
        self.store(DType::I64, base, offset, value);
    }

    fn field(&mut self, base: Value, offset: i32) -> Value {
        self.add(base, i64::from(offset))
    }
}

pub fn string(code: &mut Builder, module: &mut Module, text: &str) -> Value {
    code.pure(Type::Int, module.string(text))
}
