//! The input from which random operators draw. The runtime fills it anew for each call.

use aotc_ir::{
    DType, Expr, Tensor,
    graph::{Element, GraphBuilder, Port},
};

/// A graph gets the input only once a node asks for it.
#[derive(Default)]
pub struct RandomKeys {
    input: Option<Tensor>,
    unseeded_nodes: u32,
}

impl RandomKeys {
    /// The two words of the call's key for a node, and a number that sets the node's stream apart from others'.
    pub fn for_node(&mut self, graph: &mut GraphBuilder, seed: Option<u32>) -> ([Expr; 2], u32) {
        let input = *self.input.get_or_insert_with(|| graph.input(DType::U32, &[2.into(), 2.into()]));
        let row = i64::from(seed.is_none());
        let key = [0, 1].map(|word| input.at(&[row.into(), word.into()]));
        // Nodes are counted, because their names may repeat.
        self.unseeded_nodes += u32::from(seed.is_none());
        (key, seed.unwrap_or(self.unseeded_nodes))
    }

    pub fn port(&self) -> Option<Port> {
        let storage = self.input?;
        Some(Port {
            name: "random keys".into(),
            element: Element::RANDOM_KEYS,
            shape: storage.shape().to_vec(),
            reported_shape: storage.shape().to_vec(),
            presence: vec![1.into(); storage.rank()],
            storage,
            state: None,
            legend: None,
        })
    }
}
