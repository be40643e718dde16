//! A compiled model, and what it says about itself.

use crate::{
    Context, DType, Error,
    ffi::{Functions, Profile, Run},
    metadata::{Key, Metadata},
    shared_object,
};
use serde::Deserialize;
use std::{ffi::CStr, fmt, path::Path, slice, sync::Arc};

/// A compiled model. Clones share it, and it stays loaded until they and their contexts are gone.
#[derive(Clone)]
pub struct Library {
    pub(crate) functions: Functions,
    /// For each entry.
    runs: Arc<[Run]>,
    info: Arc<Info>,
    _mapping: Option<Arc<libloading::Library>>,
}

/// What `model_info` returns.
#[derive(Deserialize)]
struct Info {
    abi: u32,
    cpu: String,
    /// It is empty if the entries have names.
    #[serde(flatten)]
    unnamed: Entry,
    #[serde(default)]
    entries: Vec<Entry>,
    #[serde(default)]
    state: Vec<Port>,
}

/// One model of a library.
#[derive(Clone, Default, Debug, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Entry {
    /// It is empty in a library of one unnamed model.
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub metadata: Metadata,
}

impl Info {
    fn entries(&self) -> &[Entry] {
        if self.entries.is_empty() { slice::from_ref(&self.unnamed) } else { &self.entries }
    }
}

/// An input or output of a model. It prints as its type, such as `float32[batch, 3]`.
#[derive(Clone, PartialEq, Eq, Debug, Deserialize)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Extent>,
    /// For strings in ONNX: each element is the position of one of these. An input takes -1 for any other.
    pub labels: Option<Vec<String>>,
    /// For an output that is a map per row in ONNX, from a ZipMap: the key of each column.
    pub keys: Option<Vec<Key>>,
}

#[derive(Clone, PartialEq, Eq, Debug, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    Fixed(i64),
    /// The name of a dimension, or a formula of them.
    Dynamic(String),
}

impl Library {
    /// Loads a shared library that has the default prefix, `model`.
    ///
    /// A library is native code. As with a program that you start, open only one that you trust: a file that
    /// imitates aotc's output can do anything.
    ///
    /// # Errors
    ///
    /// If the file is not such a library, is for another architecture or is cut short.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with_prefix(path, "model")
    }

    /// Like [`Library::open`], for a model that was compiled with `--prefix`.
    ///
    /// # Errors
    ///
    /// Also if the library has another prefix.
    pub fn open_with_prefix(path: impl AsRef<Path>, prefix: &str) -> Result<Self, Error> {
        let failure =
            |cause: &dyn fmt::Display| Error::Load(format!("cannot load {}: {cause}", path.as_ref().display()));
        let mapping = shared_object::open(path.as_ref()).map_err(|cause| failure(&cause))?;
        macro_rules! find {
            ($name:expr) => {
                // SAFETY: the field that this initializes has the function's type in the header.
                unsafe { mapping.get(format!("{prefix}_{}", $name).as_bytes()) }.ok().map(|symbol| *symbol)
            };
        }
        let functions = || {
            Some(Functions {
                create: find!("create")?,
                error: find!("error")?,
                destroy: find!("destroy")?,
                info: find!("info")?,
                cancel: find!("cancel"),
                seed: find!("seed"),
                reset: find!("reset"),
                get_state: find!("get_state"),
                set_state: find!("set_state"),
                truncate_state: find!("truncate_state"),
                select_state: find!("select_state"),
                profile: find!("profile")
                    .zip(find!("profile_count"))
                    .map(|(counters, count)| Profile { counters, count }),
            })
        };
        let functions = functions().ok_or_else(|| failure(&format!("it has no model with the prefix {prefix:?}")))?;
        let run_of = |entry: &str| if entry.is_empty() { find!("run") } else { find!(format!("run_{entry}")) };
        // SAFETY: the library keeps the mapping that its functions are in.
        let library = unsafe { Self::from_functions(functions, &run_of) }.map_err(|cause| failure(&cause))?;
        Ok(Self { _mapping: Some(mapping.into()), ..library })
    }

    /// # Safety
    ///
    /// The functions must be those of one compiled model, and outlive the result and its contexts.
    #[doc(hidden)]
    pub unsafe fn from_functions(functions: Functions, run_of: &dyn Fn(&str) -> Option<Run>) -> Result<Self, Error> {
        // SAFETY: `info` gives a static C string.
        let json = unsafe { CStr::from_ptr((functions.info)()) };
        let info = serde_json::from_slice(json.to_bytes()).ok().filter(|info: &Info| info.abi == 1);
        let info = info.ok_or_else(|| Error::Load("its interface is newer than this version of aotc-loader".into()))?;
        let run = |Entry { name, .. }: &Entry| {
            run_of(name).ok_or_else(|| Error::Load(format!("the function of the entry {name:?} is not linked")))
        };
        let runs = info.entries().iter().map(run).collect::<Result<_, _>>()?;
        Ok(Self { functions, runs, info: info.into(), _mapping: None })
    }

    /// The least CPU level that the model runs on.
    pub fn cpu(&self) -> &str {
        &self.info.cpu
    }

    /// A library of one unnamed model has one.
    pub fn entries(&self) -> &[Entry] {
        self.info.entries()
    }

    pub(crate) fn entry(&self, name: &str) -> Result<(&Entry, Run), Error> {
        let found = self.entries().iter().zip(&*self.runs).find(|(entry, _)| entry.name == name);
        found.map(|(entry, &run)| (entry, run)).ok_or_else(|| {
            let names = Vec::from_iter(self.info.entries.iter().map(|entry| &entry.name));
            Error::Load(match name {
                "" => format!("the library has the entries {names:?}; name one with run_entry"),
                _ => format!("{name:?} is not one of the library's entries {names:?}"),
            })
        })
    }

    /// Those of an unnamed model, as are the outputs and the metadata. Named [entries](Self::entries) have their own.
    pub fn inputs(&self) -> &[Port] {
        &self.info.unnamed.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.info.unnamed.outputs
    }

    /// The inputs that `--state` keeps in the context.
    pub fn state(&self) -> &[Port] {
        &self.info.state
    }

    pub fn metadata(&self) -> &Metadata {
        &self.info.unnamed.metadata
    }

    /// Starts a context. `threads` counts the caller, and 0 means the fast physical cores that it may use.
    ///
    /// # Errors
    ///
    /// If there is no memory for it.
    pub fn context(&self, threads: usize) -> Result<Context, Error> {
        Context::new(self.clone(), threads)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents = self.shape.iter().map(|extent| match extent {
            Extent::Fixed(size) => size.to_string(),
            Extent::Dynamic(formula) => formula.clone(),
        });
        write!(f, "{}[{}]", self.dtype, extents.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Library").field("cpu", &self.cpu()).field("entries", &self.entries()).finish()
    }
}
