//! Data with a few holes: NaN, infinities, no-data values and subnormals. What they do not reach must stay right.

use super::{
    Reference,
    case::{Attribute::*, Case, Data, dtype},
    findings::agrees,
    generator::Generator,
    layers::{large_convolution, strided_convolution},
};
use crate::{back_end::BackEnd, isolated};
use aotc_frontend::proto::tensor_proto::DataType::Float;
use aotc_interpreter::Array;
use aotc_ir::scalar;
use fastrand::Rng;

const VALUES: [f64; 8] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e20, -3.4e38, -32768.0, 9999.0, 1e-41];
const MOST_PER_INPUT: usize = 3;

/// `inputs` with holes in their noise, and again with NaN in the same places, which shows all that they reach.
pub fn with_holes(case: &Case, inputs: &[Array]) -> Option<[Vec<Array>; 2]> {
    let mut rng = Rng::with_seed(case.seed);
    let mut holed = inputs.to_vec();
    let mut marked = inputs.to_vec();
    // A NaN would hide what the others do.
    let value = VALUES[rng.usize(..VALUES.len())];
    for (number, (id, data, _)) in case.inputs().enumerate() {
        let dtype = dtype(case.values[id].kind);
        let width = dtype.bytes();
        let count = inputs[number].bytes.len() / width;
        if !dtype.is_float() || !matches!(data, Data::Noise(_)) {
            continue;
        }
        for _ in 0..(count / 8).min(MOST_PER_INPUT) {
            let start = rng.usize(..count) * width;
            for (arrays, value) in [(&mut holed, value), (&mut marked, f64::NAN)] {
                let bytes = scalar::from_f64(dtype, value).to_le_bytes();
                arrays[number].bytes[start..][..width].copy_from_slice(&bytes[..width]);
            }
        }
    }
    (holed != inputs).then_some([holed, marked])
}

/// `actual`, with the elements of `clean` wherever one of the `spoiled` runs differs from that.
pub fn outside_reach(case: &Case, clean: &[Array], spoiled: &[Vec<Array>], mut actual: Vec<Array>) -> Vec<Array> {
    for (number, kind) in case.output_types().into_iter().enumerate() {
        let width = dtype(kind).bytes();
        let elements = actual[number].bytes.chunks_mut(width).zip(clean[number].bytes.chunks(width));
        for (position, (element, unspoiled)) in elements.enumerate() {
            if spoiled.iter().any(|run| run[number].bytes[position * width..][..width] != *unspoiled) {
                element.copy_from_slice(unspoiled);
            }
        }
    }
    actual
}

#[test]
fn winograd_spreads_no_hole() {
    let back_ends = BackEnd::available();
    for seed in 0..22 {
        let case = isolated(|| {
            let mut g = Generator::new(seed, 1 << 20);
            let convolution = if seed < 16 { large_convolution } else { strided_convolution };
            let y = convolution(&mut g).expect("the importer takes a convolution");
            g.with_outputs(vec![y])
        });
        let case = case.unwrap();
        let reference = Reference::new(&case).unwrap().expect("the importer takes the graph");
        let back_end = back_ends[seed as usize % back_ends.len()];
        assert_eq!(reference.check(&case, back_end), Ok(()), "on {back_end:?}:\n{case}");
    }
}

/// The first channel is in large units, and hides nothing. A centre tap of 0 lets nothing through.
#[test]
fn a_no_data_value_stays_out_of_what_weighs_it_by_zero() {
    const CHANNELS: usize = 32;
    const SIDE: usize = 26;
    let mut rng = Rng::with_seed(0);
    let mut noise = |scale: f64| (rng.f64() - 0.5) * scale;
    let mut pixels =
        Vec::from_iter((0..CHANNELS * SIDE * SIDE).map(|at| noise(if at < SIDE * SIDE { 1e5 } else { 1.0 })));
    pixels[(SIDE + 9) * SIDE + 13] = -32768.0;
    let weight = |at: usize| match (at / 9 % CHANNELS, at % 9) {
        (0, _) => noise(1e-5),
        (_, 4) => 0.0,
        _ => noise(1.0),
    };
    let weights = Vec::from_iter((0..CHANNELS * CHANNELS * 9).map(weight));
    agrees(|g| {
        let [channels, side] = [CHANNELS as i64, SIDE as i64];
        let x = g.operand(Float, &[1, channels, side, side], Data::Listed(pixels), 0);
        let w = g.constant(Float, &[channels, channels, 3, 3], Data::Listed(weights));
        let y = g.rounded("Conv", &[x, w], vec![("pads", Ints(vec![1; 4]))])?;
        // The hole's own pixel, and every second one around it.
        let bounds = [[1, 1], [side, side], [2, 3], [2, 2]].map(|values| g.list(&values));
        Some(vec![g.node("Slice", &[&[y], &bounds[..]].concat(), vec![])?])
    });
}

#[test]
fn subnormals_count_wherever_a_later_step_magnifies_them() {
    agrees(|g| {
        let tiny = g.operand(Float, &[9, 40], Data::Noise(1e-39), 0);
        let w = g.constant(Float, &[40, 19], Data::Noise(2.0));
        let product = g.rounded("MatMul", &[tiny, w], vec![])?;
        let huge = g.scalar(Float, 1e38);
        let floor = g.scalar(Float, 1e-45);
        let magnitude = g.node("Abs", &[tiny], vec![])?;
        let positive = g.node("Add", &[magnitude, floor], vec![])?;
        let scores = g.operand(Float, &[9, 40], Data::Noise(45.0), 0);
        let shares = g.rounded("Softmax", &[scores], vec![])?;
        Some(vec![
            g.rounded("Mul", &[product, huge], vec![])?,
            g.rounded("Log", &[positive], vec![])?,
            g.rounded("Div", &[tiny, positive], vec![])?,
            g.node("Sign", &[tiny], vec![])?,
            g.rounded("Log", &[shares], vec![])?,
        ])
    });
}
