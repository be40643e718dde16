//! Constructors of formulas. Each folds constants and applies the rules that hold for every value.

use super::{Expr, Node};
use crate::{
    Binary, DType, Dim, Tensor, Unary, Var,
    scalar::{self, Bits},
};
use std::{ops, rc::Rc};

/// Polynomials multiply out, so integer arithmetic stays symbolic only while it is this small.
const MOST_SYMBOLIC_TERMS: usize = 24;

/// TensorFlow's exporters keep shapes in `i32`. To keep those symbolic, no one size is taken to exceed 2²⁸.
fn is_small_sum_of_sizes(dim: Dim) -> bool {
    let limit = |var: Var| if var.is_index() { i64::MAX } else { 1 << 28 };
    dim.magnitude(&limit) <= f64::from(i32::MAX)
}

/// An operand: a formula, or a number that takes the type of the formula beside it.
pub trait Operand {
    fn like(self, other: Expr) -> Expr;
}

impl Operand for Expr {
    fn like(self, _: Expr) -> Expr {
        self
    }
}

impl Operand for f64 {
    fn like(self, other: Expr) -> Expr {
        Expr::float(other.dtype(), self)
    }
}

impl Operand for i64 {
    fn like(self, other: Expr) -> Expr {
        Expr::int(other.dtype(), self)
    }
}

impl Operand for Dim {
    fn like(self, other: Expr) -> Expr {
        Expr::index(self).cast(other.dtype())
    }
}

macro_rules! unary_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(self) -> Expr {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(self, other: impl Operand) -> Expr {
            self.binary(Binary::$op, other.like(self))
        }
    )*};
}

impl Expr {
    pub fn constant(dtype: DType, bits: Bits) -> Expr {
        Expr::new(Node::Const(bits), dtype)
    }

    pub fn float(dtype: DType, value: f64) -> Expr {
        Expr::constant(dtype, scalar::from_f64(dtype, value))
    }

    pub fn int(dtype: DType, value: i64) -> Expr {
        Expr::constant(dtype, scalar::cast(DType::I64, dtype, value as Bits))
    }

    /// An integer expression as an `i64` value.
    pub fn index(dim: impl Into<Dim>) -> Expr {
        Expr::from_dim(DType::I64, dim.into())
    }

    /// A condition as a `bool` value.
    pub fn condition(holds: Dim) -> Expr {
        Expr::from_dim(DType::Bool, holds)
    }

    pub(crate) fn from_dim(dtype: DType, dim: Dim) -> Expr {
        dim.constant().map_or_else(|| Expr::new(Node::Index(dim), dtype), |value| Expr::int(dtype, value))
    }

    /// `dim` as a value of `dtype`, if it surely fits.
    fn fitting(dtype: DType, dim: Dim) -> Option<Expr> {
        let fits = match dtype {
            DType::Bool | DType::I64 => true,
            DType::I32 if is_small_sum_of_sizes(dim) => true,
            _ => dtype.is_integer() && dim.range().lies_in(dtype.range()),
        };
        (fits && dim.terms().len() <= MOST_SYMBOLIC_TERMS).then(|| Expr::from_dim(dtype, dim))
    }

    /// The value as an integer expression on which arithmetic cannot wrap around.
    fn as_small_dim(self) -> Option<Dim> {
        self.as_dim().filter(|dim| {
            dim.terms().iter().all(|term| term.coefficient.unsigned_abs() < 1 << 28 && term.factors.len() < 8)
        })
    }

    /// A load that is kept as it is. [`Tensor::at`] also looks through views and constants.
    pub(crate) fn load(tensor: Tensor, index: Vec<Dim>) -> Expr {
        Expr::new(Node::Load(tensor, index), tensor.dtype())
    }

    pub fn unary(self, op: Unary) -> Expr {
        let dtype = self.dtype();
        match (op, self.as_constant(), self.as_small_dim()) {
            (_, Some(bits), _) => Expr::constant(dtype, scalar::unary(op, dtype, bits)),
            (Unary::Floor | Unary::Ceil | Unary::Round, ..) if !dtype.is_float() => self,
            (Unary::Neg, ..) if !dtype.is_float() => Expr::int(dtype, 0) - self,
            (Unary::Abs, ..) if dtype.is_signed_integer() => self.max(-self),
            (Unary::Abs, ..) if !dtype.is_float() => self,
            _ => {
                assert!(dtype.is_float(), "{op:?} needs a float, not {dtype}");
                Expr::new(Node::Unary(op, self), dtype)
            }
        }
    }

    pub fn binary(self, op: Binary, other: Expr) -> Expr {
        let dtype = self.dtype();
        assert_eq!(dtype, other.dtype(), "the operands of {op:?} differ in type");
        let result = if op.is_comparison() { DType::Bool } else { dtype };
        if let (Some(a), Some(b)) = (self.as_constant(), other.as_constant()) {
            return Expr::constant(result, scalar::binary(op, dtype, a, b));
        }
        if let Some(folded) = self.symbolic_binary(op, other).and_then(|dim| Expr::fitting(result, dim)) {
            return folded;
        }
        let is = |operand: Expr, value: i64| operand == Expr::int(dtype, value);
        match op {
            Binary::Mul | Binary::Div if is(other, 1) => self,
            Binary::Mul if is(self, 1) => other,
            Binary::Sub | Binary::Shl | Binary::Shr if is(other, 0) => self,
            // For floats, adding 0 would turn −0 into 0.
            Binary::Add | Binary::Or | Binary::Xor if !dtype.is_float() && is(other, 0) => self,
            Binary::Add | Binary::Or | Binary::Xor if !dtype.is_float() && is(self, 0) => other,
            Binary::And if dtype == DType::Bool && is(other, 1) => self,
            Binary::And if dtype == DType::Bool && is(self, 1) => other,
            Binary::Min if dtype == DType::Bool => self & other,
            Binary::Max if dtype == DType::Bool => self | other,
            Binary::Pow if let Some(power) = self.power_by_roots(other) => power,
            _ => Expr::new(Node::Binary(op, self, other), result),
        }
    }

    /// Products and square roots, which have vector instructions, for a small multiple of ¼ as the exponent.
    fn power_by_roots(self, exponent: Expr) -> Option<Expr> {
        let quarters = 4.0 * scalar::to_f64(self.dtype(), exponent.as_constant()?);
        let count = (quarters.fract() == 0.0 && quarters.abs() <= 16.0).then_some(quarters.abs() as usize)?;
        // A fractional power of −0 or −∞ is that of its magnitude.
        let unsigned = || self.equals(f64::NEG_INFINITY).select(f64::INFINITY.like(self), self + 0.0);
        let base = if count % 4 == 0 { self } else { unsigned() };
        let factors = [(base, count / 4), (base.sqrt(), count / 2 % 2), (base.sqrt().sqrt(), count % 2)];
        // Each factor is inverted, since their product may overflow where its inverse does not.
        let signed = |factor: Expr| if quarters < 0.0 { 1.like(self) / factor } else { factor };
        let repeated = factors.into_iter().flat_map(|(factor, times)| std::iter::repeat_n(signed(factor), times));
        Some(repeated.fold(1.like(self), |product, factor| product * factor))
    }

    fn symbolic_binary(self, op: Binary, other: Expr) -> Option<Dim> {
        if matches!(op, Binary::Min | Binary::Max) {
            let a = self.as_dim()?;
            let b = other.as_dim()?;
            return Some(if op == Binary::Min { a.smaller(b) } else { a.larger(b) });
        }
        let a = self.as_small_dim()?;
        let b = other.as_small_dim()?;
        let is_bool = self.dtype() == DType::Bool;
        // Truncation is flooring with the sign taken out.
        let sign = || a.at_least(0).select(1, -1);
        Some(match op {
            Binary::Add if !is_bool => a + b,
            Binary::Sub if !is_bool => a - b,
            Binary::Mul => a * b,
            Binary::Div if b.can_divide(a) => sign() * (a.larger(-a) / b),
            Binary::Rem if b.is_non_negative() => sign() * a.larger(-a).wrapped(b),
            Binary::And if is_bool => a.and(b),
            Binary::Or if is_bool => a.or(b),
            Binary::Xor if is_bool && b.is(1) => a.not(),
            Binary::Eq => a.equals(b),
            Binary::Lt => a.below(b),
            Binary::Le => b.at_least(a),
            _ => return None,
        })
    }

    unary_methods!(abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, round Round, exp Exp, log Log, erf Erf, tanh Tanh, sin Sin, cos Cos);
    binary_methods!(min Min, max Max, pow Pow, equals Eq, less Lt, at_most Le);

    pub fn greater(self, other: impl Operand) -> Expr {
        other.like(self).less(self)
    }

    pub fn at_least(self, other: impl Operand) -> Expr {
        other.like(self).at_most(self)
    }

    /// `values[at]`, of which there is at least one.
    pub(crate) fn choice(at: Var, values: &[Expr]) -> Expr {
        let (&last, others) = values.split_last().expect("there are values");
        let is_before = |position: usize| Expr::condition(Dim::from(at).below(position + 1));
        others.iter().enumerate().rev().fold(last, |rest, (position, &value)| is_before(position).select(value, rest))
    }

    pub fn is_nan(self) -> Expr {
        !self.equals(self)
    }

    pub fn clamp(self, low: impl Operand, high: impl Operand) -> Expr {
        self.max(low).min(high)
    }

    pub fn sigmoid(self) -> Expr {
        1.0.like(self) / ((-self).exp() + 1.0)
    }

    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Expr {
        let factor = factor.like(self);
        let addend = addend.like(self);
        match (self.as_constant(), factor.as_constant()) {
            _ if !self.dtype().is_float() || factor == 1.0.like(self) => self * factor + addend,
            (Some(_), Some(_)) => self * factor + addend,
            _ => Expr::new(Node::MulAdd(self, factor, addend), self.dtype()),
        }
    }

    pub fn cast(self, to: DType) -> Expr {
        let from = self.dtype();
        match self.node() {
            _ if from == to => self,
            Node::Const(bits) => Expr::constant(to, scalar::cast(from, to, bits)),
            Node::Cast(inner) if inner.dtype() == to && to.is_narrow_float() => inner,
            // A 16-bit float is cast only from and to `f32`.
            _ if (from.is_narrow_float() || to.is_narrow_float()) && ![from, to].contains(&DType::F32) => {
                self.cast(DType::F32).cast(to)
            }
            _ if to == DType::Bool => !self.equals(0),
            Node::Index(dim) => Expr::fitting(to, dim).unwrap_or_else(|| Expr::new(Node::Cast(self), to)),
            // A cast that loses nothing need not be made before another.
            Node::Cast(inner)
                if inner.dtype().is_integer() && from.is_integer() && inner.dtype().range().lies_in(from.range()) =>
            {
                inner.cast(to)
            }
            _ => Expr::new(Node::Cast(self), to),
        }
    }

    /// The same bits as another type of the same width.
    pub fn bitcast(self, to: DType) -> Expr {
        assert_eq!(self.dtype().bytes(), to.bytes(), "a bitcast keeps the width");
        let from = self.dtype();
        match self.node() {
            _ if from == to || (from.is_integer() && to.is_integer()) => self.cast(to),
            Node::Const(bits) => Expr::constant(to, scalar::wrap(to, bits)),
            Node::Bitcast(inner) if from.bytes() == 2 => inner.bitcast(to),
            // The bits of a 16-bit float are a `u16`.
            _ if from == DType::I16 => self.cast(DType::U16).bitcast(to),
            _ if to == DType::I16 => self.bitcast(DType::U16).cast(to),
            _ => Expr::new(Node::Bitcast(self), to),
        }
    }

    /// An `i32` whose low bits are those of this narrow number.
    pub fn bits(self) -> Expr {
        self.bitcast(self.dtype().moved_as()).cast(DType::I32)
    }

    /// `then` where this boolean holds, else `otherwise`. Both are evaluated.
    pub fn select(self, then: Expr, otherwise: impl Operand) -> Expr {
        let otherwise = otherwise.like(then);
        assert_eq!((self.dtype(), then.dtype()), (DType::Bool, otherwise.dtype()), "the types of a select");
        let symbolic =
            || Expr::fitting(then.dtype(), self.as_dim()?.select(then.as_small_dim()?, otherwise.as_small_dim()?));
        match self.as_constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => symbolic().unwrap_or_else(|| Expr::new(Node::Select(self, then, otherwise), then.dtype())),
        }
    }

    /// See [`Node::Rarely`].
    pub(crate) fn rarely(self, then: Expr, otherwise: Option<Expr>) -> Expr {
        match self.as_constant() {
            Some(_) => self.select(then, otherwise.unwrap_or(then)),
            None => Expr::new(Node::Rarely(self, then, otherwise), then.dtype()),
        }
    }

    /// The condition under which a map of this formula is computed, if it is partial.
    pub(crate) fn partial_condition(self) -> Option<Expr> {
        if let Node::Rarely(holds, _, None) = self.node() { Some(holds) } else { None }
    }

    /// `then` where `holds`, else `otherwise`. Only that side is evaluated.
    pub fn guard(holds: Dim, then: Expr, otherwise: impl Operand) -> Expr {
        let otherwise = otherwise.like(then);
        assert_eq!(then.dtype(), otherwise.dtype(), "the sides of a guard differ in type");
        match (then.node(), otherwise.node()) {
            _ if holds.constant().is_some() || then == otherwise => Expr::condition(holds).select(then, otherwise),
            (Node::Const(_) | Node::Index(_), Node::Const(_) | Node::Index(_)) => {
                Expr::condition(holds).select(then, otherwise)
            }
            // Two pieces of one tensor, as in a roll, are one load.
            (Node::Load(a, first), Node::Load(b, second))
                if a == b && first.iter().chain(&second).all(|at| at.terms().len() <= 6) =>
            {
                Expr::load(a, first.iter().zip(&second).map(|(&first, &second)| holds.select(first, second)).collect())
            }
            (Node::Guard(inner, value, fill), _) if fill == otherwise => Expr::guard(holds.and(inner), value, fill),
            _ => Expr::new(Node::Guard(holds, then, otherwise), then.dtype()),
        }
    }

    /// Combines `body` over every index of `extents`, by `Add`, `Mul`, `Min` or `Max`.
    pub fn reduce(op: Binary, extents: &[Dim], body: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        let vars = Vec::from_iter((0..).zip(extents).map(|(axis, &extent)| Var::index(&format!("r{axis}"), extent)));
        let index: Vec<Dim> = vars.iter().map(|&var| var.into()).collect();
        body(&index).reduced(op, vars)
    }

    pub fn sum(extents: &[Dim], body: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        Expr::reduce(Binary::Add, extents, body)
    }

    pub fn reduced(self, op: Binary, mut vars: Vec<Var>) -> Expr {
        vars.retain(|var| !var.extent().is(1));
        if vars.iter().any(|var| var.extent().is(0)) {
            return Expr::constant(self.dtype(), scalar::identity(op, self.dtype()));
        }
        if vars.is_empty() { self } else { Expr::new(Node::Reduce(op, vars, self), self.dtype()) }
    }

    /// Uses this integer as an index below `extent`. Any other value fails the run with `fault`.
    pub fn lookup(self, extent: Dim, fault: &str, body: impl FnOnce(Dim) -> Expr) -> Expr {
        let var = Var::index("at", extent);
        self.cast(DType::I64).looked_up(var, fault.into(), body(var.into()))
    }

    pub fn looked_up(self, var: Var, fault: Rc<str>, body: Expr) -> Expr {
        // A body that holds a reduction over the position's range has to keep the variable.
        match self.as_dim() {
            Some(position) if position.within(var.extent()).is(1) && !body.has_extent_using(var) => {
                body.substitute(&[(var, position)])
            }
            _ => Expr::new(Node::Lookup { var, position: self, fault, body }, body.dtype()),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Binary::$op, other.like(self))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.unary(Unary::Neg)
    }
}

/// Logical on booleans, bitwise on integers.
impl ops::Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        self ^ -1
    }
}
