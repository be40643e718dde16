//! Operations that a pass or a target has a quicker way for. All else goes by their expansion into plain arithmetic.

use super::{Expr, Node};
use crate::DType;
use strum::{Display, EnumString};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Composite {
    /// `(word, shift, bits)`, all `i32`: the unsigned integer of so many bits from that place in the word.
    Field,
    /// `(steps, zero, low, high)`, all `f32`: the `i32` nearest to `steps`, plus `zero`, within the limits. NaN gives 0.
    Quantize,
    /// `(word, low, high)`, all `i32`: the word's low 16 bits, with their sign, within the limits.
    Saturate,
    /// Some `i8`, and then as many again: the `i32` sum of their products.
    Dot,
}

impl Composite {
    pub fn of(self, operands: &[Expr]) -> Expr {
        if operands.iter().all(|operand| operand.as_constant().is_some()) {
            return self.expansion(operands);
        }
        Expr::new(Node::Composite(self, operands.to_vec()), DType::I32)
    }

    pub fn expansion(self, operands: &[Expr]) -> Expr {
        match (self, operands) {
            (Self::Field, &[word, shift, bits]) => (word >> shift) & ((Expr::int(DType::I32, 1) << bits) - 1),
            (Self::Quantize, &[steps, zero, low, high]) => {
                let shifted = if zero.as_constant() == Some(0) { steps.round() } else { steps.round() + zero };
                shifted.clamp(low, high).cast(DType::I32)
            }
            (Self::Saturate, &[word, low, high]) => word.cast(DType::I16).cast(DType::I32).clamp(low, high),
            (Self::Dot, _) => {
                let (left, right) = operands.split_at(operands.len() / 2);
                let products = left.iter().zip(right).map(|(a, b)| a.cast(DType::I32) * b.cast(DType::I32));
                products.fold(Expr::int(DType::I32, 0), |sum, product| sum + product)
            }
            _ => unreachable!("{self:?} does not take {} operands", operands.len()),
        }
    }
}

impl Expr {
    /// See [`Composite::Field`].
    pub fn field(self, shift: impl super::Operand, bits: i64) -> Expr {
        Composite::Field.of(&[self, shift.like(self), Expr::int(DType::I32, bits)])
    }

    /// The operands, if this is such an operation.
    pub(crate) fn as_composite<const N: usize>(self, kind: Composite) -> Option<[Expr; N]> {
        let Node::Composite(own, operands) = self.node() else { return None };
        operands.try_into().ok().filter(|_| own == kind)
    }
}
