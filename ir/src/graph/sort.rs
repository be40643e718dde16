//! Sorting and compaction, the routines that several operators share.

use super::{Builder, builder::Key};
use crate::{DType, Dim, Expr, Tensor};

const INTERNAL: &str = "internal error: a sort left its bounds";

impl Builder {
    /// For each index of `batch`, the positions `0..count` in sorted order, by a stable merge sort.
    /// `precedes(batch, a, b)` says whether the item at `a` must come strictly before that at `b`.
    pub fn sorted_positions(
        &mut self,
        batch: &[Dim],
        count: Dim,
        precedes: impl Fn(&[Dim], Dim, Dim) -> Expr,
    ) -> Tensor {
        let identity = self.map(&[batch, &[count]].concat(), |at| Expr::index(at[batch.len()]));
        let order = self.pin(identity);
        let merged = self.zeros(DType::I64, &[count]);
        let [width, left, right, middle, end] = [(); 5].map(|()| self.zeros(DType::I64, &[]));
        let get = |local: Tensor| local.at(&[]);
        self.routine(|r| {
            r.for_each(batch, |r, row| {
                let item = |position: Expr| position.lookup(count, INTERNAL, |at| order.at(&[row, &[at]].concat()));
                r.store(width, &[], Expr::index(1));
                r.repeat_while(get(width).less(count), |r| {
                    r.store(end, &[], Expr::index(0));
                    r.for_each(&[count], |r, out| {
                        r.when(get(end).equals(out[0]), |r| {
                            r.store(left, &[], get(end));
                            r.store(middle, &[], (get(left) + get(width)).min(count));
                            r.store(right, &[], get(middle));
                            r.store(end, &[], (get(middle) + get(width)).min(count));
                        });
                        // A run that is used up is still read, at a valid position, and then ignored.
                        let a = item(get(left).min(count - 1));
                        let b = item(get(right).min(count - 1));
                        let b_first = b.lookup(count, INTERNAL, |b| a.lookup(count, INTERNAL, |a| precedes(row, b, a)));
                        let take = |r: &mut super::RoutineBuilder, item: Expr, cursor: Tensor| {
                            r.store(merged, out, item);
                            r.store(cursor, &[], get(cursor) + 1);
                        };
                        let takes_right = get(right).less(get(end)) & (get(left).equals(get(middle)) | b_first);
                        r.either(takes_right, |r| take(r, b, right), |r| take(r, a, left));
                    });
                    r.for_each(&[count], |r, at| r.store(order, &[row, at].concat(), merged.at(at)));
                    r.store(width, &[], get(width) * 2);
                });
            });
        });
        order
    }

    /// The positions at which a boolean vector is true, in order. Their number is a symbol, the same
    /// for the same vector, so tensors that are selected by one mask are known to agree in size.
    pub fn true_positions(&mut self, flags: Tensor) -> Tensor {
        self.once(Key::TruePositions(flags), |this| this.compact(flags))
    }

    fn compact(&mut self, flags: Tensor) -> Tensor {
        let capacity = flags.dim(0);
        let positions = self.zeros(DType::I64, &[capacity]);
        let found = self.zeros(DType::I64, &[]);
        self.routine(|r| {
            r.for_each(&[capacity], |r, at| {
                r.when(flags.at(at), |r| {
                    r.lookup(found.at(&[]), capacity, INTERNAL, |r, next| {
                        r.store(positions, &[next], Expr::index(at[0]))
                    });
                    r.store(found, &[], found.at(&[]) + 1);
                });
            });
        });
        let count = self.size(found.at(&[]));
        self.map(&[count], |at| positions.at(at))
    }
}
