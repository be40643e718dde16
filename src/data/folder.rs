//! A model with its golden data, laid out as in the ONNX model zoo.

use super::{Array, compare::Tolerance};
use crate::Error;
use aotc_frontend::Model;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// The names of a model's inputs and outputs, in its order.
pub struct Ports {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

pub struct DataSet {
    pub inputs: Vec<Array>,
    pub outputs: Vec<Array>,
}

/// The entries whose names `wanted` takes, with `_2` before `_10`.
fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>, Error> {
    if folder.is_file() {
        return Err(Error::cannot_read(folder, "it is a file; give the folder that holds test_data_set_0"));
    }
    let listing = fs::read_dir(folder).map_err(|error| Error::cannot_read(folder, error))?;
    let names = listing.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| wanted(name)).collect();
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    Ok(names)
}

/// `model.onnx`, or else the folder's only ONNX file.
pub fn model(folder: &Path) -> Result<PathBuf, Error> {
    match &entries(folder, |name| name.ends_with(".onnx") && !name.starts_with('.'))?[..] {
        [only] => Ok(folder.join(only)),
        several if several.iter().any(|name| name == "model.onnx") => Ok(folder.join("model.onnx")),
        _ => Err(Error::cannot_read(folder, "it has no model.onnx")),
    }
}

/// Those of the folder's model, or none if it has none.
pub fn declared_ports(folder: &Path) -> Ports {
    let graph = model(folder).ok().and_then(|path| Model::open(&path).ok()?.proto.graph).unwrap_or_default();
    let is_weight = |name: &String| graph.initializer.iter().any(|weight| weight.name() == name);
    let inputs = graph.input.iter().map(|port| port.name().into()).filter(|name| !is_weight(name)).collect();
    Ports { inputs, outputs: graph.output.iter().map(|port| port.name().into()).collect() }
}

pub fn data_sets(folder: &Path, ports: &Ports) -> Result<Vec<DataSet>, Error> {
    data_set_names(folder)?.iter().map(|name| data_set(&folder.join(name), ports)).collect()
}

/// There is at least one.
pub fn data_set_names(folder: &Path) -> Result<Vec<String>, Error> {
    let names = entries(folder, |name| name.starts_with("test_data_set_"))?;
    if names.is_empty() {
        return Err(Error::cannot_read(folder, "it has no test_data_set_0"));
    }
    Ok(names)
}

pub fn data_set(set: &Path, ports: &Ports) -> Result<DataSet, Error> {
    let inputs = tensors(set, "input", &ports.inputs)?;
    let outputs = tensors(set, "output", &ports.outputs)?;
    if outputs.is_empty() {
        return Err(Error::cannot_read(set, "it has no output_0.pb or output_0.npy"));
    }
    Ok(DataSet { inputs, outputs })
}

fn tensors(set: &Path, role: &str, names: &[String]) -> Result<Vec<Array>, Error> {
    let file = |index: usize| {
        ["pb", "npy"]
            .map(|extension| set.join(format!("{role}_{index}.{extension}")))
            .into_iter()
            .find(|path| path.exists())
    };
    let named = (0..).map_while(file).map(|path| Ok(super::read(&path)?.remove(0)));
    Ok(super::in_order_of(names, named.collect::<Result<_, Error>>()?))
}

/// What the folder's `tolerance.json` says, and the default for what it leaves out.
pub fn tolerance(folder: &Path) -> Result<Tolerance, Error> {
    let path = folder.join("tolerance.json");
    let mut tolerance = Tolerance::default();
    if !path.exists() {
        return Ok(tolerance);
    }
    let bytes = fs::read(&path).map_err(|error| Error::cannot_read(&path, error))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let given: serde_json::Map<_, _> = serde_json::from_str(&text).map_err(|error| Error::cannot_read(&path, error))?;
    for (key, value) in given {
        match (key.as_str(), value.as_f64().filter(|&bound| bound >= 0.0)) {
            ("rtol", Some(bound)) => tolerance.rtol = bound,
            ("atol", Some(bound)) => tolerance.atol = bound,
            ("scaled", Some(bound)) => tolerance.scaled = bound,
            _ => return Err(Error::cannot_read(&path, "it may set only rtol, atol and scaled, to numbers from 0 up")),
        }
    }
    Ok(tolerance)
}
