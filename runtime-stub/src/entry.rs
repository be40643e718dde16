//! An entry: one model of a library, with a `run` function of its own.

use crate::random;
use aotc_ir::{graph::Port, metadata::Metadata, program::Program, size_rules::SizeRules};

const LONGEST_NAME: usize = 50;

pub struct Entry {
    /// It is empty in a library of one unnamed model.
    pub name: String,
    /// It lists only the ports that `run` has, and its functions and weights are the library's. Its plan numbers the
    /// random keys after those inputs, and the state's ports last.
    pub program: Program,
    pub metadata: Metadata,
    /// What it asks of its inputs' sizes.
    pub size_rules: SizeRules,
    pub state_inputs: Vec<Port>,
    pub state_outputs: Vec<Port>,
    pub(crate) is_random: bool,
}

impl Entry {
    pub fn new(name: String, mut program: Program, metadata: Metadata, size_rules: SizeRules) -> Self {
        let state_inputs = program.inputs.extract_if(.., |port| port.state.is_some()).collect();
        let state_outputs = program.outputs.extract_if(.., |port| port.state.is_some()).collect();
        let is_random = random::take_keys(&mut program.inputs).is_some();
        Self { name, program, metadata, size_rules, state_inputs, state_outputs, is_random }
    }

    /// What it calls the function, such as `run`, that each entry has.
    pub fn function_name(&self, function: &str) -> String {
        if self.name.is_empty() { function.into() } else { format!("{function}_{}", self.name) }
    }

    /// The caller's inputs, and then those that are state.
    pub fn all_inputs(&self) -> impl Iterator<Item = &Port> {
        self.program.inputs.iter().chain(&self.state_inputs)
    }

    pub(crate) fn first_state_input(&self) -> usize {
        self.program.inputs.len() + usize::from(self.is_random)
    }

    /// The input that reads this state, with its number in the plan.
    pub(crate) fn reader(&self, state: usize) -> Option<(usize, &Port)> {
        (self.first_state_input()..).zip(&self.state_inputs).find(|(_, port)| port.state == Some(state))
    }

    /// Likewise for the output that writes it.
    pub(crate) fn writer(&self, state: usize) -> Option<(usize, &Port)> {
        (self.program.outputs.len()..).zip(&self.state_outputs).find(|(_, port)| port.state == Some(state))
    }
}

/// # Errors
///
/// Unless `name` can end the name of a C function.
pub fn check_entry_name(name: &str) -> Result<(), String> {
    let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_identifier || name.len() > LONGEST_NAME {
        let rest = LONGEST_NAME - 1;
        return Err(format!(
            "the entry {name:?} must be a letter followed by at most {rest} letters, digits and underscores"
        ));
    }
    if name.starts_with("offering") {
        return Err(format!("the entry {name:?} could be mistaken for the function run_offering"));
    }
    Ok(())
}
