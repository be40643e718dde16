//! The CPUs that aotc writes code for.

use aotc_ir::{Dot, Machine};
use cranelift_codegen::{
    isa::{self, OwnedTargetIsa},
    settings::{self, Configurable},
};
use std::str::FromStr;
use target_lexicon::{Environment, OperatingSystem, Triple};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Architecture {
    X86_64,
    Aarch64,
    Wasm32,
}

/// A level of an architecture. Each later level of one architecture is faster than the earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Cpu {
    X86V2,
    X86V3,
    X86V3Vnni,
    X86V4,
    X86V4Vnni,
    Armv8,
    Armv82Dot,
    Simd128,
    RelaxedSimd,
}

const NAMES: [(&str, Cpu); 9] = [
    ("x86-64-v2", Cpu::X86V2),
    ("x86-64-v3", Cpu::X86V3),
    ("x86-64-v3+vnni", Cpu::X86V3Vnni),
    ("x86-64-v4", Cpu::X86V4),
    ("x86-64-v4+vnni", Cpu::X86V4Vnni),
    ("armv8-a", Cpu::Armv8),
    ("armv8.2-a+dotprod", Cpu::Armv82Dot),
    ("simd128", Cpu::Simd128),
    ("relaxed-simd", Cpu::RelaxedSimd),
];

/// Common cores, by the names that GCC and Clang have for them.
const CORES: [(Cpu, &str); 7] = [
    (Cpu::X86V2, "nehalem westmere sandybridge ivybridge silvermont goldmont goldmont-plus tremont"),
    (Cpu::X86V3, "haswell broadwell skylake znver1 znver2 znver3"),
    (Cpu::X86V3Vnni, "alderlake raptorlake meteorlake gracemont"),
    (Cpu::X86V4, "skylake-avx512"),
    (Cpu::X86V4Vnni, "cascadelake icelake-client icelake-server tigerlake sapphirerapids znver4 znver5"),
    (Cpu::Armv8, "cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73"),
    (
        Cpu::Armv82Dot,
        "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-a510 cortex-a520 cortex-a710 \
         cortex-a715 cortex-a720 cortex-x1 cortex-x2 cortex-x3 cortex-x4 neoverse-n1 neoverse-n2 neoverse-v1 \
         neoverse-v2 ampere1 apple-m1 apple-m2",
    ),
];

impl Architecture {
    /// From an architecture's name or a Linux triple.
    pub fn parse(name: &str) -> Result<Self, String> {
        let is_linux = |triple: &Triple| {
            !name.contains('-')
                || (triple.operating_system == OperatingSystem::Linux
                    && matches!(triple.environment, Environment::Gnu | Environment::Musl | Environment::Unknown))
        };
        match Triple::from_str(name).ok().filter(is_linux).map(|triple| triple.architecture) {
            Some(target_lexicon::Architecture::X86_64) => Ok(Self::X86_64),
            Some(target_lexicon::Architecture::Aarch64(target_lexicon::Aarch64Architecture::Aarch64)) => {
                Ok(Self::Aarch64)
            }
            _ if matches!(name, "wasm32" | "wasm32-unknown-unknown") => Ok(Self::Wasm32),
            _ => Err(format!(
                "the target {name:?} is not supported; use x86_64, aarch64, a Linux triple of either, or wasm32"
            )),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Wasm32 => "wasm32",
        }
    }
}

impl Cpu {
    /// The CPU that `--target` and `--cpu` mean together.
    pub fn select(target: Option<&str>, cpu: Option<&str>) -> Result<Self, String> {
        let architecture = target.map(Architecture::parse).transpose()?;
        let cpu = match (cpu, architecture) {
            (None, Some(Architecture::X86_64)) => Self::X86V3,
            (None, Some(Architecture::Aarch64)) => Self::Armv8,
            (None, Some(Architecture::Wasm32)) => Self::Simd128,
            (None | Some("native"), _) => Self::native()?,
            (Some(name), _) => {
                let known = NAMES.iter().find(|(known, _)| *known == name).map(|&(_, cpu)| cpu);
                let core = CORES.iter().find(|(_, cores)| cores.split(' ').any(|core| core == name));
                known.or(core.map(|&(cpu, _)| cpu)).ok_or_else(|| {
                    let levels = NAMES.map(|(name, _)| name).join(", ");
                    format!("the CPU {name:?} is not known; use native, {levels} or a core such as cortex-a76")
                })?
            }
        };
        match architecture.filter(|&architecture| architecture != cpu.architecture()) {
            Some(other) => Err(format!("the CPU {} is not one of the target {}", cpu.name(), other.name())),
            None => Ok(cpu),
        }
    }

    /// The levels that a comma-separated `--cpu` means, lowest first.
    pub fn select_all(target: Option<&str>, cpus: Option<&str>) -> Result<Vec<Self>, String> {
        let names = cpus.map_or(vec![None], |cpus| cpus.split(',').map(Some).collect());
        let mut levels = names.into_iter().map(|name| Self::select(target, name)).collect::<Result<Vec<_>, _>>()?;
        levels.sort();
        levels.dedup();
        match levels[..] {
            [first, .., last] if first.architecture() != last.architecture() => {
                Err(format!("one library cannot serve both {} and {}", first.name(), last.name()))
            }
            [first, _, ..] if first.is_wasm() => Err("only a native library can hold several CPU levels".into()),
            _ => Ok(levels),
        }
    }

    /// The highest level that this machine has.
    pub fn native() -> Result<Self, String> {
        let best = NAMES.iter().map(|&(_, cpu)| cpu).filter(|cpu| cpu.runs_here()).max();
        best.ok_or_else(|| "aotc has no code generator for this machine; give --target".into())
    }

    /// Whether this machine has the level's instructions.
    pub fn runs_here(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::X86V2 => true,
            #[cfg(target_arch = "x86_64")]
            Self::X86V3 => has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt"),
            #[cfg(target_arch = "x86_64")]
            Self::X86V3Vnni => Self::X86V3.runs_here() && has!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::X86V4 => {
                Self::X86V3.runs_here() && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
            #[cfg(target_arch = "x86_64")]
            Self::X86V4Vnni => Self::X86V4.runs_here() && has!("avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Armv8 => true,
            #[cfg(target_arch = "aarch64")]
            Self::Armv82Dot => std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        }
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|&&(_, cpu)| cpu == self).expect("every level has a name").0
    }

    pub fn architecture(self) -> Architecture {
        match self {
            Self::X86V2 | Self::X86V3 | Self::X86V3Vnni | Self::X86V4 | Self::X86V4Vnni => Architecture::X86_64,
            Self::Armv8 | Self::Armv82Dot => Architecture::Aarch64,
            Self::Simd128 | Self::RelaxedSimd => Architecture::Wasm32,
        }
    }

    pub fn is_wasm(self) -> bool {
        self.architecture() == Architecture::Wasm32
    }

    /// Cache sizes are those of the smaller common cores of each level, not of this machine, so the
    /// same flags give the same library everywhere.
    pub fn machine(self) -> Machine {
        let (lanes, vector_registers, l2_kilobytes) = match self {
            // Cranelift's two-operand SSE needs a register to copy through.
            Self::X86V2 => (4, 15, 256),
            Self::X86V3 | Self::X86V3Vnni => (8, 16, 512),
            Self::X86V4 | Self::X86V4Vnni => (16, 32, 1024),
            Self::Armv8 | Self::Armv82Dot => (4, 32, 512),
            // V8 has fifteen on x86, but may load all of a step's operands before it uses any.
            Self::Simd128 | Self::RelaxedSimd => (4, 12, 512),
        };
        Machine {
            lanes,
            vector_registers,
            has_fma: !matches!(self, Self::X86V2 | Self::Simd128),
            has_fma_by_lane: self.architecture() == Architecture::Aarch64,
            has_masked_memory: lanes > 4,
            has_prefetch: lanes > 4,
            dot: match self {
                Self::X86V3Vnni | Self::X86V4Vnni => Dot::MixedQuads,
                // Without `sdot`, NEON still multiplies bytes faster than pairs.
                Self::Armv8 | Self::Armv82Dot => Dot::SignedQuads,
                _ => Dot::Pairs,
            },
            has_small_quads: matches!(self, Self::X86V3 | Self::X86V4),
            panel_columns: None,
            l1_bytes: 32 << 10,
            l2_bytes: l2_kilobytes << 10,
        }
    }

    /// Cranelift for this level, or with `is_baseline` for any CPU of its architecture.
    pub(crate) fn isa(self, is_baseline: bool) -> OwnedTargetIsa {
        const V2: [&str; 5] = ["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"];
        const V3: [&str; 6] = ["has_avx", "has_avx2", "has_fma", "has_bmi1", "has_bmi2", "has_lzcnt"];
        let features = match self {
            _ if is_baseline => Vec::new(),
            Self::X86V2 => V2.to_vec(),
            Self::X86V3 | Self::X86V3Vnni | Self::X86V4 | Self::X86V4Vnni => [&V2[..], &V3].concat(),
            Self::Armv8 => Vec::new(),
            Self::Armv82Dot => vec!["has_dotprod"],
            Self::Simd128 | Self::RelaxedSimd => unreachable!("WebAssembly does not go through Cranelift"),
        };
        let mut flags = settings::builder();
        // The loop IR is already optimized, and Cranelift's own reordering makes register tiles spill.
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        for (name, value) in [
            ("opt_level", "none"),
            ("is_pic", "true"),
            ("enable_verifier", verifies),
            ("preserve_frame_pointers", "true"),
            ("unwind_info", "false"),
        ] {
            flags.set(name, value).expect("Cranelift has this setting");
        }
        let mut isa = isa::lookup_by_name(&format!("{}-unknown-linux-gnu", self.architecture().name()))
            .expect("both back ends are built in");
        features.into_iter().for_each(|feature| isa.enable(feature).expect("Cranelift has this feature"));
        isa.finish(settings::Flags::new(flags)).expect("these settings agree")
    }
}
