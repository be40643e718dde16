//! Rounds to 16 bits what a contraction multiplies in them, once its layout is final.
//!
//! ```text
//! x[i, k] = f(i, k)                              x'[i, k] = f16(f(i, k))
//! y[i, j] = contract(k: x[i, k] * w[k, j])   →   y[i, j]  = contract(k: f32(x'[i, k]) * w[k, j])
//! ```
//!
//! A map that has other readers too, such as a residual connection, stays `f32` and gets a rounded copy.

use crate::{
    Contraction, DType, Definition, Expr, Node, Tensor,
    graph::{Graph, Step},
    passes::rewriter::{Output, Replacement, rewrite_maps},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A contraction of 16-bit floats, and the tensor that its first factor loads.
struct ReducedProduct {
    contraction: Contraction,
    format: DType,
    data: Tensor,
}

impl ReducedProduct {
    fn find(formula: Expr) -> Option<Self> {
        let contraction = formula.contraction()?;
        let format = Some(contraction.panels?.dot?.operands[0]).filter(|dtype| dtype.is_narrow_float())?;
        let &(data, _) = contraction.factors[0].loads().first()?;
        Some(Self { contraction, format, data })
    }

    /// The same, reading the bits in `rounded`.
    fn reading(&self, rounded: Tensor) -> Expr {
        let [data, weight] = self.contraction.factors;
        let data = self.bits(data, rounded).cast(DType::F32);
        Contraction { factors: [data, weight], ..self.contraction.clone() }.into()
    }

    fn bits(&self, data: Expr, rounded: Tensor) -> Expr {
        match data.node() {
            Node::Load(_, index) => rounded.stored_at(index),
            Node::Guard(holds, load, fill) => Expr::guard(holds, self.bits(load, rounded), self.bits(fill, rounded)),
            _ => data.cast(self.format),
        }
    }
}

/// How the tensors of a graph are read.
#[derive(Default)]
struct Readers {
    rounded: FxHashMap<Tensor, DType>,
    in_full: FxHashSet<Tensor>,
}

impl Readers {
    fn note(&mut self, step: &Step) {
        let Step::Map(map) = step else { return self.in_full.extend(step.operands()) };
        let mut rest = map.body().expect("a map has a formula");
        if let Some(ReducedProduct { contraction, format, data }) = ReducedProduct::find(rest) {
            self.rounded.insert(data, format);
            rest = rest.replace(contraction.clone().into(), contraction.factors[1]);
        }
        self.in_full.extend(rest.sources());
    }
}

fn rounded_copy(tensor: Tensor, format: DType, output: &mut Output) -> Tensor {
    output.store_or_fold(&tensor.axes(), tensor.stored_at(Tensor::coordinates(&tensor.shape())).cast(format))
}

pub fn with_rounded_operands(graph: &Graph) -> Graph {
    let mut readers = Readers::default();
    graph.steps.iter().for_each(|step| step.walk(&mut |step| readers.note(step)));
    let mut rounded: FxHashMap<Tensor, Tensor> = FxHashMap::default();
    rewrite_maps(graph, |old, mut body, output| {
        if let Some(product) = ReducedProduct::find(body) {
            // An input is no map, and a buffer may have been updated since it was one.
            let bits = rounded.get(&product.data).copied();
            let bits = bits.unwrap_or_else(|| rounded_copy(product.data, product.format, output));
            body = body.replace(product.contraction.clone().into(), product.reading(bits));
        }
        let Some(&format) = readers.rounded.get(&old).filter(|_| !old.is_buffer()) else {
            return output.keep(old, body);
        };
        if readers.in_full.contains(&old) {
            let kept = output.keep(old, body);
            rounded.insert(kept.tensor, rounded_copy(kept.tensor, format, output));
            return kept;
        }
        // This only names the tensor until its readers are rewritten.
        let name = Tensor::over(&old.axes(), body, Definition::Stored, old.origin());
        rounded.insert(name, output.store(&old.axes(), body.cast(format)));
        Replacement::same_layout(name)
    })
}
