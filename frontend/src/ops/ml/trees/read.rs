//! The two ways in which attributes spell out a forest.

use super::forest::{Forest, Fork, Test, TreeNode, Vote};
use crate::{
    node::OnnxNode,
    ops::ml::attributes::{self, position, require_lengths},
};
use aotc_ir::graph::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// In the order in which TreeEnsemble numbers them.
const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const BRANCH_MEMBER: usize = 6;

fn comparison(mode: usize, value: f64) -> Test {
    match mode {
        0 => Test::AtMost(value),
        1 => Test::Below(value),
        2 => Test::AtLeast(value),
        3 => Test::Above(value),
        4 => Test::OneOf(vec![value]),
        _ => Test::Not(value),
    }
}

/// The lists that both forms have, with an entry per node.
struct ForkLists<'m> {
    features: &'m [i64],
    passed: &'m [i64],
    failed: &'m [i64],
    passes_missing: &'m [i64],
}

impl<'m> ForkLists<'m> {
    fn read(n: &OnnxNode<'_, 'm>, count: usize) -> Result<Self> {
        let passes_missing = attributes::integers(n, "nodes_missing_value_tracks_true")?;
        if !passes_missing.is_empty() {
            require_lengths(count, &[("nodes_missing_value_tracks_true", passes_missing.len())])?;
        }
        Ok(Self {
            features: list(n, "nodes_featureids", count)?,
            passed: list(n, "nodes_truenodeids", count)?,
            failed: list(n, "nodes_falsenodeids", count)?,
            passes_missing,
        })
    }

    fn fork(&self, at: usize, test: Test, passed: usize, failed: usize) -> Result<TreeNode> {
        let feature = position("nodes_featureids", self.features[at], i32::MAX as usize)?;
        let passes_missing = self.passes_missing.get(at).is_some_and(|&flag| flag != 0);
        Ok(TreeNode::Fork(Fork { feature, test, passes_missing, passed, failed }))
    }
}

fn list<'m>(n: &OnnxNode<'_, 'm>, name: &str, count: usize) -> Result<&'m [i64]> {
    let values = attributes::integers(n, name)?;
    require_lengths(count, &[(name, values.len())])?;
    Ok(values)
}

/// TreeEnsembleClassifier and TreeEnsembleRegressor, whose nodes have numbers within their trees.
/// `role` starts the names of the leaves' attributes.
pub fn numbered(n: &OnnxNode, role: &str, targets: usize) -> Result<Forest> {
    // A hint for speed.
    attributes::floats_or_tensor(n, "nodes_hitrates")?;
    let modes = attributes::texts(n, "nodes_modes")?;
    let trees = list(n, "nodes_treeids", modes.len())?;
    let numbers = list(n, "nodes_nodeids", modes.len())?;
    let lists = ForkLists::read(n, modes.len())?;
    let values = attributes::floats_or_tensor(n, "nodes_values")?;
    require_lengths(modes.len(), &[("nodes_values", values.len())])?;

    let mut positions = FxHashMap::default();
    for (at, (&tree, &number)) in trees.iter().zip(numbers).enumerate() {
        if positions.insert((tree, number), at).is_some() {
            return Err(format!("tree {tree} has node {number} twice"));
        }
    }
    let find = |tree: i64, number: i64| {
        positions.get(&(tree, number)).copied().ok_or_else(|| format!("tree {tree} has no node {number}"))
    };
    let node = |at: usize| {
        if modes[at] == "LEAF" {
            return Ok(TreeNode::Leaf(Vec::new()));
        }
        let mode = MODES.iter().position(|&mode| modes[at] == mode);
        let mode = mode.ok_or_else(|| format!("there is no node mode {:?}", String::from_utf8_lossy(&modes[at])))?;
        lists.fork(
            at,
            comparison(mode, values[at]),
            find(trees[at], lists.passed[at])?,
            find(trees[at], lists.failed[at])?,
        )
    };
    let mut nodes = (0..modes.len()).map(node).collect::<Result<Vec<_>>>()?;

    let weights = attributes::floats_or_tensor(n, &format!("{role}_weights"))?;
    let ids_name = format!("{role}_ids");
    let vote_targets = list(n, &ids_name, weights.len())?;
    let vote_trees = list(n, &format!("{role}_treeids"), weights.len())?;
    let vote_nodes = list(n, &format!("{role}_nodeids"), weights.len())?;
    for (at, &weight) in weights.iter().enumerate() {
        // Old exporters also give weights to forks, where they mean nothing.
        if let TreeNode::Leaf(votes) = &mut nodes[find(vote_trees[at], vote_nodes[at])?] {
            votes.push(Vote { target: position(&ids_name, vote_targets[at], targets)?, weight });
        }
    }

    // A tree's first node is its root.
    let mut seen = FxHashSet::default();
    let roots = (0..nodes.len()).filter(|&at| seen.insert(trees[at])).collect();
    Ok(Forest { nodes, roots, targets })
}

/// TreeEnsemble, which lists forks and leaves apart.
pub fn listed(n: &OnnxNode) -> Result<Forest> {
    // A hint for speed.
    attributes::tensor(n, "nodes_hitrates")?;
    let targets = n.count("n_targets")? as usize;
    let modes = attributes::tensor(n, "nodes_modes")?;
    let forks = modes.len();
    let lists = ForkLists::read(n, forks)?;
    let passes_to_leaf = list(n, "nodes_trueleafs", forks)?;
    let fails_to_leaf = list(n, "nodes_falseleafs", forks)?;
    let splits = attributes::tensor(n, "nodes_splits")?;
    require_lengths(forks, &[("nodes_splits", splits.len())])?;
    let weights = attributes::tensor(n, "leaf_weights")?;
    let members = attributes::tensor(n, "membership_values")?;
    let mut sets = members.split(|member| member.is_nan());

    let child = |name: &str, child: i64, is_leaf: i64| match is_leaf {
        0 => position(name, child, forks),
        _ => position(name, child, weights.len()).map(|leaf| forks + leaf),
    };
    let mut nodes = Vec::new();
    for at in 0..forks {
        let test = match position("nodes_modes", modes[at] as i64, BRANCH_MEMBER + 1)? {
            BRANCH_MEMBER => Test::OneOf(sets.next().ok_or("membership_values has too few sets")?.into()),
            mode => comparison(mode, splits[at]),
        };
        let passed = child("nodes_truenodeids", lists.passed[at], passes_to_leaf[at])?;
        let failed = child("nodes_falsenodeids", lists.failed[at], fails_to_leaf[at])?;
        nodes.push(lists.fork(at, test, passed, failed)?);
    }
    for (&target, &weight) in list(n, "leaf_targetids", weights.len())?.iter().zip(&weights) {
        nodes.push(TreeNode::Leaf(vec![Vote { target: position("leaf_targetids", target, targets)?, weight }]));
    }
    let roots = attributes::integers(n, "tree_roots")?.iter().map(|&root| position("tree_roots", root, forks));
    Ok(Forest { nodes, roots: roots.collect::<Result<_>>()?, targets })
}
