//! Changes of element type.

use super::{Operator, op};
use crate::{
    ElementType,
    node::{Node, Outputs},
    value::Value,
};
use aotc_ir::graph::Result;

pub const OPERATORS: &[Operator] = &[op("Cast", cast)];

fn cast(n: &mut Node) -> Result<Outputs> {
    let (x, to) = (n.input(0)?, ElementType::from_code(n.required_int("to")?)?);
    Ok(Value::Tensor(n.apply(x, |x| to.convert(x)), to).into())
}
