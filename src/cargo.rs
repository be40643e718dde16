//! Compiling from a Cargo build script.

use crate::{Error, Options, entries::Source, temporary};
use std::{env, path::Path};

/// Compiles `model` from a `build.rs`, and has Cargo link it statically into the package.
///
/// The code is for Cargo's target, at that target's default level unless `options.cpu` names another.
/// The program gets the model from `aotc_loader::linked!("model")`, or whatever its prefix is.
///
/// ```no_run
/// aotc::build("resnet.onnx", &aotc::Options::default())?;
/// # Ok::<(), aotc::Error>(())
/// ```
///
/// # Errors
///
/// Those of [`compile`](crate::compile), and outside a build script.
pub fn build(model: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    build_sources(&[Source::unnamed(model.as_ref())], options)
}

/// Like [`build`], for a library of several models. The program names their entries after the prefix, as in
/// `aotc_loader::linked!("model", "encoder", "decoder")`.
///
/// # Errors
///
/// Those of [`compile_entries`](crate::compile_entries), and outside a build script.
pub fn build_entries(entries: &[(&str, impl AsRef<Path>)], options: &Options) -> Result<(), Error> {
    build_sources(&Source::all_named(entries)?, options)
}

fn build_sources(sources: &[Source], options: &Options) -> Result<(), Error> {
    let variable = |name: &str| {
        env::var(name).map_err(|_| Error::Usage(format!("{name} is not set; call aotc::build from a build script")))
    };
    let folder = variable("OUT_DIR")?;
    let mut options = options.clone();
    options.target.get_or_insert(variable("TARGET")?);
    // Not the bare prefix, which could hide a system library such as `m`.
    let name = format!("aotc_{}", options.prefix);
    let is_msvc = variable("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "msvc");
    let file = if is_msvc { format!("{name}.lib") } else { format!("lib{name}.a") };
    temporary::remove_on_signal()?;
    for source in &crate::write_library(sources, &Path::new(&folder).join(file), &options)? {
        println!("cargo::rerun-if-changed={}", watched(source));
    }
    println!("cargo::rustc-link-search=native={folder}\ncargo::rustc-link-lib=static={name}");
    Ok(())
}

/// What Cargo must watch to see `file` change. A directive is one line of UTF-8, so for any other name that is a folder.
fn watched(file: &Path) -> &str {
    let file = file.strip_prefix(".").unwrap_or(file);
    let mut names = file.ancestors().filter_map(Path::to_str);
    names.find(|name| !name.is_empty() && !name.contains(char::is_control)).unwrap_or(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_be_a_directive_is_watched_through_its_folder() {
        assert_eq!(watched("./models/weights.bin".as_ref()), "models/weights.bin");
        assert_eq!(watched("models/a\ncargo::rustc-link-lib=b".as_ref()), "models");
        assert_eq!(watched("./a\nb".as_ref()), ".");
    }
}
