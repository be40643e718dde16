//! One line of a table of operators.

use crate::node::ImportFn;

pub struct Operator {
    pub name: &'static str,
    pub import: ImportFn,
    /// What the spec allows and aotc refuses, or does in a way that users should know.
    pub limits: &'static str,
}

pub const fn op(name: &'static str, import: ImportFn) -> Operator {
    Operator { name, import, limits: "" }
}

impl Operator {
    pub const fn limited(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }
}
