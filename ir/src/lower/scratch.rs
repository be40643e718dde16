//! Where a kernel's local stages keep their one tile, in a thread's scratch memory.

use crate::{Dim, Tensor, program::ALIGNMENT, schedule::Kernel};
use rustc_hash::FxHashMap;

pub struct Scratch {
    /// Where each local tensor starts.
    pub offsets: FxHashMap<Tensor, Dim>,
    pub bytes: Dim,
}

impl Scratch {
    pub fn empty() -> Self {
        Self { offsets: FxHashMap::default(), bytes: 0.into() }
    }

    /// A stage takes over the place of one of the same size that nothing reads any more.
    pub fn of(kernel: &Kernel) -> Self {
        let mut last_read = FxHashMap::default();
        for (position, stage) in kernel.stages.iter().enumerate() {
            last_read.extend(stage.body.sources().map(|source| (source, position)));
        }
        let mut scratch = Self::empty();
        let mut places: Vec<(Dim, Dim, Tensor)> = Vec::new();
        for (position, stage) in kernel.stages.iter().enumerate().filter(|(_, stage)| stage.is_local) {
            let shape = kernel.stored_shape(stage);
            // One spare line lets a last, partial vector be stored whole.
            let bytes = ((Dim::product(&shape) * stage.tensor.dtype().bytes()).div_ceil(ALIGNMENT) + 1) * ALIGNMENT;
            let is_dead = |tensor: &Tensor| last_read.get(tensor).is_none_or(|&last| last < position);
            let offset = match places.iter_mut().find(|(_, size, tenant)| is_dead(tenant) && bytes.never_exceeds(*size))
            {
                Some((offset, _, tenant)) => {
                    *tenant = stage.tensor;
                    *offset
                }
                None => {
                    places.push((scratch.bytes, bytes, stage.tensor));
                    scratch.bytes = scratch.bytes + bytes;
                    scratch.bytes - bytes
                }
            };
            scratch.offsets.insert(stage.tensor, offset);
        }
        scratch
    }
}
