//! Operators on spatial axes.

pub mod convolution;
pub mod detection;
pub mod pooling;
pub mod resize;
pub mod sampling;
pub mod suppression;
