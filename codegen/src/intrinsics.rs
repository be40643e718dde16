//! The few functions that Cranelift has no instructions for. They use only baseline ones.

use crate::{Architecture, Cpu, wide::Assembler};
use aotc_ir::loops::Intrinsic;
use iced_x86::{Code::*, Instruction, MemoryOperand, Register::*};

/// MXCSR: all traps masked, round to nearest, flush to zero, subnormal inputs are zero.
const KERNEL_MXCSR: u32 = 0x9fc0;

pub fn code(intrinsic: Intrinsic, cpu: Cpu) -> Vec<u8> {
    match cpu.architecture() {
        Architecture::X86_64 => x86(intrinsic, cpu),
        Architecture::Aarch64 => aarch64(intrinsic, cpu).into_iter().flat_map(u32::to_le_bytes).collect(),
        Architecture::Wasm32 => unreachable!("WebAssembly has no machine code"),
    }
}

fn aarch64(intrinsic: Intrinsic, cpu: Cpu) -> Vec<u32> {
    const RET: u32 = 0xd65f_03c0;
    match intrinsic {
        // Linux emulates this register for user code since 4.11.
        Intrinsic::CpuIsSupported if cpu == Cpu::Armv82Dot => vec![
            0xd538_0600, // mrs x0, id_aa64isar0_el1
            0xd36c_bc00, // ubfx x0, x0, #44, #4: the dot product field
            RET,
        ],
        Intrinsic::CpuIsSupported => vec![0xd280_0020 /* mov x0, #1 */, RET],
        Intrinsic::EnterFloatMode => vec![
            0xd53b_4400, // mrs x0, fpcr
            0xd2a0_2001, // mov x1, #1 << 24: flush to zero
            0xd51b_4401, // msr fpcr, x1
            RET,
        ],
        Intrinsic::RestoreFloatMode => vec![0xd51b_4400 /* msr fpcr, x0 */, RET],
        Intrinsic::Pause => vec![0xd503_203f /* yield */, RET],
    }
}

fn x86(intrinsic: Intrinsic, cpu: Cpu) -> Vec<u8> {
    let mut code = Assembler::default();
    let red_zone = MemoryOperand::with_base_displ(RSP, -8);
    match intrinsic {
        Intrinsic::CpuIsSupported => x86_check(&mut code, cpu),
        Intrinsic::EnterFloatMode => {
            code.add(Instruction::with1(Stmxcsr_m32, red_zone));
            code.add(Instruction::with2(Mov_r32_rm32, EAX, red_zone));
            code.add(Instruction::with2(Mov_rm32_imm32, red_zone, KERNEL_MXCSR));
            code.add(Instruction::with1(Ldmxcsr_m32, red_zone));
        }
        Intrinsic::RestoreFloatMode => {
            code.add(Instruction::with2(Mov_rm32_r32, red_zone, EDI));
            code.add(Instruction::with1(Ldmxcsr_m32, red_zone));
        }
        Intrinsic::Pause => code.plain(Pause),
    }
    code.plain(Retnq);
    code.finish().0
}

fn x86_check(code: &mut Assembler, cpu: Cpu) {
    let bits = |bits: &[u32]| bits.iter().fold(0u32, |mask, bit| mask | 1 << bit);
    // (instruction, its arguments, the register with the answer, the bits that must be set)
    let mut tests = vec![(Cpuid, [1u32, 0], ECX, bits(&[0, 9, 19, 20, 23]))]; // SSE3, SSSE3, SSE4.1, SSE4.2, POPCNT
    if cpu >= Cpu::X86V3 {
        tests.push((Cpuid, [1, 0], ECX, bits(&[12, 27, 28]))); // FMA, OSXSAVE, AVX
        tests.push((Xgetbv, [0, 0], EAX, bits(&[1, 2]))); // the system saves YMM state
        tests.push((Cpuid, [7, 0], EBX, bits(&[3, 5, 8]))); // BMI1, AVX2, BMI2
        tests.push((Cpuid, [0x8000_0001, 0], ECX, bits(&[5]))); // LZCNT
    }
    if cpu >= Cpu::X86V4 {
        tests.push((Xgetbv, [0, 0], EAX, bits(&[5, 6, 7]))); // and ZMM state
        tests.push((Cpuid, [7, 0], EBX, bits(&[16, 17, 30, 31]))); // AVX-512 F, DQ, BW, VL
    }
    match cpu {
        Cpu::X86V3Vnni => tests.push((Cpuid, [7, 1], EAX, bits(&[4]))),
        Cpu::X86V4Vnni => tests.push((Cpuid, [7, 0], ECX, bits(&[11]))),
        _ => {}
    }
    code.add(Instruction::with1(Push_r64, RBX));
    let mut failures = Vec::new();
    for (instruction, [leaf, subleaf], answer, needed) in tests {
        code.add(Instruction::with2(Mov_r32_imm32, EAX, leaf));
        code.add(Instruction::with2(Mov_r32_imm32, ECX, subleaf));
        code.plain(instruction);
        code.add(Instruction::with1(Not_rm32, answer));
        code.add(Instruction::with2(Test_rm32_imm32, answer, needed));
        failures.push(code.jump(Some(crate::wide::Condition::NotEqual)));
    }
    failures.into_iter().for_each(|jump| code.land(jump));
    code.add(Instruction::with1(Sete_rm8, AL));
    code.add(Instruction::with2(Movzx_r32_rm8, EAX, AL));
    code.add(Instruction::with1(Pop_r64, RBX));
}
