//! A context's random streams, which give each call the keys that its random operators hash.
//!
//! There are two, each a SplitMix64. That for nodes with a `seed` starts at 0, and that for the others at the
//! system's entropy. `model_seed` sets both.

use crate::{context::RANDOM_STREAMS, driver::Driver, platform::Primitives, words::Words};
use aotc_ir::{
    Binary,
    graph::{Element, Port},
    loops::{Builder, Function, Value},
};

const SEEDED: i32 = RANDOM_STREAMS;
const UNSEEDED: i32 = RANDOM_STREAMS + 8;
const STEP: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;

/// Takes the input of the keys from the end of these, if the model has one.
pub fn take_keys(inputs: &mut Vec<Port>) -> Option<Port> {
    inputs.pop_if(|input| input.element == Element::RANDOM_KEYS)
}

/// For a new context, which is all zeros. Where there is no entropy, contexts differ by their addresses.
pub fn start(code: &mut Builder, platform: &Primitives, context: Value) {
    code.set(context, UNSEEDED, context);
    if let Some(fill) = &platform.entropy {
        let word = code.field(context, UNSEEDED);
        fill(code, word);
    }
}

/// `seed(context, seed)`
pub fn seed() -> Function {
    let mut code = Builder::new(2, 1);
    let [context, seed] = code.parameters();
    Builder::when(&mut code, context, |code| {
        code.set(context, SEEDED, seed);
        code.set(context, UNSEEDED, seed);
    });
    code.finish()
}

fn xor_shifted(code: &mut Builder, bits: Value, shift: i64) -> Value {
    let shifted = code.unsigned(Binary::Shr, bits, shift);
    code.binary(Binary::Xor, bits, shifted)
}

fn mixed(code: &mut Builder, bits: Value) -> Value {
    let bits = xor_shifted(code, bits, 30);
    let bits = code.mul(bits, 0xbf58_476d_1ce4_e5b9_u64 as i64);
    let bits = xor_shifted(code, bits, 27);
    let bits = code.mul(bits, 0x94d0_49bb_1331_11eb_u64 as i64);
    xor_shifted(code, bits, 31)
}

/// Makes this call's keys an input of the plan.
pub fn accept(driver: &mut Driver) {
    let Some(keys) = driver.shared.layout.random_keys.filter(|_| driver.shared.entry.is_random) else { return };
    let code = &mut driver.code;
    for (key, stream) in (0..).zip([SEEDED, UNSEEDED]) {
        let position = code.get(driver.context, stream);
        let bits = mixed(code, position);
        code.set(driver.context, keys + 8 * key, bits);
    }
    let data = code.field(driver.context, keys);
    code.set(driver.context, driver.shared.layout.input(driver.shared.entry.program.inputs.len()), data);
}

/// After a plan that succeeded.
pub fn advance(driver: &mut Driver) {
    if !driver.shared.entry.is_random {
        return;
    }
    for stream in [SEEDED, UNSEEDED] {
        let position = driver.code.get(driver.context, stream);
        let next = driver.code.add(position, STEP);
        driver.code.set(driver.context, stream, next);
    }
}
