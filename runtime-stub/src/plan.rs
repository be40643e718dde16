//! The plan as code: checks, arena offsets, launches and control flow.
//!
//! All that it remembers is in the context, so the plan is cut into functions `(context) -> status` of a
//! few dozen actions, which keeps compile time linear.

use crate::{
    context::{FAULT, SCRATCH, Status, THREADS},
    driver::Driver,
    error_text::ErrorText,
    explain::Explainer,
    state, tensors,
    words::Words,
};
use aotc_ir::{
    DType, Dim, Var,
    graph::Check,
    loops::{Builder, Callee, Op, Type, Value},
    lower::Integers,
    program::{ALIGNMENT, Action, Argument, Copy, Launch, Place, Size},
};
use std::collections::BTreeSet;

pub const ACTIONS_PER_FUNCTION: usize = 32;
/// A kernel with fewer operations and bytes than this is over before another thread could help.
pub const LEAST_SHARED_WORK: i64 = 150_000;
/// Too much to allocate, yet far from overflowing however many slots follow.
const IMPOSSIBLE_BYTES: i64 = 1 << 60;

/// What comes earlier in the plan.
#[derive(Default)]
struct Earlier {
    launches: usize,
    /// The symbols that actions have given values.
    symbols: BTreeSet<Var>,
}

/// Runs the whole plan.
pub fn run(driver: &mut Driver) {
    let plan = &driver.shared.entry.program.plan;
    run_actions(driver, plan, &mut Earlier::default());
}

fn run_actions(driver: &mut Driver, actions: &[Action], earlier: &mut Earlier) {
    for chunk in actions.chunks(ACTIONS_PER_FUNCTION) {
        let mut part = Driver::new(driver.module, driver.shared, 1);
        for action in chunk {
            run_action(&mut part, action, earlier);
        }
        let function = part.finish("stub.plan");
        driver.call(function);
    }
}

fn run_action(driver: &mut Driver, action: &Action, earlier: &mut Earlier) {
    match action {
        Action::Check(each) => check(driver, each, &earlier.symbols),
        Action::Reserve { chunk, slots } => reserve(driver, *chunk, slots),
        Action::PlaceOutputs => {
            tensors::place_outputs(driver);
            state::call::place_outputs(driver);
        }
        Action::Launch(each) => {
            launch(driver, each, Some(earlier.launches));
            earlier.launches += 1;
        }
        Action::Bind(var, place) => {
            let address = address(driver, *place);
            let value = driver.code.get(address, 0);
            driver.set_symbol(*var, value);
            earlier.symbols.insert(*var);
        }
        Action::Assign(copies, sizes) => {
            assign(driver, copies, sizes);
            earlier.symbols.extend(sizes.iter().map(|&(var, _)| var));
        }
        Action::Extend(new) => {
            let rows = address(driver, new.rows);
            state::extend::extend(driver, new, rows);
        }
        Action::If(place, [then, otherwise]) => {
            let holds = flag(driver, *place);
            Builder::branch(driver, holds, |driver, holds| {
                run_actions(driver, if holds { then } else { otherwise }, earlier);
                Vec::new()
            });
        }
        Action::While(place, body) => {
            let enters = flag(driver, *place);
            Builder::when(driver, enters, |driver| {
                Builder::repeat(driver, &[], |driver, _| {
                    driver.fail_if_cancelled();
                    run_actions(driver, body, earlier);
                    (Vec::new(), flag(driver, *place))
                });
            });
        }
    }
}

fn address(driver: &mut Driver, place: Place) -> Value {
    let layout = driver.shared.layout;
    let offset = match place {
        Place::Input(number) => layout.input(number),
        Place::Output(number) => layout.output(number),
        Place::Slot(number) => layout.slot(number),
        Place::Cell(number) => layout.cell(number),
        Place::Derived(offset) => {
            let derived = driver.code.get(driver.context, driver.shared.own.derived);
            return driver.code.add(derived, offset as i64);
        }
        Place::Weight(offset) => {
            let weights = driver.code.pure(Type::Int, Op::Weights);
            return driver.code.add(weights, offset as i64);
        }
    };
    driver.code.get(driver.context, offset)
}

fn flag(driver: &mut Driver, place: Place) -> Value {
    let address = address(driver, place);
    driver.code.load(DType::U8, address, 0)
}

fn check(driver: &mut Driver, check: &Check, bound: &BTreeSet<Var>) {
    let (status, text) = Explainer::of(driver.shared.entry).failed(check, bound);
    let holds = driver.sizes(|driver| driver.integer(check.holds));
    let fails = driver.code.not(holds);
    driver.fail_with(fails, status, &text);
}

fn slot_bytes(driver: &mut Driver, sizes: &[Size]) -> Value {
    let mut largest = driver.code.int(0);
    for size in sizes {
        let bytes = driver.product(size);
        largest = driver.code.max(largest, bytes);
    }
    driver.code.align(largest, ALIGNMENT as i64)
}

fn reserve(driver: &mut Driver, chunk: usize, slots: &[(usize, Vec<Size>)]) {
    let layout = driver.shared.layout;
    let mut offsets = Vec::new();
    let mut end = driver.code.int(0);
    driver.sizes(|driver| {
        for (_, sizes) in slots {
            offsets.push(end);
            let bytes = slot_bytes(driver, sizes);
            let sum = driver.code.add(end, bytes);
            end = driver.code.min(sum, IMPOSSIBLE_BYTES);
        }
    });
    let buffer = driver.code.field(driver.context, layout.chunk(chunk));
    let start = driver.grow(buffer, end, 0);
    for (&(slot, _), offset) in slots.iter().zip(offsets) {
        let address = driver.code.add(start, offset);
        driver.code.set(driver.context, layout.slot(slot), address);
    }
}

fn assign(driver: &mut Driver, copies: &[Copy], sizes: &[(Var, Dim)]) {
    let values: Vec<Value> = sizes.iter().map(|&(_, size)| driver.integer(size)).collect();
    for each in copies {
        copy(driver, each);
    }
    for (&(var, _), value) in sizes.iter().zip(values) {
        driver.set_symbol(var, value);
    }
}

fn copy(driver: &mut Driver, copy: &Copy) {
    let bytes = driver.integer(copy.bytes);
    let offset = driver.integer(copy.offset);
    let cell = driver.code.field(driver.context, driver.shared.layout.cell(copy.cell));
    let end = driver.code.add(offset, bytes);
    let start = driver.grow(cell, end, offset);
    let from = address(driver, copy.from);
    let to = driver.code.add(start, offset);
    driver.shared.platform.copy(&mut driver.code, to, from, bytes);
}

/// Makes room for every thread's scratch, and gives the bytes of each.
fn reserve_scratch(driver: &mut Driver, launch: &Launch) -> Value {
    if launch.scratch.is(0) {
        return driver.code.int(0);
    }
    let [own, ample] = driver.sizes(|driver| [launch.scratch, launch.ample_scratch].map(|bytes| driver.integer(bytes)));
    let ample = driver.code.max(own, ample);
    let reserved = driver.code.max(ample, driver.shared.fixed_scratch);
    let threads = driver.code.get(driver.context, THREADS);
    let all = driver.code.mul(reserved, threads);
    let buffer = driver.code.field(driver.context, SCRATCH);
    driver.grow(buffer, all, 0);
    own
}

/// `number` is its position among the plan's launches, if it is one of them.
pub fn launch(driver: &mut Driver, launch: &Launch, number: Option<usize>) {
    let context = driver.context;
    let scratch = reserve_scratch(driver, launch);
    for (position, argument) in (0..).zip(&launch.arguments) {
        let value = match *argument {
            Argument::Address(place) => address(driver, place),
            Argument::Integer(dim) => driver.integer(dim),
            Argument::Fault => driver.code.field(context, FAULT),
        };
        driver.code.set(context, driver.shared.layout.arguments + 8 * position, value);
    }
    let function = driver.code.pure(Type::Int, Op::Function(launch.function));
    let tasks = driver.integer(launch.tasks);
    let work = if launch.tasks.is(1) { 0.into() } else { launch.summary.operations + launch.summary.bytes };
    let work = driver.integer(work);
    let is_large = driver.code.le(LEAST_SHARED_WORK, work);
    timed(driver, number, |driver| {
        driver.code.call(Callee::Function(driver.shared.launch), &[context, function, tasks, scratch, is_large]);
    });
    // Tasks may have been skipped, so nothing may read what they were to write.
    driver.fail_if_cancelled();
    if launch.arguments.iter().any(|argument| matches!(argument, Argument::Fault)) {
        let message = driver.code.get(context, FAULT);
        let text = Explainer::of(driver.shared.entry).with_all_sizes(ErrorText::after(message));
        driver.fail_with(message, Status::BadValue, &text);
    }
}

/// Adds the time that `launch` takes to the counter of this number, if there are counters.
fn timed(driver: &mut Driver, number: Option<usize>, launch: impl FnOnce(&mut Driver)) {
    let Some((nanoseconds, number)) = driver.shared.clock.zip(number) else { return launch(driver) };
    let start = nanoseconds(&mut driver.code);
    launch(driver);
    let end = nanoseconds(&mut driver.code);
    let counter = driver.shared.layout.profile + 8 * number as i32;
    let spent = driver.code.sub(end, start);
    let before = driver.code.get(driver.context, counter);
    let total = driver.code.add(before, spent);
    driver.code.set(driver.context, counter, total);
}
