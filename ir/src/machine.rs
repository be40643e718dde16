//! A target, as the numbers that schedules are derived from.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// 32-bit lanes per vector.
    pub lanes: usize,
    pub vector_registers: usize,
    /// Whether a multiply-add is one instruction, rounded once.
    pub has_fma: bool,
    /// Whether that instruction can take a factor from one lane of a vector.
    pub has_fma_by_lane: bool,
    /// Whether the first `n` lanes of a vector can be loaded and stored without touching the rest.
    pub has_masked_memory: bool,
    pub has_prefetch: bool,
    /// Bytes of data cache that one core can count on.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}
