//! A module as one relocatable object. Functions are compiled on all cores.

use crate::{clif, intrinsics, isa, wide};
use aotc_ir::loops::{self, Callee, Intrinsic, Op, Statement};
use aotc_targets::Target;
use cranelift_codegen::{Context, binemit::Reloc, control::ControlPlane, ir, isa::TargetIsa};
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, ModuleReloc};
use cranelift_object::{ObjectBuilder, ObjectModule};
use rayon::prelude::*;
use std::{collections::BTreeMap, error::Error};

/// The object leaves this symbol undefined, because Cranelift would copy the weights.
pub const WEIGHTS_SYMBOL: &str = "aotc.weights";

/// Cranelift's vectors stop at 128 bits.
const CRANELIFT_LANES: usize = 4;

/// Functions are translated and compiled this many at a time, which bounds memory.
const BATCH: usize = 64;

/// What the functions of a module refer to.
pub(crate) struct Symbols {
    pub object: ObjectModule,
    pub functions: Vec<FuncId>,
    pub data: DataId,
    pub weights: DataId,
    intrinsics: BTreeMap<Intrinsic, FuncId>,
    /// What the module's private names start with, if it is one level of several in the object.
    scope: String,
}

impl Symbols {
    pub fn new(module: &loops::Module, target: Target) -> Result<Self, Box<dyn Error>> {
        Self::within(empty_object(target)?, module, String::new())
    }

    /// What a module with a scope exports is seen only by the other modules in the object.
    fn within(mut object: ObjectModule, module: &loops::Module, scope: String) -> Result<Self, Box<dyn Error>> {
        let mut functions = Vec::new();
        for each in &module.functions {
            let linkage = if each.is_exported && scope.is_empty() { Linkage::Export } else { Linkage::Local };
            let name = if each.is_exported { each.name.clone() } else { format!("{scope}{}", each.name) };
            functions.push(object.declare_function(&name, linkage, &clif::signature_of(&each.function))?);
        }
        let data = object.declare_data(&format!("{scope}aotc.data"), Linkage::Local, false, false)?;
        let weights = object.declare_data(WEIGHTS_SYMBOL, Linkage::Import, false, false)?;
        Ok(Self { object, functions, data, weights, intrinsics: BTreeMap::new(), scope })
    }

    /// A reference, in `caller`, to anything but a pointer.
    pub fn callee(&mut self, callee: Callee, signature: ir::Signature, caller: &mut ir::Function) -> ir::FuncRef {
        let mut declare = |name: &str, linkage: Linkage| {
            self.object.declare_function(name, linkage, &signature).expect("a function is always called alike")
        };
        let id = match callee {
            Callee::Function(id) => self.functions[id.0 as usize],
            Callee::Import(name) => declare(name, Linkage::Import),
            Callee::Intrinsic(which) => *self
                .intrinsics
                .entry(which)
                .or_insert_with(|| declare(&format!("{}aotc.{which:?}", self.scope), Linkage::Local)),
            Callee::Pointer(_) => unreachable!("a pointer has no symbol"),
        };
        self.object.declare_func_in_func(id, caller)
    }
}

fn empty_object(target: Target) -> Result<ObjectModule, Box<dyn Error>> {
    Ok(ObjectModule::new(ObjectBuilder::new(
        isa::baseline(target),
        "model",
        cranelift_module::default_libcall_names(),
    )?))
}

/// Whether the function's vectors are beyond Cranelift, so that aotc's own emitter compiles it.
pub fn is_wide(function: &loops::Function) -> bool {
    function.lanes > CRANELIFT_LANES
}

/// Whether the function gains nothing from newer instructions. All that runs before the CPU check is so.
fn is_baseline(function: &loops::Function) -> bool {
    let mut is_baseline = function.lanes == 1;
    function
        .body
        .walk(&mut |statement| is_baseline &= !matches!(statement, Statement::Let(_, Op::MulAdd(..) | Op::Unary(..))));
    is_baseline
}

fn with_cranelift(
    function: ir::Function,
    id: FuncId,
    isa: &dyn TargetIsa,
) -> Result<(Vec<u8>, Vec<ModuleReloc>), String> {
    let mut context = Context::for_function(function);
    context.compile(isa, &mut ControlPlane::default()).map_err(|error| format!("{:?}", error.inner))?;
    let code = context.compiled_code().expect("it has just been compiled");
    Ok((
        code.code_buffer().to_vec(),
        code.buffer.relocs().iter().map(|reloc| ModuleReloc::from_mach_reloc(reloc, &context.func, id)).collect(),
    ))
}

/// The ELF object for `module`. An error here is a fault in aotc, not in the model.
pub fn compile(module: &loops::Module, target: Target) -> Result<Vec<u8>, Box<dyn Error>> {
    compile_levels(module, target, &[])
}

/// Likewise, with a module for each of several CPU levels, whose exports `front` imports.
pub fn compile_levels(
    front: &loops::Module,
    target: Target,
    levels: &[(Target, loops::Module)],
) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut object = empty_object(target)?;
    for (level, module) in levels {
        object = define(Symbols::within(object, module, format!("{}.", level.cpu.name()))?, module, *level)?;
    }
    Ok(define(Symbols::within(object, front, String::new())?, front, target)?.finish().emit()?)
}

fn define(mut symbols: Symbols, module: &loops::Module, target: Target) -> Result<ObjectModule, Box<dyn Error>> {
    let data = symbols.data;
    let isas = [isa::for_level(target), isa::baseline(target)];
    for (batch, ids) in module.functions.chunks(BATCH).zip(symbols.functions.clone().chunks(BATCH)) {
        let translated: Vec<_> = batch
            .iter()
            .zip(ids)
            .map(|(each, &id)| {
                (&each.function, id, (!is_wide(&each.function)).then(|| clif::translate(&each.function, &mut symbols)))
            })
            .collect();
        let compiled = translated.into_par_iter().map(|(source, id, translated)| match translated {
            Some(function) => with_cranelift(function, id, &*isas[usize::from(is_baseline(source))]),
            None => {
                let (code, references) = wide::compile(source);
                let reloc = |&(offset, addend): &(u32, i64)| ModuleReloc {
                    offset,
                    kind: Reloc::X86PCRel4,
                    name: data.into(),
                    addend,
                };
                Ok((code, references.iter().map(reloc).collect()))
            }
        });
        for ((code, relocs), &id) in compiled.collect::<Result<Vec<_>, _>>()?.iter().zip(ids) {
            symbols.object.define_function_bytes(id, 64, code, relocs)?;
        }
    }
    for (&intrinsic, &id) in &symbols.intrinsics {
        symbols.object.define_function_bytes(id, 16, &intrinsics::code(intrinsic, target), &[])?;
    }
    let mut description = DataDescription::new();
    description.define(module.data.clone().into());
    description.set_align(64);
    symbols.object.define_data(data, &description)?;
    Ok(symbols.object)
}

/// The Cranelift IR of each function that goes through Cranelift.
pub fn clif_text(module: &loops::Module, target: Target) -> Result<String, Box<dyn Error>> {
    let mut symbols = Symbols::new(module, target)?;
    let narrow = module.functions.iter().filter(|each| !is_wide(&each.function));
    Ok(narrow.map(|each| format!("; {}\n{}\n", each.name, clif::translate(&each.function, &mut symbols))).collect())
}
