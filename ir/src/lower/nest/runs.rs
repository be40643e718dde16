//! Cuts a loop into *runs*, within which its conditions are fixed and its indices are affine.
//!
//! ```text
//! for i < n:                             start = 0
//!   y[i] = x[i + s − n × [i + s >= n]]   do: wraps = [start + s >= n]; length = …
//!                                   →        for j < length: y[start + j] = x[start + j + s − n × wraps]
//! ```
//!
//! The cuts are computed at run time, so one rule serves borders, wrap points, concatenations and
//! the rows of a reshape, at any size.

use crate::{Dim, Expr, Node, Var, dim::Atom};
use rustc_hash::FxHashMap;

/// A run that starts at `start`, in which the loop's index is `start + step`.
pub struct Run {
    pub start: Var,
    pub step: Var,
    /// The run is no longer than any of these.
    pub limits: Vec<Dim>,
    var: Var,
    /// A cut that would come more often than this is not made.
    shortest: i64,
    done: FxHashMap<Atom, Dim>,
}

impl Run {
    pub fn new(var: Var, shortest: usize) -> Self {
        let [start, step] = ["start", "step"].map(|name| Var::index(name, var.extent()));
        Self { start, step, limits: Vec::new(), var, shortest: shortest as i64, done: FxHashMap::default() }
    }

    /// `formula` within the run. Only loads and guards cause cuts; lanes can compute anything else.
    pub fn within(&mut self, formula: Expr) -> Expr {
        let var = self.var;
        let mut done = FxHashMap::default();
        for expr in formula.nodes() {
            let cuts = matches!(expr.node(), Node::Load(..) | Node::Guard(..));
            let plain = [(var, Dim::from(self.start) + self.step)];
            let change = |dim: Dim| if cuts { self.dim(dim, formula) } else { dim.substitute(&plain) };
            let result = if expr.uses(var) { expr.rebuilt(|operand| done[&operand], change) } else { expr };
            done.insert(expr, result);
        }
        done[&formula]
    }

    /// The start and length of each run, if those are known now and there are at most so many.
    pub fn known_bounds(&self, most: usize) -> Option<Vec<(i64, i64)>> {
        let extent = self.var.extent().constant()?;
        let mut runs = Vec::new();
        let mut start = 0;
        while start < extent && runs.len() < most {
            let mut limits = self.limits.iter().map(|limit| limit.substitute(&[(self.start, start.into())]).constant());
            let length = limits.try_fold(extent - start, |length, limit| Some(length.min(limit?)))?;
            runs.push((start, length));
            start += length;
        }
        (start == extent).then_some(runs)
    }

    fn dim(&mut self, dim: Dim, formula: Expr) -> Dim {
        if !dim.uses(self.var) {
            return dim;
        }
        dim.map_factors(|atom| match self.done.get(&atom) {
            Some(&known) => known,
            None if !atom.uses(self.var) => atom.into(),
            None => {
                let result = self.atom(atom, formula);
                self.done.insert(atom, result);
                result
            }
        })
    }

    fn atom(&mut self, atom: Atom, formula: Expr) -> Dim {
        let operands: Vec<Dim> = atom.operands().into_iter().map(|operand| self.dim(operand, formula)).collect();
        let cut = match (atom, &operands[..]) {
            (Atom::Var(_), _) => Some(Dim::from(self.start) + self.step),
            (Atom::NonNegative(_), &[operand]) => self.sign(operand, formula),
            (Atom::Min(..), &[a, b]) => self.sign(b - a, formula).map(|holds| holds.select(a, b)),
            (Atom::Max(..), &[a, b]) => self.sign(a - b, formula).map(|holds| holds.select(a, b)),
            (Atom::Div(..), &[number, divisor]) => self.quotient(number, divisor, formula),
            (Atom::Mod(..), &[number, divisor]) => {
                self.quotient(number, divisor, formula).map(|whole| number - whole * divisor)
            }
            _ => None,
        };
        let mut operands = operands.into_iter();
        cut.unwrap_or_else(|| atom.rebuilt(|_| operands.next().expect("one for each operand")))
    }

    /// `(value at the start, change per step)`, if both are known before the run.
    fn affine(&self, dim: Dim, formula: Expr) -> Option<(Dim, Dim)> {
        let stride = dim.stride(self.step)?;
        let first = dim - stride * self.step;
        let is_known = |part: Dim| part.vars().iter().all(|var| var == self.start || formula.uses(var));
        (is_known(first) && is_known(stride)).then_some((first, stride))
    }

    /// `[operand >= 0]`, which the run ends before it changes.
    fn sign(&mut self, operand: Dim, formula: Expr) -> Option<Dim> {
        let (first, stride) = self.affine(operand, formula)?;
        let holds = first.at_least(0);
        let never = self.var.extent();
        match stride.constant() {
            Some(0) => {}
            Some(1..) => self.limits.push(holds.select(never, (-first).div_ceil(stride))),
            Some(_) => self.limits.push(holds.select(first / -stride + 1, never)),
            // An earlier cut decides the direction, as in a reflection.
            None => {
                let until_negative = first / (-stride).larger(1) + 1;
                let until_positive = (-first).div_ceil(stride.larger(1));
                self.limits.push(holds.and(stride.below(0)).select(until_negative, never));
                self.limits.push(holds.not().and(stride.at_least(1)).select(until_positive, never));
            }
        }
        Some(holds)
    }

    /// `number / divisor`, likewise.
    fn quotient(&mut self, number: Dim, divisor: Dim, formula: Expr) -> Option<Dim> {
        let (first, stride) = self.affine(number, formula)?;
        let stride = stride.constant()?;
        if divisor.has_index() || divisor.estimate() < self.shortest * stride.abs() {
            return None;
        }
        match stride {
            0 => {}
            1.. => self.limits.push((divisor.larger(1) - first % divisor).div_ceil(stride)),
            _ => self.limits.push(first % divisor / -stride + 1),
        }
        Some(first / divisor)
    }
}
