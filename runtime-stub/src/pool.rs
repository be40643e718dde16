//! The thread pool.
//!
//! A job's tasks are dealt out in equal runs, one per thread, so that consecutive kernels find their
//! data in the same core's cache. A thread that finishes its run helps with the others'. The caller
//! works too and waits only for threads that joined, so a job ends even if no worker ever runs.
//!
//! One word holds the state. A worker joins by swapping it while the job is open, so once the caller
//! has closed the job and the count is back to 0, nobody reads the job any more.

use crate::{
    context::{JOB_CHUNK, JOB_FUNCTION, JOB_SCRATCH, POOL_STATE, PROCESS, SCRATCH, SLEEPERS, THREADS, WORKERS, Words},
    linux::{self, Linux, atomic_add, atomic_load},
};
use aotc_ir::{
    Binary,
    loops::{Builder, Callee, FunctionId, Intrinsic, Module, Op, Type, Value},
};

const OPEN: i64 = 1;
const QUIT: i64 = 2;
/// The state counts the workers that have joined in units of this, and jobs in units of the next.
const JOINED: i64 = 4;
const JOB: i64 = 1 << 16;
const MOST_THREADS: i64 = 1024;

/// Each thread has a record of one cache line: its run of tasks, and who it is.
const RECORD_BYTES: i64 = 64;
const NEXT_TASK: i32 = 0;
const END_TASK: i32 = 8;
const HANDLE: i32 = 16;
const CONTEXT: i32 = 24;
const NUMBER: i32 = 32;

/// A few hundred microseconds: longer than the gaps between kernels, and far shorter than most calls.
const SPINS_BEFORE_SLEEP: i64 = 1 << 14;
/// Spinning threads step aside this often, in case there are more of them than cores.
const SPINS_PER_YIELD: i64 = 1 << 9;
const CLAIMS_PER_THREAD: i64 = 16;

pub struct Pool {
    linux: Linux,
    worker: FunctionId,
    /// `launch(context, function, tasks, scratch bytes, is_large)`. The arguments and the scratch are in place.
    pub launch: FunctionId,
}

fn record(code: &mut Builder, context: Value, number: Value) -> Value {
    let records = code.get(context, WORKERS);
    let offset = code.mul(number, RECORD_BYTES);
    code.add(records, offset)
}

/// Waits a moment, and gives the next count of spins.
fn spin(code: &mut Builder, spins: Value) -> Value {
    let spins = code.add(spins, 1);
    let keeps_core = code.and(spins, SPINS_PER_YIELD - 1);
    Builder::branch(code, keeps_core, |code, keeps_core| {
        if keeps_core {
            code.call(Callee::Intrinsic(Intrinsic::Pause), &[])
        } else {
            linux::yield_core(code)
        }
        Vec::new()
    });
    spins
}

/// `work(context, number)` runs tasks as that thread until none is left.
fn work(module: &mut Module, arguments: i32) -> FunctionId {
    let mut code = Builder::new(2, 1);
    let [context, number] = code.parameters();
    let [threads, function, chunk, stride, scratch] =
        [THREADS, JOB_FUNCTION, JOB_CHUNK, JOB_SCRATCH, SCRATCH].map(|offset| code.get(context, offset));
    let offset = code.mul(number, stride);
    let arguments = code.field(context, arguments);
    let scratch = code.add(scratch, offset);
    Builder::for_each(&mut code, threads, |code, distance| {
        let neighbour = code.add(number, distance);
        let neighbour = code.unsigned(Binary::Rem, neighbour, threads);
        let run = record(code, context, neighbour);
        let end = code.get(run, END_TASK);
        Builder::repeat(code, &[], |code, _| {
            let next = code.field(run, NEXT_TASK);
            let first = atomic_add(code, next, chunk);
            let left = code.sub(end, first);
            let count = code.min(left, chunk);
            Builder::for_each(code, count, |code, step| {
                let task = code.add(first, step);
                code.call(Callee::Pointer(function), &[arguments, task, scratch]);
            });
            (Vec::new(), code.lt(chunk, left))
        });
    });
    module.add("stub.work", code.finish())
}

/// `worker(record)`, the body of each thread.
fn worker(module: &mut Module, linux: Linux, work: FunctionId) -> FunctionId {
    let mut code = Builder::new(1, 1);
    let [own] = code.parameters();
    let context = code.get(own, CONTEXT);
    let number = code.get(own, NUMBER);
    let zero = code.int(0);
    let word = code.field(context, POOL_STATE);
    let sleepers = code.field(context, SLEEPERS);
    let asleep = code.int(SPINS_BEFORE_SLEEP);
    code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::EnterFloatMode), &[]);
    Builder::repeat(&mut code, &[zero, asleep], |code, carried| {
        let last_job = carried[0];
        let spins = carried[1];
        let state = atomic_load(code, word);
        let job = code.and(state, -JOB);
        let is_open = code.and(state, OPEN);
        let is_new = code.ne(job, last_job);
        let can_join = code.and(is_open, is_new);
        let carried = Builder::branch(code, can_join, |code, can_join| {
            if can_join {
                let joined = code.add(state, JOINED);
                let before = code.effect(Type::Int, Op::CompareSwap(word, state, joined));
                let has_joined = code.eq(before, state);
                Builder::when(code, has_joined, |code| {
                    code.call(Callee::Function(work), &[context, number]);
                    atomic_add(code, word, -JOINED);
                });
                return vec![code.select(has_joined, job, last_job), zero];
            }
            let is_tired = code.le(asleep, spins);
            let quits = code.and(state, QUIT);
            let sleeps = code.select(quits, 0, is_tired);
            Builder::branch(code, sleeps, |code, sleeps| {
                if !sleeps {
                    return vec![last_job, spin(code, spins)];
                }
                atomic_add(code, sleepers, 1);
                linux.wait(code, word, state);
                atomic_add(code, sleepers, -1);
                vec![last_job, zero]
            })
        });
        let quits = code.and(state, QUIT);
        (carried, code.not(quits))
    });
    code.give(0);
    module.add("stub.worker", code.finish())
}

fn launch(module: &mut Module, linux: Linux, work: FunctionId, arguments: i32) -> FunctionId {
    let mut code = Builder::new(5, 1);
    let [context, function, tasks, scratch_bytes, is_large] = code.parameters();
    let threads = code.get(context, THREADS);
    let most = code.min(threads, tasks);
    let zero = code.int(0);
    let can_share = code.lt(1, most);
    let shares = code.and(can_share, is_large);
    Builder::branch(&mut code, shares, |code, shares| {
        if !shares {
            let arguments = code.field(context, arguments);
            let scratch = code.get(context, SCRATCH);
            Builder::for_each(code, tasks, |code, task| {
                code.call(Callee::Pointer(function), &[arguments, task, scratch])
            });
            return Vec::new();
        }
        let claims = code.mul(threads, CLAIMS_PER_THREAD);
        let chunk = code.unsigned(Binary::Div, tasks, claims);
        let chunk = code.max(chunk, 1);
        [(JOB_FUNCTION, function), (JOB_CHUNK, chunk), (JOB_SCRATCH, scratch_bytes)]
            .into_iter()
            .for_each(|(offset, value)| code.set(context, offset, value));
        Builder::count(code, threads, &[zero], |code, number, start| {
            let run = record(code, context, number);
            let dealt = code.add(number, 1);
            let share = code.mul(dealt, tasks);
            let end = code.unsigned(Binary::Div, share, threads);
            code.set(run, NEXT_TASK, start[0]);
            code.set(run, END_TASK, end);
            vec![end]
        });
        let word = code.field(context, POOL_STATE);
        let sleepers = code.field(context, SLEEPERS);
        atomic_add(code, word, JOB + OPEN);
        let sleepers = atomic_load(code, sleepers);
        Builder::when(code, sleepers, |code| linux.wake_all(code, word));
        code.call(Callee::Function(work), &[context, zero]);
        atomic_add(code, word, -OPEN);
        Builder::repeat(code, &[zero], |code, spins| {
            let state = atomic_load(code, word);
            let joined = code.and(state, JOB - JOINED);
            (
                Builder::branch(code, joined, |code, waits| vec![if waits { spin(code, spins[0]) } else { spins[0] }]),
                joined,
            )
        });
        Vec::new()
    });
    module.add("stub.launch", code.finish())
}

impl Pool {
    /// `arguments` is the offset in the context of the running kernel's arguments.
    pub fn new(module: &mut Module, linux: Linux, arguments: i32) -> Self {
        let work = work(module, arguments);
        Self { linux, worker: worker(module, linux, work), launch: launch(module, linux, work, arguments) }
    }

    /// Starts as many of `threads − 1` workers as will start.
    pub fn start(&self, code: &mut Builder, context: Value, threads: Value) {
        let threads = code.min(threads, MOST_THREADS);
        let process = linux::process_id(code);
        code.set(context, PROCESS, process);
        code.set(context, THREADS, 1);
        let bytes = code.mul(threads, RECORD_BYTES);
        let has_workers = code.lt(1, threads);
        Builder::when(code, has_workers, |code| {
            let records = linux::allocate(code, bytes);
            code.set(context, WORKERS, records);
            Builder::when(code, records, |code| {
                Builder::repeat(code, &[], |code, _| {
                    let number = code.get(context, THREADS);
                    let own = record(code, context, number);
                    let body = code.pure(Type::Int, Op::Function(self.worker));
                    code.set(own, CONTEXT, context);
                    code.set(own, NUMBER, number);
                    let handle = code.field(own, HANDLE);
                    let has_started = linux::spawn(code, handle, body, own);
                    let count = code.add(number, has_started);
                    code.set(context, THREADS, count);
                    let wants_more = code.lt(count, threads);
                    (Vec::new(), code.and(has_started, wants_more))
                });
            });
        });
    }

    pub fn stop(&self, code: &mut Builder, context: Value) {
        let word = code.field(context, POOL_STATE);
        let threads = code.get(context, THREADS);
        let parent = code.get(context, PROCESS);
        let process = linux::process_id(code);
        let is_parent = code.eq(parent, process);
        let workers = code.sub(threads, 1);
        let workers = code.mul(workers, is_parent);
        atomic_add(code, word, QUIT);
        Builder::when(code, workers, |code| self.linux.wake_all(code, word));
        Builder::for_each(code, workers, |code, before| {
            let number = code.add(before, 1);
            let own = record(code, context, number);
            let thread = code.get(own, HANDLE);
            linux::join(code, thread);
        });
        let records = code.get(context, WORKERS);
        linux::free(code, records);
    }
}
