//! ONNX messages, each from one call.

use aotc_frontend::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto, TypeProto,
    ValueInfoProto,
    attribute_proto::AttributeType,
    tensor_proto::DataType,
    tensor_shape_proto::{Dimension, dimension},
    type_proto,
};

pub use dimension::Value::{DimParam, DimValue};

pub fn names(list: &str) -> Vec<String> {
    list.split_terminator(',').map(|name| name.trim().into()).collect()
}

/// `inputs` and `outputs` are separated by commas.
pub fn node(operator: &str, inputs: &str, outputs: &str, attribute: &[AttributeProto]) -> NodeProto {
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto {
        domain: Some(domain.into()),
        op_type: Some(operator.into()),
        input: names(inputs),
        output: names(outputs),
        attribute: attribute.into(),
        ..Default::default()
    }
}

pub fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: Some(name.into()), r#type: Some(kind.into()), ..Default::default() }
}

pub fn int(name: &str, value: i64) -> AttributeProto {
    AttributeProto { i: Some(value), ..attribute(name, AttributeType::Int) }
}

pub fn ints(name: &str, values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), ..attribute(name, AttributeType::Ints) }
}

pub fn subgraph(name: &str, graph: GraphProto) -> AttributeProto {
    AttributeProto { g: Some(graph), ..attribute(name, AttributeType::Graph) }
}

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..attribute(name, AttributeType::Float) }
}

pub fn float_list(name: &str, values: &[f32]) -> AttributeProto {
    AttributeProto { floats: values.into(), ..attribute(name, AttributeType::Floats) }
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: Some(value.to_owned().into()), ..attribute(name, AttributeType::String) }
}

/// `list` is separated by commas.
pub fn texts(name: &str, list: &str) -> AttributeProto {
    let strings = names(list).into_iter().map(Into::into).collect();
    AttributeProto { strings, ..attribute(name, AttributeType::Strings) }
}

/// An attribute with the tensor's name.
pub fn tensor_attribute(tensor: TensorProto) -> AttributeProto {
    AttributeProto { t: Some(tensor.clone()), ..attribute(tensor.name(), AttributeType::Tensor) }
}

pub fn doubles(name: &str, dims: &[i64], values: &[f64]) -> TensorProto {
    TensorProto { double_data: values.into(), ..raw(name, DataType::Double, dims, Vec::new()) }
}

pub fn strings(name: &str, list: &str) -> TensorProto {
    let string_data: Vec<_> = names(list).into_iter().map(Into::into).collect();
    let dims = [string_data.len() as i64];
    TensorProto { string_data, ..raw(name, DataType::String, &dims, Vec::new()) }
}

pub fn raw(name: &str, element: DataType, dims: &[i64], data: Vec<u8>) -> TensorProto {
    TensorProto {
        name: Some(name.into()),
        data_type: Some(element.into()),
        dims: dims.into(),
        raw_data: Some(data.into()),
        ..Default::default()
    }
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> TensorProto {
    TensorProto { float_data: values.into(), ..raw(name, DataType::Float, dims, Vec::new()) }
}

pub fn integers(name: &str, values: &[i64]) -> TensorProto {
    TensorProto { int64_data: values.into(), ..raw(name, DataType::Int64, &[values.len() as i64], Vec::new()) }
}

pub fn untyped(name: &str) -> ValueInfoProto {
    ValueInfoProto { name: Some(name.into()), ..Default::default() }
}

pub fn typed(name: &str, element: DataType, extents: Option<Vec<dimension::Value>>) -> ValueInfoProto {
    let dim = |extent| Dimension { value: Some(extent), ..Default::default() };
    let shape = extents.map(|extents| TensorShapeProto { dim: extents.into_iter().map(dim).collect() });
    let tensor = type_proto::Tensor { elem_type: Some(element.into()), shape };
    let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
    ValueInfoProto { r#type: Some(kind), ..untyped(name) }
}

pub fn opset(version: i64) -> Vec<OperatorSetIdProto> {
    vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(version) }]
}

pub fn model_at(version: i64, graph: GraphProto) -> ModelProto {
    ModelProto { ir_version: Some(10), opset_import: opset(version), graph: Some(graph), ..Default::default() }
}

pub fn input(name: &str, element: DataType, dims: &[i64]) -> ValueInfoProto {
    typed(name, element, Some(dims.iter().copied().map(DimValue).collect()))
}

/// A graph whose one output is `y`.
pub fn graph(node: Vec<NodeProto>, initializer: Vec<TensorProto>) -> GraphProto {
    GraphProto { node, initializer, output: vec![untyped("y")], ..Default::default() }
}

pub fn model(graph: GraphProto) -> ModelProto {
    model_at(25, graph)
}
