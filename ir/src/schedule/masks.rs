//! A mask is a bound: a tile of attention computes only the keys from the first that one of its rows sees to the last.
//!
//! ```text
//! s[i, j] = contract(d: q * k) + mask[i, j]        first[i] = min(j: if mask[i, j] hides then n else j)
//! m[i]    = max(j: s[i, j])                   →    end[i]   = max(j: if mask[i, j] hides then 0 else j + 1)
//! y[i, d] = contract(j: exp(s - m) * v[j, d])      for each tile: s, m and y, with min(first) <= j < max(end)
//! ```
//!
//! The mask is evaluated, so it may be causal, a window or padding, in any form and of any data. Layers that share it
//! share its bounds. Each stage that reads the scores must be proved to get nothing from a hidden key. A row that sees no
//! key at all keeps every one, and so its value.

use super::{
    chooser::Chooser,
    data::{Bounds, Kernel, Shape, Stage},
    group,
    register_tile::{row_axes, vector_axis},
};
use crate::{
    Binary, DType, Definition, Dim, Expr, Node, Tensor, Unary, Var,
    analysis::pairwise::is_long,
    expr::{certain_nodes, certain_reductions},
    scalar,
    tuning::LONG_LOOP,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The exponential of a score this low is exactly 0, beside any score that has not overflowed.
const HIDDEN: f64 = -1e30;

/// `kernels`, bounded where they can be, and before them the ones that find their bounds.
pub fn with_bounds(kernels: Vec<Kernel>, chooser: &Chooser) -> Vec<Kernel> {
    let mut all = Vec::new();
    let mut known: FxHashMap<(Expr, Vec<Dim>), Tensor> = FxHashMap::default();
    for mut kernel in kernels {
        let chooser = &chooser.assuming(kernel.assumed.clone());
        if let Some(mask) = Mask::find(&kernel, chooser) {
            let scores = &kernel.stages[mask.position];
            let rows =
                Vec::from_iter(scores.tensor.axes().into_iter().filter(|&it| it != mask.key && mask.hides.uses(it)));
            let ends = mask.ends().map(|end| {
                let fresh = Tensor::over(&rows, end, Definition::Stored, scores.tensor.origin());
                let body = fresh.formula();
                let map = known.entry((body, kernel.conditions.clone())).or_insert_with(|| {
                    let own = group::kernels(&[(fresh, body)], &|_| true, chooser);
                    all.extend(own.into_iter().map(|own| Kernel { conditions: kernel.conditions.clone(), ..own }));
                    fresh
                });
                map.element(&rows)
            });
            kernel.bounds = Some(mask.bounds(scores, ends, chooser));
            for stage in &mut kernel.stages {
                stage.keys = mask.bounded.get(&stage.tensor).map(|&(axis, _)| axis);
            }
        }
        all.push(kernel);
    }
    all
}

/// What a map holds at a hidden key.
#[derive(Clone, Copy, PartialEq)]
enum Hidden {
    VeryNegative,
    Zero,
}

struct Mask {
    /// Of the stage that applies it.
    position: usize,
    key: Var,
    /// In the axes of that stage.
    hides: Expr,
    /// The stages that have an axis of keys, and which that is.
    bounded: FxHashMap<Tensor, (usize, Hidden)>,
    /// Those that hold the largest score of each row.
    maxima: FxHashSet<Tensor>,
}

fn is_very_negative(expr: Expr) -> bool {
    expr.dtype().is_float() && expr.as_constant().is_some_and(|bits| scalar::to_f64(expr.dtype(), bits) <= HIDDEN)
}

/// The condition that a mask in `score` hides `key`, if all its masks can be told from the rest.
fn hides(score: Expr, key: Var, kernel: &Kernel) -> Option<Expr> {
    let is_own = |source: Tensor| kernel.stages.iter().any(|stage| stage.tensor == source);
    let is_given = |expr: Expr| !expr.has_reduction() && !expr.loads().iter().any(|&(source, _)| is_own(source));
    let may_be_mask = |expr: Expr| match expr.node() {
        Node::Load(source, _) => expr.dtype().is_float() && expr.uses(key) && !is_own(source),
        _ => is_very_negative(expr),
    };
    match score.node() {
        Node::Binary(Binary::Add, a, b) => Some(hides(a, key, kernel)? | hides(b, key, kernel)?),
        Node::Binary(Binary::Max, a, b) => Some(hides(a, key, kernel)? & hides(b, key, kernel)?),
        Node::Select(holds, a, b) if is_given(holds) => {
            Some(holds.select(hides(a, key, kernel)?, hides(b, key, kernel)?))
        }
        _ if is_given(score) => Some(Expr::float(score.dtype(), HIDDEN).at_least(score)),
        _ => (!certain_nodes(score).into_iter().any(may_be_mask)).then(|| Expr::condition(0.into())),
    }
}

impl Mask {
    fn find(kernel: &Kernel, chooser: &Chooser) -> Option<Self> {
        let has_scores = |stage: &Stage| {
            let is_long = vector_axis(stage.tensor).is_some_and(|axis| is_long(stage.tensor.axes()[axis]));
            is_long
                && stage.is_local
                && stage.tensor.dtype() == DType::F32
                && matches!(stage.loops.shape, Shape::Tiles(..))
        };
        let position = kernel.stages.iter().position(has_scores)?;
        let scores = &kernel.stages[position];
        let axis = vector_axis(scores.tensor).filter(|axis| !scores.shared.iter().flatten().any(|it| it == axis))?;
        let key = scores.tensor.axes()[axis];
        let hides = hides(scores.body, key, kernel).filter(|hides| hides.uses(key) && !hides.has_extent_using(key))?;
        let bounded = FxHashMap::from_iter([(scores.tensor, (axis, Hidden::VeryNegative))]);
        let mut mask = Self { position, key, hides, bounded, maxima: FxHashSet::default() };
        kernel.stages[position + 1..].iter().try_for_each(|stage| mask.follow(stage))?;

        // Finding the bounds is a pass over the mask, which a single row of one layer would hardly repay.
        let rows = chooser.cost.most_of(&row_axes(scores.tensor, &scores.body.contraction()?));
        chooser.about(scores.tensor).follows("mask as a bound", rows >= LONG_LOOP as f64).then_some(mask)
    }

    fn is_read_by(&self, formula: Expr) -> bool {
        formula.loads().iter().any(|(source, _)| self.bounded.contains_key(source))
    }

    /// Notes what `stage` makes of hidden keys. Fails if they might matter to it.
    fn follow(&mut self, stage: &Stage) -> Option<()> {
        let mut rest = stage.body;
        let mut is_maximum = false;
        for reduction in certain_reductions(stage.body).into_iter().filter(|&it| self.is_read_by(it)) {
            let (op, vars, term) = reduction.as_reduction()?;
            let [key] = vars[..] else { return None };
            let hidden = self.at_hidden(term, key).filter(|_| !term.has_reduction())?;
            matches!((op, hidden), (Binary::Max, Hidden::VeryNegative) | (Binary::Add, Hidden::Zero)).then_some(())?;
            is_maximum |= op == Binary::Max;
            rest = rest.replace(reduction, Expr::float(reduction.dtype(), 1.0));
        }
        let only_chooses = |expr: Expr| match expr.node() {
            Node::Binary(op, ..) => op == Binary::Max || op.is_comparison(),
            node => !matches!(node, Node::Unary(..) | Node::MulAdd(..)),
        };
        if is_maximum && certain_nodes(stage.body).into_iter().all(only_chooses) {
            self.maxima.insert(stage.tensor);
        }
        if self.is_read_by(rest) {
            let axis = vector_axis(stage.tensor).filter(|_| stage.is_local && !stage.body.has_reduction())?;
            self.at_hidden(rest, stage.tensor.axes()[axis]).filter(|&hidden| hidden == Hidden::Zero)?;
            self.bounded.insert(stage.tensor, (axis, Hidden::Zero));
        }
        Some(())
    }

    /// What `formula` is where `key` is hidden, if it reads bounded stages at that key alone.
    fn at_hidden(&self, formula: Expr, key: Var) -> Option<Hidden> {
        let is_at_key = |(source, index): &(Tensor, Vec<Dim>)| {
            self.bounded.get(source).is_none_or(|&(axis, _)| {
                let is_whole = source.dim(axis) == key.extent() && index[axis] == key.into();
                is_whole && index.iter().filter(|at| at.uses(key)).count() == 1
            })
        };
        self.value_at_hidden(formula).filter(|_| formula.loads().iter().all(is_at_key))
    }

    fn value_at_hidden(&self, formula: Expr) -> Option<Hidden> {
        let is = |expr: Expr, hidden: Hidden| (self.value_at_hidden(expr) == Some(hidden)).then_some(hidden);
        let is_maximum = |expr: Expr| matches!(expr.node(), Node::Load(source, _) if self.maxima.contains(&source));
        match formula.node() {
            Node::Const(0) => Some(Hidden::Zero),
            Node::Load(source, _) => Some(self.bounded.get(&source)?.1),
            Node::Binary(Binary::Sub, score, largest) if is_maximum(largest) => is(score, Hidden::VeryNegative),
            Node::Binary(Binary::Min, score, _) => is(score, Hidden::VeryNegative),
            Node::Unary(Unary::Exp, score) => is(score, Hidden::VeryNegative).and(Some(Hidden::Zero)),
            Node::Binary(Binary::Mul, a, b) => is(a, Hidden::Zero).or_else(|| is(b, Hidden::Zero)),
            Node::Binary(Binary::Div, a, _) | Node::Cast(a) => is(a, Hidden::Zero),
            Node::Select(_, a, b) => is(a, Hidden::Zero).and(is(b, Hidden::Zero)),
            _ => None,
        }
    }

    /// For one row, the first key that it sees and the one after its last, which is 0 if it sees none.
    fn ends(&self) -> [Expr; 2] {
        let key = Var::term(0, self.key.extent());
        let hides = self.hides.substitute(&[(self.key, key.into())]);
        let number = |dim: Dim| Expr::index(dim).cast(DType::I32);
        let first = hides.select(number(key.extent()), number(key.into())).reduced(Binary::Min, vec![key]);
        let end = hides.select(number(0.into()), number(Dim::from(key) + 1)).reduced(Binary::Max, vec![key]);
        [first, end]
    }

    /// The bounds at one position of each tile axis, from the `ends` of the rows of `scores`.
    fn bounds(&self, scores: &Stage, [first, end]: [Expr; 2], chooser: &Chooser) -> Bounds {
        let axes = scores.tensor.axes();
        let positions = Vec::from_iter(
            scores.shared.iter().enumerate().map(|(at, axes)| Var::term(at, scores.tensor.extent_of(axes))),
        );
        let mut place = Vec::new();
        for (joined, &position) in scores.shared.iter().zip(&positions) {
            place.extend(Var::digits_of(position.into(), &Vec::from_iter(joined.iter().map(|&axis| axes[axis]))));
        }
        let sees_any = end.greater(0);
        let all = Expr::index(self.key.extent()).cast(DType::I32);
        let ends =
            [(Binary::Min, sees_any.select(first, 0)), (Binary::Max, sees_any.select(end, all))].map(|(op, end)| {
                let end = end.substitute(&place);
                end.reduced(op, end.used(&axes))
            });
        // A register tile starts at a whole panel.
        let Shape::Tiles(tile, _) = scores.loops.shape else { unreachable!("scores are a contraction") };
        let width = tile.vectors * chooser.cost.machine.lanes;
        let panel = scores.body.contraction().and_then(|it| it.panels).map_or(1, |panels| panels.columns);
        let unit =
            (1..).map(|tiles| tiles * width).find(|unit| unit % panel == 0).expect("their product is a multiple");
        Bounds { positions, ends, unit, keys: self.key.extent() }
    }
}
