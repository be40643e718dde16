//! Everything that the stub asks of Linux and its C library.
//!
//! Sleeping uses futexes, because an unversioned `pthread_cond_*` binds to an obsolete one in glibc.

use crate::context::Words;
use aotc_ir::loops::{Builder, Callee, Int, Op, Type, Value};
use aotc_targets::Architecture;

const HUGE_PAGE: i64 = 2 << 20;
const MADV_HUGEPAGE: i64 = 14;
const FUTEX_WAIT_PRIVATE: i64 = 128;
const FUTEX_WAKE_PRIVATE: i64 = 129;
const SIG_SETMASK: i64 = 2;
const CLOCK_MONOTONIC: i64 = 1;
const SIGSET_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Linux {
    /// The number of the system call, which is all that differs between the architectures.
    futex: i64,
}

pub fn call(code: &mut Builder, name: &'static str, arguments: &[Value]) -> Value {
    code.call_for(Type::Int, Callee::Import(name), arguments)
}

/// Calls a function that returns an `int`, whose register has anything in its upper half.
pub fn call_for_int(code: &mut Builder, name: &'static str, arguments: &[Value]) -> Value {
    let result = call(code, name, arguments);
    code.and(result, 0xffff_ffff)
}

/// Memory aligned to a cache line, or null. A large piece is put on huge pages where the system allows.
pub fn allocate(code: &mut Builder, bytes: Value) -> Value {
    let result = code.frame(8);
    let is_large = code.le(HUGE_PAGE, bytes);
    let alignment = code.select(is_large, HUGE_PAGE, 64);
    let error = call_for_int(code, "posix_memalign", &[result, alignment, bytes]);
    let address = code.get(result, 0);
    let address = code.select(error, 0, address);
    let advises = code.select(is_large, address, 0);
    Builder::when(code, advises, |code| {
        let whole_pages = code.and(bytes, -HUGE_PAGE);
        let advice = code.int(MADV_HUGEPAGE);
        call(code, "madvise", &[address, whole_pages, advice]);
    });
    address
}

pub fn free(code: &mut Builder, address: Value) {
    call(code, "free", &[address]);
}

pub fn clear(code: &mut Builder, address: Value, bytes: Value) {
    let zero = code.int(0);
    call(code, "memset", &[address, zero, bytes]);
}

/// With no bytes to copy, either address may be null.
pub fn copy(code: &mut Builder, to: Value, from: Value, bytes: Value) {
    Builder::when(code, bytes, |code| _ = call(code, "memmove", &[to, from, bytes]));
}

pub fn process_id(code: &mut Builder) -> Value {
    call_for_int(code, "getpid", &[])
}

pub fn yield_core(code: &mut Builder) {
    call(code, "sched_yield", &[]);
}

pub fn nanoseconds(code: &mut Builder) -> Value {
    let clock = code.int(CLOCK_MONOTONIC);
    let time = code.frame(16);
    call(code, "clock_gettime", &[clock, time]);
    let seconds = code.get(time, 0);
    let fraction = code.get(time, 8);
    let whole = code.mul(seconds, 1_000_000_000);
    code.add(whole, fraction)
}

/// Starts `function(argument)` with every signal blocked, and gives whether that worked.
pub fn spawn(code: &mut Builder, handle: Value, function: Value, argument: Value) -> Value {
    let all = code.frame(SIGSET_BYTES);
    let before = code.frame(SIGSET_BYTES);
    let how = code.int(SIG_SETMASK);
    let null = code.int(0);
    call(code, "sigfillset", &[all]);
    call(code, "pthread_sigmask", &[how, all, before]);
    let error = call_for_int(code, "pthread_create", &[handle, null, function, argument]);
    call(code, "pthread_sigmask", &[how, before, null]);
    code.not(error)
}

pub fn join(code: &mut Builder, thread: Value) {
    let null = code.int(0);
    call(code, "pthread_join", &[thread, null]);
}

impl Linux {
    pub fn new(architecture: Architecture) -> Self {
        Self { futex: if architecture == Architecture::X86_64 { 202 } else { 98 } }
    }

    fn futex(self, code: &mut Builder, word: Value, operation: i64, value: impl Int) {
        let arguments = [code.int(self.futex), word, code.int(operation), code.int(value), code.int(0)];
        call(code, "syscall", &arguments);
    }

    /// Sleeps unless the low half of the word differs from that of `seen`. It may wake for no reason.
    pub fn wait(self, code: &mut Builder, word: Value, seen: Value) {
        let low = code.and(seen, 0xffff_ffff);
        self.futex(code, word, FUTEX_WAIT_PRIVATE, low);
    }

    pub fn wake_all(self, code: &mut Builder, word: Value) {
        self.futex(code, word, FUTEX_WAKE_PRIVATE, i64::from(i32::MAX));
    }
}

pub fn atomic_load(code: &mut Builder, word: Value) -> Value {
    code.effect(Type::Int, Op::AtomicLoad(word))
}

pub fn atomic_add(code: &mut Builder, word: Value, amount: impl Int) -> Value {
    let amount = code.int(amount);
    code.effect(Type::Int, Op::AtomicAdd(word, amount))
}
