//! AVX2 and AVX-512 code for the loop IR, since Cranelift's vectors stop at 128 bits.
//!
//! It takes leaf functions of `Int`s and vectors, translates them in order, and holds no kernel.

mod assembler;
mod conversions;
mod encodings;
mod liveness;
mod masks;
mod memory;
mod products;
pub mod prologue;
mod registers;
mod scalar;
mod shuffles;
mod vector;

pub use assembler::{Assembler, Condition};

use crate::{
    frame::Frame,
    unit::{ALIGNMENT, MachineCode},
};
use aotc_ir::loops::{Address, Block, CacheLevel, Function, Op, PerValue, Statement, Value};
use aotc_targets::CallingConvention;
use cranelift_codegen::binemit::Reloc;
use cranelift_module::{DataId, ModuleReloc};
use iced_x86::{Code, Code::*, IcedError, Instruction, MemoryOperand, Register, Register::*};
use liveness::Liveness;
use masks::Masks;
use registers::{Contents, GENERAL, Source};

/// The frame has room for one register at this offset.
const PARKING: u32 = 0;
/// The function's own frame follows, and then the spill slots.
const RESERVED_BYTES: u32 = 64;

struct WideEmitter<'a> {
    function: &'a Function,
    liveness: &'a Liveness<'a>,
    convention: CallingConvention,
    code: Assembler,
    frame: Frame,
    position: u32,
    contents: Contents,
    /// One bit for each register that the current statement uses.
    locked: u64,
    /// For each value, whether it has been read from its slot, and where that is in the frame.
    reloaded: PerValue<bool>,
    slots: PerValue<Option<u32>>,
    masks: Masks,
}

/// `data` is the module's data.
pub fn compile(function: &Function, convention: CallingConvention, data: DataId) -> MachineCode {
    let liveness = Liveness::new(function);
    // A first translation finds the values that need slots, and the masks. The second decides everything alike.
    let trial = WideEmitter::translate(function, &liveness, convention, PerValue::new(), 0, Masks::default());
    let (slots, frame_bytes) = assign_slots(function, &liveness, &trial.reloaded);
    let masks = trial.masks.holding_commonest();
    let emitter = WideEmitter::translate(function, &liveness, convention, slots, frame_bytes, masks);
    let (bytes, references) = emitter.code.finish();
    let relocation = |(offset, addend)| ModuleReloc { offset, kind: Reloc::X86PCRel4, name: data.into(), addend };
    let relocations = references.into_iter().map(relocation).collect();
    MachineCode { alignment: ALIGNMENT, relocations, ..MachineCode::plain(bytes, Some(emitter.frame)) }
}

/// For an emulator: System V code, and `(position, addend)` of each reference to the module's data.
pub fn standalone(function: &Function) -> (Vec<u8>, Vec<(u32, i64)>) {
    let code = compile(function, CallingConvention::SystemV, DataId::from_u32(0));
    (code.bytes, code.relocations.iter().map(|each| (each.offset, each.addend)).collect())
}

fn assign_slots(function: &Function, liveness: &Liveness, reloaded: &PerValue<bool>) -> (PerValue<Option<u32>>, u32) {
    let mut values = Vec::from_iter(reloaded.keys().filter(|&value| reloaded[value]));
    values.sort_by_key(|&value| (!function.type_of(value).is_vector(), liveness.of(value).start));
    let mut slots = PerValue::new();
    let mut frame_bytes = RESERVED_BYTES + function.frame_bytes;
    // (offset, bytes, the end of its last tenant)
    let mut places: Vec<(u32, u32, u32)> = Vec::new();
    for value in values {
        let life = liveness.of(value);
        let bytes = if function.type_of(value).is_vector() { 4 * function.lanes as u32 } else { 8 };
        let place = places.iter().position(|&(_, size, end)| size == bytes && end < life.start).unwrap_or_else(|| {
            places.push((frame_bytes, bytes, 0));
            frame_bytes += bytes;
            places.len() - 1
        });
        places[place].2 = life.end;
        slots[value] = Some(places[place].0);
    }
    (slots, frame_bytes)
}

fn with_three(code: Code, to: Register, first: Register, second: Source) -> Result<Instruction, IcedError> {
    match second {
        Source::Register(second) => Instruction::with3(code, to, first, second),
        Source::Memory(second) => Instruction::with3(code, to, first, second),
    }
}

impl<'a> WideEmitter<'a> {
    fn translate(
        function: &'a Function,
        liveness: &'a Liveness,
        convention: CallingConvention,
        slots: PerValue<Option<u32>>,
        frame_bytes: u32,
        masks: Masks,
    ) -> Self {
        let contents = vec![Option::None; GENERAL.len() + 2 * function.lanes];
        let mut code = Assembler::default();
        let frame = code.enter(prologue::callee_saved(convention), frame_bytes);
        let mut this = Self {
            function,
            liveness,
            convention,
            code,
            frame,
            position: 0,
            contents,
            locked: 0,
            reloaded: PerValue::new(),
            slots,
            masks,
        };
        // The arguments move to the first registers that are allocated. None is overwritten before it has moved.
        for (to, from) in GENERAL.into_iter().zip(prologue::arguments(convention)).filter(|(to, from)| to != from) {
            this.code.add(Instruction::with2(Mov_r64_rm64, to, from));
        }
        assert!(function.parameters <= 3 && !function.has_result, "a wide function is a stage");
        let parameters: Vec<Value> = (0..function.parameters).map(Value).collect();
        parameters.iter().for_each(|&parameter| this.contents[parameter.0 as usize] = Some(parameter));
        this.spill(&parameters);
        this.load_held_masks();
        this.block(&function.body);
        this.leave();
        this
    }

    fn leave(&mut self) {
        self.code.plain(VEX_Vzeroupper);
        self.code.leave(prologue::callee_saved(self.convention));
    }

    fn is_avx512(&self) -> bool {
        self.function.lanes == 16
    }

    fn pick<T>(&self, avx2: T, avx512: T) -> T {
        if self.is_avx512() { avx512 } else { avx2 }
    }

    fn op2(&mut self, code: Code, to: Register, from: Source) {
        self.code.add(match from {
            Source::Register(from) => Instruction::with2(code, to, from),
            Source::Memory(from) => Instruction::with2(code, to, from),
        });
    }

    fn op3(&mut self, code: Code, to: Register, first: Register, second: Source) {
        self.code.add(with_three(code, to, first, second));
    }

    fn memory(&mut self, address: Address) -> MemoryOperand {
        let (base, offset) = match self.definition(address.base) {
            Some(Op::Frame(offset)) => (RSP, address.offset + (RESERVED_BYTES + offset) as i32),
            _ => (self.input(address.base), address.offset),
        };
        let index = address.index.map_or(Register::None, |index| self.input(index));
        MemoryOperand::with_base_index_scale_displ_size(base, index, 1, offset.into(), u32::from(offset != 0))
    }

    /// Translates the statements and moves to the position of the yields.
    fn block(&mut self, block: &Block) {
        for statement in &block.statements {
            self.advance();
            self.statement(statement);
        }
        self.advance();
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, _) if self.is_constant(*value) || self.liveness.of(*value).is_deferred => {}
            Statement::Let(value, op) => {
                if self.function.type_of(*value).is_vector() {
                    self.vector(*value, *op)
                } else {
                    self.scalar(*value, *op)
                }
                self.spill(&[*value]);
            }
            Statement::Store(dtype, address, value) if self.function.type_of(*value).is_vector() => {
                self.store_vector(*dtype, *address, *value)
            }
            Statement::Store(dtype, address, value) => self.store_scalar(*dtype, *address, *value),
            Statement::StoreFirst(address, value, count) => self.store_first(*address, *value, *count),
            Statement::Prefetch(address, level) => {
                let prefetch = if *level == CacheLevel::First { Prefetcht0_m8 } else { Prefetcht1_m8 };
                let line = self.memory(*address);
                self.code.add(Instruction::with1(prefetch, line));
            }
            Statement::If { condition, arms, results } => self.branch(*condition, arms, results),
            Statement::Loop { initial, body, results } => {
                self.rename(&body.carried, initial);
                self.prepare_loop(body);
                self.code.align(16);
                let head = self.code.position();
                let contents = self.contents.clone();
                self.spill(&body.carried);
                self.block(body);
                let again = self.test(body.repeat.expect("a loop has a condition"));
                self.restore(&contents, &body.carried, &body.yields);
                let jump = self.code.jump(Some(again));
                self.code.aim(jump, head);
                self.contents = registers::replaced(&contents, &body.carried, results);
                self.spill(results);
            }
            Statement::Return(_) => self.leave(),
            Statement::Call { .. } => unreachable!("a wide function is a leaf"),
        }
    }

    /// The first arm leaves the registers as it likes, and the second then matches it.
    fn branch(&mut self, condition: Value, [then, otherwise]: &[Block; 2], results: &[Value]) {
        let holds = self.test(condition);
        let skip = self.code.jump_unless(holds);
        let before = self.contents.clone();
        self.block(then);
        if then.returns() {
            self.contents = before;
            self.code.land(skip);
            self.block(otherwise);
            self.rename(results, &otherwise.yields);
        } else {
            self.rename(results, &then.yields);
            let end = self.position + liveness::length(otherwise);
            let outlives = |value: &Value| results.contains(value) || self.liveness.of(*value).end > end;
            let after: Contents = self.contents.iter().map(|content| content.filter(outlives)).collect();
            let has_no_jump = otherwise.statements.iter().all(|statement| statement.blocks().is_empty());
            let leave = (!otherwise.is_rare || !has_no_jump).then(|| self.code.jump(Option::None));
            let start = self.code.position();
            self.contents = before;
            self.block(otherwise);
            self.restore(&after, if otherwise.returns() { &[] } else { results }, &otherwise.yields);
            match leave {
                Some(leave) => {
                    self.code.aim(skip, start);
                    self.code.land(leave);
                }
                Option::None => self.code.set_aside(start, skip),
            }
        }
        self.spill(results);
    }
}
