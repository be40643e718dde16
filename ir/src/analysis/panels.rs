//! Operands that lie in panels before any contraction asks for that, as the keys of a paged cache do.

use super::vectors::offset;
use crate::{Dim, Expr, Machine, Node, Var};

/// The width of a register tile that has many rows and columns. It is a power of two.
pub fn usual_panel_columns(machine: &Machine) -> usize {
    machine.lanes * if machine.vector_registers >= 32 { 4 } else { 2 }
}

/// Whether `factor` has its values along `column` in panels of the usual width, of which even the last is whole.
pub fn lies_in_panels(factor: Expr, column: Var, machine: &Machine) -> bool {
    let Node::Load(source, index) = factor.without_cast().node() else { return false };
    let width = usual_panel_columns(machine);
    if index.last() != Some(&(Dim::from(column) % width)) || !source.dim(source.rank() - 1).is(width as i64) {
        return false;
    }
    let panel = Var::index("p", column.extent().div_ceil(width));
    let lane = Var::index("l", width);
    let place = offset(source, &index).substitute(&[(column, Dim::from(panel) * width + lane)]);
    place.is_contiguous_along(lane)
}
