//! The most that a model may ask for. Each limit is far above what real models need, and keeps a bad
//! file from overflowing a size, the stack or the user's patience.

use aotc_ir::{Dim, dim::SYMBOL_LIMIT, expr::list, graph::Result};

pub const MOST_AXES: usize = 32;
/// Of one tensor, not counting axes that are empty or dynamic.
pub const MOST_ELEMENTS: i64 = SYMBOL_LIMIT;
/// Of subgraphs and function calls together.
pub const MOST_NESTING: usize = 30;
/// A function's nodes count once per call.
pub const MOST_NODES: usize = 1_000_000;

pub fn check_rank(rank: usize) -> Result<()> {
    if rank > MOST_AXES { Err(format!("a tensor has {rank} axes, and the limit is {MOST_AXES}")) } else { Ok(()) }
}

/// Refuses a shape that has too many axes or elements, or a negative size.
pub fn check_shape(shape: &[Dim]) -> Result<()> {
    check_rank(shape.len())?;
    let mut fixed = shape.iter().filter_map(|extent| extent.constant()).filter(|&extent| extent != 0);
    match fixed
        .try_fold(1i64, |count, extent| count.checked_mul(extent).filter(|count| (1..=MOST_ELEMENTS).contains(count)))
    {
        Some(_) => Ok(()),
        None => Err(format!(
            "the shape [{}] must have no negative size and at most 2^{} elements",
            list(shape),
            MOST_ELEMENTS.ilog2()
        )),
    }
}

/// The number of elements of a fixed shape that is within the limits.
pub fn element_count(shape: &[i64]) -> Result<i64> {
    check_shape(&shape.iter().map(|&extent| extent.into()).collect::<Vec<_>>())?;
    Ok(shape.iter().product())
}
