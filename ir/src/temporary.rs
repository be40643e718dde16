//! Takes back what a piece of work has added to the tables behind handles.

use crate::{Dim, Expr, Tensor, Var, handle::Generation};

/// Runs `work`, and then frees every dimension, variable, formula and tensor that it created. Older ones
/// stay valid throughout. Writing one stage creates thousands that nothing needs again.
pub(crate) fn temporarily<T>(work: impl FnOnce() -> T) -> T {
    let dims = Dim::mark();
    let vars = Var::mark();
    let exprs = Expr::mark();
    let tensors = Tensor::mark();
    let outer = Generation::switch_to(Some(Generation::fresh()));
    let result = work();
    Generation::switch_to(outer);
    Tensor::forget_since(tensors);
    Expr::forget_since(exprs);
    Var::forget_since(vars);
    Dim::forget_since(dims);
    result
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::Tables;

    #[test]
    #[should_panic(expected = "outside the scope that made it")]
    fn a_handle_that_escapes_does_not_name_a_later_node() {
        let _tables = Tables::open();
        let escaped = temporarily(|| Dim::from(2));
        assert!(Dim::from(3).is(3));
        escaped.constant();
    }
}
