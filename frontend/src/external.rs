//! Weights in files beside the model. A model cannot make the compiler read any other file.

use crate::{file::map, proto::TensorProto};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

pub struct ExternalData {
    folder: PathBuf,
    /// The model's file, which may be a link.
    model: Option<PathBuf>,
    files: RefCell<FxHashMap<String, Bytes>>,
}

impl ExternalData {
    pub fn new(folder: &Path, model: Option<&Path>) -> Self {
        Self { folder: Path::new(".").join(folder), model: model.map(Path::to_owned), files: RefCell::default() }
    }

    /// The bytes of `tensor`, which needs `needed` of them.
    pub fn read(&self, tensor: &TensorProto, needed: usize) -> Result<Bytes, String> {
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value());
        let number = |key: &str| {
            entry(key)
                .map(|text| text.parse::<usize>().map_err(|_| format!("its external {key} is {text:?}")))
                .transpose()
        };
        let location = entry("location").ok_or("its external data has no location")?;
        let file = self.file(location).map_err(|error| format!("its external data {location:?} {error}"))?;
        let start = number("offset")?.unwrap_or(0);
        let end = start.saturating_add(number("length")?.filter(|&length| length != 0).unwrap_or(needed));
        if end > file.len() {
            return Err(format!("its external data {location:?} has {} bytes, but {end} are needed", file.len()));
        }
        Ok(file.slice(start..end))
    }

    /// The files that have been read, and those that hold `tensors`.
    pub fn paths(&self, tensors: &[TensorProto]) -> BTreeSet<PathBuf> {
        let entries = tensors.iter().flat_map(|tensor| &tensor.external_data);
        let named = entries.filter(|entry| entry.key() == "location").map(|entry| self.folder.join(entry.value()));
        named.chain(self.files.borrow().keys().map(|location| self.folder.join(location))).collect()
    }

    fn file(&self, location: &str) -> Result<Bytes, String> {
        if let Some(known) = self.files.borrow().get(location) {
            return Ok(known.clone());
        }
        let file = map(&self.resolve(location.as_ref())?).map_err(|error| format!("cannot be read: {error}"))?;
        if crate::file::is_lfs_pointer(&file) {
            return Err("is a Git LFS pointer; fetch the file with `git lfs pull`".into());
        }
        self.files.borrow_mut().insert(location.into(), file.clone());
        Ok(file)
    }

    /// Follows links, which must end under the model's folder. If the model is a link too, they may
    /// also end beside its target, as in the Hugging Face cache.
    fn resolve(&self, location: &Path) -> Result<PathBuf, String> {
        let outside = || String::from("is outside the model's folder");
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| format!("cannot be read: {error}"));
        let data = real(&self.folder.join(location))?;
        let model = self.model.as_deref().map(real).transpose()?;
        let is_allowed =
            data.starts_with(real(&self.folder)?) || model.is_some_and(|model| model.parent() == data.parent());
        if is_allowed { Ok(data) } else { Err(outside()) }
    }
}
