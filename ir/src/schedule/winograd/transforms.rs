//! The matrices of F(2, 3) and F(4, 3), as formulas.
//!
//! With a stride of 2, the outer taps meet only the even inputs, which is F(2, 2) or F(4, 2). The middle tap meets only
//! the odd ones, each of which is then a point of its own.

use super::{Tiles, integers};
use crate::{DType, Definition, Expr, Tensor, Var, scalar};

/// F(4, 3) interpolates at 0, at these with either sign, and at infinity. These round about three times better than ±1, ±2.
const POINTS: [f64; 2] = [0.625, 1.5];

/// F(4, 2) interpolates at 0, ±1, this and infinity.
const ODD_POINT: f64 = 0.5;

/// The algorithm along one axis, for a filter of three taps.
#[derive(Clone, Copy)]
pub struct Algorithm {
    /// The outputs of a tile: 2 or 4.
    pub side: usize,
    pub stride: usize,
}

/// Applies a transform along each axis of a tile that has `element` at each point, and gives the result at `at`.
pub fn along_each(
    transform: fn(Algorithm, &[Expr]) -> Vec<Expr>,
    tiles: &Tiles,
    at: &[Var],
    element: &dyn Fn(&[usize]) -> Expr,
) -> Expr {
    let Some((&last, others)) = at.split_last() else { return element(&[]) };
    let algorithm = tiles.algorithms[others.len()];
    let line = |point: usize| along_each(transform, tiles, others, &|outer| element(&[outer, &[point]].concat()));
    Expr::choice(last, &transform(algorithm, &Vec::from_iter((0..algorithm.points()).map(line))))
}

impl Algorithm {
    /// Also the inputs of a tile.
    pub fn points(self) -> usize {
        (self.side - 1) * self.stride + 3
    }

    /// Bᵀ d.
    pub fn transform_input(self, d: &[Expr]) -> Vec<Expr> {
        if self.stride == 1 {
            return input_for_three_taps(d);
        }
        let even = Vec::from_iter(d.iter().copied().step_by(2));
        input_for_two_taps(&even).into_iter().chain(d[1..].iter().copied().step_by(2)).collect()
    }

    /// Aᵀ m.
    pub fn transform_output(self, m: &[Expr]) -> Vec<Expr> {
        if self.stride == 1 {
            return output_for_three_taps(m);
        }
        let (even, odd) = m.split_at(self.side + 1);
        output_for_two_taps(even).into_iter().zip(odd).map(|(even, &odd)| even + odd).collect()
    }

    /// The finite points, each with the product of its distances to the others.
    fn points_and_distances(self, dtype: DType) -> Vec<(f64, f64)> {
        let [p, q] = points(dtype);
        let points: &[f64] = match (self.stride, self.side) {
            (1, 2) => &[0.0, 1.0, -1.0],
            (1, _) => &[0.0, p, -p, q, -q],
            (_, 2) => &[0.0, 1.0],
            _ => &[0.0, 1.0, -1.0, ODD_POINT],
        };
        let distances = |x: f64| points.iter().filter(|&&other| other != x).map(|other| x - other).product();
        points.iter().map(|&x| (x, distances(x))).collect()
    }

    /// G, of `f32` or `i32`. Row `i` evaluates the filter at point `i` and divides by that point's distances.
    pub fn filter_matrix(self, dtype: DType) -> Tensor {
        let scale = if dtype.is_float() { 1.0 } else { integers::filter_scale(self.side) };
        let last = if dtype.is_float() || self.side == 2 { scale } else { scale / integers::LAST_ROW_SHORTFALL };
        let powers = |x: f64| if self.stride == 1 { [1.0, x, x * x] } else { [1.0, 0.0, x] };
        let row = |(x, distances): (f64, f64)| powers(x).map(|power| scale * power / distances);
        let mut rows = Vec::from_iter(self.points_and_distances(dtype).into_iter().map(row));
        rows.push([0.0, 0.0, last]);
        rows.resize(self.points(), [0.0, 1.0, 0.0]);
        let bytes = |value: f64| (scalar::from_f64(dtype, value) as u32).to_le_bytes();
        let data = rows.into_iter().flatten().flat_map(bytes).collect();
        Tensor::new(dtype, &[self.points().into(), 3.into()], Definition::Data(data), [].into())
    }

    /// The three taps of which `u` is the transform by G, in floats.
    pub fn recover_filter(self, u: &[Expr]) -> Vec<Expr> {
        let finite = self.points_and_distances(DType::F32);
        let [(_, at_zero), (point, at_point), ..] = finite[..] else { unreachable!("there are two points or more") };
        // A tap of 0 must not come back as the others' rounding, or it would let a huge value in.
        let difference = u[1] - u[2];
        let is_rounding = difference.abs().at_most(u[1].abs() * f64::from(4.0 * f32::EPSILON));
        let middle = (!is_rounding).select(difference * (at_point / (2.0 * point)), 0.0);
        vec![u[0] * at_zero, if self.stride == 1 { middle } else { u[u.len() - 1] }, u[finite.len()]]
    }
}

fn points(dtype: DType) -> [f64; 2] {
    if dtype.is_float() { POINTS } else { integers::POINTS }
}

/// `term × factor`. A shift is quicker than a product of integers.
fn times(term: Expr, factor: f64) -> Expr {
    let is_shift = !term.dtype().is_float() && (factor as u32).is_power_of_two();
    if is_shift { term << i64::from((factor as u32).ilog2()) } else { term * factor }
}

/// `total + term × factor`.
fn plus(total: Expr, term: Expr, factor: f64) -> Expr {
    match factor {
        _ if term.dtype().is_float() => term.mul_add(factor, total),
        ..0.0 => total - times(term, -factor),
        _ => total + times(term, factor),
    }
}

/// Row `i` of Bᵀ holds the coefficients of the polynomial whose roots are the other points.
fn input_for_three_taps(d: &[Expr]) -> Vec<Expr> {
    if d.len() == 4 {
        return vec![d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]];
    }
    let [p, q] = points(d[0].dtype());
    let end = |d: &[Expr]| plus(plus(d[4], d[2], -(p * p + q * q)), d[0], p * p * q * q);
    let pair = |point: f64, other: f64| {
        let even = plus(d[4], d[2], -other * other);
        let odd = plus(d[3], d[1], -other * other);
        [plus(even, odd, point), plus(even, odd, -point)]
    };
    [&[end(d)][..], &pair(p, q), &pair(q, p), &[end(&d[1..])]].concat()
}

fn input_for_two_taps(d: &[Expr]) -> Vec<Expr> {
    if d.len() == 3 {
        return vec![d[1] - d[0], d[1], d[2] - d[1]];
    }
    let differences = [d[2] - d[0], d[3] - d[1], d[4] - d[2]];
    let without_odd_point = |terms: &[Expr]| plus(terms[1], terms[0], -ODD_POINT);
    let high = without_odd_point(&d[2..]);
    let low = without_odd_point(&d[1..]);
    vec![without_odd_point(&differences), high + low, high - low, differences[1], without_odd_point(&differences[1..])]
}

/// Row `k` of Aᵀ holds each point to the power `k`.
fn output_for_three_taps(m: &[Expr]) -> Vec<Expr> {
    let sum = m[1] + m[2];
    let difference = m[1] - m[2];
    if m.len() == 4 {
        return vec![m[0] + sum, difference + m[3]];
    }
    let [p, q] = points(sum.dtype());
    let outer_sum = m[3] + m[4];
    let outer_difference = m[3] - m[4];
    let last = if sum.dtype().is_float() { m[5] } else { times(m[5], integers::LAST_ROW_SHORTFALL) };
    vec![
        m[0] + sum + outer_sum,
        plus(times(outer_difference, q), difference, p),
        plus(times(outer_sum, q * q), sum, p * p),
        plus(plus(last, outer_difference, q * q * q), difference, p * p * p),
    ]
}

fn output_for_two_taps(m: &[Expr]) -> Vec<Expr> {
    if m.len() == 3 {
        return vec![m[0] + m[1], m[1] + m[2]];
    }
    let sum = m[1] + m[2];
    let difference = m[1] - m[2];
    vec![
        m[0] + sum + m[3],
        plus(difference, m[3], ODD_POINT),
        plus(sum, m[3], ODD_POINT.powi(2)),
        plus(difference + m[4], m[3], ODD_POINT.powi(3)),
    ]
}
