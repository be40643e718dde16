//! Branches and loops, whose bodies are random steps that may read any earlier value.

use super::{
    case::{Attribute, Body, Data, Id},
    generator::{Generator, Step},
};
use aotc_frontend::proto::tensor_proto::DataType::{Bool, Int64};

pub const STEPS: &[Step] = &[branch, repeat];

fn flattened(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.list(&[-1]);
    g.node("Reshape", &[x, shape], vec![])
}

fn branch(g: &mut Generator, x: Id) -> Option<Id> {
    let holds = g.operand(Bool, &[], Data::Noise(2.0), 10);
    let is_flat = g.chance(30);
    let mut body = |name: &'static str| {
        let first = g.next_id();
        let y = g.nested(x)?;
        let y = if is_flat { flattened(g, y) } else { g.node("Identity", &[y], vec![]) }?;
        Some((name, Attribute::Graph(Body { parameters: vec![], first, results: vec![y] })))
    };
    let bodies = vec![body("then_branch")?, body("else_branch")?];
    g.node("If", &[holds], bodies)
}

/// Carries the result of its steps if that has the shape of `x`, and otherwise stacks it.
fn repeat(g: &mut Generator, x: Id) -> Option<Id> {
    let trips = g.operand(Int64, &[], Data::Between(0, 3), 40);
    let first = g.next_id();
    let iteration = g.operand(Int64, &[], Data::Between(0, 0), 0);
    let goes_on = g.input(Bool, &[]);
    let state = g.input(g.kind(x), &g.shape(x));
    let state = g.inexact(state);
    let y = g.nested(state)?;
    let is_carried = (g.kind(y), g.shape(y)) == (g.kind(x), g.shape(x));
    let next = match g.axis(state) {
        _ if is_carried => g.node("Identity", &[y], vec![])?,
        Some((_, axis)) if g.chance(30) => g.node("Concat", &[state, x], vec![("axis", Attribute::Int(axis))])?,
        _ => g.node(if g.kind(x) == Bool { "Not" } else { "Identity" }, &[state], vec![])?,
    };
    let last = g.rng.f64() * 4.0;
    let last = g.scalar(Int64, last.floor());
    let results = vec![g.node("Less", &[iteration, last], vec![])?, next, g.node("Identity", &[y], vec![])?];
    let body = Body { parameters: vec![iteration, goes_on, state], first, results };
    let start = g.scalar(Bool, 1.0);
    let result = if g.chance(if is_carried { 80 } else { 20 }) { 0 } else { 1 };
    g.result("Loop", vec![Some(trips), Some(start), Some(x)], vec![("body", Attribute::Graph(body))], result)
}
