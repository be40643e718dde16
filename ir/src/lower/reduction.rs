//! Reductions as loops. Those over the same indices share one loop, which hides their latency.

use super::{emitter::Emitter, integer::Integers};
use crate::{
    Binary, DType, Dim, Expr, Node, Var,
    expr::certain_reductions,
    loops::{Op, Value},
    scalar,
    schedule::vectors::is_lane_type,
};

/// A reduction of at most this many steps is written out, as a 7×7 depthwise window is.
const MOST_UNROLLED_STEPS: i64 = 49;
const MOST_UNROLLED_NODES: usize = 400;
/// Independent partial sums of a reduction along the lanes.
const PARTIAL_SUMS: usize = 4;

/// Whether a reduction over `vars` is short enough to be written out.
pub fn is_short(vars: &[Var], body: Expr) -> bool {
    let steps = vars.iter().try_fold(1i64, |steps, var| steps.checked_mul(var.extent().constant()?));
    steps
        .is_some_and(|steps| steps <= MOST_UNROLLED_STEPS && steps as usize * body.nodes().len() <= MOST_UNROLLED_NODES)
}

/// Every combination of values of `vars`, which have constant extents, in row-major order.
pub fn combinations(vars: &[Var]) -> Vec<Vec<(Var, Dim)>> {
    vars.iter().fold(vec![Vec::new()], |outer, &var| {
        let extend = |bindings: Vec<(Var, Dim)>| {
            (0..var.extent().estimate()).map(move |at| [&bindings[..], &[(var, at.into())]].concat())
        };
        outer.into_iter().flat_map(extend).collect()
    })
}

/// Writes out the short reductions in `formula`.
pub fn unroll(formula: Expr) -> Expr {
    formula.rewrite(&mut |expr| match expr.node() {
        Node::Reduce(op, vars, body) if is_short(&vars, body) => {
            let terms = combinations(&vars).into_iter().map(|bindings| unroll(body.substitute(&bindings)));
            terms.reduce(|total, term| match (op, term.node()) {
                (Binary::Add, Node::Binary(Binary::Mul, a, b)) => a.mul_add(b, total),
                _ => total.binary(op, term),
            })
        }
        _ => None,
    })
}

fn parts(reduction: Expr) -> (Binary, Vec<Var>, Expr) {
    let Node::Reduce(op, vars, body) = reduction.node() else { unreachable!("this is a reduction") };
    (op, vars, body)
}

impl Emitter<'_> {
    /// Evaluates the reductions of several formulas that differ only in their indices, jointly.
    pub fn jam(&mut self, formulas: &[Expr]) {
        let mut pending: Vec<Expr> = formulas.iter().flat_map(|&formula| certain_reductions(formula)).collect();
        pending.retain(|&reduction| is_lane_type(reduction.dtype()) && self.recall(reduction).is_none());
        while let Some(&first) = pending.first() {
            let mut alike: Vec<Expr> = pending.extract_if(.., |other| parts(*other).1 == parts(first).1).collect();
            alike.dedup();
            alike.truncate(2 * PARTIAL_SUMS);
            for (&reduction, value) in alike.iter().zip(self.reductions(&alike)) {
                self.remember(reduction, value);
            }
        }
    }

    fn accumulate(&mut self, op: Binary, total: Value, term: Expr) -> Value {
        if let (Binary::Add, Node::Binary(Binary::Mul, a, b), true) = (op, term.node(), term.dtype().is_float()) {
            let a = self.value(a);
            let b = self.value(b);
            return self.mul_add(a, b, total);
        }
        let value = if self.code.type_of(total).is_vector() { self.vector_of(term) } else { self.value(term) };
        self.binary(op, term.dtype(), total, value)
    }

    /// The values of reductions that run over the same indices.
    pub fn reductions(&mut self, reductions: &[Expr]) -> Vec<Value> {
        let (op, vars, body) = parts(reductions[0]);
        if reductions.len() == 1
            && self.is_vector_code()
            && !self.varies(reductions[0])
            && runs_along_lanes(&vars, body)
        {
            return vec![self.along_lanes(op, &vars, body)];
        }
        let identity = |this: &mut Self, reduction: Expr| {
            let identity = Expr::constant(reduction.dtype(), scalar::identity(parts(reduction).0, reduction.dtype()));
            if this.varies(reduction) { this.vector_of(identity) } else { this.value(identity) }
        };
        let initial: Vec<Value> = reductions.iter().map(|&reduction| identity(self, reduction)).collect();
        self.over_all(&vars, false, &initial, &mut |this, totals| {
            reductions
                .iter()
                .map(|&reduction| parts(reduction))
                .zip(totals)
                .map(|((op, _, body), &total)| this.accumulate(op, total, body))
                .collect()
        })
    }

    /// Reduces whole vectors of the innermost index, and then the lanes.
    fn along_lanes(&mut self, op: Binary, vars: &[Var], body: Expr) -> Value {
        let (&inner, outer) = vars.split_last().expect("a reduction has an index");
        let dtype = body.dtype();
        let lanes = self.lanes();
        let extent = inner.extent();
        let identity = self.vector_of(Expr::constant(dtype, scalar::identity(op, dtype)));
        let chains = if extent.estimate() >= 2 * (PARTIAL_SUMS * lanes) as i64 {
            PARTIAL_SUMS
        } else {
            2.min((extent.estimate() as usize / lanes).max(1))
        };
        let step = |this: &mut Self, total: Value, start: Dim| {
            this.with_lanes(lanes.into(), |this, lane| {
                this.accumulate(op, total, body.substitute(&[(inner, start + lane)]))
            })
        };
        let totals = self.over_all(outer, false, &vec![identity; chains], &mut |this, totals| {
            let group = Var::index("g", extent / (chains * lanes));
            let mut totals = this.over(group, false, totals, |this, totals| {
                totals
                    .iter()
                    .enumerate()
                    .map(|(chain, &total)| step(this, total, (Dim::from(group) * chains + chain) * lanes))
                    .collect()
            });
            let single = Var::index("g", extent / lanes % chains);
            totals[0] = this.over(single, false, &totals[..1], |this, total| {
                vec![step(this, total[0], (group.extent() * chains + single) * lanes)]
            })[0];
            let rest = extent % lanes;
            let has_rest = this.integer(rest.at_least(1));
            totals[0] = this.branch(has_rest, |this, has_rest| {
                if !has_rest {
                    return vec![totals[0]];
                }
                let term = this
                    .with_lanes(rest, |this, lane| this.vector_of(body.substitute(&[(inner, extent - rest + lane)])));
                let is_used =
                    this.with_lanes(lanes.into(), |this, lane| this.vector_of(Expr::condition(lane.below(rest))));
                let term = this.code.select(is_used, term, identity);
                vec![this.binary(op, dtype, totals[0], term)]
            })[0];
            totals
        });
        let total = totals.into_iter().reduce(|a, b| self.binary(op, dtype, a, b)).expect("there is a chain");
        self.across_lanes(op, dtype, total)
    }

    /// Reduces the lanes of `total`. A scalar is its own result.
    pub fn across_lanes(&mut self, op: Binary, dtype: DType, mut total: Value) -> Value {
        let lanes = if self.code.type_of(total).is_vector() { self.lanes() } else { 1 };
        for distance in (0..lanes.ilog2()).rev() {
            let swapped = self.code.pure(self.code.type_of(total), Op::SwapLanes(total, 1 << distance));
            total = self.binary(op, dtype, total, swapped);
        }
        self.uniform(total, dtype)
    }
}

/// Whether lanes that differ in the innermost of `vars` would all take one path and load together.
fn runs_along_lanes(vars: &[Var], body: Expr) -> bool {
    let inner = vars[vars.len() - 1];
    let suits = |expr: &Expr| match expr.node() {
        _ if !expr.uses(inner) => true,
        Node::Guard(holds, ..) => !holds.uses(inner),
        Node::Lookup { position, .. } => !position.uses(inner),
        Node::Reduce(..) => false,
        _ => true,
    };
    is_lane_type(body.dtype())
        && body.dtype() != DType::Bool
        && inner.extent().estimate() >= 4
        && body.nodes().iter().all(suits)
}
