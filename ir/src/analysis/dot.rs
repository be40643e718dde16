//! Which instruction multiplies the factors of a contraction.

use crate::{Binary, Composite, DType, Dot, Expr, Machine, Node};

/// So many bits from a place in a word.
#[derive(Clone, Copy)]
pub struct Field {
    pub value: Expr,
    pub word: Expr,
    pub shift: Expr,
    pub bits: u32,
}

impl Field {
    fn of(value: Expr) -> Option<Self> {
        let [word, shift, bits] = value.as_composite(Composite::Field)?;
        Some(Self { value, word, shift, bits: bits.as_constant()? as u32 })
    }

    /// How many such fields a lane of 32 bits holds.
    pub fn per_lane(self) -> usize {
        32 / self.bits as usize
    }
}

/// If `factor` is a field of two or four bits: that, and the field of one or two more bits that may lie above four.
pub fn nibble(factor: Expr) -> Option<(Field, Option<Field>)> {
    let (low, high) = match factor.node() {
        Node::Binary(Binary::Or, low, high) => {
            let Node::Binary(Binary::Shl, high, shift) = high.node() else { return None };
            (low, Some(Field::of(high).filter(|high| high.bits <= 2 && shift.as_constant() == Some(4))?))
        }
        _ => (factor, None),
    };
    Some((Field::of(low).filter(|low| low.bits == 4 || (low.bits == 2 && high.is_none()))?, high))
}

/// The unsigned `byte` less 128, as an `i8`.
pub fn flipped(byte: Expr) -> Expr {
    (byte ^ 128).cast(DType::I8)
}

/// The unsigned weight of which `factor` is the [`flipped`] form.
pub fn unflipped(factor: Expr) -> Option<Expr> {
    let Node::Binary(Binary::Xor, byte, _) = factor.without_cast().node() else { return None };
    (byte.dtype() == DType::U8 && byte.is_constant() && flipped(byte) == factor).then_some(byte)
}

/// `factor` as it lies in memory, before it is unpacked or widened.
pub fn as_stored(factor: Expr) -> Expr {
    nibble(factor).map_or(factor, |(low, _)| low.word).without_cast()
}

/// Whether `factor` is an unsigned weight that [`nibble`] takes apart.
pub fn is_nibble(factor: Expr) -> bool {
    nibble(factor).is_some() && factor.is_constant()
}

/// Whether `dot` is exact with `factor` as its signed operand, as one with a limit is for weights of seven bits.
pub fn is_within_limit(dot: Dot, factor: Expr) -> bool {
    let Some(limit) = dot.limit else { return true };
    let Node::Load(source, _) = factor.node() else { return false };
    let fits = |bytes: bytes::Bytes| bytes.iter().all(|&byte| (byte as i8).unsigned_abs() <= limit);
    source.dtype() == DType::I8 && source.is_constant() && source.evaluated().is_ok_and(fits)
}

/// The fastest instruction for these integer factors, if there is one. Bytes can be widened as they are loaded.
pub fn dot_for(machine: &Machine, broadcast: Expr, vector: Expr) -> Option<Dot> {
    let [a, b] = [broadcast, vector].map(Expr::dtype);
    machine.integer_dot(|dot| {
        let [left, right] = dot.operands;
        // So few bits serve as either operand, and keep every sum of two products small.
        if is_nibble(vector) {
            return a == right;
        }
        let can_widen = left.bytes() > 1 && a.range().lies_in(left.range()) && b.range().lies_in(right.range());
        let is_swapped = [b, a] == dot.operands && dot.limit.is_none();
        (can_widen && b.is_signed_integer()) || is_swapped || ([a, b] == dot.operands && is_within_limit(dot, vector))
    })
}
