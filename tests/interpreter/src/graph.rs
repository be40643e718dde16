//! Runs a tensor graph as it is written: one map at a time, one element at a time.
//!
//! Each step's formulas become closures first, since looking up interned nodes would take most of the time.

use crate::{Array, Result, Stop, input_sizes, undefined};
use aotc_ir::{
    Binary, DType, Definition, Dim, Expr, Node, Tensor, Var,
    dim::Atom,
    graph::{Assignment, Graph, Routine, RoutineStatement, Step, Store},
    scalar::{self, Bits},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

type Variable = Rc<Cell<i64>>;
type Storage = Rc<RefCell<Vec<u8>>>;
type Integer = Box<dyn Fn() -> i64>;
type Computation<T> = Rc<dyn Fn() -> Result<T>>;

#[derive(Default)]
struct State {
    variables: FxHashMap<Var, Variable>,
    tensors: FxHashMap<Tensor, Storage>,
    /// What an output, a check or control flow depends on. Nothing else is computed, so nothing else can fail.
    live: FxHashSet<Tensor>,
}

/// Stores an element that has been computed.
type PendingWrite = Box<dyn FnOnce()>;

/// The outputs of `graph`. Its checks must have been hoisted, because earlier maps may rely on them.
pub fn run_graph(graph: &Graph, inputs: &[Array]) -> Result<Vec<Array>> {
    let mut state = State::default();
    input_sizes(&graph.inputs, inputs)?.into_iter().for_each(|(var, size)| state.variable(var).set(size));
    for (port, input) in graph.inputs.iter().zip(inputs) {
        state.set(port.storage, input.bytes.clone());
    }
    state.live.extend(graph.outputs.iter().map(|port| port.storage));
    state.find_live(&graph.steps);
    state.run(&graph.steps)?;
    let outputs = graph.outputs.iter().map(|port| {
        let axes = state.numbers(&port.shape).into_iter().zip(state.numbers(&port.presence));
        let shape = axes.filter(|&(_, is_present)| is_present != 0).map(|(extent, _)| extent).collect();
        Ok(Array { shape, bytes: state.storage(port.storage)?.borrow().clone() })
    });
    outputs.collect()
}

/// Calls `visit` with the variables at each index of their extents, in row-major order.
fn for_each(loops: &[(Variable, Integer)], visit: &mut impl FnMut() -> Result<()>) -> Result<()> {
    let Some(((variable, extent), inner)) = loops.split_first() else { return visit() };
    // One index can serve a reduction and another that is nested in it.
    let outer = variable.get();
    for at in 0..extent() {
        variable.set(at);
        for_each(inner, visit)?;
    }
    variable.set(outer);
    Ok(())
}

impl State {
    fn find_live(&mut self, steps: &[Step]) {
        for step in steps.iter().rev() {
            step.regions().iter().for_each(|region| self.find_live(region));
            if !matches!(step, Step::Map(tensor) if !self.live.contains(tensor)) {
                self.live.extend(step.operands());
            }
        }
    }

    fn variable(&mut self, var: Var) -> Variable {
        self.variables.entry(var).or_default().clone()
    }

    fn numbers(&mut self, dims: &[Dim]) -> Vec<i64> {
        dims.iter().map(|&dim| self.integer(dim)()).collect()
    }

    fn set(&mut self, tensor: Tensor, bytes: Vec<u8>) {
        self.tensors.insert(tensor, Rc::new(RefCell::new(bytes)));
    }

    fn storage(&mut self, tensor: Tensor) -> Result<Storage> {
        if !self.tensors.contains_key(&tensor) {
            match tensor.definition() {
                Definition::Data(data) => self.set(tensor, data.to_vec()),
                _ if tensor.is_constant() => self.map(tensor)?,
                _ => return undefined(format!("{tensor:?} is read before it is defined")),
            }
        }
        Ok(self.tensors[&tensor].clone())
    }

    fn first_element(&mut self, tensor: Tensor) -> Result<Bits> {
        Ok(scalar::read(tensor.dtype(), &self.storage(tensor)?.borrow(), 0))
    }

    fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Map(tensor) if self.live.contains(tensor) => self.map(*tensor)?,
                Step::Check(check) if self.integer(check.holds)() == 0 => {
                    return Err(Stop::Check(check.message.to_string().into()));
                }
                Step::Map(_) | Step::Check(_) => {}
                Step::Routine(routine) => self.routine(routine)?,
                Step::Bind(var, tensor) => self.variable(*var).set(self.first_element(*tensor)? as i64),
                Step::Assign(assignments) => self.assign(assignments, false)?,
                Step::Append(assignment) => self.assign(std::slice::from_ref(assignment), true)?,
                Step::Extend(_) => return undefined("only a library has state".into()),
                Step::If(holds, branches) => {
                    let taken = usize::from(self.first_element(*holds)? == 0);
                    self.run(&branches[taken])?
                }
                Step::While(holds, body) => {
                    while self.first_element(*holds)? != 0 {
                        self.run(body)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn assign(&mut self, assignments: &[Assignment], appends: bool) -> Result<()> {
        let (symbols, sizes): (Vec<Var>, Vec<Dim>) = assignments.iter().flat_map(|each| each.sizes.clone()).unzip();
        for each in assignments {
            let kept = if appends { self.storage(each.cell)?.take() } else { Vec::new() };
            let added = self.storage(each.source)?.borrow().clone();
            self.set(each.cell, [kept, added].concat());
        }
        self.numbers(&sizes).into_iter().zip(symbols).for_each(|(size, var)| self.variable(var).set(size));
        Ok(())
    }

    fn map(&mut self, tensor: Tensor) -> Result<()> {
        if self.numbers(&tensor.shape()).iter().any(|&extent| extent < 0) {
            return undefined(format!("{tensor:?} has a negative extent"));
        }
        let element = self.formula(tensor.body().expect("a map has a formula"))?;
        let mut bytes = Vec::new();
        let width = tensor.dtype().bytes();
        for_each(&self.loops(&tensor.axes()), &mut || {
            bytes.extend_from_slice(&element()?.to_le_bytes()[..width]);
            Ok(())
        })?;
        self.set(tensor, bytes);
        Ok(())
    }

    fn loops(&mut self, vars: &[Var]) -> Vec<(Variable, Integer)> {
        vars.iter().map(|&var| (self.variable(var), self.integer(var.extent()))).collect()
    }

    fn atom(&mut self, atom: Atom) -> Integer {
        if let Atom::Var(var) = atom {
            let variable = self.variable(var);
            return Box::new(move || variable.get());
        }
        let operands = atom.operands();
        let a = self.integer(operands[0]);
        let b = operands.get(1).map(|&b| self.integer(b));
        Box::new(move || atom.apply(a(), b.as_ref().map_or(0, |b| b())))
    }

    fn integer(&mut self, dim: Dim) -> Integer {
        if let Some(atom) = dim.as_atom() {
            return self.atom(atom);
        }
        let mut terms: Vec<(i64, Vec<Integer>)> = Vec::new();
        for term in dim.terms().iter() {
            terms.push((term.coefficient, term.factors.iter().map(|&atom| self.atom(atom)).collect()));
        }
        Box::new(move || {
            terms.iter().fold(0, |sum: i64, (coefficient, factors)| {
                sum.wrapping_add(factors.iter().fold(*coefficient, |product, factor| product.wrapping_mul(factor())))
            })
        })
    }

    /// The row-major position of an index, which is checked on each axis.
    fn position(&mut self, tensor: Tensor, index: &[Dim]) -> impl Fn() -> Result<usize> + use<> {
        let shape = self.numbers(&tensor.shape());
        let index: Vec<Integer> = index.iter().map(|&at| self.integer(at)).collect();
        move || {
            let mut position = 0;
            for (at, &extent) in index.iter().zip(&shape) {
                let at = at();
                if at < 0 || at >= extent {
                    let index: Vec<i64> = index.iter().map(|at| at()).collect();
                    return undefined(format!("{index:?} lies outside {tensor:?} of {:?}", tensor.origin()));
                }
                position = position * extent + at;
            }
            Ok(position as usize)
        }
    }

    fn lookup<T: 'static>(
        &mut self,
        var: Var,
        position: Expr,
        fault: Rc<str>,
        body: Computation<T>,
    ) -> Result<Computation<T>> {
        let variable = self.variable(var);
        let extent = self.integer(var.extent());
        let position = self.formula(position)?;
        Ok(Rc::new(move || {
            let at = position()? as i64;
            if !(0..extent()).contains(&at) {
                return Err(Stop::Lookup(fault.clone()));
            }
            let outer = variable.replace(at);
            body().inspect(|_| variable.set(outer))
        }))
    }

    fn formula(&mut self, formula: Expr) -> Result<Computation<Bits>> {
        let mut done: FxHashMap<Expr, Computation<Bits>> = FxHashMap::default();
        for expr in formula.nodes() {
            let computation = self.node(expr, |operand| done[&operand].clone())?;
            done.insert(expr, computation);
        }
        Ok(done[&formula].clone())
    }

    fn node(&mut self, expr: Expr, operand: impl Fn(Expr) -> Computation<Bits>) -> Result<Computation<Bits>> {
        let dtype = expr.dtype();
        Ok(match expr.node() {
            Node::Const(bits) => Rc::new(move || Ok(bits)),
            Node::Index(dim) => {
                let value = self.integer(dim);
                Rc::new(move || Ok(value() as Bits))
            }
            Node::Load(tensor, index) => {
                let storage = self.storage(tensor)?;
                let position = self.position(tensor, &index);
                Rc::new(move || Ok(scalar::read(dtype, &storage.borrow(), position()?)))
            }
            Node::Unary(op, a) => {
                let a = operand(a);
                Rc::new(move || Ok(scalar::unary(op, dtype, a()?)))
            }
            Node::Binary(op, a, b) => {
                let dtype = a.dtype();
                let a = operand(a);
                let b = operand(b);
                Rc::new(move || Ok(scalar::binary(op, dtype, a()?, b()?)))
            }
            Node::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(operand);
                Rc::new(move || Ok(scalar::mul_add(dtype, a()?, b()?, c()?)))
            }
            Node::Cast(a) => {
                let from = a.dtype();
                let a = operand(a);
                Rc::new(move || Ok(scalar::cast(from, dtype, a()?)))
            }
            Node::Composite(kind, operands) => self.formula(kind.expansion(&operands))?,
            Node::Bitcast(a) => {
                let a = operand(a);
                Rc::new(move || Ok(scalar::wrap(dtype, a()?)))
            }
            Node::Select(holds, a, b) => {
                let [holds, a, b] = [holds, a, b].map(operand);
                Rc::new(move || Ok([a()?, b()?][usize::from(holds()? == 0)]))
            }
            Node::Guard(holds, a, b) => {
                let holds = self.integer(holds);
                let a = operand(a);
                let b = operand(b);
                Rc::new(move || if holds() != 0 { a() } else { b() })
            }
            Node::Rarely(holds, a, b) => self.formula(holds.select(a, b.unwrap_or(a)))?,
            Node::Contraction(contraction) => self.formula(contraction.as_sum())?,
            Node::Reduce(op, vars, body) => {
                // A sum of `f32` is kept in `f64`, so that the reference adds little rounding of its own.
                let wide = if (op, dtype) == (Binary::Add, DType::F32) { DType::F64 } else { dtype };
                let convert = move |from, to, bits| if wide == dtype { bits } else { scalar::cast(from, to, bits) };
                let loops = self.loops(&vars);
                let body = operand(body);
                Rc::new(move || {
                    let mut total = scalar::identity(op, wide);
                    for_each(&loops, &mut || {
                        total = scalar::binary(op, wide, total, convert(dtype, wide, body()?));
                        Ok(())
                    })?;
                    Ok(convert(wide, dtype, total))
                })
            }
            Node::Lookup { var, position, fault, body } => self.lookup(var, position, fault, operand(body))?,
        })
    }

    /// The tasks run last to first, which exposes one that depends on another.
    fn routine(&mut self, routine: &Routine) -> Result<()> {
        const UNWRITTEN: u8 = 1;
        for &local in &routine.locals {
            let count = self.integer(local.count())().max(0);
            self.set(local, vec![UNWRITTEN; count as usize * local.dtype().bytes()]);
        }
        let body = self.statements(&routine.body)?;
        for task in (0..self.integer(routine.task.extent())()).rev() {
            self.variable(routine.task).set(task);
            body()?;
        }
        Ok(())
    }

    fn write(&mut self, write: Store) -> Result<Computation<PendingWrite>> {
        let Node::Load(tensor, index) = write.place.node() else { unreachable!("a place is a load") };
        let storage = self.storage(tensor)?;
        let position = self.position(tensor, &index);
        let value = self.formula(write.value)?;
        let width = tensor.dtype().bytes();
        Ok(Rc::new(move || {
            let bytes = value()?.to_le_bytes();
            let start = position()? * width;
            let storage = storage.clone();
            Ok(Box::new(move || storage.borrow_mut()[start..][..width].copy_from_slice(&bytes[..width])))
        }))
    }

    fn statements(&mut self, statements: &[RoutineStatement]) -> Result<Computation<()>> {
        let all: Vec<_> = statements.iter().map(|statement| self.statement(statement)).collect::<Result<_>>()?;
        Ok(Rc::new(move || all.iter().try_for_each(|statement| statement())))
    }

    fn statement(&mut self, statement: &RoutineStatement) -> Result<Computation<()>> {
        Ok(match statement {
            RoutineStatement::Store(write) => {
                let write = self.write(*write)?;
                Rc::new(move || write().map(|perform| perform()))
            }
            // All is read before anything is written, which exposes a write that depends on another.
            RoutineStatement::Map(var, writes) => {
                let loops = self.loops(&[*var]);
                let writes: Vec<_> = writes.iter().map(|&write| self.write(write)).collect::<Result<_>>()?;
                Rc::new(move || {
                    let mut pending = Vec::new();
                    for_each(&loops, &mut || {
                        writes.iter().try_for_each(|write| write().map(|each| pending.push(each)))
                    })?;
                    pending.into_iter().for_each(|perform| perform());
                    Ok(())
                })
            }
            RoutineStatement::Index(var, position) => {
                let name = format!("{var} < {}", var.extent());
                let variable = self.variable(*var);
                let extent = self.integer(var.extent());
                let position = self.formula(*position)?;
                Rc::new(move || {
                    let at = position()? as i64;
                    variable.set(at);
                    if (0..extent()).contains(&at) { Ok(()) } else { undefined(format!("{at} is no value of {name}")) }
                })
            }
            RoutineStatement::For(var, body) => {
                let loops = self.loops(&[*var]);
                let body = self.statements(body)?;
                Rc::new(move || for_each(&loops, &mut || body()))
            }
            RoutineStatement::While(holds, body) => {
                let holds = self.formula(*holds)?;
                let body = self.statements(body)?;
                Rc::new(move || {
                    while holds()? != 0 {
                        body()?;
                    }
                    Ok(())
                })
            }
            RoutineStatement::If(holds, then, otherwise) => {
                let holds = self.formula(*holds)?;
                let then = self.statements(then)?;
                let otherwise = self.statements(otherwise)?;
                Rc::new(move || if holds()? != 0 { then() } else { otherwise() })
            }
            RoutineStatement::Lookup { var, position, fault, body } => {
                let body = self.statements(body)?;
                self.lookup(*var, *position, fault.clone(), body)?
            }
        })
    }
}
