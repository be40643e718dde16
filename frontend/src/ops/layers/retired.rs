//! Operators that left the standard with opset 10. Models converted from Caffe and Core ML still have them.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        helpers::{
            formula::{AFFINE, PARAMETRIC_SOFTPLUS, SCALED_TANH},
            window::per_axis,
        },
        indexing::shape::{extents, require_sizes},
        math::elementwise::float,
    },
};
use aotc_ir::{DType, Dim, graph::Result};

const RETIRED: &str = "No longer in the standard.";

pub const OPERATORS: &[Operator] = &[
    op("Affine", |n| AFFINE.import(n)).limited(RETIRED),
    op("Crop", crop).limited(RETIRED),
    op("ImageScaler", image_scaler).limited(RETIRED),
    op("ParametricSoftplus", |n| PARAMETRIC_SOFTPLUS.import(n)).limited(RETIRED),
    op("ScaledTanh", |n| SCALED_TANH.import(n)).limited(RETIRED),
];

/// `border` is left, top, right and bottom. `scale` is the height and width to keep, in place of the last two.
fn crop(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let [batch, channels, height, width] = extents(n, 0)?;
    let border = per_axis(n, "border", 4, 0)?;
    let kept: Vec<Dim> = match n.ints("scale")? {
        Some([_, ..]) => per_axis(n, "scale", 2, 0)?.into_iter().map(Dim::from).collect(),
        _ => vec![height - border[1] - border[3], width - border[0] - border[2]],
    };
    require_sizes(n, &[kept[0], kept[1], height - border[1] - kept[0], width - border[0] - kept[1]])?;
    Ok(n.map(&[batch, channels, kept[0], kept[1]], |at| x.at(&[at[0], at[1], at[2] + border[1], at[3] + border[0]]))
        .into())
}

fn image_scaler(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let [_, channels, _, _] = extents(n, 0)?;
    let scale = n.float("scale", 1.0)?;
    let Some(bias @ [_, ..]) = n.floats("bias")? else { return float(n, |x| x * scale) };
    n.require(channels.equals(bias.len()), || format!("there are {} biases for {channels} channels", bias.len()))?;
    let bias = n.constant_of(DType::F32, &[bias.len() as i64], bias.iter().map(|value| value.to_bits().into()));
    Ok(n.map(&x.shape(), |at| x.at(at).mul_add(scale, bias.at(&at[1..2]).cast(x.dtype()))).into())
}
