//! Complex numbers as pairs of formulas.

use aotc_ir::{Dim, Expr, Operand};
use std::ops;

/// The real part and the imaginary one.
#[derive(Clone, Copy)]
pub struct Complex(pub Expr, pub Expr);

impl ops::Add for Complex {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl ops::Sub for Complex {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

impl ops::Mul for Complex {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

impl Complex {
    /// From its parts 0 and 1.
    pub fn from_parts(part: impl Fn(Dim) -> Expr) -> Self {
        Self(part(0.into()), part(1.into()))
    }

    pub fn part(self, which: Dim) -> Expr {
        Expr::condition(which.at_least(1)).select(self.1, self.0)
    }

    pub fn scaled(self, factor: impl Operand + Copy) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }

    pub fn conjugate(self) -> Self {
        Self(self.0, -self.1)
    }
}
