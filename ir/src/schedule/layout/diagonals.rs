//! Lets a depthwise convolution of bytes use the instruction that multiplies four of them by four.
//!
//! ```text
//! y[w, c] = sum(j: x[w + j, c] * k[j, c])
//!   →  diagonal[j, c, g] = if g == c % 4 then k[j, c] else 0                  at compile time
//!      y[w, c]           = sum(j: sum(g < 4: x[w + j, c / 4 * 4 + g] * diagonal[j, c, g]))
//! ```
//!
//! Three of the four products are wasted, but nothing has to be widened, which takes longer.

use crate::{
    Binary, DType, Dim, Expr, Machine, Node, Var, analysis::axes::stride, expr::certain_reductions,
    passes::rewriter::Output,
};

/// `formula`, whose results lie along `lane`, with its sums of bytes by constant bytes in that form.
pub fn with_diagonal_weights(formula: Expr, lane: Var, machine: &Machine, output: &mut Output) -> Expr {
    let group = machine.dot.group();
    if !machine.has_dot_by_lane || machine.lanes != group || !(lane.extent() % group).is(0) {
        return formula;
    }
    certain_reductions(formula).into_iter().fold(formula, |formula, sum| {
        in_groups(sum, lane, group, output).map_or(formula, |grouped| formula.replace(sum, grouped))
    })
}

fn in_groups(sum: Expr, lane: Var, group: usize, output: &mut Output) -> Option<Expr> {
    let Node::Reduce(Binary::Add, taps, product) = sum.node() else { return None };
    let Node::Binary(Binary::Mul, data, weight) = product.node() else { return None };
    let [(source, ref index)] = data.loads()[..] else { return None };
    let are_bytes = sum.dtype() == DType::I32 && [data, weight].iter().all(|it| it.without_cast().dtype() == DType::I8);
    let mut vars: Vec<Var> = weight.vars().iter().filter(|&var| var != lane).collect();
    let is_small_constant = weight.is_constant() && vars.iter().all(|var| taps.contains(var));
    if !are_bytes || !is_small_constant || stride(source, index, lane) != Some(1) {
        return None;
    }
    let member = Var::index("g", group);
    vars.extend([lane, member]);
    let is_own = Expr::condition((Dim::from(lane) % group).equals(member));
    let diagonal = output.store_or_fold(&vars, is_own.select(weight.without_cast(), 0));
    let weight = diagonal.stored_at(vars.iter().map(|&var| var.into()).collect()).cast(DType::I32);
    let data = data.substitute(&[(lane, Dim::from(lane) / group * group + member)]);
    Some((data * weight).reduced(Binary::Add, vec![member]).reduced(Binary::Add, taps))
}
