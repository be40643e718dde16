//! A case as an ONNX model.

use super::case::{Attribute, Body, Case, Data, Id, Source, Value, dtype, name};
use aotc_frontend::{
    Model, Options,
    proto::{
        AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto, tensor_proto::DataType,
    },
};
use aotc_interpreter::Array;
use aotc_ir::{DType, graph::Graph};
use aotc_test_onnx::messages::{self, DimParam, DimValue};
use prost::Message;
use std::{fs, path::Path};

fn tensor(id: Id, kind: DataType, array: Array) -> TensorProto {
    messages::raw(&name(id), kind, &array.shape, array.bytes)
}

impl Case {
    fn attribute(&self, (name, value): &(&str, Attribute)) -> AttributeProto {
        match value {
            Attribute::Int(value) => messages::int(name, *value),
            Attribute::Float(value) => messages::float(name, *value),
            Attribute::Ints(values) => messages::ints(name, values),
            Attribute::Graph(body) => messages::subgraph(name, self.subgraph(body)),
            Attribute::Text(text) => messages::text(name, text),
        }
    }

    fn declaration(&self, id: Id, names: Option<&[Option<String>]>) -> ValueInfoProto {
        let Value { kind, shape, .. } = &self.values[id];
        let extent = |(&size, name): (&i64, &Option<String>)| name.clone().map_or(DimValue(size), DimParam);
        match kind {
            DataType::Undefined => messages::untyped(&name(id)),
            _ => messages::typed(&name(id), *kind, names.map(|names| shape.iter().zip(names).map(extent).collect())),
        }
    }

    fn node(&self, id: Id) -> NodeProto {
        let Source::Node { operator, inputs, attributes, result } = &self.values[id].source else { unreachable!() };
        let results = if matches!(*operator, "TopK" | "Loop") { 2 } else { result + 1 };
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        NodeProto {
            domain: Some(domain.into()),
            op_type: Some(operator.to_string()),
            input: inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect(),
            output: (0..results).map(|at| if at == *result { name(id) } else { format!("unused{id}_{at}") }).collect(),
            attribute: attributes.iter().map(|each| self.attribute(each)).collect(),
            ..Default::default()
        }
    }

    fn subgraph(&self, body: &Body) -> GraphProto {
        GraphProto {
            name: Some(format!("from{}", body.first)),
            // A loop's iteration number and condition must be declared as scalars.
            input: body
                .parameters
                .iter()
                .map(|&id| self.declaration(id, self.values[id].shape.is_empty().then_some(&[])))
                .collect(),
            node: self.outermost_nodes(body.nodes()).into_iter().map(|id| self.node(id)).collect(),
            output: body.results.iter().map(|&id| self.declaration(id, None)).collect(),
            ..Default::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut graph = self.subgraph(&Body { parameters: vec![], first: 0, results: self.outputs.clone() });
        graph.input = self.inputs().map(|(id, _, names)| self.declaration(id, Some(names))).collect();
        for id in self.live() {
            if let Value { kind, shape, source: Source::Constant(data), .. } = &self.values[id] {
                graph.initializer.push(tensor(id, *kind, self.array(id, data, shape.clone())));
            }
        }
        let mut model = messages::model_at(21, graph);
        model.opset_import.push(OperatorSetIdProto { domain: Some("com.microsoft".into()), version: Some(1) });
        model.encode_to_vec()
    }

    pub fn import(&self) -> Result<Graph, String> {
        let model = Model::decode(self.encode().into(), None)?;
        aotc_frontend::import(&model, &Options::default()).map_err(|refusal| refusal.to_string())
    }

    /// Whether ONNX says what it gives. It does not for NaN in most operators, a float that its integer type
    /// cannot hold, an integer reduction that overflows, or the shape of what a loop without trips stacks.
    pub fn is_defined_by_onnx(&self) -> bool {
        let is_defined = |value: &Value| match &value.source {
            Source::Input(data, _) => !matches!(data, Data::Hostile),
            Source::Node { operator: "Cast", inputs, .. } => {
                let from = dtype(self.values[inputs[0].unwrap()].kind);
                let to = dtype(value.kind);
                !from.is_float() || to.is_float() || to.is_signed_integer() || to == DType::Bool
            }
            Source::Node { operator: "ReduceProd" | "ReduceSum", .. } => dtype(value.kind).is_float(),
            Source::Node { operator: "Loop", result: 1, .. } => value.shape[0] > 0,
            _ => true,
        };
        self.live().into_iter().all(|id| is_defined(&self.values[id]))
    }

    /// Writes the model and one run in the layout of ONNX's own tests, for other engines to check.
    pub fn keep(&self, folder: &Path, inputs: &[Array], outputs: &[Array]) {
        fs::create_dir_all(folder.join("test_data_set_0")).unwrap();
        fs::write(folder.join("model.onnx"), self.encode()).unwrap();
        let input_ids: Vec<Id> = self.inputs().map(|(id, ..)| id).collect();
        for (role, (ids, arrays)) in [("input", (&input_ids, inputs)), ("output", (&self.outputs, outputs))] {
            for (number, (&id, array)) in ids.iter().zip(arrays).enumerate() {
                let bytes = tensor(id, self.values[id].kind, array.clone()).encode_to_vec();
                fs::write(folder.join(format!("test_data_set_0/{role}_{number}.pb")), bytes).unwrap();
            }
        }
    }
}
