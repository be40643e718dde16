//! Asks for a contraction's packed operand ahead of its use, where that comes from memory.

use crate::{
    Dim, Expr, Tensor, Var,
    analysis::dot::{as_stored, nibble},
    dim::Atom,
    loops::{CacheLevel, Statement},
    lower::formula::{Emitter, as_load},
    program::ALIGNMENT,
    schedule::Prefetch,
};
use itertools::Itertools;

/// One line to ask for.
#[derive(Clone, Copy)]
pub struct Line {
    pointer: Tensor,
    offset: Dim,
    level: CacheLevel,
}

impl Line {
    pub fn fetch(self, e: &mut Emitter) {
        let address = e.address(self.pointer, self.offset);
        e.code.push(Statement::Prefetch(address, self.level));
    }
}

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
    /// The prefetches for the `iteration` of a loop over `inner` that loads these vectors.
    pub fn of_iteration(&self, lane: Var, vectors: &[Expr], inner: Var, iteration: Var) -> Vec<Line> {
        let stored = Vec::from_iter(vectors.iter().map(|&it| as_stored(it).substitute(&[(lane, 0.into())])));
        let Some((pointer, first)) = as_load(stored[0]) else { return Vec::new() };
        let line = ALIGNMENT / pointer.dtype().bytes();
        match self.prefetch {
            Prefetch::NextPanel { lines, streams, elements } => {
                // The first tiles that use a panel each fetch a share of the next.
                let shares = (self.width * self.unroll).div_ceil(line * lines);
                let step = lines / streams * line;
                let stream = inner.extent() / self.unroll * step;
                let panel = first.substitute(&[(inner, 0.into())]) + self.panels * elements;
                let start = panel + self.position.smaller(shares - 1) * stream * streams + Dim::from(iteration) * step;
                let offsets = (0..lines).map(|number| start + stream * (number % streams) + number / streams * line);
                // A whole panel would not fit the first level.
                offsets.map(|offset| Line { pointer, offset, level: CacheLevel::Second }).collect()
            }
            Prefetch::Ahead { elements } => {
                let mut lines = self.ahead_of(&stored, inner, iteration, |offset| offset + elements);
                if let Some((low, Some(high))) = nibble(vectors[0]) {
                    let words = vectors.iter().filter_map(|&it| Some(nibble(it)?.1?.word.without_cast()));
                    let words = Vec::from_iter(words.map(|word| word.substitute(&[(lane, 0.into())])));
                    let fewer = elements / (low.bits / high.bits) as usize;
                    lines.extend(self.ahead_of(&words, inner, iteration, |offset| offset + fewer));
                }
                lines
            }
            Prefetch::NextPage { entries } => {
                let next = |atom: Atom| match atom {
                    Atom::Page(table, entry) => Atom::Page(table, entry + entries).into(),
                    _ => atom.into(),
                };
                self.ahead_of(&stored, inner, iteration, |offset| offset.map_factors(next))
            }
            Prefetch::Nothing => Vec::new(),
        }
    }

    /// For each line that this iteration `loads`, the one at the `later` offset.
    fn ahead_of(&self, loads: &[Expr], inner: Var, iteration: Var, later: impl Fn(Dim) -> Dim) -> Vec<Line> {
        let at =
            |load: Expr, step: usize| as_load(load.substitute(&[(inner, Dim::from(iteration) * self.unroll + step)]));
        let all = Vec::from_iter((0..self.unroll).flat_map(|step| loads.iter().filter_map(move |&it| at(it, step))));
        let lines =
            all.iter().unique_by(|&&(pointer, offset)| (offset - all[0].1) / (ALIGNMENT / pointer.dtype().bytes()));
        lines.map(|&(pointer, offset)| Line { pointer, offset: later(offset), level: CacheLevel::First }).collect()
    }
}

/// Asks for the line at which `vector` starts, if it is a load.
pub fn fetch_vector(e: &mut Emitter, vector: Expr) {
    if let (Some(lane), Some((pointer, offset))) = (e.lane, as_load(vector)) {
        Line { pointer, offset: offset.substitute(&[(lane, 0.into())]), level: CacheLevel::Second }.fetch(e);
    }
}
