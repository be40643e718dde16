//! Writing small ONNX models. Lists of names and extents are separated by commas.

use super::{Library, scratch};
use aotc_frontend::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto,
    attribute_proto::AttributeType,
    tensor_proto::{DataLocation, DataType},
    tensor_shape_proto::{Dimension, dimension},
    type_proto,
};
use prost::Message;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Onnx(GraphProto);

fn items(list: &str) -> impl Iterator<Item = String> {
    list.split_terminator(',').map(|item| item.trim().into())
}

/// Signed and irregular, between -1 and 1.
pub fn noise(shape: &[i64]) -> Vec<f32> {
    (1..=shape.iter().product()).map(|at: i64| ((at * at) as f64).sin() as f32).collect()
}

impl Onnx {
    pub fn input(self, name: &str, shape: &str) -> Self {
        self.typed_input(name, DataType::Float, shape)
    }

    pub fn typed_input(mut self, name: &str, element: DataType, shape: &str) -> Self {
        let dim = items(shape).map(|extent| Dimension {
            value: Some(extent.parse().map_or(dimension::Value::DimParam(extent), dimension::Value::DimValue)),
            ..Default::default()
        });
        let shape = Some(TensorShapeProto { dim: dim.collect() });
        let value = Some(type_proto::Value::TensorType(type_proto::Tensor { elem_type: Some(element.into()), shape }));
        let kind = TypeProto { value, ..Default::default() };
        self.0.input.push(ValueInfoProto { name: Some(name.into()), r#type: Some(kind), ..Default::default() });
        self
    }

    fn constant(mut self, name: &str, element: DataType, dims: &[i64], data: TensorProto) -> Self {
        let (name, data_type) = (Some(name.into()), Some(element.into()));
        self.0.initializer.push(TensorProto { name, data_type, dims: dims.into(), ..data });
        self
    }

    pub fn weight(self, name: &str, shape: &[i64]) -> Self {
        self.constant(name, DataType::Float, shape, TensorProto { float_data: noise(shape), ..Default::default() })
    }

    /// A weight that is in the file of its name.
    pub fn external(self, name: &str, shape: &[i64]) -> Self {
        let external_data = vec![StringStringEntryProto { key: Some("location".into()), value: Some(name.into()) }];
        let data =
            TensorProto { external_data, data_location: Some(DataLocation::External.into()), ..Default::default() };
        self.constant(name, DataType::Float, shape, data)
    }

    pub fn integers(self, name: &str, values: &[i64]) -> Self {
        let data = TensorProto { int64_data: values.into(), ..Default::default() };
        self.constant(name, DataType::Int64, &[values.len() as i64], data)
    }

    /// The node is named after its result. A custom `operator` starts with its domain.
    pub fn node(mut self, result: &str, operator: &str, inputs: &str) -> Self {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.0.node.push(NodeProto {
            name: Some(format!("/{result}")),
            domain: Some(domain.into()),
            op_type: Some(operator.into()),
            input: items(inputs).collect(),
            output: vec![result.into()],
            ..Default::default()
        });
        self
    }

    fn attribute(mut self, name: &str, kind: AttributeType, value: AttributeProto) -> Self {
        let attribute = AttributeProto { name: Some(name.into()), r#type: Some(kind.into()), ..value };
        self.0.node.last_mut().expect("an attribute follows its node").attribute.push(attribute);
        self
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, AttributeType::Int, AttributeProto { i: Some(value), ..Default::default() })
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, AttributeType::Ints, AttributeProto { ints: values.into(), ..Default::default() })
    }

    pub fn outputs(mut self, names: &str) -> Self {
        self.0.output.extend(items(names).map(|name| ValueInfoProto { name: Some(name), ..Default::default() }));
        self
    }

    /// Writes `model.onnx` into the folder.
    pub fn save(&self, folder: &Path) -> PathBuf {
        let opset = |domain: &str, version| OperatorSetIdProto { domain: Some(domain.into()), version: Some(version) };
        let (opset_import, graph) = (vec![opset("", 17), opset("com.acme", 1)], Some(self.0.clone()));
        let model = ModelProto { ir_version: Some(8), opset_import, graph, ..Default::default() };
        let path = folder.join("model.onnx");
        std::fs::write(&path, model.encode_to_vec()).unwrap();
        path
    }

    pub fn compile(&self, flags: &[&str]) -> Library {
        Library::compile(&self.save(scratch().path()), flags)
    }
}
