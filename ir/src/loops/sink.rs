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

pub fn sink(block: &mut Block, repeat: Option<Value>) {
    let mut users: FxHashMap<Value, Users> = FxHashMap::default();
    let note = |users: &mut FxHashMap<Value, Users>, value: Value, user: Users| {
        users
            .entry(value)
            .and_modify(|known| *known = if *known == user { user } else { Users::Others })
            .or_insert(user);
    };
    block.yields.iter().copied().chain(repeat).for_each(|value| note(&mut users, value, Users::Others));
    let mut sunk: FxHashMap<(usize, usize), Vec<Statement>> = FxHashMap::default();
    let mut kept = Vec::new();
    for (position, statement) in std::mem::take(&mut block.statements).into_iter().enumerate().rev() {
        let user = match &statement {
            Statement::Let(value, op) if is_arithmetic(*op) => users[value],
            _ => Users::Others,
        };
        statement.operands().into_iter().for_each(|value| note(&mut users, value, user));
        for (arm, inner) in statement.blocks().iter().enumerate() {
            let user =
                if matches!(statement, Statement::If { .. }) { Users::Arm(position, arm) } else { Users::Others };
            for_each_use(inner, &mut |value| note(&mut users, value, user));
        }
        if let Statement::Loop { repeat, .. } = statement {
            note(&mut users, repeat, Users::Others);
        }
        match user {
            Users::Arm(position, arm) => sunk.entry((position, arm)).or_default().push(statement),
            Users::Others => kept.push((position, statement)),
        }
    }
    for (position, mut statement) in kept.into_iter().rev() {
        match &mut statement {
            Statement::If { arms, .. } => {
                for (arm, inner) in arms.iter_mut().enumerate() {
                    inner.statements.splice(0..0, sunk.remove(&(position, arm)).into_iter().flatten().rev());
                    sink(inner, None);
                }
            }
            Statement::Loop { body, repeat, .. } => sink(body, Some(*repeat)),
            _ => {}
        }
        block.statements.push(statement);
    }
}

fn is_arithmetic(op: Op) -> bool {
    matches!(op, Op::Binary(..) | Op::Unsigned(..) | Op::Select(..) | Op::Splat(_) | Op::Convert(_))
}

fn for_each_use(block: &Block, visit: &mut impl FnMut(Value)) {
    block.yields.iter().copied().for_each(&mut *visit);
    for statement in &block.statements {
        statement.operands().into_iter().for_each(&mut *visit);
        if let Statement::Loop { repeat, .. } = statement {
            visit(*repeat);
        }
        statement.blocks().iter().for_each(|inner| for_each_use(inner, visit));
    }
}
