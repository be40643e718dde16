//! A program that runs a model in another process, made with no C compiler.
//!
//! It is written in the loop IR and linked by aotc, and its "weights" are the inputs. It runs every data set, writes
//! each output's rank, shape and bytes to a file in its folder, and exits.

use super::job::{Call, Job, MODEL_FAILED, take_outputs};
use crate::{Error, data::Array};
use aotc_codegen::FileKind;
use aotc_ir::{
    DType,
    loops::{Builder, Callee, Int, Module, Op, Type, Value},
    program::ALIGNMENT,
};
use aotc_loader::ffi::RawTensor;
use aotc_targets::Target;
use std::{fs, mem::offset_of, path::Path, process::Output};

const OUTPUTS_FILE: &str = "outputs";
const ERROR_FILE: &str = "error";

/// On Windows it is a program that loads `model.dll`. Elsewhere it is a library to preload beside the model's.
pub fn write(job: &Job, path: &Path) -> Result<(), Error> {
    let prefix = job.compiled.prefix.to_string();
    let mut caller = Caller { prefix, code: Builder::new(0, 1), module: Module::default(), weights: Vec::new() };
    let outputs = caller.open(OUTPUTS_FILE);
    let threads = caller.code.int(job.threads.min(i32::MAX as usize) as i64);
    let context = caller.call_model("create", &[threads]);
    for &call in &job.calls {
        caller.run(context, call, outputs);
    }
    caller.call_model("destroy", &[context]);
    caller.exit(0);
    caller.module.export(aotc_codegen::ENTRY.into(), caller.code.finish());
    write_library(&caller.module, job.compiled.target, &caller.weights, path)
}

pub fn write_library(module: &Module, target: Target, weights: &[u8], path: &Path) -> Result<(), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unit = aotc_codegen::compile(module, target).map_err(Error::internal)?;
    let linked = aotc_codegen::link(unit, FileKind::Shared, &name, weights.len() as u64).map_err(Error::internal)?;
    fs::write(path, [&linked.head, weights, &linked.tail].concat()).map_err(|error| Error::cannot_write(path, error))
}

/// What the caller has left in `folder`. `program` is what was started to run it.
pub fn results(job: &Job, folder: &Path, program: &str, done: &Output) -> Result<Vec<Vec<Array>>, Error> {
    let read = |name: &str| fs::read(folder.join(name));
    match (done.status.code(), read(OUTPUTS_FILE), read(ERROR_FILE)) {
        (Some(0), Ok(outputs), _) => take_outputs(job, &outputs),
        (Some(MODEL_FAILED), _, Ok(message)) => Err(Error::Data(String::from_utf8_lossy(&message).into())),
        _ => {
            let message = String::from_utf8_lossy(&done.stderr);
            Err(Error::Data(format!("{program} ended with {}: {}", done.status, message.trim())))
        }
    }
}

struct Caller {
    prefix: String,
    code: Builder,
    module: Module,
    weights: Vec<u8>,
}

impl Caller {
    fn call(&mut self, name: &'static str, arguments: &[Value]) -> Value {
        self.code.call_for(Type::Int, Callee::Import(name), arguments)
    }

    fn call_model(&mut self, function: &str, arguments: &[Value]) -> Value {
        // The loop IR's imports are static, and the command ends soon.
        self.call(format!("model.dll!{}_{function}", self.prefix).leak(), arguments)
    }

    fn exit(&mut self, status: i32) {
        let status = self.code.int(i64::from(status));
        self.call("exit", &[status]);
    }

    fn open(&mut self, file: &str) -> Value {
        let arguments = [file, "wb"].map(|text| self.code.pure(Type::Int, self.module.string(text)));
        self.call("fopen", &arguments)
    }

    fn write(&mut self, stream: Value, data: Value, bytes: impl Int) {
        let arguments = [data, self.code.int(1), self.code.int(bytes), stream];
        self.call("fwrite", &arguments);
    }

    /// The address of a copy of `bytes`.
    fn constant(&mut self, bytes: &[u8]) -> Value {
        let start = self.code.pure(Type::Int, Op::Weights);
        let offset = self.weights.len();
        self.weights.extend(bytes);
        self.weights.resize(self.weights.len().next_multiple_of(ALIGNMENT), 0);
        self.code.add(start, offset as i64)
    }

    /// `count` zeroed `aotc_tensor`s.
    fn tensors(&mut self, count: usize) -> Value {
        let arguments = [self.code.int(count as i64), self.code.int(size_of::<RawTensor>() as i64)];
        self.call("calloc", &arguments)
    }

    fn run(&mut self, context: Value, Call { entry, inputs }: Call, outputs: Value) {
        let ports = &entry.program.outputs;
        let field = |tensor: usize, offset: usize| (tensor * size_of::<RawTensor>() + offset) as i32;
        let [given, results] = [inputs.len(), ports.len()].map(|count| self.tensors(count));
        for (at, input) in inputs.iter().enumerate() {
            let extents: Vec<u8> = input.shape().iter().flat_map(|extent| extent.to_le_bytes()).collect();
            let data = self.constant(input.bytes());
            let shape = self.constant(&extents);
            let code = &mut self.code;
            code.store(DType::I64, given, field(at, offset_of!(RawTensor, data)), data);
            code.store(DType::I64, given, field(at, offset_of!(RawTensor, capacity)), input.bytes().len() as i64);
            code.store(DType::I64, given, field(at, offset_of!(RawTensor, shape)), shape);
            code.store(DType::I32, given, field(at, offset_of!(RawTensor, rank)), input.shape().len() as i64);
            code.store(DType::I32, given, field(at, offset_of!(RawTensor, dtype)), i64::from(input.dtype().code()));
        }
        let arguments =
            [context, given, self.code.int(inputs.len() as i64), results, self.code.int(ports.len() as i64)];
        let status = self.call_model(&entry.function_name("run"), &arguments);
        Builder::when(self, status, |this| {
            let arguments = [this.call_model("error", &[context]), this.open(ERROR_FILE)];
            this.call("fputs", &arguments);
            this.exit(MODEL_FAILED);
        });
        for (at, port) in ports.iter().enumerate() {
            let code = &mut self.code;
            // An output that lacks some axes has ones in their place, behind its extents.
            let most_axes = port.shape.len() as i32;
            let [data, shape] = [offset_of!(RawTensor, data), offset_of!(RawTensor, shape)]
                .map(|offset| code.load(DType::I64, results, field(at, offset)));
            let bits = (0..most_axes).fold(code.int(i64::from(port.element.bits)), |bits, axis| {
                let extent = code.load(DType::I64, shape, 8 * axis);
                code.mul(bits, extent)
            });
            let padded = code.add(bits, 7);
            let bytes = code.shr(padded, 3);
            let rank_field = code.add(results, i64::from(field(at, offset_of!(RawTensor, rank))));
            let rank = code.load(DType::I32, rank_field, 0);
            let shape_bytes = code.mul(rank, 8);
            self.write(outputs, rank_field, 4);
            self.write(outputs, shape, shape_bytes);
            self.write(outputs, data, bytes);
        }
    }
}

impl AsMut<Builder> for Caller {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}
