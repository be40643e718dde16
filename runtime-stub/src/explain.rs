//! What a call is told when its sizes or its data fail a check.

use crate::{context::Status, entry::Entry, error_text::ErrorText};
use aotc_ir::{
    Dim, Var,
    dim::Phrase,
    graph::{Check, Port},
    size_rules::SizeRules,
};
use std::collections::BTreeSet;

/// A message names no more of the inputs' sizes than this.
const MOST_NAMED_SIZES: usize = 8;

pub struct Explainer<'a> {
    inputs: &'a [Port],
    state: &'a [Port],
    rules: &'a SizeRules,
}

impl<'a> Explainer<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self { inputs: &entry.program.inputs, state: &entry.state_inputs, rules: &entry.size_rules }
    }

    /// A check on the inputs' sizes alone blames the arguments. `bound` has the other symbols that have values by now.
    pub fn failed(&self, check: &Check, bound: &BTreeSet<Var>) -> (Status, ErrorText) {
        let is_input = |var: Var| self.place(var).is_some();
        let has_value = |size: Dim| size.vars().iter().all(|var| bound.contains(&var) || is_input(var));
        let mut report = ErrorText::default();
        for phrase in check.message.phrases() {
            report = match phrase {
                Phrase::Size(size) if has_value(*size) => report.number(*size),
                Phrase::Size(size) => report.text(&size.to_string()),
                Phrase::Text(text) => report.text(text),
            };
        }
        let vars = check.holds.vars();
        let sources = vars.iter().map(|var| self.rules.sources.get(&var).cloned()).collect::<Option<Vec<_>>>();
        let report = match sources {
            Some(sources) => self.with_sizes(report, BTreeSet::from_iter(sources.concat())),
            None => self.with_all_sizes(report),
        };
        (if vars.iter().all(is_input) { Status::BadArgument } else { Status::BadValue }, report)
    }

    /// Adds the values of the inputs' dynamic sizes.
    pub fn with_all_sizes(&self, report: ErrorText) -> ErrorText {
        let extents = self.inputs.iter().flat_map(|input| &input.shape);
        self.with_sizes(report, extents.filter_map(|extent| extent.as_var()).collect())
    }

    /// Adds where each size comes from, its value, and its rule if it breaks that.
    fn with_sizes(&self, mut report: ErrorText, sizes: BTreeSet<Var>) -> ErrorText {
        for size in sizes.into_iter().take(MOST_NAMED_SIZES) {
            let Some(place) = self.place(size) else { continue };
            report = report.text(&format!("; {size} is {place}, here ")).number(Dim::from(size));
            if let Some(rule) = self.rules.sizes.iter().find(|rule| rule.size == size) {
                report = report.text_unless(rule.holds(), &format!(", but {rule}"));
            }
        }
        report
    }

    /// Which input gives the symbol its value, if one does.
    fn place(&self, var: Var) -> Option<String> {
        let inputs = self.inputs.iter().map(|port| ("input", port));
        let state = self.state.iter().map(|port| ("state", port));
        inputs.chain(state).find_map(|(role, input)| {
            let axis = input.shape.iter().position(|extent| extent.as_var() == Some(var))?;
            Some(format!("axis {axis} of the {role} {:?}", input.name))
        })
    }
}
