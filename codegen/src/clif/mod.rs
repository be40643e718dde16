//! The loop IR as Cranelift IR, statement by statement: all scalar code, SSE and NEON.

mod narrow;

use crate::{
    aarch64::{
        self,
        stand_in::{self, Patches},
    },
    cranelift::{self, Cranelift, Translated},
    symbols::Symbols,
};
use aotc_ir::{
    Binary, DType, Unary,
    loops::{self, Address, Callee, Op, PerValue, Statement, Type},
};
use aotc_targets::{Architecture, Target};
use cranelift_codegen::{
    ir::{
        self, AbiParam, AtomicRmwOp, BlockArg, Endianness, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind,
        Value,
        condcodes::{FloatCC, IntCC},
        immediates::{Ieee32, Ieee64},
        types,
    },
    isa::CallConv,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataId, Module};
use rustc_hash::FxHashMap;

const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

fn signature(parameters: impl Iterator<Item = Type>, result: Option<Type>, call_conv: CallConv) -> ir::Signature {
    let parameter = |kind: Type| AbiParam::new(clif_type(kind));
    let returns = Vec::from_iter(result.map(parameter));
    ir::Signature { params: parameters.map(parameter).collect(), returns, call_conv }
}

fn clif_type(kind: Type) -> ir::Type {
    match kind {
        Type::Int => types::I64,
        Type::F32 => types::F32,
        Type::F64 => types::F64,
        Type::FLOATS => types::F32X4,
        Type::DOUBLES => types::F64X2,
        // Each operation on narrower elements casts for itself.
        Type::Vector(_) => types::I32X4,
    }
}

fn integer_type(bytes: usize) -> ir::Type {
    ir::Type::int_with_byte_size(bytes as u16).expect("an element has 1 to 8 bytes")
}

struct Translator<'a> {
    source: &'a loops::Function,
    target: Target,
    definitions: PerValue<Option<Op>>,
    symbols: &'a mut Symbols,
    code: FunctionBuilder<'a>,
    patches: Patches,
    values: PerValue<Option<Value>>,
    frame: ir::StackSlot,
    /// `base + index` of the addresses in the current Cranelift block.
    sums: FxHashMap<(loops::Value, loops::Value), Value>,
}

pub fn translate(source: &loops::Function, symbols: &mut Symbols, cranelift: &Cranelift) -> Translated {
    let target = cranelift.target;
    let is_neon = target.architecture() == Architecture::Aarch64 && source.lanes > 1;
    let prepared = is_neon.then(|| aarch64::prepared(source, target));
    let source = prepared.as_ref().unwrap_or(source);
    // Every function has the system's convention, so that any can be exported, imported or handed to the system.
    let parameters = (0..source.parameters).map(|_| Type::Int);
    let signature = signature(parameters, source.has_result.then_some(Type::Int), cranelift.isa.default_call_conv());
    let mut function = ir::Function::with_name_signature(Default::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut code = FunctionBuilder::new(&mut function, &mut context);
    let frame = code.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, source.frame_bytes, 4));
    let mut translator = Translator {
        source,
        target,
        definitions: source.definitions(),
        symbols,
        code,
        patches: Patches::default(),
        values: PerValue::new(),
        frame,
        sums: FxHashMap::default(),
    };
    let entry = translator.block_taking(&Vec::from_iter((0..source.parameters).map(loops::Value)));
    translator.enter(entry);
    translator.statements(&source.body);
    if !source.body.returns() {
        translator.code.ins().return_(&[]);
    }
    translator.code.seal_all_blocks();
    translator.code.finalize(cranelift.isa.frontend_config());
    let patches = translator.patches;
    (function, patches)
}

impl Translator<'_> {
    /// Integer constants are written at each use, so that they become immediates and hold no register.
    fn get(&mut self, value: loops::Value) -> Value {
        match self.definitions[value] {
            Some(Op::Const(bits)) if self.source.type_of(value) == Type::Int => {
                self.code.ins().iconst(types::I64, bits as i64)
            }
            _ => self.values[value].expect("a value is defined before it is used"),
        }
    }

    fn all(&mut self, values: &[loops::Value]) -> Vec<Value> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn arguments(&mut self, values: &[loops::Value]) -> Vec<BlockArg> {
        self.all(values).into_iter().map(BlockArg::Value).collect()
    }

    fn block_taking(&mut self, values: &[loops::Value]) -> ir::Block {
        let block = self.code.create_block();
        for &value in values {
            self.values[value] = Some(self.code.append_block_param(block, clif_type(self.source.type_of(value))));
        }
        block
    }

    fn enter(&mut self, block: ir::Block) {
        self.code.switch_to_block(block);
        self.sums.clear();
    }

    fn statements(&mut self, block: &loops::Block) {
        block.statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            &Statement::Let(value, op) => self.values[value] = Some(self.op(self.source.type_of(value), op)),
            Statement::Store(dtype, address, value) => self.store(*dtype, *address, *value),
            Statement::StoreFirst(..) | Statement::Prefetch(..) => {
                unreachable!("no Cranelift target claims masks or prefetch")
            }
            Statement::Call { result, callee, arguments } => {
                let kinds = arguments.iter().map(|&argument| self.source.type_of(argument));
                let result_kind = result.map(|result| self.source.type_of(result));
                let signature = signature(kinds, result_kind, self.code.func.signature.call_conv);
                let arguments = self.all(arguments);
                let call = if let Callee::Pointer(pointer) = *callee {
                    let signature = self.code.import_signature(signature);
                    let pointer = self.get(pointer);
                    self.code.ins().call_indirect(signature, pointer, &arguments)
                } else {
                    let function = self.function(*callee, signature);
                    self.code.ins().call(function, &arguments)
                };
                result.iter().for_each(|&result| self.values[result] = Some(self.code.inst_results(call)[0]));
            }
            Statement::If { condition, arms, results } => {
                let entries = [(); 2].map(|()| self.code.create_block());
                let after = self.block_taking(results);
                let condition = self.get(*condition);
                self.code.ins().brif(condition, entries[0], &[], entries[1], &[]);
                for (arm, entry) in arms.iter().zip(entries) {
                    if arm.is_rare {
                        self.code.set_cold_block(entry);
                    }
                    self.enter(entry);
                    self.statements(arm);
                    if !arm.returns() {
                        let yields = self.arguments(&arm.yields);
                        self.code.ins().jump(after, &yields);
                    }
                }
                self.enter(after);
            }
            Statement::Loop { initial, body, results } => {
                let initial = self.arguments(initial);
                let head = self.block_taking(&body.carried);
                let after = self.code.create_block();
                self.code.ins().jump(head, &initial);
                self.enter(head);
                self.statements(body);
                let yields = self.all(&body.yields);
                let repeat = self.all(body.repeat.as_slice())[0];
                let next = Vec::from_iter(yields.iter().copied().map(BlockArg::Value));
                self.code.ins().brif(repeat, head, &next, after, &[]);
                results.iter().zip(yields).for_each(|(&result, last)| self.values[result] = Some(last));
                self.enter(after);
            }
            Statement::Return(value) => {
                let values = self.all(value.as_slice());
                self.code.ins().return_(&values);
            }
        }
    }

    fn pointer(&mut self, address: Address) -> Value {
        let base = self.get(address.base);
        let Some(index) = address.index else { return base };
        let offset = self.get(index);
        *self.sums.entry((address.base, index)).or_insert_with(|| self.code.ins().iadd(base, offset))
    }

    fn cast(&mut self, to: ir::Type, value: Value) -> Value {
        if self.code.func.dfg.value_type(value) == to {
            value
        } else {
            self.code.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
        }
    }

    fn vector_constant(&mut self, kind: ir::Type, word: impl Fn(u32) -> u32) -> Value {
        let constant = self.code.func.dfg.constants.insert((0..4).map(word).flat_map(u32::to_le_bytes).collect());
        self.code.ins().vconst(kind, constant)
    }

    /// Byte `i` of the result is byte `source(i)` of `a` followed by `b`.
    fn shuffle_bytes(&mut self, a: Value, b: Value, source: impl Fn(u8) -> u8) -> Value {
        let mask = self.code.func.dfg.immediates.push((0..16).map(source).collect::<Vec<u8>>().into());
        let kind = self.code.func.dfg.value_type(a);
        let first = self.cast(types::I8X16, a);
        let second = if a == b { first } else { self.cast(types::I8X16, b) };
        let bytes = self.code.ins().shuffle(first, second, mask);
        self.cast(kind, bytes)
    }

    fn shuffle(&mut self, a: Value, b: Value, source: impl Fn(u8) -> u8) -> Value {
        self.shuffle_bytes(a, b, |byte| source(byte / 4) * 4 + byte % 4)
    }

    fn op(&mut self, kind: Type, op: Op) -> Value {
        let result = clif_type(kind);
        let is_load = matches!(op, Op::Load(..) | Op::LoadSplat(_));
        let operands = if is_load { Vec::new() } else { self.all(&op.operands()) };
        let from = op.operands().first().map_or(kind, |&first| self.source.type_of(first));
        let [a, b, c] = [0, 1, 2].map(|position| operands.get(position).copied().unwrap_or(Value::from_u32(0)));
        match op {
            Op::Const(bits) => match kind {
                Type::Int => self.code.ins().iconst(result, bits as i64),
                Type::F32 => self.code.ins().f32const(Ieee32::with_bits(bits as u32)),
                Type::F64 => self.code.ins().f64const(Ieee64::with_bits(bits)),
                Type::Vector(_) => self.vector_constant(result, |word| kind.constant_word(bits, word)),
            },
            Op::Iota => self.vector_constant(result, |lane| lane),
            Op::Unary(op, _) => self.unary(op, a),
            Op::Binary(op, ..) if from.dtype().is_float() => self.float_binary(op, a, b, from),
            Op::Binary(op, ..) => self.integer_binary(op, a, b, from, true),
            Op::Unsigned(Binary::Shr, ..) if kind == Type::Vector(DType::U8) => {
                let bytes = self.cast(types::I8X16, a);
                let shifted = self.code.ins().ushr(bytes, b);
                self.cast(result, shifted)
            }
            Op::Unsigned(op, ..) => self.integer_binary(op, a, b, from, false),
            Op::MulAdd(..) => self.code.ins().fma(a, b, c),
            Op::Dot(dot, first, second, sum) => self.dot(dot, [first, second, sum], result),
            Op::Narrow(..) => self.narrow(kind.dtype(), a, b),
            Op::Saturate(..) => {
                let [a, b] = [a, b].map(|halves| self.cast(types::I16X8, halves));
                let code = self.code.ins();
                let bytes = if kind.dtype() == DType::I8 { code.snarrow(a, b) } else { code.unarrow(a, b) };
                self.cast(result, bytes)
            }
            Op::Zip(dtype, half, ..) => {
                let width = dtype.bytes() as u8;
                self.shuffle_bytes(a, b, |byte| {
                    byte / width % 2 * 16 + half * 8 + byte / width / 2 * width + byte % width
                })
            }
            Op::Select(..) if kind.is_vector() => {
                let mask = self.cast(result, a);
                self.code.ins().bitselect(mask, b, c)
            }
            Op::Select(..) => self.code.ins().select(a, b, c),
            Op::Convert(_) if kind.dtype().bytes() < 4 => self.packed(kind.dtype(), a),
            Op::Convert(_) => self.convert(a, from, kind),
            Op::ConvertUnsigned(_) if kind == Type::Int => self.code.ins().fcvt_to_uint_sat(result, a),
            Op::ConvertUnsigned(_) => self.code.ins().fcvt_from_uint(result, a),
            Op::Bitcast(_) if kind == Type::F32 => {
                let bits = self.code.ins().ireduce(types::I32, a);
                self.cast(result, bits)
            }
            Op::Bitcast(_) if from == Type::F32 => {
                let bits = self.cast(types::I32, a);
                self.code.ins().uextend(result, bits)
            }
            Op::Bitcast(_) => self.cast(result, a),
            Op::Splat(_) => {
                let bits = self.code.ins().ireduce(types::I32, a);
                self.code.ins().splat(result, bits)
            }
            Op::SplatLane(_, lane) => self.shuffle(a, a, |_| lane),
            Op::FirstLane(_) => {
                let bits = self.code.ins().extractlane(a, 0);
                self.code.ins().sextend(result, bits)
            }
            Op::Blend(_, _, lanes) => {
                let mask = self.vector_constant(result, |lane| if lanes >> lane & 1 == 1 { u32::MAX } else { 0 });
                self.code.ins().bitselect(mask, b, a)
            }
            Op::SwapLanes(_, distance) => self.shuffle(a, a, |lane| lane ^ distance),
            Op::Permute(_, order) => self.shuffle(a, a, |lane| order.source(lane.into()) as u8),
            Op::Load(dtype, address) => self.load(dtype, address, kind),
            Op::LoadSplat(address) => {
                let pointer = self.pointer(address);
                // As a float, it does not pass through a general register.
                let floats = if result == types::I32X4 { types::F32X4 } else { result };
                let element = self.code.ins().load(floats.lane_type(), MEMORY, pointer, address.offset);
                let splat = self.code.ins().splat(floats, element);
                self.cast(result, splat)
            }
            Op::AddPairs(..) => self.on_bytes(stand_in::FADDP_F16, &[a, b], result),
            Op::Widen(_, part) if kind == Type::FLOATS => {
                self.on_bytes(stand_in::FCVTL[usize::from(part)], &[a], result)
            }
            Op::Widen(_, part) => {
                let halves = self.cast(types::I16X8, a);
                if part == 0 { self.code.ins().uwiden_low(halves) } else { self.code.ins().uwiden_high(halves) }
            }
            Op::LoadFirst(..) => unreachable!("no Cranelift target claims masks"),
            Op::Frame(offset) => self.code.ins().stack_addr(result, self.frame, offset as i32),
            Op::Data(offset) => self.symbol(self.symbols.data, offset),
            Op::Weights => self.symbol(self.symbols.unit.weights, 0),
            Op::Function(id) => {
                // An address needs no signature.
                let signature = ir::Signature::new(self.code.func.signature.call_conv);
                let function = self.function(Callee::Function(id), signature);
                self.code.ins().func_addr(result, function)
            }
            Op::AtomicLoad(_) => self.code.ins().atomic_load(result, MemFlagsData::trusted(), a),
            Op::AtomicAdd(..) => self.code.ins().atomic_rmw(result, MemFlagsData::trusted(), AtomicRmwOp::Add, a, b),
            Op::CompareSwap(..) => self.code.ins().atomic_cas(MemFlagsData::trusted(), a, b, c),
        }
    }

    fn function(&mut self, callee: Callee, signature: ir::Signature) -> ir::FuncRef {
        let name = cranelift::name(self.symbols.callee(callee), self.code.func);
        let signature = self.code.import_signature(signature);
        self.code.import_function(ir::ExtFuncData { name, signature, colocated: true, patchable: false })
    }

    fn symbol(&mut self, data: DataId, offset: u32) -> Value {
        let symbol = self.symbols.unit.module.declare_data_in_func(data, self.code.func);
        let start = self.code.ins().symbol_value(types::I64, symbol);
        self.code.ins().iadd_imm_s(start, i64::from(offset))
    }

    fn unary(&mut self, op: Unary, a: Value) -> Value {
        let code = self.code.ins();
        match op {
            Unary::Neg => code.fneg(a),
            Unary::Abs => code.fabs(a),
            Unary::Sqrt => code.sqrt(a),
            Unary::Floor => code.floor(a),
            Unary::Ceil => code.ceil(a),
            Unary::Round => code.nearest(a),
            _ => unreachable!("{op:?} is a call or a polynomial"),
        }
    }

    /// A scalar comparison's result as an `Int`.
    fn widened(&mut self, holds: Value, operands: Type) -> Value {
        if operands.is_vector() { self.cast(types::I32X4, holds) } else { self.code.ins().uextend(types::I64, holds) }
    }

    fn float_binary(&mut self, op: Binary, a: Value, b: Value, kind: Type) -> Value {
        let code = self.code.ins();
        let holds = match op {
            Binary::Add => return code.fadd(a, b),
            Binary::Sub => return code.fsub(a, b),
            Binary::Mul => return code.fmul(a, b),
            Binary::Div => return code.fdiv(a, b),
            Binary::Min => return code.fmin(a, b),
            Binary::Max => return code.fmax(a, b),
            Binary::Eq => code.fcmp(FloatCC::Equal, a, b),
            Binary::Lt => code.fcmp(FloatCC::LessThan, a, b),
            Binary::Le => code.fcmp(FloatCC::LessThanOrEqual, a, b),
            _ => unreachable!("floats have no {op:?}"),
        };
        self.widened(holds, kind)
    }

    fn integer_binary(&mut self, op: Binary, a: Value, b: Value, kind: Type, is_signed: bool) -> Value {
        let code = self.code.ins();
        let condition = match (op, is_signed) {
            (Binary::Add, _) => return code.iadd(a, b),
            (Binary::Sub, _) => return code.isub(a, b),
            (Binary::Mul, _) => return code.imul(a, b),
            (Binary::Div, true) => return code.sdiv(a, b),
            (Binary::Div, false) => return code.udiv(a, b),
            (Binary::Rem, true) => return code.srem(a, b),
            (Binary::Rem, false) => return code.urem(a, b),
            (Binary::Min, _) => return code.smin(a, b),
            (Binary::Max, _) => return code.smax(a, b),
            (Binary::And, _) => return code.band(a, b),
            (Binary::Or, _) => return code.bor(a, b),
            (Binary::Xor, _) => return code.bxor(a, b),
            (Binary::Shl, _) => return code.ishl(a, b),
            (Binary::Shr, true) => return code.sshr(a, b),
            (Binary::Shr, false) => return code.ushr(a, b),
            (Binary::Eq, _) => IntCC::Equal,
            (Binary::Lt, true) => IntCC::SignedLessThan,
            (Binary::Lt, false) => IntCC::UnsignedLessThan,
            (Binary::Le, true) => IntCC::SignedLessThanOrEqual,
            (Binary::Le, false) => IntCC::UnsignedLessThanOrEqual,
            (Binary::Pow, _) => unreachable!("integers have no Pow"),
        };
        let holds = code.icmp(condition, a, b);
        self.widened(holds, kind)
    }

    fn convert(&mut self, value: Value, from: Type, to: Type) -> Value {
        match (from, to) {
            (Type::Int, Type::Vector(_)) => {
                let scalar = self.code.ins().fcvt_from_sint(clif_type(to).lane_type(), value);
                self.code.ins().splat(clif_type(to), scalar)
            }
            (Type::INTS, Type::DOUBLES) => {
                let wide = self.code.ins().swiden_low(value);
                self.code.ins().fcvt_from_sint(types::F64X2, wide)
            }
            (Type::FLOATS, Type::DOUBLES) => self.code.ins().fvpromote_low(value),
            (Type::DOUBLES, Type::FLOATS) => self.code.ins().fvdemote(value),
            (Type::FLOATS, Type::Int) => {
                let scalar = self.code.ins().extractlane(value, 0);
                self.convert(scalar, Type::F32, to)
            }
            (Type::F32, Type::F64) => self.code.ins().fpromote(types::F64, value),
            (Type::F64, Type::F32) => self.code.ins().fdemote(types::F32, value),
            (Type::Int | Type::INTS, _) => self.code.ins().fcvt_from_sint(clif_type(to), value),
            _ => self.code.ins().fcvt_to_sint_sat(clif_type(to), value),
        }
    }

    fn load(&mut self, dtype: DType, address: Address, kind: Type) -> Value {
        let pointer = self.pointer(address);
        let result = clif_type(kind);
        let is_signed = dtype.is_signed_integer();
        if dtype.bytes() == kind.dtype().bytes() {
            // The cast is free, but keeps Cranelift from folding the load into its user. It would do so
            // even for some SSE instructions, such as `cmpps`, that fault on an unaligned operand.
            let loaded_as = if kind.is_vector() { types::I8X16 } else { result };
            let loaded = self.code.ins().load(loaded_as, MEMORY, pointer, address.offset);
            return self.cast(result, loaded);
        }
        if kind == Type::Vector(DType::I16) {
            let widened = self.code.ins().sload8x8(MEMORY, pointer, address.offset);
            return self.cast(result, widened);
        }
        if kind.is_vector() && self.target.architecture() == Architecture::Aarch64 {
            return self.load_neon(dtype, pointer, address.offset, result);
        }
        let whole = integer_type(dtype.bytes() * result.lane_count() as usize);
        let bits = self.code.ins().load(whole, MEMORY, pointer, address.offset);
        if !kind.is_vector() {
            let code = self.code.ins();
            return if is_signed { code.sextend(result, bits) } else { code.uextend(result, bits) };
        }
        let vector =
            self.code.ins().scalar_to_vector(if dtype.bytes() == 1 { types::I32X4 } else { types::I64X2 }, bits);
        let narrow = self.cast(if dtype.bytes() == 1 { types::I8X16 } else { types::I16X8 }, vector);
        (dtype.bytes()..3).fold(narrow, |narrow, _| {
            if is_signed { self.code.ins().swiden_low(narrow) } else { self.code.ins().uwiden_low(narrow) }
        })
    }

    fn store(&mut self, dtype: DType, address: Address, value: loops::Value) {
        let kind = self.source.type_of(value);
        let width = dtype.bytes() as u8;
        let pointer = self.pointer(address);
        let mut value = self.get(value);
        if dtype.bytes() < kind.dtype().bytes() {
            value = if kind.is_vector() {
                let packed = self.packed(dtype, value);
                let packed = self.cast(if width == 1 { types::F32X4 } else { types::F64X2 }, packed);
                self.code.ins().extractlane(packed, 0)
            } else {
                self.code.ins().ireduce(integer_type(dtype.bytes()), value)
            };
        }
        self.code.ins().store(MEMORY, value, pointer, address.offset);
    }
}
