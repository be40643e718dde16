//! `aotc board-check`: a C program and a folder's golden data, for a device that has neither Rust nor Python.

use crate::{
    Error,
    data::{
        compare::{Bounds, Tolerance},
        folder::{self, DataSet},
    },
    destination::{self, Destinations, Kind, text_starts_with},
};
use aotc_loader::Tensor;
use aotc_runtime_stub::{Prefix, check_entry_name};
use clap::Args;
use std::{fs, path::PathBuf};

/// It describes the data's format.
const PROGRAM: &str = include_str!("board_check.c");
const MAGIC: &[u8; 8] = b"aotcchk2";

const PROGRAM_KIND: Kind =
    Kind::new("a check that aotc wrote", |text| text_starts_with(text, "/* Checks a library that aotc compiled"));
/// Of any version of the format.
const DATA_KIND: Kind = Kind::new("the data of a check", |data| data.starts_with(b"aotcchk"));

#[derive(Args)]
#[command(after_help = "Example:
  aotc board-check resnet -o board
  aotc resnet/model.onnx --target aarch64 -o board/libmodel.so
and in that folder on the device:
  cc -O2 check.c -o check -ldl && ./check ./libmodel.so check.data")]
pub struct BoardCheck {
    /// It holds test_data_set_K/{input,output}_I.pb, or .npy
    folder: PathBuf,
    /// Where check.c and check.data go
    #[arg(short, long, value_name = "FOLDER", default_value = ".")]
    output: PathBuf,
    /// The prefix of the library that will be checked
    #[arg(long, default_value = "model")]
    prefix: String,
    /// Which of its entries the data is for, if it has named ones
    #[arg(long)]
    entry: Option<String>,
}

pub fn write(BoardCheck { folder, output, prefix, entry }: &BoardCheck) -> Result<String, Error> {
    prefix.parse::<Prefix>().map_err(Error::Usage)?;
    entry.as_deref().map(check_entry_name).transpose().map_err(Error::Usage)?;
    let run = entry.as_ref().map_or("run".into(), |entry| format!("run_{entry}"));
    let sets = folder::data_sets(folder, &folder::declared_ports(folder))?;
    let data = encode(prefix, &run, &sets, folder::tolerance(folder)?);
    fs::create_dir_all(output).map_err(|error| Error::cannot_write(output, error))?;
    // What has been read is of neither kind.
    let mut destinations = Destinations::new([]);
    let program = destinations.with_contents(&output.join("check.c"), PROGRAM_KIND, PROGRAM.as_bytes())?;
    let data = destinations.with_contents(&output.join("check.data"), DATA_KIND, &data)?;
    destination::commit(&[program, data])?;
    Ok(format!("wrote check.c and check.data in {}\n", output.display()))
}

struct Words(Vec<u8>);

impl Words {
    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.count(tensor.dtype().code() as usize);
        self.count(tensor.shape().len());
        self.0.extend(tensor.shape().iter().flat_map(|extent| extent.to_le_bytes()));
        self.bytes(tensor.bytes());
    }
}

fn encode(prefix: &str, run: &str, sets: &[DataSet], tolerance: Tolerance) -> Vec<u8> {
    let mut words = Words(MAGIC.to_vec());
    words.bytes(prefix.as_bytes());
    words.bytes(run.as_bytes());
    words.count(sets.len());
    for set in sets {
        words.count(set.inputs.len());
        words.count(set.outputs.len());
        set.inputs.iter().for_each(|input| words.tensor(input));
        for output in &set.outputs {
            let Bounds { relative, absolute } =
                tolerance.bounds(output).unwrap_or(Bounds { relative: 0.0, absolute: 0.0 });
            words.tensor(output);
            words.0.extend([relative, absolute].into_iter().flat_map(f64::to_le_bytes));
        }
    }
    words.0
}
