//! The most that a model may ask for. Each limit is far above what real models need, and keeps a bad
//! file from overflowing a size, the stack or the user's patience.

use aotc_ir::{Dim, dim::SYMBOL_LIMIT, expr::list, graph::Result};

pub const MOST_AXES: usize = 32;
/// Of one tensor, not counting axes that are empty or dynamic.
pub const MOST_ELEMENTS: i64 = SYMBOL_LIMIT;
/// Of the polynomial that counts a tensor's elements. Each padded dynamic axis doubles them.
pub const MOST_TERMS: usize = 1 << 14;
/// Of subgraphs and function calls together.
pub const MOST_NESTING: usize = 30;
/// A function's nodes count once per call.
pub const MOST_NODES: usize = 1_000_000;
/// Of a decision tree. Each level is written out as code.
pub const MOST_TREE_DEPTH: usize = 1024;
/// Of a table that a forest or a support vector machine is laid out in.
pub const MOST_TABLE_ENTRIES: usize = 1 << 28;
/// Of one tensor whose rank sizes decide. Each axis that may or may not be squeezed doubles them.
pub const MOST_CASES: usize = 16;
/// Of the decoded file, without its weights.
pub const MOST_STRUCTURE_BYTES: usize = 2 << 30;
/// Of the simplifier, for one node: a few seconds' worth. A fuzzer's instrumented code is slower.
pub const MOST_STEPS: usize = if cfg!(fuzzing) { 1 << 23 } else { 1 << 27 };
/// For each node on average, once the first [`MOST_STEPS`] are used.
pub const STEPS_PER_NODE: usize = MOST_STEPS >> 8;

pub fn check_rank(rank: usize) -> Result<()> {
    if rank > MOST_AXES { Err(format!("a tensor has {rank} axes, and the limit is {MOST_AXES}")) } else { Ok(()) }
}

/// Refuses a shape that has too many axes, terms or elements, or a negative size.
pub fn check_shape(shape: &[Dim]) -> Result<()> {
    check_rank(shape.len())?;
    if shape.iter().fold(1, |terms, extent| extent.terms().len().max(1).saturating_mul(terms)) > MOST_TERMS {
        return Err(format!("the size of a [{}] multiplies out to more than {MOST_TERMS} terms", list(shape)));
    }
    check_sizes(shape.iter().filter_map(|extent| extent.constant()), || list(shape))
}

fn check_sizes(sizes: impl Iterator<Item = i64>, shape: impl FnOnce() -> String) -> Result<()> {
    let times = |count: i64, size: i64| count.checked_mul(size).filter(|count| (1..=MOST_ELEMENTS).contains(count));
    match sizes.filter(|&size| size != 0).try_fold(1, times) {
        Some(_) => Ok(()),
        None => Err(format!(
            "the shape [{}] must have no negative size and at most 2^{} elements",
            shape(),
            MOST_ELEMENTS.ilog2()
        )),
    }
}

/// The number of elements of a fixed shape that is within the limits. Reading a file needs no IR.
pub fn element_count(shape: &[i64]) -> Result<i64> {
    check_rank(shape.len())?;
    check_sizes(shape.iter().copied(), || list(shape))?;
    Ok(shape.iter().product())
}
