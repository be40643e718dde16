//! One function's statements and control flow, in the order that the loop IR has them.

use super::{
    Symbols,
    locals::{self, Locals},
    threads,
    width::Widths,
};
use aotc_ir::loops::{Block, Callee, Function, Intrinsic, Op, PerValue, Statement, Type, Value};
use wasm_encoder::{BlockType, Encode, Instruction as I, ValType};

/// Whether the stub means one of [`Translator::builtin`] by this import.
pub fn is_builtin(name: &str) -> bool {
    name.starts_with("memory.")
}

pub(super) struct Translator<'a> {
    pub source: &'a Function,
    pub definitions: PerValue<Option<Op>>,
    pub widths: Widths,
    pub symbols: &'a mut Symbols,
    /// Where the function's frame is among all frames.
    pub frame: u64,
    uses: PerValue<usize>,
    locals: Locals,
    code: Vec<u8>,
}

pub(super) fn translate(source: &Function, frame: u64, symbols: &mut Symbols) -> wasm_encoder::Function {
    let mut translator = Translator {
        source,
        definitions: source.definitions(),
        widths: Widths::of(source),
        symbols,
        frame,
        uses: source.use_counts(),
        locals: Locals::new(source.parameters),
        code: Vec::new(),
    };
    translator.block(&source.body, &[]);
    translator.emit(source.has_result.then_some(I::Unreachable));
    translator.emit([I::End]);
    let mut function = wasm_encoder::Function::new_with_locals_types(translator.locals.declared());
    function.raw(translator.code);
    function
}

impl Translator<'_> {
    pub fn emit<'i>(&mut self, instructions: impl IntoIterator<Item = I<'i>>) {
        instructions.into_iter().for_each(|instruction| instruction.encode(&mut self.code));
    }

    /// The type of the value's local.
    pub fn held_as(&self, value: Value) -> ValType {
        match self.source.type_of(value) {
            Type::Int if self.widths.is_narrow(value) => ValType::I32,
            Type::Int => ValType::I64,
            Type::F32 => ValType::F32,
            Type::F64 => ValType::F64,
            Type::Vector(_) => ValType::V128,
        }
    }

    /// Changes the width of the integer on the stack. The only narrow one to be widened is a flag.
    fn resize(&mut self, from: ValType, to: ValType) {
        match (from, to) {
            (ValType::I64, ValType::I32) => self.emit([I::I32WrapI64]),
            (ValType::I32, ValType::I64) => self.emit([I::I64ExtendI32U]),
            _ => {}
        }
    }

    /// Pushes a value, and computes it here if it has no local.
    pub fn push_as(&mut self, value: Value, kind: ValType) {
        match (self.locals.of(value), self.integer_constant(value)) {
            (Some(local), _) => self.emit([I::LocalGet(local)]),
            (_, Some(number)) if kind == ValType::I32 => return self.emit([I::I32Const(number as i32)]),
            (_, Some(number)) => return self.emit([I::I64Const(number)]),
            _ => self.compute(value),
        }
        self.resize(self.held_as(value), kind);
    }

    /// Pushes values at their full width.
    pub fn push(&mut self, values: &[Value]) {
        for &value in values {
            self.push_as(value, if self.widths.is_narrow(value) { ValType::I64 } else { self.held_as(value) });
        }
    }

    pub fn push_condition(&mut self, value: Value) {
        self.push_as(value, self.held_as(value));
        if !self.widths.is_narrow(value) {
            self.emit([I::I64Const(0), I::I64Ne]);
        }
    }

    fn compute(&mut self, value: Value) {
        let op = self.definitions[value].expect("any other value has a local");
        let kind = self.operation(value, op);
        self.resize(kind, self.held_as(value));
    }

    /// Pops a value into a local of its own.
    fn keep(&mut self, value: Value) {
        let local = self.locals.assign(value, self.held_as(value));
        self.emit([I::LocalSet(local)]);
    }

    /// Sets the locals of `targets` all at once.
    fn transfer(&mut self, targets: &[Value], values: &[Value]) {
        targets.iter().zip(values).for_each(|(&target, &value)| self.push_as(value, self.held_as(target)));
        for &target in targets[..values.len()].iter().rev() {
            self.emit([I::LocalSet(self.locals.of(target).expect("a target has a local"))]);
        }
    }

    /// Whether the value can stay on the stack, because only the next statement reads it, and once.
    fn stays_on_stack(&self, value: Value, next: Option<&Statement>) -> bool {
        let reads_once = |next: &Statement| match next {
            Statement::Let(_, op) if self.repeats_operands(*op) => false,
            Statement::Let(..) | Statement::If { .. } => next.operands().contains(&value),
            _ => false,
        };
        self.uses[value] == 1 && next.is_some_and(reads_once)
    }

    /// Leaves the yields in the locals of `targets`, and a loop's condition on the stack.
    fn block(&mut self, block: &Block, targets: &[Value]) {
        let mut ends = locals::last_uses(block);
        let mut dead = Vec::new();
        for (position, statement) in block.statements.iter().enumerate() {
            dead.append(&mut ends[position]);
            match *statement {
                Statement::Let(value, _) if self.integer_constant(value).is_some() => continue,
                Statement::Let(value, _) if self.stays_on_stack(value, block.statements.get(position + 1)) => continue,
                _ => self.statement(statement),
            }
            dead.drain(..).for_each(|value| self.locals.release(value));
        }
        block.repeat.into_iter().for_each(|condition| self.push_condition(condition));
        self.transfer(targets, &block.yields);
        dead.into_iter().chain(ends.concat()).for_each(|value| self.locals.release(value));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, _) => {
                self.compute(*value);
                self.keep(*value);
            }
            Statement::Store(dtype, address, value) => self.store(*dtype, *address, *value),
            Statement::StoreFirst(..) | Statement::Prefetch(..) => unreachable!("WebAssembly has no masks or prefetch"),
            Statement::Call { result, callee, arguments } => {
                self.call(*callee, arguments, result.is_some());
                if let Some(result) = *result {
                    self.resize(ValType::I64, self.held_as(result));
                    self.keep(result);
                }
            }
            Statement::If { condition, arms: [then, otherwise], results } => {
                self.push_condition(*condition);
                results.iter().for_each(|&result| _ = self.locals.assign(result, self.held_as(result)));
                self.emit([I::If(BlockType::Empty)]);
                self.block(then, results);
                if *otherwise != Block::default() {
                    self.emit([I::Else]);
                    self.block(otherwise, results);
                }
                self.emit([I::End]);
            }
            Statement::Loop { initial, body: body @ Block { carried, .. }, results } => {
                carried.iter().for_each(|&value| _ = self.locals.assign(value, self.held_as(value)));
                self.transfer(carried, initial);
                self.emit([I::Loop(BlockType::Empty)]);
                self.block(body, carried);
                self.emit([I::BrIf(0), I::End]);
                carried.iter().zip(results).for_each(|(&carried, &result)| self.locals.hand_over(carried, result));
            }
            Statement::Return(value) => {
                self.push(value.as_slice());
                self.emit([I::Return]);
            }
        }
    }

    fn call(&mut self, callee: Callee, arguments: &[Value], has_result: bool) {
        match callee {
            Callee::Function(id) => {
                self.push(arguments);
                self.emit([I::Call(self.symbols.first_function + id.0)]);
            }
            Callee::Pointer(pointer) => {
                self.push(arguments);
                self.push_as(pointer, ValType::I32);
                let type_index = self.symbols.signature(arguments.len() as u32, has_result);
                self.emit([I::CallIndirect { type_index, table_index: 0 }]);
            }
            Callee::Import(name) if is_builtin(name) => self.builtin(name, arguments),
            Callee::Import(name) if threads::is_from_host(name) => {
                self.push(arguments);
                self.emit([I::Call(self.symbols.library[name])]);
            }
            Callee::Import(name) => {
                // A function that is written in the loop IR takes and gives the bits of its numbers.
                let index = self.symbols.library[name];
                let takes_bits = index >= self.symbols.first_function;
                for &argument in arguments {
                    self.push(&[argument]);
                    self.emit(takes_bits.then_some(I::I64ReinterpretF64));
                }
                self.emit([I::Call(index)]);
                self.emit(takes_bits.then_some(I::F64ReinterpretI64));
            }
            // An engine that lacks an instruction rejects the whole module.
            Callee::Intrinsic(Intrinsic::CpuIsSupported) => self.emit([I::I64Const(1)]),
            // There is only one floating-point mode.
            Callee::Intrinsic(Intrinsic::EnterFloatMode) => self.emit([I::I64Const(0)]),
            Callee::Intrinsic(Intrinsic::RestoreFloatMode | Intrinsic::Pause) => {}
        }
    }
}
