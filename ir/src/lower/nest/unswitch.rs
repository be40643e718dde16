//! Tests a condition that seldom holds outside the loops that it does not depend on.
//!
//! ```text
//! for i, for j:                                 for i:
//!   y[i, j] = rarely(c[i], a[i, j], b[i, j])  →   if c[i]: for j: y[i, j] = a[i, j]
//!                                                 else:    for j: y[i, j] = b[i, j]
//! ```

use crate::{
    Expr, Node, Var,
    expr::certain_nodes,
    graph::Store,
    lower::formula::Emitter,
    schedule::{Loops, Shape, nest::Nest},
};

/// Has `write` write the loops of `nest` that are left inside such tests.
pub fn unswitched(e: &mut Emitter, nest: &Nest, loops: &Loops, write: fn(&mut Emitter, &Nest, &Loops)) {
    let rare = certain_nodes(nest.store.value).into_iter().rfind(|expr| matches!(expr.node(), Node::Rarely(..)));
    let Some(rare) = rare else { return write(e, nest, loops) };
    let Node::Rarely(holds, then, otherwise) = rare.node() else { unreachable!("this is rare") };
    let Some(outer) = deciding_loops(holds, nest, loops) else { return write(e, nest, loops) };
    let axes =
        Vec::from_iter(nest.axes.iter().map(|axis| if outer.contains(axis) { Var::index("j", 1) } else { *axis }));
    // The rare arm is kept short, with no case written out.
    let rare_loops = Loops { cases: if otherwise.is_some() { Vec::new() } else { loops.cases.clone() }, ..*loops };
    e.nest(&outer, |e| {
        let holds = e.value(holds);
        e.branch(holds, |e, taken| {
            if let Some(value) = if taken { Some(then) } else { otherwise } {
                let store = Store { value: nest.store.value.replace(rare, value), ..nest.store };
                let inner = Nest { axes: axes.clone(), store, ..nest.clone() };
                unswitched(e, &inner, if taken { &rare_loops } else { loops }, write);
            }
            Vec::new()
        });
    });
}

/// The loops that `holds` depends on, unless the shape needs one of them.
fn deciding_loops(holds: Expr, nest: &Nest, loops: &Loops) -> Option<Vec<Var>> {
    let vars = nest.loops(&loops.cases);
    let (_, outer) = vars.split_last()?;
    let deciding = Vec::from_iter(nest.loops(&[]).into_iter().filter(|&var| holds.uses(var)));
    let needs_only_last = matches!(loops.shape, Shape::Tiles(..) | Shape::Vectors { jam: None, .. });
    (needs_only_last && deciding.iter().all(|var| outer.contains(var))).then_some(deciding)
}
