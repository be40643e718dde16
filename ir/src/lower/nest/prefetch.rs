//! Asks for a contraction's packed operand ahead of its use, where that comes from memory.

use crate::{
    Dim, Expr, Tensor, Var,
    analysis::dot::{as_stored, nibble},
    dim::Atom,
    loops::Statement,
    lower::formula::{Emitter, as_load},
    program::ALIGNMENT,
    schedule::Prefetch,
};
use rustc_hash::FxHashSet;

/// The register tile that prefetches.
pub struct Fetcher {
    pub prefetch: Prefetch,
    /// How many panels are in use at one time.
    pub panels: Dim,
    /// How many tiles have used this tile's panel before it.
    pub position: Dim,
    pub width: usize,
    pub unroll: usize,
}

impl Fetcher {
    /// Prefetches for the `iteration` of a loop over `inner` that loads these vectors.
    pub fn write(&self, e: &mut Emitter, vectors: &[Expr], inner: Var, iteration: Var) {
        let stored = Vec::from_iter(vectors.iter().copied().map(as_stored));
        let (Some(lane), Some((pointer, first))) = (e.lane, as_load(stored[0])) else { return };
        let line = ALIGNMENT / pointer.dtype().bytes();
        let first = first.substitute(&[(lane, 0.into())]);
        match self.prefetch {
            Prefetch::NextPanel { lines, elements } => {
                // The first tiles that use a panel each fetch a share of the next.
                let shares = (self.width * self.unroll).div_ceil(line * lines);
                let earlier = self.position.smaller(shares - 1) * (inner.extent() / self.unroll) + iteration;
                let start = first.substitute(&[(inner, 0.into())]) + self.panels * elements + earlier * (lines * line);
                (0..lines).for_each(|number| fetch(e, pointer, start + number * line));
            }
            Prefetch::Ahead { elements } => {
                self.fetch_ahead(e, &stored, inner, iteration, |offset| offset + elements);
                let Some((low, Some(high))) = nibble(vectors[0]) else { return };
                let words = Vec::from_iter(vectors.iter().filter_map(|&it| Some(nibble(it)?.1?.word.without_cast())));
                let fewer = elements / (low.bits / high.bits) as usize;
                self.fetch_ahead(e, &words, inner, iteration, |offset| offset + fewer);
            }
            Prefetch::NextPage { entries } => {
                let next = |atom: Atom| match atom {
                    Atom::Page(table, entry) => Atom::Page(table, entry + entries).into(),
                    _ => atom.into(),
                };
                self.fetch_ahead(e, &stored, inner, iteration, |offset| offset.map_factors(next));
            }
            Prefetch::Nothing => {}
        }
    }

    /// Asks for the line at the `later` offset of each one that this iteration `loads`.
    fn fetch_ahead(&self, e: &mut Emitter, loads: &[Expr], inner: Var, iteration: Var, later: impl Fn(Dim) -> Dim) {
        let lane = e.lane.expect("a tile is vector code");
        let at = |load: Expr, step: usize| {
            as_load(load.substitute(&[(lane, 0.into()), (inner, Dim::from(iteration) * self.unroll + step)]))
        };
        let all = Vec::from_iter((0..self.unroll).flat_map(|step| loads.iter().filter_map(move |&it| at(it, step))));
        let mut lines = FxHashSet::default();
        for &(pointer, offset) in &all {
            if lines.insert((offset - all[0].1) / (ALIGNMENT / pointer.dtype().bytes())) {
                fetch(e, pointer, later(offset));
            }
        }
    }
}

/// Asks for the line at which `vector` starts, if it is a load.
pub fn fetch_vector(e: &mut Emitter, vector: Expr) {
    if let (Some(lane), Some((pointer, offset))) = (e.lane, as_load(vector)) {
        fetch(e, pointer, offset.substitute(&[(lane, 0.into())]));
    }
}

fn fetch(e: &mut Emitter, pointer: Tensor, offset: Dim) {
    let address = e.address(pointer, offset);
    e.code.push(Statement::Prefetch(address));
}
