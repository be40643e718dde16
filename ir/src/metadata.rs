//! What a model says about itself and its outputs. No pass reads it; it is handed on to the caller.

use std::{collections::BTreeMap, rc::Rc};

/// A text that the model leaves out is empty.
#[derive(Clone, Default, Debug)]
pub struct Metadata {
    pub producer_name: String,
    pub producer_version: String,
    pub graph_name: String,
    pub graph_description: String,
    pub domain: String,
    pub description: String,
    pub version: Option<i64>,
    pub properties: BTreeMap<String, String>,
}

/// How to read a tensor that stands for strings or maps, which cannot cross the C interface.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Legend {
    /// Each element is the position of one of these strings.
    Labels(Rc<[String]>),
    /// Each row is a map, and these are the keys of its columns.
    Keys(Classes),
}

/// What a classifier's classes are called.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Classes {
    Integers(Rc<[i64]>),
    Strings(Rc<[String]>),
}

impl Classes {
    pub fn count(&self) -> usize {
        match self {
            Self::Integers(names) => names.len(),
            Self::Strings(names) => names.len(),
        }
    }
}
