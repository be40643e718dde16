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
        let number = g.one_of(&[-3, -1, 1, 2, 2, 3, 4, 7]);
        let (axis, _) = g.axis(x)?;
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
    let scalar = g.list(&[]);
    let zero = g.scalar(Int64, 0.0);
    let one = g.scalar(Int64, 1.0);
    let end = g.node("Reshape", &[size, scalar], vec![])?;
    g.node("Range", &[zero, end, one], vec![]).and_then(|all| arithmetic(g, all, x))
}

fn slice(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x)?;
    let step = g.one_of(&[1, 1, 2, -1]);
    let start = amount(g, x)?;
    let end = if g.chance(50) { amount(g, x)? } else { g.list(&[step * 1000]) };
    let inputs = [x, start, end, g.list(&[axis]), g.list(&[step])];
    g.node("Slice", &inputs, vec![])
}

fn pad(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x)?;
    let amounts = [amount(g, x)?, amount(g, x)?];
    let period = g.list(&[5]);
    let pads = g.node("Concat", &amounts, vec![("axis", Int(0))])?;
    let pads = g.node("Mod", &[pads, period], vec![])?;
    let axes = g.list(&[axis]);
    let mode = g.one_of(&["constant", "edge"]);
    g.result("Pad", vec![Some(x), Some(pads), None, Some(axes)], vec![("mode", Text(mode))], 0)
}

fn gather(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let size = size(g, x, position)?;
    let positions = positions(g, x, size)?;
    let flag = g.flag("fmod");
    let wrapped = g.node("Mod", &[positions, size], vec![flag])?;
    g.node("Gather", &[x, wrapped], vec![("axis", Int(axis))])
}

fn mask(g: &mut Generator, x: Id) -> Option<Id> {
    let size = g.shape(x).len().checked_sub(1).and_then(|last| size(g, x, last))?;
    let operands = [positions(g, x, size)?, amount(g, x)?];
    let operator = g.one_of(&["Less", "Equal", "GreaterOrEqual"]);
    let holds = g.node(operator, &operands, vec![])?;
    let other = g.scalar(g.kind(x), 1.0);
    g.node("Where", &[holds, x, other], vec![])
}
