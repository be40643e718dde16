//! Gives statements the forms that aarch64 has, so that they can be ordered as it will run them.

use aotc_ir::{
    Binary, DType,
    loops::{Address, Block, Op, PerValue, Statement, Type, Types},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Turns four splats of neighbouring words into lanes of one load, from which `sdot` takes them at no cost.
pub fn merge_splats(block: &mut Block, types: &mut Types) {
    let statements = std::mem::take(&mut block.statements);
    // Any other statement may write to memory.
    for run in statements.split_inclusive(|statement| !matches!(statement, Statement::Let(..))) {
        let splat = |statement: &Statement, types: &Types| match *statement {
            Statement::Let(value, Op::LoadSplat(from)) if !types[value].dtype().is_float() => Some((value, from)),
            _ => None,
        };
        let mut waiting: FxHashSet<Address> = run.iter().filter_map(|each| Some(splat(each, types)?.1)).collect();
        let mut lanes = FxHashMap::default();
        for statement in run {
            let Some((value, from)) = splat(statement, types) else {
                block.statements.push(statement.clone());
                continue;
            };
            let words = [0, 4, 8, 12].map(|bytes| Address { offset: from.offset + bytes, ..from });
            if words.iter().all(|word| waiting.contains(word)) {
                let kind = types[value];
                let whole = block.define(types, kind, Op::Load(kind.dtype(), from));
                for (lane, word) in (0..).zip(words) {
                    waiting.remove(&word);
                    lanes.insert(word, Op::SplatLane(whole, lane));
                }
            }
            block.statements.push(Statement::Let(value, lanes.get(&from).copied().unwrap_or(Op::LoadSplat(from))));
        }
    }
}

/// An address has an index or an offset, not both. So each sum of a base and an index becomes a statement.
pub fn add_indices(block: &mut Block, types: &mut Types) {
    let mut sums = FxHashMap::default();
    for mut statement in std::mem::take(&mut block.statements) {
        match &mut statement {
            Statement::Let(_, Op::Load(_, address) | Op::LoadSplat(address)) | Statement::Store(_, address, _) => {
                if let Some(index) = address.index.take() {
                    let base = address.base;
                    let add = || block.define(types, Type::Int, Op::Binary(Binary::Add, base, index));
                    address.base = *sums.entry((base, index)).or_insert_with(add);
                }
            }
            // A sum is not worth a register all through an inner block.
            Statement::If { .. } | Statement::Loop { .. } => sums.clear(),
            _ => {}
        }
        block.statements.push(statement);
    }
}

/// `sdot` overwrites its addend, so one that is still needed is copied first. Left to the register allocator,
/// that copy would come just before the instruction, which would wait for it. `uses` counts each value's in the function.
///
/// Floats are left alone. With copies of a polynomial's constants, the allocator spills the sums of the tile before it.
pub fn copy_addends(block: &mut Block, uses: &PerValue<usize>, types: &mut Types) {
    // For the block's own values, the uses that are still to come.
    let mut left: FxHashMap<_, _> = block.carried.iter().map(|&value| (value, uses[value])).collect();
    for mut statement in std::mem::take(&mut block.statements) {
        for operand in statement.operands() {
            left.entry(operand).and_modify(|count| *count -= 1);
        }
        if let Statement::Let(value, op) = &mut statement {
            left.insert(*value, uses[*value]);
            if let Op::Dot(dot, _, _, addend) = op
                && dot.sum == DType::I32
                && left.get(addend).map_or(uses[*addend] > 1, |&count| count > 0)
            {
                *addend = block.define(types, Type::INTS, Op::Binary(Binary::Or, *addend, *addend));
            }
        }
        block.statements.push(statement);
    }
}
