//! The `ai.onnx.ml` operators in the interpreter. `tests/models/classical` has real exports, for the back ends.

mod encoders;
mod features;
mod linear;
mod trees;

use crate::support::*;
use aotc_frontend::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, tensor_proto::DataType};
use aotc_interpreter::{Array, run_graph};
use aotc_ir::{DType, scalar};

const NAN: f64 = f64::NAN;

/// An operator of this domain, from `x` to `outputs`.
fn ml(operator: &str, outputs: &str, attributes: &[AttributeProto]) -> NodeProto {
    node(&format!("ai.onnx.ml.{operator}"), "x", outputs, attributes)
}

/// A model whose input `x` has any number of rows, and whose outputs are the last node's.
struct Pipeline {
    proto: ModelProto,
    dtype: DType,
    columns: usize,
}

impl Pipeline {
    fn new(dtype: DType, columns: usize, nodes: Vec<NodeProto>, constants: Vec<TensorProto>) -> Self {
        let element = DataType::try_from(aotc_frontend::ElementType::native(dtype).code()).unwrap();
        let output = nodes.last().unwrap().output.iter().map(|name| untyped(name)).collect();
        let input = vec![input("x", element, &[-1, columns as i64])];
        Self { proto: model(GraphProto { input, output, ..graph(nodes, constants) }), dtype, columns }
    }

    fn of(dtype: DType, columns: usize, node: NodeProto) -> Self {
        Self::new(dtype, columns, vec![node], Vec::new())
    }

    /// The elements of each output, or `None` if the run fails.
    fn try_run(&self, x: &[f64]) -> Option<Vec<Vec<f64>>> {
        let graph = imported(&self.proto);
        let stored =
            |&value: &f64| scalar::from_f64(self.dtype, value).to_le_bytes().into_iter().take(self.dtype.bytes());
        let shape = vec![(x.len() / self.columns) as i64, self.columns as i64];
        let outputs = run_graph(&graph, &[Array { shape, bytes: x.iter().flat_map(stored).collect() }]).ok()?;
        let numbers = |(array, dtype): (&Array, DType)| {
            let count = array.bytes.len() / dtype.bytes();
            (0..count).map(|at| scalar::to_f64(dtype, scalar::read(dtype, &array.bytes, at))).collect()
        };
        Some(outputs.iter().zip(graph.outputs.iter().map(|port| port.storage.dtype())).map(numbers).collect())
    }

    #[track_caller]
    fn gives(&self, x: &[f64], expected: &[&[f64]]) {
        let outputs = self.try_run(x).expect("the run succeeds");
        let is_close = |(got, wanted): (&f64, &f64)| {
            got == wanted || (got - wanted).abs() < 1e-4 || got.is_nan() && wanted.is_nan()
        };
        let agrees =
            |(got, wanted): (&Vec<f64>, &&[f64])| got.len() == wanted.len() && got.iter().zip(*wanted).all(is_close);
        assert!(
            outputs.len() == expected.len() && outputs.iter().zip(expected).all(agrees),
            "{outputs:?} is not {expected:?}"
        );
    }
}
