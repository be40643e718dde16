//! What Linux, Android and Apple's systems share. Only the values of some constants differ.

use super::primitives::Threads;
use crate::words::{Words, call, call_for_int};
use aotc_ir::loops::{Builder, Value};

/// glibc's `sigset_t` is the largest.
const SIGSET_BYTES: usize = 128;

/// Memory or null.
pub fn allocate_aligned(code: &mut Builder, alignment: Value, bytes: Value) -> Value {
    let result = code.frame(8);
    let error = call_for_int(code, "posix_memalign", &[result, alignment, bytes]);
    let address = code.get(result, 0);
    code.select(error, 0, address)
}

pub fn nanoseconds(code: &mut Builder, clock: i64) -> Value {
    let clock = code.int(clock);
    let time = code.frame(16);
    call(code, "clock_gettime", &[clock, time]);
    let seconds = code.get(time, 0);
    let fraction = code.get(time, 8);
    let whole = code.mul(seconds, 1_000_000_000);
    code.add(whole, fraction)
}

/// Threads that start with every signal blocked.
pub struct Pthreads {
    pub sig_setmask: i64,
}

impl Threads for Pthreads {
    fn spawn(&self, code: &mut Builder, handle: Value, function: Value, argument: Value) -> Value {
        let all = code.frame(SIGSET_BYTES);
        let before = code.frame(SIGSET_BYTES);
        let how = code.int(self.sig_setmask);
        let null = code.int(0);
        call(code, "sigfillset", &[all]);
        call(code, "pthread_sigmask", &[how, all, before]);
        let error = call_for_int(code, "pthread_create", &[handle, null, function, argument]);
        call(code, "pthread_sigmask", &[how, before, null]);
        code.not(error)
    }

    fn join(&self, code: &mut Builder, thread: Value) {
        let null = code.int(0);
        call(code, "pthread_join", &[thread, null]);
    }

    fn yield_core(&self, code: &mut Builder) {
        call(code, "sched_yield", &[]);
    }

    fn process(&self, code: &mut Builder) -> Value {
        call_for_int(code, "getpid", &[])
    }
}
