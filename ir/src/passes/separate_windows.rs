//! Reduces a large window one axis at a time, as pools and box filters allow.
//!
//! ```text
//! y[h, w] = max(i < 9, j < 9: x[h + i, w + j])   →   rows[u, w] = max(j < 9: x[u, w + j])
//!                                                    y[h, w]    = max(i < 9: rows[h + i, w])
//! ```
//!
//! The term must be a load, and the outermost tap must slide along one axis of it that no other index moves along.
//! This runs before fusion, while a pad is still a tensor of its own.

use super::rewriter::{Output, rewrite_maps};
use crate::{
    Dim, Expr, Node, Var,
    expr::certain_reductions,
    graph::{Graph, replaced},
    tuning::GAIN,
};

pub fn separate_windows(graph: &Graph) -> Graph {
    rewrite_maps(graph, |old, mut body, output| {
        for window in certain_reductions(body) {
            body = body.replace(window, separated(window, &old.axes(), output).unwrap_or(window));
        }
        output.redefine(old, body)
    })
}

/// `window`, which is evaluated for each value of `axes`, with its outermost taps taken apart if that is faster.
fn separated(window: Expr, axes: &[Var], output: &mut Output) -> Option<Expr> {
    let Node::Reduce(op, taps, term) = window.node() else { return None };
    let Node::Load(source, index) = term.without_cast().node() else { return None };
    let extents: Vec<i64> = taps.iter().map(|tap| tap.extent().constant()).collect::<Option<_>>()?;
    // The outermost tap slides with the map's axis `at`, along `axis` of the source.
    let tap = taps[0];
    let axis = index.iter().position(|at| at.uses(tap))?;
    let movers: Vec<Var> = index[axis].vars().iter().filter(|&var| var.is_index() && var != tap).collect();
    let [at] = movers[..] else { return None };
    let is_alone = |var: Var| index.iter().filter(|position| position.uses(var)).count() == 1;
    let stride = index[axis].stride(at)?.constant()?.abs() as f64;
    let height = extents[0] as f64;
    let width: f64 = extents[1..].iter().map(|&extent| extent as f64).product();
    let is_faster = height * width >= GAIN * (height + stride * width);
    // Every row of the source is reduced, so the windows must cover most of them.
    let covered = stride * at.extent().estimate() as f64 + height;
    let is_dense = GAIN * covered >= source.dim(axis).estimate() as f64;
    if !(axes.contains(&at) && is_alone(at) && is_alone(tap) && is_faster && is_dense) {
        return None;
    }

    let row = Var::index("u", source.dim(axis));
    let rest = source.stored_at(replaced(&index, axis, row.into())).cast(term.dtype()).reduced(op, taps[1..].to_vec());
    let row_axes = rest.used(&Vec::from_iter(axes.iter().map(|&var| if var == at { row } else { var })));
    let rest = separated(rest, &row_axes, output).unwrap_or(rest);
    let place: Vec<Dim> = row_axes.iter().map(|&var| if var == row { index[axis] } else { var.into() }).collect();
    Some(output.map(&row_axes, rest).stored_at(place).reduced(op, vec![tap]))
}
