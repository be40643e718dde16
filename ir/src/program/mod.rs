//! A compiled model before it has a runtime: kernel functions, weights, and the plan that runs them.

mod weights;

pub use weights::Weights;

use crate::{
    Dim, Tensor, Var,
    graph::{Check, Port},
    loops::{FunctionId, Module},
};

/// Every buffer and weight starts at a multiple of this, a cache line.
pub const ALIGNMENT: usize = 64;

pub struct Program {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub module: Module,
    pub weights: Weights,
    pub derived: Derived,
    pub plan: Vec<Action>,
    pub counts: Counts,
}

/// The constants that each context computes from the weights, once and before its first run of the plan.
#[derive(Default)]
pub struct Derived {
    pub bytes: u64,
    /// They need no scratch and no symbol, and cannot fail.
    pub launches: Vec<Launch>,
}

/// How many of each kind of memory the plan refers to.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub chunks: usize,
    pub slots: usize,
    pub cells: usize,
}

/// A size in bytes: the product of its factors, which the runtime checks for overflow.
pub type Size = Vec<Dim>;

/// Where a tensor is at run time.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Place {
    Input(usize),
    Output(usize),
    /// This many bytes into the weights.
    Weight(u64),
    /// This many bytes into the context's [`Derived`] constants.
    Derived(u64),
    /// A part of an arena chunk.
    Slot(usize),
    /// A buffer that grows on demand.
    Cell(usize),
}

/// One word of a kernel's arguments.
#[derive(Clone, Copy)]
pub enum Argument {
    Address(Place),
    Integer(Dim),
    /// The address of the word where a kernel leaves the address of a message, to fail the run.
    Fault,
}

pub struct Launch {
    /// `fn(arguments, task, scratch)`, to be called once for each task, in any order and on any thread.
    pub function: FunctionId,
    pub arguments: Vec<Argument>,
    pub tasks: Dim,
    /// What each thread needs, aligned.
    pub scratch: Dim,
    /// What to reserve if that is more. A smaller call may have fewer and larger tiles, and should still find room.
    pub ample_scratch: Dim,
    pub summary: Summary,
}

/// What a kernel does, for reports and for the decision to wake other threads.
#[derive(Clone)]
pub struct Summary {
    /// The model's nodes that it computes.
    pub nodes: Vec<String>,
    pub stages: usize,
    /// The shape of the loops that do most of its work.
    pub kind: &'static str,
    /// As the kernel does them, with a multiply-add as two.
    pub operations: Dim,
    /// Of the tensors that it reads and writes outside its scratch.
    pub bytes: Dim,
    /// The scheduler's prediction for one core, at the sizes that it assumed. A routine has none.
    pub cycles: f64,
}

/// A copy into a cell, which first grows to fit.
pub struct Copy {
    pub from: Place,
    pub cell: usize,
    pub bytes: Dim,
    /// What the cell holds before this many bytes is kept.
    pub offset: Dim,
}

/// What a paged state has after its first `kept` rows from now on.
pub struct NewRows {
    /// The state's position among the inputs.
    pub input: usize,
    pub kept: Dim,
    pub rows: Place,
    /// Of the state as a plain tensor, with all its rows.
    pub shape: Vec<Dim>,
}

pub enum Action {
    /// Fails the run unless the condition holds.
    Check(Check),
    /// Grows a chunk to hold its slots, each as large as the largest of its sizes, and places them.
    Reserve {
        chunk: usize,
        slots: Vec<(usize, Vec<Size>)>,
    },
    /// Reports the outputs' shapes and finds their memory.
    PlaceOutputs,
    Launch(Launch),
    /// Gives a symbol the `i64` at a place.
    Bind(Var, Place),
    /// Makes the copies and then sets the symbols, with every expression evaluated before any is set.
    Assign(Vec<Copy>, Vec<(Var, Dim)>),
    Extend(NewRows),
    /// Both read a boolean from the place.
    If(Place, [Vec<Action>; 2]),
    While(Place, Vec<Action>),
}

impl Action {
    /// Calls `visit` on this action and on every action nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Action)) {
        visit(self);
        match self {
            Self::If(_, branches) => branches.iter().flatten().for_each(|action| action.walk(visit)),
            Self::While(_, body) => body.iter().for_each(|action| action.walk(visit)),
            _ => {}
        }
    }
}

impl Program {
    /// Those of the plan, nested ones included.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        let mut actions = Vec::new();
        self.plan.iter().for_each(|action| action.walk(&mut |action| actions.push(action)));
        actions.into_iter()
    }

    pub fn launches(&self) -> Vec<&Launch> {
        self.actions()
            .filter_map(|action| if let Action::Launch(launch) = action { Some(launch) } else { None })
            .collect()
    }

    /// The bytes of all arena chunks together.
    pub fn arena_bytes(&self) -> Dim {
        let slots =
            self.actions().flat_map(|action| if let Action::Reserve { slots, .. } = action { &slots[..] } else { &[] });
        slots.map(|(_, sizes)| sizes.iter().map(|size| Dim::product(size)).fold(0.into(), Dim::larger)).sum()
    }
}

/// The room that a constant takes.
pub(crate) fn aligned_bytes(constant: Tensor) -> u64 {
    (constant.count().estimate() as u64 * constant.dtype().bytes() as u64).next_multiple_of(ALIGNMENT as u64)
}
