//! What exporters write for want of a standard operator, or wrote before there was one.

use super::common::renamed;
use crate::{
    operator::{Operator, op},
    ops::algebra::elimination::inverse,
};

pub const OPERATORS: &[Operator] =
    &[op("com.microsoft.GridSample", |n| renamed(n, "GridSample")), op("com.microsoft.Inverse", inverse)];
