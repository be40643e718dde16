//! Opening a shared library, around two traps of `dlopen`.

use std::{
    error::Error,
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

pub fn open(path: &Path) -> Result<libloading::Library, Box<dyn Error>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    check_header(&File::open(path)?, metadata.len())?;
    let name = unique_name(&path.canonicalize()?, metadata.ino());
    // SAFETY: loading runs a library's initializers, and those of aotc have none.
    let library = unsafe { libloading::Library::new(&name) };
    library.map_err(|error| error.to_string().replace(&format!("{}: ", name.display()), "").into())
}

/// `dlopen` maps a file that is cut short without complaint, and the first run then dies of a signal.
fn check_header(file: &File, length: u64) -> Result<(), Box<dyn Error>> {
    const NOT_A_LIBRARY: &str = "it is not a shared library";
    let field = |offset: u64, bytes: usize| {
        let mut word = [0; 8];
        file.read_exact_at(&mut word[..bytes], offset)?;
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
fn unique_name(path: &Path, inode: u64) -> PathBuf {
    let mut name = path.parent().unwrap_or(path).as_os_str().to_owned();
    (0..u64::BITS - inode.leading_zeros()).for_each(|bit| name.push(if inode >> bit & 1 == 1 { "/." } else { "/" }));
    Path::new(&name).join(path.file_name().unwrap_or_default())
}
