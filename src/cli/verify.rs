//! `aotc verify`: the golden-output test of a model folder.

use super::{Report, flags::Flags, sources, table};
use crate::{
    Error, Options,
    data::{
        self, Array,
        compare::{Difference, Tolerance},
        folder::{self, DataSet, Ports},
        padding::clear_padding,
        verdict::{Criteria, Diagnosis, Verdict, steps},
    },
    pipeline::{self, Compiled, Source},
    progress::Progress,
    runner::{self, Call, Job},
};
use aotc_frontend::Model;
use aotc_runtime_stub::Entry;
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args)]
#[command(after_help = "Examples:
  aotc verify resnet
  aotc verify resnet --target aarch64
  aotc verify detector --any-order --atol 1e-6
  aotc verify encoder=first decoder=second")]
pub struct Verify {
    /// It holds model.onnx and test_data_set_K/{input,output}_I.pb, or .npy. Several become the entries of one library,
    /// and run in order in one context
    #[arg(required = true, value_name = "[ENTRY=]FOLDER")]
    folders: Vec<PathBuf>,
    /// Run only this entry's data sets
    #[arg(long)]
    entry: Option<String>,
    /// How many threads run the model; 0 means the fast physical cores
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Where another target's glibc is [default: $QEMU_LD_PREFIX, or /usr/TARGET-linux-gnu]
    #[arg(long, value_name = "FOLDER")]
    sysroot: Option<PathBuf>,
    #[command(flatten)]
    leeway: Leeway,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Args)]
#[command(next_help_heading = "Tolerance, in place of the folder's tolerance.json")]
struct Leeway {
    /// The error allowed per unit of the expected value [default: 1e-3]
    #[arg(long, value_name = "X", value_parser = bound)]
    rtol: Option<f64>,
    /// The error allowed on top of that [default: 0]
    #[arg(long, value_name = "X", value_parser = bound)]
    atol: Option<f64>,
    /// The error allowed per unit of the output's largest value that is not huge [default: 1e-4, or more with --precision or --weights]
    #[arg(long, value_name = "X", value_parser = bound)]
    scaled: Option<f64>,
    /// Let a quantized output be off by this many quantization steps
    #[arg(long, value_name = "N", default_value_t = 0)]
    steps: u32,
    /// Let rows change places, in all outputs together, as a detector's boxes may
    #[arg(long)]
    any_order: bool,
}

fn bound(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|bound: &f64| bound.is_finite() && *bound >= 0.0).ok_or("expected a number from 0 up")
}

impl Leeway {
    fn criteria(&self, folders: Tolerance) -> Criteria {
        let tolerance = Tolerance {
            rtol: self.rtol.unwrap_or(folders.rtol),
            atol: self.atol.unwrap_or(folders.atol),
            scaled: self.scaled.unwrap_or(folders.scaled),
        };
        Criteria { tolerance, steps: self.steps, any_order: self.any_order }
    }
}

/// What the model made of one data set.
struct Outcome {
    actual: Vec<Array>,
    expected: Vec<Array>,
}

/// The outcomes of all data sets, and what is needed to judge them.
struct Trial {
    outputs: Vec<String>,
    step_sizes: Vec<Option<f64>>,
    sets: Vec<(String, Result<Outcome, Error>)>,
}

/// A data set, if it could be read, and the entry that it is for.
type Exercise<'a> = (&'a Entry, Result<DataSet, Error>);

pub fn verify(arguments: &Verify) -> Result<Report, Error> {
    let folders = sources::parse(&arguments.folders)?;
    let chosen = sources::chosen(sources::names(&folders), arguments.entry.as_deref())?;
    let model_in = |folder: &Source| Ok(Source { entry: folder.entry.clone(), path: folder::model(&folder.path)? });
    let sources = folders.iter().map(model_in).collect::<Result<Vec<_>, Error>>()?;
    let options = arguments.flags.options()?;
    let mut plans = Vec::new();
    for at in chosen {
        let folder = &folders[at].path;
        plans.push((at, arguments.leeway.criteria(tolerance(folder, &options)?), folder::data_set_names(folder)?));
    }
    let progress = Progress::shown();
    let compiled = pipeline::compile(&sources, &options)?;
    let sets = plans.iter().flat_map(|(at, _, names)| exercises(&compiled, *at, &folders[*at].path, names));
    let mut outcomes = run(sets.collect(), &compiled, arguments, &progress)?.into_iter();

    let level = if compiled.levels.is_empty() { compiled.target.cpu.name() } else { "the best level that runs here" };
    let mut whole = Report::from(String::new());
    for (at, criteria, names) in plans {
        let sets = names.into_iter().zip(&mut outcomes).collect();
        let report = Trial::new(&sources[at].path, &compiled.entries[at], sets)?.report(criteria, level);
        whole.text += &(sources::heading(&sources[at]) + &report.text);
        whole.has_passed &= report.has_passed;
    }
    Ok(whole)
}

fn tolerance(folder: &Path, options: &Options) -> Result<Tolerance, Error> {
    let tolerance = folder::tolerance(folder)?;
    let tolerance = if options.reduced_precision { tolerance.for_reduced_precision() } else { tolerance };
    Ok(options.weights.map_or(tolerance, |weights| tolerance.for_weights(weights)))
}

/// The data sets of these `names`, for the entry at this position.
fn exercises<'a>(compiled: &'a Compiled, at: usize, folder: &Path, names: &[String]) -> Vec<Exercise<'a>> {
    let entry = &compiled.entries[at];
    let ports = Ports {
        inputs: entry.program.inputs.iter().map(|port| port.name.clone()).collect(),
        outputs: entry.program.outputs.iter().map(|port| port.name.clone()).collect(),
    };
    let mut sets = Vec::from_iter(names.iter().map(|name| read(&folder.join(name), &ports)));
    if let Some(mask) = &compiled.details[at].options.padding {
        sets.iter_mut().flatten().for_each(|set| clear_padding(set, &entry.program, mask));
    }
    sets.into_iter().map(|set| (entry, set)).collect()
}

fn read(path: &Path, ports: &Ports) -> Result<DataSet, Error> {
    let set = folder::data_set(path, ports)?;
    if set.inputs.len() == ports.inputs.len() && set.outputs.len() == ports.outputs.len() {
        return Ok(set);
    }
    Err(Error::Data(format!(
        "{} has {} input and {} output files, but the model needs {} and {}",
        path.display(),
        set.inputs.len(),
        set.outputs.len(),
        ports.inputs.len(),
        ports.outputs.len()
    )))
}

/// Runs the sets that could be read in one context or, if one of them fails, each in its own.
fn run(
    sets: Vec<Exercise>,
    compiled: &Compiled,
    Verify { threads, sysroot, .. }: &Verify,
    progress: &Progress,
) -> Result<Vec<Result<Outcome, Error>>, Error> {
    let together = |calls: Vec<Call>| {
        runner::run(&Job { compiled, calls, threads: *threads, sysroot: sysroot.as_deref() }, progress)
    };
    let calls = sets.iter().filter_map(|(entry, set)| Some(Call { entry, inputs: &set.as_ref().ok()?.inputs }));
    let calls = Vec::from_iter(calls);
    let results: Vec<Result<Vec<Array>, Error>> = match together(calls.clone()) {
        Ok(results) => results.into_iter().map(Ok).collect(),
        Err(error @ Error::Data(_)) => {
            // What fails with no data, such as a missing emulator, is no set's fault.
            together(Vec::new())?;
            let apart: Vec<_> = calls.iter().map(|&call| Ok(together(vec![call])?.remove(0))).collect();
            if apart.iter().all(Result::is_ok) {
                return Err(error);
            }
            apart
        }
        Err(error) => return Err(error),
    };
    let mut results = results.into_iter();
    let outcome = |(_, set): Exercise| {
        let expected = set?.outputs;
        Ok(Outcome { actual: results.next().expect("each set that was read has run")?, expected })
    };
    Ok(sets.into_iter().map(outcome).collect())
}

impl Trial {
    fn new(path: &Path, entry: &Entry, sets: Vec<(String, Result<Outcome, Error>)>) -> Result<Self, Error> {
        let model = Model::open(path).map_err(|cause| Error::cannot_read(path, cause))?;
        let ports = entry.program.outputs.iter();
        let step_sizes = ports.clone().map(|port| steps::step_size(&model, &port.name, data::dtype(port.element.code)));
        Ok(Self { outputs: ports.map(|port| port.name.clone()).collect(), step_sizes: step_sizes.collect(), sets })
    }

    fn judge(&self, outcome: &Outcome, criteria: Criteria) -> Vec<Verdict> {
        criteria.judge(&outcome.actual, &outcome.expected, &self.step_sizes)
    }

    fn report(&self, criteria: Criteria, level: &str) -> Report {
        let mut rows = vec![["data set", "output", "worst error", "of tolerance", ""].map(String::from)];
        let mut matches = 0;
        let mut relaxed = criteria;
        for (name, outcome) in &self.sets {
            let verdicts = match outcome {
                Ok(outcome) => self.judge(outcome, criteria),
                Err(error) => {
                    let message = error.to_string().lines().collect::<Vec<_>>().join(" ");
                    rows.push([name, "-", "-", "-", &format!("FAILED: {message}")].map(String::from));
                    continue;
                }
            };
            for (output, verdict) in self.outputs.iter().zip(verdicts) {
                matches += usize::from(verdict.has_passed());
                relaxed = verdict.remedy().map_or(relaxed, |remedy| relaxed.relaxed(remedy));
                let [worst, share, text] = cells(&verdict);
                rows.push([name.clone(), output.clone(), worst, share, text]);
                rows.extend(explanation(&verdict).map(|line| ["", "", "", "", &line].map(String::from)));
            }
        }
        let count = self.sets.len() * self.outputs.len();
        let mut text = format!("{}{matches} of {count} outputs match on {level}\n", table::columns("", rows));
        if matches < count && self.all_pass(relaxed) {
            let flags: Vec<String> = relaxed.flags_beyond(criteria).iter().map(ToString::to_string).collect();
            text += &format!("all would match with {}\n", flags.join(" "));
        }
        Report { text, has_passed: matches == count }
    }

    fn all_pass(&self, criteria: Criteria) -> bool {
        let passes = |outcome: &Outcome| self.judge(outcome, criteria).iter().all(Verdict::has_passed);
        self.sets.iter().all(|(_, outcome)| outcome.as_ref().is_ok_and(passes))
    }
}

fn cells(verdict: &Verdict) -> [String; 3] {
    match verdict {
        Verdict::Incomparable(mismatch) => ["-".into(), "-".into(), format!("WRONG: {mismatch}")],
        Verdict::Reordered(rows) => ["-".into(), "-".into(), format!("ok, with {rows} rows in another order")],
        Verdict::Right(difference) | Verdict::Wrong(difference, _) => {
            let Difference { worst, share, failures, first } = difference;
            [
                if *worst == 0.0 { "0".into() } else { format!("{worst:.2e}") },
                if share.is_finite() { format!("{:.1}%", 100.0 * share) } else { "-".into() },
                first.as_ref().map_or("ok".into(), |first| format!("WRONG in {failures} of its elements: {first}")),
            ]
        }
    }
}

/// The lines under a wrong output's row.
fn explanation(verdict: &Verdict) -> impl Iterator<Item = String> {
    let mut lines = Vec::new();
    if let Verdict::Wrong(_, Diagnosis { findings, remedy }) = verdict {
        lines.extend(findings.iter().cloned());
        lines.extend(remedy.map(|remedy| format!("{remedy} would accept it")));
    }
    lines.into_iter().map(|line| format!("  {line}"))
}
