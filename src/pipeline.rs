//! The compiler, from model files to a program with its runtime.

pub use crate::entries::Source;

use crate::{Error, Options, entries, typical};
use aotc_frontend::{Model, Refusal};
use aotc_ir::{
    Machine, Tables,
    graph::Graph,
    loops::Module,
    lower,
    passes::{self, QuantizedWeight},
    program::{Program, Weights},
    schedule::{Decisions, Policy, Schedule, schedule_together},
    size_rules::SizeRules,
};
use aotc_runtime_stub::{
    Entry, EntryPorts, Prefix, Settings, Stub,
    levels::{self, Variant},
};
use aotc_targets::{System, Target};
use std::{mem, path::PathBuf};

/// Formulas are walked recursively. Only the part of this that is touched is ever allocated.
const STACK_BYTES: usize = 256 << 20;
/// A cache line of floats, which every level's vectors divide.
pub const SHARED_PANEL_COLUMNS: usize = 16;

pub struct Compiled {
    pub sources: Vec<Source>,
    /// The files that hold their weights.
    pub external_files: Vec<PathBuf>,
    pub target: Target,
    pub prefix: Prefix,
    /// These two have an item for each source.
    pub entries: Vec<Entry>,
    pub details: Vec<Details>,
    pub module: Module,
    pub weights: Weights,
    pub stub: Stub,
    /// Each level's code, if there are several. `module` then only chooses among them, and all else describes the lowest.
    pub levels: Vec<(Target, Module)>,
}

/// How an entry came about.
pub struct Details {
    /// Those that apply to it.
    pub options: Options,
    /// What `--weights` has made of each weight.
    pub quantized: Vec<QuantizedWeight>,
    pub schedule: Schedule,
}

impl Compiled {
    /// The first entry, with the library's functions and weights.
    pub fn into_program(mut self) -> Program {
        Program { module: self.module, weights: self.weights, ..self.entries.swap_remove(0).program }
    }

    /// Every file that it was compiled from.
    pub fn files(&self) -> Vec<PathBuf> {
        self.sources.iter().map(|source| &source.path).chain(&self.external_files).cloned().collect()
    }
}

pub fn compile(sources: &[Source], options: &Options) -> Result<Compiled, Error> {
    match Target::select(options.target.as_deref(), options.cpu.as_deref()).map_err(Error::Usage)?[..] {
        [target] => {
            let weights = if sources.len() > 1 { Weights::shared() } else { Weights::default() };
            for_one_level(sources, options, target, target.cpu.machine(), weights)
        }
        ref targets => for_several_levels(sources, options, targets),
    }
}

/// Adds to `weights`, which may hold those of other levels.
pub fn for_one_level(
    sources: &[Source],
    options: &Options,
    target: Target,
    machine: Machine,
    mut weights: Weights,
) -> Result<Compiled, Error> {
    if options.profile && target.system() == System::Wasm {
        return Err(Error::Usage("only a native library can be timed kernel by kernel".into()));
    }
    let prefix = options.prefix.parse().map_err(Error::Usage)?;
    let refused = |cause: String| Error::refused(sources, cause);
    let models = open(sources)?;
    let own_options = entries::options_of_each(sources, &models, options)?;

    // Import has already composed the views and turned shape arithmetic into symbols.
    let mut graphs = import(sources, &models, &own_options)?;
    let _facts = Graph::assume_facts_of(&graphs);
    let size_rules = Vec::from_iter(graphs.iter().map(SizeRules::of));
    let state_names = arrange_state(sources, &mut graphs, options).map_err(refused)?;
    let optimized = graphs.iter().zip(&own_options).map(|(graph, options)| optimize(graph, options, &machine));
    let (graphs, quantized): (Vec<_>, Vec<_>) = optimized.collect::<Result<_, _>>()?;
    let has_entries = !sources[0].entry.is_empty();
    // After quantizing, so that equal codes are found too.
    let graphs = if has_entries { passes::share_weights(&graphs) } else { graphs };
    let steady_states = aotc_runtime_stub::steady_states(&graphs, state_names.len());
    let graphs = Vec::from_iter(graphs.iter().map(passes::update_in_place));
    // After fusion, so that Winograd's output transform takes over the bias and the activation.
    let schedules = schedule(&graphs, options, target, &machine)?;

    let mut module = Module::default();
    let mut entries = Vec::new();
    for (at, size_rules) in size_rules.into_iter().enumerate() {
        let mut program = lower::lower(&schedules[at], &machine, module, weights);
        weights = mem::take(&mut program.weights);
        module = mem::take(&mut program.module);
        entries.push(Entry::new(sources[at].entry.clone(), program, aotc_frontend::metadata(&models[at]), size_rules));
    }
    let settings = Settings {
        prefix: &prefix,
        target,
        is_profiled: options.profile,
        state_names: &state_names,
        steady_states: &steady_states,
    };
    let stub = aotc_runtime_stub::add_to(&mut module, &entries, &settings).map_err(refused)?;

    let details = own_options.into_iter().zip(quantized).zip(schedules);
    Ok(Compiled {
        sources: sources.into(),
        external_files: models.iter().flat_map(Model::external_files).collect(),
        target,
        prefix,
        entries,
        details: details.map(|((options, quantized), schedule)| Details { options, quantized, schedule }).collect(),
        module,
        weights,
        stub,
        levels: Vec::new(),
    })
}

/// The passes on one graph, up to those that concern all of a library's.
fn optimize(graph: &Graph, options: &Options, machine: &Machine) -> Result<(Graph, Vec<QuantizedWeight>), Error> {
    if options.padding.is_some() && graph.inputs.iter().any(|input| input.state.is_some()) {
        return Err(Error::Usage("--padding does not work with --state, whose items all have one length".into()));
    }
    typical::expect(&graph.inputs, &options.typical).map_err(Error::Usage)?;
    graph.expect_useful_lengths();
    let graph = passes::hoist_checks(graph);
    let graph = passes::find_contractions(&graph);
    let graph = passes::shrink(&graph);
    let graph = passes::hoist_scales(&graph);
    // After that, so that it leaves products of integers alone.
    let graph = passes::multiply_first(&graph);
    // After the passes that move products, and before the one that chooses the types of integer factors.
    let (graph, quantized) = match options.weights {
        Some(weights) => passes::quantize_weights(&graph, weights.bits(), machine),
        None => (graph, Vec::new()),
    };
    let graph = passes::byte_products(&graph, machine);
    let graph = passes::separate_windows(&graph);
    let graph = passes::fuse(&graph);
    let graph = passes::store_converted(&graph);
    let graph = passes::requantize(&graph, machine);
    Ok((graph, quantized))
}

fn schedule(graphs: &[Graph], options: &Options, target: Target, machine: &Machine) -> Result<Vec<Schedule>, Error> {
    let policy = Policy {
        winograd: options.winograd,
        compact: options.compact.unwrap_or(target.system() == System::Wasm || options.weights.is_some()),
        reduced_precision: options.reduced_precision,
        pinned: options.decisions.parse().map_err(Error::Usage)?,
        random_seed: options.random_schedule,
    };
    let schedules = schedule_together(graphs, machine, &policy);
    let made = Decisions(schedules.iter().flat_map(|schedule| schedule.decisions.0.clone()).collect());
    match policy.pinned.first_missing_from(&made) {
        Some(decision) => {
            Err(Error::Usage(format!("--decisions: this model's schedule has no such choice: {decision}")))
        }
        None => Ok(schedules),
    }
}

fn for_several_levels(sources: &[Source], options: &Options, targets: &[Target]) -> Result<Compiled, Error> {
    if options.profile {
        return Err(Error::Usage("kernels are timed for one --cpu at a time".into()));
    }
    let mut weights = Weights::shared();
    let mut variants = Vec::new();
    let mut lowest = None;
    // Levels with the same register tiles pack weights alike anyway.
    let machines = Vec::from_iter(targets.iter().map(|target| target.cpu.machine()));
    let columns_if = |differs: &dyn Fn(&Machine) -> bool| machines.iter().any(differs).then_some(SHARED_PANEL_COLUMNS);
    let is_by_lane = |machine: &Machine| machine.integer_dot(|dot| dot.is_by_lane).is_some();
    let panel_columns = columns_if(&|machine| machine.lanes != machines[0].lanes);
    let integer_panel_columns = columns_if(&|machine| is_by_lane(machine) != is_by_lane(&machines[0]));
    // The same rates lead to the same choices, and so to the same weights.
    let speed = targets[targets.len() - 1].cpu.machine().speed;
    for &target in targets {
        let machine = Machine { panel_columns, integer_panel_columns, speed, ..target.cpu.machine() };
        let mut compiled = for_one_level(sources, options, target, machine, weights)?;
        weights = mem::take(&mut compiled.weights);
        let module = mem::take(&mut compiled.module);
        variants.push(Variant { target, module, stub: compiled.stub.clone() });
        lowest.get_or_insert(compiled);
    }
    let lowest = lowest.expect("there are several levels");
    let (module, stub) = levels::front(&mut variants, &lowest.prefix);
    let levels = variants.into_iter().map(|variant| (variant.target, variant.module)).collect();
    Ok(Compiled { module, weights, stub, levels, ..lowest })
}

fn refusal_of(source: &Source, refusal: impl Into<Refusal>) -> Error {
    Error::Refused(format!("{} {}", source.path.display(), refusal.into()))
}

fn open(sources: &[Source]) -> Result<Vec<Model>, Error> {
    sources.iter().map(|source| Model::open(&source.path).map_err(|cause| refusal_of(source, cause))).collect()
}

fn import(sources: &[Source], models: &[Model], options: &[Options]) -> Result<Vec<Graph>, Error> {
    let graph = |((source, model), options): ((&Source, &Model), &Options)| {
        aotc_frontend::import(model, &options.for_import()?).map_err(|refusal| refusal_of(source, refusal))
    };
    sources.iter().zip(models).zip(options).map(graph).collect()
}

fn arrange_state(sources: &[Source], graphs: &mut [Graph], options: &Options) -> Result<Vec<String>, String> {
    let ports = sources.iter().zip(graphs).map(|(source, Graph { inputs, outputs, .. })| EntryPorts {
        name: &source.entry,
        inputs,
        outputs,
    });
    aotc_runtime_stub::arrange_state(&mut Vec::from_iter(ports), &options.state)
}

/// Runs a compilation with tables of its own, on a thread that has a large stack. No handle can enter or leave it.
pub fn isolated<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || Tables::scope(work));
        thread.map_err(|error| Error::Internal(error.to_string()))?.join().unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Internal(message.unwrap_or_default().into()))
        })
    })
}
