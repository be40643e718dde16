//! Integer expressions as loop-IR arithmetic, for kernels and for the code that launches them.

use crate::{
    Binary, DType, Dim, Var,
    dim::{Atom, Range, Term},
    loops::{Address, Builder, Op, Type, Value},
    page_table,
};

/// A context that can give a value to each variable of an expression.
pub trait Integers: AsMut<Builder> {
    fn variable(&mut self, var: Var) -> Value;

    /// The product of two values that are not conditions.
    fn multiply(&mut self, a: Value, b: Value) -> Value {
        self.as_mut().mul(a, b)
    }

    /// What a dividend is known to lie in.
    fn range_of(&self, dim: Dim) -> Range {
        dim.range()
    }

    /// Like [`Integers::compute`]. A context may remember results here.
    fn integer(&mut self, dim: Dim) -> Value {
        self.compute(dim)
    }

    /// Terms are added from the outermost loop inward, so each partial sum is hoisted as far as it can go.
    fn compute(&mut self, dim: Dim) -> Value {
        let mut terms: Vec<(Value, bool)> = dim.terms().iter().map(|term| magnitude(self, term)).collect();
        let builder = self.as_mut();
        terms.sort_by_key(|&(value, is_negative)| (builder.depth(value), is_negative));
        let zero = builder.int(0);
        let add =
            |sum, (value, is_negative)| if is_negative { builder.sub(sum, value) } else { builder.add(sum, value) };
        terms.into_iter().fold(zero, add)
    }
}

/// The term without its sign, and whether it is negative.
fn magnitude<C: Integers + ?Sized>(context: &mut C, term: &Term) -> (Value, bool) {
    let (conditions, numbers): (Vec<Atom>, Vec<Atom>) =
        term.factors.iter().partition(|atom| matches!(atom, Atom::NonNegative(_)));
    let is_one_atom = term.factors.len() == 1 && term.coefficient == 1;
    let mut sorted = |atoms: Vec<Atom>| {
        let value = |each: Atom| if is_one_atom { atom(context, each) } else { context.integer(each.into()) };
        let mut values: Vec<Value> = atoms.into_iter().map(value).collect();
        values.sort_by_key(|&value| context.as_mut().depth(value));
        values
    };
    let conditions = sorted(conditions);
    let numbers = sorted(numbers);
    let coefficient = context.as_mut().int(term.coefficient.wrapping_abs());
    let product = numbers.into_iter().fold(coefficient, |product, factor| context.multiply(product, factor));
    let builder = context.as_mut();
    let holds = conditions.into_iter().reduce(|a, b| builder.and(a, b));
    (holds.map_or(product, |holds| builder.mul(product, holds)), term.coefficient < 0)
}

fn atom<C: Integers + ?Sized>(context: &mut C, atom: Atom) -> Value {
    match atom {
        Atom::Var(var) => context.variable(var),
        Atom::Div(number, divisor) => divide(context, number, divisor),
        Atom::Mod(number, divisor) if let Some(power) = divisor.constant().filter(|it| it.count_ones() == 1) => {
            let number = context.integer(number);
            context.as_mut().and(number, power - 1)
        }
        Atom::Mod(number, divisor) => {
            let quotient = divide(context, number, divisor);
            let number = context.integer(number);
            let divisor = context.integer(divisor);
            let divisor = context.as_mut().max(divisor, 1);
            let whole = context.as_mut().mul(quotient, divisor);
            context.as_mut().sub(number, whole)
        }
        Atom::Min(a, b) | Atom::Max(a, b) => {
            let a = context.integer(a);
            let b = context.integer(b);
            context.as_mut().binary(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b)
        }
        Atom::NonNegative(operand) => {
            let offset = operand.constant_term();
            let is_negated = operand.terms().iter().all(|term| term.coefficient < 0 || term.factors.is_empty());
            let varying = context.integer(if is_negated { -operand + offset } else { operand - offset });
            let builder = context.as_mut();
            if is_negated { builder.le(varying, offset) } else { builder.le(offset.wrapping_neg(), varying) }
        }
        Atom::Page(table, entry) => {
            let table = context.integer(table);
            let entry = context.integer(entry);
            page_number(context.as_mut(), table, entry)
        }
    }
}

/// The entry is clamped, because addresses are also computed for prefetches and ahead of the guards of their loads.
fn page_number(builder: &mut Builder, table: Value, entry: Value) -> Value {
    let last = builder.pure(Type::Int, Op::Load(DType::I64, Address::new(table, page_table::LAST)));
    let at_most_last = builder.min(entry, last);
    let entry = builder.max(at_most_last, 0);
    let index = Some(builder.mul(entry, 8));
    builder.pure(Type::Int, Op::Load(DType::I64, Address { base: table, index, offset: page_table::ENTRIES }))
}

fn divide<C: Integers + ?Sized>(context: &mut C, number: Dim, divisor: Dim) -> Value {
    let range = context.range_of(number);
    if let Some(quotient) = divisor.constant().and_then(|divisor| divide_in_parts(context, number, divisor)) {
        return quotient;
    }
    let value = context.integer(number);
    let by = context.integer(divisor);
    let builder = context.as_mut();
    match divisor.constant() {
        Some(power) if power.count_ones() == 1 => builder.shr(value, i64::from(power.ilog2())),
        Some(divisor) if is_small(range) && divisor < 1 << 31 => divide_small(builder, value, divisor),
        _ => {
            // The division may be hoisted out of the guard that keeps its divisor positive.
            let by = builder.max(by, 1);
            if range.low >= 0 {
                return builder.unsigned(Binary::Div, value, by);
            }
            // For a negative n, ⌊n / d⌋ is the complement of (the complement of n) / d.
            let sign = builder.shr(value, 63);
            let positive = builder.xor(value, sign);
            let quotient = builder.unsigned(Binary::Div, positive, by);
            builder.xor(quotient, sign)
        }
    }
}

fn is_small(range: Range) -> bool {
    range.lies_in(Range::new(0, i32::MAX.into()))
}

/// Rounding the reciprocal up is exact for every 31-bit number.
fn divide_small(builder: &mut Builder, value: Value, divisor: i64) -> Value {
    let shift = 32 + divisor.ilog2();
    let scaled = builder.mul(value, ((1u64 << shift).div_ceil(divisor as u64)) as i64);
    builder.unsigned(Binary::Shr, scaled, i64::from(shift))
}

/// The quotient of a tile's start, which may be anything, plus a position within the tile. Only the start takes a
/// division, and that leaves the loops.
fn divide_in_parts<C: Integers + ?Sized>(context: &mut C, number: Dim, divisor: i64) -> Option<Value> {
    if is_small(context.range_of(number)) || divisor.count_ones() == 1 || divisor < 1 {
        return None;
    }
    if let Some(Atom::Div(inner, first)) = number.as_atom() {
        return divide_in_parts(context, inner, first.constant()?.checked_mul(divisor)?);
    }
    let position = number.filtered(|term| is_small(context.range_of(term.clone().into())));
    if !position.has_index() || !is_small(context.range_of(position + divisor)) {
        return None;
    }
    let start = number - position;
    let whole = context.integer(Atom::Div(start, divisor.into()).into());
    let rest = context.integer(Atom::Mod(start, divisor.into()).into());
    let position = context.integer(position);
    let builder = context.as_mut();
    let rest = builder.add(rest, position);
    let more = divide_small(builder, rest, divisor);
    Some(builder.add(whole, more))
}
