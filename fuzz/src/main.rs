//! Any bytes import to a valid graph or are refused: no panic, no hang and no runaway memory.

#![no_main]

mod mutate;
mod values;
mod vocabulary;

use aotc_frontend::{Model, Options, proto::ModelProto};
use fastrand::Rng;
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
use prost::Message;

/// As in the compiler.
const STACK_BYTES: usize = 256 << 20;

fn import(bytes: &[u8]) {
    let _tables = aotc_ir::Tables::open();
    let Ok(model) = Model::decode(bytes.to_vec().into(), None) else { return };
    if let Ok(graph) = aotc_frontend::import(&model, &Options::default()) {
        graph.verify().expect("an imported graph is valid");
        vocabulary::learn(&model.proto);
    }
}

/// Writes `model` at the start of `buffer` if it fits, and returns its length.
fn store(model: &ModelProto, mut buffer: &mut [u8]) -> Option<usize> {
    model.encode(&mut buffer).ok().map(|()| model.encoded_len())
}

fuzz_target!(|bytes: &[u8]| {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || import(bytes));
        thread.expect("a thread can be started");
    })
});

// Changed bytes rarely get past protobuf, so most changes are made to the decoded model.
fuzz_mutator!(|buffer: &mut [u8], length: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let decoded = ModelProto::decode(&buffer[..length]).ok().filter(|_| rng.u8(..16) != 0);
    let stored = decoded.and_then(|mut model| {
        mutate::model(&mut model, &mut rng);
        store(&model, &mut buffer[..most])
    });
    stored.unwrap_or_else(|| fuzzer_mutate(buffer, length, most))
});

fuzz_crossover!(|first: &[u8], second: &[u8], buffer: &mut [u8], seed: u32| {
    // Joined models are slow, and would crowd out the rest.
    if !seed.is_multiple_of(16) {
        return 0;
    }
    let (Ok(mut model), Ok(other)) = (ModelProto::decode(first), ModelProto::decode(second)) else { return 0 };
    mutate::append(&mut model, other, &mut Rng::with_seed(seed.into()));
    store(&model, buffer).unwrap_or(0)
});
