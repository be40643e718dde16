//! What random graphs have found, and its kin, on every back end.

use super::{
    Reference,
    case::{Attribute::*, Body, Data, Id},
    generator::Generator,
};
use crate::{back_end::BackEnd, isolated};
use aotc_frontend::proto::tensor_proto::DataType::{Bool, Double, Float, Int8, Int32, Int64, Uint8};

/// `build` gives the outputs.
pub fn agrees(build: impl FnOnce(&mut Generator) -> Option<Vec<Id>> + Send) {
    let built = isolated(|| {
        let mut g = Generator::new(0, 1 << 20);
        let outputs = build(&mut g).expect("the importer takes every node");
        g.with_outputs(outputs)
    });
    let case = built.unwrap();
    let reference = Reference::new(&case).unwrap().expect("the importer takes the graph");
    for back_end in BackEnd::available() {
        assert_eq!(reference.check(&case, back_end), Ok(()), "on {back_end:?}:\n{case}");
    }
}

/// An SSE instruction faults on an operand in memory that is not aligned to 16 bytes.
#[test]
fn operands_need_no_alignment() {
    agrees(|g| {
        let mut outputs = Vec::new();
        for kind in [Float, Int32] {
            for operator in ["Less", "Greater", "Equal", "LessOrEqual", "Add", "Sub", "Mul", "Min", "Max"] {
                let operands = [g.input(kind, &[3, 13]), g.input(kind, &[3, 13])];
                outputs.push(g.node(operator, &operands, vec![])?);
            }
        }
        Some(outputs)
    });
}

/// Two such products overflow 16 bits, and every depth leaves another part of a group over.
#[test]
fn products_of_extreme_bytes_are_exact() {
    agrees(|g| {
        let mut outputs = Vec::new();
        for (depth, kinds) in (61..).zip([[Uint8, Int8], [Uint8, Uint8], [Int8, Int8], [Int8, Uint8]]) {
            for weights_percent in [0, 100] {
                let x = g.operand(kinds[0], &[1, depth, 3, 5], Data::Extreme, 0);
                let w = g.operand(kinds[1], &[19, depth, 3, 3], Data::Extreme, weights_percent);
                let x_zero = g.operand(kinds[0], &[], Data::Extreme, weights_percent);
                let w_zero = g.operand(kinds[1], &[19], Data::Extreme, weights_percent);
                outputs.push(g.node("ConvInteger", &[x, w, x_zero, w_zero], vec![("pads", Ints(vec![1, 0, 2, 1]))])?);
                let a = g.operand(kinds[0], &[7, depth], Data::Extreme, 0);
                let b = g.operand(kinds[1], &[depth, 19], Data::Extreme, weights_percent);
                outputs.push(g.node("MatMulInteger", &[a, b, x_zero, w_zero], vec![])?);
            }
        }
        Some(outputs)
    });
}

/// A register tile decodes the weights for one row itself, and must not read past the last column.
#[test]
fn narrow_weights_of_any_width_serve_one_row() {
    agrees(|g| {
        let mut outputs = Vec::new();
        for (rows, columns, scales) in [(1, 64, 64), (1, 67, 67), (2, 131, 1), (3, 200, 200), (9, 67, 67)] {
            let x = g.input(Float, &[rows, 70]);
            let w = g.constant(Int8, &[70, columns], Data::Noise(2.0));
            let scale = g.constant(Float, &[scales], Data::Noise(0.01));
            let w = g.node("DequantizeLinear", &[w, scale], vec![])?;
            outputs.push(g.node("MatMul", &[x, w], vec![])?);
        }
        Some(outputs)
    });
}

/// AVX2 adds two products in 16 bits only where the weights keep that sum from saturating.
#[test]
fn weights_on_both_sides_of_seven_bits_are_exact() {
    agrees(|g| {
        let x = g.operand(Uint8, &[7, 67], Data::Between(253, 255), 0);
        let mut outputs = Vec::new();
        for (least, greatest) in [(63, 64), (-64, -63), (64, 65), (-65, -64)] {
            let w = g.constant(Int8, &[67, 19], Data::Between(least, greatest));
            outputs.push(g.node("MatMulInteger", &[x, w], vec![])?);
        }
        Some(outputs)
    });
}

/// A check in a branch is no fact, so cost models take this window to be longer than its input.
#[test]
fn an_extent_may_be_estimated_below_zero() {
    agrees(|g| {
        let holds = g.input(Bool, &[]);
        let x = g.input(Float, &[31, 64, 3]);
        let w = g.input(Float, &[3, 64, 5]);
        let convolved = g.node("Conv", &[x, w], vec![("strides", Ints(vec![2])), ("pads", Ints(vec![1, 1]))])?;
        let kept = g.node("Identity", &[x], vec![])?;
        let body = |only: Id| Graph(Body { parameters: vec![], first: only, results: vec![only] });
        let y = g.node("If", &[holds], vec![("then_branch", body(kept)), ("else_branch", body(convolved))])?;
        g.make_dynamic(w, 2);
        Some(vec![y])
    });
}

/// Taps that meet only padding are skipped, unless a weight would make NaN of it or the padding is a zero point.
#[test]
fn wide_dilations_mostly_meet_padding() {
    agrees(|g| {
        let window = || vec![("dilations", Ints(vec![4, 9])), ("pads", Ints(vec![4, 9, 5, 8]))];
        let x = g.input(Float, &[2, 35, 5, 14]);
        let mut outputs = Vec::new();
        let mut one_infinity = vec![0.1; 19 * 35 * 9];
        one_infinity[0] = f64::INFINITY;
        for weights in [Data::Noise(0.1), Data::Listed(one_infinity)] {
            let w = g.constant(Float, &[19, 35, 3, 3], weights);
            outputs.push(g.node("Conv", &[x, w], window())?);
        }
        let codes = g.input(Uint8, &[1, 35, 5, 14]);
        let w = g.constant(Int8, &[19, 35, 3, 3], Data::Extreme);
        for zero in [0.0, 7.0] {
            let zero = g.scalar(Uint8, zero);
            outputs.push(g.node("ConvInteger", &[codes, w, zero], window())?);
        }
        g.make_dynamic(x, 3);
        Some(outputs)
    });
}

/// Lookups that were written out from one share an index, and are all checked ahead of the loop along the lanes.
#[test]
fn written_out_lookups_keep_their_own_positions() {
    agrees(|g| {
        let table = g.input(Float, &[11, 40]);
        let rows = g.operand(Int32, &[5, 3], Data::Between(0, 10), 0);
        let bags = g.node("Gather", &[table, rows], vec![])?;
        let axes = g.list(&[1]);
        Some(vec![g.node("ReduceSum", &[bags, axes], vec![])?])
    });
}

/// Sizes on both sides of each tile's edge, in every shape that a window or a strided load can take.
#[test]
fn long_windows_share_their_loops() {
    agrees(|g| {
        let mut outputs = Vec::new();
        for (channels, filters, side, stride) in [(3, 1, 7, 1), (17, 0, 9, 1), (2, 0, 6, 2), (4, 3, 3, 1)] {
            let x = g.input(Float, &[1, channels, 13, 37]);
            let window = || vec![("pads", Ints(vec![side / 2, 1, 2, side / 2])), ("strides", Ints(vec![stride; 2]))];
            let groups = if filters == 0 { channels } else { 1 };
            let w = g.constant(Float, &[filters.max(groups), channels / groups, side, side], Data::Noise(0.1));
            outputs.push(g.node("Conv", &[x, w], [window(), vec![("group", Int(groups))]].concat())?);
            for pool in ["MaxPool", "AveragePool"] {
                outputs.push(g.node(pool, &[x], [window(), vec![("kernel_shape", Ints(vec![side; 2]))]].concat())?);
            }
            if stride == 1 {
                g.make_dynamic(x, 3);
            }
        }
        Some(outputs)
    });
}

/// One library serves a row and many, with and without packing, in lanes of both widths.
#[test]
fn both_variants_of_a_product_agree() {
    agrees(|g| {
        let mut outputs = Vec::new();
        for (kind, rows) in [(Float, 1), (Float, 9), (Double, 2), (Double, 7)] {
            let x = g.input(kind, &[rows, 70]);
            let weights = g.constant(kind, &[70, 45], Data::Noise(0.1));
            let hidden = g.node("MatMul", &[x, weights], vec![])?;
            let keys = g.input(kind, &[53, 45]);
            outputs.push(g.node("Gemm", &[hidden, keys], vec![("transB", Int(1))])?);
            g.make_dynamic(x, 0);
        }
        Some(outputs)
    });
}

/// A routine's vectors compare them with one of its variables, which is no load.
#[test]
fn the_least_of_many_longs_are_found() {
    agrees(|g| {
        let x = g.input(Int64, &[70]);
        g.make_dynamic(x, 0);
        let count = g.list(&[2]);
        Some(vec![g.node("TopK", &[x, count], vec![("largest", Int(0))])?])
    });
}

/// These have no vector form, and their operand is a tile's sums, which are in registers.
#[test]
fn an_epilogue_may_go_lane_by_lane() {
    agrees(|g| {
        let mut product = |kind| {
            let x = g.input(Int32, &[16, 33]);
            let x = g.node("Cast", &[x], vec![("to", Int(kind as i64))])?;
            let weights = g.constant(kind, &[33, 64], Data::Between(-3, 3));
            g.node("MatMul", &[x, weights], vec![])
        };
        let [shifted, divided, floats] = [product(Int32)?, product(Int32)?, product(Float)?];
        let amounts = g.constant(Int32, &[1, 64], Data::Between(1, 31));
        let shifted = g.node("BitShift", &[shifted, amounts], vec![("direction", Text("RIGHT"))])?;
        let divided = g.node("Div", &[divided, amounts], vec![])?;
        let longs = g.node("Cast", &[floats], vec![("to", Int(Int64 as i64))])?;
        let truncated = g.node("Cast", &[longs], vec![("to", Int(Float as i64))])?;
        Some(vec![shifted, divided, truncated])
    });
}
