//! Reductions as loops. Those over the same indices share one loop, which hides their latency.

use super::{
    Emitter,
    arithmetic::{binary, mul_add},
    dots::add_by_dot,
    legalize::{select, swap_lanes},
    long_sum::LongSum,
};
use crate::{
    Binary, DType, Dim, Expr, Machine, Node, Var,
    analysis::vectors::{can_reduce_along_lanes, is_lane_type},
    expr::certain_reductions,
    loops::Value,
    scalar,
    schedule::nest::combinations,
};
use itertools::Itertools;

#[derive(Clone)]
struct Reduction {
    op: Binary,
    vars: Vec<Var>,
    term: Expr,
}

impl Reduction {
    fn of(expr: Expr) -> Self {
        let Node::Reduce(op, vars, term) = expr.node() else { unreachable!("this is a reduction") };
        Self { op, vars, term }
    }

    fn identity(&self) -> Expr {
        Expr::constant(self.term.dtype(), scalar::identity(self.op, self.term.dtype()))
    }

    /// One block of it.
    fn within(&self, long: &LongSum) -> Self {
        Self { op: self.op, vars: long.inner.clone(), term: self.term.substitute(&long.cut) }
    }
}

/// Evaluates the reductions of several formulas that differ only in their indices, jointly.
pub fn jam(e: &mut Emitter, formulas: &[Expr]) {
    let mut pending: Vec<Expr> = formulas.iter().flat_map(|&formula| certain_reductions(formula)).collect();
    pending.retain(|&reduction| is_lane_type(reduction.dtype()) && e.recall(reduction).is_none());
    let kind = |reduction: Expr| {
        let Reduction { op, vars, term } = Reduction::of(reduction);
        (op, vars, term.dtype())
    };
    while let Some(&first) = pending.first() {
        let alike = pending.extract_if(.., |other| kind(*other) == kind(first)).unique().collect_vec();
        for batch in alike.chunks(e.machine.vector_registers - Machine::SPARE_REGISTERS) {
            for (&reduction, value) in batch.iter().zip(reductions(e, batch)) {
                e.remember(reduction, value);
            }
        }
    }
}

/// The values of reductions of one kind that run over the same indices.
pub fn reductions(e: &mut Emitter, exprs: &[Expr]) -> Vec<Value> {
    let mut all: Vec<Reduction> = exprs.iter().map(|&expr| Reduction::of(expr)).collect();
    if e.varies(exprs[0]) {
        all.iter_mut().for_each(|reduction| reduction.vars.sort_by_key(|&var| Some(var) == e.written_out));
    }
    let first = &all[0];
    if let [only] = &all[..] {
        // Lanes that the results do not use are free for the terms.
        if e.is_vector_code() && !e.varies(exprs[0]) && can_reduce_along_lanes(&only.vars, only.term) {
            return vec![along_lanes(e, only)];
        }
        if !e.is_vector_code() && e.chains > 1 && !only.term.dtype().is_float() && !only.term.has_reduction() {
            return vec![in_groups(e, only)];
        }
    }
    let identity =
        |&expr: &Expr| if e.varies(expr) { e.vector_of(first.identity()) } else { e.value(first.identity()) };
    let initial: Vec<Value> = exprs.iter().map(identity).collect();
    match LongSum::new(first.op, &first.vars, first.term, 1) {
        Some(long) => {
            let blocks: Vec<Reduction> = all.iter().map(|reduction| reduction.within(&long)).collect();
            long.write(e, &initial, |e| running(e, &blocks, &initial))
        }
        None => running(e, &all, &initial),
    }
}

/// One loop with one running total for each reduction.
fn running(e: &mut Emitter, all: &[Reduction], initial: &[Value]) -> Vec<Value> {
    let (written_out, looped): (Vec<Var>, Vec<Var>) = all[0].vars.iter().partition(|&&var| Some(var) == e.written_out);
    e.over_all(&looped, false, initial, &mut |e, totals| {
        let mut totals = totals.to_vec();
        for step in combinations(&written_out) {
            for (reduction, total) in all.iter().zip(&mut totals) {
                *total = accumulate(e, reduction.op, *total, reduction.term.substitute(&step));
            }
        }
        totals
    })
}

/// A scalar loop that takes a few terms in each iteration, since counting it would take as long as they do.
fn in_groups(e: &mut Emitter, reduction: &Reduction) -> Value {
    let Reduction { op, ref vars, term } = *reduction;
    let (&inner, outer) = vars.split_last().expect("a reduction has an index");
    let unroll = e.chains;
    let group = Var::index("g", inner.extent() / unroll);
    let rest = Var::index("g", inner.extent() % unroll);
    let step = |e: &mut Emitter, total: Value, at: Dim| accumulate(e, op, total, term.substitute(&[(inner, at)]));
    let identity = e.value(reduction.identity());
    e.over_all(outer, false, &[identity], &mut |e, total| {
        let total = e.over(group, false, total, |e, total| {
            vec![(0..unroll).fold(total[0], |total, at| step(e, total, Dim::from(group) * unroll + at))]
        });
        e.over(rest, false, &total, |e, total| vec![step(e, total[0], group.extent() * unroll + rest)])
    })[0]
}

fn accumulate(e: &mut Emitter, op: Binary, total: Value, term: Expr) -> Value {
    if let (Binary::Add, Node::Binary(Binary::Mul, a, b), true) = (op, term.node(), term.dtype().is_float()) {
        let a = e.value(a);
        let b = e.value(b);
        return mul_add(e, a, b, total);
    }
    if op == Binary::Add
        && let Some(sum) = add_by_dot(e, |_| total, term)
    {
        return sum;
    }
    let value = if e.code.type_of(total).is_vector() { e.vector_of(term) } else { e.value(term) };
    binary(e, op, term.dtype(), total, value)
}

/// Reduces whole vectors of the innermost index, and then the lanes.
fn along_lanes(e: &mut Emitter, reduction: &Reduction) -> Value {
    let Reduction { op, ref vars, term } = *reduction;
    let vectors = vars[vars.len() - 1].extent().constant().map_or(usize::MAX, |extent| extent as usize / e.lanes());
    let chains = if vectors >= 2 * e.chains { e.chains } else { vectors.clamp(1, e.chains.div_ceil(2)) };
    let identity = e.vector_of(reduction.identity());
    let total = match LongSum::new(op, vars, term, chains * e.lanes()) {
        Some(long) => {
            let block = reduction.within(&long);
            long.write(e, &[identity], |e| vec![in_chains(e, &block, chains, identity)])[0]
        }
        None => in_chains(e, reduction, chains, identity),
    };
    across_lanes(e, op, term.dtype(), total)
}

/// A vector whose lanes reduce to the result, from so many independent running totals.
fn in_chains(e: &mut Emitter, reduction: &Reduction, chains: usize, identity: Value) -> Value {
    let Reduction { op, ref vars, term } = *reduction;
    let (&inner, outer) = vars.split_last().expect("a reduction has an index");
    let lanes = e.lanes();
    let extent = inner.extent();
    let step = |e: &mut Emitter, total: Value, start: Dim| {
        e.with_lanes(lanes.into(), |e, lane| accumulate(e, op, total, term.substitute(&[(inner, start + lane)])))
    };
    let totals = e.over_all(outer, false, &vec![identity; chains], &mut |e, totals| {
        let group = Var::index("g", extent / (chains * lanes));
        let mut totals = e.over(group, false, totals, |e, totals| {
            let starts = (0..chains).map(|chain| (Dim::from(group) * chains + chain) * lanes);
            starts.zip(totals).map(|(start, &total)| step(e, total, start)).collect()
        });
        let single = Var::index("g", extent / lanes % chains);
        let start = (group.extent() * chains + single) * lanes;
        totals[0] = e.over(single, false, &totals[..1], |e, total| vec![step(e, total[0], start)])[0];
        totals[0] = with_last_terms(e, reduction, totals[0], identity);
        totals
    });
    totals.into_iter().reduce(|a, b| binary(e, op, term.dtype(), a, b)).expect("there is a chain")
}

/// `total` with the terms that fill no whole vector.
fn with_last_terms(e: &mut Emitter, reduction: &Reduction, total: Value, identity: Value) -> Value {
    let Reduction { op, ref vars, term } = *reduction;
    let inner = vars[vars.len() - 1];
    let rest = inner.extent() % e.lanes();
    e.choose(rest.at_least(1), |e, has_rest| {
        if !has_rest {
            return total;
        }
        let terms =
            e.with_lanes(rest, |e, lane| e.vector_of(term.substitute(&[(inner, inner.extent() - rest + lane)])));
        let is_used = e.with_lanes(e.lanes().into(), |e, lane| e.vector_of(Expr::condition(lane.below(rest))));
        let terms = select(e, is_used, terms, identity);
        binary(e, op, term.dtype(), total, terms)
    })
}

/// Reduces the lanes of `total`. A scalar is its own result.
pub fn across_lanes(e: &mut Emitter, op: Binary, dtype: DType, mut total: Value) -> Value {
    let lanes = if e.code.type_of(total).is_vector() { e.lanes() } else { 1 };
    for distance in (0..lanes.ilog2()).rev() {
        let swapped = swap_lanes(e, total, 1 << distance);
        total = binary(e, op, dtype, total, swapped);
    }
    e.uniform(total, dtype)
}
