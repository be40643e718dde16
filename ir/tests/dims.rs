//! The simplifier, ranges, bounds and proofs of `Dim`, against enumeration on random expressions.

use aotc_ir::{Dim, Tables, Var};
use fastrand::Rng;

/// Two sizes, a signed symbol and three indices, with every combination of small values for them.
struct World {
    vars: Vec<Var>,
    points: Vec<Vec<i64>>,
}

/// An expression as it was simplified, and its values at each point, computed without `Dim`.
#[derive(Clone)]
struct Sample {
    dim: Dim,
    values: Vec<i64>,
    text: String,
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let mut vars = vec![Var::size("n"), Var::size("m"), Var::integer("s")];
        let n = Dim::from(vars[0]);
        let m = Dim::from(vars[1]);
        let extents = [2.into(), 3.into(), 4.into(), 6.into(), n, m, n * m, n * 2, (n - 1).larger(0), (n + 1) / 2];
        let mut points = vec![Vec::new()];
        for values in [&[0, 1, 2, 5][..], &[0, 1, 3], &[-4, 0, 3]] {
            points = points.iter().flat_map(|point| values.iter().map(|&at| [point, &[at][..]].concat())).collect();
        }
        for name in ["i", "j", "k"] {
            let extent = extents[rng.usize(..extents.len())];
            let values = |point: &Vec<i64>| 0..extent.evaluate(&|var| point[usize::from(var == vars[1])]);
            points = points.iter().flat_map(|point| values(point).map(|at| [point, &[at][..]].concat())).collect();
            vars.push(Var::index(name, extent));
        }
        rng.shuffle(&mut points);
        points.truncate(150);
        Self { vars, points }
    }

    fn evaluate(&self, dim: Dim) -> Vec<i64> {
        let position = |var: Var| self.vars.iter().position(|&known| known == var).expect("no variable is invented");
        self.points.iter().map(|point| dim.evaluate(&|var| point[position(var)])).collect()
    }

    fn constant(&self, value: i64) -> Sample {
        Sample { dim: value.into(), values: vec![value; self.points.len()], text: value.to_string() }
    }

    fn variable(&self, position: usize) -> Sample {
        let values = self.points.iter().map(|point| point[position]).collect();
        Sample { dim: self.vars[position].into(), values, text: self.vars[position].to_string() }
    }

    fn check(&self, sample: &Sample) {
        let Sample { dim, values, text } = sample;
        let extents: Vec<Dim> = self.vars[3..].iter().map(|index| index.extent()).collect();
        let place = format!("{text}, simplified to {dim}, with i, j, k below {extents:?}");
        let holds = |what: &str, other: Dim, test: fn(i64, i64) -> bool| {
            for ((&value, other), point) in values.iter().zip(self.evaluate(other)).zip(&self.points) {
                assert!(test(value, other), "{place} is {value} at {point:?}, but its {what} is {other}");
            }
        };
        holds("simplified form", *dim, |value, other| value == other);
        holds("recombined form", dim.recombined(), |value, other| value == other);
        dim.bound(true).into_iter().for_each(|bound| holds("upper bound", bound, |value, other| value <= other));
        dim.bound(false).into_iter().for_each(|bound| holds("lower bound", bound, |value, other| value >= other));
        let range = dim.range();
        assert!(values.iter().all(|&value| (range.low..=range.high).contains(&value.into())), "{place} {range:?}");
        assert!(!dim.is_non_negative() || values.iter().all(|&value| value >= 0), "{place} is proved non-negative");
    }
}

type Operation = (&'static str, fn(Dim, Dim) -> Dim, fn(i64, i64) -> i64);

const OPERATIONS: [Operation; 13] = [
    ("+", |a, b| a + b, |a, b| a + b),
    ("+", |a, b| (a + b).recombined(), |a, b| a + b),
    ("-", |a, b| a - b, |a, b| a - b),
    ("*", |a, b| a * b, |a, b| a * b),
    ("* 4 +", |a, b| a * 4 + b, |a, b| a * 4 + b),
    ("min", |a, b| a.smaller(b), i64::min),
    ("max", |a, b| a.larger(b), i64::max),
    (">=", |a, b| a.at_least(b), |a, b| (a >= b).into()),
    ("<", |a, b| a.below(b), |a, b| (a < b).into()),
    ("==", |a, b| a.equals(b), |a, b| (a == b).into()),
    ("within", |a, b| a.within(b), |a, b| (0..b).contains(&a).into()),
    ("/", |a, b| a / b, |a, b| a.div_euclid(b.max(1))),
    ("%", |a, b| a % b, |a, b| a.rem_euclid(b.max(1))),
];

#[test]
fn random_expressions_agree_with_enumeration() {
    let _tables = Tables::open();
    for seed in 0..std::env::var("AOTC_DIM_SEEDS").map_or(400, |count| count.parse().expect("a number")) {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(&mut rng);
        let mut samples: Vec<Sample> = (0..world.vars.len()).map(|position| world.variable(position)).collect();
        for _ in 0..40 {
            let a = samples[rng.usize(..samples.len())].clone();
            let b =
                if rng.bool() { world.constant(rng.i64(-2..9)) } else { samples[rng.usize(..samples.len())].clone() };
            let (sign, symbolic, numeric) = OPERATIONS[rng.usize(..OPERATIONS.len() + 4).min(rng.usize(11..13))];
            // The rules take a symbolic divisor to be positive, as an extent is wherever it has an index.
            if matches!(sign, "/" | "%") && b.dim.constant().is_none() && b.values.iter().any(|&value| value < 1) {
                assert!(!b.dim.can_divide(a.dim), "{} can divide {}", b.text, a.text);
                continue;
            }
            let sample = Sample {
                dim: symbolic(a.dim, b.dim),
                values: a.values.iter().zip(&b.values).map(|(&a, &b)| numeric(a, b)).collect(),
                text: format!("({} {sign} {})", a.text, b.text),
            };
            world.check(&sample);
            if sample.text.len() < 120 && sample.values.iter().all(|value| value.abs() < 1 << 12) {
                samples.push(sample);
            }
        }
    }
}

#[test]
fn reshapes_keep_the_row_major_position() {
    let _tables = Tables::open();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(&mut rng);
        let mut shape: Vec<Dim> = world.vars[3..].iter().map(|index| index.extent()).collect();
        let index: Vec<Dim> = world.vars[3..].iter().map(|&index| index.into()).collect();
        let extents: Vec<Vec<i64>> = shape.iter().map(|&extent| world.evaluate(extent)).collect();
        let position =
            |(at, point): (usize, &Vec<i64>)| (point[3] * extents[1][at] + point[4]) * extents[2][at] + point[5];
        let values: Vec<i64> = world.points.iter().enumerate().map(position).collect();
        let mut dim = Dim::flatten(&index, &shape);
        for _ in 0..3 {
            rng.shuffle(&mut shape);
            dim = Dim::flatten(&dim.unflatten(&shape), &shape);
            world.check(&Sample { dim, values: values.clone(), text: format!("a position in {shape:?}") });
        }
    }
}
