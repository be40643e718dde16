//! Changes of element type.

use crate::{
    ElementType,
    element::{Direction, Rounding},
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::graph::Result;

const NO_STRINGS: &str = "No strings. A float out of an integer type's range saturates at 32 or 64 bits and then wraps, or gives 0 below 8 bits.";

pub const OPERATORS: &[Operator] = &[
    op("BitCast", bit_cast).limited("A NaN of fewer than 32 bits may change its payload."),
    op("Cast", |n| cast(n, ElementType::from_code(n.required_int("to")?)?)).limited(NO_STRINGS),
    op("CastLike", |n| cast(n, n.element_type(1)?)).limited(NO_STRINGS),
];

fn cast(n: &mut OnnxNode, to: ElementType) -> Result<Outputs> {
    let direction = match n.choice("round_mode", &["up", "down", "nearest"])? {
        "up" => Direction::Up,
        "down" => Direction::Down,
        _ => Direction::Nearest,
    };
    let x = n.input(0)?;
    let rounding = Rounding { saturates: n.flag("saturate", true)?, direction };
    // Between 8-bit floats even this may saturate.
    let changes_nothing = to == n.element_type(0)? && !(to.bits() == 8 && x.dtype().is_float());
    Ok(Value::Tensor(if changes_nothing { x } else { n.apply(x, |x| to.convert_with(x, rounding)) }, to).into())
}

fn bit_cast(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let from = n.element_type(0)?;
    let to = ElementType::from_code(n.required_int("to")?)?;
    if from.bits() != to.bits() {
        return Err(format!("{from} and {to} differ in width"));
    }
    Ok(Value::Tensor(n.apply(x, |x| to.value_of(from.pattern_of(x).bitcast(to.pattern_type()))), to).into())
}
