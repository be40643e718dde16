//! Puts maps that feed each other under one tile loop, so that what they pass on stays in cache.
//!
//! ```text
//! m[i]    = max(j: x[i, j])                 for each tile of i:
//! e[i, j] = exp(x[i, j] - m[i])       →       m, e and s of those rows, in scratch
//! s[i]    = sum(j: e[i, j])                   y of those rows
//! y[i, j] = e[i, j] / s[i]
//! ```
//!
//! A kernel grows backward from its last map. A producer joins if, on some axis, every member reads
//! it only at the member's own position; tiles then need nothing from each other. That one rule
//! gives norms, softmax, attention, MLP blocks, Winograd and the packing of run-time weights.

use super::{Kernel, RegisterTiles, Stage, tiling};
use crate::{Expr, Machine, Node, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, rc::Rc};

const MOST_STAGES: usize = 32;

/// Groups consecutive `maps`. Those for which `escapes` holds are also read by something else.
pub fn kernels(
    maps: &[Tensor],
    escapes: impl Fn(Tensor) -> bool,
    tiles: &RegisterTiles,
    machine: &Machine,
) -> Vec<Kernel> {
    let mut readers: FxHashMap<Tensor, Vec<Tensor>> = maps.iter().map(|&map| (map, Vec::new())).collect();
    for &map in maps {
        sources(map).into_iter().for_each(|source| _ = readers.entry(source).and_modify(|readers| readers.push(map)));
    }
    let mut placed = FxHashSet::default();
    let mut kernels = Vec::new();
    for &root in maps.iter().rev() {
        if !placed.insert(root) {
            continue;
        }
        let stage = |tensor: Tensor, shared: Vec<usize>, is_local: bool| Stage {
            tensor,
            shared,
            is_local,
            register_tile: tiles.get(&tensor).copied(),
            traits: Rc::new(tiling::Traits::of(tensor, tiles.contains_key(&tensor), machine)),
        };
        let mut stages = vec![stage(root, (0..root.rank()).filter(|&axis| !root.dim(axis).is(1)).collect(), false)];
        let mut candidates = sources(root);
        while let Some(producer) = candidates.pop_last().filter(|_| stages.len() < MOST_STAGES) {
            // The kernel runs where its root stood, so the producer's other readers must come later.
            let Some(readers) =
                readers.get(&producer).filter(|readers| readers.iter().all(|reader| placed.contains(reader)))
            else {
                continue;
            };
            let is_local =
                !escapes(producer) && readers.iter().all(|&reader| stages.iter().any(|stage| stage.tensor == reader));
            let grown = joined(&stages, stage(producer, Vec::new(), is_local));
            if let Some(grown) = grown.filter(|grown| tiling::is_worth_sharing(grown, machine)) {
                stages = grown;
                placed.insert(producer);
                candidates.extend(sources(producer));
            }
        }
        kernels.push(tiling::tile(stages, machine));
    }
    kernels.reverse();
    kernels
}

fn sources(map: Tensor) -> BTreeSet<Tensor> {
    map.body().into_iter().flat_map(|body| body.loads()).map(|(source, _)| source).collect()
}

/// `stages` with `producer` in front, sharing the axes that all of them can.
fn joined(stages: &[Stage], mut producer: Stage) -> Option<Vec<Stage>> {
    let mut reads = Vec::new();
    for stage in stages {
        reads.extend(
            stage
                .tensor
                .body()?
                .loads()
                .into_iter()
                .filter(|(source, _)| *source == producer.tensor)
                .map(|(_, index)| (stage, index)),
        );
    }
    // Cutting a vectorized axis shortens the innermost loop, which only a plain map can afford.
    let must_stay_whole = |stage: &Stage, axis: usize| {
        let is_guard = |expr: &Expr| matches!(expr.node(), Node::Guard(..));
        let has_set_up = || stage.tensor.body().is_some_and(|body| body.nodes().iter().any(is_guard));
        Some(axis) == tiling::vector_axis(stage.tensor) && (stage.register_tile.is_some() || has_set_up())
    };
    let mut kept = Vec::new();
    for shared in 0..stages[0].shared.len() {
        let follows = |&axis: &usize| {
            reads.iter().all(|(reader, index)| {
                let own = reader.tensor.axes()[reader.shared[shared]];
                index[axis].as_var() == Some(own) && own.extent() == producer.tensor.dim(axis)
            })
        };
        let axis = (0..producer.tensor.rank()).find(follows).filter(|&axis| !must_stay_whole(&producer, axis));
        if let Some(axis) = axis.filter(|_| !stages.iter().any(|stage| must_stay_whole(stage, stage.shared[shared]))) {
            producer.shared.push(axis);
            kept.push(shared);
        }
    }
    let narrowed =
        |stage: &Stage| Stage { shared: kept.iter().map(|&shared| stage.shared[shared]).collect(), ..stage.clone() };
    Some([producer].into_iter().chain(stages.iter().map(narrowed)).collect())
}
