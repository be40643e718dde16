//! Running sums and products along one axis. The error of a `float32` sum does not grow with its length.

use crate::{
    node::{OnnxNode, Outputs, axis_of},
    operator::{Operator, op},
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Tensor, Unary,
    graph::{Result, RoutineBuilder, Store, replaced},
    scalar,
};

const CONSTANT_AXIS: &str = "`axis` must be a constant.";

pub const OPERATORS: &[Operator] = &[
    op("CumProd", |n| cumulative(n, Binary::Mul)).limited(CONSTANT_AXIS),
    op("CumSum", |n| cumulative(n, Binary::Add)).limited(CONSTANT_AXIS),
    op("LogCumSumExp", log_cumulative_sum_exp),
];

/// Up to this length, each prefix is reduced by itself. That is a map, so it folds and vectorizes.
const SHORT: i64 = 16;
/// With at least this many elements behind the axis, they advance side by side in vectors.
const FEWEST_COLUMNS: i64 = 4;
/// How many of those one task takes.
const COLUMNS_PER_TASK: i64 = 512;
/// The steps along the axis that one iteration takes.
const STEPS_TOGETHER: i64 = 4;

/// The next state, from the current one and a term.
type Advance = Box<dyn Fn(&[Expr], Expr) -> Vec<Expr>>;

/// How terms are combined. The first value of the state is the result so far.
struct Accumulator {
    initial: Vec<Expr>,
    next: Advance,
}

impl Accumulator {
    fn plain(op: Binary, dtype: DType) -> Self {
        let initial = vec![Expr::constant(dtype, scalar::identity(op, dtype))];
        Self { initial, next: Box::new(move |state, term| vec![state[0].binary(op, term.cast(dtype))]) }
    }

    /// Kahan's sum, which takes what was added in excess off the next term.
    fn compensated(dtype: DType) -> Self {
        let next = |state: &[Expr], term: Expr| {
            let corrected = term - state[1];
            let sum = state[0] + corrected;
            let excess = (sum - state[0]) - corrected;
            vec![sum, excess.abs().less(f64::INFINITY).select(excess, 0)]
        };
        Self { initial: vec![Expr::int(dtype, 0); 2], next: Box::new(next) }
    }
}

struct Scan {
    x: Tensor,
    axis: usize,
    is_reversed: bool,
    /// Whether a result leaves out its own term.
    is_exclusive: bool,
}

impl Scan {
    fn position(&self, step: Dim) -> Dim {
        if self.is_reversed { self.x.dim(self.axis) - 1 - step } else { step }
    }

    fn columns(&self) -> Dim {
        Dim::product(&self.x.shape()[self.axis + 1..])
    }

    fn result(&self, before: &[Expr], after: &[Expr]) -> Expr {
        if self.is_exclusive { before[0] } else { after[0] }.cast(self.x.dtype())
    }

    fn by_prefixes(&self, n: &mut OnnxNode, op: Binary) -> Tensor {
        let Self { x, axis, .. } = *self;
        let identity = Expr::constant(x.dtype(), scalar::identity(op, x.dtype()));
        n.map(&x.shape(), |at| {
            Expr::reduce(op, &[x.dim(axis)], |step| {
                let counts = self.position(at[axis]).at_least(step[0] + i64::from(self.is_exclusive));
                Expr::condition(counts).select(x.at(&replaced(at, axis, self.position(step[0]))), identity)
            })
        })
    }

    /// Runs `body` on the positions along the axis, in order and several at a time.
    fn in_groups(&self, r: &mut RoutineBuilder, body: impl Fn(&mut RoutineBuilder, &[Dim])) {
        let length = self.x.dim(self.axis);
        let groups = length / STEPS_TOGETHER;
        r.for_each(&[groups], |r, group| {
            body(r, &Vec::from_iter((0..STEPS_TOGETHER).map(|step| self.position(group[0] * STEPS_TOGETHER + step))));
        });
        if !(length % STEPS_TOGETHER).is(0) {
            r.for_each(&[length % STEPS_TOGETHER], |r, step| {
                body(r, &[self.position(groups * STEPS_TOGETHER + step[0])])
            });
        }
    }

    /// Sums `f32` in `f64`. A group's terms are added up first, so that only one addition waits for the total.
    fn by_wide_sums(&self, n: &mut OnnxNode) -> Tensor {
        let Self { x, axis, .. } = *self;
        let y = n.blank(x.dtype(), &x.shape());
        n.routine_for_each(&replaced(&x.shape(), axis, x.dim(axis).smaller(1)), |r, line| {
            let total = r.variable(Expr::int(DType::F64, 0));
            self.in_groups(r, |r, positions| {
                let mut part = None;
                let mut before = total.get();
                for &position in positions {
                    let at = replaced(line, axis, position);
                    let term = x.at(&at).cast(DType::F64);
                    let sum = r.hold(part.map_or(term, |part| part + term));
                    let after = r.hold(total.get() + sum);
                    r.store(y, &at, self.result(&[before], &[after]));
                    part = Some(sum);
                    before = after;
                }
                r.set(total, before);
            });
        });
        y
    }

    /// Each line along the axis is a task.
    fn by_lines(&self, n: &mut OnnxNode, accumulator: Accumulator) -> Tensor {
        let Self { x, axis, .. } = *self;
        let y = n.blank(x.dtype(), &x.shape());
        n.routine_for_each(&replaced(&x.shape(), axis, x.dim(axis).smaller(1)), |r, line| {
            let state = Vec::from_iter(accumulator.initial.iter().map(|&initial| r.variable(initial)));
            r.for_each(&[x.dim(axis)], |r, step| {
                let at = replaced(line, axis, self.position(step[0]));
                let before = Vec::from_iter(state.iter().map(|each| r.hold(each.get())));
                state.iter().zip((accumulator.next)(&before, x.at(&at))).for_each(|(&each, next)| r.set(each, next));
                r.store(y, &at, self.result(&before, &[state[0].get()]));
            });
        });
        y
    }

    /// Each task advances many neighbouring lines together.
    fn by_columns(&self, n: &mut OnnxNode, accumulator: Accumulator) -> Tensor {
        let Self { x, axis, .. } = *self;
        let shape = x.shape();
        let y = n.blank(x.dtype(), &shape);
        let bands = self.columns().div_ceil(COLUMNS_PER_TASK) * shape[axis].smaller(1);
        n.routine_for_each(&[&shape[..axis], &[bands]].concat(), |r, task| {
            let first = task[axis] * COLUMNS_PER_TASK;
            let width = (self.columns() - first).smaller(COLUMNS_PER_TASK);
            let state = Vec::from_iter(
                accumulator.initial.iter().map(|each| r.local(each.dtype(), &[COLUMNS_PER_TASK.into()])),
            );
            let assign = |column: Dim, values: &[Expr]| {
                Vec::from_iter(state.iter().zip(values).map(|(&each, &value)| Store::new(each, &[column], value)))
            };
            r.map(width, |column| assign(column, &accumulator.initial));
            r.for_each(&[shape[axis]], |r, step| {
                r.map(width, |column| {
                    let inner = (first + column).unflatten(&shape[axis + 1..]);
                    let at = [&task[..axis], &[self.position(step[0])], &inner].concat();
                    let before = Vec::from_iter(state.iter().map(|each| each.at(&[column])));
                    let after = (accumulator.next)(&before, x.at(&at));
                    [assign(column, &after), vec![Store::new(y, &at, self.result(&before, &after))]].concat()
                })
            });
        });
        y
    }

    fn has_columns(&self) -> bool {
        !self.columns().never_exceeds(FEWEST_COLUMNS - 1)
    }
}

/// The running sums of a vector of integers.
pub fn running_sums(n: &mut OnnxNode, x: Tensor) -> Tensor {
    let scan = Scan { x, axis: 0, is_reversed: false, is_exclusive: false };
    scan.by_lines(n, Accumulator::plain(Binary::Add, x.dtype()))
}

fn cumulative(n: &mut OnnxNode, op: Binary) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let [axis] = n.constant_ints("axis", 1)?.unwrap_or_default()[..] else {
        return Err("the axis must be one number".into());
    };
    let axis = axis_of(axis, x.rank())?;
    let scan = Scan { x, axis, is_reversed: n.flag("reverse", false)?, is_exclusive: n.flag("exclusive", false)? };
    let could_drift = op == Binary::Add && x.dtype() == DType::F32;
    Ok(match (scan.has_columns(), could_drift) {
        _ if x.dim(axis).never_exceeds(SHORT) => scan.by_prefixes(n, op),
        (true, true) => scan.by_columns(n, Accumulator::compensated(DType::F32)),
        (true, false) => scan.by_columns(n, Accumulator::plain(op, x.dtype())),
        (false, true) => scan.by_wide_sums(n),
        (false, false) => scan.by_lines(n, Accumulator::plain(op, x.dtype())),
    }
    .into())
}

fn log_cumulative_sum_exp(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let scan = Scan { x, axis: n.axis(0, x.rank())?, is_reversed: false, is_exclusive: false };
    // In f32, a small term would be lost against a large running logarithm.
    let next = |state: &[Expr], term: Expr| {
        let larger = state[0].max(term.cast(DType::F64));
        let smaller = state[0].min(term.cast(DType::F64));
        vec![larger.abs().equals(f64::INFINITY).select(larger, larger + (smaller - larger).exp().unary(Unary::Log1p))]
    };
    let accumulator = Accumulator { initial: vec![Expr::float(DType::F64, f64::NEG_INFINITY)], next: Box::new(next) };
    Ok(scan.by_lines(n, accumulator).into())
}
