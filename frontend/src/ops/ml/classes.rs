//! The names of a classifier's classes.

use super::{attributes, tables};
use crate::{node::OnnxNode, value::Value};
use aotc_ir::{
    DType, Tensor,
    graph::Result,
    metadata::{Classes, Legend},
};

/// Operators differ in what they call the list of integers.
pub fn read(n: &OnnxNode, integers_name: &str) -> Result<Classes> {
    let integers = attributes::integers(n, integers_name)?;
    let strings = attributes::strings(n, "classlabels_strings")?;
    match (integers.is_empty(), strings.is_empty()) {
        (false, true) => Ok(Classes::Integers(integers.into())),
        (true, false) => Ok(Classes::Strings(strings.into())),
        _ => Err(format!("it must have either {integers_name} or classlabels_strings")),
    }
}

/// 0 and 1, of the same type as `classes`.
pub fn zero_and_one(classes: &Classes) -> Classes {
    match classes {
        Classes::Integers(_) => Classes::Integers([0, 1].into()),
        Classes::Strings(_) => Classes::Strings(["0".into(), "1".into()].into()),
    }
}

/// The names of the classes whose positions `chosen` holds.
pub fn named(n: &mut OnnxNode, classes: &Classes, chosen: Tensor) -> Value {
    let chosen = n.cast(chosen, DType::I64);
    match classes {
        Classes::Strings(names) => Value::Coded(chosen, Legend::Labels(names.clone())),
        Classes::Integers(names) => {
            let names = tables::integers(n, DType::I64, names);
            Value::native(n.apply(chosen, |position| tables::entry(names, position)))
        }
    }
}
