//! What the stub needs from the system that it runs on: memory, and a way to run a kernel's tasks.

use crate::{
    cores,
    linux::{self, Linux},
    pool::Pool,
    wasm::{self, Wasm},
};
use aotc_ir::loops::{Builder, FunctionId, Module, Value};
use aotc_targets::System;

pub enum Platform {
    Linux(Pool),
    Wasm(Wasm),
}

impl Platform {
    /// `arguments` is the offset in the context of the running kernel's arguments.
    pub fn new(module: &mut Module, settings: &crate::Settings, arguments: i32) -> Self {
        if settings.target.system() == System::Wasm {
            Self::Wasm(Wasm::new(module, arguments))
        } else {
            Self::Linux(Pool::new(module, Linux::new(settings.target.architecture()), arguments))
        }
    }

    /// Memory aligned to a cache line, or null.
    pub fn allocate(&self, code: &mut Builder, bytes: Value) -> Value {
        match self {
            Self::Linux(_) => linux::allocate(code, bytes),
            Self::Wasm(wasm) => wasm.allocate(code, bytes),
        }
    }

    /// The address may be null.
    pub fn free(&self, code: &mut Builder, address: Value) {
        match self {
            Self::Linux(_) => linux::free(code, address),
            Self::Wasm(_) => wasm::free(code, address),
        }
    }

    pub fn clear(&self, code: &mut Builder, address: Value, bytes: Value) {
        match self {
            Self::Linux(_) => linux::clear(code, address, bytes),
            Self::Wasm(_) => wasm::clear(code, address, bytes),
        }
    }

    /// With no bytes to copy, either address may be null.
    pub fn copy(&self, code: &mut Builder, to: Value, from: Value, bytes: Value) {
        match self {
            Self::Linux(_) => linux::copy(code, to, from, bytes),
            Self::Wasm(_) => wasm::copy(code, to, from, bytes),
        }
    }

    pub fn nanoseconds(&self, code: &mut Builder) -> Value {
        match self {
            Self::Linux(_) => linux::nanoseconds(code),
            Self::Wasm(_) => unreachable!("a module imports no clock, so it is never profiled"),
        }
    }

    /// See [`Pool::launch`].
    pub fn launch(&self) -> FunctionId {
        match self {
            Self::Linux(pool) => pool.launch,
            Self::Wasm(wasm) => wasm.launch,
        }
    }

    /// Gives the context up to `threads` threads, or one per usable core if that is not positive.
    pub fn start_threads(&self, code: &mut Builder, module: &mut Module, context: Value, threads: Value) {
        let Self::Linux(pool) = self else { return wasm::start(code, context) };
        let is_given = code.lt(0, threads);
        let threads = Builder::branch(code, is_given, |code, is_given| {
            vec![if is_given { threads } else { cores::usable(code, module) }]
        });
        pool.start(code, context, threads[0]);
    }

    pub fn stop_threads(&self, code: &mut Builder, context: Value) {
        if let Self::Linux(pool) = self {
            pool.stop(code, context);
        }
    }
}
