//! Finds the states that take no part in a stream's history, such as a decoder's keys of its encoder's result.
//!
//! Such a state is *steady*: some calls leave it as it is, and the others compute it from the caller's inputs and
//! other steady states.

use aotc_ir::{
    Definition, Dim, Node, Tensor, Var,
    graph::{Graph, Port, Step},
};
use std::collections::{HashMap, HashSet};

/// Which of the `count` states of a library are steady. Its graphs must be fused, and not yet paged.
pub fn steady_states(graphs: &[Graph], count: usize) -> Vec<bool> {
    let mut flows = Vec::from_iter(graphs.iter().map(Flow::of));
    let mut steady = vec![false; count];
    loop {
        let found = Vec::from_iter((0..count).map(|state| steady[state] || is_steady(state, graphs, &flows)));
        if found == steady {
            return steady;
        }
        steady = found;
        for (flow, graph) in flows.iter_mut().zip(graphs) {
            let is_steady = |input: &&Port| input.state.is_some_and(|state| steady[state]);
            graph.inputs.iter().filter(is_steady).for_each(|input| _ = flow.states.remove(&input.storage));
        }
    }
}

fn is_steady(state: usize, graphs: &[Graph], flows: &[Flow]) -> bool {
    let end = |ports: &[Port]| ports.iter().find(|port| port.state == Some(state)).map(|port| port.storage);
    let mut may_stay = false;
    for (graph, flow) in graphs.iter().zip(flows) {
        match (end(&graph.inputs), end(&graph.outputs)) {
            (Some(old), Some(new)) if flow.is_same_or_fresh(old, new) => may_stay |= flow.may_stay(old, new),
            (Some(_), None) => may_stay = true,
            (None, Some(new)) if !flow.may_read_state(new) => {}
            (None, None) => {}
            _ => return false,
        }
    }
    may_stay
}

#[derive(Default)]
struct Flow {
    /// Those that are not known to be steady.
    states: HashSet<Tensor>,
    /// For each cell of an `If`, what its branches give.
    results: HashMap<Tensor, Vec<Tensor>>,
    /// A routine may have written these, so their formulas do not tell their values.
    updated: HashSet<Tensor>,
}

impl Flow {
    fn of(graph: &Graph) -> Self {
        let states = graph.inputs.iter().filter(|input| input.state.is_some()).map(|input| input.storage).collect();
        let mut flow = Self { states, ..Self::default() };
        graph.steps.iter().for_each(|step| step.walk(&mut |step| flow.note(step)));
        flow
    }

    fn note(&mut self, step: &Step) {
        match step {
            Step::Routine(_) => self.updated.extend(step.operands().into_iter().filter(|tensor| tensor.is_buffer())),
            Step::If(_, branches) => {
                for branch in branches {
                    let Some(Step::Assign(assignments)) = branch.last() else { continue };
                    assignments.iter().for_each(|each| self.results.entry(each.cell).or_default().push(each.source));
                }
            }
            _ => {}
        }
    }

    /// What `tensor` is computed from, if that is known.
    fn sources(&self, tensor: Tensor) -> Option<Vec<Tensor>> {
        match tensor.definition() {
            _ if self.updated.contains(&tensor) => None,
            Definition::Input | Definition::Data(_) => Some(Vec::new()),
            Definition::Cell => self.results.get(&tensor).cloned(),
            _ => Some(tensor.body()?.loads().into_iter().map(|(source, _)| source).collect()),
        }
    }

    /// Whether some call gives `old` itself or an empty marker. A conversion may lie on the way.
    fn may_stay(&self, old: Tensor, new: Tensor) -> bool {
        if new == old || new.count().is(0) {
            return true;
        }
        let sources = self.sources(new).unwrap_or_default();
        let passes_on = sources.len() == 1 || self.results.contains_key(&new);
        passes_on && sources.into_iter().any(|source| self.may_stay(old, source))
    }

    fn is_same_or_fresh(&self, old: Tensor, new: Tensor) -> bool {
        if new == old {
            return true;
        }
        match self.sources(new) {
            Some(sources) if is_copy(new) || self.results.contains_key(&new) => {
                sources.into_iter().all(|source| self.is_same_or_fresh(old, source))
            }
            _ => !self.may_read_state(new),
        }
    }

    fn may_read_state(&self, tensor: Tensor) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![tensor];
        while let Some(tensor) = pending.pop() {
            let Some(sources) = self.sources(tensor).filter(|_| !self.states.contains(&tensor)) else { return true };
            pending.extend(sources.into_iter().filter(|&source| seen.insert(source)));
        }
        false
    }
}

/// Whether `map` is the whole of another tensor, element for element.
fn is_copy(map: Tensor) -> bool {
    let Some(Node::Load(source, index)) = map.body().map(|body| body.node()) else { return false };
    let is_own = |(at, axis): (&Dim, Var)| *at == axis.into() || axis.extent().is(1);
    source.shape() == map.shape() && index.iter().zip(map.axes()).all(is_own)
}
