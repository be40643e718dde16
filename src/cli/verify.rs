//! `aotc verify`: the golden-output test of a model folder.

use super::{Report, flags::Flags, table};
use crate::{
    Error, Options,
    data::{
        compare::Difference,
        folder::{self, Ports},
    },
    pipeline,
    progress::Progress,
    runner::{self, Job},
};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[command(after_help = "Examples:\n  aotc verify resnet\n  aotc verify resnet --target aarch64")]
pub struct Verify {
    /// It holds model.onnx and test_data_set_K/{input,output}_I.pb, or .npy
    folder: PathBuf,
    /// How many threads run the model; 0 means every core
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Where another target's glibc is [default: $QEMU_LD_PREFIX, or /usr/TARGET-linux-gnu]
    #[arg(long, value_name = "FOLDER")]
    sysroot: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub fn verify(arguments: &Verify) -> Result<Report, Error> {
    let Verify { folder, threads, sysroot, flags } = arguments;
    let model = folder::model(folder)?;
    let tolerance = folder::tolerance(folder)?;
    let progress = Progress::shown();
    let compiled = pipeline::compile(&model, &Options { prefix: Options::default().prefix, ..flags.options() })?;
    let inputs = compiled.program.inputs.len();
    let outputs = &compiled.program.outputs;
    let ports = Ports {
        inputs: compiled.program.inputs.iter().map(|port| port.name.clone()).collect(),
        outputs: outputs.iter().map(|port| port.name.clone()).collect(),
    };
    let sets = folder::data_sets(folder, &ports)?;
    if let Some(set) = sets.iter().find(|set| (set.inputs.len(), set.outputs.len()) != (inputs, outputs.len())) {
        return Err(Error::Data(format!(
            "{} has {} input and {} output files, but the model needs {inputs} and {}",
            folder.join(&set.name).display(),
            set.inputs.len(),
            set.outputs.len(),
            outputs.len()
        )));
    }
    let inputs = sets.iter().map(|set| &set.inputs[..]).collect();
    let results =
        runner::run(&Job { compiled: &compiled, inputs, threads: *threads, sysroot: sysroot.as_deref() }, &progress)?;

    let mut rows = Vec::new();
    let mut wrong = 0;
    for (set, results) in sets.iter().zip(&results) {
        for ((port, actual), expected) in outputs.iter().zip(results).zip(&set.outputs) {
            let difference = tolerance.compare(actual, expected);
            wrong += usize::from(!difference.as_ref().is_ok_and(|difference| difference.failures == 0));
            let [worst, share, verdict] = cells(difference);
            rows.push([set.name.clone(), port.name.clone(), worst, share, verdict]);
        }
    }
    let count = rows.len();
    let heading = ["data set", "output", "worst error", "of tolerance", ""].map(String::from);
    let table = table::columns("", [heading].into_iter().chain(rows));
    let level = if compiled.levels.is_empty() { compiled.target.cpu.name() } else { "the best level that runs here" };
    let text = format!("{table}{} of {count} outputs match on {level}\n", count - wrong);
    Ok(Report { text, has_passed: wrong == 0 })
}

fn cells(difference: Result<Difference, String>) -> [String; 3] {
    match difference {
        Err(mismatch) => ["-".into(), "-".into(), format!("WRONG: {mismatch}")],
        Ok(Difference { worst, share, failures, first }) => [
            if worst == 0.0 { "0".into() } else { format!("{worst:.2e}") },
            if share.is_finite() { format!("{:.1}%", 100.0 * share) } else { "-".into() },
            first.map_or("ok".into(), |first| format!("WRONG in {failures} of its elements: {first}")),
        ],
    }
}
