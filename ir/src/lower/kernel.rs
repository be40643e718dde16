//! A kernel or routine as a launch: its function, and the arguments that it is given.

use super::{Lowering, prologue::Parameter, routine, scratch::Scratch, summary::summary};
use crate::{
    Dim, Tensor,
    graph::Routine,
    loops::{Builder, Callee},
    program::{Argument, Launch, Summary},
    schedule::{Kernel, Stage},
};
use itertools::Itertools;

/// A name for a symbol table, from that of the last node.
fn symbol_name(nodes: &[String]) -> String {
    let name = nodes.last().map_or("copy", String::as_str);
    let safe: String = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    format!("kernel.{}", &safe[safe.len().saturating_sub(60)..].trim_matches('_'))
}

impl Lowering<'_> {
    fn argument(&mut self, parameter: Parameter, scratch: &Scratch) -> Argument {
        match parameter {
            Parameter::Tensor(tensor) if let Some(&offset) = scratch.offsets.get(&tensor) => Argument::Integer(offset),
            Parameter::Tensor(tensor) => Argument::Address(self.memory.place(tensor)),
            Parameter::Symbol(var) => Argument::Integer(var.into()),
            Parameter::Fault => Argument::Fault,
        }
    }

    pub(super) fn kernel(&mut self, kernel: &Kernel) -> Launch {
        let summary = summary(kernel);
        let scratch = Scratch::of(kernel);
        let name = symbol_name(&summary.nodes);
        let mut arguments = Vec::new();
        let mut calls = Builder::new(3, 1);
        let mut functions = Vec::new();
        for stage in &kernel.stages {
            let (function, parameters) = self.stages.function(kernel, stage, &name, &mut self.module, self.machine);
            let [all, task, own_scratch] = calls.parameters();
            let first = calls.add(all, 8 * arguments.len() as i64);
            calls.call(Callee::Function(function), &[first, task, own_scratch]);
            arguments.extend(parameters.into_iter().map(|parameter| self.argument(parameter, &scratch)));
            functions.push(function);
        }
        let function = if let [only] = functions[..] { only } else { self.module.add(&name, calls.finish()) };
        // An empty tensor may still have very many tiles along its other axes.
        let has_elements = |stage: &Stage| Dim::all(stage.tensor.shape().iter().map(|extent| extent.at_least(1)));
        let computed = kernel.stages.iter().filter(|stage| !stage.is_local && !stage.tensor.is_blank());
        let written: Dim = computed.map(has_elements).sum();
        let tasks = Dim::product(&kernel.tile_counts()) * written.at_least(1) * kernel.condition();
        let locals = kernel.stages.iter().filter(|stage| stage.is_local && scratch.bytes.constant().is_none());
        let whole: Dim = locals.map(|stage| stage.tensor.bytes()).sum();
        let has_memory = Dim::all(super::memory::row_conditions(&kernel.conditions));
        let ample_scratch = whole.smaller(self.machine.l2_bytes) * has_memory;
        Launch { function, arguments, tasks, scratch: scratch.bytes * has_memory, ample_scratch, summary }
    }

    pub(super) fn routine(&mut self, routine: &Routine) -> Launch {
        let nodes = vec![routine.origin.to_string()];
        let name = symbol_name(&nodes);
        let (function, parameters) =
            routine::function(routine, self.routine_chains, &name, &mut self.module, self.machine);
        let scratch = routine::scratch(routine);
        let bytes = routine.tensors().into_iter().unique().map(Tensor::bytes).sum();
        Launch {
            function,
            arguments: parameters.into_iter().map(|parameter| self.argument(parameter, &scratch)).collect(),
            tasks: routine::bundles(routine),
            scratch: scratch.bytes,
            ample_scratch: 0.into(),
            summary: Summary { nodes, stages: 1, kind: "routine", operations: 0.into(), bytes, cycles: 0.0 },
        }
    }
}
