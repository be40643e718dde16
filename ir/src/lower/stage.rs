//! One stage of a kernel as a function. Stages that differ only in their tensors, as the layers of a
//! network do, are written once.

use super::{
    formula::Emitter,
    integer::Integers,
    nest,
    prologue::{Parameter, Prologue, Written},
};
use crate::{
    Dim, Machine, Var,
    analysis::vectors::lane_bytes,
    loops::{Builder, Module, Statement},
    schedule::{
        Kernel, Loops, Shape, Stage,
        nest::{Nest, Placeholders, Template},
    },
    tables::temporarily,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Stages {
    written: FxHashMap<(Template, Loops), Written>,
    placeholders: Placeholders,
}

impl Stages {
    /// The function that computes the part of `stage` in a task's tile, and what it must be given.
    pub fn function(
        &mut self,
        kernel: &Kernel,
        stage: &Stage,
        name: &str,
        module: &mut Module,
        machine: &Machine,
    ) -> Written {
        let (template, tensors) = self.placeholders.template(kernel, stage);
        let entry = self.written.entry((template.clone(), stage.loops.clone()));
        let (function, parameters) =
            entry.or_insert_with(|| temporarily(|| write(&template, &stage.loops, name, module, machine)));
        let actual = |&parameter: &Parameter| match parameter {
            Parameter::Tensor(placeholder) => {
                let position = template.tensors.iter().position(|&(known, _)| known == placeholder);
                Parameter::Tensor(tensors[position.expect("a stage uses only its own tensors")])
            }
            _ => parameter,
        };
        (*function, parameters.iter().map(actual).collect())
    }
}

fn write(template: &Template, loops: &Loops, name: &str, module: &mut Module, machine: &Machine) -> Written {
    let nest = Nest::new(template);
    let shape = template.tensors[0].0.shape();
    let words = if matches!(loops.shape, Shape::Scalars { .. }) { 1 } else { machine.lanes };
    let machine = machine.with_lane_bytes(lane_bytes(template.body).unwrap_or(4));
    let mut prologue = Prologue::new(Emitter::new(module, &machine, words));
    prologue.symbols(shape.iter().chain(&template.blocks).flat_map(|extent| extent.vars().iter()));
    let symbols = nest.axes.iter().flat_map(|axis| axis.extent().vars().iter());
    let lengths = Vec::from_iter(symbols.filter_map(|it| Some((it, it.definition().filter(|it| it.has_index())?))));
    prologue.computed = lengths.iter().map(|&(length, _)| length).chain(nest.bounds.iter().map(|it| it.0)).collect();
    for ((tensor, storage), &pointer) in template.tensors.iter().zip(&nest.pointers) {
        prologue.locate(pointer, *tensor, storage.is_local(), false);
    }
    let formulas = nest.bounds.iter().map(|&(_, value)| value).chain([nest.store.place, nest.store.value]);
    formulas.for_each(|formula| prologue.provide_for(formula));

    let e = &mut prologue.emitter;
    let [_, task, _] = e.code.parameters();
    let task = e.named(Var::joint_extent(&nest.tiles), task);
    for (tile, position) in Var::digits_of(task, &nest.tiles) {
        let position = e.integer(position);
        e.bind(tile, position);
    }
    for (length, count) in lengths {
        let count = e.integer(count);
        e.bind(length, count);
    }
    for &(symbol, value) in &nest.bounds {
        let value = e.value(value);
        e.bind(symbol, value);
    }
    // An axis that is cut has elements, or there would be no task.
    let uncut = nest.axes.iter().map(|axis| axis.extent()).filter(|extent| !extent.has_index());
    let is_empty = e.integer(Dim::all(uncut.map(|extent| extent.at_least(1))).not());
    Builder::when(e, is_empty, |e| e.code.push(Statement::Return(None)));
    // A kernel that is always empty is never launched, but it still has a function.
    if !shape.iter().any(|extent| extent.is(0)) {
        let is_in_order = loops.cases.is_empty() && matches!(loops.shape, Shape::Vectors { jam: None, .. });
        e.may_overrun = is_in_order && template.tensors[0].1.is_local();
        e.chains = loops.chains;
        e.written_runs = loops.written_runs;
        nest::write(e, &nest, loops);
    }
    prologue.finish(name)
}
