//! What the functions of each module refer to.

use crate::unit::{Role, SymbolId, Unit};
use aotc_ir::loops::{Callee, Intrinsic, Module};
use aotc_targets::Target;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A unit under construction, and the symbols of the module that is being added to it.
pub struct Symbols {
    pub unit: Unit,
    pub weights: SymbolId,
    /// What an import's name means: an earlier module's export, or else the system's function.
    by_name: FxHashMap<String, SymbolId>,
    pub module: ModuleSymbols,
}

pub struct ModuleSymbols {
    /// What its private names start with, if it is one level of several.
    scope: String,
    pub functions: Vec<SymbolId>,
    pub data: SymbolId,
    pub intrinsics: BTreeMap<Intrinsic, SymbolId>,
}

impl Symbols {
    /// What a module with a scope exports is seen only by later modules.
    pub fn new(target: Target, module: &Module, scope: String) -> Self {
        let mut unit = Unit::new(target);
        let weights = unit.declare("aotc.weights".into(), Role::Weights);
        let module = ModuleSymbols::new(&mut unit, module, scope);
        Self { unit, weights, by_name: FxHashMap::default(), module }
    }

    /// Moves on from the module `done` to another.
    pub fn advance(&mut self, done: &Module, next: &Module, scope: String) {
        for (function, &id) in done.functions.iter().zip(&self.module.functions) {
            if function.is_exported {
                self.by_name.insert(function.name.clone(), id);
            }
        }
        self.module = ModuleSymbols::new(&mut self.unit, next, scope);
    }

    pub fn callee(&mut self, callee: Callee) -> SymbolId {
        match callee {
            Callee::Function(id) => self.module.functions[id.0 as usize],
            Callee::Import(name) => {
                *self.by_name.entry(name.into()).or_insert_with(|| self.unit.declare(name.into(), Role::Import))
            }
            Callee::Intrinsic(which) => {
                let declare = || self.unit.declare(format!("{}aotc.{which:?}", self.module.scope), Role::Private);
                *self.module.intrinsics.entry(which).or_insert_with(declare)
            }
            Callee::Pointer(_) => unreachable!("a pointer has no symbol"),
        }
    }
}

impl ModuleSymbols {
    fn new(unit: &mut Unit, module: &Module, scope: String) -> Self {
        let mut functions = Vec::new();
        for each in &module.functions {
            let role = if each.is_exported && scope.is_empty() { Role::Export } else { Role::Private };
            let name = if each.is_exported { each.name.clone() } else { format!("{scope}{}", each.name) };
            functions.push(unit.declare(name, role));
        }
        let data = unit.add_data(format!("{scope}aotc.data"), &module.data);
        Self { scope, functions, data, intrinsics: BTreeMap::new() }
    }
}
