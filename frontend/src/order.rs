//! Which nodes the outputs need, and in what order. Files do not always list them sorted.

use crate::proto::{GraphProto, NodeProto};
use rustc_hash::FxHashMap;

/// The names that `node` reads, those in its subgraphs included.
fn reads<'a>(node: &'a NodeProto, names: &mut Vec<&'a str>) {
    names.extend(node.input.iter().map(String::as_str).filter(|name| !name.is_empty()));
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
        names.extend(captures(graph));
    }
}

/// The names of a graph's initializers.
pub fn initialized(graph: &GraphProto) -> impl Iterator<Item = &str> {
    graph.initializer.iter().map(|tensor| tensor.name()).chain(graph.sparse_initializer.iter().map(crate::sparse::name))
}

/// The names that a subgraph takes from the scopes around it.
fn captures(graph: &GraphProto) -> Vec<&str> {
    let mut names: Vec<&str> = graph.output.iter().map(|output| output.name()).collect();
    graph.node.iter().for_each(|node| reads(node, &mut names));
    let declared = graph.input.iter().map(|input| input.name()).chain(initialized(graph));
    let local: rustc_hash::FxHashSet<&str> =
        declared.chain(graph.node.iter().flat_map(|node| &node.output).map(String::as_str)).collect();
    names.retain(|name| !local.contains(name));
    names
}

/// The nodes that `outputs` depend on, each after those it reads and otherwise in the file's order.
/// A name for which `is_given` holds needs no node.
pub fn needed<'a>(
    nodes: &'a [NodeProto],
    outputs: &[&str],
    is_given: impl Fn(&str) -> bool,
) -> Result<Vec<&'a NodeProto>, String> {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty() && !is_given(name)) {
            if producers.insert(name.as_str(), position).is_some() {
                return Err(format!("two nodes define {name:?}"));
            }
        }
    }
    // For each needed node, how many of its reads are still to be computed; and who waits for it.
    let mut waiting = vec![None; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut pending: Vec<usize> = outputs.iter().filter_map(|name| producers.get(name).copied()).collect();
    while let Some(position) = pending.pop() {
        if waiting[position].is_none() {
            let mut names = Vec::new();
            reads(&nodes[position], &mut names);
            let sources: Vec<usize> = names.iter().filter_map(|name| producers.get(name).copied()).collect();
            waiting[position] = Some(sources.len());
            sources.iter().for_each(|&source| readers[source].push(position));
            pending.extend(sources);
        }
    }
    let mut ready: std::collections::BTreeSet<usize> =
        (0..nodes.len()).filter(|&position| waiting[position] == Some(0)).collect();
    let mut order = Vec::new();
    while let Some(position) = ready.pop_first() {
        order.push(&nodes[position]);
        for &reader in &readers[position] {
            waiting[reader] = waiting[reader].map(|count| count - 1);
            if waiting[reader] == Some(0) {
                ready.insert(reader);
            }
        }
    }
    match waiting.iter().position(|count| count.is_some_and(|count| count > 0)) {
        Some(stuck) => Err(format!("the graph has a cycle, which {:?} depends on", nodes[stuck].output.join(", "))),
        None => Ok(order),
    }
}

/// The names that `outputs` are, or that the nodes they need read.
pub fn free_names<'a>(
    nodes: &'a [NodeProto],
    outputs: &[&'a str],
    is_given: impl Fn(&str) -> bool,
) -> Result<Vec<&'a str>, String> {
    let mut names = outputs.to_vec();
    needed(nodes, outputs, is_given)?.into_iter().for_each(|node| reads(node, &mut names));
    Ok(names)
}
