//! The models of a library, and which of the options each one gets.

use crate::{Error, Options};
use aotc_frontend::{Model, Names, OutputSlice};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// A model's file, and the entry that it becomes.
#[derive(Clone)]
pub struct Source {
    /// It is empty for a library's one unnamed model.
    pub entry: String,
    pub path: PathBuf,
}

impl Source {
    pub fn unnamed(path: &Path) -> Self {
        Self { entry: String::new(), path: path.into() }
    }

    /// Their paths, for a message.
    pub(crate) fn listed(sources: &[Self]) -> String {
        Vec::from_iter(sources.iter().map(|source| source.path.display().to_string())).join(" with ")
    }

    pub(crate) fn all_named(entries: &[(&str, impl AsRef<Path>)]) -> Result<Vec<Self>, Error> {
        let mut seen = BTreeSet::new();
        for (name, _) in entries {
            aotc_runtime_stub::check_entry_name(name).map_err(Error::Usage)?;
            // The header's constants are in upper case.
            if !seen.insert(name.to_uppercase()) {
                return Err(Error::Usage(format!("two entries are named {name:?}")));
            }
        }
        if entries.is_empty() {
            return Err(Error::Usage("a library needs at least one entry".into()));
        }
        Ok(entries.iter().map(|(name, path)| Self { entry: (*name).into(), path: path.as_ref().into() }).collect())
    }
}

/// The options for each model. One that names something goes to each entry that has it, or to that of `ENTRY:NAME`.
pub fn options_of_each(sources: &[Source], models: &[Model], options: &Options) -> Result<Vec<Options>, Error> {
    if sources[0].entry.is_empty() {
        return Ok(vec![options.clone()]);
    }
    let router = Router { sources, names: models.iter().map(Names::of).collect() };
    let mut each = vec![options.clone(); sources.len()];
    // Each flag can add to the names that later ones refer to.
    router.list("--from", &mut each, |it| &mut it.from, has_tensor)?;
    router.list("--to", &mut each, |it| &mut it.to, has_tensor)?;
    router.list("--slice", &mut each, |it| &mut it.slices, has_sliced_output)?;
    router.map("--input-shape", &mut each, |it| &mut it.input_shapes, has_input)?;
    router.map("--input-shape", &mut each, |it| &mut it.dynamic_shapes, has_input)?;
    router.map("--dim", &mut each, |it| &mut it.dims, has_dimension)?;
    router.map("--typical", &mut each, |it| &mut it.typical, has_dynamic_dimension)?;
    if let Some(mask) = &options.padding {
        let masks = router.names_in_each("--padding", mask, &each, has_input)?;
        each.iter_mut().zip(masks).for_each(|(options, mask)| options.padding = mask);
    }
    Ok(each)
}

/// Whether a model has a name, given the options that it has got so far.
type Has = fn(&Names, &Options, &str) -> bool;

fn has_tensor(names: &Names, _: &Options, name: &str) -> bool {
    names.tensors.contains(name)
}

fn has_sliced_output(names: &Names, options: &Options, slice: &str) -> bool {
    // The import says what is wrong with one that cannot be parsed.
    let Ok(OutputSlice { output, .. }) = slice.parse() else { return true };
    if options.to.is_empty() { names.outputs.contains(output.as_str()) } else { options.to.contains(&output) }
}

fn has_input(names: &Names, options: &Options, name: &str) -> bool {
    names.inputs.contains(name) || options.from.iter().any(|cut| cut == name)
}

fn has_dimension(names: &Names, options: &Options, name: &str) -> bool {
    let is_given = options.dynamic_shapes.values().flatten().any(|size| size == name);
    let is_of_a_cut = options.from.iter().any(|cut| name.starts_with(&format!("{cut}[")));
    names.dimensions.contains(name) || is_given || is_of_a_cut
}

fn has_dynamic_dimension(names: &Names, options: &Options, name: &str) -> bool {
    has_dimension(names, options, name) && !options.dims.contains_key(name)
}

struct Router<'a> {
    sources: &'a [Source],
    names: Vec<Names<'a>>,
}

impl Router<'_> {
    /// Splits `ENTRY:NAME`. A colon counts only after the name of an entry, since tensors' names have them too.
    fn qualified<'t>(&self, text: &'t str) -> Option<(usize, &'t str)> {
        let (entry, name) = text.split_once(':')?;
        Some((self.sources.iter().position(|source| source.entry == entry)?, name))
    }

    /// For each entry, the name that `text` gives it, if any.
    fn names_in_each(&self, flag: &str, text: &str, each: &[Options], has: Has) -> Result<Vec<Option<String>>, Error> {
        let name_in = |entry: usize| match self.qualified(text) {
            Some((chosen, name)) => (entry == chosen).then(|| name.to_owned()),
            None => has(&self.names[entry], &each[entry], text).then(|| text.to_owned()),
        };
        let names = Vec::from_iter((0..each.len()).map(name_in));
        if names.iter().all(Option::is_none) {
            let entries = Vec::from_iter(self.sources.iter().map(|source| &source.entry));
            return Err(Error::Usage(format!("{flag}: none of the entries {entries:?} has {text:?}")));
        }
        Ok(names)
    }

    /// Leaves each entry its own part of a `field`, of which they all have the whole.
    fn list(
        &self,
        flag: &str,
        each: &mut [Options],
        field: fn(&mut Options) -> &mut Vec<String>,
        has: Has,
    ) -> Result<(), Error> {
        let texts = field(&mut each[0]).clone();
        each.iter_mut().for_each(|options| field(options).clear());
        for text in texts {
            let names = self.names_in_each(flag, &text, each, has)?;
            each.iter_mut().zip(names).for_each(|(options, name)| field(options).extend(name));
        }
        Ok(())
    }

    /// Likewise. A value for one entry goes before that for all.
    fn map<T: Clone>(
        &self,
        flag: &str,
        each: &mut [Options],
        field: fn(&mut Options) -> &mut BTreeMap<String, T>,
        has: Has,
    ) -> Result<(), Error> {
        let mut values = Vec::from_iter(field(&mut each[0]).clone());
        values.sort_by_key(|(text, _)| self.qualified(text).is_some());
        each.iter_mut().for_each(|options| field(options).clear());
        for (text, value) in values {
            let names = self.names_in_each(flag, &text, each, has)?;
            for (options, name) in each.iter_mut().zip(names) {
                field(options).extend(name.map(|name| (name, value.clone())));
            }
        }
        Ok(())
    }
}
