//! Sliding windows, as in depthwise convolutions and pools. A few neighbours are computed at once, which
//! then share their loads.

use super::{
    emitter::Emitter,
    integer::Integers,
    map::{CHAINS, Store},
};
use crate::{Dim, Var};

/// A 3×3 window is faster with several vectors of one position at once.
const FEWEST_SHARED_LOADS: usize = 12;

/// Whether the next value of `var` repeats a good part of the loads.
pub fn slides(stores: &[Store], var: Var) -> bool {
    let [store] = stores else { return false };
    let loads = store.value.loads();
    let extent = var.extent().estimate().max(0) as usize;
    let next = store.value.substitute(&[(var, Dim::from(var) + 1)]).loads();
    let shared = next.iter().filter(|load| loads.contains(load));
    let wastes_little = extent >= CHAINS && extent.next_multiple_of(CHAINS) - extent <= extent / 5;
    wastes_little
        && shared.clone().filter(|(_, index)| index[0].uses(var)).count() >= FEWEST_SHARED_LOADS
        && 3 * shared.count() >= loads.len()
}

impl Emitter<'_> {
    /// Performs `store` for every value of `across` and `inner`, whose extents are at least 1.
    pub fn side_by_side(&mut self, across: Var, inner: Var, store: Store) {
        let has_enough = self.integer(across.extent().at_least(CHAINS));
        self.branch(has_enough, |this, has_enough| {
            if has_enough {
                let group = Var::index("w", across.extent().div_ceil(CHAINS));
                this.nest(&[group], |this| {
                    let start = this.overlapping(group, CHAINS, across.extent());
                    let stores: Vec<Store> = (0..CHAINS).map(|at| store.substitute(&[(across, start + at)])).collect();
                    this.vector_loop(inner, &stores);
                });
            } else {
                this.nest(&[across], |this| this.vector_loop(inner, &[store]));
            }
            Vec::new()
        });
    }
}
