//! NumPy's `.npz`: a zip archive of `.npy` files.

use super::{Array, Result, npy};
use aotc_loader::Tensor;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter};
use std::io::{Read, Write};

pub fn decode(file: &[u8]) -> Result<Vec<(Option<String>, Array)>> {
    let archive = ZipArchive::from_slice(file).or(Err("it is not a .npz file, or is cut short"))?;
    let (mut entries, mut arrays) = (archive.entries(), Vec::new());
    while let Some(entry) = entries.next_entry()? {
        let path = String::from_utf8_lossy(entry.file_path().as_bytes());
        let (name, stored) = (path.strip_suffix(".npy").unwrap_or(&path), archive.get_entry(entry.wayfinder())?);
        let inflated;
        let content = match entry.compression_method() {
            CompressionMethod::STORE => stored.data(),
            CompressionMethod::DEFLATE => {
                let limit = entry.uncompressed_size_hint().try_into()?;
                inflated = miniz_oxide::inflate::decompress_to_vec_with_limit(stored.data(), limit);
                inflated.as_deref().map_err(|_| format!("{name:?} is damaged"))?
            }
            _ => return Err(format!("{name:?} is not compressed as NumPy does it").into()),
        };
        let mut checked = Vec::new();
        stored.verifying_reader(content).read_to_end(&mut checked).map_err(|_| format!("{name:?} is damaged"))?;
        let array = npy::decode(&checked).map_err(|cause| format!("{name:?}: {cause}"))?;
        // `numpy.savez` makes up such names for positional arguments.
        let is_named = name.strip_prefix("arr_").is_none_or(|number| number.parse::<u32>().is_err());
        arrays.push((is_named.then(|| name.to_owned()), array));
    }
    Ok(arrays)
}

pub fn encode(tensors: &[(&str, &Tensor)]) -> Result<Vec<u8>> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, tensor) in tensors {
        // Zip writers tidy paths, but a name such as "/head/Add_output_0" must stay as it is.
        let path = format!("{name}.npy");
        let path = if path.is_ascii() { rawzip::path::EntryPath::verbatim(path.into_bytes()) } else { path.into() };
        let (mut entry, settings) = archive.new_file(path).start()?;
        let mut content = settings.wrap(&mut entry);
        content.write_all(&npy::encode(tensor)?)?;
        let (_, checksum) = content.finish()?;
        entry.finish(checksum)?;
    }
    Ok(archive.finish()?)
}
