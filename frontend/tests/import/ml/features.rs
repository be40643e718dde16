//! Preparing and picking features.

use super::*;
use aotc_ir::metadata::{Classes, Legend};

#[test]
fn a_scaler_takes_any_number_and_checks_its_width() {
    let scaler = ml("Scaler", "y", &[float_list("offset", &[1.0, -2.0]), float_list("scale", &[0.5])]);
    for dtype in [DType::F32, DType::F64, DType::I32, DType::I64] {
        Pipeline::of(dtype, 2, scaler.clone()).gives(&[4.0, -7.0, 0.0, 1.0], &[&[1.5, -2.5, -0.5, 1.5]]);
    }
    assert_refused(&Pipeline::of(DType::F32, 3, scaler).proto, "offset has 2 values");
}

#[test]
fn a_normalizer_leaves_a_row_of_zeros() {
    for (norm, first, second) in [("MAX", -4.0 / 3.0, 1.0), ("L1", -4.0 / 7.0, 3.0 / 7.0), ("L2", -0.8, 0.6)] {
        let normalizer = Pipeline::of(DType::I64, 2, ml("Normalizer", "y", &[text("norm", norm)]));
        normalizer.gives(&[-4.0, 3.0, 0.0, 0.0], &[&[first, second, 0.0, 0.0]]);
    }
}

#[test]
fn an_imputer_replaces_nan_or_a_number() {
    let of_nan = [float("replaced_value_float", f32::NAN), float_list("imputed_value_floats", &[7.0, -8.0])];
    Pipeline::of(DType::F32, 2, ml("Imputer", "y", &of_nan)).gives(&[NAN, 0.0, -1.0, NAN], &[&[7.0, 0.0, -1.0, -8.0]]);
    let of_zero = [float_list("imputed_value_floats", &[7.0])];
    Pipeline::of(DType::F64, 2, ml("Imputer", "y", &of_zero)).gives(&[NAN, 0.0], &[&[NAN, 7.0]]);
    let of_integer = [int("replaced_value_int64", -1), ints("imputed_value_int64s", &[5, 6])];
    Pipeline::of(DType::I32, 2, ml("Imputer", "y", &of_integer)).gives(&[0.0, -1.0], &[&[0.0, 6.0]]);
}

#[test]
fn a_binarizer_does_not_round_its_threshold() {
    let binarizer = Pipeline::of(DType::I64, 3, ml("Binarizer", "y", &[float("threshold", -0.5)]));
    binarizer.gives(&[-1.0, 0.0, 1.0], &[&[0.0, 1.0, 1.0]]);
}

#[test]
fn an_extractor_checks_its_indices() {
    let extractor = node("ai.onnx.ml.ArrayFeatureExtractor", "table, x", "y", &[]);
    let table = floats("table", &[2, 3], &[1.0, -2.0, 3.0, 4.0, 5.0, -6.0]);
    let pipeline = Pipeline::new(DType::I64, 1, vec![extractor], vec![table]);
    pipeline.gives(&[2.0, 0.0], &[&[3.0, 1.0, -6.0, 4.0]]);
    assert_eq!(pipeline.try_run(&[3.0]), None);
    assert_eq!(pipeline.try_run(&[-1.0]), None);
}

#[test]
fn a_vectorizer_cuts_and_pads() {
    let vectorizer = node("ai.onnx.ml.FeatureVectorizer", "x, x", "y", &[ints("inputdimensions", &[1, 3])]);
    let expected = [1.0, 1.0, -2.0, 0.0, 3.0, 3.0, 4.0, 0.0];
    Pipeline::of(DType::I32, 2, vectorizer).gives(&[1.0, -2.0, 3.0, 4.0], &[&expected]);
}

#[test]
fn a_final_zip_map_leaves_its_matrix_and_its_keys() {
    let zip_map = ml("ZipMap", "maps", &[ints("classlabels_int64s", &[7, -3])]);
    let then =
        |operator| Pipeline::new(DType::F32, 2, vec![zip_map.clone(), node(operator, "maps", "y", &[])], Vec::new());
    then("Identity").gives(&[0.25, -0.75], &[&[0.25, -0.75]]);
    let keys = Legend::Keys(Classes::Integers([7, -3].into()));
    assert_eq!(imported(&then("Identity").proto).outputs[0].legend, Some(keys));
    assert_refused(&then("Relu").proto, "a sequence of maps is given");
    assert_refused(&Pipeline::of(DType::F32, 3, zip_map).proto, "a column for each of the 2 keys");
}
