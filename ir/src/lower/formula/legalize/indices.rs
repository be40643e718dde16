//! Index arithmetic that differs between lanes, in vectors of 32-bit integers.

use crate::{
    Binary, DType, Dim, Expr, Node, Unary, Var,
    dim::{Atom, Range},
    loops::{Op, Type, Value},
    lower::{Integers, formula::Emitter},
};

/// Whether lanes can compute `dim`, given that the parts that they share are computed as scalars.
pub fn fits_lanes(dim: Dim, lane: Var) -> bool {
    let is_small = |dim: Dim, bits: u32| dim.range().lies_in(Range::new(-(1 << bits), 1 << bits));
    dim.atoms().into_iter().filter(|atom| atom.uses(lane)).all(|atom| match atom {
        Atom::Var(_) => true,
        Atom::Div(number, divisor) | Atom::Mod(number, divisor) => {
            divisor.constant().is_some_and(|divisor| is_small(number, if divisor.count_ones() == 1 { 30 } else { 20 }))
        }
        // Lanes differ by little, so a uniform part that is far from 0 can be clamped.
        Atom::NonNegative(operand) => is_small(operand.filtered(|term| term.uses(lane)), 28),
        Atom::Min(a, b) | Atom::Max(a, b) => is_small(a, 30) && is_small(b, 30),
        Atom::Page(..) => false,
    })
}

/// A comparison of an `i64` that all lanes share with an index that they do not, in 32 bits.
pub fn narrowed_comparison(expr: Expr, lane: Var) -> Option<Expr> {
    const REACH: i64 = 1 << 27;
    let Node::Binary(op, a, b) = expr.node() else { return None };
    let (uniform, index) = if a.uses(lane) { (b, a.as_dim()?) } else { (a, b.as_dim()?) };
    // A small index is compared whole, so that the uniform side stays the same all along the loop.
    let is_small = index.range().lies_in(Range::new(-REACH, REACH));
    let varying = if is_small { index } else { index.filtered(|term| term.uses(lane)) };
    let is_near =
        varying.range().lies_in(Range::new(-REACH, REACH)) && index.range().lies_in(Range::new(-1 << 61, 1 << 61));
    if !op.is_comparison() || uniform.dtype() != DType::I64 || uniform.uses(lane) || !is_near {
        return None;
    }
    // Whatever lies beyond all lanes compares as the nearest such value does.
    let base = index - varying;
    let uniform = (uniform.clamp(base - (REACH + 1), base + (REACH + 1)) - base).cast(DType::I32);
    let varying = Expr::index(varying).cast(DType::I32);
    Some(if a.uses(lane) { varying.binary(op, uniform) } else { uniform.binary(op, varying) })
}

/// An integer expression in each lane, modulo 2³².
pub fn integer_lanes(e: &mut Emitter, dim: Dim) -> Value {
    let lane = e.lane.expect("this is vector code");
    let uniform = e.integer(dim.filtered(|term| !term.uses(lane)));
    let mut sum = e.vector(uniform, DType::I32);
    for term in dim.terms().iter().filter(|term| term.uses(lane)) {
        let (varying, uniform): (Vec<Atom>, Vec<Atom>) = term.factors.iter().partition(|atom| atom.uses(lane));
        let scale = uniform.into_iter().fold(Dim::from(term.coefficient), |scale, atom| scale * atom);
        let scale = e.integer(scale);
        let mut product = e.vector(scale, DType::I32);
        for atom in varying {
            let factor = atom_lanes(e, atom, lane);
            product = match atom {
                Atom::NonNegative(_) => e.code.binary(Binary::And, product, factor),
                _ if e.code.constant_of(product) == Some(1) => factor,
                _ => e.code.binary(Binary::Mul, product, factor),
            };
        }
        sum = if e.code.constant_of(sum) == Some(0) { product } else { e.code.binary(Binary::Add, sum, product) };
    }
    sum
}

/// A condition comes as a mask.
fn atom_lanes(e: &mut Emitter, atom: Atom, lane: Var) -> Value {
    match atom {
        Atom::Var(_) => e.code.pure(Type::INTS, Op::Iota),
        Atom::Page(..) => unreachable!("lanes read no page table"),
        Atom::NonNegative(operand) => {
            let varying = operand.filtered(|term| term.uses(lane));
            let limit = integer_lanes(e, (varying - operand - 1).clamped(-(1 << 30), 1 << 30));
            let varying = integer_lanes(e, varying);
            e.code.binary(Binary::Lt, limit, varying)
        }
        Atom::Min(a, b) | Atom::Max(a, b) => {
            let a = integer_lanes(e, a);
            let b = integer_lanes(e, b);
            e.code.binary(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b)
        }
        Atom::Mod(number, divisor) => {
            let quotient = atom_lanes(e, Atom::Div(number, divisor), lane);
            let number = integer_lanes(e, number);
            let divisor = integer_lanes(e, divisor);
            let whole = e.code.binary(Binary::Mul, quotient, divisor);
            e.code.binary(Binary::Sub, number, whole)
        }
        Atom::Div(number, divisor) => {
            let number = integer_lanes(e, number);
            let divisor = divisor.estimate();
            if divisor.count_ones() == 1 {
                return e.code.shr(number, i64::from(divisor.ilog2()));
            }
            // Half a unit keeps the product clear of every integer, for numbers of 20 bits.
            let [half, reciprocal] = [0.5, 1.0 / divisor as f64].map(|value| e.value(Expr::float(DType::F32, value)));
            let number = e.code.pure(Type::FLOATS, Op::Convert(number));
            let centred = e.code.binary(Binary::Add, number, half);
            let quotient = e.code.binary(Binary::Mul, centred, reciprocal);
            let floor = e.code.pure(Type::FLOATS, Op::Unary(Unary::Floor, quotient));
            e.code.pure(Type::INTS, Op::Convert(floor))
        }
    }
}
