//! Views that repeat, interleave, mask or reverse the elements of a tensor.

use super::{
    gather::index_input,
    shape::{extents, require_sizes, sizes},
};
use crate::{
    ElementType,
    node::{OnnxNode, Outputs, axes_of, axis_of},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{
    DType, Dim, Expr,
    graph::{Result, replaced},
};

pub const OPERATORS: &[Operator] = &[
    op("CenterCropPad", center_crop_pad),
    op("DepthToSpace", depth_to_space),
    op("EyeLike", eye_like),
    op("OneHot", one_hot),
    op("ReverseSequence", reverse_sequence),
    op("SpaceToDepth", space_to_depth),
    op("Tile", tile),
    op("Trilu", trilu),
];

fn center_crop_pad(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let target = sizes(n, 1)?;
    let axes = n.ints("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| axes_of(axes, x.rank()))?;
    if axes.len() != target.len() {
        return Err(format!("{} must have {} entries", n.describe(1), axes.len()));
    }
    let mut pads = vec![(Dim::from(0), Dim::from(0)); x.rank()];
    for (&axis, &size) in axes.iter().zip(&target) {
        let growth = size - x.dim(axis);
        let before = growth.larger(0) / 2 - (-growth).larger(0) / 2;
        pads[axis] = (before, growth - before);
    }
    Ok(n.pad(x, &pads, Expr::int(x.dtype(), 0)).into())
}

/// The block's side, and whether the channel is the outer part of the depth (CRD) or the inner (DCR).
fn blocks(n: &OnnxNode) -> Result<(i64, bool)> {
    let side = Some(n.required_int("blocksize")?).filter(|side| (1..1 << 24).contains(side));
    Ok((side.ok_or("blocksize must be positive")?, n.choice("mode", &["DCR", "CRD"])? == "CRD"))
}

fn depth_to_space(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let [batch, depth, height, width] = extents(n, 0)?;
    let (side, is_channel_outer) = blocks(n)?;
    let area = side * side;
    let input = n.describe(0);
    n.require((depth % area).equals(0), || format!("the channels of {input} must be a multiple of {area}"))?;
    let y = n.map(&[batch, depth / area, height * side, width * side], |at| {
        let offset = at[2] % side * side + at[3] % side;
        let source = if is_channel_outer { at[1] * area + offset } else { offset * (depth / area) + at[1] };
        x.at(&[at[0], source, at[2] / side, at[3] / side])
    });
    Ok(y.into())
}

fn space_to_depth(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let [batch, channels, height, width] = extents(n, 0)?;
    let (side, is_channel_outer) = blocks(n)?;
    let area = side * side;
    let input = n.describe(0);
    let divides = (height % side).equals(0).and((width % side).equals(0));
    n.require(divides, || format!("the height and width of {input} must be multiples of {side}"))?;
    let y = n.map(&[batch, channels * area, height / side, width / side], |at| {
        let (channel, offset) =
            if is_channel_outer { (at[1] / area, at[1] % area) } else { (at[1] % channels, at[1] / channels) };
        x.at(&[at[0], channel, at[2] * side + offset / side, at[3] * side + offset % side])
    });
    Ok(y.into())
}

fn eye_like(n: &mut OnnxNode) -> Result<Outputs> {
    let shape = extents::<2>(n, 0)?;
    let diagonal = n.int("k", 0)?;
    let element = n.optional_int("dtype")?.map_or(n.element_type(0), ElementType::from_code)?;
    let diagonal = n.integer(Expr::index(diagonal));
    Ok(Value::Tensor(n.map(&shape, |at| element.convert(Expr::condition((at[1] - at[0]).equals(diagonal)))), element)
        .into())
}

fn one_hot(n: &mut OnnxNode) -> Result<Outputs> {
    let indices = n.input(0)?;
    let values = n.input(2)?;
    let depth = n.scalar_input(1)?.ok_or("the depth is missing")?;
    let axis = n.axis(-1, indices.rank() + 1)?;
    let depth = n.integer(depth);
    let wraps = n.opset() >= 11;
    require_sizes(n, &[depth])?;
    let [off, on] = n.elements(values)?[..] else { return Err(format!("{} must have two elements", n.describe(2))) };
    let y = n.map(&[&indices.shape()[..axis], &[depth], &indices.shape()[axis..]].concat(), |at| {
        let index = indices.at(&[&at[..axis], &at[axis + 1..]].concat()).cast(DType::I64);
        let is_hot = index.equals(at[axis]);
        if wraps { is_hot | index.equals(at[axis] - depth) } else { is_hot }.select(on, off)
    });
    Ok(Value::Tensor(y, n.element_type(2)?).into())
}

fn reverse_sequence(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let lengths = index_input(n, 1)?;
    let batch = axis_of(n.int("batch_axis", 1)?, x.rank())?;
    let time = axis_of(n.int("time_axis", 0)?, x.rank())?;
    if batch == time {
        return Err("batch_axis and time_axis must differ".into());
    }
    n.require_shape(1, &[x.dim(batch)])?;
    let fault = n.message("a sequence length is out of range");
    let y = n.map(&x.shape(), |at| {
        lengths.at(&[at[batch]]).lookup(x.dim(time) + 1, &fault, |length| {
            x.at(&replaced(at, time, at[time].below(length).select(length - 1 - at[time], at[time])))
        })
    });
    Ok(y.into())
}

fn tile(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let repeats = sizes(n, 1)?;
    if repeats.len() != x.rank() {
        return Err(format!("{} must have one entry per axis of {}", n.describe(1), n.describe(0)));
    }
    let shape: Vec<Dim> = x.shape().iter().zip(&repeats).map(|(&extent, &times)| extent * times).collect();
    let source =
        |at: &[Dim]| -> Vec<Dim> { at.iter().zip(x.shape().iter()).map(|(&at, &extent)| at % extent).collect() };
    Ok(n.map(&shape, |at| x.at(&source(at))).into())
}

fn trilu(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let is_upper = n.flag("upper", true)?;
    let row = x.rank().checked_sub(2).ok_or_else(|| format!("{} must have rank 2 or more", n.describe(0)))?;
    let diagonal = n.scalar_input(1)?.map_or(0.into(), |diagonal| n.integer(diagonal));
    let y = n.map(&x.shape(), |at| {
        let offset = at[row + 1] - at[row];
        Expr::condition(if is_upper { offset.at_least(diagonal) } else { diagonal.at_least(offset) })
            .select(x.at(at), 0)
    });
    Ok(y.into())
}
