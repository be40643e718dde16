//! Evaluates expressions of the inputs' sizes at many sizes at once.

use crate::{
    Definition, Dim, Expr, Node, Var,
    dim::Vars,
    evaluate::{List, at_samples},
    graph::{Graph, Step},
    tables::temporarily,
    walk::post_order,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A formula that is larger than this is taken to depend on data.
const MOST_NODES: u32 = 256;

/// The symbols whose values follow from the inputs' sizes.
pub struct Sources {
    /// The inputs' sizes that each depends on.
    pub sizes: BTreeMap<Var, Vec<Var>>,
    /// The formulas of those that are not inputs' sizes themselves.
    formulas: FxHashMap<Var, Expr>,
}

impl Sources {
    pub fn of(graph: &Graph) -> Self {
        let given = graph.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var());
        let mut sources = Self { sizes: given.map(|var| (var, vec![var])).collect(), formulas: FxHashMap::default() };
        for step in &graph.steps {
            if let Step::Bind(var, scalar) = *step
                && let Some(formula) = scalar.body().and_then(|body| without_loads(body, 0))
                && let Some(sizes) = sources.deciding(formula.vars())
            {
                sources.sizes.insert(var, sizes);
                sources.formulas.insert(var, formula);
            }
        }
        sources
    }

    pub fn is_input(&self, var: Var) -> bool {
        self.sizes.contains_key(&var) && !self.formulas.contains_key(&var)
    }

    /// The inputs' sizes that decide `symbols`, unless data does too.
    pub fn deciding(&self, symbols: Vars) -> Option<Vec<Var>> {
        let sizes: Vec<_> = symbols.iter().map(|var| self.sizes.get(&var)).collect::<Option<_>>()?;
        Some(sizes.into_iter().flatten().copied().sorted().dedup().collect())
    }

    /// Whether `holds` at each of `count` samples. `size` gives the value that an input's size has at one.
    pub fn passes(&self, holds: Dim, count: usize, size: impl Fn(Var, usize) -> usize) -> Vec<bool> {
        let parts = |symbol: Var| self.formulas.get(&symbol).into_iter().flat_map(|formula| formula.vars().iter());
        temporarily(|| {
            let mut lists: Vec<(Var, List)> = Vec::new();
            for symbol in post_order(holds.vars().iter(), parts) {
                let values = match self.formulas.get(&symbol) {
                    Some(&formula) => at_samples(formula, count, &lists),
                    None => (0..count).map(|sample| size(symbol, sample) as i64).collect(),
                };
                lists.push((symbol, values));
            }
            at_samples(Expr::index(holds), count, &lists).iter().map(|&value| value != 0).collect()
        })
    }
}

/// `formula` with the formulas of all that it loads in their place, if that leaves plain arithmetic.
fn without_loads(formula: Expr, depth: u32) -> Option<Expr> {
    const MOST_DEPTH: u32 = 4;
    let inlined = formula.rewrite_loads(|source, index| {
        // An abbreviated size is a buffer, so that proofs do not look through it.
        let is_size = source.rank() == 0 && source.body().is_some_and(|body| matches!(body.node(), Node::Index(_)));
        let is_formula = is_size || matches!(source.definition(), Definition::Map(_));
        (is_formula && depth < MOST_DEPTH).then(|| without_loads(source.inlined_at(index), depth + 1))?
    });
    let is_plain = |expr: &Expr| {
        !matches!(expr.node(), Node::Load(..) | Node::Reduce(..) | Node::Contraction(_) | Node::Lookup { .. })
    };
    (inlined.weight() <= MOST_NODES && inlined.nodes().iter().all(is_plain)).then_some(inlined)
}
