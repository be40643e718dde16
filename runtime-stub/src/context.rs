//! The layout of `model_context`: offsets of 64-bit words, fixed ones first.

use crate::{entry::Entry, states::State};
use aotc_ir::{
    Var,
    program::{ALIGNMENT, Action, Program},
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
    Cancelled = 6,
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
/// In a library for several CPU levels, the position of the one that made this context.
pub const LEVEL: i32 = 56;
/// The job that threads share: its function, tasks per claim and scratch bytes per thread,
pub const JOB_FUNCTION: i32 = 64;
pub const JOB_CHUNK: i32 = 72;
pub const JOB_SCRATCH: i32 = 80;
/// how many threads have a run of its tasks, and the priority of the caller's.
pub const JOB_THREADS: i32 = 88;
pub const JOB_PRIORITY: i32 = 96;
/// Any thread may set it at any time. A run clears it on entry, and reads it before each task.
pub const IS_CANCELLED: i32 = 104;
/// What is left of the memory that the caller gave to `model_create_in`. Otherwise both are null.
pub const HEAP_START: i32 = 112;
pub const HEAP_END: i32 = 120;
/// How many of the job's runs have tasks left, and how many threads have come to help with one. These two have a
/// cache line to themselves.
pub const OPEN_RUNS: i32 = 128;
pub const TICKETS: i32 = 136;
/// The caller's array of memory for the outputs during a run, or null.
pub const OFFERS: i32 = 192;
/// Two words; see [`crate::random`].
pub const RANDOM_STREAMS: i32 = 200;
/// The first growable buffer, which holds all threads' scratch. The others follow it.
pub const SCRATCH: i32 = 216;

/// A growable buffer is its address and then its capacity.
pub const BUFFER_BYTES: i32 = 16;
pub const ADDRESS: i32 = 0;
pub const CAPACITY: i32 = 8;

/// For each state: its current value and the next, their page tables, and one to hand it out in.
const STATE_BUFFERS: usize = 5;
const STATE_FLAGS: usize = 2;

/// The room for a message that holds numbers, and how many it can hold.
pub const MESSAGE_BYTES: usize = 1024;
pub const MESSAGE_NUMBERS: usize = 48;

/// The parts whose size depends on the models. One entry runs at a time, so they share the arena.
pub struct Layout {
    chunks: i32,
    cells: i32,
    state_buffers: i32,
    pub buffer_count: i32,
    pub entries: Vec<EntryLayout>,
    slots: i32,
    inputs: i32,
    /// The data of the random keys, if any entry has those.
    pub random_keys: Option<i32>,
    outputs: i32,
    state_flags: i32,
    /// The current shape of each state, and the next.
    pub state_shapes: Vec<[i32; 2]>,
    symbols: BTreeMap<Var, i32>,
    pub arguments: i32,
    pub profile: i32,
    /// A message that holds numbers, and those numbers. One more word than they fill may be read.
    pub message: i32,
    pub message_numbers: i32,
    /// A whole number of cache lines.
    pub bytes: i32,
}

/// What must outlast the calls of other entries.
pub struct EntryLayout {
    /// Two for each output, since the last run's may be this run's input.
    output_buffers: i32,
    pub output_shapes: Vec<i32>,
    /// The buffer of the constants that the context derives, and whether it has done so.
    pub derived: i32,
    pub has_derived: i32,
}

impl EntryLayout {
    pub fn output_buffers(&self, number: usize) -> i32 {
        self.output_buffers + 2 * BUFFER_BYTES * number as i32
    }
}

/// Hands out consecutive offsets.
struct Offsets {
    end: i32,
}

impl Offsets {
    fn words(&mut self, count: usize) -> i32 {
        let offset = self.end;
        self.end += 8 * count as i32;
        offset
    }

    fn buffers(&mut self, count: usize) -> i32 {
        self.words(count * BUFFER_BYTES as usize / 8)
    }
}

/// The symbols that an input or an action gives a value.
fn symbols(entry: &Entry) -> Vec<Var> {
    let extents = entry.all_inputs().flat_map(|input| &input.shape);
    let mut symbols: Vec<Var> = extents.filter_map(|extent| extent.as_var()).collect();

    for action in &entry.program.plan {
        action.walk(&mut |action| match action {
            Action::Bind(var, _) => symbols.push(*var),
            Action::Assign(_, sizes) => symbols.extend(sizes.iter().map(|&(var, _)| var)),
            _ => {}
        });
    }
    symbols
}

fn most_arguments(program: &Program) -> usize {
    let launches = program.launches().into_iter().chain(&program.derived.launches);
    launches.map(|launch| launch.arguments.len()).max().unwrap_or(0)
}

/// How many counters a profile has. Entries share them.
pub fn most_launches(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.program.launches().len()).max().unwrap_or(0)
}

/// An output that may lack axes can have more than the state.
fn most_axes(number: usize, state: &State, entries: &[Entry]) -> usize {
    let writers = entries.iter().filter_map(|entry| entry.writer(number));
    writers.map(|(_, output)| output.shape.len()).fold(state.input.shape.len(), usize::max)
}

impl Layout {
    pub fn new(entries: &[Entry], state: &[State], is_profiled: bool) -> Self {
        let most = |count: fn(&Entry) -> usize| entries.iter().map(count).max().unwrap_or(0);
        let mut next = Offsets { end: SCRATCH + BUFFER_BYTES };
        let chunks = next.buffers(most(|entry| entry.program.counts.chunks));
        let cells = next.buffers(most(|entry| entry.program.counts.cells));
        let state_buffers = next.buffers(STATE_BUFFERS * state.len());
        let own_buffers = |entry: &Entry| (next.buffers(2 * entry.program.outputs.len()), next.buffers(1));
        let own_buffers = Vec::from_iter(entries.iter().map(own_buffers));
        let buffer_count = (next.end - SCRATCH) / BUFFER_BYTES;
        let own = |(entry, (output_buffers, derived)): (&Entry, (i32, i32))| EntryLayout {
            output_buffers,
            output_shapes: entry.program.outputs.iter().map(|output| next.words(output.shape.len())).collect(),
            derived,
            has_derived: next.words(1),
        };
        let ranks = state.iter().enumerate().map(|(number, each)| most_axes(number, each, entries));
        Self {
            chunks,
            cells,
            state_buffers,
            buffer_count,
            entries: entries.iter().zip(own_buffers).map(own).collect(),
            slots: next.words(most(|entry| entry.program.counts.slots)),
            inputs: next.words(most(|entry| entry.first_state_input() + entry.state_inputs.len())),
            random_keys: entries.iter().any(|entry| entry.is_random).then(|| next.words(2)),
            outputs: next.words(most(|entry| entry.program.outputs.len() + entry.state_outputs.len())),
            state_flags: next.words(STATE_FLAGS * state.len()),
            state_shapes: ranks.map(|rank| [next.words(rank), next.words(rank)]).collect(),
            symbols: entries.iter().flat_map(symbols).map(|var| (var, next.words(1))).collect(),
            arguments: next.words(most(|entry| most_arguments(&entry.program))),
            profile: next.words(if is_profiled { most_launches(entries) } else { 0 }),
            message: next.words(MESSAGE_BYTES / 8),
            message_numbers: next.words(MESSAGE_NUMBERS + 1),
            bytes: (next.end as usize).next_multiple_of(ALIGNMENT) as i32,
        }
    }

    pub fn chunk(&self, number: usize) -> i32 {
        self.chunks + BUFFER_BYTES * number as i32
    }

    pub fn cell(&self, number: usize) -> i32 {
        self.cells + BUFFER_BYTES * number as i32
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

    pub fn state_buffers(&self, number: usize) -> i32 {
        self.state_buffers + BUFFER_BYTES * (STATE_BUFFERS * number) as i32
    }

    pub fn state_flags(&self, number: usize) -> i32 {
        self.state_flags + 8 * (STATE_FLAGS * number) as i32
    }

    pub fn symbol(&self, var: Var) -> i32 {
        self.symbols[&var]
    }
}
