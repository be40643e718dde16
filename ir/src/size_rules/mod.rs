//! What a graph's checks ask of its inputs' sizes, in words: "height must be a multiple of 32".
//!
//! A check is a formula that may have passed through dozens of operators. So each is tried on every size up to
//! [`LARGEST_TRIED`], and the pattern of those that pass is described. Rules serve only messages. The checks decide.

mod samples;

use crate::{
    Dim, Var,
    dim::{Atom, SYMBOL_LIMIT},
    graph::{Graph, Step},
};
use itertools::Itertools;
use samples::Sources;
use std::{collections::BTreeMap, fmt};

const LARGEST_TRIED: usize = 1536;
const LONGEST_PERIOD: usize = 256;

#[derive(Clone, Default)]
pub struct SizeRules {
    pub sizes: Vec<SizeRule>,
    /// Pairs of sums of sizes that must be equal.
    pub equations: Vec<(Dim, Dim)>,
    /// For each symbol that is computed from the inputs' sizes alone, those sizes.
    pub sources: BTreeMap<Var, Vec<Var>>,
}

/// The values that one size may have.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct SizeRule {
    pub size: Var,
    least: i64,
    most: Option<i64>,
    period: i64,
    /// It may be this much more than a multiple of the period, and up to `slack` more than that.
    remainder: i64,
    slack: i64,
    /// Whether some other remainders pass too.
    has_exceptions: bool,
}

impl SizeRules {
    /// The graph's facts must be in force.
    pub fn of(graph: &Graph) -> Self {
        let sources = Sources::of(graph);
        let mut passing: BTreeMap<Var, Vec<bool>> = BTreeMap::new();
        let mut equations = Vec::new();
        for step in &graph.steps {
            let Step::Check(check) = step else { continue };
            let Some(sizes) = sources.deciding(check.holds.vars()) else { continue };
            equations.extend(equation(check.holds, &sources).filter(|equation| !equations.contains(equation)));
            for (size, own) in passing_sizes(check.holds, &sizes, &sources) {
                let all = passing.entry(size).or_insert_with(|| vec![true; LARGEST_TRIED + 1]);
                all.iter_mut().zip(own).for_each(|(all, own)| *all &= own);
            }
        }
        let sizes = passing.into_iter().filter_map(|(size, passing)| SizeRule::describing(size, &passing)).collect();
        Self { sizes, equations, sources: sources.sizes }
    }

    /// Each rule as a sentence. Sizes that share a name often share a rule, which is given once.
    pub fn sentences(&self) -> Vec<String> {
        let equations = self.equations.iter().map(|(left, right)| format!("{left} must equal {right}"));
        self.sizes.iter().map(SizeRule::to_string).chain(equations).unique().collect()
    }
}

/// Both sides, if the condition is that two sums of the inputs' sizes are equal.
fn equation(holds: Dim, sources: &Sources) -> Option<(Dim, Dim)> {
    let [difference, opposite] = holds.slacks()?[..] else { return None };
    let is_sum = difference.atoms().iter().all(|atom| matches!(*atom, Atom::Var(var) if sources.is_input(var)));
    let left = difference.filtered(|term| term.coefficient > 0);
    let right = left - difference;
    let is_relation = opposite == -difference && difference.vars().iter().count() > 1;
    (is_sum && is_relation)
        .then(|| if left.terms().len() <= right.terms().len() { (left, right) } else { (right, left) })
}

/// For each of `sizes` that the check constrains whatever the others are, whether it passes at 0, 1, 2 and so on.
fn passing_sizes(holds: Dim, sizes: &[Var], sources: &Sources) -> Vec<(Var, Vec<bool>)> {
    let all_alike = sources.passes(holds, LARGEST_TRIED + 1, |_, sample| sample);
    if let [only] = sizes {
        return vec![(*only, all_alike)];
    }
    // The other sizes are held at a small value that passes, and at two large ones.
    let passes = || (2..all_alike.len()).filter(|&size| all_alike[size]);
    let held: Vec<usize> = passes().take(1).chain(passes().rev().take(2)).collect();
    let constraint = |&size: &Var| {
        let passing =
            |others| sources.passes(holds, all_alike.len(), |var, sample| if var == size { sample } else { others });
        let mut patterns = held.iter().copied().map(passing);
        let first = patterns.next().filter(|first| first[1..].contains(&false))?;
        patterns.all(|pattern| pattern == first).then_some((size, first))
    };
    if held.len() == 3 { sizes.iter().filter_map(constraint).collect() } else { Vec::new() }
}

impl SizeRule {
    /// `None` if every positive size passes, or if those that do have no pattern.
    fn describing(size: Var, passing: &[bool]) -> Option<Self> {
        let last = passing.iter().rposition(|&passes| passes)?;
        let proved_most = i64::try_from(Dim::from(size).range().high).ok().filter(|&most| most < SYMBOL_LIMIT);
        let most = if last + LONGEST_PERIOD < LARGEST_TRIED { Some(last as i64) } else { proved_most };
        let first = passing.iter().position(|&passes| passes)?;
        // Small sizes are often exceptions, so the pattern is that of the upper half.
        let middle = first.midpoint(last);
        let repeats =
            |&period: &usize| (middle..=last).all(|at| at < first + period || passing[at] == passing[at - period]);
        let period = (1..=LONGEST_PERIOD).find(repeats)?;
        let in_pattern = |at: usize| passing[last - (last - at) % period];
        let regular = (0..=last).rev().take_while(|&at| passing[at] || !in_pattern(at)).last()?;
        let least = (regular.max(1)..=last).find(|&at| in_pattern(at))?;

        let remainder_passes = |remainder: usize| {
            let back = (last % period + period - remainder % period) % period;
            last.checked_sub(back).is_some_and(|at| passing[at])
        };
        let count = (0..period).filter(|&remainder| remainder_passes(remainder)).count();
        let starts_a_run =
            |&remainder: &usize| remainder_passes(remainder) && !remainder_passes(remainder + period - 1);
        let start = (0..period).find(starts_a_run).unwrap_or(0);
        let is_one_run = (start..start + count).all(remainder_passes);
        let remainder = if is_one_run { start } else { (0..period).find(|&remainder| remainder_passes(remainder))? };
        let rule = Self {
            size,
            least: least as i64,
            most,
            period: period as i64,
            remainder: remainder as i64,
            slack: if is_one_run { count as i64 - 1 } else { 0 },
            has_exceptions: !is_one_run,
        };
        (period > 1 || least > 1 || most.is_some()).then_some(rule)
    }

    /// The condition that the size keeps the rule. It is not simplified, since the graph's facts would prove it.
    pub fn holds(&self) -> Dim {
        let size = Dim::from(self.size);
        let at_least_zero = |dim: Dim| Dim::from(Atom::NonNegative(dim));
        let offset = Dim::from(Atom::Mod(size + (self.period - self.remainder), self.period.into()));
        let is_not_too_large = self.most.map_or(1.into(), |most| at_least_zero(-size + most));
        at_least_zero(size - self.least) * is_not_too_large * at_least_zero(-offset + self.slack)
    }

    fn periodic_part(&self) -> String {
        let Self { period, remainder, slack, .. } = *self;
        let text = match (remainder, slack) {
            (0, 0) => format!("a multiple of {period}"),
            (_, 0) => format!("{remainder} more than a multiple of {period}"),
            (0, _) => format!("a multiple of {period} (or up to {slack} more)"),
            _ if remainder + slack == period => format!("a multiple of {period} (or up to {slack} less)"),
            _ => format!("{remainder} to {} more than a multiple of {period}", remainder + slack),
        };
        if self.has_exceptions { text + " (or one of a few sizes between)" } else { text }
    }
}

impl fmt::Display for SizeRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.most == Some(self.least) {
            return write!(f, "{} must be {}", self.size, self.least);
        }
        let mut parts = Vec::new();
        parts.extend((self.period > 1).then(|| self.periodic_part()));
        parts.extend((self.least > self.period).then(|| format!("at least {}", self.least)));
        parts.extend(self.most.map(|most| format!("at most {most}")));
        write!(f, "{} must be {}", self.size, parts.join(" and "))
    }
}
