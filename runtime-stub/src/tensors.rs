//! The caller's `aotc_tensor`s: checking the inputs, and describing and placing the outputs.

use crate::{
    context::{BUFFER_BYTES, CAPACITY, OUTPUT_TENSORS, Status, Words},
    driver::Driver,
};
use aotc_ir::{
    Binary, DType, Dim,
    dim::SYMBOL_LIMIT,
    expr::list,
    graph::Port,
    loops::{Builder, Value},
    lower::Integers,
};
use std::collections::BTreeMap;

/// The fields of `aotc_tensor`, and its size.
const DATA: i32 = 0;
const DATA_CAPACITY: i32 = 8;
const SHAPE: i32 = 16;
const RANK: i32 = 24;
const DTYPE: i32 = 28;
const TENSOR_BYTES: i32 = 32;

fn type_of(port: &Port) -> String {
    format!("{}[{}]", port.element.name, list(&port.shape))
}

impl Driver<'_> {
    fn tensor(&mut self, array: Value, number: usize) -> Value {
        self.code.field(array, TENSOR_BYTES * number as i32)
    }

    fn bytes_of(&mut self, port: &Port) -> Value {
        let bits = self.product(&[&port.shape[..], &[Dim::from(port.element.bits as usize)]].concat());
        let padded = self.code.add(bits, 7);
        self.code.shr(padded, 3)
    }

    fn expect(&mut self, value: Value, expected: impl aotc_ir::loops::Int, message: &str) {
        let differs = self.code.ne(value, expected);
        self.fail_if(differs, Status::BadArgument, message);
    }

    /// Checks that there are `ports.len()` tensors at `array`.
    pub fn check_array(&mut self, role: &str, ports: &[Port], array: Value, count: Value) {
        self.expect(count, ports.len() as i64, &format!("{role}_count must be {}", ports.len()));
        if !ports.is_empty() {
            self.fail_unless(array, Status::BadArgument, &format!("{role}s is NULL"));
        }
    }

    /// Checks every input, notes where its data is, and gives the symbols in its shape their values.
    pub fn accept_inputs(&mut self, array: Value) {
        let mut first_seen = BTreeMap::new();
        for (number, port) in self.shared.program.inputs.iter().enumerate() {
            let tensor = self.tensor(array, number);
            let name = format!("the input {:?}", port.name);
            let [dtype, rank] = [DTYPE, RANK].map(|field| self.code.load(DType::I32, tensor, field));
            self.expect(
                dtype,
                i64::from(port.element.code),
                &format!("{name} must be {}, whose dtype is {}", type_of(port), port.element.code),
            );
            self.expect(
                rank,
                port.shape.len() as i64,
                &format!("{name} must have rank {}: it is {}", port.shape.len(), type_of(port)),
            );
            let [data, capacity, shape] = [DATA, DATA_CAPACITY, SHAPE].map(|field| self.code.get(tensor, field));
            if !port.shape.is_empty() {
                self.fail_unless(shape, Status::BadArgument, &format!("the shape of {name} is NULL"));
            }
            for (axis, &extent) in port.shape.iter().enumerate() {
                let given = self.code.get(shape, 8 * axis as i32);
                let place = format!("axis {axis} of {name}");
                if let Some(var) = extent.as_var().filter(|var| !first_seen.contains_key(var)) {
                    let is_size = self.code.unsigned(Binary::Le, given, SYMBOL_LIMIT);
                    self.fail_unless(
                        is_size,
                        Status::BadArgument,
                        &format!("{place} must be between 0 and {SYMBOL_LIMIT}"),
                    );
                    self.set_symbol(var, given);
                    first_seen.insert(var, place);
                } else {
                    let like =
                        extent.as_var().map_or(String::new(), |var| format!(", the same as {}", first_seen[&var]));
                    let expected = self.integer(extent);
                    self.expect(given, expected, &format!("{place} must be {extent}{like}: it is {}", type_of(port)));
                }
            }
            let too_small = format!("the capacity of {name} is less than its shape needs");
            let bytes = self.checked(Status::BadArgument, &too_small, |this| this.bytes_of(port));
            let is_short = self.code.unsigned(Binary::Lt, capacity, bytes);
            self.fail_if(is_short, Status::BadArgument, &too_small);
            let is_present = self.code.select(bytes, data, 1);
            self.fail_unless(is_present, Status::BadArgument, &format!("the data of {name} is NULL"));
            self.code.set(self.context, self.shared.layout.input(number), data);
        }
    }

    /// Describes every output before any can fail, so that a caller whose buffer is too small can retry.
    pub fn place_outputs(&mut self) {
        let context = self.context;
        let layout = self.shared.layout;
        let ports = &self.shared.program.outputs;
        let array = self.code.get(context, OUTPUT_TENSORS);
        let sizes: Vec<Value> = self.sizes(|this| ports.iter().map(|port| this.bytes_of(port)).collect());
        for (number, port) in ports.iter().enumerate() {
            let tensor = self.tensor(array, number);
            let shape = self.code.field(context, layout.output_shapes[number]);
            for (axis, &extent) in (0..).zip(&port.shape) {
                let extent = self.integer(extent);
                self.code.set(shape, 8 * axis, extent);
            }
            self.code.set(tensor, SHAPE, shape);
            self.code.store(DType::I32, tensor, RANK, port.shape.len() as i64);
            self.code.store(DType::I32, tensor, DTYPE, i64::from(port.element.code));
        }
        for (number, (port, bytes)) in ports.iter().zip(sizes).enumerate() {
            let tensor = self.tensor(array, number);
            let [given, capacity] = [DATA, DATA_CAPACITY].map(|field| self.code.get(tensor, field));
            let data = Builder::branch(self, capacity, |this, is_callers| {
                if !is_callers {
                    return vec![this.own_output(number, bytes)];
                }
                this.fail_unless(
                    given,
                    Status::BadArgument,
                    &format!("the output {:?} has a capacity, but its data is NULL", port.name),
                );
                let is_short = this.code.unsigned(Binary::Lt, capacity, bytes);
                this.fail_if(
                    is_short,
                    Status::OutputTooSmall,
                    &format!("the capacity of the output {:?} is less than its shape needs", port.name),
                );
                vec![given]
            });
            self.code.set(tensor, DATA, data[0]);
            self.code.set(context, layout.output(number), data[0]);
        }
    }

    /// Context memory for an output: its first buffer, unless an input lies in that.
    fn own_output(&mut self, number: usize, bytes: Value) -> Value {
        let context = self.context;
        let layout = self.shared.layout;
        let code = &mut self.code;
        let first = code.field(context, layout.output_buffers(number));
        let start = code.get(first, 0);
        let capacity = code.get(first, CAPACITY);
        let zero = code.int(0);
        let inputs = code.field(context, layout.input(0));
        let count = code.int(self.shared.program.inputs.len() as i64);
        let is_read = Builder::count(code, count, &[zero], |code, input, is_read| {
            let offset = code.mul(input, 8);
            let word = code.add(inputs, offset);
            let data = code.get(word, 0);
            let distance = code.sub(data, start);
            let is_inside = code.unsigned(Binary::Lt, distance, capacity);
            vec![code.or(is_read[0], is_inside)]
        });
        let skipped = code.mul(is_read[0], i64::from(BUFFER_BYTES));
        let buffer = code.add(first, skipped);
        let at_least_one = code.max(bytes, 1);
        self.grow(buffer, at_least_one, zero)
    }
}
