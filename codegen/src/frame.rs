//! What a prologue does.

/// The prologue pushes the frame pointer beside the return address, points it there, and saves registers below.
/// Each `at` is the offset in the function of the instruction after the one that does so.
#[derive(Default)]
pub struct Frame {
    /// Where the return address gets its signature, on aarch64.
    pub signed_at: Option<u32>,
    pub pushed_at: u32,
    /// From here on, the frame pointer finds the frame wherever the stack pointer is.
    pub anchored_at: u32,
    pub saves: Vec<Save>,
}

pub struct Save {
    pub at: u32,
    /// As DWARF numbers them.
    pub register: u16,
    /// Bytes below the frame pointer.
    pub depth: u32,
}

impl Frame {
    /// With `bytes` of other instructions before the prologue.
    pub fn delayed(self, bytes: u32) -> Self {
        Self {
            signed_at: self.signed_at.map(|at| at + bytes),
            pushed_at: self.pushed_at + bytes,
            anchored_at: self.anchored_at + bytes,
            saves: self.saves.into_iter().map(|save| Save { at: save.at + bytes, ..save }).collect(),
        }
    }
}
