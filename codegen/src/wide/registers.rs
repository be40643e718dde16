//! Register allocation, in one forward walk.
//!
//! A value that is ever reloaded is stored once, where it is defined, so evicting one costs nothing;
//! the victim is the one needed latest. A loop starts with the outer values that it uses most in the
//! registers that its own values leave free. A register tile therefore never spills.

use super::{
    RESERVED_BYTES, WideEmitter,
    encodings::{MOVE, STORE, XOR},
};
use aotc_ir::loops::{Block, Op, Statement, Value};
use iced_x86::{Code::*, Instruction, MemoryOperand, Register, Register::*};
use itertools::Itertools;
use std::cmp::Reverse;

/// `rax` and `rdx` are scratch, for division and within single operations. `rbp` is the frame pointer.
pub const GENERAL: [Register; 12] = [RDI, RSI, RCX, RBX, R8, R9, R10, R11, R12, R13, R14, R15];

/// What each register holds: the general ones, then the vectors.
pub type Contents = Vec<Option<Value>>;

/// The last source operand of an instruction.
#[derive(Clone, Copy)]
pub enum Source {
    Register(Register),
    Memory(MemoryOperand),
}

/// `contents`, with the matching one of `new` in place of each of `old`.
pub fn replaced(contents: &Contents, old: &[Value], new: &[Value]) -> Contents {
    let replace = |value: Value| old.iter().position(|&each| each == value).map_or(value, |position| new[position]);
    contents.iter().map(|content| content.map(replace)).collect()
}

fn in_frame(offset: u32) -> MemoryOperand {
    MemoryOperand::with_base_displ(RSP, offset.into())
}

impl WideEmitter<'_> {
    pub fn register(&self, number: usize) -> Register {
        GENERAL.get(number).copied().unwrap_or_else(|| self.pick(YMM0, ZMM0) + (number - GENERAL.len()) as u32)
    }

    fn is_vector(&self, value: Value) -> bool {
        self.function.type_of(value).is_vector()
    }

    fn class(&self, is_vector: bool) -> std::ops::Range<usize> {
        if is_vector { GENERAL.len()..self.contents.len() } else { 0..GENERAL.len() }
    }

    fn holder(&self, value: Value) -> Option<usize> {
        self.class(self.is_vector(value)).find(|&number| self.contents[number] == Some(value))
    }

    pub fn definition(&self, value: Value) -> Option<Op> {
        self.liveness.definitions[value]
    }

    /// Whether the value is made again wherever it is needed.
    pub fn is_constant(&self, value: Value) -> bool {
        matches!(self.definition(value), Some(Op::Const(_) | Op::Iota | Op::Frame(_) | Op::Data(_)))
    }

    pub fn immediate(&self, value: Value) -> Option<i32> {
        if let Some(Op::Const(bits)) = self.definition(value) { i32::try_from(bits as i64).ok() } else { Option::None }
    }

    pub fn dies_here(&self, value: Value) -> bool {
        self.liveness.of(value).end <= self.position
    }

    fn next_use(&self, value: Value) -> u32 {
        let uses = &self.liveness.of(value).uses;
        uses.get(uses.partition_point(|&at| at < self.position)).copied().unwrap_or(u32::MAX)
    }

    /// Moves to the next position, freeing the registers of what died before it.
    pub fn advance(&mut self) {
        for number in 0..self.contents.len() {
            self.contents[number] = self.contents[number].filter(|&value| !self.dies_here(value));
        }
        self.locked = 0;
        self.position += 1;
    }

    fn lock(&mut self, number: usize) -> Register {
        self.locked |= 1 << number;
        self.register(number)
    }

    /// Empties a register that this statement does not use yet.
    fn vacate(&mut self, is_vector: bool) -> usize {
        let unlocked = self.class(is_vector).rev().filter(|number| self.locked >> number & 1 == 0);
        let number =
            unlocked.max_by_key(|&number| self.contents[number].map_or(u64::MAX, |value| self.next_use(value).into()));
        let number = number.expect("a statement needs fewer registers than there are");
        self.contents[number] = Option::None;
        number
    }

    pub fn temporary(&mut self) -> Register {
        let number = self.vacate(true);
        self.lock(number)
    }

    /// Where a value is when it is in no register.
    fn home(&mut self, value: Value) -> MemoryOperand {
        match self.definition(value) {
            Some(Op::Const(bits)) => self.constant(self.function.type_of(value), bits),
            Some(Op::Iota) => self.lanes_of(|lane| lane),
            _ => {
                self.reloaded[value] = true;
                in_frame(self.slots[value].unwrap_or(0))
            }
        }
    }

    /// Leaves the flags as they are.
    fn copy(&mut self, to: Register, from: Source) {
        if !matches!(from, Source::Register(from) if from == to) {
            self.op2(if to.is_gpr64() { Mov_r64_rm64 } else { self.code_of(MOVE) }, to, from);
        }
    }

    fn save(&mut self, to: MemoryOperand, from: Register) {
        let code = if from.is_gpr64() { Mov_rm64_r64 } else { self.code_of(STORE) };
        self.code.add(Instruction::with2(code, to, from));
    }

    /// Puts a value in a register without noting it there. Leaves the flags as they are.
    pub fn fetch(&mut self, to: Register, value: Value) {
        match (self.holder(value), self.definition(value)) {
            (Some(number), _) => self.copy(to, Source::Register(self.register(number))),
            (_, Some(Op::Const(0))) if !to.is_gpr64() => self.op3(self.code_of(XOR), to, to, Source::Register(to)),
            (_, Some(Op::Const(bits))) if to.is_gpr64() => self.code.add(match self.immediate(value) {
                Some(small) => Instruction::with2(Mov_rm64_imm32, to, small),
                Option::None => Instruction::with2(Mov_r64_imm64, to, bits),
            }),
            (_, Some(Op::Frame(offset))) => self.op2(Lea_r64_m, to, Source::Memory(in_frame(RESERVED_BYTES + offset))),
            (_, Some(Op::Data(offset))) => self.code.data_address(to, offset),
            _ => {
                let home = self.home(value);
                self.copy(to, Source::Memory(home));
            }
        }
    }

    /// The value in a register, which stays its own for the rest of the statement.
    pub fn input(&mut self, value: Value) -> Register {
        let number = self.holder(value).unwrap_or_else(|| {
            let number = self.vacate(self.is_vector(value));
            self.fetch(self.register(number), value);
            self.contents[number] = Some(value);
            number
        });
        self.lock(number)
    }

    pub fn is_in_register(&self, value: Value) -> bool {
        self.holder(value).is_some()
    }

    /// The value in a register if it is in one, else in memory.
    pub fn source(&mut self, value: Value) -> Source {
        if self.is_in_register(value) || (self.is_constant(value) && !self.is_vector(value)) {
            Source::Register(self.input(value))
        } else {
            Source::Memory(self.home(value))
        }
    }

    /// A register for a result: that of the first of `reusable` that dies here, or else one that no operand is in.
    pub fn output(&mut self, result: Value, reusable: &[Value]) -> Register {
        let dying = reusable
            .iter()
            .filter(|&&value| self.dies_here(value) && self.is_vector(value) == self.is_vector(result))
            .find_map(|&value| self.holder(value));
        let number = dying.unwrap_or_else(|| self.vacate(self.is_vector(result)));
        self.contents[number] = Some(result);
        self.lock(number)
    }

    /// A register for a result that starts as a copy of `first`. The other operands are already in place.
    pub fn output_from(&mut self, result: Value, first: Value) -> Register {
        if let Some(number) = self.holder(first) {
            let from = self.lock(number);
            let to = self.output(result, &[first]);
            self.copy(to, Source::Register(from));
            return to;
        }
        let to = self.output(result, &[]);
        self.fetch(to, first);
        to
    }

    /// Stores those of these freshly defined values that will be reloaded.
    pub fn spill(&mut self, values: &[Value]) {
        for &value in values {
            if let (Some(slot), Some(number)) = (self.slots[value], self.holder(value)) {
                self.save(in_frame(slot), self.register(number));
            }
        }
    }

    /// Gives each of `targets` a register that holds the matching one of `sources`.
    pub fn rename(&mut self, targets: &[Value], sources: &[Value]) {
        for &source in sources {
            self.locked |= self.holder(source).map_or(0, |number| 1 << number);
        }
        for (position, (&target, &source)) in targets.iter().zip(sources).enumerate() {
            if sources[position + 1..].contains(&source) || !self.dies_here(source) || !self.is_in_register(source) {
                let number = self.vacate(self.is_vector(target));
                let register = self.lock(number);
                self.fetch(register, source);
                self.contents[number] = Some(target);
                self.locked &= !self.holder(source).map_or(0, |number| 1 << number);
            } else {
                self.output(target, &[source]);
            }
        }
    }

    /// Makes the registers hold `wanted`, in which each of `targets` stands for one of `sources`.
    /// Leaves the flags as they are.
    pub fn restore(&mut self, wanted: &Contents, targets: &[Value], sources: &[Value]) {
        let mut absent = Vec::new();
        // `None` as a source is the parking place, through which a cycle is broken.
        let mut moves: Vec<(usize, Option<usize>)> = Vec::new();
        for (to, value) in replaced(wanted, targets, sources).into_iter().enumerate() {
            let Some(value) = value else { continue };
            match self.holder(value) {
                Some(from) => moves.extend((from != to).then_some((to, Some(from)))),
                Option::None => absent.push((to, value)),
            }
        }
        let parking = in_frame(super::PARKING);
        while !moves.is_empty() {
            if let Some(ready) = moves.iter().position(|&(to, _)| moves.iter().all(|&(_, from)| from != Some(to))) {
                let (to, from) = moves.swap_remove(ready);
                let from = from.map_or(Source::Memory(parking), |from| Source::Register(self.register(from)));
                self.copy(self.register(to), from);
            } else {
                let blocked = moves[0].0;
                self.save(parking, self.register(blocked));
                moves.iter_mut().for_each(|(_, from)| _ = from.take_if(|from| *from == blocked));
            }
        }
        self.contents.fill(Option::None);
        absent.into_iter().for_each(|(to, value)| self.fetch(self.register(to), value));
        self.contents.clone_from(wanted);
    }

    /// Sets up the registers for a loop at this position, whose carried values are in place.
    pub fn prepare_loop(&mut self, body: &Block) {
        let is_immediate = |value: Value| {
            let is_in_frame = matches!(self.definition(value), Some(Op::Frame(_)));
            is_in_frame || (!self.is_vector(value) && self.immediate(value).is_some())
        };
        let is_outer = |&value: &Value| self.liveness.of(value).start < self.position && !is_immediate(value);
        let mut inner = body.carried.clone();
        let mut outer = Vec::new();
        let mut is_innermost = true;
        body.walk(&mut |statement| {
            is_innermost &= !matches!(statement, Statement::Loop { .. });
            outer.extend(statement.operands().into_iter().filter(is_outer));
            inner.extend(statement.results().iter().filter(|&&value| !self.liveness.of(value).is_deferred));
        });
        let uses = outer.into_iter().filter(|_| is_innermost).sorted().dedup_with_count();
        let outer = uses.sorted_by_key(|&(count, _)| Reverse(count)).map(|(_, value)| value).collect_vec();
        let mut kept = body.carried.clone();
        for is_vector in [false, true] {
            let is_of_class = |&value: &Value| self.is_vector(value) == is_vector;
            let candidates = outer.iter().copied().filter(is_of_class).collect_vec();
            let peak = self.liveness.most_alive(inner.iter().copied().filter(is_of_class));
            // Those that do not fit pass through a register or two, and vector operations may need a temporary.
            let free = self.class(is_vector).len().saturating_sub(peak + usize::from(is_vector));
            kept.extend(candidates.iter().take(if candidates.len() <= free { free } else { free.saturating_sub(1) }));
        }
        self.contents.iter_mut().for_each(|content| *content = content.filter(|value| kept.contains(value)));
        self.locked = 0;
        kept.into_iter().for_each(|value| _ = self.input(value));
    }
}
