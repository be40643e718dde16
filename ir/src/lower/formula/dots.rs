//! Dot instructions outside register tiles, as in a depthwise convolution of bytes.

use super::{Emitter, as_load};
use crate::{
    Binary, Composite, DType, Dim, Dot, Expr, Node, Tensor, Var,
    expr::certain_nodes,
    loops::{Op, Type, Value},
};

/// Four loads whose bytes make up each lane, as their pointers and offsets.
type Rows = [(Tensor, Dim); 4];

/// Where the four bytes of a group come from, for each lane.
enum Group {
    /// Side by side, from this offset on. The next lane's are this many bytes further.
    Adjacent(Tensor, Dim, i64),
    Interleaved(Rows),
}

impl Group {
    fn of(members: &[Expr], lane: Var) -> Option<Self> {
        let rows: Rows = members.iter().map(|&member| as_load(member)).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let (pointer, first) = rows[0];
        if (0..rows.len()).all(|at| rows[at] == (pointer, first + at)) {
            let stride = first.stride(lane)?.constant().filter(|stride| matches!(stride, 0 | 4))?;
            return Some(Self::Adjacent(pointer, first.substitute(&[(lane, 0.into())]), stride));
        }
        rows.iter().all(|(_, offset)| offset.is_contiguous_along(lane)).then_some(Self::Interleaved(rows))
    }

    /// The instruction for `term` and both its factors, if it is a [`Composite::Dot`] that the machine has one for.
    fn factors(e: &Emitter, term: Expr) -> Option<(Dot, [Self; 2])> {
        let members: [Expr; 8] = term.as_composite(Composite::Dot).filter(|_| e.varies(term))?;
        let dot = e.machine.integer_dot(|dot| dot.operands == [DType::I8; 2] && dot.k == 4)?;
        let lane = e.lane.filter(|lane| lane.extent().is(e.lanes() as i64) && e.machine.lane_bytes == 4)?;
        Some((dot, [Self::of(&members[..4], lane)?, Self::of(&members[4..], lane)?]))
    }

    fn value(self, e: &mut Emitter) -> Value {
        match self {
            Self::Adjacent(pointer, first, stride) => {
                let address = e.address(pointer, first);
                let load = if stride == 0 { Op::LoadSplat(address) } else { Op::Load(DType::I8, address) };
                e.read(pointer, Type::Vector(DType::I8), load)
            }
            Self::Interleaved(rows) => e.vector_of(word(rows)),
        }
    }
}

fn word(rows: Rows) -> Expr {
    let byte = |(pointer, offset): (Tensor, Dim)| Expr::load(pointer, vec![offset]).cast(DType::I32) & 255;
    rows.map(byte).into_iter().rev().reduce(|higher, byte| higher << 8 | byte).expect("there are rows")
}

/// The instruction for `term` and its factors, if it multiplies an unsigned byte by a signed one. The rest of the
/// former's lane is 0, so the instruction's other products add nothing.
fn lone_product(e: &Emitter, term: Expr) -> Option<(Dot, [Expr; 2])> {
    let Node::Binary(Binary::Mul, a, b) = term.node() else { return None };
    let dtypes = |factors: &[Expr; 2]| factors.map(|factor| factor.without_cast().dtype());
    let factors = [[a, b], [b, a]].into_iter().find(|factors| dtypes(factors) == [DType::U8, DType::I8])?;
    let dot = e.machine.integer_dot(|dot| dot.is_fused && dot.operands == dtypes(&factors))?;
    (term.dtype() == DType::I32 && e.varies(term)).then_some((dot, factors))
}

/// Whether `sum` adds such a product to a total.
pub fn adds_lone_product(e: &Emitter, sum: Expr) -> bool {
    matches!(sum.node(), Node::Binary(Binary::Add, term, _) if lone_product(e, term).is_some())
}

/// `total + term` in one dot instruction, if `term` is one product of bytes or a group of them.
pub fn add_by_dot(e: &mut Emitter, total: impl FnOnce(&mut Emitter) -> Value, term: Expr) -> Option<Value> {
    if let Some((dot, factors)) = lone_product(e, term) {
        let total = total(e);
        let factors = factors.map(|factor| e.vector_of(factor));
        return Some(e.code.dot(dot, factors, total));
    }
    let (dot, groups) = Group::factors(e, term)?;
    let total = total(e);
    let factors = groups.map(|group| group.value(e));
    Some(e.code.dot(dot, factors, total))
}

/// Where four of `formulas` interleave the same rows for neighbouring vectors, does that for all four at once.
pub fn interleave_rows(e: &mut Emitter, formulas: &[Expr]) {
    let sums = formulas.iter().flat_map(|&formula| certain_nodes(formula));
    let groups = sums.filter_map(|sum| Group::factors(e, sum)).flat_map(|(_, groups)| groups);
    let all: Vec<Rows> =
        groups.filter_map(|group| if let Group::Interleaved(rows) = group { Some(rows) } else { None }).collect();
    for &rows in &all {
        let quarters = [0, 1, 2, 3].map(|at| rows.map(|(pointer, offset)| (pointer, offset + at * e.lanes())));
        if e.recall(word(rows)).is_some() || !quarters.iter().all(|quarter| all.contains(quarter)) {
            continue;
        }
        let start = [(e.lane.expect("groups are vector code"), 0.into())];
        let [a, b, c, d] =
            rows.map(|(pointer, offset)| Group::Adjacent(pointer, offset.substitute(&start), 4).value(e));
        let mut zip = |dtype: DType, a: Value, b: Value| {
            [0, 1].map(|half| e.code.pure(Type::Vector(DType::I8), Op::Zip(dtype, half, a, b)))
        };
        let first = zip(DType::U8, a, b);
        let second = zip(DType::U8, c, d);
        let words = [0, 1].map(|half| zip(DType::U16, first[half], second[half]));
        for (quarter, &value) in quarters.into_iter().zip(words.as_flattened()) {
            let value = e.code.bitcast(value, DType::I32);
            e.remember(word(quarter), value);
        }
    }
}
