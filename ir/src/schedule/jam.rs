//! Unroll-and-jam: which results of a reduction or a window are computed in one loop, so that they share its loads.

use super::{
    chooser::Chooser,
    data::{Jam, Shape},
    nest::is_short,
};
use crate::{
    Binary, Dim, Expr, Machine, Node, Var,
    analysis::vectors::offset,
    expr::certain_reductions,
    tuning::{
        CHAINS, FAR_MORE, FEWEST_SHARED_LOADS, FEWEST_WINDOW_LOADS, MOST_REPEATED, MOST_UNROLLED, MOST_UNROLLED_TAPS,
        USEFUL_FILL, USUAL_LENGTH, cycles,
    },
};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// A reduction that stays a loop.
pub struct Looped {
    op: Binary,
    pub taps: Vec<Var>,
    /// The position in memory of each load.
    offsets: Vec<Dim>,
    operations: f64,
    /// How many reductions the formula has, each of which takes registers.
    siblings: usize,
}

impl Looped {
    /// The first such reduction in `formula`.
    pub fn find(formula: Expr) -> Option<Self> {
        let all: Vec<_> = certain_reductions(formula).into_iter().filter_map(Expr::as_reduction).collect();
        let (op, taps, term) = all.iter().find(|(_, taps, term)| !is_short(taps, *term))?.clone();
        let offsets = term.loads().iter().map(|(source, index)| offset(*source, index)).collect();
        let is_arithmetic = |expr: &&Expr| matches!(expr.node(), Node::Unary(..) | Node::Binary(..) | Node::MulAdd(..));
        let operations = term.nodes().iter().filter(is_arithmetic).count().max(1) as f64;
        let siblings = all.iter().filter(|(_, others, _)| *others == taps).count();
        Some(Self { op, taps, offsets, operations, siblings })
    }

    /// Whether neighbours along `axis` load some of the same vectors along `lane`.
    pub fn shares_along(&self, axis: Var, lane: Var) -> bool {
        let is_reread = |offset: &Dim| offset.uses(lane) && !offset.uses(axis);
        self.offsets.iter().any(is_reread) || self.sliding_tap(axis).is_some()
    }

    /// The position of a short tap that moves some load as `axis` does.
    fn sliding_tap(&self, axis: Var) -> Option<usize> {
        let slides = |tap: Var, offset: &Dim| match (offset.stride(axis), offset.stride(tap)) {
            (Some(by_axis), Some(by_tap)) if !by_axis.is(0) && !by_tap.is(0) => (1..=FAR_MORE as i64)
                .any(|times| by_axis == by_tap * times || by_axis == by_tap * -times || by_tap == by_axis * times),
            _ => false,
        };
        let is_brief = |tap: Var| tap.extent().constant().is_some_and(|steps| steps <= MOST_UNROLLED_TAPS);
        self.taps.iter().position(|&tap| is_brief(tap) && self.offsets.iter().any(|offset| slides(tap, offset)))
    }

    /// The cheapest shape for lanes along `lane`, with neighbours along one of `outer`, each given with its axis.
    pub fn best_shape(&self, outer: &[(usize, Var)], lane: Var, chooser: &Chooser) -> Shape {
        let mut groups = vec![None];
        for &(axis, var) in outer {
            let tap = self.sliding_tap(var);
            let counts = (2..MOST_UNROLLED).filter(|&count| count as f64 <= chooser.cost.size(var.extent()));
            groups.extend(counts.map(|count| Some((Jam { axis, count, tap, peels: false, prefetches: false }, var))));
        }
        let mut candidates = Vec::new();
        for group in groups {
            for unroll in 1..=MOST_UNROLLED {
                let shape = Shape::Vectors { unroll, jam: group.map(|(jam, _)| jam) };
                candidates.extend(self.cycles(lane, unroll, group, chooser).map(|cycles| (shape, cycles)));
            }
        }
        chooser.cheapest("unrolling", candidates, Shape::to_string).unwrap_or(Shape::VECTOR)
    }

    /// What one step of one vector of results takes, if the shape fits the registers and the loop.
    fn cycles(&self, lane: Var, unroll: usize, group: Option<(Jam, Var)>, chooser: &Chooser) -> Option<f64> {
        let cost = &chooser.cost;
        let speed = cost.machine.speed;
        let count = group.map_or(1, |(jam, _)| jam.count);
        let tap = group.and_then(|(jam, _)| jam.tap).map(|position| self.taps[position]);
        let steps = tap.map_or(1, |tap| tap.extent().estimate());
        let totals = unroll * count * self.siblings;
        // A sliding window keeps what it has loaded for the next tap.
        let held = if tap.is_some() { totals + unroll } else { 0 };
        let columns = cost.size(lane.extent());
        let is_too_wide = unroll > 1
            && (unroll as f64 * cost.lanes() > columns || (lane.extent().constant().is_none() && unroll > CHAINS));
        if totals + held.max(Machine::SPARE_REGISTERS) > cost.machine.vector_registers || is_too_wide {
            return None;
        }

        let distinct = |offset: Dim| {
            let stride = |var: Option<Var>| var.map_or(Some(0.into()), |var| offset.stride(var));
            let (Some(by_axis), Some(by_tap)) = (stride(group.map(|(_, var)| var)), stride(tap)) else {
                return count * steps as usize;
            };
            let places = (0..count).flat_map(|at| (0..steps).map(move |step| by_axis * at + by_tap * step));
            places.collect::<FxHashSet<Dim>>().len()
        };
        let load = |&offset: &Dim| {
            let each = if offset.uses(lane) { unroll as f64 * cost.vector_load() } else { 1.0 / speed.loads_per_cycle };
            each * distinct(offset) as f64
        };
        let loads: f64 = self.offsets.iter().map(load).sum();
        // A maximum takes two more operations to pass on a NaN.
        let operations = self.operations + if matches!(self.op, Binary::Min | Binary::Max) { 2.0 } else { 0.0 };
        let arithmetic = cost.arithmetic(operations * (totals as i64 * steps) as f64);
        let iteration =
            cost.overlapped(arithmetic, loads).max(speed.multiply_add_latency * steps as f64) + cycles::STEP;

        let repeated = |extent: f64, width: f64| (extent / width).ceil() * width / extent;
        let waste = repeated(columns, unroll as f64 * cost.lanes())
            * group.map_or(1.0, |(_, var)| repeated(cost.size(var.extent()), count as f64));
        // Neighbours that share nothing only add streams for the CPU to follow.
        let scattering =
            if group.is_some_and(|(_, var)| !self.shares_along(var, lane)) { 1.0 + cycles::EXPOSED_SHARE } else { 1.0 };
        Some(iteration * waste * scattering / (unroll * count) as f64 / steps as f64)
    }
}

/// How positions along `across`, which is this axis, share the loads of a window that is written out, if that pays.
pub fn of_window(window: Expr, axis: usize, [across, inner]: [Var; 2], chooser: &Chooser) -> Option<Jam> {
    let machine = &chooser.cost.machine;
    let loads = window.loads();
    // A dilated window shares with its second neighbour.
    let neighbours = (1..=CHAINS / 2).map(|distance| window.substitute(&[(across, Dim::from(across) + distance)]));
    let shared = neighbours.flat_map(Expr::loads).filter(|load| loads.contains(load)).unique().collect_vec();
    let sliding = shared.iter().filter(|(_, index)| index[0].uses(across)).count();
    // What a call makes too short for a group is left to the plain loop.
    let extent = across.extent().constant().unwrap_or(USUAL_LENGTH) as usize;
    let repeats_little = (extent.next_multiple_of(CHAINS) - extent) as f64 <= MOST_REPEATED * extent as f64;
    let shares_much = repeats_little && shared.len() as f64 >= USEFUL_FILL * loads.len() as f64;

    // Bytes are interleaved or narrowed in fours of vectors.
    let wants_vectors = machine.narrows_integers() && loads.iter().any(|(source, _)| source.dtype().bytes() == 1);
    let has_interior = extent > 2 * CHAINS && !wants_vectors;
    let is_small = sliding < FEWEST_SHARED_LOADS;
    let peels = sliding >= FEWEST_WINDOW_LOADS && chooser.follows("peeling", shares_much && has_interior && is_small);
    let has_whole_vectors = inner.extent().at_least(machine.lanes).is(1);
    let is_plain = !window.nodes().iter().any(|expr| matches!(expr.node(), Node::Lookup { .. }));
    let prefetches = peels && machine.has_prefetch && has_whole_vectors && is_plain;
    let jam = Jam { axis, count: CHAINS, tap: None, peels, prefetches };
    (peels || chooser.follows("jamming", shares_much && !is_small)).then_some(jam)
}
