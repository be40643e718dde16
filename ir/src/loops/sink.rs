//! Moves arithmetic that only one arm of a branch uses into that arm.
//!
//! The builder hoists every pure operation as far as it can, which takes it out of loops but also out of branches.
//! Left there, the arithmetic of a rare arm, such as a loop's partial vector, would run on the usual path.

use super::{Block, Op, Statement, Value};
use rustc_hash::FxHashMap;

/// Where a value is used, among the statements of one block.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    /// Only within this arm of the statement at this position.
    Arm(usize, usize),
    Others,
}

pub fn sink(block: &mut Block) {
    let mut users: FxHashMap<Value, Users> = block.live_out().map(|value| (value, Users::Others)).collect();
    for position in (0..block.statements.len()).rev() {
        let statement = &block.statements[position];
        let user = match statement {
            Statement::Let(value, op) if is_arithmetic(*op) => users[value],
            _ => Users::Others,
        };
        statement.operands().into_iter().for_each(|value| note(&mut users, value, user));
        for (arm, inner) in statement.blocks().iter().enumerate() {
            let user = if inner.repeat.is_none() { Users::Arm(position, arm) } else { Users::Others };
            inner.each_use(&mut |value| note(&mut users, value, user));
        }
    }
    let mut sunk: FxHashMap<(usize, usize), Vec<Statement>> = FxHashMap::default();
    for (position, mut statement) in std::mem::take(&mut block.statements).into_iter().enumerate() {
        if let Statement::Let(value, op) = statement
            && let Some(&Users::Arm(branch, arm)) = users.get(&value).filter(|_| is_arithmetic(op))
        {
            sunk.entry((branch, arm)).or_default().push(statement);
            continue;
        }
        for (arm, inner) in statement.blocks_mut().iter_mut().enumerate() {
            inner.statements.splice(0..0, sunk.remove(&(position, arm)).unwrap_or_default());
            sink(inner);
        }
        block.statements.push(statement);
    }
}

fn note(users: &mut FxHashMap<Value, Users>, value: Value, user: Users) {
    if *users.entry(value).or_insert(user) != user {
        users.insert(value, Users::Others);
    }
}

fn is_arithmetic(op: Op) -> bool {
    matches!(op, Op::Binary(..) | Op::Unsigned(..) | Op::Select(..) | Op::Splat(_) | Op::Convert(_))
}
