//! Walks every sample down every tree, as a map.
//!
//! One walk is a chain of dependent loads, so a *bundle* of trees is walked in lockstep, and the core overlaps their
//! loads. An element of the map holds the ballots of one bundle as fields of an `i64`. That type also keeps the code
//! scalar: lanes would each have to load by themselves.

use super::{
    ballots::{Ballots, UNDECIDED},
    forest::Forest,
    records::{Column, Records},
};
use crate::{
    node::OnnxNode,
    ops::ml::{
        order::{highest, lowest, ordinal, ordinal_type},
        scores,
        tables::{self, follow},
    },
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{GraphBuilder, Result},
    scalar,
};

/// More walks than this no longer keep their positions in the registers of x86-64.
const MOST_BUNDLED_TREES: usize = 4;
/// Each step is written out, so very deep trees get smaller bundles.
const MOST_BUNDLED_STEPS: usize = 512;
/// How often a bundle tests whether all its walks have ended, once that is likely.
const STEPS_PER_TEST: usize = 2;
/// The batch that kernels are planned for. They then cut any batch into tasks, and one row costs no more for it.
const PLANNED_ROWS: i64 = 256;

/// A record's fields, which lie side by side.
const FIELDS: i64 = 4;
const COLUMN: i64 = 0;
const LIMIT: i64 = 1;
const LOW: i64 = 2;
const BALLOT: i64 = 3;

#[derive(Clone, Copy)]
struct Bundle {
    trees: usize,
    bits_per_ballot: usize,
}

impl Bundle {
    fn new(ballots: &Ballots, depth: usize) -> Self {
        let bits_per_ballot = ballots.count().next_power_of_two().ilog2() as usize;
        let fitting = (63 / bits_per_ballot).min(MOST_BUNDLED_STEPS / depth.max(1));
        Self { trees: fitting.min(ballots.groups[0].len()).clamp(1, MOST_BUNDLED_TREES), bits_per_ballot }
    }

    fn pack(self, ballots: impl Iterator<Item = Expr>) -> Expr {
        let placed = ballots.enumerate().map(|(tree, ballot)| ballot << (tree * self.bits_per_ballot) as i64);
        placed.fold(Expr::index(0), |packed, ballot| packed | ballot)
    }

    fn ballot(self, packed: Expr, tree: Dim) -> Expr {
        (packed >> (tree * self.bits_per_ballot)) & ((1_i64 << self.bits_per_ballot) - 1)
    }
}

/// The leaves that the samples have reached.
pub struct Walk {
    rows: Dim,
    dtype: DType,
    op: Binary,
    targets: usize,
    ballots: Ballots,
    bundle: Bundle,
    /// The ballots for each sample, group and bundle.
    cast: Tensor,
}

impl Walk {
    /// Walks the node's input. `op` combines the trees' votes.
    pub fn new(n: &mut OnnxNode, forest: &Forest, op: Binary) -> Result<Self> {
        if forest.roots.is_empty() {
            return Err("it has no trees".into());
        }
        let x = scores::samples(n)?;
        let x = if x.dtype().is_float() { x } else { n.cast(x, DType::F32) };
        let records = Records::new(forest, x.dtype())?;
        let ballots = Ballots::new(forest, &records, op)?;
        let rows = planned(n, x.dim(0));
        let bundle = Bundle::new(&ballots, records.depth());
        let walker = Walker {
            ordinals: ordinals(n, x, rows, &records.columns)?,
            table: table(n, &records, &ballots, x.dtype())?,
            records: records.records.len(),
            depth: records.depth(),
            usual_depth: records.usual_depth(),
            bundle,
        };
        let bundles = ballots.groups[0].len().div_ceil(bundle.trees);
        let mut roots = Vec::new();
        for group in &ballots.groups {
            roots.extend(group.iter().map(|&root| root as i64));
            roots.resize(roots.len().next_multiple_of(bundle.trees), records.blank as i64);
        }
        let roots = tables::integers(n, DType::I32, &roots);
        let cast = n.map(&[rows, ballots.groups.len().into(), bundles.into()], |at| {
            let root = |tree: usize| roots.at(&[(at[1] * bundles + at[2]) * bundle.trees + tree]);
            walker.walk(at[0], &Vec::from_iter((0..bundle.trees).map(root)), 0)
        });
        Ok(Self { rows: x.dim(0), dtype: x.dtype(), op, targets: forest.targets, ballots, bundle, cast })
    }

    /// For each sample and target, the votes combined. Without any, it is 0.
    pub fn scores(&self, graph: &mut GraphBuilder) -> Tensor {
        let neutral = scalar::to_f64(DType::F64, scalar::identity(self.op, DType::F64));
        let scores = self.tally(graph, self.op, |weight| weight.unwrap_or(neutral));
        if self.op == Binary::Add {
            return scores;
        }
        let has_votes = self.has_votes(graph);
        graph.map(&scores.shape(), |at| has_votes.at(at).select(scores.at(at), 0.0))
    }

    pub fn always_votes_for(&self, target: usize) -> bool {
        self.ballots.certain.contains(&target)
    }

    /// For each sample and target, whether any tree voted for it.
    pub fn has_votes(&self, graph: &mut GraphBuilder) -> Tensor {
        if (0..self.targets).all(|target| self.always_votes_for(target)) {
            return graph.map(&[self.rows, self.targets.into()], |_| Expr::condition(1.into()));
        }
        let voted = self.tally(graph, Binary::Max, |weight| weight.is_some().into());
        graph.apply(voted, |voted| voted.greater(0.0))
    }

    fn tally(&self, graph: &mut GraphBuilder, op: Binary, value: impl Fn(Option<f64>) -> f64) -> Tensor {
        let width = self.ballots.width;
        let values: Vec<f64> = self.ballots.weights.iter().copied().map(value).collect();
        // Several weights of one ballot make a vector. Lone ones are stored as 64 plain bits, which keeps their sum scalar.
        let values = if width > 1 {
            tables::floats(graph, self.dtype, &[self.ballots.count(), width], &values)
        } else {
            graph.constant_of(DType::U64, &[values.len() as i64, 1], values.iter().map(|value| value.to_bits()))
        };
        let weight = |stored: Expr| if width > 1 { stored } else { stored.bitcast(DType::F64).cast(self.dtype) };
        let totals = graph.map(&[self.cast.dim(0), self.targets.into()], |at| {
            let (group, target) = if width > 1 { (0.into(), at[1]) } else { (at[1], 0.into()) };
            Expr::reduce(op, &[self.cast.dim(2) * self.bundle.trees], |tree| {
                let packed = self.cast.at(&[at[0], group, tree[0] / self.bundle.trees]);
                let ballot = self.bundle.ballot(packed, tree[0] % self.bundle.trees);
                follow(ballot, values.dim(0), |ballot| weight(values.at(&[ballot, target])))
            })
        });
        // Stored, since nothing that follows is planned for many rows.
        let totals = graph.buffer(totals);
        graph.map(&[self.rows, self.targets.into()], |at| totals.at(at))
    }
}

/// A size that equals `rows`, and that is expected to be [`PLANNED_ROWS`] if it is dynamic.
fn planned(graph: &mut GraphBuilder, rows: Dim) -> Dim {
    if rows.constant().is_some() {
        return rows;
    }
    let stored = graph.scalar(Expr::index(rows));
    let stored = graph.buffer(stored);
    let planned = graph.size(stored.at(&[]));
    planned.expect_about(PLANNED_ROWS);
    planned
}

/// The ordinal of each sample in each column.
fn ordinals(n: &mut OnnxNode, x: Tensor, rows: Dim, columns: &[Column]) -> Result<Tensor> {
    let dtype = ordinal_type(x.dtype());
    let Some(last) = columns.iter().map(|column| column.feature).max() else {
        return Ok(n.map(&[rows, 1.into()], |_| Expr::index(0)));
    };
    let rule = format!("{} must have at least {} features", n.describe(0), last + 1);
    n.require(x.dim(1).at_least(last + 1), || rule)?;
    let of_nan = |column: &Column| if column.is_nan_low { lowest(x.dtype()) } else { highest(x.dtype()) };
    let of_nan = tables::integers(n, dtype, &Vec::from_iter(columns.iter().map(of_nan)));
    let features = tables::integers(n, DType::I32, &Vec::from_iter(columns.iter().map(|column| column.feature as i64)));
    Ok(n.map(&[rows, columns.len().into()], |at| {
        let value = follow(features.at(&at[1..]), x.dim(1), |feature| x.at(&[at[0], feature]));
        ordinal(value, of_nan.at(&at[1..])).cast(DType::I64)
    }))
}

fn table(graph: &mut GraphBuilder, records: &Records, ballots: &Ballots, dtype: DType) -> Result<Tensor> {
    let mut table = tables::filled(records.records.len(), FIELDS as usize, 0)?;
    for ((fields, record), &ballot) in table.chunks_mut(FIELDS as usize).zip(&records.records).zip(&ballots.of_record) {
        fields[COLUMN as usize] = record.column as i64;
        fields[LIMIT as usize] = record.limit;
        fields[LOW as usize] = record.low as i64;
        fields[BALLOT as usize] = ballot as i64;
    }
    Ok(tables::integers(graph, ordinal_type(dtype), &table))
}

struct Walker {
    ordinals: Tensor,
    table: Tensor,
    records: usize,
    depth: usize,
    usual_depth: usize,
    bundle: Bundle,
}

impl Walker {
    fn field(&self, record: Dim, field: i64) -> Expr {
        self.table.at(&[record * FIELDS + field]).cast(DType::I64)
    }

    /// The packed ballots of walks that have taken `taken` steps to reach `positions`.
    fn walk(&self, row: Dim, positions: &[Expr], taken: usize) -> Expr {
        self.follow_all(positions, Vec::new(), &|records| {
            let ballots = || records.iter().map(|&record| self.field(record, BALLOT));
            if taken == self.depth {
                return self.bundle.pack(ballots());
            }
            let next: Vec<Expr> = records.iter().map(|&record| self.step(row, record)).collect();
            let onward = self.walk(row, &next, taken + 1);
            // A test is hard to predict, so it costs more than the steps that it saves until most walks have ended.
            if taken < self.usual_depth || !taken.is_multiple_of(STEPS_PER_TEST) || taken + STEPS_PER_TEST > self.depth
            {
                return onward;
            }
            let least = ballots().reduce(Expr::min).expect("a bundle has a tree");
            follow(least, i32::MAX, |least| Expr::guard(least.equals(UNDECIDED), onward, self.bundle.pack(ballots())))
        })
    }

    /// Nests a lookup for each of `positions`, which puts their steps side by side in the code.
    fn follow_all(&self, positions: &[Expr], records: Vec<Dim>, body: &dyn Fn(&[Dim]) -> Expr) -> Expr {
        let Some((&first, rest)) = positions.split_first() else { return body(&records) };
        follow(first, self.records, |record| self.follow_all(rest, [records, vec![record]].concat(), body))
    }

    fn step(&self, row: Dim, record: Dim) -> Expr {
        let columns = self.ordinals.dim(1);
        let ordinal = follow(self.field(record, COLUMN), columns, |column| self.ordinals.at(&[row, column]));
        self.field(record, LOW) + ordinal.greater(self.field(record, LIMIT)).cast(DType::I64)
    }
}
