//! How a function of aotc's own x86 code starts and ends, under either calling convention.
//!
//! `rbp` is the frame pointer, as in Cranelift's code, and `rsp` is aligned to a cache line below the saved registers.

use super::assembler::Assembler;
use crate::frame::{Frame, Save};
use aotc_targets::CallingConvention;
use iced_x86::{Code::*, Instruction, MemoryOperand, Register, Register::*};

/// The stack is touched at least this often. With what aligning skips, that is still less than a guard page.
const PROBE_BYTES: u32 = 4096 - 128;

/// The registers of the first three arguments.
pub fn arguments(convention: CallingConvention) -> [Register; 3] {
    if convention == CallingConvention::WindowsX64 { [RCX, RDX, R8] } else { [RDI, RSI, RDX] }
}

/// What a function must give back as it found it, besides `rbp`. The widest come first, which keeps them aligned.
pub fn callee_saved(convention: CallingConvention) -> &'static [Register] {
    if convention == CallingConvention::WindowsX64 {
        &[XMM6, XMM7, XMM8, XMM9, XMM10, XMM11, XMM12, XMM13, XMM14, XMM15, RBX, RSI, RDI, R12, R13, R14, R15]
    } else {
        &[RBX, R12, R13, R14, R15]
    }
}

/// Each register, and how far below the frame pointer it is kept.
fn depths(saved: &[Register]) -> impl Iterator<Item = (Register, u32)> {
    saved.iter().scan(0, |depth, &register| {
        *depth += register.size() as u32;
        Some((register, *depth))
    })
}

fn below_frame_pointer(depth: u32) -> MemoryOperand {
    MemoryOperand::with_base_displ(RBP, -i64::from(depth))
}

fn dwarf_number(register: Register) -> u16 {
    match register {
        RSI => 4,
        RDI => 5,
        _ if register.is_xmm() => 17 + register.number() as u16,
        _ => register.number() as u16,
    }
}

impl Assembler {
    /// Saves registers, and leaves `bytes` of room at `rsp`. Arguments stay where they are.
    pub fn enter(&mut self, saved: &[Register], bytes: u32) -> Frame {
        let mut frame = Frame::default();
        self.add(Instruction::with1(Push_r64, RBP));
        frame.pushed_at = self.position() as u32;
        self.add(Instruction::with2(Mov_r64_rm64, RBP, RSP));
        frame.anchored_at = self.position() as u32;
        if let Some((_, deepest)) = depths(saved).last() {
            self.add(Instruction::with2(Sub_rm64_imm32, RSP, deepest as i32));
        }
        for (register, depth) in depths(saved) {
            let store = if register.is_xmm() { VEX_Vmovups_xmmm128_xmm } else { Mov_rm64_r64 };
            self.add(Instruction::with2(store, below_frame_pointer(depth), register));
            frame.saves.push(Save { at: self.position() as u32, register: dwarf_number(register), depth });
        }
        self.add(Instruction::with2(And_rm64_imm8, RSP, -64));
        let mut left = bytes.next_multiple_of(64);
        while left > PROBE_BYTES {
            self.add(Instruction::with2(Sub_rm64_imm32, RSP, PROBE_BYTES as i32));
            self.add(Instruction::with2(Mov_rm64_r64, MemoryOperand::with_base(RSP), RAX));
            left -= PROBE_BYTES;
        }
        self.add(Instruction::with2(Sub_rm64_imm32, RSP, left as i32));
        frame
    }

    /// Undoes [`Self::enter`], and returns.
    pub fn leave(&mut self, saved: &[Register]) {
        for (register, depth) in depths(saved) {
            let load = if register.is_xmm() { VEX_Vmovups_xmm_xmmm128 } else { Mov_r64_rm64 };
            self.add(Instruction::with2(load, register, below_frame_pointer(depth)));
        }
        self.add(Instruction::with2(Mov_r64_rm64, RSP, RBP));
        self.add(Instruction::with1(Pop_r64, RBP));
        self.plain(Retnq);
    }
}
