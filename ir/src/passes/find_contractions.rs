//! Marks the sum of products at the heart of a map as a contraction, for the scheduler to tile.
//!
//! ```text
//! y[i, j] = max(sum(k: x[i, k] * w[k, j]), 0)   →   y[i, j] = max(contract(k: x[i, k] * w[k, j]), 0)
//! ```
//!
//! It must be the formula's only unconditional reduction, and each factor must load something and hold no
//! reduction or lookup of its own. A sum of integers may also lie one level down, in a sum of scaled blocks:
//!
//! ```text
//! y[i, j] = sum(b: f32(contract(k: x[i, b, k] * w[b, k, j])) * t[b, j] * s[i, b])
//! ```

use super::rewriter::rewrite_maps;
use crate::{Binary, Contraction, DType, Expr, Node, expr::certain_reductions, graph::Graph};

pub fn find_contractions(graph: &Graph) -> Graph {
    rewrite_maps(graph, |tensor, body, output| output.keep(tensor, with_contraction(body).unwrap_or(body)))
}

fn with_contraction(formula: Expr) -> Option<Expr> {
    let [sum] = certain_reductions(formula)[..] else { return None };
    let Node::Reduce(Binary::Add, depth, product) = sum.node() else { return None };
    let Node::Binary(Binary::Mul, left, right) = product.node() else { return None };
    if sum.dtype() == DType::F32
        && let [block] = certain_reductions(left)[..]
        && block.dtype() == DType::I32
        && is_plain(product.replace(block, Expr::int(DType::I32, 1)))
    {
        return Some(formula.replace(block, with_contraction(block)?));
    }
    let contraction = Contraction { depth, factors: [left, right], panels: None };
    (is_plain(left) && is_plain(right)).then(|| formula.replace(sum, contraction.into()))
}

fn is_plain(factor: Expr) -> bool {
    let is_nested = |expr: &Expr| matches!(expr.node(), Node::Reduce(..) | Node::Lookup { .. });
    !factor.loads().is_empty() && !factor.nodes().iter().any(is_nested)
}
