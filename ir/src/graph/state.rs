//! The step that writes to a [paged](crate::Paging) state.

use crate::{Dim, Tensor};

/// Replaces all but the first `kept` rows of a paged state with `rows`.
#[derive(Clone)]
pub struct Extension {
    /// The input's pages. They may be read later only if all their rows are kept.
    pub state: Tensor,
    /// If it is not 0, `rows` has the state's extents along the other axes.
    pub kept: Dim,
    pub rows: Tensor,
    /// The same state afterwards.
    pub extended: Tensor,
}
