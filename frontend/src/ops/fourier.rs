//! The discrete Fourier transform, as the passes of a fast one.
//!
//! Each pass takes a factor of 2 to 5 out of the length, by decimation in frequency. Whatever length
//! is left is a product with a constant matrix, and so is a short real signal, for which that is faster.

use crate::node::Node;
use aotc_ir::{DType, Dim, Expr, Tensor};
use std::{f64::consts::TAU, ops};

/// The longest real signal that gets no passes.
const MOST_DIRECT: i64 = 64;
/// The longest transform whose matrix is written out.
const MOST_TABULATED: i64 = 1024;

/// A transform of tensors whose last two axes are the signal and the parts of a number.
#[derive(Clone, Copy)]
pub struct Transform {
    pub length: Dim,
    /// How many outputs are wanted, and of each the real part alone (1) or both (2).
    pub bins: Dim,
    pub parts: Dim,
    pub is_inverse: bool,
}

#[derive(Clone, Copy)]
struct Complex(Expr, Expr);

impl ops::Add for Complex {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl ops::Sub for Complex {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

impl ops::Mul for Complex {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

impl Complex {
    fn scaled(self, factor: f64) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }
}

/// The one of `choices` at `position`.
fn chosen(choices: &[Expr], position: Dim) -> Expr {
    let later = choices.iter().enumerate().skip(1);
    later.fold(choices[0], |earlier, (at, &choice)| Expr::condition(position.at_least(at)).select(choice, earlier))
}

impl Transform {
    pub fn apply(&self, n: &mut Node, x: Tensor) -> Tensor {
        let lead = &x.shape()[..x.rank() - 2];
        let is_real = x.dim(x.rank() - 1).is(1);
        let radices =
            self.length.constant().filter(|&length| !is_real || length > MOST_DIRECT).map_or(Vec::new(), radices);
        if radices.is_empty() {
            return self.direct(n, x);
        }
        // Indexed by the part, the low digits of the bin, the position in what is left, and the signal.
        let mut state = n.map(&[&[2.into(), 1.into(), self.length], lead].concat(), |at| {
            let part = |part: Dim| x.at(&[&at[3..], &[at[2], part]].concat());
            Expr::guard(at[0].below(x.dim(x.rank() - 1)), part(at[0].smaller(x.dim(x.rank() - 1) - 1)), 0)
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
        let rest = if left.is(1) { rest } else { Self { length: left, bins: left, ..*self }.direct(n, rest) };
        n.map(&[lead, &[self.bins, self.parts]].concat(), |at| {
            let (signal, own) = at.split_at(lead.len());
            rest.at(&[signal, &[own[0] % done, own[0] / done, own[1]]].concat())
        })
    }

    /// Finds one more digit of the bins.
    fn pass(&self, n: &mut Node, state: Tensor, radix: i64) -> Tensor {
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
    fn rotations(&self, n: &mut Node, dtype: DType) -> Tensor {
        n.map(&[self.length, 2.into(), 2.into()], |at| {
            let turn = if self.is_inverse { at[0] } else { -at[0] };
            // The cosine of these quarters of a turn, reduced as integers so that its zeros are exact.
            let quarters = (turn * 4 + (at[2] - at[1]) * self.length) % (self.length * 4);
            let from_zero = (quarters - self.length * 2).larger(self.length * 2 - quarters) - self.length;
            (Expr::index(from_zero).cast(DType::F64) / self.length * (TAU / 4.0)).sin().cast(dtype)
        })
    }

    fn direct(&self, n: &mut Node, x: Tensor) -> Tensor {
        let lead = x.rank() - 2;
        let rotations = self.rotations(n, x.dtype());
        let entry = |at: &[Dim]| rotations.at(&[at[0] * at[2] % self.length, at[3], at[1]]);
        let is_small = self.length.constant().is_some_and(|length| length <= MOST_TABULATED);
        let terms = [self.length, x.dim(lead + 1)];
        let outputs = [self.bins, self.parts];
        // One axis for all outputs gives the product long rows.
        let matrix = is_small.then(|| {
            n.map(&[terms[0], terms[1], self.bins * self.parts], |at| {
                entry(&[&at[..2], &at[2].unflatten(&outputs)].concat())
            })
        });
        let y = n.map(&[&x.shape()[..lead], &[self.bins * self.parts]].concat(), |at| {
            Expr::sum(&terms, |r| {
                let factor = matrix.map_or_else(
                    || entry(&[r, &at[lead].unflatten(&outputs)].concat()),
                    |matrix| matrix.at(&[r[0], r[1], at[lead]]),
                );
                x.at(&[&at[..lead], r].concat()) * factor
            })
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
