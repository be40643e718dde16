//! Elementwise steps and reductions. What could magnify a rounding error gets only exact operands.

use super::{
    case::{Attribute::*, Data, Id, dtype},
    generator::{Generator, KINDS, Step, count},
};
use aotc_frontend::proto::tensor_proto::DataType::{self, Bool, Int64};

pub const STEPS: &[Step] = &[
    unary,
    unary,
    activation,
    activation,
    binary,
    binary,
    binary,
    binary,
    choose,
    compare,
    cast,
    cast,
    reduce,
    reduce,
    reduce,
    rank,
    running_sum,
];

fn unary(g: &mut Generator, x: Id) -> Option<Id> {
    let operators: &[&str] = match g.kind(x) {
        Bool => &["Not"],
        _ if !g.is_float(x) => &["Abs", "Neg", "Sign", "BitwiseNot"],
        _ if g.is_exact(x) => &["Abs", "Neg", "Relu", "Floor", "Ceil", "Round", "Sign", "IsNaN"],
        _ => &["Abs", "Neg", "Relu"],
    };
    let operator = g.one_of(operators);
    g.node(operator, &[x], vec![])
}

/// `|x| + 1`
fn positive(g: &mut Generator, x: Id) -> Option<Id> {
    let magnitude = g.node("Abs", &[x], vec![])?;
    let one = g.scalar(g.kind(x), 1.0);
    g.node("Add", &[magnitude, one], vec![])
}

fn activation(g: &mut Generator, x: Id) -> Option<Id> {
    g.is_float(x).then_some(())?;
    let smooth = ["Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "LeakyRelu", "Softplus", "Elu", "Atan"];
    let (operator, x) = match g.rng.u8(..5) {
        0 => (g.one_of(&["Log", "Sqrt", "Reciprocal"]), positive(g, x)?),
        1 => {
            let [low, high] = [-1.5, 0.75].map(|limit| g.scalar(g.kind(x), limit));
            (g.one_of(&["Exp", "Sin", "Cos", "Identity"]), g.node("Clip", &[x, low, high], vec![])?)
        }
        // A periodic function would magnify the rounding of a large angle.
        2 if g.is_exact(x) => (g.one_of(&["Sin", "Cos"]), x),
        _ => (g.one_of(&smooth), x),
    };
    g.rounded(operator, &[x], vec![])
}

fn binary(g: &mut Generator, x: Id) -> Option<Id> {
    let operators: &[&str] = match g.kind(x) {
        Bool => &["And", "Or", "Xor"],
        _ if g.is_float(x) => &["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "PRelu"],
        _ => &["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"],
    };
    let operator = g.one_of(operators);
    let other = g.partner(x, g.kind(x));
    let [a, b] = if g.chance(30) { [other, x] } else { [x, other] };
    match operator {
        "Div" if g.is_float(x) => positive(g, b).and_then(|b| g.rounded(operator, &[a, b], vec![])),
        "Mul" | "PRelu" => g.rounded(operator, &[a, b], vec![]),
        "Mod" => Some(g.flag("fmod")).and_then(|flag| g.node(operator, &[a, b], vec![flag])),
        "BitShift" => {
            let amount =
                g.operand(g.kind(x), &g.shape(other), Data::Between(0, dtype(g.kind(x)).bits() as i64 - 1), 50);
            let direction = g.one_of(&["LEFT", "RIGHT"]);
            g.node(operator, &[x, amount], vec![("direction", Text(direction))])
        }
        _ => g.node(operator, &[a, b], vec![]),
    }
}

fn compare(g: &mut Generator, x: Id) -> Option<Id> {
    let other = g.partner(x, g.kind(x));
    let operator = g.one_of(&["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]);
    (g.is_exact(x) && g.is_exact(other)).then_some(())?;
    g.node(operator, &[x, other], vec![])
}

fn choose(g: &mut Generator, x: Id) -> Option<Id> {
    let holds = if g.chance(50) { compare(g, x)? } else { g.partner(x, Bool) };
    let kind = if g.kind(x) == Bool { g.one_of(&KINDS) } else { g.kind(x) };
    let then = if kind == g.kind(x) { x } else { g.partner(x, kind) };
    let otherwise = g.partner(x, kind);
    g.node("Where", &[if g.kind(x) == Bool { x } else { holds }, then, otherwise], vec![])
}

fn cast(g: &mut Generator, mut x: Id) -> Option<Id> {
    let to = if g.kind(x) != DataType::Float && g.chance(50) { DataType::Float } else { g.one_of(&KINDS) };
    g.is_exact(x).then_some(())?;
    let converted = |g: &mut Generator, x: Id, to: DataType| g.node("Cast", &[x], vec![("to", Int(to as i64))]);
    if g.is_float(x) && g.chance(20) {
        let narrow = g.node("Cast", &[x], vec![("to", Int(DataType::Int8 as i64))])?;
        return converted(g, narrow, to);
    }
    let is_huge = dtype(to).is_float() && !g.is_float(x) && g.kind(x) != Bool;
    x = converted(g, x, to)?;
    if !is_huge {
        return Some(x);
    }
    // Later steps expect floats of about 1.
    let modulus = g.scalar(to, 3.0);
    let [low, high] = [-4.0, 4.0].map(|limit| g.scalar(to, limit));
    if g.chance(30) {
        g.node("Mod", &[x, modulus], vec![("fmod", Int(1))])
    } else {
        g.node("Clip", &[x, low, high], vec![])
    }
}

fn reduce(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let mut axes = vec![g.axis(x)?.0 as i64];
    axes.extend((0..shape.len() as i64).filter(|_| g.chance(25)));
    axes.sort_unstable();
    axes.dedup();
    let terms = count(&axes.iter().map(|&axis| shape[axis as usize]).collect::<Vec<_>>());
    let operators: &[&str] = match g.kind(x) {
        Bool => &["ReduceMax", "ReduceMin"],
        _ if !g.is_float(x) => &["ReduceMax", "ReduceMin", "ReduceSum", "ReduceProd"],
        _ if terms > 40 => &["ReduceMax", "ReduceMin", "ReduceMean", "ReduceMean", "ReduceLogSumExp"],
        _ => &["ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "ReduceL2", "ReduceLogSumExp"],
    };
    let operator = g.one_of(operators);
    let inputs = [x, g.list(&axes)];
    let keeps = ("keepdims", Int(g.chance(70).into()));
    let y = g.node(operator, &inputs, vec![keeps])?;
    Some(if matches!(operator, "ReduceMax" | "ReduceMin") { y } else { g.inexact(y) })
}

fn rank(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x).filter(|_| g.is_exact(x) && g.kind(x) != Bool)?;
    if g.chance(60) {
        let operator = g.one_of(&["ArgMax", "ArgMin"]);
        let attributes = vec![("axis", Int(axis)), g.flag("keepdims"), g.flag("select_last_index")];
        return g.node(operator, &[x], attributes);
    }
    let wanted = g.rng.i64(1..5).min(g.shape(x)[position]);
    let result = g.rng.usize(..2);
    let inputs = vec![Some(x), Some(g.list(&[wanted]))];
    let attributes = vec![("axis", Int(axis)), g.flag("largest")];
    g.result("TopK", inputs, attributes, result)
}

fn running_sum(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x).filter(|&(position, _)| g.kind(x) != Bool && g.shape(x)[position] < 40)?;
    let axis = g.scalar(Int64, axis as f64);
    let attributes = vec![g.flag("exclusive"), g.flag("reverse")];
    g.rounded("CumSum", &[x, axis], attributes)
}
