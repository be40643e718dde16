//! The discrete Fourier transform, as the passes of a fast one.
//!
//! Each pass takes a factor of 2 to 5 out of the length, by decimation in frequency. A short length that
//! is left is a product with a constant matrix, and so is a short real signal, for which that is faster.
//! A long one becomes a convolution, as does a length from the run that is no power of two.

use super::{complex::Complex, stockham};
use crate::node::OnnxNode;
use aotc_ir::{DType, Dim, Expr, Tensor, graph::replaced};
use std::{f64::consts::TAU, ops};

/// The longest real signal that gets no passes.
const MOST_DIRECT: i64 = 64;
/// The longest transform whose matrix is written out. That then takes at most 256 KiB, so it is a constant.
const MOST_TABULATED: i64 = 128;

/// A transform of tensors whose last two axes are the signal and the parts of a number.
#[derive(Clone, Copy)]
pub struct Transform {
    pub length: Dim,
    /// How many outputs are wanted, and of each the real part alone (1) or both (2).
    pub bins: Dim,
    pub parts: Dim,
    pub is_inverse: bool,
}

/// The one of `choices` at `position`.
fn chosen(choices: &[Expr], position: Dim) -> Expr {
    let later = choices.iter().enumerate().skip(1);
    later.fold(choices[0], |earlier, (at, &choice)| Expr::condition(position.at_least(at)).select(choice, earlier))
}

/// An element of `x`, whose last axis lacks the imaginary part if that is 0.
fn part_at(x: Tensor, at: &[Dim]) -> Expr {
    let last = x.rank() - 1;
    Expr::guard(at[last].below(x.dim(last)), x.at(&replaced(at, last, at[last].smaller(x.dim(last) - 1))), 0)
}

impl Transform {
    pub fn apply(&self, n: &mut OnnxNode, x: Tensor) -> Tensor {
        let lead = &x.shape()[..x.rank() - 2];
        let is_real = x.dim(x.rank() - 1).is(1);
        let Some(length) = self.length.constant() else { return self.of_any_length(n, x) };
        let radices = if is_real && length <= MOST_DIRECT { Vec::new() } else { radices(length) };
        if radices.is_empty() {
            return self.without_passes(n, x, length);
        }
        // Indexed by the part, the low digits of the bin, the position in what is left, and the signal.
        let mut state = n.map(&[&[2.into(), 1.into(), self.length], lead].concat(), |at| {
            part_at(x, &[&at[3..], &[at[2], at[0]]].concat())
        });
        for radix in radices {
            state = self.pass(n, state, radix);
        }
        let done = state.dim(1);
        let left = state.dim(2);
        let rest = n.map(&[lead, &[done, left, 2.into()]].concat(), |at| {
            let (signal, own) = at.split_at(lead.len());
            state.at(&[&[own[2], own[0], own[1]], signal].concat())
        });
        let rest = if left.is(1) { rest } else { Self { length: left, bins: left, ..*self }.apply(n, rest) };
        n.map(&[lead, &[self.bins, self.parts]].concat(), |at| {
            let (signal, own) = at.split_at(lead.len());
            rest.at(&[signal, &[own[0] % done, own[0] / done, own[1]]].concat())
        })
    }

    fn without_passes(&self, n: &mut OnnxNode, x: Tensor, length: i64) -> Tensor {
        if length <= MOST_TABULATED {
            return self.direct(n, x);
        }
        let least = 2 * length as u64 - 1;
        let sizes = [1, 3, 5].map(|odd| least.div_ceil(odd).next_power_of_two() * odd);
        let size = Dim::from(sizes.into_iter().fold(u64::MAX, u64::min) as i64);
        self.by_convolution(n, x, size, |n, x, is_inverse| {
            Self { length: size, bins: size, parts: 2.into(), is_inverse }.apply(n, x)
        })
    }

    fn of_any_length(&self, n: &mut OnnxNode, x: Tensor) -> Tensor {
        let lead = &x.shape()[..x.rank() - 2];
        let length = Expr::index(self.length);
        let is_power_of_two = n.scalar((length & (length - 1)).equals(0));
        let [then, otherwise] = [true, false].map(|is_power_of_two| {
            n.open_branch();
            let y = if is_power_of_two {
                let whole = n.map(&[lead, &[self.length, 2.into()]].concat(), |at| part_at(x, at));
                stockham::transform(n, whole, self.is_inverse, [self.bins, self.parts])
            } else {
                let size = stockham::next_power_of_two(n, self.length * 2 - 1);
                self.by_convolution(n, x, size, |n, x, is_inverse| {
                    stockham::transform(n, x, is_inverse, [size, 2.into()])
                })
            };
            n.close_branch(&[y])
        });
        n.branch(is_power_of_two, then, otherwise).expect("both sides give one tensor of the same kind")[0]
    }

    /// Bluestein's method. Since 2jk = j² + k² − (k − j)², the transform is a convolution with a chirp, which
    /// `fast` transforms can do at any `size` of at least twice the length less one.
    fn by_convolution(
        &self,
        n: &mut OnnxNode,
        x: Tensor,
        size: Dim,
        fast: impl Fn(&mut OnnxNode, Tensor, bool) -> Tensor,
    ) -> Tensor {
        let lead = x.rank() - 2;
        let length = self.length;
        let number = |x: Tensor, at: &[Dim]| Complex::from_parts(|part| part_at(x, &[at, &[part]].concat()));
        let chirp = n.map(&[length, 2.into()], |at| {
            let position = Expr::index(at[0]).cast(DType::U64);
            let half_turns = (position * position % (length * 2)).cast(DType::F64) / length;
            let angle = half_turns * if self.is_inverse { TAU / 2.0 } else { -TAU / 2.0 };
            (angle + Expr::index(-at[1] + 1).cast(DType::F64) * (TAU / 4.0)).sin().cast(x.dtype())
        });
        let filter = n.map(&[size, 2.into()], |at| {
            let distance = at[0].smaller(size - at[0]);
            Expr::guard(distance.below(length), number(chirp, &[distance]).conjugate().part(at[1]), 0)
        });
        let padded = n.map(&[&x.shape()[..lead], &[size, 2.into()]].concat(), |at| {
            let product = number(x, &at[..=lead]) * number(chirp, &[at[lead]]);
            Expr::guard(at[lead].below(length), product.part(at[lead + 1]), 0)
        });
        let response = fast(n, filter, false);
        let spectrum = fast(n, padded, false);
        let filtered = n.map(&spectrum.shape(), |at| {
            (number(spectrum, &at[..=lead]) * number(response, &[at[lead]])).part(at[lead + 1])
        });
        let convolved = fast(n, filtered, true);
        n.map(&[&x.shape()[..lead], &[self.bins, self.parts]].concat(), |at| {
            (number(convolved, &at[..=lead]) * number(chirp, &[at[lead]])).part(at[lead + 1]) / size
        })
    }

    /// Finds one more digit of the bins.
    fn pass(&self, n: &mut OnnxNode, state: Tensor, radix: i64) -> Tensor {
        let lead = &state.shape()[3..];
        let done = state.dim(1);
        let length = state.dim(2);
        let left = length / radix;
        let rotations = Self { length, ..*self }.rotations(n, state.dtype());
        let twiddles = n.map(&[radix.into(), 2.into(), left], |at| rotations.at(&[at[0] * at[2], at[1], 0.into()]));
        let next = n.map(&[&[2.into(), radix.into(), done, left], lead].concat(), |at| {
            let load =
                |part: i64, point: i64| state.at(&[&[part.into(), at[2], left * point + at[3]], &at[4..]].concat());
            let points: Vec<Complex> = (0..radix).map(|point| Complex(load(0, point), load(1, point))).collect();
            let turned = |(digit, sum): (usize, Complex)| {
                let twiddle = |part: i64| twiddles.at(&[digit.into(), part.into(), at[3]]);
                if digit == 0 || left.is(1) { sum } else { sum * Complex(twiddle(0), twiddle(1)) }
            };
            let (real, imaginary): (Vec<Expr>, Vec<Expr>) =
                self.butterfly(&points).into_iter().enumerate().map(turned).map(|each| (each.0, each.1)).unzip();
            chosen(&[chosen(&real, at[1]), chosen(&imaginary, at[1])], at[0])
        });
        n.reshape(next, &[&[2.into(), done * radix, left], lead].concat())
    }

    /// The transform of two to five points.
    fn butterfly(&self, points: &[Complex]) -> Vec<Complex> {
        // The bins that mirror each other: `even ∓ i × odd`.
        let mirrored = |even: Complex, odd: Complex| {
            let up = Complex(even.0 - odd.1, even.1 + odd.0);
            let down = Complex(even.0 + odd.1, even.1 - odd.0);
            if self.is_inverse { (up, down) } else { (down, up) }
        };
        match *points {
            [a, b] => vec![a + b, a - b],
            [a, b, c, d] => {
                let (first, third) = mirrored(a - c, b - d);
                vec![(a + c) + (b + d), first, (a + c) - (b + d), third]
            }
            _ => {
                let count = points.len();
                let pairs = || (1..=count / 2).map(|at| (at, points[at], points[count - at]));
                let mut bins = vec![pairs().fold(points[0], |sum, (_, a, b)| sum + (a + b)); count];
                for bin in 1..=count / 2 {
                    let angle = |at: usize| TAU * (bin * at) as f64 / count as f64;
                    let even = pairs().fold(points[0], |sum, (at, a, b)| sum + (a + b).scaled(angle(at).cos()));
                    let odd = pairs().map(|(at, a, b)| (a - b).scaled(angle(at).sin())).reduce(ops::Add::add);
                    (bins[bin], bins[count - bin]) = mirrored(even, odd.expect("there are three points or more"));
                }
                bins
            }
        }
    }

    /// Indexed by `k`, `to` and `from`: what part `from` of a number adds to part `to` of its product
    /// with the `k`-th power of the root of unity.
    fn rotations(&self, n: &mut OnnxNode, dtype: DType) -> Tensor {
        n.map(&[self.length, 2.into(), 2.into()], |at| {
            let turn = if self.is_inverse { at[0] } else { -at[0] };
            // The cosine of these quarters of a turn, reduced as integers so that its zeros are exact.
            let quarters = (turn * 4 + (at[2] - at[1]) * self.length) % (self.length * 4);
            let from_zero = (quarters - self.length * 2).larger(self.length * 2 - quarters) - self.length;
            (Expr::index(from_zero).cast(DType::F64) / self.length * (TAU / 4.0)).sin().cast(dtype)
        })
    }

    fn direct(&self, n: &mut OnnxNode, x: Tensor) -> Tensor {
        let lead = x.rank() - 2;
        let rotations = self.rotations(n, x.dtype());
        let entry = |at: &[Dim]| rotations.at(&[at[0] * at[2] % self.length, at[3], at[1]]);
        let terms = [self.length, x.dim(lead + 1)];
        let outputs = [self.bins, self.parts];
        // One axis for all outputs gives the product long rows.
        let matrix = n.map(&[terms[0], terms[1], self.bins * self.parts], |at| {
            entry(&[&at[..2], &at[2].unflatten(&outputs)].concat())
        });
        let y = n.map(&[&x.shape()[..lead], &[self.bins * self.parts]].concat(), |at| {
            Expr::sum(&terms, |r| x.at(&[&at[..lead], r].concat()) * matrix.at(&[r[0], r[1], at[lead]]))
        });
        n.reshape(y, &[&x.shape()[..lead], &outputs].concat())
    }
}

/// The radix of each pass: a single 2 first, then 4s, 3s and 5s.
fn radices(mut length: i64) -> Vec<i64> {
    let mut radices = vec![2; length.trailing_zeros() as usize % 2];
    length >>= radices.len();
    for radix in [4, 3, 5] {
        while length % radix == 0 {
            radices.push(radix);
            length /= radix;
        }
    }
    radices
}
