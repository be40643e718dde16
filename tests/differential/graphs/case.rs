//! A test case: a small ONNX graph, and the data to run it on.

use aotc_frontend::{
    Model, Options,
    proto::{
        AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto,
        TypeProto, ValueInfoProto,
        attribute_proto::AttributeType,
        tensor_proto::DataType,
        tensor_shape_proto::{Dimension, dimension},
        type_proto,
    },
};
use aotc_ir::{DType, graph::Graph, interpret::Array, scalar};
use fastrand::Rng;
use prost::Message;
use std::{collections::BTreeMap, fmt, fs, path::Path};

/// A position in [`Case::values`].
pub type Id = usize;

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Ints(Vec<i64>),
    Text(&'static str),
}

pub type Attributes = Vec<(&'static str, Attribute)>;

#[derive(Clone, Debug)]
pub enum Data {
    /// Floats in ±scale, on a grid coarse enough to have ties. Integers are mostly small.
    Noise(f64),
    /// Noise with a few NaNs and infinities.
    Hostile,
    Between(i64, i64),
    Listed(Vec<f64>),
}

#[derive(Clone)]
pub enum Source {
    /// With a name for each dynamic axis.
    Input(Data, Vec<Option<String>>),
    Constant(Data),
    /// The result at this position, of a node whose inputs may be left out.
    Node {
        operator: &'static str,
        inputs: Vec<Option<Id>>,
        attributes: Attributes,
        result: usize,
    },
}

#[derive(Clone)]
pub struct Value {
    pub kind: DataType,
    pub shape: Vec<i64>,
    pub source: Source,
    /// Whether every back end must give the same bits. Only then may it be rounded or compared.
    pub is_exact: bool,
}

#[derive(Clone, Default)]
pub struct Case {
    pub seed: u64,
    pub values: Vec<Value>,
    pub outputs: Vec<Id>,
}

pub fn dtype(kind: DataType) -> DType {
    match kind {
        DataType::Bool => DType::Bool,
        DataType::Int8 => DType::I8,
        DataType::Uint8 => DType::U8,
        DataType::Int16 => DType::I16,
        DataType::Uint16 => DType::U16,
        DataType::Int32 => DType::I32,
        DataType::Uint32 => DType::U32,
        DataType::Int64 => DType::I64,
        DataType::Uint64 => DType::U64,
        DataType::Float => DType::F32,
        DataType::Double => DType::F64,
        _ => unreachable!("no value is a {kind:?}"),
    }
}

impl Data {
    fn element(&self, dtype: DType, position: usize, rng: &mut Rng) -> u64 {
        let integer = |value: i64| scalar::cast(DType::I64, dtype, value as u64);
        match self {
            Self::Listed(values) => scalar::from_f64(dtype, values[position]),
            Self::Between(low, high) => integer(rng.i64(low..=high)),
            Self::Hostile if dtype.is_float() && rng.u8(..40) == 0 => {
                scalar::from_f64(dtype, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][rng.usize(..3)])
            }
            Self::Hostile => Self::Noise(2.0).element(dtype, position, rng),
            Self::Noise(scale) if dtype.is_float() => {
                scalar::from_f64(dtype, f64::from(rng.i32(-128..=128)) / 128.0 * scale)
            }
            Self::Noise(_) if dtype == DType::Bool => rng.bool().into(),
            Self::Noise(_) if dtype.bytes() == 1 || rng.u8(..8) == 0 => integer(rng.i64(..)),
            Self::Noise(_) => integer(rng.i64(-9..10)),
        }
    }

    fn array(&self, kind: DataType, shape: Vec<i64>, seed: u64) -> Array {
        let (dtype, mut rng) = (dtype(kind), Rng::with_seed(seed));
        let elements = (0..shape.iter().product::<i64>() as usize).map(|at| self.element(dtype, at, &mut rng));
        Array { bytes: elements.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes())).collect(), shape }
    }
}

fn name(id: Id) -> String {
    format!("v{id}")
}

fn tensor(id: Id, kind: DataType, array: Array) -> TensorProto {
    let (name, data_type, raw_data) = (Some(name(id)), Some(kind.into()), Some(array.bytes.into()));
    TensorProto { name, data_type, dims: array.shape, raw_data, ..Default::default() }
}

fn attribute((name, value): &(&str, Attribute)) -> AttributeProto {
    let of = |kind: AttributeType| AttributeProto {
        name: Some(name.to_string()),
        r#type: Some(kind.into()),
        ..Default::default()
    };
    match value.clone() {
        Attribute::Int(value) => AttributeProto { i: Some(value), ..of(AttributeType::Int) },
        Attribute::Float(value) => AttributeProto { f: Some(value), ..of(AttributeType::Float) },
        Attribute::Ints(ints) => AttributeProto { ints, ..of(AttributeType::Ints) },
        Attribute::Text(text) => {
            AttributeProto { s: Some(text.as_bytes().to_vec().into()), ..of(AttributeType::String) }
        }
    }
}

impl Case {
    /// The values that the outputs depend on, in order.
    pub fn live(&self) -> Vec<Id> {
        let mut is_live: Vec<bool> = (0..self.values.len()).map(|id| self.outputs.contains(&id)).collect();
        for id in (0..self.values.len()).rev() {
            if let (true, Source::Node { inputs, .. }) = (is_live[id], &self.values[id].source) {
                inputs.iter().flatten().for_each(|&input| is_live[input] = true);
            }
        }
        (0..self.values.len()).filter(|&id| is_live[id]).collect()
    }

    fn inputs(&self) -> impl Iterator<Item = (Id, &Data, &[Option<String>])> {
        self.live().into_iter().filter_map(|id| match &self.values[id].source {
            Source::Input(data, names) => Some((id, data, &names[..])),
            _ => None,
        })
    }

    pub fn input_types(&self) -> Vec<DataType> {
        self.inputs().map(|(id, ..)| self.values[id].kind).collect()
    }

    pub fn output_types(&self) -> Vec<DataType> {
        self.outputs.iter().map(|&id| self.values[id].kind).collect()
    }

    fn array(&self, id: Id, data: &Data, shape: Vec<i64>) -> Array {
        data.array(self.values[id].kind, shape, self.seed << 16 | id as u64)
    }

    /// Inputs of the shapes that the graph was built for and, if it is dynamic, of three other sets.
    pub fn runs(&self) -> Vec<Vec<Array>> {
        let is_dynamic = self.inputs().any(|(.., names)| names.iter().any(Option::is_some));
        let run = |number: u64| {
            let resized = |size: i64, name: &str| {
                let mut rng = Rng::with_seed(
                    name.bytes()
                        .fold(self.seed * 4 + number, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())),
                );
                let sizes = [size, size, size, size + 1, (size - 1).max(0), size / 2, size + size / 2, 1, 1, 0];
                sizes[rng.usize(..sizes.len())]
            };
            let input = |(id, data, names): (Id, &Data, &[Option<String>])| {
                let sizes = self.values[id].shape.iter().zip(names);
                let size = |(&size, name): (&i64, &Option<String>)| {
                    name.as_ref().filter(|_| number > 0).map_or(size, |name| resized(size, name))
                };
                self.array(id, data, sizes.map(size).collect())
            };
            self.inputs().map(input).collect()
        };
        (0..if is_dynamic { 4 } else { 1 }).map(run).collect()
    }

    fn declaration(&self, id: Id, names: Option<&[Option<String>]>) -> ValueInfoProto {
        let dim = |(&size, name): (&i64, &Option<String>)| Dimension {
            value: Some(name.clone().map_or(dimension::Value::DimValue(size), dimension::Value::DimParam)),
            ..Default::default()
        };
        let shape =
            names.map(|names| TensorShapeProto { dim: self.values[id].shape.iter().zip(names).map(dim).collect() });
        let tensor = type_proto::Tensor { elem_type: Some(self.values[id].kind.into()), shape };
        let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
        let is_known = self.values[id].kind != DataType::Undefined;
        ValueInfoProto { name: Some(name(id)), r#type: is_known.then_some(kind), ..Default::default() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let output = self.outputs.iter().map(|&id| self.declaration(id, None)).collect();
        let mut graph = GraphProto { name: Some("random".into()), output, ..Default::default() };
        for id in self.live() {
            let value = &self.values[id];
            match &value.source {
                Source::Input(_, names) => graph.input.push(self.declaration(id, Some(names))),
                Source::Constant(data) => {
                    graph.initializer.push(tensor(id, value.kind, self.array(id, data, value.shape.clone())))
                }
                Source::Node { operator, inputs, attributes, result } => {
                    let results = if *operator == "TopK" { 2 } else { result + 1 };
                    graph.node.push(NodeProto {
                        op_type: Some(operator.to_string()),
                        input: inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect(),
                        output: (0..results)
                            .map(|at| if at == *result { name(id) } else { format!("unused{id}_{at}") })
                            .collect(),
                        attribute: attributes.iter().map(attribute).collect(),
                        ..Default::default()
                    })
                }
            }
        }
        let opset_import = vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(21) }];
        ModelProto { ir_version: Some(10), opset_import, graph: Some(graph), ..Default::default() }.encode_to_vec()
    }

    pub fn import(&self) -> Result<Graph, String> {
        let model = Model::decode(self.encode().into(), None)?;
        aotc_frontend::import(&model, &Options::default()).map_err(|refusal| refusal.to_string())
    }

    /// Writes the model and one run in the layout of ONNX's own tests, for other engines to check.
    pub fn keep(&self, folder: &Path, inputs: &[Array], outputs: &[Array]) {
        fs::create_dir_all(folder.join("test_data_set_0")).unwrap();
        fs::write(folder.join("model.onnx"), self.encode()).unwrap();
        let input_ids: Vec<Id> = self.inputs().map(|(id, ..)| id).collect();
        for (role, (ids, arrays)) in
            BTreeMap::from([("input", (&input_ids, inputs)), ("output", (&self.outputs, outputs))])
        {
            for (number, (&id, array)) in ids.iter().zip(arrays).enumerate() {
                let bytes = tensor(id, self.values[id].kind, array.clone()).encode_to_vec();
                fs::write(folder.join(format!("test_data_set_0/{role}_{number}.pb")), bytes).unwrap();
            }
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for id in self.live() {
            let Value { kind, shape, source, .. } = &self.values[id];
            write!(f, "  v{id}: {}{shape:?} = ", dtype(*kind))?;
            match source {
                Source::Input(data, names) => {
                    let names: Vec<&str> = names.iter().map(|name| name.as_deref().unwrap_or("_")).collect();
                    writeln!(f, "input [{}] {data:?}", names.join(", "))?
                }
                Source::Constant(data) => writeln!(f, "{data:?}")?,
                Source::Node { operator, inputs, attributes, result } => {
                    let inputs: Vec<String> = inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect();
                    writeln!(f, "{operator}({}).{result} {attributes:?}", inputs.join(", "))?
                }
            }
        }
        writeln!(f, "  outputs {:?}", self.outputs)
    }
}
