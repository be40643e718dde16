//! Sees a contraction as a convolution of three taps along one axis or two.
//!
//! A dilated filter is a plain one on each *phase* of its axis. A longer one is a sum of *pieces* of three taps, which
//! count as more channels. The last piece overlaps the one before it, so that it reads nothing outside the window.
//!
//! ```text
//! y[t] = sum(r < 7, c: x[t + 2*r, c] * k[r, c])
//!   →  y[2*u + p] = sum(r < 3, g < 3, c: x[2*(u + r + min(3*g, 4)) + p, c] * k'[r, g, c])
//! ```

use crate::{Contraction, DType, Dim, Expr, Node, Tensor, Var, analysis::axes};

pub const TAPS: i64 = 3;

/// An output index and the tap that slides along it.
#[derive(Clone, Copy)]
pub struct Slide {
    pub at: Var,
    pub tap: Var,
    /// The map's own axis is `at × dilation + phase`.
    pub axis: Var,
    pub phase: Var,
    pub stride: usize,
}

pub struct Convolution {
    /// The whole formula, in which the axis `filters` is split into `group` and `filter`.
    pub body: Expr,
    pub filters: Var,
    pub group: Var,
    pub filter: Var,
    /// As the formula has it.
    pub direct: Contraction,
    /// These depend on the slides, and on `channel`.
    pub data: Expr,
    pub weight: Expr,
    /// The condition that a tap is not one that an earlier piece has had.
    pub is_new_tap: Dim,
    pub slides: Vec<Slide>,
    /// A third one, as in a 3×3×3 convolution, stays a direct sum.
    pub depth: Option<Slide>,
    pub channel: Var,
    pub batch: Vec<Var>,
}

/// The contraction in `body`, if it multiplies plain data by a constant.
fn with_weights(body: Expr) -> Option<Contraction> {
    let contraction = body.contraction()?;
    let [data, weight] = contraction.factors;
    let is_widened = data.dtype() == DType::I32 || weight.without_cast().dtype().is_narrow_float();
    let stored = if is_widened { weight.without_cast() } else { weight };
    let is_constant = matches!(stored.node(), Node::Load(source, _) if source.is_constant());
    let loaded = if data.dtype() == DType::I32 { data.without_cast() } else { data };
    let is_plain = loaded.only_moves_data() && loaded.loads().len() == 1;
    (matches!(data.dtype(), DType::F32 | DType::I32) && is_plain && is_constant).then_some(contraction)
}

/// The stride `s` and the dilation `d`, if `data` depends on the two only through `s × at + d × tap`. A stride of 2 gains
/// only with three plain taps.
fn stride_and_dilation(data: Expr, at: Var, tap: Var) -> Option<(usize, i64)> {
    let mut indices = data.loads().into_iter().flat_map(|(_, index)| index).filter(|index| index.uses(at));
    let dilation = indices.next()?.stride(tap).map_or(Some(1), Dim::constant).filter(|&dilation| dilation > 0)?;
    let taps = tap.extent().constant().filter(|&taps| taps >= TAPS)?;
    let sum = |stride: i64| Dim::from(Var::index("u", (at.extent() - 1) * stride + dilation * (taps - 1) + 1));
    if !data.substitute(&[(at, sum(1) - Dim::from(tap) * dilation)]).uses(tap) {
        return Some((1, dilation));
    }
    let is_plain = (taps, dilation) == (TAPS, 1);
    (is_plain && !data.substitute(&[(tap, sum(2) - Dim::from(at) * 2)]).uses(at)).then_some((2, 1))
}

impl Convolution {
    pub fn find(tensor: Tensor, body: Expr) -> Option<Self> {
        let [_, weight] = with_weights(body)?.factors;
        let (filters, mut batch): (Vec<Var>, Vec<Var>) = tensor.axes().into_iter().partition(|&var| weight.uses(var));
        let [filters] = filters[..] else { return None };
        let (digits, body) = axes::split(body, filters);
        let (group, filter) = match digits[..] {
            [filter] => (Var::index("g", 1), filter),
            [group, filter] => (group, filter),
            _ => return None,
        };
        let direct = with_weights(body)?;
        let [data, weight] = direct.factors;
        let mut slides = Vec::new();
        let mut channels = Vec::new();
        for &tap in &direct.depth {
            let sliding = |(position, &at): (usize, &Var)| Some((position, stride_and_dilation(data, at, tap)?));
            match batch.iter().enumerate().find_map(sliding) {
                Some((position, (stride, dilation))) => {
                    let axis = batch.remove(position);
                    slides.push(Slide { at: axis, tap, axis, phase: Var::index("p", dilation), stride });
                }
                None => channels.push(tap),
            }
        }
        let depth = (slides.len() == 3).then(|| slides.remove(0));
        let [channel] = channels[..] else { return None };
        let is_static = filters.extent().constant().is_some() && channel.extent().constant().is_some();
        let has_slides =
            (1..=2).contains(&slides.len()) && depth.is_none_or(|depth| depth.is_plain() && depth.stride == 1);
        let is_new_tap = 1.into();
        let found =
            Self { body, filters, group, filter, direct, data, weight, is_new_tap, slides, depth, channel, batch };
        (has_slides && is_static && !data.uses(filter)).then(|| found.in_pieces())
    }

    /// The same, with three plain taps in each slide.
    fn in_pieces(mut self) -> Self {
        if self.slides.iter().all(|slide| slide.is_plain()) {
            return self;
        }
        let counts = self.slides.iter().map(|slide| slide.tap.extent().div_ceil(TAPS));
        let counts = Vec::from_iter(counts.chain([self.channel.extent()]));
        let channel = Var::index("c", Dim::product(&counts));
        let digits = Dim::from(channel).unflatten(&counts);
        let mut place = vec![(self.channel, digits[self.slides.len()])];
        let mut exists = Dim::from(1);
        for (slide, &piece) in self.slides.iter_mut().zip(&digits) {
            let [length, taps, dilation] = [slide.axis, slide.tap, slide.phase].map(Var::extent);
            let at = Var::index("u", length.div_ceil(dilation));
            let tap = Var::index("r", TAPS);
            let position = dilation * at + slide.phase;
            let own_tap = (piece * TAPS).smaller(taps - TAPS) + tap;
            place.extend([(slide.axis, position), (slide.tap, own_tap)]);
            self.is_new_tap = self.is_new_tap.and(own_tap.at_least(piece * TAPS));
            // The phases are all as long as the first.
            let last = (length - 1) * slide.stride + dilation * (taps - 1);
            exists = exists.and(last.at_least(position * slide.stride + dilation * own_tap));
            *slide = Slide { at, tap, ..*slide };
        }
        let data = Expr::guard(exists, self.data.substitute(&place), 0);
        let weight = Expr::condition(self.is_new_tap).select(self.weight.substitute(&place), 0);
        Self { data, weight, channel, ..self }
    }

    /// Whether it has three taps along each of two axes, with no stride or dilation.
    pub fn is_plain(&self) -> bool {
        self.slides.len() == 2 && self.slides.iter().all(|slide| slide.at == slide.axis && slide.stride == 1)
    }

    /// The batch axes, then `depth` if there is a third axis, then `rest`.
    pub fn axes(&self, depth: Option<Var>, rest: &[&[Var]]) -> Vec<Var> {
        [&self.batch[..], depth.as_slice(), &rest.concat()].concat()
    }

    pub fn phases(&self) -> Vec<Var> {
        self.slides.iter().map(|slide| slide.phase).filter(|phase| !phase.extent().is(1)).collect()
    }

    /// The data at a position of the padded input.
    pub fn pixel(&self, plane: Option<Var>, position: &[Dim]) -> Expr {
        let positions =
            self.slides.iter().copied().zip(position.iter().copied()).chain(self.depth.zip(plane.map(Dim::from)));
        self.data.substitute(&Vec::from_iter(positions.flat_map(|(slide, at)| [(slide.at, 0.into()), (slide.tap, at)])))
    }
}

impl Slide {
    /// The length of the padded input.
    pub fn span(self) -> Dim {
        (self.at.extent() - 1) * self.stride + TAPS
    }

    fn is_plain(self) -> bool {
        self.tap.extent().is(TAPS) && self.phase.extent().is(1)
    }
}
