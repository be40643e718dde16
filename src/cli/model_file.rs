//! What `run` is given: a model to compile, or a library that has been compiled.

use super::flags::Flags;
use crate::{Error, entries::Source, pipeline, progress::Progress, runner, temporary::Temporary};
use aotc_loader::Library;
use aotc_targets::{ObjectFormat, Platform};
use object::FileKind;
use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

/// What must be done to a file before it can be called.
#[derive(PartialEq, Debug)]
enum Step {
    Compile,
    /// On macOS, for which aotc writes no shared library.
    Link,
    Load,
}

/// The model, and the files that it came from.
pub fn load(sources: &[Source], flags: &Flags) -> Result<(Library, Vec<PathBuf>), Error> {
    let Source { entry, path } = &sources[0];
    let options = flags.options()?;
    let host = Platform::host().map(Platform::object_format);
    let step = if entry.is_empty() { step(&start_of(path), host) } else { Ok(Step::Compile) };
    let step = step.map_err(|cause| Error::cannot_read(path, cause))?;
    let ignored = flags.for_the_compiler().join(", ");
    if step != Step::Compile && !ignored.is_empty() {
        return Err(Error::Usage(format!("{} is already compiled, so {ignored} cannot apply", path.display())));
    }
    let mut files = vec![path.to_owned()];
    let library = match step {
        Step::Compile => {
            let progress = Progress::shown();
            let compiled = pipeline::compile(sources, &options)?;
            files = compiled.files();
            runner::load(&compiled, &progress)?
        }
        Step::Link => {
            let folder = Temporary::folder()?;
            Library::open_with_prefix(runner::link_dylib(path, &folder)?, &options.prefix)?
        }
        Step::Load => Library::open_with_prefix(path, &options.prefix)?,
    };
    Ok((library, files))
}

/// Enough to tell a format by. If it cannot be read, the importer will say why.
fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    }
    start
}

fn step(start: &[u8], host: Option<ObjectFormat>) -> Result<Step, String> {
    const NOT_SHARED: &str = "only an ONNX file or a shared library can be run";
    const MACH_O_OBJECT: [u8; 4] = object::macho::MH_OBJECT.to_le_bytes();
    let load_on = |format: ObjectFormat, system: &str| {
        if host == Some(format) { Ok(Step::Load) } else { Err(format!("it is for {system}, and not for this machine")) }
    };
    let is_on_mac = host == Some(ObjectFormat::MachO);
    match FileKind::parse(start) {
        Ok(FileKind::Archive) if is_on_mac => Ok(Step::Link),
        Ok(FileKind::MachO64) if is_on_mac && start[12..].starts_with(&MACH_O_OBJECT) => Ok(Step::Link),
        Ok(FileKind::MachO64 | FileKind::MachOFat32) => load_on(ObjectFormat::MachO, "macOS or iOS"),
        Ok(FileKind::Elf64) => load_on(ObjectFormat::Elf, "Linux or Android"),
        Ok(FileKind::Pe64) => load_on(ObjectFormat::Coff, "Windows"),
        Ok(_) => Err(NOT_SHARED.into()),
        Err(_) if start.starts_with(b"\0asm") => Err(NOT_SHARED.into()),
        Err(_) => Ok(Step::Compile),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use ObjectFormat::{Coff, Elf, MachO};

    #[test]
    fn each_host_runs_what_its_own_target_writes() {
        let model = Path::new("examples/models/blur.onnx");
        let folder = Temporary::folder().unwrap();
        for (target, name, own, expected) in [
            ("x86_64", "libmodel.so", Elf, Step::Load),
            ("x86_64-pc-windows-msvc", "model.dll", Coff, Step::Load),
            ("aarch64-apple-darwin", "libmodel.a", MachO, Step::Link),
            ("aarch64-apple-darwin", "model.o", MachO, Step::Link),
        ] {
            let library = folder.path().join(name);
            crate::compile(model, &library, &Options { target: Some(target.into()), ..Options::default() }).unwrap();
            assert_eq!(step(&start_of(&library), Some(own)), Ok(expected));
            for other in [Elf, Coff, MachO].into_iter().filter(|&host| host != own) {
                assert!(step(&start_of(&library), Some(other)).is_err(), "{name} on {other:?}");
            }
            assert_eq!(step(&start_of(model), Some(own)), Ok(Step::Compile));
        }
    }
}
