//! The table of product instructions. Packing, register tiles and cost all follow from a row.

use aotc_ir::{DType::*, DotInstruction};

pub const FUSED: DotInstruction = DotInstruction {
    name: "fma",
    operands: [F32, F32],
    sum: F32,
    m: 1,
    n: 4,
    k: 1,
    is_by_lane: false,
    is_fused: true,
    limit: None,
    step_cost: 1.0,
};
const I8X4: DotInstruction = DotInstruction { operands: [I8, I8], sum: I32, k: 4, step_cost: 0.25, ..FUSED };
const BF16X2: DotInstruction = DotInstruction { operands: [Bf16, Bf16], k: 2, step_cost: 0.5, ..FUSED };

/// Two instructions, of which one needs a multiplier. WebAssembly has it too.
pub const PMADDWD: DotInstruction =
    DotInstruction { name: "pmaddwd", operands: [I16, I16], k: 2, is_fused: false, step_cost: 0.6, ..I8X4 };
/// Three instructions. The first saturates at 16 bits.
pub const VPMADDUBSW: DotInstruction =
    DotInstruction { name: "vpmaddubsw", is_fused: false, limit: Some(64), step_cost: 0.5, ..VPDPBUSD };
pub const VPDPBUSD: DotInstruction = DotInstruction { name: "vpdpbusd", operands: [U8, I8], ..I8X4 };
pub const VPDPWSSD: DotInstruction = DotInstruction { name: "vpdpwssd", is_fused: true, step_cost: 0.5, ..PMADDWD };
pub const VDPBF16PS: DotInstruction = DotInstruction { name: "vdpbf16ps", ..BF16X2 };

pub const FMLA: DotInstruction = DotInstruction { name: "fmla", is_by_lane: true, ..FUSED };
/// NEON takes four instructions for the same.
pub const SMULL_PAIRS: DotInstruction = DotInstruction { step_cost: 2.0, ..PMADDWD };
/// Without `sdot`, it takes six for bytes.
pub const SMULL: DotInstruction = DotInstruction { name: "smull", step_cost: 1.5, ..I8X4 };
pub const SDOT: DotInstruction = DotInstruction { name: "sdot", is_by_lane: true, ..I8X4 };
pub const SMMLA: DotInstruction = DotInstruction { name: "smmla", m: 2, n: 2, k: 8, step_cost: 0.125, ..I8X4 };
pub const FMLA_8H: DotInstruction =
    DotInstruction { name: "fmla.8h", operands: [F16, F16], sum: F16, n: 1, k: 8, step_cost: 0.5, ..FUSED };
pub const BFDOT: DotInstruction = DotInstruction { name: "bfdot", is_by_lane: true, ..BF16X2 };
pub const BFMMLA: DotInstruction = DotInstruction { name: "bfmmla", m: 2, n: 2, k: 4, step_cost: 0.25, ..BF16X2 };
