//! Whole networks as AVX-512 code, on any machine.

use crate::{back_end::BackEnd, compare::same_outputs};
use aotc::Options;
use aotc_frontend::proto::{TensorProto, tensor_proto::DataType};
use aotc_interpreter::Array;
use aotc_targets::Cpu;
use prost::Message;
use std::{fs, path::Path};

/// A small model may be larger than the emulator has time for.
const MOST_QUICK_BYTES: u64 = 100_000;

fn tensors(folder: &Path, role: &str) -> Vec<TensorProto> {
    let files = (0..).map_while(|number| fs::read(folder.join(format!("test_data_set_0/{role}_{number}.pb"))).ok());
    files.map(|bytes| TensorProto::decode(&bytes[..]).unwrap()).collect()
}

#[test]
fn emulated_networks_agree_with_the_interpreter() {
    let given = std::env::var_os("AOTC_MODELS");
    let root = given.clone().map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models"), Into::into);
    let mut count = 0;
    for folder in fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()) {
        let model = folder.join("model.onnx");
        let inputs = tensors(&folder, "input");
        let outputs = tensors(&folder, "output");
        if outputs.is_empty() || (given.is_none() && model.metadata().unwrap().len() > MOST_QUICK_BYTES) {
            continue;
        }
        let array = |tensor: &TensorProto| Array { shape: tensor.dims.clone(), bytes: tensor.raw_data().into() };
        let kind = |tensor: &TensorProto| tensor.data_type().try_into().unwrap();
        let runs = [inputs.iter().map(array).collect()];
        let types: Vec<_> = outputs.iter().map(kind).collect();
        let expected: Vec<Array> = outputs.iter().map(array).collect();
        let mut levels = vec![("x86-64-v4+vnni", false)];
        // A rounded score may change which box or label is chosen.
        levels.extend(types.iter().all(|&kind| kind == DataType::Float).then_some(("x86-64-v4+bf16", true)));
        for (level, is_reduced) in levels {
            let mut options = Options::default();
            options.reduced_precision = is_reduced;
            let [interpreted, emulated] = [BackEnd::Interpreted, BackEnd::Emulated].map(|back_end| {
                let outcomes = back_end(Cpu::named(level)).run_with(options.clone(), &model, &runs, &[], outputs.len());
                let mut outcomes = outcomes.unwrap_or_else(|fault| panic!("{}: {fault}", model.display()));
                outcomes.remove(0).expect("the inputs are valid")
            });
            assert_eq!(same_outputs(&interpreted, &emulated, &types, 0.0), Ok(()), "{} on {level}", model.display());
            // Quantized networks round differently from engine to engine, so only a gross error shows here.
            assert_eq!(same_outputs(&expected, &emulated, &types, 0.05), Ok(()), "{} on {level}", model.display());
        }
        println!("{} agrees", folder.display());
        count += 1;
    }
    assert!(count > 0, "no model was found");
}
