//! The loop IR: structured, target-neutral code in static single assignment form.
//!
//! Control flow is `if` and a loop that runs at least once; both pass values on explicitly. The
//! [`Builder`] hoists and shares subexpressions, so an emitter only translates statements in order.

mod builder;
mod print;
mod sink;
mod verify;

pub use builder::{Builder, Int};

use crate::{Binary, DType, Dot, Unary, scalar::Bits};
use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Type {
    /// 64 bits: every scalar integer, address and condition.
    Int,
    F32,
    F64,
    /// As many elements as fill the function's vectors. A condition is `i32` that are 0 or all ones, and two of
    /// those for each `f64`. Narrower elements are only converted, moved and multiplied by a [`Dot`].
    Vector(DType),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);
entity_impl!(Value, "v");

pub type Types = PrimaryMap<Value, Type>;
/// Something for each value, which starts as the default.
pub type PerValue<T> = SecondaryMap<Value, T>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct FunctionId(pub u32);

/// `base + index + offset`, in bytes. It needs only the alignment of one element.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Address {
    pub base: Value,
    pub index: Option<Value>,
    pub offset: i32,
}

/// For each of up to 16 lanes, the lane that it is taken from.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct LaneOrder(u64);

impl LaneOrder {
    /// From `(lane, source)` pairs. The lanes that they leave out take the first.
    pub fn new(sources: &[(usize, usize)]) -> Self {
        Self(sources.iter().fold(0, |digits, &(lane, source)| digits | (source as u64) << (4 * lane)))
    }

    pub fn source(self, lane: usize) -> usize {
        (self.0 >> (4 * lane)) as usize & 15
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Op {
    /// In a vector, each `f64` has these bits, or else each 32 have the low ones.
    Const(Bits),
    /// The vector 0, 1, 2, ….
    Iota,
    /// `Neg`, `Abs`, `Sqrt`, `Floor`, `Ceil` or `Round` of floats.
    Unary(Unary, Value),
    /// Integers are signed, and a divisor is neither 0 nor −1. Floats have no `Rem` or `Pow`.
    /// Vectors of integers have no `Div` or `Rem`, and are shifted by an `Int`.
    Binary(Binary, Value, Value),
    /// `Div`, `Rem`, `Lt` or `Le` of `Int`s, or `Shr` of any integers, taken as unsigned.
    Unsigned(Binary, Value, Value),
    /// `a × b + c` of floats, rounded once. Only where the machine has it.
    MulAdd(Value, Value, Value),
    /// The third operand, plus the product of the other two.
    Dot(Dot, Value, Value, Value),
    /// By an `Int` between scalars, or by a mask between vectors.
    Select(Value, Value, Value),
    /// Between numbers, or between vectors. A float becomes an integer by saturating, and NaN becomes 0. An `Int` goes
    /// to every lane, and comes from the first. Of two widths, the narrower lies in the first half of its vector.
    Convert(Value),
    /// Between a scalar float and an unsigned `Int`.
    ConvertUnsigned(Value),
    /// Between any vectors, or a scalar float and the low bits of an `Int`.
    Bitcast(Value),
    /// The first or the second half of a vector of `f16` or `u16`, at twice the width.
    Widen(Value, u8),
    /// The elements of one vector and then of another, cut to half the width.
    Narrow(Value, Value),
    /// Likewise, from `i16` and clamped.
    Saturate(Value, Value),
    /// The sums of neighbours in one vector and then in another.
    AddPairs(Value, Value),
    /// The low 32 bits of an `Int` in every lane.
    Splat(Value),
    /// One lane of 32 bits in every such lane. Only where the machine multiplies by lane.
    SplatLane(Value, u8),
    /// The first of a vector of `i32`, sign-extended.
    FirstLane(Value),
    /// The first vector, with the lanes whose bit is set taken from the second.
    Blend(Value, Value, u16),
    /// Lane `i` is the operand's lane `i ^ distance`, for a power of two.
    SwapLanes(Value, u8),
    /// Each lane is the operand's lane that the order names.
    Permute(Value, LaneOrder),
    /// Pieces of this width from the first or the second half of two vectors, in turn. Only beside a dot by lane.
    Zip(DType, u8, Value, Value),
    /// One element, or a vector of consecutive elements, widened to the result's type.
    Load(DType, Address),
    /// One `f64`, or else 32 bits, all through a vector.
    LoadSplat(Address),
    /// The first lanes, as many as the `Int` says, of 32-bit elements; the rest are 0.
    /// Only where the machine has masked memory.
    LoadFirst(Address, Value),
    /// The address of these bytes of the function's frame.
    Frame(u32),
    /// The address of these bytes of [`Module::data`].
    Data(u32),
    /// The address of the first weight.
    Weights,
    Function(FunctionId),
    /// Atomics act on an aligned 64-bit word, are sequentially consistent, and give its old value.
    AtomicLoad(Value),
    AtomicAdd(Value, Value),
    /// The address, the expected value and the new one.
    CompareSwap(Value, Value, Value),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Callee {
    Function(FunctionId),
    /// A function of the C library.
    Import(&'static str),
    Pointer(Value),
    Intrinsic(Intrinsic),
}

/// What only the back end can say in instructions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Intrinsic {
    /// `() -> Int`: whether this CPU can run the kernels.
    CpuIsSupported,
    /// `() -> Int`: rounds to nearest, masks traps and keeps subnormals. Gives the old mode.
    EnterFloatMode,
    /// `(Int)`: restores that mode.
    RestoreFloatMode,
    /// `()`: a hint that the thread is spinning.
    Pause,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum CacheLevel {
    First = 1,
    Second,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Statement {
    Let(Value, Op),
    /// Cuts or rounds each element to the type.
    Store(DType, Address, Value),
    /// Like [`Op::LoadFirst`]: the address, the vector and the count.
    StoreFirst(Address, Value, Value),
    /// Asks for a line to be brought into a cache. Any address is allowed.
    Prefetch(Address, CacheLevel),
    Call {
        result: Option<Value>,
        callee: Callee,
        arguments: Vec<Value>,
    },
    /// `results` are what the arm that ran yields.
    If {
        condition: Value,
        arms: [Block; 2],
        results: Vec<Value>,
    },
    /// The body's carried values start as `initial`. `results` are what it yields last.
    Loop {
        initial: Vec<Value>,
        body: Block,
        results: Vec<Value>,
    },
    /// Ends its block, which then yields nothing.
    Return(Option<Value>),
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct Block {
    /// In a loop's body, the values that the iteration before has yielded.
    pub carried: Vec<Value>,
    pub statements: Vec<Statement>,
    pub yields: Vec<Value>,
    /// A loop's body runs again if this is not 0.
    pub repeat: Option<Value>,
    /// Whether it is the second arm of an `If` and hardly ever runs. The first then needs no jump to get past it.
    pub is_rare: bool,
}

/// Parameters and the result are `Int`s. A function with vectors has no call, atomic or scalar float.
#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct Function {
    /// The first values are the parameters.
    pub parameters: u32,
    pub has_result: bool,
    pub lanes: usize,
    /// Aligned to 16 bytes at least.
    pub frame_bytes: u32,
    pub types: Types,
    pub body: Block,
}

pub struct NamedFunction {
    pub name: String,
    pub is_exported: bool,
    pub function: Function,
}

#[derive(Default)]
pub struct Module {
    pub functions: Vec<NamedFunction>,
    /// Read-only, and aligned to 64 bytes.
    pub data: Vec<u8>,
    known_functions: FxHashMap<Function, FunctionId>,
    known_data: FxHashMap<Vec<u8>, u32>,
}

impl Module {
    /// Adds an internal function, unless an identical one is there.
    pub fn add(&mut self, name: &str, function: Function) -> FunctionId {
        let id = FunctionId(self.functions.len() as u32);
        *self.known_functions.entry(function).or_insert_with_key(|function| {
            let name = format!("{name}.{}", id.0);
            self.functions.push(NamedFunction { name, is_exported: false, function: function.clone() });
            id
        })
    }

    pub fn export(&mut self, name: String, function: Function) {
        self.functions.push(NamedFunction { name, is_exported: true, function });
    }

    /// The operation that gives the address of these bytes.
    pub fn bytes(&mut self, bytes: &[u8]) -> Op {
        Op::Data(*self.known_data.entry(bytes.to_vec()).or_insert_with(|| {
            self.data.resize(self.data.len().next_multiple_of(if bytes.len().is_multiple_of(64) { 64 } else { 1 }), 0);
            self.data.extend_from_slice(bytes);
            (self.data.len() - bytes.len()) as u32
        }))
    }

    /// Likewise for a C string.
    pub fn string(&mut self, text: &str) -> Op {
        self.bytes(&[text.as_bytes(), &[0]].concat())
    }
}

impl Type {
    pub const FLOATS: Self = Self::Vector(DType::F32);
    pub const DOUBLES: Self = Self::Vector(DType::F64);
    pub const INTS: Self = Self::Vector(DType::I32);

    /// The vector in which elements of `dtype` are computed.
    pub fn vector_of(dtype: DType) -> Self {
        if dtype.is_float() { Self::Vector(dtype) } else { Self::INTS }
    }

    pub fn is_vector(self) -> bool {
        matches!(self, Self::Vector(_))
    }

    /// The 32 bits at `position` of a vector of this type that is [`Op::Const`].
    pub fn constant_word(self, bits: Bits, position: u32) -> u32 {
        (if self == Self::DOUBLES { bits >> (position % 2 * 32) } else { bits }) as u32
    }

    /// Its own type, or that of its elements.
    pub fn dtype(self) -> DType {
        match self {
            Self::Int => DType::I64,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            Self::Vector(dtype) => dtype,
        }
    }
}

impl Address {
    pub fn new(base: Value, offset: i32) -> Self {
        Self { base, index: None, offset }
    }

    pub fn operands(self) -> SmallVec<[Value; 3]> {
        [self.base].into_iter().chain(self.index).collect()
    }
}

impl Op {
    pub fn operands(self) -> SmallVec<[Value; 3]> {
        match self {
            Self::Const(_) | Self::Iota | Self::Frame(_) | Self::Data(_) | Self::Weights | Self::Function(_) => {
                smallvec![]
            }
            Self::Unary(_, a)
            | Self::Convert(a)
            | Self::ConvertUnsigned(a)
            | Self::Bitcast(a)
            | Self::Widen(a, _)
            | Self::Splat(a)
            | Self::SplatLane(a, _)
            | Self::FirstLane(a)
            | Self::SwapLanes(a, _)
            | Self::Permute(a, _)
            | Self::AtomicLoad(a) => smallvec![a],
            Self::Binary(_, a, b)
            | Self::Unsigned(_, a, b)
            | Self::Blend(a, b, _)
            | Self::Narrow(a, b)
            | Self::Saturate(a, b)
            | Self::Zip(_, _, a, b)
            | Self::AddPairs(a, b)
            | Self::AtomicAdd(a, b) => smallvec![a, b],
            Self::MulAdd(a, b, c) | Self::Dot(_, a, b, c) | Self::Select(a, b, c) | Self::CompareSwap(a, b, c) => {
                smallvec![a, b, c]
            }
            Self::Load(_, address) | Self::LoadSplat(address) => address.operands(),
            Self::LoadFirst(address, count) => address.operands().into_iter().chain([count]).collect(),
        }
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicLoad(_) | Self::AtomicAdd(..) | Self::CompareSwap(..))
    }
}

impl Statement {
    /// The values read before any nested block runs.
    pub fn operands(&self) -> SmallVec<[Value; 3]> {
        match self {
            Self::Let(_, op) => op.operands(),
            Self::Store(_, address, value) => address.operands().into_iter().chain([*value]).collect(),
            Self::StoreFirst(address, value, count) => address.operands().into_iter().chain([*value, *count]).collect(),
            Self::Prefetch(address, _) => address.operands(),
            Self::Call { callee: Callee::Pointer(pointer), arguments, .. } => {
                arguments.iter().copied().chain([*pointer]).collect()
            }
            Self::Call { arguments: values, .. } | Self::Loop { initial: values, .. } => values[..].into(),
            Self::If { condition, .. } => smallvec![*condition],
            Self::Return(value) => value.iter().copied().collect(),
        }
    }

    /// Calls `visit` on each value that it, or a block in it, reads.
    pub fn each_use(&self, visit: &mut impl FnMut(Value)) {
        self.operands().into_iter().for_each(&mut *visit);
        self.blocks().iter().for_each(|block| block.each_use(visit));
    }

    /// The values that it defines for the statements after it.
    pub fn results(&self) -> &[Value] {
        match self {
            Self::Let(value, _) | Self::Call { result: Some(value), .. } => std::slice::from_ref(value),
            Self::If { results, .. } | Self::Loop { results, .. } => results,
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Loop { body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Loop { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }
}

impl Block {
    /// Adds an operation to its end, with a fresh value.
    pub fn define(&mut self, types: &mut Types, kind: Type, op: Op) -> Value {
        let value = types.push(kind);
        self.statements.push(Statement::Let(value, op));
        value
    }

    /// The values that are read at its end.
    pub fn live_out(&self) -> impl Iterator<Item = Value> {
        self.yields.iter().copied().chain(self.repeat)
    }

    pub fn each_use(&self, visit: &mut impl FnMut(Value)) {
        self.statements.iter().for_each(|statement| statement.each_use(visit));
        self.live_out().for_each(visit);
    }

    pub fn returns(&self) -> bool {
        matches!(self.statements.last(), Some(Statement::Return(_)))
    }

    /// Calls `visit` on every statement, nested ones included, in order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Statement)) {
        for statement in &self.statements {
            visit(statement);
            statement.blocks().iter().for_each(|block| block.walk(visit));
        }
    }
}

impl Function {
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value]
    }

    pub fn use_counts(&self) -> PerValue<usize> {
        let mut counts = PerValue::new();
        self.body.each_use(&mut |value| counts[value] += 1);
        counts
    }

    /// For each value, the operation that defines it, if one does.
    pub fn definitions(&self) -> PerValue<Option<Op>> {
        let mut definitions = PerValue::new();
        self.body.walk(&mut |statement| {
            if let Statement::Let(value, op) = *statement {
                definitions[value] = Some(op);
            }
        });
        definitions
    }
}
