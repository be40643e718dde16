//! The tensor graph: a model as a list of steps, nearly all of them maps.
//!
//! A map defines each element by a formula, which may hold reductions and checked lookups. That one
//! form covers elementwise operators, views, gathers, reductions and contractions. What is
//! sequential is a [`Routine`], and control flow nests lists of steps.

mod builder;
mod byte_blocks;
mod cases;
mod compact;
mod control;
mod equivalence;
mod print;
mod routine;
mod sort;
mod state;
mod typical;
mod verify;
mod views;

pub use builder::{Error, GraphBuilder, Result};
pub use byte_blocks::{BlockColumn, byte_block_product};
pub use cases::Merged;
pub use control::{Branch, LoopBody, LoopResults};
pub use equivalence::Case;
pub use routine::{INTERNAL, Routine, RoutineBuilder, RoutineStatement, Store, Variable};
pub use sort::{MOST_SORTED, Precedes, SortList};
pub use state::Extension;
pub use views::replaced;

use crate::{
    Dim, Expr, Tensor, Var,
    dim::{Facts, Message},
    metadata::Legend,
};

#[derive(Clone)]
pub struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub steps: Vec<Step>,
}

/// An input or output as the caller sees it.
#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub element: Element,
    pub shape: Vec<Dim>,
    /// The shape as users are shown it, in which symbols of one name count as one.
    pub reported_shape: Vec<Dim>,
    /// For each axis, the condition that the caller sees it. An axis that may be missing is then of size 1.
    pub presence: Vec<Dim>,
    /// The bytes, which have another type and shape if the graph has no arithmetic for the element.
    /// The output of a paged state has its input's.
    pub storage: Tensor,
    /// The number of the library's state that this input reads, or this output writes.
    pub state: Option<usize>,
    pub legend: Option<Legend>,
}

/// An element type of the C interface.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Element {
    pub code: i32,
    pub bits: u32,
    pub name: &'static str,
}

impl Element {
    /// Of the input that the runtime gives a graph with random operators, after the caller's inputs. It is
    /// `u32[2, 2]`: this call's key for the nodes that have a `seed`, and then that for the others.
    pub const RANDOM_KEYS: Self = Self { code: 0, bits: 32, name: "uint32" };
}

#[derive(Clone)]
pub enum Step {
    /// Computes a tensor from its formula.
    Map(Tensor),
    Routine(Routine),
    /// Gives a symbol the value of an `i64` scalar.
    Bind(Var, Tensor),
    Check(Check),
    /// Copies each `(source, cell)` at once, and sets the symbols in the cell's shape that it owns.
    Assign(Vec<Assignment>),
    /// Adds `item` to the end of a cell, whose first extent is a symbol that counts the items.
    Append(Assignment),
    Extend(Extension),
    If(Tensor, [Vec<Step>; 2]),
    /// Repeats the steps while a boolean scalar cell is true.
    While(Tensor, Vec<Step>),
}

#[derive(Clone)]
pub struct Assignment {
    pub source: Tensor,
    pub cell: Tensor,
    /// The cell's own symbols and their new values.
    pub sizes: Vec<(Var, Dim)>,
}

/// A condition on symbols that the run fails without.
#[derive(Clone)]
pub struct Check {
    pub holds: Dim,
    pub message: Message,
}

impl Graph {
    /// Whether the formula of any map, in any region, passes `test`.
    pub fn has_map(&self, test: impl Fn(Tensor, Expr) -> bool) -> bool {
        let mut maps = self.all_steps().into_iter().filter_map(Step::as_map);
        maps.any(|map| map.body().is_some_and(|body| test(map, body)))
    }

    /// Those of every region.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut all = Vec::new();
        self.steps.iter().for_each(|step| step.walk(&mut |step| all.push(step)));
        all
    }

    /// Lets proofs rely on the graph's facts: the checks of its outermost region, unless a loop changes their symbols.
    pub fn assume_facts(&self) -> Facts {
        Self::assume_facts_of(std::slice::from_ref(self))
    }

    /// Likewise for graphs that share no symbol.
    pub fn assume_facts_of(graphs: &[Self]) -> Facts {
        let loops = graphs.iter().flat_map(Self::all_steps).filter(|step| matches!(step, Step::While(..)));
        let changing: rustc_hash::FxHashSet<Var> = loops.flat_map(Step::all_bound_symbols).collect();
        let facts = Facts::none();
        for step in graphs.iter().flat_map(|graph| &graph.steps) {
            if let Step::Check(check) = step
                && !check.holds.vars().iter().any(|var| changing.contains(&var))
            {
                facts.assume(check.holds);
            }
        }
        facts
    }
}

impl Step {
    pub fn as_map(&self) -> Option<Tensor> {
        if let Self::Map(map) = self { Some(*map) } else { None }
    }

    pub fn regions(&self) -> &[Vec<Step>] {
        match self {
            Self::If(_, branches) => branches,
            Self::While(_, body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// The same step, with what `change` makes of each of its regions.
    pub fn with_regions(&self, mut change: impl FnMut(&[Step]) -> Vec<Step>) -> Self {
        match self {
            Self::If(holds, branches) => Self::If(*holds, branches.each_ref().map(|branch| change(branch))),
            Self::While(holds, body) => Self::While(*holds, change(body)),
            _ => self.clone(),
        }
    }

    /// The tensors that this step reads or updates, apart from those of nested steps.
    pub fn operands(&self) -> Vec<Tensor> {
        match self {
            Self::Map(tensor) => tensor.body().into_iter().flat_map(Expr::sources).collect(),
            Self::Routine(routine) => routine.tensors(),
            Self::Bind(_, tensor) | Self::If(tensor, _) | Self::While(tensor, _) => vec![*tensor],
            Self::Assign(assignments) => assignments.iter().map(|assignment| assignment.source).collect(),
            Self::Append(assignment) => vec![assignment.source],
            Self::Extend(extension) => vec![extension.rows],
            Self::Check(_) => Vec::new(),
        }
    }

    /// The symbols that get a value in this step, apart from those of nested steps.
    pub fn bound_symbols(&self) -> Vec<Var> {
        let sizes = |assignment: &Assignment| assignment.sizes.iter().map(|&(var, _)| var).collect::<Vec<_>>();
        match self {
            Self::Bind(var, _) => vec![*var],
            Self::Assign(assignments) => assignments.iter().flat_map(sizes).collect(),
            Self::Append(assignment) => sizes(assignment),
            _ => Vec::new(),
        }
    }

    /// Likewise with those.
    pub fn all_bound_symbols(&self) -> Vec<Var> {
        let nested = self.regions().iter().flatten().flat_map(Self::all_bound_symbols);
        self.bound_symbols().into_iter().chain(nested).collect()
    }

    /// Calls `visit` on this step and on every step nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        visit(self);
        self.regions().iter().flatten().for_each(|step| step.walk(visit));
    }
}
