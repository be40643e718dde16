//! Kernels in variants, where the best schedule depends on a dynamic size. Each call picks one by its shapes.
//!
//! ```text
//! p = pack(w)                         if rows <= 2:  y[i, j] = sum(k: x[i, k] * w[k, j])
//! y[i, j] = contract(k: x * p)   →    if rows > 2:   p = pack(w);  y[i, j] = contract(k: x * p)
//! ```
//!
//! A few rows want one wide register tile, tasks along the columns and nothing copied at run time. Many want the
//! opposite. A variant covers a *span*: consecutive maps whose contractions have the same rows, such as all of a
//! decoder. Both variants read the same packed weights, and leave the same results.
//!
//! A map that chooses between contractions by the sizes alone has variants too, each with only the maps that it reads.

use super::{
    chooser::Chooser,
    cost::CostModel,
    data::Kernel,
    group,
    member::steps_of,
    register_tile::{row_axes, vector_axis},
};
use crate::{
    Dim, Expr, Node, Tensor, Var,
    analysis::vectors::lane_bytes,
    dim::Atom,
    expr::certain_nodes,
    tuning::{FEW_ROWS, LIGHT_NODES, LONG_AXIS, MOST_UNROLLED, SMALL_WEIGHT, USUAL_LENGTH},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A map and its formula.
type Map = (Tensor, Expr);
type Sizes = Vec<(Var, Dim)>;

/// The kernels for a run of maps. Those that `escapes` are also read by something else.
pub fn kernels(maps: &[Tensor], escapes: &dyn Fn(Tensor) -> bool, chooser: &Chooser) -> Vec<Kernel> {
    let maps: Vec<Map> = maps.iter().map(|&map| (map, map.formula())).collect();
    let chooser = &chooser.assuming(long_operands(&maps, &chooser.cost));
    let last_read = last_reads(&maps);
    let mut kernels = Vec::new();
    for (span, condition) in choices(&maps) {
        let escapes = |tensor: Tensor| escapes(tensor) || last_read.get(&tensor).is_some_and(|&at| at >= span.end);
        let maps = &maps[span.clone()];
        let Some(condition) = condition else {
            kernels.extend(in_variants(maps, &escapes, &[], chooser));
            continue;
        };
        for (holds, case) in [(true, condition), (false, condition.not())] {
            let maps = only_read(maps, &escapes, |(_, body)| resolved(body, condition, holds));
            kernels.extend(under(case, group::kernels(&maps, &escapes, chooser)));
        }
    }
    kernels
}

/// For each tensor, the position of the last of `maps` that reads it.
fn last_reads(maps: &[Map]) -> FxHashMap<Tensor, usize> {
    let reads = |(position, &(_, body)): (usize, &Map)| body.sources().map(move |source| (source, position));
    maps.iter().enumerate().flat_map(reads).collect()
}

fn under(condition: Dim, mut kernels: Vec<Kernel>) -> Vec<Kernel> {
    kernels.iter_mut().for_each(|kernel| kernel.conditions.insert(0, condition));
    kernels
}

/// The condition on sizes under which `formula` reads the result of a contraction in place of something else.
fn choice(formula: Expr) -> Option<Dim> {
    certain_nodes(formula).into_iter().find_map(|expr| {
        let Node::Guard(holds, taken, otherwise) = expr.node() else { return None };
        let Node::Load(source, _) = taken.node() else { return None };
        let is_product = !source.is_constant() && source.body()?.contraction().is_some();
        (is_product && !holds.has_index() && !otherwise.is_constant()).then_some(holds)
    })
}

/// `formula`, where it is known whether `condition` `holds`.
fn resolved(formula: Expr, condition: Dim, holds: bool) -> Expr {
    formula.rewrite(&mut |expr| match expr.node() {
        Node::Guard(own, taken, otherwise) if own == condition => Some(if holds { taken } else { otherwise }),
        _ => None,
    })
}

/// Cuts `maps` into spans. One with a condition ends with the map that has this [`choice`], and starts with the first
/// map of the same node.
fn choices(maps: &[Map]) -> Vec<(Range<usize>, Option<Dim>)> {
    let mut spans = Vec::new();
    let mut done = 0;
    for (position, &(map, body)) in maps.iter().enumerate() {
        let Some(condition) = choice(body) else { continue };
        let own = maps[done..position].iter().rev().take_while(|(other, _)| other.origin() == map.origin());
        let start = position - own.count();
        spans.extend([(done..start, None), (start..position + 1, Some(condition))]);
        done = position + 1;
    }
    spans.push((done..maps.len(), None));
    spans
}

/// Those of `maps` that are read, once each has the formula that `change` gives it.
fn only_read(maps: &[Map], escapes: &dyn Fn(Tensor) -> bool, change: impl Fn(Map) -> Expr) -> Vec<Map> {
    let mut read = FxHashSet::default();
    let mut kept = Vec::new();
    for &(tensor, body) in maps.iter().rev() {
        if escapes(tensor) || read.contains(&tensor) {
            let body = change((tensor, body));
            read.extend(body.sources());
            kept.push((tensor, body));
        }
    }
    kept.reverse();
    kept
}

/// The kernels for few rows and for many, where the `settled` rows are known to be many.
fn in_variants(maps: &[Map], escapes: &dyn Fn(Tensor) -> bool, settled: &[Dim], chooser: &Chooser) -> Vec<Kernel> {
    let last_read = last_reads(maps);
    let mut kernels = Vec::new();
    for (span, rows) in spans(maps, settled, &chooser.cost) {
        let escapes = |tensor: Tensor| escapes(tensor) || last_read.get(&tensor).is_some_and(|&at| at >= span.end);
        let maps = &maps[span.clone()];
        let Some(rows) = rows else {
            kernels.extend(group::kernels(maps, &escapes, chooser));
            continue;
        };
        let has_many = rows.at_least(FEW_ROWS + 1);
        let for_few = chooser.assuming(ones(rows));
        let few = group::kernels(&without_copies(maps, &escapes, &for_few.cost), &escapes, &for_few);
        let for_many = chooser.assuming(many(rows, &chooser.cost));
        let many = in_variants(maps, &escapes, &[settled, &[rows]].concat(), &for_many);
        // A result has its memory from its first kernel on, so the variant with the large temporaries goes first.
        kernels.extend(under(has_many, many));
        kernels.extend(under(has_many.not(), few));
    }
    kernels
}

/// Cuts `maps` into spans, each with the rows that decide between its variants, if it has any.
fn spans(maps: &[Map], settled: &[Dim], cost: &CostModel) -> Vec<(Range<usize>, Option<Dim>)> {
    let mut spans: Vec<(Range<usize>, Option<Dim>)> = Vec::new();
    // The maps since the last contraction go with a neighbour that has variants, and by preference with the next.
    let mut loose = 0;
    let usually_multiplies = |body: Expr| body.contraction().is_some() && body.partial_condition().is_none();
    for (position, &map) in maps.iter().enumerate().filter(|(_, (_, body))| usually_multiplies(*body)) {
        let rows = deciding_rows(map, cost).filter(|rows| !settled.contains(rows));
        let follows = |known: Dim| {
            rows_of(map).is_some_and(|rows| {
                may_be_few(symbolic_part(rows)) && known.exact_quotient(symbolic_part(rows)).is_some()
            })
        };
        match spans.last_mut() {
            Some((span, known)) if known.map_or(rows.is_none(), follows) => span.end = position + 1,
            Some((span, _)) if rows.is_none() => {
                // What lies just before a contraction is its packing.
                let packings = maps[loose..position].iter().rev().take_while(|(_, body)| body.only_moves_data());
                span.end = position - packings.count();
                let start = span.end;
                spans.push((start..position + 1, None));
            }
            _ => spans.push((loose..position + 1, rows)),
        }
        loose = position + 1;
    }
    match spans.last_mut() {
        Some((span, _)) => span.end = maps.len(),
        None => spans.push((0..maps.len(), None)),
    }
    spans
}

fn rows_of((tensor, body): Map) -> Option<Dim> {
    Some(steps_of(&row_axes(tensor, &body.contraction()?)))
}

/// `rows` without its small factors, such as the heads that share their keys, or what a slice leaves of a sequence.
fn symbolic_part(rows: Dim) -> Dim {
    let [term] = &rows.terms()[..] else { return rows };
    if !(1..=MOST_UNROLLED as i64).contains(&term.coefficient) {
        return rows;
    }
    let factors = term.factors.iter().map(|&factor| Dim::from(factor));
    Dim::product(&Vec::from_iter(factors.filter(|factor| !factor.never_exceeds(1))))
}

/// Whether `rows` is a batch, a length or both. The rows of an image have two lengths, and are never few.
fn may_be_few(rows: Dim) -> bool {
    let [term] = &rows.terms()[..] else { return false };
    let are_symbols = term.factors.iter().all(|&factor| Dim::from(factor).as_var().is_some());
    let lengths = term.factors.iter().filter(|&&factor| Dim::from(factor).estimate() > 1).count();
    let is_plain = are_symbols && (1..=2).contains(&term.factors.len()) && lengths <= 1;
    is_plain && term.coefficient == 1 && rows.at_least(FEW_ROWS + 1).constant().is_none()
}

/// The rows of a contraction, if a call decides whether they are few, and it still has much to do when they are.
fn deciding_rows(map: Map, cost: &CostModel) -> Option<Dim> {
    let rows = Some(symbolic_part(rows_of(map)?)).filter(|&rows| may_be_few(rows))?;
    let packed = map.1.contraction()?.factors[1];
    let indices: Vec<Var> = packed.vars().iter().filter(|var| var.is_index()).collect();
    (cost.assuming(ones(rows)).domain(&indices) >= SMALL_WEIGHT).then_some(rows)
}

fn ones(rows: Dim) -> Sizes {
    rows.vars().iter().map(|symbol| (symbol, 1.into())).collect()
}

/// Sizes at which `rows` are many, if their typical ones make them few.
fn many(rows: Dim, cost: &CostModel) -> Sizes {
    let last = rows.vars().iter().next_back().filter(|_| cost.size(rows) <= FEW_ROWS as f64);
    last.map(|symbol| (symbol, USUAL_LENGTH.into())).into_iter().collect()
}

/// Large sizes for the symbols that are the depth or the width of a product of two run-time operands.
fn long_operands(maps: &[Map], cost: &CostModel) -> Sizes {
    let mut extents = Vec::new();
    let mut rows = Vec::new();
    for &(tensor, body) in maps {
        let Some(contraction) = body.contraction() else { continue };
        extents.extend(contraction.depth.iter().map(|var| var.extent()));
        extents.extend(vector_axis(tensor).map(|axis| tensor.dim(axis)));
        if contraction.factors[1].is_constant() {
            rows.extend(rows_of((tensor, body)));
        }
    }
    let short = extents.into_iter().filter(|&extent| cost.size(extent) < LONG_AXIS as f64);
    // A cache's length is a sum of sizes, but the side of a feature map is a fraction of one.
    let lengths = short.filter(|extent| !extent.atoms().iter().any(|atom| matches!(atom, Atom::Div(..))));
    let lengths = lengths.filter(|extent| extent.terms().iter().all(|term| term.factors.len() <= 1));
    // A size that weights are tiled for stays as it is, or they would have too few tasks.
    let symbols =
        lengths.flat_map(|extent| extent.vars().iter()).filter(|&symbol| !rows.iter().any(|rows| rows.uses(symbol)));
    symbols.filter(|symbol| !symbol.has_given_typical()).map(|symbol| (symbol, LONG_AXIS.into())).collect()
}

/// `maps`, in which a contraction of few rows reads from where it lies what it would have copied at run time.
fn without_copies(maps: &[Map], escapes: &dyn Fn(Tensor) -> bool, cost: &CostModel) -> Vec<Map> {
    let is_light = |body: Expr| body.nodes().len() < LIGHT_NODES && body.loads().len() == 1 && !body.has_reduction();
    let copies: FxHashSet<Tensor> =
        maps.iter().filter(|&&(tensor, body)| !escapes(tensor) && is_light(body)).map(|&(tensor, _)| tensor).collect();
    let has_few_rows = |map: Map| rows_of(map).is_some_and(|rows| cost.size(rows) <= MOST_UNROLLED as f64);
    only_read(maps, escapes, |map| has_few_rows(map).then(|| unpacked(map.1, &copies)).flatten().unwrap_or(map.1))
}

/// `formula` with its contraction as a plain sum over the source of its panels, if those are one of `copies`.
fn unpacked(formula: Expr, copies: &FxHashSet<Tensor>) -> Option<Expr> {
    let mut contraction = formula.contraction()?;
    let node = Expr::from(contraction.clone());
    let Node::Load(panels, _) = contraction.factors[1].node() else { return None };
    if !copies.contains(&panels) {
        return None;
    }
    let through_copy = |source: Tensor, index: &[Dim]| copies.contains(&source).then(|| source.inlined_at(index));
    while contraction.factors[1].loads().iter().any(|(source, _)| copies.contains(source)) {
        contraction.factors[1] = contraction.factors[1].rewrite_loads(through_copy);
    }
    let sum = formula.replace(node, contraction.as_sum());
    (lane_bytes(sum) == lane_bytes(formula)).then_some(sum)
}
