//! A bound on the simplifier's work.
//!
//! Polynomials multiply out, so a few nodes can ask for an expression of any size. Arithmetic on
//! [`Dim`](crate::Dim)s cannot return an error, so work that runs out of steps is unwound instead.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Exhausted;

/// Gives `None` if `work` runs out of steps. What it was building is then unfinished, and must be dropped.
pub fn within<T>(steps: usize, work: impl FnOnce() -> T) -> Option<T> {
    let before = STEPS_LEFT.replace(steps);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    STEPS_LEFT.set(before);
    result.map_err(|cause| cause.downcast::<Exhausted>().unwrap_or_else(|fault| panic::resume_unwind(fault))).ok()
}

/// Grants more steps, of which no more than `most` can be saved up.
pub fn refill(steps: usize, most: usize) {
    STEPS_LEFT.set(STEPS_LEFT.get().saturating_add(steps).min(most));
}

/// A step is a look-up in a table, or a word of a new term.
pub(crate) fn spend(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => STEPS_LEFT.set(left),
        // Unlike `panic!`, this prints nothing.
        None => panic::resume_unwind(Box::new(Exhausted)),
    }
}
