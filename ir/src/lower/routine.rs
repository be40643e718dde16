//! A routine as a function. Its variables become values, and its other locals lie in scratch.

use super::{
    formula::{Emitter, store},
    integer::Integers,
    prologue::{Prologue, Written},
    scratch::Scratch,
};
use crate::{
    DType, Dim, Expr, Machine, Tensor, Var,
    analysis::vectors::lane_bytes,
    graph::{Routine, RoutineStatement, Store},
    loops::{self, Builder, Module, Value},
    program::ALIGNMENT,
};

use std::collections::BTreeMap;

/// Neighbouring tasks of a routine are bundled until there are no more than this, since each may be tiny.
const MOST_BUNDLES: i64 = 64;

/// The value of each variable that is alive.
type Variables = BTreeMap<Tensor, Value>;

fn bundle_size(routine: &Routine) -> Dim {
    routine.task.extent().div_ceil(MOST_BUNDLES).larger(1)
}

/// How often the routine's function is called.
pub fn bundles(routine: &Routine) -> Dim {
    routine.task.extent().div_ceil(bundle_size(routine))
}

/// Where each local that is no variable starts in a thread's scratch.
pub fn scratch(routine: &Routine) -> Scratch {
    let mut scratch = Scratch::empty();
    for &local in routine.locals.iter().filter(|local| local.rank() > 0) {
        scratch.offsets.insert(local, scratch.bytes);
        scratch.bytes = scratch.bytes + local.bytes().div_ceil(ALIGNMENT) * ALIGNMENT;
    }
    scratch
}

pub fn function(routine: &Routine, chains: usize, name: &str, module: &mut Module, machine: &Machine) -> Written {
    let lanes = if is_vector_code(routine) { machine.lanes } else { 1 };
    let mut prologue = Prologue::new(Emitter::new(module, machine, lanes));
    prologue.emitter.chains = chains;
    let flat = flattened(routine, &mut prologue);
    let e = &mut prologue.emitter;
    let [_, bundle, _] = e.code.parameters();
    let first = e.named(bundles(routine), bundle) * bundle_size(routine);
    let member = Var::index("member", (routine.task.extent() - first).smaller(bundle_size(routine)));
    e.nest(&[member], |e| {
        let task = e.integer(first + member);
        e.bind(routine.task, task);
        block(e, &flat.body, &Variables::new());
    });
    prologue.finish(name)
}

/// One width serves the whole function, so a routine with `f64` is scalar code.
fn has_narrow_lanes(formula: Expr) -> bool {
    lane_bytes(formula) == Some(4)
}

fn fits_lanes(writes: &[Store]) -> bool {
    writes.iter().all(|write| has_narrow_lanes(write.value))
}

/// Whether the routine has work for lanes, and nothing that vector code cannot do.
fn is_vector_code(routine: &Routine) -> bool {
    let formulas = routine.formulas();
    let is_map =
        |statement: &RoutineStatement| matches!(statement, RoutineStatement::Map(_, writes) if fits_lanes(writes));
    let has_lanes = formulas.iter().any(|formula| formula.has_reduction())
        || routine.body.iter().flat_map(RoutineStatement::nested).any(is_map);
    // A result of 64 bits is no obstacle, since lanes never hold it.
    has_lanes && formulas.iter().all(|formula| has_narrow_lanes(formula.cast(DType::I32)))
}

/// The routine with flat loads of all but its variables, whose arguments `prologue` has then read.
fn flattened(routine: &Routine, prologue: &mut Prologue) -> Routine {
    let written = routine.written();
    let flat = routine.map(|formula| {
        prologue.prepare(formula, |prologue, source, index| {
            let is_local = routine.locals.contains(&source);
            if is_local && source.rank() == 0 {
                return source.at(&[]);
            }
            let pointer = prologue.pointer(source, is_local, is_local || written.contains(&source));
            pointer.load(index, &source.shape(), 0)
        })
    });
    prologue.expect_faults();
    prologue.symbols(routine.task.extent().vars().iter());
    for statement in flat.body.iter().flat_map(RoutineStatement::nested) {
        if let RoutineStatement::For(var, _) | RoutineStatement::Map(var, _) | RoutineStatement::Lookup { var, .. } =
            statement
        {
            prologue.symbols(var.extent().vars().iter());
        }
    }
    flat
}

/// Writes the statements, and gives the variables after them.
fn block(e: &mut Emitter, statements: &[RoutineStatement], before: &Variables) -> Variables {
    let mut variables = before.clone();
    statements.iter().for_each(|each| statement(e, each, &mut variables));
    variables
}

/// Runs `write` in a scope of its own, because the next store may change what its formulas load.
fn with_variables<T>(e: &mut Emitter, variables: &Variables, write: impl FnOnce(&mut Emitter) -> T) -> T {
    e.scoped(|e| {
        variables.iter().for_each(|(variable, &value)| e.remember(variable.at(&[]), value));
        write(e)
    })
}

fn evaluate(e: &mut Emitter, formula: Expr, variables: &Variables) -> Value {
    with_variables(e, variables, |e| e.value(formula))
}

fn statement(e: &mut Emitter, statement: &RoutineStatement, variables: &mut Variables) {
    match statement {
        RoutineStatement::Store(write) if write.tensor().rank() == 0 => {
            let value = evaluate(e, write.value, variables);
            variables.insert(write.tensor(), value);
        }
        RoutineStatement::Store(write) => with_variables(e, variables, |e| perform(e, &[*write])),
        RoutineStatement::Index(var, position) => {
            let position = evaluate(e, *position, variables);
            e.bind(*var, position);
        }
        RoutineStatement::Map(var, writes) => with_variables(e, variables, |e| map(e, *var, writes)),
        _ => {
            let written = statement.written();
            let changed = variables.keys().copied().filter(|variable| written.contains(variable)).collect();
            let flow = Flow { before: variables, changed };
            *variables = flow.with(&flow.write(e, statement));
        }
    }
}

/// Passes the variables that a branch or a loop changes through it, as a list of values.
struct Flow<'a> {
    before: &'a Variables,
    changed: Vec<Tensor>,
}

impl Flow<'_> {
    fn values(&self, variables: &Variables) -> Vec<Value> {
        self.changed.iter().map(|variable| variables[variable]).collect()
    }

    fn with(&self, values: &[Value]) -> Variables {
        let mut variables = self.before.clone();
        variables.extend(self.changed.iter().copied().zip(values.iter().copied()));
        variables
    }

    fn block(&self, e: &mut Emitter, statements: &[RoutineStatement], values: &[Value]) -> Vec<Value> {
        self.values(&block(e, statements, &self.with(values)))
    }

    fn write(&self, e: &mut Emitter, statement: &RoutineStatement) -> Vec<Value> {
        let initial = self.values(self.before);
        match statement {
            RoutineStatement::Store(_) | RoutineStatement::Map(..) | RoutineStatement::Index(..) => {
                unreachable!("these have no block")
            }
            RoutineStatement::For(var, body) => {
                e.over(*var, false, &initial, |e, carried| self.block(e, body, carried))
            }
            RoutineStatement::While(holds, body) => {
                let enters = evaluate(e, *holds, self.before);
                let iteration = |e: &mut Emitter, carried: &[Value]| {
                    let next = e.scoped(|e| self.block(e, body, carried));
                    let again = evaluate(e, *holds, &self.with(&next));
                    (next, again)
                };
                let looped = |e: &mut Emitter| Builder::repeat(e, &initial, iteration);
                e.branch(enters, |e, enters| if enters { looped(e) } else { initial.clone() })
            }
            RoutineStatement::If(holds, then, otherwise) => {
                let holds = evaluate(e, *holds, self.before);
                e.branch(holds, |e, taken| self.block(e, if taken { then } else { otherwise }, &initial))
            }
            RoutineStatement::Lookup { var, position, fault, body } => {
                let position = evaluate(e, *position, self.before);
                e.lookup(*var, position, fault, |e, is_inside| {
                    if is_inside {
                        return self.block(e, body, &initial);
                    }
                    stop(e);
                    initial.clone()
                })
            }
        }
    }
}

/// Leaves after a fault, since a loop whose body was skipped might never end.
fn stop(e: &mut Emitter) {
    let always = e.code.int(1);
    Builder::when(e, always, |e| e.code.push(loops::Statement::Return(None)));
}

fn perform(e: &mut Emitter, writes: &[Store]) {
    let values: Vec<Value> = writes.iter().map(|write| e.value(write.value)).collect();
    writes.iter().zip(values).for_each(|(write, value)| store(e, write.place, value));
}

/// A write may read its own place, so the last vector is a partial one and never overlaps its neighbour.
fn map(e: &mut Emitter, var: Var, writes: &[Store]) {
    let lanes = if fits_lanes(writes) { e.lanes() } else { 1 };
    let perform_at = |e: &mut Emitter, at: Dim| {
        let shifted = writes.iter().map(|write| write.substitute(&[(var, at)]));
        perform(e, &Vec::from_iter(shifted));
    };
    let vector = Var::index("v", var.extent() / lanes);
    e.for_each(vector, |e| {
        if lanes == 1 {
            perform_at(e, vector.into());
        } else {
            e.with_lanes(lanes.into(), |e, lane| perform_at(e, Dim::from(vector) * lanes + lane));
        }
    });
    let rest = var.extent() % lanes;
    let has_rest = e.integer(rest.at_least(1));
    Builder::when(e, has_rest, |e| {
        e.scoped(|e| e.with_lanes(rest, |e, lane| perform_at(e, vector.extent() * lanes + lane)))
    });
}
