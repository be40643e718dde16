//! Finds the `Int`s that an `i32` can hold, so that address arithmetic needs no conversions.
//!
//! A memory access reads only the low half of an address, and the low half of a sum or a product
//! depends only on the low halves of its operands. So an `Int` is narrow unless something reads its
//! high half, directly or through such operations. A flag, which is 0 or 1, is narrow in any case.

use aotc_ir::{
    Binary,
    loops::{Function, Op, PerValue, Statement, Type, Value},
};

/// Whether the low half of the result follows from the low halves of the operands.
fn is_modular(op: Binary, amount: Option<Op>) -> bool {
    match op {
        Binary::Add | Binary::Sub | Binary::Mul | Binary::And | Binary::Or | Binary::Xor => true,
        Binary::Shl => matches!(amount, Some(Op::Const(0..32))),
        _ => false,
    }
}

pub struct Widths {
    is_narrow: PerValue<bool>,
    definitions: PerValue<Option<Op>>,
}

impl Widths {
    pub fn of(function: &Function) -> Self {
        let definitions = function.definitions();
        let mut is_flag = PerValue::<bool>::new();
        // The values whose high half is read, and for each value those that its own high half needs.
        let mut read_whole: Vec<Value> = (0..function.parameters).map(Value).collect();
        let mut sources = PerValue::<Vec<Value>>::new();
        let mut flows = |to: &[Value], from: &[Value]| {
            to.iter().zip(from).for_each(|(&to, &from)| sources[to].push(from));
        };
        function.body.walk(&mut |statement| match statement {
            &Statement::Let(value, op) => {
                is_flag[value] = match op {
                    Op::Binary(Binary::And | Binary::Or | Binary::Xor, a, b) => is_flag[a] && is_flag[b],
                    Op::Binary(op, ..) | Op::Unsigned(op, ..) => op.is_comparison(),
                    _ => false,
                };
                match op {
                    Op::Binary(op, a, b) if is_modular(op, definitions[b]) => flows(&[value; 2], &[a, b]),
                    Op::Select(condition, a, b) => {
                        read_whole.push(condition);
                        flows(&[value; 2], &[a, b]);
                    }
                    Op::Load(..) | Op::LoadSplat(_) | Op::Splat(_) => {}
                    _ => read_whole.extend(op.operands()),
                }
            }
            Statement::Store(dtype, _, value) => read_whole.extend((dtype.bytes() == 8).then_some(value)),
            Statement::If { condition, arms, results } => {
                read_whole.push(*condition);
                arms.iter().for_each(|arm| flows(results, &arm.yields));
            }
            Statement::Loop { initial, body, results } => {
                read_whole.extend(body.repeat);
                // A result is left in the local of its carried value.
                [initial, &body.yields, results].into_iter().for_each(|from| flows(&body.carried, from));
                flows(results, &body.carried);
            }
            _ => read_whole.extend(statement.operands()),
        });
        let mut is_narrow: PerValue<bool> =
            function.types.iter().map(|(value, &kind)| (value, kind == Type::Int)).collect();
        while let Some(value) = read_whole.pop() {
            if !is_flag[value] && std::mem::take(&mut is_narrow[value]) {
                read_whole.append(&mut sources[value]);
            }
        }
        Self { is_narrow, definitions }
    }

    pub fn is_narrow(&self, value: Value) -> bool {
        self.is_narrow[value]
    }

    /// Whether `result = a op b` of `Int`s is computed in 32 bits.
    pub fn computes_narrow(&self, result: Value, op: Binary, b: Value) -> bool {
        self.is_narrow(result) && is_modular(op, self.definitions[b])
    }
}
