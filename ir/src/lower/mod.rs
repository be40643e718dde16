//! From a graph whose layouts are final to a [`Program`]: kernels in the loop IR, and a plan.

mod arithmetic;
mod contraction;
mod dot;
mod emitter;
mod integer;
mod kernel;
mod map;
mod math;
mod memory;
mod padding;
mod polynomial;
mod prologue;
mod reduction;
mod routine;
mod runs;
mod scratch;
mod sine;
mod sliding;
mod stage;
mod summary;
mod transpose;
mod value;

pub use integer::Integers;

use crate::{
    Dim, Machine, Tensor,
    graph::{Assignment, Graph, Step},
    loops::Module,
    program::{Action, Copy, Place, Program},
    schedule::{self, Kernel, RegisterTiles},
};
use memory::{Arena, Memory};
use rustc_hash::{FxHashMap, FxHashSet};
use stage::Stages;

struct Lowering<'a> {
    machine: &'a Machine,
    tiles: &'a RegisterTiles,
    stages: Stages,
    module: Module,
    memory: Memory,
    /// The outputs, until their memory has been found.
    unplaced: Option<FxHashSet<Tensor>>,
}

enum Item<'a> {
    Kernel(Kernel),
    Step(&'a Step),
}

pub fn lower(graph: &Graph, tiles: &RegisterTiles, machine: &Machine) -> Program {
    let unplaced = Some(graph.outputs.iter().map(|output| output.storage).collect());
    let mut lowering = Lowering {
        machine,
        tiles,
        stages: Stages::default(),
        module: Module::default(),
        memory: Memory::new(graph),
        unplaced,
    };
    let mut plan = lowering.region(&graph.steps);
    plan.extend(lowering.unplaced.map(|_| Action::PlaceOutputs));
    let Memory { weights, counts, .. } = lowering.memory;
    Program {
        inputs: graph.inputs.clone(),
        outputs: graph.outputs.clone(),
        module: lowering.module,
        weights,
        plan,
        counts,
    }
}

/// Every tensor that `step` or a step nested in it reads.
fn reads(step: &Step) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    step.walk(&mut |step| tensors.extend(step.operands()));
    tensors
}

impl Lowering<'_> {
    /// The region's steps, with each run of maps grouped into kernels.
    fn items<'s>(&self, steps: &'s [Step]) -> Vec<Item<'s>> {
        let last_read: FxHashMap<Tensor, usize> = steps
            .iter()
            .enumerate()
            .flat_map(|(position, step)| reads(step).into_iter().map(move |tensor| (tensor, position)))
            .collect();
        let mut items = Vec::new();
        let mut end = 0;
        for run in steps.chunk_by(|a, b| matches!((a, b), (Step::Map(_), Step::Map(_)))) {
            end += run.len();
            let maps: Vec<Tensor> =
                run.iter().filter_map(|step| if let Step::Map(tensor) = step { Some(*tensor) } else { None }).collect();
            let escapes =
                |tensor: Tensor| tensor.is_pinned() || last_read.get(&tensor).is_some_and(|&position| position >= end);
            items.extend(schedule::kernels(&maps, escapes, self.tiles, self.machine).into_iter().map(Item::Kernel));
            items.extend(maps.is_empty().then(|| Item::Step(&run[0])));
        }
        items
    }

    fn region(&mut self, steps: &[Step]) -> Vec<Action> {
        let items = self.items(steps);
        let used: Vec<Vec<Tensor>> = items
            .iter()
            .map(|item| match item {
                Item::Kernel(kernel) => kernel
                    .stages
                    .iter()
                    .flat_map(|stage| [Step::Map(stage.tensor).operands(), vec![stage.tensor]].concat())
                    .collect(),
                Item::Step(step) => reads(step),
            })
            .collect();
        let last_use: FxHashMap<Tensor, usize> = used
            .iter()
            .enumerate()
            .flat_map(|(position, used)| used.iter().map(move |&tensor| (tensor, position)))
            .collect();
        let mut actions = Vec::new();
        let mut arena = Arena::new();
        for (position, item) in items.iter().enumerate() {
            match item {
                Item::Kernel(kernel) => {
                    if self
                        .unplaced
                        .take_if(|outputs| kernel.stages.iter().any(|stage| outputs.contains(&stage.tensor)))
                        .is_some()
                    {
                        actions.push(Action::PlaceOutputs);
                    }
                    kernel
                        .stages
                        .iter()
                        .filter(|stage| !stage.is_local)
                        .for_each(|stage| arena.allocate(stage.tensor, &mut self.memory));
                    actions.push(Action::Launch(kernel::kernel(
                        kernel,
                        &mut self.stages,
                        &mut self.module,
                        &mut self.memory,
                        self.machine,
                    )));
                }
                Item::Step(step) => {
                    actions.push(self.action(step));
                    let mut symbols = Vec::new();
                    step.walk(&mut |step| symbols.extend(step.bound_symbols()));
                    arena.bind(symbols, actions.len());
                    if matches!(step, Step::Check(_)) {
                        arena.after_check(actions.len());
                    }
                }
            }
            used[position]
                .iter()
                .filter(|tensor| last_use[tensor] == position)
                .for_each(|&tensor| arena.release(tensor));
        }
        arena.reserve(&mut actions, &mut self.memory);
        actions
    }

    fn action(&mut self, step: &Step) -> Action {
        match step {
            Step::Map(_) => unreachable!("maps are in kernels"),
            Step::Routine(routine) => {
                Action::Launch(kernel::routine(routine, &mut self.module, &mut self.memory, self.machine))
            }
            Step::Bind(var, tensor) => Action::Bind(*var, self.memory.place(*tensor)),
            Step::Check(check) => Action::Check(check.clone()),
            Step::Assign(all) => Action::Assign(
                all.iter().map(|each| self.copy(each, 0.into())).collect(),
                all.iter().flat_map(|each| each.sizes.clone()).collect(),
            ),
            Step::Append(each) => Action::Assign(vec![self.copy(each, each.cell.dim(0))], each.sizes.clone()),
            Step::If(holds, branches) => {
                Action::If(self.memory.place(*holds), branches.each_ref().map(|branch| self.region(branch)))
            }
            Step::While(holds, body) => Action::While(self.memory.place(*holds), self.region(body)),
        }
    }

    /// Copies the source to the cell, behind this many others like it.
    fn copy(&mut self, assignment: &Assignment, behind: Dim) -> Copy {
        let Place::Cell(cell) = self.memory.place(assignment.cell) else { unreachable!("only cells are assigned") };
        let bytes = assignment.source.count() * assignment.source.dtype().bytes();
        Copy { from: self.memory.place(assignment.source), cell, bytes, offset: bytes * behind }
    }
}
