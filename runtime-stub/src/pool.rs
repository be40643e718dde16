//! The thread pool, on any platform's threads.
//!
//! A job's tasks are dealt out in equal runs, one per thread, so that consecutive kernels find their
//! data in the same core's cache. A thread that finishes its run helps with the others'. The caller
//! works too and waits only for threads that joined, so a job ends even if no worker ever runs.
//!
//! One word holds the state. A worker joins by swapping it while the job is open, so once the caller
//! has closed the job and the count is back to 0, nobody reads the job any more.

use crate::{
    context::{
        GATE, IS_CANCELLED, JOB_CHUNK, JOB_FUNCTION, JOB_SCRATCH, POOL_STATE, PROCESS, SCRATCH, SLEEPERS, THREADS,
        WORKERS,
    },
    platform::{Allocator, Primitives, Threading},
    words::Words,
};
use aotc_ir::{
    Binary,
    loops::{Builder, Callee, FunctionId, Intrinsic, Module, Op, Statement, Type, Value},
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

/// Spinning threads step aside this often, in case there are more of them than cores.
const SPINS_PER_YIELD: i64 = 1 << 9;
const CLAIMS_PER_THREAD: i64 = 16;

/// A kernel as one thread calls it.
pub struct Job {
    pub context: Value,
    pub function: Value,
    pub arguments: Value,
    pub scratch: Value,
}

impl Job {
    /// Runs `count` tasks from `first` on. Returns from the function once the call is cancelled.
    pub fn run(&self, code: &mut Builder, first: Value, count: Value) {
        Builder::for_each(code, count, |code, step| {
            let is_cancelled = code.get(self.context, IS_CANCELLED);
            Builder::when(code, is_cancelled, |code| code.push(Statement::Return(None)));
            let task = code.add(first, step);
            code.call(Callee::Pointer(self.function), &[self.arguments, task, self.scratch]);
        });
    }
}

pub struct Pool<'a> {
    system: &'a Threading,
    allocator: &'a dyn Allocator,
    /// `work(context, number)` runs tasks as that thread until none is left.
    work: FunctionId,
}

fn record(code: &mut Builder, context: Value, number: Value) -> Value {
    let records = code.get(context, WORKERS);
    let offset = code.mul(number, RECORD_BYTES);
    code.add(records, offset)
}

fn work(module: &mut Module, arguments: i32) -> FunctionId {
    let mut code = Builder::new(2, 1);
    let [context, number] = code.parameters();
    let threads = code.get(context, THREADS);
    let chunk = code.get(context, JOB_CHUNK);
    let function = code.get(context, JOB_FUNCTION);
    let arguments = code.field(context, arguments);
    let all_scratch = code.get(context, SCRATCH);
    let scratch_bytes = code.get(context, JOB_SCRATCH);
    let offset = code.mul(number, scratch_bytes);
    let scratch = code.add(all_scratch, offset);
    let job = Job { context, function, arguments, scratch };
    Builder::for_each(&mut code, threads, |code, distance| {
        let neighbour = code.add(number, distance);
        let neighbour = code.unsigned(Binary::Rem, neighbour, threads);
        let run = record(code, context, neighbour);
        let end = code.get(run, END_TASK);
        Builder::repeat(code, &[], |code, _| {
            let next = code.field(run, NEXT_TASK);
            let first = code.atomic_add(next, chunk);
            let left = code.sub(end, first);
            let count = code.min(left, chunk);
            job.run(code, first, count);
            (Vec::new(), code.lt(chunk, left))
        });
    });
    module.add("stub.work", code.finish())
}

/// Gives each thread's record an equal run of the tasks.
fn deal(code: &mut Builder, context: Value, tasks: Value) {
    let threads = code.get(context, THREADS);
    let claims = code.mul(threads, CLAIMS_PER_THREAD);
    let chunk = code.unsigned(Binary::Div, tasks, claims);
    let chunk = code.max(chunk, 1);
    code.set(context, JOB_CHUNK, chunk);
    let zero = code.int(0);
    Builder::count(code, threads, &[zero], |code, number, start| {
        let run = record(code, context, number);
        let dealt = code.add(number, 1);
        let share = code.mul(dealt, tasks);
        let end = code.unsigned(Binary::Div, share, threads);
        code.set(run, NEXT_TASK, start[0]);
        code.set(run, END_TASK, end);
        vec![end]
    });
}

impl<'a> Pool<'a> {
    /// None on a platform without threads. `arguments` is the offset in the context of a kernel's arguments.
    pub fn new(module: &mut Module, platform: &'a Primitives, arguments: i32) -> Option<Self> {
        let system = platform.threading.as_ref()?;
        let allocator = platform.allocator.as_deref()?;
        Some(Self { system, allocator, work: work(module, arguments) })
    }

    /// Runs a kernel's tasks on all threads.
    pub fn share(&self, code: &mut Builder, context: Value, function: Value, tasks: Value, scratch_bytes: Value) {
        let word = code.field(context, POOL_STATE);
        let zero = code.int(0);
        code.set(context, JOB_FUNCTION, function);
        code.set(context, JOB_SCRATCH, scratch_bytes);
        deal(code, context, tasks);
        code.atomic_add(word, JOB + OPEN);
        let sleepers = code.field(context, SLEEPERS);
        let sleepers = code.atomic_load(sleepers);
        Builder::when(code, sleepers, |code| self.when_parent(code, context, |code| self.wake_all(code, context)));
        code.call(Callee::Function(self.work), &[context, zero]);
        code.atomic_add(word, -OPEN);
        Builder::repeat(code, &[zero], |code, spins| {
            let state = code.atomic_load(word);
            let joined = code.and(state, JOB - JOINED);
            Builder::when(code, joined, |code| self.spin(code, spins[0]));
            (vec![code.add(spins[0], 1)], joined)
        });
    }

    /// Gives a context of one thread up to `threads`, or one per usable core if that is not positive.
    pub fn start(&self, code: &mut Builder, module: &mut Module, context: Value, threads: Value) {
        let is_given = code.lt(0, threads);
        let threads = Builder::branch(code, is_given, |code, is_given| {
            vec![if is_given { threads } else { (self.system.usable_cores)(code, module) }]
        });
        let threads = code.min(threads[0], MOST_THREADS);
        let has_workers = code.lt(1, threads);
        Builder::when(code, has_workers, |code| {
            let process = self.system.threads.process(code);
            code.set(context, PROCESS, process);
            let bytes = code.mul(threads, RECORD_BYTES);
            let records = self.allocator.allocate(code, bytes);
            code.set(context, WORKERS, records);
            Builder::when(code, records, |code| {
                let gate = code.field(context, GATE);
                let is_open = self.system.waiting.open(code, gate);
                Builder::when(code, is_open, |code| self.spawn_workers(code, module, context, threads));
            });
        });
    }

    /// Stops at the first that does not start.
    fn spawn_workers(&self, code: &mut Builder, module: &mut Module, context: Value, threads: Value) {
        let body = code.pure(Type::Int, Op::Function(self.worker(module)));
        Builder::repeat(code, &[], |code, _| {
            let number = code.get(context, THREADS);
            let own = record(code, context, number);
            code.set(own, CONTEXT, context);
            code.set(own, NUMBER, number);
            let handle = code.field(own, HANDLE);
            let has_started = self.system.threads.spawn(code, handle, body, own);
            let count = code.add(number, has_started);
            code.set(context, THREADS, count);
            let wants_more = code.lt(count, threads);
            (Vec::new(), code.and(has_started, wants_more))
        });
    }

    pub fn stop(&self, code: &mut Builder, context: Value) {
        let records = code.get(context, WORKERS);
        Builder::when(code, records, |code| {
            self.when_parent(code, context, |code| self.join_workers(code, context));
            self.allocator.free(code, records);
        });
    }

    fn join_workers(&self, code: &mut Builder, context: Value) {
        let word = code.field(context, POOL_STATE);
        let threads = code.get(context, THREADS);
        let workers = code.sub(threads, 1);
        code.atomic_add(word, QUIT);
        Builder::when(code, workers, |code| self.wake_all(code, context));
        Builder::for_each(code, workers, |code, before| {
            let number = code.add(before, 1);
            let own = record(code, context, number);
            let thread = code.get(own, HANDLE);
            self.system.threads.join(code, thread);
        });
        let gate = code.field(context, GATE);
        self.system.waiting.close(code, gate);
    }

    /// A child of `fork` has no workers, and must not touch the gate, which one of them may have held.
    fn when_parent(&self, code: &mut Builder, context: Value, then: impl FnOnce(&mut Builder)) {
        let parent = code.get(context, PROCESS);
        let process = self.system.threads.process(code);
        let is_parent = code.eq(parent, process);
        Builder::when(code, is_parent, then);
    }

    fn wake_all(&self, code: &mut Builder, context: Value) {
        let gate = code.field(context, GATE);
        let word = code.field(context, POOL_STATE);
        self.system.waiting.wake_all(code, gate, word);
    }

    /// Waits a moment, after this many others.
    fn spin(&self, code: &mut Builder, spins: Value) {
        let phase = code.and(spins, SPINS_PER_YIELD - 1);
        let yields = code.eq(phase, SPINS_PER_YIELD - 1);
        Builder::branch(code, yields, |code, yields| {
            if yields {
                self.system.threads.yield_core(code);
            } else {
                code.call(Callee::Intrinsic(Intrinsic::Pause), &[]);
            }
            Vec::new()
        });
    }

    /// `worker(record)`, the body of each thread. It starts tired, so that it sleeps until the first job.
    fn worker(&self, module: &mut Module) -> FunctionId {
        let mut code = Builder::new(1, 1);
        let [own] = code.parameters();
        let context = code.get(own, CONTEXT);
        let number = code.get(own, NUMBER);
        let word = code.field(context, POOL_STATE);
        let zero = code.int(0);
        let tired = code.int(self.system.spins_before_sleep);
        code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::EnterFloatMode), &[]);
        Builder::repeat(&mut code, &[zero, tired], |code, carried| {
            let last_job = carried[0];
            let spins = carried[1];
            let state = code.atomic_load(word);
            let quits = code.and(state, QUIT);
            Builder::when(code, quits, |code| code.give(0));
            let job = code.and(state, -JOB);
            let is_open = code.and(state, OPEN);
            let is_new = code.ne(job, last_job);
            let can_join = code.and(is_open, is_new);
            let carried = Builder::branch(code, can_join, |code, can_join| {
                if can_join {
                    let has_joined = self.try_to_join(code, context, number, state);
                    vec![code.select(has_joined, job, last_job), zero]
                } else {
                    vec![last_job, self.idle(code, context, state, spins)]
                }
            });
            (carried, code.int(1))
        });
        code.give(0);
        module.add("stub.worker", code.finish())
    }

    /// Works on the open job unless the state has changed meanwhile, and gives whether it did.
    fn try_to_join(&self, code: &mut Builder, context: Value, number: Value, state: Value) -> Value {
        let word = code.field(context, POOL_STATE);
        let joined = code.add(state, JOINED);
        let before = code.effect(Type::Int, Op::CompareSwap(word, state, joined));
        let has_joined = code.eq(before, state);
        Builder::when(code, has_joined, |code| {
            code.call(Callee::Function(self.work), &[context, number]);
            code.atomic_add(word, -JOINED);
        });
        has_joined
    }

    /// Spins once or, after many spins, sleeps until the state changes. Gives the next count of spins.
    fn idle(&self, code: &mut Builder, context: Value, state: Value, spins: Value) -> Value {
        let is_tired = code.le(self.system.spins_before_sleep, spins);
        Builder::branch(code, is_tired, |code, is_tired| {
            if !is_tired {
                self.spin(code, spins);
                return vec![code.add(spins, 1)];
            }
            let gate = code.field(context, GATE);
            let word = code.field(context, POOL_STATE);
            let sleepers = code.field(context, SLEEPERS);
            code.atomic_add(sleepers, 1);
            self.system.waiting.wait(code, gate, word, state);
            code.atomic_add(sleepers, -1);
            vec![code.int(0)]
        })[0]
    }
}
