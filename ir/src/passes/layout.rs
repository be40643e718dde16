//! Chooses each map's order in memory, and puts its operands in the form that its loops want.
//!
//! ```text
//! y[n, m, h, w] = sum(c: x[n, c, h, w] * k[m, c])
//!   →  packed[p, c, l] = k[16*p + l, c]                                  at compile time
//!      y'[n, h, w, m]  = sum(c: x[n, c, h, w] * packed[m/16, c, m%16])   readers now read y'
//! ```
//!
//! The last axis is the one that is vectorized. A contraction takes its columns, which makes
//! convolutional networks channels-last; any other map takes the axis along which its loads are
//! cheapest, and so inherits from its neighbours. A pinned map that wants another order gets a copy.

use super::{
    axes,
    rewriter::{Output, Replacement, rewrite_maps},
};
use crate::{
    Binary, DType, Definition, Dim, Expr, Machine, Node, Tensor, Var,
    evaluate::steps,
    graph::Graph,
    lower::{certain_reductions, is_vectorizable},
    schedule::{RegisterTile, RegisterTiles},
};

/// Fewer rows than this do not pay for packing an operand at run time.
const FEWEST_PACKED_ROWS: i64 = 4;
/// With this many rows, even an operand that could be read in place is better packed.
const MANY_ROWS: i64 = 96;
/// The cost of a strided load per lane, where a contiguous one costs 1 per vector.
const LANE_COST: f64 = 0.7;

/// A formula over the digits of a tensor's axes.
struct Nest {
    digits: Vec<Vec<Var>>,
    body: Expr,
}

/// A sum of `broadcast × vector`, in which only `vector` depends on `column`.
struct Contraction {
    sum: Expr,
    depth: Vec<Var>,
    broadcast: Expr,
    vector: Expr,
    column: Var,
    rows: i64,
}

pub fn choose_layouts(graph: &Graph, machine: &Machine) -> (Graph, RegisterTiles) {
    let mut tiles = RegisterTiles::default();
    let graph = rewrite_maps(graph, |tensor, body, output| {
        let body = axes::order_reductions(body);
        if !is_vectorizable(body) || tensor.shape().iter().all(|extent| extent.is(1)) {
            return output.keep(tensor, body);
        }
        // Splitting everything shows which splits matter, and only those are kept.
        let trial = Nest::new(tensor, body, |_| true);
        let (choice, contraction) = trial.choose(tensor, machine);
        let matters = |axis: usize| match &contraction {
            Some(contraction) => trial.digits[axis].iter().any(|&digit| contraction.vector.uses(digit)),
            None => trial.digits[axis].contains(&choice) || body.has_reduction(),
        };
        let mut nest = Nest::new(tensor, body, matters);
        let (vector, contraction) = nest.choose(tensor, machine);
        let order = nest.order(vector);
        let tile = contraction.map(|contraction| nest.pack(&contraction, &order, machine, output));
        if tile.is_none() && !reduces_rows(nest.body, machine) {
            nest.body = with_contiguous_loads(nest.body, vector, tensor.estimated_count(), output);
        }
        let is_in_place = tensor.is_pinned() && order == tensor.axes();
        let replacement = if is_in_place { output.keep(tensor, nest.body) } else { nest.store(tensor, &order, output) };
        // Folding a constant factor can leave no product to tile.
        tiles.extend(tile.filter(|_| has_product_sum(nest.body)).map(|tile| (replacement.tensor, tile)));
        if is_in_place { replacement } else { output.finish(tensor, replacement) }
    });
    (graph, tiles)
}

impl Nest {
    fn new(tensor: Tensor, mut body: Expr, splits: impl Fn(usize) -> bool) -> Self {
        let mut digits = Vec::new();
        for (axis, var) in tensor.axes().into_iter().enumerate() {
            let (parts, rewritten) = if splits(axis) { axes::split(body, var) } else { (vec![var], body) };
            digits.push(parts);
            body = rewritten;
        }
        Self { digits, body }
    }

    fn vars(&self) -> Vec<Var> {
        self.digits.iter().flatten().copied().filter(|var| !var.extent().is(1)).collect()
    }

    /// The digit to vectorize along, and the contraction that it is the column of, if any.
    fn choose(&self, tensor: Tensor, machine: &Machine) -> (Var, Option<Contraction>) {
        if let Some(contraction) = self.contraction(machine) {
            return (contraction.column, Some(contraction));
        }
        let (vars, lanes) = (self.vars(), machine.lanes as f64);
        let last = vars[vars.len() - 1];
        let cost = |var: Var| {
            let extent = var.extent().estimate().max(1) as f64;
            let vectors_per_element = ((extent / lanes).ceil() + 0.5) / extent;
            let copy = if tensor.is_pinned() && var != last { LANE_COST } else { 0.0 };
            (1.0 + load_cost(self.body, var, tensor.estimated_count(), lanes)) * vectors_per_element + copy
        };
        let keeps_order = reduces_rows(self.body, machine);
        (
            vars.iter()
                .rev()
                .copied()
                .min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
                .filter(|_| !keeps_order)
                .unwrap_or(last),
            None,
        )
    }

    fn contraction(&self, machine: &Machine) -> Option<Contraction> {
        let [sum] = certain_reductions(self.body)[..] else { return None };
        let Node::Reduce(Binary::Add, depth, product) = sum.node() else { return None };
        let Node::Binary(Binary::Mul, a, b) = product.node() else { return None };
        let is_plain = |expr: &Expr| !matches!(expr.node(), Node::Reduce(..) | Node::Lookup { .. });
        if !matches!(sum.dtype(), DType::F32 | DType::I32) || !product.nodes().iter().all(is_plain) {
            return None;
        }
        let vars = self.vars();
        let mut candidates = Vec::new();
        for (broadcast, vector) in [(b, a), (a, b)] {
            let rows = vars
                .iter()
                .filter(|&&var| !vector.uses(var))
                .fold(1i64, |rows, var| rows.saturating_mul(var.extent().estimate().max(1)));
            let is_weight = is_constant(vector) && matches!(without_cast(vector).node(), Node::Load(..));
            let packed: f64 =
                vector.vars().iter().filter(|var| var.is_index()).map(|var| var.extent().estimate() as f64).product();
            let expands = packed > 4.0 * vector.loads().iter().map(|(source, _)| source.estimated_count()).sum::<f64>();
            if (is_weight || rows >= FEWEST_PACKED_ROWS) && !expands {
                let columns = vars.iter().filter(|&&var| vector.uses(var) && !broadcast.uses(var));
                candidates.extend(columns.map(|&column| Contraction {
                    sum,
                    depth: depth.clone(),
                    broadcast,
                    vector,
                    column,
                    rows,
                }));
            }
        }
        let merit = |each: &Contraction| {
            let columns = each.column.extent().estimate().max(1) as f64;
            let filled = columns / (columns / machine.lanes as f64).ceil() / machine.lanes as f64;
            // Later candidates win ties, and they are the ones in the model's own order.
            (filled >= 0.3, is_constant(each.vector), filled >= 0.7)
        };
        candidates.into_iter().max_by_key(merit).filter(|best| merit(best).0 || is_constant(best.vector))
    }

    /// The digits in memory order: as declared, but with the axis of `vector` last.
    fn order(&self, vector: Var) -> Vec<Var> {
        let mut order: Vec<Var> = self.digits.iter().flatten().copied().collect();
        if order.iter().rev().find(|var| !var.extent().is(1)) != Some(&vector) {
            let siblings = self.digits.iter().find(|digits| digits.contains(&vector)).expect("it is a digit");
            order.sort_by_key(|var| (siblings.contains(var), *var == vector));
        }
        order
    }

    fn store(&self, old: Tensor, order: &[Var], output: &mut Output) -> Replacement {
        let mut positions = Vec::new();
        for (digits, at) in self.digits.iter().zip(Tensor::coordinates(&old.shape())) {
            positions.extend(
                digits
                    .iter()
                    .copied()
                    .zip(at.unflatten(&digits.iter().map(|digit| digit.extent()).collect::<Vec<_>>())),
            );
        }
        let index = order.iter().map(|&var| Dim::from(var).substitute(&positions)).collect();
        Replacement { tensor: output.store(order, self.body), index }
    }

    /// Makes the vector operand panels of whole register tiles, and the product `broadcast × vector`.
    fn pack(
        &mut self,
        contraction: &Contraction,
        order: &[Var],
        machine: &Machine,
        output: &mut Output,
    ) -> RegisterTile {
        let &Contraction { sum, mut broadcast, mut vector, column, rows, .. } = contraction;
        let (depth, columns) = (&contraction.depth, column.extent());
        let inner = depth[depth.len() - 1];
        let mut tile = RegisterTile::choose(machine, rows, columns.estimate(), sum.dtype());
        let (width, operand) = (tile.vectors * machine.lanes, without_cast(vector));
        let is_contiguous = matches!(operand.node(), Node::Load(source, index) if Dim::flatten(&index, &source.shape()).stride(column).is_some_and(|stride| stride.is(1)));
        if is_constant(operand)
            || !is_contiguous
            || operand.dtype() == DType::I16
            || !(columns % width).is(0)
            || (rows >= MANY_ROWS && inner.extent().estimate() >= MANY_ROWS)
        {
            let (panel, lane) = (Var::index("p", columns.div_ceil(width)), Var::index("l", width));
            let used = |vars: &[Var]| {
                vars.iter().copied().filter(|&var| var != column && operand.uses(var)).collect::<Vec<_>>()
            };
            // Integer instructions multiply two neighbouring steps at once, so those lie side by side.
            let group = if operand.dtype() == DType::I16 && operand.uses(inner) { 2 } else { 1 };
            let (steps, member) = (Var::index("k", inner.extent().div_ceil(group)), Var::index("g", group));
            let outer = [used(order), vec![panel], used(&depth[..depth.len() - 1])].concat();
            let vars = [
                outer,
                operand.uses(inner).then_some(steps).into_iter().collect(),
                vec![lane],
                vec![member; group as usize - 1],
            ]
            .concat();
            // The last panel repeats the last column, whose extra results are never stored.
            let mut element = operand.substitute(&[
                (column, (Dim::from(panel) * width + lane).smaller(columns - 1)),
                (inner, (Dim::from(steps) * group + member).smaller(inner.extent() - 1)),
            ]);
            let packed = match element.node() {
                Node::Load(source, index) if matches!(source.definition(), Definition::Map(_)) => {
                    output.store_or_fold(&vars, source.inlined_at(&index))
                }
                Node::Load(..) => output.store_or_fold(&vars, element),
                _ => {
                    element = element.rewrite_loads(|source, index| narrow_panels(source, index, &vars, output));
                    output.store(&vars, element)
                }
            };
            let place = [
                (panel, Dim::from(column) / width),
                (lane, Dim::from(column) % width),
                (steps, Dim::from(inner) / group),
                (member, Dim::from(inner) % group),
            ];
            vector = packed
                .stored_at(vars.iter().map(|&var| Dim::from(var).substitute(&place)).collect())
                .cast(vector.dtype());
            tile.streams_weights = packed.is_constant() && packed.estimated_bytes() > (machine.l2_bytes / 4) as f64;
        }
        let panel_bytes =
            depth.iter().fold(operand.dtype().bytes() as f64, |bytes, var| bytes * var.extent().estimate() as f64);
        tile.keeps_rows = panel_bytes * columns.estimate() as f64 <= (machine.l2_bytes / 2) as f64;
        if columns.estimate() > 2 * width as i64 && inner.extent().estimate() >= 16 {
            broadcast = broadcast.rewrite_loads(|source, index| transposed(source, index, inner, output));
        }
        self.body = self.body.replace(sum, (broadcast * vector).reduced(Binary::Add, depth.clone()));
        tile
    }
}

/// A large constant inside a packed formula, itself packed at compile time in its own narrow type.
fn narrow_panels(source: Tensor, index: &[Dim], vars: &[Var], output: &mut Output) -> Option<Expr> {
    let used: Vec<Var> = vars.iter().copied().filter(|&var| index.iter().any(|at| at.uses(var))).collect();
    let panels = Tensor::over(&used, source.stored_at(index.to_vec()), Definition::Map, output.origin.clone());
    let is_safe = index.iter().zip(source.shape().iter()).all(|(at, &extent)| at.within(extent).is(1));
    (panels.is_constant() && is_safe && panels.estimated_count() <= 1.5 * source.estimated_count())
        .then(|| panels.stored_at(used.iter().map(|&var| var.into()).collect()))
}

fn has_product_sum(formula: Expr) -> bool {
    let is_product = |body: Expr| matches!(body.node(), Node::Binary(Binary::Mul, ..));
    matches!(certain_reductions(formula)[..], [sum] if is_product(sum.node().operands()[0]))
}

fn without_cast(expr: Expr) -> Expr {
    if let Node::Cast(narrow) = expr.node() { narrow } else { expr }
}

fn is_constant(expr: Expr) -> bool {
    expr.loads().iter().all(|(source, _)| source.is_constant())
}

/// Whether `formula` reduces over contiguous data. The reduction then has the lanes, and the order
/// of the result does not matter.
fn reduces_rows(formula: Expr, machine: &Machine) -> bool {
    certain_reductions(formula).into_iter().any(|reduction| {
        let Node::Reduce(_, depth, body) = reduction.node() else { return false };
        let inner = depth[depth.len() - 1];
        let steps: Vec<Option<i64>> =
            body.loads().iter().map(|(source, index)| axes::stride(*source, index, inner)).collect();
        inner.extent().estimate() >= machine.lanes as i64
            && steps.contains(&Some(1))
            && steps.iter().all(|step| matches!(step, Some(0 | 1)))
    })
}

/// The axis of a load that alone follows `var`, one for one.
fn following_axis(index: &[Dim], var: Var) -> Option<usize> {
    let mut axes = (0..index.len()).filter(|&axis| index[axis].uses(var));
    axes.next().filter(|&axis| axes.next().is_none() && index[axis].stride(var).is_some_and(|stride| stride.is(1)))
}

/// The loads of a formula, each with how often it runs per evaluation.
fn weighted_loads(formula: Expr) -> Vec<(Tensor, Vec<Dim>, f64)> {
    let repeats = |index: &[Dim]| {
        if index.iter().flat_map(|at| at.vars().iter()).all(|var| formula.uses(var)) { 1.0 } else { steps(formula) }
    };
    formula.loads().into_iter().map(|(source, index)| (source, index.clone(), repeats(&index))).collect()
}

/// Whether a transposed copy of `source` costs less than the strided loads from it do.
fn is_worth_transposing(source: Tensor, loads: &[(Tensor, Vec<Dim>, f64)], count: f64) -> bool {
    let reads: f64 = loads.iter().filter(|(other, ..)| *other == source).map(|(.., repeats)| repeats * count).sum();
    source.is_constant() || reads >= 2.0 * source.estimated_count()
}

/// The cost of one vector of `formula` along `var`.
fn load_cost(formula: Expr, var: Var, count: f64, lanes: f64) -> f64 {
    let loads = weighted_loads(formula);
    let cost = |(source, index, repeats): &(Tensor, Vec<Dim>, f64)| match axes::stride(*source, index, var) {
        Some(0 | 1) => *repeats,
        _ if following_axis(index, var).is_some() && source.is_constant() => *repeats,
        _ if following_axis(index, var).is_some() && is_worth_transposing(*source, &loads, count) => {
            repeats + LANE_COST * lanes * source.estimated_count() / count / loads.len() as f64
        }
        _ => repeats * lanes * LANE_COST,
    };
    let penalty = |expr: &Expr| match expr.node() {
        Node::Guard(holds, ..) if holds.uses(var) => 0.25 * steps(formula),
        Node::Lookup { position, .. } if position.uses(var) => 4.0 * lanes * steps(formula),
        _ => 0.0,
    };
    loads.iter().map(cost).sum::<f64>() + formula.nodes().iter().map(penalty).sum::<f64>()
}

/// The same load from a copy of `source` that is contiguous along `var`, unless it is already.
fn transposed(source: Tensor, index: &[Dim], var: Var, output: &mut Output) -> Option<Expr> {
    let axis = following_axis(index, var).filter(|_| axes::stride(source, index, var) != Some(1))?;
    Some(load_from(transposed_copy(source, axis, output), index, axis))
}

fn moved_last<T: Copy>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..], &[items[position]]].concat()
}

fn transposed_copy(source: Tensor, axis: usize, output: &mut Output) -> Tensor {
    output.store_or_fold(&moved_last(&source.axes(), axis), source.stored_at(Tensor::coordinates(&source.shape())))
}

fn load_from(copy: Tensor, index: &[Dim], axis: usize) -> Expr {
    copy.stored_at(moved_last(index, axis))
}

/// `formula` with constants, and data that is read often, transposed to be contiguous along `var`.
fn with_contiguous_loads(formula: Expr, var: Var, count: f64, output: &mut Output) -> Expr {
    let (loads, mut copies) = (weighted_loads(formula), rustc_hash::FxHashMap::default());
    formula.rewrite_loads(|source, index| {
        let axis = following_axis(index, var)
            .filter(|_| axes::stride(source, index, var) != Some(1) && is_worth_transposing(source, &loads, count))?;
        Some(load_from(
            *copies.entry((source, axis)).or_insert_with(|| transposed_copy(source, axis, output)),
            index,
            axis,
        ))
    })
}
