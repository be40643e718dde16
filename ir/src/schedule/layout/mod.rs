//! Chooses each map's order in memory, and puts its operands in the form that its loops want.
//!
//! ```text
//! y[n, m, h, w] = contract(c: x[n, c, h, w] * k[m, c])
//!   →  packed[p, c, l] = k[16*p + l, c]                                  at compile time
//!      y'[n, h, w, m]  = contract(c: x[n, c, h, w] * packed[m/16, c, m%16])   readers now read y'
//! ```
//!
//! The last axis is the one that is vectorized. A contraction takes its columns, which makes
//! convolutional networks channels-last; any other map takes the axis along which its loads are
//! cheapest, and so inherits from its neighbours. A buffer that wants another order gets a copy.

mod blocks;
mod borders;
mod contraction;
mod depth;
mod diagonals;
mod groups;
mod outputs;
mod packings;
mod precision;
mod scaling;
mod strides;
mod summed;

pub use outputs::{with_long_output_rows, with_outputs_in_place};
pub use packings::Packings;
pub use precision::with_f16_tables;

use super::chooser::Chooser;
use crate::{
    Dim, Expr, Node, Tensor, Var,
    analysis::{
        axes,
        pairwise::Pairwise,
        vectors::{is_vectorizable, reduces_along_lanes, vectors_of_whole_rows},
    },
    evaluate::steps,
    graph::Graph,
    passes::rewriter::{Output, Replacement, rewrite_maps},
    tuning::{GAIN, GOOD_FILL, cycles},
};
use blocks::in_blocks;
use borders::with_padded_copies;
use contraction::Columns;
use depth::in_depth_blocks;
use diagonals::with_diagonal_weights;
use strides::{from_earlier_copies, load_cycles, with_contiguous_loads, with_contiguous_terms};
use summed::SummedAxes;

/// A formula over the digits of a tensor's axes.
struct Digits {
    digits: Vec<Vec<Var>>,
    body: Expr,
}

/// What fills the lanes.
enum Lanes {
    /// The columns of a contraction.
    Columns(Columns),
    /// Results along this digit.
    Results(Var),
    /// The terms of a reduction, so the order of the results does not matter.
    Terms,
}

/// The graph in its layouts. `packings` learns how its weights have been packed.
pub fn choose_layouts(graph: &Graph, chooser: &Chooser, packings: &mut Packings) -> Graph {
    let summed = SummedAxes::of(graph);
    let mut pairwise = Pairwise::default();
    rewrite_maps(graph, |tensor, body, output| {
        let body = axes::order_reductions(from_earlier_copies(body, output));
        // Copies for it would be made in every call.
        if body.partial_condition().is_some() {
            return output.keep(tensor, body);
        }
        let chooser = &chooser.for_map(tensor, body);
        if !is_vectorizable(body) {
            let body = with_contiguous_terms(body.without_contractions(), tensor.estimated_count(), output);
            return output.keep(tensor, body);
        }
        if tensor.shape().iter().all(|extent| extent.is(1)) {
            let body = in_blocks(body.without_contractions(), &[], false, chooser, output);
            return output.keep(tensor, body);
        }
        // Any other order would take this very copy again.
        let has_known_rows = tensor.shape().last().is_some_and(|width| width.constant().is_some());
        if tensor.is_buffer() && body.only_moves_data() && (has_known_rows || matches!(body.node(), Node::Load(..))) {
            return output.keep(tensor, body);
        }
        let mut scores = body.nodes();
        scores.retain(|it| matches!(it.node(), Node::Load(source, _) if pairwise.contains(source)));
        let (mut split, lanes) = Digits::best(tensor, body, &scores, chooser);
        let order = split.order(&lanes, summed.of_map(tensor));
        split.body = match &lanes {
            Lanes::Columns(columns) => {
                let body = columns.packed(split.body, &order, chooser, packings, output);
                let body = body.without_contractions();
                // Scores exist a few rows at a time in any case.
                if scores.is_empty() { in_depth_blocks(body, &order, chooser, output) } else { body }
            }
            Lanes::Results(digit) => {
                let body = with_padded_copies(split.body.without_contractions(), *digit, output);
                let body = with_contiguous_loads(body, *digit, tensor.estimated_count(), output);
                let body = in_blocks(body, &order, true, chooser, output);
                with_diagonal_weights(body, *digit, &chooser.cost.machine, output)
            }
            Lanes::Terms => in_blocks(split.body.without_contractions(), &order, false, chooser, output),
        };
        if tensor.is_buffer() && order == tensor.axes() {
            return output.keep(tensor, split.body);
        }
        let replacement = split.store(tensor, &order, output);
        output.finish(tensor, replacement)
    })
}

/// A digit, as decisions name it.
fn label(digit: &Var) -> String {
    format!("{digit}<{}", digit.extent())
}

impl Digits {
    /// The splits that serve the lanes, and what fills those. It also takes the splits of the pairwise `scores` that it
    /// loads, such as heads in groups, so as to share their tiles.
    fn best(tensor: Tensor, body: Expr, scores: &[Expr], chooser: &Chooser) -> (Self, Lanes) {
        let with = |splits: &dyn Fn(usize) -> bool| Self::new(tensor, body, scores, splits);
        // Splitting everything shows which splits matter, and only those are kept.
        let trial = with(&|_| true);
        let trial_lanes = trial.choose(tensor, &chooser.on_trial());
        let matters = |axis: usize| match &trial_lanes {
            Lanes::Columns(columns) => trial.digits[axis].iter().any(|&digit| columns.vector.uses(digit)),
            Lanes::Results(digit) => trial.digits[axis].contains(digit) || body.has_reduction(),
            Lanes::Terms => true,
        };
        let split = with(&matters);
        let lanes = split.choose(tensor, chooser);

        // What is only added to a contraction, such as a residual in another layout, must not cost it its columns.
        let fill = if let Lanes::Columns(columns) = &lanes { columns.fill(&chooser.cost) } else { 0.0 };
        let is_split = split.digits.iter().any(|digits| digits.len() > 1);
        if is_split && fill < GOOD_FILL {
            let whole = with(&|_| false);
            let columns = Columns::choose(whole.body, &whole.vars(), chooser);
            if let Some(columns) = columns.filter(|columns| columns.fill(&chooser.cost) >= GOOD_FILL) {
                return (whole, Lanes::Columns(columns));
            }
        }
        (split, lanes)
    }

    fn new(tensor: Tensor, mut body: Expr, scores: &[Expr], splits: &dyn Fn(usize) -> bool) -> Self {
        let mut digits = Vec::new();
        for (axis, var) in tensor.axes().into_iter().enumerate() {
            let indices = scores.iter().flat_map(|load| load.loads()).flat_map(|(_, index)| index);
            let (parts, rewritten) = match axes::factor(indices, var) {
                Some(factor) => axes::split_at(body, var, factor),
                None if splits(axis) => axes::split(body, var),
                None => (vec![var], body),
            };
            digits.push(parts);
            body = rewritten;
        }
        Self { digits, body }
    }

    fn vars(&self) -> Vec<Var> {
        self.digits.iter().flatten().copied().filter(|var| !var.extent().is(1)).collect()
    }

    fn choose(&self, tensor: Tensor, chooser: &Chooser) -> Lanes {
        let cost = &chooser.cost;
        let vars = self.vars();
        if let Some(columns) = Columns::choose(self.body, &vars, chooser) {
            return Lanes::Columns(columns);
        }
        if vars.iter().all(|&var| reduces_along_lanes(self.body, var, cost.machine.lanes)) {
            return Lanes::Terms;
        }
        let last = vars[vars.len() - 1];
        let cycles_per_result = |var: Var| {
            let width = var.extent().constant().filter(|_| var == last && vars.len() > 1);
            let has_short_rows =
                width.and_then(|width| vectors_of_whole_rows(self.body, width, cost.machine.lanes)).is_some();
            let extent = if has_short_rows { cost.domain(&vars[vars.len() - 2..]) } else { cost.size(var.extent()) };
            // Starting the loop costs about half a vector.
            let vectors = (cost.vectors(extent) + cycles::STEP / cycles::RESULT) / extent;
            let per_vector = cost.vector_load() + load_cycles(self.body, var, tensor.estimated_count(), cost);
            let per_vector = if has_short_rows {
                per_vector.max(self.body.loads().len() as f64 * steps(self.body) * cost.strided_load(None) / GAIN)
            } else {
                per_vector
            };
            let copy = if tensor.is_buffer() && var != last { cycles::LANE } else { 0.0 };
            per_vector * vectors + copy
        };
        let candidates = vars.iter().rev().map(|&var| (var, cycles_per_result(var)));
        Lanes::Results(chooser.cheapest("lanes", candidates, label).expect("some axis is longer than 1"))
    }

    /// The digits in memory order: as declared, but with the axis that has the lanes last. If that is one of the
    /// `summed` axes, the others come just before it.
    fn order(&self, lanes: &Lanes, summed: &[usize]) -> Vec<Var> {
        let mut order: Vec<Var> = self.digits.iter().flatten().copied().collect();
        let vector = match lanes {
            Lanes::Columns(columns) => columns.column,
            Lanes::Results(digit) => *digit,
            Lanes::Terms => return order,
        };
        let is_summed = |var: &Var| summed.iter().any(|&axis| self.digits[axis].contains(var));
        if is_summed(&vector) {
            order.sort_by_key(is_summed);
        }
        if order.iter().rev().find(|var| !var.extent().is(1)) != Some(&vector) {
            let siblings = self.digits.iter().find(|digits| digits.contains(&vector)).expect("it is a digit");
            order.sort_by_key(|var| (siblings.contains(var), *var == vector));
        }
        order
    }

    fn store(&self, old: Tensor, order: &[Var], output: &mut Output) -> Replacement {
        let axes = self.digits.iter().zip(Tensor::coordinates(&old.shape()));
        let positions = Vec::from_iter(axes.flat_map(|(digits, at)| Var::digits_of(at, digits)));
        let index = order.iter().map(|&var| Dim::from(var).substitute(&positions)).collect();
        Replacement { tensor: output.store(order, self.body), index }
    }
}
