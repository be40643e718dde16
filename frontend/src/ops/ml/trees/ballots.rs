//! What the leaves of a forest give, as a dense table.
//!
//! Trees are put in *groups* of equal size, and a *ballot* is a leaf's weights for the targets of its group. Boosting
//! grows each tree for one target, so each target has a group. Otherwise there is one group, for all targets.

use super::{
    forest::{Forest, TreeNode, Vote},
    records::Records,
};
use crate::ops::ml::tables;
use aotc_ir::{Binary, DType, graph::Result, scalar};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// The ballot of a fork, which has no votes.
pub const UNDECIDED: usize = 0;
/// The ballot of a leaf without votes.
const BLANK: usize = 1;

pub struct Ballots {
    /// For each group, the records at which its trees start.
    pub groups: Vec<Vec<usize>>,
    /// How many targets a group has.
    pub width: usize,
    /// The ballot of each record.
    pub of_record: Vec<usize>,
    /// Each ballot's weight for each target, if it has one.
    pub weights: Vec<Option<f64>>,
    /// The targets that get a vote whatever the sample is.
    pub certain: BTreeSet<usize>,
}

impl Ballots {
    /// `op` combines several votes of one leaf for one target.
    pub fn new(forest: &Forest, records: &Records, op: Binary) -> Result<Self> {
        let mut certain = BTreeSet::new();
        let mut sole_targets = Vec::new();
        for &root in &forest.roots {
            let leaves = leaves(forest, root);
            let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
            for votes in &leaves {
                let targets: BTreeSet<usize> = votes.iter().map(|vote| vote.target).collect();
                targets.into_iter().for_each(|target| *counts.entry(target).or_default() += 1);
            }
            certain.extend(counts.iter().filter(|&(_, &count)| count == leaves.len()).map(|(&target, _)| target));
            sole_targets.push((counts.len() <= 1).then(|| counts.into_keys().next().unwrap_or(0)));
        }

        let sole_targets: Option<Vec<usize>> = sole_targets.into_iter().collect();
        let width = if sole_targets.is_some() { 1 } else { forest.targets };
        let mut groups = vec![Vec::new(); forest.targets / width];
        for (tree, &root) in records.roots.iter().enumerate() {
            groups[sole_targets.as_ref().map_or(0, |targets| targets[tree])].push(root);
        }
        let size = groups.iter().map(Vec::len).max().unwrap_or(0);
        tables::check_size(groups.len(), size)?;
        groups.iter_mut().for_each(|group| group.resize(size, records.blank));

        // The pure leaves of a random forest are alike, which keeps the table in the cache.
        let mut distinct = FxHashMap::default();
        let mut listed: Vec<&[Vote]> = vec![&[]; BLANK + 1];
        let mut ballot = |leaf: usize| {
            let TreeNode::Leaf(votes) = &forest.nodes[leaf] else { unreachable!("the record is a leaf's") };
            let key: Vec<_> = votes.iter().map(|vote| (vote.target % width, vote.weight.to_bits())).collect();
            *distinct.entry(key).or_insert_with(|| {
                listed.push(votes);
                listed.len() - 1
            })
        };
        let mut of_record: Vec<usize> =
            records.records.iter().map(|record| record.leaf.map_or(UNDECIDED, &mut ballot)).collect();
        of_record[records.blank] = BLANK;

        let mut weights = tables::filled(listed.len(), width, None)?;
        for (row, votes) in weights.chunks_mut(width).zip(listed) {
            for vote in votes {
                let weight = &mut row[vote.target % width];
                *weight = Some(weight.map_or(vote.weight, |earlier| combined(op, earlier, vote.weight)));
            }
        }
        Ok(Self { groups, width, of_record, weights, certain })
    }

    pub fn count(&self) -> usize {
        self.weights.len() / self.width
    }
}

fn combined(op: Binary, a: f64, b: f64) -> f64 {
    f64::from_bits(scalar::binary(op, DType::F64, a.to_bits(), b.to_bits()))
}

fn leaves(forest: &Forest, root: usize) -> Vec<&[Vote]> {
    let mut leaves = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        match &forest.nodes[node] {
            _ if !seen.insert(node) => {}
            TreeNode::Fork(fork) => pending.extend([fork.passed, fork.failed]),
            TreeNode::Leaf(votes) => leaves.push(&votes[..]),
        }
    }
    leaves
}
