//! Steps that are steered by arithmetic on sizes, which the importer keeps symbolic.

use super::{
    case::{Attribute::*, Id},
    generator::{Generator, Step},
};
use aotc_frontend::proto::tensor_proto::DataType::{Int32, Int64};

pub const STEPS: &[Step] = &[slice, pad, gather, mask];

/// A vector of one element.
fn size(g: &mut Generator, x: Id, axis: usize) -> Option<Id> {
    g.node("Shape", &[x], vec![("start", Int(axis as i64)), ("end", Int(axis as i64 + 1))])
}

/// A few operations on `value`, with small numbers and the sizes of `x`.
fn arithmetic(g: &mut Generator, mut value: Id, x: Id) -> Option<Id> {
    for _ in 0..g.rng.usize(1..4) {
        let operator = g.one_of(&["Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Mod", "Min", "Max", "Cast"]);
        let (number, (axis, _)) = (g.one_of(&[-3, -1, 1, 2, 2, 3, 4, 7]), g.axis(x)?);
        let other = if g.chance(60) { g.list(&[number]) } else { size(g, x, axis)? };
        value = match operator {
            "Cast" => {
                let narrow = g.node("Cast", &[value], vec![("to", Int(Int32 as i64))])?;
                g.node("Cast", &[narrow], vec![("to", Int(Int64 as i64))])?
            }
            "Mod" => Some(g.flag("fmod")).and_then(|flag| g.node(operator, &[value, other], vec![flag]))?,
            "Sub" if g.chance(50) => g.node(operator, &[other, value], vec![])?,
            _ => g.node(operator, &[value, other], vec![])?,
        };
    }
    Some(value)
}

fn amount(g: &mut Generator, x: Id) -> Option<Id> {
    let (axis, _) = g.axis(x)?;
    size(g, x, axis).and_then(|size| arithmetic(g, size, x))
}

/// `0..size`, after some arithmetic.
fn positions(g: &mut Generator, x: Id, size: Id) -> Option<Id> {
    let (scalar, zero, one) = (g.list(&[]), g.scalar(Int64, 0.0), g.scalar(Int64, 1.0));
    let end = g.node("Reshape", &[size, scalar], vec![])?;
    g.node("Range", &[zero, end, one], vec![]).and_then(|all| arithmetic(g, all, x))
}

fn slice(g: &mut Generator, x: Id) -> Option<Id> {
    let ((_, axis), step) = (g.axis(x)?, g.one_of(&[1, 1, 2, -1]));
    let (start, end) = (amount(g, x)?, if g.chance(50) { amount(g, x)? } else { g.list(&[step * 1000]) });
    let inputs = [x, start, end, g.list(&[axis]), g.list(&[step])];
    g.node("Slice", &inputs, vec![])
}

fn pad(g: &mut Generator, x: Id) -> Option<Id> {
    let ((_, axis), amounts, period) = (g.axis(x)?, [amount(g, x)?, amount(g, x)?], g.list(&[5]));
    let pads = g.node("Concat", &amounts, vec![("axis", Int(0))])?;
    let (pads, axes) = (g.node("Mod", &[pads, period], vec![])?, g.list(&[axis]));
    let mode = g.one_of(&["constant", "edge"]);
    g.result("Pad", vec![Some(x), Some(pads), None, Some(axes)], vec![("mode", Text(mode))], 0)
}

fn gather(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let size = size(g, x, position)?;
    let (positions, flag) = (positions(g, x, size)?, g.flag("fmod"));
    let wrapped = g.node("Mod", &[positions, size], vec![flag])?;
    g.node("Gather", &[x, wrapped], vec![("axis", Int(axis))])
}

fn mask(g: &mut Generator, x: Id) -> Option<Id> {
    let size = g.shape(x).len().checked_sub(1).and_then(|last| size(g, x, last))?;
    let (operands, operator) =
        ([positions(g, x, size)?, amount(g, x)?], g.one_of(&["Less", "Equal", "GreaterOrEqual"]));
    let (holds, other) = (g.node(operator, &operands, vec![])?, g.scalar(g.kind(x), 1.0));
    g.node("Where", &[holds, x, other], vec![])
}
