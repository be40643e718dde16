//! Random loop-IR functions, with every operation of a level and more live values than there are registers.
//!
//! The interpreter, the emulator and the compiled code must give the same bytes.

mod writer;

use crate::{isolated, library, seeds, x86};
use aotc_codegen::FileKind;
use aotc_interpreter::Interpreter;
use aotc_ir::loops::{FunctionId, Module};
use aotc_targets::{Architecture, Cpu};
use fastrand::Rng;
use std::{collections::BTreeSet, fs};

/// The output buffer after a call of the compiled function, in another process.
fn run_compiled(module: &Module, cpu: Cpu, input: &[u8], output: &[u8], number: u64) -> Vec<u8> {
    let code = if cpu.architecture() == Architecture::Wasm32 {
        let binary = aotc_codegen::wasm::compile(module, 0, cpu);
        [binary.head, binary.tail].concat()
    } else {
        let unit = aotc_codegen::compile(module, cpu.into()).unwrap();
        aotc_codegen::link(unit, FileKind::Shared, "random", 0).unwrap().head
    };
    let folder = tempfile::tempdir().unwrap();
    let [library, request] = ["library", "request"].map(|name| folder.path().join(name));
    fs::write(&library, code).unwrap();
    let header = [number, input.len() as u64, output.len() as u64].map(u64::to_le_bytes);
    fs::write(&request, [header.as_flattened(), input, output].concat()).unwrap();
    let mut caller = library::command(cpu, &library::FUNCTION_CALLER).expect("this machine runs the level");
    let ended = caller.arg(library).stdin(fs::File::open(request).unwrap()).output().unwrap();
    assert!(ended.status.success(), "the call ended with {} {}", ended.status, String::from_utf8_lossy(&ended.stderr));
    ended.stdout
}

fn check(seed: u64, cpu: Cpu) {
    let mut rng = Rng::with_seed(seed);
    let number = rng.u64(..);
    let input = writer::random_input(&mut rng);
    let mut module = Module::default();
    let (function, size) = writer::random_function(rng, cpu.machine(), &mut module);
    let routine = aotc_codegen::is_wide(&function).then(|| x86::Routine::new(&function));
    module.export("random".into(), function);

    let mut interpreter = Interpreter::new(&module, None);
    let from = interpreter.memory.read_only(input.clone());
    let [interpreted, emulated] = [(); 2].map(|()| interpreter.memory.allocate(size));
    let unwritten = interpreter.memory.read(interpreted, size).unwrap().to_vec();
    interpreter.call(FunctionId(0), &[from, interpreted, number]).unwrap();
    let expected = interpreter.memory.read(interpreted, size).unwrap().to_vec();
    let compare = |actual: &[u8], how: &str| {
        let wrong = (0..size).find(|&at| actual.get(at) != Some(&expected[at]));
        assert_eq!(wrong, None, "the output differs {how}, for\n{module}");
    };
    if let Some(routine) = routine {
        routine.run(&mut interpreter.memory, interpreter.data, &[from, emulated, number]).unwrap();
        compare(interpreter.memory.read(emulated, size).unwrap(), "in the emulator");
    }
    if library::can_run(cpu) {
        compare(&run_compiled(&module, cpu, &input, &unwritten, number), "when it is compiled");
    }
}

#[test]
fn random_functions_agree_with_the_interpreter() {
    let (wide, others): (Vec<Cpu>, Vec<Cpu>) = Cpu::all().partition(|cpu| cpu.machine().lanes > 4);
    let (others, skipped): (Vec<Cpu>, Vec<Cpu>) = others.into_iter().partition(|&cpu| library::is_tested_here(cpu));
    println!("skipped: {skipped:?}");
    let mut failed = BTreeSet::new();
    for seed in seeds(0..300) {
        // Each seed gets two levels of aotc's own x86 emitter and one of the others, in turn.
        let turn = seed as usize;
        for cpu in [wide[2 * turn % wide.len()], wide[(2 * turn + 1) % wide.len()], others[turn % others.len()]] {
            failed.extend(isolated(|| check(seed, cpu)).is_err().then_some((seed, cpu.name())));
        }
    }
    assert!(failed.is_empty(), "these fail: {failed:?}");
}
