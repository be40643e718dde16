//! Gathers. An index that is arithmetic on positions makes a view; one that is data is checked.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Result, replaced},
    message,
};

pub const OPERATORS: &[Operator] =
    &[op("Gather", gather), op("GatherElements", gather_elements), op("GatherND", gather_nd)];

pub fn index_input(n: &OnnxNode, position: usize) -> Result<Tensor> {
    let indices = n.input(position)?;
    if indices.dtype().is_signed_integer() {
        Ok(indices)
    } else {
        Err(format!("{} must hold signed integers", n.describe(position)))
    }
}

/// A position in `-size..size`, counted from the front. Any other stays out of range.
pub fn from_front(position: Expr, size: Dim) -> Expr {
    let position = position.cast(DType::I64);
    position.less(0).select(position + size, position)
}

/// Reads positions from an index tensor.
struct Positions {
    fault: String,
    /// Conditions on sizes that keep the positions that are plain arithmetic in range.
    conditions: Vec<Dim>,
}

impl Positions {
    fn new(n: &OnnxNode) -> Self {
        Self { fault: format!("an index is out of range for {}", n.describe(0)), conditions: Vec::new() }
    }

    /// The bounds of an affine index are reached, so checking them is checking every element.
    fn affine(&mut self, position: Expr, size: Dim) -> Option<Dim> {
        let position = from_front(position, size).as_dim()?;
        if !position.within(size).is(1) {
            let indices: Vec<_> = position.vars().iter().filter(|var| var.is_index()).collect();
            let is_monotonic = |&var| {
                position.stride(var).is_some_and(|stride| {
                    !stride.has_index() && (stride.is_non_negative() || (-stride).is_non_negative())
                })
            };
            let least = position.bound(false).filter(|_| indices.iter().all(is_monotonic))?;
            let most = position.bound(true)?;
            let is_used = Dim::all(indices.iter().map(|var| var.extent().at_least(1)));
            self.conditions.push(least.at_least(0).and(most.below(size)).or(is_used.not()));
        }
        Some(position)
    }

    /// `element` of the index that these `(position, size)` pairs give.
    fn at(&mut self, n: &str, positions: &[(Expr, Dim)], index: Vec<Dim>, element: &dyn Fn(&[Dim]) -> Expr) -> Expr {
        let Some((&(position, size), rest)) = positions.split_first() else { return element(&index) };
        let fault = format!("{n}{}", self.fault);
        match self.affine(position, size) {
            Some(at) => self.at(n, rest, [index, vec![at]].concat(), element),
            None => from_front(position, size)
                .lookup(size, &fault, |at| self.at(n, rest, [index, vec![at]].concat(), element)),
        }
    }
}

/// A map whose elements are read at `positions(index)`, which gives `(position, size)` pairs.
fn gathered(
    n: &mut OnnxNode,
    shape: &[Dim],
    positions: impl Fn(&[Dim]) -> Vec<(Expr, Dim)>,
    element: impl Fn(&[Dim], &[Dim]) -> Expr,
) -> Result<Outputs> {
    let mut reader = Positions::new(n);
    let prefix = n.message("");
    let y = n.map(shape, |at| reader.at(&prefix, &positions(at), Vec::new(), &|found| element(at, found)));
    if !y.count().is(0) {
        reader.conditions.iter().try_for_each(|&holds| n.require(holds, || reader.fault.clone()))?;
    }
    Ok(y.into())
}

fn gather(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let axis = n.axis(0, x.rank())?;
    let end = axis + indices.rank();
    let shape = [&x.shape()[..axis], &indices.shape(), &x.shape()[axis + 1..]].concat();
    gathered(
        n,
        &shape,
        |at| vec![(indices.at(&at[axis..end]), x.dim(axis))],
        |at, found| x.at(&[&at[..axis], found, &at[end..]].concat()),
    )
}

/// Demands that `indices` has the rank of `x` and, apart from `axis`, fits in it.
pub fn require_within(n: &mut OnnxNode, indices: Tensor, x: Tensor, axis: usize) -> Result<()> {
    let rule = message!("{} does not fit in {}", n.describe(1), n.describe(0));
    if indices.rank() != x.rank() {
        return Err(rule.to_string());
    }
    n.require(
        Dim::all((0..x.rank()).filter(|&other| other != axis).map(|other| x.dim(other).at_least(indices.dim(other)))),
        || rule.to_string(),
    )
}

fn gather_elements(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let axis = n.axis(0, x.rank())?;
    require_within(n, indices, x, axis)?;
    gathered(
        n,
        &indices.shape(),
        |at| vec![(indices.at(at), x.dim(axis))],
        |at, found| x.at(&replaced(at, axis, found[0])),
    )
}

/// The number of coordinates in each index of a GatherND or ScatterND.
pub fn index_depth(indices: Tensor, most: usize) -> Result<usize> {
    let depth = indices.shape().last().and_then(|depth| depth.constant()).map(|depth| depth as usize);
    depth
        .filter(|&depth| depth <= most)
        .ok_or_else(|| format!("the last axis of the indices must have a fixed size of at most {most}"))
}

fn gather_nd(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let indices = index_input(n, 1)?;
    let batch = usize::try_from(n.int("batch_dims", 0)?)
        .ok()
        .filter(|&batch| batch < x.rank().min(indices.rank()))
        .ok_or("batch_dims is out of range")?;
    let depth = index_depth(indices, x.rank() - batch)?;
    let outer = indices.rank() - 1;
    for axis in 0..batch {
        n.require_equal(x.dim(axis), indices.dim(axis), || {
            format!("the data and the indices must agree on batch axis {axis}")
        })?;
    }
    let shape = [&indices.shape()[..outer], &x.shape()[batch + depth..]].concat();
    let positions = |at: &[Dim]| {
        (0..depth).map(|k| (indices.at(&[&at[..outer], &[k.into()]].concat()), x.dim(batch + k))).collect()
    };
    gathered(n, &shape, positions, |at, found| x.at(&[&at[..batch], found, &at[outer..]].concat()))
}
