//! Stores a map only in the type that one of its readers converts it to. The other readers convert it back.
//!
//! ```text
//! c[j] = if j < n then f32(past[j])           c[j] = if j < n then past[j] else f16(new[j - n])
//!        else new[j - n]                 →
//! y = f(c);  output = f16(c)                  y = f(f32(c));  output = c
//! ```
//!
//! That loses nothing for codes, which a product may want with another sign, nor if there is no other reader. A
//! float16 cache is copied once and read at half the size, and its newest rows are read as the next call will find
//! them. This runs after fusion, which would store both forms.

use super::{
    requantize::shifted_code,
    rewriter::{Replacement, rewrite_maps},
};
use crate::{
    DType, Definition, Expr, Node, Tensor,
    analysis::growth::{growing_axis, same_element},
    expr::certain_nodes,
    graph::{Graph, Step},
};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

/// A map that is its source in another type, plus an offset.
#[derive(Clone, Copy)]
struct Conversion {
    map: Tensor,
    offset: i64,
}

pub fn store_converted(graph: &Graph) -> Graph {
    let conversions = conversions(graph);
    if conversions.is_empty() {
        return graph.clone();
    }
    let mut views = FxHashSet::default();
    let mut converted: FxHashMap<Tensor, Replacement> = FxHashMap::default();
    rewrite_maps(graph, |old, body, output| {
        if let Some(stored) = converted.remove(&old) {
            return output.finish(old, stored);
        }
        let body = body.rewrite_loads(|source, index| views.contains(&source).then(|| source.inlined_at(index)));
        let Some(&Conversion { map, offset }) = conversions.get(&old) else { return output.keep(old, body) };
        let stored = Replacement::same_layout(output.store(&old.axes(), convert(body, map.dtype(), offset)));
        let restored = convert(stored.load(), old.dtype(), -offset);
        let view = Tensor::over(&old.axes(), restored, Definition::Map, old.origin());
        converted.insert(map, stored);
        views.insert(view);
        Replacement::same_layout(view)
    })
}

/// For each map that is to be stored in another type, the reader that converts it.
fn conversions(graph: &Graph) -> FxHashMap<Tensor, Conversion> {
    let mut found = FxHashMap::default();
    let mut needed_as_they_are = FxHashSet::default();
    let reads = graph.all_steps().into_iter().flat_map(Step::operands).counts();
    for step in graph.all_steps() {
        let &Step::Map(map) = step else {
            needed_as_they_are.extend(step.operands());
            continue;
        };
        let body = map.formula();
        // Loops and padding need plain loads of integers.
        let is_nested = |expr: &Expr| !expr.node().bound_vars().is_empty() || matches!(expr.node(), Node::Guard(..));
        let nested = certain_nodes(body).into_iter().filter(is_nested).flat_map(Expr::sources);
        needed_as_they_are.extend(nested.filter(|source| !source.dtype().is_float()));

        let (load, offset) = shifted_code(body).unwrap_or((body.without_cast(), 0));
        let is_only_rounded = |source: Tensor| map.dtype().is_narrow_float() && reads[&source] == 1;
        let is_whole = |source: &Tensor| source.shape() == map.shape();
        if let Some(source) = same_element(map, load).filter(is_whole)
            && matches!(source.definition(), Definition::Stored(_))
            && (shifted_code(body).is_some() || is_narrowed_cache(source, map) || is_only_rounded(source))
        {
            found.insert(source, Conversion { map, offset });
        }
    }

    found.retain(|source, _| !needed_as_they_are.contains(source));
    found
}

/// Whether `cache` grows from a float16 input, and leaves the graph as float16 in `copy`.
fn is_narrowed_cache(cache: Tensor, copy: Tensor) -> bool {
    let is_old = |element: Expr| {
        let past = same_element(cache, element.without_cast());
        past.is_some_and(|past| matches!(past.definition(), Definition::Input) && past.dtype() == DType::F16)
    };
    let narrows = [cache.dtype(), copy.dtype()] == [DType::F32, DType::F16];
    narrows && copy.is_buffer() && growing_axis(cache, &is_old).is_some()
}

/// `value + offset` in `dtype`. A float that has been widened from that type is used as it is.
fn convert(value: Expr, dtype: DType, offset: i64) -> Expr {
    match value.node() {
        _ if dtype.is_integer() => (value.cast(DType::I32) + offset).cast(dtype),
        Node::Guard(holds, then, otherwise) => {
            Expr::guard(holds, convert(then, dtype, 0), convert(otherwise, dtype, 0))
        }
        Node::Lookup { var, position, fault, body } => position.looked_up(var, fault, convert(body, dtype, 0)),
        _ => value.cast(dtype),
    }
}
