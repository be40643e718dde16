//! Draws a function that has no undefined result.

use aotc_ir::{
    Binary::*,
    DType, Dot, Machine, Unary,
    loops::{Address, Builder, Function, LaneOrder, Module, Op, Statement, Type, Value},
    scalar,
};
use fastrand::Rng;

const INPUT_BYTES: usize = 1024;
const NARROW: [DType; 5] = [DType::I8, DType::U8, DType::I16, DType::U16, DType::I32];
const FLOATS: [f32; 12] =
    [0.0, -0.0, 0.5, -1.5, 2.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 2147483648.0, -3e9, 9.223372e18, -1e30];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Int,
    Floats,
    Doubles,
    Ints,
    Mask,
}

impl Kind {
    fn held_as(self) -> Type {
        match self {
            Self::Int => Type::Int,
            Self::Floats => Type::FLOATS,
            Self::Doubles => Type::DOUBLES,
            Self::Ints | Self::Mask => Type::INTS,
        }
    }
}

/// `fn(input, output, number)`, and the size of its output.
pub fn random_function(rng: Rng, machine: Machine, module: &mut Module) -> (Function, usize) {
    let code = Builder::new(3, machine.lanes);
    let values = vec![(Kind::Int, Value(2))];
    let mut writer = Writer { code, module, rng, machine, values, output_bytes: 0, depth: 0 };
    writer.block(&[], &[]);
    (writer.code.finish(), writer.output_bytes as usize)
}

pub fn random_input(rng: &mut Rng) -> Vec<u8> {
    (0..INPUT_BYTES / 4).flat_map(|_| random_word(rng).to_le_bytes()).collect()
}

struct Writer<'a> {
    code: Builder,
    module: &'a mut Module,
    rng: Rng,
    machine: Machine,
    values: Vec<(Kind, Value)>,
    output_bytes: i32,
    depth: usize,
}

impl AsMut<Builder> for Writer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}

fn random_word(rng: &mut Rng) -> u32 {
    match rng.u8(..8) {
        0 => FLOATS[rng.usize(..FLOATS.len())].to_bits(),
        1 => rng.i32(-3..3) as u32,
        _ => (rng.f32() * 8.0 - 4.0).to_bits(),
    }
}

impl Writer<'_> {
    fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn any_kind(&mut self) -> Kind {
        self.one_of(&[
            Kind::Int,
            Kind::Int,
            Kind::Floats,
            Kind::Floats,
            Kind::Doubles,
            Kind::Ints,
            Kind::Ints,
            Kind::Mask,
        ])
    }

    /// A value in scope, more often a recent one, or a constant.
    fn pick(&mut self, kind: Kind) -> Value {
        let known: Vec<Value> = self.values.iter().filter(|each| each.0 == kind).map(|each| each.1).collect();
        if !known.is_empty() && self.rng.u8(..10) > 0 {
            let oldest = if self.rng.bool() { 0 } else { known.len().saturating_sub(3) };
            return self.one_of(&known[oldest..]);
        }
        let word = u64::from(random_word(&mut self.rng));
        let integer = self.one_of(&[0, 1, -1, 7, word as i64, (word << 20) as i64]);
        match kind {
            Kind::Int => self.code.int(integer),
            Kind::Floats => self.code.pure(Type::FLOATS, Op::Const(word)),
            Kind::Doubles => self.code.pure(Type::DOUBLES, Op::Const(scalar::cast(DType::F32, DType::F64, word))),
            Kind::Ints => self.code.pure(Type::INTS, if word % 4 == 1 { Op::Iota } else { Op::Const(word) }),
            Kind::Mask => self.code.pure(Type::INTS, Op::Const(word % 2 * u64::from(u32::MAX))),
        }
    }

    fn bounded(&mut self, mask: i64) -> Value {
        let any = self.pick(Kind::Int);
        self.code.and(any, mask)
    }

    fn condition(&mut self) -> Value {
        let a = self.pick(Kind::Int);
        let b = self.pick(Kind::Int);
        let op = self.one_of(&[Eq, Lt, Le]);
        match self.rng.u8(..4) {
            0 => self.bounded(1),
            1 if op != Eq => self.code.unsigned(op, a, b),
            _ => self.code.binary(op, a, b),
        }
    }

    fn source(&mut self) -> Address {
        let [mut base, ..] = self.code.parameters::<3>();
        if self.rng.u8(..8) == 0 {
            let bytes = random_input(&mut self.rng);
            base = self.code.pure(Type::Int, self.module.bytes(&bytes));
        }
        let offset = self.one_of(&[8, 64]) * self.rng.i32(0..10);
        Address { base, index: self.rng.bool().then(|| self.bounded(248)), offset }
    }

    fn lane_count(&mut self) -> Value {
        let below = self.bounded(self.code.lanes() as i64 - 1);
        let extra = self.rng.i64(0..2);
        self.code.add(below, extra)
    }

    /// The bits of floats, with all NaNs alike, since their payloads are not defined.
    fn bits(&mut self, floats: Value) -> Value {
        let is_number = self.code.binary(Eq, floats, floats);
        let nan = self.code.pure(Type::INTS, Op::Const(0x7ff8_0000));
        let bits = self.code.pure(Type::INTS, Op::Bitcast(floats));
        self.code.pure(Type::INTS, Op::Select(is_number, bits, nan))
    }

    fn integer(&mut self) -> Value {
        let a = self.pick(Kind::Int);
        let b = self.pick(Kind::Int);
        let op = match self.rng.u8(..12) {
            0 => return self.condition(),
            1 => Op::Select(self.condition(), a, b),
            2 | 3 => {
                let small = self.bounded(1023);
                let op = self.one_of(&[Div, Rem]);
                let divisor = self.code.add(small, 2);
                let negated = self.code.sub(0, divisor);
                self.one_of(&[Op::Binary(op, a, divisor), Op::Binary(op, a, negated), Op::Unsigned(op, a, divisor)])
            }
            4 => {
                let amount = self.bounded(63);
                self.one_of(&[Op::Binary(Shl, a, amount), Op::Binary(Shr, a, amount), Op::Unsigned(Shr, a, amount)])
            }
            5 => Op::Load(self.one_of(&[&NARROW[..], &[DType::U32, DType::I64]].concat()), self.source()),
            6 if self.rng.bool() => Op::FirstLane(self.pick(Kind::Ints)),
            6 => Op::Convert(self.pick(Kind::Floats)),
            _ => Op::Binary(self.one_of(&[Add, Add, Sub, Mul, Xor, And, Or, Min, Max]), a, b),
        };
        self.code.pure(Type::Int, op)
    }

    /// Floats whose NaNs are all alike. None is subnormal, which x86 would round to a bfloat16 of 0.
    fn pick_defined(&mut self) -> Value {
        let any = self.pick(Kind::Floats);
        let one = self.code.pure(Type::FLOATS, Op::Const(1f32.to_bits().into()));
        let floats = self.code.binary(Add, any, one);
        let bits = self.bits(floats);
        self.code.bitcast(bits, DType::F32)
    }

    /// An operation that takes each lane of 32 bits from some operand.
    fn shuffle(&mut self, kind: Kind) -> Op {
        let [a, b] = [(); 2].map(|()| self.pick(kind));
        let lanes = self.code.lanes();
        let takes_lanes = self.machine.dots.iter().any(|dot| dot.is_by_lane);
        match self.rng.u8(..6) {
            0 => Op::Blend(a, b, self.rng.u32(..1 << lanes) as u16),
            1 => Op::SwapLanes(a, 1 << self.rng.u32(..lanes.ilog2())),
            2 => Op::Permute(a, LaneOrder::new(&Vec::from_iter((0..lanes).map(|at| (at, self.rng.usize(..lanes)))))),
            3 if takes_lanes => Op::SplatLane(a, self.rng.u8(..lanes as u8)),
            4 if takes_lanes => Op::Zip(self.one_of(&[DType::I32, DType::I64]), self.rng.u8(..2), a, b),
            _ => Op::Select(self.pick(Kind::Mask), a, b),
        }
    }

    fn mask(&mut self) -> Op {
        match self.rng.u8(..16) {
            0..3 => self.shuffle(Kind::Mask),
            3..6 => Op::Binary(self.one_of(&[And, Or, Xor]), self.pick(Kind::Mask), self.pick(Kind::Mask)),
            _ => {
                let compared = self.one_of(&[Kind::Floats, Kind::Doubles, Kind::Ints]);
                Op::Binary(self.one_of(&[Eq, Lt, Le]), self.pick(compared), self.pick(compared))
            }
        }
    }

    /// An operation that gives `f32` or `f64`.
    fn floats(&mut self, kind: Kind) -> Op {
        use Unary::*;
        let [a, b, c] = [(); 3].map(|()| self.pick(kind));
        let is_single = kind == Kind::Floats;
        let has_f16 = is_single && self.machine.narrows(DType::F32, DType::F16);
        match self.rng.u8(..20) {
            0..3 if is_single => self.shuffle(kind),
            3 if is_single && self.machine.has_masked_memory => Op::LoadFirst(self.source(), self.lane_count()),
            4 => Op::LoadSplat(self.source()),
            5 if has_f16 => Op::Load(DType::F16, self.source()),
            5 | 6 => Op::Load(kind.held_as().dtype(), self.source()),
            7 | 8 => {
                let from = self.one_of(&[Kind::Int, Kind::Ints, if is_single { Kind::Doubles } else { Kind::Floats }]);
                Op::Convert(self.pick(from))
            }
            9 if has_f16 && self.rng.bool() => Op::Widen(self.code.pure(Type::Vector(DType::F16), Op::Convert(a)), 0),
            9 => Op::Bitcast(self.pick(Kind::Ints)),
            10 | 11 => Op::Unary(self.one_of(&[Neg, Abs, Sqrt, Floor, Ceil, Round]), a),
            // Which zero is the smaller is not defined, so adding one makes them alike.
            12 => {
                let op = self.one_of(&[Min, Max]);
                Op::Binary(Add, self.code.binary(op, a, b), self.code.pure(kind.held_as(), Op::Const(0)))
            }
            13..16 if self.machine.fma().is_some() => Op::MulAdd(a, b, c),
            _ => Op::Binary(self.one_of(&[Add, Sub, Mul, Div]), a, b),
        }
    }

    /// Random elements of `dtype`, whose products `dot` sums without rounding or saturating.
    fn exact_operand(&mut self, dot: Dot, dtype: DType) -> Value {
        let repeated = |bits: u64| if dtype.bytes() == 2 { bits << 16 | bits } else { bits };
        // A float keeps its sign and the two bits after its point.
        let (kept, set) = match dot.limit {
            _ if !dtype.is_integer() => {
                let [one, most] = [1.0, -1.75].map(|value| repeated(scalar::from_f64(dtype, value)));
                (most ^ one, one)
            }
            Some(limit) if dtype.is_signed_integer() => (0x0101_0101 * u64::from(limit - 1), 0),
            _ => (u32::MAX.into(), 0),
        };
        let any = self.pick(Kind::Ints);
        let [kept, set] = [kept, set].map(|bits| self.code.pure(Type::INTS, Op::Const(bits)));
        let kept = self.code.binary(And, any, kept);
        let bits = self.code.binary(Or, kept, set);
        self.code.bitcast(bits, dtype)
    }

    /// The bits that one of the level's product instructions gives.
    fn product(&mut self) -> Op {
        let dots = Vec::from_iter(self.machine.dots.iter().copied().filter(|dot| dot.k > 1));
        let dot = self.one_of(&dots);
        let [a, mut b] = dot.operands.map(|dtype| self.exact_operand(dot, dtype));
        if dot.is_by_lane && self.rng.bool() {
            b = self.code.pure(self.code.type_of(b), Op::SplatLane(b, self.rng.u8(..4)));
        }
        let zero = self.code.pure(Type::Vector(dot.sum), Op::Const(0));
        let sum = if self.rng.u8(..4) == 0 { zero } else { self.exact_operand(dot, dot.sum) };
        Op::Bitcast(self.code.dot(dot, [a, b], sum))
    }

    /// The bits of a vector of narrower integers.
    fn narrow_integers(&mut self) -> Op {
        let mut halves = || {
            let op = if self.machine.narrows_integers() && self.rng.bool() {
                Op::Narrow(self.pick(Kind::Ints), self.pick(Kind::Ints))
            } else {
                Op::Load(self.one_of(&[DType::I8, DType::I16]), self.source())
            };
            self.code.pure(Type::Vector(DType::I16), op)
        };
        let [a, b] = [halves(), halves()];
        if !self.machine.narrows_integers() || self.rng.bool() {
            return Op::Bitcast(a);
        }
        let bytes = Type::Vector(self.one_of(&[DType::I8, DType::U8]));
        let op = self.one_of(&[Op::Narrow(a, b), Op::Saturate(a, b)]);
        Op::Bitcast(self.code.pure(bytes, op))
    }

    fn integers(&mut self) -> Op {
        let [a, b] = [(); 2].map(|()| self.pick(Kind::Ints));
        match self.rng.u8(..20) {
            0..3 => self.shuffle(Kind::Ints),
            3 if self.machine.has_masked_memory && self.rng.bool() => Op::LoadFirst(self.source(), self.lane_count()),
            3 => Op::LoadSplat(self.source()),
            4 | 5 => Op::Load(self.one_of(&NARROW), self.source()),
            6 => Op::Convert(self.pick(Kind::Floats)),
            7 => Op::Splat(self.pick(Kind::Int)),
            8 | 9 => self.product(),
            10 => self.narrow_integers(),
            11 => {
                let amount = if self.rng.bool() { self.code.int(self.rng.i64(0..32)) } else { self.bounded(31) };
                self.one_of(&[Op::Binary(Shl, a, amount), Op::Binary(Shr, a, amount), Op::Unsigned(Shr, a, amount)])
            }
            // Through the frame.
            12 => {
                let place = Address::new(self.code.frame(self.machine.vector_bytes()), 0);
                self.code.push(Statement::Store(DType::I32, place, a));
                Op::Bitcast(self.code.effect(Type::INTS, Op::Load(self.rng.choice(NARROW).unwrap(), place)))
            }
            _ => Op::Binary(self.one_of(&[Add, Sub, Mul, Xor, And, Or, Min, Max]), a, b),
        }
    }

    fn value(&mut self, kind: Kind) -> Value {
        let op = match kind {
            Kind::Int => return self.integer(),
            Kind::Floats | Kind::Doubles => self.floats(kind),
            Kind::Ints => self.integers(),
            Kind::Mask => self.mask(),
        };
        self.code.pure(kind.held_as(), op)
    }

    fn store(&mut self, kind: Kind, value: Value) {
        let [_, base, _] = self.code.parameters();
        let value = if kind.held_as().dtype().is_float() { self.bits(value) } else { value };
        let place =
            Address { base, index: (self.rng.u8(..4) == 0).then(|| self.bounded(4)), offset: self.output_bytes };
        self.output_bytes += 128;
        let rounded = self.one_of(&[DType::F16, DType::Bf16]);
        let statement = match self.rng.u8(..6) {
            0 => Statement::Store(self.one_of(&NARROW), place, value),
            _ if kind == Kind::Int => Statement::Store(DType::I64, place, value),
            1 if self.machine.has_masked_memory => Statement::StoreFirst(place, value, self.lane_count()),
            2 if self.machine.narrows(DType::F32, rounded) => Statement::Store(rounded, place, self.pick_defined()),
            _ => Statement::Store(DType::I32, place, value),
        };
        self.code.push(statement);
    }

    /// Statements that see `parameters`, followed by values of these kinds to yield.
    fn block(&mut self, parameters: &[Value], kinds: &[Kind]) -> Vec<Value> {
        let outer = self.values.len();
        self.values.extend(kinds.iter().copied().zip(parameters.iter().copied()));
        self.depth += 1;
        for _ in 0..self.rng.usize(..if self.depth == 1 { 150 } else { 30 }) {
            self.statement();
        }
        self.depth -= 1;
        let share = self.rng.u8(..100);
        let inner = self.values[outer..].to_vec();
        for (kind, value) in inner {
            if self.rng.u8(..100) < share {
                self.store(kind, value);
            }
        }
        let yields = kinds.iter().map(|&kind| self.pick(kind)).collect();
        self.values.truncate(outer);
        yields
    }

    fn statement(&mut self) {
        let kinds: Vec<Kind> = (0..self.rng.usize(..10)).map(|_| self.any_kind()).collect();
        let results = match self.rng.u16(..400) {
            0..10 if self.depth < 4 => {
                let holds = self.condition();
                let arm = |this: &mut Self, _| this.block(&[], &kinds);
                if self.rng.bool() { Builder::branch(self, holds, arm) } else { Builder::check(self, holds, arm) }
            }
            10..20 if self.depth < 4 => {
                let count = self.bounded(3);
                let initial: Vec<Value> = kinds.iter().map(|&kind| self.pick(kind)).collect();
                let body = |this: &mut Self, at: Value, carried: &[Value]| {
                    let yields = this.block(&[carried, &[at]].concat(), &[&kinds[..], &[Kind::Int]].concat());
                    yields[..kinds.len()].to_vec()
                };
                if self.rng.bool() {
                    Builder::count(self, count, &initial, body)
                } else {
                    let count = self.code.add(count, 1);
                    Builder::count_from_one(self, count, &initial, body)
                }
            }
            20 => {
                let any = self.bounded(7);
                let rarely = self.code.eq(any, 5);
                return Builder::when(self, rarely, |this| this.code.push(Statement::Return(None)));
            }
            _ => {
                let kind = self.any_kind();
                let value = self.value(kind);
                return self.values.push((kind, value));
            }
        };
        self.values.extend(kinds.into_iter().zip(results));
    }
}
