//! The constants that kernels read. Each is computed only as it is written out.

use super::{ALIGNMENT, aligned_bytes};
use crate::Tensor;
use bytes::Bytes;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

#[derive(Default)]
pub struct Weights {
    tensors: Vec<Tensor>,
    bytes: u64,
    /// If they are shared: each tensor and its offset, by the hash of its bytes.
    by_contents: Option<FxHashMap<u64, Vec<(Tensor, u64)>>>,
}

impl Weights {
    /// For several programs. Each packs a weight to suit its own register tiles, so they are compared by their bytes,
    /// which takes computing them once more.
    pub fn shared() -> Self {
        Self { by_contents: Some(FxHashMap::default()), ..Self::default() }
    }

    /// Gives the offset of the tensor.
    pub(crate) fn add(&mut self, tensor: Tensor) -> u64 {
        let offset = self.bytes;
        if let Some(known) = &mut self.by_contents
            && let Ok(bytes) = tensor.evaluated()
        {
            let alike = known.entry(FxBuildHasher.hash_one(&bytes)).or_default();
            match alike.iter().find(|(other, _)| other.evaluated().as_ref() == Ok(&bytes)) {
                Some(&(_, earlier)) => return earlier,
                None => alike.push((tensor, offset)),
            }
        }
        self.tensors.push(tensor);
        self.bytes += aligned_bytes(tensor);
        offset
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// All [`Weights::bytes`] bytes, in pieces. Fails if a constant index is out of range.
    pub fn pieces(&self) -> impl Iterator<Item = Result<Bytes, String>> {
        self.tensors.iter().flat_map(|tensor| match tensor.evaluated() {
            Ok(data) => vec![Ok(data.clone()), Ok(vec![0; data.len().next_multiple_of(ALIGNMENT) - data.len()].into())],
            Err(fault) => vec![Err(fault.to_string())],
        })
    }
}
