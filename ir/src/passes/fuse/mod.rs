//! Decides the fate of every map: dropped, folded at compile time, inlined into its readers, or stored.
//!
//! ```text
//! t1[i, j] = sum(k: x[i, k] * w[k, j])
//! t2[i, j] = t1[i, j] + b[j]             →   t3[i, j] = max(sum(k: x[i, k] * w[k, j]) + b[j], 0)
//! t3[i, j] = max(t2[i, j], 0)
//! ```
//!
//! Maps are visited last to first, so each sees the final formulas of all its readers. A map is
//! inlined if that repeats no arithmetic; padding and masks, which cost less to compute than to
//! load, are inlined even if it does.

mod folding;
mod inlining;
mod sites;

pub(super) use folding::is_folded;

use super::rewriter::rewrite_formulas;
use crate::{
    Expr, Tensor,
    graph::{Graph, Step},
    tensor::Origin,
};
use inlining::{CheapMaps, Inlining};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A map that is stored.
struct StoredMap {
    body: Expr,
    region: usize,
    origin: Vec<Origin>,
}

#[derive(Default)]
struct Fusion {
    stored: FxHashMap<Tensor, StoredMap>,
    readers: FxHashMap<Tensor, BTreeSet<Tensor>>,
    /// Tensors that a step other than a map needs in memory.
    needed: FxHashSet<Tensor>,
    cheap: CheapMaps,
    regions: usize,
}

pub fn fuse(graph: &Graph) -> Graph {
    let mut fusion = Fusion::default();
    fusion.needed.extend(graph.outputs.iter().map(|output| output.storage));
    let live = Graph { steps: fusion.region(&graph.steps), ..graph.clone() };
    rewrite_formulas(&live, &|tensor| fusion.stored[&tensor].body, |tensor, body, output| {
        let mut names = FxHashSet::default();
        let origins = fusion.stored[&tensor].origin.iter().rev().flat_map(|origin| origin.iter());
        output.origin = origins.filter(|&name| names.insert(name)).cloned().collect();
        output.keep(tensor, body.with_contractions())
    })
}

impl Fusion {
    /// The steps that remain.
    fn region(&mut self, steps: &[Step]) -> Vec<Step> {
        self.regions += 1;
        let region = self.regions;
        let mut kept = Vec::new();
        for step in steps.iter().rev() {
            let step = match step {
                Step::Map(tensor) => {
                    kept.extend(self.decide(*tensor, region).then(|| step.clone()));
                    continue;
                }
                Step::Routine(routine) if !routine.written().iter().any(|tensor| self.is_read(*tensor)) => continue,
                _ => step.with_regions(|steps| self.region(steps)),
            };
            self.needed.extend(step.operands());
            kept.push(step);
        }
        kept.reverse();
        kept
    }

    fn is_read(&self, tensor: Tensor) -> bool {
        self.needed.contains(&tensor) || self.readers.contains_key(&tensor)
    }

    /// Whether `tensor` is stored.
    fn decide(&mut self, tensor: Tensor, region: usize) -> bool {
        if !self.is_read(tensor) || is_folded(tensor) {
            return false;
        }
        let readers = self.readers.remove(&tensor).unwrap_or_default();
        if tensor.is_buffer() || self.needed.contains(&tensor) || !self.is_worth_inlining(tensor, &readers, region) {
            let body = tensor.formula();
            self.stored.insert(tensor, StoredMap { body, region, origin: vec![tensor.origin()] });
            self.note_reads(tensor, body);
            return true;
        }
        for reader in readers {
            let host = self.stored.get_mut(&reader).expect("a reader is stored");
            host.body = host.body.rewrite_loads(|source, index| (source == tensor).then(|| tensor.inlined_at(index)));
            host.origin.push(tensor.origin());
            let body = host.body;
            self.note_reads(reader, body);
        }
        false
    }

    fn note_reads(&mut self, reader: Tensor, body: Expr) {
        body.sources().for_each(|source| _ = self.readers.entry(source).or_default().insert(reader));
    }

    fn is_worth_inlining(&mut self, tensor: Tensor, readers: &BTreeSet<Tensor>, region: usize) -> bool {
        let is_cheap = self.cheap.contains(tensor);
        readers.iter().all(|&reader| {
            let host = &self.stored[&reader];
            let inlining = Inlining::new(tensor, reader, host.body, readers.len(), host.region == region, is_cheap);
            inlining.objection().is_none()
        })
    }
}
