//! A formula as loop-IR values.
//!
//! In vector code every `f32` is a vector, and an integer or boolean is a scalar until it differs
//! between lanes. What has no vector form, such as a strided load, is computed lane by lane.

use super::{emitter::Emitter, integer::Integers};
use crate::{
    Binary, DType, Dim, Expr, Node, Tensor, Unary, Var,
    dim::Atom,
    loops::{Callee, Op, Type, Value},
    schedule::vectors::{is_instruction, is_lane_type},
};

/// Whether lanes can compute `dim`, given that the parts that they share are computed as scalars.
fn fits_lanes(dim: Dim, lane: Var) -> bool {
    let is_small = |dim: Dim, bits: u32| dim.range().lies_in(crate::dim::Range::new(-(1 << bits), 1 << bits));
    dim.atoms().into_iter().filter(|atom| atom.uses(lane)).all(|atom| match atom {
        Atom::Var(_) => true,
        Atom::Div(number, divisor) | Atom::Mod(number, divisor) => {
            divisor.constant().is_some_and(|divisor| is_small(number, if divisor.count_ones() == 1 { 30 } else { 20 }))
        }
        // Lanes differ by little, so a shared part that is far from 0 can be clamped.
        Atom::NonNegative(operand) => is_small(operand.filtered(|term| term.uses(lane)), 28),
        Atom::Min(a, b) | Atom::Max(a, b) => is_small(a, 30) && is_small(b, 30),
    })
}

impl Emitter<'_> {
    pub fn value(&mut self, expr: Expr) -> Value {
        if let Some(known) = self.recall(expr) {
            return known;
        }
        let value = match self.lane.filter(|&lane| expr.uses(lane) && !self.has_vector_form(expr, lane)) {
            Some(lane) => self.lane_by_lane(expr, lane),
            None => self.node(expr),
        };
        self.remember(expr, value);
        value
    }

    fn has_vector_form(&self, expr: Expr, lane: Var) -> bool {
        match expr.node() {
            Node::Index(dim) => fits_lanes(dim, lane),
            Node::Cast(source) if source.dtype() == DType::U32 => expr.dtype() != DType::F32,
            Node::Cast(source) if expr.dtype() == DType::U32 && source.dtype() == DType::F32 => false,
            Node::Cast(source) if !is_lane_type(source.dtype()) => {
                source.as_dim().is_some_and(|dim| fits_lanes(dim, lane) && dim.range().lies_in(DType::I32.range()))
            }
            Node::Load(pointer, index) => {
                let can_mask = self.machine.has_masked_memory && pointer.dtype().bytes() == 4;
                (lane.extent().is(self.lanes() as i64) || can_mask)
                    && index[0].stride(lane).is_some_and(|stride| !stride.equals(1).is(0))
            }
            Node::Binary(Binary::Div | Binary::Rem, ..) => expr.dtype().is_float(),
            Node::Binary(Binary::Shl | Binary::Shr, _, amount) => !amount.uses(lane),
            Node::Guard(holds, ..) => !holds.uses(lane),
            Node::Lookup { position, .. } => !position.uses(lane),
            node => node.operands().iter().all(|operand| is_lane_type(operand.dtype())),
        }
    }

    fn lane_by_lane(&mut self, expr: Expr, lane: Var) -> Value {
        let count = lane.extent().range().high.clamp(1, self.lanes() as i128) as u8;
        let lanes =
            (0..count).map(|at| (at, expr.substitute(&[(lane, Dim::from(i64::from(at)).smaller(lane.extent() - 1))])));
        let blended =
            lanes.fold(None, |others, (at, single)| {
                let value = self.vector_of(single);
                Some(others.map_or(value, |others| {
                    self.code.pure(self.code.type_of(value), Op::Blend(others, value, 1 << at))
                }))
            });
        blended.expect("a vector has a lane")
    }

    /// The type of a value that is the same in all lanes.
    pub fn uniform_type(&self, dtype: DType) -> Type {
        match dtype {
            DType::F32 if self.is_vector_code() => Type::Floats,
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
        self.code.pure(Type::Ints, op)
    }

    pub fn vector_of(&mut self, expr: Expr) -> Value {
        let value = self.value(expr);
        self.vector(value, expr.dtype())
    }

    /// `value`, which is of `dtype` and the same in all lanes, as its uniform type.
    pub fn uniform(&mut self, value: Value, dtype: DType) -> Value {
        if self.code.type_of(value) != Type::Ints {
            return value;
        }
        let first = self.code.pure(Type::Int, Op::FirstLane(value));
        if dtype == DType::Bool { self.code.and(first, 1) } else { self.wrap(first, dtype) }
    }

    fn node(&mut self, expr: Expr) -> Value {
        let dtype = expr.dtype();
        let varies = self.varies(expr);
        let operand =
            |this: &mut Self, operand: Expr| if varies { this.vector_of(operand) } else { this.value(operand) };
        let value = match expr.node() {
            Node::Const(bits) => self.code.pure(self.uniform_type(dtype), Op::Const(bits)),
            Node::Index(dim) if varies => self.integer_lanes(if dtype == DType::Bool { -dim } else { dim }),
            Node::Index(dim) => self.integer(dim),
            Node::Load(pointer, index) => self.load(expr, pointer, index[0]),
            Node::Unary(op @ (Unary::Sin | Unary::Cos), x) if dtype == DType::F32 => self.sine(op, x),
            Node::Unary(op, x) => {
                let x = self.value(x);
                if is_instruction(op) {
                    self.code.pure(self.code.type_of(x), Op::Unary(op, x))
                } else {
                    self.libm(libm_name(op), &[x])
                }
            }
            Node::Binary(op, a, b) => {
                let x = operand(self, a);
                let y = if matches!(op, Binary::Shl | Binary::Shr) { self.value(b) } else { operand(self, b) };
                self.binary(op, a.dtype(), x, y)
            }
            Node::MulAdd(a, b, c) => {
                let a = self.value(a);
                let b = self.value(b);
                let c = self.value(c);
                self.mul_add(a, b, c)
            }
            Node::Cast(source) => {
                let value = self.value(source);
                self.cast(value, source.dtype(), dtype)
            }
            Node::Bitcast(source) if self.is_vector_code() => {
                let value = self.vector_of(source);
                self.code.pure(if dtype.is_float() { Type::Floats } else { Type::Ints }, Op::Bitcast(value))
            }
            Node::Bitcast(source) => {
                let value = self.value(source);
                let cast = self.code.pure(self.uniform_type(dtype), Op::Bitcast(value));
                self.wrap(cast, dtype)
            }
            Node::Select(holds, a, b) => {
                let a = operand(self, a);
                let b = operand(self, b);
                let holds = if self.code.type_of(a).is_vector() { self.vector_of(holds) } else { self.value(holds) };
                self.code.select(holds, a, b)
            }
            Node::Guard(holds, a, b) => {
                let holds = self.integer(holds);
                self.branch(holds, |this, taken| vec![operand(this, if taken { a } else { b })])[0]
            }
            Node::Reduce(..) => self.reductions(&[expr])[0],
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
        self.branch(is_inside, |this, is_inside| {
            if is_inside {
                this.bind(var, position);
            } else {
                let message = this.module.string(fault);
                let message = this.code.pure(Type::Int, message);
                this.code.store(DType::I64, this.fault.expect("a stage with a lookup can report a fault"), 0, message);
            }
            arm(this, is_inside)
        })
    }

    fn load(&mut self, expr: Expr, pointer: Tensor, offset: Dim) -> Value {
        let dtype = pointer.dtype();
        let Some(lane) = self.lane.filter(|&lane| offset.uses(lane)) else {
            let address = self.address(pointer, offset);
            let kind = self.uniform_type(dtype);
            let value = self.read(
                pointer,
                kind,
                if kind.is_vector() { Op::LoadSplat(address) } else { Op::Load(dtype, address) },
            );
            return if dtype == DType::Bool { self.code.ne(value, 0) } else { value };
        };
        let is_contiguous = self.integer(offset.stride(lane).expect("the load has a vector form").equals(1));
        let loaded = self.branch(is_contiguous, |this, is_contiguous| {
            if !is_contiguous {
                return vec![this.lane_by_lane(expr, lane)];
            }
            let address = this.address(pointer, offset.substitute(&[(lane, 0.into())]));
            let op = if lane.extent().is(this.lanes() as i64) {
                Op::Load(dtype, address)
            } else {
                Op::LoadFirst(address, this.integer(lane.extent()))
            };
            let value = this.read(pointer, if dtype.is_float() { Type::Floats } else { Type::Ints }, op);
            let zero = this.code.pure(Type::Ints, Op::Const(0));
            vec![if dtype == DType::Bool { this.code.binary(Binary::Lt, zero, value) } else { value }]
        });
        loaded[0]
    }

    /// An integer expression in each lane, modulo 2³².
    fn integer_lanes(&mut self, dim: Dim) -> Value {
        let lane = self.lane.expect("this is vector code");
        let shared = self.integer(dim.filtered(|term| !term.uses(lane)));
        let mut sum = self.vector(shared, DType::I32);
        for term in dim.terms().iter().filter(|term| term.uses(lane)) {
            let scale = term
                .factors
                .iter()
                .filter(|atom| !atom.uses(lane))
                .fold(Dim::from(term.coefficient), |scale, &atom| scale * atom);
            let scale = self.integer(scale);
            let mut product = self.vector(scale, DType::I32);
            for &atom in term.factors.iter().filter(|atom| atom.uses(lane)) {
                let factor = self.atom_lanes(atom, lane);
                let is_condition = matches!(atom, Atom::NonNegative(_));
                let is_one = self.code.constant_of(product) == Some(1) && !is_condition;
                product = if is_one {
                    factor
                } else {
                    self.code.binary(if is_condition { Binary::And } else { Binary::Mul }, product, factor)
                };
            }
            sum = if self.code.constant_of(sum) == Some(0) {
                product
            } else {
                self.code.binary(Binary::Add, sum, product)
            };
        }
        sum
    }

    /// A condition comes as a mask.
    fn atom_lanes(&mut self, atom: Atom, lane: Var) -> Value {
        match atom {
            Atom::Var(_) => self.code.pure(Type::Ints, Op::Iota),
            Atom::NonNegative(operand) => {
                let varying = operand.filtered(|term| term.uses(lane));
                let limit = self.integer_lanes((varying - operand - 1).clamped(-(1 << 30), 1 << 30));
                let varying = self.integer_lanes(varying);
                self.code.binary(Binary::Lt, limit, varying)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let a = self.integer_lanes(a);
                let b = self.integer_lanes(b);
                self.code.binary(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b)
            }
            Atom::Mod(number, divisor) => {
                let (number, quotient, divisor) = (
                    self.integer_lanes(number),
                    self.atom_lanes(Atom::Div(number, divisor), lane),
                    self.integer_lanes(divisor),
                );
                let whole = self.code.binary(Binary::Mul, quotient, divisor);
                self.code.binary(Binary::Sub, number, whole)
            }
            Atom::Div(number, divisor) => {
                let number = self.integer_lanes(number);
                let divisor = divisor.estimate();
                if divisor.count_ones() == 1 {
                    return self.code.shr(number, i64::from(divisor.ilog2()));
                }
                // Half a unit keeps the product clear of every integer, for numbers of 20 bits.
                let [half, reciprocal] =
                    [0.5, 1.0 / divisor as f64].map(|value| self.value(Expr::float(DType::F32, value)));
                let number = self.code.pure(Type::Floats, Op::Convert(number));
                let centred = self.code.binary(Binary::Add, number, half);
                let quotient = self.code.binary(Binary::Mul, centred, reciprocal);
                let floor = self.code.pure(Type::Floats, Op::Unary(Unary::Floor, quotient));
                self.code.pure(Type::Ints, Op::Convert(floor))
            }
        }
    }

    /// Calls a function of `f64`, converting from and to `f32` if that is what the arguments are.
    pub fn libm(&mut self, name: &'static str, arguments: &[Value]) -> Value {
        let kind = self.code.type_of(arguments[0]);
        let convert = |this: &mut Self, to: Type, value: Value| {
            if kind == Type::F64 { value } else { this.code.pure(to, Op::Convert(value)) }
        };
        let arguments: Vec<Value> = arguments.iter().map(|&argument| convert(self, Type::F64, argument)).collect();
        let result = self.code.call_for(Type::F64, Callee::Import(name), &arguments);
        convert(self, kind, result)
    }
}

fn libm_name(op: Unary) -> &'static str {
    match op {
        Unary::Exp => "exp",
        Unary::Expm1 => "expm1",
        Unary::Log => "log",
        Unary::Log1p => "log1p",
        Unary::Erf => "erf",
        Unary::Tanh => "tanh",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Tan => "tan",
        Unary::Asin => "asin",
        Unary::Acos => "acos",
        Unary::Atan => "atan",
        Unary::Sinh => "sinh",
        Unary::Cosh => "cosh",
        Unary::Asinh => "asinh",
        Unary::Acosh => "acosh",
        Unary::Atanh => "atanh",
        Unary::Neg | Unary::Abs | Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Round => {
            unreachable!("{op:?} is an instruction")
        }
    }
}
