//! Keeps a state in pages that its readers can use as they are, and has each call write only what it adds.
//!
//! ```text
//! c[h, j, d] = if j < n then past[h, j, d]        rows[h, j, d] = new[h, j, d]
//!              else new[h, j - n, d]         →    pages = extend past from n with rows
//! s[h, j] = sum(d: q[h, d] * c[h, j, d])          s[h, j] = sum(d: q[h, d] * pages[j/64, h, j%64/16, d, j%16])
//! output present = c
//! ```
//!
//! A state is paged if it grows, or if some calls leave it as it is and it is wanted in panels or has large items for
//! beams to share. Its output may come from the branches of an `If`. Layout then finds the panels in place.

mod readers;
mod state;

use super::chooser::Chooser;
use crate::{
    Binary, DType, Definition, Dim, Expr, Node, Paging, Tensor, Var,
    analysis::growth::old_rows,
    graph::{Extension, Graph, Step, replaced},
    passes::rewriter::{Output, Replacement, rewrite_maps},
};
use readers::{Readers, StepPath};
use rustc_hash::FxHashMap;
use state::{PagedState, StateUse};
use std::collections::BTreeSet;

/// Every graph that reads a state uses the same pages. One that only writes it gives a plain tensor.
pub fn page_states(graphs: &[Graph], choosers: &[Chooser]) -> Vec<Graph> {
    let numbers = BTreeSet::from_iter(graphs.iter().flat_map(|graph| &graph.inputs).filter_map(|input| input.state));
    if numbers.is_empty() {
        return graphs.to_vec();
    }
    let readers = Vec::from_iter(graphs.iter().map(Readers::of));
    let mut paged = Vec::from_iter(graphs.iter().map(|_| Vec::new()));
    for number in numbers {
        let reads = |&at: &usize| graphs[at].inputs.iter().any(|input| input.state == Some(number));
        let reading = Vec::from_iter((0..graphs.len()).filter(reads));
        let uses: Option<Vec<_>> = reading.iter().map(|&at| StateUse::of(&graphs[at], number, &readers[at])).collect();
        let states = uses.and_then(|uses| PagedState::for_all(&uses, &choosers[reading[0]]));
        reading.into_iter().zip(states.into_iter().flatten()).for_each(|(at, state)| paged[at].push(state));
    }
    (0..graphs.len()).map(|at| with_pages(&graphs[at], &paged[at], &readers[at])).collect()
}

fn with_pages(graph: &Graph, states: &[PagedState], readers: &Readers) -> Graph {
    let by_input: FxHashMap<Tensor, &PagedState> = states.iter().map(|state| (state.input, state)).collect();
    let mut graph = graph.clone();
    for input in &mut graph.inputs {
        if let Some(state) = by_input.get(&input.storage) {
            input.storage = state.pages;
        }
    }
    let mut values = FxHashMap::default();
    // The copies that led to the outputs, each with what takes its place.
    let mut copies = FxHashMap::default();
    for state in states {
        values.extend(state.sources.iter().map(|&source| (source.map, (state, source))));
        copies.extend(state.results.iter().map(|&result| (result, None)));
        copies.extend(state.output.map(|output| (output, Some(state.pages))));
    }
    let mut counts = RowCounts::default();
    rewrite_maps(&graph, |old, body, output| {
        let body = body.rewrite_loads(|source, index| by_input.get(&source).map(|state| state.element(index)));
        let extended = values.get(&old).map(|&(state, source)| {
            let kept = if source.grows { counts.kept(state, old, body, readers.region(old), output) } else { 0.into() };
            extend(state, old, body, kept, output)
        });
        match (copies.get(&old), extended) {
            (Some(&Some(pages)), _) => Replacement::same_layout(pages),
            (Some(None), _) => Replacement::same_layout(nothing(old.dtype(), output)),
            (None, Some(extended)) => extended,
            (None, None) => output.keep(old, body),
        }
    })
}

/// Writes the rows of `value` from `kept` on into the state, and gives what stands for all of it.
fn extend(state: &PagedState, value: Tensor, body: Expr, kept: Dim, output: &mut Output) -> Replacement {
    let Paging { axis, .. } = state.paging;
    let axes = value.axes();
    let row = Var::index("j", value.dim(axis) - kept);
    let rows = output.buffer(&replaced(&axes, axis, row), body.substitute(&[(axes[axis], kept + row)]));
    let extended = Tensor::new(
        value.dtype(),
        &state.paging.shape(&value.shape()),
        Definition::Pages(state.paging),
        value.origin(),
    );
    output.step(Step::Extend(Extension { state: state.pages, kept, rows, extended }));
    Replacement { tensor: extended, index: state.paging.index(&Tensor::coordinates(&value.shape())) }
}

/// What a branch gives in place of the state's value. The cell that gets it is no longer read, but its sizes may be.
fn nothing(dtype: DType, output: &mut Output) -> Tensor {
    output.buffer(&[Var::index("i", 0)], Expr::int(dtype, 0))
}

/// The symbols that count new rows where data decides that. Layers share one, and so can share their code.
#[derive(Default)]
struct RowCounts(FxHashMap<(StepPath, Expr, Dim), Var>);

impl RowCounts {
    /// How many rows of `value`, whose formula is `body`, are in the state already.
    fn kept(&mut self, state: &PagedState, value: Tensor, body: Expr, region: StepPath, output: &mut Output) -> Dim {
        let axes = value.axes();
        let axis = axes[state.paging.axis];
        let old = state.element(&Tensor::coordinates(&value.shape()));
        let rows = old_rows(body, axis, &|element| element == old).unwrap_or(Expr::index(0));
        let most = state.most_kept(value);
        if let Some(rows) = rows.as_dim().filter(|rows| !rows.has_index()) {
            return rows.clamped(0, most);
        }
        let count = *self.0.entry((region, anonymous(rows), most)).or_insert_with(|| {
            let kept = rows.reduced(Binary::Min, rows.used(&axes)).clamp(0, most);
            let count = Var::size("new_rows");
            let value = output.buffer(&[], Expr::index(axis.extent()) - kept);
            output.step(Step::Bind(count, value));
            count
        });
        axis.extent() - count
    }
}

/// `formula` without what tells one layer's lookup from another's.
fn anonymous(formula: Expr) -> Expr {
    let Node::Lookup { var, position, body, .. } = formula.node() else { return formula };
    let standard = Var::term(0, var.extent());
    position.looked_up(standard, "".into(), body.substitute(&[(var, standard.into())]))
}
