//! What the name of an output means for a target.

use crate::Error;
use aotc_codegen::FileKind;
use aotc_targets::{Architecture, ObjectFormat, System, Target, Toolchain};
use std::path::{Path, PathBuf};

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().into()
}

/// What is written when no name is given.
pub fn default_output(target: Target) -> &'static str {
    match target.system() {
        System::Linux | System::Android => "libmodel.so",
        System::Windows(_) => "model.dll",
        System::MacOs | System::Ios | System::IosSimulator | System::BareMetal => "libmodel.a",
        System::Wasm => "model.wasm",
    }
}

/// The kind of native file that `path` asks for, or `None` for a WebAssembly module.
pub fn file_kind(path: &Path, target: Target) -> Result<Option<FileKind>, Error> {
    let usage = |message: String| Err(Error::Usage(message));
    match (target.object_format(), extension(path).as_str()) {
        (ObjectFormat::Wasm, "so" | "a" | "o") => usage("wasm32 is written as a .wasm file".into()),
        (ObjectFormat::Wasm, _) => Ok(None),
        (_, "wasm") => usage("a .wasm file needs --target wasm32".into()),
        (_, "o") | (ObjectFormat::Coff, "obj") => Ok(Some(FileKind::Object)),
        (_, "a") | (ObjectFormat::Coff, "lib") => Ok(Some(FileKind::Archive)),
        (ObjectFormat::MachO, _) => usage(dylib_advice(path, target)),
        _ if target.system() == System::BareMetal => {
            usage(format!("{} has no loader; write a .a or a .o file", target.platform.triple))
        }
        _ => Ok(Some(FileKind::Shared)),
    }
}

/// Where the import library of the DLL at `path` goes, on a target that has them.
pub fn import_library(path: &Path, target: Target) -> Option<PathBuf> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = match target.system() {
        System::Windows(Toolchain::Msvc) => format!("{stem}.lib"),
        System::Windows(Toolchain::Gnu) => format!("lib{}.dll.a", stem.strip_prefix("lib").unwrap_or(&stem)),
        _ => return None,
    };
    (file_kind(path, target).ok()? == Some(FileKind::Shared)).then(|| path.with_file_name(name))
}

/// Apple's systems load only signed code, and Apple's linker signs what it writes.
fn dylib_advice(path: &Path, target: Target) -> String {
    let architecture = if target.architecture() == Architecture::X86_64 { "x86_64" } else { "arm64" };
    let compiler = match target.system() {
        System::Ios => "xcrun -sdk iphoneos cc",
        System::IosSimulator => "xcrun -sdk iphonesimulator cc",
        _ => "cc",
    };
    let archive = quoted(&path.with_extension("a").to_string_lossy());
    let library = path.with_extension("dylib");
    let install_name = quoted(&format!("@rpath/{}", library.file_name().unwrap_or_default().to_string_lossy()));
    let library = quoted(&library.to_string_lossy());
    format!(
        "for {}, aotc writes a .a or a .o file; give -o {archive}, and make the shared library on a Mac with\n  \
         {compiler} -arch {architecture} -dynamiclib -Wl,-all_load {archive} -install_name {install_name} -o {library}",
        target.platform.triple
    )
}

/// As one word for a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|each| each.is_alphanumeric() || "_-./@+".contains(each));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Signs that another target was meant. `cpus` is what `--cpu` was given.
pub fn warnings(path: &Path, cpus: Option<&str>, target: Target) -> Vec<String> {
    let format = target.object_format();
    let apple = format!("{}-apple-darwin", target.architecture().name());
    let written = format!("{} is written for {}", path.display(), target.platform.triple);
    let meant = match extension(path).as_str() {
        "dll" | "lib" | "obj" if format != ObjectFormat::Coff => Some(("Windows", "x86_64-pc-windows-msvc")),
        "dylib" if format != ObjectFormat::MachO => Some(("macOS", apple.as_str())),
        "so" if format != ObjectFormat::Elf => Some(("Linux", target.architecture().name())),
        _ => None,
    };
    let names_apple_core = cpus.is_some_and(|cpus| cpus.split(',').any(|cpu| cpu.starts_with("apple-")));
    let meant = meant.or((names_apple_core && format != ObjectFormat::MachO).then_some(("macOS", apple.as_str())));
    Vec::from_iter(meant.map(|(system, triple)| format!("{written}; for {system}, give --target {triple}")))
}
