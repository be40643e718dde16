//! What aarch64 needs besides Cranelift: before it, an order for in-order cores, and after it, some words changed.

mod forms;
mod order;
pub mod stand_in;

use crate::unit::MachineCode;
use aotc_ir::loops::{Block, Function, PerValue, Types};
use aotc_targets::{CallingConvention, Target, feature::DOTPROD};
use std::{collections::BTreeSet, ops::Range};

const ZERO_REGISTER: u32 = 31;

/// A function with vectors, as it should reach Cranelift.
pub fn prepared(source: &Function, target: Target) -> Function {
    let mut function = source.clone();
    prepare(&mut function.body, &source.use_counts(), &mut function.types, target);
    debug_assert_eq!(function.verify(), Ok(()));
    function
}

fn prepare(block: &mut Block, uses: &PerValue<usize>, types: &mut Types, target: Target) {
    for statement in &mut block.statements {
        statement.blocks_mut().iter_mut().for_each(|inner| prepare(inner, uses, types, target));
    }
    forms::copy_addends(block, uses, types);
    if target.cpu.has(DOTPROD) {
        forms::merge_splats(block, types);
    }
    forms::add_indices(block, types);
    order::order(block, types);
}

fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The pools of constants in a function. Cranelift puts each behind the `ldr`s that read it.
pub fn constants(code: &[u8]) -> Vec<Range<usize>> {
    let mut pooled = BTreeSet::new();
    for (position, word) in words(code).into_iter().enumerate() {
        let is_literal_load = word & 0x3b00_0000 == 0x1800_0000;
        if is_literal_load && !pooled.contains(&position) {
            let first = position + (word >> 5 & 0x7ffff) as usize;
            // The top bits are 0 for a word, 1 for two, and 2 for a whole vector.
            pooled.extend(first..first + (1 << (word >> 30)));
        }
    }
    let pooled = Vec::from_iter(pooled);
    pooled.chunk_by(|a, b| a + 1 == *b).map(|run| 4 * run[0]..4 * (run[0] + run.len())).collect()
}

/// That core has none of the later features, and is in no device of Apple's.
pub fn may_run_on_cortex_a53(target: Target) -> bool {
    target.cpu.features().is_empty() && target.calling_convention() == CallingConvention::Aapcs64
}

/// A Cortex-A53 can get a 64-bit multiply-add wrong if it comes straight after a load or a store. Each such one
/// moves to the end of the function, between two jumps, so that no other instruction has to move.
pub fn avoid_erratum_835769(code: &mut MachineCode) {
    let mut words = words(&code.bytes);
    let is_instruction = |position: usize| !code.constants.iter().any(|range| range.contains(&(4 * position)));
    for position in 1..words.len() {
        let word = words[position];
        if is_long_multiply_add(word) && is_memory_access(words[position - 1]) && is_instruction(position) {
            let end = words.len();
            words[position] = jump(position, end);
            words.extend([word, jump(end + 1, position + 1)]);
        }
    }
    code.bytes = words.into_iter().flat_map(u32::to_le_bytes).collect();
}

fn is_memory_access(word: u32) -> bool {
    word & 0x0a00_0000 == 0x0800_0000
}

/// `madd`, `smaddl`, `umaddl` and their subtracting forms. With the zero register to add, they are not affected.
fn is_long_multiply_add(word: u32) -> bool {
    word >> 24 == 0x9b && matches!(word >> 21 & 7, 0 | 1 | 5) && word >> 10 & 31 != ZERO_REGISTER
}

fn jump(from: usize, to: usize) -> u32 {
    0x1400_0000 | (to.wrapping_sub(from) as u32 & 0x03ff_ffff)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LDR: u32 = 0xf940_0020; // ldr x0, [x1]
    const MADD: u32 = 0x9b04_1462; // madd x2, x3, x4, x5
    const MUL: u32 = 0x9b04_7c62; // mul x2, x3, x4
    const RET: u32 = 0xd65f_03c0;

    #[test]
    fn a_multiply_add_moves_but_a_constant_that_looks_like_one_stays() {
        let load_constant = 0x9c00_00c0; // ldr q0, .+24
        let before = [load_constant, LDR, MADD, LDR, MUL, RET, LDR, MADD, 0, 0];
        let mut code = MachineCode::plain(before.into_iter().flat_map(u32::to_le_bytes).collect(), None);
        code.constants = constants(&code.bytes);
        assert_eq!(code.constants, [Range { start: 24, end: 40 }]);
        avoid_erratum_835769(&mut code);
        let after = [load_constant, LDR, 0x1400_0008, LDR, MUL, RET, LDR, MADD, 0, 0, MADD, 0x17ff_fff8];
        assert_eq!(words(&code.bytes), after);
    }
}
