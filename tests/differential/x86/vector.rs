//! AVX2 and AVX-512 instructions, on lanes of 32 bits. Both encodings share each definition, so
//! running the AVX2 forms natively also tests most of what the AVX-512 forms mean here.

use super::{Cpu, Flags, fault};
use aotc_interpreter::Result;
use iced_x86::{Instruction, Mnemonic::*, OpKind, Register, RoundingControl};
use std::array::from_fn;

type Vector = [u32; 16];

fn float(bits: u32) -> f32 {
    f32::from_bits(bits)
}

fn double(vector: &Vector, position: usize) -> f64 {
    f64::from_bits(u64::from(vector[2 * position + 1]) << 32 | u64::from(vector[2 * position]))
}

fn from_doubles(double: impl Fn(usize) -> f64) -> Vector {
    from_fn(|lane| (double(lane / 2).to_bits() >> (lane % 2 * 32)) as u32)
}

fn byte(vector: &Vector, position: usize) -> u8 {
    vector[position / 4].to_le_bytes()[position % 4]
}

fn word(vector: &Vector, position: usize) -> u16 {
    (vector[position / 2] >> (position % 2 * 16)) as u16
}

fn from_bytes(byte: impl Fn(usize) -> u8) -> Vector {
    from_fn(|lane| u32::from_le_bytes(from_fn(|at| byte(4 * lane + at))))
}

fn all_ones_if(holds: bool) -> u32 {
    u32::from(holds).wrapping_neg()
}

/// The low four bits of a predicate of `vcmpps`. The fifth only decides whether a quiet NaN signals.
fn float_predicate(predicate: usize, a: f64, b: f64) -> bool {
    let is_unordered = a.is_nan() || b.is_nan();
    let holds = [a == b, a < b, a <= b, is_unordered][predicate & 3] != (predicate & 4 != 0);
    holds != (predicate & 8 != 0 && is_unordered)
}

impl Cpu<'_> {
    /// One bit for each lane that the instruction acts on.
    fn active(&self, instruction: &Instruction) -> u16 {
        if instruction.op_mask() == Register::None { u16::MAX } else { self.masks[instruction.op_mask().number()] }
    }

    /// Memory is touched only in the `active` lanes. The others read as 0.
    fn operand(&self, instruction: &Instruction, operand: u32, active: u16) -> Result<Vector> {
        let register = instruction.op_register(operand);
        let mut lanes = [0; 16];
        match instruction.op_kind(operand) {
            OpKind::Register if register.is_k() => lanes[0] = self.masks[register.number()].into(),
            OpKind::Register if register.is_gpr() => lanes[0] = self.integer(instruction, operand)? as u32,
            OpKind::Register => lanes = self.vectors[register.number()],
            OpKind::Memory if instruction.is_broadcast() => lanes = [self.integer(instruction, operand)? as u32; 16],
            OpKind::Memory => {
                let address = self.address(instruction);
                let count = instruction.memory_size().size() / 4;
                for lane in (0..count).filter(|lane| active >> lane & 1 == 1) {
                    lanes[lane] = u32::from_le_bytes(self.read(address + 4 * lane as u64, 4)?.try_into().unwrap());
                }
            }
            _ => {}
        }
        Ok(lanes)
    }

    /// Writes the first operand. A register loses the lanes beyond the instruction's width.
    fn set_vector(&mut self, instruction: &Instruction, lanes: Vector, active: u16) -> Result<()> {
        let register = instruction.op0_register();
        let is_active = |lane: &usize| active >> lane & 1 == 1;
        if instruction.op0_kind() == OpKind::Memory {
            let address = self.address(instruction);
            let mut written = (0..instruction.memory_size().size() / 4).filter(is_active);
            return written
                .try_for_each(|lane| self.memory.write(address + 4 * lane as u64, &lanes[lane].to_le_bytes()));
        }
        if register.is_gpr() {
            return self.set_integer(instruction, lanes[0].into());
        }
        if register.is_k() {
            self.masks[register.number()] =
                (0..16).map(|lane| u16::from(lanes[lane] != 0) << lane).sum::<u16>() & active;
            return Ok(());
        }
        let old = if instruction.zeroing_masking() { [0; 16] } else { self.vectors[register.number()] };
        self.vectors[register.number()] = from_fn(|lane| if is_active(&lane) { lanes[lane] } else { old[lane] });
        self.vectors[register.number()][register.size() / 4..].fill(0);
        Ok(())
    }

    pub fn vector(&mut self, instruction: &Instruction) -> Result<()> {
        if instruction.rounding_control() != RoundingControl::None {
            return fault("embedded rounding is not emulated");
        }
        let mnemonic = instruction.mnemonic();
        let mut active = self.active(instruction);
        if mnemonic == Vmaskmovps {
            let mask = self.operand(instruction, 1, active)?;
            active = (0..8).map(|lane| ((mask[lane] >> 31) as u16) << lane).sum();
        }
        let source = |operand: u32| {
            if operand < instruction.op_count() { self.operand(instruction, operand, active) } else { Ok([0; 16]) }
        };
        let a = source(1)?;
        let b = source(2)?;
        let immediate = usize::from(instruction.immediate8());
        let amount = if instruction.op2_kind() == OpKind::Immediate8 {
            immediate as u32
        } else if b[1] == 0 {
            b[0]
        } else {
            32
        };
        let integers = |op: fn(i32, i32) -> i32| from_fn(|at| op(a[at] as i32, b[at] as i32) as u32);
        let floats = |op: fn(f32, f32) -> f32| from_fn(|at| op(float(a[at]), float(b[at])).to_bits());
        let doubles = |op: fn(f64, f64) -> f64| from_doubles(|at| op(double(&a, at), double(&b, at)));
        let fused_doubles =
            |x: Vector, y: Vector, z: Vector| from_doubles(|at| double(&x, at).mul_add(double(&y, at), double(&z, at)));
        let fused =
            |x: Vector, y: Vector, z: Vector| from_fn(|at| float(x[at]).mul_add(float(y[at]), float(z[at])).to_bits());
        let result: Vector = match mnemonic {
            Vmovups => a,
            Vmaskmovps if instruction.op0_kind() == OpKind::Memory => b,
            Vmaskmovps => return self.set_vector(instruction, b, u16::MAX),
            Vmovd => from_fn(|at| if at < 1 { a[at] } else { 0 }),
            Vmovq if instruction.op0_kind() == OpKind::Memory => a,
            Vbroadcastss | Vpbroadcastd => [a[0]; 16],
            Kmovw => from_fn(|at| a[0] >> at & 1),
            Vpmovm2d => from_fn(|at| all_ones_if(a[0] >> at & 1 == 1)),

            Vaddps => floats(|a, b| a + b),
            Vsubps => floats(|a, b| a - b),
            Vmulps => floats(|a, b| a * b),
            Vdivps => floats(|a, b| a / b),
            Vminps => floats(|a, b| if a < b { a } else { b }),
            Vmaxps => floats(|a, b| if a > b { a } else { b }),
            Vsqrtps => floats(|a, _| a.sqrt()),
            // The upper four bits are a scale, and bit 2 would take the mode from MXCSR.
            Vroundps | Vrndscaleps if immediate & !8 < 4 => {
                let round = [f32::round_ties_even, f32::floor, f32::ceil, f32::trunc][immediate & 3];
                a.map(|bits| round(float(bits)).to_bits())
            }
            Vfmadd132ps => fused(source(0)?, b, a),
            Vfmadd213ps => fused(a, source(0)?, b),
            Vfmadd231ps => fused(a, b, source(0)?),

            Vpaddd => integers(i32::wrapping_add),
            Vpsubd => integers(i32::wrapping_sub),
            Vpmulld => integers(i32::wrapping_mul),
            Vpminsd => integers(i32::min),
            Vpmaxsd => integers(i32::max),
            Vpand | Vpandd => integers(|a, b| a & b),
            Vpor | Vpord => integers(|a, b| a | b),
            Vpxor | Vpxord => integers(|a, b| a ^ b),
            Vpmaddwd | Vpdpwssd => {
                let sums = if mnemonic == Vpdpwssd { source(0)? } else { Vector::default() };
                let products =
                    integers(|a, b| (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16)));
                from_fn(|lane| sums[lane].wrapping_add(products[lane]))
            }
            Vpmaddubsw => from_bytes(|at| {
                let product = |at: usize| i16::from(byte(&a, at)) * i16::from(byte(&b, at) as i8);
                product(at & !1).saturating_add(product(at | 1)).to_le_bytes()[at % 2]
            }),
            Vpdpbusd => {
                let sums = source(0)?;
                let product = |at: usize| i32::from(byte(&a, at)) * i32::from(byte(&b, at) as i8);
                from_fn(|lane| sums[lane].wrapping_add_signed((4 * lane..4 * lane + 4).map(product).sum()))
            }
            // The upper product is added first.
            Vdpbf16ps => {
                let upper = |vector: Vector| vector.map(|bits| bits & 0xffff_0000);
                let lower = |vector: Vector| vector.map(|bits| bits << 16);
                fused(lower(a), lower(b), fused(upper(a), upper(b), source(0)?))
            }
            Vpslld => a.map(|bits| bits.unbounded_shl(amount)),
            Vpsrld => a.map(|bits| bits.unbounded_shr(amount)),
            Vpsrad => a.map(|bits| (bits as i32 >> amount.min(31)) as u32),
            Vpternlogd => {
                let first = source(0)?;
                let row =
                    |at: usize, bit: u32| (first[at] >> bit & 1) << 2 | (a[at] >> bit & 1) << 1 | b[at] >> bit & 1;
                from_fn(|at| (0..32).map(|bit| (immediate as u32 >> row(at, bit) & 1) << bit).sum())
            }

            Vcmpps => from_fn(|at| all_ones_if(float_predicate(immediate, float(a[at]).into(), float(b[at]).into()))),
            Vpcmpeqd => integers(|a, b| -i32::from(a == b)),
            Vpcmpgtd => integers(|a, b| -i32::from(a > b)),
            Vpcmpd => from_fn(|at| {
                let a = a[at] as i32;
                let b = b[at] as i32;
                all_ones_if([a == b, a < b, a <= b, false][immediate & 3] != (immediate & 4 != 0))
            }),
            Vucomiss => {
                let b = float(a[0]);
                let a = float(source(0)?[0]);
                let unordered = a.is_nan() || b.is_nan();
                let zero = unordered || a == b;
                let carry = unordered || a < b;
                self.flags = Some(Flags { zero, carry, less: false, parity: Some(unordered) });
                return Ok(());
            }

            Vblendps => from_fn(|at| if immediate >> at & 1 == 1 { b[at] } else { a[at] }),
            Vblendvps => {
                let mask = source(3)?;
                from_fn(|at| if mask[at] >> 31 == 1 { b[at] } else { a[at] })
            }
            Vblendmps if !instruction.zeroing_masking() => {
                let blended = from_fn(|at| if active >> at & 1 == 1 { b[at] } else { a[at] });
                return self.set_vector(instruction, blended, u16::MAX);
            }
            Vpermq => from_fn(|at| a[(immediate >> (at % 8 / 2 * 2) & 3) * 2 + at % 2]),
            Vbroadcastsd => from_fn(|at| a[at % 2]),
            Vpmovm2q => from_fn(|at| all_ones_if(a[0] >> (at / 2) & 1 == 1)),
            Vaddpd => doubles(|a, b| a + b),
            Vsubpd => doubles(|a, b| a - b),
            Vmulpd => doubles(|a, b| a * b),
            Vdivpd => doubles(|a, b| a / b),
            Vminpd => doubles(|a, b| if a < b { a } else { b }),
            Vmaxpd => doubles(|a, b| if a > b { a } else { b }),
            Vsqrtpd => doubles(|a, _| a.sqrt()),
            Vroundpd | Vrndscalepd if immediate & !8 < 4 => {
                let round = [f64::round_ties_even, f64::floor, f64::ceil, f64::trunc][immediate & 3];
                from_doubles(|at| round(double(&a, at)))
            }
            Vfmadd132pd => fused_doubles(source(0)?, b, a),
            Vfmadd213pd => fused_doubles(a, source(0)?, b),
            Vfmadd231pd => fused_doubles(a, b, source(0)?),
            Vcmppd => {
                let holds =
                    |at: usize| all_ones_if(at < 8 && float_predicate(immediate, double(&a, at), double(&b, at)));
                from_fn(|at| holds(if instruction.op0_register().is_k() { at } else { at / 2 }))
            }
            Vcvtps2pd => from_doubles(|at| float(a[at]).into()),
            Vcvtdq2pd => from_doubles(|at| (a[at] as i32).into()),
            Vcvtpd2ps => from_fn(|at| (double(&a, at % 8) as f32).to_bits()),
            Vcvtsi2sd if instruction.op2_register().is_gpr64() => {
                let converted = self.integer(instruction, 2)? as i64 as f64;
                from_doubles(|at| if at == 0 { converted } else { double(&a, at) })
            }
            Vcvtph2ps => from_fn(|at| half::f16::from_bits(word(&a, at)).to_f32().to_bits()),
            Vcvtps2ph if immediate == 0 => {
                from_bytes(|at| half::f16::from_f32(float(a[at / 2 % 16])).to_le_bytes()[at % 2])
            }
            Vcvtneps2bf16 => from_bytes(|at| half::bf16::from_f32(float(a[at / 2 % 16])).to_le_bytes()[at % 2]),
            Vpermps => from_fn(|at| b[a[at] as usize % (instruction.op0_register().size() / 4)]),
            Vpermilps => from_fn(|at| a[at / 4 * 4 + (immediate >> (at % 4 * 2) & 3)]),
            Vperm2f128 if immediate & 0x88 == 0 => from_fn(|at| {
                let half = immediate >> (at / 4 * 4) & 3;
                [a, b][half / 2][half % 2 * 4 + at % 4]
            }),
            Vshuff32x4 => from_fn(|at| [a, b][at / 8][(immediate >> (at / 4 * 2) & 3) * 4 + at % 4]),
            Vextracti128 => from_fn(|at| a[(immediate & 1) * 4 + at % 4]),
            Vpshufb => from_bytes(|at| match usize::from(byte(&b, at)) {
                0x80.. => 0,
                index => byte(&a, at / 16 * 16 + index % 16),
            }),

            Vpmovsxbw => from_bytes(|at| i16::from(byte(&a, at / 2) as i8).to_le_bytes()[at % 2]),
            Vpmovsxbd => from_fn(|at| byte(&a, at) as i8 as u32),
            Vpmovzxbd => from_fn(|at| byte(&a, at).into()),
            Vpmovsxwd => from_fn(|at| word(&a, at) as i16 as u32),
            Vpmovzxwd => from_fn(|at| word(&a, at).into()),
            Vpmovdb if active == u16::MAX => from_bytes(|at| a[at % 16] as u8),
            Vpmovdw if active == u16::MAX => from_bytes(|at| a[at / 2 % 16].to_le_bytes()[at % 2]),
            Vcvtdq2ps => a.map(|bits| (bits as i32 as f32).to_bits()),
            // Whatever does not fit becomes the least integer.
            Vcvttps2dq => a.map(|bits| if float(bits) < 2f32.powi(31) { float(bits) as i32 as u32 } else { 1 << 31 }),
            Vcvttss2si if instruction.op0_register().is_gpr64() => {
                let whole = if float(a[0]) < 2f32.powi(63) { float(a[0]) as i64 } else { i64::MIN };
                return self.set_integer(instruction, whole as u64);
            }
            Vcvtsi2ss if instruction.op2_register().is_gpr64() => {
                let converted = (self.integer(instruction, 2)? as i64 as f32).to_bits();
                from_fn(|at| if at == 0 { converted } else { a[at] })
            }
            _ => return fault("this instruction is not emulated"),
        };
        self.set_vector(instruction, result, active)
    }
}
