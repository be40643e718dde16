//! Unroll-and-jam: positions along an outer axis that are computed at once, so that they share their loads.

use super::vectors::{fetching_groups, in_groups, overlapping, substituted, vector_loop};
use crate::{Dim, Expr, Node, Var, expr::certain_nodes, graph::Store, lower::formula::Emitter};
use rustc_hash::FxHashSet;

/// The loops over two axes. So many positions along `across`, and so many vectors along `inner`, are computed at once.
#[derive(Clone, Copy)]
pub struct Jammed {
    pub across: Var,
    pub count: usize,
    pub inner: Var,
    pub unroll: usize,
}

impl Jammed {
    pub fn everywhere(self, e: &mut Emitter, stores: &[Store]) {
        let Self { across, count, inner, unroll } = self;
        e.either(across.extent().at_least(count), |e, has_enough| {
            if has_enough {
                in_groups(e, across.extent(), count, |e, at| vector_loop(e, inner, &self.group(stores, at), unroll));
            } else {
                e.nest(&[across], |e| vector_loop(e, inner, stores, unroll));
            }
        });
    }

    /// Only where no tap meets a border, and there without the tests. With the index of the loop around, each group
    /// prefetches for the next, since the CPU cannot follow so many short streams.
    pub fn peeled(self, e: &mut Emitter, store: Store, row: Option<Var>) {
        let Self { across, count, inner, unroll } = self;
        let mut interior = Interior { across, inner, start: 0.into(), end: across.extent(), exists: 1.into() };
        let untested = [Store { value: interior.untested(store.value), ..store }];
        let length = interior.end - interior.start;
        let length = e.opaque(across.extent() + 1, length * length.at_least(count) * interior.exists);

        let group = Var::index("w", length.div_ceil(count));
        e.for_each(group, |e| {
            let start = interior.start + overlapping(e, group, count, length);
            let start = e.opaque(across.extent(), start);
            let stores = self.group(&untested, start);
            match row {
                Some(row) => fetching_groups(e, inner, &stores, unroll, &self.next_loads(&untested, start, row)),
                None => vector_loop(e, inner, &stores, unroll),
            }
        });

        let border = Var::index("w", across.extent() - length);
        e.for_each(border, |e| {
            let position = e.opaque(across.extent(), length * Dim::from(border).at_least(interior.start) + border);
            vector_loop(e, inner, &substituted(&[store], across, position), e.chains);
        });
    }

    fn group(self, stores: &[Store], start: Dim) -> Vec<Store> {
        (0..self.count).flat_map(|at| substituted(stores, self.across, start + at)).collect()
    }

    /// What the group after the one at `start` loads, apart from what that one and the `row` before have loaded.
    fn next_loads(self, stores: &[Store], start: Dim, row: Var) -> Vec<Expr> {
        let next = self.group(stores, start + self.count);
        let earlier = [self.group(stores, start), substituted(&next, row, Dim::from(row) - 1)].concat();
        let mut known: FxHashSet<Expr> = loads(&earlier).collect();
        loads(&next).filter(|&load| known.insert(load)).collect()
    }
}

fn loads(stores: &[Store]) -> impl Iterator<Item = Expr> {
    stores.iter().flat_map(|store| certain_nodes(store.value)).filter(|expr| matches!(expr.node(), Node::Load(..)))
}

/// The values of `across` at which some tests pass, whatever `inner` is.
struct Interior {
    across: Var,
    inner: Var,
    start: Dim,
    end: Dim,
    /// The tests that depend on neither.
    exists: Dim,
}

impl Interior {
    /// `formula` without those tests that the interior can be narrowed to pass.
    fn untested(&mut self, formula: Expr) -> Expr {
        formula.rewrite(&mut |expr| {
            let Node::Guard(holds, then, _) = expr.node() else { return None };
            let is_known = holds.vars().iter().all(|var| var != self.inner && formula.uses(var));
            let is_border = is_known && matches!(then.node(), Node::Load(..));
            self.slacks(holds).filter(|_| is_border)?.into_iter().for_each(|slack| self.narrow(slack));
            Some(then)
        })
    }

    /// What `holds` demands to be at least 0, each as its first value and its change along `across`.
    fn slacks(&self, holds: Dim) -> Option<Vec<(Dim, i64)>> {
        let first = |slack: Dim| slack.substitute(&[(self.across, 0.into())]);
        holds.slacks()?.into_iter().map(|slack| Some((first(slack), slack.stride(self.across)?.constant()?))).collect()
    }

    fn narrow(&mut self, (first, change): (Dim, i64)) {
        match change {
            0 => self.exists = self.exists.and(first.at_least(0)),
            1.. => self.start = self.start.larger((-first).div_ceil(change)),
            _ => self.end = self.end.smaller(first / -change + 1),
        }
    }
}
