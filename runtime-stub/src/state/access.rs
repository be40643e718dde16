//! `model_reset`, `model_get_state` and `model_set_state`.

use super::record::{Record, records};
use crate::{
    context::{ERROR, Status},
    driver::{Driver, Shared},
    tensors::{self, Origins},
    words::{Words, give_unless, string},
};
use aotc_ir::loops::{Builder, Function, Module, Value};

pub fn reset(module: &mut Module, shared: &Shared) -> Function {
    let mut driver = Driver::new(module, shared, 1);
    let context = driver.context;
    let records = records(&driver);
    Builder::when(&mut driver.code, context, |code| {
        for record in &records {
            code.set(context, record.is_started, 0);
        }
    });
    driver.code.finish()
}

/// Starts a function that gives a status.
pub(super) fn enter(driver: &mut Driver) {
    give_unless(&mut driver.code, driver.context, Status::BadArgument as i64);
    let no_error = string(&mut driver.code, driver.module, "");
    driver.code.set(driver.context, ERROR, no_error);
}

/// Ends a function that this model's state never allows.
pub(super) fn refuse(mut driver: Driver, cause: &str) -> Function {
    let message = string(&mut driver.code, driver.module, cause);
    driver.code.set(driver.context, ERROR, message);
    driver.code.give(Status::BadArgument as i64);
    driver.code.finish()
}

/// Starts `(context, tensors, count) -> status`, and gives the address of each state's tensor.
fn begin(driver: &mut Driver) -> Vec<Value> {
    let [_, array, count] = driver.code.parameters();
    enter(driver);
    let states = driver.shared.state.len();
    tensors::check_array(driver, "tensor", states, array, count);
    (0..states).map(|number| tensors::tensor_at(driver, array, number)).collect()
}

pub(super) fn end(mut driver: Driver) -> Function {
    driver.code.give(0);
    driver.code.finish()
}

/// Like outputs, all tensors are described before any can fail.
pub fn get(module: &mut Module, shared: &Shared) -> Function {
    let mut driver = Driver::new(module, shared, 3);
    let given = begin(&mut driver);
    let records = records(&driver);
    for (record, &tensor) in records.iter().zip(&given) {
        let port = &record.state.input;
        let extents = Vec::from_iter(port.shape.iter().map(|extent| driver.code.int(extent.constant().unwrap_or(0))));
        record.shape_unless_started(&mut driver, &extents);
        let shape = driver.code.field(driver.context, record.shape);
        let rank = driver.code.int(port.shape.len() as i64);
        tensors::describe(&mut driver, tensor, port, shape, rank);
    }
    for (record, &tensor) in records.iter().zip(&given) {
        hand_out(&mut driver, record, tensor);
    }
    end(driver)
}

fn hand_out(driver: &mut Driver, record: &Record, tensor: Value) {
    let shape = driver.code.field(driver.context, record.shape);
    let bytes = driver.sizes(|driver| tensors::bytes_at(driver, &record.state.input, shape));
    let data = record.data(driver, bytes);
    let capacity = driver.code.get(tensor, tensors::DATA_CAPACITY);
    let buffer = Builder::branch(driver, capacity, |driver, is_callers| {
        vec![match record.is_paged() {
            _ if is_callers => tensors::callers_buffer(driver, tensor, bytes, &record.name()),
            true => record.reserve(driver, record.outgoing, bytes),
            false => data,
        }]
    })[0];
    record.copy_out(driver, data, buffer, bytes);
    driver.code.set(tensor, tensors::DATA, buffer);
}

/// No state changes until all have room, so a failure changes nothing. The tensors may be this context's own.
pub fn set(module: &mut Module, shared: &Shared) -> Function {
    let mut driver = Driver::new(module, shared, 3);
    let given = begin(&mut driver);
    let records = records(&driver);
    for (record, &tensor) in records.iter().zip(&given) {
        take_in(&mut driver, record, tensor);
    }
    for (record, &tensor) in records.iter().zip(&given) {
        if let Some(pages) = record.pages_of(&mut driver, record.next_shape) {
            let data = driver.code.get(tensor, tensors::DATA);
            pages.fill(&mut driver, data);
        }
        record.advance(&mut driver.code, driver.context);
        let is_started = has_started(&mut driver, record);
        driver.code.set(driver.context, record.is_started, is_started);
    }
    end(driver)
}

fn take_in(driver: &mut Driver, record: &Record, tensor: Value) {
    let port = &record.state.input;
    let name = record.name();
    let shape = tensors::check_type(driver, tensor, port, &name);
    tensors::accept_shape(driver, shape, port, &name, &mut Origins::new());
    let data = tensors::check_data(driver, tensor, port, &name);
    for axis in 0..port.shape.len() as i32 {
        let extent = driver.code.get(shape, 8 * axis);
        driver.code.set(driver.context, record.next_shape + 8 * axis, extent);
    }
    if record.is_paged() {
        record.place_next(driver);
    } else {
        let bytes = tensors::bytes_of(driver, port);
        let next = record.reserve(driver, record.next, bytes);
        driver.shared.platform.copy(&mut driver.code, next, data, bytes);
    }
}

/// A state that has not started is handed out with 0 along every dynamic axis, so that is how it comes back.
fn has_started(driver: &mut Driver, record: &Record) -> Value {
    let mut has_started = driver.code.int(i64::from(record.state.is_fixed()));
    for (axis, extent) in (0..).zip(&record.state.input.shape) {
        if extent.constant().is_none() {
            let size = driver.code.get(driver.context, record.shape + 8 * axis);
            has_started = driver.code.or(has_started, size);
        }
    }
    has_started
}
