//! `aotc inspect`: what a model takes, gives and costs, or what keeps it from compiling.

use super::{
    Report,
    flags::{Flags, named_size},
    sizes::Sizes,
    sources, table,
};
use crate::{
    Error, Options, entries,
    pipeline::{self, Compiled, Details, Source},
    progress::Progress,
    typical::{self, Assumption},
};
use aotc_frontend::{
    AxisSize, Blocker, ElementType, Model, Refusal, declared_shape,
    proto::{GraphProto, ValueInfoProto, type_proto},
};
use aotc_ir::{Dim, Tables, graph::Port, passes::QuantizedWeight, program::Program};
use aotc_runtime_stub::Entry;
use clap::Args;
use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf};

#[derive(Args)]
#[command(after_help = "Examples:\n  aotc inspect model.onnx --at batch=1\n  aotc inspect model.onnx --json")]
pub struct Inspect {
    /// The ONNX file, or several with names
    #[arg(required = true, value_name = "[ENTRY=]MODEL")]
    models: Vec<PathBuf>,
    /// Describe only this entry
    #[arg(long)]
    entry: Option<String>,
    /// Count operations and memory at this size of a named dimension
    #[arg(long = "at", value_name = "NAME=N", value_parser = named_size)]
    sizes: Vec<(String, i64)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

struct Inspection {
    /// The inputs and the outputs.
    interface: [Vec<Signature>; 2],
    state: Vec<Signature>,
    /// Values for `--state` that look right.
    suggested_state: Vec<String>,
    /// Likewise for `--slice`.
    suggested_slices: Vec<String>,
    suggested_padding: Option<String>,
    quantized: Vec<QuantizedWeight>,
    /// What the sizes must be, as sentences.
    rules: Vec<String>,
    contents: Contents,
    costs: Result<Costs, Refusal>,
}

struct Signature {
    name: String,
    dtype: String,
    /// Numbers and formulas, or `None` if not even the rank is declared.
    shape: Option<Vec<Value>>,
}

/// What the file holds, with its subgraphs.
#[derive(Default)]
struct Contents {
    operators: BTreeMap<String, usize>,
    parameters: u64,
}

/// What the compiled model needs. A figure is `None` if it depends on a size that is not known.
struct Costs {
    cpu: &'static str,
    typical: BTreeMap<String, Assumption>,
    kernels: usize,
    /// Of the whole library.
    weight_bytes: u64,
    derived_bytes: u64,
    operations: Option<u64>,
    arena_bytes: Option<u64>,
    /// What such a figure depends on.
    unknown: String,
}

pub fn inspect(arguments: &Inspect) -> Result<Report, Error> {
    let sources = sources::parse(&arguments.models)?;
    let chosen = sources::chosen(sources::names(&sources), arguments.entry.as_deref())?;
    let inspections = gather(&sources, &chosen, arguments)?;
    let each = chosen.iter().map(|&at| &sources[at]).zip(&inspections);
    let text = if !arguments.json {
        Vec::from_iter(each.map(|(source, facts)| sources::heading(source) + &facts.text())).join("\n")
    } else if sources[0].entry.is_empty() || arguments.entry.is_some() {
        format!("{:#}\n", inspections[0].json())
    } else {
        let entries = Value::Object(each.map(|(source, facts)| (source.entry.clone(), facts.json())).collect());
        format!("{:#}\n", json!({"entries": entries}))
    };
    Ok(Report { text, has_passed: inspections.iter().all(|facts| facts.costs.is_ok()) })
}

/// Compiles the whole library, and describes the `chosen` entries.
fn gather(sources: &[Source], chosen: &[usize], arguments: &Inspect) -> Result<Vec<Inspection>, Error> {
    let _progress = Progress::shown();
    let options = arguments.flags.options()?;
    let open = |Source { path, .. }: &Source| Model::open(path).map_err(|cause| Error::cannot_read(path, cause));
    let models = sources.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    match pipeline::compile(sources, &options) {
        Ok(compiled) => {
            chosen.iter().map(|&at| Inspection::of_compiled(&models[at], &compiled, at, &arguments.sizes)).collect()
        }
        Err(Error::Refused(message)) => {
            let options = entries::options_of_each(sources, &models, &options)?;
            chosen.iter().map(|&at| Inspection::of_refused(&models[at], &options[at], &message)).collect()
        }
        Err(other) => Err(other),
    }
}

impl Inspection {
    fn new(model: &Model, interface: [Vec<Signature>; 2], costs: Result<Costs, Refusal>) -> Self {
        let mut contents = Contents::default();
        model.proto.graph.iter().for_each(|graph| contents.add(graph));
        Self {
            interface,
            state: Vec::new(),
            suggested_state: Vec::new(),
            suggested_slices: Vec::new(),
            suggested_padding: None,
            quantized: Vec::new(),
            rules: Vec::new(),
            contents,
            costs,
        }
    }

    fn of_compiled(model: &Model, compiled: &Compiled, at: usize, sizes: &[(String, i64)]) -> Result<Self, Error> {
        let entry = &compiled.entries[at];
        let Details { options, quantized, .. } = &compiled.details[at];
        let Program { inputs, outputs, .. } = &entry.program;
        let signatures = |ports: &Vec<Port>| ports.iter().map(Signature::inferred).collect();
        let costs = Costs::new(compiled, entry, &Sizes::new(entry, &compiled.entries, sizes)?);
        let mut facts = Self {
            state: signatures(&entry.state_inputs),
            suggested_state: aotc_runtime_stub::suggest_state(inputs, outputs),
            quantized: quantized.clone(),
            rules: entry.size_rules.sentences(),
            ..Self::new(model, [inputs, outputs].map(signatures), Ok(costs))
        };
        if !(facts.state.is_empty() && facts.suggested_state.is_empty()) {
            facts.suggested_slices = last_token_slices(&entry.program);
        } else if options.padding.is_none() {
            facts.suggested_padding = padding_mask(model, &options.for_import()?, inputs);
        }
        Ok(facts)
    }

    /// The pipeline gives only a `message`. The importer has the list.
    fn of_refused(model: &Model, options: &Options, message: &str) -> Result<Self, Error> {
        let refusal = aotc_frontend::import(model, &options.for_import()?).err().unwrap_or(message.to_owned().into());
        let graph = model.proto.graph.as_ref().expect("an open model has a graph");
        let is_given = |input: &&ValueInfoProto| graph.initializer.iter().all(|tensor| tensor.name() != input.name());
        let inputs = graph.input.iter().filter(is_given).map(Signature::declared).collect();
        Ok(Self::new(model, [inputs, graph.output.iter().map(Signature::declared).collect()], Err(refusal)))
    }

    fn json(&self) -> Value {
        let signature = |port: &Signature| json!({"name": port.name, "dtype": port.dtype, "shape": port.shape});
        let [inputs, outputs] = self.interface.each_ref().map(|ports| Vec::from_iter(ports.iter().map(signature)));
        let blockers = match &self.costs {
            Ok(_) => Vec::new(),
            Err(Refusal::Model(reason)) => vec![json!({"node": null, "reason": reason})],
            Err(Refusal::Nodes { blockers, .. }) => {
                blockers.iter().map(|Blocker { node, reason }| json!({"node": node, "reason": reason})).collect()
            }
        };
        let costs = self.costs.as_ref().ok();
        let weight = |QuantizedWeight { node, shape, bits, error }: &QuantizedWeight| json!({"node": node, "shape": shape, "bits": bits, "error": error});
        json!({
            "inputs": inputs,
            "outputs": outputs,
            "size_rules": self.rules,
            "state": Vec::from_iter(self.state.iter().map(signature)),
            "suggested_state": self.suggested_state,
            "suggested_slices": self.suggested_slices,
            "suggested_padding": self.suggested_padding,
            "quantized": Vec::from_iter(self.quantized.iter().map(weight)),
            "operators": self.contents.operators,
            "parameters": self.contents.parameters,
            "cpu": costs.map(|costs| costs.cpu),
            "typical": costs.map(Costs::typical_json),
            "kernels": costs.map(|costs| costs.kernels),
            "weight_bytes": costs.map(|costs| costs.weight_bytes),
            "derived_bytes": costs.map(|costs| costs.derived_bytes),
            "flops": costs.and_then(|costs| costs.operations),
            "arena_bytes": costs.and_then(|costs| costs.arena_bytes),
            "blockers": blockers,
        })
    }

    fn text(&self) -> String {
        let row = |port: &Signature| [port.name.clone(), port.type_text()];
        let [inputs, outputs] = self.interface.each_ref().map(|ports| table::columns("  ", ports.iter().map(row)));
        let mut operators = Vec::from_iter(&self.contents.operators);
        operators.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let operators =
            table::columns("  ", operators.into_iter().map(|(name, count)| [name.clone(), count.to_string()]));
        let mut figures = vec![
            ("nodes", self.contents.operators.values().sum::<usize>().to_string()),
            ("parameters", HumanCount(self.contents.parameters).to_string()),
        ];
        figures.extend(self.costs.iter().flat_map(Costs::figures));
        let figures = table::columns("", figures.into_iter().map(|(name, figure)| [name.into(), figure]));
        let verdict = self.costs.as_ref().map_or_else(|refusal| refusal.to_string(), |_| "can be compiled".into());
        let state = table::columns("  ", self.state.iter().map(row));
        let state = if state.is_empty() { state } else { format!("state\n{state}") };
        let rules: String = self.rules.iter().map(|rule| format!("  {rule}\n")).collect();
        let rules = if rules.is_empty() { rules } else { format!("size rules\n{rules}") };
        let quantized = self.quantized_text();
        let advice = [
            advice("Some of its inputs look like state. To keep them in the context", "--state", &self.suggested_state),
            advice(
                "It looks like a decoder. To compute only the last token's scores",
                "--slice",
                &self.suggested_slices,
            ),
            advice(
                "If its items are padded at the end, to skip the padding",
                "--padding",
                self.suggested_padding.as_slice(),
            ),
        ]
        .concat();
        format!(
            "inputs\n{inputs}outputs\n{outputs}{state}{rules}{quantized}operators\n{operators}\n{figures}\nThe model {verdict}\n{advice}"
        )
    }

    fn quantized_text(&self) -> String {
        let row = |QuantizedWeight { node, shape, bits, error }: &QuantizedWeight| {
            [node.clone(), format!("{shape:?}"), format!("{bits} bits"), format!("error {:.2}%", 100.0 * error)]
        };
        let rows = table::columns("  ", self.quantized.iter().map(row));
        if rows.is_empty() { rows } else { format!("quantized weights\n{rows}") }
    }
}

/// A line that suggests `flag` with each of `values`, if there are any.
fn advice(purpose: &str, flag: &str, values: &[String]) -> String {
    if values.is_empty() {
        return String::new();
    }
    let quoted = |value: &String| format!(" {flag} '{}'", value.replace('\'', r"'\''"));
    let flags = table::printable(&String::from_iter(values.iter().map(quoted)));
    format!("{purpose}, add{flags}\n")
}

/// Values for `--slice` that keep the last position of each output that has a row of scores for every token.
fn last_token_slices(decoder: &Program) -> Vec<String> {
    let is_per_token = |output: &&Port| {
        let [batch, tokens, scores] = output.reported_shape[..] else { return false };
        let has_ids = |input: &Port| input.storage.dtype().is_integer() && input.reported_shape == [batch, tokens];
        !tokens.is(1) && scores.constant().is_some() && decoder.inputs.iter().any(has_ids)
    };
    decoder.outputs.iter().filter(is_per_token).map(|output| format!("{}[:,-1:]", output.name)).collect()
}

/// An input that is called a mask, and with which `--padding` accepts the model.
fn padding_mask(model: &Model, options: &aotc_frontend::Options, inputs: &[Port]) -> Option<String> {
    let is_accepted = |name: &String| {
        let options = aotc_frontend::Options { padding: Some(name.clone()), ..options.clone() };
        Tables::scope(|| aotc_frontend::import(model, &options).is_ok())
    };
    let masks = inputs.iter().filter(|input| input.shape.len() == 2 && input.name.to_lowercase().contains("mask"));
    masks.map(|input| input.name.clone()).find(is_accepted)
}

impl Signature {
    fn inferred(port: &Port) -> Self {
        let extent = |extent: &Dim| extent.constant().map_or_else(|| extent.to_string().into(), Value::from);
        Self {
            name: port.name.clone(),
            dtype: port.element.name.into(),
            shape: Some(port.reported_shape.iter().map(extent).collect()),
        }
    }

    fn declared(info: &ValueInfoProto) -> Self {
        let Some(type_proto::Value::TensorType(tensor)) = info.r#type.as_ref().and_then(|kind| kind.value.as_ref())
        else {
            return Self { name: info.name().into(), dtype: "not a tensor".into(), shape: None };
        };
        let extent = |size: AxisSize| match size {
            AxisSize::Fixed(size) => Value::from(size),
            AxisSize::Named(name) => name.escape_debug().to_string().into(),
        };
        Self {
            name: info.name().into(),
            dtype: ElementType::from_code(tensor.elem_type().into())
                .map_or("unsupported".into(), |known| known.to_string()),
            shape: declared_shape(info).map(|shape| shape.into_iter().map(extent).collect()),
        }
    }

    fn type_text(&self) -> String {
        let Some(shape) = &self.shape else { return self.dtype.clone() };
        let extents = shape.iter().map(|extent| extent.as_str().map_or_else(|| extent.to_string(), String::from));
        format!("{}[{}]", self.dtype, extents.collect::<Vec<_>>().join(", "))
    }
}

impl Contents {
    fn add(&mut self, graph: &GraphProto) {
        for tensor in &graph.initializer {
            let count = tensor.dims.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.max(0) as u64));
            self.parameters = self.parameters.saturating_add(count);
        }
        for node in &graph.node {
            let name = match node.domain() {
                "" | "ai.onnx" => node.op_type().into(),
                domain => format!("{domain}.{}", node.op_type()),
            };
            *self.operators.entry(name).or_default() += 1;
            node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()).for_each(|inner| self.add(inner));
        }
    }
}

impl Costs {
    fn new(compiled: &Compiled, entry: &Entry, sizes: &Sizes) -> Self {
        let cpu = compiled.target.cpu.name();
        let program = &entry.program;
        let value = |dim: Dim| u64::try_from(sizes.value(dim)?).ok();
        let launches = program.launches();
        let operations =
            launches.iter().try_fold(0, |sum: u64, launch| sum.checked_add(value(launch.summary.operations)?));
        let unknown = match sizes.missing.is_empty() {
            true => "depends on the data".into(),
            false => format!("depends on the sizes; give {}", sizes.missing_flags()),
        };
        let weight_bytes = compiled.weights.bytes();
        let derived_bytes = program.derived.bytes;
        let arena_bytes = value(program.arena_bytes());
        let typical = typical::assumed(&Vec::from_iter(entry.all_inputs().cloned()));
        Self { cpu, typical, kernels: launches.len(), weight_bytes, derived_bytes, operations, arena_bytes, unknown }
    }

    fn typical_json(&self) -> Value {
        let entry =
            |(name, each): (&String, &Assumption)| (name.clone(), json!({"size": each.size, "given": each.is_given}));
        Value::Object(self.typical.iter().map(entry).collect())
    }

    fn typical_text(&self) -> String {
        let entry = |(name, each): (&String, &Assumption)| {
            format!("{name}={}{}", each.size, if each.is_given { "" } else { " (assumed)" })
        };
        let sizes = Vec::from_iter(self.typical.iter().map(entry));
        if sizes.is_empty() { "its fixed sizes".into() } else { sizes.join(", ") }
    }

    fn weights_text(&self) -> String {
        let stored = DecimalBytes(self.weight_bytes);
        match self.derived_bytes {
            0 => stored.to_string(),
            derived => format!("{stored}, from which each context derives {}", DecimalBytes(derived)),
        }
    }

    fn figures(&self) -> [(&'static str, String); 6] {
        let known = |figure: Option<String>| figure.unwrap_or_else(|| self.unknown.clone());
        [
            ("CPU", self.cpu.into()),
            ("tuned for", self.typical_text()),
            ("kernels", self.kernels.to_string()),
            ("weights", self.weights_text()),
            ("FLOPs", known(self.operations.map(|count| HumanCount(count).to_string()))),
            ("arena", known(self.arena_bytes.map(|bytes| DecimalBytes(bytes).to_string()))),
        ]
    }
}
