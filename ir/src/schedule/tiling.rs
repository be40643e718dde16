//! Sizes a kernel's tiles: small enough for the cache and for threads to share, and large enough that a
//! contraction's operands are reused.
//!
//! Axes that the stages treat alike, such as a batch and a sequence, are one *tile axis*. Its block is a formula of the
//! sizes, which is a number if those are fixed, and is otherwise computed by each call. Tiles depend on shapes and the
//! machine alone, so results do not depend on the thread count.

use super::{
    chooser::Chooser,
    cost::{CostModel, Supply},
    data::{Epilogue, Kernel, Loops, RegisterTile, Shape, Stage, set_collapsed},
    member::{Collapse, Member},
};
use crate::{
    Dim, Var,
    tuning::{
        CACHE_SHARE, FAR_BYTES, FEWEST_PACKED_ROWS, FEWEST_TASK_CYCLES, GAIN, GOOD_FILL, MANY_ROWS,
        MOST_CACHE_OVERFLOW, NEGLIGIBLE, STREAMING_DISCOUNT, THREADS, cycles,
    },
};
use std::ops::Range;

/// Positions within a tile stay small enough to be divided by a multiplication.
const LARGEST_BLOCK: i64 = 1 << 24;

#[derive(Clone)]
struct TileAxis {
    /// The shared axes that it counts through.
    shared: Range<usize>,
    extent: Dim,
    /// What its block is a multiple of, unless it must stay whole.
    granule: Option<i64>,
    block: Dim,
}

struct Tiling<'a> {
    members: &'a [Member],
    cost: &'a CostModel,
    axes: Vec<TileAxis>,
    /// Whether dynamic sizes are taken to be the assumed ones, which makes every block a number.
    is_assumed: bool,
}

/// The runs of shared axes that are counted as one.
fn collapsed_axes(members: &[Member], cost: &CostModel) -> Vec<Range<usize>> {
    let root = &members[members.len() - 1];
    let cycles: f64 = members.iter().map(|member| member.map.cycles).sum();
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut positions = 1.0;
    for (low, &axis) in root.shared.iter().enumerate() {
        let extent = root.map.tensor.dim(axis);
        positions *= cost.size(extent);
        // Lanes that ran on from one of those positions into the next would have to divide too.
        let has_lanes = root.map.is_vectorized(axis);
        let first = runs.last().filter(|_| has_lanes).map_or(low.max(1), |run| run.start + 1);
        let collapses_too = || {
            let pairs =
                (first..=low).flat_map(|low| members.iter().map(move |it| (it, it.shared[low - 1], it.shared[low])));
            let collapses = Vec::from_iter(pairs.map(|(member, high, low)| member.map.collapse(high, low)));
            let divisions = collapses.iter().filter(|&&collapse| collapse == Collapse::Divides).count() as f64;
            !collapses.contains(&Collapse::Refused) && cycles / positions >= divisions * cycles::HIDES_DIVISION
        };
        // Rows of a known length may be given gaps, or a place in a concatenation.
        let is_known_row = has_lanes && extent.constant().is_some();
        match runs.last_mut() {
            Some(run) if !is_known_row && collapses_too() => run.end += 1,
            _ => runs.push(low..low + 1),
        }
    }
    runs
}

impl<'a> Tiling<'a> {
    /// The tiles at the sizes that are assumed.
    fn assumed(members: &'a [Member], cost: &'a CostModel) -> Self {
        let mut tiling = Self { members, cost, axes: Vec::new(), is_assumed: true };
        for shared in collapsed_axes(members, cost) {
            let extent = tiling.root().map.tensor.extent_of(&tiling.root().shared[shared.clone()]);
            let granule = tiling.granule(&shared, extent);
            tiling.axes.push(TileAxis { shared, extent, granule, block: tiling.size(extent) });
        }
        for position in 0..tiling.axes.len() {
            tiling.axes[position].block = tiling.block(position);
        }
        tiling
    }

    /// The tiles at whatever sizes a call has.
    fn for_each_call(&self) -> Self {
        let axes = self.axes.iter().map(|axis| TileAxis { block: axis.extent, ..axis.clone() }).collect();
        let mut tiling = Self { axes, is_assumed: false, ..*self };
        for (position, axis) in self.axes.iter().enumerate() {
            // A loop of vectors or of jammed neighbours is faster for knowing its extent.
            let is_unrolled = |member: &Member| {
                let own = member.shared[axis.shared.end - 1];
                member.map.product.is_none() && (member.map.is_vectorized(own) || member.map.may_jam(own))
            };
            let is_fixed = axis.extent.constant().is_some() && self.members.iter().any(is_unrolled);
            tiling.axes[position].block = if is_fixed { axis.block } else { tiling.block(position) };
        }
        tiling
    }

    fn root(&self) -> &Member {
        &self.members[self.members.len() - 1]
    }

    /// Whether it has only contractions, which share all their axes.
    fn cuts_columns(&self) -> bool {
        let shares_all = |member: &Member| member.map.tensor.extent_of(&member.shared) == member.map.tensor.count();
        self.members.iter().all(|member| member.map.product.is_some() && shares_all(member))
    }

    fn size(&self, dim: Dim) -> Dim {
        if self.is_assumed { (self.cost.size(dim) as i64).into() } else { dim }
    }

    /// `count`, but at least 1, as a number or a symbol.
    fn named(&self, count: Dim) -> Dim {
        let count = count.larger(1);
        if count.constant().is_some() { count } else { Var::standing_for(count, self.cost.size(count) as i64).into() }
    }

    /// The costliest contraction decides, or else the largest multiple.
    fn granule(&self, shared: &Range<usize>, extent: Dim) -> Option<i64> {
        let mut multiples = Vec::new();
        for Member { map, shared: own, .. } in self.members {
            let weight = if map.product.is_some() { map.cycles as u64 + 1 } else { 0 };
            for &axis in &own[shared.clone()] {
                multiples.push((weight, map.granule(axis, extent)?));
            }
        }
        let strongest = multiples.into_iter().filter(|&(_, granule)| granule > 1).max();
        Some(strongest.map_or(1, |(_, granule)| granule as i64))
    }

    /// What one tile has of a member: its rows if it is a contraction, and its elements in each.
    fn rows_and_columns(&self, member: &Member) -> [Dim; 2] {
        let mut shape = Vec::from_iter(member.map.tensor.shape().iter().map(|&extent| self.size(extent)));
        for axis in &self.axes {
            set_collapsed(&mut shape, &member.shared[axis.shared.clone()], axis.block, 1.into());
        }
        let along = |is_row: bool| (0..shape.len()).filter(move |&axis| member.map.is_row(axis) == is_row);
        [true, false].map(|is_row| along(is_row).fold(Dim::from(1), |count, axis| count * shape[axis]))
    }

    /// The bytes of the packed operand that one tile reads.
    fn packed_bytes(&self, member: &Member) -> Dim {
        let [_, columns] = self.rows_and_columns(member);
        member.map.product.as_ref().map_or(0.into(), |product| columns * self.size(product.column_bytes))
    }

    /// The bytes that one tile writes, and that a contraction reads again for each panel. A stage's result is dead two
    /// stages on, but its lines stay in the cache until evicted.
    fn working_bytes(&self) -> Dim {
        self.members.iter().fold(0.into(), |sum, member| {
            let [rows, columns] = self.rows_and_columns(member);
            let written = columns * member.map.tensor.dtype().bytes();
            match member.map.product.as_ref().filter(|_| self.cuts_columns()) {
                // It finishes with each line that it writes, but wide rows are best written together.
                Some(product) => rows * (self.size(product.row_bytes) + written.smaller(FAR_BYTES as i64)),
                None => sum + rows * written,
            }
        })
    }

    fn cache_share(&self) -> i64 {
        (CACHE_SHARE * self.cost.machine.l2_bytes as f64) as i64
    }

    fn cache_budget(&self) -> i64 {
        let has_contraction = self.members.iter().any(|member| member.map.product.is_some());
        if has_contraction { self.cache_share() } else { self.cost.machine.l1_bytes as i64 }
    }

    /// Along the first so many axes.
    fn tasks(&self, axes: usize) -> Dim {
        let along = |axis: &TileAxis| self.named(self.size(axis.extent).div_ceil(axis.block));
        self.axes[..axes]
            .iter()
            .filter(|axis| axis.block != axis.extent)
            .fold(1.into(), |tasks: Dim, it| tasks * along(it))
    }

    fn arithmetic_cycles(&self) -> f64 {
        self.members.iter().map(|member| member.map.cycles).sum()
    }

    /// How many threads there is work for.
    fn threads(&self) -> Dim {
        let maps = self.members.iter().map(|member| &member.map);
        let steps = maps.max_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("a kernel has a stage").steps;
        let per_task = self.cost.size(steps) * FEWEST_TASK_CYCLES / self.arithmetic_cycles();
        self.named(self.size(steps).div_ceil(per_task.clamp(1.0, u32::MAX.into()) as i64).smaller(THREADS))
    }

    /// The rows that a tile needs, to be worth fetching its packed operands for.
    fn fewest_rows(&self) -> Dim {
        let packed_bytes = self.members.iter().fold(Dim::from(0), |sum, member| sum + self.packed_bytes(member));
        // Stages that share a kernel save traffic of their own, which pays for some of the operand's.
        let discount = if self.cuts_columns() { 1.0 } else { (self.members.len() as f64).min(STREAMING_DISCOUNT) };
        let from_memory = self.cost.rows_to_hide(Supply::Memory).min(MANY_ROWS) / discount;
        let from_cache = self.cost.rows_to_hide(Supply::Cache);
        self.named(packed_bytes.at_least(self.cache_share() + 1).select(from_memory as i64, from_cache as i64))
    }

    /// The block of one axis, where those before it have theirs and those after it are whole.
    fn block(&self, position: usize) -> Dim {
        let axis = &self.axes[position];
        let extent = self.size(axis.extent);
        let granule = axis.granule.filter(|&granule| !extent.never_exceeds(granule));
        let Some(granule) = granule else { return extent };
        let granules = self.named(extent.div_ceil(granule));
        let own = |member: &Member| member.shared[axis.shared.end - 1];

        // A contraction's columns are cut only to make tasks.
        let root = self.root();
        let is_column = root.map.product.is_some() && root.map.is_vectorized(own(root));
        let fitting = || self.named(granules * self.cache_budget() / self.named(self.working_bytes()));
        let for_cache = if is_column { 1.into() } else { granules.div_ceil(fitting()) };

        // Tasks fill whole rounds of threads, and one round more if the last would be too empty.
        let threads = self.threads();
        let tasks = self.tasks(position);
        let places = threads * self.named((tasks * for_cache).div_ceil(threads));
        let once = self.named(places / tasks);
        let is_even = (once * tasks * 100).at_least(places * (100.0 * GOOD_FILL) as i64);
        let mut pieces = is_even.select(once, (places + threads) / tasks);

        if let Some(member) = self.members.iter().find(|member| member.map.is_row(own(member))) {
            let [rows, columns] = self.rows_and_columns(member);
            // Where the columns are too few to make up the tasks, idle threads cost more than weights fetched again.
            let panels = columns.div_ceil(member.map.tile_width().unwrap_or(1));
            let needed = (threads / panels).smaller(rows / self.cost.rows_to_hide(Supply::Cache) as i64);
            let needed = if self.cuts_columns() { needed } else { 1.into() };
            pieces = pieces.smaller((rows / self.fewest_rows()).larger(needed));
        }
        let block = self.named(granules.div_ceil(self.named(pieces)).smaller(LARGEST_BLOCK / granule)) * granule;
        if extent.never_exceeds(block) { extent } else { block }
    }

    /// The block of an axis, unless it stays whole. The other candidates are for tests.
    fn chosen_block(&self, axis: &TileAxis, chooser: &Chooser) -> Option<Dim> {
        let granule = axis.granule?;
        let best = Some(axis.block).filter(|&block| !axis.extent.never_exceeds(block));
        let third = self.named(axis.extent / (3 * granule)) * granule;
        let candidates =
            vec![("fitted", best), ("whole", None), ("least", Some(granule.into())), ("third", Some(third))];
        chooser.preferred("block", candidates, |(label, _)| label.to_string())?.1
    }

    /// The whole kernel, with what it reads and writes outside its scratch.
    fn cycles(&self) -> f64 {
        let mut tensors: Vec<_> = self.members.iter().map(|member| member.map.tensor).collect();
        tensors.extend(self.members.iter().flat_map(|member| member.map.body.sources()));
        tensors.sort();
        tensors.dedup();
        tensors.retain(|&tensor| !self.members.iter().any(|member| member.is_local && member.map.tensor == tensor));
        let bytes: f64 = tensors.into_iter().map(|tensor| self.cost.bytes(tensor)).sum();
        let from = if bytes > self.cost.machine.l2_bytes as f64 { Supply::Memory } else { Supply::Cache };
        self.cost.overlapped(self.arithmetic_cycles(), self.cost.fetch(bytes, from))
    }

    /// A contraction's register tile, with a second height if these blocks would have the first repeat many rows.
    fn register_tile(&self, member: &Member) -> Option<RegisterTile> {
        let tile = member.map.tile()?;
        let tensor = member.map.tensor;
        let row_axes = Vec::from_iter((0..tensor.rank()).filter(|&axis| member.map.is_row(axis)));
        let all = self.cost.size(tensor.extent_of(&row_axes)) as usize;
        let each = self.cost.size(self.rows_and_columns(member)[0]) as usize;
        let computed = all / each * each.next_multiple_of(tile.rows) + (all % each).next_multiple_of(tile.rows);
        // Where all tasks are alike, their tiles are cut to fit.
        let may_pay = !all.is_multiple_of(each) && tile.rows as f64 > FEWEST_PACKED_ROWS;
        let pays = may_pay && (computed - all) as f64 > NEGLIGIBLE * all as f64;
        let fetches_results = tile.fetches_results && !member.is_local;
        Some(RegisterTile { has_two_heights: tile.has_two_heights || pays, fetches_results, ..tile })
    }
}

/// Whether these members are better off under one tile loop than the first is in a kernel of its own.
pub fn is_worth_sharing(members: &[Member], cost: &CostModel) -> bool {
    let tiling = Tiling::assumed(members, cost);
    if tiling.cuts_columns() {
        return members[0].is_local;
    }
    let cache_bytes = cost.machine.l2_bytes as f64;
    let tasks = cost.size(tiling.tasks(tiling.axes.len()));
    let fits = cost.size(tiling.working_bytes()) <= MOST_CACHE_OVERFLOW * cache_bytes;

    // Each task reads the weights again, unless they stay in the cache.
    let streaming = members.iter().filter(|member| member.map.tile().is_some_and(|tile| tile.streams_weights));
    let weight_bytes: f64 = streaming.map(|member| cost.size(tiling.packed_bytes(member))).sum();
    let reread_bytes = if weight_bytes <= cache_bytes { 0.0 } else { weight_bytes * (tasks - 1.0) };
    let locals = members.iter().filter(|member| member.is_local);
    let saved_bytes: f64 = locals.map(|member| 2.0 * cost.bytes(member.map.tensor)).sum();

    // On its own, such a product is cut along its columns, however few rows a call has.
    let may_be_short = weight_bytes > 0.0 && tiling.axes.iter().any(|axis| axis.extent.constant().is_none());
    let threads = cost.size(tiling.threads());
    let has_tasks = tasks >= if may_be_short { GOOD_FILL * threads } else { threads / GAIN };
    has_tasks && fits && reread_bytes <= STREAMING_DISCOUNT * saved_bytes
}

/// The kernel of these members. Only a contraction's loops have their shape yet.
pub fn tile(members: &[Member], chooser: &Chooser) -> Kernel {
    let assumed = Tiling::assumed(members, &chooser.cost);
    let tiling = assumed.for_each_call();
    let chooser = &chooser.about(tiling.root().map.tensor);
    let cuts = tiling.axes.iter().filter_map(|axis| Some((axis, tiling.chosen_block(axis, chooser)?)));
    let (cut, blocks): (Vec<&TileAxis>, Vec<Dim>) = cuts.unzip();
    let stage = |member: &Member| {
        let tile = assumed.register_tile(member);
        let shape = tile.map_or(Shape::SCALAR, |tile| Shape::Tiles(tile, Epilogue::InRegisters));
        Stage {
            tensor: member.map.tensor,
            body: member.map.body,
            shared: cut.iter().map(|axis| member.shared[axis.shared.clone()].to_vec()).collect(),
            is_local: member.is_local,
            keys: None,
            loops: Loops { cases: Vec::new(), shape, version: None, chains: 1, written_runs: 0 },
        }
    };
    let kilobytes = chooser.cost.size(assumed.working_bytes()) / 1e3;
    Kernel {
        conditions: Vec::new(),
        assumed: chooser.cost.sizes.clone(),
        stages: members.iter().map(stage).collect(),
        blocks,
        bounds: None,
        placements: Vec::new(),
        cycles: assumed.cycles(),
        reason: format!("{} tasks on {kilobytes:.0} kB each", assumed.tasks(assumed.axes.len())),
    }
}
