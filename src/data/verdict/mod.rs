//! Whether a data set's outputs are accepted, and what kind of failure it is where they are not.

mod diagnosis;
mod order;
pub mod steps;

use super::{
    Array,
    compare::{Bounds, Difference, Pair, Tolerance},
};
pub use diagnosis::{Diagnosis, Remedy};

/// What passes.
#[derive(Clone, Copy)]
pub struct Criteria {
    pub tolerance: Tolerance,
    /// How many quantization steps a quantized output may be off, beyond the tolerance.
    pub steps: u32,
    /// Whether rows may change places, all outputs' together.
    pub any_order: bool,
}

pub enum Verdict {
    Right(Difference),
    /// It is right once this many rows have changed places, and the criteria allow that.
    Reordered(usize),
    Wrong(Difference, Diagnosis),
    /// The type or the shape differs.
    Incomparable(String),
}

impl Verdict {
    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Right(_) | Self::Reordered(_))
    }

    pub fn remedy(&self) -> Option<Remedy> {
        if let Self::Wrong(_, diagnosis) = self { diagnosis.remedy } else { None }
    }
}

impl Criteria {
    /// `step_sizes` has the quantization step of each output that has one.
    pub fn judge(self, actual: &[Array], expected: &[Array], step_sizes: &[Option<f64>]) -> Vec<Verdict> {
        let pair = |at: usize| Pair::new(&actual[at], &expected[at], self.bounds(&expected[at], step_sizes[at]));
        let pairs: Vec<Result<Pair, String>> = (0..expected.len()).map(pair).collect();
        let differences: Vec<Option<Difference>> =
            pairs.iter().map(|pair| Some(pair.as_ref().ok()?.difference())).collect();
        let has_failures = differences.iter().flatten().any(|difference| difference.failures > 0);
        let moved = if has_failures { order::moved_rows(&pairs) } else { vec![None; pairs.len()] };
        let verdict = |(at, difference): (usize, Option<Difference>)| {
            let pair = match &pairs[at] {
                Ok(pair) => pair,
                Err(mismatch) => return Verdict::Incomparable(mismatch.clone()),
            };
            let difference = difference.expect("every pair has one");
            match moved[at] {
                _ if difference.failures == 0 => Verdict::Right(difference),
                Some(rows) if self.any_order => Verdict::Reordered(rows),
                rows => Verdict::Wrong(difference, Diagnosis::new(pair, self.tolerance, step_sizes[at], rows)),
            }
        };
        differences.into_iter().enumerate().map(verdict).collect()
    }

    /// These criteria, as the remedy's flag would change them if it asks for more.
    pub fn relaxed(mut self, remedy: Remedy) -> Self {
        match remedy {
            Remedy::AnyOrder => self.any_order = true,
            Remedy::Steps(steps) => self.steps = self.steps.max(steps),
            Remedy::Atol(bound) => self.tolerance.atol = self.tolerance.atol.max(bound),
            Remedy::Scaled(bound) => self.tolerance.scaled = self.tolerance.scaled.max(bound),
        }
        self
    }

    /// The flags that turn `stricter` into these criteria.
    pub fn flags_beyond(self, stricter: Self) -> Vec<Remedy> {
        let flags = [
            (self.any_order != stricter.any_order, Remedy::AnyOrder),
            (self.steps != stricter.steps, Remedy::Steps(self.steps)),
            (self.tolerance.atol != stricter.tolerance.atol, Remedy::Atol(self.tolerance.atol)),
            (self.tolerance.scaled != stricter.tolerance.scaled, Remedy::Scaled(self.tolerance.scaled)),
        ];
        flags.into_iter().filter_map(|(differs, flag)| differs.then_some(flag)).collect()
    }

    fn bounds(self, expected: &Array, step_size: Option<f64>) -> Option<Bounds> {
        let bounds = self.tolerance.bounds(expected);
        let Some(step_size) = step_size.filter(|_| self.steps > 0) else { return bounds };
        let Bounds { relative, absolute } = bounds.unwrap_or(Bounds { relative: 0.0, absolute: 0.0 });
        // Errors are whole steps, so half a step admits nothing but the rounding of their products.
        Some(Bounds { relative, absolute: absolute + (f64::from(self.steps) + 0.5) * step_size })
    }
}

#[cfg(test)]
mod tests;
