//! If, and nodes that read a value whose rank or presence an If has decided.

use crate::{
    node::{Failure, OnnxNode, Outputs},
    operator::{Operator, op},
    ops::helpers::{
        carried::{Forms, refilled, tensors},
        cases::{by_cases, joint_cases},
    },
    value::Value,
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{GraphBuilder, Result},
};

pub const OPERATORS: &[Operator] = &[op("If", r#if).limited(
    "A branch in which the sizes cannot fit fails when it is taken. If data chooses between branches that differ in \
     rank, or in whether an optional is empty, later nodes must even that out before it leaves its graph.",
)];

fn r#if(n: &mut OnnxNode) -> Result<Outputs> {
    let holds = n.scalar_input(0)?.ok_or("the condition is missing")?.cast(DType::Bool);
    let graphs = [n.graph_attribute("then_branch")?, n.graph_attribute("else_branch")?];
    if let Some(side) = holds.as_dim().and_then(|holds| known_side(n, holds)) {
        return Ok(n.subgraph_with_cases(graphs[side], Vec::new())?.into());
    }
    let side: Side = match holds.as_dim() {
        Some(_) => &mut |n, side| n.subgraph_with_cases(graphs[side], Vec::new()),
        None => &mut |n, side| n.subgraph(graphs[side], Vec::new()),
    };
    Ok(choose(n, holds, Failure::is_impossible_subgraph, side)?.into())
}

/// The side that a condition on sizes takes, if only one is possible here.
fn known_side(graph: &GraphBuilder, holds: Dim) -> Option<usize> {
    if !graph.is_possible(holds.not()) { Some(0) } else { (!graph.is_possible(holds)).then_some(1) }
}

/// Imports a node, once for each case of inputs that are [`Value::Cases`], and for each side of a [`Value::Either`].
pub fn apply(n: &mut OnnxNode, operator: &Operator) -> Result<Vec<Value>> {
    if n.inputs.iter().any(|input| matches!(input, Value::Cases(..))) {
        let inputs = n.inputs.clone();
        return by_cases(n, joint_cases(n, &inputs), &mut |n| {
            n.inputs = inputs.iter().map(|input| input.here(n).with_one_rank(n, None)).collect::<Result<_>>()?;
            apply(n, operator)
        });
    }
    let Some(&Value::Either(holds, _)) = n.inputs.iter().find(|input| matches!(input, Value::Either(..))) else {
        return match (operator.import)(n) {
            Ok(Outputs::Values(values)) => Ok(values),
            Ok(Outputs::Tensors(tensors)) => {
                Ok(tensors.into_iter().map(|tensor| n.typed_like_inputs(tensor)).collect())
            }
            Err(reason) if n.wanted_cases.is_empty() => Err(reason),
            Err(_) => {
                let cases = std::mem::take(&mut n.wanted_cases);
                by_cases(n, cases, &mut |n| apply(n, operator))
            }
        };
    };
    let inputs = n.inputs.clone();
    choose(n, holds, Failure::is_impossible, &mut |n, side| {
        let resolved = |input: &Value| match input {
            Value::Either(own, sides) if *own == holds => sides[side].clone(),
            _ => input.clone(),
        };
        n.inputs = inputs.iter().map(resolved).collect();
        apply(n, operator)?.into_iter().map(|output| output.with_one_rank(n, None)).collect()
    })
}

/// Imports side 0, for when the condition holds, or side 1.
type Side<'s, 'a, 'm> = &'s mut dyn FnMut(&mut OnnxNode<'a, 'm>, usize) -> Result<Vec<Value>>;

fn choose<'a, 'm>(
    n: &mut OnnxNode<'a, 'm>,
    holds: Expr,
    is_impossible: fn(&Failure) -> bool,
    side: Side<'_, 'a, 'm>,
) -> Result<Vec<Value>> {
    let condition = n.scalar(holds);
    let mut forms = Forms::new();
    let mut unlike = Unlike::default();
    loop {
        let sides = [0, 1].map(|which| {
            n.open_branch();
            let values = n.attempt(|n| {
                let values = side(n, which)?;
                let values = unlike.paired(n, which, values);
                forms.conform(n, &values)
            });
            let branch = n.close_branch(&values.as_deref().map_or(Vec::new(), tensors));
            values.map(|values| (values, branch))
        });
        let ((values, then), (others, otherwise)) = match sides {
            [Ok(then), Ok(otherwise)] => (then, otherwise),
            [Ok(_), Err(failure)] if is_impossible(&failure) => return only(n, holds, &failure.cause(), 0, side),
            [Err(failure), Ok(_)] if is_impossible(&failure) => return only(n, !holds, &failure.cause(), 1, side),
            sides => return Err(n.give_up(sides.into_iter().filter_map(std::result::Result::err))),
        };
        // This is how PyTorch exports `squeeze` of a dynamic axis.
        if let Some(when) = holds.as_dim().filter(|_| differ_in_rank(&values, &others)) {
            if !n.may_have_cases() {
                return only(n, holds, "its result has another rank", 0, side);
            }
            return by_cases(n, vec![when, when.not()], &mut |n| side(n, usize::from(!n.is_possible(when))));
        }
        if !unlike.find(&values, &others) && !forms.widen(&values, &others)? {
            let results = refilled(&values, &n.branch(condition, then, otherwise)?);
            return Ok(unlike.unpaired(holds, results));
        }
    }
}

fn differ_in_rank(first: &[Value], second: &[Value]) -> bool {
    let ranks = |values: &[Value]| values.iter().map(|value| Ok(value.tensor()?.rank())).collect::<Result<Vec<_>>>();
    let has_cases = first.iter().chain(second).any(|value| matches!(value, Value::Cases(..)));
    has_cases || matches!((ranks(first), ranks(second)), (Ok(a), Ok(b)) if a != b)
}

/// Imports the one side that can be compiled, and makes it an error at run time to take the other.
fn only<'a, 'm>(
    n: &mut OnnxNode<'a, 'm>,
    holds: Expr,
    cause: &str,
    which: usize,
    side: Side<'_, 'a, 'm>,
) -> Result<Vec<Value>> {
    let holds = holds.as_dim().unwrap_or_else(|| n.size(holds).at_least(1));
    n.require(holds, || format!("these inputs take a branch that cannot run: {cause}"))?;
    n.exclude(holds.not());
    side(n, which)
}

/// The positions at which the sides differ in rank or presence, with what each gave there. To fit
/// the same cells, both sides then give both forms: their own, and zeros in place of the other's.
#[derive(Default)]
struct Unlike(Vec<(usize, [Value; 2])>);

impl Unlike {
    /// Says whether there are new ones.
    fn find(&mut self, first: &[Value], second: &[Value]) -> bool {
        let before = self.0.len();
        for (position, pair) in first.iter().zip(second).enumerate() {
            let differs = match pair {
                (Value::Tensor(a, a_type), Value::Tensor(b, b_type)) => a_type == b_type && a.rank() != b.rank(),
                (Value::Tensor(..), Value::Absent) | (Value::Absent, Value::Tensor(..)) => true,
                _ => false,
            };
            self.0.extend(differs.then(|| (position, [pair.0.clone(), pair.1.clone()])));
        }
        self.0.len() > before
    }

    fn paired(&self, n: &mut OnnxNode, side: usize, mut values: Vec<Value>) -> Vec<Value> {
        for (position, forms) in &self.0 {
            let mut pair = forms.clone();
            if let Value::Tensor(other, _) = &mut pair[1 - side] {
                *other = zeros_like(n, *other);
            }
            pair[side] = values[*position].clone();
            values[*position] = Value::Sequence(pair.into_iter().filter(|form| form.tensor().is_ok()).collect());
        }
        values
    }

    fn unpaired(&self, holds: Expr, mut values: Vec<Value>) -> Vec<Value> {
        for (position, forms) in &self.0 {
            let cells = tensors(&values[*position..=*position]);
            values[*position] = Value::Either(holds, refilled(forms, &cells));
        }
        values
    }
}

/// Only fixed sizes are kept, because others may have no value outside the branch of `x`.
fn zeros_like(n: &mut OnnxNode, x: Tensor) -> Tensor {
    let shape: Vec<Dim> = x.shape().iter().map(|extent| extent.constant().unwrap_or(0).into()).collect();
    n.map(&shape, |_| Expr::int(x.dtype(), 0))
}
