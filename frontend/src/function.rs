//! A model's own functions. Each call is imported by importing the body in its place.

use crate::{
    limits::{MOST_NESTING, MOST_NODES},
    proto::{AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetIdProto},
};
use aotc_ir::graph::Result;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

pub const OPSETS: RangeInclusive<i64> = 1..=29;

/// A domain, a name and an overload.
type Signature<'m> = (&'m str, &'m str, &'m str);

/// Attributes by name. One that came through a reference has another name of its own.
pub type Attributes<'m> = Vec<(&'m str, &'m AttributeProto)>;

pub struct Functions<'m>(FxHashMap<Signature<'m>, &'m FunctionProto>);

/// What the nodes of the main graph or of one call have in common.
#[derive(Default)]
pub struct Frame<'m> {
    /// The version of the standard operator set, if it is imported.
    pub opset: Option<i64>,
    /// The calls that led here, each followed by a slash.
    pub path: String,
    arguments: FxHashMap<&'m str, &'m AttributeProto>,
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>> {
    // If a domain is imported twice, the highest version binds.
    match imports.iter().filter(|import| is_standard(import.domain())).map(OperatorSetIdProto::version).max() {
        Some(version) if !OPSETS.contains(&version) => {
            Err(format!("it uses opset {version}, and the newest that aotc knows is {}", OPSETS.end()))
        }
        version => Ok(version),
    }
}

impl<'m> Frame<'m> {
    pub fn main(model: &ModelProto) -> Result<Self> {
        // Operator sets came with IR version 3.
        let implied = matches!(model.ir_version, Some(1 | 2)).then_some(1);
        Ok(Self { opset: standard_opset(&model.opset_import)?.or(implied), ..Self::default() })
    }

    /// The frame of a call from this one.
    pub fn call(&self, label: &str, function: &'m FunctionProto, given: Attributes<'m>) -> Result<Self> {
        let mut arguments: FxHashMap<_, _> =
            function.attribute_proto.iter().map(|default| (default.name(), default)).collect();
        for (name, value) in given {
            if !arguments.contains_key(name) && !function.attribute.iter().any(|declared| declared == name) {
                return Err(format!("the function has no attribute {name:?}"));
            }
            // Its names would have to be looked up in the caller's scope.
            if value.g.is_some() {
                return Err(format!("the attribute {name:?} is a graph, which cannot be passed to a function"));
            }
            arguments.insert(name, value);
        }
        Ok(Self { opset: standard_opset(&function.opset_import)?.or(self.opset), path: format!("{label}/"), arguments })
    }

    /// A node's attributes. A reference to one that the call neither gives nor defaults is left out.
    pub fn attributes(&self, node: &'m NodeProto) -> Result<Attributes<'m>> {
        if let Some(stray) =
            node.attribute.iter().find(|attribute| self.path.is_empty() && !attribute.ref_attr_name().is_empty())
        {
            return Err(format!("the attribute {:?} is a reference, but the node is not in a function", stray.name()));
        }
        let resolved = |attribute: &'m AttributeProto| match attribute.ref_attr_name() {
            "" => Some((attribute.name(), attribute)),
            reference => Some((attribute.name(), *self.arguments.get(reference)?)),
        };
        Ok(node.attribute.iter().filter_map(resolved).collect())
    }
}

/// How large a list of nodes is once its calls are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    nesting: usize,
}

impl<'m> Functions<'m> {
    pub fn new(model: &'m ModelProto) -> Result<Self> {
        let mut functions = FxHashMap::default();
        for function in &model.functions {
            if functions.insert(signature(function), function).is_some() {
                return Err(format!("the function {:?} is defined twice", function.name()));
            }
        }
        Ok(Self(functions))
    }

    pub fn called_by(&self, node: &'m NodeProto) -> Option<&'m FunctionProto> {
        self.0.get(&(node.domain(), node.op_type(), node.overload())).copied()
    }

    /// Refuses recursion, and nodes that expand past the limits, without expanding them.
    pub fn check_expansion(&self, nodes: &'m [NodeProto]) -> Result<()> {
        self.size(nodes, 0, &mut FxHashMap::default()).map(|_| ())
    }

    /// `known` has `None` for the functions that are being measured.
    fn size(
        &self,
        nodes: &'m [NodeProto],
        depth: usize,
        known: &mut FxHashMap<Signature<'m>, Option<Size>>,
    ) -> Result<Size> {
        let too_deep = || format!("its subgraphs and function calls are nested more than {MOST_NESTING} deep");
        if depth > MOST_NESTING {
            return Err(too_deep());
        }
        let mut total = Size { nodes: nodes.len(), nesting: 0 };
        let mut add = |inner: Size| {
            total =
                Size { nodes: total.nodes.saturating_add(inner.nodes), nesting: total.nesting.max(inner.nesting + 1) }
        };
        for node in nodes {
            for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
                add(self.size(&graph.node, depth + 1, known)?);
            }
            let Some(function) = self.called_by(node) else { continue };
            if function.attribute_proto.iter().any(|default| default.g.is_some()) {
                return Err(format!(
                    "the function {:?} has a graph as a default, which is not supported",
                    function.name()
                ));
            }
            add(match known.get(&signature(function)) {
                Some(&size) => size.ok_or_else(|| format!("the function {:?} is recursive", function.name()))?,
                None => {
                    known.insert(signature(function), None);
                    let size = self.size(&function.node, depth + 1, known)?;
                    known.insert(signature(function), Some(size));
                    size
                }
            });
        }
        match total {
            Size { nesting, .. } if depth + nesting > MOST_NESTING => Err(too_deep()),
            Size { nodes, .. } if nodes > MOST_NODES => {
                Err(format!("it has more than {MOST_NODES} nodes once its functions are expanded"))
            }
            _ => Ok(total),
        }
    }
}

fn signature(function: &FunctionProto) -> Signature<'_> {
    (function.domain(), function.name(), function.overload())
}
