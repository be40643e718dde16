//! Timing a model and its kernels, so that the parts add up to the whole.

use crate::{Error, data::Array};
use aotc_loader::Context;
use std::time::Instant;

const LEAST_RUNS: usize = 3;

/// One call of the model, in seconds.
#[derive(Clone)]
pub struct Lap {
    pub total: f64,
    pub kernels: Vec<f64>,
}

/// The fastest first. There is at least one.
pub struct Laps(Vec<Lap>);

impl Laps {
    /// Each call starts from `state`, so that a cache does not grow from one to the next.
    pub fn measure(
        context: &mut Context,
        entry: &str,
        inputs: &[Array],
        state: &[Array],
        seconds: f32,
    ) -> Result<Self, Error> {
        let mut laps = Vec::new();
        let began = Instant::now();
        while laps.len() < LEAST_RUNS || began.elapsed().as_secs_f32() < seconds {
            context.set_state(state)?;
            let before = context.profile().to_vec();
            let start = Instant::now();
            context.run_entry(entry, inputs)?;
            let total = start.elapsed().as_secs_f64();
            let kernels = context.profile().iter().zip(before).map(|(after, before)| (after - before) as f64 / 1e9);
            laps.push(Lap { total, kernels: kernels.collect() });
        }
        Ok(Self::new(laps))
    }

    fn new(mut laps: Vec<Lap>) -> Self {
        laps.sort_by(|a, b| a.total.total_cmp(&b.total));
        Self(laps)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn best(&self) -> f64 {
        self.0[0].total
    }

    pub fn median(&self) -> f64 {
        self.0[self.count() / 2].total
    }

    /// The mean of the faster half. Each kernel's own median would not add up: on a busy core every run is
    /// interrupted, but seldom in the same kernel.
    pub fn typical(&self) -> Lap {
        let faster = &self.0[..self.count().div_ceil(2)];
        let mean = |time: &dyn Fn(&Lap) -> f64| faster.iter().map(time).sum::<f64>() / faster.len() as f64;
        let kernels = (0..faster[0].kernels.len()).map(|kernel| mean(&|lap| lap.kernels[kernel]));
        Lap { total: mean(&|lap| lap.total), kernels: kernels.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_add_up_when_every_run_is_interrupted() {
        let lap = |interrupted: usize| {
            let kernels = Vec::from_iter((0..8).map(|kernel| if kernel == interrupted { 65.0 } else { 1.0 }));
            Lap { total: kernels.iter().sum(), kernels }
        };
        let typical = Laps::new((0..8).map(lap).collect()).typical();
        assert_eq!(typical.total, 72.0);
        assert_eq!(typical.kernels.iter().sum::<f64>(), 72.0);
    }
}
