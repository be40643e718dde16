//! The Fourier transform of a power of two that only the run knows, as a routine with a task for each signal.
//!
//! The signal is taken as a nearly square matrix. Its columns are transformed, it is turned and transposed, and
//! its columns are transformed again. So every pass works on long rows, which all have one factor each.

use super::complex::Complex;
use crate::node::OnnxNode;
use aotc_ir::{
    Binary, Dim, Expr, Tensor,
    graph::{RoutineBuilder, Store, Variable},
};
use std::f64::consts::TAU;

/// No size has more bits.
const BITS: i64 = 42;
/// Unused elements after each plane, so that the four do not share their sets in the cache.
const SKEW: i64 = 80;

fn power_of_two(exponent: Dim) -> Expr {
    Expr::index(1) << exponent
}

/// The smallest power of two that is at least `least`.
pub fn next_power_of_two(n: &mut OnnxNode, least: Dim) -> Dim {
    let candidate = |bit: &[Dim]| power_of_two(bit[0]).at_least(least).select(power_of_two(bit[0]), i64::MAX);
    n.size(Expr::reduce(Binary::Min, &[BITS.into()], candidate))
}

/// Transforms `x`, whose last two axes are the signal and both parts of a number, and keeps so many `bins` and `parts`.
pub fn transform(n: &mut OnnxNode, x: Tensor, is_inverse: bool, [bins, parts]: [Dim; 2]) -> Tensor {
    let lead = &x.shape()[..x.rank() - 2];
    let length = x.dim(lead.len());
    let root = |bit: &[Dim]| power_of_two(bit[0] * 2).at_most(length).select(power_of_two(bit[0]), 1);
    let rows = n.size(Expr::reduce(Binary::Max, &[(BITS / 2).into()], root));
    let columns = n.size(Expr::index(length) / rows);
    let [cosines, sines] = [Expr::cos, Expr::sin].map(|function| {
        n.map(&[length], |at| {
            // Dividing by a power of two is exact, and so is centring the turn on 0.
            let turn = Expr::index(at[0]).cast(x.dtype()) / length;
            function((turn - turn.round()) * if is_inverse { TAU } else { -TAU })
        })
    });
    let y = n.blank(x.dtype(), &[lead, &[bins, parts]].concat());
    n.routine_for_each(lead, |r, signal| {
        let planes = r.local(x.dtype(), &[2.into(), 2.into(), length + SKEW]);
        let work = Work { planes, side: r.variable(Expr::index(0)), cosines, sines };
        r.map(length, |at| {
            work.writes(0.into(), at, Complex::from_parts(|part| x.at(&[signal, &[at, part]].concat())))
        });
        work.transform_columns(r, rows);
        work.step(r, |r, from, to| {
            r.for_each(&[columns], |r, column| {
                r.map(rows, |row| {
                    let turned = work.at(from, row * columns + column[0]) * work.root(row * column[0]);
                    work.writes(to, column[0] * rows + row, turned)
                })
            })
        });
        work.transform_columns(r, columns);
        work.step(r, |r, from, _| {
            r.for_each(&[bins], |r, bin| {
                for part in (0..parts.estimate()).map(Dim::from) {
                    r.store(y, &[signal, bin, &[part]].concat(), work.at(from, bin[0]).part(part));
                }
            })
        });
    });
    y
}

/// One task's signal, which each step moves from one side to the other.
struct Work {
    /// Indexed by the side, the part of a number, and the position.
    planes: Tensor,
    side: Variable,
    cosines: Tensor,
    sines: Tensor,
}

impl Work {
    /// A power of the root of unity.
    fn root(&self, exponent: Dim) -> Complex {
        Complex(self.cosines.at(&[exponent]), self.sines.at(&[exponent]))
    }

    fn at(&self, side: Dim, position: Dim) -> Complex {
        Complex::from_parts(|part| self.planes.at(&[side, part, position]))
    }

    fn writes(&self, side: Dim, position: Dim, value: Complex) -> Vec<Store> {
        [0, 1].map(Dim::from).map(|part| Store::new(self.planes, &[side, part, position], value.part(part))).into()
    }

    /// `body` gets the side to read and the side to write.
    fn step(&self, r: &mut RoutineBuilder, body: impl FnOnce(&mut RoutineBuilder, Dim, Dim)) {
        let from = r.index(self.side.get(), 2.into());
        body(r, from, -from + 1);
        r.set(self.side, self.side.get() ^ 1);
    }

    /// Takes the signal as `rows` rows. Each pass doubles the number of bins, by decimation in time.
    fn transform_columns(&self, r: &mut RoutineBuilder, rows: Dim) {
        let length = self.cosines.dim(0);
        let bins = r.variable(Expr::index(1));
        let half = r.variable(Expr::index(length / 2));
        r.repeat_while(bins.get().less(rows), |r| {
            let sizes = [bins, half].map(|size| r.index(size.get(), length));
            self.step(r, |r, from, to| self.pass(r, [from, to], sizes));
            r.add(bins, bins.get());
            r.set(half, half.get() >> 1);
        });
    }

    /// Each of the `bins` so far has `2 × half` elements.
    fn pass(&self, r: &mut RoutineBuilder, [from, to]: [Dim; 2], [bins, half]: [Dim; 2]) {
        let middle = self.cosines.dim(0) / 2;
        r.for_each(&[bins], |r, bin| {
            let start = bin[0] * half;
            r.map(half, |at| {
                let even = self.at(from, start * 2 + at);
                let odd = self.at(from, start * 2 + half + at) * self.root(start);
                [self.writes(to, start + at, even + odd), self.writes(to, middle + start + at, even - odd)].concat()
            });
        });
    }
}
