//! Decides whether a state is paged, and how.

use super::readers::Readers;
use crate::{
    Contraction, DType, Definition, Dim, Expr, Node, Paging, Tensor,
    analysis::{
        growth::{growing_axis, old_rows, same_element},
        panels::usual_panel_columns,
    },
    graph::{Graph, Port},
    schedule::chooser::Chooser,
    tuning::{MANY_ROWS, RUN_BYTES},
};

pub struct PagedState {
    pub paging: Paging,
    /// The input as the graph has it, and its pages.
    pub input: Tensor,
    pub pages: Tensor,
    /// A graph that only reads the state has none.
    pub output: Option<Tensor>,
    /// The buffers that carry its next value out of branches.
    pub results: Vec<Tensor>,
    /// A run computes at most one of these. With none, it leaves the state as it is.
    pub sources: Vec<Source>,
}

/// A map that is a state's next value.
#[derive(Clone, Copy)]
pub struct Source {
    pub map: Tensor,
    /// Whether it starts with the state's rows.
    pub grows: bool,
}

/// The way back from an output to the maps that compute it.
#[derive(Default)]
struct Origins {
    results: Vec<Tensor>,
    maps: Vec<Tensor>,
    /// Whether some run leaves the state as it is.
    may_stay: bool,
}

impl Origins {
    /// Fails if something else needs one of the copies on the way.
    fn follow(&mut self, buffer: Tensor, input: Tensor, readers: &Readers) -> Option<()> {
        let body = buffer.body().filter(|_| readers.is_read_once(buffer) && !buffer.is_blank())?;
        let copied = same_element(buffer, body).filter(|&source| readers.has_shape_of(buffer, source));
        if buffer.count().is(0) {
            // The runtime tells a marker from a state that becomes empty.
            self.may_stay = true;
            self.maps.push(buffer);
        } else if copied == Some(input) {
            self.may_stay = true;
        } else if let Some(cell) = copied
            && let Some(results) = readers.results(cell).filter(|_| readers.is_read_once(cell))
        {
            self.results.extend(results);
            results.iter().try_for_each(|&result| self.follow(result, input, readers))?;
        } else {
            // A map of an outer region is computed even if this branch is not taken.
            let is_own = |&map: &Tensor| {
                matches!(map.definition(), Definition::Stored(_)) && readers.region(map) == readers.region(buffer)
            };
            self.maps.push(copied.filter(is_own).unwrap_or(buffer));
        }
        Some(())
    }
}

/// What one graph does with a state that it reads, if pages would allow that.
pub struct StateUse<'a> {
    input: Tensor,
    output: Option<Tensor>,
    origins: Origins,
    readers: &'a Readers,
}

impl<'a> StateUse<'a> {
    pub fn of(graph: &Graph, state: usize, readers: &'a Readers) -> Option<Self> {
        let input = graph.inputs.iter().find(|port| port.state == Some(state))?;
        let output = graph.outputs.iter().find(|port| port.state == Some(state));
        let is_plain = |port: &Port| *port.storage.shape() == port.shape && port.presence.iter().all(|is| is.is(1));
        if !is_plain(input) || !output.is_none_or(is_plain) || !readers.is_read_only_by_maps(input.storage) {
            return None;
        }
        let mut origins = Origins { may_stay: output.is_none(), ..Origins::default() };
        if let Some(output) = output {
            origins.follow(output.storage, input.storage, readers)?;
        }
        Some(Self { input: input.storage, output: output.map(|port| port.storage), origins, readers })
    }

    fn growth(&self, map: Tensor) -> Option<usize> {
        growing_axis(map, &|element| same_element(map, element) == Some(self.input))
    }

    fn growing_axis(&self) -> Option<usize> {
        self.origins.maps.iter().find_map(|&map| self.growth(map))
    }

    fn steady_axis(&self) -> Option<usize> {
        // A batch is the likelier to come first.
        (0..self.input.rank()).rfind(|&axis| self.origins.may_stay && self.has_columns(axis))
    }

    /// Whether its first axis may be a batch of items that stay as they are, and that each fill a page.
    fn has_steady_items(&self) -> bool {
        let has_batch = self.input.shape().first().is_some_and(|extent| extent.constant().is_none());
        self.origins.may_stay && has_batch && row_bytes(self.input, 0) >= RUN_BYTES
    }

    fn has_columns(&self, axis: usize) -> bool {
        self.origins.maps.iter().chain([&self.input]).any(|&tensor| {
            self.readers.maps(tensor).filter_map(Tensor::body).any(|formula| wants_panels(formula, tensor, axis))
        })
    }

    fn paged(&self, paging: Paging) -> Option<PagedState> {
        let &Self { input, output, ref origins, readers } = self;
        let pages =
            Tensor::new(input.dtype(), &paging.shape(&input.shape()), Definition::Pages(paging), input.origin());
        let source = |&map: &Tensor| Source { map, grows: self.growth(map) == Some(paging.axis) };
        let sources = origins.maps.iter().map(source).collect();
        let state = PagedState { paging, input, pages, output, results: origins.results.clone(), sources };
        let spoils_a_read = |source: &Source| !state.keeps_all(source.map) && readers.is_read_after(input, source.map);
        (!state.sources.iter().any(spoils_a_read)).then_some(state)
    }
}

impl PagedState {
    /// One paging for all the `uses` of a state, if it gains from that.
    pub fn for_all(uses: &[StateUse], chooser: &Chooser) -> Option<Vec<Self>> {
        let by_items = || uses.iter().any(StateUse::has_steady_items).then_some(Paging::ITEMS);
        let paging = by_rows(uses, chooser).or_else(by_items)?;
        uses.iter().map(|each| each.paged(paging)).collect()
    }

    /// The input's element at `index`.
    pub fn element(&self, index: &[Dim]) -> Expr {
        self.pages.stored_at(self.paging.index(index))
    }

    /// How many rows can stay where they are when the state becomes `value`.
    pub fn most_kept(&self, value: Tensor) -> Dim {
        let axis = self.paging.axis;
        let others = (0..value.rank()).filter(|&other| other != axis);
        let are_alike = Dim::all(others.map(|other| value.dim(other).equals(self.input.dim(other))));
        value.dim(axis).smaller(self.input.dim(axis)) * are_alike
    }

    /// Whether the state surely loses no row in becoming `value`.
    fn keeps_all(&self, value: Tensor) -> bool {
        let axis = self.paging.axis;
        let is_old = |element: Expr| same_element(value, element) == Some(self.input);
        let rows = value.body().and_then(|body| old_rows(body, value.axes()[axis], &is_old)?.as_dim());
        rows.is_some_and(|rows| rows.clamped(0, self.most_kept(value)) == self.input.dim(axis))
    }
}

/// Pages along the axis that grows, or else along one that contractions want in panels.
fn by_rows(uses: &[StateUse], chooser: &Chooser) -> Option<Paging> {
    let input = uses.first()?.input;
    let steady_axis = || uses.iter().find_map(StateUse::steady_axis);
    let axis = uses.iter().find_map(StateUse::growing_axis).or_else(steady_axis)?;
    let has_columns = uses.iter().any(|each| each.has_columns(axis));
    let panels = has_columns.then(|| usual_panel_columns(&chooser.cost.machine) as i64);
    let label = |&lanes: &i64| if lanes > 1 { "panels" } else { "rows" }.into();
    let lanes = chooser.about(input).preferred("paging", panels.into_iter().chain([1]).collect(), label)?;
    Some(Paging { axis, rows: page_rows(input, axis).max(lanes), lanes })
}

/// The typical size of one position along `axis`, in one slice.
fn row_bytes(state: Tensor, axis: usize) -> f64 {
    let elements: f64 = state.shape()[axis + 1..].iter().map(|extent| extent.estimate().max(1) as f64).product();
    elements * state.dtype().bytes() as f64
}

/// Enough rows that those of one head make a long run in memory, but not many: a state takes whole pages.
fn page_rows(state: Tensor, axis: usize) -> i64 {
    let rows = (RUN_BYTES / row_bytes(state, axis)).clamp(1.0, MANY_ROWS);
    1 << rows.log2() as u32
}

/// Whether `formula` contracts `tensor` along a later axis, with `axis` as their columns. Beside a weight, it
/// is the weight that has the columns.
fn wants_panels(formula: Expr, tensor: Tensor, axis: usize) -> bool {
    formula.nodes().into_iter().any(|sum| {
        let Node::Contraction(Contraction { depth, factors: [left, right], .. }) = sum.node() else { return false };
        [(left, right), (right, left)].into_iter().any(|(factor, other)| {
            let Node::Load(source, index) = factor.without_cast().node() else { return false };
            let is_summed = |at: &Dim| depth.iter().any(|&step| at.uses(step));
            source == tensor
                && !other.is_constant()
                && sum.dtype() == DType::F32
                && (tensor.dtype() == DType::F32 || tensor.dtype().is_narrow_float())
                && index[axis].as_var().is_some_and(|column| !other.uses(column) && !depth.contains(&column))
                && index[axis + 1..].last().is_some_and(is_summed)
        })
    })
}
