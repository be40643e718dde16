//! What `model_run` does with the state: before the plan, where that places its outputs, and after it.

use super::record::{Record, records};
use crate::{
    context::Status,
    driver::Driver,
    tensors::{self, Origins},
    words::Words,
};
use aotc_ir::{
    Var,
    graph::Port,
    loops::{Builder, Value},
    lower::Integers,
    program::{Action, Program},
};

/// What a state that has not started has along this axis: the size that its name has in this call, or else 0.
fn first_extent(driver: &mut Driver, input: &Port, axis: usize, origins: &Origins) -> Value {
    let entry = driver.shared.entry;
    let extent = input.shape[axis];
    let Some(var) = extent.as_var() else { return driver.integer(extent) };
    let itself = origins.keys().find(|&&known| known == var);
    match itself.copied().or(namesake(&entry.program, var)) {
        Some(known) => driver.variable(known),
        None if refuses_zero(&entry.program, var) => {
            let output = entry.state_outputs.iter().find(|output| output.state == input.state);
            let later = output.and_then(|output| output.shape[axis].constant());
            driver.code.int(later.unwrap_or(0))
        }
        None => driver.code.int(0),
    }
}

/// The size of this name among the caller's inputs.
fn namesake(program: &Program, var: Var) -> Option<Var> {
    let mut given = program.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var());
    given.find(|known| known.to_string() == var.to_string())
}

/// Some exporters name an axis that has only one size, such as a head's. That size is then the output's.
fn refuses_zero(program: &Program, var: Var) -> bool {
    program.plan.iter().any(|action| match action {
        Action::Check(check) => check.holds.vars().iter().eq([var]) && check.holds.evaluate(&|_| 0) == 0,
        _ => false,
    })
}

/// Makes each state that the entry reads an input of the plan. `origins` has the symbols of the caller's inputs.
pub fn accept(driver: &mut Driver, origins: &mut Origins) {
    for record in records(driver) {
        let Some((input, port)) = driver.shared.entry.reader(record.number) else { continue };
        let extents = Vec::from_iter((0..port.shape.len()).map(|axis| first_extent(driver, port, axis, origins)));
        record.shape_unless_started(driver, &extents);
        let shape = driver.code.field(driver.context, record.shape);
        let name = format!("{}, which only a call or a reset changes,", record.name());
        tensors::accept_shape(driver, shape, port, &name, origins);
        let bytes = driver.sizes(|driver| tensors::bytes_of(driver, port));
        let data = record.data(driver, bytes);
        driver.code.set(driver.context, driver.shared.layout.input(input), data);
        driver.code.set(driver.context, record.has_next, 0);
    }
}

/// Has the plan write each state's output to its next buffer.
pub fn place_outputs(driver: &mut Driver) {
    let entry = driver.shared.entry;
    // An entry that reads pages also extends them itself.
    for record in records(driver).iter().filter(|record| !record.is_paged() || entry.reader(record.number).is_none()) {
        let Some((output, port)) = entry.writer(record.number) else { continue };
        let bytes = driver.sizes(|driver| tensors::bytes_of(driver, port));
        let shape = driver.code.field(driver.context, record.next_shape);
        let rank = tensors::write_shape(driver, port, shape);
        let has_next = check_next(driver, record, rank, bytes);
        let data = record.reserve_next(driver, bytes);
        driver.code.set(driver.context, driver.shared.layout.output(output), data);
        driver.code.set(driver.context, record.has_next, has_next);
    }
}

/// Gives whether the output, which has the next shape, becomes the state.
///
/// An empty one that could not be the next input only marks that the state stays, as Whisper's batch of 0 does.
/// Any other that lacks the input's rank or a fixed size of it fails this call, rather than every later one.
pub(super) fn check_next(driver: &mut Driver, record: &Record, rank: Value, bytes: Value) -> Value {
    let input = &record.state.input;
    let mut breaks_type = driver.code.ne(rank, input.shape.len() as i64);
    let mut contradicts_call = driver.code.int(0);
    for (axis, &extent) in (0..).zip(&input.shape) {
        let found = driver.code.get(driver.context, record.next_shape + 8 * axis);
        if let Some(size) = extent.constant() {
            let differs = driver.code.ne(found, size);
            breaks_type = driver.code.or(breaks_type, differs);
        } else if let Some(given) = extent.as_var().and_then(|var| namesake(&driver.shared.entry.program, var)) {
            let size = driver.variable(given);
            let differs = driver.code.ne(found, size);
            contradicts_call = driver.code.or(contradicts_call, differs);
        }
    }
    let (_, output) = driver.shared.entry.writer(record.number).expect("the entry writes the state");
    let output = &output.name;
    let message = format!("the output {output:?} does not fit {}, which is {}", record.name(), tensors::type_of(input));
    let fails = driver.code.select(bytes, breaks_type, 0);
    driver.fail_if(fails, Status::BadValue, &message);
    let is_unfit = driver.code.or(breaks_type, contradicts_call);
    let is_marker = driver.code.select(bytes, 0, is_unfit);
    driver.code.not(is_marker)
}

/// After a plan that succeeded. No state changes until all have room.
pub fn advance(driver: &mut Driver) {
    let context = driver.context;
    let entry = driver.shared.entry;
    let (read, others): (Vec<_>, Vec<_>) =
        records(driver).into_iter().partition(|it| entry.reader(it.number).is_some());
    let replaced = Vec::from_iter(others.iter().filter(|record| entry.writer(record.number).is_some()));
    for record in replaced.iter().filter(|record| record.is_paged()) {
        with_next(driver, record, |driver| record.place_next(driver));
    }
    for record in &replaced {
        with_next(driver, record, |driver| {
            record.fill_next(driver);
            record.advance(&mut driver.code, context);
            driver.code.set(context, record.is_started, 1);
        });
    }
    for record in &read {
        with_next(driver, record, |driver| record.advance(&mut driver.code, context));
        driver.code.set(context, record.is_started, 1);
    }
}

fn with_next(driver: &mut Driver, record: &Record, then: impl FnOnce(&mut Driver)) {
    let has_next = driver.code.get(driver.context, record.has_next);
    Builder::when(driver, has_next, then);
}
