//! The data that a case runs on, and how its results are compared.

use aotc_interpreter::Array;
use aotc_ir::{
    DType, Var,
    graph::{Graph, Port},
    scalar,
};
use std::{collections::BTreeMap, ops::Range};

/// Relative to an output's largest element. Winograd's rounding comes closest to it.
const TOLERANCE: f64 = 1e-4;

pub type Sizes<'a> = BTreeMap<&'a str, i64>;

/// Signed noise, which depends on a tensor's name alone.
#[derive(Default)]
pub struct Noise<'a> {
    /// The integers of the tensors that the header lists.
    pub ranges: BTreeMap<&'a str, Range<i64>>,
}

impl Noise<'_> {
    pub fn elements(&self, name: &str, dtype: DType, count: usize) -> Vec<u8> {
        let seed = name.bytes().fold(0, |seed: u64, letter| seed.rotate_left(8) ^ u64::from(letter));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut element = || match self.ranges.get(name) {
            Some(range) => scalar::cast(DType::I64, dtype, random.i64(range.clone()) as u64),
            None if dtype.is_float() => scalar::from_f64(dtype, 2.0 * random.f64() - 1.0),
            None if dtype == DType::Bool => random.bool().into(),
            None => random.u64(..),
        };
        (0..count).flat_map(|_| element().to_le_bytes().into_iter().take(dtype.bytes())).collect()
    }

    pub fn inputs(&self, graph: &Graph, sizes: &Sizes) -> Vec<Array> {
        let size = |symbol: Var| *sizes.get(&symbol.to_string()[..]).expect("a run gives every dynamic size");
        let input = |port: &Port| {
            let shape: Vec<i64> = port.shape.iter().map(|extent| extent.evaluate(&size)).collect();
            let count = shape.iter().product::<i64>() as usize;
            Array { bytes: self.elements(&port.name, port.storage.dtype(), count), shape }
        };
        graph.inputs.iter().map(input).collect()
    }
}

/// Whether two runs of `graph` gave the same outputs. Only floats may differ, and only by rounding.
pub fn agree(graph: &Graph, expected: &[Array], actual: &[Array]) -> Result<(), String> {
    for (number, port) in graph.outputs.iter().enumerate() {
        let dtype = port.storage.dtype();
        let expected = &expected[number];
        let actual = &actual[number];
        if expected == actual {
            continue;
        }
        if expected.shape != actual.shape || !dtype.is_float() {
            return Err(format!("the output {:?} differs", port.name));
        }
        let count = expected.bytes.len() / dtype.bytes();
        let value = |array: &Array, at: usize| scalar::to_f64(dtype, scalar::read(dtype, &array.bytes, at));
        let largest = (0..count).map(|at| value(expected, at).abs()).filter(|x| x.is_finite()).fold(0.0, f64::max);
        for at in 0..count {
            let wanted = value(expected, at);
            let found = value(actual, at);
            let is_close = wanted == found || (wanted - found).abs() <= TOLERANCE * largest;
            if !is_close {
                return Err(format!("element {at} of {:?} is {found}, not {wanted}", port.name));
            }
        }
    }
    Ok(())
}
