//! What the stub is told besides the entries.

use crate::describe::Prefix;
use aotc_targets::Target;

pub struct Settings<'a> {
    pub prefix: &'a Prefix,
    pub target: Target,
    /// Times every launch, and exports `const uint64_t *PREFIX_profile(context)`: the nanoseconds
    /// spent in each of the program's launches since the context was created. `PREFIX_profile_count()`
    /// says how many those are.
    pub is_profiled: bool,
    /// For each state, its name and what [`crate::steady_states`] says.
    pub state_names: &'a [String],
    pub steady_states: &'a [bool],
}
