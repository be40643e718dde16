//! The table of CPU levels. All that aotc knows of a level follows from its row.

use crate::{Architecture, dots::*, feature::*};
use aotc_ir::{DType::*, Machine, Speed};

pub struct Level {
    /// What `--cpu` takes.
    pub name: &'static str,
    /// Common cores, by the names that GCC and Clang have for them. `--cpu` takes these too.
    pub cores: &'static str,
    pub architecture: Architecture,
    /// The level whose features it has besides its own.
    pub extends: Option<&'static str>,
    pub features: &'static [Feature],
    /// Cache sizes are those of the level's smaller common cores, not of this machine, so the same flags give the
    /// same library everywhere.
    pub machine: Machine,
}

/// Within an architecture, a later level is preferred to an earlier one.
pub const LEVELS: &[Level] = &[
    Level {
        name: "x86-64-v2",
        cores: "nehalem westmere sandybridge ivybridge silvermont goldmont goldmont-plus tremont",
        architecture: Architecture::X86_64,
        extends: None,
        features: &[SSE3, SSSE3, SSE4_1, SSE4_2, POPCNT],
        machine: SSE_MACHINE,
    },
    Level {
        name: "x86-64-v3",
        cores: "haswell broadwell skylake znver1 znver2 znver3",
        architecture: Architecture::X86_64,
        extends: Some("x86-64-v2"),
        features: &[FMA, AVX, AVX2, F16C, BMI1, BMI2, LZCNT],
        machine: AVX2_MACHINE,
    },
    Level {
        name: "x86-64-v3+vnni",
        cores: "alderlake raptorlake meteorlake gracemont",
        architecture: Architecture::X86_64,
        extends: Some("x86-64-v3"),
        features: &[AVX_VNNI],
        machine: Machine { dots: &[&FUSED, &VPDPWSSD, &VPDPBUSD], ..AVX2_MACHINE },
    },
    Level {
        name: "x86-64-v4",
        cores: "skylake-avx512",
        architecture: Architecture::X86_64,
        extends: Some("x86-64-v3"),
        features: &[AVX512_F, AVX512_DQ, AVX512_BW, AVX512_VL],
        machine: AVX512_MACHINE,
    },
    Level {
        name: "x86-64-v4+vnni",
        cores: "cascadelake icelake-client icelake-server tigerlake",
        architecture: Architecture::X86_64,
        extends: Some("x86-64-v4"),
        features: &[AVX512_VNNI],
        machine: AVX512_VNNI_MACHINE,
    },
    Level {
        name: "x86-64-v4+bf16",
        cores: "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
        architecture: Architecture::X86_64,
        extends: Some("x86-64-v4+vnni"),
        features: &[AVX512_BF16],
        machine: Machine {
            dots: &[&FUSED, &VPDPWSSD, &VPDPBUSD, &VDPBF16PS],
            narrowings: &[(F32, F16), (F32, Bf16)],
            ..AVX512_VNNI_MACHINE
        },
    },
    Level {
        name: "armv8-a",
        cores: "cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
        architecture: Architecture::Aarch64,
        extends: None,
        features: &[],
        machine: EARLY_NEON_MACHINE,
    },
    Level {
        name: "armv8.2-a+dotprod",
        cores: "",
        architecture: Architecture::Aarch64,
        extends: Some("armv8-a"),
        features: &[LSE, DOTPROD],
        machine: NEON_MACHINE,
    },
    Level {
        name: "armv8.2-a+fp16",
        cores: "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-x1 neoverse-n1 apple-m1",
        architecture: Architecture::Aarch64,
        extends: Some("armv8.2-a+dotprod"),
        features: &[FP16],
        machine: FP16_MACHINE,
    },
    Level {
        name: "armv8.2-a+i8mm",
        cores: "",
        architecture: Architecture::Aarch64,
        extends: Some("armv8.2-a+fp16"),
        features: &[I8MM],
        machine: I8MM_MACHINE,
    },
    Level {
        name: "armv8.2-a+bf16",
        cores: "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-x2 cortex-x3 cortex-x4 neoverse-n2 \
                neoverse-v1 neoverse-v2 ampere1 apple-m2 apple-m3 apple-m4",
        architecture: Architecture::Aarch64,
        extends: Some("armv8.2-a+i8mm"),
        features: &[BF16],
        machine: Machine {
            dots: &[&FMLA, &SMULL_PAIRS, &SDOT, &SMMLA, &BFDOT, &BFMMLA],
            narrowings: &[(I32, I16), (F32, F16), (F32, Bf16)],
            ..I8MM_MACHINE
        },
    },
    Level {
        name: "simd128",
        cores: "",
        architecture: Architecture::Wasm32,
        extends: None,
        features: &[],
        machine: WASM_MACHINE,
    },
    Level {
        name: "relaxed-simd",
        cores: "",
        architecture: Architecture::Wasm32,
        extends: Some("simd128"),
        features: &[],
        machine: RELAXED_WASM_MACHINE,
    },
    Level {
        name: "simd128+threads",
        cores: "",
        architecture: Architecture::Wasm32,
        extends: Some("simd128"),
        features: &[ATOMICS],
        machine: WASM_MACHINE,
    },
    Level {
        name: "relaxed-simd+threads",
        cores: "",
        architecture: Architecture::Wasm32,
        extends: Some("relaxed-simd"),
        features: &[ATOMICS],
        machine: RELAXED_WASM_MACHINE,
    },
];

/// A core from Haswell or Zen 2 on.
const DESKTOP_SPEED: Speed = Speed {
    multiply_adds_per_cycle: 2.0,
    multiply_add_latency: 4.0,
    loads_per_cycle: 2.0,
    integer_splat_cycles: 0.5,
    // The pipes that add also convert.
    widening_cycles: 0.0,
    l2_bytes_per_cycle: 32.0,
    memory_bytes_per_cycle: 6.0,
};

const SSE_MACHINE: Machine = Machine {
    lanes: 4,
    lane_bytes: 4,
    // Cranelift's two-operand SSE needs a register to copy through.
    vector_registers: 15,
    dots: &[&PMADDWD],
    narrowings: &[(I32, I16)],
    has_masked_memory: false,
    has_prefetch: false,
    has_byte_shifts: false,
    panel_columns: None,
    integer_panel_columns: None,
    l1_bytes: 32 << 10,
    l2_bytes: 256 << 10,
    // A product and a sum are two instructions, but they run on different ports.
    speed: Speed { multiply_adds_per_cycle: 1.0, l2_bytes_per_cycle: 16.0, ..DESKTOP_SPEED },
};

const AVX2_MACHINE: Machine = Machine {
    lanes: 8,
    vector_registers: 16,
    dots: &[&FUSED, &PMADDWD, &VPMADDUBSW],
    narrowings: &[(F32, F16)],
    has_masked_memory: true,
    has_prefetch: true,
    l2_bytes: 512 << 10,
    speed: DESKTOP_SPEED,
    ..SSE_MACHINE
};

const AVX512_MACHINE: Machine = Machine {
    lanes: 16,
    vector_registers: 32,
    l2_bytes: 1024 << 10,
    speed: Speed { l2_bytes_per_cycle: 64.0, ..DESKTOP_SPEED },
    ..AVX2_MACHINE
};

const AVX512_VNNI_MACHINE: Machine = Machine { dots: &[&FUSED, &VPDPWSSD, &VPDPBUSD], ..AVX512_MACHINE };

const NEON_MACHINE: Machine = Machine {
    vector_registers: 32,
    dots: &[&FMLA, &SMULL_PAIRS, &SDOT],
    narrowings: &[(I32, I16), (F32, F16)],
    has_byte_shifts: true,
    l2_bytes: 512 << 10,
    // A Cortex-A76.
    speed: Speed { widening_cycles: 1.0, l2_bytes_per_cycle: 16.0, ..DESKTOP_SPEED },
    ..SSE_MACHINE
};

const FP16_MACHINE: Machine = Machine { dots: &[&FMLA, &SMULL_PAIRS, &SDOT, &FMLA_8H], ..NEON_MACHINE };

const I8MM_MACHINE: Machine = Machine { dots: &[&FMLA, &SMULL_PAIRS, &SDOT, &SMMLA, &FMLA_8H], ..FP16_MACHINE };

/// The cores without `sdot`, such as the Cortex-A53 and A72, multiply half a vector in each of two pipes.
const EARLY_NEON_MACHINE: Machine = Machine {
    dots: &[&FMLA, &SMULL_PAIRS, &SMULL],
    speed: Speed {
        multiply_adds_per_cycle: 1.0,
        multiply_add_latency: 8.0,
        loads_per_cycle: 1.0,
        integer_splat_cycles: 4.0,
        widening_cycles: 1.0,
        l2_bytes_per_cycle: 8.0,
        memory_bytes_per_cycle: 3.0,
    },
    ..NEON_MACHINE
};

/// V8 has fifteen registers on x86, but may load all of a step's operands before it uses any.
const WASM_MACHINE: Machine = Machine { vector_registers: 12, l2_bytes: 512 << 10, ..SSE_MACHINE };

const RELAXED_WASM_MACHINE: Machine = Machine { dots: &[&FUSED, &PMADDWD], ..WASM_MACHINE };
