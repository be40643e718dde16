//! Walks a graph's nodes in order, keeping the value of each name and every node that failed.

use crate::{
    Blocker, Model,
    node::Node,
    ops, order,
    proto::{GraphProto, NodeProto, TensorProto},
    value::Value,
};
use aotc_ir::graph::{Builder, Result};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Scope<'m> {
    /// `None` marks the output of a node that failed.
    values: FxHashMap<&'m str, Option<Value>>,
    /// Decoded when first read, so that one that nothing needs cannot be a blocker.
    initializers: FxHashMap<&'m str, &'m TensorProto>,
}

pub struct Importer<'m> {
    pub model: &'m Model,
    pub graph: Builder,
    /// The version of the standard operator set.
    pub opset: i64,
    pub blockers: Vec<Blocker>,
    /// The computed inputs of the first node that failed.
    pub cuts: Vec<String>,
    scopes: Vec<Scope<'m>>,
}

/// The node's name as messages give it, with control characters escaped.
fn label(node: &NodeProto) -> String {
    let name = [node.name()].into_iter().chain(node.output.iter().map(String::as_str)).find(|name| !name.is_empty());
    name.unwrap_or("an unnamed node").escape_debug().to_string()
}

fn is_standard(node: &NodeProto) -> bool {
    matches!(node.domain(), "" | "ai.onnx")
}

impl<'m> Importer<'m> {
    pub fn new(model: &'m Model, graph: Builder, opset: i64) -> Self {
        Self { model, graph, opset, blockers: Vec::new(), cuts: Vec::new(), scopes: Vec::new() }
    }

    /// Imports the part of `graph` that `outputs` need. An output is `None` if a node before it failed.
    pub fn graph(
        &mut self,
        graph: &'m GraphProto,
        given: Vec<(&'m str, Value)>,
        outputs: &[&str],
    ) -> Result<Vec<Option<Value>>> {
        let values: FxHashMap<_, _> = given.into_iter().map(|(name, value)| (name, Some(value))).collect();
        let nodes = order::needed(&graph.node, outputs, |name| values.contains_key(name))?;
        self.scopes.push(Scope {
            values,
            initializers: graph.initializer.iter().map(|tensor| (tensor.name(), tensor)).collect(),
        });
        nodes.into_iter().for_each(|node| self.node(node));
        let results = outputs.iter().map(|name| self.value(name)).collect();
        self.scopes.pop();
        results
    }

    /// Imports a subgraph, which sees the names around it, with these values for its inputs.
    pub fn subgraph(&mut self, graph: &'m GraphProto, inputs: Vec<Value>) -> Result<Vec<Value>> {
        if inputs.len() != graph.input.len() {
            return Err(format!("its subgraph takes {} inputs, but gets {}", graph.input.len(), inputs.len()));
        }
        let given = graph.input.iter().map(|input| input.name()).zip(inputs).collect();
        let outputs: Vec<&str> = graph.output.iter().map(|output| output.name()).collect();
        let results: Option<Vec<Value>> = self.graph(graph, given, &outputs)?.into_iter().collect();
        results.ok_or_else(|| "its subgraph has a node that cannot be compiled".into())
    }

    fn value(&mut self, name: &str) -> Result<Option<Value>> {
        for scope in self.scopes.iter().rev() {
            if let Some(value) = scope.values.get(name) {
                return Ok(value.clone());
            }
            if let Some((&name, tensor)) = scope.initializers.get_key_value(name) {
                let raw = self.model.tensor(tensor).map_err(|error| format!("the initializer {name:?}: {error}"))?;
                let value = Some(Value::constant(&mut self.graph, raw));
                // Kept in the innermost scope, because its decoding belongs to the current region.
                self.define(name, value.clone());
                return Ok(value);
            }
        }
        Err(format!("{name:?} is not defined"))
    }

    fn define(&mut self, name: &'m str, value: Option<Value>) {
        self.scopes.last_mut().expect("a graph is being imported").values.insert(name, value);
    }

    fn node(&mut self, node: &'m NodeProto) {
        let operator = node.op_type().escape_debug();
        let outputs = self.outputs(node).unwrap_or_else(|reason| {
            let kind = if is_standard(node) { format!("{operator}, opset {}", self.opset) } else { format!("{}.{operator}", node.domain().escape_debug()) };
            if self.blockers.is_empty() && self.scopes.len() == 1 {
                let is_computed = |name: &&String| matches!(self.scopes[0].values.get(name.as_str()), Some(Some(Value::Tensor(tensor, _))) if !tensor.is_constant() && tensor.body().is_some());
                self.cuts = node.input.iter().filter(is_computed).cloned().collect();
            }
            self.blockers.push(Blocker { node: format!("{} ({kind})", label(node)), reason });
            None
        });
        for (position, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            self.define(name, outputs.as_ref().map(|outputs| outputs[position].clone()));
        }
    }

    /// `None` if an input is the output of a node that failed.
    fn outputs(&mut self, node: &'m NodeProto) -> Result<Option<Vec<Value>>> {
        if !is_standard(node) {
            return Err("not a standard ONNX operator; export without custom operators".into());
        }
        let operator = ops::find(node.op_type()).ok_or("this operator is not supported")?;
        let mut inputs = Vec::new();
        for name in &node.input {
            match if name.is_empty() { Some(Value::Absent) } else { self.value(name)? } {
                Some(value) => inputs.push(value),
                None => return Ok(None),
            }
        }
        Node::new(self, node, label(node), inputs).import(operator).map(Some)
    }
}
