//! Steps that move elements: views, gathers and scatters.

use super::{
    case::{Attribute::*, Data, Id},
    generator::{Generator, Step, count},
};
use aotc_frontend::proto::tensor_proto::DataType::{Bool, Float, Int32, Int64};

pub const STEPS: &[Step] = &[
    transpose,
    transpose,
    transpose,
    reshape,
    reshape,
    reshape,
    reshape_by_shape,
    slice,
    slice,
    slice_by_data,
    pad,
    pad,
    concat,
    concat,
    roll,
    expand,
    tile,
    split,
    blocks,
    triangle,
    gather,
    gather_range,
    gather_elements,
    gather_nd,
    scatter,
    compress,
    resize,
];

fn transpose(g: &mut Generator, x: Id) -> Option<Id> {
    let mut order: Vec<i64> = (0..g.shape(x).len() as i64).collect();
    g.rng.shuffle(&mut order);
    g.node("Transpose", &[x], vec![("perm", Ints(order))])
}

/// Joins and splits axes at random factors.
fn reshape(g: &mut Generator, x: Id) -> Option<Id> {
    let old = g.shape(x);
    let mut shape = Vec::new();
    let mut rest = 1;
    for (axis, size) in old.iter().enumerate() {
        rest *= size;
        let factors: Vec<i64> = (1..=rest.min(130)).filter(|factor| rest % factor == 0).collect();
        if let Some(factor) = g.rng.choice(factors).filter(|_| g.chance(35)) {
            shape.push(factor);
            rest /= factor;
        }
        if g.chance(55) || axis + 1 == old.len() {
            shape.push(std::mem::replace(&mut rest, 1));
        }
    }
    let kept = shape.iter().zip(&old).take_while(|(new, old)| new == old).count();
    shape[..kept].fill(0);
    if let Some(axis) = g.rng.choice(kept..shape.len()).filter(|_| g.chance(70)) {
        shape[axis] = -1;
    }
    let shape = g.list(&shape);
    g.node("Reshape", &[x, shape], vec![])
}

/// Reads the elements of a transposed copy in the shape of the original, whatever that is at run time.
fn reshape_by_shape(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.node("Shape", &[x], vec![])?;
    let (_, axis) = g.axis(x)?;
    let moved = transpose(g, x)?;
    let flat = g.node("Flatten", &[moved], vec![("axis", Int(axis))])?;
    if g.chance(40) { Some(flat) } else { g.node("Reshape", &[flat, shape], vec![("allowzero", Int(1))]) }
}

fn sliced(g: &mut Generator, x: Id, range: [i64; 4]) -> Option<Id> {
    let [start, end, axis, step] = range.map(|value| g.list(&[value]));
    g.node("Slice", &[x, start, end, axis, step], vec![])
}

fn slice(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let step = g.one_of(&[1, 1, 1, 2, 3, -1, -1, -2]);
    let size = g.shape(x)[position];
    let near = g.rng.i64(0..=size / 3);
    let far = g.rng.i64(0..=size / 3);
    let low = g.one_of(&[near, near - size, i64::MIN]);
    let high = g.one_of(&[size - far, -1 - far, size + 2, i64::MAX]);
    sliced(g, x, if step > 0 { [low, high, axis, step] } else { [high, low, axis, step] })
}

fn slice_by_data(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x)?;
    let start = g.operand(Int64, &[1], Data::Between(-3, 3), 0);
    let end = g.list(&[i64::MAX]);
    let axis = g.list(&[axis]);
    let y = g.node("Slice", &[x, start, end, axis], vec![])?;
    if g.chance(50) { Some(y) } else { g.node("ReduceMax", &[y, axis], vec![]) }
}

fn pad(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let mode = g.one_of(&["constant", "constant", "constant", "edge", "reflect", "wrap"]);
    let limit = |size: i64| if mode == "constant" { 9 } else { (size - 1).max(0) };
    let pads: Vec<i64> =
        shape.iter().chain(&shape).map(|&size| g.one_of(&[0, 0, 0, 0, 1, 1, 2, 5]).min(limit(size))).collect();
    let crop = |(at, pad): (usize, i64)| {
        if mode == "constant" && pad == 5 && shape[at % shape.len()] > 2 && at % 2 == 0 { -1 } else { pad }
    };
    let pads = g.list(&pads.into_iter().enumerate().map(crop).collect::<Vec<_>>());
    let fill = g.operand(g.kind(x), &[], Data::Noise(2.0), 80);
    let inputs = if g.chance(50) { vec![x, pads] } else { vec![x, pads, fill] };
    g.node("Pad", &inputs, vec![("mode", Text(mode))])
}

fn concat(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let kind = g.kind(x);
    let mut shape = g.shape(x);
    let mut pieces = vec![x];
    for _ in 0..g.rng.usize(1..4) {
        shape[position] = g.size().min(shape[position] + 3);
        let fits = |other: &[i64]| {
            other.len() == shape.len() && (0..shape.len()).all(|at| at == position || other[at] == shape[at])
        };
        let shared = g.earlier(|other| other.kind == kind && fits(&other.shape)).filter(|_| g.chance(60));
        pieces.push(shared.unwrap_or_else(|| g.operand(kind, &shape, Data::Noise(2.0), 30)));
    }
    g.rng.shuffle(&mut pieces);
    g.node("Concat", &pieces, vec![("axis", Int(axis))])
}

fn roll(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x)?;
    let shift = g.rng.i64(-5..6);
    let pieces = [sliced(g, x, [shift, i64::MAX, axis, 1])?, sliced(g, x, [0, shift, axis, 1])?];
    g.node("Concat", &pieces, vec![("axis", Int(axis))])
}

fn expand(g: &mut Generator, x: Id) -> Option<Id> {
    let axis = g.rng.i64(0..=g.shape(x).len() as i64);
    let axes = g.list(&[axis]);
    let x = g.node("Unsqueeze", &[x, axes], vec![])?;
    let shape: Vec<i64> =
        g.shape(x).iter().map(|&size| if size == 1 { g.one_of(&[1, 2, 3, 8, 17]) } else { 1 }).collect();
    let shape = g.list(&shape);
    g.node("Expand", &[x, shape], vec![])
}

fn tile(g: &mut Generator, x: Id) -> Option<Id> {
    let repeats: Vec<i64> = g.shape(x).iter().map(|_| g.one_of(&[1, 1, 2, 3])).collect();
    let repeats = g.list(&repeats);
    g.node("Tile", &[x, repeats], vec![])
}

fn split(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x)?;
    g.result("Split", vec![Some(x)], vec![("axis", Int(axis)), ("num_outputs", Int(2))], 1)
}

fn blocks(g: &mut Generator, x: Id) -> Option<Id> {
    let size = ("blocksize", Int(g.rng.i64(2..4)));
    let mode = g.one_of(&["DCR", "CRD"]);
    g.node("DepthToSpace", &[x], vec![size.clone(), ("mode", Text(mode))])
        .or_else(|| g.node("SpaceToDepth", &[x], vec![size]))
}

fn triangle(g: &mut Generator, x: Id) -> Option<Id> {
    let diagonal = g.operand(Int64, &[], Data::Between(-3, 3), 70);
    let upper = g.flag("upper");
    g.node("Trilu", &[x, diagonal], vec![upper])
}

fn indices(g: &mut Generator, shape: &[i64], size: i64) -> Option<Id> {
    let kind = g.one_of(&[Int64, Int64, Int32]);
    (size > 0).then(|| g.operand(kind, shape, Data::Between(-size, size - 1), 50))
}

fn gather(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let rank = g.rng.usize(..3);
    let shape: Vec<i64> = (0..rank).map(|_| g.size().min(20)).collect();
    let indices = indices(g, &shape, g.shape(x)[position])?;
    g.node("Gather", &[x, indices], vec![("axis", Int(axis))])
}

/// Sliding windows, as exporters write an unfold.
fn gather_range(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let taps = g.rng.i64(1..4);
    let stride = g.rng.i64(1..4);
    let shape = g.node("Shape", &[x], vec![])?;
    let at = g.scalar(Int64, position as f64);
    let [zero, reach, stride] = [0, taps - 1, stride].map(|value| g.scalar(Int64, value as f64));
    let size = g.node("Gather", &[shape, at], vec![])?;
    let end = g.node("Sub", &[size, reach], vec![])?;
    let starts = g.node("Range", &[zero, end, stride], vec![])?;
    let offsets = g.constant(Int64, &[taps, 1], Data::Listed((0..taps).map(|tap| tap as f64).collect()));
    let windows = g.node("Add", &[starts, offsets], vec![])?;
    g.node("Gather", &[x, windows], vec![("axis", Int(axis))])
}

fn gather_elements(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let mut shape = g.shape(x);
    let size = std::mem::replace(&mut shape[position], g.size().min(20));
    let indices = indices(g, &shape, size)?;
    g.node("GatherElements", &[x, indices], vec![("axis", Int(axis))])
}

/// Tuples that index the first axes of `x`, and the shape of what they name.
fn tuples(g: &mut Generator, x: Id) -> Option<(Id, Vec<i64>)> {
    let depth = g.axis(x)?.0 + 1;
    let shape = g.shape(x);
    let rows = g.size().min(9);
    let least = *shape[..depth].iter().min().filter(|&&least| least > 0)?;
    Some((
        g.operand(Int64, &[rows, depth as i64], Data::Between(-least, least - 1), 50),
        [&[rows], &shape[depth..]].concat(),
    ))
}

fn gather_nd(g: &mut Generator, x: Id) -> Option<Id> {
    let (tuples, _) = tuples(g, x)?;
    g.node("GatherND", &[x, tuples], vec![])
}

fn scatter(g: &mut Generator, x: Id) -> Option<Id> {
    let reduction = ("reduction", Text(g.one_of(&["none", "add", "max", "min"])));
    if g.chance(50) {
        let (tuples, shape) = tuples(g, x)?;
        let updates = g.input(g.kind(x), &shape);
        return g.node("ScatterND", &[x, tuples, updates], vec![reduction]);
    }
    let (position, axis) = g.axis(x)?;
    let shape = g.shape(x);
    let indices = indices(g, &shape, shape[position])?;
    let updates = g.input(g.kind(x), &shape);
    g.node("ScatterElements", &[x, indices, updates], vec![("axis", Int(axis)), reduction])
}

/// Gives an axis whose size depends on data.
fn compress(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x)?;
    let flags = g.input(Bool, &[g.shape(x)[position]]);
    g.node("Compress", &[x, flags], vec![("axis", Int(axis))]).filter(|_| g.chance(50))
}

fn resize(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let mode = g.one_of(&["nearest", "nearest", "linear", "cubic"]);
    (g.kind(x) == Float && shape.len() > 2 && (mode == "nearest" || g.affords(64 * count(&shape)))).then_some(())?;
    let scales =
        (0..shape.len()).map(|axis| if axis + 2 < shape.len() { 1.0 } else { g.one_of(&[0.5, 1.0, 1.5, 2.0, 2.0]) });
    let scales = Data::Listed(scales.collect());
    let scales = g.constant(Float, &[shape.len() as i64], scales);
    let coordinates = g.one_of(&["half_pixel", "asymmetric", "align_corners"]);
    let attributes = vec![("mode", Text(mode)), ("coordinate_transformation_mode", Text(coordinates))];
    g.result("Resize", vec![Some(x), None, Some(scales)], attributes, 0).map(|y| g.inexact(y))
}
