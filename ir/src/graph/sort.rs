//! Sorting and selecting inside a routine, by quicksort's partition, which has no branch on the data.

use super::{RoutineBuilder, Variable};
use crate::{DType, Dim, Expr, Tensor};

/// A list has fewer items than this.
pub const MOST_SORTED: i64 = 1 << 32;

/// Whether the first item comes before the second. Of any two in a list, one must.
pub type Precedes<'a> = &'a dyn Fn(&[Expr], &[Expr]) -> Expr;

/// Items that a task collects and then orders. Each is a few `i64` words.
pub struct SortList<'a> {
    items: Tensor,
    /// Where a partition sets aside the items that go behind its pivot.
    spare: Tensor,
    precedes: Precedes<'a>,
    length: Variable,
    /// Pivots are drawn from this, so no natural order of the items is slow.
    seed: Variable,
}

impl<'a> SortList<'a> {
    pub fn new(r: &mut RoutineBuilder, capacity: Dim, words: usize, precedes: Precedes<'a>) -> Self {
        let [items, spare] = [(); 2].map(|()| r.local(DType::I64, &[capacity, words.into()]));
        Self { items, spare, precedes, length: r.variable(Expr::index(0)), seed: r.variable(Expr::index(0)) }
    }

    pub fn is_full(&self) -> Expr {
        self.length.get().equals(self.items.dim(0))
    }

    /// The list must not be full.
    pub fn push(&self, r: &mut RoutineBuilder, item: &[Expr]) {
        put(r, self.items, self.length.get(), item);
        r.add(self.length, 1);
    }

    /// Drops all but the first `count` in order, of which there must be from one to all, and gives the last of those.
    pub fn truncate(&self, r: &mut RoutineBuilder, count: Dim) -> Vec<Expr> {
        let last = Expr::index(count - 1);
        let low = r.variable(Expr::index(0));
        let high = r.variable(self.length.get());
        r.repeat_while(low.get().less(high.get()), |r| {
            let pivot = self.partition(r, low.get(), high.get());
            r.set(low, pivot.at_most(last).select(pivot + 1, low.get()));
            r.set(high, pivot.at_least(last).select(pivot, high.get()));
        });
        r.set(self.length, count);
        get(r, self.items, last)
    }

    /// Runs `body` on each item and its rank, in order, while `goes_on` holds of that rank. Only as much is
    /// sorted as that takes.
    pub fn for_each_in_order(
        &self,
        r: &mut RoutineBuilder,
        goes_on: impl FnOnce(Expr) -> Expr,
        body: impl FnOnce(&mut RoutineBuilder, &[Expr], Expr),
    ) {
        // A stack of the pivots ahead, with the nearest on top and the end of the list at the bottom.
        let ends = r.local(DType::I64, &[self.items.dim(0) + 1, 1.into()]);
        let top = r.variable(Expr::index(0));
        let end = r.variable(self.length.get());
        put(r, ends, top.get(), &[end.get()]);
        let rank = r.variable(Expr::index(0));
        r.repeat_while(rank.get().less(self.length.get()) & goes_on(rank.get()), |r| {
            r.repeat_while((rank.get() + 1).less(end.get()), |r| {
                let pivot = self.partition(r, rank.get(), end.get());
                r.set(end, pivot);
                r.add(top, 1);
                put(r, ends, top.get(), &[pivot]);
            });
            let item = get(r, self.items, rank.get());
            body(r, &item, rank.get());
            r.set(top, top.get() - rank.get().equals(end.get()).cast(DType::I64));
            let nearest = get(r, ends, top.get());
            r.set(end, nearest[0]);
            r.add(rank, 1);
        });
    }

    /// Puts some item of `low..high` in its final slot, with those that precede it in front, and gives that slot.
    fn partition(&self, r: &mut RoutineBuilder, low: Expr, high: Expr) -> Expr {
        // A linear congruential generator, whose top bits are the good ones.
        r.set(self.seed, (self.seed.get() * 1_664_525 + 1_013_904_223) & i64::from(u32::MAX));
        let drawn = r.hold(low + (((self.seed.get() >> 1) * (high - low)) >> 31));
        let pivot = get(r, self.items, drawn);
        let last = get(r, self.items, high - 1);
        put(r, self.items, drawn, &last);
        // Each item is written to both sides, and stays on one. No load has to wait for those stores.
        let split = r.variable(low);
        let next = r.variable(low);
        r.repeat_while(next.get().less(high - 1), |r| {
            let item = get(r, self.items, next.get());
            put(r, self.items, split.get(), &item);
            put(r, self.spare, next.get() - split.get(), &item);
            r.add(split, (self.precedes)(&item, &pivot).cast(DType::I64));
            r.add(next, 1);
        });
        put(r, self.items, split.get(), &pivot);
        let behind = r.index(high - 1 - split.get(), self.items.dim(0));
        r.for_each(&[behind], |r, at| {
            let item = get(r, self.spare, Expr::index(at[0]));
            put(r, self.items, split.get() + (at[0] + 1), &item);
        });
        split.get()
    }
}

fn get(r: &mut RoutineBuilder, items: Tensor, slot: Expr) -> Vec<Expr> {
    let slot = r.index(slot, items.dim(0));
    (0..items.dim(1).estimate()).map(|word| r.hold(items.at(&[slot, word.into()]))).collect()
}

fn put(r: &mut RoutineBuilder, items: Tensor, slot: Expr, item: &[Expr]) {
    let slot = r.index(slot, items.dim(0));
    item.iter().enumerate().for_each(|(word, &value)| r.store(items, &[slot, word.into()], value));
}
