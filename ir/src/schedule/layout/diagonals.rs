//! Lets a depthwise convolution of bytes use the instruction that multiplies four of them by four.
//!
//! ```text
//! y[w, c] = sum(j < 5: x[w + j, c] * k[j, c])
//!   →  diagonal[c, g] = if g == c % 4 then k[4, c] else 0                     at compile time
//!      y[w, c]        = dot(x[w + g, c], k'[c, g]) + dot(x[w + 4, c / 4 * 4 + g], diagonal[c, g])     for g < 4
//! ```
//!
//! Four taps make a group, whose bytes are interleaved in registers, sixteen channels at a time. Any other tap takes
//! four channels as its group. Three of its four products are wasted, but nothing has to be widened, which takes longer.

use crate::{
    Binary, Composite, Contraction, DType, Dim, Expr, Machine, Node, Var, analysis::axes::stride,
    expr::certain_reductions, passes::rewriter::Output, schedule::nest::combinations, tuning::MOST_UNROLLED_TAPS,
};

const GROUP: usize = 4;

/// A sum of bytes by constant bytes, along whose `lane` the data is contiguous.
struct Depthwise {
    taps: Vec<Var>,
    data: Expr,
    weight: Expr,
    lane: Var,
}

/// `formula`, whose results lie along `lane`, with its sums of bytes by constant bytes in that form.
pub fn with_diagonal_weights(formula: Expr, lane: Var, machine: &Machine, output: &mut Output) -> Expr {
    let dot = machine.integer_dot(|dot| dot.operands == [DType::I8; 2] && dot.k == GROUP && dot.is_by_lane);
    if dot.is_none() || machine.lanes != GROUP || !(lane.extent() % GROUP).is(0) {
        return formula;
    }
    certain_reductions(formula).into_iter().fold(formula, |formula, sum| {
        let Some(depthwise) = Depthwise::find(sum, lane) else { return formula };
        let steps = depthwise.taps.iter().try_fold(1, |steps: i64, tap| steps.checked_mul(tap.extent().constant()?));
        let is_short = steps.is_some_and(|steps| steps <= MOST_UNROLLED_TAPS);
        if !is_short || !(lane.extent() % machine.vector_bytes()).is(0) {
            return formula.replace(sum, depthwise.diagonal(&[], output).reduced(Binary::Add, depthwise.taps));
        }
        // Each instruction adds to a total, so the first may as well start from what follows the sum.
        let groups = depthwise.interleaved(output);
        let added_to = |start: Expr| groups.iter().fold(start, |total, &group| total + group);
        formula.rewrite(&mut |expr| match expr.node() {
            Node::Binary(Binary::Add, first, start) if first == sum && !start.has_reduction() => Some(added_to(start)),
            _ => (expr == sum).then(|| added_to(Expr::int(DType::I32, 0))),
        })
    })
}

impl Depthwise {
    fn find(sum: Expr, lane: Var) -> Option<Self> {
        let Contraction { depth: taps, factors: [data, weight], .. } = sum.as_products()?;
        let [(source, ref index)] = data.loads()[..] else { return None };
        let [data, weight] = [data, weight].map(Expr::without_cast);
        let are_bytes = sum.dtype() == DType::I32 && data.dtype() == DType::I8 && weight.dtype() == DType::I8;
        let is_small = weight.is_constant() && weight.vars().iter().all(|var| var == lane || taps.contains(&var));
        (are_bytes && is_small && stride(source, index, lane) == Some(1)).then_some(Self { taps, data, weight, lane })
    }

    /// The sum over `member` of `data` by `weights`, which are stored with their groups side by side.
    fn group(&self, data: Expr, weights: Expr, member: Var, output: &mut Output) -> Expr {
        let vars = [&weights.used(&self.taps)[..], &[self.lane, member]].concat();
        let weights = output.folded(&vars, weights);
        let members = |factor: Expr| (0..GROUP).map(move |at| factor.substitute(&[(member, at.into())]));
        Composite::Dot.of(&Vec::from_iter(members(data).chain(members(weights))))
    }

    /// The product at one `tap`, or at any if that binds nothing.
    fn diagonal(&self, tap: &[(Var, Dim)], output: &mut Output) -> Expr {
        let member = Var::index("g", GROUP);
        let lane = Dim::from(self.lane);
        let weights = Expr::condition((lane % GROUP).equals(member)).select(self.weight.substitute(tap), 0);
        let data = self.data.substitute(tap).substitute(&[(self.lane, lane / GROUP * GROUP + member)]);
        self.group(data, weights, member, output)
    }

    /// The terms of the sum, written out.
    fn interleaved(&self, output: &mut Output) -> Vec<Expr> {
        let taps = combinations(&self.taps);
        let (fours, rest) = taps.as_chunks::<GROUP>();
        let mut terms = Vec::new();
        for four in fours {
            let member = Var::index("g", GROUP);
            let [data, weights] = [self.data, self.weight]
                .map(|factor| Expr::choice(member, &four.each_ref().map(|tap| factor.substitute(tap))));
            terms.push(self.group(data, weights, member, output));
        }
        terms.extend(rest.iter().map(|tap| self.diagonal(tap, output)));
        terms
    }
}
