//! The few functions that Cranelift has no instructions for. They use only baseline ones.

use crate::{
    unit::MachineCode,
    wide::{Assembler, prologue},
};
use aotc_ir::loops::Intrinsic;
use aotc_targets::{
    Architecture, Cpu, ObjectFormat, Target,
    feature::{AVX512_STATE, CpuidRegister, CpuidWord, Probe},
};
use iced_x86::{Code::*, Instruction, MemoryOperand, Register::*};
use itertools::Itertools;

/// MXCSR: all traps masked, round to nearest.
const KERNEL_MXCSR: u32 = 0x1f80;
/// The word and the bit that say that `xgetbv` may be used.
const OSXSAVE: (CpuidWord, u32) = (CpuidWord { leaf: 1, subleaf: 0, register: CpuidRegister::Ecx }, 27);
/// A linker may reach a far function by an indirect jump, which must land on this.
const BTI_C: u32 = 0xd503_245f;
const RET: u32 = 0xd65f_03c0;

pub fn code(intrinsic: Intrinsic, target: Target) -> MachineCode {
    match target.architecture() {
        Architecture::X86_64 => x86(intrinsic, target),
        Architecture::Aarch64 => {
            let words = [BTI_C].into_iter().chain(aarch64(intrinsic, target.cpu));
            MachineCode::plain(words.flat_map(u32::to_le_bytes).collect(), Option::None)
        }
        Architecture::Wasm32 => unreachable!("WebAssembly has no machine code"),
    }
}

fn aarch64(intrinsic: Intrinsic, cpu: Cpu) -> Vec<u32> {
    match intrinsic {
        Intrinsic::CpuIsSupported => aarch64_check(cpu),
        Intrinsic::EnterFloatMode => vec![
            0xd53b_4400, // mrs x0, fpcr
            0xd51b_441f, // msr fpcr, xzr
            RET,
        ],
        Intrinsic::RestoreFloatMode => vec![0xd51b_4400 /* msr fpcr, x0 */, RET],
        // `yield` takes no time on most cores.
        Intrinsic::Pause => vec![0xd503_3fdf /* isb */, RET],
    }
}

/// Reads the identification registers, which only privileged code is sure to be allowed.
fn aarch64_check(cpu: Cpu) -> Vec<u32> {
    let mut code = vec![0xd280_0020 /* mov x0, #1 */];
    for feature in cpu.features() {
        let Probe::Arm(probe) = feature.probe else { unreachable!("{} is not Arm's", feature.name) };
        code.extend([
            0xd538_0001 | (probe.id_register as u32) << 5, // mrs x1, register
            0xd340_0021 | probe.id_bit << 16 | (probe.id_bit + 3) << 10, // ubfx x1, x1, #bit, #4
            0xf100_003f,                                   // cmp x1, #0
            0x9a9f_1000,                                   // csel x0, x0, xzr, ne
        ]);
    }
    code.push(RET);
    code
}

fn x86(intrinsic: Intrinsic, target: Target) -> MachineCode {
    let mut code = Assembler::default();
    // `cpuid` writes `rbx`. MXCSR passes through a frame, since neither Windows nor bare metal has a red zone.
    let saved = [RBX];
    let frame = code.enter(&saved, 4);
    let word = MemoryOperand::with_base(RSP);
    match intrinsic {
        Intrinsic::CpuIsSupported => x86_check(&mut code, target),
        Intrinsic::EnterFloatMode => {
            code.add(Instruction::with1(Stmxcsr_m32, word));
            code.add(Instruction::with2(Mov_r32_rm32, EAX, word));
            code.add(Instruction::with2(Mov_rm32_imm32, word, KERNEL_MXCSR));
            code.add(Instruction::with1(Ldmxcsr_m32, word));
        }
        Intrinsic::RestoreFloatMode => {
            let [mode, ..] = prologue::arguments(target.calling_convention());
            code.add(Instruction::with2(Mov_rm32_r32, word, mode.full_register32()));
            code.add(Instruction::with1(Ldmxcsr_m32, word));
        }
        Intrinsic::Pause => code.plain(Pause),
    }
    code.leave(&saved);
    MachineCode::plain(code.finish().0, Some(frame))
}

/// Gives 1 if the CPU has the level's features. An old one fails before it is asked for a leaf that it lacks.
fn x86_check(code: &mut Assembler, target: Target) {
    let mut needs = Vec::new();
    let mut saved_state = 0;
    for feature in target.cpu.features() {
        let Probe::X86(probe) = feature.probe else { unreachable!("{} is not x86's", feature.name) };
        needs.push((probe.word, probe.bit));
        saved_state |= probe.saved_state;
    }
    // Apple's kernel sets these bits only once a thread uses AVX-512, so the runtime asks it instead.
    if target.object_format() == ObjectFormat::MachO {
        saved_state &= !AVX512_STATE;
    }
    needs.extend((saved_state != 0).then_some(OSXSAVE));
    // (instruction, its arguments, the register with the answer, the bits that must be set)
    let mut tests = Vec::new();
    for word in needs.iter().map(|&(word, _)| word).unique() {
        let bits = needs.iter().filter(|(own, _)| *own == word).fold(0, |bits, (_, bit)| bits | 1 << bit);
        let answer = match word.register {
            CpuidRegister::Eax => EAX,
            CpuidRegister::Ebx => EBX,
            CpuidRegister::Ecx => ECX,
            CpuidRegister::Edx => EDX,
        };
        tests.push((Cpuid, [word.leaf, word.subleaf], answer, bits));
    }
    tests.extend((saved_state != 0).then_some((Xgetbv, [0, 0], EAX, saved_state)));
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
}
