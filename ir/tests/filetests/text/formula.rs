//! Reads integer expressions and formulas. They are simplified as they are built, like any others.

use aotc_ir::{Binary, Composite, Contraction, DType, Dim, Expr, Tensor, Unary, Var, expr::SIGNS};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, rc::Rc, str::FromStr};

/// What the names in a line stand for.
#[derive(Clone, Default)]
pub struct Names {
    pub tensors: FxHashMap<String, Tensor>,
    /// A later one hides an earlier one of its name.
    pub vars: Vec<Var>,
}

impl Names {
    pub fn tensor(&self, name: &str) -> Result<Tensor, String> {
        self.tensors.get(name).copied().ok_or_else(|| format!("no tensor is named {name:?}"))
    }

    pub fn var(&self, name: &str) -> Option<Var> {
        self.vars.iter().rev().copied().find(|var| var.to_string() == name)
    }

    /// Integer expressions that commas separate.
    pub fn dims(&self, text: &str) -> Result<Vec<Dim>, String> {
        grammar::dims(text, self).map_err(|fault| format!("{fault} of {text:?}"))
    }

    /// The formula of a map with these axes and this type.
    pub fn formula(&self, text: &str, axes: &[Var], dtype: DType) -> Result<Expr, String> {
        let (main, named) = text.split_once(" where ").unwrap_or((text, ""));
        let named = Vec::from_iter(named.split("; ").filter_map(|definition| definition.split_once(" = ")));
        let scope = Scope { names: self.clone(), named: &named, known: Rc::default(), dtype };
        let value = grammar::value(main, &scope.with(axes)).map_err(|fault| format!("{fault} of {main:?}"))?;
        Ok(value.typed(dtype))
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

/// The subformulas that have been read, by their name and the variables around them.
type Known = FxHashMap<(String, Vec<Var>), Piece>;

#[derive(Clone)]
struct Scope<'a> {
    names: Names,
    /// Each subformula after `where`, by name. It is read where it is used, since it may use the indices there.
    named: &'a [(&'a str, &'a str)],
    known: Rc<RefCell<Known>>,
    /// The type of numbers that stand beside no formula.
    dtype: DType,
}

impl Scope<'_> {
    fn with(&self, indices: &[Var]) -> Self {
        let mut inner = self.clone();
        inner.names.vars.extend(indices);
        inner
    }

    /// The pieces as formulas, if they have one type.
    fn alike<const N: usize>(&self, pieces: &[Piece]) -> Result<[Expr; N], &'static str> {
        let formulas = self.typed(pieces);
        let is_mixed = formulas.iter().any(|formula| formula.dtype() != formulas[0].dtype());
        formulas.try_into().ok().filter(|_| !is_mixed).ok_or("the right number of operands, of one type")
    }

    fn typed(&self, pieces: &[Piece]) -> Vec<Expr> {
        let own = |piece: &Piece| if let Piece::Formula(formula) = piece { Some(formula.dtype()) } else { None };
        let dtype = pieces.iter().find_map(own).unwrap_or(self.dtype);
        pieces.iter().map(|piece| piece.typed(dtype)).collect()
    }

    fn subformula(&self, name: &str) -> Option<Piece> {
        let key = (name.to_owned(), self.names.vars.clone());
        if let Some(&value) = self.known.borrow().get(&key) {
            return Some(value);
        }
        // It may use only those before it.
        let position = self.named.iter().position(|&(known, _)| known == name)?;
        let value =
            grammar::value(self.named[position].1, &Self { named: &self.named[..position], ..self.clone() }).ok()?;
        self.known.borrow_mut().insert(key, value);
        Some(value)
    }
}

peg::parser!(grammar grammar() for str {
    rule _ = quiet!{" "*}
    rule comma() = "," _
    rule word() -> &'input str = $(quiet!{[letter if letter.is_alphanumeric() || "_.".contains(letter)]+})
    rule parsed<T: FromStr>() -> T = word:word() {? word.parse().or(Err("a known name or a number")) }

    pub(super) rule dims(names: &Names) -> Vec<Dim> = dim(names) ** comma()
    rule dim(names: &Names) -> Dim = precedence! {
        a:(@) _ "+" _ b:@ { a + b }
        a:(@) _ "-" _ b:@ { a - b }
        --
        "-" a:@ { -a }
        --
        a:(@) _ "*" _ b:@ { a * b }
        a:(@) _ "/" _ b:@ { a / b }
        a:(@) _ "%" _ b:@ { a % b }
        --
        "(" a:dim(names) ")" { a }
        "[" a:dim(names) _ ">=" _ b:dim(names) "]" { a.at_least(b) }
        "min(" a:dim(names) comma() b:dim(names) ")" { a.smaller(b) }
        "max(" a:dim(names) comma() b:dim(names) ")" { a.larger(b) }
        number:parsed::<i64>() { number.into() }
        var:var(names) { var.into() }
    }
    rule var(names: &Names) -> Var = name:word() {? names.var(name).ok_or("an index or a symbol") }
    rule index(scope: &Scope) -> Var = name:word() "<" extent:dim(&scope.names) { Var::index(name, extent) }
    rule indices(scope: &Scope) -> Vec<Var> = "(" all:(index(scope) ++ comma()) ":" _ { all }

    pub(super) rule value(scope: &Scope) -> Piece
        = formula:formula(scope) { Piece::Formula(formula) }
        / text:$("-"? word() ("-" word())?) {? text.parse().map(Piece::Number).or(Err("a number")) }
        / name:word() {? scope.subformula(name).ok_or("a subformula that can be read") }
    rule values(scope: &Scope) -> Vec<Piece> = all:(value(scope) ++ comma()) ")" { all }
    rule one(scope: &Scope) -> Expr = only:value(scope) ")" { only.typed(scope.dtype) }
    rule two(scope: &Scope) -> [Expr; 2] = all:values(scope) {? scope.alike(&all) }
    rule sign() -> Binary = text:$([^' ']+) {?
        SIGNS.into_iter().find(|&(sign, _)| sign == text).map(|(_, op)| op).ok_or("an operator")
    }
    rule reducer() -> Binary = "sum" { Binary::Add } / op:parsed::<Binary>() { op }

    rule formula(scope: &Scope) -> Expr
        = "(if " holds:dim(&scope.names) " then " then:value(scope) " else " otherwise:value(scope) ")"
            {? scope.alike(&[then, otherwise]).map(|[then, otherwise]| Expr::guard(holds, then, otherwise)) }
        / "(" left:value(scope) _ op:sign() _ right:value(scope) ")"
            {? scope.alike(&[left, right]).map(|[left, right]| left.binary(op, right)) }
        / name:word() "[" index:dims(&scope.names) "]" {?
            let tensor = scope.names.tensors.get(name).filter(|tensor| tensor.rank() == index.len());
            Ok(tensor.ok_or("a tensor with so many axes")?.stored_at(index))
        }
        // A cast and an integer expression are both printed as a call of their type.
        / "bool(" holds:dim(&scope.names) ")" { Expr::condition(holds) }
        / dtype:parsed::<DType>() "(" dim:dim(&scope.names) ")" { Expr::index(dim).cast(dtype) }
        / dtype:parsed::<DType>() "(" operand:one(scope) { operand.cast(dtype) }
        / "bits_as_" dtype:parsed::<DType>() "(" operand:one(scope) { operand.bitcast(dtype) }
        / op:parsed::<Unary>() "(" operand:one(scope) { operand.unary(op) }
        / op:reducer() vars:indices(scope) term:one(&scope.with(&vars)) { term.reduced(op, vars) }
        / op:parsed::<Binary>() "(" both:two(scope) { both[0].binary(op, both[1]) }
        / kind:parsed::<Composite>() "(" all:values(scope) { kind.of(&scope.typed(&all)) }
        / "fma(" all:values(scope) {? scope.alike(&all).map(|[a, b, addend]| a.mul_add(b, addend)) }
        / "select(" holds:value(scope) comma() both:two(scope) { holds.typed(DType::Bool).select(both[0], both[1]) }
        / "contract" depth:indices(scope) left:value(&scope.with(&depth)) " * " right:value(&scope.with(&depth)) ")"
            {? scope.alike(&[left, right]).map(|factors| Contraction::new(depth, factors).into()) }
        / "lookup(" var:index(scope) " = " position:value(scope) ":" _ body:one(&scope.with(&[var]))
            { position.typed(DType::I64).looked_up(var, "an index is out of range".into(), body) }
});
