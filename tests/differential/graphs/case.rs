//! A test case: a small ONNX graph, and the data to run it on.

use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::Array;
use aotc_ir::{DType, scalar};
use fastrand::Rng;
use std::{fmt, ops::RangeInclusive};

/// A position in [`Case::values`].
pub type Id = usize;

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Ints(Vec<i64>),
    Text(&'static str),
    Graph(Body),
}

/// A subgraph. It holds the nodes from `first` to its last result. Until a node takes it, they are
/// the graph's own, and its parameters are inputs.
#[derive(Clone, Debug)]
pub struct Body {
    pub parameters: Vec<Id>,
    pub first: Id,
    pub results: Vec<Id>,
}

impl Body {
    pub fn nodes(&self) -> RangeInclusive<Id> {
        self.first..=self.results.iter().copied().max().expect("a body has a result")
    }
}

pub type Attributes = Vec<(&'static str, Attribute)>;

#[derive(Clone, Debug)]
pub enum Data {
    /// Floats in ±scale, on a grid coarse enough to have ties. Integers are mostly small.
    Noise(f64),
    /// Noise with a few NaNs and infinities.
    Hostile,
    /// The least and the greatest integer of the type.
    Extreme,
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

impl Value {
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        let attributes = if let Source::Node { attributes, .. } = &self.source { &attributes[..] } else { &[] };
        attributes.iter().filter_map(|(_, value)| if let Attribute::Graph(body) = value { Some(body) } else { None })
    }

    /// The node's inputs, and the results of its bodies.
    pub fn operands(&self) -> impl Iterator<Item = Id> {
        let inputs = if let Source::Node { inputs, .. } = &self.source { &inputs[..] } else { &[] };
        inputs.iter().flatten().chain(self.bodies().flat_map(|body| &body.results)).copied()
    }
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
            Self::Extreme => integer(if rng.bool() { dtype.range().low } else { dtype.range().high } as i64),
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
        let dtype = dtype(kind);
        let mut rng = Rng::with_seed(seed);
        let elements = (0..shape.iter().product::<i64>() as usize).map(|at| self.element(dtype, at, &mut rng));
        Array { bytes: elements.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes())).collect(), shape }
    }
}

pub fn name(id: Id) -> String {
    format!("v{id}")
}

impl Case {
    /// The values that the outputs depend on, in order.
    pub fn live(&self) -> Vec<Id> {
        let mut is_live: Vec<bool> = (0..self.values.len()).map(|id| self.outputs.contains(&id)).collect();
        for id in (0..self.values.len()).rev() {
            if is_live[id] {
                self.values[id].operands().for_each(|operand| is_live[operand] = true);
            }
        }
        (0..self.values.len()).filter(|&id| is_live[id]).collect()
    }

    /// The live nodes among `ids` that no body of another of them holds.
    pub fn outermost_nodes(&self, ids: RangeInclusive<Id>) -> Vec<Id> {
        let is_node = |id: &Id| ids.contains(id) && matches!(self.values[*id].source, Source::Node { .. });
        let nodes: Vec<Id> = self.live().into_iter().filter(is_node).collect();
        let bodies: Vec<&Body> = nodes.iter().flat_map(|&id| self.values[id].bodies()).collect();
        nodes.iter().copied().filter(|id| !bodies.iter().any(|body| body.nodes().contains(id))).collect()
    }

    pub fn inputs(&self) -> impl Iterator<Item = (Id, &Data, &[Option<String>])> {
        let live = self.live();
        let bodies = live.iter().flat_map(|&id| self.values[id].bodies());
        let parameters: Vec<Id> = bodies.flat_map(|body| body.parameters.clone()).collect();
        live.into_iter().filter_map(move |id| match &self.values[id].source {
            Source::Input(data, names) if !parameters.contains(&id) => Some((id, data, &names[..])),
            _ => None,
        })
    }

    pub fn input_types(&self) -> Vec<DataType> {
        self.inputs().map(|(id, ..)| self.values[id].kind).collect()
    }

    pub fn output_types(&self) -> Vec<DataType> {
        self.outputs.iter().map(|&id| self.values[id].kind).collect()
    }

    pub fn array(&self, id: Id, data: &Data, shape: Vec<i64>) -> Array {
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
