//! Makes every decision about how a graph is computed, and gives a [`Schedule`] that lowering obeys.
//!
//! Each decision has a name, and is made by the [`Chooser`] among candidates that are all legal, by the cycles that
//! `cost.rs` predicts or by a rule. It is then applied, either to the graph or to the kernels. See [`schedule`].

mod chooser;
mod cost;
mod data;
mod decisions;
mod derived;
mod group;
mod jam;
mod layout;
mod masks;
mod member;
pub(crate) mod nest;
mod paging;
mod placement;
mod print;
mod register_tile;
mod shape;
mod tiling;
mod variants;
mod verify;
mod versions;
mod winograd;

pub use data::{Epilogue, Item, Jam, Kernel, Loops, Prefetch, RegisterTile, Schedule, Shape, Stage};
pub use decisions::{Decision, Decisions};
pub use versions::Version;

pub(crate) use jam::Looped;

use crate::{
    Machine, Tensor,
    graph::{Graph, Step},
    passes::store_converted,
    tuning::CHAINS,
};
use chooser::Chooser;
use rustc_hash::FxHashMap;
use shape::Shapes;

/// What the scheduler may do.
#[derive(Clone, Default)]
pub struct Policy {
    /// Whether convolutions may use Winograd's algorithm, which rounds a little more.
    pub winograd: bool,
    /// Whether Winograd's weights are left for each context to compute, as copies that outgrow the model's are.
    pub compact: bool,
    /// Whether weights, and what they multiply, may be rounded to 16 bits.
    pub reduced_precision: bool,
    /// Choices to make again, wherever they are legal.
    pub pinned: Decisions,
    /// Draws each other choice at random from the legal ones, for tests.
    pub random_seed: Option<u64>,
}

pub fn schedule(graph: &Graph, machine: &Machine, policy: &Policy) -> Schedule {
    schedule_together(std::slice::from_ref(graph), machine, policy).remove(0)
}

/// The graphs of one library agree on the pages of each state, and on the panels of each weight.
pub fn schedule_together(graphs: &[Graph], machine: &Machine, policy: &Policy) -> Vec<Schedule> {
    let choosers = Vec::from_iter(graphs.iter().map(|_| Chooser::new(*machine, policy)));
    let mut packings = layout::Packings::default();
    let mut laid_out = Vec::new();
    // These decisions rewrite the graph.
    for (graph, chooser) in paging::page_states(graphs, &choosers).into_iter().zip(&choosers) {
        // Winograd's transforms are ordinary maps, which want layouts too.
        let graph = if policy.winograd { winograd::winograd(&graph, chooser) } else { graph };
        let graph = layout::with_long_output_rows(&graph, machine.lanes);
        laid_out.push(layout::choose_layouts(&graph, chooser, &mut packings));
    }
    let graphs = laid_out.into_iter().map(|graph| packings.shared_with_all_readers(graph));
    graphs.zip(&choosers).map(|(graph, chooser)| after_layout(graph, machine, policy, chooser)).collect()
}

fn after_layout(graph: Graph, machine: &Machine, policy: &Policy, chooser: &Chooser) -> Schedule {
    // Layout has made rounded copies, which can often take the place of their sources.
    let graph = if policy.reduced_precision { layout::with_f16_tables(&store_converted(&graph)) } else { graph };
    let graph = layout::with_outputs_in_place(graph);

    // These put its maps into kernels.
    let mut shapes = Shapes::default();
    let items = items(&graph.steps, chooser, &mut shapes);
    let derived = derived::kernels(&items, policy.compact, chooser, &mut shapes);

    let schedule = Schedule { graph, decisions: chooser.decisions(), derived, routine_chains: CHAINS, items };
    debug_assert_eq!(schedule.verify(machine), Ok(()));
    schedule
}

/// The steps of one region, with each run of maps as kernels.
fn items(steps: &[Step], chooser: &Chooser, shapes: &mut Shapes) -> Vec<Item> {
    let mut last_read: FxHashMap<Tensor, usize> = FxHashMap::default();
    for (position, step) in steps.iter().enumerate() {
        step.walk(&mut |step| last_read.extend(step.operands().into_iter().map(|tensor| (tensor, position))));
    }
    let mut found = Vec::new();
    let mut end = 0;
    for run in steps.chunk_by(|a, b| a.as_map().is_some() && b.as_map().is_some()) {
        end += run.len();
        let maps: Vec<Tensor> = run.iter().filter_map(Step::as_map).collect();
        if maps.is_empty() {
            let regions = run[0].regions().iter().map(|region| items(region, chooser, shapes)).collect();
            found.push(Item::Step(run[0].clone(), regions));
            continue;
        }
        let escapes = |tensor: Tensor| tensor.is_buffer() || last_read.get(&tensor).is_some_and(|&at| at >= end);
        // Variants for dynamic sizes, then groups of maps, then their tiles.
        let kernels = variants::kernels(&maps, &escapes, chooser);
        let mut kernels = masks::with_bounds(kernels, chooser);
        placement::place(&mut kernels, &escapes, chooser);
        for mut kernel in kernels {
            shapes.choose(&mut kernel, chooser);
            found.push(Item::Kernel(kernel));
        }
    }
    found
}
