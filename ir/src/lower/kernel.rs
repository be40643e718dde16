//! A kernel or routine as functions, and the arguments that they are launched with.

use super::{
    emitter::Emitter,
    integer::Integers,
    map::Store,
    math,
    memory::Memory,
    summary::{bytes_of, summary},
};
use crate::{
    DType, Dim, Expr, Machine, Node, Tensor, Var,
    graph::{Routine, Statement},
    loops::{Address, Builder, Callee, FunctionId, Module, Op, Type, Value},
    program::{ALIGNMENT, Argument, Launch, Summary},
    schedule::{Kernel, Stage, vectors::is_vectorizable},
};
use rustc_hash::FxHashMap;

/// A tensor that exists one tile at a time, at `offset` in scratch.
struct Local {
    shape: Vec<Dim>,
    shared: Vec<usize>,
    offset: Dim,
}

/// Writes one stage's function, and gathers the arguments that it reads on entry.
struct Prologue<'a, 'm> {
    emitter: Emitter<'m>,
    memory: &'a mut Memory,
    arguments: Vec<Argument>,
    pointers: FxHashMap<Tensor, Tensor>,
    symbols: Vec<Var>,
}

impl<'a, 'm> Prologue<'a, 'm> {
    fn new(emitter: Emitter<'m>, memory: &'a mut Memory) -> Self {
        Self { emitter, memory, arguments: Vec::new(), pointers: FxHashMap::default(), symbols: Vec::new() }
    }

    fn argument(&mut self, argument: Argument) -> Value {
        let [arguments, _, _] = self.emitter.code.parameters();
        self.arguments.push(argument);
        self.emitter
            .code
            .read(Type::Int, Op::Load(DType::I64, Address::new(arguments, 8 * (self.arguments.len() as i32 - 1))))
    }

    fn symbols(&mut self, vars: impl Iterator<Item = Var>) {
        for var in vars.filter(|var| !var.is_index()) {
            if !self.symbols.contains(&var) {
                let value = self.argument(Argument::Integer(var.into()));
                self.emitter.bind(var, value);
                self.symbols.push(var);
            }
        }
    }

    fn pointer(&mut self, tensor: Tensor, local: Option<&Local>, is_written: bool) -> Tensor {
        if !self.pointers.contains_key(&tensor) {
            let argument = local
                .map_or_else(|| Argument::Address(self.memory.place(tensor)), |local| Argument::Integer(local.offset));
            let ([_, _, scratch], value) = (self.emitter.code.parameters(), self.argument(argument));
            let address = if local.is_some() { self.emitter.code.add(scratch, value) } else { value };
            self.pointers.insert(tensor, self.emitter.pointer(tensor.dtype(), address, is_written));
        }
        self.pointers[&tensor]
    }

    /// `formula` with flat loads and expanded functions, and everything that it needs loaded.
    fn prepare(&mut self, formula: Expr, mut flatten: impl FnMut(&mut Self, Tensor, &[Dim]) -> Expr) -> Expr {
        let flat = math::expand(formula.rewrite_loads(|tensor, index| Some(flatten(self, tensor, index))));
        self.symbols(flat.vars().iter());
        if flat.nodes().iter().any(|expr| matches!(expr.node(), Node::Lookup { .. })) {
            self.expect_faults();
        }
        flat
    }

    fn expect_faults(&mut self) {
        if self.emitter.fault.is_none() {
            self.emitter.fault = Some(self.argument(Argument::Fault));
        }
    }

    fn finish(self, name: &str) -> (FunctionId, Vec<Argument>) {
        (self.emitter.module.add(name, self.emitter.code.finish()), self.arguments)
    }
}

/// A name for a symbol table, from that of the last node.
fn symbol_name(nodes: &[String]) -> String {
    let name = nodes.last().map_or("copy", String::as_str);
    let safe: String = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    format!("kernel.{}", &safe[safe.len().saturating_sub(60)..].trim_matches('_'))
}

/// The place in scratch of each local stage, and the size of it all. A stage takes over the place
/// of one of the same size that nothing reads any more.
fn locals(kernel: &Kernel) -> (FxHashMap<Tensor, Local>, Dim) {
    let (mut locals, mut scratch) = (FxHashMap::default(), Dim::from(0));
    let mut places: Vec<(Dim, Dim, Tensor)> = Vec::new();
    for (position, stage) in kernel.stages.iter().enumerate().filter(|(_, stage)| stage.is_local) {
        let mut shape = stage.tensor.shape().to_vec();
        stage.shared.iter().zip(&kernel.blocks).for_each(|(&axis, &block)| shape[axis] = block.into());
        let bytes = (Dim::product(&shape) * stage.tensor.dtype().bytes()).div_ceil(ALIGNMENT) * ALIGNMENT;
        let is_dead = |tensor: Tensor| {
            kernel.stages[position..]
                .iter()
                .flat_map(|later| later.tensor.body())
                .flat_map(Expr::loads)
                .all(|(source, _)| source != tensor)
        };
        let offset = match places.iter_mut().find(|(_, size, tenant)| bytes.never_exceeds(*size) && is_dead(*tenant)) {
            Some((offset, _, tenant)) => {
                *tenant = stage.tensor;
                *offset
            }
            None => {
                places.push((scratch, bytes, stage.tensor));
                scratch = scratch + bytes;
                scratch - bytes
            }
        };
        locals.insert(stage.tensor, Local { shape, shared: stage.shared.clone(), offset });
    }
    (locals, scratch)
}

pub fn kernel(kernel: &Kernel, module: &mut Module, memory: &mut Memory, machine: &Machine) -> Launch {
    let (summary, (locals, scratch)) = (summary(kernel), locals(kernel));
    let root = &kernel.stages[kernel.stages.len() - 1];
    let counts: Vec<Dim> =
        root.shared.iter().zip(&kernel.blocks).map(|(&axis, &block)| root.tensor.dim(axis).div_ceil(block)).collect();
    let name = symbol_name(&summary.nodes);
    let (mut arguments, mut calls) = (Vec::new(), Builder::new(3, 1));
    let mut functions = Vec::new();
    for each in &kernel.stages {
        let lanes = if each.tensor.body().is_some_and(is_vectorizable) { machine.lanes } else { 1 };
        let mut prologue = Prologue::new(Emitter::new(module, machine, lanes), memory);
        stage(&mut prologue, each, &kernel.blocks, &counts, &locals);
        let (function, own) = prologue.finish(&name);
        let [all, task, scratch] = calls.parameters();
        let first = calls.add(all, 8 * arguments.len() as i64);
        calls.call(Callee::Function(function), &[first, task, scratch]);
        arguments.extend(own);
        functions.push(function);
    }
    let function = if let [only] = functions[..] { only } else { module.add(&name, calls.finish()) };
    Launch { function, arguments, tasks: Dim::product(&counts), scratch, summary }
}

/// Writes the part of `stage` that lies in the task's tile.
fn stage(prologue: &mut Prologue, stage: &Stage, blocks: &[i64], counts: &[Dim], locals: &FxHashMap<Tensor, Local>) {
    let tensor = stage.tensor;
    prologue.symbols(tensor.shape().iter().flat_map(|extent| extent.vars().iter()));
    let [_, task, _] = prologue.emitter.code.parameters();
    let task = prologue.emitter.named(Dim::product(counts), task);
    let (mut loops, mut index, mut starts) = (tensor.axes(), Tensor::coordinates(&tensor.shape()), Vec::new());
    for (((&axis, &block), &count), tile) in stage.shared.iter().zip(blocks).zip(counts).zip(task.unflatten(counts)) {
        let tile = prologue.emitter.integer(tile);
        let start = prologue.emitter.named(count, tile) * block;
        loops[axis] = Var::index("j", if block == 1 { 1.into() } else { (tensor.dim(axis) - start).smaller(block) });
        index[axis] = start + loops[axis];
        starts.push(start);
    }
    let mut flatten = |prologue: &mut Prologue, source: Tensor, index: &[Dim]| {
        let (local, mut index) = (locals.get(&source), index.to_vec());
        local
            .iter()
            .flat_map(|local| local.shared.iter().zip(&starts))
            .for_each(|(&axis, &start)| index[axis] = index[axis] - start);
        let offset =
            local.map_or_else(|| Dim::flatten(&index, &source.shape()), |local| Dim::flatten(&index, &local.shape));
        Expr::load(prologue.pointer(source, local, false), vec![offset])
    };
    let store = Store { place: Expr::load(tensor, index.clone()), value: tensor.inlined_at(&index) }
        .map(|formula| prologue.prepare(formula, &mut flatten));
    let is_empty = Dim::all(
        (0..tensor.rank()).filter(|axis| !stage.shared.contains(axis)).map(|axis| tensor.dim(axis).at_least(1)),
    )
    .not();
    let emitter = &mut prologue.emitter;
    let is_empty = emitter.integer(is_empty);
    Builder::when(emitter, is_empty, |emitter| emitter.code.push(crate::loops::Statement::Return(None)));
    loops.retain(|var| !var.extent().is(1));
    match (stage.register_tile, loops.split_last()) {
        (Some(tile), Some((&column, outer))) => emitter.contraction(outer, column, store, tile),
        _ => emitter.map(&loops, store),
    }
}

pub fn routine(routine: &Routine, module: &mut Module, memory: &mut Memory, machine: &Machine) -> Launch {
    let mut prologue = Prologue::new(Emitter::new(module, machine, 1), memory);
    let written = routine.written();
    let flat = routine.map(|formula| {
        prologue.prepare(formula, |prologue, source, index| {
            Expr::load(
                prologue.pointer(source, None, written.contains(&source)),
                vec![Dim::flatten(index, &source.shape())],
            )
        })
    });
    prologue.expect_faults();
    for statement in &flat.body {
        statement.walk(&mut |statement| {
            if let Statement::For(var, _) | Statement::Lookup { var, .. } = statement {
                prologue.symbols(var.extent().vars().iter());
            }
        });
    }
    prologue.emitter.statements(&flat.body);
    let nodes = vec![routine.origin.to_string()];
    let (function, arguments) = prologue.finish(&symbol_name(&nodes));
    let bytes = written
        .into_iter()
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .fold(Dim::from(0), |sum, tensor| sum + bytes_of(tensor));
    Launch {
        function,
        arguments,
        tasks: 1.into(),
        scratch: 0.into(),
        summary: Summary { nodes, stages: 1, operations: 0.into(), bytes },
    }
}
