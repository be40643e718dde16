//! The patterns in which the compiler does less than the graph says, in random forms and under random schedules.

use super::{
    Reference,
    case::{Attribute::*, Data, Id},
    generator::Generator,
    layers::long_convolution,
};
use crate::{back_end::BackEnd, isolated};
use aotc_frontend::proto::tensor_proto::DataType::{Float, Int64};
use aotc_targets::Cpu;

const SEEDS: u64 = 10;

fn agrees_in_all_forms(build: fn(&mut Generator) -> Option<Id>) {
    let back_ends = BackEnd::available();
    for seed in 0..SEEDS {
        let case = isolated(|| {
            let mut g = Generator::new(seed, 1 << 20);
            let y = build(&mut g).expect("the importer takes every node");
            g.with_outputs(vec![y])
        });
        let case = case.unwrap();
        let reference = Reference::new(&case).unwrap().expect("the importer takes the graph");
        let rescheduled = BackEnd::Rescheduled(Cpu::named("x86-64-v2"), seed);
        for back_end in [back_ends[seed as usize % back_ends.len()], rescheduled] {
            assert_eq!(reference.check(&case, back_end), Ok(()), "on {back_end:?}:\n{case}");
        }
    }
}

fn linear(g: &mut Generator, x: Id, columns: i64) -> Option<Id> {
    let steps = *g.shape(x).last()?;
    let w = g.constant(Float, &[steps, columns], Data::Noise(0.3));
    g.rounded("MatMul", &[x, w], vec![])
}

/// A band of keys, less those that the data hides. Some rows see no key at all.
fn masked_attention(g: &mut Generator) -> Option<Id> {
    let length = g.rng.i64(40..110);
    let x = g.operand(Float, &[2, length, 16], Data::Noise(1.0), 0);
    g.make_dynamic(x, 1);
    let keys = g.node("Transpose", &[x], vec![("perm", Ints(vec![0, 2, 1]))])?;
    let scores = g.rounded("MatMul", &[x, keys], vec![])?;

    let first = g.scalar(Int64, 0.0);
    let feature = g.node("Gather", &[x, first], vec![("axis", Int(2))])?;
    let axis = g.list(&[1]);
    let feature = g.node("Unsqueeze", &[feature, axis], vec![])?;
    let threshold = g.one_of(&[-2.0, -0.5, 0.5]);
    let threshold = g.scalar(Float, threshold);
    let is_kept = g.node("Greater", &[feature, threshold], vec![])?;
    let shape = g.node("Shape", &[scores], vec![])?;
    let mut sees = g.node("Expand", &[is_kept, shape], vec![])?;
    for (is_upper, offsets) in [(0, [0, 5, 999]), (1, [-3, -30, -999])] {
        let offset = g.one_of(&offsets);
        let offset = g.scalar(Int64, offset.into());
        sees = g.node("Trilu", &[sees, offset], vec![("upper", Int(is_upper))])?;
    }
    let [zero, hidden] = [0.0, -3e38].map(|value| g.scalar(Float, value));
    let masked = if g.chance(50) {
        g.node("Where", &[sees, scores, hidden], vec![])?
    } else {
        let mask = g.node("Where", &[sees, zero, hidden], vec![])?;
        g.rounded("Add", &[scores, mask], vec![])?
    };
    let shares = g.rounded("Softmax", &[masked], vec![])?;
    g.rounded("MatMul", &[shares, x], vec![])
}

/// Gathered, repeated and plain rows side by side, with more rows or fewer than the table has.
fn product_of_copies(g: &mut Generator) -> Option<Id> {
    let nodes = g.one_of(&[5, 60]);
    let table = g.operand(Float, &[nodes, 16], Data::Noise(1.0), 0);
    let rows = g.operand(Int64, &[30], Data::Between(-1, 0), 0);
    if g.chance(60) {
        g.make_dynamic(table, 0);
        g.make_dynamic(rows, 0);
    }
    let gathered = g.node("Gather", &[table, rows], vec![])?;
    let pooled = g.rounded("ReduceMax", &[table], vec![])?;
    let global = g.operand(Float, &[1, 16], Data::Noise(1.0), 0);
    let global = g.rounded("Add", &[global, pooled], vec![])?;
    let shape = g.node("Shape", &[gathered], vec![])?;
    let repeated = g.node("Expand", &[global, shape], vec![])?;
    let plain = g.rounded("Tanh", &[gathered], vec![])?;
    let mut pieces = [gathered, repeated, plain, plain];
    g.rng.shuffle(&mut pieces);
    let joined = g.node("Concat", &pieces, vec![("axis", Int(1))])?;
    linear(g, joined, 19)
}

/// A 1×1 convolution of images that have been resized to match, as in a decoder's head.
fn product_of_resized(g: &mut Generator) -> Option<Id> {
    let fine = g.operand(Float, &[1, 16, 9, 12], Data::Noise(1.0), 0);
    let coarse = g.operand(Float, &[1, 64, 3, 5], Data::Noise(1.0), 0);
    let nothing = g.constant(Float, &[0], Data::Noise(1.0));
    let sizes = g.list(&[1, 64, 9, 12]);
    let mode = g.one_of(&["linear", "linear", "cubic", "nearest"]);
    let resized = g.rounded("Resize", &[coarse, nothing, nothing, sizes], vec![("mode", Text(mode))])?;
    let joined = g.node("Concat", &[resized, fine], vec![("axis", Int(1))])?;
    let w = g.constant(Float, &[19, 80, 1, 1], Data::Noise(0.3));
    g.rounded("Conv", &[joined, w], vec![])
}

/// A 1×1 convolution of the regions that a detector has pooled.
fn product_of_regions(g: &mut Generator) -> Option<Id> {
    let image = g.operand(Float, &[1, 64, 3, 4], Data::Noise(1.0), 0);
    let corners = g.operand(Float, &[7, 4], Data::Noise(4.0), 0);
    let images = g.list(&[0; 7]);
    let sampling = g.one_of(&[0, 2]);
    let bins = vec![("output_height", Int(4)), ("output_width", Int(5)), ("sampling_ratio", Int(sampling))];
    let pooled = g.rounded("RoiAlign", &[image, corners, images], bins)?;
    let w = g.constant(Float, &[19, 64, 1, 1], Data::Noise(0.3));
    g.rounded("Conv", &[pooled, w], vec![])
}

/// Two layers with no activation between them, of which the first may widen its rows or narrow them.
fn two_layers(g: &mut Generator) -> Option<Id> {
    let steps = g.one_of(&[3, 9, 50]);
    let x = g.operand(Float, &[2, 7, steps], Data::Noise(1.0), 0);
    g.make_dynamic(x, 1);
    let hidden = linear(g, x, 21)?;
    let bias = g.constant(Float, &[21], Data::Noise(1.0));
    let hidden = g.rounded("Add", &[bias, hidden], vec![])?;
    let joined = if g.chance(50) { g.node("Concat", &[x, hidden], vec![("axis", Int(2))])? } else { hidden };
    linear(g, joined, 19)
}

fn few_rows_of_a_network(g: &mut Generator) -> Option<Id> {
    let x = masked_attention(g)?;
    let hidden = linear(g, x, 24)?;
    let shares = g.rounded("Softmax", &[hidden], vec![])?;
    let y = linear(g, shares, 9)?;
    let [start, end] = g.one_of(&[[0, 1], [-1, i64::MAX], [-4, -1], [2, 5]]);
    let bounds = [start, end, 1].map(|value| g.list(&[value]));
    g.node("Slice", &[&[y], &bounds[..]].concat(), vec![])
}

#[test]
fn a_mask_is_a_bound() {
    agrees_in_all_forms(masked_attention);
}

#[test]
fn rows_are_multiplied_before_they_are_copied() {
    agrees_in_all_forms(product_of_copies);
    agrees_in_all_forms(product_of_resized);
    agrees_in_all_forms(product_of_regions);
}

#[test]
fn the_weights_of_two_layers_are_multiplied_first() {
    agrees_in_all_forms(two_layers);
}

#[test]
fn only_what_is_read_is_computed() {
    agrees_in_all_forms(few_rows_of_a_network);
}

#[test]
fn winograd_takes_long_and_dilated_filters() {
    agrees_in_all_forms(long_convolution);
}
