//! Random calls of a decoder.

use super::decoder::{Cache, Decoder, VOCABULARY, WIDTH};
use crate::library::Call;
use aotc_interpreter::Array;
use fastrand::Rng;

/// What the state holds.
#[derive(Clone)]
struct Stream {
    /// For each sample, how many of the tokens were padding.
    padding: Vec<i64>,
    frames: i64,
    tokens: i64,
}

/// No state has this many rows or items.
const TOO_MANY: i64 = 1 << 20;

/// Why a call fails.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Before any cache is touched.
    Token,
    /// After all have been extended.
    Pick,
}

struct Script {
    decoder: Decoder,
    random: Rng,
    calls: Vec<Call>,
    /// `None` before the first call that succeeds.
    stream: Option<Stream>,
}

/// Calls of all kinds, and then runs until the cache has `long` tokens and has outgrown its memory several times.
pub fn script(decoder: Decoder, seed: u64, long: i64) -> Vec<Call> {
    let mut script = Script { decoder, random: Rng::with_seed(seed), calls: vec![Call::Save], stream: None };
    let mut saved = None;
    while script.calls.len() < long as usize / 4 {
        match script.random.u8(..25) {
            0 => script.reset(),
            1 => script.calls.push(Call::Move),
            2 | 3 => {
                script.calls.push(Call::Save);
                saved = script.stream.clone();
            }
            4 | 5 => {
                script.calls.push(Call::Restore);
                script.stream = saved.clone();
            }
            6 => script.rewind(),
            7 | 8 => script.truncate(),
            9..=11 => script.select(),
            _ => script.run_or_fail(),
        }
    }
    // A new context has no memory to spare. This stream is a batch.
    script.reset();
    script.calls.push(Call::Move);
    script.run(2, None);
    while script.stream.as_ref().is_some_and(|stream| stream.tokens < long) {
        script.run_or_fail();
        match script.random.u8(..8) {
            0 => script.truncate(),
            1..=4 => script.select(),
            _ => {}
        }
    }
    script.calls
}

fn integers(shape: &[i64], values: impl IntoIterator<Item = i64>) -> Array {
    Array { shape: shape.into(), bytes: values.into_iter().flat_map(i64::to_le_bytes).collect() }
}

impl Script {
    fn reset(&mut self) {
        self.calls.push(Call::Reset);
        self.stream = None;
    }

    /// `GroupQueryAttention` writes where its lengths say, so shorter ones take back the last tokens.
    fn rewind(&mut self) {
        if let (Cache::Grouped | Cache::GroupedHalves, Some(stream)) = (self.decoder.cache, &mut self.stream) {
            let shortest = stream.padding.iter().fold(0, |most, &padding| padding.max(most)) + 1;
            stream.tokens = self.random.i64(shortest..=stream.tokens);
        }
    }

    /// Takes back a few tokens, but none of a sample's first.
    fn truncate(&mut self) {
        let stream = self.stream.as_mut().filter(|_| self.random.u8(..6) > 0);
        let Some(stream) = stream else { return self.calls.push(Call::Truncate(TOO_MANY)) };
        let shortest = stream.padding.iter().fold(0, |most, &padding| padding.max(most)) + 1;
        stream.tokens = self.random.i64(shortest.max(stream.tokens - 20)..=stream.tokens);
        self.calls.push(Call::Truncate(stream.tokens));
    }

    /// Mostly keeps the batch's size, as beams do.
    fn select(&mut self) {
        let stream = self.stream.as_mut().filter(|_| self.random.u8(..8) > 0);
        let Some(stream) = stream else { return self.calls.push(Call::Select(vec![0, TOO_MANY])) };
        let batch = stream.padding.len();
        let count = if batch == 1 || self.random.u8(..4) == 0 { self.random.usize(1..=3) } else { batch };
        let items = Vec::from_iter((0..count).map(|_| self.random.usize(..batch)));
        stream.padding = items.iter().map(|&item| stream.padding[item]).collect();
        self.calls.push(Call::Select(items.into_iter().map(|item| item as i64).collect()));
    }

    fn run_or_fail(&mut self) {
        let fault = match self.random.u8(..10) {
            0 => Some(Fault::Token),
            1 | 2 => Some(Fault::Pick),
            _ => None,
        };
        let batch = self.random.i64(1..=3);
        self.run(batch, fault);
    }

    /// A stream that has started keeps its batch.
    fn run(&mut self, first_batch: i64, fault: Option<Fault>) {
        let random = &mut self.random;
        let count = match random.u8(..4) {
            0 => random.i64(5..40),
            1 => random.i64(2..5),
            _ => 1,
        };
        let mut stream = self.stream.clone().unwrap_or_else(|| Stream {
            padding: (0..first_batch).map(|sample| if sample == 0 { 0 } else { random.i64(0..count) }).collect(),
            frames: random.i64(1..50),
            tokens: 0,
        });
        stream.tokens += count;
        let batch = stream.padding.len() as i64;
        let mut tokens = Vec::from_iter((0..batch * count).map(|_| random.i64(0..VOCABULARY)));
        if fault == Some(Fault::Token) {
            tokens[random.usize(..(batch * count) as usize)] = VOCABULARY;
        }
        let mask = stream.padding.iter().flat_map(|&padding| (0..stream.tokens).map(move |at| (at >= padding).into()));
        let pick = if fault == Some(Fault::Pick) { VOCABULARY } else { random.i64(0..VOCABULARY) };
        let mut inputs =
            vec![integers(&[batch, count], tokens), integers(&[batch, stream.tokens], mask), integers(&[1], [pick])];
        if self.decoder.cache == Cache::Merged {
            let sound = (0..batch * stream.frames * WIDTH).flat_map(|_| (2.0 * random.f32() - 1.0).to_le_bytes());
            inputs.push(Array { shape: vec![batch, stream.frames, WIDTH], bytes: sound.collect() });
            inputs.push(Array { shape: vec![1], bytes: vec![self.stream.is_some().into()] });
        }
        self.calls.push(Call::Run(inputs));
        if fault.is_none() {
            self.stream = Some(stream);
        }
    }
}

pub fn must_fail(call: &Call) -> bool {
    let is_outside = |index: &[u8]| index == VOCABULARY.to_le_bytes();
    match call {
        Call::Run(inputs) => [&inputs[0], &inputs[2]].iter().any(|input| input.bytes.chunks(8).any(is_outside)),
        Call::Truncate(rows) => *rows == TOO_MANY,
        Call::Select(items) => items.contains(&TOO_MANY),
        _ => false,
    }
}
