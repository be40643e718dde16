//! A map as a loop nest whose innermost loop is vectorized.

use super::{
    emitter::{Emitter, as_load},
    integer::Integers,
    reduction::{self, combinations},
    runs::Run,
    sliding::slides,
};
use crate::{
    DType, Dim, Expr, Node, Var,
    expr::{certain_nodes, certain_reductions},
    loops::Builder,
    schedule::vectors::{case_axes, source_axis},
};

/// Vectors that are computed side by side, when each is a long chain of dependent operations.
pub const CHAINS: usize = 4;
/// The formulas that count as such a chain, in nodes. A longer one is not worth repeating.
pub const CHAIN_NODES: std::ops::RangeInclusive<usize> = 16..=120;

/// `place`, a flat load, gets `value`.
#[derive(Clone, Copy)]
pub struct Store {
    pub place: Expr,
    pub value: Expr,
}

impl Store {
    pub fn map(self, mut change: impl FnMut(Expr) -> Expr) -> Self {
        Self { place: change(self.place), value: change(self.value) }
    }

    pub fn substitute(self, bindings: &[(Var, Dim)]) -> Self {
        self.map(|formula| formula.substitute(bindings))
    }
}

fn substituted(stores: &[Store], var: Var, value: Dim) -> Vec<Store> {
    stores.iter().map(|store| store.substitute(&[(var, value)])).collect()
}

/// Joins the two innermost loops if every index is still affine in the result.
fn joined(vars: &[Var], stores: &[Store]) -> Option<(Vec<Var>, Vec<Store>)> {
    let (outer, &[high, low]) = vars.split_last_chunk()?;
    let is_affine = |expr: Expr| match expr.node() {
        Node::Load(_, index) => index[0]
            .stride(low)
            .is_some_and(|stride| !stride.has_index() && index[0].stride(high) == Some(stride * low.extent())),
        Node::Index(dim) | Node::Guard(dim, ..) => !dim.uses(low) && !dim.uses(high),
        _ => true,
    };
    stores.iter().flat_map(|store| [store.place, store.value]).flat_map(Expr::nodes).all(is_affine).then(|| {
        let both = Var::index("i", high.extent() * low.extent());
        (
            [outer, &[both]].concat(),
            stores.iter().map(|store| store.substitute(&[(high, 0.into()), (low, both.into())])).collect(),
        )
    })
}

impl Emitter<'_> {
    /// Performs `store` for every value of `vars`, whose extents are at least 1.
    pub fn map(&mut self, vars: &[Var], store: Store) {
        // A kernel that is always empty is never launched, but its code is still written.
        if vars.iter().any(|var| var.extent().is(0)) {
            return;
        }
        let cases = case_axes(vars, store.value);
        let mut vars: Vec<Var> = vars.iter().copied().filter(|var| !cases.contains(var)).collect();
        let is_contiguous = |var: &Var| {
            as_load(store.place).is_some_and(|(_, offset)| offset.stride(*var).is_some_and(|stride| stride.is(1)))
        };
        // A reduction along the lanes is better than lanes that each stride through their own.
        let reduces_along_lanes =
            vars.last().is_none_or(|&last| prefers_reduced_lanes(store.value, last, self.lanes()));
        let written_out = |store: Store| Store {
            value: if reduces_along_lanes && self.is_vector_code() {
                store.value
            } else {
                reduction::unroll(store.value)
            },
            ..store
        };
        let cases: Vec<Var> = cases.into_iter().rev().collect();
        let mut stores: Vec<Store> =
            combinations(&cases).iter().map(|bindings| written_out(store.substitute(bindings))).collect();
        let is_vectorized = self.is_vector_code()
            && !reduces_along_lanes
            && (vars.last().is_some_and(is_contiguous) || stores.len() > 1);
        while let Some(longer) = joined(&vars, &stores) {
            (vars, stores) = longer;
        }
        match vars.split_last() {
            Some((&inner, outer)) if is_vectorized => {
                let offset = |load: Expr| as_load(load).expect("this is a load").1;
                match source_axis(stores[0].value, outer, inner, self.lanes(), offset).filter(|_| stores.len() == 1) {
                    Some(across) => {
                        let others: Vec<Var> = outer.iter().copied().filter(|&var| var != across).collect();
                        self.nest(&others, |this| this.transposing(across, inner, stores[0]));
                    }
                    None => match outer.split_last().filter(|&(&across, _)| slides(&stores, across)) {
                        Some((&across, others)) => {
                            self.nest(others, |this| this.side_by_side(across, inner, stores[0]))
                        }
                        None => self.nest(outer, |this| this.vector_loop(inner, &stores)),
                    },
                }
            }
            _ => self.nest(&vars, |this| this.perform(&stores)),
        }
    }

    pub fn perform(&mut self, stores: &[Store]) {
        if self.lane.is_some() {
            let values: Vec<Expr> = stores.iter().map(|store| store.value).collect();
            self.jam(&values);
            if (2..=CHAINS).contains(&values.len()) {
                self.interleave(&values);
            }
        }
        for store in stores {
            let value = self.value(store.value);
            self.store(store.place, value);
        }
    }

    /// Evaluates like formulas a step of each in turn. A core looks too few instructions ahead to
    /// overlap them by itself.
    fn interleave(&mut self, formulas: &[Expr]) {
        let is_step = |expr: &Expr| expr.dtype() == DType::F32 && !expr.node().operands().is_empty();
        let chains: Vec<Vec<Expr>> =
            formulas.iter().map(|&formula| certain_nodes(formula).into_iter().filter(is_step).collect()).collect();
        for position in 0..chains[0].len() {
            chains.iter().filter_map(|chain| chain.get(position)).for_each(|&step| _ = self.value(step));
        }
    }

    /// Performs `stores` for every value of `var`, whose extent is at least 1, a vector at a time.
    pub fn vector_loop(&mut self, var: Var, stores: &[Store]) {
        let mut run = Run::new(var, self.lanes() / 2);
        let within: Vec<Store> = stores.iter().map(|store| store.map(|formula| run.within(formula))).collect();
        if run.limits.is_empty() {
            return self.vectors(var, stores);
        }
        let extent = self.integer(var.extent());
        let zero = self.code.int(0);
        Builder::repeat(self, &[zero], |this, start| {
            this.bind(run.start, start[0]);
            this.scoped(|this| {
                let mut length = this.code.sub(extent, start[0]);
                for &limit in &run.limits {
                    let limit = this.integer(limit);
                    length = this.code.min(length, limit);
                }
                let last = this.code.sub(length, 1);
                let step = Var::index("j", this.named(var.extent(), last) + 1);
                this.vectors(step, &substituted(&within, run.step, step.into()));
                let next = this.code.add(start[0], length);
                (vec![next], this.code.lt(next, extent))
            })
        });
    }

    /// Where piece `group` of `width` elements starts. Instead of a tail, the last overlaps the one
    /// before it and writes some results again.
    pub fn overlapping(&mut self, group: Var, width: usize, extent: Dim) -> Dim {
        let start = Dim::from(group) * width;
        if (extent % width).is(0) {
            return start;
        }
        let overlapped = self.integer(start.smaller(extent - width));
        self.named(extent - width + 1, overlapped)
    }

    fn vectors(&mut self, var: Var, stores: &[Store]) {
        let values = self.choose_pointers(&stores.iter().map(|store| store.value).collect::<Vec<_>>(), var);
        let stores: Vec<Store> = stores.iter().zip(values).map(|(&store, value)| Store { value, ..store }).collect();
        let extent = var.extent();
        let lanes = self.lanes();
        let together = vectors_together(&stores, extent, lanes);
        let width = together * lanes;
        let fills_one = self.integer(extent.at_least(lanes));
        self.branch(fills_one, |this, fills_one| {
            if !fills_one {
                let count = extent.smaller(lanes - 1);
                this.with_lanes(count, |this, lane| this.perform(&substituted(&stores, var, lane)));
                return Vec::new();
            }
            let group = Var::index("v", extent.div_ceil(width));
            this.over(group, true, &[], |this, _| {
                let start = this.overlapping(group, width, extent);
                this.with_lanes(lanes.into(), |this, lane| {
                    this.perform(
                        &(0..together)
                            .flat_map(|vector| substituted(&stores, var, start + vector * lanes + lane))
                            .collect::<Vec<_>>(),
                    );
                });
                Vec::new()
            })
        });
    }
}

/// How many vectors of a loop over `extent` one iteration computes.
fn vectors_together(stores: &[Store], extent: Dim, lanes: usize) -> usize {
    let Some(extent) = extent.constant().map(|extent| extent as usize) else { return 1 };
    let value = stores[0].value;
    let vectors = extent.div_ceil(lanes);
    let is_chain = CHAIN_NODES.contains(&value.nodes().len()) || !certain_reductions(value).is_empty();
    let is_whole_loop = |together: usize| together * lanes == extent && value.nodes().len() <= *CHAIN_NODES.end();
    let repeats_little =
        |together: usize| together * lanes <= extent && vectors.next_multiple_of(together) * 8 <= vectors * 9;
    (1..=CHAINS / stores.len())
        .rfind(|&together| is_whole_loop(together) || (is_chain && repeats_little(together)))
        .unwrap_or(1)
}

/// Whether the loads in the reductions of `formula` are contiguous along those rather than along `var`.
fn prefers_reduced_lanes(formula: Expr, var: Var, lanes: usize) -> bool {
    certain_reductions(formula).into_iter().any(|reduction| {
        let Node::Reduce(_, vars, body) = reduction.node() else { return false };
        let strided = |var: Var| {
            body.loads()
                .iter()
                .filter(|(_, index)| !index[0].stride(var).is_some_and(|stride| stride.is(0) || stride.is(1)))
                .count()
        };
        let inner = vars[vars.len() - 1];
        inner.extent().estimate() >= lanes as i64 && strided(inner) < strided(var)
    })
}
