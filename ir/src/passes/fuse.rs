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

use super::rewriter::rewrite_formulas;
use crate::{
    Binary, Definition, Dim, Expr, Node, Tensor, Var,
    evaluate::steps,
    graph::{Graph, Step},
    schedule::vectors::{case_axes, is_vectorizable},
    tensor::Origin,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A formula stops growing here, which bounds code size and compile time.
const MOST_NODES: usize = 160;
/// The most nodes of a formula that is computed again at each use.
const MOST_REPEATED_NODES: usize = 32;
/// Likewise for one that computes all its cases and keeps one.
const MOST_CASE_NODES: usize = 12;
/// A constant that is larger than its sources is folded only up to this size.
pub(super) const MOST_GROWN_BYTES: f64 = 256.0 * 1024.0;
/// Constant reductions with more steps than this, a few seconds' worth, are left to run time.
const MOST_FOLDED_STEPS: f64 = (1u64 << 28) as f64;
/// Narrow weights with more elements than this stay narrow.
const MOST_WIDENED_ELEMENTS: f64 = 4096.0;
/// A border test is worth making once per this many steps of a contraction, or less often.
const FEWEST_STEPS_PER_TEST: i64 = 16;

/// A map that is stored.
struct StoredMap {
    body: Expr,
    region: usize,
    origin: Vec<Origin>,
}

/// A place where a formula reads a tensor.
struct Site {
    index: Vec<Dim>,
    evaluations: f64,
    is_conditional: bool,
    /// The indices of the innermost reduction around it.
    reduction: Option<Vec<Var>>,
    /// Whether it is a factor in a sum of products that uses each of its values many times.
    is_reused_factor: bool,
}

#[derive(Default)]
struct Fusion {
    stored: FxHashMap<Tensor, StoredMap>,
    readers: FxHashMap<Tensor, BTreeSet<Tensor>>,
    /// Tensors that a step other than a map needs in memory.
    needed: FxHashSet<Tensor>,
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
        output.keep(tensor, body)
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
                Step::If(holds, branches) => Step::If(*holds, branches.each_ref().map(|branch| self.region(branch))),
                Step::While(holds, body) => Step::While(*holds, self.region(body)),
                _ => step.clone(),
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
        if tensor.is_pinned() || self.needed.contains(&tensor) || !self.is_worth_inlining(tensor, &readers, region) {
            let body = tensor.body().expect("a map has a formula");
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
        body.loads().into_iter().for_each(|(source, _)| _ = self.readers.entry(source).or_default().insert(reader));
    }

    fn is_worth_inlining(&self, tensor: Tensor, readers: &BTreeSet<Tensor>, region: usize) -> bool {
        let body = tensor.body().expect("a map has a formula");
        let size = body.nodes().len();
        let cases = if size > MOST_CASE_NODES { case_axes(&tensor.axes(), body) } else { Vec::new() };
        readers.iter().all(|&reader| {
            let host = &self.stored[&reader];
            let sites = sites(host.body, tensor, reader.estimated_count());
            let fits = host.body.nodes().len() + size * sites.len() <= MOST_NODES;
            let is_only_use = readers.len() == 1
                && host.region == region
                && sites.iter().map(|site| site.evaluations).sum::<f64>() <= tensor.estimated_count();
            // One scalar operation must not cost a large reader its vectors.
            let keeps_vectors = is_vectorizable(body) == is_vectorizable(host.body)
                || !(body.has_reduction() || host.body.has_reduction()) && is_only_use
                || is_cheap_to_repeat(tensor) && !body.dtype().is_float();
            // Cases that are written out share their arithmetic. Chosen at run time, each would repeat it all.
            let keeps_cases = |site: &Site| {
                tensor
                    .axes()
                    .iter()
                    .zip(&site.index)
                    .all(|(axis, at)| !cases.contains(axis) || !at.has_index() || at.as_var().is_some())
            };
            fits && keeps_vectors
                && sites.iter().all(keeps_cases)
                && sites.iter().all(|site| match body.node() {
                    Node::Guard(holds, load, fill)
                        if matches!(load.node(), Node::Load(..)) && fill.as_constant().is_some() =>
                    {
                        !site.is_reused_factor || tests_rarely(tensor, &[holds], site)
                    }
                    Node::Load(_, mut index) if index.iter().any(|at| at.clamps_an_index()) => {
                        index.retain(|at| at.clamps_an_index());
                        !site.is_reused_factor || tests_rarely(tensor, &index, site)
                    }
                    _ if body.has_reduction() => {
                        is_only_use
                            && sites.len() == 1
                            && !host.body.has_reduction()
                            && !site.is_conditional
                            && keeps_columns(tensor, site)
                    }
                    // Narrow weights are decoded where they are packed.
                    _ if site.is_reused_factor => tensor.is_constant() && host.region == region,
                    _ => is_only_use || is_cheap_to_repeat(tensor),
                })
        })
    }
}

/// Whether `tensor` is computed at compile time: it is constant, and neither grows nor widens much.
fn is_folded(tensor: Tensor) -> bool {
    if !tensor.is_constant() {
        return false;
    }
    let mut sources = Vec::new();
    let mut pending = vec![tensor];
    let mut seen = FxHashSet::default();
    let mut largest = 0f64;
    let mut work = 0f64;
    while let Some(next) = pending.pop() {
        match next.definition() {
            _ if !seen.insert(next) => {}
            Definition::Map(body) => {
                largest = largest.max(next.estimated_bytes());
                work += next.estimated_count() * (steps(body) - 1.0);
                pending.extend(body.loads().into_iter().map(|(source, _)| source));
            }
            _ => sources.push(next),
        }
    }
    let is_widened = |source: &Tensor| {
        source.estimated_count() > MOST_WIDENED_ELEMENTS
            && source.dtype().bytes() < tensor.dtype().bytes()
            && source.estimated_bytes() < tensor.estimated_bytes()
    };
    let budget = sources.iter().map(|source| source.estimated_bytes()).sum::<f64>().max(MOST_GROWN_BYTES);
    tensor.estimated_bytes() <= budget
        && largest <= 8.0 * budget
        && work <= MOST_FOLDED_STEPS
        && !sources.iter().any(is_widened)
}

/// Masks and broadcasts: little arithmetic, on far less data than the result has.
fn is_cheap_to_repeat(tensor: Tensor) -> bool {
    let nodes = tensor.body().map(Expr::nodes).unwrap_or_default();
    let is_cheap = |expr: &Expr| match expr.node() {
        Node::Load(source, _) => source.estimated_count() * 4.0 <= tensor.estimated_count(),
        Node::Unary(..)
        | Node::Reduce(..)
        | Node::Lookup { .. }
        | Node::Binary(Binary::Div | Binary::Rem | Binary::Pow, ..) => false,
        _ => true,
    };
    nodes.len() <= MOST_REPEATED_NODES && nodes.iter().all(is_cheap)
}

/// Whether a contraction would take many steps between two evaluations of a pad's `borders`.
fn tests_rarely(pad: Tensor, borders: &[Dim], site: &Site) -> bool {
    let place: Vec<(Var, Dim)> = pad.axes().into_iter().zip(site.index.iter().copied()).collect();
    let is_tested = |var: Var| borders.iter().any(|border| border.substitute(&place).uses(var));
    site.reduction.iter().flatten().any(|&var| !is_tested(var) && var.extent().estimate() >= FEWEST_STEPS_PER_TEST)
}

/// Whether a reduction, read at `site`, still has the plain axes that its tiles run along. Rows of
/// a product with weights may be reshaped freely.
fn keeps_columns(tensor: Tensor, site: &Site) -> bool {
    let loads = tensor.body().map(Expr::loads).unwrap_or_default();
    let weights: Vec<Dim> =
        loads.into_iter().filter(|(source, _)| source.is_constant()).flat_map(|(_, index)| index).collect();
    let is_row = |axis: Var| !weights.is_empty() && !weights.iter().any(|at| at.uses(axis));
    tensor
        .axes()
        .into_iter()
        .zip(&site.index)
        .all(|(axis, at)| is_row(axis) || !at.has_index() || at.as_var().is_some())
}

/// Where `formula`, which is evaluated `count` times, reads `tensor`.
fn sites(formula: Expr, tensor: Tensor, count: f64) -> Vec<Site> {
    let mut found = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![(
        formula,
        Site { index: Vec::new(), evaluations: count, is_conditional: false, reduction: None, is_reused_factor: false },
    )];
    while let Some((expr, site)) = pending.pop() {
        let inside = |is_conditional: bool| Site {
            index: Vec::new(),
            reduction: site.reduction.clone(),
            is_conditional: site.is_conditional || is_conditional,
            ..site
        };
        match expr.node() {
            _ if !seen.insert((expr, site.evaluations.to_bits(), site.is_conditional)) => {}
            Node::Load(source, index) if source == tensor => found.push(Site { index, ..site }),
            Node::Reduce(op, vars, body) => {
                let evaluations =
                    site.evaluations * vars.iter().map(|var| var.extent().estimate().max(1) as f64).product::<f64>();
                let reduced = |is_reused_factor: bool| Site {
                    evaluations,
                    reduction: Some(vars.clone()),
                    is_reused_factor,
                    ..inside(false)
                };
                // A factor is reused if the other varies along an index that it does not, or only slowly.
                let is_reused = |factor: Expr, other: Expr| {
                    other.vars().iter().any(|var| var.is_index() && !vars.contains(&var) && !moves_with(factor, var))
                };
                match body.node() {
                    Node::Binary(Binary::Mul, a, b) if op == Binary::Add => {
                        pending.extend([(a, reduced(is_reused(a, b))), (b, reduced(is_reused(b, a)))])
                    }
                    _ => pending.push((body, reduced(false))),
                }
            }
            node => pending.extend(
                node.operands()
                    .into_iter()
                    .map(|operand| (operand, inside(matches!(node, Node::Guard(..) | Node::Lookup { .. })))),
            ),
        }
    }
    // Guards choose between their sides, so loads under them share their evaluations.
    let is_shared = found.len() > 1 && found.iter().all(|site| site.is_conditional && site.index == found[0].index);
    found.truncate(if is_shared { 1 } else { found.len() });
    found
}

/// Whether each value of `var` makes `factor` read something else.
fn moves_with(factor: Expr, var: Var) -> bool {
    factor.loads().iter().flat_map(|(_, index)| index).any(|at| at.uses(var) && at.stride(var).is_some())
}
