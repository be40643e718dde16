//! The rules by which a map is inlined into one of its readers.

use super::sites::{Site, sites};
use crate::{
    Binary, Composite, Dim, Expr, Node, Tensor, Unary, Var,
    analysis::{
        pairwise::Pairwise,
        vectors::{case_axes, lane_bytes},
    },
    tuning::{BRIEF_NODES, FAR_MORE, LONG_LOOP, MOST_NODES, MOST_TESTED_TAPS, REPEATED_NODES},
};
use rustc_hash::FxHashMap;

/// A map, and the formula of a reader that might take it in.
pub struct Inlining {
    tensor: Tensor,
    body: Expr,
    host: Expr,
    sites: Vec<Site>,
    is_same_region: bool,
    /// Whether no element would be computed twice.
    is_only_use: bool,
    is_cheap: bool,
}

type Rule = fn(&Inlining) -> bool;

/// Each rule that must hold, and what is wrong if it does not.
const RULES: [(Rule, &str); 4] = [
    (Inlining::stays_small, "the formula would grow too large"),
    (Inlining::keeps_vectors, "one of the two would lose its vectors"),
    (Inlining::keeps_cases, "its cases would no longer share their arithmetic"),
    (Inlining::repeats_little, "work would be repeated"),
];

impl Inlining {
    /// `host` is the formula of `reader`, which is one of so many `readers`.
    pub fn new(
        tensor: Tensor,
        reader: Tensor,
        host: Expr,
        readers: usize,
        is_same_region: bool,
        is_cheap: bool,
    ) -> Self {
        let body = tensor.formula();
        let sites = sites(host, tensor, elements(reader));
        let evaluations: f64 = sites.iter().map(|site| site.evaluations).sum();
        let is_only_use = readers == 1 && is_same_region && evaluations <= elements(tensor);
        Self { tensor, body, host, sites, is_same_region, is_only_use, is_cheap }
    }

    /// Why the map is better stored, if it is.
    pub fn objection(&self) -> Option<&'static str> {
        RULES.iter().find(|(holds, _)| !holds(self)).map(|&(_, objection)| objection)
    }

    fn stays_small(&self) -> bool {
        self.host.nodes().len() + self.body.nodes().len() * self.sites.len() <= MOST_NODES
    }

    /// One scalar or 64-bit operation must not cost a large reader its vectors, or half their lanes.
    fn keeps_vectors(&self) -> bool {
        let are_alike = lane_bytes(self.body) == lane_bytes(self.host);
        let are_both_light = self.is_only_use && !self.body.has_reduction() && !self.host.has_reduction();
        let is_cheap_integer = !self.body.dtype().is_float() && self.is_cheap;
        are_alike || are_both_light || is_cheap_integer
    }

    /// Cases that are written out share their arithmetic. Chosen at run time, each would repeat it all.
    fn keeps_cases(&self) -> bool {
        if self.body.nodes().len() <= BRIEF_NODES {
            return true;
        }
        let axes = self.tensor.axes();
        let cases = case_axes(&axes, self.body);
        let stays_plain = |(axis, at): (&Var, &Dim)| !cases.contains(axis) || is_plain(*at);
        self.sites.iter().all(|site| axes.iter().zip(&site.index).all(stays_plain))
    }

    fn repeats_little(&self) -> bool {
        self.sites.iter().all(|site| match borders(self.body) {
            Some(borders) => can_test_borders(self.tensor, &borders, site),
            None if self.body.has_reduction() => self.can_host_reduction(site),
            // Narrow weights are decoded where they are packed.
            None if site.is_reused_factor => self.tensor.is_constant() && self.is_same_region,
            // A table of them is decoded only where it is read.
            None if self.tensor.is_constant() && site.evaluations <= self.tensor.estimated_count() => true,
            None => self.is_only_use || self.is_cheap,
        })
    }

    /// A reduction moves only into a formula that then just finishes each of its results.
    fn can_host_reduction(&self, site: &Site) -> bool {
        let runs_once = self.is_only_use && self.sites.len() == 1 && !site.is_conditional;
        runs_once && !self.host.has_reduction() && keeps_columns(self.tensor, site)
    }
}

fn elements(tensor: Tensor) -> f64 {
    tensor.shape().iter().map(|extent| extent.plural_estimate()).product()
}

/// Whether an index is fixed, or follows one axis exactly.
fn is_plain(at: Dim) -> bool {
    !at.has_index() || at.as_var().is_some()
}

/// What decides between the inside and the border, if `formula` is a pad.
fn borders(formula: Expr) -> Option<Vec<Dim>> {
    match formula.node() {
        Node::Guard(holds, load, fill) => {
            (matches!(load.node(), Node::Load(..)) && fill.as_constant().is_some()).then(|| vec![holds])
        }
        Node::Load(_, mut index) => {
            index.retain(|at| at.clamps_an_index());
            (!index.is_empty()).then_some(index)
        }
        _ => None,
    }
}

/// The maps that cost less to compute than to load.
#[derive(Default)]
pub struct CheapMaps {
    known: FxHashMap<Tensor, bool>,
    pairwise: Pairwise,
}

impl CheapMaps {
    /// Masks and broadcasts are: little arithmetic, on far less data than the result has. A pairwise mask may be made
    /// of others.
    pub fn contains(&mut self, tensor: Tensor) -> bool {
        if let Some(&known) = self.known.get(&tensor) {
            return known;
        }
        let nodes = tensor.body().map(Expr::nodes).unwrap_or_default();
        let is_cheap = |expr: &Expr| match expr.node() {
            Node::Load(source, _) if source.estimated_count() * FAR_MORE <= tensor.estimated_count() => true,
            Node::Load(source, _) => self.pairwise.contains(source) && self.contains(source),
            Node::Unary(op, _) => matches!(op, Unary::Neg | Unary::Abs),
            Node::Composite(kind, _) => kind != Composite::Quantize,
            Node::Binary(op, ..) => !matches!(op, Binary::Div | Binary::Rem | Binary::Pow),
            node => node.bound_vars().is_empty(),
        };
        let is_cheap = !tensor.is_buffer() && nodes.len() <= REPEATED_NODES && nodes.iter().all(is_cheap);
        self.known.insert(tensor, is_cheap);
        is_cheap
    }
}

/// Whether testing a pad's `borders` at `site` costs less than a padded copy does.
fn can_test_borders(pad: Tensor, borders: &[Dim], site: &Site) -> bool {
    let place = pad.axes_at(&site.index);
    let is_tested = |var: &Var| borders.iter().any(|border| border.substitute(&place).uses(*var));
    let (tested, others): (Vec<Var>, Vec<Var>) = site.reduction.iter().flatten().copied().partition(is_tested);
    if site.is_reused_factor {
        // A contraction must take many steps between two tests.
        return others.iter().any(|var| var.extent().estimate() >= LONG_LOOP);
    }
    tested.iter().map(|tap| tap.extent().estimate() as f64).product::<f64>() <= MOST_TESTED_TAPS
}

/// Whether a reduction, read at `site`, still has the plain axes that its tiles run along. Rows of
/// a product with weights may be reshaped freely.
fn keeps_columns(tensor: Tensor, site: &Site) -> bool {
    let loads = tensor.body().map(Expr::loads).unwrap_or_default();
    let weights: Vec<Dim> =
        loads.into_iter().filter(|(source, _)| source.is_constant()).flat_map(|(_, index)| index).collect();
    let is_row = |axis: Var| !weights.is_empty() && !weights.iter().any(|at| at.uses(axis));
    tensor.axes().into_iter().zip(&site.index).all(|(axis, at)| is_row(axis) || is_plain(*at))
}
