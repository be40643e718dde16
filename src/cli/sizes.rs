//! `--at`: sizes for a model's dynamic dimensions, at which its formulas become numbers.

use super::flags::by_name;
use crate::{Error, data::Array};
use aotc_ir::{Dim, Var};
use aotc_runtime_stub::Entry;
use std::collections::{BTreeMap, BTreeSet};

pub struct Sizes {
    given: BTreeMap<Var, i64>,
    /// The inputs' dimensions that have no size.
    pub missing: BTreeSet<Var>,
}

/// Each once, though several sizes may share it.
fn names(vars: &BTreeSet<Var>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    vars.iter().map(Var::to_string).filter(|name| seen.insert(name.clone())).collect()
}

fn dimensions(entry: &Entry) -> impl Iterator<Item = Var> {
    entry.all_inputs().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var())
}

impl Sizes {
    /// Each name must be that of a dimension of some entry of the `library`.
    pub fn new(entry: &Entry, library: &[Entry], named: &[(String, i64)]) -> Result<Self, Error> {
        let vars = BTreeSet::from_iter(library.iter().flat_map(dimensions));
        let mut given = BTreeMap::new();
        for (name, size) in &by_name("--at", named)? {
            let mut namesakes = vars.iter().filter(|var| var.to_string() == *name).peekable();
            if namesakes.peek().is_none() {
                return Err(Error::Usage(format!(
                    "no dynamic dimension is named {name:?}; the names are {:?}",
                    names(&vars)
                )));
            }
            given.extend(namesakes.map(|&var| (var, *size)));
        }
        Ok(Self { missing: dimensions(entry).filter(|var| !given.contains_key(var)).collect(), given })
    }

    /// The sizes that these inputs have.
    pub fn of(entry: &Entry, inputs: &[Array]) -> Self {
        let extents = entry.all_inputs().zip(inputs).flat_map(|(port, input)| port.shape.iter().zip(input.shape()));
        let given = extents.filter_map(|(extent, &size)| Some((extent.as_var()?, size))).collect();
        Self { given, missing: BTreeSet::new() }
    }

    /// `None` if it depends on a missing size or on the data.
    pub fn value(&self, dim: Dim) -> Option<i64> {
        let mut parts = dim.definitions().into_values().chain([dim]).flat_map(|part| part.vars().iter());
        let is_known = parts.all(|var| var.definition().is_some() || self.given.contains_key(&var));
        is_known.then(|| dim.evaluate_in_full(&|var: Var| self.given[&var]))
    }

    /// The flags that would give the missing sizes.
    pub fn missing_flags(&self) -> String {
        names(&self.missing).iter().map(|name| format!("--at {name}=N")).collect::<Vec<_>>().join(" ")
    }
}
