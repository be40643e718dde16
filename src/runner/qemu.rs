//! Runs a library of another architecture under qemu-user, with no C compiler.
//!
//! The caller is a second library, written in the loop IR and linked by aotc, whose "weights" are the inputs.
//! The target's dynamic loader preloads it beside the model. Its initializer runs every data set, writes each
//! output's shape and bytes to stdout, and exits.

use super::{Job, MODEL_FAILED, take_outputs};
use crate::{Error, data::Array, output, progress::Progress};
use aotc_ir::{
    DType,
    graph::Port,
    loops::{Builder, Callee, Int, Module, Op, Type, Value},
    program::ALIGNMENT,
};
use aotc_loader::ffi::RawTensor;
use aotc_targets::Architecture;
use std::{
    env, fs,
    mem::offset_of,
    path::{Path, PathBuf},
    process::Command,
};

pub fn run(job: &Job, progress: &Progress) -> Result<Vec<Vec<Array>>, Error> {
    let architecture = job.compiled.target.architecture();
    let folder = output::scratch_folder()?;
    let (sysroot, loader) = find_loader(architecture, job.sysroot)?;
    output::write(job.compiled, &folder.path().join("libmodel.so"), progress)?;
    let caller = folder.path().join("libcaller.so");
    fs::write(&caller, Caller::library(job).map_err(Error::internal)?)
        .map_err(|error| Error::cannot_write(&caller, error))?;

    progress.stage("running under qemu");
    let emulator = format!("qemu-{}", architecture.name());
    let start = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(folder.path()).arg("-L").arg(&sysroot).arg(&loader);
        command.arg("--library-path").arg(loader.parent().unwrap_or(&sysroot));
        command.args(["--preload", "./libcaller.so", "./libmodel.so"]).output()
    };
    let done = start(&emulator).or_else(|_| start(&format!("{emulator}-static")));
    let done = done.map_err(|error| Error::Data(format!("cannot start {emulator}: {error}; install qemu-user")))?;
    let message = String::from_utf8_lossy(&done.stderr);
    match done.status.code() {
        Some(0) => take_outputs(job, &done.stdout),
        Some(MODEL_FAILED) => Err(Error::Data(message.into())),
        _ => Err(Error::Data(format!("{emulator} ended with {}: {}", done.status, message.trim()))),
    }
}

/// The root of the target's C library, and the dynamic loader in it.
fn find_loader(architecture: Architecture, sysroot: Option<&Path>) -> Result<(PathBuf, PathBuf), Error> {
    let (file, package) = match architecture {
        Architecture::X86_64 => ("ld-linux-x86-64.so.2", "libc6-amd64-cross"),
        Architecture::Aarch64 => ("ld-linux-aarch64.so.1", "libc6-arm64-cross"),
        Architecture::Wasm32 => unreachable!("WebAssembly runs under Node"),
    };
    let given = sysroot.map(PathBuf::from).or_else(|| env::var_os("QEMU_LD_PREFIX").map(PathBuf::from));
    let root = given.unwrap_or_else(|| format!("/usr/{}-linux-gnu", architecture.name()).into());
    let found = root.canonicalize().ok().and_then(|root| {
        let loader =
            ["lib", "lib64"].map(|folder| root.join(folder).join(file)).into_iter().find(|path| path.exists())?;
        Some((root, loader))
    });
    found.ok_or_else(|| {
        Error::Data(format!(
            "{} has no lib/{file}; install the target's glibc ({package} on Debian), or give --sysroot",
            root.display()
        ))
    })
}

struct Caller {
    code: Builder,
    module: Module,
    weights: Vec<u8>,
}

impl Caller {
    fn library(job: &Job) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut caller = Self { code: Builder::new(0, 1), module: Module::default(), weights: Vec::new() };
        let stdout = caller.stream(1);
        let threads = caller.code.int(job.threads.min(i32::MAX as usize) as i64);
        let context = caller.call("model_create", &[threads]);
        for inputs in &job.inputs {
            caller.run(context, inputs, &job.compiled.program.outputs, stdout);
        }
        caller.call("model_destroy", &[context]);
        caller.exit(0);

        let Self { code, mut module, weights } = caller;
        let target = job.compiled.target;
        module.export("_init".into(), code.finish());
        let object = aotc_codegen::compile(&module, target)?;
        Ok([
            aotc_codegen::shared_library(&object, target.architecture(), "libcaller.so", weights.len() as u64)?,
            weights,
        ]
        .concat())
    }

    fn call(&mut self, name: &'static str, arguments: &[Value]) -> Value {
        self.code.call_for(Type::Int, Callee::Import(name), arguments)
    }

    fn exit(&mut self, status: i32) {
        let status = self.code.int(i64::from(status));
        self.call("exit", &[status]);
    }

    fn stream(&mut self, descriptor: i64) -> Value {
        let arguments = [self.code.int(descriptor), self.code.pure(Type::Int, self.module.string("w"))];
        self.call("fdopen", &arguments)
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

    fn run(&mut self, context: Value, inputs: &[Array], ports: &[Port], stdout: Value) {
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
        let status = self.call("model_run", &arguments);
        Builder::when(self, status, |this| {
            let arguments = [this.call("model_error", &[context]), this.stream(2)];
            this.call("fputs", &arguments);
            this.exit(MODEL_FAILED);
        });
        for (at, port) in ports.iter().enumerate() {
            let code = &mut self.code;
            let rank = port.shape.len() as i32;
            let [data, shape] = [offset_of!(RawTensor, data), offset_of!(RawTensor, shape)]
                .map(|offset| code.load(DType::I64, results, field(at, offset)));
            let bits = (0..rank).fold(code.int(i64::from(port.element.bits)), |bits, axis| {
                let extent = code.load(DType::I64, shape, 8 * axis);
                code.mul(bits, extent)
            });
            let padded = code.add(bits, 7);
            let bytes = code.shr(padded, 3);
            self.write(stdout, shape, i64::from(8 * rank));
            self.write(stdout, data, bytes);
        }
    }
}

impl AsMut<Builder> for Caller {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}
