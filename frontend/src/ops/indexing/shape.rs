//! Constants, shapes, and the operators that only move elements. Each of the latter is a view.

use crate::{
    limits::MOST_CASES,
    node::{OnnxNode, Outputs, axes_of, axis_of},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{
    DType, Definition, Dim, Expr, Tensor,
    dim::{Atom, SYMBOL_LIMIT},
    expr::list,
    graph::{Result, replaced},
    message,
};

pub const OPERATORS: &[Operator] = &[
    op("Concat", concat),
    op("Constant", constant),
    op("ConstantOfShape", constant_of_shape),
    op("Expand", expand),
    op("Flatten", flatten),
    op("Pad", pad),
    op("Range", range),
    op("Reshape", reshape)
        .limited("A size that is computed from other sizes and comes out as 0 must also be 0 in the input."),
    op("Shape", shape),
    op("Size", size),
    op("Slice", slice),
    op("Split", split),
    op("Squeeze", squeeze).limited(
        "Without `axes`, the first four dynamic sizes decide the rank at run time, and any others must not be 1.",
    ),
    op("Transpose", transpose),
    op("Unsqueeze", unsqueeze),
];

/// The size of a slice gets a shorter formula once it has more atoms than this, and a symbol once it has that many.
const LEAST_SHORTENED_WEIGHT: usize = 6;
const MOST_SIZE_WEIGHT: usize = 96;

fn concat(n: &mut OnnxNode) -> Result<Outputs> {
    let pieces = n.variadic()?;
    let axis = axis_of(n.required_int("axis")?, pieces[0].rank())?;
    if let Some(other) = pieces.iter().position(|piece| piece.rank() != pieces[0].rank()) {
        return Err(format!("{} and {} differ in rank", n.describe(0), n.describe(other)));
    }
    Ok(n.concat(&pieces, axis)?.into())
}

fn constant(n: &mut OnnxNode) -> Result<Outputs> {
    let float = |value: f32| u64::from(value.to_bits());
    let tensor = if let Some(value) = n.tensor_attribute("value")? {
        return Ok(value.into());
    } else if let Some(value) = n.sparse_attribute("sparse_value")? {
        return Ok(value.into());
    } else if let Some(value) = n.optional_int("value_int")? {
        n.scalar(Expr::index(value))
    } else if let Some(value) = n.optional_float("value_float")? {
        n.scalar(Expr::float(DType::F32, value))
    } else if let Some(values) = n.ints("value_ints")? {
        n.constant_of(DType::I64, &[values.len() as i64], values.iter().map(|&value| value as u64))
    } else if let Some(values) = n.floats("value_floats")? {
        n.constant_of(DType::F32, &[values.len() as i64], values.iter().copied().map(float))
    } else {
        return Err("only numeric constants are supported".into());
    };
    Ok(tensor.into())
}

/// An input that lists sizes.
pub fn sizes(n: &mut OnnxNode, position: usize) -> Result<Vec<Dim>> {
    let input = n.input(position)?;
    let sizes = n.integers(input)?;
    require_sizes(n, &sizes)?;
    Ok(sizes)
}

pub fn require_sizes(n: &mut OnnxNode, sizes: &[Dim]) -> Result<()> {
    sizes.iter().try_for_each(|size| n.require(size.at_least(0), || format!("the size {size} must not be negative")))
}

/// The shape of an input that must have rank `N`.
pub fn extents<const N: usize>(n: &OnnxNode, position: usize) -> Result<[Dim; N]> {
    n.input(position)?.shape()[..].try_into().map_err(|_| format!("{} must have rank {N}", n.describe(position)))
}

fn constant_of_shape(n: &mut OnnxNode) -> Result<Outputs> {
    let shape = sizes(n, 0)?;
    let zero = Value::native(n.scalar(Expr::float(DType::F32, 0.0)));
    let (value, element) = n.tensor_attribute("value")?.unwrap_or(zero).typed()?;
    let [value] = n.elements(value)?[..] else { return Err("the value must have one element".into()) };
    Ok(Value::Tensor(n.map(&shape, |_| value), element).into())
}

fn expand(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let target = sizes(n, 1)?;
    let mut source = x.shape().to_vec();
    // To expand an input to a size of the same name makes sense only if it may be 1, as a first state often is.
    for (extent, &wanted) in source.iter_mut().rev().zip(target.iter().rev()) {
        if matches!(x.definition(), Definition::Input) && n.namesakes().are_namesakes(*extent, wanted) {
            let fits = extent.equals(wanted).or(extent.equals(1));
            let rule = message!("{} cannot be expanded to [{}]", n.describe(0), list(&target));
            n.namesakes().exempt(fits);
            n.require(fits, || rule.to_string())?;
            *extent = wanted;
        }
    }
    let shape = n.broadcast_shape(&[&source, &target])?;
    Ok(n.map(&shape, |at| x.broadcast_at(at)).into())
}

fn flatten(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let axis = n.int("axis", 1)?;
    let shape = x.shape();
    let (rows, columns) = shape.split_at(if axis == x.rank() as i64 { x.rank() } else { axis_of(axis, x.rank())? });
    Ok(n.reshape(x, &[Dim::product(rows), Dim::product(columns)]).into())
}

fn pad(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let amounts = n.dims("pads", 1)?.ok_or("the pads are missing")?;
    let axes = n.constant_ints("axes", 3)?.map_or(Ok((0..x.rank()).collect()), |axes| axes_of(&axes, x.rank()))?;
    if amounts.len() != 2 * axes.len() {
        return Err(format!("{} axes need {} pads, not {}", axes.len(), 2 * axes.len(), amounts.len()));
    }
    let mut pads = vec![(Dim::from(0), Dim::from(0)); x.rank()];
    axes.iter().enumerate().for_each(|(at, &axis)| pads[axis] = (amounts[at], amounts[axes.len() + at]));
    let shape: Vec<Dim> =
        x.shape().iter().zip(&pads).map(|(&extent, &(before, after))| before + extent + after).collect();
    require_sizes(n, &shape)?;
    let fill = Expr::float(x.dtype(), n.float("value", 0.0)?);
    let fill = n.scalar_input(2)?.map_or(fill, |value| value.cast(x.dtype()));
    if mode == "constant" {
        return Ok(n.pad(x, &pads, fill).into());
    }
    // A negative pad crops first, and what is left is repeated.
    let kept: Vec<Dim> = x
        .shape()
        .iter()
        .zip(&pads)
        .map(|(&extent, &(before, after))| extent + before.smaller(0) + after.smaller(0))
        .collect();
    for (axis, (size, padded)) in kept.iter().zip(&shape).enumerate().filter(|(_, (size, padded))| size != padded) {
        n.require(size.at_least(1).or(padded.equals(0)), || {
            format!("axis {axis} is empty, so it has nothing to pad with")
        })?;
    }
    let source = |at: Dim, size: Dim, before: Dim| {
        let at = at - before.larger(0);
        let mirrored = |at: Dim| size - 1 - (size - 1 - at).larger(at - size + 1);
        (-before).larger(0)
            + match mode {
                _ if at.within(size).is(1) => at,
                "edge" => at.clamped(0, size - 1),
                "wrap" => at % size,
                _ if at.larger(-at).never_exceeds(size * 2 - 2) => mirrored(at.larger(-at)),
                // An axis of one element has no period.
                _ => mirrored(at % (size * 2 - 2).larger(1)),
            }
    };
    Ok(n.map(&shape, |at| {
        x.at(&(0..at.len()).map(|axis| source(at[axis], kept[axis], pads[axis].0)).collect::<Vec<_>>())
    })
    .into())
}

fn range(n: &mut OnnxNode) -> Result<Outputs> {
    let dtype = n.input(0)?.dtype();
    n.optional_int("stash_type")?;
    let mut scalar =
        |position: usize| Ok::<_, String>(n.scalar_input(position)?.ok_or("an input is missing")?.cast(dtype));
    let start = scalar(0)?;
    let limit = scalar(1)?;
    let delta = scalar(2)?;
    let count = match (start.as_dim(), limit.as_dim(), delta.as_dim().and_then(Dim::constant)) {
        (_, _, Some(0)) => return Err("the step must not be 0".into()),
        (Some(start), Some(limit), Some(delta)) if !(start.is_huge() || limit.is_huge()) => {
            ((limit - start) * delta.signum()).div_ceil(delta.saturating_abs()).larger(0)
        }
        _ => n.size(((limit.cast(DType::F64) - start.cast(DType::F64)) / delta.cast(DType::F64)).ceil()),
    };
    Ok(n.map(&[count], |at| start + delta * at[0]).into())
}

fn reshape(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let keeps_zero = n.flag("allowzero", false)?;
    let requested = n.dims("shape", 1)?.ok_or("the shape is missing")?;
    crate::limits::check_rank(requested.len())?;
    let rule = message!("{} cannot be reshaped to [{}]", n.describe(0), list(&requested));
    let mut shape = requested.clone();
    for (entry, &extent) in
        shape.iter_mut().zip(x.shape().iter()).filter(|(entry, extent)| !keeps_zero && **entry != **extent)
    {
        if entry.is(0) || !entry.is_non_negative() {
            *entry = entry.equals(0).select(extent, *entry);
        } else {
            // Arithmetic on sizes does not mean "copy"; a select here would bury every later index.
            n.require(entry.at_least(1).or(extent.equals(0)), || rule.to_string())?;
        }
    }
    let is_inferred: Vec<Dim> = shape.iter().map(|entry| entry.below(0)).collect();
    let given: Vec<Dim> = shape
        .iter()
        .map(|&entry| if entry.is(-1) || entry.is_non_negative() { entry } else { n.size(Expr::index(entry).abs()) })
        .collect();
    let known =
        Dim::product(&given.iter().map(|&entry| if entry.is(-1) { 1.into() } else { entry }).collect::<Vec<_>>());
    let inferred_count = is_inferred.iter().fold(Dim::from(0), |sum, &is| sum + is);
    n.require(Dim::all(shape.iter().map(|entry| entry.at_least(-1))).and(inferred_count.below(2)), || {
        rule.to_string()
    })?;
    let rest = x.count() / known;
    for ((entry, given), is_inferred) in shape.iter_mut().zip(given).zip(is_inferred) {
        *entry = match is_inferred.constant() {
            Some(_) => is_inferred.select(rest, given),
            None => {
                let rest = Expr::index(rest);
                let given = Expr::index(given);
                let stored = n.scalar(Expr::condition(is_inferred).select(rest, given));
                let stored = n.buffer(stored);
                n.size(stored.at(&[]))
            }
        };
    }
    n.require(Dim::product(&shape).equals(x.count()), || rule.to_string())?;
    Ok(n.reshape(x, &shape).into())
}

fn shape(n: &mut OnnxNode) -> Result<Outputs> {
    let shape = n.input(0)?.shape();
    let rank = shape.len() as i64;
    let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = position(n.int("start", 0)?);
    let end = position(n.int("end", rank)?);
    Ok(n.vector(&shape[start..end.max(start)]).into())
}

fn size(n: &mut OnnxNode) -> Result<Outputs> {
    let count = n.input(0)?.count();
    Ok(Value::native(n.scalar(Expr::index(count))).into())
}

fn slice(n: &mut OnnxNode) -> Result<Outputs> {
    let mut x = n.input(0)?;
    fix_list_lengths(n)?;
    let starts = n.dims("starts", 1)?.ok_or("the starts are missing")?;
    let ends = n.dims("ends", 2)?.ok_or("the ends are missing")?;
    let axes = axes_of(&n.constant_ints("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = n.dims("steps", 4)?.unwrap_or_else(|| vec![1.into(); starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        return Err("the starts, ends, axes and steps differ in length".into());
    }
    for (at, &axis) in axes.iter().enumerate() {
        let size = x.dim(axis);
        let step = steps[at];
        n.require(step.equals(0).not(), || "a step must not be 0".into())?;
        let (start, count) = sliced(size, starts[at], ends[at], step);
        let is_long = count.weight_up_to(MOST_SIZE_WEIGHT) == MOST_SIZE_WEIGHT;
        let count = if is_long { n.abbreviated(count) } else { count };
        x = n.slice(x, axis, start, step, count);
    }
    Ok(x.into())
}

/// A Slice's starts, ends, axes and steps are equally long, so one fixed length fixes them all.
fn fix_list_lengths(n: &mut OnnxNode) -> Result<()> {
    let lists = Vec::from_iter(
        (1..n.inputs.len()).filter_map(|at| Some((at, n.input(at).ok().filter(|list| list.rank() == 1)?))),
    );
    let Some(length) = lists.iter().map(|(_, list)| list.dim(0)).find(|length| length.constant().is_some()) else {
        return Ok(());
    };
    for (position, list) in lists.into_iter().filter(|(_, list)| list.dim(0).constant().is_none()) {
        n.require_shape(position, &[length])?;
        n.inputs[position] = Value::native(n.slice(list, 0, 0.into(), 1.into(), length));
    }
    Ok(())
}

/// Where a slice of an axis of `size` starts, and how many elements it has.
fn sliced(size: Dim, given_start: Dim, given_end: Dim, step: Dim) -> (Dim, Dim) {
    let backward = step.below(0);
    let position = |given: Dim, low: Dim, high: Dim| match given.constant() {
        Some(open) if open >= SYMBOL_LIMIT => high,
        Some(open) if open <= -SYMBOL_LIMIT => low.smaller(high),
        _ => (given + given.below(0) * size).clamped(low, high),
    };
    let start = position(given_start, 0.into(), size - backward);
    let end = position(given_end, -backward, size - backward);
    let count = backward.select(start - end, end - start).div_ceil(step.larger(-step)).larger(0);
    match (given_start.constant(), given_end.constant(), step.constant()) {
        (Some(from), Some(to), Some(step @ 1..)) if repeats_a_slice(count, size) => {
            short_form(size, from, to).map_or((start, count), |(start, span)| (start, span.div_ceil(step)))
        }
        // Stating the bound lets `x[i : i + 1]` serve where one element is needed.
        (None, None, Some(1)) => {
            let span = (given_end - given_start).constant().filter(|&span| span >= 0);
            let is_unproved = |&span: &i64| count.range().high > span.into();
            (start, span.filter(is_unproved).map_or(count, |span| Atom::Min(count, span.into()).into()))
        }
        _ => (start, count),
    }
}

/// Whether `size` has been clamped before, and `count` holds it more than once. A chain of those grows exponentially.
fn repeats_a_slice(count: Dim, size: Dim) -> bool {
    let is_clamped = size.atoms().iter().any(|atom| matches!(atom, Atom::Min(..) | Atom::Max(..)));
    let weight = count.weight_up_to(MOST_SIZE_WEIGHT);
    is_clamped && weight > LEAST_SHORTENED_WEIGHT && weight >= 2 * size.weight_up_to(MOST_SIZE_WEIGHT / 2)
}

/// The start and length of `from..to` in a form that holds `size` once. The start of an empty slice may lie outside.
/// Unlike those of the general form, such lengths do not cancel when the pieces are joined again.
fn short_form(size: Dim, from: i64, to: i64) -> Option<(Dim, Dim)> {
    let without = |size: Dim, dropped: i64| match size.as_atom() {
        Some(Atom::Max(zero, inner) | Atom::Max(inner, zero)) if zero.is(0) => (inner - dropped).larger(0),
        _ => (size - dropped).larger(0),
    };
    let from = if from <= -SYMBOL_LIMIT { 0 } else { from };
    let dropped_at_end = if to >= SYMBOL_LIMIT { Some(0) } else { (to < 0).then_some(-to) };
    match (from >= 0, dropped_at_end) {
        (true, Some(dropped)) => Some((from.into(), without(size, from + dropped))),
        (true, None) => Some((from.into(), without(size.smaller(to), from))),
        (false, Some(dropped)) => Some((without(size, -from), without(size.smaller(-from), dropped))),
        (false, None) => None,
    }
}

fn split(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    let size = x.dim(axis);
    let count = n.int("num_outputs", n.output_count() as i64)?;
    if count != n.output_count() as i64 {
        return Err(format!("num_outputs is {count}, but the node has {} outputs", n.output_count()));
    }
    let even = size.div_ceil(count);
    let sizes = n.dims("split", 1)?.unwrap_or_else(|| {
        (0..count).map(|piece| if piece + 1 < count { even } else { size - even * piece }).collect()
    });
    require_sizes(n, &sizes)?;
    Ok(split_along(n, x, axis, &sizes)?.into())
}

/// The pieces of `x` that have these sizes along `axis`.
pub fn split_along(n: &mut OnnxNode, x: Tensor, axis: usize, sizes: &[Dim]) -> Result<Vec<Tensor>> {
    let size = x.dim(axis);
    let mut pieces = Vec::new();
    let mut start = Dim::from(0);
    for &length in sizes {
        pieces.push(n.slice(x, axis, start, 1.into(), length));
        start = start + length;
    }
    n.require(start.equals(size), || format!("the pieces [{}] must add up to {size}", list(sizes)))?;
    Ok(pieces)
}

/// `x` without these axes, whose extent is 1.
pub fn without_axes(n: &mut OnnxNode, x: Tensor, axes: &[usize]) -> Tensor {
    let kept: Vec<usize> = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let shape: Vec<Dim> = kept.iter().map(|&axis| x.dim(axis)).collect();
    n.map(&shape, |at| {
        x.at(&kept.iter().zip(at).fold(vec![0.into(); x.rank()], |index, (&axis, &at)| replaced(&index, axis, at)))
    })
}

fn squeeze(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    // As an attribute, an empty list is the same as none.
    let Some(axes) = n.constant_ints("axes", 1)?.filter(|axes| !axes.is_empty() || n.opset() >= 13) else {
        return squeeze_all(n, x);
    };
    let axes = axes_of(&axes, x.rank())?;
    for &axis in &axes {
        let rule = message!("axis {axis} of {} must have size 1", n.describe(0));
        n.require(x.dim(axis).equals(1), || rule.to_string())?;
    }
    Ok(without_axes(n, x, &axes).into())
}

/// `x` without every axis of size 1, by cases for those whose size is dynamic.
fn squeeze_all(n: &mut OnnxNode, x: Tensor) -> Result<Outputs> {
    let mut cases: Vec<(Dim, Vec<usize>)> = vec![(1.into(), Vec::new())];
    for axis in 0..x.rank() {
        let is_one = x.dim(axis).equals(1);
        let kept = cases.iter().map(|(when, axes)| (when.and(is_one.not()), axes.clone()));
        let dropped = cases.iter().map(|(when, axes)| (when.and(is_one), [&axes[..], &[axis]].concat()));
        let finer: Vec<_> = kept.chain(dropped).filter(|&(when, _)| n.is_possible(when)).collect();
        if !finer.is_empty() && (finer.len() <= cases.len() || (finer.len() <= MOST_CASES && n.may_have_cases())) {
            cases = finer;
        } else {
            let rule = message!("axis {axis} of {} must not be 1, which would change the rank", n.describe(0));
            n.require(is_one.not(), || rule.to_string())?;
        }
    }
    let element = n.element_type(0)?;
    Ok(Value::by_cases(cases.into_iter().map(|(when, axes)| (when, without_axes(n, x, &axes))).collect(), element)
        .into())
}

fn transpose(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let order = n.ints("perm")?.map_or(Ok((0..x.rank()).rev().collect()), |perm| axes_of(perm, x.rank()))?;
    if order.len() != x.rank() {
        return Err(format!("perm has {} entries for {}", order.len(), n.describe(0)));
    }
    Ok(n.transpose(x, &order).into())
}

fn unsqueeze(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let axes = n.constant_ints("axes", 1)?.ok_or("the axes are missing")?;
    let rank = x.rank() + axes.len();
    let added = axes_of(&axes, rank)?;
    let kept: Vec<usize> = (0..rank).filter(|axis| !added.contains(axis)).collect();
    let shape = kept
        .iter()
        .zip(x.shape().iter())
        .fold(vec![1.into(); rank], |shape, (&axis, &extent)| replaced(&shape, axis, extent));
    Ok(n.map(&shape, |at| x.at(&kept.iter().map(|&axis| at[axis]).collect::<Vec<_>>())).into())
}
