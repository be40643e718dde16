//! Random ONNX graphs: the optimized code of each back end against the unoptimized graph in the interpreter.

mod arithmetic;
mod case;
mod control;
mod encode;
mod findings;
mod generator;
mod holes;
mod integers;
mod layers;
mod less_work;
mod loops;
mod math;
mod quantized;
mod shrink;
mod sizes;
mod views;

use crate::{back_end::BackEnd, compare::same_outputs, isolated, seeds};
use aotc_interpreter::{Array, Stop, run_graph};
use aotc_ir::{graph::Graph, passes::hoist_checks};
use aotc_targets::Cpu;
use case::Case;
use std::{collections::BTreeMap, fs, path::Path};

/// Relative to an output's largest element. Winograd's rounding comes closest to it.
const TOLERANCE: f64 = 1e-4;

const QUICK_SEEDS: std::ops::Range<u64> = 0..120;
/// The generator undoes each step that the importer refuses, so a whole graph is seldom refused.
const SEEDS_PER_REFUSAL: usize = 10;

/// What the interpreter makes of a case.
struct Reference {
    runs: Vec<Vec<Array>>,
    results: Vec<Expected>,
}

enum Expected {
    Outputs(Vec<Array>),
    /// The outputs without holes, and the runs that show which elements the holes reach.
    OutsideHoles(Vec<Array>, Vec<Vec<Array>>),
    Failure(String),
    /// A bad index goes unnoticed if fusion has dropped the element that it was for.
    AnythingButACrash,
}

fn shapes(inputs: &[Array]) -> Vec<&[i64]> {
    inputs.iter().map(|input| &input.shape[..]).collect()
}

impl Reference {
    /// `None` if the importer refuses the model.
    fn new(case: &Case) -> Result<Option<Self>, String> {
        isolated(|| Some(Self::of_graph(case, &hoist_checks(&case.import().ok()?))))?.transpose()
    }

    fn of_graph(case: &Case, graph: &Graph) -> Result<Self, String> {
        let run = |inputs: &Vec<Array>| match run_graph(graph, inputs) {
            Ok(outputs) => Ok(Expected::Outputs(outputs)),
            Err(Stop::Check(message)) => Ok(Expected::Failure(message.to_string())),
            Err(Stop::Lookup(_)) => Ok(Expected::AnythingButACrash),
            Err(Stop::Undefined(message)) => Err(format!("{message}, for inputs of {:?}", shapes(inputs))),
        };
        let mut runs = case.runs();
        let mut results = runs.iter().map(run).collect::<Result<Vec<_>, String>>()?;
        if let Expected::Outputs(clean) = &results[0]
            && let Some([holed, marked]) = holes::with_holes(case, &runs[0])
            && let [Expected::Outputs(first), Expected::Outputs(second)] = [run(&holed)?, run(&marked)?]
            && [&first, &second].iter().all(|outputs| shapes(outputs) == shapes(clean))
        {
            results.push(Expected::OutsideHoles(clean.clone(), vec![first, second]));
            runs.push(holed);
        }
        Ok(Self { runs, results })
    }

    /// Each run that succeeds becomes a folder of its own.
    fn keep(&self, case: &Case, stem: &Path) {
        for (number, (inputs, result)) in self.runs.iter().zip(&self.results).enumerate() {
            if let Expected::Outputs(outputs) = result {
                case.keep(&stem.with_extension(number.to_string()), inputs, outputs);
            }
        }
    }

    fn check(&self, case: &Case, back_end: BackEnd) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        let model = folder.path().join("model.onnx");
        fs::write(&model, case.encode()).unwrap();
        let outcomes = back_end.run(&model, &self.runs, &case.input_types(), case.outputs.len())?;
        for ((inputs, expected), actual) in self.runs.iter().zip(&self.results).zip(outcomes) {
            let verdict = match (expected, actual) {
                (Expected::Outputs(expected), Some(actual)) => {
                    same_outputs(expected, &actual, &case.output_types(), TOLERANCE)
                }
                (Expected::OutsideHoles(clean, spoiled), Some(actual)) => {
                    let actual = holes::outside_reach(case, clean, spoiled, actual);
                    same_outputs(clean, &actual, &case.output_types(), TOLERANCE)
                        .map_err(|fault| format!("beside holes, {fault}"))
                }
                (Expected::Outputs(_) | Expected::OutsideHoles(..), None) => Err("the run fails".into()),
                (Expected::Failure(message), Some(_)) => Err(format!("the run succeeds in spite of: {message}")),
                _ => Ok(()),
            };
            verdict.map_err(|fault| format!("{fault}, for inputs of {:?}", shapes(inputs)))?;
        }
        Ok(())
    }
}

/// What is wrong with a case, in the interpreter alone if there is no back end.
fn fault(case: &Case, back_end: Option<BackEnd>) -> Option<String> {
    match Reference::new(case) {
        Ok(reference) => reference?.check(case, back_end?).err(),
        Err(fault) => back_end.is_none().then_some(fault),
    }
}

fn report(seed: u64, case: Case, back_end: Option<BackEnd>, message: String) {
    let (case, message) = shrink::shrink(case, message, |smaller| fault(smaller, back_end));
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}.onnx"));
    fs::write(&path, case.encode()).unwrap();
    println!("seed {seed} fails on {back_end:?}: {message}\n{case}  saved as {}", path.display());
}

#[test]
fn random_graphs_agree_with_the_interpreter() {
    let chosen = std::env::var("AOTC_BACK_ENDS").map(|names| match &names[..] {
        "all" => BackEnd::available(),
        names => names.split(',').map(BackEnd::named).collect(),
    });
    let available = BackEnd::available();
    let mut failed = Vec::new();
    let mut counts = BTreeMap::<String, usize>::new();
    for seed in seeds(QUICK_SEEDS) {
        let case = isolated(|| generator::generate(seed)).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        // Unless told otherwise, each graph gets this machine's own level, and two of the others in turn.
        let mut back_ends = chosen.clone().unwrap_or_else(|_| {
            let (own, others) = available.split_first().expect("this machine can run something");
            vec![*own, others[2 * seed as usize % others.len()], others[(2 * seed as usize + 1) % others.len()]]
        });
        let levels: Vec<Cpu> = Cpu::all().collect();
        back_ends.push(BackEnd::Rescheduled(levels[seed as usize % levels.len()], seed));
        let mut count = |what: String| *counts.entry(what).or_default() += 1;
        let failure = match Reference::new(&case) {
            Err(message) => Some((None, message)),
            Ok(None) => {
                count("refused".into());
                None
            }
            Ok(Some(reference)) => {
                count(
                    if matches!(reference.results[0], Expected::Outputs(_)) {
                        "graphs"
                    } else {
                        "graphs that fail their checks"
                    }
                    .into(),
                );
                if let Some(folder) = std::env::var_os("AOTC_KEEP").filter(|_| case.is_defined_by_onnx()) {
                    reference.keep(&case, &Path::new(&folder).join(format!("seed_{seed}")));
                }
                back_ends.into_iter().find_map(|back_end| {
                    count(if matches!(back_end, BackEnd::Rescheduled(..)) {
                        "random schedules".into()
                    } else {
                        format!("{back_end:?}")
                    });
                    Some((Some(back_end), reference.check(&case, back_end).err()?))
                })
            }
        };
        if let Some((back_end, message)) = failure {
            report(seed, case, back_end, message);
            failed.push(seed);
        }
    }
    println!("{counts:?}");
    assert_eq!(failed, [0; 0], "these seeds fail");
    let counted = |what: &str| counts.get(what).copied().unwrap_or(0);
    let total = seeds(QUICK_SEEDS).count();
    assert!(counted("refused") <= total.div_ceil(SEEDS_PER_REFUSAL), "too many graphs are refused");
    assert!(counted("graphs") >= total.div_ceil(2), "too few graphs ran");
}
