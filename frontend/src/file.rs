//! Reading a model and its tensors from disk. Weights are mapped, never copied.

use crate::{ElementType, proto};
use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    fs::File,
    path::{Component, Path, PathBuf},
};

pub struct Model {
    pub proto: proto::ModelProto,
    /// Where external data files are looked for.
    folder: Option<PathBuf>,
    external: RefCell<FxHashMap<PathBuf, Bytes>>,
}

/// A tensor's elements as ONNX stores them: little-endian, and packed if narrower than a byte.
#[derive(Clone)]
pub struct RawTensor {
    pub element: ElementType,
    pub shape: Vec<i64>,
    pub data: Bytes,
}

fn map(path: &Path) -> std::io::Result<Bytes> {
    // SAFETY: the mapping is only read, and as with any compiler's input, the file must not be
    // rewritten while it is being compiled.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?) }?))
}

impl Model {
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::decode(map(path).map_err(|error| error.to_string())?, path.parent())
    }

    /// Without a `folder`, a model that has external data is refused.
    pub fn decode(bytes: Bytes, folder: Option<&Path>) -> Result<Self, String> {
        let proto = proto::ModelProto::decode(bytes).map_err(|error| format!("it is not an ONNX file ({error})"))?;
        Ok(Self { proto, folder: folder.map(Path::to_owned), external: RefCell::default() })
    }

    pub fn tensor(&self, tensor: &proto::TensorProto) -> Result<RawTensor, String> {
        let is_external = tensor.data_location() == proto::tensor_proto::DataLocation::External;
        RawTensor::new(tensor, is_external.then(|| self.external_data(tensor)).transpose()?)
    }

    fn external_data(&self, tensor: &proto::TensorProto) -> Result<Bytes, String> {
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value());
        let number = |key: &str| {
            entry(key)
                .map(|text| text.parse::<usize>().map_err(|_| format!("its external {key} is {text:?}")))
                .transpose()
        };
        let location = Path::new(entry("location").ok_or("its external data has no location")?);
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(format!("its external data {location:?} is outside the model's folder"));
        }
        let path =
            self.folder.as_ref().ok_or("it has external data, so the model must be given as a file")?.join(location);
        let mut files = self.external.borrow_mut();
        if !files.contains_key(&path) {
            files.insert(
                path.clone(),
                map(&path).map_err(|error| format!("its external data {location:?} cannot be read: {error}"))?,
            );
        }
        let (file, start) = (&files[&path], number("offset")?.unwrap_or(0));
        let end = number("length")?.map_or(file.len(), |length| start.saturating_add(length));
        if start > end || end > file.len() {
            return Err(format!(
                "its external data {location:?} has {} bytes, but {} are needed",
                file.len(),
                end.max(start)
            ));
        }
        Ok(file.slice(start..end))
    }
}

impl RawTensor {
    /// Decodes a serialized `TensorProto`, such as a `.pb` file of test data.
    pub fn decode(bytes: Bytes) -> Result<Self, String> {
        Self::new(
            &proto::TensorProto::decode(bytes).map_err(|error| format!("it is not an ONNX tensor ({error})"))?,
            None,
        )
    }

    fn new(tensor: &proto::TensorProto, external: Option<Bytes>) -> Result<Self, String> {
        let element = ElementType::from_code(tensor.data_type().into())?;
        let count = tensor.dims.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent.try_into().ok()?));
        let bits = count.and_then(|count| count.checked_mul(element.bits().into()));
        let needed = bits.ok_or_else(|| format!("its shape {:?} is not valid", tensor.dims))?.div_ceil(8);
        let data = external
            .or_else(|| tensor.raw_data.clone().filter(|raw| !raw.is_empty()))
            .unwrap_or_else(|| typed_fields(tensor, element));
        if data.len() as u64 != needed {
            return Err(format!("a {element}{:?} needs {needed} bytes, but it has {}", tensor.dims, data.len()));
        }
        Ok(Self { element, shape: tensor.dims.clone(), data })
    }
}

/// The bytes of a tensor that uses the repeated fields. At most one of them is filled.
fn typed_fields(tensor: &proto::TensorProto, element: ElementType) -> Bytes {
    let floats = tensor.float_data.iter().map(|value| value.to_bits().into());
    let doubles = tensor.double_data.iter().map(|value| value.to_bits());
    let integers =
        tensor.int32_data.iter().map(|&value| value as u64).chain(tensor.int64_data.iter().map(|&value| value as u64));
    let width = element.bits().div_ceil(8) as usize;
    let values = floats.chain(doubles).chain(integers).chain(tensor.uint64_data.iter().copied());
    values.flat_map(|value: u64| value.to_le_bytes().into_iter().take(width)).collect()
}
