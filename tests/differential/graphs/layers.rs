//! The layers of networks: products, convolutions, pools and norms. Weights keep results at about 1.

use super::{
    case::{Attribute::*, Attributes, Data, Id},
    generator::{Generator, Step, count},
};
use aotc_frontend::proto::tensor_proto::DataType::{self, Int8, Int32, Int64, Uint8};

pub const STEPS: &[Step] = &[
    matmul,
    matmul,
    matmul,
    gemm,
    attention,
    convolution,
    convolution,
    convolution,
    convolution,
    transposed_convolution,
    pool,
    pool,
    softmax,
    norm,
    norm,
];

fn weights(g: &mut Generator, kind: DataType, shape: &[i64], terms: i64) -> Id {
    g.operand(kind, shape, Data::Noise(1.5 / (terms.max(1) as f64).sqrt()), 75)
}

/// The shape of a factor for `x`, and whether it stands on the left.
pub fn matrix_for(g: &mut Generator, x: Id) -> Option<(Vec<i64>, bool)> {
    let shape = g.shape(x);
    let other = g.size();
    let is_left = g.chance(25);
    g.affords(count(&shape) * other).then_some(())?;
    let (batch, matrix) = shape.split_at(shape.len().saturating_sub(2));
    let depth = *if is_left { matrix.first() } else { matrix.last() }?;
    let mut own: Vec<i64> =
        batch[g.rng.usize(..=batch.len())..].iter().map(|&size| g.one_of(&[size, size, 1])).collect();
    own.extend(if is_left { [other, depth] } else { [depth, other] });
    Some((if g.chance(5) { vec![depth] } else { own }, is_left))
}

fn matmul(g: &mut Generator, x: Id) -> Option<Id> {
    (g.is_float(x) || [Int32, Int64].contains(&g.kind(x))).then_some(())?;
    let (shape, is_left) = matrix_for(g, x)?;
    let depth = shape[shape.len().saturating_sub(if is_left { 1 } else { 2 })];
    let w = weights(g, g.kind(x), &shape, depth);
    g.rounded("MatMul", &if is_left { [w, x] } else { [x, w] }, vec![])
}

fn gemm(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let kind = g.kind(x);
    let columns = g.size();
    let flips_a = g.chance(30);
    let flips_b = g.chance(50);
    (shape.len() == 2 && g.is_float(x) && g.affords(count(&shape) * columns)).then_some(())?;
    let depth = shape[usize::from(!flips_a)];
    let w = weights(g, kind, &if flips_b { [columns, depth] } else { [depth, columns] }, depth);
    let bias = weights(g, kind, &[columns], 1);
    let alpha = g.one_of(&[1.0, 0.5]);
    g.rounded(
        "Gemm",
        &[x, w, bias],
        vec![("transA", Int(flips_a.into())), ("transB", Int(flips_b.into())), ("alpha", Float(alpha))],
    )
}

/// `softmax(x xᵀ / depth) x`
fn attention(g: &mut Generator, x: Id) -> Option<Id> {
    let shape = g.shape(x);
    let (_, &[rows, depth]) = shape.split_last_chunk()?;
    (g.is_float(x) && g.affords(2 * count(&shape) * rows)).then_some(())?;
    let mut order: Vec<i64> = (0..shape.len() as i64).collect();
    order.swap(shape.len() - 2, shape.len() - 1);
    let queries = g.rounded("Tanh", &[x], vec![])?;
    let keys = g.node("Transpose", &[x], vec![("perm", Ints(order))])?;
    let scores = g.rounded("MatMul", &[queries, keys], vec![])?;
    let scale = g.scalar(g.kind(x), 1.0 / depth.max(1) as f64);
    let scaled = g.rounded("Mul", &[scores, scale], vec![])?;
    let shares = g.rounded("Softmax", &[scaled], vec![])?;
    g.rounded("MatMul", &[shares, x], vec![])
}

/// A kernel for the spatial axes of `x`, and its strides, dilations and pads.
fn window(g: &mut Generator, x: Id, is_pool: bool) -> Option<(Vec<i64>, Attributes)> {
    let axes = g.shape(x).len().checked_sub(2).filter(|axes| (1..4).contains(axes))?;
    let is_square = g.chance(50);
    let mut each = |choices: &[i64]| {
        let first = g.one_of(choices);
        (0..axes).map(|_| if is_square { first } else { g.one_of(choices) }).collect::<Vec<i64>>()
    };
    let kernel = each(&[1, 1, 2, 3, 3, 3, 4, 5, 7]);
    let strides = each(&[1, 1, 1, 2, 2, 3]);
    let dilations = each(&[1, 1, 1, 1, 2]);
    let pad = |(at, pad): (usize, i64)| if is_pool { pad.min(kernel[at % axes] - 1) } else { pad };
    let pads = [each(&[0, 1, 1, 2, 3]), each(&[0, 1, 1, 2, 3])].concat().into_iter().enumerate().map(pad).collect();
    let padding = if g.chance(15) {
        ("auto_pad", Text(g.one_of(&["SAME_UPPER", "SAME_LOWER", "VALID"])))
    } else {
        ("pads", Ints(pads))
    };
    Some((
        kernel.clone(),
        vec![("kernel_shape", Ints(kernel)), ("strides", Ints(strides)), ("dilations", Ints(dilations)), padding],
    ))
}

/// The number of groups, and the channels and filters of each.
fn groups(g: &mut Generator, channels: i64) -> [i64; 3] {
    let divisors: Vec<i64> = (1..=channels).filter(|groups| channels % groups == 0).collect();
    let any = g.rng.choice(divisors).unwrap_or(1);
    let groups = g.one_of(&[1, 1, 1, any, channels.max(1)]);
    [groups, channels / groups, if groups == 1 { g.size() } else { g.one_of(&[1, 1, 1, 2, 3, 4, 8, 17]) }]
}

/// The shape of a convolution's weight for `x`, and its attributes.
pub fn filters_for(g: &mut Generator, x: Id) -> Option<(Vec<i64>, Attributes)> {
    let (kernel, mut attributes) = window(g, x, false)?;
    let shape = g.shape(x);
    let [groups, channels, filters] = groups(g, shape[1]);
    let padded: i64 = shape[2..].iter().map(|size| size + 2).product();
    g.affords(shape[0].max(1) * shape[1] * padded * count(&kernel) * filters / 2).then_some(())?;
    attributes.push(("group", Int(groups)));
    Some(([&[groups * filters, channels], &kernel[..]].concat(), attributes))
}

fn convolution(g: &mut Generator, x: Id) -> Option<Id> {
    g.is_float(x).then_some(())?;
    let (shape, attributes) = filters_for(g, x)?;
    let w = weights(g, g.kind(x), &shape, count(&shape[1..]));
    let bias = weights(g, g.kind(x), &shape[..1], 1);
    let used = g.one_of(&[2, 3, 3]);
    g.rounded("Conv", &[x, w, bias][..used], attributes)
}

fn transposed_convolution(g: &mut Generator, x: Id) -> Option<Id> {
    let (kernel, mut attributes) = window(g, x, true)?;
    let shape = g.shape(x);
    let kind = g.kind(x);
    let [groups, channels, filters] = groups(g, shape[1]);
    (g.is_float(x) && g.affords(4 * count(&shape) * count(&kernel) * filters)).then_some(())?;
    attributes.push(("group", Int(groups)));
    let w = weights(g, kind, &[&[shape[1], filters], &kernel[..]].concat(), channels * count(&kernel));
    let bias = weights(g, kind, &[groups * filters], 1);
    g.rounded("ConvTranspose", &[x, w, bias], attributes)
}

/// A 3×3 or 3×3×3 convolution with enough work for Winograd's algorithm at every lane count.
pub fn large_convolution(g: &mut Generator) -> Option<Id> {
    let channels = g.one_of(&[16, 17, 24, 32, 40]);
    let filters = g.one_of(&[17, 18, 33, 48]);
    let axes = g.one_of(&[2, 2, 2, 3]);
    let pixels = 50_000 / channels / (filters as u64).div_ceil(16) as i64 / if axes == 3 { 6 } else { 1 };
    let batch = g.one_of(&[1, 1, 2]);
    let height = g.rng.i64(5..30);
    let shape = [&[batch, channels], &[4][..axes - 2], &[height, pixels / batch / height + 3]].concat();
    g.allow(60_000);
    let x = g.operand(DataType::Float, &shape, Data::Noise(2.0), 0);
    let kernel = vec![3; axes];
    let scale = Data::Noise(1.5 / ((channels * count(&kernel)) as f64).sqrt());
    let w = g.constant(DataType::Float, &[&[filters, channels], &kernel[..]].concat(), scale);
    let bias = weights(g, DataType::Float, &[filters], 1);
    let pads = (0..2 * axes).map(|_| g.one_of(&[1, 1, 1, 0, 2])).collect();
    g.rounded("Conv", &[x, w, bias], vec![("pads", Ints(pads))])
}

/// One with a stride of 2 along some of its axes, likewise.
pub fn strided_convolution(g: &mut Generator) -> Option<Id> {
    let [channels, filters] = [g.one_of(&[48, 65]), g.one_of(&[96, 130])];
    let strides = g.one_of(&[&[2, 2][..], &[2, 2], &[1, 2], &[2, 1]]).to_vec();
    let lengths = Vec::from_iter(strides.iter().map(|stride| g.rng.i64(13..16) * stride + g.rng.i64(0..2)));
    g.allow(80_000);
    let x = g.operand(DataType::Float, &[&[1, channels], &lengths[..]].concat(), Data::Noise(2.0), 0);
    let w = g.constant(DataType::Float, &[filters, channels, 3, 3], Data::Noise(0.5 / (channels as f64).sqrt()));
    let pads = (0..4).map(|_| g.one_of(&[1, 1, 0])).collect();
    g.rounded("Conv", &[x, w], vec![("pads", Ints(pads)), ("strides", Ints(strides))])
}

/// One with long or dilated filters, along one axis or two, likewise.
pub fn long_convolution(g: &mut Generator) -> Option<Id> {
    let [channels, filters] = [g.one_of(&[16, 24]), g.one_of(&[48, 65])];
    let lengths = if g.chance(60) { vec![g.rng.i64(200..300)] } else { vec![g.rng.i64(18..22), g.rng.i64(18..22)] };
    let choices: &[i64] = if lengths.len() == 1 { &[3, 5, 7, 11] } else { &[1, 3, 5] };
    let kernel = Vec::from_iter(lengths.iter().map(|_| g.one_of(choices)));
    let dilations = Vec::from_iter(lengths.iter().map(|_| g.one_of(&[1, 2, 2, 3])));
    g.allow(60_000);
    let x = g.operand(DataType::Float, &[&[1, channels], &lengths[..]].concat(), Data::Noise(2.0), 0);
    let scale = Data::Noise(1.5 / ((channels * count(&kernel)) as f64).sqrt());
    let w = g.constant(DataType::Float, &[&[filters, channels], &kernel[..]].concat(), scale);
    let same = Vec::from_iter(kernel.iter().zip(&dilations).map(|(taps, dilation)| taps / 2 * dilation));
    let pads = same.repeat(2).into_iter().map(|pad| g.one_of(&[pad, pad, 0])).collect();
    g.rounded("Conv", &[x, w], vec![("pads", Ints(pads)), ("dilations", Ints(dilations))])
}

fn pool(g: &mut Generator, x: Id) -> Option<Id> {
    let (kernel, mut attributes) = window(g, x, true)?;
    (g.is_float(x) || [Int8, Uint8].contains(&g.kind(x))).then_some(())?;
    g.affords(count(&g.shape(x)) * count(&kernel)).then_some(())?;
    attributes.push(g.flag("ceil_mode"));
    match g.rng.u8(..6) {
        0 if g.is_exact(x) => g.result("MaxPool", vec![Some(x)], attributes, 1),
        1 if g.is_float(x) => g.rounded("GlobalAveragePool", &[x], vec![]),
        2 | 3 if g.is_float(x) => {
            attributes.push(g.flag("count_include_pad"));
            g.rounded("AveragePool", &[x], attributes)
        }
        _ => g.node("MaxPool", &[x], attributes),
    }
}

fn softmax(g: &mut Generator, x: Id) -> Option<Id> {
    let (_, axis) = g.axis(x).filter(|_| g.is_float(x))?;
    let operator = g.one_of(&["Softmax", "Softmax", "LogSoftmax"]);
    let axis = g.one_of(&[axis, -1]);
    g.rounded(operator, &[x], vec![("axis", Int(axis))])
}

fn norm(g: &mut Generator, x: Id) -> Option<Id> {
    let (position, axis) = g.axis(x).filter(|_| g.is_float(x))?;
    let shape = g.shape(x);
    let kind = g.kind(x);
    // A large epsilon keeps a nearly constant row from magnifying its rounding errors.
    let mut attributes = vec![("epsilon", Float(0.1))];
    let channels = shape.get(1..2).unwrap_or_default();
    let (operator, parameters) = match g.rng.u8(..6) {
        0 => ("InstanceNormalization", channels),
        1 => ("BatchNormalization", channels),
        2 => {
            attributes.push(("num_groups", Int(groups(g, *channels.first()?)[0])));
            ("GroupNormalization", channels)
        }
        3 => {
            attributes.push(("axis", Int(axis)));
            ("LayerNormalization", &shape[position..])
        }
        _ => ("LayerNormalization", &shape[shape.len() - 1..]),
    };
    let mut inputs = vec![x, weights(g, kind, parameters, 1), weights(g, kind, parameters, 1)];
    if operator == "BatchNormalization" {
        inputs.extend([weights(g, kind, parameters, 1), g.constant(kind, parameters, Data::Between(1, 3))]);
    }
    g.rounded(operator, &inputs, attributes)
}
