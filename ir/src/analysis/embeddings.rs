//! Recognizes the tables of which whole rows are looked up.

use crate::{Dim, Expr, Node, Tensor, tuning::SHORTEST_EMBEDDING};

pub fn embeddings(formula: Expr) -> Vec<Tensor> {
    let looked_up = |expr: Expr| if let Node::Lookup { var, .. } = expr.node() { Some(var) } else { None };
    let positions = Vec::from_iter(formula.nodes().into_iter().filter_map(looked_up));
    let is_looked_up = |at: &Dim| positions.iter().any(|&var| at.uses(var));
    let is_row = |(column, row): (&Dim, &[Dim])| {
        let is_long = column.as_var().is_some_and(|it| it.is_index() && it.extent().estimate() >= SHORTEST_EMBEDDING);
        is_long && !is_looked_up(column) && row.iter().any(is_looked_up)
    };
    formula.loads().into_iter().filter(|(_, at)| at.split_last().is_some_and(is_row)).map(|(table, _)| table).collect()
}
