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
//!
//! Cost decides whether it does, except around a pairwise map, which must exist a few rows at a time.

use super::{
    chooser::Chooser,
    data::Kernel,
    member::{MapFacts, Member},
    register_tile::vector_axis,
    tiling,
};
use crate::{
    Dim, Expr, Tensor, Var,
    analysis::pairwise::{Pairwise, is_long},
    tuning::{MOST_STAGES, TABLE_FACTOR, THREADS},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, rc::Rc};

/// Groups consecutive maps, each given with its formula. Those that `escapes` are also read by something else.
pub fn kernels(maps: &[(Tensor, Expr)], escapes: &dyn Fn(Tensor) -> bool, chooser: &Chooser) -> Vec<Kernel> {
    let facts: FxHashMap<Tensor, Rc<MapFacts>> =
        maps.iter().map(|&(tensor, body)| (tensor, Rc::new(MapFacts::new(tensor, body, chooser)))).collect();
    let sources = |map: Tensor| -> BTreeSet<Tensor> {
        facts[&map].body.sources().filter(|source| facts.contains_key(source)).collect()
    };
    let mut readers: FxHashMap<Tensor, Vec<Tensor>> = FxHashMap::default();
    for &(map, _) in maps {
        sources(map).into_iter().for_each(|source| readers.entry(source).or_default().push(map));
    }
    let mut known = Pairwise::default();
    let pairwise = FxHashSet::from_iter(maps.iter().map(|&(map, _)| map).filter(|&map| known.contains(map)));
    let mut placed = FxHashSet::default();
    let mut kernels = Vec::new();
    for &(root, _) in maps.iter().rev() {
        if !placed.insert(root) {
            continue;
        }
        let long_axes = (0..root.rank()).filter(|&axis| !root.dim(axis).is(1)).collect();
        let mut members = vec![Member { map: facts[&root].clone(), shared: long_axes, is_local: false }];
        let mut candidates = sources(root);
        while let Some(producer) = candidates.pop_last().filter(|_| members.len() < MOST_STAGES) {
            // The kernel runs where its root stood, so the producer's other readers must come later.
            if !readers[&producer].iter().all(|reader| placed.contains(reader)) {
                continue;
            }
            // A partial map has a kernel of its own, which is seldom launched.
            if [root, producer].iter().any(|map| facts[map].body.partial_condition().is_some()) {
                continue;
            }
            let is_member = |reader: &Tensor| members.iter().any(|member| member.map.tensor == *reader);
            let is_local = !escapes(producer) && readers[&producer].iter().all(is_member);
            let grown = with_producer(&members, Member { map: facts[&producer].clone(), shared: Vec::new(), is_local });
            // A table of positions or weights is no reason to give up an axis that a larger producer may need.
            let is_table = !is_local && chooser.cost.bytes(producer) * TABLE_FACTOR <= chooser.cost.bytes(root);
            let takes_axis = is_table && grown[0].shared.len() < members[0].shared.len();
            // Nor is anything a reason to leave a large call with the tasks of a small one.
            let is_dynamic = members[0].map.tensor.extent_of(&members[0].shared).constant().is_none();
            let takes_axis = takes_axis || (is_dynamic && !may_have_tasks(&grown[0]));
            let is_better = for_memory(&grown, members[0].shared.len(), &pairwise)
                .unwrap_or_else(|| !takes_axis && tiling::is_worth_sharing(&grown, &chooser.cost));
            if chooser.about(producer).follows("grouping", is_better) {
                members = grown;
                placed.insert(producer);
                candidates.extend(sources(producer));
            }
        }
        kernels.push(tiling::tile(&members, chooser));
    }
    kernels.reverse();
    kernels
}

/// Whether the first of `members` must join the others, or must not, so that no `pairwise` map is stored whole.
/// They have shared so many `axes` without it.
fn for_memory(members: &[Member], axes: usize, pairwise: &FxHashSet<Tensor>) -> Option<bool> {
    let is_pairwise = |member: &Member| pairwise.contains(&member.map.tensor);
    let reads_pairwise = |member: &Member| member.map.body.loads().iter().any(|(source, _)| pairwise.contains(source));
    let (producer, readers) = members.split_first()?;
    if members.iter().any(|member| member.is_local && is_pairwise(member) && !is_cut(member, 1)) {
        return Some(false);
    }
    let has_weights = producer.map.tile().is_some_and(|tile| tile.streams_weights);
    if has_weights || (!is_pairwise(producer) && !reads_pairwise(producer)) {
        // Nothing that is small beside them is worth larger tiles of scores.
        return (producer.shared.len() < axes && readers.iter().any(reads_pairwise)).then_some(false);
    }
    // Attention's heads would lose their tiles to the product that follows them.
    let starts_kernel = !readers.iter().any(reads_pairwise) && readers.iter().any(|it| it.map.product.is_some());
    Some(!starts_kernel && is_cut(producer, is_pairwise(producer).into()))
}

/// Whether tiles cut a long axis of `member`. A batch will do only if it has no more lengths than may stay `whole`.
fn is_cut(member: &Member, whole: usize) -> bool {
    let axes = member.map.tensor.axes();
    let is_length = |axis: Var| is_long(axis) && axis.extent().estimate() > 1;
    let needs_length = axes.iter().filter(|&&axis| is_length(axis)).count() > whole;
    member.shared.iter().any(|&axis| if needs_length { is_length(axes[axis]) } else { is_long(axes[axis]) })
}

/// Whether its tiles could occupy all threads, if a call is large.
fn may_have_tasks(member: &Member) -> bool {
    !member.map.tensor.extent_of(&member.shared).never_exceeds(THREADS - 1)
}

/// `members` with `producer` in front, sharing the axes that all of them can.
fn with_producer(members: &[Member], mut producer: Member) -> Vec<Member> {
    let tensor = producer.map.tensor;
    let mut reads: Vec<(&Member, Vec<Dim>)> = Vec::new();
    for member in members {
        let loads = member.map.body.loads().into_iter();
        reads.extend(loads.filter(|(source, _)| *source == tensor).map(|(_, index)| (member, index)));
    }
    let mut kept = Vec::new();
    for shared in 0..members[0].shared.len() {
        let is_read_in_place = |&axis: &usize| {
            reads.iter().all(|(reader, index)| {
                let own = reader.map.tensor.axes()[reader.shared[shared]];
                index[axis].as_var() == Some(own) && own.extent() == tensor.dim(axis)
            })
        };
        let Some(axis) = (0..tensor.rank()).find(is_read_in_place) else { continue };
        let all = members.iter().map(|member| (&member.map, member.shared[shared])).chain([(&producer.map, axis)]);
        let all = Vec::from_iter(all);
        let width = |&(map, axis): &(&Rc<MapFacts>, usize)| map.tile_width().filter(|_| map.is_vectorized(axis));
        let are_same_columns = width(&all[0]).is_some() && all.iter().all(|each| width(each) == width(&all[0]));
        if are_same_columns || !all.iter().any(|&(map, axis)| must_stay_whole(map, axis)) {
            producer.shared.push(axis);
            kept.push(shared);
        }
    }
    [producer].into_iter().chain(members.iter().map(|member| member.keeping(&kept))).collect()
}

/// Cutting a vectorized axis shortens the innermost loop, which only a plain map can afford. So can products
/// that are side by side, as in a gated MLP, if nothing else is with them.
fn must_stay_whole(map: &MapFacts, axis: usize) -> bool {
    Some(axis) == vector_axis(map.tensor) && (map.product.is_some() || map.has_borders || map.reduces_far_rows)
}
