//! Reduces the outermost index of a long reduction in two steps, where one would stride through memory or leave other threads idle.
//!
//! ```text
//! y[j] = sum(i < n: x[i, j])   →   part[b, j] = sum(i < 16: x[16*b + i, j])
//!                                  y[j]       = sum(b < n/16: part[b, j]) + sum(i < n%16: x[n/16*16 + i, j])
//! ```

use crate::{
    Dim, Expr, Node, Var,
    expr::certain_reductions,
    passes::rewriter::Output,
    schedule::{chooser::Chooser, member::distance},
    tuning::{FAR_BYTES, FAR_MORE, FEWEST_TASK_CYCLES, GAIN, LONG_LOOP, MANY_ROWS, MOST_UNROLLED, RUN_BYTES, THREADS},
};

/// `formula`, whose results lie in `order`, with its long reductions in blocks. The last of `order` has the
/// lanes if `results_fill_lanes`, and otherwise the terms have.
pub fn in_blocks(
    formula: Expr,
    order: &[Var],
    results_fill_lanes: bool,
    chooser: &Chooser,
    output: &mut Output,
) -> Expr {
    let cost = &chooser.cost;
    let mut result = formula;
    for reduction in certain_reductions(formula) {
        let Node::Reduce(op, vars, term) = reduction.node() else { continue };
        let (&var, inner) = vars.split_first().expect("a reduction has an index");
        if term.has_reduction() || vars.iter().any(|var| var.extent().has_index()) {
            continue;
        }
        let mut axes = term.used(order);
        let steps = cost.size(var.extent());
        let is_read_once = || {
            let streams = term.loads().iter().filter(|(_, index)| index.iter().any(|at| at.uses(var))).count();
            axes.len() == order.iter().filter(|axis| !axis.extent().is(1)).count() && streams == 1
        };
        let terms = cost.domain(inner);
        let (block, is_faster) = if results_fill_lanes {
            // Rows this far apart are each a new page, which the CPU does not fetch ahead of time.
            let distance = distance(term, var);
            let is_far = inner.is_empty() && distance > FAR_BYTES && steps * distance > cost.machine.l2_bytes as f64;
            let vectors = cost.vectors(cost.domain(order));
            let has_few_tasks = GAIN * vectors < (MOST_UNROLLED as i64 * THREADS) as f64;
            let has_work = vectors * steps * terms > FAR_MORE * FEWEST_TASK_CYCLES;
            let block = if is_far { LONG_LOOP } else { (MANY_ROWS / terms).ceil() as i64 };
            (block, (is_far || (has_few_tasks && has_work)) && is_read_once())
        } else {
            ((RUN_BYTES / terms).ceil() as i64, GAIN * cost.domain(order) < THREADS as f64)
        };
        if !chooser.follows("blocks", is_faster && steps >= FAR_MORE * block as f64) {
            continue;
        }
        let whole = var.extent() / block;
        let part = Var::index("b", whole);
        let within = |start: Dim, count: Dim| {
            let step = Var::index(&var.to_string(), count);
            term.substitute(&[(var, start + step)]).reduced(op, [&[step], inner].concat())
        };
        axes.insert(axes.len().saturating_sub(usize::from(results_fill_lanes)), part);
        let parts = output.stored(&axes, within(Dim::from(part) * block, block.into()));
        let total = parts.reduced(op, vec![part]);
        let rest = var.extent() % block;
        result =
            result.replace(reduction, if rest.is(0) { total } else { total.binary(op, within(whole * block, rest)) });
    }
    result
}
