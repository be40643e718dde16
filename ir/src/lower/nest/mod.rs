//! The loops of a stage, in the shape that the schedule gives them.

mod bits;
mod contraction;
mod dot;
mod jam;
mod matrices;
mod padding;
mod partial_sums;
mod prefetch;
mod runs;
mod transpose;
mod unswitch;
mod vectors;
mod words;

use super::formula::{Emitter, as_load};
use crate::{
    Dim, Var,
    analysis::vectors::is_bitwise,
    graph::Store,
    schedule::{Looped, Loops, Shape, nest::Nest},
};
use jam::Jammed;

/// Writes one tile, in which every axis has an element.
pub fn write(e: &mut Emitter, nest: &Nest, loops: &Loops) {
    unswitch::unswitched(e, nest, loops, in_shape);
}

fn in_shape(e: &mut Emitter, nest: &Nest, loops: &Loops) {
    if let Shape::Tiles(tile, epilogue) = loops.shape {
        return contraction::register_tiles(e, &nest.loops(&[]), nest.store, tile, epilogue);
    }
    let (mut vars, stores) = nest.arranged(&loops.cases, loops.shape);
    let Some(inner) = vars.pop() else { return vectors::perform(e, &stores) };
    let across = loops.shape.outer_axis().map(|axis| nest.axes[axis]);
    vars.retain(|&var| Some(var) != across);
    match (loops.shape, across) {
        (Shape::Transposing { .. }, Some(across)) => {
            e.nest(&vars, |e| transpose::transposing(e, across, inner, stores[0]));
        }
        (Shape::Vectors { unroll, jam: Some(jam) }, Some(across)) => {
            e.written_out = jam.tap.and_then(|tap| Some(Looped::find(stores[0].value)?.taps[tap]));
            let jammed = Jammed { across, count: jam.count, inner, unroll };
            let row = vars.last().copied().filter(|_| jam.prefetches);
            e.nest(&vars, |e| if jam.peels { jammed.peeled(e, stores[0], row) } else { jammed.everywhere(e, &stores) });
        }
        (Shape::ShortRows { has_lane_per_row: true, .. }, _) => {
            let row = vars.pop().expect("there are rows");
            e.nest(&vars, |e| words::in_words(e, row, inner, stores[0]));
        }
        (shape, _) => {
            let is_in_order = matches!(shape, Shape::Vectors { .. });
            e.overrun_limit = vars.last().filter(|_| is_in_order).and_then(|&row| end_of_rows(&stores, row, inner));
            e.nest(&vars, |e| in_versions(e, inner, &stores, loops));
        }
    }
}

/// The innermost loop, behind a test for its faster version if it has one.
fn in_versions(e: &mut Emitter, inner: Var, stores: &[Store], loops: &Loops) {
    let version = loops.version.and_then(|version| version.of(stores[0], inner, e.lanes()));
    let Some((holds, faster)) = version else { return innermost(e, inner, stores, loops.shape) };
    e.either(holds, |e, holds| match (holds, loops.shape) {
        (true, Shape::ReducedLanes) => vectors::fetching_groups(e, inner, &[faster], 1, &[]),
        (true, shape) => innermost(e, inner, &[faster], shape),
        (false, shape) => innermost(e, inner, stores, shape),
    });
}

fn innermost(e: &mut Emitter, inner: Var, stores: &[Store], shape: Shape) {
    match shape {
        Shape::Scalars { unroll: unroll @ 2.. } => vectors::as_plain_loops(e, inner, stores, unroll, vectors::scalars),
        Shape::Vectors { unroll, .. } if stores.iter().all(|store| is_bitwise(store.value)) => {
            vectors::as_plain_loops(e, inner, stores, unroll, bits::whole_vectors)
        }
        Shape::Vectors { unroll, .. } => vectors::vector_loop(e, inner, stores, unroll),
        Shape::ShortRows { unroll, .. } => vectors::widest(e, inner, stores, unroll),
        _ => e.nest(&[inner], |e| vectors::perform(e, stores)),
    }
}

/// The offset that follows all that the loops over `row` and `inner` write, if they write it in order and with no gap.
fn end_of_rows(stores: &[Store], row: Var, inner: Var) -> Option<Dim> {
    let [store] = stores else { return None };
    // What is in place already is not written, and so is a gap.
    let (_, offset) = as_load(store.place).filter(|_| !store.value.nodes().contains(&store.place))?;
    let has_no_gap = offset.is_contiguous_along(inner) && offset.stride(row) == Some(inner.extent());
    has_no_gap.then(|| offset.substitute(&[(row, 0.into()), (inner, 0.into())]) + row.extent() * inner.extent())
}
