//! Computes convolutions with fewer multiplications, by Winograd's minimal filtering along one axis or two.
//!
//! ```text
//! y[h, w, m] = f(contract(i < 3, j < 3, c: x[h + i, w + j, c] * k[m, c, i, j]))
//!   →  v[th, tw, a, b, c]     = (Bᵀ x B)[a, b]      over the input tile at (th, tw)
//!      p[th, tw, a, b, m]     = contract(c: v[th, tw, a, b, c] * (G k Gᵀ)[a, b, c, m])
//!      y'[th, i, tw, j, m]    = f((Aᵀ p A)[i, j])
//! ```
//!
//! All three are ordinary maps. The weights must be constant, and the stride 1 or 2. `convolution.rs` says how longer
//! and dilated filters take this form, `integers.rs` how sums of bytes stay exact, and `guard.rs` how a hole in floats
//! is kept from spreading. If a call may bring too few pixels to pay for the larger weights, it chooses the direct sum.

mod convolution;
mod guard;
mod integers;
mod transforms;

use super::{
    chooser::Chooser,
    cost::{CostModel, Supply},
    member::steps_of,
};
use crate::{
    Binary, Contraction, DType, Dim, Dot, Expr, Machine, Tensor, Var,
    analysis::vectors::lane_bytes,
    graph::Graph,
    passes::rewriter::{Output, Replacement, rewrite_maps},
    tuning::{
        FAR_MORE, FEWEST_PACKED_ROWS, FEWEST_WINOGRAD_CYCLES, LONG_LOOP, MOST_UNROLLED, UNROLL, WINOGRAD_SHARE, cycles,
    },
};
use convolution::{Convolution, Slide};
use transforms::{Algorithm, along_each};

/// The output in tiles.
struct Tiles {
    side: usize,
    algorithms: Vec<Algorithm>,
    /// For each slide, which tile it is, the position within it, and the point that the transforms evaluate.
    numbers: Vec<Var>,
    positions: Vec<Var>,
    points: Vec<Var>,
    /// With a third axis, the input's position along that.
    plane: Option<Var>,
}

impl Tiles {
    /// Along one slide, the position that lies so far into the tile.
    fn at(&self, slide: usize, offset: impl Into<Dim>) -> Dim {
        Dim::from(self.numbers[slide]) * self.side + offset
    }

    /// `formula` at one point of a tile.
    fn at_point(&self, formula: Expr, point: &[usize]) -> Expr {
        formula.substitute(&Vec::from_iter(self.points.iter().zip(point).map(|(&var, &at)| (var, at.into()))))
    }
}

pub fn winograd(graph: &Graph, chooser: &Chooser) -> Graph {
    rewrite_maps(graph, |tensor, body, output| {
        let found = Convolution::find(tensor, body).filter(|_| lane_bytes(body) == Some(4));
        let Some(convolution) = found.filter(|found| found.is_candidate(&chooser.cost.machine)) else {
            return output.keep(tensor, body);
        };
        match convolution.best_tile(&chooser.about(tensor)) {
            Some(side) => convolution.transform(tensor, side, &chooser.about(tensor), output),
            None => output.keep(tensor, body),
        }
    })
}

impl Convolution {
    fn is_candidate(&self, machine: &Machine) -> bool {
        let is_exact = || self.is_plain() && integers::is_exact(self.data, self.weight, &self.direct.depth);
        self.data.dtype().is_float() || (integers::may_gain(machine) && is_exact())
    }

    /// For one step of a vector: the multiply-adds that it is worth, and the bytes of each weight.
    fn step(&self, tile: Option<usize>, chooser: &Chooser) -> (f64, f64) {
        let machine = &chooser.cost.machine;
        match tile {
            _ if self.data.dtype().is_float() && chooser.reduces_precision => {
                (self.reduced_product(tile, chooser).map_or(1.0, |(_, share)| share), 2.0)
            }
            _ if self.data.dtype().is_float() => (1.0, 4.0),
            Some(_) => (integers::operations_per_step(DType::I16, machine), 2.0),
            None => (integers::operations_per_step(self.data.without_cast().dtype(), machine), 1.0),
        }
    }

    /// How many steps each of its sums has.
    fn steps(&self, tile: Option<usize>, cost: &CostModel) -> f64 {
        cost.domain(&if tile.is_some() { self.transformed_depth() } else { self.direct.depth.clone() })
    }

    fn transformed_depth(&self) -> Vec<Var> {
        self.depth.map(|depth| depth.tap).into_iter().chain([self.channel]).collect()
    }

    fn reduced_product(&self, tile: Option<usize>, chooser: &Chooser) -> Option<(Dot, f64)> {
        let cost = &chooser.cost;
        let best = cost.reduced_product(self.steps(tile, cost), cost.size(self.filter.extent()));
        best.filter(|_| chooser.reduces_precision && self.data.dtype().is_float())
    }

    /// The products that a tile of this side takes for each step.
    fn points(&self, side: usize) -> usize {
        self.slides.iter().map(|slide| Algorithm { side, stride: slide.stride }.points()).product()
    }

    /// The side of the output tile, unless the direct sum is as good.
    fn best_tile(&self, chooser: &Chooser) -> Option<usize> {
        let machine = chooser.cost.machine;
        // Machines that share their weights must all choose alike.
        let lanes = machine.panel_columns.map_or(machine.lanes, |columns| columns / 2);
        let machine = Machine { lanes, ..machine };
        let cost = CostModel::new(machine, Vec::new());
        let [direct, small, large] = [None, Some(2), Some(4)].map(|tile| self.cycles(tile, chooser, &cost));
        let channels = self.direct.depth.iter().map(|var| cost.size(var.extent())).fold(0.0, f64::max);
        // The direct sum skips the taps that meet only padding, as most of a widely dilated filter's do.
        let is_short =
            |slide: &Slide| !slide.phase.extent().is(1) && cost.size(slide.at.extent()) < MOST_UNROLLED as f64;
        let is_mostly_padding = self.slides.iter().any(is_short);
        let is_large = channels >= LONG_LOOP as f64 && direct > FEWEST_WINOGRAD_CYCLES && !is_mostly_padding;
        let [small, large] =
            [small, large].map(|cycles| if is_large { cycles / WINOGRAD_SHARE } else { f64::INFINITY });
        // Large tiles magnify the rounding of their factors, of which bfloat16 has too much. With a stride, even small
        // ones gain too little for that.
        let is_coarse = self.reduced_product(Some(4), chooser).is_some_and(|(dot, _)| dot.operands[0] == DType::Bf16);
        let is_strided = self.slides.iter().any(|slide| slide.stride > 1);
        let small = if is_coarse && is_strided { f64::INFINITY } else { small };
        let large_tile = (!is_coarse).then_some((Some(4), large));
        let label = |tile: &Option<usize>| {
            tile.map_or("direct".into(), |side| {
                format!("winograd {}", vec![side.to_string(); self.slides.len()].join("x"))
            })
        };
        chooser.cheapest("algorithm", [(None, direct), (Some(2), small)].into_iter().chain(large_tile), label)?
    }

    /// With output tiles of this side, or directly.
    fn cycles(&self, tile: Option<usize>, chooser: &Chooser, cost: &CostModel) -> f64 {
        let size = |var: Var| cost.size(var.extent());
        let planes = cost.domain(&self.batch) * self.depth.map_or(1.0, |depth| size(depth.at));
        let along = |slide: &Slide| match tile {
            Some(side) => (size(slide.at) / side as f64).ceil() * size(slide.phase),
            None => size(slide.axis),
        };
        let rows = planes * self.slides.iter().map(along).product::<f64>();
        let points = self.points(tile.unwrap_or(1)) as f64;
        let steps = self.steps(tile, cost) / if tile.is_some() { 1.0 } else { points };
        let filter_vectors = cost.vectors(size(self.filter));

        // A register tile is seldom shorter than a few rows, and takes about one iteration to start and finish.
        // With few filters, the direct sum has its lanes along the rows.
        let untiled =
            if tile.is_none() { cycles::UNTILED_FACTOR * size(self.filter) / cost.lanes() } else { f64::INFINITY };
        let (operations, element_bytes) = self.step(tile, chooser);
        let arithmetic = cost.arithmetic(
            rows.max(FEWEST_PACKED_ROWS) * points * (steps * operations + UNROLL as f64) * filter_vectors.min(untiled),
        );
        let weight_bytes = points * steps * filter_vectors * cost.lanes() * element_bytes;
        let product = cost.overlapped(arithmetic, cost.fetch(weight_bytes, Supply::Memory));
        let transformed = tile.map_or(0.0, |_| rows * points * (cost.vectors(size(self.channel)) + filter_vectors));
        size(self.group) * (product + transformed * cycles::WINOGRAD_TRANSFORM)
    }

    /// The condition that a call had better take the direct sum, where sizes can decide that: its tiles would be mostly
    /// empty, or too few to hide the time in which their weights arrive.
    fn is_too_small(&self, tiles: &Tiles, chooser: &Chooser) -> Option<Dim> {
        let cost = &chooser.cost;
        let all = |vars: &[&[Var]]| steps_of(&self.axes(self.depth.map(|depth| depth.at), vars));
        let rows = all(&[&tiles.numbers, &self.phases()]);
        let pixels = all(&[&Vec::from_iter(self.slides.iter().map(|slide| slide.axis))]);
        let steps = self.points(tiles.side) as f64 * self.steps(Some(tiles.side), cost);
        let (operations, element_bytes) = self.step(Some(tiles.side), chooser);
        let bytes = steps * element_bytes * cost.size(self.filters.extent());
        let rows_per_fetch = cost.fetch(cost.lanes() * element_bytes, Supply::Memory) / cost.arithmetic(operations);
        let transformed = rows.larger(rows_per_fetch as i64) * steps as i64;
        let is_small = transformed.at_least(pixels * self.steps(None, cost) as i64);
        let is_streamed = bytes > FAR_MORE * cost.machine.l2_bytes as f64;
        (is_small.constant().is_none() && chooser.follows("direct sum for small calls", is_streamed))
            .then_some(is_small)
    }

    fn tiles(&self, side: usize) -> Tiles {
        let algorithm = |slide: &Slide| Algorithm { side, stride: slide.stride };
        let each = |name: &str, extent: &dyn Fn(&Slide) -> Dim| {
            self.slides.iter().map(|it| Var::index(name, extent(it))).collect()
        };
        Tiles {
            side,
            algorithms: self.slides.iter().map(algorithm).collect(),
            numbers: each("t", &|slide| slide.at.extent().div_ceil(side)),
            positions: each("i", &|_| side.into()),
            points: each("a", &|slide| algorithm(slide).points().into()),
            plane: self.depth.map(|depth| Var::index("u", depth.span())),
        }
    }

    /// The element of the transformed input.
    fn transformed_input(&self, tiles: &Tiles, dtype: DType, output: &mut Output) -> Expr {
        let input = |offsets: &[usize]| {
            let along = |(slide, &offset): (usize, &usize)| tiles.at(slide, 0) * self.slides[slide].stride + offset;
            let position = Vec::from_iter(offsets.iter().enumerate().map(along));
            let is_inside = position.iter().zip(&self.slides).map(|(at, slide)| at.below(slide.span()));
            Expr::guard(Dim::all(is_inside), self.pixel(tiles.plane, &position), 0.0)
        };
        let axes =
            self.axes(tiles.plane, &[&tiles.numbers, &self.phases(), &tiles.points, &[self.group, self.channel]]);
        let element =
            output.stored(&axes, along_each(Algorithm::transform_input, tiles, &tiles.points, &input).cast(dtype));
        let plane = tiles.plane.zip(self.depth.map(|depth| Dim::from(depth.at) + depth.tap));
        element.substitute(plane.as_slice())
    }

    /// The element of the transformed filter. It is transposed once, so that each sum reads its weights in order.
    fn transformed_weight(&self, tiles: &Tiles, dtype: DType, output: &mut Output) -> Expr {
        let others = [self.depth.map(|depth| depth.tap).as_slice(), &[self.group, self.channel, self.filter]].concat();
        let mut axes = Vec::from_iter(self.slides.iter().map(|slide| slide.tap).chain(others));
        let mut weight = self.weight;
        for (position, (slide, &point)) in self.slides.iter().zip(&tiles.points).enumerate() {
            let matrix = tiles.algorithms[position].filter_matrix(self.data.dtype());
            let terms = matrix.element(&[point, slide.tap]) * output.folded(&axes, weight);
            weight = terms.reduced(Binary::Add, vec![slide.tap]);
            axes[position] = point;
        }
        output.folded(&axes, weight.cast(dtype))
    }

    fn transform(&self, tensor: Tensor, side: usize, chooser: &Chooser, output: &mut Output) -> Replacement {
        let Self { filters, group, filter, .. } = *self;
        let tiles = &self.tiles(side);
        let dtype = self.data.dtype();
        let factor_dtype = if dtype.is_float() { dtype } else { DType::I16 };
        let input = self.transformed_input(tiles, factor_dtype, output);
        let weight = self.transformed_weight(tiles, factor_dtype, output);
        let fallback = dtype.is_float().then(|| self.fallback(tiles, weight, &chooser.cost.machine, output));

        let plane = self.depth.map(|depth| depth.at);
        let products = Contraction::new(self.transformed_depth(), [input, weight].map(|factor| factor.cast(dtype)));
        let axes = self.axes(plane, &[&tiles.numbers, &self.phases(), &tiles.points, &[group, filter]]);
        let products = output.stored(&axes, products.into());

        let sum =
            along_each(Algorithm::transform_output, tiles, &tiles.positions, &|point| tiles.at_point(products, point));
        let sum = match fallback {
            Some(fallback) => fallback.is_needed.rarely(fallback.sum, Some(sum)),
            None => integers::unscaled(sum, side),
        };
        let sum = self.is_too_small(tiles, chooser).map_or(sum, |is_small| {
            let pixel = Vec::from_iter(self.slides.iter().map(|slide| slide.axis));
            let direct = output.stored(&self.axes(plane, &[&pixel, &[group, filter]]), self.direct.clone().into());
            Expr::guard(is_small, direct, sum)
        });
        let mut result = self.body.replace(self.direct.clone().into(), sum);
        let mut digits = Vec::new();
        let mut place = Var::digits_of(filters.into(), &[group, filter]);
        for (position, slide) in self.slides.iter().enumerate() {
            let own = [tiles.numbers[position], tiles.positions[position], slide.phase];
            let dilation = slide.phase.extent();
            // Positions that overhang repeat the edge, and nothing reads them.
            let at = tiles.at(position, own[1]) * dilation + slide.phase;
            result = result.substitute(&[(slide.axis, at.smaller(slide.axis.extent() - 1))]);
            let step = Dim::from(slide.axis) / dilation;
            place.extend(own.into_iter().zip([step / side, step % side, Dim::from(slide.axis) % dilation]));
            digits.extend(&own[..if dilation.is(1) { 2 } else { 3 }]);
        }
        let axes = self.axes(plane, &[&digits, &[group, filter]]);
        let index = axes.iter().map(|&var| Dim::from(var).substitute(&place)).collect();
        let replacement = Replacement { tensor: output.store(&axes, result), index };
        output.finish(tensor, replacement)
    }
}
