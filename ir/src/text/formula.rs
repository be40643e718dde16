//! Reads integer expressions and formulas. They are simplified as they are built, like any others.

use super::cursor::{Cursor, Parsed};
use crate::{Binary, Composite, Contraction, DType, Dim, Expr, Tensor, Unary, Var, expr::SIGNS};
use rustc_hash::FxHashMap;

/// What the names in a line stand for.
#[derive(Default)]
pub struct Names {
    pub tensors: FxHashMap<String, Tensor>,
    /// A later one hides an earlier one of its name.
    pub vars: Vec<Var>,
}

impl Names {
    pub fn tensor(&self, name: &str) -> Parsed<Tensor> {
        self.tensors.get(name).copied().ok_or_else(|| format!("no tensor is named {name:?}"))
    }

    pub fn var(&self, name: &str) -> Option<Var> {
        self.vars.iter().rev().copied().find(|var| var.to_string() == name)
    }

    pub fn dim(&self, text: &mut Cursor) -> Parsed<Dim> {
        let mut sum = if text.eat("-") { -self.term(text)? } else { self.term(text)? };
        loop {
            if text.eat("+") {
                sum = sum + self.term(text)?;
            } else if text.eat("-") {
                sum = sum - self.term(text)?;
            } else {
                return Ok(sum);
            }
        }
    }

    fn term(&self, text: &mut Cursor) -> Parsed<Dim> {
        let mut product = self.factor(text)?;
        loop {
            if text.eat("*") {
                product = product * self.factor(text)?;
            } else if text.eat("/") {
                product = product / self.factor(text)?;
            } else if text.eat("%") {
                product = product % self.factor(text)?;
            } else {
                return Ok(product);
            }
        }
    }

    fn dim_before(&self, text: &mut Cursor, closer: &str) -> Parsed<Dim> {
        let dim = self.dim(text)?;
        text.expect(closer)?;
        Ok(dim)
    }

    fn factor(&self, text: &mut Cursor) -> Parsed<Dim> {
        if text.eat("(") {
            self.dim_before(text, ")")
        } else if text.eat("[") {
            Ok(self.dim_before(text, ">=")?.at_least(self.dim_before(text, "]")?))
        } else if text.eat("min(") {
            Ok(self.dim_before(text, ",")?.smaller(self.dim_before(text, ")")?))
        } else if text.eat("max(") {
            Ok(self.dim_before(text, ",")?.larger(self.dim_before(text, ")")?))
        } else {
            let start = *text;
            let word = text.word();
            let value = word.parse::<i64>().ok().map(Dim::from).or_else(|| self.var(word).map(Dim::from));
            value.map_or_else(|| start.fail("an integer, an index or a symbol"), Ok)
        }
    }

    /// The rest of a line, as the formula of a map with these axes and this type.
    pub fn formula(&mut self, text: Cursor, axes: &[Var], dtype: DType) -> Parsed<Expr> {
        let (main, shared) = text.rest().split_once(" where ").unwrap_or((text.rest(), ""));
        let shared = shared.split("; ").filter_map(|definition| definition.split_once(" = ")).collect();
        let mut reader = FormulaReader { names: self, shared, known: FxHashMap::default(), dtype };
        let mut text = Cursor::new(main);
        let formula = reader.with_indices(axes, |reader| reader.value(&mut text))?.typed(dtype);
        text.expect_end()?;
        Ok(formula)
    }
}

/// A number is printed without its type, and takes that of the formula beside it.
#[derive(Clone, Copy)]
enum Piece {
    Formula(Expr),
    Number(f64),
}

impl Piece {
    fn typed(self, dtype: DType) -> Expr {
        match self {
            Self::Formula(formula) => formula,
            Self::Number(number) => Expr::float(dtype, number),
        }
    }
}

struct FormulaReader<'a> {
    names: &'a mut Names,
    /// The text of each shared subformula. It is read where it is used, since it may use the indices there.
    shared: FxHashMap<&'a str, &'a str>,
    known: FxHashMap<(&'a str, Vec<Var>), Piece>,
    /// The type of numbers that stand beside no formula.
    dtype: DType,
}

impl<'a> FormulaReader<'a> {
    fn with_indices<T>(&mut self, indices: &[Var], read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.names.vars.len();
        self.names.vars.extend(indices);
        let result = read(self);
        self.names.vars.truncate(outer);
        result
    }

    /// The pieces as formulas of one type.
    fn alike<const N: usize>(&self, pieces: [Piece; N]) -> Parsed<[Expr; N]> {
        let own = |piece: &Piece| if let Piece::Formula(formula) = piece { Some(formula.dtype()) } else { None };
        let dtype = pieces.iter().find_map(own).unwrap_or(self.dtype);
        match pieces.iter().filter_map(own).find(|&other| other != dtype) {
            Some(other) => Err(format!("{dtype} and {other} are mixed")),
            None => Ok(pieces.map(|piece| piece.typed(dtype))),
        }
    }

    fn value_before(&mut self, text: &mut Cursor<'a>, closer: &str) -> Parsed<Piece> {
        let value = self.value(text)?;
        text.expect(closer)?;
        Ok(value)
    }

    /// The last arguments of a call, which have one type.
    fn arguments<const N: usize>(&mut self, text: &mut Cursor<'a>) -> Parsed<[Expr; N]> {
        let start = *text;
        let pieces = text.list(")", |text| self.value(text))?;
        pieces.try_into().map_or_else(|_| start.fail(&format!("{N} arguments")), |pieces| self.alike(pieces))
    }

    fn value(&mut self, text: &mut Cursor<'a>) -> Parsed<Piece> {
        if text.eat("(if ") {
            return self.guard(text).map(Piece::Formula);
        }
        if text.eat("(") {
            return self.infix(text).map(Piece::Formula);
        }
        let start = *text;
        let sign = if text.eat("-") { -1.0 } else { 1.0 };
        let word = text.word();
        if let Ok(number) = word.parse::<f64>() {
            Ok(Piece::Number(sign * number))
        } else if sign < 0.0 {
            start.fail("a number")
        } else if text.eat("[") {
            self.load(word, text).map(Piece::Formula)
        } else if text.eat("(") {
            self.call(word, text).map(Piece::Formula)
        } else {
            self.shared_value(word)
        }
    }

    fn shared_value(&mut self, name: &'a str) -> Parsed<Piece> {
        let key = (name, self.names.vars.clone());
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        // It is taken out meanwhile, so that one which uses itself is an error.
        let definition = self.shared.remove(name).ok_or_else(|| format!("no formula is named {name:?}"))?;
        let value = self.value(&mut Cursor::new(definition))?;
        self.shared.insert(name, definition);
        self.known.insert(key, value);
        Ok(value)
    }

    fn guard(&mut self, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let holds = self.names.dim_before(text, "then")?;
        let then = self.value_before(text, "else")?;
        let otherwise = self.value_before(text, ")")?;
        let [then, otherwise] = self.alike([then, otherwise])?;
        Ok(Expr::guard(holds, then, otherwise))
    }

    fn infix(&mut self, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let left = self.value(text)?;
        let Some((_, op)) = SIGNS.into_iter().find(|(sign, _)| text.eat(sign)) else { return text.fail("an operator") };
        let right = self.value_before(text, ")")?;
        let [left, right] = self.alike([left, right])?;
        Ok(left.binary(op, right))
    }

    fn load(&mut self, name: &str, text: &mut Cursor) -> Parsed<Expr> {
        let tensor = self.names.tensor(name)?;
        let index = text.list("]", |text| self.names.dim(text))?;
        if index.len() != tensor.rank() {
            return Err(format!("{name} has {} axes", tensor.rank()));
        }
        Ok(tensor.stored_at(index))
    }

    fn call(&mut self, name: &str, text: &mut Cursor<'a>) -> Parsed<Expr> {
        if let Ok(dtype) = name.parse() {
            return self.conversion(dtype, text);
        }
        if let Some(Ok(dtype)) = name.strip_prefix("bits_as_").map(str::parse) {
            return self.arguments(text).map(|[value]| value.bitcast(dtype));
        }
        if let Ok(op) = name.parse::<Unary>() {
            return self.arguments(text).map(|[value]| value.unary(op));
        }
        if let Ok(op) = name.parse::<Binary>() {
            return self.reduction_or_binary(op, text);
        }
        if let Ok(kind) = name.parse::<Composite>() {
            let pieces = text.list(")", |text| self.value(text))?;
            let [first] = self.alike([*pieces.first().ok_or("operands are missing")?])?;
            return Ok(kind.of(&Vec::from_iter(pieces.iter().map(|piece| piece.typed(first.dtype())))));
        }
        match name {
            "sum" => self.reduction_or_binary(Binary::Add, text),
            "fma" => self.arguments(text).map(|[a, b, addend]| a.mul_add(b, addend)),
            "select" => {
                let holds = self.value_before(text, ",")?.typed(DType::Bool);
                self.arguments(text).map(|[then, otherwise]| holds.select(then, otherwise))
            }
            "contract" => self.contraction(text),
            "lookup" => self.lookup(text),
            _ => Err(format!("no function is named {name:?}")),
        }
    }

    /// A cast and an integer expression are both printed as a call of their type.
    fn conversion(&mut self, dtype: DType, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let mut ahead = *text;
        if let Ok(dim) = self.names.dim_before(&mut ahead, ")") {
            *text = ahead;
            return Ok(if dtype == DType::Bool { Expr::condition(dim) } else { Expr::index(dim).cast(dtype) });
        }
        self.arguments(text).map(|[value]| value.cast(dtype))
    }

    /// As in `r0<64`.
    fn index(&self, text: &mut Cursor) -> Parsed<Var> {
        let name = text.word();
        text.expect("<")?;
        Ok(Var::index(name, self.names.dim(text)?))
    }

    fn reduction_or_binary(&mut self, op: Binary, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let mut ahead = *text;
        let Ok(indices) = ahead.list(":", |text| self.index(text)) else {
            return self.arguments(text).map(|[left, right]| left.binary(op, right));
        };
        *text = ahead;
        let [term] = self.with_indices(&indices, |reader| reader.arguments(text))?;
        Ok(term.reduced(op, indices))
    }

    fn contraction(&mut self, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let depth = text.list(":", |text| self.index(text))?;
        let left = self.with_indices(&depth, |reader| reader.value_before(text, "*"))?;
        let right = self.with_indices(&depth, |reader| reader.value_before(text, ")"))?;
        Ok(Contraction { depth, factors: self.alike([left, right])?, panels: None }.into())
    }

    fn lookup(&mut self, text: &mut Cursor<'a>) -> Parsed<Expr> {
        let var = self.index(text)?;
        text.expect("=")?;
        let position = self.value_before(text, ":")?.typed(DType::I64);
        let [body] = self.with_indices(&[var], |reader| reader.arguments(text))?;
        Ok(position.looked_up(var, "an index is out of range".into(), body))
    }
}
