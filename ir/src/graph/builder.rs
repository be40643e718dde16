//! Building a graph, and asking what is already known about its values.

use super::{Check, Graph, Port, Step};
use crate::{
    Binary, DType, Definition, Dim, Expr, Node, Tensor, Var, budget,
    dim::{Facts, Message, SYMBOL_LIMIT},
    evaluate::Evaluator,
    scalar::{self, Bits},
    tensor::Origin,
};
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, rc::Rc};

/// Why a model cannot be built, in words for its author.
pub type Error = String;
pub type Result<T> = std::result::Result<T, Error>;

/// The most elements that are read one by one, as a shape's or an attribute's are.
const MOST_LISTED: i64 = 1 << 16;
/// The longest slice at a run-time position that can serve as such a list.
const MOST_SLICED: i64 = 32;
/// From this many on, they are computed in batches if they can be, which is far faster than simplifying each.
const FEWEST_IN_BATCHES: i64 = 64;

/// Equal constants up to this size become one tensor. Weights are larger, and are not read to compare them.
const MOST_COMPARED_BYTES: usize = 4096;

/// What identifies the result of a step that need not be repeated.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Map(Vec<Dim>, Expr),
    Bind(Expr, bool),
    Check(Dim),
    TruePositions(Tensor),
}

#[derive(Clone, Copy)]
enum Known {
    Tensor(Tensor),
    Symbol(Var),
    Checked,
}

#[derive(Default)]
pub(super) struct Region {
    pub steps: Vec<Step>,
    known: FxHashMap<Key, Known>,
    /// For an extent that only the run decides among several broadcast ones, which those are.
    pub joint_extents: FxHashMap<Dim, BTreeSet<Dim>>,
    /// Conditions that are false here.
    excluded: Vec<Dim>,
    /// Symbols that are known to equal an older one here.
    aliases: FxHashMap<Var, Var>,
}

pub struct GraphBuilder {
    pub(super) regions: Vec<Region>,
    /// Symbols that take several values in one run, so that no fact about them lasts.
    pub(super) changing: FxHashSet<Var>,
    origin: Origin,
    constants: FxHashMap<(DType, Vec<Dim>, Bytes), Tensor>,
    evaluator: Evaluator,
    symbols: usize,
    facts: Facts,
    /// How often [`GraphBuilder::require`] has failed, which tells sizes that cannot fit from other errors.
    pub contradictions: usize,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self {
            regions: vec![Region::default()],
            changing: FxHashSet::default(),
            origin: Rc::new([]),
            constants: FxHashMap::default(),
            evaluator: Evaluator::default(),
            symbols: 0,
            facts: Facts::none(),
            contradictions: 0,
        }
    }
}

impl GraphBuilder {
    /// Names the node that the following steps and run-time messages belong to.
    pub fn set_origin(&mut self, node: &str) {
        self.origin = Rc::new([node.into()]);
    }

    /// `text` as a run-time message that names the current node.
    pub fn message(&self, text: &str) -> String {
        self.origin.first().map_or_else(|| text.to_owned(), |node| format!("{node}: {text}"))
    }

    pub(super) fn tensor(&self, dtype: DType, shape: &[Dim], definition: Definition) -> Tensor {
        Tensor::new(dtype, shape, definition, self.origin.clone())
    }

    pub(super) fn region(&mut self) -> &mut Region {
        self.regions.last_mut().expect("the outermost region is never closed")
    }

    pub(super) fn push(&mut self, step: Step) {
        self.region().steps.push(step);
    }

    fn recall(&self, key: &Key) -> Option<Known> {
        self.regions.iter().find_map(|region| region.known.get(key).copied())
    }

    fn record(&mut self, key: Key, known: Known, step: Step) {
        self.push(step);
        self.region().known.insert(key, known);
    }

    /// What `build` gives, unless an earlier step already has.
    pub(super) fn once(&mut self, key: Key, build: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if let Some(Known::Tensor(tensor)) = self.recall(&key) {
            return tensor;
        }
        let tensor = build(self);
        self.region().known.insert(key, Known::Tensor(tensor));
        tensor
    }

    pub(super) fn fresh_name(&mut self) -> String {
        self.symbols += 1;
        format!("n{}", self.symbols)
    }

    pub fn input(&mut self, dtype: DType, shape: &[Dim]) -> Tensor {
        self.tensor(dtype, shape, Definition::Input)
    }

    /// A constant from its little-endian elements. One that is uniform, or integers that are affine
    /// in their index, become a formula, so a Gather by a folded Range is still a view.
    pub fn constant(&mut self, dtype: DType, shape: &[i64], data: Bytes) -> Tensor {
        let dims: Vec<Dim> = shape.iter().map(|&extent| extent.into()).collect();
        assert!(Dim::product(&dims).is((data.len() / dtype.bytes()) as i64), "the data fills the shape");
        if let Some(body) = formula(dtype, shape, &data, &Tensor::coordinates(&dims)) {
            return self.map(&dims, |_| body);
        }
        if data.len() > MOST_COMPARED_BYTES {
            return self.tensor(dtype, &dims, Definition::Data(data));
        }
        let fresh = || Tensor::new(dtype, &dims, Definition::Data(data.clone()), Rc::new([]));
        *self.constants.entry((dtype, dims.clone(), data.clone())).or_insert_with(fresh)
    }

    /// A constant from its elements.
    pub fn constant_of(&mut self, dtype: DType, shape: &[i64], elements: impl IntoIterator<Item = Bits>) -> Tensor {
        let bytes = elements.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes()));
        self.constant(dtype, shape, bytes.collect())
    }

    /// The tensor whose element at each index is `element(index)`.
    pub fn map(&mut self, shape: &[Dim], element: impl FnOnce(&[Dim]) -> Expr) -> Tensor {
        let mut body = element(&Tensor::coordinates(shape));
        if shape.iter().any(|extent| extent.is(0)) {
            body = Expr::int(body.dtype(), 0);
        }
        self.once(Key::Map(shape.to_vec(), body.with_standard_indices()), |this| {
            let tensor = this.tensor(body.dtype(), shape, Definition::Map(body));
            this.push(Step::Map(tensor));
            tensor
        })
    }

    pub fn scalar(&mut self, value: Expr) -> Tensor {
        self.map(&[], |_| value)
    }

    /// An `i64` vector of these values.
    pub fn vector(&mut self, values: &[Dim]) -> Tensor {
        self.map(&[values.len().into()], |at| {
            // A sum of differences has one term per entry, where nested selects would multiply out.
            let change = |(position, pair): (usize, &[Dim])| at[0].at_least(position + 1) * (pair[1] - pair[0]);
            let first = values.first().copied().unwrap_or(0.into());
            Expr::index(values.windows(2).enumerate().map(change).fold(first, |sum, change| sum + change))
        })
    }

    /// A stored, row-major copy that belongs to the caller alone: an output, or a routine's memory.
    pub fn buffer(&mut self, source: Tensor) -> Tensor {
        let shape = source.shape();
        let buffer = self.tensor(source.dtype(), &shape, Definition::Buffer(source.at(&Tensor::coordinates(&shape))));
        self.push(Step::Map(buffer));
        buffer
    }

    /// Demands a condition on symbols. What is not proved now is checked at run time, and, outside
    /// control flow, is a fact for the whole graph. `rule` completes a message that starts with the node's name.
    pub fn require(&mut self, holds: Dim, rule: impl FnOnce() -> String) -> Result<()> {
        if budget::is_exhausted() {
            return Err("its sizes and indices take too long to simplify".into());
        }
        if holds.is(0) {
            self.contradictions += 1;
            return Err(rule());
        }
        if !holds.is(1) && !self.is_checked(holds) {
            self.check(Check { holds, message: Message::of(|| self.message(&rule())) });
        }
        Ok(())
    }

    /// Whether an earlier step has checked exactly this condition.
    pub fn is_checked(&self, holds: Dim) -> bool {
        self.recall(&Key::Check(holds)).is_some()
    }

    fn check(&mut self, check: Check) {
        let holds = check.holds;
        self.record(Key::Check(holds), Known::Checked, Step::Check(check));
        if self.regions.len() == 1 && !holds.vars().iter().any(|var| self.changing.contains(&var)) {
            self.facts.assume(holds);
        }
    }

    /// Adds a step of a branch that was built in this region and closed again.
    pub fn adopt(&mut self, step: &Step) {
        match step {
            Step::Check(check) if check.holds.is(1) || self.is_checked(check.holds) => {}
            Step::Check(check) => self.check(check.clone()),
            _ => self.push(step.clone()),
        }
    }

    /// The steps that the current region has so far.
    pub fn steps(&self) -> &[Step] {
        &self.regions.last().expect("a region is open").steps
    }

    /// Notes that a condition is false in the rest of the current region. The caller has made sure of that.
    pub fn exclude(&mut self, condition: Dim) {
        self.region().excluded.push(condition);
    }

    /// Whether `condition` may hold here, as far as [`GraphBuilder::exclude`] has been told.
    pub fn is_possible(&self, condition: Dim) -> bool {
        let mut excluded = self.regions.iter().flat_map(|region| &region.excluded);
        !condition.is(0) && !excluded.any(|excluded| condition.and(excluded.not()).is(0))
    }

    /// Demands that two symbols are equal, and lets the older stand for both in the rest of the current region.
    pub fn unify(&mut self, a: Var, b: Var, rule: impl FnOnce() -> String) -> Result<()> {
        let a = self.alias_of(a);
        let b = self.alias_of(b);
        if a != b {
            self.require(Dim::from(a).equals(b), rule)?;
            self.region().aliases.insert(a.max(b), a.min(b));
        }
        Ok(())
    }

    /// The symbol that stands for `var` here.
    pub fn alias_of(&self, var: Var) -> Var {
        let older = self.regions.iter().find_map(|region| region.aliases.get(&var));
        older.map_or(var, |&older| self.alias_of(older))
    }

    /// `x`, with its shape and its index arithmetic written in the symbols that [`GraphBuilder::unify`] has kept.
    pub fn with_aliases(&mut self, x: Tensor) -> Tensor {
        if self.regions.iter().all(|region| region.aliases.is_empty()) {
            return x;
        }
        let shape = x.shape();
        let element = x.at(&Tensor::coordinates(&shape));
        let used: BTreeSet<Var> =
            shape.iter().flat_map(|extent| extent.vars().iter()).chain(element.vars().iter()).collect();
        let renamed = used.into_iter().filter(|&var| self.alias_of(var) != var);
        let bindings: Vec<(Var, Dim)> = renamed.map(|var| (var, self.alias_of(var).into())).collect();
        if bindings.is_empty() {
            return x;
        }
        let shape: Vec<Dim> = shape.iter().map(|extent| extent.substitute(&bindings)).collect();
        self.map(&shape, |at| x.at(at).substitute(&bindings))
    }

    /// Demands that two sizes agree, and returns the simpler.
    pub fn require_equal(&mut self, a: Dim, b: Dim, rule: impl FnOnce() -> String) -> Result<Dim> {
        self.require(a.equals(b), rule)?;
        Ok(if b.atoms().len() < a.atoms().len() { b } else { a })
    }

    /// A formula without indices, with every small tensor in it looked through and constants evaluated.
    pub fn simplified(&mut self, value: Expr) -> Expr {
        self.evaluator.simplified(value)
    }

    /// An integer formula without indices, as an integer expression. If it depends on data it gets
    /// a symbol, whose value is clamped to ±[`SYMBOL_LIMIT`].
    pub fn integer(&mut self, value: Expr) -> Dim {
        let value = self.simplified(value);
        // `i` and `i + 1` share a symbol, so that the distance between them is known.
        match without_offset(value) {
            Some((base, offset)) => self.bind(base, false) + offset,
            None => self.bind(value, false),
        }
    }

    /// Like [`GraphBuilder::integer`], for a value that cannot be negative, such as a count.
    pub fn size(&mut self, value: Expr) -> Dim {
        self.bind(value, true)
    }

    /// A symbol for a size whose formula has grown too long. Proofs cannot see through it.
    pub fn abbreviated(&mut self, size: Dim) -> Dim {
        let stored = self.scalar(Expr::index(size));
        let stored = self.buffer(stored);
        self.size(stored.at(&[]))
    }

    fn bind(&mut self, value: Expr, is_size: bool) -> Dim {
        let value = self.simplified(value).cast(DType::I64);
        if let Some(dim) = value.as_dim().filter(|dim| !dim.is_huge() && dim.constant().is_none()) {
            return if is_size { dim.larger(0) } else { dim };
        }
        let value = value.clamp(if is_size { 0 } else { -SYMBOL_LIMIT }, SYMBOL_LIMIT);
        if let Some(dim) = value.as_dim() {
            return dim;
        }
        let key = Key::Bind(value, is_size);
        if let Some(Known::Symbol(var)) = self.recall(&key) {
            return var.into();
        }
        let name = self.fresh_name();
        let var = if is_size { Var::size(&name) } else { Var::integer(&name) };
        let scalar = self.scalar(value);
        let scalar = self.buffer(scalar);
        self.record(key, Known::Symbol(var), Step::Bind(var, scalar));
        var.into()
    }

    /// The elements of a small tensor in row-major order, each simplified.
    pub fn elements(&mut self, tensor: Tensor) -> Result<Vec<Expr>> {
        let count = tensor.count().constant().filter(|&count| count <= MOST_LISTED);
        let count = count.ok_or_else(|| format!("a {tensor} must have a small, fixed number of elements here"))?;
        if count >= FEWEST_IN_BATCHES
            && let Some(data) = self.evaluator.if_cheap(tensor)
        {
            let element = |position| Expr::constant(tensor.dtype(), scalar::read(tensor.dtype(), &data, position));
            return Ok((0..count as usize).map(element).collect());
        }
        let element = |position: i64| tensor.at(&Dim::from(position).unflatten(&tensor.shape()));
        Ok((0..count).map(|position| self.simplified(element(position))).collect())
    }

    /// The elements of a small integer tensor, such as a shape, by [`GraphBuilder::integer`]. A short slice that
    /// the end of its source might have cut shorter must be whole.
    pub fn integers(&mut self, mut tensor: Tensor) -> Result<Vec<Dim>> {
        if let [length] = tensor.shape()[..]
            && length.constant().is_none()
            && let Ok(whole @ 1..=MOST_SLICED) = i64::try_from(length.range().high)
        {
            self.require(length.equals(whole), || format!("a {tensor} must have {whole} elements here"))?;
            tensor = self.slice(tensor, 0, 0.into(), 1.into(), whole.into());
        }
        Ok(self.elements(tensor)?.into_iter().map(|element| self.integer(element)).collect())
    }

    /// The elements of a small tensor, if they are known at compile time.
    pub fn constant_elements(&mut self, tensor: Tensor) -> Option<Vec<Bits>> {
        self.elements(tensor).ok()?.into_iter().map(Expr::as_constant).collect()
    }

    pub fn finish(mut self, inputs: Vec<Port>, mut outputs: Vec<Port>) -> Graph {
        self.origin = Rc::new([]);
        for output in &mut outputs {
            output.storage = self.buffer(output.storage);
        }
        Graph { inputs, outputs, steps: self.regions.swap_remove(0).steps }
    }
}

/// `(base, offset)` if `value` is an `i64` that depends on data, plus a small constant.
fn without_offset(value: Expr) -> Option<(Expr, i64)> {
    const MOST_OFFSET: u64 = 1 << 16;
    let formula = match value.node() {
        Node::Load(tensor, index) if matches!(tensor.definition(), Definition::Map(_)) => tensor.inlined_at(&index),
        _ => value,
    };
    let Node::Binary(op, left, right) = formula.node() else { return None };
    let (base, offset) = match (op, left.as_constant(), right.as_constant()) {
        (Binary::Add, _, Some(offset)) => (left, offset as i64),
        (Binary::Add, Some(offset), _) => (right, offset as i64),
        (Binary::Sub, _, Some(offset)) => (left, (offset as i64).wrapping_neg()),
        _ => return None,
    };
    let is_plain = base.dtype() == DType::I64 && matches!(base.node(), Node::Load(..));
    (is_plain && offset.unsigned_abs() <= MOST_OFFSET).then_some((base, offset))
}

/// The formula in `index` that gives `data`, if it is uniform, or `i32` or `i64` and affine.
fn formula(dtype: DType, shape: &[i64], data: &[u8], index: &[Dim]) -> Option<Expr> {
    let count = data.len() / dtype.bytes();
    let element = |position: usize| scalar::read(dtype, data, position);
    if count == 0 || (1..count).all(|position| element(position) == element(0)) {
        return Some(Expr::constant(dtype, if count == 0 { 0 } else { element(0) }));
    }
    if !matches!(dtype, DType::I32 | DType::I64) {
        return None;
    }
    let small = |position: usize| Some(element(position) as i64).filter(|value| value.unsigned_abs() < 1 << 28);
    // (elements per step, extent, change per step) of each axis.
    let mut axes = vec![(0, 0, 0); shape.len()];
    let mut span = 1;
    for (axis, &extent) in axes.iter_mut().zip(shape).rev() {
        *axis = (span, extent as usize, if extent > 1 { small(span)? - small(0)? } else { 0 });
        span *= extent as usize;
    }
    let predicted = |position: usize| {
        axes.iter().map(|&(span, extent, step)| (position / span % extent) as i64 * step).sum::<i64>()
    };
    let first = small(0)?;
    let is_affine = (0..count).all(|position| small(position) == Some(first + predicted(position)));
    let affine = index.iter().zip(&axes).fold(Dim::from(first), |sum, (&at, &(.., step))| sum + at * step);
    is_affine.then(|| Expr::from_dim(dtype, affine))
}
