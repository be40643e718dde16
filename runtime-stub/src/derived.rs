//! The constants that a context computes from the library's weights, in the first call that gets so far.

use crate::{driver::Driver, plan, words::Words};
use aotc_ir::loops::Builder;

/// A call that fails or is cancelled in here leaves the work to the next.
pub fn make_once(driver: &mut Driver) {
    let derived = &driver.shared.entry.program.derived;
    if derived.launches.is_empty() {
        return;
    }
    let layout = driver.shared.own;
    let is_made = driver.code.get(driver.context, layout.has_derived);
    let is_missing = driver.code.not(is_made);
    Builder::when(driver, is_missing, |driver| {
        let buffer = driver.code.field(driver.context, layout.derived);
        let bytes = driver.code.int(derived.bytes as i64);
        driver.grow(buffer, bytes, 0);
        for launches in derived.launches.chunks(plan::ACTIONS_PER_FUNCTION) {
            let mut part = Driver::new(driver.module, driver.shared, 1);
            launches.iter().for_each(|launch| plan::launch(&mut part, launch, None));
            let function = part.finish("stub.derive");
            driver.call(function);
        }
        driver.code.set(driver.context, layout.has_derived, 1);
    });
}
