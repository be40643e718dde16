//! Where the rows of a tensor lie, if not one right after another. A *row* is its last axis.
//!
//! - Rows whose length is a multiple of a kilobyte would compete for the same few sets of the cache, so they get a gap.
//!   So do a tile's rows of a dynamic length, if a vector takes its lanes from several.
//! - The pieces of a concatenation are written where it would have copied them.
//!
//! ```text
//! c[i, j] = if j < 32 then a[i, j] else b[i, j - 32]   →   a and b lie in c's rows, at 0 and at 32, and c does nothing
//! ```
//!
//! This follows grouping, which keeps many concatenations in the cache. Only what stays among these kernels is moved.

use super::{
    chooser::Chooser,
    data::{Kernel, Placement, Stage},
    register_tile::vector_axis,
};
use crate::{
    Definition, Dim, Expr, Node, Tensor, Var, dim::Atom, graph::replaced, program::ALIGNMENT, tuning::FAR_BYTES,
};
use rustc_hash::{FxHashMap, FxHashSet};

type Placements = FxHashMap<Tensor, Placement>;

/// Places the results of `kernels`. Those that `escapes` are also read by something else.
pub fn place(kernels: &mut [Kernel], escapes: &dyn Fn(Tensor) -> bool, chooser: &Chooser) {
    let stages = || kernels.iter().flat_map(|kernel| &kernel.stages);
    let local: FxHashSet<Tensor> = stages().filter(|stage| stage.is_local).map(|stage| stage.tensor).collect();
    let mut movable: FxHashSet<Tensor> = stages().map(|stage| stage.tensor).collect();
    movable.retain(|&tensor| !escapes(tensor) && tensor.rank() > 1);
    // A reader that runs on from one row into the next needs them without a gap.
    for (source, index) in stages().flat_map(|stage| stage.body.loads()) {
        if index.last().is_some_and(|at| at.atoms().iter().any(|atom| matches!(atom, Atom::Mod(..)))) {
            movable.remove(&source);
        }
    }

    let read_across: FxHashSet<Tensor> = stages().flat_map(sources_read_across).collect();
    let may_conflict = |tensor: Tensor| local.contains(&tensor) && read_across.contains(&tensor);
    let mut placements = Placements::default();
    // A concatenation has its place before its pieces do.
    for stage in kernels.iter_mut().flat_map(|kernel| &mut kernel.stages).rev() {
        let tensor = stage.tensor;
        let needs_gaps = || conflicts(tensor).unwrap_or_else(|| may_conflict(tensor));
        if movable.remove(&tensor) && chooser.about(tensor).follows("gaps", needs_gaps()) {
            placements.insert(tensor, with_gaps(tensor));
        }
        if tensor.is_buffer() || local.contains(&tensor) || !stage.body.only_moves_data() {
            continue;
        }
        for (piece, index) in stage.body.loads() {
            let is_free = movable.contains(&piece) && !local.contains(&piece);
            let Some(start) = start_of_piece(tensor, stage.body, piece, &index).filter(|_| is_free) else { continue };
            movable.remove(&piece);
            let whole = placements.get(&tensor).copied().unwrap_or(dense(tensor));
            placements.insert(piece, Placement { start: whole.start + start, ..whole });
            let own = Expr::load(tensor, Tensor::coordinates(&tensor.shape()));
            stage.body = stage.body.replace(Expr::load(piece, index), own);
        }
    }
    for kernel in kernels {
        let placed = kernel.tensors().into_iter().filter_map(|tensor| Some((tensor, *placements.get(&tensor)?)));
        kernel.placements = placed.collect();
    }
}

fn row_length(tensor: Tensor) -> Dim {
    tensor.dim(tensor.rank() - 1)
}

fn dense(tensor: Tensor) -> Placement {
    Placement { host: tensor, start: 0 }
}

/// What `stage` loads with each lane from another row.
fn sources_read_across(stage: &Stage) -> Vec<Tensor> {
    let Some(axis) = vector_axis(stage.tensor).filter(|_| !stage.body.has_reduction()) else {
        return Vec::new();
    };
    let lanes = stage.tensor.axes()[axis];
    let is_across = |index: &[Dim]| {
        index
            .split_last()
            .is_some_and(|(at, rows)| at.has_index() && !at.uses(lanes) && rows.iter().any(|at| at.uses(lanes)))
    };
    stage.body.loads().into_iter().filter(|(_, index)| is_across(index)).map(|(source, _)| source).collect()
}

/// `None` if a call decides it.
fn conflicts(tensor: Tensor) -> Option<bool> {
    let has_rows = tensor.count() != row_length(tensor);
    Some(has_rows && row_length(tensor).constant()? * tensor.dtype().bytes() as i64 % FAR_BYTES as i64 == 0)
}

/// A place for `tensor` with one more cache line to each row, or with an odd number of lines if its length is dynamic.
fn with_gaps(tensor: Tensor) -> Placement {
    let line = ALIGNMENT / tensor.dtype().bytes();
    let length = row_length(tensor);
    let pitch = if length.constant().is_some() { length + line } else { (length.div_ceil(line) / 2 * 2 + 1) * line };
    let shape = replaced(&tensor.shape(), tensor.rank() - 1, pitch);
    dense(Tensor::new(tensor.dtype(), &shape, Definition::Blank, tensor.origin()))
}

/// Where each row of `piece` starts in the same row of `whole`, if `body` puts all of it there by loading `index`.
fn start_of_piece(whole: Tensor, body: Expr, piece: Tensor, index: &[Dim]) -> Option<i64> {
    let axes = whole.axes();
    let (&column, outer) = axes.split_last()?;
    let (&at, rows) = index.split_last()?;
    let start = (Dim::from(column) - at).constant()?;
    let length = row_length(piece).constant()?;
    let lies_inside = start >= 0 && start + length <= column.extent().constant()?;

    let [own_rows, piece_rows] = [whole, piece].map(|tensor| tensor.shape()[..tensor.rank() - 1].to_vec());
    let row = Dim::flatten(&Vec::from_iter(outer.iter().map(|&axis| Dim::from(axis))), &own_rows);
    let has_same_rows = Dim::product(&own_rows) == Dim::product(&piece_rows) && Dim::flatten(rows, &piece_rows) == row;
    let is_all_there = || {
        let within = [(column, Dim::from(Var::index("j", length)) + start)];
        body.substitute(&within) == Expr::load(piece, index.to_vec()).substitute(&within)
    };
    (matches!(body.node(), Node::Guard(..)) && lies_inside && has_same_rows && is_all_there()).then_some(start)
}
