//! A forest as one table in which every step is the same, and needs no branch:
//!
//! ```text
//! next = record.low + (ordinals[record.column] > record.limit)
//! ```
//!
//! A *column* holds the [ordinals](crate::ops::ml::order) of one feature, with NaN either lowest or highest, which
//! sends it down the side that a fork wants. A test for a set is a binary search among the set's ends. A leaf leads
//! to itself, so a walk may take more steps than it needs.

use super::forest::{Forest, Fork, Test, TreeNode};
use crate::{
    limits::MOST_TREE_DEPTH,
    ops::ml::order::{constant_ordinal, highest, lowest},
};
use aotc_ir::{DType, graph::Result, scalar};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Column {
    pub feature: usize,
    pub is_nan_low: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Record {
    pub column: usize,
    pub limit: i64,
    /// The record for an ordinal up to the limit. The one for any other comes right after it.
    pub low: usize,
    /// For a leaf, its node in the forest.
    pub leaf: Option<usize>,
    /// The most steps from here to a leaf.
    pub height: usize,
}

pub struct Records {
    pub columns: Vec<Column>,
    pub records: Vec<Record>,
    pub roots: Vec<usize>,
    /// A tree that is one leaf without votes.
    pub blank: usize,
}

/// The ordinals above those of the span before it and up to `last`, and the node that they lead to.
#[derive(Clone, Copy)]
struct Span {
    last: i64,
    node: usize,
}

impl Records {
    /// `dtype` is the type in which features are compared.
    pub fn new(forest: &Forest, dtype: DType) -> Result<Self> {
        let mut writer = Writer {
            forest,
            dtype,
            columns: Vec::new(),
            column_positions: FxHashMap::default(),
            records: vec![Record::default(); forest.roots.len()],
            progress: vec![Progress::Waiting; forest.nodes.len()],
        };
        for (slot, &root) in forest.roots.iter().enumerate() {
            writer.node(slot, root, 0)?;
        }
        let Writer { columns, mut records, .. } = writer;
        let blank = records.len();
        records.push(Record { limit: highest(dtype), low: blank, ..Record::default() });
        Ok(Self { columns, records, roots: (0..forest.roots.len()).collect(), blank })
    }

    /// The most steps that a walk takes.
    pub fn depth(&self) -> usize {
        self.roots.iter().map(|&root| self.records[root].height).max().unwrap_or(0)
    }

    /// The steps after which half of the leaves are reached.
    pub fn usual_depth(&self) -> usize {
        let mut depths = Vec::new();
        let mut is_seen = vec![false; self.records.len()];
        let mut pending: Vec<(usize, usize)> = self.roots.iter().map(|&root| (root, 0)).collect();
        while let Some((position, depth)) = pending.pop() {
            let record = self.records[position];
            match record.leaf {
                _ if std::mem::replace(&mut is_seen[position], true) => {}
                Some(_) => depths.push(depth),
                None => pending.extend([(record.low, depth + 1), (record.low + 1, depth + 1)]),
            }
        }
        depths.sort_unstable();
        depths[depths.len() / 2]
    }
}

struct Writer<'f> {
    forest: &'f Forest,
    dtype: DType,
    columns: Vec<Column>,
    column_positions: FxHashMap<Column, usize>,
    records: Vec<Record>,
    /// For each node of the forest.
    progress: Vec<Progress>,
}

#[derive(Clone, Copy)]
enum Progress {
    Waiting,
    Started,
    /// A copy of the record shares all that lies below it.
    Written(Record),
}

fn too_deep() -> String {
    format!("a tree is more than {MOST_TREE_DEPTH} levels deep")
}

impl Writer<'_> {
    /// Makes the record at `slot` stand for `node`.
    fn node(&mut self, slot: usize, node: usize, depth: usize) -> Result<()> {
        match (&self.forest.nodes[node], self.progress[node]) {
            (TreeNode::Leaf(_), _) => {
                self.records[slot] =
                    Record { limit: highest(self.dtype), low: slot, leaf: Some(node), ..Record::default() };
            }
            (_, Progress::Written(record)) => self.records[slot] = record,
            (_, Progress::Started) => return Err("a tree has a cycle".into()),
            (TreeNode::Fork(fork), Progress::Waiting) => {
                self.progress[node] = Progress::Started;
                let (spans, is_nan_low) = self.spans(fork);
                let column = self.column(Column { feature: fork.feature, is_nan_low });
                self.search(slot, column, &spans, depth)?;
                self.progress[node] = Progress::Written(self.records[slot]);
            }
        }
        if depth + self.records[slot].height > MOST_TREE_DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    fn column(&mut self, column: Column) -> usize {
        *self.column_positions.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }

    /// Makes the record at `slot` choose among `spans`.
    fn search(&mut self, slot: usize, column: usize, spans: &[Span], depth: usize) -> Result<()> {
        if depth > MOST_TREE_DEPTH {
            return Err(too_deep());
        }
        if let [only] = spans {
            return self.node(slot, only.node, depth);
        }
        let (lower, upper) = spans.split_at(spans.len() / 2);
        let low = self.records.len();
        self.records.extend([Record::default(); 2]);
        self.search(low, column, lower, depth + 1)?;
        self.search(low + 1, column, upper, depth + 1)?;
        let height = 1 + self.records[low].height.max(self.records[low + 1].height);
        self.records[slot] = Record { column, limit: lower[lower.len() - 1].last, low, leaf: None, height };
        Ok(())
    }

    /// At least two spans that cover all ordinals, and whether they want NaN to be the lowest.
    fn spans(&self, fork: &Fork) -> (Vec<Span>, bool) {
        let Fork { passed, failed, passes_missing, .. } = *fork;
        let split = |last: i64, low: usize, high: usize| vec![Span { last, node: low }, self.rest(high)];
        match fork.test {
            Test::AtMost(value) | Test::Below(value) | Test::AtLeast(value) | Test::Above(value) if value.is_nan() => {
                (self.members(&[], passes_missing, passed, failed), true)
            }
            Test::AtMost(value) => (split(self.last_at_most(value), passed, failed), passes_missing),
            Test::Below(value) => (split(self.last_below(value), passed, failed), passes_missing),
            Test::AtLeast(value) => (split(self.last_below(value), failed, passed), !passes_missing),
            Test::Above(value) => (split(self.last_at_most(value), failed, passed), !passes_missing),
            Test::Not(value) => (self.members(&[value], false, failed, passed), true),
            Test::OneOf(_) => {
                let (values, failed) = self.chained_members(fork);
                (self.members(&values, passes_missing, passed, failed), true)
            }
        }
    }

    /// The older operators spell a set as a chain of tests for equality. Gives its members, and the node after it.
    fn chained_members(&self, first: &Fork) -> (Vec<f64>, usize) {
        let mut values = Vec::new();
        let mut fork = first;
        // The bound ends a chain that is a cycle.
        for _ in 0..self.forest.nodes.len() {
            if let Test::OneOf(own) = &fork.test {
                values.extend(own);
            }
            match &self.forest.nodes[fork.failed] {
                TreeNode::Fork(next @ Fork { test: Test::OneOf(_), .. })
                    if next.feature == first.feature
                        && next.passed == first.passed
                        && next.passes_missing == first.passes_missing =>
                {
                    fork = next
                }
                _ => return (values, fork.failed),
            }
        }
        (values, fork.failed)
    }

    /// Spans that lead `values` to `inside`, and all else to `outside`. NaN is the lowest.
    fn members(&self, values: &[f64], has_nan: bool, inside: usize, outside: usize) -> Vec<Span> {
        let exact = values.iter().filter(|&&value| self.rounded(value) == value);
        let ordinals: BTreeSet<i64> = exact.map(|&value| self.nearest(value)).collect();
        let mut spans = Vec::new();
        if has_nan || ordinals.is_empty() {
            spans.push(Span { last: lowest(self.dtype), node: if has_nan { inside } else { outside } });
        }
        for ordinal in ordinals {
            spans.push(Span { last: ordinal - 1, node: outside });
            spans.push(Span { last: ordinal, node: inside });
        }
        spans.push(self.rest(outside));
        spans
    }

    fn rest(&self, node: usize) -> Span {
        Span { last: highest(self.dtype), node }
    }

    fn rounded(&self, value: f64) -> f64 {
        scalar::to_f64(self.dtype, scalar::from_f64(self.dtype, value))
    }

    fn nearest(&self, value: f64) -> i64 {
        constant_ordinal(self.dtype, scalar::from_f64(self.dtype, value))
    }

    fn last_at_most(&self, value: f64) -> i64 {
        self.nearest(value) - i64::from(self.rounded(value) > value)
    }

    fn last_below(&self, value: f64) -> i64 {
        self.nearest(value) - i64::from(self.rounded(value) >= value)
    }
}
