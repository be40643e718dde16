//! Why a model cannot be compiled.

use std::fmt;

const MOST_LISTED: usize = 100;

#[derive(Debug)]
pub enum Refusal {
    /// The file or the model's interface is at fault.
    Model(String),
    /// These nodes are. `cuts` names the tensors that they read, at which the graph could be cut.
    Nodes { blockers: Vec<Blocker>, cuts: Vec<String> },
}

#[derive(Debug, Clone)]
pub struct Blocker {
    /// The node's name and operator.
    pub node: String,
    pub reason: String,
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self::Model(reason)
    }
}

/// Completes a sentence that starts with the model's name.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (blockers, cuts) = match self {
            Self::Model(reason) => return write!(f, "cannot be compiled: {reason}"),
            Self::Nodes { blockers, cuts } => (blockers, cuts),
        };
        write!(
            f,
            "has {} node{} that aotc cannot compile",
            blockers.len(),
            if blockers.len() == 1 { "" } else { "s" }
        )?;
        blockers.iter().take(MOST_LISTED).try_for_each(|Blocker { node, reason }| write!(f, "\n  {node}: {reason}"))?;
        if blockers.len() > MOST_LISTED {
            write!(f, "\n  and {} more", blockers.len() - MOST_LISTED)?;
        }
        if !cuts.is_empty() {
            f.write_str("\nTo compile the part before that, add")?;
            cuts.iter().try_for_each(|tensor| write!(f, " --to {tensor:?}"))?;
        }
        Ok(())
    }
}
