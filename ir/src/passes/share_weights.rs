//! Makes one tensor of the weights that have the same elements, in one graph or in several.
//!
//! ```text
//! z[i, k] = table[lookup(ids[i]), k]                    z[i, k] = table[lookup(ids[i]), k]
//! y[i, j] = contract(k: x[i, k] * transposed[k, j])  →  y[i, j] = contract(k: x[i, k] * table[j, k])
//! ```
//!
//! Layout then packs it once for all its readers. The graphs must be fused, so that no step is a constant.

use super::{constants::Constants, rewriter::rewrite_maps};
use crate::{DType, Definition, Dim, Expr, Tensor, graph::Graph, tuning::SMALL_WEIGHT};
use bytes::Bytes;
use rustc_hash::FxHashMap;

pub fn share_weights(graphs: &[Graph]) -> Vec<Graph> {
    let mut weights = Weights::default();
    let shared = |graph: &Graph| rewrite_maps(graph, |old, body, output| output.keep(old, weights.in_formula(body)));
    graphs.iter().map(shared).collect()
}

/// What stands for a constant.
#[derive(Clone, Copy)]
enum Twin {
    Equal(Tensor),
    Transposed(Tensor),
}

/// What transposing leaves alone: the type, the length, and the first and the last element.
type Fingerprint = (DType, usize, [Bytes; 2]);

#[derive(Default)]
struct Weights {
    twins: FxHashMap<Tensor, Twin>,
    large: FxHashMap<Fingerprint, Vec<(Tensor, Bytes)>>,
    others: Constants,
}

impl Weights {
    fn in_formula(&mut self, formula: Expr) -> Expr {
        formula.rewrite_loads(|source, index| source.is_constant().then(|| self.load(source, index)))
    }

    fn load(&mut self, constant: Tensor, index: &[Dim]) -> Expr {
        let twin = self.twins.get(&constant).copied().unwrap_or_else(|| self.find(constant));
        self.twins.insert(constant, twin);
        match twin {
            Twin::Equal(twin) => Expr::load(twin, index.to_vec()),
            Twin::Transposed(twin) => Expr::load(twin, vec![index[1], index[0]]),
        }
    }

    fn find(&mut self, constant: Tensor) -> Twin {
        match constant.definition() {
            Definition::Data(data) if data.len() as f64 > SMALL_WEIGHT => self.find_data(constant, data),
            Definition::Map(body) => {
                let definition = Definition::Map(self.in_formula(body));
                let rewritten = Tensor::new(constant.dtype(), &constant.shape(), definition, constant.origin());
                Twin::Equal(self.others.representative(rewritten))
            }
            _ => Twin::Equal(self.others.representative(constant)),
        }
    }

    fn find_data(&mut self, weight: Tensor, data: Bytes) -> Twin {
        let width = weight.dtype().bytes();
        let ends = [data.slice(..width), data.slice(data.len() - width..)];
        let candidates = self.large.entry((weight.dtype(), data.len(), ends)).or_default();
        for (other, other_data) in candidates.iter() {
            if other.shape() == weight.shape() && *other_data == data {
                return Twin::Equal(*other);
            }
            let is_turned = weight.rank() == 2 && other.shape().iter().eq(weight.shape().iter().rev());
            if is_turned && is_transpose(&data, other_data, weight.dim(0).estimate() as usize, width) {
                return Twin::Transposed(*other);
            }
        }
        candidates.push((weight, data));
        Twin::Equal(weight)
    }
}

/// `matrix` has this many rows, of elements that are `width` bytes.
fn is_transpose(matrix: &[u8], other: &[u8], rows: usize, width: usize) -> bool {
    matrix.chunks(matrix.len() / rows).enumerate().all(|(position, row)| {
        let column = other.chunks(width).skip(position).step_by(rows);
        row.chunks(width).eq(column)
    })
}
