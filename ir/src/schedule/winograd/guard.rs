//! Gives the direct sum to each tile in which Winograd's algorithm would spread a hole.
//!
//! The transforms mix all pixels of a tile, so a NaN, or the rounding of a no-data value, would reach outputs whose
//! filters do not. Every 3×3 window holds one whole block of 2×2 pixels, and likewise along one axis. So if no block of
//! a tile is far smaller than its largest, then no window is, and every output is as good as on ordinary data.
//!
//! ```text
//! peak[y, x]       = max(c: |the block at (y, x)| * gain[c])
//! spread[th, tw]   = the largest peak of the tile over its least
//! any              = max(th, tw: spread[th, tw]) > 32
//! k[r, s, c, m]    = rarely(any, the filter, from its transform)
//! d[th, tw, i, j]  = rarely(any, rarely(spread[th, tw] > 32, contract(r, s, c: x * k)))
//! ```
//!
//! Magnitudes are compared as their bits, which orders NaN last and makes a ratio a difference.

use super::{
    Convolution, Slide, Tiles,
    transforms::{Algorithm, along_each},
};
use crate::{
    Binary, Contraction, DType, Definition, Dim, Expr, Machine, Node, Panels, Tensor, Var,
    analysis::panels::usual_panel_columns, passes::rewriter::Output,
};

/// A ratio of 32, as a difference of bits. Up to there, an output's error stays a few times under 1e-4 of its neighbours.
const WIDEST_SPREAD: i64 = 5 << 23;
/// Beyond 32 times this, the transforms might overflow.
const LARGEST_PEAK: f32 = 1e28;
/// Even a channel that the filters ignore must be too small to overflow.
const LEAST_GAIN: f32 = 1e-6;

/// In the indices of the [`Tiles`].
pub struct Fallback {
    pub is_needed: Expr,
    /// The direct sum, where it is needed.
    pub sum: Expr,
}

fn magnitude(value: Expr) -> Expr {
    value.bitcast(DType::I32) & i64::from(i32::MAX)
}

impl Convolution {
    /// `transformed` is the weight at each point of a tile.
    pub(super) fn fallback(
        &self,
        tiles: &Tiles,
        transformed: Expr,
        machine: &Machine,
        output: &mut Output,
    ) -> Fallback {
        let tile_axes = self.axes(self.depth.map(|depth| depth.at), &[&tiles.numbers, &self.phases(), &[self.group]]);
        let spread = self.spread(tiles, output);
        let spread = output.stored(&tile_axes, spread);
        let any = output.stored(&[], spread.reduced(Binary::Max, tile_axes.clone()).greater(WIDEST_SPREAD));
        let is_needed = spread.greater(WIDEST_SPREAD);

        let taps = Vec::from_iter(self.slides.iter().map(|slide| slide.tap));
        let depth = [self.depth.map(|depth| depth.tap).as_slice(), &taps, &[self.channel]].concat();
        let columns = usual_panel_columns(machine);
        let panel = Var::index("p", self.filter.extent().div_ceil(columns));
        let lane = Var::index("l", columns);
        let filter = (Dim::from(panel) * columns + lane).smaller(self.filter.extent() - 1);
        let weight = along_each(Algorithm::recover_filter, tiles, &taps, &|point| tiles.at_point(transformed, point));
        let weight = any.rarely(weight.substitute(&[(self.filter, filter)]), None);
        let weight = output.stored(&[&[self.group, panel], &depth[..], &[lane]].concat(), weight);
        let filter = Dim::from(self.filter);
        let weight = weight.substitute(&[(panel, filter / columns), (lane, filter % columns)]);

        let in_tile = |(position, slide): (usize, &Slide)| {
            (slide.at, tiles.at(position, tiles.positions[position]).smaller(slide.at.extent() - 1))
        };
        // A weight of 0 would turn an infinity into NaN.
        let data = Expr::guard(self.is_new_tap, self.data, 0);
        let factors = [data.substitute(&Vec::from_iter(self.slides.iter().enumerate().map(in_tile))), weight];
        let sum = Contraction { depth, factors, panels: Some(Panels { columns, dot: None, has_nibbles: false }) };
        let sum = if weight.uses(self.filter) { sum.into() } else { sum.as_sum() };
        let axes = [&tile_axes[..], &tiles.positions, &[self.filter]].concat();
        Fallback { is_needed, sum: output.stored(&axes, any.rarely(is_needed.rarely(sum, None), None)) }
    }

    /// The ratio of a tile's largest block to its least, in the worst of its planes.
    fn spread(&self, tiles: &Tiles, output: &mut Output) -> Expr {
        let per_tile = Vec::from_iter(self.slides.iter().map(|slide| tiles.side * slide.stride / 2));
        let block = |(tile, &count): (&Var, &usize)| Var::index("b", tile.extent() * count + 1);
        let blocks = Vec::from_iter(tiles.numbers.iter().zip(&per_tile).map(block));
        let corners = (0..1 << blocks.len()).map(|corner: usize| {
            let along = |slide: usize| {
                self.nearest_pixel(self.slides[slide], Dim::from(blocks[slide]) * 2 + (corner >> slide & 1))
            };
            magnitude(self.pixel(tiles.plane, &Vec::from_iter((0..blocks.len()).map(along))))
        });
        let largest = corners.reduce(Expr::max).expect("a block has pixels");
        let peak = magnitude(largest.bitcast(DType::F32) * self.gain()).reduced(Binary::Max, vec![self.channel]);
        let peak = output.stored(&self.axes(tiles.plane, &[&blocks, &self.phases(), &[self.group]]), peak);

        let steps = Vec::from_iter(per_tile.iter().map(|count| Var::index("r", count + 1)));
        let in_tile = |slide: usize| (blocks[slide], Dim::from(tiles.numbers[slide]) * per_tile[slide] + steps[slide]);
        let plane = tiles.plane.zip(self.depth.map(|depth| Dim::from(depth.at) + depth.tap));
        let peak = peak.substitute(&Vec::from_iter((0..blocks.len()).map(in_tile).chain(plane)));
        let [most, least] = [Binary::Max, Binary::Min].map(|op| peak.reduced(op, steps.clone()));
        let spread = most - least.min(i64::from(LARGEST_PEAK.to_bits()));
        spread.reduced(Binary::Max, Vec::from_iter(self.depth.map(|depth| depth.tap)))
    }

    /// `position` along `slide`, moved out of a padding of zeros, which is no hole.
    fn nearest_pixel(&self, slide: Slide, position: Dim) -> Dim {
        let mut position = position.smaller(slide.span() - 1);
        let Node::Guard(holds, _, fill) = self.data.node() else { return position };
        for slack in holds.slacks().filter(|_| fill.as_constant() == Some(0)).unwrap_or_default() {
            let first = slack.substitute(&[(slide.at, 0.into()), (slide.tap, 0.into())]);
            let is_own = first.vars().iter().all(|var| !var.is_index() || var == slide.phase || var == self.channel);
            match slack.stride(slide.tap).and_then(Dim::constant).filter(|_| is_own) {
                Some(step @ 1..) => position = position.larger((-first).div_ceil(step)),
                Some(step @ ..=-1) => position = position.smaller(first / -step),
                _ => {}
            }
        }
        position
    }

    /// How strongly the filters weigh each channel, up to 1. A channel in large units is then no reason to overlook a
    /// hole in another.
    fn gain(&self) -> Expr {
        let taps = self.depth.iter().chain(&self.slides).map(|slide| slide.tap).collect();
        let energy = (self.weight * self.weight).reduced(Binary::Add, taps).reduced(Binary::Max, vec![self.filter]);
        let axes = [self.group, self.channel];
        let norms = Tensor::over(&axes, energy.sqrt(), Definition::Map, [].into());
        let bytes = norms.is_constant().then(|| norms.evaluated().ok()).flatten();
        let Some(bytes) = bytes else { return Expr::float(DType::F32, 1.0) };
        let values = || bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        let strongest = values().fold(0.0, f32::max);
        let gains = values().flat_map(|norm| (norm / strongest).max(LEAST_GAIN).to_le_bytes());
        Tensor::new(DType::F32, &norms.shape(), Definition::Data(gains.collect()), [].into()).element(&axes)
    }
}
