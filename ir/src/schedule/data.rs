//! A schedule as plain data. Lowering obeys it, and decides nothing.

use super::{decisions::Decisions, versions::Version};
use crate::{
    Dim, Dot, Expr, Node, Tensor, Var,
    graph::{Graph, Step},
    tuning::NEGLIGIBLE,
};
use std::collections::BTreeSet;

pub struct Schedule {
    /// The graph in its final layouts. Each contraction that is left in it has panels.
    pub graph: Graph,
    pub decisions: Decisions,
    /// Kernels that run once per context. Each computes one of the graph's constants, which is then not stored.
    pub derived: Vec<Kernel>,
    /// As [`Loops::chains`], for the loops of every routine.
    pub routine_chains: usize,
    /// The graph's steps, in the order that they run.
    pub items: Vec<Item>,
}

pub enum Item {
    Kernel(Kernel),
    /// Any step but a map, and the items of each of its regions.
    Step(Step, Vec<Vec<Item>>),
}

/// Maps under shared tile loops. A *task* runs every stage on one tile, and tasks are independent.
pub struct Kernel {
    /// The kernel runs only for sizes that meet all of these. Other kernels write its results for the rest.
    pub conditions: Vec<Dim>,
    pub stages: Vec<Stage>,
    /// For each tile axis, outermost first, how many of its positions a tile has. A call's sizes may decide that.
    pub blocks: Vec<Dim>,
    pub bounds: Option<Bounds>,
    /// Those of its tensors whose rows do not lie right after one another in memory of their own.
    pub placements: Vec<(Tensor, Placement)>,
    /// The symbols that it was scheduled for other sizes of than their typical ones.
    pub assumed: Vec<(Var, Dim)>,
    /// The predicted time on one core, at those sizes.
    pub cycles: f64,
    /// Why the tiles have this size.
    pub reason: String,
}

/// The keys that a mask leaves to one tile. Stages compute nothing for the others.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// An index for each tile axis.
    pub positions: Vec<Var>,
    /// At those, the first key that is needed and the one after the last.
    pub ends: [Expr; 2],
    /// What the first key of a tile is rounded down to a multiple of.
    pub unit: usize,
    /// How many there are in all.
    pub keys: Dim,
}

/// Each row of a tensor, which is its last axis, lies in the same row of `host`, from `start` on.
#[derive(Clone, Copy)]
pub struct Placement {
    pub host: Tensor,
    pub start: i64,
}

pub struct Stage {
    pub tensor: Tensor,
    /// The tensor's formula, or in a variant an equal one. Where it loads the stage's own element, that is in place already.
    pub body: Expr,
    /// For each tile axis, the tensor's axes that it counts through, such as a batch and a sequence.
    pub shared: Vec<Vec<usize>>,
    /// Whether only this kernel reads it. One tile of it then exists at a time, in per-thread scratch.
    pub is_local: bool,
    /// Its axis that the kernel's bounds apply to.
    pub keys: Option<usize>,
    pub loops: Loops,
}

/// How one tile of a stage is computed.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Loops {
    /// The axes that are written out: their selects then vanish, and what the cases share is computed once.
    pub cases: Vec<usize>,
    pub shape: Shape,
    /// A faster form of the innermost loop, which runs where a test allows it.
    pub version: Option<Version>,
    /// How many chains of dependent operations may be under way at once.
    pub chains: usize,
    /// A copy whose borders are known has a loop for each of at most this many runs.
    pub written_runs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Shape {
    /// No vectors. One iteration computes `unroll` elements of the last axis.
    Scalars { unroll: usize },
    /// One result at a time, whose reductions fill the lanes.
    ReducedLanes,
    /// The last axis fills the lanes, and one iteration computes `unroll` vectors of it.
    Vectors { unroll: usize, jam: Option<Jam> },
    /// The last axis is shorter than a vector, so the last two fill the lanes. `unroll` vectors hold whole rows.
    /// Narrow integers may fill one lane with each row.
    ShortRows { unroll: usize, has_lane_per_row: bool },
    /// Squares of vectors, which are read along the axis `across` and written along the last.
    Transposing { across: usize },
    /// A contraction's register tiles.
    Tiles(RegisterTile, Epilogue),
}

/// Unroll-and-jam: `count` positions along an outer axis are computed at once, because they share loads.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Jam {
    pub axis: usize,
    pub count: usize,
    /// Which index of their reduction slides along that axis, and is written out so that they can share.
    pub tap: Option<usize>,
    /// Whether positions near a border have a loop of their own, so that the others test nothing.
    pub peels: bool,
    /// Whether those others prefetch for the next ones.
    pub prefetches: bool,
}

/// `rows × vectors` sums that stay in registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct RegisterTile {
    pub rows: usize,
    pub vectors: usize,
    /// Steps of the innermost index in one iteration. Those that are left over follow the loop.
    pub unroll: usize,
    /// The instruction that multiplies, if it is one of narrow numbers.
    pub dot: Option<Dot>,
    /// Whether the packed operand is a constant too large to stay in cache.
    pub streams_weights: bool,
    pub prefetch: Prefetch,
    /// Whether it asks for the lines of its results, and of what it adds to them, before it starts to multiply.
    pub fetches_results: bool,
    /// Whether a count of rows that varies is worth the code for tiles with one row fewer.
    pub has_two_heights: bool,
    /// Whether all its panels fit the cache together, so that each tile of rows can visit them in turn.
    pub keeps_rows: bool,
    /// Whether a tap may be left out where it meets only zeros of padding.
    pub skips_padding: bool,
    /// In a sum of scaled blocks, how many totals are computed before the first is stored.
    pub waiting_stores: usize,
}

/// What a register tile asks the memory for, ahead of its use.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Prefetch {
    Nothing,
    /// So many cache lines in each iteration, of the panel that takes the place of its own. Each has so many elements.
    NextPanel {
        lines: usize,
        /// The lines are taken from so many parts of the panel at once.
        streams: usize,
        elements: Dim,
    },
    /// What it loads itself, but so many elements further on, for the next columns.
    Ahead {
        elements: Dim,
    },
    /// What it loads itself, but from the page so many entries further on in the table, which has the next rows.
    NextPage {
        entries: Dim,
    },
}

/// Where the rest of a formula is applied to a register tile's sums.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Epilogue {
    /// A last tile that lacks columns still has its epilogue from memory.
    InRegisters,
    /// In a loop over the sums, which wait in the frame. One iteration takes so many rows and vectors.
    FromMemory { rows: usize, vectors: usize },
}

impl Kernel {
    /// The last stage, which the kernel grew from.
    pub fn root(&self) -> &Stage {
        self.stages.last().expect("a kernel has a stage")
    }

    pub fn condition(&self) -> Dim {
        Dim::all(self.conditions.iter().copied())
    }

    /// The boolean scalar without which it has nothing to compute, if its map is partial.
    pub fn gate(&self) -> Option<Tensor> {
        let Node::Load(gate, index) = self.root().body.partial_condition()?.node() else { return None };
        index.is_empty().then_some(gate)
    }

    /// For each tile axis, the number of tiles.
    pub fn tile_counts(&self) -> Vec<Dim> {
        let root = self.root();
        root.shared.iter().zip(&self.blocks).map(|(axes, &block)| root.tensor.extent_of(axes).div_ceil(block)).collect()
    }

    /// The tensors that it leaves in memory.
    pub fn results(&self) -> impl Iterator<Item = Tensor> {
        self.stages.iter().filter(|stage| !stage.is_local).map(|stage| stage.tensor)
    }

    /// Every tensor that it computes or reads, once.
    pub fn tensors(&self) -> BTreeSet<Tensor> {
        self.reads().chain(self.stages.iter().map(|stage| stage.tensor)).collect()
    }

    pub fn reads(&self) -> impl Iterator<Item = Tensor> {
        let formulas = self.stages.iter().map(|stage| stage.body).chain(self.bounds.iter().flat_map(|it| it.ends));
        formulas.flat_map(Expr::sources)
    }

    pub fn placement(&self, tensor: Tensor) -> Placement {
        let given = self.placements.iter().find(|&&(placed, _)| placed == tensor);
        given.map_or(Placement { host: tensor, start: 0 }, |&(_, placement)| placement)
    }

    /// The shape of `tensor` with rows as long as they lie apart.
    pub fn placed_shape(&self, tensor: Tensor) -> Vec<Dim> {
        let host = self.placement(tensor).host.shape();
        let mut shape = tensor.shape().to_vec();
        shape.last_mut().into_iter().zip(host.last()).for_each(|(own, &hosts)| *own = hosts);
        shape
    }

    /// The shape of what exists of `stage` at one time.
    pub fn stored_shape(&self, stage: &Stage) -> Vec<Dim> {
        let mut shape = self.placed_shape(stage.tensor);
        for (axes, &block) in stage.shared.iter().zip(&self.blocks).filter(|_| stage.is_local) {
            set_collapsed(&mut shape, axes, block, 1.into());
        }
        shape
    }
}

/// Gives `value` to the innermost of the `axes` that one tile axis counts through, and `rest` to the others.
pub fn set_collapsed<T: Copy>(places: &mut [T], axes: &[usize], value: T, rest: T) {
    let innermost = axes.iter().max();
    axes.iter().for_each(|axis| places[*axis] = if Some(axis) == innermost { value } else { rest });
}

impl Stage {
    /// Whether all its elements are in place already.
    pub fn is_idle(&self) -> bool {
        self.body == Expr::load(self.tensor, Tensor::coordinates(&self.tensor.shape()))
    }
}

impl Shape {
    pub const SCALAR: Self = Self::Scalars { unroll: 1 };
    pub const VECTOR: Self = Self::Vectors { unroll: 1, jam: None };

    pub fn kind(self) -> &'static str {
        match self {
            Self::Scalars { .. } => "scalars",
            Self::ReducedLanes => "reduction along the lanes",
            Self::Vectors { jam: None, .. } => "vectors",
            Self::Vectors { .. } => "jammed vectors",
            Self::ShortRows { .. } => "short rows",
            Self::Transposing { .. } => "transposing",
            Self::Tiles(..) => "register tiles",
        }
    }

    /// The axis, other than the last, of which one iteration computes several positions.
    pub fn outer_axis(self) -> Option<usize> {
        match self {
            Self::Transposing { across } => Some(across),
            Self::Vectors { jam, .. } => jam.map(|jam| jam.axis),
            _ => None,
        }
    }
}

impl Item {
    pub fn as_kernel(&self) -> Option<&Kernel> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }

    /// Every tensor that this item, or one nested in it, reads.
    pub fn reads(&self) -> Vec<Tensor> {
        match self {
            Self::Kernel(kernel) => kernel.reads().collect(),
            Self::Step(step, regions) => {
                step.operands().into_iter().chain(regions.iter().flatten().flat_map(Self::reads)).collect()
            }
        }
    }
}

impl RegisterTile {
    /// `(how many, of what height)` for the tiles that cover `rows`. Two heights make nearly any count
    /// come out even; otherwise the last tile repeats its last row.
    pub fn cover(self, rows: Dim) -> Vec<(Dim, usize)> {
        let tiles = rows.div_ceil(self.rows);
        let (Some(rows), Some(count)) = (rows.constant(), tiles.constant().filter(|&count| count > 0)) else {
            let short = (tiles * self.rows - rows).smaller(tiles);
            let both = vec![(tiles - short, self.rows), (short, self.rows - 1)];
            return if self.has_two_heights { both } else { vec![(tiles, self.rows)] };
        };
        let height = (rows + count - 1) / count;
        let short = count * height - rows;
        if short as f64 <= NEGLIGIBLE * rows as f64 {
            vec![(tiles, height as usize)]
        } else {
            vec![((count - short).into(), height as usize), (short.into(), height as usize - 1)]
        }
    }
}
