//! The walk that passes share: each map is replaced, and its readers are pointed at the replacement.

use super::constants::Constants;
use crate::{
    Definition, Dim, Expr, Node, Tensor, Var,
    graph::{Assignment, Extension, Graph, Port, Step},
    tensor::Origin,
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// What stands for a tensor now: `index` is written in the axes of the old one.
#[derive(Clone)]
pub struct Replacement {
    pub tensor: Tensor,
    pub index: Vec<Dim>,
}

impl Replacement {
    pub fn same_layout(tensor: Tensor) -> Self {
        Self { tensor, index: Tensor::coordinates(&tensor.shape()) }
    }

    pub fn load(&self) -> Expr {
        self.tensor.stored_at(self.index.clone())
    }
}

/// Where a pass puts the maps that replace one.
pub struct Output<'a> {
    steps: &'a mut Vec<Step>,
    /// By shape and formula, the maps since the last step that could change a tensor.
    known: &'a mut FxHashMap<(Rc<[Dim]>, Expr), Tensor>,
    constants: &'a mut Constants,
    pub origin: Origin,
}

impl Output<'_> {
    pub fn push(&mut self, tensor: Tensor) -> Tensor {
        self.known.extend(tensor.body().filter(|_| !tensor.is_buffer()).map(|body| ((tensor.shape(), body), tensor)));
        self.steps.push(Step::Map(tensor));
        tensor
    }

    pub fn step(&mut self, step: Step) {
        self.known.clear();
        self.steps.push(step);
    }

    /// Adds a map whose axes are `vars`, in that order, for fusion to decide on.
    pub fn map(&mut self, vars: &[Var], body: Expr) -> Tensor {
        self.push(Tensor::over(vars, body, Definition::Map, self.origin.clone()))
    }

    /// Like [`Output::map`], and gives its element.
    pub fn mapped(&mut self, vars: &[Var], body: Expr) -> Expr {
        self.map(vars, body).at(&Vec::from_iter(vars.iter().map(|&var| Dim::from(var))))
    }

    /// Adds a stored map whose axes are `vars`, in that order.
    pub fn store(&mut self, vars: &[Var], body: Expr) -> Tensor {
        self.push(Tensor::over(vars, body, Definition::Stored, self.origin.clone()))
    }

    /// Like [`Output::store`], for a map that a step of another kind reads.
    pub fn buffer(&mut self, vars: &[Var], body: Expr) -> Tensor {
        self.push(Tensor::over(vars, body, Definition::Buffer, self.origin.clone()))
    }

    /// Like [`Output::store`], but what is constant is left for compile time.
    pub fn store_or_fold(&mut self, vars: &[Var], body: Expr) -> Tensor {
        let folded = Tensor::over(vars, body, Definition::Map, self.origin.clone());
        if folded.is_constant() { self.deduplicated(folded) } else { self.store(vars, body) }
    }

    /// An earlier map that is the same as `map`, and can stand for it.
    pub fn earlier(&self, map: Tensor) -> Option<Tensor> {
        self.known.get(&(map.shape(), map.body()?)).copied()
    }

    /// Adds a map of this `kind` over `vars`, unless an [earlier](Output::earlier) one is the same.
    pub fn once(&mut self, kind: fn(Expr) -> Definition, vars: &[Var], body: Expr) -> Tensor {
        let map = Tensor::over(vars, body.with_standard_indices(), kind, self.origin.clone());
        self.earlier(map).unwrap_or_else(|| self.push(map))
    }

    /// Like [`Output::stored`], [once](Output::once).
    pub fn stored_once(&mut self, vars: &[Var], body: Expr) -> Expr {
        self.once(Definition::Stored, vars, body).element(vars)
    }

    /// `body` as a load from [`Output::store_or_fold`]. If it reads one slice of a constant that the run chooses, as
    /// of an expert's weights, all slices are folded and the load chooses.
    pub fn folded(&mut self, vars: &[Var], body: Expr) -> Expr {
        let index = Vec::from_iter(vars.iter().map(|&var| Dim::from(var)));
        match self.all_slices(vars, body) {
            Some((slices, chosen)) => self.deduplicated(slices).stored_at([&[chosen], &index[..]].concat()),
            None => self.store_or_fold(vars, body).stored_at(index),
        }
    }

    /// If `body` is constant but for a symbol that picks a slice: the constant for all slices, and that symbol.
    pub fn all_slices(&self, vars: &[Var], body: Expr) -> Option<(Tensor, Dim)> {
        let (source, index) = body.loads().into_iter().next()?;
        let symbol = index.first()?.as_var().filter(|var| !var.is_index())?;
        // Under a guard, the symbol need not be in range.
        if body.nodes().iter().any(|expr| matches!(expr.node(), Node::Guard(holds, ..) if holds.uses(symbol))) {
            return None;
        }
        let slice = Var::index("s", source.dim(0));
        let body = body.substitute(&[(symbol, slice.into())]);
        let picks_slices =
            body.loads().iter().all(|(other, at)| at.first() == Some(&slice.into()) && other.dim(0) == source.dim(0));
        let slices = Tensor::over(&[&[slice], vars].concat(), body, Definition::Map, self.origin.clone());
        (picks_slices && slices.is_constant()).then_some((slices, symbol.into()))
    }

    /// The one tensor that stands, in this pass, for all constants with the definition of `constant`.
    pub fn deduplicated(&mut self, constant: Tensor) -> Tensor {
        self.constants.representative(constant)
    }

    /// `replacement` for `old`, followed by a copy if `old` is a buffer, whose layout is fixed.
    pub fn finish(&mut self, old: Tensor, replacement: Replacement) -> Replacement {
        if old.is_buffer() { self.keep(old, replacement.load()) } else { replacement }
    }

    /// `old` with another formula, for fusion to decide on.
    pub fn redefine(&mut self, old: Tensor, body: Expr) -> Replacement {
        if old.body() == Some(body) {
            return Replacement::same_layout(self.push(old));
        }
        if old.is_buffer() { self.keep(old, body) } else { Replacement::same_layout(self.map(&old.axes(), body)) }
    }

    /// Adds a map like [`Output::store`], and gives its element.
    pub fn stored(&mut self, vars: &[Var], body: Expr) -> Expr {
        self.store(vars, body).element(vars)
    }

    /// `old` with another formula, in memory.
    pub fn keep(&mut self, old: Tensor, body: Expr) -> Replacement {
        Replacement::same_layout(self.push(old.with_body(body, self.origin.clone())))
    }
}

struct Rewriter<F> {
    replacements: FxHashMap<Tensor, Replacement>,
    constants: Constants,
    replace: F,
}

/// Calls `replace` with each map and its formula, in which earlier maps are already replaced.
pub fn rewrite_maps(graph: &Graph, replace: impl FnMut(Tensor, Expr, &mut Output) -> Replacement) -> Graph {
    rewrite_formulas(graph, &Tensor::formula, replace)
}

/// Like [`rewrite_maps`], starting from other formulas.
pub fn rewrite_formulas(
    graph: &Graph,
    formula: &dyn Fn(Tensor) -> Expr,
    replace: impl FnMut(Tensor, Expr, &mut Output) -> Replacement,
) -> Graph {
    let mut rewriter = Rewriter { replacements: FxHashMap::default(), constants: Constants::default(), replace };
    let steps = rewriter.region(&graph.steps, formula);
    let outputs =
        graph.outputs.iter().map(|port| Port { storage: rewriter.whole(port.storage), ..port.clone() }).collect();
    let result = Graph { inputs: graph.inputs.clone(), outputs, steps };
    debug_assert_eq!(result.verify(), Ok(()));
    result
}

impl<F: FnMut(Tensor, Expr, &mut Output) -> Replacement> Rewriter<F> {
    fn region(&mut self, steps: &[Step], formula: &dyn Fn(Tensor) -> Expr) -> Vec<Step> {
        let mut result = Vec::new();
        let mut known = FxHashMap::default();
        for step in steps {
            if !matches!(step, Step::Map(_) | Step::Check(_)) {
                known.clear();
            }
            let assignment = |each: &Assignment| Assignment { source: self.whole(each.source), ..each.clone() };
            let step = match step {
                Step::Map(tensor) => {
                    let body = self.formula(formula(*tensor));
                    let constants = &mut self.constants;
                    let mut output =
                        Output { steps: &mut result, known: &mut known, constants, origin: tensor.origin() };
                    let replacement = (self.replace)(*tensor, body, &mut output);
                    self.replacements.extend((replacement.tensor != *tensor).then_some((*tensor, replacement)));
                    continue;
                }
                Step::Routine(routine) => Step::Routine(routine.map(|formula| self.formula(formula))),
                Step::Bind(var, tensor) => Step::Bind(*var, self.whole(*tensor)),
                Step::Check(_) => step.clone(),
                Step::Assign(assignments) => Step::Assign(assignments.iter().map(assignment).collect()),
                Step::Append(each) => Step::Append(assignment(each)),
                Step::Extend(each) => Step::Extend(Extension { rows: self.whole(each.rows), ..each.clone() }),
                Step::If(holds, branches) => {
                    Step::If(self.whole(*holds), branches.each_ref().map(|branch| self.region(branch, formula)))
                }
                Step::While(holds, body) => Step::While(*holds, self.region(body, formula)),
            };
            result.push(step);
        }
        result
    }

    /// A buffer's replacement, which has the same layout. The pages of a state stay as they are.
    fn whole(&self, buffer: Tensor) -> Tensor {
        self.replacements.get(&buffer).map_or(buffer, |replacement| replacement.tensor)
    }

    fn formula(&self, formula: Expr) -> Expr {
        formula.rewrite_loads(|old, index| Some(self.replacements.get(&old)?.load().substitute(&old.axes_at(index))))
    }
}
