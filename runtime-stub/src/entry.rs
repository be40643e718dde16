//! The exported functions.

use crate::{
    Settings, buffer,
    context::{BUFFER_BYTES, CPU_IS_SUPPORTED, ERROR, Layout, OUTPUT_TENSORS, SCRATCH, Status, Words, string},
    describe,
    driver::{Driver, Shared},
    platform::Platform,
};
use aotc_ir::{
    loops::{Builder, Callee, Function, FunctionId, Intrinsic, Module, Type},
    program::Program,
};
use aotc_targets::ObjectFormat;

pub fn export(module: &mut Module, program: &Program, settings: &Settings) {
    let layout = Layout::new(program, settings.is_profiled);
    let platform = Platform::new(module, settings, layout.arguments);
    let shared = Shared {
        program,
        layout: &layout,
        grow: buffer::grow(module, &platform),
        platform: &platform,
        is_profiled: settings.is_profiled,
    };
    let body = checked_run(module, &shared, settings.target.cpu.name());
    let mut functions = vec![
        ("create", create(module, &layout, &platform)),
        ("run", run(module, body)),
        ("error", error(module)),
        ("destroy", destroy(&layout, &platform)),
        ("info", constant(module, &describe::info(program, settings.target.cpu.name()))),
    ];
    functions.extend(settings.is_profiled.then(|| ("profile", field(layout.profile))));
    functions.extend(settings.is_profiled.then(|| ("profile_count", number(program.launches().len()))));
    for (name, function) in functions {
        // A WebAssembly module has a namespace of its own.
        let has_namespace = settings.target.object_format() == ObjectFormat::Wasm;
        module.export(if has_namespace { name.into() } else { format!("{}_{name}", settings.prefix) }, function);
    }
}

fn create(module: &mut Module, layout: &Layout, platform: &Platform) -> Function {
    let mut code = Builder::new(1, 1);
    let [threads] = code.parameters();
    let bytes = code.int(i64::from(layout.bytes));
    let context = platform.allocate(&mut code, bytes);
    let failed = code.not(context);
    Builder::when(&mut code, failed, |code| code.give(0));
    platform.clear(&mut code, context, bytes);
    let no_error = string(&mut code, module, "");
    let is_supported = code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::CpuIsSupported), &[]);
    code.set(context, ERROR, no_error);
    code.set(context, CPU_IS_SUPPORTED, is_supported);
    // An `int32_t` fills only half of its register.
    let threads = code.shl(threads, 32);
    let threads = code.shr(threads, 32);
    platform.start_threads(&mut code, module, context, threads);
    code.give(context);
    code.finish()
}

/// All of `model_run` that happens in the kernels' floating-point mode.
fn checked_run(module: &mut Module, shared: &Shared, cpu: &str) -> FunctionId {
    let mut driver = Driver::new(module, shared, 5);
    let [context, inputs, input_count, outputs, output_count] = driver.code.parameters();
    let is_supported = driver.code.get(context, CPU_IS_SUPPORTED);
    driver.fail_unless(
        is_supported,
        Status::UnsupportedCpu,
        &format!("this library needs a CPU of the level {cpu}; compile it again with another --cpu"),
    );
    driver.check_array("input", &shared.program.inputs, inputs, input_count);
    driver.check_array("output", &shared.program.outputs, outputs, output_count);
    driver.accept_inputs(inputs);
    driver.code.set(context, OUTPUT_TENSORS, outputs);
    driver.run(&shared.program.plan);
    driver.finish("stub.run")
}

fn run(module: &mut Module, body: FunctionId) -> Function {
    let mut code = Builder::new(5, 1);
    let arguments: [_; 5] = code.parameters();
    let is_null = code.not(arguments[0]);
    let no_error = string(&mut code, module, "");
    Builder::when(&mut code, is_null, |code| code.give(Status::BadArgument as i64));
    code.set(arguments[0], ERROR, no_error);
    let mode = code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::EnterFloatMode), &[]);
    let status = code.call_for(Type::Int, Callee::Function(body), &arguments);
    code.call(Callee::Intrinsic(Intrinsic::RestoreFloatMode), &[mode]);
    code.give(status);
    code.finish()
}

fn error(module: &mut Module) -> Function {
    let mut code = Builder::new(1, 1);
    let [context] = code.parameters();
    let message = Builder::branch(&mut code, context, |code, exists| {
        vec![if exists { code.get(context, ERROR) } else { string(code, module, "the context is NULL") }]
    });
    code.give(message[0]);
    code.finish()
}

fn destroy(layout: &Layout, platform: &Platform) -> Function {
    let mut code = Builder::new(1, 1);
    let [context] = code.parameters();
    Builder::when(&mut code, context, |code| {
        platform.stop_threads(code, context);
        let count = code.int(i64::from(layout.buffer_count));
        Builder::for_each(code, count, |code, number| {
            let offset = code.mul(number, i64::from(BUFFER_BYTES));
            let buffer = code.add(context, offset);
            let memory = code.get(buffer, SCRATCH);
            platform.free(code, memory);
        });
        platform.free(code, context);
    });
    code.finish()
}

fn constant(module: &mut Module, text: &str) -> Function {
    let mut code = Builder::new(0, 1);
    let text = string(&mut code, module, text);
    code.give(text);
    code.finish()
}

fn number(value: usize) -> Function {
    let mut code = Builder::new(0, 1);
    code.give(value as i64);
    code.finish()
}

fn field(offset: i32) -> Function {
    let mut code = Builder::new(1, 1);
    let [context] = code.parameters();
    let address = code.field(context, offset);
    code.give(address);
    code.finish()
}
