//! A forest as its file gives it, whichever operator that was.

/// What a sample's feature is tested for.
#[derive(Clone)]
pub enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    OneOf(Vec<f64>),
    Not(f64),
}

#[derive(Clone)]
pub struct Fork {
    pub feature: usize,
    pub test: Test,
    /// Whether a NaN passes the test. It passes [`Test::Not`] in any case.
    pub passes_missing: bool,
    pub passed: usize,
    pub failed: usize,
}

/// What a leaf gives to one target or class.
#[derive(Clone, Copy)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

#[derive(Clone)]
pub enum TreeNode {
    Fork(Fork),
    Leaf(Vec<Vote>),
}

/// Nodes are named by their positions. Several forks may lead to one node.
pub struct Forest {
    pub nodes: Vec<TreeNode>,
    pub roots: Vec<usize>,
    pub targets: usize,
}

impl Forest {
    pub fn votes(&self) -> impl Iterator<Item = &Vote> {
        self.nodes.iter().flat_map(|node| match node {
            TreeNode::Leaf(votes) => &votes[..],
            TreeNode::Fork(_) => &[],
        })
    }
}
