//! Opening a shared library, around two traps of the system's loader.

use std::{
    error::Error,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

pub fn open(path: &Path) -> Result<libloading::Library, Box<dyn Error>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    // The loaders of Windows and of Apple's systems make such checks themselves.
    if cfg!(any(target_os = "linux", target_os = "android")) {
        check_header(&File::open(path)?, metadata.len())?;
    }
    let name = unique_name(path)?;
    // SAFETY: loading runs a library's initializers, and those of aotc have none.
    let library = unsafe { libloading::Library::new(&name) };
    library.map_err(|error| error.to_string().replace(&format!("{}: ", name.display()), "").into())
}

/// `dlopen` maps a file that is cut short without complaint, and the first run then dies of a signal.
fn check_header(mut file: &File, length: u64) -> Result<(), Box<dyn Error>> {
    const NOT_A_LIBRARY: &str = "it is not a shared library";
    let mut field = |offset: u64, bytes: usize| {
        let mut word = [0; 8];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut word[..bytes])?;
        io::Result::Ok(u64::from_le_bytes(word))
    };
    if field(0, 4).ok() != Some(u32::from_le_bytes(*b"\x7fELF").into()) || field(16, 2)? != 3 {
        return Err(NOT_A_LIBRARY.into());
    }
    if field(18, 2)? != if cfg!(target_arch = "aarch64") { 183 } else { 62 } {
        return Err(format!("it was compiled for another architecture than {}", std::env::consts::ARCH).into());
    }
    let table = field(32, 8)?.min(length);
    let segments = field(56, 2)?;
    for header in (0..segments).map(|segment| table + 56 * segment) {
        if field(header + 8, 8)?.saturating_add(field(header + 32, 8)?) > length {
            return Err("the file is cut short; copy it again".into());
        }
    }
    Ok(())
}

/// `dlopen` knows a library by its path's text, so it would answer with the old code after a model has been
/// compiled again. This spells the inode number into the path, as `/` for a 0 bit and `/.` for a 1.
#[cfg(unix)]
fn unique_name(path: &Path) -> io::Result<PathBuf> {
    let inode = std::os::unix::fs::MetadataExt::ino(&path.metadata()?);
    let path = path.canonicalize()?;
    let mut name = path.parent().unwrap_or(&path).as_os_str().to_owned();
    (0..u64::BITS - inode.leading_zeros()).for_each(|bit| name.push(if inode >> bit & 1 == 1 { "/." } else { "/" }));
    Ok(Path::new(&name).join(path.file_name().unwrap_or_default()))
}

/// Windows lets nothing replace a DLL that is loaded, so its full path is enough.
#[cfg(not(unix))]
fn unique_name(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path)
}
