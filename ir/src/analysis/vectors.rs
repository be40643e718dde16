//! How a map's formula can be vectorized.

use super::axes::stride;
use crate::{
    Binary, Composite, DType, Dim, Expr, Node, Tensor, Unary, Var,
    expr::certain_reductions,
    tuning::{MOST_CASES, MOST_COPIES, MOST_UNROLLED, REPEATED_NODES},
    walk::post_order,
};

/// Of any machine.
pub const FEWEST_LANES: i64 = 4;

/// Whether `op` of this float type becomes a polynomial.
pub fn is_expanded(op: Unary, dtype: DType) -> bool {
    use Unary::*;
    matches!(op, Exp | Expm1 | Log | Log1p | Tanh) || (dtype == DType::F32 && matches!(op, Erf | Atan | Sin | Cos))
}

/// Whether values of this type fit a lane.
pub fn is_lane_type(dtype: DType) -> bool {
    dtype.bytes() <= 4 || dtype == DType::F64
}

/// The width of the lanes that `formula` needs, if it can be vector code, which calls nothing.
pub fn lane_bytes(formula: Expr) -> Option<usize> {
    let of_node = |expr: Expr| {
        let is_double = expr.dtype() == DType::F64;
        match expr.node() {
            _ if expr.dtype() == DType::U64 => None,
            Node::Unary(op, _) if !op.is_instruction() && !is_expanded(op, expr.dtype()) => None,
            Node::Binary(Binary::Rem, ..) if expr.dtype().is_float() => None,
            // That of `f32` is computed in `f64`.
            Node::Binary(Binary::Pow, ..) => (!is_double).then_some(8),
            Node::Bitcast(source) if source.dtype().bytes() == 8 => None,
            Node::Cast(source) if source.dtype() == DType::F64 && !expr.dtype().is_float() => None,
            _ => Some(if is_double { 8 } else { 4 }),
        }
    };
    let widest = formula.nodes().into_iter().try_fold(4, |widest, expr| Some(of_node(expr)?.max(widest)));
    widest.filter(|_| is_lane_type(formula.dtype()))
}

pub fn is_vectorizable(formula: Expr) -> bool {
    lane_bytes(formula).is_some()
}

/// Whether `formula` only moves or combines bits, of integers or booleans that do not fill a lane exactly.
pub fn is_bitwise(formula: Expr) -> bool {
    let dtype = formula.dtype();
    let is_position =
        |position: Expr| position.nodes().iter().all(|expr| !expr.dtype().is_float() && !expr.node().is_reduction());
    let values = post_order([formula], |expr| match expr.node() {
        Node::Lookup { body, .. } => [body][..].into(),
        node => node.operands(),
    });
    let only_moves_bits = |expr: Expr| match expr.node() {
        Node::Const(_) | Node::Load(..) | Node::Guard(..) => true,
        Node::Lookup { position, .. } => is_position(position),
        node => matches!(node, Node::Binary(Binary::And | Binary::Or | Binary::Xor, ..)),
    };
    !dtype.is_float() && dtype.bytes() != 4 && values.into_iter().all(only_moves_bits)
}

/// Whether `expr` compares or narrows `i64` that lie side by side along `lane`, or are the same all along it.
pub fn takes_words(expr: Expr, lane: Var) -> bool {
    let is_at_hand = |operand: &Expr| match operand.node() {
        _ if !operand.uses(lane) => true,
        Node::Load(source, index) => offset(source, &index).is_contiguous_along(lane),
        _ => false,
    };
    let needs_only_words = match expr.node() {
        Node::Binary(op, ..) => op.is_comparison(),
        node => matches!(node, Node::Cast(_)) && !expr.dtype().is_float() && is_lane_type(expr.dtype()),
    };
    needs_only_words && expr.operands().iter().all(|operand| operand.dtype() == DType::I64 && is_at_hand(operand))
}

/// Whether lanes along `inner` would be filled one by one, and then do no arithmetic that pays for it.
pub fn only_fills_lanes(formula: Expr, inner: Var) -> bool {
    let varying: Vec<Expr> = formula.nodes().into_iter().filter(|expr| expr.uses(inner)).collect();
    let is_long = |expr: &Expr| !is_lane_type(expr.dtype()) && expr.uses(inner) && expr.as_dim().is_none();
    let is_lane_by_lane = |expr: &Expr| match expr.node() {
        Node::Lookup { position, .. } => position.uses(inner),
        node => node.operands().iter().any(is_long) && !takes_words(*expr, inner),
    };
    let is_vector_work = |expr: &Expr| match expr.node() {
        Node::Cast(source) => source.dtype().is_narrow_float() || expr.dtype().is_narrow_float(),
        Node::Load(..) | Node::Lookup { .. } | Node::Guard(..) => false,
        node => node.is_reduction() || node.operands().iter().chain([expr]).any(|each| each.dtype().is_float()),
    };
    varying.iter().any(is_lane_by_lane) && !varying.iter().any(is_vector_work)
}

/// The axes, of `vars`, that are best written out: their selects then vanish, and what the cases
/// have in common is computed once.
pub fn case_axes(vars: &[Var], formula: Expr) -> Vec<Var> {
    let condition = |expr: Expr| match expr.node() {
        Node::Select(holds, ..) => holds.as_dim(),
        Node::Guard(holds, ..) => Some(holds),
        _ => None,
    };
    // The guards in a group of products are a window's borders.
    let parts = |expr: Expr| match expr.node() {
        Node::Composite(Composite::Dot, _) => Default::default(),
        node => node.operands(),
    };
    let conditions = post_order([formula], parts).into_iter().filter_map(condition);
    let tested: Vec<Dim> = conditions.flat_map(Dim::atoms).map(Dim::from).collect();
    let mut copies = 1;
    let is_case = |var: &Var| {
        let cases = var.extent().constant().filter(|&cases| cases <= MOST_CASES && copies * cases <= MOST_COPIES);
        let decides = |test: &Dim| test.as_var().is_none() && test.vars().iter().eq([*var]);
        cases.filter(|_| tested.iter().any(decides)).inspect(|cases| copies *= cases).is_some()
    };
    vars.iter().rev().copied().filter(is_case).collect()
}

/// Whether squares of such elements are transposed in registers, where each takes a lane of 32 bits.
pub fn can_transpose(dtype: DType) -> bool {
    dtype.bytes() <= 4
}

/// The one of `outer` along which a load of `formula` is contiguous while it strides along `inner`.
pub fn source_axis(formula: Expr, outer: &[Var], inner: Var, lanes: usize) -> Option<Var> {
    let nodes = formula.nodes();
    let is_plain =
        |expr: &Expr| !matches!(expr.node(), Node::Guard(..) | Node::Lookup { .. }) && !expr.node().is_reduction();
    let is_long = |var: Var| var.extent().estimate() >= lanes as i64;
    let loads = nodes.iter().filter(|expr| matches!(expr.node(), Node::Load(..)) && can_transpose(expr.dtype()));
    let along = |offset: Dim| outer.iter().copied().find(|&var| is_long(var) && is_transposed(offset, var, inner));
    loads.flat_map(|load| load.loads()).map(|(source, index)| offset(source, &index)).find_map(along).filter(|_| {
        is_long(inner) && lane_bytes(formula) == Some(4) && nodes.len() <= REPEATED_NODES && nodes.iter().all(is_plain)
    })
}

pub fn is_transposed(offset: Dim, across: Var, inner: Var) -> bool {
    offset.is_contiguous_along(across) && offset.uses(inner) && !offset.is_contiguous_along(inner)
}

/// The position in memory that a load reads, in elements.
pub fn offset(source: Tensor, index: &[Dim]) -> Dim {
    Dim::flatten(index, &source.shape())
}

/// Whether lanes that differ in the innermost of `vars` would all take one path through `term`.
pub fn can_reduce_along_lanes(vars: &[Var], term: Expr) -> bool {
    let inner = vars[vars.len() - 1];
    let takes_one_path = |expr: &Expr| match expr.node() {
        _ if !expr.uses(inner) => true,
        Node::Guard(holds, ..) => !holds.uses(inner),
        Node::Lookup { position, .. } => !position.uses(inner),
        node => !node.is_reduction(),
    };
    let has_lanes = is_lane_type(term.dtype()) && term.dtype() != DType::Bool;
    has_lanes && !inner.extent().never_exceeds(FEWEST_LANES - 1) && term.nodes().iter().all(takes_one_path)
}

/// Whether a reduction in `formula` makes better use of the lanes than the results along `axis` would,
/// because more of its loads are contiguous.
pub fn reduces_along_lanes(formula: Expr, axis: Var, lanes: usize) -> bool {
    certain_reductions(formula).into_iter().filter_map(Expr::as_reduction).any(|(_, vars, term)| {
        let inner = vars[vars.len() - 1];
        let loads = term.loads();
        let strided = |var: Var| {
            loads.iter().filter(|(source, index)| !matches!(stride(*source, index, var), Some(0 | 1))).count()
        };
        !inner.extent().never_exceeds(lanes - 1)
            && strided(inner) < strided(axis)
            && can_reduce_along_lanes(&vars, term)
    })
}

/// The fewest vectors that hold whole rows of `width` results, if rows are that short and `formula` has loads alone
/// that depend on the row. Their lanes then lie in a fixed pattern.
pub fn vectors_of_whole_rows(formula: Expr, width: i64, lanes: usize) -> Option<usize> {
    let is_plain = |expr: &Expr| match expr.node() {
        Node::Reduce(_, vars, _) => vars.iter().all(|var| var.extent().constant().is_some()),
        node => !matches!(node, Node::Guard(..) | Node::Lookup { .. }),
    };
    let unroll = (1..MOST_UNROLLED).find(|unroll| (unroll * lanes) as i64 % width.max(1) == 0)?;
    (width < lanes as i64 && formula.nodes().iter().all(is_plain)).then_some(unroll)
}
