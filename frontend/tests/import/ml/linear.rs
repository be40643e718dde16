//! Linear models and support vector machines.

use super::*;

#[test]
fn each_transform_of_a_regressor() {
    let cases: [(&str, [f64; 3]); 5] = [
        ("NONE", [0.75, 0.0, -1.0]),
        ("LOGISTIC", [0.67918, 0.5, 0.26894]),
        ("SOFTMAX", [0.60745, 0.28694, 0.10556]),
        ("SOFTMAX_ZERO", [0.85195, 0.0, 0.14805]),
        ("PROBIT", [0.67457, f64::NEG_INFINITY, NAN]),
    ];
    for (transform, expected) in cases {
        let attributes = [
            int("targets", 3),
            float_list("coefficients", &[0.5, 0.25, 1.0, 2.0, -1.0, 0.0]),
            float_list("intercepts", &[0.0, 0.0, 1.0]),
            text("post_transform", transform),
        ];
        Pipeline::of(DType::I32, 2, ml("LinearRegressor", "y", &attributes)).gives(&[2.0, -1.0], &[&expected]);
    }
}

#[test]
fn one_row_of_coefficients_scores_two_classes() {
    let attributes = [
        float_list("coefficients", &[1.0, -2.0]),
        float_list("intercepts", &[0.5]),
        ints("classlabels_ints", &[-1, 7]),
        text("post_transform", "LOGISTIC"),
    ];
    let classifier = Pipeline::of(DType::F64, 2, ml("LinearClassifier", "label, scores", &attributes));
    classifier.gives(&[0.5, 0.0, 0.5, 1.0], &[&[7.0, -1.0], &[0.26894, 0.73106, 0.73106, 0.26894]]);
}

#[test]
fn each_kernel_of_a_support_vector_regressor() {
    // The products with the two vectors are 0 and -5, and the squared distances 10 and 25.
    let cases = [
        ("LINEAR", 5.5),
        ("POLY", 2.0 - 0.125 + 0.5),
        ("RBF", 2.0 * (-1.0_f64).exp() - (-2.5_f64).exp() + 0.5),
        ("SIGMOID", 2.0 * 1_f64.tanh() - 0.5_f64.tanh() + 0.5),
    ];
    for (kernel, expected) in cases {
        let attributes = [
            text("kernel_type", kernel),
            float_list("kernel_params", &[0.1, 1.0, 3.0]),
            int("n_supports", 2),
            float_list("support_vectors", &[2.0, 1.0, 1.0, 3.0]),
            float_list("coefficients", &[2.0, -1.0]),
            float_list("rho", &[0.5]),
        ];
        Pipeline::of(DType::F32, 2, ml("SVMRegressor", "y", &attributes)).gives(&[1.0, -2.0], &[&[expected]]);
    }
}

#[test]
fn classes_vote_in_pairs() {
    let attributes = [
        ints("classlabels_ints", &[10, 20, 30]),
        ints("vectors_per_class", &[1, 1, 1]),
        float_list("support_vectors", &[1.0, 2.0, -3.0]),
        float_list("coefficients", &[1.0, -1.0, -1.0, 2.0, 1.0, -2.0]),
        float_list("rho", &[0.0, 0.5, 1.0]),
    ];
    let classifier = Pipeline::of(DType::F32, 1, ml("SVMClassifier", "label, scores", &attributes));
    classifier.gives(&[1.0, -1.0], &[&[20.0, 30.0], &[-1.0, 5.5, 9.0, 1.0, -4.5, -7.0]]);
}
