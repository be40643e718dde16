//! Nodes that read a tensor whose rank a size decides, as that of a bare Squeeze does.
//!
//! Such a tensor is a [`Value::Cases`]. Its reader is imported once for each case, on trial. Then, in this order:
//!
//! 1. A case in which the reader cannot run fails at run time.
//! 2. Cases that compute the same elements share one computation. That is usual: a MatMul of a squeezed
//!    batch of one is the MatMul of any batch.
//! 3. Results that are only views cost nothing, and stay apart.
//! 4. Others are computed in the branches of an `If`.
//!
//! Once the results agree in rank they are one tensor again, and the rest of the graph knows nothing of it.

use crate::{
    limits::MOST_CASES,
    node::{Failure, OnnxNode},
    value::Value,
};
use aotc_ir::{
    Dim, Expr, Tensor, Var,
    graph::{Case, Check, GraphBuilder, Result, Step},
};
use std::{cmp::Reverse, collections::VecDeque};

/// Imports a node for the one case that is possible in the current region.
pub type Import<'i, 'a, 'm> = &'i mut dyn FnMut(&mut OnnxNode<'a, 'm>) -> Result<Vec<Value>>;

/// What a node gives in one case, and the steps, not yet part of the graph, that compute it.
struct Trial {
    when: Dim,
    values: Vec<Value>,
    steps: Vec<Step>,
}

/// Cases that the steps of the first can all serve.
struct Group {
    lead: Trial,
    others: Vec<Trial>,
}

/// The cases of each of a node's tensors.
type Results = Vec<Vec<(Dim, Tensor)>>;

/// The ways in which the cases of these values can come together, the usual one first.
pub fn joint_cases(graph: &GraphBuilder, values: &[Value]) -> Vec<Dim> {
    let mut joint = vec![Dim::from(1)];
    for value in values {
        let Value::Cases(cases, _) = value else { continue };
        let pairs = joint.iter().flat_map(|&so_far| cases.iter().map(move |&(when, _)| so_far.and(when)));
        joint = pairs.filter(|&when| graph.is_possible(when)).take(MOST_CASES).collect();
    }
    joint
}

/// Imports a node for `cases`, which are conditions on sizes that exclude each other.
pub fn by_cases<'a, 'm>(n: &mut OnnxNode<'a, 'm>, cases: Vec<Dim>, import: Import<'_, 'a, 'm>) -> Result<Vec<Value>> {
    let horizon = Var::size("horizon");
    let trials = possible_trials(n, cases, import)?;
    if let [only] = &trials[..] {
        n.exclude(only.when.not());
        return import(n);
    }
    let form = trials[0].values.clone();
    let mut groups = grouped(trials);
    let results = if groups.len() == 1 {
        let group = groups.remove(0);
        group.adopt(n);
        group.results(n, &group.lead.tensors())
    } else if groups.iter().flat_map(Group::trials).all(Trial::gives_only_views) {
        views(n, &groups)
    } else {
        in_branches(n, &groups, horizon)?
    };
    let mut results = results.into_iter();
    let filled = |value: Value| match value {
        Value::Tensor(_, element) => Value::by_cases(results.next().expect("each tensor has a result"), element),
        absent => absent,
    };
    Ok(form.into_iter().map(filled).collect())
}

/// Tries each case, and makes it an error at run time to be in any but those that it gives.
fn possible_trials<'a, 'm>(
    n: &mut OnnxNode<'a, 'm>,
    cases: Vec<Dim>,
    import: Import<'_, 'a, 'm>,
) -> Result<Vec<Trial>> {
    let mut pending = VecDeque::from(cases);
    let mut trials: Vec<Trial> = Vec::new();
    let mut failures: Vec<(Dim, Failure)> = Vec::new();
    while let Some(when) = pending.pop_front().filter(|_| trials.len() < MOST_CASES) {
        n.open_branch();
        n.exclude(when.not());
        let values = n.attempt(&mut *import).map(|values| Vec::from_iter(values.iter().map(|value| value.here(n))));
        let finer = values.as_ref().map_or(Vec::new(), |values| joint_cases(n, values));
        let steps = n.close_branch(&[]).steps;
        let is_outer = |condition: &Dim| !steps.iter().any(|step| binds_a_symbol_of(step, *condition));
        match values {
            // The results have cases of their own, so it is tried again for each of those.
            Ok(_) if finer.len() > 1 && finer.iter().all(is_outer) => {
                finer.into_iter().rev().for_each(|inner| pending.push_front(when.and(inner)));
            }
            Ok(values) => trials.push(Trial { when, values, steps }),
            Err(failure) => failures.push((when, failure)),
        }
    }
    if trials.is_empty() || !failures.iter().all(|(_, failure)| failure.is_impossible()) {
        return Err(n.give_up(failures.into_iter().map(|(_, failure)| failure).take(1)));
    }
    trials.sort_by_key(|trial| Reverse(trial.tensors().iter().map(|tensor| tensor.rank()).sum::<usize>()));
    if !trials.iter().all(|trial| trial.has_the_form_of(&trials[0])) {
        trials.truncate(1);
    }
    for (when, failure) in failures {
        n.require(when.not(), || format!("it cannot run with the rank that these sizes give: {}", failure.cause()))?;
        n.exclude(when);
    }
    let any = trials.iter().fold(Dim::from(0), |any, trial| any + trial.when);
    if n.is_possible(any.not()) {
        n.require(any, || "it cannot run with the rank that these sizes give".into())?;
        n.exclude(any.not());
    }
    Ok(trials)
}

fn binds_a_symbol_of(step: &Step, dim: Dim) -> bool {
    let mut binds = false;
    step.walk(&mut |step| binds |= step.bound_symbols().into_iter().any(|var| dim.uses(var)));
    binds
}

impl Trial {
    fn tensors(&self) -> Vec<Tensor> {
        self.values.iter().filter_map(|value| value.tensor().ok()).collect()
    }

    fn checks(&self) -> impl Iterator<Item = &Check> {
        self.steps.iter().filter_map(|step| if let Step::Check(check) = step { Some(check) } else { None })
    }

    /// Whether both give only tensors, of the same types.
    fn has_the_form_of(&self, other: &Trial) -> bool {
        let is_alike = |pair: (&Value, &Value)| match pair {
            (Value::Tensor(_, a), Value::Tensor(_, b)) => a == b,
            pair => matches!(pair, (Value::Absent, Value::Absent)),
        };
        self.values.len() == other.values.len() && self.values.iter().zip(&other.values).all(is_alike)
    }

    fn has_only_formulas(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Step::Map(_) | Step::Check(_)))
    }

    fn gives_only_views(&self) -> bool {
        let is_own = |tensor: Tensor| self.steps.iter().any(|step| matches!(step, Step::Map(own) if *own == tensor));
        let is_view = |x: &Tensor| {
            let index: Vec<Dim> = x.axes().into_iter().map(Dim::from).collect();
            !x.at(&index).loads().into_iter().any(|(source, _)| is_own(source))
        };
        self.has_only_formulas() && self.tensors().iter().all(is_view)
    }

    /// Whether, in the case of `other`, these steps pass the checks that its own would and give its results.
    fn can_serve(&self, other: &Trial) -> bool {
        if !self.has_only_formulas() || !other.has_only_formulas() {
            return false;
        }
        let mut case = Case::assume(other.when);
        let passes = |check: &Check| {
            case.is_one(check.holds) || other.checks().any(|own| case.are_equal(own.holds, check.holds))
        };
        self.checks().all(passes)
            && self.tensors().into_iter().zip(other.tensors()).all(|(a, b)| case.have_same_elements(a, b))
    }

    /// Adds its checks to the graph, for its own case alone.
    fn adopt_checks(&self, graph: &mut GraphBuilder) {
        let in_its_case = |check: &Check| Check { holds: check.holds.or(self.when.not()), ..check.clone() };
        self.checks().for_each(|check| graph.adopt(&Step::Check(in_its_case(check))));
    }
}

fn grouped(trials: Vec<Trial>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for trial in trials {
        match groups.iter_mut().find(|group| group.lead.can_serve(&trial)) {
            Some(group) => group.others.push(trial),
            None => groups.push(Group { lead: trial, others: Vec::new() }),
        }
    }
    groups
}

impl Group {
    fn trials(&self) -> impl Iterator<Item = &Trial> {
        [&self.lead].into_iter().chain(&self.others)
    }

    fn when(&self) -> Dim {
        self.trials().fold(0.into(), |any: Dim, trial| any + trial.when)
    }

    fn adopt(&self, graph: &mut GraphBuilder) {
        self.others.iter().for_each(|other| other.adopt_checks(graph));
        self.lead.steps.iter().for_each(|step| graph.adopt(step));
    }

    /// Each case's view of `computed`, which are the lead's results. Cases with the lead's shape become one with it.
    fn results(&self, graph: &mut GraphBuilder, computed: &[Tensor]) -> Results {
        let mut results: Results = computed.iter().map(|&x| vec![(self.lead.when, x)]).collect();
        for other in &self.others {
            for (cases, own) in results.iter_mut().zip(other.tensors()) {
                let x = cases[0].1;
                let case = Case::assume(other.when);
                let has_same_shape = case.are_all_equal(&x.shape(), &own.shape());
                let axes = case.paired_axes(&own.shape(), &x.shape());
                drop(case);
                match axes {
                    _ if has_same_shape => cases[0].0 = cases[0].0 + other.when,
                    Some(axes) => cases.push((other.when, graph.view(x, &own.shape(), &axes))),
                    None => cases.push((other.when, graph.reshape(x, &own.shape()))),
                }
            }
        }
        results
    }
}

/// The results of groups that compute nothing.
fn views(graph: &mut GraphBuilder, groups: &[Group]) -> Results {
    let mut results = vec![Vec::new(); groups[0].lead.tensors().len()];
    for group in groups {
        group.trials().for_each(|trial| trial.adopt_checks(graph));
        let views: Vec<Tensor> = group.lead.tensors().into_iter().map(|x| graph.apply(x, |element| element)).collect();
        results.iter_mut().zip(group.results(graph, &views)).for_each(|(all, cases)| all.extend(cases));
    }
    results
}

/// The results of groups that each get a branch. Symbols from `horizon` on have no value outside theirs.
fn in_branches(graph: &mut GraphBuilder, groups: &[Group], horizon: Var) -> Result<Results> {
    let is_lasting = |extent: &Dim| extent.vars().iter().all(|var| var < horizon);
    let widest = |position: usize| {
        let tensors = groups.iter().map(|group| group.lead.tensors()[position]);
        let shape = tensors.min_by_key(|x| Reverse(x.rank())).expect("there are several groups").shape();
        shape.iter().map(|&extent| if is_lasting(&extent) { extent } else { horizon.into() }).collect()
    };
    let templates: Vec<Vec<Dim>> = (0..groups[0].lead.tensors().len()).map(widest).collect();
    let cells = branches(graph, groups, &templates)?;

    let mut results: Results = vec![Vec::new(); cells.len()];
    for group in groups {
        let mut computed = Vec::new();
        for ((x, &cell), template) in group.lead.tensors().into_iter().zip(&cells).zip(&templates) {
            let places = Case::assume(group.when()).places(&x.shape(), template);
            let extent = |(own, &place): (&Dim, &usize)| if is_lasting(own) { *own } else { cell.dim(place) };
            let shape: Vec<Dim> = x.shape().iter().zip(&places).map(extent).collect();
            let axes: Vec<_> = (0..cell.rank()).map(|place| places.iter().position(|&own| own == place)).collect();
            computed.push(graph.view(cell, &shape, &axes));
        }
        results.iter_mut().zip(group.results(graph, &computed)).for_each(|(all, cases)| all.extend(cases));
    }
    for (cases, cell) in results.iter_mut().zip(cells) {
        // Later nodes may need a size to be fixed, as that of a shape must be.
        let usual = cases[0].1;
        let stays_fixed = |axis: usize| usual.dim(axis).constant().is_none() || usual.dim(axis) == cell.dim(axis);
        let are_whole = cases.len() == groups.len() && cases.iter().all(|(_, x)| x.rank() == cell.rank());
        if are_whole && (0..cell.rank()).all(stays_fixed) {
            *cases = vec![(1.into(), cell)];
        }
    }
    Ok(results)
}

/// Computes the results of the group whose case it is, with axes of size 1 added to give them the ranks of `templates`.
fn branches(graph: &mut GraphBuilder, groups: &[Group], templates: &[Vec<Dim>]) -> Result<Vec<Tensor>> {
    if let [group] = groups {
        group.adopt(graph);
        let widened = |(x, template): (Tensor, &Vec<Dim>)| graph.widened(x, group.when(), template);
        return Ok(group.lead.tensors().into_iter().zip(templates).map(widened).collect());
    }
    let [then, otherwise] = [&groups[..1], &groups[1..]].map(|side| {
        graph.open_branch();
        let results = branches(graph, side, templates);
        let branch = graph.close_branch(results.as_deref().unwrap_or_default());
        results.map(|_| branch)
    });
    let holds = graph.scalar(Expr::condition(groups[0].when()));
    graph.branch(holds, then?, otherwise?)
}
