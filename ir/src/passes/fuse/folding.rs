//! Which constants are computed at compile time.

use crate::{
    DType, Tensor,
    evaluate::steps,
    tuning::{MOST_FOLDED_STEPS, MOST_GROWN_BYTES, SMALL_WEIGHT},
};

/// Whether `tensor` is computed at compile time: it is constant, and neither grows nor widens much.
pub fn is_folded(tensor: Tensor) -> bool {
    if !tensor.is_constant() {
        return false;
    }
    let (maps, sources): (Vec<Tensor>, Vec<Tensor>) = tensor.parts().iter().partition(|part| part.body().is_some());
    let largest = maps.iter().map(|map| map.estimated_bytes()).fold(0.0, f64::max);
    let work: f64 = maps.iter().filter_map(|map| Some(map.estimated_count() * (steps(map.body()?) - 1.0))).sum();
    let is_widened = |source: &Tensor| {
        source.estimated_count() > SMALL_WEIGHT
            && source.dtype().bytes() < tensor.dtype().bytes()
            && source.estimated_bytes() < tensor.estimated_bytes()
    };
    let budget = sources.iter().map(|source| source.estimated_bytes()).sum::<f64>().max(MOST_GROWN_BYTES);
    tensor.estimated_bytes() <= budget
        && largest <= DType::I64.bytes() as f64 * budget
        && work <= MOST_FOLDED_STEPS
        && !sources.iter().any(is_widened)
}
