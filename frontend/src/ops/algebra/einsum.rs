//! Einstein summation. Operands are contracted in pairs, so each step has the form of a matrix product.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
};
use aotc_ir::{Dim, Expr, Tensor, graph::Result};
use std::collections::BTreeMap;

pub const OPERATORS: &[Operator] = &[op("Einsum", einsum).limited("Operands are contracted from left to right.")];

/// The name of an axis. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under `...`, counted from its end, so -1 is the last.
    Batch(i64),
    Letter(char),
}

struct Operand {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// The labels of one term. `batch_rank` gives the number of axes under `...`, from that of the letters.
fn parse(term: &str, batch_rank: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if !before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()) {
        return Err(format!("the term {term:?} must be letters and at most one ellipsis"));
    }
    let count = if term.contains("...") { batch_rank(before.len() + after.len()) } else { 0 };
    let batch = (-(count as i64)..0).map(Label::Batch);
    Ok(before.chars().map(Label::Letter).chain(batch).chain(after.chars().map(Label::Letter)).collect())
}

fn distinct<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Vec<Label> {
    labels
        .into_iter()
        .fold(Vec::new(), |seen, label| if seen.contains(label) { seen } else { [seen, vec![*label]].concat() })
}

/// The product of `factors`, summed over every label that is not `kept`.
fn contract(n: &mut OnnxNode, factors: &[&Operand], kept: Vec<Label>, extents: &BTreeMap<Label, Dim>) -> Operand {
    let summed = distinct(factors.iter().flat_map(|factor| &factor.labels).filter(|label| !kept.contains(label)));
    let sizes = |labels: &[Label]| labels.iter().map(|label| extents[label]).collect::<Vec<_>>();
    let tensor = n.map(&sizes(&kept), |at| {
        Expr::sum(&sizes(&summed), |r| {
            let index: BTreeMap<&Label, &Dim> = kept.iter().zip(at).chain(summed.iter().zip(r)).collect();
            let element = |factor: &Operand| {
                factor.tensor.broadcast_at(&factor.labels.iter().map(|label| *index[label]).collect::<Vec<_>>())
            };
            factors[1..].iter().fold(element(factors[0]), |product, factor| product * element(factor))
        })
    });
    Operand { tensor, labels: kept }
}

fn output_labels(term: Option<&str>, operands: &[Operand]) -> Result<Vec<Label>> {
    let used: Vec<Label> = operands.iter().flat_map(|operand| operand.labels.clone()).collect();
    let mut known = distinct(&used);
    let is_batch = |label: &Label| matches!(label, Label::Batch(_));
    let Some(term) = term else {
        known.retain(|label| is_batch(label) || used.iter().filter(|other| *other == label).count() == 1);
        known.sort_unstable();
        return Ok(known);
    };
    let labels = parse(term, |_| known.iter().filter(|label| is_batch(label)).count())?;
    let is_valid = distinct(&labels) == labels && labels.iter().all(|label| known.contains(label));
    if is_valid { Ok(labels) } else { Err(format!("the output {term:?} must name distinct axes of the inputs")) }
}

fn einsum(n: &mut OnnxNode) -> Result<Outputs> {
    n.numeric_input(0)?;
    let tensors = n.variadic()?;
    let equation = n.string("equation")?.ok_or("the equation is missing")?.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    if inputs.split(',').count() != tensors.len() {
        return Err(format!("the equation {equation:?} must have one term for each of the {} inputs", tensors.len()));
    }
    let mut operands = Vec::new();
    let mut extents = BTreeMap::new();
    for (position, (term, tensor)) in inputs.split(',').zip(tensors).enumerate() {
        let labels = parse(term, |letters| tensor.rank().saturating_sub(letters))?;
        if labels.len() != tensor.rank() {
            return Err(format!("the term {term:?} does not fit {}", n.describe(position)));
        }
        for (&label, &extent) in labels.iter().zip(tensor.shape().iter()) {
            let joint = match (extents.get(&label), label) {
                (None, _) => extent,
                // Only a fixed 1 stretches under a letter, which keeps a run-time stride out of the sum.
                (Some(&known), Label::Letter(letter)) if !extent.is(1) && !Dim::is(known, 1) => {
                    n.require_equal(known, extent, || {
                        format!("the axes named {letter} have the sizes {known} and {extent}")
                    })?
                }
                (Some(&known), _) => n.broadcast_shape(&[&[known], &[extent]])?[0],
            };
            extents.insert(label, joint);
        }
        operands.push(Operand { tensor, labels });
    }
    let output = output_labels(output, &operands)?;
    while operands.len() > 2 {
        let (pair, rest) = operands.split_at(2);
        let is_needed =
            |label: &&Label| output.contains(label) || rest.iter().any(|later| later.labels.contains(label));
        let kept = distinct(pair.iter().flat_map(|operand| &operand.labels).filter(is_needed));
        let product = contract(n, &[&pair[0], &pair[1]], kept, &extents);
        operands.splice(..2, [product]);
    }
    Ok(contract(n, &operands.iter().collect::<Vec<_>>(), output, &extents).tensor.into())
}
