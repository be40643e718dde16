//! Loads and stores of one element or of one vector.

use super::{
    Emitter, Integers, as_load,
    legalize::{as_kind, as_words, from_splats},
};
use crate::{
    Binary, DType, Dim, Expr, Tensor, Var,
    loops::{Address, Op, Statement, Type, Value},
};

fn whole_count(e: &Emitter, dtype: DType) -> i64 {
    (e.machine.vector_bytes() / dtype.bytes().max(4)) as i64
}

/// Whether so many elements of `dtype` are a whole vector.
pub fn is_whole(e: &Emitter, count: Dim, dtype: DType) -> bool {
    count.is(whole_count(e, dtype))
}

/// Whether the first few elements of a vector of `dtype` can be loaded and stored alone.
pub fn can_mask(e: &Emitter, dtype: DType) -> bool {
    e.machine.has_masked_memory && dtype.bytes() >= 4
}

/// The element at `offset`, or the vector from there, if the offset has a stride along the lanes.
pub fn load(e: &mut Emitter, pointer: Tensor, offset: Dim) -> Value {
    let Some(lane) = e.lane.filter(|&lane| offset.uses(lane)) else { return load_one(e, pointer, offset) };
    let stride = offset.stride(lane).expect("the load has a vector form");
    let first = offset.substitute(&[(lane, 0.into())]);
    e.choose(stride.equals(1), |e, is_contiguous| {
        if is_contiguous {
            load_contiguous(e, pointer, first, lane)
        } else {
            load_strided(e, pointer, first, stride, lane)
        }
    })
}

fn load_one(e: &mut Emitter, pointer: Tensor, offset: Dim) -> Value {
    let address = e.address(pointer, offset);
    load_at(e, pointer, address)
}

fn load_at(e: &mut Emitter, pointer: Tensor, address: Address) -> Value {
    let dtype = pointer.dtype().moved_as();
    let kind = e.uniform_type(dtype);
    let value = e.read(pointer, kind, if kind.is_vector() { Op::LoadSplat(address) } else { Op::Load(dtype, address) });
    if dtype == DType::Bool { e.code.ne(value, 0) } else { value }
}

fn load_contiguous(e: &mut Emitter, pointer: Tensor, first: Dim, lane: Var) -> Value {
    let dtype = pointer.dtype().moved_as();
    let kind = Type::vector_of(dtype);
    let address = e.address(pointer, first);
    if !is_whole(e, lane.extent(), dtype) {
        let words = e.integer(lane.extent() * (dtype.bytes() / 4));
        let loaded =
            e.read(pointer, if kind == Type::DOUBLES { Type::INTS } else { kind }, Op::LoadFirst(address, words));
        return as_kind(e, loaded, kind);
    }
    let value = e.read(pointer, kind, Op::Load(dtype, address));
    let zero = e.code.pure(Type::INTS, Op::Const(0));
    if dtype == DType::Bool { e.code.binary(Binary::Lt, zero, value) } else { value }
}

/// Lane by lane. Lanes past the last repeat it.
fn load_strided(e: &mut Emitter, pointer: Tensor, first: Dim, stride: Dim, lane: Var) -> Value {
    let start = e.address(pointer, first);
    let base = start.index.map_or(start.base, |index| e.code.add(start.base, index));
    let step = e.integer(stride * pointer.dtype().bytes());
    from_splats(e, e.lanes(), |e, at| {
        let position = e.integer(Dim::from(at).smaller(lane.extent() - 1));
        let distance = e.code.mul(step, position);
        let element = load_at(e, pointer, Address { base, index: Some(distance), offset: start.offset });
        e.vector(element, pointer.dtype())
    })
}

/// Writes `value` to the element that the flat load `place` names, or to those of all its lanes.
pub fn store(e: &mut Emitter, place: Expr, value: Value) {
    let (pointer, offset) = as_load(place).expect("a place is a flat load");
    let dtype = pointer.dtype().moved_as();
    if !e.code.type_of(value).is_vector() && !e.varies(place) {
        let address = e.address(pointer, offset);
        return e.code.push(Statement::Store(dtype, address, value));
    }
    let mut value = e.vector(value, dtype);
    if dtype == DType::Bool {
        let one = e.code.pure(Type::INTS, Op::Const(1));
        value = e.code.binary(Binary::And, value, one);
    }
    let Some(lane) = e.lane.filter(|&lane| offset.uses(lane)) else {
        return store_first_lane(e, pointer, offset, value);
    };
    if !offset.is_contiguous_along(lane) {
        return store_each_lane(e, pointer, offset, lane, value);
    }
    let first = offset.substitute(&[(lane, 0.into())]);
    let address = e.address(pointer, first);
    e.either(room_for_whole(e, first, lane, dtype), |e, has_room| {
        if has_room {
            e.code.push(Statement::Store(dtype, address, value));
        } else if can_mask(e, dtype) {
            let count = e.integer(lane.extent() * (dtype.bytes() / 4));
            let words = as_words(e, value);
            e.code.push(Statement::StoreFirst(address, words, count));
        } else {
            store_each_lane(e, pointer, offset, lane, value);
        }
    });
}

/// The condition that a whole vector may be stored at `first`. A part of one takes many times as long.
fn room_for_whole(e: &Emitter, first: Dim, lane: Var, dtype: DType) -> Dim {
    match e.overrun_limit {
        _ if is_whole(e, lane.extent(), dtype) || e.may_overrun => 1.into(),
        Some(limit) if !lane.extent().is(e.lanes() as i64) => limit.at_least(first + whole_count(e, dtype)),
        _ => 0.into(),
    }
}

/// The integer type as which a scalar register stores an element.
fn as_integer(dtype: DType) -> DType {
    match dtype {
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        _ => dtype.moved_as(),
    }
}

fn store_first_lane(e: &mut Emitter, pointer: Tensor, offset: Dim, value: Value) {
    let kind = e.code.type_of(value);
    if kind == Type::DOUBLES {
        return store_each_lane(e, pointer, offset, Var::index("lane", 1), value);
    }
    let words = if kind == Type::FLOATS { e.code.pure(Type::INTS, Op::Bitcast(value)) } else { value };
    let bits = e.code.pure(Type::Int, Op::FirstLane(words));
    let address = e.address(pointer, offset);
    e.code.push(Statement::Store(as_integer(pointer.dtype()), address, bits));
}

/// Through the frame.
fn store_each_lane(e: &mut Emitter, pointer: Tensor, offset: Dim, lane: Var, value: Value) {
    let lane_type = e.code.type_of(value).dtype();
    let staging = e.staging.unwrap_or_else(|| e.code.frame(e.machine.vector_bytes()));
    e.staging = Some(staging);
    e.code.push(Statement::Store(lane_type, Address::new(staging, 0), value));
    let each = Var::index("l", lane.extent());
    e.nest(&[each], |e| {
        let index = Some(e.integer(Dim::from(each) * lane_type.bytes()));
        let bits =
            e.code.effect(Type::Int, Op::Load(as_integer(lane_type), Address { base: staging, index, offset: 0 }));
        let address = e.address(pointer, offset.substitute(&[(lane, each.into())]));
        e.code.push(Statement::Store(as_integer(pointer.dtype()), address, bits));
    });
}
