//! A model's inputs and outputs, and the import of what lies between them.

use crate::{
    ElementType, Model, OutputSlice, Refusal,
    import::Importer,
    inputs::{AxisSize, Equals, Input, InputShapes, NamedAxes, declared, declared_shape, printed},
    limits, order,
    padding::Padding,
    proto::GraphProto,
    state::{ImportState, Ranks},
    string_inputs::{self, StringInputs},
    value::Value,
};
use aotc_ir::{
    DType, Dim, Tables, budget,
    graph::{Graph, GraphBuilder, Merged, Port, Result},
    metadata::Legend,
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
    pub input_shapes: BTreeMap<String, Vec<AxisSize>>,
    /// Tensors that become inputs.
    pub from: Vec<String>,
    /// Tensors that become the outputs.
    pub to: Vec<String>,
    /// The parts of outputs that take their place.
    pub slices: Vec<OutputSlice>,
    /// The input that marks padding with zeros at the end of each item.
    pub padding: Option<String>,
    /// What named dimensions usually are. The mask's length stands for that of one item.
    pub typical: BTreeMap<String, i64>,
}

/// The part of a model that is to be compiled.
struct ModelPart<'m> {
    model: &'m Model,
    proto: &'m GraphProto,
    inputs: Vec<Input<'m>>,
    outputs: Vec<&'m str>,
    options: &'m Options,
    string_inputs: StringInputs,
    /// Every name that `--dim` can take, as it is printed.
    dimensions: BTreeSet<String>,
}

pub fn import(model: &Model, options: &Options) -> std::result::Result<Graph, Refusal> {
    let part = ModelPart::new(model, options)?;
    part.check_names(options)?;
    part.import()
}

impl<'m> ModelPart<'m> {
    fn new(model: &'m Model, options: &'m Options) -> Result<Self> {
        let proto = model.proto.graph.as_ref().ok_or("it has no graph")?;
        let mut cuts = Vec::new();
        for name in &options.from {
            let (element, shape) =
                cut(model, proto, options, name).map_err(|error| format!("--from {name:?}: {error}"))?;
            cuts.push((name.as_str(), element, shape));
        }
        let is_cut = |name: &str| options.from.iter().any(|cut| cut == name);
        let initialized: BTreeSet<&str> = order::initialized(proto).collect();
        let mut ports = Vec::new();
        let mut string_inputs = StringInputs::default();
        for input in proto.input.iter().filter(|input| !initialized.contains(input.name()) && !is_cut(input.name())) {
            let (element, shape) = if string_inputs::is_strings(input) {
                string_inputs.add(input.name());
                (ElementType::native(DType::I64), declared_shape(input))
            } else {
                declared(input).map_err(|error| format!("the input {:?}: {error}", input.name()))?
            };
            ports.push((input.name(), element, shape));
        }
        let outputs: Vec<&str> = if options.to.is_empty() {
            proto.output.iter().map(|output| output.name()).collect()
        } else {
            options.to.iter().map(String::as_str).collect()
        };
        if outputs.is_empty() || outputs.contains(&"") {
            return Err("its graph must have outputs, each with a name".into());
        }
        if !options.from.is_empty() || !options.to.is_empty() {
            let used = order::free_names(&proto.node, &outputs, is_cut)?;
            ports.retain(|(name, ..)| used.contains(name));
        }
        let shapes = proto.input.iter().filter_map(declared_shape).chain(cuts.iter().filter_map(|cut| cut.2.clone()));
        let name = |size: AxisSize| if let AxisSize::Named(name) = size { Some(printed(&name)) } else { None };
        let dimensions = shapes.chain(options.input_shapes.values().cloned()).flatten().filter_map(name).collect();
        let input =
            |(name, element, shape)| Input::new(name, element, shape, options.input_shapes.get(name), &options.dims);
        let inputs = ports.into_iter().chain(cuts).map(input).collect::<Result<_>>()?;
        Ok(Self { model, proto, inputs, outputs, options, string_inputs, dimensions })
    }

    /// Refuses options that name what does not exist.
    fn check_names(&self, options: &Options) -> Result<()> {
        let is_dimension = |name: &String| self.dimensions.contains(name) || self.dimensions.contains(&printed(name));
        if let Some(unknown) = options.dims.keys().find(|name| !is_dimension(name)) {
            let names = Vec::from_iter(&self.dimensions);
            return Err(format!("no input has a dimension named {unknown:?}; the names are {names:?}"));
        }
        for (position, OutputSlice { output, .. }) in options.slices.iter().enumerate() {
            if !self.outputs.contains(&output.as_str()) {
                return Err(format!(
                    "--slice: there is no output named {output:?}; the outputs are {:?}",
                    self.outputs
                ));
            }
            if options.slices[..position].iter().any(|earlier| earlier.output == *output) {
                return Err(format!("--slice: {output:?} is cut twice; give one index for all its axes"));
            }
        }
        let names = Vec::from_iter(self.inputs.iter().map(|input| input.name));
        match options.input_shapes.keys().find(|name| !names.contains(&name.as_str())) {
            Some(unknown) => Err(format!("there is no input named {unknown:?}; the inputs are {names:?}")),
            None => Ok(()),
        }
    }

    fn import(mut self) -> std::result::Result<Graph, Refusal> {
        let mut ranks = Ranks::ByCases;
        loop {
            let Outcome { graph, has_met_cases, string_inputs } = self.import_with(ranks)?;
            if string_inputs != self.string_inputs {
                self.string_inputs = string_inputs;
            } else if graph.is_err() && has_met_cases && ranks == Ranks::ByCases {
                // Cases leave less known about sizes, which some later node may need.
                ranks = Ranks::Usual;
            } else {
                return graph;
            }
        }
    }

    fn import_with(&self, ranks: Ranks) -> Result<Outcome> {
        let axes = NamedAxes::of(&self.inputs);
        let found = axes.are_in_doubt().then(|| Tables::scope(|| self.equal_axes(&axes, ranks))).flatten();
        let equals = found.unwrap_or_else(|| axes.equal_by_name());
        let slices = &self.options.slices;
        let Some(mask) = &self.options.padding else { return self.outcome(axes.shapes(&equals), ranks, None, slices) };
        let shapes = axes.shapes(&axes.trusting_names_of(mask, equals));
        let whole = self.outcome(shapes.clone(), ranks, None, &[])?;
        let Ok(graph) = &whole.graph else { return Ok(whole) };
        match Padding::new(graph, mask, &self.options.typical) {
            Ok(padding) => self.outcome(shapes, ranks, Some(&padding), slices),
            Err(cause) => Ok(Outcome { graph: Err(format!("--padding: {cause}").into()), ..whole }),
        }
    }

    fn outcome(
        &self,
        shapes: InputShapes,
        ranks: Ranks,
        padding: Option<&Padding>,
        slices: &[OutputSlice],
    ) -> Result<Outcome> {
        let mut walk = self.begin(shapes, ranks)?;
        let outputs = self.output_ports(&mut walk, padding, slices);
        let Walk { importer, mut inputs, .. } = walk;
        inputs.extend(importer.state.random_keys.port());
        let ImportState { graph, has_met_cases, string_inputs, .. } = importer.state;
        Ok(Outcome { graph: outputs.map(|outputs| graph.finish(inputs, outputs)), has_met_cases, string_inputs })
    }

    /// Finds out which axes of one name have to be equal, by an import in which none is taken to be.
    fn equal_axes(&self, axes: &NamedAxes, ranks: Ranks) -> Option<Equals> {
        let shapes = axes.all_distinct();
        let sizes = shapes.named.clone();
        let mut walk = self.begin(shapes, ranks).ok()?;
        walk.importer.is_probe = true;
        // It gives no outputs if it ends early because all have met. Then too the names are right.
        self.output_ports(&mut walk, None, &self.options.slices).ok()?;
        let alias = |size: &Dim| size.as_var().map(|var| walk.importer.state.graph.alias_of(var));
        let mut first = BTreeMap::new();
        let equal = |(position, size)| alias(size).map_or(position, |var| *first.entry(var).or_insert(position));
        Some(sizes.iter().enumerate().map(equal).collect())
    }

    fn begin(&self, shapes: InputShapes, ranks: Ranks) -> Result<Walk<'m>> {
        let mut graph = GraphBuilder::default();
        let mut inputs = Vec::new();
        let mut given = Vec::new();
        for (&Input { name, element, .. }, shape) in self.inputs.iter().zip(shapes.shapes) {
            limits::check_shape(&shape).map_err(|error| format!("the input {name:?}: {error}"))?;
            let (dtype, stored) = element.storage(&shape);
            let storage = graph.input(dtype, &stored);
            let tensor = element.decode(&mut graph, storage, &shape);
            let strings = self.string_inputs.value(&mut graph, name, tensor);
            given.push((name, strings.unwrap_or(Value::Tensor(tensor, element))));
            inputs.push(Port {
                name: name.into(),
                element: element.interface(),
                reported_shape: shape.clone(),
                presence: vec![1.into(); shape.len()],
                shape,
                storage,
                state: None,
                legend: self.string_inputs.legend(name),
            });
        }
        let mut state = ImportState::new(self.model, graph, shapes.namesakes, ranks);
        state.string_inputs = self.string_inputs.clone();
        Ok(Walk { importer: Importer::new(state, self.proto)?, inputs, given })
    }

    /// Imports the nodes, within the simplifier's budget.
    fn output_ports(
        &self,
        walk: &mut Walk<'m>,
        padding: Option<&Padding>,
        slices: &[OutputSlice],
    ) -> std::result::Result<Vec<Port>, Refusal> {
        let importer = &mut walk.importer;
        let ports = budget::within(limits::MOST_STEPS, || {
            let given = mem::take(&mut walk.given);
            let values = match padding {
                Some(padding) => {
                    padding.item_by_item(importer, &given, |importer, item| self.values(importer, item))?
                }
                None => self.values(importer, given)?,
            };
            let port = |(name, value): (&&str, Value)| {
                let value = match slices.iter().find(|slice| slice.output == *name) {
                    Some(slice) => sliced(&mut importer.state.graph, value, slice)
                        .map_err(|cause| format!("--slice of {name:?}: {cause}"))?,
                    None => value,
                };
                Ok(output_port(importer, name, value)?)
            };
            self.outputs.iter().zip(values).map(port).collect()
        });
        ports.map_err(|_| importer.state.graph.message("its sizes and indices take too long to simplify"))?
    }

    /// The outputs for these inputs.
    fn values(
        &self,
        importer: &mut Importer<'m>,
        given: Vec<(&'m str, Value)>,
    ) -> std::result::Result<Vec<Value>, Refusal> {
        let values: Option<Vec<Value>> = importer.graph(self.proto, given, &self.outputs)?.into_iter().collect();
        values.filter(|_| importer.state.blockers.is_empty()).ok_or_else(|| Refusal::Nodes {
            blockers: mem::take(&mut importer.state.blockers),
            cuts: mem::take(&mut importer.cuts),
        })
    }
}

/// An import that is under way.
struct Walk<'m> {
    importer: Importer<'m>,
    inputs: Vec<Port>,
    /// The inputs' values.
    given: Vec<(&'m str, Value)>,
}

struct Outcome {
    graph: std::result::Result<Graph, Refusal>,
    has_met_cases: bool,
    string_inputs: StringInputs,
}

fn sliced(graph: &mut GraphBuilder, value: Value, slice: &OutputSlice) -> Result<Value> {
    graph.set_origin("--slice");
    if let Value::Coded(codes, legend @ Legend::Labels(_)) = value {
        return Ok(Value::Coded(slice.of(graph, codes)?, legend));
    }
    let (tensor, element) = value.with_one_rank(graph, None)?.typed()?;
    Ok(Value::Tensor(slice.of(graph, tensor)?, element))
}

fn output_port(importer: &mut Importer, name: &str, value: Value) -> Result<Port> {
    let (value, legend) = value.without_legend();
    if let Some(Legend::Labels(labels)) = &legend
        && let Some(input) = string_inputs::sources(labels).next()
    {
        return Err(format!(
            "the output {name:?} may hold any string of the input {input:?}; {}",
            string_inputs::FREE_TEXT
        ));
    }
    let (cases, element) = match value {
        Value::Cases(cases, element) => (cases, element),
        _ => {
            let refusal = |cause| format!("the output {name:?}: only tensors can cross the C interface; {cause}");
            let (tensor, element) = value.typed().map_err(refusal)?;
            (vec![(1.into(), tensor)], element)
        }
    };
    let Merged { tensor, presence } = importer.state.graph.merged(&cases);
    Ok(Port {
        name: name.into(),
        element: element.interface(),
        shape: tensor.shape().to_vec(),
        reported_shape: tensor.shape().iter().map(|&extent| importer.state.namesakes.by_name(extent)).collect(),
        presence,
        storage: element.encode(&mut importer.state.graph, tensor),
        state: None,
        legend,
    })
}

/// The type and shape of a tensor that becomes an input. An extent that is one of the model's named dimensions
/// keeps that name. Any other that is not fixed is its own.
fn cut(
    model: &Model,
    proto: &GraphProto,
    options: &Options,
    name: &str,
) -> Result<(ElementType, Option<Vec<AxisSize>>)> {
    let computed = proto.node.iter().flat_map(|node| &node.output).map(String::as_str);
    if !computed.chain(proto.input.iter().map(|input| input.name())).any(|defined| defined == name) {
        return Err("the model has no such tensor".into());
    }
    let before = Options { dims: options.dims.clone(), to: vec![name.into()], ..Options::default() };
    let inferred = Tables::scope(|| {
        let graph = ModelPart::new(model, &before).ok()?.import().ok()?;
        let output = &graph.outputs[0];
        let size = |(axis, &extent): (usize, &Dim)| {
            let known = extent.constant().map(AxisSize::Fixed).or_else(|| declared_name(proto, &graph, extent));
            known.unwrap_or_else(|| AxisSize::unnamed(name, axis))
        };
        Some((output.element.code, output.reported_shape.iter().enumerate().map(size).collect()))
    });
    // Annotations are often stale, so they count only where the nodes before the cut cannot be imported.
    match inferred {
        Some((code, shape)) => Ok((ElementType::from_code(code.into())?, Some(shape))),
        None => {
            let info = proto.value_info.iter().chain(&proto.output).find(|info| info.name() == name);
            info.map_or(Ok((ElementType::native(DType::F32), None)), declared)
        }
    }
}

/// What the file calls `dim`, if that is an extent of one of the graph's inputs and has a name.
fn declared_name(proto: &GraphProto, graph: &Graph, dim: Dim) -> Option<AxisSize> {
    graph.inputs.iter().find_map(|port| {
        let axis = port.shape.iter().position(|&extent| extent == dim)?;
        let mut sizes = declared_shape(proto.input.iter().find(|input| input.name() == port.name)?)?;
        Some(sizes.swap_remove(axis)).filter(|size| *size != AxisSize::unnamed(&port.name, axis))
    })
}
