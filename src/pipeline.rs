//! The compiler, from a model file to a program with its runtime.

use crate::{Error, Options};
use aotc_codegen::Cpu;
use aotc_frontend::{Model, Refusal};
use aotc_ir::{graph::Graph, lower, passes, program::Program};
use aotc_runtime_stub::{Prefix, Settings};
use std::path::{Path, PathBuf};

/// Formulas are walked recursively. Only the part of this that is touched is ever allocated.
const STACK_BYTES: usize = 256 << 20;

pub struct Compiled {
    pub model: PathBuf,
    pub cpu: Cpu,
    pub prefix: Prefix,
    /// The graph after its last pass.
    pub graph: Graph,
    pub program: Program,
}

pub fn compile(model: &Path, options: &Options) -> Result<Compiled, Error> {
    let cpu = Cpu::select(options.target.as_deref(), options.cpu.as_deref()).map_err(Error::Usage)?;
    if options.profile && cpu.is_wasm() {
        return Err(Error::Usage("only a native library can be timed kernel by kernel".into()));
    }
    let (machine, prefix) = (cpu.machine(), options.prefix.parse().map_err(Error::Usage)?);

    // Import has already composed the views and turned shape arithmetic into symbols.
    let graph = import(model, options)?;
    let graph = passes::hoist_checks(&graph);
    let graph = passes::fuse(&graph);
    // After fusion, so that the output transform takes over the bias and the activation.
    let graph = if options.winograd { passes::winograd(&graph, &machine) } else { graph };
    let (graph, register_tiles) = passes::choose_layouts(&graph, &machine);
    let mut program = lower::lower(&graph, &register_tiles, &machine);
    aotc_runtime_stub::add_to(
        &mut program,
        &Settings { prefix: &prefix, cpu: cpu.name(), is_wasm: cpu.is_wasm(), is_profiled: options.profile },
    );

    Ok(Compiled { model: model.into(), cpu, prefix, graph, program })
}

fn import(model: &Path, options: &Options) -> Result<Graph, Error> {
    let options = options.for_import();
    let graph = Model::open(model).map_err(Refusal::from).and_then(|model| aotc_frontend::import(&model, &options));
    graph.map_err(|refusal| Error::Refused(format!("{} {refusal}", model.display())))
}

/// Runs a compilation on a thread of its own. The IR's tables belong to that thread, so they start
/// empty, which makes the output reproducible, and they are freed afterwards.
pub fn isolated<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|error| Error::Internal(error.to_string()))?.join().unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Internal(message.unwrap_or_default().into()))
        })
    })
}
