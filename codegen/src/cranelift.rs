//! Cranelift, set up for a target, and its output in aotc's terms.

use crate::{
    Result,
    aarch64::{self, stand_in::Patches},
    frame::{Frame, Save},
    unit::{ALIGNMENT, MachineCode},
};
use aotc_targets::{Architecture, ObjectFormat, System, Target, feature::Feature};
use cranelift_codegen::{
    CompiledCode, Context,
    binemit::Reloc,
    control::ControlPlane,
    ir::{self, ExternalName, UserExternalName},
    isa::{self, OwnedTargetIsa, unwind::UnwindInst},
    settings::{self, Configurable},
};
use cranelift_module::{FuncId, ModuleReloc, ModuleRelocTarget};

const X86_CALL: u8 = 0xe8;

/// A function, and what must be changed in its machine code.
pub type Translated = (ir::Function, Patches);

pub struct Cranelift {
    pub target: Target,
    pub isa: OwnedTargetIsa,
}

/// How `function` refers to another, in the namespace that `cranelift-module` has for functions.
pub fn name(id: FuncId, function: &mut ir::Function) -> ExternalName {
    ExternalName::User(function.declare_imported_user_function(UserExternalName::new(0, id.as_u32())))
}

impl Cranelift {
    /// With all the instructions of the target's level.
    pub fn for_level(target: Target) -> Self {
        Self::new(target, &target.cpu.features())
    }

    /// For any CPU of the target's architecture.
    pub fn baseline(target: Target) -> Self {
        Self::new(target, &[])
    }

    fn new(target: Target, features: &[Feature]) -> Self {
        let mut flags = settings::builder();
        for (name, value) in [
            // The loop IR is already optimized, and Cranelift's own reordering makes register tiles spill.
            ("opt_level", "none"),
            // That would mean a GOT. Every symbol is near instead, and the linker adds a stub for each import.
            ("is_pic", "false"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("preserve_frame_pointers", "true"),
            ("unwind_info", "true"),
            // A frame larger than a page must not step over the stack's guard page.
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).expect("Cranelift has this setting");
        }
        let mut enabled: Vec<&str> = features.iter().filter_map(|feature| feature.cranelift_flag).collect();
        if target.architecture() == Architecture::Aarch64 && target.object_format() == ObjectFormat::Elf {
            // As `-mbranch-protection=standard`. Older CPUs skip these instructions.
            enabled.extend(["use_bti", "sign_return_address"]);
        }
        // A triple without a system implies no object format.
        let format = if target.system() == System::BareMetal { "-elf" } else { "" };
        let mut isa =
            isa::lookup_by_name(&[target.platform.triple, format].concat()).expect("both back ends are built in");
        for flag in enabled {
            isa.enable(flag).expect("Cranelift has this feature");
        }
        Self { target, isa: isa.finish(settings::Flags::new(flags)).expect("these settings agree") }
    }

    pub fn compile(&self, (function, patches): Translated) -> Result<MachineCode> {
        let context = self.run(Context::for_function(function))?;
        let compiled = context.compiled_code().expect("it has just been compiled");
        let bytes = compiled.code_buffer().to_vec();
        let relocations = relocations(compiled, &context.func)?;
        let frame = self.frame(compiled)?;
        let mut code = MachineCode { bytes, alignment: ALIGNMENT, relocations, frame, constants: Vec::new() };
        if self.target.architecture() == Architecture::Aarch64 {
            code.bytes = patches.replaced(&context)?;
            code.constants = aarch64::constants(&code.bytes);
            if aarch64::may_run_on_cortex_a53(self.target) {
                aarch64::avoid_erratum_835769(&mut code);
            }
        }
        Ok(code)
    }

    /// The instructions for aarch64, as Cranelift prints them.
    pub fn listing(&self, (function, patches): Translated) -> Result<String> {
        let mut context = Context::for_function(function);
        context.set_disasm(true);
        patches.replaced_in_listing(&self.run(context)?)
    }

    fn run(&self, mut context: Context) -> Result<Context> {
        context.compile(&*self.isa, &mut ControlPlane::default()).map_err(|error| format!("{:?}", error.inner))?;
        Ok(context)
    }

    fn frame(&self, compiled: &CompiledCode) -> Result<Option<Frame>> {
        // The frame pointer is set right behind the push, though Cranelift says so only after the probes.
        let move_bytes = if self.target.architecture() == Architecture::X86_64 { 3 } else { 4 };
        let mut frame = Frame::default();
        let mut saved_bytes = 0;
        for &(at, ref step) in &compiled.buffer.unwind_info {
            match *step {
                UnwindInst::Aarch64SetPointerAuth { return_addresses } => {
                    frame.signed_at = return_addresses.then_some(at);
                }
                UnwindInst::PushFrameRegs { .. } => {
                    frame.pushed_at = at;
                    frame.anchored_at = at + move_bytes;
                }
                UnwindInst::DefineNewFrame { offset_downward_to_clobbers, .. } => {
                    saved_bytes = offset_downward_to_clobbers;
                }
                UnwindInst::SaveReg { clobber_offset, reg } => {
                    let register = self.isa.map_regalloc_reg_to_dwarf(reg.into())?;
                    frame.saves.push(Save { at, register, depth: saved_bytes - clobber_offset });
                }
                UnwindInst::StackAlloc { .. } | UnwindInst::RegStackOffset { .. } => {}
            }
        }
        Ok((frame.pushed_at > 0).then_some(frame))
    }
}

fn relocations(compiled: &CompiledCode, function: &ir::Function) -> Result<Vec<ModuleReloc>> {
    let mut relocations = Vec::new();
    for each in compiled.buffer.relocs() {
        // The function's own id is only for references into itself, which are refused.
        let mut relocation = ModuleReloc::from_mach_reloc(each, function, FuncId::from_u32(0));
        if !matches!(relocation.name, ModuleRelocTarget::User { .. }) {
            return Err(format!("Cranelift wants to call {}", relocation.name).into());
        }
        // Cranelift has this one kind for `call` and `lea`, which Mach-O tells apart.
        if each.kind == Reloc::X86CallPCRel4 && compiled.code_buffer()[each.offset as usize - 1] != X86_CALL {
            relocation.kind = Reloc::X86PCRel4;
        }
        relocations.push(relocation);
    }
    Ok(relocations)
}
