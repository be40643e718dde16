//! The text of `docs/operators.md`, made from the registry so that it cannot drift from it.

use crate::{
    ElementType,
    function::OPSETS,
    limits::{
        MOST_AXES, MOST_ELEMENTS, MOST_NESTING, MOST_NODES, MOST_STEPS, MOST_STRUCTURE_BYTES, MOST_TERMS,
        STEPS_PER_NODE,
    },
    ops,
};
use aotc_ir::expr::list;

pub fn operator_manual() -> String {
    let mut operators: Vec<_> = ops::all().collect();
    operators.sort_by_key(|operator| operator.name);
    let (plain, limited): (Vec<&ops::Operator>, Vec<_>) =
        operators.iter().partition(|operator| operator.limits.is_empty());
    format!(
        include_str!("manual.md"),
        count = operators.len(),
        newest = OPSETS.end(),
        plain = list(plain.iter().map(|operator| operator.name)),
        limited = limited
            .iter()
            .map(|operator| format!("| {} | {} |", operator.name, operator.limits))
            .collect::<Vec<_>>()
            .join("\n"),
        types = list(ElementType::all()),
        axes = MOST_AXES,
        elements = MOST_ELEMENTS.ilog2(),
        nesting = MOST_NESTING,
        nodes = MOST_NODES,
        terms = MOST_TERMS,
        gibibytes = MOST_STRUCTURE_BYTES >> 30,
        steps = MOST_STEPS.ilog2(),
        steps_per_node = STEPS_PER_NODE.ilog2(),
    )
}
