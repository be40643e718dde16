//! The exported functions.

use crate::{
    buffer,
    context::{CPU_IS_SUPPORTED, ERROR, FAULT, IS_CANCELLED, Layout, OFFERS, OUTPUT_TENSORS, Status, most_launches},
    derived, describe,
    driver::{Driver, Shared},
    entry::Entry,
    error_text, footprint, launch, libm,
    lifetime::Lifetime,
    page_copies::PageCopies,
    page_placement, plan,
    platform::{self, Primitives},
    pool::Pool,
    random,
    settings::Settings,
    state,
    states::State,
    tensors,
    words::{Words, give_unless, string},
};
use aotc_ir::{
    graph::Port,
    loops::{Builder, Callee, Function, FunctionId, Intrinsic, Module, Type, Value},
};
use aotc_targets::ObjectFormat;

/// What was added to a module.
#[derive(Clone)]
pub struct Stub {
    /// The functions of the interface, by their names without the prefix.
    pub(crate) exports: Vec<(String, FunctionId)>,
    /// `() -> is_supported`
    pub(crate) cpu_check: FunctionId,
    /// What is enough for `create_in`, if no size depends on the call.
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) state: Vec<State>,
}

impl Stub {
    /// The inputs that are state.
    pub fn state_ports(&self) -> Vec<Port> {
        self.state.iter().map(|each| each.input.clone()).collect()
    }

    /// A system with no allocator has only `create_in`.
    pub fn has_create(&self) -> bool {
        self.exports.iter().any(|(name, _)| name == "create")
    }
}

/// Adds the exported functions, and all that they need, to the module of the entries' kernels.
///
/// # Errors
///
/// Says why, if the system lacks something that an entry needs.
pub fn add_to(module: &mut Module, entries: &[Entry], settings: &Settings) -> Result<Stub, String> {
    let platform = platform::of(settings.target, module);
    if !platform.has_libm {
        entries.iter().try_for_each(|entry| libm::refuse_calls(&entry.program, module))?;
    }
    if settings.is_profiled && platform.nanoseconds.is_none() {
        return Err("the target has no clock to time its kernels with".into());
    }
    let names = settings.state_names.iter().enumerate();
    let state = names.map(|(number, name)| State::new(number, name, settings.steady_states[number], entries));
    Ok(export(module, entries, state.collect(), &platform, settings))
}

fn export(
    module: &mut Module,
    entries: &[Entry],
    state: Vec<State>,
    platform: &Primitives,
    settings: &Settings,
) -> Stub {
    let cpu = settings.target.cpu.name();
    let layout = Layout::new(entries, &state, settings.is_profiled);
    let pool = Pool::new(module, platform, layout.arguments);
    let grow = buffer::grow(module, platform);
    let shared = Shared {
        entry: &entries[0],
        own: &layout.entries[0],
        entries,
        state: &state,
        layout: &layout,
        platform,
        grow,
        launch: launch::function(module, pool.as_ref(), layout.arguments),
        write_error: module.add("stub.write_error", error_text::function(&layout)),
        page_copies: &PageCopies::new(module, platform, &state),
        place_pages: module.add("stub.place_pages", page_placement::function(platform, grow)),
        fixed_scratch: 0,
        clock: platform.nanoseconds.filter(|_| settings.is_profiled),
    };
    let cpu_check = cpu_check(module, platform);
    let lifetime = Lifetime { platform, layout: &layout, pool: pool.as_ref(), cpu_check };

    let mut runs = Vec::new();
    for (entry, own) in entries.iter().zip(&layout.entries) {
        let fixed_scratch = footprint::fixed_scratch(&entry.program);
        let body = checked_run(module, &Shared { entry, own, fixed_scratch, ..shared }, cpu);
        let run = run(module, body);
        let run = module.add("stub.run_offering", run);
        runs.push((entry.function_name("run"), forward(run, 5)));
        runs.push((entry.function_name("run_offering"), forward(run, 6)));
    }
    let mut functions = vec![
        ("create_in", lifetime.create_in(module)),
        ("cancel", cancel()),
        ("seed", random::seed()),
        ("reset", state::access::reset(module, &shared)),
        ("get_state", state::access::get(module, &shared)),
        ("set_state", state::access::set(module, &shared)),
        ("truncate_state", state::truncate::function(module, &shared)),
        ("select_state", state::select::function(module, &shared)),
        ("error", error(module)),
        ("destroy", lifetime.destroy(module)),
        ("info", text(module, &describe::info(entries, &state, cpu))),
    ];
    if let Some(allocator) = &platform.allocator {
        functions.push(("create", lifetime.create(module, allocator.as_ref())));
    }
    if settings.is_profiled {
        functions.push(("profile", field(layout.profile)));
        functions.push(("profile_count", number(most_launches(entries))));
    }
    let mut exports = Vec::new();
    for (name, function) in functions.into_iter().map(|(name, function)| (name.to_owned(), function)).chain(runs) {
        exports.push((name.clone(), FunctionId(module.functions.len() as u32)));
        // A WebAssembly module has a namespace of its own.
        let has_namespace = settings.target.object_format() == ObjectFormat::Wasm;
        module.export(if has_namespace { name } else { format!("{}_{name}", settings.prefix) }, function);
    }
    Stub { exports, cpu_check, memory_bytes: footprint::memory_bytes(entries, &layout), state }
}

fn cpu_check(module: &mut Module, platform: &Primitives) -> FunctionId {
    let mut code = Builder::new(0, 1);
    let is_supported = (platform.cpu_check)(&mut code, module);
    code.give(is_supported);
    module.add("stub.cpu_check", code.finish())
}

/// All of `model_run` that happens in the kernels' floating-point mode.
fn checked_run(module: &mut Module, shared: &Shared, cpu: &str) -> FunctionId {
    let mut driver = Driver::new(module, shared, 5);
    let [context, inputs, input_count, outputs, output_count] = driver.code.parameters();
    let is_supported = driver.code.get(context, CPU_IS_SUPPORTED);
    let too_old = format!("this library needs a CPU of the level {cpu}; compile it again with another --cpu");
    driver.fail_unless(is_supported, Status::UnsupportedCpu, &too_old);
    tensors::check_array(&mut driver, "input", shared.entry.program.inputs.len(), inputs, input_count);
    tensors::check_array(&mut driver, "output", shared.entry.program.outputs.len(), outputs, output_count);
    let mut origins = tensors::accept_inputs(&mut driver, inputs);
    state::call::accept(&mut driver, &mut origins);
    random::accept(&mut driver);
    driver.code.set(context, OUTPUT_TENSORS, outputs);
    derived::make_once(&mut driver);
    plan::run(&mut driver);
    state::call::advance(&mut driver);
    random::advance(&mut driver);
    driver.finish("stub.run")
}

fn run(module: &mut Module, body: FunctionId) -> Function {
    let mut code = Builder::new(6, 1);
    let [arguments @ .., offers] = code.parameters::<6>();
    let context = arguments[0];
    give_unless(&mut code, context, Status::BadArgument as i64);
    let no_error = string(&mut code, module, "");
    code.set(context, ERROR, no_error);
    code.set(context, OFFERS, offers);
    code.set(context, FAULT, 0);
    code.set(context, IS_CANCELLED, 0);
    let mode = code.call_for(Type::Int, Callee::Intrinsic(Intrinsic::EnterFloatMode), &[]);
    let status = code.call_for(Type::Int, Callee::Function(body), &arguments);
    code.call(Callee::Intrinsic(Intrinsic::RestoreFloatMode), &[mode]);

    code.give(status);
    code.finish()
}

/// Calls `run` with this many parameters. Without the sixth, there are no offers.
fn forward(run: FunctionId, parameters: u32) -> Function {
    let mut code = Builder::new(parameters, 1);
    let mut arguments = Vec::from_iter((0..parameters).map(Value));
    arguments.resize(6, code.int(0));
    let status = code.call_for(Type::Int, Callee::Function(run), &arguments);
    code.give(status);
    code.finish()
}

/// A store of an aligned word is atomic, and nothing else has to be seen with it.
fn cancel() -> Function {
    let mut code = Builder::new(1, 1);
    let [context] = code.parameters();
    Builder::when(&mut code, context, |code| code.set(context, IS_CANCELLED, 1));
    code.finish()
}

fn error(module: &mut Module) -> Function {
    let mut code = Builder::new(1, 1);
    let [context] = code.parameters();
    let no_context = string(&mut code, module, "the context is NULL");
    give_unless(&mut code, context, no_context);
    let message = code.get(context, ERROR);
    code.give(message);
    code.finish()
}

fn text(module: &mut Module, text: &str) -> Function {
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
