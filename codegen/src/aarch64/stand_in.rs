//! Instructions that Cranelift cannot select.
//!
//! Cranelift compiles a *stand-in* that uses its registers in the same way, and that is found again by its source
//! location. In the finished code, the wanted opcode is patched in and takes over the stand-in's registers. A stand-in
//! that Cranelift has compiled to anything else is an error.

use super::words;
use crate::Result;
use cranelift_codegen::{
    CompiledCode, Context,
    ir::{Function, Inst, InstBuilder, SourceLoc, Value, types},
};
use cranelift_frontend::FunctionBuilder;
use rustc_hash::FxHashSet;

#[derive(Clone, Copy, PartialEq)]
enum StandIn {
    /// `bsl`, of three vectors of one type. The result overwrites the first.
    Accumulating,
    /// `urhadd`, of two vectors of bytes.
    Binary,
    /// `cnt`, of a vector of bytes.
    Unary,
    /// `fmov`, from an `f32` to a vector.
    FromSingle,
    /// `fmov`, from an `f64` to a vector.
    FromDouble,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    stand_in: StandIn,
    /// With 0 for every register.
    opcode: u32,
    /// For listings, with `D`, `N` and `M` for the registers' numbers, and `L` for that of a lane.
    text: &'static str,
}

const fn instruction(stand_in: StandIn, opcode: u32, text: &'static str) -> Instruction {
    Instruction { stand_in, opcode, text }
}

/// One that adds a product to its first operand.
pub const fn product(opcode: u32, text: &'static str) -> Instruction {
    instruction(StandIn::Accumulating, opcode, text)
}

/// Cranelift would first move what these widen, to make a vector of it.
pub const SXTL_I8: Instruction = instruction(StandIn::FromSingle, 0x0f08_a400, "sxtl vD.8h, vN.8b");
pub const UXTL_U8: Instruction = instruction(StandIn::FromSingle, 0x2f08_a400, "uxtl vD.8h, vN.8b");
pub const SXTL_I16: Instruction = instruction(StandIn::FromDouble, 0x0f10_a400, "sxtl vD.4s, vN.4h");
pub const UXTL_U16: Instruction = instruction(StandIn::FromDouble, 0x2f10_a400, "uxtl vD.4s, vN.4h");

pub const BFCVTN: Instruction = instruction(StandIn::Unary, 0x0ea1_6800, "bfcvtn vD.4h, vN.4s");

pub const FMUL_F16: Instruction = instruction(StandIn::Binary, 0x6e40_1c00, "fmul vD.8h, vN.8h, vM.8h");
pub const FADDP_F16: Instruction = instruction(StandIn::Binary, 0x6e40_1400, "faddp vD.8h, vN.8h, vM.8h");
pub const FCVTN: Instruction = instruction(StandIn::Unary, 0x0e21_6800, "fcvtn vD.4h, vN.4s");
/// For each half of a vector, and for a half that has been loaded alone.
pub const FCVTL: [Instruction; 2] = [
    instruction(StandIn::Unary, 0x0e21_7800, "fcvtl vD.4s, vN.4h"),
    instruction(StandIn::Unary, 0x4e21_7800, "fcvtl2 vD.4s, vN.8h"),
];
pub const FCVTL_LOADED: Instruction = Instruction { stand_in: StandIn::FromDouble, ..FCVTL[0] };

impl StandIn {
    const ALL: [Self; 5] = [Self::Accumulating, Self::Binary, Self::Unary, Self::FromSingle, Self::FromDouble];

    /// The bits that name its registers.
    fn registers(self) -> u32 {
        if matches!(self, Self::Accumulating | Self::Binary) { 0x001f_03ff } else { 0x0000_03ff }
    }

    fn is_word(self, word: u32) -> bool {
        let opcode = match self {
            Self::Accumulating => 0x6e60_1c00,
            Self::Binary => 0x6e20_1400,
            Self::Unary => 0x4e20_5800,
            Self::FromSingle => 0x1e20_4000,
            Self::FromDouble => 0x1e60_4000,
        };
        word & !self.registers() == opcode
    }

    /// Whether a line of Cranelift's listing is this instruction.
    fn is_line(self, line: &str) -> bool {
        match self {
            Self::Accumulating => line.starts_with("bsl "),
            Self::Binary => line.starts_with("urhadd "),
            Self::Unary => line.starts_with("cnt "),
            Self::FromSingle => line.starts_with("fmov s") && line.contains(", s"),
            Self::FromDouble => line.starts_with("fmov d") && line.contains(", d"),
        }
    }
}

impl Instruction {
    /// Of one that takes a lane of 32 bits from its last operand. The lane's bits are those that Arm calls H and L.
    pub fn for_lane(self, lane: u8) -> Self {
        Self { opcode: self.opcode | u32::from(lane >> 1) << 11 | u32::from(lane & 1) << 21, ..self }
    }

    /// As a listing shows it, with the registers that `word` names.
    fn line(self, word: u32) -> String {
        let lane = (self.opcode >> 11 & 1) << 1 | self.opcode >> 21 & 1;
        let fields = [('D', word & 31), ('N', word >> 5 & 31), ('M', word >> 16 & 31), ('L', lane)];
        let fill = |text: String, (letter, number): (char, u32)| text.replace(letter, &number.to_string());
        fields.into_iter().fold(format!("  {}", self.text), fill)
    }
}

/// The stand-ins of one function, each with the instruction that it stands in for. Its position here is its location.
#[derive(Default)]
pub struct Patches(Vec<(Inst, Instruction)>);

impl Patches {
    /// The result has the type of the stand-in's, whatever its lanes really are.
    pub fn emit(&mut self, code: &mut FunctionBuilder, meant: Instruction, operands: &[Value]) -> Value {
        // Locations are stored as distances from this one, and a distance of -1 would mean none.
        code.func.params.ensure_base_srcloc(SourceLoc::new(0));
        code.set_srcloc(SourceLoc::new(self.0.len() as u32));
        let result = match meant.stand_in {
            StandIn::Accumulating => code.ins().bitselect(operands[0], operands[1], operands[2]),
            StandIn::Binary => code.ins().avg_round(operands[0], operands[1]),
            StandIn::Unary => code.ins().popcnt(operands[0]),
            StandIn::FromSingle => code.ins().scalar_to_vector(types::F32X4, operands[0]),
            StandIn::FromDouble => code.ins().scalar_to_vector(types::F64X2, operands[0]),
        };
        code.set_srcloc(SourceLoc::default());
        self.0.push((code.func.dfg.value_def(result).unwrap_inst(), meant));
        result
    }

    /// Each word of the compiled function, with the instruction that it stands in for, if any.
    fn meanings(&self, context: &Context) -> Result<Vec<(u32, Option<Instruction>)>> {
        let mut meanings = Vec::from_iter(words(compiled(context).code_buffer()).into_iter().map(|word| (word, None)));
        let mut counts = vec![0; self.0.len()];
        for range in compiled(context).buffer.get_srclocs_sorted() {
            let number = range.loc.bits() as usize;
            let Some(&(_, meant)) = self.0.get(number) else { continue };
            // The register allocator's moves and spills share the range.
            for (word, meaning) in &mut meanings[range.start as usize / 4..range.end as usize / 4] {
                if meant.stand_in.is_word(*word) {
                    *meaning = Some(meant);
                    counts[number] += 1;
                }
            }
        }
        // Only a stand-in whose result nothing needs may be missing.
        if counts.iter().any(|&count| count != 1) {
            let needed = needed(&context.func);
            for (&(inst, meant), count) in self.0.iter().zip(counts) {
                if count != 1 && needed.contains(&inst) {
                    return Err(format!("Cranelift left {count} places for one `{}`", meant.text).into());
                }
            }
        }
        Ok(meanings)
    }

    /// The code, with every stand-in replaced.
    pub fn replaced(&self, context: &Context) -> Result<Vec<u8>> {
        let replace = |(word, meant): (u32, Option<Instruction>)| {
            meant.map_or(word, |meant| meant.opcode | word & meant.stand_in.registers())
        };
        Ok(self.meanings(context)?.into_iter().map(replace).flat_map(u32::to_le_bytes).collect())
    }

    /// Likewise Cranelift's listing of it, which has the instructions in the same order.
    pub fn replaced_in_listing(&self, context: &Context) -> Result<String> {
        let listing = compiled(context).vcode.as_deref().unwrap_or_default();
        let mut lines: Vec<String> = listing.lines().map(String::from).collect();
        let code = self.meanings(context)?;
        for stand_in in StandIn::ALL {
            let found = code.iter().filter(|(word, _)| stand_in.is_word(*word));
            let own_lines = lines.iter_mut().filter(|line| stand_in.is_line(line.trim_start()));
            for (line, &(word, meant)) in own_lines.zip(found) {
                if let Some(meant) = meant {
                    *line = meant.line(word);
                }
            }
        }
        Ok(lines.into_iter().map(|line| line + "\n").collect())
    }
}

fn compiled(context: &Context) -> &CompiledCode {
    context.compiled_code().expect("the function has been compiled")
}

/// The statements that a store, a call or a jump depends on.
fn needed(function: &Function) -> FxHashSet<Inst> {
    let graph = &function.dfg;
    let has_effect = |&inst: &Inst| {
        let opcode = graph.insts[inst].opcode();
        opcode.can_store() || opcode.is_call() || opcode.is_terminator()
    };
    let statements = function.layout.blocks().flat_map(|block| function.layout.block_insts(block));
    let mut waiting = Vec::from_iter(statements.filter(has_effect));
    let mut needed = FxHashSet::default();
    while let Some(inst) = waiting.pop() {
        if needed.insert(inst) {
            waiting.extend(graph.inst_values(inst).filter_map(|value| graph.value_def(value).inst()));
        }
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cranelift::Cranelift;
    use aotc_targets::Cpu;
    use cranelift_codegen::ir::{AbiParam, Signature};
    use cranelift_frontend::FunctionBuilderContext;

    /// Compiles a function from one vector of this type to another, and counts the words that are `instruction`.
    fn count(
        instruction: Instruction,
        kind: cranelift_codegen::ir::Type,
        body: impl FnOnce(&mut Patches, &mut FunctionBuilder, Value) -> Value,
    ) -> Result<usize> {
        let cranelift = Cranelift::for_level(Cpu::named("armv8.2-a+bf16").into());
        let vector = vec![AbiParam::new(kind)];
        let signature =
            Signature { params: vector.clone(), returns: vector, call_conv: cranelift.isa.default_call_conv() };
        let mut function = Function::with_name_signature(Default::default(), signature);
        let mut context = FunctionBuilderContext::new();
        let mut code = FunctionBuilder::new(&mut function, &mut context);
        let entry = code.create_block();
        code.append_block_params_for_function_params(entry);
        code.switch_to_block(entry);
        let parameter = code.block_params(entry)[0];
        let mut patches = Patches::default();
        let result = body(&mut patches, &mut code, parameter);
        code.ins().return_(&[result]);
        code.seal_all_blocks();
        code.finalize(cranelift.isa.frontend_config());
        let words = words(&cranelift.compile((function, patches))?.bytes);
        Ok(words.iter().filter(|&word| word & !instruction.stand_in.registers() == instruction.opcode).count())
    }

    #[test]
    fn each_that_is_needed_is_replaced() {
        let twice_and_once_in_vain = |patches: &mut Patches, code: &mut FunctionBuilder, bytes| {
            let narrow = patches.emit(code, FCVTN, &[bytes]);
            patches.emit(code, FCVTN, &[narrow]);
            patches.emit(code, FCVTN, &[narrow])
        };
        assert_eq!(count(FCVTN, types::I8X16, twice_and_once_in_vain).unwrap(), 2);
    }

    #[test]
    fn one_that_is_compiled_to_something_else_is_an_error() {
        // On lanes of 16 bits, `avg_round` is no `urhadd` of bytes.
        let error = count(FMUL_F16, types::I16X8, |patches, code, x| patches.emit(code, FMUL_F16, &[x, x]));
        assert!(error.unwrap_err().to_string().contains("0 places for one `fmul"));
    }
}
