//! The names in a model that options can refer to.

use crate::{AxisSize, Model, declared_shape, inputs::printed, order};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Names<'m> {
    /// Both as the file has them and as they are printed.
    pub dimensions: BTreeSet<String>,
    pub inputs: BTreeSet<&'m str>,
    pub outputs: BTreeSet<&'m str>,
    /// The inputs, and all that the main graph computes.
    pub tensors: BTreeSet<&'m str>,
}

impl<'m> Names<'m> {
    pub fn of(model: &'m Model) -> Self {
        let Some(graph) = &model.proto.graph else { return Self::default() };
        let initialized = BTreeSet::from_iter(order::initialized(graph));
        let inputs = graph.input.iter().map(|input| input.name());
        let computed = graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let spellings =
            |size: AxisSize| if let AxisSize::Named(name) = size { vec![printed(&name), name] } else { vec![] };
        Self {
            dimensions: graph.input.iter().filter_map(declared_shape).flatten().flat_map(spellings).collect(),
            inputs: inputs.clone().filter(|name| !initialized.contains(name)).collect(),
            outputs: graph.output.iter().map(|output| output.name()).collect(),
            tensors: inputs.chain(computed).collect(),
        }
    }
}
