//! Formulas as text. A shared subformula is written once, under a name.

use super::{Contraction, Expr, Node};
use crate::{Binary, DType, Tensor, Var, scalar};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::fmt::{self, Display};

/// The items, separated by commas.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().join(", ")
}

#[rustfmt::skip]
pub const SIGNS: [(&str, Binary); 13] = {
    use Binary::*;
    [
        ("+", Add), ("-", Sub), ("*", Mul), ("/", Div), ("%", Rem), ("&", And), ("|", Or), ("^", Xor),
        ("<<", Shl), (">>", Shr), ("==", Eq), ("<=", Le), ("<", Lt),
    ]
};

impl Expr {
    /// The formula as text, with tensors called what `name` says.
    pub fn show(self, name: &mut impl FnMut(Tensor) -> String) -> String {
        let nodes = self.nodes();
        let uses = nodes.iter().flat_map(|expr| expr.operands()).counts();
        let mut texts = FxHashMap::<Expr, String>::default();
        let mut shared = Vec::new();
        for expr in nodes {
            let mut text = expr.show_node(name, |operand| &texts[&operand]);
            if uses.get(&expr).is_some_and(|&count| count > 1) && expr.weight() > 1 {
                shared.push(format!("v{} = {text}", shared.len()));
                text = format!("v{}", shared.len() - 1);
            }
            texts.insert(expr, text);
        }
        if shared.is_empty() { texts[&self].clone() } else { format!("{} where {}", texts[&self], shared.join("; ")) }
    }

    fn show_node<'a>(self, name: &mut impl FnMut(Tensor) -> String, text: impl Fn(Expr) -> &'a String) -> String {
        let dtype = self.dtype();
        let ranges = |vars: &[Var]| list(vars.iter().map(|var| format!("{var}<{}", var.extent())));
        match self.node() {
            Node::Const(bits) if dtype == DType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Node::Const(bits) => format!("{}", scalar::to_f64(dtype, bits)),
            Node::Index(dim) => format!("{dtype}({dim})"),
            Node::Load(tensor, index) => format!("{}[{}]", name(tensor), list(index)),
            Node::Unary(op, a) => format!("{op}({})", text(a)),
            Node::Binary(op, a, b) => match SIGNS.into_iter().find(|&(_, signed)| signed == op) {
                Some((sign, _)) => format!("({} {sign} {})", text(a), text(b)),
                None => format!("{op}({}, {})", text(a), text(b)),
            },
            Node::MulAdd(a, b, c) => format!("fma({}, {}, {})", text(a), text(b), text(c)),
            Node::Cast(a) => format!("{dtype}({})", text(a)),
            Node::Bitcast(a) => format!("bits_as_{dtype}({})", text(a)),
            Node::Composite(kind, operands) => format!("{kind}({})", list(operands.into_iter().map(text))),
            Node::Select(holds, a, b) => format!("select({}, {}, {})", text(holds), text(a), text(b)),
            node @ Node::Rarely(..) => format!("rarely({})", list(node.operands().into_iter().map(text))),
            Node::Guard(holds, a, b) => format!("(if {holds} then {} else {})", text(a), text(b)),
            Node::Reduce(Binary::Add, vars, body) => format!("sum({}: {})", ranges(&vars), text(body)),
            Node::Reduce(op, vars, body) => format!("{op}({}: {})", ranges(&vars), text(body)),
            Node::Contraction(Contraction { depth, factors: [a, b], .. }) => {
                format!("contract({}: {} * {})", ranges(&depth), text(a), text(b))
            }
            Node::Lookup { var, position, body, .. } => {
                format!("lookup({var}<{} = {}: {})", var.extent(), text(position), text(body))
            }
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.show(&mut |tensor| format!("t{}", tensor.id())))
    }
}
