//! Groups of instructions that a CPU may lack, and how to find out whether it has them.

use CpuidRegister::{Eax, Ebx, Ecx};
use IdRegister::{Isar0, Isar1, Pfr0};

#[derive(Clone, Copy, Debug)]
pub struct Feature {
    /// As in Rust's `target_feature`.
    pub name: &'static str,
    /// The setting that lets Cranelift use it, if Cranelift can.
    pub cranelift_flag: Option<&'static str>,
    /// How a compiled library asks for it.
    pub probe: Probe,
    /// How the compiler asks its own machine.
    pub(crate) is_on_host: fn() -> bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Probe {
    X86(X86Probe),
    Arm(ArmProbe),
    /// A WebAssembly engine that lacks the feature rejects the whole module.
    Engine,
}

#[derive(Clone, Copy, Debug)]
pub struct X86Probe {
    pub word: CpuidWord,
    pub bit: u32,
    /// The bits of XCR0 that say that the system saves the registers which the feature uses.
    pub saved_state: u32,
}

/// One register of one answer of `cpuid`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct CpuidWord {
    pub leaf: u32,
    pub subleaf: u32,
    pub register: CpuidRegister,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum CpuidRegister {
    Eax,
    Ebx,
    Ecx,
    Edx,
}

/// User code may not read Arm's identification registers, so each system has its own way to ask.
#[derive(Clone, Copy, Debug)]
pub struct ArmProbe {
    /// On Linux and Android, the argument of `getauxval`, and the bit of its result.
    pub auxv_key: u32,
    pub auxv_bit: u32,
    /// On Apple's systems, the argument of `sysctlbyname`.
    pub sysctl: &'static str,
    /// With no system, an identification register, and the lowest of its four bits that must not all be 0.
    pub id_register: IdRegister,
    pub id_bit: u32,
}

/// `ID_AA64PFR0_EL1` and so on. The values are the fields CRm and op2 of the `mrs` that reads them.
#[derive(Clone, Copy, Debug)]
pub enum IdRegister {
    Pfr0 = 0o40,
    Isar0 = 0o60,
    Isar1 = 0o61,
}

const AT_HWCAP: u32 = 16;
const AT_HWCAP2: u32 = 26;

const LEAF_1_ECX: CpuidWord = CpuidWord { leaf: 1, subleaf: 0, register: Ecx };
const LEAF_7_EBX: CpuidWord = CpuidWord { leaf: 7, subleaf: 0, register: Ebx };
const LEAF_7_ECX: CpuidWord = CpuidWord { leaf: 7, subleaf: 0, register: Ecx };
const LEAF_7_1_EAX: CpuidWord = CpuidWord { leaf: 7, subleaf: 1, register: Eax };
const EXTENDED_ECX: CpuidWord = CpuidWord { leaf: 0x8000_0001, subleaf: 0, register: Ecx };

/// Every x86-64 system saves the XMM registers, and old CPUs have no XCR0 to say so.
const XMM: u32 = 0;
const YMM: u32 = 0b110;
const ZMM: u32 = YMM | AVX512_STATE;
/// The mask registers, and what AVX-512 adds to the vector registers.
pub const AVX512_STATE: u32 = 0b1110_0000;

macro_rules! x86 {
    ($name:tt, $cranelift_flag:expr, $word:expr, $bit:expr, $saved_state:expr) => {
        Feature {
            name: $name,
            cranelift_flag: $cranelift_flag,
            probe: Probe::X86(X86Probe { word: $word, bit: $bit, saved_state: $saved_state }),
            #[cfg(target_arch = "x86_64")]
            is_on_host: || std::arch::is_x86_feature_detected!($name),
            #[cfg(not(target_arch = "x86_64"))]
            is_on_host: || false,
        }
    };
}

macro_rules! arm {
    ($name:tt, $cranelift_flag:expr, $probe:expr) => {
        Feature {
            name: $name,
            cranelift_flag: $cranelift_flag,
            probe: Probe::Arm($probe),
            #[cfg(target_arch = "aarch64")]
            is_on_host: || std::arch::is_aarch64_feature_detected!($name),
            #[cfg(not(target_arch = "aarch64"))]
            is_on_host: || false,
        }
    };
}

pub const SSE3: Feature = x86!("sse3", Some("has_sse3"), LEAF_1_ECX, 0, XMM);
pub const SSSE3: Feature = x86!("ssse3", Some("has_ssse3"), LEAF_1_ECX, 9, XMM);
pub const SSE4_1: Feature = x86!("sse4.1", Some("has_sse41"), LEAF_1_ECX, 19, XMM);
pub const SSE4_2: Feature = x86!("sse4.2", Some("has_sse42"), LEAF_1_ECX, 20, XMM);
pub const POPCNT: Feature = x86!("popcnt", Some("has_popcnt"), LEAF_1_ECX, 23, XMM);
pub const FMA: Feature = x86!("fma", Some("has_fma"), LEAF_1_ECX, 12, YMM);
pub const AVX: Feature = x86!("avx", Some("has_avx"), LEAF_1_ECX, 28, YMM);
pub const F16C: Feature = x86!("f16c", None, LEAF_1_ECX, 29, YMM);
pub const AVX2: Feature = x86!("avx2", Some("has_avx2"), LEAF_7_EBX, 5, YMM);
pub const BMI1: Feature = x86!("bmi1", Some("has_bmi1"), LEAF_7_EBX, 3, XMM);
pub const BMI2: Feature = x86!("bmi2", Some("has_bmi2"), LEAF_7_EBX, 8, XMM);
pub const LZCNT: Feature = x86!("lzcnt", Some("has_lzcnt"), EXTENDED_ECX, 5, XMM);
pub const AVX_VNNI: Feature = x86!("avxvnni", None, LEAF_7_1_EAX, 4, YMM);
pub const AVX512_F: Feature = x86!("avx512f", None, LEAF_7_EBX, 16, ZMM);
pub const AVX512_DQ: Feature = x86!("avx512dq", None, LEAF_7_EBX, 17, ZMM);
pub const AVX512_BW: Feature = x86!("avx512bw", None, LEAF_7_EBX, 30, ZMM);
pub const AVX512_VL: Feature = x86!("avx512vl", None, LEAF_7_EBX, 31, ZMM);
pub const AVX512_VNNI: Feature = x86!("avx512vnni", None, LEAF_7_ECX, 11, ZMM);
pub const AVX512_BF16: Feature = x86!("avx512bf16", None, LEAF_7_1_EAX, 5, ZMM);

pub const LSE: Feature = arm!(
    "lse",
    Some("has_lse"),
    ArmProbe { auxv_key: AT_HWCAP, auxv_bit: 8, sysctl: "hw.optional.arm.FEAT_LSE", id_register: Isar0, id_bit: 20 }
);
pub const DOTPROD: Feature = arm!(
    "dotprod",
    Some("has_dotprod"),
    ArmProbe {
        auxv_key: AT_HWCAP,
        auxv_bit: 20,
        sysctl: "hw.optional.arm.FEAT_DotProd",
        id_register: Isar0,
        id_bit: 44
    }
);
pub const FP16: Feature = arm!(
    "fp16",
    None,
    ArmProbe { auxv_key: AT_HWCAP, auxv_bit: 10, sysctl: "hw.optional.arm.FEAT_FP16", id_register: Pfr0, id_bit: 20 }
);
pub const I8MM: Feature = arm!(
    "i8mm",
    None,
    ArmProbe { auxv_key: AT_HWCAP2, auxv_bit: 13, sysctl: "hw.optional.arm.FEAT_I8MM", id_register: Isar1, id_bit: 52 }
);
pub const BF16: Feature = arm!(
    "bf16",
    None,
    ArmProbe { auxv_key: AT_HWCAP2, auxv_bit: 14, sysctl: "hw.optional.arm.FEAT_BF16", id_register: Isar1, id_bit: 44 }
);

/// WebAssembly's shared memory, and the instructions that threads need on it.
pub const ATOMICS: Feature =
    Feature { name: "atomics", cranelift_flag: None, probe: Probe::Engine, is_on_host: || false };
