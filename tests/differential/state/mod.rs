//! Random calls of decoders that keep their caches with `--state`, beside their stateless libraries.
//!
//! The state is read after every call. Each run is then repeated by the stateless library from the state before it, so
//! rounding does not add up and a lost row shows in the call that loses it.

mod decoder;
mod script;

use crate::{
    back_end::options,
    library::{Call, Library, Outcome, can_run},
    seeds,
};
use aotc::data::compare::{Pair, Tolerance};
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::Array;
use aotc_loader::{DType, Tensor};
use aotc_targets::{Architecture, Cpu};
use decoder::{Cache, Decoder, SHARED_HEADS, Weights};
use prost::Message;
use std::{fs, path::Path};

/// Those that are no state.
const OUTPUTS: usize = 2;
/// The tokens that a cache grows to. Under qemu each takes far longer.
const LONG: i64 = 300;
const LONG_UNDER_QEMU: i64 = 100;

/// A run of the stateful library.
struct Run {
    /// Its position in the script.
    call: usize,
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    before: Vec<Array>,
    after: Vec<Array>,
}

struct Trial<'a> {
    decoder: Decoder,
    model: &'a Path,
    cpu: Cpu,
    random_schedule: Option<u64>,
}

impl Trial<'_> {
    fn empty_state(&self, batch: i64) -> Vec<Array> {
        let empty = Array { shape: vec![batch, SHARED_HEADS, 0, self.decoder.head_size], bytes: Vec::new() };
        vec![empty; self.decoder.states()]
    }

    fn input_types(&self) -> Vec<DataType> {
        self.decoder.inputs().into_iter().map(|(_, element, _)| element).collect()
    }

    /// What each call gives, and the state after it.
    fn with_state(&self, script: &[Call]) -> Result<Vec<(Outcome, Vec<Array>)>, String> {
        let mut options = options(self.cpu);
        options.state = vec![("past.*".into(), "present.*".into())];
        options.random_schedule = self.random_schedule;
        let states = self.decoder.states();
        let types = &self.input_types();
        let library = Library { cpu: self.cpu, model: self.model, options, types, outputs: OUTPUTS, states };
        // Reading the state might mend it, so the script runs again without that, in memory that has been used.
        let watched = script.iter().flat_map(|call| [call.clone(), Call::Show]);
        let mut outcomes = library.call(&Vec::from_iter(watched.chain([Call::Reset]).chain(script.iter().cloned())))?;
        let unwatched = outcomes.split_off(2 * script.len() + 1);
        let watched = outcomes.as_chunks().0.iter().cloned();
        let watched = Vec::from_iter(watched.map(|[outcome, state]| (outcome, state.unwrap_or_default())));
        match watched.iter().zip(&unwatched).position(|((first, _), second)| first != second) {
            Some(call) => Err(format!("call {call} gives another result the second time")),
            None => Ok(watched),
        }
    }

    /// Checks every call but the runs that succeed, and gives those.
    fn successful_runs(&self, script: &[Call]) -> Result<Vec<Run>, String> {
        let mut runs = Vec::new();
        let mut before = self.empty_state(0);
        let mut saved = Vec::new();
        for (position, (call, (outcome, after))) in script.iter().zip(self.with_state(script)?).enumerate() {
            if outcome.is_none() != script::must_fail(call) {
                return Err(format!("call {position} has the wrong status"));
            }
            let is_right = match (call, outcome) {
                (Call::Run(inputs), Some(outputs)) => {
                    let has_started = !before[0].bytes.is_empty();
                    let before = if has_started { before } else { self.empty_state(inputs[0].shape[0]) };
                    runs.push(Run { call: position, inputs: inputs.clone(), outputs, before, after: after.clone() });
                    true
                }
                (Call::Reset, _) => after == self.empty_state(0),
                (Call::Restore, _) => after == saved,
                (Call::Truncate(rows), Some(_)) => {
                    let (growing, steady) = before.split_at(self.decoder.growing_states());
                    let kept = Vec::from_iter(0..*rows);
                    after.iter().cloned().eq(growing.iter().map(|old| gathered(old, 2, &kept)).chain(steady.to_vec()))
                }
                (Call::Select(items), Some(_)) => {
                    after.iter().cloned().eq(before.iter().map(|old| gathered(old, 0, items)))
                }
                _ => after == before,
            };
            if !is_right {
                return Err(format!("call {position}, which is no successful run, leaves the wrong state"));
            }
            if let Call::Save = call {
                saved = after.clone();
            }
            before = after;
        }
        Ok(runs)
    }

    fn check(&self, script: &[Call]) -> Result<(), String> {
        let runs = self.successful_runs(script)?;
        let states = self.decoder.states();
        let state_type = self.decoder.state_type();
        let types = &[self.input_types(), vec![state_type; states]].concat();
        let options = options(self.cpu);
        let stateless =
            Library { cpu: self.cpu, model: self.model, options, types, outputs: OUTPUTS + states, states: 0 };
        let calls = Vec::from_iter(runs.iter().map(|run| Call::Run([&run.inputs[..], &run.before].concat())));
        for (run, outcome) in runs.iter().zip(stateless.call(&calls)?) {
            let outcome = outcome.ok_or_else(|| format!("the stateless library fails call {}", run.call))?;
            let (outputs, presents) = outcome.split_at(OUTPUTS);
            for (number, (actual, expected)) in run.outputs.iter().zip(outputs).enumerate() {
                agree(actual, expected, DataType::Float)
                    .map_err(|fault| format!("call {}, output {number}: {fault}", run.call))?;
            }
            for (number, present) in presents.iter().enumerate() {
                // The only empty one is a marker, with a batch of 0.
                let expected = if present.bytes.is_empty() { &run.before[number] } else { present };
                agree(&run.after[number], expected, state_type)
                    .map_err(|fault| format!("call {}, state {number}: {fault}", run.call))?;
            }
        }
        Ok(())
    }
}

/// The slices of `array` at these positions along `axis`.
fn gathered(array: &Array, axis: usize, positions: &[i64]) -> Array {
    let blocks: i64 = array.shape[..axis].iter().product();
    let block_bytes = array.bytes.len() / blocks as usize;
    let slice_bytes = block_bytes / array.shape[axis] as usize;
    let mut gathered = Array { shape: array.shape.clone(), bytes: Vec::new() };
    gathered.shape[axis] = positions.len() as i64;
    for block in array.bytes.chunks(block_bytes) {
        for &position in positions {
            gathered.bytes.extend(&block[position as usize * slice_bytes..][..slice_bytes]);
        }
    }
    gathered
}

/// Within the default tolerance of `aotc verify`.
fn agree(actual: &Array, expected: &Array, element: DataType) -> Result<(), String> {
    if actual == expected {
        return Ok(());
    }
    let dtype = DType::from_code(element.into()).expect("it is a float type");
    let [actual, expected] =
        [actual, expected].map(|each| Tensor::from_bytes(dtype, &each.shape, &each.bytes[..]).unwrap());
    Pair::new(&actual, &expected, Tolerance::default().bounds(&expected))?.difference().first.map_or(Ok(()), Err)
}

fn is_under_qemu(cpu: Cpu) -> bool {
    cpu.architecture() == Architecture::Aarch64 && !cpu.runs_here()
}

/// The levels that `AOTC_BACK_ENDS` names, or else all that can run. Node may lack relaxed SIMD.
fn levels(decoder: Decoder) -> Vec<Cpu> {
    let named = std::env::var("AOTC_BACK_ENDS").ok().filter(|names| names != "all");
    // The higher levels of aarch64 add instructions for narrow types alone.
    let is_narrow = decoder.weights != Weights::Floats || decoder.cache == Cache::GroupedHalves;
    let repeats = |cpu: Cpu| is_under_qemu(cpu) && !is_narrow && cpu != Cpu::named("armv8-a");
    let is_chosen = |cpu: &Cpu| match &named {
        Some(names) => names.split(',').any(|name| name == cpu.name()),
        None => can_run(*cpu) && !repeats(*cpu) && !cpu.name().starts_with("relaxed"),
    };
    Cpu::all().filter(is_chosen).collect()
}

fn agrees_everywhere(cache: Cache, weights: Weights, head_size: i64) {
    let decoder = Decoder { cache, weights, head_size };
    let folder = tempfile::tempdir().unwrap();
    let model = &folder.path().join("model.onnx");
    fs::write(model, decoder.model().encode_to_vec()).unwrap();
    for seed in seeds(0..1) {
        let rescheduled = (Cpu::native().unwrap(), Some(seed));
        for (cpu, random_schedule) in levels(decoder).into_iter().map(|cpu| (cpu, None)).chain([rescheduled]) {
            let long = if is_under_qemu(cpu) { LONG_UNDER_QEMU } else { LONG };
            // Each level gets calls of its own.
            let own_seed = cpu.name().bytes().fold(seed, |sum, byte| sum + u64::from(byte));
            let script = script::script(decoder, own_seed, long);
            let result = Trial { decoder, model, cpu, random_schedule }.check(&script);
            assert_eq!(result, Ok(()), "seed {seed} on {}, with the random schedule {random_schedule:?}", cpu.name());
        }
    }
}

#[test]
fn a_concatenated_cache_with_grouped_heads() {
    agrees_everywhere(Cache::Concat, Weights::Floats, 20);
}

#[test]
fn group_query_attention() {
    agrees_everywhere(Cache::Grouped, Weights::Floats, 32);
}

#[test]
fn a_float16_cache() {
    agrees_everywhere(Cache::GroupedHalves, Weights::Floats, 16);
}

#[test]
fn the_standard_attention() {
    agrees_everywhere(Cache::Attention, Weights::Floats, 24);
}

#[test]
fn weights_of_eight_bits() {
    agrees_everywhere(Cache::Concat, Weights::Bytes, 16);
}

#[test]
fn weights_of_four_bits() {
    agrees_everywhere(Cache::Grouped, Weights::Nibbles, 16);
}

#[test]
fn a_cache_that_does_not_change() {
    agrees_everywhere(Cache::Merged, Weights::Floats, 16);
}
