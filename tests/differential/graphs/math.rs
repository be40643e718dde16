//! The vector formulas for `f32` functions on every back end, against libm over the whole range.

use super::case::{Case, Data, Source, Value};
use crate::back_end::BackEnd;
use aotc_frontend::proto::tensor_proto::DataType::Float;
use aotc_ir::{DType, Unary, scalar};

/// The error allowed, relative to the result, in units of `f32::EPSILON`.
const UNITS: f32 = 4.0;
const FUNCTIONS: [(&str, Unary); 7] = [
    ("Exp", Unary::Exp),
    ("Log", Unary::Log),
    ("Tanh", Unary::Tanh),
    ("Erf", Unary::Erf),
    ("Atan", Unary::Atan),
    ("Sin", Unary::Sin),
    ("Cos", Unary::Cos),
];

/// Subnormals are left out, since they may be flushed to zero.
fn arguments() -> Vec<f32> {
    let edges =
        [0.0, f32::NAN, f32::INFINITY, f32::MAX, f32::MIN_POSITIVE, 1.0, 4.0, 9.1, 87.3, 88.722_83, 88.722_84, 104.0];
    let everywhere = (0..1 << 31).step_by(400_009).map(f32::from_bits);
    let closely = (0..5000).map(|at| (at as f32 * 0.002).powi(2));
    // Where a sine or cosine is nearly 0, with the closest of all floats first. Large and small angles share vectors.
    let quarter_turns = (1..3000).map(|at| (f64::from(at * at % 90_001) * std::f64::consts::FRAC_PI_2) as f32);
    let zeros = [7.729_179e28, 252.898_21, 65535.996, 65536.0].into_iter().chain(quarter_turns);
    edges
        .into_iter()
        .chain(everywhere)
        .chain(closely)
        .chain(zeros)
        .filter(|x| !x.is_subnormal())
        .flat_map(|x| [x, -x])
        .collect()
}

#[test]
fn vector_math_agrees_with_libm() {
    let arguments = arguments();
    let value = |source| Value { kind: Float, shape: vec![arguments.len() as i64], source, is_exact: false };
    let input = value(Source::Input(Data::Listed(arguments.iter().map(|&x| x.into()).collect()), vec![None]));
    let nodes = FUNCTIONS
        .map(|(operator, _)| value(Source::Node { operator, inputs: vec![Some(0)], attributes: vec![], result: 0 }));
    let case = Case { seed: 0, values: [&[input][..], &nodes].concat(), outputs: (1..=nodes.len()).collect() };
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.onnx");
    std::fs::write(&model, case.encode()).unwrap();
    for back_end in BackEnd::available() {
        let outputs = back_end.run(&model, &case.runs(), &[Float], nodes.len()).unwrap().remove(0).unwrap();
        for ((name, op), output) in FUNCTIONS.into_iter().zip(outputs) {
            assert_eq!(output.shape, [arguments.len() as i64]);
            for (&x, &bytes) in arguments.iter().zip(output.bytes.as_chunks().0) {
                let y = f32::from_le_bytes(bytes);
                let exact = f32::from_bits(scalar::unary(op, DType::F32, x.to_bits().into()) as u32);
                // Results and intermediate values next to the subnormals may be flushed too.
                let is_close = exact.is_finite()
                    && (y - exact).abs() <= (UNITS * f32::EPSILON * exact.abs()).max(4.0 * f32::MIN_POSITIVE);
                assert!(
                    is_close || y == exact || (y.is_nan() && exact.is_nan()),
                    "{name}({x:e}) is {exact:e}, not {y:e} as on {back_end:?}"
                );
            }
        }
    }
}
