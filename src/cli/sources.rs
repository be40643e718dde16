//! `[ENTRY=]FILE` arguments and `--entry`.

use crate::{Error, data::Format, entries::Source};
use std::path::{Path, PathBuf};

/// Splits `ENTRY=FILE`, unless that is itself a path.
fn named(argument: &Path) -> Option<(&str, &str)> {
    let (entry, path) = argument.to_str()?.split_once('=')?;
    (!entry.contains(std::path::is_separator) && !argument.exists()).then_some((entry, path))
}

/// One unnamed model, or any number with names.
pub fn parse(arguments: &[PathBuf]) -> Result<Vec<Source>, Error> {
    match arguments.iter().rfind(|argument| named(argument).is_none()) {
        Some(only) if arguments.len() == 1 => Ok(vec![Source::unnamed(only)]),
        Some(unnamed) => Err(Error::Usage(format!(
            "unexpected argument '{}'; each of several models needs a name, as in encoder=FILE",
            unnamed.display()
        ))),
        None => Source::all_named(&Vec::from_iter(arguments.iter().filter_map(|argument| named(argument)))),
    }
}

/// For a command whose models are followed by files of tensors. Gives those too.
pub fn before_tensors<'a>(first: &Path, rest: &'a [String]) -> Result<(Vec<Source>, &'a [String]), Error> {
    let is_entry = |argument: &&String| named(first).is_some() && Format::of(argument.as_ref()).is_err();
    let (entries, tensors) = rest.split_at(rest.iter().take_while(is_entry).count());
    let arguments = Vec::from_iter([first.into()].into_iter().chain(entries.iter().map(PathBuf::from)));
    Ok((parse(&arguments)?, tensors))
}

/// The position of the entry that `--entry` names, or else those of all.
pub fn chosen<'a>(names: impl IntoIterator<Item = &'a String>, entry: Option<&str>) -> Result<Vec<usize>, Error> {
    let names = Vec::from_iter(names);
    let Some(entry) = entry else { return Ok((0..names.len()).collect()) };
    match names.iter().position(|name| !name.is_empty() && *name == entry) {
        Some(position) => Ok(vec![position]),
        None if names[0].is_empty() => Err(Error::Usage("--entry: the model has no named entries".into())),
        None => Err(Error::Usage(format!("--entry: {entry:?} is not one of the entries {names:?}"))),
    }
}

/// Likewise for a command that runs only one.
pub fn the_chosen<'a>(names: impl IntoIterator<Item = &'a String>, entry: Option<&str>) -> Result<usize, Error> {
    let names = Vec::from_iter(names);
    match chosen(names.clone(), entry)?[..] {
        [only] => Ok(only),
        _ => Err(Error::Usage(format!("choose one of the entries {names:?} with --entry"))),
    }
}

pub fn names(sources: &[Source]) -> impl Iterator<Item = &String> {
    sources.iter().map(|source| &source.entry)
}

/// The line before what is printed of an entry, if that has a name. It is a comment to Graphviz and to `--decisions`.
pub fn heading(source: &Source) -> String {
    if source.entry.is_empty() { String::new() } else { format!("# entry {}\n", source.entry) }
}
