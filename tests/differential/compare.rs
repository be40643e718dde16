//! Whether two runs gave the same outputs.

use aotc::data::compare::{Bounds, Difference, Pair, Tolerance};
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::Array;
use aotc_loader::{DType, Tensor};

/// Integers must be equal. Floats may differ by `tolerance` times the largest of their tensor, or times 1.
pub fn same_outputs(expected: &[Array], actual: &[Array], types: &[DataType], tolerance: f64) -> Result<(), String> {
    assert_eq!((expected.len(), actual.len()), (types.len(), types.len()));
    for (number, ((expected, actual), &kind)) in expected.iter().zip(actual).zip(types).enumerate() {
        if (&expected.shape, expected.bytes.len()) != (&actual.shape, actual.bytes.len()) {
            return Err(format!("output {number} has the shape {:?} instead of {:?}", actual.shape, expected.shape));
        }
        let wanted = elements(expected, kind);
        let given = elements(actual, kind);
        let scaled = Tolerance { rtol: 0.0, atol: 0.0, scaled: tolerance }.bounds(&wanted);
        let bounds = scaled.map(|bounds| Bounds { absolute: bounds.absolute.max(tolerance), ..bounds });
        let Difference { failures, first, .. } = Pair::new(&given, &wanted, bounds)?.difference();
        if let Some(first) = first {
            return Err(format!("output {number} of shape {:?} differs in {failures} places: {first}", actual.shape));
        }
    }
    Ok(())
}

/// A vector of the floats, or of the bytes of any other type.
fn elements(array: &Array, kind: DataType) -> Tensor<'_> {
    let dtype = match kind {
        DataType::Float => DType::FLOAT32,
        DataType::Double => DType::FLOAT64,
        _ => DType::UINT8,
    };
    let count = 8 * array.bytes.len() as i64 / i64::from(dtype.bits());
    Tensor::from_bytes(dtype, &[count], &array.bytes[..]).expect("the bytes are whole elements")
}
