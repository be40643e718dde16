//! Questions about formulas that passes and the scheduler both ask. Nothing here decides or changes a graph.

pub mod axes;
pub mod dot;
pub mod embeddings;
pub mod growth;
pub mod interval;
pub mod pairwise;
pub mod panels;
pub mod vectors;
