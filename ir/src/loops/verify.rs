//! The loop IR's invariants, checked on every finished function in debug builds.
//!
//! - A value is defined once, in the same or an enclosing block, before it is used.
//! - Operands and results have the types that their operation documents.
//! - A block yields what its statement takes, or else ends in a return.
//! - A function with vectors has no call, atomic or scalar float.

use super::{Address, Block, Function, Op, PerValue, Statement, Type, Type::*, Value};
use crate::{Binary, DType};

const FLOATS: Type = Type::FLOATS;
const DOUBLES: Type = Type::DOUBLES;
const INTS: Type = Type::INTS;

struct Verifier<'a> {
    function: &'a Function,
    /// `None` until a value is defined, and then whether it is in scope.
    is_visible: PerValue<Option<bool>>,
    /// The values in scope, in the order of their definitions.
    scope: Vec<Value>,
}

fn is_float(kind: Type) -> bool {
    kind.dtype().is_float()
}

/// Whether elements of `dtype` are loaded as, and stored from, values of this type.
fn holds(kind: Type, dtype: DType) -> bool {
    let widens = dtype.is_integer() && kind.dtype().is_integer() && dtype.bytes() <= kind.dtype().bytes();
    dtype == kind.dtype() || widens || (kind == FLOATS && dtype.is_narrow_float())
}

fn binary_is_valid(op: Binary, a: Type, b: Type, result: Type) -> bool {
    match op {
        Binary::Eq | Binary::Lt | Binary::Le => a == b && result == if a.is_vector() { INTS } else { Int },
        Binary::Shl | Binary::Shr => !is_float(a) && b == Int && result == a,
        _ if a != b || result != a => false,
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max => true,
        Binary::And | Binary::Or | Binary::Xor => !is_float(a),
        Binary::Div => a != INTS,
        Binary::Rem => a == Int,
        Binary::Pow => false,
    }
}

impl Verifier<'_> {
    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.type_of(value)).collect()
    }

    fn define(&mut self, values: &[Value]) -> Result<(), String> {
        for &value in values {
            if self.is_visible[value].replace(true).is_some() {
                return Err(format!("{value:?} is defined twice"));
            }
            self.scope.push(value);
        }
        Ok(())
    }

    fn require_visible(&self, values: &[Value]) -> Result<(), String> {
        let missing = values.iter().find(|&&value| self.is_visible[value] != Some(true));
        missing.map_or(Ok(()), |value| Err(format!("{value:?} is used where it is not defined")))
    }

    /// A block that yields values like `results`.
    fn block(&mut self, block: &Block, results: &[Value]) -> Result<(), String> {
        let outer = self.scope.len();
        self.define(&block.carried)?;
        for (position, statement) in block.statements.iter().enumerate() {
            if matches!(statement, Statement::Return(_)) && position + 1 < block.statements.len() {
                return Err("a return does not end its block".into());
            }
            self.statement(statement)?;
        }
        self.require_visible(&Vec::from_iter(block.live_out()))?;
        let given = self.types(&block.yields);
        let wanted = self.types(if block.returns() { &[] } else { results });
        if given != wanted {
            return Err(format!("a block yields {given:?} instead of {wanted:?}"));
        }
        self.scope.drain(outer..).for_each(|value| self.is_visible[value] = Some(false));
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), String> {
        self.require_visible(&statement.operands())?;
        let function = self.function;
        let operands = self.types(&statement.operands());
        let results = statement.results();
        statement.blocks().iter().try_for_each(|block| self.block(block, results))?;
        let is_valid = match statement {
            Statement::Let(value, op) => self.op(*op, &operands, function.type_of(*value)),
            Statement::Store(dtype, at, value) => self.is_address(*at) && holds(function.type_of(*value), *dtype),
            Statement::StoreFirst(at, ..) => self.is_address(*at) && matches!(operands[..], [.., FLOATS | INTS, Int]),
            Statement::Prefetch(at, _) => self.is_address(*at),
            Statement::Call { .. } => function.lanes == 1,
            Statement::If { arms, .. } => {
                operands == [Int] && arms.iter().all(|arm| arm.carried.is_empty() && arm.repeat.is_none())
            }
            Statement::Loop { body, .. } => {
                let agree = operands == self.types(&body.carried) && operands == self.types(results);
                agree && self.types(body.repeat.as_slice()) == [Int] && !body.returns()
            }
            Statement::Return(_) => operands == [Int][..function.has_result.into()],
        };
        if !is_valid {
            let text = format!("{statement:?}");
            return Err(format!("{text:.200} cannot take {operands:?} and give {:?}", self.types(results)));
        }
        self.define(results)
    }

    fn is_address(&self, address: Address) -> bool {
        address.operands().iter().all(|&part| self.function.type_of(part) == Int)
    }

    fn op(&self, op: Op, operands: &[Type], result: Type) -> bool {
        let lanes = self.function.lanes;
        let keeps_type = operands.iter().all(|&kind| kind == result);
        if lanes > 1 && (op.is_atomic() || matches!(result, F32 | F64)) {
            return false;
        }
        // Lanes are moved and chosen as words, of which an `f64` is two.
        let is_words = result.is_vector() && result != DOUBLES;
        match op {
            Op::Const(_) => true,
            Op::Iota => result == INTS,
            Op::Unary(op, _) => op.is_instruction() && keeps_type && is_float(result),
            Op::Unsigned(Binary::Shr, ..) => binary_is_valid(Binary::Shr, operands[0], operands[1], result),
            Op::Binary(op, ..) => binary_is_valid(op, operands[0], operands[1], result),
            Op::Unsigned(op, ..) => {
                matches!(op, Binary::Div | Binary::Rem | Binary::Lt | Binary::Le) && keeps_type && result == Int
            }
            Op::MulAdd(..) => keeps_type && is_float(result),
            Op::Saturate(..) => operands == [Vector(DType::I16); 2] && matches!(result, Vector(DType::I8 | DType::U8)),
            Op::Narrow(..) => {
                matches!(operands, [Vector(a), Vector(b)] if a == b && a.bytes() == 2 * result.dtype().bytes())
            }
            Op::Widen(_, part) => {
                matches!((operands[0], result), (Vector(DType::F16), FLOATS) | (Vector(DType::U16), INTS)) && part < 2
            }
            Op::Zip(_, half, ..) => keeps_type && result.is_vector() && half < 2,
            Op::Dot(dot, ..) => {
                operands == [dot.operands[0], dot.operands[1], dot.sum].map(Vector) && result == operands[2]
            }
            Op::AddPairs(..) => keeps_type && result == Vector(DType::F16),
            Op::Select(..) if result.is_vector() => is_words && operands == [INTS, result, result],
            Op::Select(..) => operands == [Int, result, result],
            Op::Convert(_) => matches!(
                (operands[0], result),
                (Int, F32 | F64 | FLOATS)
                    | (F32, Int | F64)
                    | (F64, Int | F32)
                    | (FLOATS, Int | INTS | Vector(DType::F16))
                    | (INTS, FLOATS | Vector(DType::U16))
                    | (Int | INTS | FLOATS, DOUBLES)
                    | (DOUBLES, FLOATS)
            ),
            Op::ConvertUnsigned(_) => matches!((operands[0], result), (Int, F32 | F64) | (F32 | F64, Int)),
            Op::Bitcast(_) => {
                let are_vectors = operands[0].is_vector() && result.is_vector();
                are_vectors || matches!((operands[0], result), (Int, F32 | F64) | (F32 | F64, Int))
            }
            Op::Splat(_) => (operands[0], result) == (Int, INTS),
            Op::SplatLane(_, lane) => keeps_type && is_words && usize::from(lane) < lanes,
            Op::FirstLane(_) => (operands[0], result) == (INTS, Int),
            Op::Blend(_, _, chosen) => keeps_type && is_words && u32::from(chosen) >> lanes == 0,
            Op::SwapLanes(_, apart) => keeps_type && is_words && apart.is_power_of_two() && usize::from(apart) < lanes,
            Op::Permute(_, order) => keeps_type && is_words && (0..lanes).all(|lane| order.source(lane) < lanes),
            Op::Load(dtype, address) => self.is_address(address) && holds(result, dtype),
            Op::LoadSplat(address) => self.is_address(address) && result.is_vector(),
            Op::LoadFirst(..) => operands.iter().all(|&kind| kind == Int) && is_words,
            Op::Frame(offset) => result == Int && offset <= self.function.frame_bytes,
            Op::Data(_) | Op::Weights | Op::Function(_) => result == Int,
            Op::AtomicLoad(_) | Op::AtomicAdd(..) | Op::CompareSwap(..) => keeps_type && result == Int,
        }
    }
}

impl Function {
    pub fn verify(&self) -> Result<(), String> {
        let mut verifier = Verifier { function: self, is_visible: PerValue::new(), scope: Vec::new() };
        verifier.define(&Vec::from_iter((0..self.parameters).map(Value)))?;
        verifier.block(&self.body, &[])
    }
}
