//! Writes new rows into a paged state. The rows that they replace stay in their pages, in case the call fails.

use super::{call::check_next, record::records};
use crate::{driver::Driver, page_copies::Direction, tensors, words::Words};
use aotc_ir::{
    loops::{Builder, Value},
    lower::Integers,
    program::NewRows,
};

/// `rows` is the address of the new ones.
pub fn extend(driver: &mut Driver, new: &NewRows, rows: Value) {
    let context = driver.context;
    let entry = driver.shared.entry;
    let input = &entry.state_inputs[new.input - entry.first_state_input()];
    let record = records(driver).swap_remove(input.state.expect("only a state is extended"));
    let kept = driver.integer(new.kept);
    for (axis, &extent) in (0..).zip(&new.shape) {
        let extent = driver.integer(extent);
        driver.code.set(context, record.next_shape + 8 * axis, extent);
    }
    let shape = driver.code.field(context, record.next_shape);
    let plain_bytes = driver.sizes(|driver| tensors::bytes_at(driver, &record.state.input, shape));
    let rank = driver.code.int(new.shape.len() as i64);
    let has_next = check_next(driver, &record, rank, plain_bytes);
    driver.code.set(context, record.has_next, has_next);
    Builder::when(driver, has_next, |driver| {
        let [old, next] = [record.shape, record.next_shape]
            .map(|shape| record.pages_of(driver, shape).expect("only pages are extended"));
        next.place_after(driver, old, kept);
        let table = next.table(driver, record.next);
        next.copy(driver, Direction::IntoPages, table, rows, kept);
        driver.code.set(context, driver.shared.layout.input(new.input), table);
    });
}
