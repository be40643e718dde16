//! A model's inputs and outputs: their symbolic shapes, pinned sizes and cuts.

use crate::{
    ElementType, Model, Refusal,
    import::Importer,
    limits,
    proto::{GraphProto, ValueInfoProto, tensor_shape_proto::dimension, type_proto},
    value::Value,
};
use aotc_ir::{
    Dim, Var, budget,
    graph::{Builder, Graph, Port, Result},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

#[derive(Clone, Default, Debug)]
pub struct Options {
    /// Sizes for named dimensions.
    pub dims: BTreeMap<String, i64>,
    /// Whole shapes, by the input's name.
    pub input_shapes: BTreeMap<String, Vec<i64>>,
    /// Tensors that become inputs.
    pub from: Vec<String>,
    /// Tensors that become the outputs.
    pub to: Vec<String>,
}

/// What the file says of one axis.
enum Extent<'m> {
    Fixed(i64),
    Named(&'m str),
    Unknown,
}

fn declared(info: &ValueInfoProto) -> Result<(ElementType, Option<Vec<Extent<'_>>>)> {
    let Some(type_proto::Value::TensorType(tensor)) = info.r#type.as_ref().and_then(|kind| kind.value.as_ref()) else {
        return Err("only tensors can cross the C interface".into());
    };
    let shape = tensor.shape.as_ref().map(|shape| {
        let extents = shape.dim.iter().map(|dim| match &dim.value {
            Some(dimension::Value::DimValue(size)) if *size >= 0 => Extent::Fixed(*size),
            Some(dimension::Value::DimParam(name)) if !matches!(name.as_str(), "" | "?" | "-1" | "None") => {
                Extent::Named(name)
            }
            _ => Extent::Unknown,
        });
        extents.collect()
    });
    Ok((ElementType::from_code(tensor.elem_type().into())?, shape))
}

/// Gives each named dimension one size or symbol across all inputs.
struct Shapes<'o> {
    options: &'o Options,
    named: BTreeMap<String, Dim>,
}

impl<'o> Shapes<'o> {
    fn new(options: &'o Options, inputs: &[ValueInfoProto]) -> Result<Self> {
        let mut named: BTreeMap<String, Dim> =
            options.dims.iter().map(|(name, &size)| (name.clone(), size.into())).collect();
        let mut names = BTreeSet::new();
        for input in inputs {
            let Ok((_, Some(extents))) = declared(input) else { continue };
            let pinned = options.input_shapes.get(input.name());
            if pinned.is_some_and(|pinned| pinned.len() != extents.len()) {
                return Err(format!(
                    "the input {:?} has rank {}, unlike its --input-shape",
                    input.name(),
                    extents.len()
                ));
            }
            for (axis, extent) in extents.iter().enumerate() {
                let given = pinned.map(|pinned| Dim::from(pinned[axis]));
                let known = match *extent {
                    Extent::Fixed(size) => Some(size.into()),
                    Extent::Named(name) => {
                        names.insert(name);
                        given.map(|given| *named.entry(name.into()).or_insert(given))
                    }
                    Extent::Unknown => None,
                };
                if let Some((given, known)) = given.zip(known).filter(|(given, known)| given != known) {
                    return Err(format!(
                        "axis {axis} of the input {:?} is {known}, but its --input-shape says {given}",
                        input.name()
                    ));
                }
            }
        }
        match options.dims.keys().find(|name| !names.contains(name.as_str())) {
            Some(unknown) => {
                Err(format!("no input has a dimension named {unknown:?}; the names are {:?}", Vec::from_iter(names)))
            }
            None => Ok(Self { options, named }),
        }
    }

    fn of(&mut self, input: &str, extents: Option<Vec<Extent>>) -> Result<Vec<Dim>> {
        if let Some(pinned) = self.options.input_shapes.get(input) {
            return Ok(pinned.iter().map(|&size| size.into()).collect());
        }
        let extents = extents.ok_or("its rank is not declared; give it with --input-shape")?;
        let symbol = |axis: usize, name: &str| {
            let symbol = Dim::from(Var::size(&name.escape_debug().to_string()));
            // Schedules assume that a leading dynamic axis is a batch of one.
            if axis == 0 && extents.len() > 1 {
                symbol.expect_about(1);
            }
            symbol
        };
        let dim = |(axis, extent): (usize, &Extent)| match *extent {
            Extent::Fixed(size) => size.into(),
            Extent::Named(name) => *self.named.entry(name.into()).or_insert_with(|| symbol(axis, name)),
            Extent::Unknown => symbol(axis, &format!("{input}[{axis}]")),
        };
        Ok(extents.iter().enumerate().map(dim).collect())
    }
}

pub fn import(model: &Model, options: &Options) -> std::result::Result<Graph, Refusal> {
    let proto = model.proto.graph.as_ref().ok_or_else(|| String::from("it has no graph"))?;
    let mut shapes = Shapes::new(options, &proto.input)?;
    let mut graph = Builder::default();
    let mut inputs = Vec::new();
    let mut given = Vec::new();
    let initialized: BTreeSet<&str> = crate::order::initialized(proto).collect();
    let declared_inputs = || proto.input.iter().filter(|input| !initialized.contains(input.name()));
    let mut cuts = Vec::new();
    for name in &options.from {
        cuts.push(cut(model, proto, &mut shapes, name).map_err(|error| format!("--from {name:?}: {error}"))?);
    }
    let mut ports = Vec::new();
    for input in declared_inputs().filter(|input| !options.from.iter().any(|name| name == input.name())) {
        let typed = declared(input)
            .and_then(|(element, extents)| Ok((input.name(), element, shapes.of(input.name(), extents)?)));
        ports.push(typed.map_err(|error| format!("the input {:?}: {error}", input.name()))?);
    }
    let names: Vec<&str> = if options.to.is_empty() {
        proto.output.iter().map(|output| output.name()).collect()
    } else {
        options.to.iter().map(String::as_str).collect()
    };
    if names.is_empty() || names.contains(&"") {
        return Err(String::from("its graph must have outputs, each with a name").into());
    }
    if !options.from.is_empty() || !options.to.is_empty() {
        let used = crate::order::free_names(&proto.node, &names, |name| options.from.iter().any(|cut| cut == name))?;
        ports.retain(|(name, ..)| used.contains(name));
    }
    for (name, element, shape) in ports.into_iter().chain(cuts) {
        limits::check_shape(&shape).map_err(|error| format!("the input {name:?}: {error}"))?;
        let (dtype, stored) = element.storage(&shape);
        let storage = graph.input(dtype, &stored);
        given.push((name, Value::Tensor(element.decode(&mut graph, storage, &shape), element)));
        inputs.push(Port { name: name.into(), element: element.interface(), shape, storage, legend: None });
    }
    if let Some(unknown) = options.input_shapes.keys().find(|name| inputs.iter().all(|input| input.name != **name)) {
        return Err(format!(
            "there is no input named {unknown:?}; the inputs are {:?}",
            Vec::from_iter(inputs.iter().map(|input| &input.name))
        )
        .into());
    }

    let mut importer = Importer::new(model, proto, graph)?;
    let outputs = budget::within(limits::MOST_STEPS, || {
        let values = importer.graph(proto, given, &names)?;
        output_ports(&mut importer, &names, values)
    });
    let too_complex = || importer.graph.message("its sizes and indices take too long to simplify");
    let outputs = outputs.ok_or_else(too_complex)??;
    Ok(importer.graph.finish(inputs, outputs))
}

fn output_ports(
    importer: &mut Importer,
    names: &[&str],
    values: Vec<Option<Value>>,
) -> std::result::Result<Vec<Port>, Refusal> {
    let Importer { graph, blockers, cuts, .. } = importer;
    let Some(values) = values.into_iter().collect::<Option<Vec<Value>>>().filter(|_| blockers.is_empty()) else {
        return Err(Refusal::Nodes { blockers: mem::take(blockers), cuts: mem::take(cuts) });
    };
    let port = |(&name, value): (&&str, Value)| {
        let (value, legend) = value.without_legend();
        let (tensor, element) = value
            .typed()
            .map_err(|cause| format!("the output {name:?}: only tensors can cross the C interface; {cause}"))?;
        Ok(Port {
            name: name.into(),
            element: element.interface(),
            shape: tensor.shape().to_vec(),
            storage: element.encode(graph, tensor),
            legend,
        })
    };
    names.iter().zip(values).map(port).collect()
}

/// The type and shape of a tensor that becomes an input. An extent that is one of the model's named dimensions
/// keeps that name. Any other that is not fixed is its own.
fn cut<'m>(
    model: &'m Model,
    proto: &'m GraphProto,
    shapes: &mut Shapes,
    name: &str,
) -> Result<(&'m str, ElementType, Vec<Dim>)> {
    let defined = proto
        .node
        .iter()
        .flat_map(|node| &node.output)
        .map(String::as_str)
        .chain(proto.input.iter().map(|input| input.name()));
    let name = defined.into_iter().find(|defined| *defined == name).ok_or("the model has no such tensor")?;
    let before = Options { dims: shapes.options.dims.clone(), to: vec![name.into()], ..Options::default() };
    // Annotations are often stale, so they count only where the nodes before the cut cannot be imported.
    let (element, extents) = match import(model, &before) {
        Ok(graph) => {
            let extent = |dim: &Dim| match dim.constant() {
                Some(size) => Extent::Fixed(size),
                None => declared_name(proto, &graph, *dim).map_or(Extent::Unknown, Extent::Named),
            };
            (
                ElementType::from_code(graph.outputs[0].element.code.into())?,
                Some(graph.outputs[0].shape.iter().map(extent).collect()),
            )
        }
        Err(_) => {
            let info = proto.value_info.iter().chain(&proto.output).find(|info| info.name() == name);
            info.map_or(Ok((ElementType::native(aotc_ir::DType::F32), None)), declared)?
        }
    };
    Ok((name, element, shapes.of(name, extents)?))
}

/// What the file calls `dim`, if that is an extent of one of the graph's inputs.
fn declared_name<'m>(proto: &'m GraphProto, graph: &Graph, dim: Dim) -> Option<&'m str> {
    graph.inputs.iter().find_map(|port| {
        let (_, extents) = declared(proto.input.iter().find(|input| input.name() == port.name)?).ok()?;
        extents?.into_iter().zip(&port.shape).find_map(|(extent, size)| match extent {
            Extent::Named(name) if *size == dim => Some(name),
            _ => None,
        })
    })
}
