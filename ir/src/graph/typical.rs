//! What the inputs' lengths are taken to be, where a layout or a loop must be chosen before any call.

use super::{Graph, Step};
use crate::{
    Dim, Var,
    tuning::{LONG_AXIS, LONG_LOOP},
};
use std::collections::BTreeSet;

impl Graph {
    /// Doubles the lengths that the user has said nothing of, until strides leave every map some positions. A length
    /// that suits a text would be no frame at all of a sound.
    pub fn expect_useful_lengths(&self) {
        let extents = self.inputs.iter().flat_map(|input| &input.shape).filter(|extent| extent.estimate() > 1);
        let lengths = BTreeSet::from_iter(extents.filter_map(|it| it.as_var()).filter(|it| !it.has_given_typical()));
        let is_scaled = |extent: &Dim| extent.vars().iter().any(|var| lengths.contains(&var));
        let maps = self.all_steps().into_iter().filter_map(Step::as_map);
        let shapes = BTreeSet::from_iter(maps.map(|map| Vec::from_iter(map.shape().iter().copied().filter(is_scaled))));

        let size = |var: Var, scale: i64| Dim::from(var).estimate() * if lengths.contains(&var) { scale } else { 1 };
        let least_scale = |shape: &Vec<Dim>| {
            let positions = |scale| shape.iter().map(move |extent| extent.evaluate(&|var| size(var, scale)).max(0));
            let mut scales = (0..=LONG_AXIS.ilog2()).map(|power| 1 << power);
            scales.find(|&scale| positions(scale).fold(1, i64::saturating_mul) >= LONG_LOOP)
        };
        let scale = shapes.iter().filter_map(least_scale).max().unwrap_or(1);
        lengths.iter().for_each(|&length| Dim::from(length).expect_about(size(length, scale)));
    }
}
