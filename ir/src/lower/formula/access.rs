//! Loads and stores of one element or of one vector.

use super::{Emitter, Integers, as_load};
use crate::{
    Binary, DType, Dim, Expr, Tensor, Var,
    loops::{Address, Op, Statement, Type, Value},
};

pub fn load(e: &mut Emitter, expr: Expr, pointer: Tensor, offset: Dim) -> Value {
    let dtype = pointer.dtype();
    let Some(lane) = e.lane.filter(|&lane| offset.uses(lane)) else {
        let address = e.address(pointer, offset);
        let kind = e.uniform_type(dtype);
        let value =
            e.read(pointer, kind, if kind.is_vector() { Op::LoadSplat(address) } else { Op::Load(dtype, address) });
        return if dtype == DType::Bool { e.code.ne(value, 0) } else { value };
    };
    let is_contiguous = e.integer(offset.stride(lane).expect("the load has a vector form").equals(1));
    let loaded = e.branch(is_contiguous, |e, is_contiguous| {
        if !is_contiguous {
            return vec![e.lane_by_lane(expr, lane)];
        }
        let address = e.address(pointer, offset.substitute(&[(lane, 0.into())]));
        let op = if lane.extent().is(e.lanes() as i64) {
            Op::Load(dtype, address)
        } else {
            Op::LoadFirst(address, e.integer(lane.extent()))
        };
        let value = e.read(pointer, if dtype.is_float() { Type::Floats } else { Type::Ints }, op);
        let zero = e.code.pure(Type::Ints, Op::Const(0));
        vec![if dtype == DType::Bool { e.code.binary(Binary::Lt, zero, value) } else { value }]
    });
    loaded[0]
}

/// Writes `value` to the element that the flat load `place` names, or to those of all its lanes.
pub fn store(e: &mut Emitter, place: Expr, value: Value) {
    let (pointer, offset) = as_load(place).expect("a place is a flat load");
    let dtype = pointer.dtype();
    if !e.code.type_of(value).is_vector() && !e.varies(place) {
        let address = e.address(pointer, offset);
        return e.code.push(Statement::Store(dtype, address, value));
    }
    let mut value = e.vector(value, dtype);
    if dtype == DType::Bool {
        let one = e.code.pure(Type::Ints, Op::Const(1));
        value = e.code.binary(Binary::And, value, one);
    }
    let lane = e.lane.filter(|&lane| offset.uses(lane));
    let (count, first) =
        lane.map_or((1.into(), offset), |lane| (lane.extent(), offset.substitute(&[(lane, 0.into())])));
    let is_contiguous = lane.is_some_and(|lane| offset.stride(lane).is_some_and(|stride| stride.is(1)));
    let address = e.address(pointer, first);
    if is_contiguous && (count.is(e.lanes() as i64) || e.may_overrun) {
        e.code.push(Statement::Store(dtype, address, value));
    } else if is_contiguous && e.machine.has_masked_memory && dtype.bytes() == 4 {
        let count = e.integer(count);
        e.code.push(Statement::StoreFirst(address, value, count));
    } else if lane.is_none() {
        let bits = e.code.pure(Type::Ints, Op::Bitcast(value));
        let bits = e.code.pure(Type::Int, Op::FirstLane(if dtype == DType::F32 { bits } else { value }));
        e.code.push(Statement::Store(if dtype == DType::F32 { DType::I32 } else { dtype }, address, bits));
    } else if let Some(lane) = lane {
        store_each_lane(e, pointer, offset, lane, value);
    }
}

fn store_each_lane(e: &mut Emitter, pointer: Tensor, offset: Dim, lane: Var, value: Value) {
    let staging = e.staging.unwrap_or_else(|| e.code.frame(4 * e.lanes()));
    e.staging = Some(staging);
    e.code.push(Statement::Store(e.code.type_of(value).dtype(), Address::new(staging, 0), value));
    let each = Var::index("l", lane.extent());
    e.nest(&[each], |e| {
        let index = Some(e.integer(Dim::from(each) * 4));
        let bits = e.code.effect(Type::Int, Op::Load(DType::I32, Address { base: staging, index, offset: 0 }));
        let address = e.address(pointer, offset.substitute(&[(lane, each.into())]));
        e.code.push(Statement::Store(
            if pointer.dtype() == DType::F32 { DType::I32 } else { pointer.dtype() },
            address,
            bits,
        ));
    });
}
