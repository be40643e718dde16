//! Building a graph, and asking what is already known about its values.

use super::{Check, Graph, Port, Step};
use crate::{
    DType, Definition, Dim, Expr, Tensor, Var,
    dim::SYMBOL_LIMIT,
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
/// From this many on, they are computed in blocks if they can be, which is far faster than simplifying each.
const FEWEST_IN_BLOCKS: i64 = 64;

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
}

pub struct Builder {
    pub(super) regions: Vec<Region>,
    /// Symbols that take several values in one run, so that no fact about them lasts.
    pub(super) changing: FxHashSet<Var>,
    origin: Origin,
    constants: FxHashMap<(DType, Vec<Dim>, Bytes), Tensor>,
    evaluator: Evaluator,
    symbols: usize,
    /// How often [`Builder::require`] has failed, which tells sizes that cannot fit from other errors.
    pub contradictions: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            regions: vec![Region::default()],
            changing: FxHashSet::default(),
            origin: Rc::new([]),
            constants: FxHashMap::default(),
            evaluator: Evaluator::default(),
            symbols: 0,
            contradictions: 0,
        }
    }
}

impl Builder {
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

    pub(super) fn push(&mut self, step: Step) {
        self.regions.last_mut().expect("the outermost region is never closed").steps.push(step);
    }

    fn recall(&self, key: &Key) -> Option<Known> {
        self.regions.iter().find_map(|region| region.known.get(key).copied())
    }

    fn record(&mut self, key: Key, known: Known, step: Step) {
        self.push(step);
        self.regions.last_mut().expect("a step was just pushed").known.insert(key, known);
    }

    /// What `build` gives, unless an earlier step already has.
    pub(super) fn once(&mut self, key: Key, build: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if let Some(Known::Tensor(tensor)) = self.recall(&key) {
            return tensor;
        }
        let tensor = build(self);
        self.regions.last_mut().expect("a region is open").known.insert(key, Known::Tensor(tensor));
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
        assert_eq!(
            Some((data.len() / dtype.bytes()) as i64),
            Dim::product(&dims).constant(),
            "the data fills the shape"
        );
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
        let key = Key::Map(shape.to_vec(), body);
        if let Some(Known::Tensor(tensor)) = self.recall(&key) {
            return tensor;
        }
        let tensor = self.tensor(body.dtype(), shape, Definition::Map(body));
        self.record(key, Known::Tensor(tensor), Step::Map(tensor));
        tensor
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
    pub fn pin(&mut self, source: Tensor) -> Tensor {
        let shape = source.shape();
        let pinned = self.tensor(source.dtype(), &shape, Definition::Pinned(source.at(&Tensor::coordinates(&shape))));
        self.push(Step::Map(pinned));
        pinned
    }

    /// Demands a condition on symbols. What is not proved now is checked at run time, and, outside
    /// control flow, is a fact for the whole graph. `rule` completes a message that starts with the node's name.
    pub fn require(&mut self, holds: Dim, rule: impl FnOnce() -> String) -> Result<()> {
        if holds.is(0) {
            self.contradictions += 1;
            return Err(rule());
        }
        if !holds.is(1) && self.recall(&Key::Check(holds)).is_none() {
            let message = self.message(&rule()).into();
            self.record(Key::Check(holds), Known::Checked, Step::Check(Check { holds, message }));
            if self.regions.len() == 1 && !holds.vars().iter().any(|var| self.changing.contains(&var)) {
                holds.assume();
            }
        }
        Ok(())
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
        self.bind(value, false)
    }

    /// Like [`Builder::integer`], for a value that cannot be negative, such as a count.
    pub fn size(&mut self, value: Expr) -> Dim {
        self.bind(value, true)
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
        let scalar = self.pin(scalar);
        self.record(key, Known::Symbol(var), Step::Bind(var, scalar));
        var.into()
    }

    /// The elements of a small tensor in row-major order, each simplified.
    pub fn elements(&mut self, tensor: Tensor) -> Result<Vec<Expr>> {
        let count = tensor.count().constant().filter(|&count| count <= MOST_LISTED);
        let count = count.ok_or_else(|| format!("a {tensor} must have a small, fixed number of elements here"))?;
        if count >= FEWEST_IN_BLOCKS
            && let Some(data) = self.evaluator.if_cheap(tensor)
        {
            let element = |position| Expr::constant(tensor.dtype(), scalar::read(tensor.dtype(), &data, position));
            return Ok((0..count as usize).map(element).collect());
        }
        Ok((0..count)
            .map(|position| self.simplified(tensor.at(&Dim::from(position).unflatten(&tensor.shape()))))
            .collect())
    }

    /// The elements of a small integer tensor, such as a shape, by [`Builder::integer`].
    pub fn integers(&mut self, tensor: Tensor) -> Result<Vec<Dim>> {
        Ok(self.elements(tensor)?.into_iter().map(|element| self.integer(element)).collect())
    }

    /// The elements of a small tensor, if they are known at compile time.
    pub fn constant_elements(&mut self, tensor: Tensor) -> Option<Vec<Bits>> {
        self.elements(tensor).ok()?.into_iter().map(Expr::as_constant).collect()
    }

    pub fn finish(mut self, inputs: Vec<Port>, mut outputs: Vec<Port>) -> Graph {
        self.origin = Rc::new([]);
        for output in &mut outputs {
            output.storage = self.pin(output.storage);
        }
        Graph { inputs, outputs, steps: self.regions.swap_remove(0).steps }
    }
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
