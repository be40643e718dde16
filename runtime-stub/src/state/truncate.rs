//! `model_truncate_state`. The entries of later rows come last in a page table, so only the shapes change.

use super::{access, record::records};
use crate::{
    context::Status,
    driver::{Driver, Shared},
    error_text::ErrorText,
    words::Words,
};
use aotc_ir::loops::{Builder, Function, Module};

pub fn function(module: &mut Module, shared: &Shared) -> Function {
    let mut driver = Driver::new(module, shared, 2);
    let [context, rows] = driver.code.parameters();
    access::enter(&mut driver);
    let records = records(&driver);
    let growing = Vec::from_iter(records.iter().filter_map(|record| Some((record, record.state.row_axis?))));
    if let Some(record) = records.iter().find(|record| record.state.row_axis.is_none() && !record.state.is_steady) {
        let message = format!("{} cannot go back, since calls overwrite it; save and restore it", record.name());
        return access::refuse(driver, &message);
    }
    if growing.is_empty() {
        return access::refuse(driver, "the model has no state that grows");
    }
    let is_negative = driver.code.lt(rows, 0);
    driver.fail_if(is_negative, Status::BadArgument, "rows must not be negative");
    for &(record, axis) in &growing {
        let present = record.extent(&mut driver, axis);
        let is_short = driver.code.lt(present, rows);
        let text = ErrorText::new(&format!("{} has ", record.name())).number(present);
        driver.fail_with(is_short, Status::BadArgument, &text.text(" rows, so it cannot keep ").number(rows));
    }
    for &(record, axis) in &growing {
        let is_started = driver.code.get(context, record.is_started);
        Builder::when(&mut driver.code, is_started, |code| code.set(context, record.shape + 8 * axis as i32, rows));
    }
    access::end(driver)
}
