//! Computes only what is read: bounds flow backwards from the outputs, and each map shrinks to its readers' box.
//!
//! ```text
//! h[i < n, j] = contract(k: x[i, k] * w[k, j])   →   h[i < 1, j] = contract(k: x[n - 1, k] * w[k, j])
//! y[j] = h[n - 1, j]                                 y[j] = h[0, j]
//! ```
//!
//! So a classifier's last layer computes one token, up to the attention that needs all of them. The box must surely lie
//! inside the map, and be known wherever the map's own shape is.

use super::rewriter::{Replacement, rewrite_maps};
use crate::{
    Dim, Expr, Tensor, Var,
    graph::{Graph, Step},
    tuning::GAIN,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The first and the last position that is read along one axis, unless that may be all.
type Span = Option<[Dim; 2]>;

#[derive(Default)]
struct Demand {
    input_sizes: FxHashSet<Var>,
    spans: FxHashMap<Tensor, Vec<Span>>,
    /// For each map that shrinks, its new axes and where they start.
    boxes: FxHashMap<Tensor, Vec<(Var, Dim)>>,
}

pub fn shrink(graph: &Graph) -> Graph {
    let input_sizes = graph.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var()).collect();
    let mut demand = Demand { input_sizes, ..Demand::default() };
    graph.outputs.iter().for_each(|output| demand.needs_all(output.storage));
    demand.region(&graph.steps);
    rewrite_maps(graph, |old, body, output| {
        let Some(part) = demand.boxes.get(&old) else { return output.redefine(old, body) };
        let axes = Vec::from_iter(part.iter().map(|&(axis, _)| axis));
        let index = old.axes().into_iter().zip(part).map(|(at, &(_, start))| Dim::from(at) - start).collect();
        Replacement { tensor: output.map(&axes, within(old, body, part)), index }
    })
}

fn within(map: Tensor, body: Expr, part: &[(Var, Dim)]) -> Expr {
    body.substitute(&Vec::from_iter(map.axes().into_iter().zip(part.iter().map(|&(axis, start)| start + axis))))
}

impl Demand {
    fn needs_all(&mut self, tensor: Tensor) {
        self.spans.insert(tensor, vec![None; tensor.rank()]);
    }

    fn region(&mut self, steps: &[Step]) {
        for step in steps.iter().rev() {
            match step.as_map() {
                Some(map) => self.map(map),
                None => step.operands().into_iter().for_each(|operand| self.needs_all(operand)),
            }
            step.regions().iter().for_each(|region| self.region(region));
        }
    }

    fn map(&mut self, map: Tensor) {
        if map.is_buffer() {
            self.needs_all(map);
        }
        let Some(spans) = self.spans.remove(&map).filter(|_| !map.is_constant()) else { return };
        let mut body = map.formula();
        let part = Vec::from_iter(map.axes().into_iter().zip(spans).map(|(axis, span)| {
            let span = span.filter(|span| self.is_known(span, map) && !body.has_extent_using(axis));
            span.and_then(|span| shrunk(axis, span)).unwrap_or((axis, 0.into()))
        }));
        if part.iter().map(|&(axis, _)| axis).ne(map.axes()) {
            body = within(map, body, &part);
            self.boxes.insert(map, part);
        }
        body.loads().into_iter().for_each(|(source, index)| self.note(source, &index));
    }

    fn is_known(&self, span: &[Dim; 2], map: Tensor) -> bool {
        let is_known = |var: Var| self.input_sizes.contains(&var) || map.shape().iter().any(|extent| extent.uses(var));
        span.iter().all(|end| end.vars().iter().all(is_known))
    }

    fn note(&mut self, source: Tensor, index: &[Dim]) {
        let known = self.spans.remove(&source);
        let span = |axis: usize| {
            let earlier = match &known {
                Some(spans) => Some(spans[axis]?),
                None => None,
            };
            let [first, last] = [index[axis].bound(false)?, index[axis].bound(true)?];
            let [first, last] = earlier.map_or([first, last], |[low, high]| [first.smaller(low), last.larger(high)]);
            let is_far_less = GAIN * (last - first + 1).estimate() as f64 <= source.dim(axis).estimate() as f64;
            is_far_less.then_some([first, last])
        };
        self.spans.insert(source, (0..index.len()).map(span).collect());
    }
}

/// An axis for just this span of `axis`, and its start.
fn shrunk(axis: Var, [first, last]: [Dim; 2]) -> Option<(Var, Dim)> {
    let is_inside = first.is_non_negative() && (last + 1).never_exceeds(axis.extent());
    is_inside.then(|| (Var::index(&axis.to_string(), (last - first + 1).larger(0)), first))
}
