//! Multiplies rows by weights before they are gathered, repeated or interpolated, where that leaves far fewer.
//!
//! ```text
//! c[e, k] = if k < 64 then x[from[e], k] else z[e, k - 64]        p[n, j] = contract(k < 64: x[n, k] * w[k, j])
//! y[e, j] = contract(k: c[e, k] * w[k, j])                   →    y[e, j] = p[from[e], j] + contract(k: z * w[64 + k, j])
//! ```
//!
//! A contraction of a concatenation is a sum over its pieces, each of which is judged alone. Where only a call tells
//! whether a table has fewer rows than are gathered from it, there is a gather on both sides of the product, and one
//! of the two just copies.
//!
//! The rows may also be a product with weights themselves, of far fewer steps. The two weights are then multiplied
//! first, at compile time.

use super::{
    fuse::is_folded,
    rewriter::{Output, rewrite_maps},
};
use crate::{
    Binary, Contraction, Definition, Dim, Expr, Node, Operand, Tensor, Var,
    dim::Atom,
    graph::Graph,
    tuning::{FAR_MORE, GAIN, LONG_LOOP},
};
use std::ops::Range;

pub fn multiply_first(graph: &Graph) -> Graph {
    rewrite_maps(graph, |old, body, output| {
        let parts = Product::find(old, body).and_then(|product| product.in_parts(output));
        output.redefine(old, parts.unwrap_or(body))
    })
}

/// `contract(step: data * weight)`, for each of its rows and columns.
#[derive(Clone)]
struct Product {
    rows: Vec<Var>,
    columns: Vec<Var>,
    step: Var,
    data: Expr,
    weight: Expr,
}

/// Data whose rows are linear in those of `source`, with coefficients that are the same at each step.
struct Copy {
    data: Expr,
    source: Tensor,
    /// Where one of its loads reads. The others differ only along the `row_axes`.
    index: Vec<Dim>,
    row_axes: Vec<usize>,
    /// The condition that the source has far fewer rows than the product.
    is_shorter: Dim,
}

/// `data` with the formula of the map that it loads, unless that map must be stored.
fn inlined(data: Expr) -> Option<Expr> {
    let Node::Load(source, index) = data.node() else { return None };
    matches!(source.definition(), Definition::Map(_)).then(|| source.inlined_at(&index))
}

/// Whether `value` is a sum of loads along `step`, each of which may be chosen or scaled by what does not depend on it.
fn is_linear(value: Expr, step: Var) -> bool {
    let linear = |operand: Expr| is_linear(operand, step);
    let scaled = |a: Expr, b: Expr| {
        let [term, coefficient] = if a.uses(step) { [a, b] } else { [b, a] };
        // A mask of data may multiply a no-data value by 0. Its product with the weights could overflow, and give NaN.
        let drops_zeros = matches!(term.node(), Node::Select(holds, ..) if holds == coefficient.equals(0));
        linear(term) && !coefficient.uses(step) && (coefficient.is_constant() || drops_zeros)
    };
    match value.node() {
        Node::Const(bits) => bits == 0,
        Node::Load(..) => value.uses(step),
        Node::Binary(Binary::Add, a, b) => linear(a) && linear(b),
        Node::Binary(Binary::Mul, a, b) => scaled(a, b),
        Node::MulAdd(a, b, sum) => scaled(a, b) && linear(sum),
        Node::Select(holds, a, b) => !holds.uses(step) && linear(a) && linear(b),
        Node::Lookup { position, body, .. } => !position.uses(step) && linear(body),
        Node::Reduce(Binary::Add, _, term) => linear(term),
        _ => false,
    }
}

/// The contraction that `value` is, and the constant that is added to it.
fn as_layer(value: Expr) -> Option<(Contraction, Expr)> {
    match value.node() {
        Node::Contraction(contraction) => Some((contraction, 0.like(value))),
        Node::Binary(Binary::Add, a, b) => {
            let (sum, bias) = [(a, b), (b, a)].into_iter().find(|(_, bias)| bias.is_constant())?;
            as_layer(sum).map(|(contraction, earlier)| (contraction, earlier + bias))
        }
        _ => as_layer(inlined(value)?),
    }
}

impl Product {
    fn find(map: Tensor, body: Expr) -> Option<Self> {
        let Node::Contraction(Contraction { depth, factors: [data, weight], .. }) = body.node() else { return None };
        let [step] = depth[..] else { return None };
        let (columns, rows): (Vec<Var>, Vec<Var>) = map.axes().into_iter().partition(|&axis| weight.uses(axis));
        let is_plain = body.dtype().is_float() && weight.is_constant() && !columns.iter().any(|&it| data.uses(it));
        let data = inlined(data).filter(|data| matches!(data.node(), Node::Guard(..))).unwrap_or(data);
        (is_plain && step.extent().constant().is_some()).then_some(Self { rows, columns, step, data, weight })
    }

    /// The steps of each piece of its data.
    fn ranges(&self) -> Vec<Range<i64>> {
        let end = |expr: Expr| {
            let Node::Guard(holds, ..) = expr.node() else { return None };
            let Atom::NonNegative(slack) = holds.as_atom()? else { return None };
            (slack + self.step + 1).constant()
        };
        let steps = self.step.extent().estimate();
        let mut ends =
            Vec::from_iter(self.data.nodes().into_iter().filter_map(end).filter(|end| (1..steps).contains(end)));
        ends.extend([0, steps]);
        ends.sort_unstable();
        ends.dedup();
        ends.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn part(&self, steps: Range<i64>) -> Self {
        let step = Var::index("k", steps.end - steps.start);
        let place = [(self.step, Dim::from(step) + steps.start)];
        Self { step, data: self.data.substitute(&place), weight: self.weight.substitute(&place), ..self.clone() }
    }

    /// The sum of its parts, if any of them is better multiplied first.
    fn in_parts(&self, output: &mut Output) -> Option<Expr> {
        let mut terms = Vec::new();
        let mut others: Vec<Range<i64>> = Vec::new();
        for steps in self.ranges() {
            let part = self.part(steps.clone());
            let term = part.copy().map(|copy| part.before(copy, output)).or_else(|| part.folded(output));
            match (term, others.last_mut()) {
                (Some(term), _) => terms.push(term),
                (None, Some(last)) if last.end == steps.start => last.end = steps.end,
                (None, _) => others.push(steps),
            }
        }
        let sum = terms.into_iter().reduce(|sum, term| sum + term)?;
        Some(others.into_iter().fold(sum, |sum, steps| sum + self.part(steps).as_maps(output)))
    }

    /// Its value, from maps of its own.
    fn as_maps(&self, output: &mut Output) -> Expr {
        let mut data = self.data;
        if !matches!(data.node(), Node::Load(..)) {
            let axes = [&self.rows[..], &[self.step]].concat();
            data = output.map(&axes, data).element(&axes);
        }
        let axes = [&self.rows[..], &self.columns].concat();
        output.map(&axes, Contraction::new(vec![self.step], [data, self.weight]).into()).element(&axes)
    }

    /// Its value as one product, if its data is a layer that has far fewer inputs than outputs.
    fn folded(&self, output: &mut Output) -> Option<Expr> {
        let (Contraction { depth, factors: [data, first], .. }, bias) = as_layer(self.data)?;
        let [step] = depth[..] else { return None };
        let is_same_in_all_rows = (first + bias).vars().iter().all(|var| var == step || var == self.step);
        let is_narrower = GAIN * step.extent().constant()? as f64 <= self.step.extent().estimate() as f64;
        if !is_same_in_all_rows || !is_narrower || data.uses(self.step) {
            return None;
        }
        let multiplied = |left: Expr| (left * self.weight).reduced(Binary::Add, vec![self.step]);
        let axes = [&[step], &self.columns[..]].concat();
        let weight = Some(Tensor::over(&axes, multiplied(first), Definition::Map, output.origin.clone()));
        let weight = output.push(weight.filter(|&weight| is_folded(weight))?).element(&axes);
        let product = Self { step, data, weight, ..self.clone() };
        let sum = product.in_parts(output).unwrap_or_else(|| product.as_maps(output));
        Some(sum + output.mapped(&self.columns, multiplied(bias)))
    }

    /// Its data as a copy that is, or may be, worth making after the product.
    fn copy(&self) -> Option<Copy> {
        inlined(self.data).and_then(|data| self.as_copy(data)).or_else(|| self.as_copy(self.data))
    }

    fn as_copy(&self, data: Expr) -> Option<Copy> {
        let has_step = |index: &[Dim]| index.iter().any(|at| at.uses(self.step));
        let loads = Vec::from_iter(data.loads().into_iter().filter(|(_, index)| has_step(index)));
        let (source, index) = loads.first()?.clone();
        let is_long = self.step.extent().estimate() >= LONG_LOOP * loads.len() as i64;
        if source.is_constant() || !is_long || loads.iter().any(|(other, _)| *other != source) {
            return None;
        }
        let is_fixed = |&axis: &usize| {
            let is_same = loads.iter().all(|(_, other)| other[axis] == index[axis]);
            is_same && index[axis].vars().iter().all(|var| var == self.step || !var.is_index())
        };
        let row_axes = Vec::from_iter((0..index.len()).filter(|axis| !is_fixed(axis)));
        let is_apart = row_axes.iter().all(|&axis| loads.iter().all(|(_, index)| !index[axis].uses(self.step)));
        if !is_apart || !is_linear(data, self.step) {
            return None;
        }
        let own = source.extent_of(&row_axes);
        let rows = Var::joint_extent(&self.rows);
        // A row that is looked up by the one index of the rows can be looked up before the product just as well.
        let is_plain = |load: Expr| matches!(load.node(), Node::Load(..)) && !self.rows.iter().any(|&it| load.uses(it));
        let is_gather = matches!(data.node(), Node::Lookup { body, .. } if is_plain(body)) && row_axes.len() == 1;
        let can_choose = is_gather && self.rows.iter().filter(|row| !row.extent().is(1)).count() == 1;
        // Counts that follow the same sizes keep about the same ratio. A wrong guess at others, as at a detector's
        // regions, costs one product of the source.
        let is_in_ratio = rows.exact_quotient(own).is_some() || rows.vars().iter().eq(own.vars().iter());
        let ratio = rows.estimate() as f64 / own.estimate() as f64;
        let is_multiple = if is_in_ratio { ratio >= GAIN } else { !can_choose && ratio >= GAIN * FAR_MORE };
        let is_shorter = if is_multiple { 1.into() } else { rows.at_least(own * GAIN as i64) };
        let pays = is_shorter.is(1) || (can_choose && !is_shorter.is(0));
        pays.then_some(Copy { data, source, index, row_axes, is_shorter })
    }

    /// Its value, as a copy of the product of the source's rows.
    fn before(&self, Copy { data, source, mut index, row_axes, is_shorter }: Copy, output: &mut Output) -> Expr {
        if let (Node::Lookup { var, position, fault, body }, false) = (data.node(), is_shorter.is(1)) {
            let row = *self.rows.iter().find(|row| !row.extent().is(1)).expect("there are rows");
            let own = Var::index("u", is_shorter.select(var.extent(), row.extent()));
            let first = Expr::guard(is_shorter, Expr::index(own), position.substitute(&[(row, own.into())]));
            let data = first.looked_up(var, fault.clone(), body);
            let product = Self { rows: vec![own], data, ..self.clone() }.as_maps(output);
            return Expr::guard(is_shorter, position, Expr::index(row)).looked_up(own, fault, product);
        }
        let rows = Vec::from_iter(row_axes.iter().map(|&axis| Var::index("u", source.dim(axis))));
        row_axes.iter().zip(&rows).for_each(|(&axis, &row)| index[axis] = row.into());
        let of_source = Self { rows: rows.clone(), data: source.stored_at(index), ..self.clone() };
        // An image is resized one axis at a time.
        let product = of_source.in_parts(output).unwrap_or_else(|| of_source.as_maps(output));
        let axes = [&rows[..], &self.columns].concat();
        let product = output.map(&axes, product).element(&axes);
        data.rewrite_loads(|_, index| {
            let place =
                Vec::from_iter(rows.iter().copied().zip(row_axes.iter().filter_map(|&it| index.get(it).copied())));
            index.iter().any(|at| at.uses(self.step)).then(|| product.substitute(&place))
        })
    }
}
