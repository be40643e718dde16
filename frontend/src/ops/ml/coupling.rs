//! Pairs of classes, and each class's probability from those of the pairs.

use super::tables;
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor,
    graph::{GraphBuilder, Result, RoutineBuilder},
    scalar::Bits,
};

const MOST_SWEEPS: i64 = 100;
/// libsvm stops at this residual, divided by the number of classes. That is early enough to show in the result.
const TOLERANCE: f64 = 0.005;

/// The pairs in libsvm's order: (0, 1), (0, 2), … (1, 2), …
pub struct Pairs {
    classes: usize,
    /// For two classes in either order, the position of their pair.
    positions: Tensor,
}

fn all_pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

impl Pairs {
    pub fn new(graph: &mut GraphBuilder, classes: usize) -> Result<Self> {
        if classes < 2 {
            return Err("it must have at least two classes".into());
        }
        let mut positions = tables::filled(classes, classes, 0)?;
        for (position, (first, second)) in all_pairs(classes).enumerate() {
            positions[first * classes + second] = position as Bits;
            positions[second * classes + first] = position as Bits;
        }
        Ok(Self { classes, positions: graph.constant_of(DType::I32, &[classes as i64; 2], positions) })
    }

    pub fn count(&self) -> usize {
        self.classes * (self.classes - 1) / 2
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        all_pairs(self.classes)
    }

    /// What a row of `values` holds for the pair of two classes. If they are the same, it is any pair's.
    pub fn at(&self, values: Tensor, row: Dim, class: Dim, rival: Dim) -> Expr {
        tables::follow(self.positions.at(&[class, rival]), self.count(), |pair| values.at(&[row, pair]))
    }
}

/// The second method of Wu, Lin and Weng (2004): the `p` that sums to 1 and minimizes `pᵀQp`.
/// `first_wins` holds a probability for each row and pair.
pub fn probabilities(graph: &mut GraphBuilder, first_wins: Tensor, pairs: &Pairs) -> Tensor {
    let rows = first_wins.dim(0);
    let classes = Dim::from(pairs.classes);
    let beats = graph.map(&[rows, classes, classes], |at| {
        let first_wins = pairs.at(first_wins, at[0], at[1], at[2]);
        let wins = Expr::condition(at[1].below(at[2])).select(first_wins, -first_wins + 1.0);
        Expr::condition(at[1].equals(at[2]).not()).select(wins, 0.0)
    });
    let losses =
        graph.map(&[rows, classes], |at| Expr::sum(&[classes], |rival| beats.at(&[at[0], rival[0], at[1]]).pow(2.0)));
    let q = graph.map(&beats.shape(), |at| {
        let crossed = -beats.at(at) * beats.at(&[at[0], at[2], at[1]]);
        Expr::condition(at[1].equals(at[2])).select(losses.at(&at[..2]), crossed)
    });
    let uniform = graph.map(&[rows, classes], |_| Expr::float(DType::F32, 1.0 / pairs.classes as f64));
    let descent = Descent {
        classes,
        q,
        p: graph.buffer(uniform),
        qp: graph.zeros(DType::F32, &[classes]),
        pqp: graph.zeros(DType::F32, &[]),
        step: graph.zeros(DType::F32, &[]),
        sweeps: graph.zeros(DType::I64, &[rows]),
    };
    graph.routine(|code| code.for_each(&[rows], |code, row| descent.solve(code, row[0])));
    descent.p
}

/// Coordinate descent. At the minimum, every element of `Qp` equals `pᵀQp`.
struct Descent {
    classes: Dim,
    q: Tensor,
    p: Tensor,
    qp: Tensor,
    pqp: Tensor,
    step: Tensor,
    sweeps: Tensor,
}

impl Descent {
    fn solve(&self, code: &mut RoutineBuilder, row: Dim) {
        let tolerance = TOLERANCE / self.classes.estimate() as f64;
        let residual = Expr::reduce(Binary::Max, &[self.classes], |class| (self.qp.at(class) - self.pqp.at(&[])).abs());
        let sweeps = self.sweeps.at(&[row]);
        self.multiply(code, row);
        code.repeat_while(residual.at_least(tolerance) & sweeps.less(MOST_SWEEPS), |code| {
            code.for_each(&[self.classes], |code, class| self.improve(code, row, class[0]));
            self.multiply(code, row);
            code.store(self.sweeps, &[row], sweeps + 1);
        });
    }

    /// Computes `Qp` afresh.
    fn multiply(&self, code: &mut RoutineBuilder, row: Dim) {
        code.for_each(&[self.classes], |code, class| {
            let product = Expr::sum(&[self.classes], |k| self.q.at(&[row, class[0], k[0]]) * self.p.at(&[row, k[0]]));
            code.store(self.qp, class, product);
        });
        self.update_objective(code, row);
    }

    fn update_objective(&self, code: &mut RoutineBuilder, row: Dim) {
        code.store(self.pqp, &[], Expr::sum(&[self.classes], |k| self.p.at(&[row, k[0]]) * self.qp.at(k)));
    }

    /// Moves one class's probability, and scales all of them to sum to 1 again.
    fn improve(&self, code: &mut RoutineBuilder, row: Dim, class: Dim) {
        code.store(self.step, &[], (self.pqp.at(&[]) - self.qp.at(&[class])) / self.q.at(&[row, class, class]));
        let step = self.step.at(&[]);
        code.store(self.p, &[row, class], self.p.at(&[row, class]) + step);
        code.for_each(&[self.classes], |code, other| {
            let moved = self.qp.at(other) + step * self.q.at(&[row, class, other[0]]);
            code.store(self.qp, other, moved / (step + 1.0));
            code.store(self.p, &[row, other[0]], self.p.at(&[row, other[0]]) / (step + 1.0));
        });
        self.update_objective(code, row);
    }
}
