//! Sizes a kernel's tiles: small enough for the cache and for threads to share, and large enough
//! that a contraction's operands are reused.
//!
//! Tiles depend on shapes and the machine alone, so results do not depend on the thread count.

use super::{
    Kernel, Stage,
    vectors::{case_axes, source_axis},
};
use crate::{Dim, Expr, Machine, Tensor, Var, evaluate::steps, expr::product_sum};

/// Large kernels get at least about this many tasks, so that threads finish together.
const WANTED_TASKS: f64 = 16.0;
/// A task has at least about this many cycles of work, or starting it would show.
const FEWEST_TASK_CYCLES: f64 = 4000.0;
/// Rows that a tile needs before streaming a large operand through it costs little.
const ROWS_FOR_STREAMING: f64 = 96.0;
/// Likewise for an operand that stays in the second-level cache.
const ROWS_FOR_CACHED: f64 = 18.0;

/// Weights are read in order and prefetched, so a byte of them costs this many times less than one of a tensor.
const STREAMING_DISCOUNT: f64 = 3.0;

/// The axis that is vectorized: the last that is longer than 1.
pub fn vector_axis(tensor: Tensor) -> Option<usize> {
    (0..tensor.rank()).rfind(|&axis| !tensor.dim(axis).is(1))
}

/// What tiling asks about a map again and again.
pub struct Traits {
    extents: Vec<f64>,
    steps: f64,
    /// For a contraction, whether its packed operand is the same all along each axis.
    rows: Option<Vec<bool>>,
    case_axes: Vec<Var>,
    /// The axis that a transposing map reads along. A tile needs whole cache lines of it.
    transposed_axis: Option<Var>,
}

impl Traits {
    pub fn of(tensor: Tensor, is_contraction: bool, machine: &Machine) -> Self {
        let body = tensor.body().expect("a stage is a map");
        let axes = tensor.axes();
        let offset =
            |load: Expr| load.loads().first().map_or(0.into(), |(source, index)| Dim::flatten(index, &source.shape()));
        let packed = product_sum(body).filter(|_| is_contraction).map(|(_, _, [_, packed])| packed);
        Self {
            extents: tensor.shape().iter().map(|extent| extent.estimate().max(1) as f64).collect(),
            steps: steps(body),
            rows: packed.map(|packed| axes.iter().map(|&axis| !packed.uses(axis)).collect()),
            case_axes: case_axes(&axes, body),
            transposed_axis: vector_axis(tensor)
                .and_then(|inner| source_axis(body, &axes[..inner], axes[inner], machine.lanes, offset)),
        }
    }
}

impl Stage {
    /// A rough time on one core.
    pub fn cycles(&self, machine: &Machine) -> f64 {
        let per_vector = self.traits.steps / if self.register_tile.is_some() { 2.0 } else { 1.0 } + 2.0;
        self.traits.extents.iter().product::<f64>() * per_vector / machine.lanes as f64
    }

    fn is_row(&self, axis: usize) -> bool {
        self.traits.rows.as_ref().is_some_and(|rows| rows[axis])
    }

    /// The extent of each axis in one tile.
    fn extents(&self, blocks: &[i64]) -> Vec<f64> {
        let mut extents = self.traits.extents.clone();
        self.shared.iter().zip(blocks).for_each(|(&axis, &block)| extents[axis] = extents[axis].min(block as f64));
        extents
    }

    fn rows(&self, blocks: &[i64]) -> f64 {
        self.extents(blocks)
            .into_iter()
            .enumerate()
            .filter(|&(axis, _)| self.is_row(axis))
            .map(|(_, extent)| extent)
            .product()
    }

    /// The bytes of the packed operand that one tile reads.
    fn packed_bytes(&self, blocks: &[i64]) -> f64 {
        let columns = self.extents(blocks).iter().product::<f64>() / self.rows(blocks);
        self.traits.rows.as_ref().map_or(0.0, |_| columns * self.traits.steps * 4.0)
    }

    /// The bytes that one tile writes, and that a contraction reads again for each panel.
    fn working_bytes(&self, blocks: &[i64], is_alone: bool) -> f64 {
        let written = self.extents(blocks).iter().product::<f64>() * self.tensor.dtype().bytes() as f64;
        match self.traits.rows {
            // Alone, it finishes with each line that it writes, but wide rows are best written together.
            Some(_) if is_alone => {
                self.rows(blocks) * self.traits.steps * 4.0 + written.min(self.rows(blocks) * 1024.0)
            }
            _ => written,
        }
    }
}

struct Tiling<'a> {
    stages: &'a [Stage],
    machine: &'a Machine,
    extents: Vec<i64>,
    blocks: Vec<i64>,
}

impl<'a> Tiling<'a> {
    /// Shrinks one shared axis after another, outermost first, until a tile is small enough.
    fn new(stages: &'a [Stage], machine: &'a Machine) -> Self {
        let root = &stages[stages.len() - 1];
        let extents: Vec<i64> = root.shared.iter().map(|&axis| root.tensor.dim(axis).estimate().max(1)).collect();
        let mut tiling = Self { stages, machine, blocks: vec![i64::MAX; extents.len()], extents };
        for shared in 0..tiling.extents.len() {
            if tiling.is_small_enough() {
                break;
            }
            tiling.shrink(shared);
        }
        tiling
    }

    fn tasks(&self) -> f64 {
        self.extents.iter().zip(&self.blocks).map(|(&extent, &block)| (extent as f64 / block as f64).ceil()).product()
    }

    fn cycles(&self) -> f64 {
        self.stages.iter().map(|stage| stage.cycles(self.machine)).sum()
    }

    fn working_bytes(&self) -> f64 {
        // A stage's result is dead two stages on, but its lines stay in the cache until evicted.
        self.stages.iter().map(|stage| stage.working_bytes(&self.blocks, self.stages.len() == 1)).sum()
    }

    fn is_small_enough(&self) -> bool {
        let has_contraction = self.stages.iter().any(|stage| stage.register_tile.is_some());
        let budget = if has_contraction { self.machine.l2_bytes / 2 } else { self.machine.l1_bytes };
        let is_shared_out = self.tasks() >= WANTED_TASKS.min(self.cycles() / FEWEST_TASK_CYCLES);
        // The columns of a lone contraction come last, and are cut only to make tasks.
        is_shared_out && self.working_bytes() <= budget as f64
    }

    /// Whether every contraction still has enough rows for the size of its packed operand.
    fn reuses_operands(&self) -> bool {
        let whole = vec![i64::MAX; self.blocks.len()];
        let is_streamed = self.stages.iter().map(|stage| stage.packed_bytes(&self.blocks)).sum::<f64>()
            > (self.machine.l2_bytes / 2) as f64;
        let wanted = if is_streamed { ROWS_FOR_STREAMING / self.stages.len().min(3) as f64 } else { ROWS_FOR_CACHED };
        self.stages.iter().all(|stage| stage.rows(&self.blocks) >= wanted.min(stage.rows(&whole)))
    }

    /// What a block of this axis is a multiple of, or `None` if the axis must stay whole.
    fn granule(&self, shared: usize) -> Option<i64> {
        let of = |stage: &Stage| {
            let axis = stage.shared[shared];
            match stage.register_tile {
                Some(tile) if Some(axis) == vector_axis(stage.tensor) => Some(tile.vectors * self.machine.lanes),
                Some(tile)
                    if stage.is_row(axis)
                        && (0..stage.tensor.rank()).all(|other| {
                            other == axis || !stage.is_row(other) || stage.extents(&self.blocks)[other] == 1.0
                        }) =>
                {
                    Some(tile.rows)
                }
                None if stage.traits.case_axes.contains(&stage.tensor.axes()[axis]) => None,
                None if Some(axis) == vector_axis(stage.tensor)
                    && stage.tensor.dim(axis).estimate() > 4 * self.machine.lanes as i64 =>
                {
                    Some(2 * self.machine.lanes)
                }
                None if Some(axis) == vector_axis(stage.tensor) => None,
                None if stage.traits.transposed_axis == Some(stage.tensor.axes()[axis]) => Some(16),
                _ => Some(1),
            }
        };
        // Among several, the largest that a contraction asks for wins.
        let granules: Option<Vec<(bool, usize)>> =
            self.stages.iter().map(|stage| Some((stage.register_tile.is_some(), of(stage)?))).collect();
        granules?
            .into_iter()
            .filter(|&(_, granule)| granule > 1)
            .max()
            .map_or(Some(1), |(_, granule)| Some(granule as i64))
    }

    /// Takes the largest block that is small enough, or the smallest that still reuses operands.
    fn shrink(&mut self, shared: usize) {
        let Some(granule) = self.granule(shared) else { return };
        let root = &self.stages[self.stages.len() - 1];
        let extent = self.extents[shared];
        let is_known = root.tensor.dim(root.shared[shared]).constant().is_some();
        let only_makes_tasks = root.register_tile.is_some() && Some(root.shared[shared]) == vector_axis(root.tensor);
        let mut best = if is_known { i64::MAX } else { (extent as u64).next_multiple_of(granule as u64) as i64 };
        let mut pieces = 1;
        while best > granule {
            if only_makes_tasks && self.tasks() >= WANTED_TASKS.min(self.cycles() / FEWEST_TASK_CYCLES) {
                break;
            }
            pieces += 1 + pieces / 4;
            self.blocks[shared] = ((extent as u64).div_ceil(pieces).next_multiple_of(granule as u64)) as i64;
            if !self.reuses_operands() {
                break;
            }
            best = self.blocks[shared];
            if self.is_small_enough() {
                break;
            }
        }
        self.blocks[shared] = best;
    }
}

/// Whether these stages are better off under one tile loop than the first is in a kernel of its own.
pub fn is_worth_sharing(stages: &[Stage], machine: &Machine) -> bool {
    let tiling = Tiling::new(stages, machine);
    let has_tasks = tiling.tasks() >= 4f64.min(tiling.cycles() / (8.0 * FEWEST_TASK_CYCLES));
    // Each task reads the weights again, unless they stay in the cache.
    let weights: f64 = stages
        .iter()
        .filter(|stage| stage.register_tile.is_some_and(|tile| tile.streams_weights))
        .map(|stage| stage.packed_bytes(&tiling.blocks))
        .sum();
    let saved: f64 =
        stages.iter().filter(|stage| stage.is_local).map(|stage| 2.0 * stage.tensor.estimated_bytes()).sum();
    let fits = tiling.working_bytes() <= 8.0 * machine.l2_bytes as f64;
    has_tasks
        && fits
        && (weights <= machine.l2_bytes as f64 || weights * (tiling.tasks() - 1.0) <= STREAMING_DISCOUNT * saved)
}

pub fn tile(stages: Vec<Stage>, machine: &Machine) -> Kernel {
    let tiling = Tiling::new(&stages, machine);
    let root = &stages[stages.len() - 1];
    // A dynamic axis that looks short, such as a batch, is still cut, in case it is long.
    let block = |shared: usize| match tiling.blocks[shared] {
        i64::MAX
            if root.tensor.dim(root.shared[shared]).constant().is_none()
                && tiling.extents[shared] == 1
                && tiling.cycles() > FEWEST_TASK_CYCLES =>
        {
            tiling.granule(shared).filter(|&granule| granule == 1)
        }
        i64::MAX => None,
        block => Some(block),
    };
    let (cut, blocks): (Vec<usize>, Vec<i64>) =
        (0..root.shared.len()).filter_map(|shared| Some((shared, block(shared)?))).unzip();
    let stages = stages
        .iter()
        .map(|stage| Stage { shared: cut.iter().map(|&shared| stage.shared[shared]).collect(), ..stage.clone() })
        .collect();
    Kernel { stages, blocks }
}
