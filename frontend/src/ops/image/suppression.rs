//! Non-maximum suppression. Each class of each image is a task, which compares a box with a vector of kept ones at a time.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        helpers::ranking::{Ranking, position_of, precedes, require_sortable},
        indexing::shape::extents,
    },
    value::Value,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{Result, RoutineBuilder, SortList, Store, Variable},
};

pub const OPERATORS: &[Operator] = &[op("NonMaxSuppression", non_max_suppression)];

/// A box is compared with this many kept ones before the search can end.
const BLOCK: i64 = 64;
/// This many boxes are first sorted for each that may be kept.
const SURPLUS: i64 = 16;

/// The low edges on both axes, the high edges, and the area.
type Rectangle = [Expr; 5];

fn rectangle(boxes: Tensor, image: Dim, at: Dim, is_centred: bool) -> Rectangle {
    let edges = |axis: i64| {
        let a = boxes.at(&[image, at, axis.into()]);
        let b = boxes.at(&[image, at, (axis + 2).into()]);
        if is_centred { [a - b * 0.5, a + b * 0.5] } else { [a.min(b), a.max(b)] }
    };
    let [top, bottom] = edges(0);
    let [left, right] = edges(1);
    [top, left, bottom, right, (bottom - top).max(0.0) * (right - left).max(0.0)]
}

/// Whether the intersection over union exceeds `threshold`. With a NaN for an edge, the area is one and it does not.
fn overlaps(a: Rectangle, b: Rectangle, threshold: Expr) -> Expr {
    let shared_length = |axis: usize| {
        let low = a[axis].less(b[axis]).select(b[axis], a[axis]);
        let high = a[axis + 2].less(b[axis + 2]).select(a[axis + 2], b[axis + 2]);
        high - low
    };
    let shared = shared_length(0) * shared_length(1);
    shared_length(0).greater(0.0) & shared.greater(0.0) & (shared / (a[4] + b[4] - shared)).greater(threshold)
}

/// The boxes that a task has kept, followed by empty ones up to the end of a block.
struct Kept {
    /// Indexed by the block, the part of a [`Rectangle`], and the box.
    blocks: Tensor,
    count: Variable,
}

impl Kept {
    fn new(r: &mut RoutineBuilder, dtype: DType, capacity: Dim) -> Self {
        let blocks = r.local(dtype, &[capacity.div_ceil(BLOCK), 5.into(), BLOCK.into()]);
        Self { blocks, count: r.variable(Expr::index(0)) }
    }

    fn push(&self, r: &mut RoutineBuilder, rectangle: Rectangle) {
        let slot = r.index(self.count.get(), self.blocks.dim(0) * BLOCK);
        let index = |part: usize, at: Dim| [slot / BLOCK, part.into(), at];
        r.when(Expr::condition((slot % BLOCK).equals(0)), |r| {
            let zero = Expr::int(self.blocks.dtype(), 0);
            r.map(BLOCK.into(), |at| (0..5).map(|part| Store::new(self.blocks, &index(part, at), zero)).collect());
        });
        (0..5).for_each(|part| r.store(self.blocks, &index(part, slot % BLOCK), rectangle[part]));
        r.add(self.count, 1);
    }

    /// Whether none of them overlaps `candidate`.
    fn admits(&self, r: &mut RoutineBuilder, candidate: Rectangle, threshold: Expr) -> Expr {
        let block = r.variable(Expr::index(0));
        let hits = r.variable(Expr::int(DType::I32, 0));
        r.repeat_while(hits.get().equals(0) & (block.get() * BLOCK).less(self.count.get()), |r| {
            let current = r.index(block.get(), self.blocks.dim(0));
            let kept = |at: Dim| std::array::from_fn(|part| self.blocks.at(&[current, part.into(), at]));
            let hit = |at: &[Dim]| overlaps(candidate, kept(at[0]), threshold).cast(DType::I32);
            r.set(hits, Expr::reduce(Binary::Add, &[BLOCK.into()], hit));
            r.add(block, 1);
        });
        hits.get().equals(0)
    }
}

/// A scalar input, which some exporters leave out by making it empty.
fn setting(n: &mut OnnxNode, position: usize) -> Result<Option<Expr>> {
    if n.optional(position)?.is_some_and(|input| input.count().is(0)) { Ok(None) } else { n.scalar_input(position) }
}

fn non_max_suppression(n: &mut OnnxNode) -> Result<Outputs> {
    let boxes = n.float_input(0)?;
    let scores = n.float_input(1)?;
    let [batch, classes, count] = extents(n, 1)?;
    n.require_shape(0, &[batch, count, 4.into()])?;
    require_sortable(n, count)?;
    let is_centred = n.flag("center_point_box", false)?;
    let limit = setting(n, 2)?.map_or(0.into(), |limit| n.size(limit)).smaller(count);
    let most_overlap = setting(n, 3)?.map_or(Expr::int(boxes.dtype(), 0), |threshold| threshold.cast(boxes.dtype()));
    let least_score = setting(n, 4)?.map(|threshold| threshold.cast(scores.dtype()));
    let ranking = Ranking { dtype: scores.dtype(), is_descending: true };
    let chosen = n.blank(DType::I64, &[batch, classes, limit]);
    let counts = n.blank(DType::I64, &[batch, classes]);
    n.routine_for_each(&[batch, classes], |r, row| {
        let score = |at: Dim| scores.at(&[row[0], row[1], at]);
        let least_score = least_score.map(|least| r.hold(least));
        let most_overlap = r.hold(most_overlap);
        let kept = Kept::new(r, boxes.dtype(), limit);
        let consider = |r: &mut RoutineBuilder, item: &[Expr], _| {
            let at = r.index(position_of(item), count);
            let candidate = rectangle(boxes, row[0], at, is_centred).map(|part| r.hold(part));
            let is_admitted = kept.admits(r, candidate, most_overlap);
            r.when(is_admitted, |r| {
                let rank = r.index(kept.count.get(), limit);
                r.store(chosen, &[row[0], row[1], rank], Expr::index(at));
                kept.push(r, candidate);
            });
        };
        let has_room = kept.count.get().less(limit);
        // The few scores above `divide` mostly fill the result, and then the others are never sorted.
        let divide = r.hold(high_score(score, count, limit));
        let rounds = least_score.map_or(Expr::index(2), |least| divide.greater(least).cast(DType::I64) + 1);
        let round = r.variable(Expr::index(0));
        r.repeat_while(round.get().less(rounds) & has_room, |r| {
            let is_second = r.hold(round.get().equals(1));
            let is_candidate = |at: Dim| {
                let is_in_round = score(at).at_most(divide).equals(is_second);
                least_score.map_or(is_in_round, |least| is_in_round & score(at).greater(least))
            };
            let candidates = SortList::new(r, count, ranking.words(), &precedes);
            r.for_each_where(count, is_candidate, |r, at| candidates.push(r, &ranking.item(score(at), at)));
            candidates.for_each_in_order(r, |_| has_room, consider);
            r.add(round, 1);
        });
        r.store(counts, row, kept.count.get());
    });
    Ok(Value::native(triples(n, chosen, counts)).into())
}

/// The largest of a sample of the `count` scores, which about [`SURPLUS`] times `limit` of them exceed.
fn high_score(score: impl Fn(Dim) -> Expr, count: Dim, limit: Dim) -> Expr {
    let stride = limit * SURPLUS + 1;
    Expr::reduce(Binary::Max, &[count / stride], |at| score(((at[0] + 1) * stride - 1).smaller(count - 1)))
}

/// The image, the class and the box of each of the first `counts` that are `chosen`.
fn triples(n: &mut OnnxNode, chosen: Tensor, counts: Tensor) -> Tensor {
    let total = n.size(Expr::sum(&counts.shape(), |row| counts.at(row)));
    let y = n.blank(DType::I64, &[total, 3.into()]);
    n.routine(|r| {
        let next = r.variable(Expr::index(0));
        r.for_each(&counts.shape(), |r, row| {
            let count = r.index(counts.at(row), chosen.dim(2) + 1);
            r.for_each(&[count], |r, rank| {
                let triple = [Expr::index(row[0]), Expr::index(row[1]), chosen.at(&[row, rank].concat())];
                let at = r.index(next.get(), total);
                (0..3).for_each(|part| r.store(y, &[at, part.into()], triple[part]));
                r.add(next, 1);
            });
        });
    });
    y
}
