//! Runs the kernels of a loop-IR module, at any lane count. The runtime stub's calls to the system
//! are beyond it.

use crate::{Memory, Result, Stop, undefined};
use aotc_ir::{
    Binary, DType, Dot,
    loops::{Address, Block, Callee, Function, FunctionId, Module, Op, PerValue, Statement, Type, Value},
    scalar::{self, Bits},
};

const MOST_LANES: usize = 16;

/// A scalar is the first entry. An `i32` is sign-extended, and narrower elements share an entry of 32 bits.
type Lanes = [Bits; MOST_LANES];

/// Runs a function that has no result in another way, or declines with `None`.
pub type Substitute<'a> = &'a dyn Fn(&mut Interpreter, FunctionId, &[Bits]) -> Option<Result<()>>;

pub struct Interpreter<'a> {
    pub memory: Memory,
    /// The address of [`Module::data`].
    pub data: u64,
    module: &'a Module,
    substitute: Option<Substitute<'a>>,
}

/// One call of a function.
struct Activation<'i, 'a> {
    interpreter: &'i mut Interpreter<'a>,
    function: &'a Function,
    values: PerValue<Lanes>,
    frame: u64,
    /// Set once the function has returned.
    result: Option<Bits>,
}

impl<'a> Interpreter<'a> {
    pub fn new(module: &'a Module, substitute: Option<Substitute<'a>>) -> Self {
        let mut memory = Memory::default();
        Self { data: memory.read_only(module.data.clone()), memory, module, substitute }
    }

    /// Gives 0 for a function that has no result.
    pub fn call(&mut self, id: FunctionId, arguments: &[Bits]) -> Result<Bits> {
        let named = &self.module.functions[id.0 as usize];
        let result = match self.substitute.and_then(|substitute| substitute(self, id, arguments)) {
            Some(result) => result.map(|()| 0),
            None => self.interpret(&named.function, arguments),
        };
        result.map_err(|stop| match stop {
            Stop::Undefined(message) => Stop::Undefined(format!("{}: {message}", named.name).into()),
            stop => stop,
        })
    }

    fn interpret(&mut self, function: &'a Function, arguments: &[Bits]) -> Result<Bits> {
        let mut values = PerValue::<Lanes>::with_capacity(function.types.len());
        (0..).zip(arguments).for_each(|(position, &argument)| values[Value(position)][0] = argument);
        let frame = self.memory.allocate(function.frame_bytes as usize);
        let mut activation = Activation { interpreter: self, function, values, frame, result: None };
        activation.block(&function.body)?;
        let result = activation.result.unwrap_or(0);
        self.memory.release(frame);
        Ok(result)
    }
}

/// A function of `f64` from the C library.
fn import(name: &str, arguments: &[Bits]) -> Result<Bits> {
    match (name, name.parse().ok(), arguments) {
        ("pow", _, &[a, b]) => Ok(scalar::binary(Binary::Pow, DType::F64, a, b)),
        ("fmod", _, &[a, b]) => Ok(scalar::binary(Binary::Rem, DType::F64, a, b)),
        (_, Some(op), &[a]) => Ok(scalar::unary(op, DType::F64, a)),
        _ => undefined(format!("a kernel cannot call {name}")),
    }
}

impl Activation<'_, '_> {
    fn lane(&self, value: Value, lane: usize) -> Bits {
        let entries = &self.values[value];
        match self.dtype(value) {
            dtype if dtype.bytes() >= 4 => entries[lane],
            dtype => scalar::wrap(dtype, entries[lane * dtype.bytes() / 4] >> (lane * dtype.bytes() % 4 * 8)),
        }
    }

    fn scalar(&self, value: Value) -> Bits {
        self.lane(value, 0)
    }

    fn dtype(&self, value: Value) -> DType {
        self.function.type_of(value).dtype()
    }

    fn lanes(&self, kind: Type) -> usize {
        if kind.is_vector() { self.function.lanes * 4 / kind.dtype().bytes() } else { 1 }
    }

    fn address(&self, address: Address) -> u64 {
        let index = address.index.map_or(0, |index| self.scalar(index));
        self.scalar(address.base).wrapping_add(index).wrapping_add_signed(address.offset.into())
    }

    fn first_lanes(&self, count: Value) -> Result<usize> {
        match self.scalar(count) as usize {
            count if count <= self.function.lanes => Ok(count),
            count => undefined(format!("a vector has no {} lanes", count as i64)),
        }
    }

    /// Sets all of `targets` at once.
    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let values: Vec<Lanes> = sources.iter().map(|&source| self.values[source]).collect();
        targets.iter().zip(values).for_each(|(&target, value)| self.values[target] = value);
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        for statement in &block.statements {
            if self.result.is_none() {
                self.statement(statement)?;
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Let(value, op) => self.op(*value, *op)?,
            Statement::Store(dtype, address, value) => {
                self.store(*dtype, *address, *value, self.lanes(self.function.type_of(*value)))?
            }
            Statement::StoreFirst(address, value, count) => {
                self.store(self.dtype(*value), *address, *value, self.first_lanes(*count)?)?
            }
            Statement::Prefetch(..) => {}
            Statement::Call { result, callee, arguments } => {
                let arguments: Vec<Bits> = arguments.iter().map(|&argument| self.scalar(argument)).collect();
                let bits = match *callee {
                    Callee::Function(id) => self.interpreter.call(id, &arguments)?,
                    Callee::Import(name) => import(name, &arguments)?,
                    _ => return undefined(format!("a kernel cannot call {callee:?}")),
                };
                result.iter().for_each(|&result| self.values[result][0] = bits);
            }
            Statement::If { condition, arms, results } => {
                let arm = &arms[usize::from(self.scalar(*condition) == 0)];
                self.block(arm)?;
                self.assign(results, &arm.yields);
            }
            Statement::Loop { initial, body, results } => {
                self.assign(&body.carried, initial);
                self.block(body)?;
                while self.result.is_none() && body.repeat.is_some_and(|repeat| self.scalar(repeat) != 0) {
                    self.assign(&body.carried, &body.yields);
                    self.block(body)?;
                }
                self.assign(results, &body.yields);
            }
            Statement::Return(value) => self.result = Some(value.map_or(0, |value| self.scalar(value))),
        }
        Ok(())
    }

    fn store(&mut self, dtype: DType, address: Address, value: Value, count: usize) -> Result<()> {
        let mut bytes = [0; 8 * MOST_LANES];
        let width = dtype.bytes();
        for at in 0..count {
            let bits = self.lane(value, at);
            let bits = if dtype.is_narrow_float() { scalar::cast(self.dtype(value), dtype, bits) } else { bits };
            bytes[at * width..][..8].copy_from_slice(&bits.to_le_bytes());
        }
        self.interpreter.memory.write(self.address(address), &bytes[..count * width])
    }

    fn byte(&self, value: Value, at: usize) -> u8 {
        let width = self.dtype(value).bytes().max(4);
        self.values[value][at / width].to_le_bytes()[at % width]
    }

    fn define_bytes(&mut self, result: Value, byte: impl Fn(&Self, usize) -> u8) {
        let width = self.dtype(result).bytes();
        self.define(result, |this, lane| {
            (0..width).rfold(0, |bits, at| bits << 8 | Bits::from(byte(this, width * lane + at)))
        });
    }

    /// Gives each lane of `result` the bits that `lane` computes for it.
    fn define(&mut self, result: Value, lane: impl Fn(&Self, usize) -> Bits) {
        let dtype = self.dtype(result);
        let mut entries = [0; MOST_LANES];
        for at in 0..self.lanes(self.function.type_of(result)) {
            let bits = lane(self, at);
            match dtype.bytes() {
                width @ (1 | 2) => entries[at * width / 4] |= (bits % (1 << dtype.bits())) << (at * width % 4 * 8),
                _ => entries[at] = scalar::wrap(dtype, bits),
            }
        }
        self.values[result] = entries;
    }

    /// Loads `count` elements, and makes the other lanes 0.
    fn load(&mut self, result: Value, dtype: DType, from: Address, count: usize) -> Result<()> {
        // Nothing turns a byte into 0 or 1 but an explicit comparison.
        let dtype = if dtype == DType::Bool { DType::U8 } else { dtype };
        let mut bytes = [0; 4 * MOST_LANES];
        let length = count * dtype.bytes();
        bytes[..length].copy_from_slice(self.interpreter.memory.read(self.address(from), length)?);
        let to = self.dtype(result);
        let widened =
            |bits: Bits| if dtype.is_narrow_float() && dtype != to { scalar::cast(dtype, to, bits) } else { bits };
        self.define(result, |_, at| widened(scalar::read(dtype, &bytes, at)));
        Ok(())
    }

    /// The element `at` of one vector followed by another.
    fn joined(&self, vectors: [Value; 2], at: usize) -> Bits {
        let count = self.lanes(self.function.type_of(vectors[0]));
        self.lane(vectors[at / count], at % count)
    }

    /// The sum `at`. Its steps are taken last to first, as x86 does.
    fn dot(&self, dot: Dot, [a, b, sums]: [Value; 3], at: usize) -> Bits {
        let per_segment = 16 / dot.sum.bytes();
        let parts = per_segment / (dot.m * dot.n);
        let start = at / per_segment * dot.n * dot.k;
        let result = at % per_segment / parts;
        let column = result % dot.n;
        let row = if dot.m > 1 { result / dot.n } else { column };
        (at % parts..dot.k).step_by(parts).rev().fold(self.lane(sums, at), |sum, step| {
            let a = scalar::cast(dot.operands[0], dot.sum, self.lane(a, start + row * dot.k + step));
            let b = scalar::cast(dot.operands[1], dot.sum, self.lane(b, start + column * dot.k + step));
            scalar::mul_add(dot.sum, a, b, sum)
        })
    }

    fn binary(&mut self, result: Value, op: Binary, dtype: DType, a: Value, b: Value) -> Result<()> {
        let traps = |divisor: i64| divisor == 0 || (divisor == -1 && dtype.is_signed_integer());
        if matches!(op, Binary::Div | Binary::Rem) && !dtype.is_float() && traps(self.scalar(b) as i64) {
            return undefined(format!("a division by {}", self.scalar(b) as i64));
        }
        let step = usize::from(self.function.type_of(b).is_vector());
        let is_mask = op.is_comparison() && step == 1;
        let words = if is_mask { dtype.bytes() / 4 } else { 1 };
        self.define(result, |this, at| {
            let at = at / words;
            let a = if dtype == DType::U32 { scalar::wrap(dtype, this.lane(a, at)) } else { this.lane(a, at) };
            let bits = scalar::binary(op, dtype, a, this.lane(b, at * step));
            if is_mask { bits.wrapping_neg() } else { bits }
        });
        Ok(())
    }

    fn op(&mut self, result: Value, op: Op) -> Result<()> {
        let kind = self.function.type_of(result);
        let dtype = self.dtype(result);
        match op {
            Op::Const(bits) if dtype.bytes() < 4 => self.define_bytes(result, |_, at| bits.to_le_bytes()[at % 4]),
            Op::Const(bits) => self.define(result, |_, _| bits),
            Op::Iota => self.define(result, |_, at| at as Bits),
            Op::Unary(op, a) => self.define(result, |this, at| scalar::unary(op, dtype, this.lane(a, at))),
            Op::Binary(op, a, b) => self.binary(result, op, self.dtype(a), a, b)?,
            Op::Unsigned(op, a, b) => {
                self.binary(result, op, if kind.is_vector() { DType::U32 } else { DType::U64 }, a, b)?
            }
            Op::MulAdd(a, b, c) => self.define(result, |this, at| {
                scalar::mul_add(dtype, this.lane(a, at), this.lane(b, at), this.lane(c, at))
            }),
            Op::Dot(dot, a, b, sums) => self.define(result, |this, at| this.dot(dot, [a, b, sums], at)),
            Op::AddPairs(a, b) => self.define(result, |this, at| {
                let [first, second] = [2 * at, 2 * at + 1].map(|at| this.joined([a, b], at));
                scalar::mul_add(dtype, first, scalar::from_f64(dtype, 1.0), second)
            }),
            Op::Widen(a, part) => self.define(result, |this, at| {
                scalar::cast(this.dtype(a), dtype, this.lane(a, usize::from(part) * this.lanes(kind) + at))
            }),
            Op::Select(holds, a, b) => {
                if kind.is_vector() && (0..self.lanes(kind)).any(|at| !matches!(self.lane(holds, at), 0 | Bits::MAX)) {
                    return undefined("a lane of a mask is neither 0 nor all ones".into());
                }
                self.define(result, |this, at| this.lane(if this.lane(holds, at) != 0 { a } else { b }, at))
            }
            Op::Convert(a) => {
                let step = usize::from(self.function.type_of(a).is_vector());
                let filled = if step == 1 { self.lanes(self.function.type_of(a)) } else { MOST_LANES };
                let cast = |this: &Self, at: usize| scalar::cast(this.dtype(a), dtype, this.lane(a, at * step));
                self.define(result, |this, at| if at < filled { cast(this, at) } else { 0 })
            }
            Op::ConvertUnsigned(a) => {
                let unsigned = |dtype: DType| if dtype.is_float() { dtype } else { DType::U64 };
                self.define(result, |this, _| scalar::cast(unsigned(this.dtype(a)), unsigned(dtype), this.scalar(a)))
            }
            Op::Bitcast(a) if kind.is_vector() => self.define_bytes(result, |this, at| this.byte(a, at)),
            Op::Bitcast(a) => self.define(result, |this, _| this.scalar(a)),
            Op::Splat(a) | Op::FirstLane(a) => self.define(result, |this, _| this.scalar(a)),
            Op::SplatLane(a, lane) => {
                self.define_bytes(result, |this, at| this.byte(a, 4 * usize::from(lane) + at % 4))
            }
            Op::Blend(a, b, chosen) => {
                self.define(result, |this, at| this.lane(if chosen >> at & 1 == 1 { b } else { a }, at))
            }
            Op::Narrow(a, b) => self.define(result, |this, at| this.joined([a, b], at)),
            Op::Saturate(a, b) => self.define(result, |this, at| {
                i128::from(this.joined([a, b], at) as i64).clamp(dtype.range().low, dtype.range().high) as Bits
            }),
            Op::Zip(element, half, a, b) => self.define_bytes(result, |this, at| {
                let width = element.bytes();
                let start = usize::from(half) * 2 * this.function.lanes;
                this.byte([a, b][at / width % 2], start + at / width / 2 * width + at % width)
            }),
            Op::SwapLanes(a, distance) => self.define(result, |this, at| this.lane(a, at ^ usize::from(distance))),
            Op::Permute(a, order) => self.define(result, |this, at| this.lane(a, order.source(at))),
            Op::Load(element, address) => self.load(result, element, address, self.lanes(kind))?,
            Op::LoadSplat(address) => {
                let width = dtype.bytes().max(4);
                self.load(result, dtype, address, width / dtype.bytes())?;
                self.define_bytes(result, |this, at| this.byte(result, at % width))
            }
            Op::LoadFirst(address, count) => self.load(result, dtype, address, self.first_lanes(count)?)?,
            Op::Frame(offset) => self.define(result, |this, _| this.frame + u64::from(offset)),
            Op::Data(offset) => self.define(result, |this, _| this.interpreter.data + u64::from(offset)),
            Op::Weights | Op::Function(_) | Op::AtomicLoad(_) | Op::AtomicAdd(..) | Op::CompareSwap(..) => {
                return undefined(format!("a kernel has no {op:?}"));
            }
        }
        Ok(())
    }
}
