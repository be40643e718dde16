//! Shorthand for the loads, stores and calls that most of the stub consists of.

use aotc_ir::{
    DType,
    loops::{Builder, Callee, Int, Module, Op, Type, Value},
};

/// Access to 64-bit words.
pub trait Words {
    fn get(&mut self, base: Value, offset: i32) -> Value;
    fn set(&mut self, base: Value, offset: i32, value: impl Int);
    /// The address of the word at a position of an array of them.
    fn word(&mut self, array: Value, position: Value) -> Value;
    /// The address of the word.
    fn field(&mut self, base: Value, offset: i32) -> Value;
    fn atomic_load(&mut self, word: Value) -> Value;
    /// Gives the old value.
    fn atomic_add(&mut self, word: Value, amount: impl Int) -> Value;
    /// Rounds up to a multiple of a power of two.
    fn align(&mut self, value: Value, alignment: i64) -> Value;
}

impl Words for Builder {
    fn get(&mut self, base: Value, offset: i32) -> Value {
        self.load(DType::I64, base, offset)
    }

    fn set(&mut self, base: Value, offset: i32, value: impl Int) {
        self.store(DType::I64, base, offset, value);
    }

    fn word(&mut self, array: Value, position: Value) -> Value {
        let offset = self.mul(position, 8);
        self.add(array, offset)
    }

    fn field(&mut self, base: Value, offset: i32) -> Value {
        self.add(base, i64::from(offset))
    }

    fn atomic_load(&mut self, word: Value) -> Value {
        self.effect(Type::Int, Op::AtomicLoad(word))
    }

    fn atomic_add(&mut self, word: Value, amount: impl Int) -> Value {
        let amount = self.int(amount);
        self.effect(Type::Int, Op::AtomicAdd(word, amount))
    }

    fn align(&mut self, value: Value, alignment: i64) -> Value {
        let padded = self.add(value, alignment - 1);
        self.and(padded, -alignment)
    }
}

/// The address of a C string.
pub fn string(code: &mut Builder, module: &mut Module, text: &str) -> Value {
    code.pure(Type::Int, module.string(text))
}

/// Calls a function of the system.
pub fn call(code: &mut Builder, name: &'static str, arguments: &[Value]) -> Value {
    code.call_for(Type::Int, Callee::Import(name), arguments)
}

/// Calls one that returns 32 bits, whose register has anything in its upper half.
pub fn call_for_int(code: &mut Builder, name: &'static str, arguments: &[Value]) -> Value {
    let result = call(code, name, arguments);
    code.and(result, 0xffff_ffff)
}

/// Returns `result` from the function if `condition` is 0.
pub fn give_unless(code: &mut Builder, condition: Value, result: impl Int) {
    let fails = code.not(condition);
    Builder::when(code, fails, |code| code.give(result));
}
