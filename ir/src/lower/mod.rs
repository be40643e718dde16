//! From a [`Schedule`] to a [`Program`]: kernels in the loop IR, and a plan. Lowering obeys, and decides nothing.

mod formula;
mod integer;
mod kernel;
mod lifetimes;
mod memory;
mod nest;
mod prologue;
mod routine;
mod scratch;
mod stage;
mod summary;

pub use integer::Integers;

use crate::{
    Dim, Machine, Tensor, Var,
    graph::{Assignment, Extension, Step, replaced},
    loops::Module,
    program::{Action, Copy, Derived, NewRows, Place, Program, Weights, aligned_bytes},
    schedule::{Item, Kernel, Schedule, Stage},
};
use lifetimes::Lifetimes;
use memory::{Arena, CanShare, Memory};
use rustc_hash::FxHashSet;
use stage::Stages;

struct Lowering<'a> {
    machine: &'a Machine,
    routine_chains: usize,
    stages: Stages,
    module: Module,
    memory: Memory,
    /// The outputs, until their memory has been found.
    unplaced: Option<FxHashSet<Tensor>>,
    /// The symbols of tiles that have been computed since any size could change.
    computed: FxHashSet<Var>,
}

/// Adds to `module` and `weights`, which may hold those of other programs. What is alike is then shared.
pub fn lower(schedule: &Schedule, machine: &Machine, module: Module, weights: Weights) -> Program {
    let graph = &schedule.graph;
    let unplaced = Some(graph.outputs.iter().map(|output| output.storage).collect());
    let mut lowering = Lowering {
        machine,
        routine_chains: schedule.routine_chains,
        stages: Stages::default(),
        module,
        memory: Memory::new(graph, weights),
        unplaced,
        computed: FxHashSet::default(),
    };
    let derived = lowering.derived(&schedule.derived);
    let mut plan = lowering.region(&schedule.items);
    plan.extend(lowering.unplaced.map(|_| Action::PlaceOutputs));
    let Memory { weights, counts, .. } = lowering.memory;
    Program {
        inputs: graph.inputs.clone(),
        outputs: graph.outputs.clone(),
        module: lowering.module,
        weights,
        derived,
        plan,
        counts,
    }
}

impl Lowering<'_> {
    fn derived(&mut self, kernels: &[Kernel]) -> Derived {
        let mut derived = Derived::default();
        for each in kernels {
            let constant = each.root().tensor;
            self.memory.derive(constant, derived.bytes);
            derived.bytes += aligned_bytes(constant);
            derived.launches.push(self.kernel(each));
        }
        derived
    }

    fn region(&mut self, items: &[Item]) -> Vec<Action> {
        let lifetimes = Lifetimes::of(items);
        let mut actions = Vec::new();
        self.computed.clear();
        let mut arena = Arena::new();
        for (position, item) in items.iter().enumerate() {
            match item {
                Item::Kernel(kernel) => {
                    self.launch(kernel, &|a, b| lifetimes.can_share(a, b, position), &mut arena, &mut actions)
                }
                Item::Step(step, regions) => {
                    actions.push(self.action(step, regions));
                    let symbols = step.all_bound_symbols();
                    if !symbols.is_empty() || !regions.is_empty() {
                        self.computed.clear();
                    }
                    arena.bind(symbols, actions.len());
                    if matches!(step, Step::Check(_)) {
                        arena.after_check(actions.len());
                    }
                }
            }
            lifetimes.deaths[position].iter().for_each(|&tensor| arena.release(tensor, &mut self.memory));
        }
        arena.reserve(&mut actions, &mut self.memory);
        actions
    }

    fn launch(&mut self, kernel: &Kernel, can_share: CanShare, arena: &mut Arena, actions: &mut Vec<Action>) {
        let results: Vec<Tensor> = kernel.results().collect();
        if self.unplaced.take_if(|outputs| results.iter().any(|result| outputs.contains(result))).is_some() {
            actions.push(Action::PlaceOutputs);
        }
        for result in results {
            let host = kernel.placement(result).host;
            arena.allocate(host, &memory::row_conditions(&kernel.conditions), can_share, &mut self.memory);
            self.memory.alias(result, host);
        }
        if kernel.stages.iter().all(Stage::is_idle) {
            return;
        }
        let definitions = kernel.blocks.iter().flat_map(|block| block.definitions());
        let unknown = definitions.filter(|&(symbol, _)| self.computed.insert(symbol));
        actions.extend(unknown.map(|definition| Action::Assign(Vec::new(), vec![definition])));
        let launch = self.kernel(kernel);
        actions.push(match kernel.gate() {
            Some(gate) => Action::If(self.memory.place(gate), [vec![Action::Launch(launch)], Vec::new()]),
            None => Action::Launch(launch),
        });
    }

    fn action(&mut self, step: &Step, regions: &[Vec<Item>]) -> Action {
        match step {
            Step::Map(_) => unreachable!("maps are in kernels"),
            Step::Routine(routine) => Action::Launch(self.routine(routine)),
            Step::Bind(var, tensor) => Action::Bind(*var, self.memory.place(*tensor)),
            Step::Check(check) => Action::Check(check.clone()),
            Step::Assign(all) => Action::Assign(
                all.iter().map(|each| self.copy(each, 0.into())).collect(),
                all.iter().flat_map(|each| each.sizes.clone()).collect(),
            ),
            Step::Append(each) => Action::Assign(vec![self.copy(each, each.cell.dim(0))], each.sizes.clone()),
            Step::Extend(extension) => Action::Extend(self.new_rows(extension)),
            Step::If(holds, _) => Action::If(self.memory.place(*holds), [0, 1].map(|side| self.region(&regions[side]))),
            Step::While(holds, _) => Action::While(self.memory.place(*holds), self.region(&regions[0])),
        }
    }

    fn new_rows(&mut self, &Extension { state, kept, rows, extended }: &Extension) -> NewRows {
        let Place::Input(input) = self.memory.place(state) else { unreachable!("a state is an input") };
        let axis = state.paging().expect("only pages are extended").axis;
        self.memory.alias(extended, state);
        let shape = replaced(&rows.shape(), axis, kept + rows.dim(axis));
        NewRows { input, kept, rows: self.memory.place(rows), shape }
    }

    /// Copies the source to the cell, behind this many others like it.
    fn copy(&mut self, assignment: &Assignment, behind: Dim) -> Copy {
        let Place::Cell(cell) = self.memory.place(assignment.cell) else { unreachable!("only cells are assigned") };
        let bytes = assignment.source.bytes();
        Copy { from: self.memory.place(assignment.source), cell, bytes, offset: bytes * behind }
    }
}
