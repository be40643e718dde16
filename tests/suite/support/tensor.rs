//! Test data, and how results are compared with it.

use aotc_frontend::{RawTensor, proto::tensor_proto::DataType};
use half::f16;
use std::{fs, path::Path};

#[derive(Clone, PartialEq, Debug)]
pub struct Tensor {
    pub dtype: i32,
    pub shape: Vec<i64>,
    pub data: Vec<u8>,
}

pub struct DataSet {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

impl Tensor {
    pub fn floats(shape: &[i64], values: &[f32]) -> Self {
        let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { dtype: DataType::Float.into(), shape: shape.into(), data }
    }

    fn read(path: &Path) -> Option<Self> {
        let RawTensor { element, shape, data } = RawTensor::decode(fs::read(path).ok()?.into()).unwrap();
        Some(Self { dtype: element.code(), shape, data: data.into() })
    }

    /// `None` for the types that are compared exactly.
    fn reals(&self) -> Option<Vec<f64>> {
        fn decoded<const N: usize>(data: &[u8], decode: impl Fn([u8; N]) -> f64) -> Option<Vec<f64>> {
            Some(data.as_chunks().0.iter().copied().map(decode).collect())
        }
        match DataType::try_from(self.dtype).unwrap() {
            DataType::Float16 => decoded(&self.data, |bytes| f16::from_le_bytes(bytes).into()),
            DataType::Float => decoded(&self.data, |bytes| f32::from_le_bytes(bytes).into()),
            DataType::Double => decoded(&self.data, f64::from_le_bytes),
            _ => None,
        }
    }
}

/// Reads `test_data_set_K/{input,output}_I.pb`.
pub fn data_sets(folder: &Path) -> Vec<DataSet> {
    let tensors = |set: usize, role: &str| -> Vec<Tensor> {
        (0..).map_while(|index| Tensor::read(&folder.join(format!("test_data_set_{set}/{role}_{index}.pb")))).collect()
    };
    let all = (0..).map(|set| DataSet { inputs: tensors(set, "input"), outputs: tensors(set, "output") });
    let sets: Vec<DataSet> = all.take_while(|set| !set.outputs.is_empty()).collect();
    assert!(!sets.is_empty(), "{} has no test data", folder.display());
    sets
}

/// An element passes within `relative × |expected| + absolute + scaled × max|expected|`.
pub struct Tolerance {
    relative: f64,
    absolute: f64,
    scaled: f64,
}

impl Tolerance {
    pub const DEFAULT: Self = Self { relative: 1e-3, absolute: 0.0, scaled: 1e-4 };

    pub fn of(folder: &Path) -> Self {
        let Ok(text) = fs::read_to_string(folder.join("tolerance.json")) else { return Self::DEFAULT };
        let own: serde_json::Value = serde_json::from_str(&text).unwrap();
        let [relative, absolute, scaled] = ["rtol", "atol", "scaled"].map(|key| own[key].as_f64().unwrap());
        Self { relative, absolute, scaled }
    }

    /// Says how `actual` first differs, if it does.
    pub fn check(&self, actual: &Tensor, expected: &Tensor) -> Result<(), String> {
        let [found, wanted] = [actual, expected].map(|tensor| (tensor.dtype, &tensor.shape, tensor.data.len()));
        if found != wanted {
            return Err(format!("its dtype, shape and bytes are {found:?}, not {wanted:?}"));
        }
        let Some((actual, expected)) = actual.reals().zip(expected.reals()) else {
            let at = actual.data.iter().zip(&expected.data).position(|(a, b)| a != b);
            return at.map_or(Ok(()), |at| Err(format!("byte {at} is {}, not {}", actual.data[at], expected.data[at])));
        };
        let largest = expected.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
        let floor = self.absolute + self.scaled * largest;
        let is_close = |got: f64, want: f64| {
            if want.is_finite() {
                (got - want).abs() <= self.relative * want.abs() + floor
            } else {
                got == want || (got.is_nan() && want.is_nan())
            }
        };
        let at = actual.iter().zip(&expected).position(|(&got, &want)| !is_close(got, want));
        at.map_or(Ok(()), |at| Err(format!("element {at} is {}, not {}", actual[at], expected[at])))
    }
}
