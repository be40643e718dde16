//! Views, broadcasting, gathers and reductions: the vocabulary that operators are written in.

use super::{GraphBuilder, Result};
use crate::{Binary, DType, Dim, Expr, Tensor, expr::list};
use std::collections::BTreeSet;

const MOST_JOINT_EXTENTS: usize = 16;

/// Whether `part` is what a table of fixed size has left for `whole` elements, as a slice of position embeddings is.
///
/// The two broadcast to `whole`, but for a `whole` of 1 beside a table that has run out. ONNX makes that empty. It fails
/// the call instead, since every later size would otherwise be a formula that no proof sees through.
fn is_clipped(part: Dim, whole: Dim) -> bool {
    let is_bounded = |extent: Dim| extent.range().high <= i128::from(i32::MAX);
    is_bounded(part) && !is_bounded(whole) && part.constant().is_none() && part.never_exceeds(whole)
}

impl GraphBuilder {
    /// The shape that all of `shapes` broadcast to, as in numpy.
    pub fn broadcast_shape(&mut self, shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let mut result = vec![Dim::from(1); rank];
        let rule = || {
            format!("the shapes {} do not broadcast", list(shapes.iter().map(|shape| format!("[{}]", list(*shape)))))
        };
        for shape in shapes {
            for (joint, &b) in result[rank - shape.len()..].iter_mut().zip(*shape) {
                let a = *joint;
                let a_is_one = a.equals(1);
                let b_is_one = b.equals(1);
                let in_a = self.broadcast_from(a);
                let in_b = self.broadcast_from(b);
                *joint = if a.equals(b).is(1) || b_is_one.is(1) || in_a.is_superset(&in_b) {
                    a
                } else if a_is_one.is(1) || in_b.is_superset(&in_a) {
                    b
                } else if a_is_one.is(0) && b_is_one.is(0) {
                    self.require_equal(a, b, rule)?
                } else if let Some((whole, part)) =
                    [(a, b), (b, a)].into_iter().find(|&(whole, part)| is_clipped(part, whole))
                {
                    self.require(part.equals(whole).or(part.equals(1)), rule)?;
                    whole
                } else {
                    self.require(a.equals(b).or(a_is_one).or(b_is_one), rule)?;
                    match (a_is_one.is(0), b_is_one.is(0)) {
                        (true, _) => a,
                        (_, true) => b,
                        _ => self.joint_extent(&in_a | &in_b),
                    }
                };
            }
        }
        Ok(result)
    }

    /// The extents that were broadcast against each other to give this one.
    fn broadcast_from(&self, extent: Dim) -> BTreeSet<Dim> {
        let known = self.regions.iter().find_map(|region| region.joint_extents.get(&extent));
        known.cloned().unwrap_or_else(|| [extent].into())
    }

    /// The largest, unless one is empty. Written in the original extents, so that it does not grow
    /// when a chain of operators broadcasts them again and again.
    fn joint_extent(&mut self, extents: BTreeSet<Dim>) -> Dim {
        let largest = extents.iter().fold(Dim::from(0), |largest, &extent| largest.larger(extent));
        let joint = largest * extents.iter().fold(Dim::from(1), |least, &extent| least.smaller(extent));
        // The formula grows with each unrelated size, so now and then a symbol takes its place.
        if extents.len() > MOST_JOINT_EXTENTS {
            return self.abbreviated(joint);
        }
        if !extents.contains(&joint) {
            self.region().joint_extents.insert(joint, extents);
        }
        joint
    }

    /// Applies `formula` to the elements of `operands`, broadcast against each other.
    pub fn elementwise<const N: usize>(
        &mut self,
        operands: [Tensor; N],
        formula: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Tensor> {
        let shapes = operands.map(Tensor::shape);
        let shape = self.broadcast_shape(&shapes.each_ref().map(|shape| &shape[..]))?;
        Ok(self.map(&shape, |at| formula(operands.map(|operand| operand.broadcast_at(at)))))
    }

    /// Applies `formula` to each element.
    pub fn apply(&mut self, x: Tensor, formula: impl FnOnce(Expr) -> Expr) -> Tensor {
        self.map(&x.shape(), |at| formula(x.at(at)))
    }

    pub fn cast(&mut self, x: Tensor, to: DType) -> Tensor {
        if x.dtype() == to { x } else { self.apply(x, |value| value.cast(to)) }
    }

    /// The same elements in the same order. The caller has made sure that the counts agree.
    pub fn reshape(&mut self, x: Tensor, shape: &[Dim]) -> Tensor {
        let source = x.shape();
        self.map(shape, |at| {
            // Each group of axes whose sizes multiply to the same product is reshaped by itself.
            let mut index = Vec::new();
            let mut from = 0;
            let mut to = 0;
            while from < source.len() {
                let ends = (from + 1..=source.len()).flat_map(|i| (to..=shape.len()).map(move |j| (i, j)));
                let agree = |&(i, j): &(usize, usize)| {
                    i < source.len() && Dim::product(&source[from..i]) == Dim::product(&shape[to..j])
                };
                let (i, j) = ends.into_iter().find(agree).unwrap_or((source.len(), shape.len()));
                index.extend(Dim::flatten(&at[to..j], &shape[to..j]).unflatten(&source[from..i]));
                (from, to) = (i, j);
            }
            x.at(&index)
        })
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Tensor, order: &[usize]) -> Tensor {
        let shape: Vec<Dim> = order.iter().map(|&axis| x.dim(axis)).collect();
        self.map(&shape, |at| {
            let mut index = at.to_vec();
            order.iter().zip(at).for_each(|(&axis, &position)| index[axis] = position);
            x.at(&index)
        })
    }

    /// `count` elements along `axis`, from `start` in steps of `step`. All must lie inside `x`.
    pub fn slice(&mut self, x: Tensor, axis: usize, start: Dim, step: Dim, count: Dim) -> Tensor {
        self.map(&replaced(&x.shape(), axis, count), |at| x.at(&replaced(at, axis, start + at[axis] * step)))
    }

    /// Surrounds `x` with `fill`, by `(before, after)` elements on each axis. A negative pad crops.
    pub fn pad(&mut self, x: Tensor, pads: &[(Dim, Dim)], fill: Expr) -> Tensor {
        let source = x.shape();
        let shape: Vec<Dim> =
            source.iter().zip(pads).map(|(&extent, &(before, after))| before + extent + after).collect();
        self.map(&shape, |at| {
            let index: Vec<Dim> = at.iter().zip(pads).map(|(&at, &(before, _))| at - before).collect();
            let inside = Dim::all(index.iter().zip(source.iter()).map(|(at, &extent)| at.within(extent)));
            Expr::guard(inside, x.at(&index), fill)
        })
    }

    /// Joins at least one tensor of the same type and rank along `axis`.
    pub fn concat(&mut self, pieces: &[Tensor], axis: usize) -> Result<Tensor> {
        /// Passes look at a formula once for each tensor that it reads, so a longer list is joined in groups.
        const MOST_PIECES: usize = 64;
        if pieces.len() > MOST_PIECES {
            let groups =
                pieces.chunks(MOST_PIECES).map(|group| self.concat(group, axis)).collect::<Result<Vec<_>>>()?;
            return self.concat(&groups, axis);
        }
        let mut shape = pieces[0].shape().to_vec();
        for piece in &pieces[1..] {
            for other in (0..shape.len()).filter(|&other| other != axis) {
                let rule = || format!("{} and {piece} may differ only along axis {axis}", pieces[0]);
                shape[other] = self.require_equal(shape[other], piece.dim(other), rule)?;
            }
            shape[axis] = shape[axis] + piece.dim(axis);
        }
        /// Halving keeps the nest of guards shallow however many pieces there are.
        fn element(pieces: &[Tensor], axis: usize, at: &[Dim], position: Dim) -> Expr {
            if let [only] = pieces {
                return only.at(&replaced(at, axis, position));
            }
            let (first, second) = pieces.split_at(pieces.len() / 2);
            let middle: Dim = first.iter().map(|piece| piece.dim(axis)).sum();
            let is_in_first = position.below(middle);
            Expr::guard(is_in_first, element(first, axis, at, position), element(second, axis, at, position - middle))
        }
        Ok(self.map(&shape, |at| element(pieces, axis, at, at[axis])))
    }

    /// Reduces `axes` by `Add`, `Mul`, `Min` or `Max`, leaving each with extent 1.
    pub fn reduce(&mut self, op: Binary, x: Tensor, axes: &[usize]) -> Tensor {
        let extents: Vec<Dim> = axes.iter().map(|&axis| x.dim(axis)).collect();
        let shape = axes.iter().fold(x.shape().to_vec(), |shape, &axis| replaced(&shape, axis, 1.into()));
        self.map(&shape, |at| {
            Expr::reduce(op, &extents, |inner| {
                x.at(&axes.iter().zip(inner).fold(at.to_vec(), |index, (&axis, &at)| replaced(&index, axis, at)))
            })
        })
    }
}

/// A copy of an index or shape with one entry changed.
pub fn replaced<T: Copy>(dims: &[T], axis: usize, value: T) -> Vec<T> {
    let mut dims = dims.to_vec();
    dims[axis] = value;
    dims
}
