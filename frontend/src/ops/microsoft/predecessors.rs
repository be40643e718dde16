//! What exporters write for want of a standard operator, or wrote before there was one.

use super::renamed;
use crate::ops::{Operator, elimination::inverse, op};

pub const OPERATORS: &[Operator] =
    &[op("com.microsoft.GridSample", |n| renamed(n, "GridSample")), op("com.microsoft.Inverse", inverse)];
