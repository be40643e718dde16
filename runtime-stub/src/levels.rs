//! One library for several CPU levels.
//!
//! Each level is a whole model with its own stub. In front of them stands a context that holds the functions
//! of the best level that this CPU has, and that level's own context. `create` chooses, once.

use crate::{
    Prefix,
    context::{Status, Words, string},
};
use aotc_ir::loops::{Builder, Callee, Function, FunctionId, Intrinsic, Module, Op, Type, Value};

/// The words of the front context.
const CREATE: i32 = 0;
const RUN: i32 = 8;
const ERROR: i32 = 16;
const DESTROY: i32 = 24;
const INFO: i32 = 32;
const INNER: i32 = 40;
const BYTES: i64 = 48;

/// Gives the module that exports the interface. `levels` have their stubs, and come lowest first.
///
/// Each of them is left with one export, named after its CPU, which the result imports.
pub fn front(levels: &mut [(&'static str, &mut Module)], prefix: &Prefix) -> Module {
    for (cpu, module) in levels.iter_mut() {
        let offer = offer(module, prefix);
        module.export((*cpu).into(), offer);
    }
    let cpus = Vec::from_iter(levels.iter().map(|&(cpu, _)| cpu));
    let mut module = Module::default();
    let functions = [
        ("create", create(&cpus)),
        ("run", forward(5, RUN, |code| code.int(Status::BadArgument as i64))),
        ("error", forward(1, ERROR, |code| string(code, &mut module, "the context is NULL"))),
        ("destroy", destroy()),
        ("info", info(cpus[0])),
    ];
    for (name, function) in functions {
        module.export(format!("{prefix}_{name}"), function);
    }
    module
}

/// `fn(front) -> is_supported`, which puts the level's functions into `front`. They are no longer exported.
fn offer(module: &mut Module, prefix: &Prefix) -> Function {
    let mut code = Builder::new(1, 1);
    let [front] = code.parameters();
    for (name, word) in [("create", CREATE), ("run", RUN), ("error", ERROR), ("destroy", DESTROY), ("info", INFO)] {
        let position = module.functions.iter().position(|each| each.name == format!("{prefix}_{name}"));
        let position = position.expect("the level has its stub");
        module.functions[position].is_exported = false;
        let address = code.pure(Type::Int, Op::Function(FunctionId(position as u32)));
        code.set(front, word, address);
    }
    let is_supported = code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::CpuIsSupported), &[]);
    code.give(is_supported);
    code.finish()
}

fn call(code: &mut Builder, front: Value, word: i32, arguments: &[Value]) -> Value {
    let function = code.get(front, word);
    code.call_for(Type::Int, Callee::Pointer(function), arguments)
}

/// If the CPU has no level, the lowest is left, and its `run` says so.
fn create(cpus: &[&'static str]) -> Function {
    let mut code = Builder::new(1, 1);
    let [threads] = code.parameters();
    let bytes = code.int(BYTES);
    let front = code.call_for(Type::Int, Callee::Import("malloc"), &[bytes]);
    let failed = code.not(front);
    Builder::when(&mut code, failed, |code| code.give(0));
    cpus.iter().rev().fold(code.int(0), |is_chosen, &cpu| {
        Builder::branch(&mut code, is_chosen, |code, skips| {
            vec![if skips { is_chosen } else { code.call_for(Type::Int, Callee::Import(cpu), &[front]) }]
        })[0]
    });
    let inner = call(&mut code, front, CREATE, &[threads]);
    code.set(front, INNER, inner);
    Builder::when(&mut code, inner, |code| code.give(front));
    code.call_for(Type::Int, Callee::Import("free"), &[front]);
    code.give(0);
    code.finish()
}

/// Passes a call on to the chosen level, or gives `if_null` when there is no context.
fn forward(parameters: u32, word: i32, if_null: impl FnOnce(&mut Builder) -> Value) -> Function {
    let mut code = Builder::new(parameters, 1);
    let mut arguments = Vec::from_iter((0..parameters).map(Value));
    let front = arguments[0];
    let is_null = code.not(front);
    let if_null = if_null(&mut code);
    Builder::when(&mut code, is_null, |code| code.give(if_null));
    arguments[0] = code.get(front, INNER);
    let result = call(&mut code, front, word, &arguments);
    code.give(result);
    code.finish()
}

fn destroy() -> Function {
    let mut code = Builder::new(1, 1);
    let [front] = code.parameters();
    Builder::when(&mut code, front, |code| {
        let function = code.get(front, DESTROY);
        let inner = code.get(front, INNER);
        code.call(Callee::Pointer(function), &[inner]);
        code.call_for(Type::Int, Callee::Import("free"), &[front]);
    });
    code.finish()
}

/// The lowest level's, which names the CPU that the library needs.
fn info(lowest: &'static str) -> Function {
    let mut code = Builder::new(0, 1);
    let front = code.frame(BYTES as usize);
    code.call_for(Type::Int, Callee::Import(lowest), &[front]);
    let text = call(&mut code, front, INFO, &[]);
    code.give(text);
    code.finish()
}
