//! Compiling from a Cargo build script.

use crate::{Error, Options};
use aotc_frontend::Model;
use std::{collections::BTreeSet, env, path::Path};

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
    let variable = |name: &str| {
        env::var(name).map_err(|_| Error::Usage(format!("{name} is not set; call aotc::build from a build script")))
    };
    let model = model.as_ref();
    let folder = variable("OUT_DIR")?;
    let mut options = options.clone();
    options.target.get_or_insert(variable("TARGET")?);
    // Not the bare prefix, which could hide a system library such as `m`.
    let name = format!("aotc_{}", options.prefix);
    let is_msvc = variable("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "msvc");
    let file = if is_msvc { format!("{name}.lib") } else { format!("lib{name}.a") };
    crate::compile(model, Path::new(&folder).join(file), &options)?;
    println!("cargo::rerun-if-changed={}", model.display());
    for location in external_files(model) {
        println!("cargo::rerun-if-changed={}", model.with_file_name(location).display());
    }
    println!("cargo::rustc-link-search=native={folder}\ncargo::rustc-link-lib=static={name}");
    Ok(())
}

/// The files beside the model that hold its initializers. A name with a line break would be read as a directive.
fn external_files(model: &Path) -> BTreeSet<String> {
    let initializers =
        Model::open(model).into_iter().flat_map(|model| model.proto.graph).flat_map(|graph| graph.initializer);
    let locations = initializers.flat_map(|tensor| tensor.external_data).filter(|entry| entry.key() == "location");
    locations.map(|entry| entry.value().to_owned()).filter(|name| !name.contains(char::is_control)).collect()
}
