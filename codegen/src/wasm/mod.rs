//! A module of the loop IR as a WebAssembly module with 128-bit SIMD.
//!
//! ```text
//! memory: | one unused page | data | frames | weights | heap, from the next page on …
//! ```
//!
//! There is no recursion, so each function's frame has a fixed place. See [`threads`] for a module that has several.

mod fence;
mod function;
mod locals;
mod math;
mod memory;
mod operation;
mod threads;
mod width;

use aotc_ir::{
    loops::{self, Callee, Statement},
    program::ALIGNMENT,
};
use aotc_targets::{Cpu, feature::ATOMICS};
use std::{borrow::Cow, collections::BTreeMap};
use threads::Segment;
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, ElementSection, Elements, Encode, EntityType, ExportKind, ExportSection,
    FunctionSection, ImportSection, MemorySection, MemoryType, NameMap, NameSection, RefType, Section, SectionId,
    TableSection, TableType, TypeSection, ValType,
};

const PAGE_BYTES: u64 = 1 << 16;
pub const MEMORY_BYTES: u64 = 1 << 32;
/// The JavaScript interface of WebAssembly compiles no longer file.
pub const LONGEST_FILE: u64 = 1 << 30;

/// A module's file, which is `head`, the weights and `tail`.
pub struct Binary {
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    /// The memory that is in use before anything is allocated.
    pub static_bytes: u64,
}

/// What the functions of a module refer to.
struct Symbols {
    /// How many parameters each type has, and whether it has a result. All are `i64`.
    signatures: Vec<(u32, bool)>,
    /// The index of the loop IR's first function. The imports come before it.
    first_function: u32,
    /// The index of each imported function and of each that [`math`] supplies.
    library: BTreeMap<&'static str, u32>,
    data: u64,
    frames: u64,
    weights: u64,
    heap: u64,
    /// The data and the weights.
    segments: [Segment; 2],
    /// Whether threads share the memory.
    is_shared: bool,
}

impl Symbols {
    /// The first two types are those of `Math`'s functions of one and two numbers.
    fn signature(&mut self, parameters: u32, has_result: bool) -> u32 {
        let position = self.signatures.iter().position(|&known| known == (parameters, has_result));
        2 + position.unwrap_or_else(|| {
            self.signatures.push((parameters, has_result));
            self.signatures.len() - 1
        }) as u32
    }

    fn types(&self) -> TypeSection {
        let mut types = TypeSection::new();
        (1..=2).for_each(|count| types.ty().function(vec![ValType::F64; count], [ValType::F64]));
        for &(parameters, has_result) in &self.signatures {
            types.ty().function(vec![ValType::I64; parameters as usize], vec![ValType::I64; has_result.into()]);
        }
        types
    }
}

/// The library functions that `functions` call, each with its count of arguments.
fn library_calls<'a>(functions: impl Iterator<Item = &'a loops::Function>) -> BTreeMap<&'static str, u32> {
    let mut calls = BTreeMap::new();
    for function in functions {
        function.body.walk(&mut |statement| match statement {
            Statement::Call { callee: Callee::Import(name), arguments, .. } if !function::is_builtin(name) => {
                calls.insert(*name, arguments.len() as u32);
            }
            _ => {}
        });
    }
    calls
}

/// The data section up to the weights. It is encoded here, so that they need not be in memory at once.
fn data_section(symbols: &Symbols, data: &[u8]) -> Vec<u8> {
    const ACTIVE: u8 = 0;
    const PASSIVE: u8 = 1;
    let header = |segment: Segment| {
        let mut header = vec![if symbols.is_shared { PASSIVE } else { ACTIVE }];
        if !symbols.is_shared {
            ConstExpr::i32_const(segment.address as i32).encode(&mut header);
        }
        segment.bytes.encode(&mut header);
        header
    };
    let [constants, weights] = symbols.segments;
    let count = symbols.segments.len() as u8;
    let contents = [&[count], &header(constants)[..], data, &header(weights)].concat();
    let mut section = vec![SectionId::Data.into()];
    (contents.len() as u64 + weights.bytes).encode(&mut section);
    [section, contents].concat()
}

fn memory_type(symbols: &Symbols) -> MemoryType {
    MemoryType {
        minimum: symbols.heap / PAGE_BYTES,
        // A shared memory must have one.
        maximum: symbols.is_shared.then_some(MEMORY_BYTES / PAGE_BYTES),
        memory64: false,
        shared: symbols.is_shared,
        page_size_log2: None,
    }
}

/// `functions` have their counts of arguments.
fn import_section(functions: BTreeMap<&str, u32>, symbols: &mut Symbols) -> ImportSection {
    let mut imports = ImportSection::new();
    for (name, arguments) in functions {
        let (module, field) = name.split_once('.').unwrap_or(("Math", name));
        let signature = if module == threads::HOST { symbols.signature(arguments, true) } else { arguments - 1 };
        imports.import(module, field, EntityType::Function(signature));
    }
    if symbols.is_shared {
        imports.import(threads::HOST, "memory", memory_type(symbols));
    }
    imports
}

/// The result is valid only within [`MEMORY_BYTES`] and [`LONGEST_FILE`].
pub fn compile(module: &loops::Module, weight_bytes: u64, cpu: Cpu) -> Binary {
    let mut functions: Vec<_> = module.functions.iter().map(|each| (each.name.as_str(), &each.function)).collect();
    let called = library_calls(functions.iter().map(|&(_, function)| function));
    let supplied: BTreeMap<_, _> = called.keys().filter_map(|&name| Some((name, math::supplied(name)?))).collect();
    functions.extend(supplied.iter().map(|(&name, function)| (name, function)));
    let mut imported = library_calls(functions.iter().map(|&(_, function)| function));
    imported.retain(|name, _| !supplied.contains_key(name));

    let first_function = imported.len() as u32;
    let first_supplied = first_function + module.functions.len() as u32;
    let frames = (PAGE_BYTES + module.data.len() as u64).next_multiple_of(ALIGNMENT as u64);
    let frame_bytes = |function: &loops::Function| u64::from(function.frame_bytes).next_multiple_of(ALIGNMENT as u64);
    let weights = frames + functions.iter().map(|(_, function)| frame_bytes(function)).sum::<u64>();
    let mut symbols = Symbols {
        signatures: Vec::new(),
        first_function,
        library: imported.keys().copied().zip(0..).chain(supplied.keys().copied().zip(first_supplied..)).collect(),
        data: PAGE_BYTES,
        frames,
        weights,
        heap: (weights + weight_bytes).next_multiple_of(PAGE_BYTES),
        segments: [
            Segment { address: PAGE_BYTES, bytes: module.data.len() as u64 },
            Segment { address: weights, bytes: weight_bytes },
        ],
        is_shared: cpu.has(ATOMICS),
    };

    let mut declarations = FunctionSection::new();
    let mut code = CodeSection::new();
    let mut names = NameMap::new();
    let mut frame = 0;
    for (index, &(name, function)) in (first_function..).zip(&functions) {
        declarations.function(symbols.signature(function.parameters, function.has_result));
        code.function(&function::translate(&fence::with_fences(function), frame, &mut symbols));
        names.append(index, name);
        frame += frame_bytes(function);
    }

    let imports = import_section(imported, &mut symbols);
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    for (index, each) in (first_function..).zip(&module.functions).filter(|(_, each)| each.is_exported) {
        exports.export(&each.name, ExportKind::Func, index);
    }
    // A function's address is its position in the one table.
    let mut tables = TableSection::new();
    let mut elements = ElementSection::new();
    let count = module.functions.len() as u64;
    let element_type = RefType::FUNCREF;
    tables.table(TableType { element_type, table64: false, minimum: count, maximum: Some(count), shared: false });
    let entries = Cow::Owned((first_function..first_supplied).collect());
    elements.active(None, &ConstExpr::i32_const(0), Elements::Functions(entries));

    let mut file = wasm_encoder::Module::new();
    file.section(&symbols.types()).section(&imports).section(&declarations).section(&tables);
    if symbols.is_shared {
        file.section(&threads::needs(symbols.heap / PAGE_BYTES, weights - frames));
        file.section(&threads::globals(frames, &mut exports));
    } else {
        file.section(MemorySection::new().memory(memory_type(&symbols)));
    }
    file.section(&exports).section(&elements);
    if symbols.is_shared {
        file.section(&DataCountSection { count: symbols.segments.len() as u32 });
    }
    file.section(&code);
    let mut name_section = NameSection::new();
    let mut tail = Vec::new();
    name_section.functions(&names);
    name_section.append_to(&mut tail);
    let head = [file.finish(), data_section(&symbols, &module.data)].concat();
    Binary { head, tail, static_bytes: symbols.heap }
}
