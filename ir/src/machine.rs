//! A target, as the numbers that schedules are derived from.

use crate::DType;
use std::hash::{Hash, Hasher};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// Lanes per vector, each of `lane_bytes`. A machine is described with lanes of four.
    pub lanes: usize,
    pub lane_bytes: usize,
    pub vector_registers: usize,
    /// Its product instructions, for every type that has one.
    pub dots: &'static [Dot],
    /// The `(from, to)` of its narrowing instructions. Those of integers join two vectors, and float16 also widens.
    pub narrowings: &'static [(DType, DType)],
    /// Whether the first `n` lanes of a vector can be loaded and stored without touching the rest.
    pub has_masked_memory: bool,
    pub has_prefetch: bool,
    pub has_byte_shifts: bool,
    /// The width of packed weights, where other machines read them too. Otherwise it is that of a register tile.
    pub panel_columns: Option<usize>,
    /// Likewise, where they differ only in how they multiply integers.
    pub integer_panel_columns: Option<usize>,
    /// Bytes of data cache that one core can count on.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    pub speed: Speed,
}

/// The rates of one core. Operations and loads are those of whole vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    /// Also the rate of other arithmetic.
    pub multiply_adds_per_cycle: f64,
    /// Cycles until a sum can take its next product.
    pub multiply_add_latency: f64,
    pub loads_per_cycle: f64,
    /// Cycles to put a few narrow integers from memory in every lane.
    pub integer_splat_cycles: f64,
    /// Cycles that widening a vector of float16 takes from a register tile's multiply-adds.
    pub widening_cycles: f64,
    pub l2_bytes_per_cycle: f64,
    pub memory_bytes_per_cycle: f64,
}

impl Machine {
    /// The registers that an operation with three operands takes. A loop leaves them free of running totals.
    pub const SPARE_REGISTERS: usize = 4;

    pub fn vector_bytes(&self) -> usize {
        self.lanes * self.lane_bytes
    }

    /// The width that weights must have for `dot`, if other machines read them too.
    pub fn shared_columns(&self, dot: Option<Dot>) -> Option<usize> {
        self.panel_columns.or(self.integer_panel_columns.filter(|_| dot.is_some_and(|dot| dot.sum == DType::I32)))
    }

    pub fn narrows(&self, from: DType, to: DType) -> bool {
        self.narrowings.contains(&(from, to))
    }

    /// Whether one instruction makes a vector of the low halves of two vectors' integers.
    pub fn narrows_integers(&self) -> bool {
        self.narrows(DType::I32, DType::I16)
    }

    /// The fastest of its dots that `suits`.
    pub fn fastest_dot(&self, suits: impl Fn(Dot) -> bool) -> Option<Dot> {
        self.dots.iter().copied().filter(|&dot| suits(dot)).min_by(|a, b| a.step_cost.total_cmp(&b.step_cost))
    }

    /// The fastest that takes single rows of integers, and that `suits`.
    pub fn integer_dot(&self, suits: impl Fn(Dot) -> bool) -> Option<Dot> {
        self.fastest_dot(|dot| dot.sum == DType::I32 && dot.m == 1 && suits(dot))
    }

    /// Whether it multiplies 16-bit integers faster than floats.
    pub fn has_fast_fixed_point(&self) -> bool {
        self.integer_dot(|dot| dot.operands[0] == DType::I16 && dot.step_cost < 1.0).is_some()
    }

    /// Its multiply-add of floats that rounds once.
    pub fn fma(&self) -> Option<Dot> {
        self.fastest_dot(|dot| dot.operands[0] == DType::F32)
    }

    /// The same machine, with its vectors cut into lanes of another width.
    pub fn with_lane_bytes(self, lane_bytes: usize) -> Self {
        Self { lanes: self.vector_bytes() / lane_bytes, lane_bytes, ..self }
    }
}

pub type Dot = &'static DotInstruction;

/// An instruction that adds the product of an M×K and a K×N matrix to M×N sums, in each 128 bits of three vectors.
///
/// Both factors have K innermost. With M = 1, each column has a copy of the row in its own lane. Where M×N sums do not
/// fill the vector, each is kept in several parts, which take the steps in turn.
#[derive(Debug)]
pub struct DotInstruction {
    /// The emitters find its encoding by this.
    pub name: &'static str,
    /// An unsigned one comes first.
    pub operands: [DType; 2],
    pub sum: DType,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Whether it can take a factor from one lane of a vector.
    pub is_by_lane: bool,
    /// Whether it adds by itself, and so needs no register for the products.
    pub is_fused: bool,
    /// The largest magnitude of the signed factor, if it is not exact for all.
    pub limit: Option<u8>,
    /// What one step of K takes for a vector of 32-bit sums, in multiply-adds of `f32`.
    pub step_cost: f64,
}

impl DotInstruction {
    /// How many of its operands a lane of 32 bits holds.
    pub fn per_lane(&self) -> usize {
        4 / self.operands[0].bytes()
    }

    /// How many registers hold the sums of one vector of columns.
    pub fn spread(&self) -> usize {
        4 / (self.m * self.n)
    }

    /// The fewest steps that a register tile takes at once. It loads a matrix's rows in whole vectors.
    pub fn stride(&self) -> usize {
        self.k * self.m
    }

    /// Whether K must be a multiple of [`DotInstruction::stride`].
    pub fn needs_whole_groups(&self) -> bool {
        !self.operands[0].is_integer() || self.m > 1
    }
}

impl PartialEq for DotInstruction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for DotInstruction {}

impl Hash for DotInstruction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
