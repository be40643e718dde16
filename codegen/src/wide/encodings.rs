//! The instructions for each operation on vectors.

use aotc_ir::{Binary, DType, loops::Type};
use iced_x86::{Code, Code::*};

/// The AVX2 and the AVX-512 form of an instruction. `INVALID` stands for one that does not exist.
pub type Encoding = (Code, Code);

/// Predicates of `vcmpps`. `vpcmpd` shares the first three.
pub const EQUAL: u32 = 0;
pub const LESS: u32 = 1;
pub const LESS_OR_EQUAL: u32 = 2;
pub const UNORDERED: u32 = 3;
pub const ORDERED: u32 = 7;
pub const AT_LEAST: u32 = 13;

pub const MOVE: Encoding = (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512);
pub const STORE: Encoding = (VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm);
pub const AND: Encoding = (VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32);
pub const OR: Encoding = (VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32);
pub const XOR: Encoding = (VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32);
pub const BROADCAST: Encoding = (VEX_Vbroadcastss_ymm_xmm, EVEX_Vbroadcastss_zmm_k1z_xmmm32);
pub const BROADCAST_DOUBLE: Encoding = (VEX_Vbroadcastsd_ymm_xmm, EVEX_Vbroadcastsd_zmm_k1z_xmmm64);

/// By an immediate, and by the low lanes of a register.
pub const SHIFT_LEFT: [Encoding; 2] = [
    (VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
    (VEX_Vpslld_ymm_ymm_xmmm128, EVEX_Vpslld_zmm_k1z_zmm_xmmm128),
];
pub const SHIFT_SIGNED: [Encoding; 2] = [
    (VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8),
    (VEX_Vpsrad_ymm_ymm_xmmm128, EVEX_Vpsrad_zmm_k1z_zmm_xmmm128),
];
pub const SHIFT_UNSIGNED: [Encoding; 2] = [
    (VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8),
    (VEX_Vpsrld_ymm_ymm_xmmm128, EVEX_Vpsrld_zmm_k1z_zmm_xmmm128),
];

/// What `f32` and `f64` each have an instruction of their own for.
pub struct FloatEncodings {
    pub sqrt: Encoding,
    pub round: Encoding,
    pub compare: Encoding,
    pub load_splat: Encoding,
    /// Those that overwrite the addend, a factor that is multiplied by a register, and one that is multiplied by memory.
    pub mul_add: [Encoding; 3],
}

pub const SINGLES: FloatEncodings = FloatEncodings {
    sqrt: (VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er),
    round: (VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae),
    compare: (VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae),
    load_splat: (VEX_Vbroadcastss_ymm_m32, BROADCAST.1),
    mul_add: [
        (VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
        (VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
        (VEX_Vfmadd132ps_ymm_ymm_ymmm256, EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er),
    ],
};

pub const DOUBLES: FloatEncodings = FloatEncodings {
    sqrt: (VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er),
    round: (VEX_Vroundpd_ymm_ymmm256_imm8, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae),
    compare: (VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae),
    load_splat: (VEX_Vbroadcastsd_ymm_m64, BROADCAST_DOUBLE.1),
    mul_add: [
        (VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
        (VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
        (VEX_Vfmadd132pd_ymm_ymm_ymmm256, EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
    ],
};

pub fn arithmetic(op: Binary, kind: Type) -> Encoding {
    match (op, kind) {
        (Binary::Add, Type::FLOATS) => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Sub, Type::FLOATS) => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Mul, Type::FLOATS) => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Div, Type::FLOATS) => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Min, Type::FLOATS) => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
        (Binary::Max, Type::FLOATS) => (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
        (Binary::Add, Type::DOUBLES) => (VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
        (Binary::Sub, Type::DOUBLES) => (VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
        (Binary::Mul, Type::DOUBLES) => (VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
        (Binary::Div, Type::DOUBLES) => (VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
        (Binary::Min, Type::DOUBLES) => (VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
        (Binary::Max, Type::DOUBLES) => (VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
        (Binary::Add, _) => (VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Sub, _) => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Mul, _) => (VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
        (Binary::Min, _) => (VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Max, _) => (VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
        (Binary::And, _) => AND,
        (Binary::Or, _) => OR,
        (Binary::Xor, _) => XOR,
        _ => unreachable!("vectors have no {op:?}"),
    }
}

/// The narrower side may be in memory. An `i64` is a scalar, and becomes the first lane.
pub fn conversion(from: DType, to: DType) -> Encoding {
    use DType::*;
    match (from, to) {
        (I8, I16) => (VEX_Vpmovsxbw_ymm_xmmm128, EVEX_Vpmovsxbw_zmm_k1z_ymmm256),
        (I8, I32) => (VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
        (U8 | Bool, I32) => (VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
        (I16, I32) => (VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
        (U16, I32) => (VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
        (I32, I8 | U8 | Bool) => (INVALID, EVEX_Vpmovdb_xmmm128_k1z_zmm),
        (I32, I16 | U16) => (INVALID, EVEX_Vpmovdw_ymmm256_k1z_zmm),
        (I32, F32) => (VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er),
        (I32, F64) => (VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er),
        (I64, F32) => (VEX_Vcvtsi2ss_xmm_xmm_rm64, EVEX_Vcvtsi2ss_xmm_xmm_rm64_er),
        (I64, F64) => (VEX_Vcvtsi2sd_xmm_xmm_rm64, EVEX_Vcvtsi2sd_xmm_xmm_rm64_er),
        (F16, F32) => (VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae),
        (F32, I32) => (VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae),
        (F32, F16) => (VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae),
        (F32, Bf16) => (INVALID, EVEX_Vcvtneps2bf16_ymm_k1z_zmmm512b32),
        (F32, F64) => (VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae),
        (F64, F32) => (VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er),
        _ => unreachable!("no instruction turns {from} into {to}"),
    }
}
