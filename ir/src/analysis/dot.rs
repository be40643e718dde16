//! Which instruction multiplies the factors of an integer contraction.

use crate::{DType, Dot, Expr, Machine, Node, evaluate::Evaluator};

/// Whether `factor` loads constant `i8` that suit [`Dot::SmallQuads`], as weights quantized to seven bits do.
pub fn is_small(factor: Expr) -> bool {
    let Node::Load(source, _) = factor.node() else { return false };
    let fits = |bytes: bytes::Bytes| bytes.iter().all(|&byte| (byte as i8).unsigned_abs() <= 64);
    source.dtype() == DType::I8 && source.is_constant() && Evaluator::default().tensor(source).is_ok_and(fits)
}

/// The best instruction for these factors, if there is one. For pairs, bytes are widened as they are loaded.
pub fn dot_for(machine: &Machine, broadcast: Expr, vector: Expr) -> Option<Dot> {
    let [a, b] = [broadcast, vector].map(Expr::dtype);
    if machine.has_small_quads && a == DType::U8 && is_small(vector) {
        Some(Dot::SmallQuads)
    } else if [[a, b], [b, a]].contains(&machine.dot.operands()) {
        Some(machine.dot)
    } else {
        (matches!(a, DType::I16 | DType::I8 | DType::U8) && matches!(b, DType::I16 | DType::I8)).then_some(Dot::Pairs)
    }
}
