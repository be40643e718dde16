//! Whether two runs gave the same outputs.

use aotc_frontend::proto::tensor_proto::DataType;
use aotc_ir::{DType, interpret::Array, scalar};

/// Integers must be equal. Floats may differ by `tolerance` times the largest of their tensor, or times 1.
pub fn same_outputs(expected: &[Array], actual: &[Array], types: &[DataType], tolerance: f64) -> Result<(), String> {
    assert_eq!((expected.len(), actual.len()), (types.len(), types.len()));
    for (number, ((expected, actual), &kind)) in expected.iter().zip(actual).zip(types).enumerate() {
        if (&expected.shape, expected.bytes.len()) != (&actual.shape, actual.bytes.len()) {
            return Err(format!("output {number} has the shape {:?} instead of {:?}", actual.shape, expected.shape));
        }
        let wanted = numbers(expected, kind);
        let given = numbers(actual, kind);
        let largest = wanted.iter().filter(|x| x.is_finite()).fold(1f64, |largest, x| largest.max(x.abs()));
        let allowed = if matches!(kind, DataType::Float | DataType::Double) { tolerance * largest } else { 0.0 };
        let agree = |a: f64, b: f64| a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan());
        let wrong: Vec<usize> = (0..wanted.len()).filter(|&at| !agree(wanted[at], given[at])).collect();
        if let Some(&at) = wrong.first() {
            return Err(format!(
                "output {number} of shape {:?} differs in {} places, first at {at} with {} instead of {}",
                actual.shape,
                wrong.len(),
                given[at],
                wanted[at]
            ));
        }
    }
    Ok(())
}

/// Floats as they are, and anything else as its bytes.
fn numbers(array: &Array, kind: DataType) -> Vec<f64> {
    let dtype = match kind {
        DataType::Float => DType::F32,
        DataType::Double => DType::F64,
        _ => DType::U8,
    };
    (0..array.bytes.len() / dtype.bytes())
        .map(|at| scalar::to_f64(dtype, scalar::read(dtype, &array.bytes, at)))
        .collect()
}
