//! Keys, categories and strings.

use super::*;
use aotc_ir::metadata::Legend;

impl Pipeline {
    /// The strings that the first output stands for.
    fn strings(&self, x: &[f64]) -> Vec<String> {
        let Some(Legend::Labels(labels)) = imported(&self.proto).outputs[0].legend.clone() else {
            panic!("the output has no labels")
        };
        self.try_run(x).unwrap()[0].iter().map(|&position| labels[position as usize].clone()).collect()
    }
}

#[test]
fn a_label_encoder_finds_every_key_in_lists_of_any_length() {
    for count in 1..=9 {
        let keys: Vec<i64> = (0..count).map(|at| at * 7 % 11 - 5).collect();
        let values: Vec<f32> = keys.iter().map(|&key| key as f32 / 2.0).collect();
        let attributes =
            [ints("keys_int64s", &keys), float_list("values_floats", &values), float("default_float", 99.0)];
        let x: Vec<f64> = (-7..7).map(f64::from).collect();
        let expected: Vec<f64> = x.iter().map(|&x| if keys.contains(&(x as i64)) { x / 2.0 } else { 99.0 }).collect();
        Pipeline::of(DType::I64, 2, ml("LabelEncoder", "y", &attributes)).gives(&x, &[&expected]);
    }
}

#[test]
fn a_float_key_may_be_nan_or_either_zero() {
    let attributes = [
        tensor_attribute(doubles("keys_tensor", &[4], &[NAN, 0.0, -0.1, -0.1])),
        tensor_attribute(integers("values_tensor", &[1, 2, 3, 4])),
        tensor_attribute(integers("default_tensor", &[-9])),
    ];
    let encoder = Pipeline::of(DType::F64, 1, ml("LabelEncoder", "y", &attributes));
    encoder.gives(&[-0.0, -NAN, -0.1, (-0.1_f32).into()], &[&[2.0, 1.0, 3.0, -9.0]]);
}

#[test]
fn a_table_may_hold_floats_of_16_bits() {
    for (element, patterns) in [(DataType::Float16, [0x3c00, 0xc000]), (DataType::Bfloat16, [0x3f80, 0xc000])] {
        let table = |name, patterns: &[u16]| {
            let data = patterns.iter().flat_map(|pattern| pattern.to_le_bytes()).collect();
            tensor_attribute(raw(name, element, &[patterns.len() as i64], data))
        };
        let attributes =
            [ints("keys_int64s", &[7, 8]), table("values_tensor", &patterns), table("default_tensor", &[0])];
        let nodes = vec![ml("LabelEncoder", "narrow", &attributes), node("Cast", "narrow", "y", &[int("to", 1)])];
        Pipeline::new(DType::I64, 1, nodes, Vec::new()).gives(&[8.0, 7.0, 9.0], &[&[-2.0, 1.0, 0.0]]);
    }
}

#[test]
fn an_unknown_category_gives_zeros_or_fails() {
    let encoder = |zeros| {
        Pipeline::of(DType::F32, 1, ml("OneHotEncoder", "y", &[ints("cats_int64s", &[4, -1]), int("zeros", zeros)]))
    };
    encoder(1).gives(&[-1.0, 4.5, 2.0], &[&[0.0, 1.0, 1.0, 0.0, 0.0, 0.0]]);
    encoder(0).gives(&[-1.0], &[&[0.0, 1.0]]);
    assert_eq!(encoder(0).try_run(&[2.0]), None);
}

#[test]
fn strings_are_moved_joined_and_mapped_back() {
    let mapping = [ints("cats_int64s", &[5, -2]), texts("cats_strings", "dog, cat"), text("default_string", "?")];
    let mut nodes = vec![
        ml("CategoryMapper", "names", &mapping),
        node("Reshape", "names, flat", "row", &[]),
        node("Concat", "more, row", "joined", &[int("axis", 0)]),
        node("Cast", "joined", "y", &[int("to", DataType::String as i64)]),
    ];
    let constants = vec![integers("flat", &[-1]), strings("more", "emu, cat, emu")];
    let x = [-2.0, 0.0, 5.0];
    let pipeline = |nodes: &[NodeProto]| Pipeline::new(DType::I64, 1, nodes.into(), constants.clone());
    assert_eq!(pipeline(&nodes).strings(&x), ["emu", "cat", "emu", "cat", "?", "dog"]);

    nodes.push(node("ai.onnx.ml.CategoryMapper", "y", "z", &mapping));
    pipeline(&nodes).gives(&x, &[&[-1.0, -2.0, -1.0, -2.0, -1.0, 5.0]]);

    nodes[4] = node("Cast", "y", "z", &[int("to", DataType::Int64 as i64)]);
    assert_refused(&pipeline(&nodes).proto, "strings are given where numbers are needed");
}
