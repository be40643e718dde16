//! The sliding window that convolutions, pools and Col2Im share.

use crate::node::OnnxNode;
use aotc_ir::{Dim, Expr, Tensor, graph::Result};

/// How a window moves along one spatial axis.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: Dim,
    pub stride: i64,
    pub dilation: i64,
    pub before: Dim,
    pub after: Dim,
}

/// The attribute `name` with `count` entries of at least `least`, which is also their default.
pub fn per_axis(n: &OnnxNode, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = n.ints(name)?.filter(|values| !values.is_empty()).map_or_else(|| vec![least; count], <[i64]>::to_vec);
    let is_valid = values.len() == count && values.iter().all(|value| (least..1 << 24).contains(value));
    if is_valid {
        Ok(values)
    } else {
        Err(format!("{name} is {values:?}, but must have {count} entries of at least {least}"))
    }
}

impl Window {
    /// Reads `strides`, `dilations` and `pads`.
    pub fn explicit(n: &OnnxNode, kernel: &[Dim]) -> Result<Vec<Window>> {
        let rank = kernel.len();
        let strides = per_axis(n, "strides", rank, 1)?;
        let dilations = per_axis(n, "dilations", rank, 1)?;
        let pads = per_axis(n, "pads", 2 * rank, 0)?;
        let window = |axis: usize| Window {
            kernel: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            before: pads[axis].into(),
            after: pads[rank + axis].into(),
        };
        Ok((0..rank).map(window).collect())
    }

    pub fn auto_pad(n: &OnnxNode) -> Result<&'static str> {
        Ok(n.choice("auto_pad", &["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""])?.trim_start_matches("NOTSET"))
    }

    /// Also reads `auto_pad`, for an input with these spatial `sizes`.
    pub fn over(n: &OnnxNode, kernel: &[Dim], sizes: &[Dim]) -> Result<Vec<Window>> {
        let mode = Self::auto_pad(n)?;
        let padded = |(window, &size): (Window, &Dim)| match mode {
            "" => window,
            "VALID" => window.padded(0.into(), true),
            _ => window.padded(
                ((size.div_ceil(window.stride) - 1) * window.stride + window.span() - size).larger(0),
                mode == "SAME_UPPER",
            ),
        };
        Ok(Self::explicit(n, kernel)?.into_iter().zip(sizes).map(padded).collect())
    }

    /// With `total` padding split evenly, and an odd element after or before.
    pub fn padded(self, total: Dim, extra_after: bool) -> Window {
        let before = if extra_after { total / 2 } else { total - total / 2 };
        Window { before, after: total - before, ..self }
    }

    pub fn span(self) -> Dim {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How many windows fit in an axis of `size`, which must hold one.
    pub fn count(self, n: &mut OnnxNode, size: Dim) -> Result<Dim> {
        let room = size + self.before + self.after - self.span();
        let input = n.describe(0);
        n.require(room.at_least(0), || format!("{input} is too small: {size} must be at least {}", size - room))?;
        Ok(room / self.stride + 1)
    }

    /// Where tap `tap` of window `at` lies in the padded input.
    pub fn position(self, at: Dim, tap: Dim) -> Dim {
        at * self.stride + tap * self.dilation
    }
}

/// `x`, whose last axes are the spatial ones, with the windows' padding.
pub fn pad(n: &mut OnnxNode, x: Tensor, windows: &[Window], fill: Expr) -> Tensor {
    let mut pads = vec![(Dim::from(0), Dim::from(0)); x.rank() - windows.len()];
    pads.extend(windows.iter().map(|window| (window.before, window.after)));
    n.pad(x, &pads, fill)
}

/// [`Window::position`] on every axis.
pub fn positions(windows: &[Window], at: &[Dim], taps: &[Dim]) -> Vec<Dim> {
    windows.iter().zip(at).zip(taps).map(|((window, &at), &tap)| window.position(at, tap)).collect()
}

/// The inverse of a window: sums `term(window index, tap)` over the windows that cover `at`, of
/// `counts` per axis, and over `inner`, whose index is its third argument.
///
/// Only every `stride`-th tap can land on a position, so only those are visited. Where windows do
/// not overlap that is one, and the sum is a view.
pub fn sum_covering(
    windows: &[Window],
    counts: &[Dim],
    at: &[Dim],
    inner: &[Dim],
    term: impl FnOnce(&[Dim], &[Dim], &[Dim], Dim) -> Expr,
) -> Expr {
    let skips = |window: &Window| window.dilation == 1 && window.stride > 1;
    let extents =
        windows.iter().map(|window| if skips(window) { window.kernel.div_ceil(window.stride) } else { window.kernel });
    Expr::sum(&extents.chain(inner.iter().copied()).collect::<Vec<_>>(), |r| {
        let mut sources = Vec::new();
        let mut taps = Vec::new();
        let mut covers = Dim::from(1);
        for (axis, window) in windows.iter().enumerate() {
            let padded = at[axis] + window.before;
            let tap = if skips(window) { padded % window.stride + r[axis] * window.stride } else { r[axis] };
            let distance = padded - tap * window.dilation;
            let source = if skips(window) { padded / window.stride - r[axis] } else { distance / window.stride };
            let lands = if skips(window) { tap.below(window.kernel) } else { (distance % window.stride).equals(0) };
            covers = covers.and(lands).and(source.within(counts[axis]));
            sources.push(source);
            taps.push(tap.smaller(window.kernel - 1));
        }
        term(&sources, &taps, &r[windows.len()..], covers)
    })
}
