//! Adds to the printed graph the constants that it only names.

use aotc_ir::{
    Tensor,
    graph::{Graph, Step},
};
use rustc_hash::{FxHashMap, FxHashSet};

struct Declarations {
    names: FxHashMap<Tensor, String>,
    /// The tensors that have a line.
    declared: FxHashSet<Tensor>,
    text: String,
}

/// The text from which [`read`](super::read) gives `graph` again.
pub fn write(graph: &Graph) -> String {
    let mut declarations =
        Declarations { names: graph.tensor_names(), declared: FxHashSet::default(), text: String::new() };
    for step in &graph.steps {
        step.walk(&mut |step| {
            step.operands().into_iter().for_each(|operand| declarations.declare(operand));
            if let Step::Map(tensor) = step {
                declarations.declared.insert(*tensor);
            }
        });
    }
    format!("{}{graph}", declarations.text)
}

impl Declarations {
    fn name(&mut self, tensor: Tensor) -> String {
        let fresh = format!("w{}", self.names.len());
        self.names.entry(tensor).or_insert(fresh).clone()
    }

    /// Writes a line for a constant that has none, after those of its sources.
    fn declare(&mut self, tensor: Tensor) {
        if !tensor.is_constant() || !self.declared.insert(tensor) {
            return;
        }
        for source in Step::Map(tensor).operands() {
            self.declare(source);
        }
        let value = tensor.body().map_or("data".into(), |body| body.show(&mut |source| self.name(source)));
        let name = self.name(tensor);
        self.text += &format!("const {name}: {tensor} = {value}\n");
    }
}
