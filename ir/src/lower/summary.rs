//! How much work a kernel does.

use crate::{
    Dim, Expr, Node, Tensor, Var,
    program::Summary,
    schedule::{Kernel, Stage},
    walk::post_order,
};
use itertools::Itertools;

/// The arithmetic operations in one evaluation of `formula`.
fn operations(formula: Expr) -> Dim {
    let computed = post_order([formula], |expr| match expr.node() {
        Node::Contraction(contraction) => vec![contraction.as_sum()],
        Node::Composite(kind, operands) => vec![kind.expansion(&operands)],
        Node::Reduce(..) => Vec::new(),
        // Only one case of a choice by index is computed.
        Node::Select(holds, _, otherwise) if holds.as_dim().is_some() => vec![otherwise],
        node => node.operands().to_vec(),
    });
    let of_node = |expr: Expr| match expr.node() {
        Node::Reduce(_, mut vars, body) => {
            vars.retain(|var| !var.extent().has_index());
            (operations(body) + 1) * Var::joint_extent(&vars)
        }
        Node::MulAdd(..) => 2.into(),
        node => i64::from(matches!(node, Node::Unary(..) | Node::Binary(..))).into(),
    };
    computed.into_iter().map(of_node).sum()
}

pub fn summary(kernel: &Kernel) -> Summary {
    let stages = || kernel.stages.iter();
    let work = |stage: &Stage| operations(stage.body) * stage.tensor.count();
    let is_local = |tensor: Tensor| stages().any(|stage| stage.is_local && stage.tensor == tensor);
    let touched = stages().flat_map(|stage| stage.body.sources().chain([stage.tensor])).unique();
    let busiest = stages().max_by_key(|stage| work(stage).estimate());
    let usually_runs = kernel.gate().is_none();
    let nodes = stages().flat_map(|stage| stage.tensor.origin().to_vec()).unique();
    Summary {
        nodes: nodes.map(|node| node.to_string()).collect(),
        stages: kernel.stages.len(),
        kind: busiest.unwrap_or(kernel.root()).loops.shape.kind(),
        operations: if usually_runs { stages().map(work).sum::<Dim>() * kernel.condition() } else { 0.into() },
        cycles: if usually_runs { kernel.cycles } else { 0.0 },
        bytes: touched.filter(|&tensor| !is_local(tensor)).map(Tensor::bytes).sum::<Dim>() * kernel.condition(),
    }
}
