//! Integer expressions as text, in the form that messages and dumps show.

use super::{Atom, Dim, Term, message::placeholder};
use std::fmt::{self, Display, Formatter};

/// Shared operands are written out at each use, so the text could be exponentially long.
const MOST_OPERATIONS: usize = 200;

#[derive(Default)]
struct Printer {
    operations: usize,
}

impl Printer {
    /// In parentheses, unless it is a number or a variable.
    fn operand(&mut self, dim: Dim) -> String {
        let is_simple = dim.constant().is_some() || dim.as_var().is_some();
        if is_simple { self.dim(dim) } else { format!("({})", self.dim(dim)) }
    }

    fn atom(&mut self, atom: Atom) -> String {
        self.operations += usize::from(!matches!(atom, Atom::Var(_)));
        match atom {
            Atom::Var(var) => var.to_string(),
            _ if self.operations > MOST_OPERATIONS => "...".into(),
            Atom::Div(a, b) => format!("{}/{}", self.operand(a), self.operand(b)),
            Atom::Mod(a, b) => format!("{}%{}", self.operand(a), self.operand(b)),
            Atom::Min(a, b) => format!("min({}, {})", self.dim(a), self.dim(b)),
            Atom::Max(a, b) => format!("max({}, {})", self.dim(a), self.dim(b)),
            Atom::Page(table, entry) => format!("{}[{}]", self.dim(table), self.dim(entry)),
            Atom::NonNegative(a) => {
                let positive = a.filtered(|term| term.coefficient > 0);
                format!("[{} >= {}]", self.dim(positive), self.dim(positive - a))
            }
        }
    }

    fn magnitude(&mut self, term: &Term) -> String {
        let magnitude = term.coefficient.unsigned_abs();
        let mut parts: Vec<String> =
            (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string()).into_iter().collect();
        let is_product = parts.len() + term.factors.len() > 1;
        parts.extend(term.factors.iter().map(|&atom| match atom {
            Atom::Div(..) | Atom::Mod(..) if is_product => format!("({})", self.atom(atom)),
            _ => self.atom(atom),
        }));
        parts.join("*")
    }

    fn dim(&mut self, dim: Dim) -> String {
        let mut terms = dim.terms().to_vec();
        let mut text = String::new();
        terms.sort_by_key(|term| (term.factors.is_empty(), term.coefficient < 0, -term.coefficient.saturating_abs()));
        for (position, term) in terms.iter().enumerate() {
            text += match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            text += &self.magnitude(term);
        }
        if terms.is_empty() { "0".into() } else { text }
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&placeholder(*self).unwrap_or_else(|| Printer::default().dim(*self)))
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}
