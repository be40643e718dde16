//! Chooses the constants that a context computes for itself, once, because storing them would make the library grow.
//!
//! ```text
//! stored:  u[a, b, c, m] = (G k Gᵀ)[a, b, c, m]    →    stored:            k, which is a quarter of the size
//!                                                       once per context:  u
//! ```
//!
//! Kernels read the same tensors either way, so they are as fast. Besides Winograd's weights, this finds narrow
//! matrices that are padded to panels, and weights that are packed in two ways.

use super::{
    chooser::Chooser,
    data::{Item, Kernel},
    member::{MapFacts, Member},
    shape::Shapes,
    tiling,
};
use crate::{
    Binary, Definition, Dim, Expr, Node, Tensor, Var,
    analysis::vectors::is_vectorizable,
    evaluate::steps,
    tuning::{GAIN, MOST_NODES, MOST_UNROLLED_TAPS, NEGLIGIBLE, SMALL_WEIGHT},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

/// For each constant that is derived, its formula over those that are stored.
type Recipes = BTreeMap<Tensor, Expr>;

/// The kernels that derive constants for `items`, in the order that they must run. Unless the library is to be
/// `compact`, what takes arithmetic is stored, and only copies are derived.
pub fn kernels(items: &[Item], compact: bool, chooser: &Chooser, shapes: &mut Shapes) -> Vec<Kernel> {
    let mut families: BTreeMap<Tensor, BTreeSet<Tensor>> = BTreeMap::new();
    let constants: BTreeSet<Tensor> = items.iter().flat_map(Item::reads).filter(|it| it.is_constant()).collect();
    for constant in constants {
        let weight = largest(weights_of(constant)).unwrap_or(constant);
        families.entry(weight).or_default().insert(constant);
    }
    let is_allowed = |recipes: &Recipes| compact || recipes.values().all(|formula| formula.only_moves_data());
    let recipes: Recipes =
        families.values().map(|family| best_recipes(family, chooser)).filter(is_allowed).flatten().collect();
    recipes.into_iter().map(|(constant, formula)| kernel(constant, formula, chooser, shapes)).collect()
}

fn bytes(tensors: &BTreeSet<Tensor>) -> f64 {
    tensors.iter().map(|tensor| tensor.estimated_bytes()).sum()
}

fn largest(tensors: impl IntoIterator<Item = Tensor>) -> Option<Tensor> {
    tensors.into_iter().max_by(|a, b| a.estimated_bytes().total_cmp(&b.estimated_bytes()))
}

/// The model's own data that `constant` comes from.
fn weights_of(constant: Tensor) -> BTreeSet<Tensor> {
    constant.parts().into_iter().filter(|part| part.body().is_none()).collect()
}

/// What to derive of a `family`: the constants that kernels read of one weight.
fn best_recipes(family: &BTreeSet<Tensor>, chooser: &Chooser) -> Recipes {
    let weights = bytes(&family.iter().flat_map(|&constant| weights_of(constant)).collect());
    let enough = weights + (GAIN * NEGLIGIBLE * weights).max(SMALL_WEIGHT);
    let has_grown = |constant: Tensor| constant.estimated_bytes() > bytes(&weights_of(constant));
    let is_computed = |constant: Tensor| constant.body().is_some();
    // Each rule says which constants not to store. A later one leaves the context more to do.
    let rules: [(_, &dyn Fn(Tensor) -> bool); 3] = [("none", &|_| false), ("grown", &has_grown), ("all", &is_computed)];
    let mut candidates = rules.map(|(label, is_derived)| {
        let derived = family.iter().filter(|&&constant| is_derived(constant));
        let recipes: Recipes = derived.filter_map(|&it| Some((it, recipe(it, is_derived)?))).collect();
        let kept = family.iter().copied().filter(|constant| !recipes.contains_key(constant));
        let stored = bytes(&kept.chain(recipes.values().copied().flat_map(Expr::sources)).collect());
        (label, recipes, stored.max(enough))
    });
    candidates.sort_by(|(.., a), (.., b)| a.total_cmp(b));
    let chooser = family.first().map_or(chooser.clone(), |&constant| chooser.about(constant));
    let best = chooser.preferred("derived weights", candidates.into(), |(label, ..)| label.to_string());
    let (_, mut recipes, _) = best.expect("there are rules");
    if family.len() == 1 {
        recipes.iter_mut().for_each(|(&constant, formula)| *formula = with_source_in_order(constant, *formula));
    }
    recipes
}

/// The formula of `constant` over sources that are stored, if a kernel computes it quickly and cannot fail.
fn recipe(constant: Tensor, is_derived: &dyn Fn(Tensor) -> bool) -> Option<Expr> {
    let mut formula = constant.body()?;
    while formula.sources().any(is_derived) {
        formula = formula.rewrite_loads(|source, index| is_derived(source).then(|| source.inlined_at(index)));
        if formula.nodes().len() > MOST_NODES {
            return None;
        }
    }
    // The compiler computes functions more exactly than a kernel's polynomials do.
    let is_plain = |expr: &Expr| match expr.node() {
        Node::Unary(op, _) => op.is_instruction(),
        node => !matches!(node, Node::Lookup { .. } | Node::Contraction(_) | Node::Binary(Binary::Pow, ..)),
    };
    (is_vectorizable(formula) && steps(formula) <= MOST_UNROLLED_TAPS as f64 && formula.nodes().iter().all(is_plain))
        .then_some(formula)
}

/// `formula`, with the source that it sums over stored in the order in which it is read, if that takes no more room.
fn with_source_in_order(constant: Tensor, formula: Expr) -> Expr {
    let Some(source) = largest(formula.sources()) else { return formula };
    let loads = Vec::from_iter(formula.loads().into_iter().filter(|&(other, _)| other == source));
    let [(_, index)] = &loads[..] else { return formula };
    let element = source.stored_at(index.clone());
    let axes = constant.axes();
    let terms: Vec<Var> = element.vars().iter().filter(|var| !axes.contains(var)).collect();
    let mut vars = element.used(&axes);
    let lanes = vars.pop();
    vars.extend(terms.iter().copied().chain(lanes));
    if terms.is_empty() || terms.iter().any(|term| term.extent().constant().is_none()) {
        return formula;
    }
    let copy = Tensor::over(&vars, element, Definition::Map, constant.origin());
    if copy.estimated_count() > source.estimated_count() {
        return formula;
    }
    formula.replace(element, copy.element(&vars))
}

/// Only axes along which the largest source varies are cut, so one task makes all that comes of a part of it.
fn kernel(constant: Tensor, formula: Expr, chooser: &Chooser, shapes: &mut Shapes) -> Kernel {
    let source = largest(formula.sources());
    let loads = formula.loads().into_iter().filter(|&(other, _)| Some(other) == source);
    let index: Vec<Dim> = loads.flat_map(|(_, index)| index).collect();
    let axes = constant.axes();
    let shared = (0..axes.len()).filter(|&axis| index.iter().any(|at| at.uses(axes[axis]))).collect();
    let member = Member { map: Rc::new(MapFacts::new(constant, formula, chooser)), shared, is_local: false };
    let mut kernel = tiling::tile(&[member], chooser);
    shapes.choose(&mut kernel, chooser);
    kernel
}
