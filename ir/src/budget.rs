//! A bound on the simplifier's work.
//!
//! Polynomials multiply out, so a few nodes can ask for an expression of any size, and an operator
//! cannot return an error. So running out of steps works like a NaN: from then on every expression but a
//! constant looks like one unknown symbol, which ends all work on it at once. [`within`] then gives an error.

use std::cell::Cell;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The work ran out of steps. What it built means nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Exhausted;

/// Runs `work`, which should stop soon after [`is_exhausted`] holds.
pub fn within<T>(steps: usize, work: impl FnOnce() -> T) -> Result<T, Exhausted> {
    let before = STEPS_LEFT.replace(steps);
    let result = work();
    if STEPS_LEFT.replace(before) == 0 { Err(Exhausted) } else { Ok(result) }
}

pub fn is_exhausted() -> bool {
    STEPS_LEFT.get() == 0
}

/// Grants more steps, of which no more than `most` can be saved up, unless it is too late.
pub fn refill(steps: usize, most: usize) {
    if !is_exhausted() {
        STEPS_LEFT.set(STEPS_LEFT.get().saturating_add(steps).min(most));
    }
}

/// A step is a look-up in a table, or a word of a new term.
pub(crate) fn spend(steps: usize) {
    STEPS_LEFT.set(STEPS_LEFT.get().saturating_sub(steps));
}
