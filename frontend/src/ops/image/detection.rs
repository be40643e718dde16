//! The operators of object detectors that pool regions.

use super::resize::if_weighted;
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        helpers::window::per_axis,
        indexing::{gather::index_input, shape::extents},
    },
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Operand, Tensor,
    graph::{INTERNAL, Result},
};

pub const OPERATORS: &[Operator] = &[
    op("MaxRoiPool", max_roi_pool),
    op("RoiAlign", roi_align)
        .limited("`mode=max` takes the largest of the four weighted corners, as ONNX Runtime does."),
];

/// The most samples that a bin of RoiAlign takes along one axis.
const MOST_SAMPLES: i64 = 1 << 16;

/// Where RoiAlign samples along one axis. The tables are indexed by region, bin and sample.
struct Samples {
    /// The samples per bin of each region, unless all have `most`.
    counts: Option<Tensor>,
    most: Dim,
    size: Dim,
    /// The element before the sample, and the weights of it and the next.
    positions: Tensor,
    weights: [Tensor; 2],
}

impl Samples {
    /// `span` gives a region's start and length, in elements of an axis of `size`.
    fn new(
        n: &mut OnnxNode,
        regions: Dim,
        bins: i64,
        size: Dim,
        ratio: i64,
        span: impl Fn(Dim) -> (Expr, Expr),
    ) -> Result<Self> {
        let counts =
            (ratio <= 0).then(|| n.map(&[regions], |at| (span(at[0]).1 / bins).ceil().cast(DType::I64).max(0)));
        let most = n.size(
            counts.map_or(Expr::index(ratio), |counts| Expr::reduce(Binary::Max, &[regions], |at| counts.at(at))),
        );
        n.require(most.below(MOST_SAMPLES + 1), || {
            format!("a bin must not take more than {MOST_SAMPLES} samples along an axis")
        })?;
        let shape = [regions, bins.into(), most];
        let places = n.map(&shape, |at| {
            let (start, length) = span(at[0]);
            let bin = length / bins;
            let count = counts.map_or(Expr::index(most), |counts| counts.at(&at[..1]));
            start + bin * at[1] + (at[2].like(bin) + 0.5) * bin / count.cast(bin.dtype())
        });
        let inside = |place: Expr| place.clamp(0.0, size - 1);
        let positions = n.apply(places, |place| inside(place).cast(DType::I64).clamp(0, size - 1));
        let weights = [false, true].map(|is_next| {
            n.apply(places, |place| {
                let fraction = inside(place) - inside(place).floor();
                (place.less(-1.0) | place.greater(size))
                    .select(0.0.like(place), if is_next { fraction } else { -fraction + 1.0 })
            })
        });
        Ok(Self {
            counts,
            most,
            size,
            positions: n.buffer(positions),
            weights: weights.map(|weights| n.buffer(weights)),
        })
    }

    fn with_count(&self, region: Dim, body: impl FnOnce(Dim) -> Expr) -> Expr {
        match self.counts {
            Some(counts) => counts.at(&[region]).lookup(self.most + 1, INTERNAL, body),
            None => body(self.most),
        }
    }

    /// `body` of the two neighbours of a sample, each a position and a weight.
    fn with_neighbours(&self, at: [Dim; 3], fault: &str, body: impl FnOnce([(Dim, Expr); 2]) -> Expr) -> Expr {
        let [near, next] = self.weights.map(|weights| weights.at(&at));
        self.positions
            .at(&at)
            .lookup(self.size, fault, |low| body([(low, near), ((low + 1).smaller(self.size - 1), next)]))
    }
}

/// No lookup depends on the channel, so that is the axis to vectorize.
fn roi_align(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let [batch, channels, height, width] = extents(n, 0)?;
    let rois = n.input_like(1, x)?;
    let images = index_input(n, 2)?;
    let [regions] = extents(n, 2)?;
    n.require_shape(1, &[regions, 4.into()])?;
    let transforms =
        if n.opset() < 16 { ["output_half_pixel", "half_pixel"] } else { ["half_pixel", "output_half_pixel"] };
    let is_shifted = n.choice("coordinate_transformation_mode", &transforms)? == "half_pixel";
    let op = if n.choice("mode", &["avg", "max"])? == "avg" { Binary::Add } else { Binary::Max };
    let scale = n.float("spatial_scale", 1.0)?;
    let ratio = n.int("sampling_ratio", 0)?;
    let bins = [n.int("output_height", 1)?, n.int("output_width", 1)?];
    if !bins.iter().all(|bins| (1..1 << 24).contains(bins)) {
        return Err("output_height and output_width must be positive".into());
    }
    let span = |region: Dim, column: i64| {
        let [start, end] =
            [column, column + 2].map(|at| rois.at(&[region, at.into()]) * scale - if is_shifted { 0.5 } else { 0.0 });
        (start, if is_shifted { end - start } else { (end - start).max(1.0) })
    };
    let rows = Samples::new(n, regions, bins[0], height, ratio, |region| span(region, 1))?;
    let columns = Samples::new(n, regions, bins[1], width, ratio, |region| span(region, 0))?;
    let no_image = n.message("a batch index is out of range");
    let empty = n.message("the image is empty");
    let sample = |image: Dim, at: &[Dim], r: &[Dim]| {
        rows.with_neighbours([at[0], at[2], r[0]], &empty, |rows| {
            columns.with_neighbours([at[0], at[3], r[1]], &empty, |columns| {
                let corner = |i: usize, j: usize| {
                    let weight = rows[i].1 * columns[j].1;
                    if_weighted(x.at(&[image, at[1], rows[i].0, columns[j].0]), weight) * weight
                };
                corner(0, 0).binary(op, corner(0, 1)).binary(op, corner(1, 0)).binary(op, corner(1, 1))
            })
        })
    };
    let pooled = |image: Dim, at: &[Dim], counts: [Dim; 2]| {
        let all = Expr::reduce(op, &counts, |r| sample(image, at, r));
        let count = counts[0] * counts[1];
        if op == Binary::Add {
            all * (1.0.like(all) / count.larger(1))
        } else {
            Expr::condition(count.at_least(1)).select(all, 0.0)
        }
    };
    let y = n.map(&[regions, channels, bins[0].into(), bins[1].into()], |at| {
        images.at(&at[..1]).lookup(batch, &no_image, |image| {
            rows.with_count(at[0], |down| columns.with_count(at[0], |across| pooled(image, at, [down, across])))
        })
    });
    Ok(y.into())
}

fn max_roi_pool(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let [batch, channels, height, width] = extents(n, 0)?;
    let rois = n.input_like(1, x)?;
    let [regions, _] = extents(n, 1)?;
    let scale = n.float("spatial_scale", 1.0)?;
    n.require_shape(1, &[regions, 5.into()])?;
    n.ints("pooled_shape")?.ok_or("the attribute \"pooled_shape\" is missing")?;
    let bins = per_axis(n, "pooled_shape", 2, 1)?;
    // The start and length of each bin of each region along one axis. Corners round away from zero.
    let mut spans = |column: i64, bins: i64, size: Dim| {
        let edges = |at: &[Dim]| {
            let [first, last] = [column, column + 2].map(|column| {
                let corner = rois.at(&[at[0], column.into()]) * scale;
                corner.less(0.0).select((corner - 0.5).ceil(), (corner + 0.5).floor())
            });
            let bin = (last - first + 1.0).max(1.0) / bins;
            [(bin * at[1]).floor(), (bin * (at[1] + 1)).ceil()]
                .map(|edge| (first + edge).cast(DType::I64).clamp(0, size))
        };
        (
            n.map(&[regions, bins.into()], |at| edges(at)[0]),
            n.map(&[regions, bins.into()], |at| (edges(at)[1] - edges(at)[0]).max(0)),
        )
    };
    let rows = spans(2, bins[0], height);
    let columns = spans(1, bins[1], width);
    let with_span = |(starts, lengths): (Tensor, Tensor), at: [Dim; 2], size: Dim, body: &dyn Fn(Dim, Dim) -> Expr| {
        starts.at(&at).lookup(size + 1, INTERNAL, |start| {
            lengths.at(&at).lookup(size + 1, INTERNAL, |length| body(start, length))
        })
    };
    let no_image = n.message("a batch index is out of range");
    let y = n.map(&[regions, channels, bins[0].into(), bins[1].into()], |at| {
        rois.at(&[at[0], 0.into()]).lookup(batch, &no_image, |image| {
            with_span(rows, [at[0], at[2]], height, &|top, down| {
                with_span(columns, [at[0], at[3]], width, &|left, across| {
                    let largest =
                        Expr::reduce(Binary::Max, &[down, across], |r| x.at(&[image, at[1], top + r[0], left + r[1]]));
                    Expr::condition((down * across).at_least(1)).select(largest, 0.0)
                })
            })
        })
    });
    Ok(y.into())
}
