//! Integer expressions as text, in the form that messages and dumps show.

use super::{Atom, Dim, Term};
use std::fmt::{self, Display, Formatter};

/// An expression in parentheses, unless it is a number or a variable.
struct Operand(Dim);

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let is_simple = self.0.constant().is_some() || self.0.as_var().is_some();
        if is_simple { write!(f, "{}", self.0) } else { write!(f, "({})", self.0) }
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Self::Var(var) => write!(f, "{var}"),
            Self::Div(a, b) => write!(f, "{}/{}", Operand(a), Operand(b)),
            Self::Mod(a, b) => write!(f, "{}%{}", Operand(a), Operand(b)),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::NonNegative(a) => {
                let positive = a.filtered(|term| term.coefficient > 0);
                write!(f, "[{positive} >= {}]", positive - a)
            }
        }
    }
}

fn write_magnitude(term: &Term, f: &mut Formatter) -> fmt::Result {
    let magnitude = term.coefficient.unsigned_abs();
    let mut parts: Vec<String> =
        (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string()).into_iter().collect();
    let is_product = parts.len() + term.factors.len() > 1;
    parts.extend(term.factors.iter().map(|atom| match atom {
        Atom::Div(..) | Atom::Mod(..) if is_product => format!("({atom})"),
        _ => atom.to_string(),
    }));
    f.write_str(&parts.join("*"))
}

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut terms = self.terms().to_vec();
        terms.sort_by_key(|term| (term.factors.is_empty(), term.coefficient < 0, -term.coefficient.saturating_abs()));
        for (position, term) in terms.iter().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            write_magnitude(term, f)?;
        }
        if terms.is_empty() { f.write_str("0") } else { Ok(()) }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}
