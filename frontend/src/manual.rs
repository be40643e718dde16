//! The text of `docs/operators.md`, made from the registry so that it cannot drift from it.

use crate::{
    ElementType,
    function::OPSETS,
    limits::{
        MOST_AXES, MOST_ELEMENTS, MOST_NESTING, MOST_NODES, MOST_STEPS, MOST_STRUCTURE_BYTES, MOST_TABLE_ENTRIES,
        MOST_TERMS, MOST_TREE_DEPTH, STEPS_PER_NODE,
    },
    operator::Operator,
    ops,
};
use aotc_ir::expr::list;

const MICROSOFT: &str = "com.microsoft.";

fn name(operator: &Operator) -> &str {
    operator.name.trim_start_matches(MICROSOFT)
}

fn plain(operators: &[&Operator]) -> String {
    list(operators.iter().filter(|operator| operator.limits.is_empty()).map(|operator| name(operator)))
}

/// Operators with the same limit share a row.
fn limited(operators: &[&Operator]) -> String {
    let mut rows: Vec<(&str, Vec<&str>)> = Vec::new();
    for operator in operators.iter().filter(|operator| !operator.limits.is_empty()) {
        match rows.iter_mut().find(|(limits, _)| *limits == operator.limits) {
            Some((_, names)) => names.push(name(operator)),
            None => rows.push((operator.limits, vec![name(operator)])),
        }
    }
    Vec::from_iter(rows.iter().map(|(limits, names)| format!("| {} | {limits} |", names.join(", ")))).join("\n")
}

pub fn operator_manual() -> String {
    let mut operators: Vec<_> = ops::all().collect();
    operators.sort_by_key(|operator| operator.name);
    let (microsoft, standard): (Vec<_>, Vec<_>) =
        operators.iter().partition(|operator| operator.name.starts_with(MICROSOFT));
    format!(
        include_str!("manual.md"),
        count = standard.len(),
        newest = OPSETS.end(),
        plain = plain(&standard),
        limited = limited(&standard),
        microsoft_plain = plain(&microsoft),
        microsoft_limited = limited(&microsoft),
        types = list(ElementType::all()),
        axes = MOST_AXES,
        elements = MOST_ELEMENTS.ilog2(),
        nesting = MOST_NESTING,
        nodes = MOST_NODES,
        tree_depth = MOST_TREE_DEPTH,
        table_entries = MOST_TABLE_ENTRIES.ilog2(),
        terms = MOST_TERMS,
        gibibytes = MOST_STRUCTURE_BYTES >> 30,
        steps = MOST_STEPS.ilog2(),
        steps_per_node = STEPS_PER_NODE.ilog2(),
    )
}
