//! The loop IR as text. Constants are written where they are used.

use super::{Address, Block, Callee, Function, Module, NamedFunction, Op, PerValue, Statement, Type, Value};
use crate::expr::list;
use itertools::Itertools;
use std::fmt::{self, Formatter};

struct Printer<'a> {
    function: &'a Function,
    definitions: PerValue<Option<Op>>,
}

fn lower(item: impl fmt::Debug) -> String {
    format!("{item:?}").to_lowercase()
}

impl Printer<'_> {
    fn value(&self, value: Value) -> String {
        match (self.definitions[value], self.function.type_of(value)) {
            (Some(Op::Const(bits)), Type::F32 | Type::FLOATS) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(Op::Const(bits)), Type::F64 | Type::DOUBLES) => format!("{:?}", f64::from_bits(bits)),
            (Some(Op::Const(bits)), Type::Vector(_)) => (bits as i32).to_string(),
            (Some(Op::Const(bits)), Type::Int) => (bits as i64).to_string(),
            _ => value.to_string(),
        }
    }

    fn type_of(&self, value: Value) -> String {
        match self.function.type_of(value) {
            Type::Vector(dtype) => format!("{dtype}x{}", 4 * self.function.lanes / dtype.bytes()),
            scalar => lower(scalar),
        }
    }

    fn values(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| self.value(value)))
    }

    fn address(&self, address: Address) -> String {
        let offset = (address.offset != 0).then(|| address.offset.to_string());
        let mut parts = address.operands().into_iter().map(|value| self.value(value)).chain(offset);
        format!("[{}]", parts.join(" + "))
    }

    fn op(&self, op: Op) -> String {
        let operands = self.values(&op.operands());
        let name = lower(op).split('(').next().unwrap_or_default().to_owned();
        match op {
            Op::Unary(op, _) => format!("{op} {operands}"),
            Op::Binary(op, ..) => format!("{op} {operands}"),
            Op::Unsigned(op, ..) => format!("u{op} {operands}"),
            Op::Dot(dot, ..) => format!("{} {operands}", dot.name),
            Op::Zip(dtype, half, ..) => format!("{name} {dtype} {operands}, {half}"),
            Op::Blend(_, _, lanes) => format!("{name} {operands}, {lanes:#b}"),
            Op::SplatLane(_, lane) | Op::SwapLanes(_, lane) | Op::Widen(_, lane) => {
                format!("{name} {operands}, {lane}")
            }
            Op::Permute(_, order) => {
                format!("{name} {operands}, [{}]", list((0..self.function.lanes).map(|lane| order.source(lane))))
            }
            Op::Load(dtype, address) => format!("load {dtype} {}", self.address(address)),
            Op::LoadSplat(address) => format!("{name} {}", self.address(address)),
            Op::LoadFirst(address, count) => format!("{name} {}, {}", self.address(address), self.value(count)),
            Op::Frame(at) | Op::Data(at) | Op::Function(super::FunctionId(at)) => format!("{name} {at}"),
            _ => format!("{name} {operands}").trim_end().into(),
        }
    }

    fn block(&self, block: &Block, depth: usize, f: &mut Formatter) -> fmt::Result {
        let indent = "  ".repeat(depth);
        let assigned =
            |values: &[Value]| if values.is_empty() { String::new() } else { format!("{} = ", self.values(values)) };
        for statement in &block.statements {
            match statement {
                Statement::Let(_, Op::Const(_)) => {}
                Statement::Let(value, op) => {
                    writeln!(f, "{indent}{value}: {} = {}", self.type_of(*value), self.op(*op))?
                }
                Statement::Store(dtype, address, value) => {
                    writeln!(f, "{indent}store {dtype} {}, {}", self.address(*address), self.value(*value))?
                }
                Statement::StoreFirst(address, value, count) => {
                    writeln!(f, "{indent}storefirst {}, {}", self.address(*address), self.values(&[*value, *count]))?
                }
                Statement::Prefetch(address, level) => {
                    writeln!(f, "{indent}prefetch L{} {}", *level as u8, self.address(*address))?
                }
                Statement::Call { result, callee, arguments } => {
                    let callee = match *callee {
                        Callee::Function(id) => format!("function {}", id.0),
                        Callee::Import(name) => name.into(),
                        Callee::Pointer(pointer) => self.value(pointer),
                        Callee::Intrinsic(intrinsic) => lower(intrinsic),
                    };
                    writeln!(f, "{indent}{}call {callee}({})", assigned(result.as_slice()), self.values(arguments))?;
                }
                Statement::If { condition, arms: [then, otherwise], results } => {
                    writeln!(f, "{indent}{}if {}:", assigned(results), self.value(*condition))?;
                    self.block(then, depth + 1, f)?;
                    if *otherwise != Block::default() {
                        writeln!(f, "{indent}else:")?;
                        self.block(otherwise, depth + 1, f)?;
                    }
                }
                Statement::Loop { initial, body, results } => {
                    let start = |(value, &first)| format!("{value} = {}", self.value(first));
                    let starts = list(body.carried.iter().zip(initial).map(start));
                    writeln!(f, "{indent}{}loop ({starts}):", assigned(results))?;
                    self.block(body, depth + 1, f)?;
                    writeln!(f, "{indent}  while {}", self.values(body.repeat.as_slice()))?;
                }
                Statement::Return(value) => writeln!(f, "{indent}return {}", self.values(value.as_slice()))?,
            }
        }
        if block.yields.is_empty() { Ok(()) } else { writeln!(f, "{indent}yield {}", self.values(&block.yields)) }
    }
}

impl fmt::Display for NamedFunction {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let function = &self.function;
        let parameters = list((0..function.parameters).map(Value));
        let lanes = if function.lanes > 1 { format!(", {} lanes", function.lanes) } else { String::new() };
        writeln!(f, "function {}({parameters}){lanes}:", self.name)?;
        Printer { function, definitions: function.definitions() }.block(&function.body, 1, f)
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.functions.iter().try_for_each(|function| writeln!(f, "{function}"))
    }
}
