//! Writes new rows into a paged state. Rows that this replaces are saved, and put back if the call fails.

use super::{
    call::check_next,
    pages::Extents,
    record::{Record, records},
};
use crate::{
    context::ADDRESS,
    driver::{Driver, Shared},
    page_copies::Direction,
    tensors,
    words::Words,
};
use aotc_ir::{
    loops::{Builder, FunctionId, Module, Value},
    lower::Integers,
    program::NewRows,
};

/// `rows` is the address of the new ones. A value with no elements leaves the pages alone.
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
    Builder::when(driver, plain_bytes, |driver| {
        let extents = Extents::at(driver, record.state, record.next_shape).expect("only pages are extended");
        let pages = record.reserve_pages(driver, extents);
        save_replaced(driver, &record, pages, kept);
        extents.copy(driver, Direction::IntoPages, pages, rows, kept);
        driver.code.set(context, driver.shared.layout.input(new.input), pages);
        let untouched = extents.pages_before(driver, kept);
        let tagged = driver.code.get(context, record.tagged_pages);
        let still_tagged = driver.code.min(tagged, untouched);
        driver.code.set(context, record.tagged_pages, still_tagged);
    });
}

/// Copies the pages that are about to lose rows to the state's other buffer.
fn save_replaced(driver: &mut Driver, record: &Record, pages: Value, kept: Value) {
    let old = Extents::at(driver, record.state, record.shape).expect("only pages are extended");
    let loses_rows = driver.code.lt(kept, old.rows);
    Builder::when(driver, loses_rows, |driver| {
        let start = old.bytes_before(driver, kept);
        let end = old.bytes(driver);
        let bytes = driver.code.sub(end, start);
        let saved = record.reserve(driver, record.next, bytes);
        let replaced = driver.code.add(pages, start);
        driver.shared.platform.copy(&mut driver.code, saved, replaced, bytes);
        driver.code.set(driver.context, record.saved_from, start);
        driver.code.set(driver.context, record.saved_bytes, bytes);
    });
}

/// `undo(context)`, which puts back what a failed call has replaced.
pub fn undo(module: &mut Module, shared: &Shared) -> FunctionId {
    let mut driver = Driver::new(module, shared, 1);
    let context = driver.context;
    for record in records(&driver).iter().filter(|record| record.is_paged()) {
        let code = &mut driver.code;
        let pages = code.get(context, record.current + ADDRESS);
        let start = code.get(context, record.saved_from);
        let replaced = code.add(pages, start);
        let saved = code.get(context, record.next + ADDRESS);
        let bytes = code.get(context, record.saved_bytes);
        shared.platform.copy(code, replaced, saved, bytes);
        code.set(context, record.saved_bytes, 0);
    }
    driver.finish("stub.undo")
}
