//! The owner of every dimension, variable, formula and tensor.

use crate::{
    dim::{DimTables, facts::Knowledge},
    expr::ExprTable,
    handle::Generation,
    tensor::TensorTable,
};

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
    outer: TableSet,
}

#[derive(Default)]
struct TableSet {
    scope: Option<Generation>,
    dims: DimTables,
    knowledge: Knowledge,
    exprs: ExprTable,
    tensors: TensorTable,
}

impl TableSet {
    /// Trades places with what the thread's handles point into.
    fn swap_with_current(&mut self) {
        self.scope = Generation::switch_to(self.scope);
        self.dims.swap_with_current();
        self.knowledge.swap_with_current();
        self.exprs.swap_with_current();
        self.tensors.swap_with_current();
    }
}

impl Tables {
    /// Starts with empty tables, so that no earlier work can change the order of what is built.
    pub fn open() -> Self {
        let scope = Generation::fresh();
        let mut contents = TableSet { scope: Some(scope), ..TableSet::default() };
        contents.swap_with_current();
        Self { scope, outer: contents }
    }

    /// Runs `work` with tables of its own. Handles are not `Send`, so its result holds none.
    pub fn scope<T: Send>(work: impl FnOnce() -> T) -> T {
        let _tables = Self::open();
        work()
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        let is_newest = Generation::current() == Some(self.scope);
        debug_assert!(is_newest || std::thread::panicking(), "the newest `Tables` is dropped first");
        self.outer.swap_with_current();
    }
}
