//! One library for several CPU levels.
//!
//! Each level is a whole model with its own stub. In front of them stands the interface once more. Its
//! constructors choose the best level that this CPU has and note it in the context, and the other functions
//! pass each call on to that level.

use crate::{context::LEVEL, describe::Prefix, exports::Stub, words::Words};
use aotc_ir::loops::{Builder, Callee, Function, FunctionId, Module, Op, Type, Value};
use aotc_targets::Target;

/// A model with its stub, for one level.
pub struct Variant {
    pub target: Target,
    pub module: Module,
    pub stub: Stub,
}

/// Gives the module that exports the interface, and what holds for all the variants, which come lowest first.
///
/// Each of them is left with one export, named after its CPU, which the result imports.
pub fn front(variants: &mut [Variant], prefix: &Prefix) -> (Module, Stub) {
    variants.iter_mut().for_each(export_directory);
    let front = Front { cpus: variants.iter().map(|variant| variant.target.cpu.name()).collect() };
    let lowest = &variants[0];
    let mut module = Module::default();
    for (slot, (name, id)) in (FIRST_EXPORT..).zip(&lowest.stub.exports) {
        let like = &lowest.module.functions[id.0 as usize].function;
        let function = match name.as_str() {
            "create" | "create_in" => front.constructor(slot, like),
            _ => front.forward(slot, like),
        };
        module.export(format!("{prefix}_{name}"), function);
    }
    let needs: Option<Vec<u64>> = variants.iter().map(|variant| variant.stub.memory_bytes).collect();
    let memory_bytes = needs.and_then(|needs| needs.into_iter().max());
    (module, Stub { memory_bytes, ..lowest.stub.clone() })
}

/// The slots of a level's directory.
const CPU_CHECK: i64 = 0;
const FIRST_EXPORT: i64 = 1;

/// Replaces the level's exports with `directory(slot) -> function`.
fn export_directory(variant: &mut Variant) {
    let mut code = Builder::new(1, 1);
    let [wanted] = code.parameters();
    let address_of = |code: &mut Builder, id: FunctionId| code.pure(Type::Int, Op::Function(id));
    let mut chosen = address_of(&mut code, variant.stub.cpu_check);
    for (slot, &(_, id)) in (FIRST_EXPORT..).zip(&variant.stub.exports) {
        variant.module.functions[id.0 as usize].is_exported = false;
        let address = address_of(&mut code, id);
        let is_wanted = code.eq(wanted, slot);
        chosen = code.select(is_wanted, address, chosen);
    }
    code.give(chosen);
    variant.module.export(variant.target.cpu.name().into(), code.finish());
}

struct Front {
    cpus: Vec<&'static str>,
}

impl Front {
    /// The function at this slot of the directory of the level at this position.
    fn look_up(&self, code: &mut Builder, level: Value, slot: i64) -> Callee {
        let slot = code.int(slot);
        let mut chosen = code.int(0);
        for (position, &cpu) in (0..).zip(&self.cpus) {
            let address = code.call_for(Type::Int, Callee::Import(cpu), &[slot]);
            let is_level = code.eq(level, position);
            chosen = code.select(is_level, address, chosen);
        }
        Callee::Pointer(chosen)
    }

    /// If the CPU has no level, the lowest is left, and its `run` says so.
    fn best_level(&self, code: &mut Builder) -> Value {
        let mut best = code.int(0);
        for position in 1..self.cpus.len() as i64 {
            let level = code.int(position);
            let check = self.look_up(code, level, CPU_CHECK);
            let is_supported = code.call_for(Type::Int, check, &[]);
            best = code.select(is_supported, level, best);
        }
        best
    }

    fn constructor(&self, slot: i64, like: &Function) -> Function {
        let mut code = Builder::new(like.parameters, 1);
        let arguments = Vec::from_iter((0..like.parameters).map(Value));
        let level = self.best_level(&mut code);
        let create = self.look_up(&mut code, level, slot);
        let context = code.call_for(Type::Int, create, &arguments);
        Builder::when(&mut code, context, |code| code.set(context, LEVEL, level));
        code.give(context);
        code.finish()
    }

    /// A call with no context goes to the lowest level, whose `info` names the CPU that the library needs.
    fn forward(&self, slot: i64, like: &Function) -> Function {
        let mut code = Builder::new(like.parameters, 1);
        let arguments = Vec::from_iter((0..like.parameters).map(Value));
        let lowest = code.int(0);
        let context = arguments.first().copied().unwrap_or(lowest);
        let level = Builder::branch(&mut code, context, |code, has_context| {
            vec![if has_context { code.get(context, LEVEL) } else { lowest }]
        });
        let function = self.look_up(&mut code, level[0], slot);
        if like.has_result {
            let result = code.call_for(Type::Int, function, &arguments);
            code.give(result);
        } else {
            code.call(function, &arguments);
        }
        code.finish()
    }
}
