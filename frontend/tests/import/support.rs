//! Writing small models, and reading what they import to.

use aotc_frontend::{
    Model, Options, import,
    proto::{
        AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto,
        TypeProto, ValueInfoProto,
        attribute_proto::AttributeType,
        tensor_proto::DataType,
        tensor_shape_proto::{Dimension, dimension},
        type_proto,
    },
};
use aotc_ir::{
    Dim,
    graph::{Builder, Graph},
    scalar::{self, Bits},
};
use prost::Message;

pub fn names(list: &str) -> Vec<String> {
    list.split(',').filter(|_| !list.is_empty()).map(|name| name.trim().into()).collect()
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

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..attribute(name, AttributeType::Float) }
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

pub fn input(name: &str, element: DataType, dims: &[i64]) -> ValueInfoProto {
    let dim =
        dims.iter().map(|&size| Dimension { value: Some(dimension::Value::DimValue(size)), ..Default::default() });
    let tensor =
        type_proto::Tensor { elem_type: Some(element.into()), shape: Some(TensorShapeProto { dim: dim.collect() }) };
    let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
    ValueInfoProto { name: Some(name.into()), r#type: Some(kind), ..Default::default() }
}

pub fn opset(version: i64) -> Vec<OperatorSetIdProto> {
    vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(version) }]
}

/// A graph whose one output is `y`.
pub fn graph(node: Vec<NodeProto>, initializer: Vec<TensorProto>) -> GraphProto {
    GraphProto {
        node,
        initializer,
        output: vec![ValueInfoProto { name: Some("y".into()), ..Default::default() }],
        ..Default::default()
    }
}

pub fn model(graph: GraphProto) -> ModelProto {
    ModelProto { ir_version: Some(10), opset_import: opset(25), graph: Some(graph), ..Default::default() }
}

pub fn import_model(model: Result<Model, String>) -> Result<Graph, String> {
    let graph = import(&model?, &Options::default()).map_err(|refusal| refusal.to_string())?;
    graph.verify().expect("an imported graph is valid");
    Ok(graph)
}

pub fn import_bytes(bytes: &[u8]) -> Result<Graph, String> {
    import_model(Model::decode(bytes.to_vec().into(), None))
}

pub fn imported(model: &ModelProto) -> Graph {
    import_bytes(&model.encode_to_vec()).unwrap_or_else(|refusal| panic!("the model {refusal}"))
}

#[track_caller]
pub fn assert_refusal(result: Result<Graph, String>, cause: &str) {
    let message = result.err().unwrap_or_else(|| panic!("the model was accepted in spite of: {cause}"));
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

#[track_caller]
pub fn assert_refused(model: &ModelProto, cause: &str) {
    assert_refusal(import_bytes(&model.encode_to_vec()), cause);
}

/// The stored elements of the first output, which depends on no input.
pub fn output_bits(graph: &Graph) -> Vec<Bits> {
    let stored = graph.outputs[0].storage;
    let (body, mut builder) = (stored.body().expect("an output is a map"), Builder::default());
    let formula = |at: &[Dim]| body.substitute(&stored.axes().into_iter().zip(at.iter().copied()).collect::<Vec<_>>());
    let output = builder.map(&stored.shape(), formula);
    builder.constant_elements(output).expect("the output is a constant")
}

pub fn output_values(graph: &Graph) -> Vec<f64> {
    output_bits(graph).into_iter().map(|bits| scalar::to_f64(graph.outputs[0].storage.dtype(), bits)).collect()
}
