//! The owner of every dimension, variable, formula and tensor.

use crate::{
    dim::{Polynomials, VarTable, facts::Knowledge},
    expr::Formulas,
    handle::Generation,
    tensor::TensorTable,
};
use std::cell::RefCell;

/// While this is the newest on its thread, handles point into its tables. Dropping it frees them, and
/// brings back those of the one before.
///
/// ```
/// use aotc_ir::{Dim, Tables, Var};
///
/// let text = Tables::scope(|| (Dim::from(Var::size("n")) * 2).to_string());
/// assert_eq!(text, "2*n");
/// ```
///
/// A handle cannot leave [`Tables::scope`]:
///
/// ```compile_fail,E0277
/// let escaped = aotc_ir::Tables::scope(|| aotc_ir::Dim::from(2));
/// ```
///
/// Nor can it go to another thread:
///
/// ```compile_fail,E0277
/// let _tables = aotc_ir::Tables::open();
/// let two = aotc_ir::Dim::from(2);
/// std::thread::spawn(move || two.constant());
/// ```
#[must_use = "the tables are freed when this is dropped"]
pub struct Tables {
    scope: Generation,
    outer_scope: Option<Generation>,
    outer: TableSet,
}

#[derive(Default)]
pub(crate) struct TableSet {
    pub dims: Polynomials,
    pub vars: VarTable,
    pub known: Knowledge,
    pub exprs: Formulas,
    pub tensors: TensorTable,
}

thread_local! {
    /// What the thread's handles point into.
    pub(crate) static TABLES: RefCell<TableSet> = RefCell::default();
}

impl Tables {
    /// Starts with empty tables, so that no earlier work can change the order of what is built.
    pub fn open() -> Self {
        let scope = Generation::fresh();
        Self { scope, outer_scope: Generation::switch_to(Some(scope)), outer: TABLES.take() }
    }

    /// Runs `work` with tables of its own. Handles are not `Send`, so its result holds none.
    pub fn scope<T: Send>(work: impl FnOnce() -> T) -> T {
        let _tables = Self::open();
        work()
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        let is_newest = Generation::switch_to(self.outer_scope) == Some(self.scope);
        debug_assert!(is_newest || std::thread::panicking(), "the newest `Tables` is dropped first");
        TABLES.set(std::mem::take(&mut self.outer));
    }
}

/// Runs `work`, and then frees every dimension, variable, formula and tensor that it created. Older ones
/// stay valid throughout. Writing one stage creates thousands that nothing needs again.
pub(crate) fn temporarily<T>(work: impl FnOnce() -> T) -> T {
    let [dims, vars, exprs, tensors] =
        TABLES.with_borrow(|tables| [tables.dims.len(), tables.vars.len(), tables.exprs.len(), tables.tensors.len()]);
    let outer = Generation::switch_to(Some(Generation::fresh()));
    let result = work();
    Generation::switch_to(outer);
    TABLES.with_borrow_mut(|tables| {
        drop(tables.tensors.split_off(tensors));
        tables.exprs.split_off(exprs);
        tables.vars.truncate(vars);
        tables.known.forget_dims(tables.dims.split_off(dims));
    });
    result
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::Dim;

    #[test]
    #[should_panic(expected = "outside the scope that made it")]
    fn a_handle_that_escapes_does_not_name_a_later_node() {
        let _tables = Tables::open();
        let escaped = temporarily(|| Dim::from(2));
        assert!(Dim::from(3).is(3));
        escaped.constant();
    }
}
