//! Changes to a model's structure: its operators, wiring, opsets, subgraphs and functions.

use crate::{
    values::{self, list, pick},
    vocabulary,
};
use aotc_frontend::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use fastrand::Rng;

/// Makes one change.
pub fn model(model: &mut ModelProto, rng: &mut Rng) {
    // A change declines where there is nothing for it to change, such as no constant.
    (0..8).find_map(|_| match rng.u8(..40) {
        0 | 1 => pick(&mut model.opset_import, rng).map(|import| import.version = Some(rng.i64(0..=30))),
        2 => outline(model, rng),
        3..8 => pick(&mut model.functions, rng).and_then(|function| {
            let names = [function.input.clone(), results(&function.node)].concat();
            node(pick(&mut function.node, rng)?, &names, rng)
        }),
        _ => graph(model.graph.as_mut()?, &[], rng),
    });
}

fn results(nodes: &[NodeProto]) -> Vec<String> {
    nodes.iter().flat_map(|node| node.output.clone()).collect()
}

fn names(graph: &GraphProto) -> Vec<String> {
    let inputs = graph.input.iter().map(|input| input.name().into());
    inputs.chain(graph.initializer.iter().map(|tensor| tensor.name().into())).chain(results(&graph.node)).collect()
}

fn output(name: &str) -> ValueInfoProto {
    ValueInfoProto { name: Some(name.into()), ..Default::default() }
}

fn fresh_name(rng: &mut Rng) -> String {
    format!("t{}", rng.u16(..))
}

fn take<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    rng.choice(0..items.len()).map(|at| items.remove(at))
}

fn graph(graph: &mut GraphProto, outer: &[String], rng: &mut Rng) -> Option<()> {
    let names = [outer, &names(graph)].concat();
    match rng.u8(..24) {
        0..4 => values::inputs(std::slice::from_mut(pick(&mut graph.input, rng)?), rng),
        4..6 => values::inputs(&mut graph.input, &mut rng.fork()),
        6..10 => values::constant(pick(&mut graph.initializer, rng)?, rng),
        10 => graph.initializer.push(values::constant_like(take(&mut graph.input, rng)?)?),
        11 => graph.input.push(values::input_like(take(&mut graph.initializer, rng)?)),
        12 => {
            let name = rng.choice(&names)?;
            list(&mut graph.output, rng, |_, _| output(name));
        }
        13 => {
            // A node again, on its own result.
            let mut again = pick(&mut graph.node, rng)?.clone();
            let result = again.output.first()?.clone();
            *pick(&mut again.input, rng)? = result;
            again.output.fill_with(|| fresh_name(rng));
            graph.output.push(output(&again.output[0]));
            graph.node.push(again);
        }
        _ => node(pick(&mut graph.node, rng)?, &names, rng)?,
    }
    Some(())
}

fn node(node: &mut NodeProto, names: &[String], rng: &mut Rng) -> Option<()> {
    let name = |_, rng: &mut Rng| names.get(rng.usize(..=names.len())).cloned().unwrap_or_default();
    match rng.u8(..16) {
        0..3 => list(&mut node.input, rng, name),
        3 => list(&mut node.output, rng, |_, rng| if rng.bool() { fresh_name(rng) } else { String::new() }),
        4 => {
            let (domain, operator) = vocabulary::operator(rng)?;
            node.attribute = Vec::from_iter(vocabulary::attribute(&domain, &operator, rng));
            (node.domain, node.op_type) = (Some(domain), Some(operator));
        }
        5 => drop(take(&mut node.attribute, rng)?),
        6..9 => {
            let attribute = vocabulary::attribute(node.domain(), node.op_type(), rng)?;
            node.attribute.retain(|other| other.name != attribute.name);
            node.attribute.push(attribute);
        }
        _ => match pick(&mut node.attribute, rng)? {
            AttributeProto { g: Some(subgraph), .. } => graph(subgraph, names, rng)?,
            attribute => values::attribute(attribute, rng),
        },
    }
    Some(())
}

/// Moves a node into a function, which gets the node's attributes by reference.
fn outline(model: &mut ModelProto, rng: &mut Rng) -> Option<()> {
    let call = pick(&mut model.graph.as_mut()?.node, rng)?;
    let mut body = call.clone();
    call.attribute.retain(|attribute| attribute.g.is_none());
    for attribute in body.attribute.iter_mut().filter(|attribute| attribute.g.is_none()) {
        let name = attribute.name.clone();
        *attribute = AttributeProto { name: name.clone(), ref_attr_name: name, ..Default::default() };
    }
    (call.domain, call.op_type) = (Some("local".into()), Some(format!("F{}", model.functions.len())));
    model.functions.push(FunctionProto {
        domain: call.domain.clone(),
        name: call.op_type.clone(),
        input: call.input.clone(),
        output: call.output.clone(),
        attribute: call.attribute.iter().map(|attribute| attribute.name().into()).collect(),
        node: vec![body],
        ..Default::default()
    });
    Some(())
}

fn rename(graph: &mut GraphProto, renamed: &impl Fn(&str) -> String) {
    let declared = graph.input.iter_mut().chain(&mut graph.output).flat_map(|info| &mut info.name);
    declared.chain(graph.initializer.iter_mut().flat_map(|it| &mut it.name)).for_each(|name| *name = renamed(name));
    for node in &mut graph.node {
        node.input.iter_mut().chain(&mut node.output).for_each(|name| *name = renamed(name));
        node.attribute.iter_mut().flat_map(|attribute| &mut attribute.g).for_each(|graph| rename(graph, renamed));
    }
}

/// Adds the graph of `other`, with one of its inputs replaced by an output of `model`.
pub fn append(model: &mut ModelProto, other: ModelProto, rng: &mut Rng) -> Option<()> {
    let graph = model.graph.as_mut()?;
    let mut other = other.graph?;
    let source = pick(&mut graph.output, rng)?.name().to_owned();
    let input = take(&mut other.input, rng)?;
    let mark = rng.alphabetic();
    rename(&mut other, &|name| match name {
        "" => String::new(),
        _ if name == input.name() => source.clone(),
        _ => format!("{mark}{name}"),
    });
    graph.input.extend(other.input);
    graph.initializer.extend(other.initializer);
    graph.node.extend(other.node);
    graph.output = other.output;
    Some(())
}
