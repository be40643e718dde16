//! Elements of under 32 bits. They are computed in lanes of 32, so they are widened on the way in and narrowed on the way out.

use crate::{
    Binary, Composite, DType, Dim, Expr, Node, Tensor,
    loops::{Address, Op, Statement, Type, Value},
    lower::formula::{
        Emitter,
        access::{is_whole, store},
        as_load,
    },
    math::half,
};

/// `source`, cast from a 16-bit float to `f32` or back. The narrow one is held as its bits.
pub fn float_cast(e: &mut Emitter, source: Expr, to: DType) -> Value {
    let is_f16 = [source.dtype(), to].contains(&DType::F16);
    if !is_f16 || !e.machine.narrows(DType::F32, DType::F16) || !e.is_vector_code() {
        return e.value(half::converted(source, to));
    }
    if let Some((pointer, address)) = contiguous_narrow_floats(e, source) {
        return e.read(pointer, Type::FLOATS, Op::Load(DType::F16, address));
    }
    // What is only rounded need not be spread over the lanes.
    let unrounded = if to == DType::F32 { source.without_cast() } else { source };
    let value = e.vector_of(unrounded);
    let element = if unrounded.dtype() == DType::F32 { DType::F16 } else { DType::U16 };
    let packed = e.code.pure(Type::Vector(element), Op::Convert(value));
    let packed = e.code.bitcast(packed, if to == DType::F32 { DType::F16 } else { DType::U16 });
    e.code.pure(Type::vector_of(to), Op::Widen(packed, 0))
}

/// Where `load` starts, if it is a whole vector of consecutive 16-bit floats.
fn contiguous_narrow_floats(e: &mut Emitter, load: Expr) -> Option<(Tensor, Address)> {
    let (pointer, offset) = as_load(load).filter(|(pointer, _)| pointer.dtype().is_narrow_float())?;
    let lane = e.lane.filter(|&lane| is_whole(e, lane.extent(), DType::F16) && offset.is_contiguous_along(lane))?;
    Some((pointer, e.address(pointer, offset.substitute(&[(lane, 0.into())]))))
}

/// The field of `bits` from `shift` on in each element of `words`, which are narrow and unsigned.
pub fn fields(e: &mut Emitter, words: Value, shift: Value, bits: u32) -> Value {
    let dtype = e.code.type_of(words).dtype();
    // The highest field of a byte needs no mask.
    if e.machine.has_byte_shifts && dtype.bytes() == 1 && e.code.constant_of(shift) == Some(i64::from(8 - bits)) {
        let bytes = e.code.bitcast(words, DType::U8);
        return e.code.unsigned(Binary::Shr, bytes, shift);
    }
    let words = e.code.bitcast(words, DType::I32);
    let shifted = e.code.unsigned(Binary::Shr, words, shift);
    let each_element = u64::from(u32::MAX) / ((1 << dtype.bits()) - 1);
    let mask = e.code.pure(Type::INTS, Op::Const(each_element * ((1 << bits) - 1)));
    e.code.binary(Binary::And, shifted, mask)
}

/// The word that `byte` saturates to its own type, if it does.
fn saturated(byte: Expr) -> Option<Expr> {
    let [word, low, high] = byte.without_cast().as_composite(Composite::Saturate)?;
    let range = byte.dtype().range();
    let is_whole_range = [low, high] == [range.low, range.high].map(|end| Expr::int(DType::I32, end as i64));
    (byte.dtype().bytes() == 1 && is_whole_range).then_some(word)
}

/// A store cuts an integer down by itself.
fn uncut(narrow: Expr) -> Expr {
    let bits = narrow.bitcast(narrow.dtype().moved_as());
    if bits.without_cast().dtype() == DType::I32 { bits.without_cast() } else { narrow }
}

/// Stores each narrow number at its place. Neighbours that fill a vector between them are stored as one.
pub fn store_narrow(e: &mut Emitter, places: &[Expr], formulas: &[Expr]) {
    let dtype = places[0].dtype();
    let is_rounded = |formula: &Expr| matches!(formula.node(), Node::Cast(_)) && e.machine.narrows(DType::F32, dtype);
    if formulas.iter().all(is_rounded)
        && let Some(starts) = places.iter().map(|&place| contiguous_narrow_floats(e, place)).collect::<Option<Vec<_>>>()
    {
        let values: Vec<Value> = formulas.iter().map(|formula| e.value(formula.without_cast())).collect();
        let stores =
            starts.into_iter().zip(values).map(|((_, address), value)| Statement::Store(dtype, address, value));
        return stores.for_each(|store| e.code.push(store));
    }
    let are_vectors = places.iter().all(|&place| contiguous_start(e, &[place]).is_some());
    let unclamped: Option<Vec<Expr>> = formulas.iter().map(|&byte| saturated(byte).filter(|_| are_vectors)).collect();
    let saturates = unclamped.is_some();
    let words = unclamped.unwrap_or_else(|| formulas.iter().copied().map(uncut).collect());
    let values: Vec<Value> = words.into_iter().map(|word| e.value(word)).collect();
    let count = 4 / dtype.bytes();
    let mut done = 0;
    while done < places.len() {
        let (pointer, _) = as_load(places[done]).expect("a place is a flat load");
        if let Some(first) = places.get(done..done + count).and_then(|places| contiguous_start(e, places)) {
            let whole = narrowed(e, &values[done..done + count], dtype, saturates);
            let address = e.address(pointer, first);
            e.code.push(Statement::Store(e.code.type_of(whole).dtype(), address, whole));
            done += count;
        } else if let Some(first) = contiguous_start(e, &places[done..=done]).filter(|_| saturates) {
            let repeated = narrowed(e, &[values[done]; 4], dtype, saturates);
            let repeated = e.code.bitcast(repeated, DType::I32);
            let bytes = e.code.pure(Type::Int, Op::FirstLane(repeated));
            let address = e.address(pointer, first);
            e.code.push(Statement::Store(DType::I32, address, bytes));
            done += 1;
        } else {
            store(e, places[done], values[done]);
            done += 1;
        }
    }
}

/// One vector from the lanes of `values`, whose elements are as wide as `dtype`.
fn narrowed(e: &mut Emitter, values: &[Value], dtype: DType, saturates: bool) -> Value {
    let words: Vec<Value> = values.iter().map(|&value| e.vector(value, dtype)).collect();
    let narrow = |pair: &[Value]| e.code.pure(Type::Vector(DType::I16), Op::Narrow(pair[0], pair[1]));
    let halves: Vec<Value> = words.chunks(2).map(narrow).collect();
    let [low, high] = halves[..] else { return halves[0] };
    e.code.pure(Type::Vector(dtype), if saturates { Op::Saturate(low, high) } else { Op::Narrow(low, high) })
}

/// The offset of the first element, if `places` are whole vectors that follow each other.
fn contiguous_start(e: &Emitter, places: &[Expr]) -> Option<Dim> {
    let lane = e.lane.filter(|lane| lane.extent().is(e.lanes() as i64))?;
    let (pointer, offset) = as_load(places[0])?;
    let follows = |(at, &place): (usize, &Expr)| as_load(place) == Some((pointer, offset + at * e.lanes()));
    let is_contiguous = offset.is_contiguous_along(lane) && places.iter().enumerate().all(follows);
    (is_contiguous && e.machine.narrows_integers() && e.machine.lane_bytes == 4)
        .then(|| offset.substitute(&[(lane, 0.into())]))
}
