//! The operands of dot instructions: a few neighbouring steps of a sum, side by side in each lane.

use super::words::word;
use crate::{
    Binary, DType, Dim, Dot, Expr, Var,
    analysis::dot::{Field, as_stored, nibble},
    loops::{Address, Op, Type, Value},
    lower::formula::{Emitter, as_load, fields},
};

/// A product of two widened factors that `dot` computes a group of steps of `var` at a time.
#[derive(Clone, Copy)]
pub struct Grouped {
    pub dot: Dot,
    var: Var,
    /// Which of the instruction's operands the columns are: the first, unless they are signed integers.
    side: usize,
}

impl Grouped {
    /// `None` unless each vector is a load of whole groups.
    pub fn find(e: &Emitter, dot: Dot, vectors: &[Expr], var: Var) -> Option<Self> {
        let side = usize::from(dot.m > 1 || as_stored(vectors[0]).dtype().is_signed_integer());
        let this = Self { dot, var, side };
        let lane = e.lane?;
        let is_packed = |&vector: &Expr| {
            this.group_offset(as_stored(vector), dot.k).and_then(|offset| offset.stride(lane)) == Some(dot.k.into())
        };
        (dot.k > dot.per_lane() || vectors.iter().all(is_packed)).then_some(this)
    }

    /// Where the members of any group of `size` steps lie, if `factor` is a load that has them side by side.
    fn group_offset(self, factor: Expr, size: usize) -> Option<Dim> {
        let group = Var::index("k", self.var.extent().div_ceil(size));
        let member = Var::index("g", size);
        let (_, offset) = as_load(factor.without_cast().substitute(&[(self.var, Dim::from(group) * size + member)]))?;
        offset.is_contiguous_along(member).then_some(offset)
    }

    /// Adds the group that starts at step `first` to `sum`. Steps past the end of the sum add nothing.
    pub fn add(self, e: &mut Emitter, [broadcast, vector]: [Expr; 2], first: Dim, sum: Value) -> Value {
        let columns = self.columns(e, vector, first);
        let row = if self.dot.spread() > 1 { self.row(e, broadcast, first) } else { self.splat(e, broadcast, first) };
        e.code.dot(self.dot, if self.side == 0 { [columns, row] } else { [row, columns] }, sum)
    }

    /// The group that starts at step `first`, of as many columns as a vector holds.
    pub fn columns(self, e: &mut Emitter, vector: Expr, first: Dim) -> Value {
        let Some((low, high)) = nibble(vector) else { return self.words(e, vector, first) };
        let low = self.field(e, low, first);
        let Some(high) = high else { return low };
        let low = e.code.bitcast(low, DType::I32);
        let high = self.field(e, high, first);
        let high = e.code.bitcast(high, DType::I32);
        let places = e.code.int(4);
        let high = e.code.binary(Binary::Shl, high, places);
        e.code.binary(Binary::Or, low, high)
    }

    fn words(self, e: &mut Emitter, word: Expr, first: Dim) -> Value {
        let dtype = self.dot.operands[self.side];
        let stored = word.without_cast();
        let element = if stored.dtype().bytes() < dtype.bytes() { stored.dtype() } else { dtype };
        self.load(e, stored, first, dtype, |at| Op::Load(element, at))
    }

    fn field(self, e: &mut Emitter, field: Field, first: Dim) -> Value {
        let words = self.words(e, field.word, first);
        let shift = e.value(field.shift.substitute(&[(self.var, first)]));
        fields(e, words, shift, field.bits)
    }

    /// As many steps of one row as a vector holds, from `first` on. All of them exist.
    pub fn row(self, e: &mut Emitter, broadcast: Expr, first: Dim) -> Value {
        let dtype = self.dot.operands[1 - self.side];
        if self.group_offset(broadcast, self.dot.stride()).is_some() {
            return self.load(e, broadcast, first, dtype, |at| Op::Load(dtype, at));
        }
        let start = first + Dim::from(e.lane.expect("vector code")) * self.dot.per_lane();
        e.vector_of(word(self.dot.per_lane(), |at| self.bits(broadcast, start + at)))
    }

    fn load(self, e: &mut Emitter, factor: Expr, first: Dim, dtype: DType, op: impl Fn(Address) -> Op) -> Value {
        let lane = e.lane.expect("vector code");
        let start = factor.without_cast().substitute(&[(self.var, first), (lane, 0.into())]);
        let (pointer, offset) = as_load(start).expect("a group is a load");
        let address = e.address(pointer, offset);
        e.read_here(pointer, Type::Vector(dtype), op(address))
    }

    fn splat(self, e: &mut Emitter, factor: Expr, first: Dim) -> Value {
        let size = self.dot.k;
        let extent = self.var.extent();
        let is_whole = self.dot.needs_whole_groups() || (first + size).never_exceeds(extent);
        let fills_lane = factor.without_cast().dtype().bytes() * size == 4;
        if is_whole && fills_lane && self.group_offset(factor, size).is_some() {
            return self.load(e, factor, first, self.dot.operands[1 - self.side], Op::LoadSplat);
        }
        e.vector_of(word(size, |at| Expr::guard((first + at).below(extent), self.bits(factor, first + at), 0)))
    }

    /// One step of `factor`, as an `i32` whose low bits are what the instruction takes.
    fn bits(self, factor: Expr, step: Dim) -> Expr {
        factor.without_cast().bits().substitute(&[(self.var, step)])
    }
}
