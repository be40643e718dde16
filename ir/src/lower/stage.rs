//! One stage of a kernel as a function. Stages that differ only in their tensors, as the layers of a
//! network do, are written once.

use super::{
    emitter::Emitter,
    integer::Integers,
    map::Store,
    prologue::{Parameter, Prologue},
    scratch::{Local, Scratch},
};
use crate::{
    DType, Definition, Dim, Expr, Machine, Node, Tensor, Var,
    loops::{Builder, FunctionId, Module, Statement},
    schedule::{RegisterTile, Stage, vectors::is_vectorizable},
    temporary::temporarily,
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The tiles of a kernel: for each shared axis, their size and their number.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Grid {
    pub blocks: Vec<i64>,
    pub counts: Vec<Dim>,
}

/// All that a stage's code depends on. Its tensors are stand-ins, the first of which is written.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Form {
    tensors: Vec<(Tensor, Option<Local>)>,
    body: Expr,
    shared: Vec<usize>,
    register_tile: Option<RegisterTile>,
    grid: Grid,
}

#[derive(Default)]
pub struct Stages {
    written: FxHashMap<Form, (FunctionId, Vec<Parameter>)>,
    stand_ins: FxHashMap<(usize, DType, Rc<[Dim]>), Tensor>,
}

impl Stages {
    /// The function that computes the part of `stage` in a task's tile, and what it must be given.
    pub fn function(
        &mut self,
        stage: &Stage,
        grid: &Grid,
        scratch: &Scratch,
        name: &str,
        module: &mut Module,
        machine: &Machine,
    ) -> (FunctionId, Vec<Parameter>) {
        let mut tensors = vec![stage.tensor];
        let body = stage.body().rewrite_loads(|source, index| {
            let position = tensors.iter().position(|&known| known == source).unwrap_or(tensors.len());
            tensors.extend((position == tensors.len()).then_some(source));
            Some(Expr::load(self.stand_in(position, source), index.to_vec()))
        });
        let stand_in = |(position, &tensor)| {
            (self.stand_in(position, tensor), scratch.locals.get(&tensor).map(|(local, _)| local.clone()))
        };
        let form = Form {
            tensors: tensors.iter().enumerate().map(stand_in).collect(),
            body: with_standard_indices(body, &mut 0),
            shared: stage.shared.clone(),
            register_tile: stage.register_tile,
            grid: grid.clone(),
        };
        let written = self.written.entry(form.clone());
        let (function, parameters) = written.or_insert_with(|| temporarily(|| form.write(name, module, machine)));
        let actual = |&parameter: &Parameter| match parameter {
            Parameter::Tensor(stand_in) => {
                let position = form.tensors.iter().position(|&(known, _)| known == stand_in);
                Parameter::Tensor(tensors[position.expect("a stage uses only its own tensors")])
            }
            _ => parameter,
        };
        (*function, parameters.iter().map(actual).collect())
    }

    fn stand_in(&mut self, position: usize, tensor: Tensor) -> Tensor {
        let fresh = || Tensor::new(tensor.dtype(), &tensor.shape(), Definition::Input, Rc::new([]));
        *self.stand_ins.entry((position, tensor.dtype(), tensor.shape())).or_insert_with(fresh)
    }
}

/// Gives the reductions of `formula` indices that depend only on their order and extents.
fn with_standard_indices(formula: Expr, count: &mut usize) -> Expr {
    formula.rewrite(&mut |expr| match expr.node() {
        Node::Reduce(op, vars, body) if !vars.iter().any(|var| var.extent().has_index()) => {
            let standard: Vec<Var> = (*count..).zip(&vars).map(|(at, var)| Var::term(at, var.extent())).collect();
            let renaming: Vec<(Var, Dim)> = vars.into_iter().zip(standard.iter().map(|&var| var.into())).collect();
            *count += standard.len();
            Some(with_standard_indices(body.substitute(&renaming), count).reduced(op, standard))
        }
        _ => None,
    })
}

impl Form {
    fn write(&self, name: &str, module: &mut Module, machine: &Machine) -> (FunctionId, Vec<Parameter>) {
        let lanes = if is_vectorizable(self.body) { machine.lanes } else { 1 };
        let mut prologue = Prologue::new(Emitter::new(module, machine, lanes));
        let tensor = self.tensors[0].0;
        let Grid { blocks, counts } = &self.grid;
        prologue.symbols(tensor.shape().iter().flat_map(|extent| extent.vars().iter()));
        let [_, task, _] = prologue.emitter.code.parameters();
        let task = prologue.emitter.named(Dim::product(counts), task);
        let mut loops = tensor.axes();
        let mut index = Tensor::coordinates(&tensor.shape());
        let mut starts = Vec::new();
        for (((&axis, &block), &count), tile) in self.shared.iter().zip(blocks).zip(counts).zip(task.unflatten(counts))
        {
            let tile = prologue.emitter.integer(tile);
            let start = prologue.emitter.named(count, tile) * block;
            loops[axis] =
                Var::index("j", if block == 1 { 1.into() } else { (tensor.dim(axis) - start).smaller(block) });
            index[axis] = start + loops[axis];
            starts.push(start);
        }
        let mut flatten = |prologue: &mut Prologue, source: Tensor, index: &[Dim]| {
            let local = self.tensors.iter().find(|(known, _)| *known == source).and_then(|(_, local)| local.as_ref());
            let mut index = index.to_vec();
            for (&axis, &start) in local.iter().flat_map(|local| local.shared.iter().zip(&starts)) {
                index[axis] = index[axis] - start;
            }
            let offset =
                local.map_or_else(|| Dim::flatten(&index, &source.shape()), |local| Dim::flatten(&index, &local.shape));
            Expr::load(prologue.pointer(source, local.is_some(), false), vec![offset])
        };
        let value = self.body.substitute(&tensor.axes().into_iter().zip(index.iter().copied()).collect::<Vec<_>>());
        let store =
            Store { place: Expr::load(tensor, index), value }.map(|formula| prologue.prepare(formula, &mut flatten));
        let whole_axes = (0..tensor.rank()).filter(|axis| !self.shared.contains(axis));
        let emitter = &mut prologue.emitter;
        let is_empty = emitter.integer(Dim::all(whole_axes.map(|axis| tensor.dim(axis).at_least(1))).not());
        Builder::when(emitter, is_empty, |emitter| emitter.code.push(Statement::Return(None)));
        loops.retain(|var| !var.extent().is(1));
        match (self.register_tile, loops.split_last()) {
            (Some(tile), Some((&column, outer))) => emitter.contraction(outer, column, store, tile),
            _ => emitter.map(&loops, store),
        }
        prologue.finish(name)
    }
}
