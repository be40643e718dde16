//! The legalizer: what a formula's types, or its accesses, need beyond the loop IR's plain operations on 32-bit lanes.

mod doubles;
mod indices;
mod longs;
mod narrow;
mod patterns;

pub use doubles::{as_kind, as_words, compare, from_splats, select, swap_lanes};
pub use indices::integer_lanes;
pub use narrow::{fields, store_narrow};

use super::{
    Emitter,
    access::{can_mask, is_whole},
    as_load,
};
use crate::{
    Binary, DType, Dim, Expr, Node, Tensor, Var,
    analysis::vectors::is_lane_type,
    loops::{Address, Statement, Value},
};
use indices::fits_lanes;

/// The value of `expr`, unless one plain operation gives it.
pub fn expanded(e: &mut Emitter, expr: Expr) -> Option<Value> {
    if let Node::Cast(source) = expr.node()
        && (source.dtype().is_narrow_float() || expr.dtype().is_narrow_float())
    {
        let value = narrow::float_cast(e, source, expr.dtype());
        return Some(if e.varies(expr) { value } else { e.uniform(value, expr.dtype()) });
    }
    if let Some(value) = doubles::word_conversion(e, expr) {
        return Some(value);
    }
    let lane = e.lane.filter(|&lane| expr.uses(lane) && !has_vector_form(e, expr, lane))?;
    let loaded = as_load(expr).and_then(|(pointer, offset)| patterns::load_pattern(e, pointer, offset, lane));
    if let Some(value) = loaded.or_else(|| longs::by_words(e, expr, lane)) {
        return Some(value);
    }
    Some(match indices::narrowed_comparison(expr, lane).or(Some(around_loads(expr)).filter(|&sunk| sunk != expr)) {
        Some(equal) => e.value(equal),
        None => lane_by_lane(e, expr, lane),
    })
}

fn has_vector_form(e: &Emitter, expr: Expr, lane: Var) -> bool {
    match expr.node() {
        Node::Index(dim) => fits_lanes(dim, lane),
        Node::Cast(source) if source.dtype() == DType::U32 => !expr.dtype().is_float(),
        Node::Cast(source) if expr.dtype() == DType::U32 && source.dtype() == DType::F32 => false,
        Node::Cast(source) if !is_lane_type(source.dtype()) => {
            source.as_dim().is_some_and(|dim| fits_lanes(dim, lane) && dim.range().lies_in(DType::I32.range()))
        }
        Node::Load(pointer, index) => {
            (is_whole(e, lane.extent(), pointer.dtype()) || can_mask(e, pointer.dtype()))
                && index[0].stride(lane).is_some_and(|stride| !stride.equals(1).is(0))
        }
        Node::Binary(Binary::Div | Binary::Rem, ..) => expr.dtype().is_float(),
        Node::Binary(Binary::Shl | Binary::Shr, _, amount) => !amount.uses(lane),
        Node::Guard(holds, ..) => !holds.uses(lane),
        Node::Lookup { position, .. } => !position.uses(lane),
        node => node.operands().iter().all(|operand| is_lane_type(operand.dtype())),
    }
}

/// Lanes past the last repeat it.
fn lane_by_lane(e: &mut Emitter, expr: Expr, lane: Var) -> Value {
    let expr = expr.rewrite_loads(|pointer, index| spilled(e, pointer, index, lane));
    let count = lane.extent().range().high.clamp(1, e.lanes() as i128) as usize;
    let of_lane = |at: usize| expr.substitute(&[(lane, Dim::from(at).smaller(lane.extent() - 1))]);
    from_splats(e, count, |e, at| e.vector_of(of_lane(at)))
}

/// A tile's sums are named by loads that have no memory. This gives such a vector some, so that its lanes can be read.
fn spilled(e: &mut Emitter, pointer: Tensor, index: &[Dim], lane: Var) -> Option<Expr> {
    let load = Expr::load(pointer, index.to_vec());
    let vector = e.recall(load).filter(|_| load.uses(lane) && !e.pointers.contains_key(&pointer))?;
    let frame = e.code.frame(e.machine.vector_bytes());
    e.code.push(Statement::Store(pointer.dtype(), Address::new(frame, 0), vector));
    Some(Expr::load(e.pointer(pointer.dtype(), frame, true), vec![lane.into()]))
}

/// The same value with each lookup moved in past arithmetic, which can then be done for all lanes at once.
fn around_loads(expr: Expr) -> Expr {
    let Node::Lookup { var, position, fault, body } = expr.node() else { return expr };
    let body = around_loads(body);
    let looked_up = |operand: Expr| position.looked_up(var, fault.clone(), operand);
    match body.node() {
        Node::Unary(..) | Node::Binary(..) | Node::MulAdd(..) | Node::Select(..)
            if body.uses(var) && body.dtype().is_float() =>
        {
            body.rebuilt(|operand| if operand.uses(var) { looked_up(operand) } else { operand }, |dim| dim)
        }
        _ => looked_up(body),
    }
}
