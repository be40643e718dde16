//! The sizes that dynamic dimensions usually have, which schedules are tuned for. They change no result's shape.

use aotc_ir::{Dim, Var, graph::Port};
use std::collections::{BTreeMap, BTreeSet};

/// Past this, a cost model's products of sizes could overflow, and no tile would change.
const MOST_TYPICAL: i64 = 1 << 24;

fn dynamic_dimensions(inputs: &[Port]) -> BTreeSet<Var> {
    inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var()).collect()
}

/// Tells the cost models the sizes that the user has given.
pub fn expect(inputs: &[Port], sizes: &BTreeMap<String, i64>) -> Result<(), String> {
    let dimensions = dynamic_dimensions(inputs);
    for (name, &size) in sizes {
        let named = Vec::from_iter(dimensions.iter().filter(|dimension| dimension.to_string() == *name));
        if named.is_empty() {
            let names = Vec::from_iter(assumed(inputs).into_keys());
            return Err(format!("--typical: no dynamic dimension is named {name:?}; the names are {names:?}"));
        }
        if !(1..=MOST_TYPICAL).contains(&size) {
            return Err(format!("--typical: the size of {name:?} must be from 1 to {MOST_TYPICAL}, not {size}"));
        }
        named.into_iter().for_each(|dimension| dimension.give_typical(size));
    }
    Ok(())
}

/// What one dimension is taken to be.
pub struct Assumption {
    pub size: i64,
    pub is_given: bool,
}

/// For each dynamic dimension, by its name.
pub fn assumed(inputs: &[Port]) -> BTreeMap<String, Assumption> {
    let assumption = |dimension: Var| {
        let size = Dim::from(dimension).estimate();
        (dimension.to_string(), Assumption { size, is_given: dimension.has_given_typical() })
    };
    dynamic_dimensions(inputs).into_iter().map(assumption).collect()
}
