//! Takes back what a piece of work has added to the tables behind handles.

use crate::{Dim, Expr, Tensor, Var};

/// Runs `work`, and then frees every dimension, variable, formula and tensor that it created. It must
/// keep no handle to one, and assume no fact. Writing one stage creates thousands that nothing needs again.
pub(crate) fn temporarily<T>(work: impl FnOnce() -> T) -> T {
    let dims = Dim::mark();
    let vars = Var::mark();
    let exprs = Expr::mark();
    let tensors = Tensor::mark();
    let result = work();
    Tensor::forget_since(tensors);
    Expr::forget_since(exprs);
    Var::forget_since(vars);
    Dim::forget_since(dims);
    result
}
