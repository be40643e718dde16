//! Operators that move, pick and place elements.

pub mod gather;
pub mod rearrange;
pub mod scatter;
pub mod selection;
pub mod shape;
pub mod top_k;
