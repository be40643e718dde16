//! A product with weights that are quantized in blocks along the depth, as sums of integers.
//!
//! ```text
//! y[i, j] = sum(b: f32(sum(k: bytes[i, b, k] * code[j, b, k]) - zero * sum(k: bytes[i, b, k])) * t[j, b] * s[i, b])
//! ```
//!
//! Each block of a row of activations becomes signed integers, usually bytes, with a scale `s` of its own.

use crate::{Binary, Composite, DType, Dim, Expr, Operand, Tensor, analysis::dot::flipped};

/// Adds a map of this shape and element, or finds an equal one.
pub type MapMaker<'a> = dyn FnMut(&[Dim], &dyn Fn(&[Dim]) -> Expr) -> Tensor + 'a;

/// One column of weights, each of which is `(code − zero) × scale`.
pub struct BlockColumn<'a> {
    /// Of a block and a step in it. A code of 8 bits is a `u8`, and a narrower one an unsigned field.
    pub code: &'a dyn Fn(Dim, Dim) -> Expr,
    /// Of a block. Without it the middle code is zero.
    pub zero: Option<&'a dyn Fn(Dim) -> Expr>,
    pub scale: &'a dyn Fn(Dim) -> Expr,
    pub bits: i64,
    /// What the activations that it multiplies are rounded to: `i8` or `i16`.
    pub rounding: DType,
}

/// The result for the `row` of `activations`, whose last two axes are the blocks and their steps.
pub fn byte_block_product(map: &mut MapMaker, activations: Tensor, row: &[Dim], column: &BlockColumn) -> Expr {
    let shape = activations.shape();
    let (&block, per_block) = shape.split_last().expect("activations are in blocks");
    let rank = per_block.len();
    let element = |x: Tensor, at: &[Dim], step: Dim| x.at(&[at, &[step]].concat());
    let largest = map(per_block, &|at| Expr::reduce(Binary::Max, &[block], |k| element(activations, at, k[0]).abs()));
    let most = column.rounding.range().high as i64;
    let scales = map(per_block, &|at| largest.at(at) / most);
    let inverses = map(per_block, &|at| {
        let largest = largest.at(at);
        largest.equals(0).select(largest, most.like(largest) / largest)
    });
    let bytes = map(&shape, &|at| {
        let steps = activations.at(at) * inverses.at(&at[..rank]);
        Composite::Quantize.of(&[steps, 0.like(steps), (-most - 1).like(steps), most.like(steps)]).cast(column.rounding)
    });
    // As in every integer product, a pass chooses between these and the bytes.
    let halves = map(&shape, &|at| bytes.at(at).cast(DType::I16));

    // Whole bytes are multiplied as signed ones, whose middle is 0 already.
    let is_signed = column.bits == 8;
    let middle = 1 << (column.bits - 1);
    let usual_zero = if column.zero.is_some() { 1 } else { middle };
    let totals = (column.zero.is_some() || !is_signed).then(|| {
        map(per_block, &|at| Expr::sum(&[block], |k| element(bytes, at, k[0]).cast(DType::I32)) * -usual_zero)
    });
    Expr::sum(&per_block[rank - 1..], |b| {
        let own = [row, b].concat();
        let code = |step: Dim| (column.code)(b[0], step);
        let weight = |step: Dim| if is_signed { flipped(code(step)).cast(DType::I32) } else { code(step) };
        let products = Expr::sum(&[block], |k| element(halves, &own, k[0]).cast(DType::I32) * weight(k[0]));
        let zero = column.zero.map(|zero| zero(b[0]) - if is_signed { middle } else { 0 });
        let offset = totals.map(|totals| zero.map_or(totals.at(&own), |zero| totals.at(&own) * zero));
        let centered = offset.map_or(products, |offset| products + offset);
        centered.cast(DType::F32) * (column.scale)(b[0]) * scales.at(&own)
    })
}
