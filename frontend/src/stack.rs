//! Sequences whose length is known only at run time.
//!
//! The items lie along the first axis of one tensor. Where their sizes may differ, they are padded
//! to the largest and a vector keeps the true sizes.

use crate::{ElementType, value::Value};
use aotc_ir::{
    Binary, Dim, Expr, Tensor,
    graph::{GraphBuilder, Result, replaced},
};

#[derive(Clone)]
pub struct Stack {
    pub items: Tensor,
    pub element: ElementType,
    /// For each axis of an item, the size in every item, unless all have the padded size.
    pub sizes: Vec<Option<Tensor>>,
}

/// What the items of a sequence have in common: the type, the rank and some of the sizes.
#[derive(Clone, PartialEq)]
pub struct Layout {
    element: ElementType,
    sizes: Vec<Option<Dim>>,
}

impl Layout {
    /// The layout that fits the items of all these tensors and sequences, of which there must be one.
    pub fn common<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Self> {
        let mut layouts = Vec::new();
        values.into_iter().try_for_each(|value| Self::collect(value, &mut layouts))?;
        let mut common = layouts.pop().ok_or("the sequence is empty")?;
        for other in layouts {
            if (other.element, other.sizes.len()) != (common.element, common.sizes.len()) {
                return Err("the items of this sequence must have the same type and rank".into());
            }
            common
                .sizes
                .iter_mut()
                .zip(other.sizes)
                .for_each(|(size, other)| *size = size.filter(|&size| Some(size) == other));
        }
        Ok(common)
    }

    fn collect(value: &Value, layouts: &mut Vec<Self>) -> Result<()> {
        match value {
            Value::Sequence(items) => items.iter().try_for_each(|item| Self::collect(item, layouts))?,
            Value::Stack(stack) => {
                let sizes = stack
                    .sizes
                    .iter()
                    .enumerate()
                    .map(|(axis, sizes)| sizes.is_none().then(|| stack.items.dim(axis + 1)));
                layouts.push(Self { element: stack.element, sizes: sizes.collect() });
            }
            _ => {
                let (tensor, element) = value.typed()?;
                layouts.push(Self { element, sizes: tensor.shape().iter().copied().map(Some).collect() });
            }
        }
        Ok(())
    }

    /// Lets the sizes that are not `lasting` differ between items.
    pub fn keeping(self, lasting: impl Fn(Dim) -> bool) -> Self {
        Self { sizes: self.sizes.into_iter().map(|size| size.filter(|&size| lasting(size))).collect(), ..self }
    }
}

impl Stack {
    /// Items that all have the same shape.
    pub fn uniform(items: Tensor, element: ElementType) -> Self {
        Self { items, element, sizes: vec![None; items.rank() - 1] }
    }

    /// The items of these tensors and sequences, one after another.
    pub fn of(graph: &mut GraphBuilder, values: &[Value]) -> Result<Self> {
        Self::join(graph, values, &Layout::common(values)?)
    }

    /// Like [`Stack::of`], in a layout that fits them.
    pub fn join(graph: &mut GraphBuilder, values: &[Value], layout: &Layout) -> Result<Self> {
        let mut parts = Vec::new();
        for value in values {
            parts.push(match value {
                Value::Stack(stack) => stack.clone(),
                Value::Sequence(items) => Self::join(graph, items, layout)?,
                _ => {
                    let item = value.tensor()?;
                    Self::uniform(
                        graph.map(&[&[1.into()], &item.shape()[..]].concat(), |at| item.at(&at[1..])),
                        layout.element,
                    )
                }
            });
        }
        let largest =
            |axis: usize| parts.iter().fold(Dim::from(0), |largest, part| largest.larger(part.items.dim(axis + 1)));
        let padded: Vec<Dim> =
            layout.sizes.iter().enumerate().map(|(axis, size)| size.unwrap_or_else(|| largest(axis))).collect();
        let zero = Expr::int(layout.element.computed_as(), 0);
        if parts.is_empty() {
            parts.push(Self::uniform(graph.map(&[&[0.into()], &padded[..]].concat(), |_| zero), layout.element));
        }
        let pad = |part: &Self| {
            let pads = padded.iter().enumerate().map(|(axis, &size)| (0.into(), size - part.items.dim(axis + 1)));
            graph.pad(part.items, &Vec::from_iter([(0.into(), 0.into())].into_iter().chain(pads)), zero)
        };
        let pieces: Vec<Tensor> = parts.iter().map(pad).collect();
        let mut stack = Self::uniform(graph.concat(&pieces, 0)?, layout.element);
        for axis in (0..padded.len()).filter(|&axis| layout.sizes[axis].is_none()) {
            let pieces: Vec<Tensor> =
                parts.iter().map(|part| graph.map(&[part.length()], |at| part.size(axis, at[0]))).collect();
            stack.sizes[axis] = Some(graph.concat(&pieces, 0)?);
        }
        Ok(stack)
    }

    pub fn length(&self) -> Dim {
        self.items.dim(0)
    }

    /// The size of one axis of the item at `position`.
    pub fn size(&self, axis: usize, position: Dim) -> Expr {
        self.sizes[axis].map_or(Expr::index(self.items.dim(axis + 1)), |sizes| sizes.at(&[position]))
    }

    /// The item at `position`, which must be below the length.
    pub fn item(&self, graph: &mut GraphBuilder, position: Dim) -> Value {
        let size =
            |axis: usize| self.sizes[axis].map_or(self.items.dim(axis + 1), |sizes| graph.size(sizes.at(&[position])));
        let shape: Vec<Dim> = (0..self.sizes.len()).map(size).collect();
        Value::Tensor(graph.map(&shape, |at| self.items.at(&[&[position], at].concat())), self.element)
    }

    /// `length` items, of which the one at `at` is this stack's at `source(at)`.
    pub fn rearranged(&self, graph: &mut GraphBuilder, length: Dim, source: impl Fn(Dim) -> Dim) -> Self {
        let mut pick =
            |x: Tensor| graph.map(&replaced(&x.shape(), 0, length), |at| x.at(&replaced(at, 0, source(at[0]))));
        Self {
            items: pick(self.items),
            element: self.element,
            sizes: self.sizes.iter().map(|sizes| sizes.map(&mut pick)).collect(),
        }
    }

    /// The items without padding on any axis but `except`. On those, their sizes must agree.
    pub fn trimmed(&self, graph: &mut GraphBuilder, except: Option<usize>) -> Result<Tensor> {
        let mut items = self.items;
        for (axis, sizes) in self.sizes.iter().enumerate().filter(|&(axis, _)| Some(axis) != except) {
            let Some(sizes) = sizes else { continue };
            let [least, most] =
                [Binary::Min, Binary::Max].map(|op| graph.size(Expr::reduce(op, &[self.length()], |at| sizes.at(at))));
            graph.require(least.at_least(most), || {
                format!("the items of the sequence differ in size along axis {axis}")
            })?;
            items = graph.slice(items, axis + 1, 0.into(), 1.into(), most);
        }
        Ok(items)
    }
}
