//! A formula as loop-IR values.
//!
//! In vector code every `f32` is a vector, and an integer or boolean is a scalar until it differs
//! between lanes. What has no vector form, such as a strided load, is computed lane by lane.

use super::{
    Emitter, Integers,
    access::load,
    arithmetic::{binary, cast, mul_add, unary, wrap},
    dots::add_by_dot,
    legalize::{self, integer_lanes, select},
    reduction::{across_lanes, reductions},
};
use crate::{
    Binary, DType, Expr, Node, Unary, Var,
    loops::{Builder, Op, Type, Value},
    math::sine,
};

impl Emitter<'_> {
    pub fn value(&mut self, expr: Expr) -> Value {
        if let Some(known) = self.recall(expr) {
            return known;
        }
        let value = legalize::expanded(self, expr).unwrap_or_else(|| self.node(expr));
        self.remember(expr, value);
        value
    }

    /// The type of a value that is the same in all lanes.
    pub fn uniform_type(&self, dtype: DType) -> Type {
        match dtype {
            _ if dtype.is_float() && self.is_vector_code() => Type::vector_of(dtype),
            DType::F32 => Type::F32,
            DType::F64 => Type::F64,
            _ => Type::Int,
        }
    }

    /// `value`, which is of `dtype`, as a vector.
    pub fn vector(&mut self, value: Value, dtype: DType) -> Value {
        if self.code.type_of(value).is_vector() {
            return value;
        }
        let value = if dtype == DType::Bool { self.code.sub(0, value) } else { value };
        let op = self.code.constant_of(value).map_or(Op::Splat(value), |bits| Op::Const(u64::from(bits as u32)));
        self.code.pure(Type::INTS, op)
    }

    pub fn vector_of(&mut self, expr: Expr) -> Value {
        let value = self.value(expr);
        self.vector(value, expr.dtype())
    }

    /// `value`, which is of `dtype` and the same in all lanes, as its uniform type.
    pub fn uniform(&mut self, value: Value, dtype: DType) -> Value {
        if self.code.type_of(value) != Type::INTS {
            return value;
        }
        let first = self.code.pure(Type::Int, Op::FirstLane(value));
        if dtype == DType::Bool { self.code.and(first, 1) } else { wrap(self, first, dtype) }
    }

    fn node(&mut self, expr: Expr) -> Value {
        let dtype = expr.dtype();
        let varies = self.varies(expr);
        let operand =
            |this: &mut Self, operand: Expr| if varies { this.vector_of(operand) } else { this.value(operand) };
        let value = match expr.node() {
            Node::Const(bits) => self.code.pure(self.uniform_type(dtype), Op::Const(bits)),
            Node::Index(dim) if varies => integer_lanes(self, if dtype == DType::Bool { -dim } else { dim }),
            Node::Index(dim) => self.integer(dim),
            Node::Load(pointer, index) => load(self, pointer, index[0]),
            Node::Unary(op @ (Unary::Sin | Unary::Cos), x) if dtype == DType::F32 => self.sine(op, x),
            Node::Unary(op, x) => {
                let x = self.value(x);
                unary(self, op, x)
            }
            Node::Binary(Binary::Add, a, b)
                if let Some(sum) = add_by_dot(self, |this| this.vector_of(b), a)
                    .or_else(|| add_by_dot(self, |this| this.vector_of(a), b)) =>
            {
                sum
            }
            Node::Binary(op, a, b) => {
                let x = operand(self, a);
                let y = if matches!(op, Binary::Shl | Binary::Shr) { self.value(b) } else { operand(self, b) };
                binary(self, op, a.dtype(), x, y)
            }
            Node::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|operand| self.value(operand));
                mul_add(self, a, b, c)
            }
            Node::Cast(source) => {
                let value = self.value(source);
                cast(self, value, source.dtype(), dtype)
            }
            Node::Bitcast(source) if dtype.bytes() == 2 => self.value(source),
            Node::Bitcast(source) if self.is_vector_code() => {
                let value = self.vector_of(source);
                self.code.pure(if dtype.is_float() { Type::FLOATS } else { Type::INTS }, Op::Bitcast(value))
            }
            Node::Bitcast(source) => {
                let value = self.value(source);
                let cast = self.code.pure(self.uniform_type(dtype), Op::Bitcast(value));
                wrap(self, cast, dtype)
            }
            Node::Composite(kind, operands) => add_by_dot(self, |this| this.vector_of(Expr::int(dtype, 0)), expr)
                .unwrap_or_else(|| operand(self, kind.expansion(&operands))),
            Node::Select(holds, a, b) => {
                let a = operand(self, a);
                let b = operand(self, b);
                let holds = if self.code.type_of(a).is_vector() { self.vector_of(holds) } else { self.value(holds) };
                select(self, holds, a, b)
            }
            Node::Rarely(holds, a, b) => operand(self, holds.select(a, b.unwrap_or(a))),
            Node::Guard(holds, a, b) => self.choose(holds, |this, taken| operand(this, if taken { a } else { b })),
            Node::Reduce(..) => reductions(self, &[expr])[0],
            Node::Contraction(_) => unreachable!("a register tile has computed it"),
            Node::Lookup { var, position, fault, body } => {
                let position = self.value(position);
                let zero = Expr::constant(dtype, 0);
                self.lookup(var, position, &fault, |this, is_inside| {
                    vec![operand(this, if is_inside { body } else { zero })]
                })[0]
            }
        };
        if varies { value } else { self.uniform(value, dtype) }
    }

    /// Branches on whether `position` is inside the extent of `var`, which then holds it.
    pub fn lookup(
        &mut self,
        var: Var,
        position: Value,
        fault: &str,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        let extent = self.integer(var.extent());
        let is_inside = self.code.unsigned(Binary::Lt, position, extent);
        Builder::check(self, is_inside, |this, is_inside| {
            if is_inside {
                this.bind(var, position);
            } else {
                let message = this.module.string(fault);
                let message = this.code.pure(Type::Int, message);
                this.code.store(DType::I64, this.fault.expect("a stage with a lookup can report a fault"), 0, message);
            }
            this.scoped(|this| arm(this, is_inside))
        })
    }

    /// `sin` or `cos`. Large angles take far longer, so their code runs only for a vector that holds one.
    fn sine(&mut self, op: Unary, x: Expr) -> Value {
        let angle = self.value(x);
        let factor = self.value(sine::far_factor(x));
        let usual = self.value(sine::near(op, x));
        let is_far = self.value(sine::is_far(x));
        let any = across_lanes(self, Binary::Or, DType::Bool, is_far);
        self.branch(any, |this, any| {
            if !any {
                return vec![usual];
            }
            // As a pure operation this would be hoisted out of the branch, with all that follows from it.
            let scaled = this.code.effect(this.code.type_of(angle), Op::Binary(Binary::Mul, angle, factor));
            this.remember(x * sine::far_factor(x), scaled);
            vec![this.value(sine::anywhere(op, x))]
        })[0]
    }
}
