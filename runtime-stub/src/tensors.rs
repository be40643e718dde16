//! The caller's `aotc_tensor`s: checking the inputs, and describing and placing the outputs.

use crate::{
    context::{ADDRESS, BUFFER_BYTES, CAPACITY, OFFERS, OUTPUT_TENSORS, Status},
    driver::Driver,
    error_text::ErrorText,
    words::Words,
};
use aotc_ir::{
    Binary, DType, Dim, Var,
    dim::SYMBOL_LIMIT,
    expr::list,
    graph::Port,
    loops::{Builder, Value},
    lower::Integers,
};
use std::collections::BTreeMap;

/// The fields of `aotc_tensor`, and its size.
pub const DATA: i32 = 0;
pub const DATA_CAPACITY: i32 = 8;
const SHAPE: i32 = 16;
const RANK: i32 = 24;
const DTYPE: i32 = 28;
const TENSOR_BYTES: i32 = 32;

/// For each symbol that has its value, the axis that gave it, in words.
pub type Origins = BTreeMap<Var, String>;

pub fn type_of(port: &Port) -> String {
    format!("{}[{}]", port.element.name, list(&port.shape))
}

pub fn tensor_at(driver: &mut Driver, array: Value, number: usize) -> Value {
    driver.code.field(array, TENSOR_BYTES * number as i32)
}

pub fn bytes_of(driver: &mut Driver, port: &Port) -> Value {
    let element_bits = Dim::from(port.element.bits as usize);
    let bits = driver.product(&[&port.shape[..], &[element_bits]].concat());
    let padded = driver.code.add(bits, 7);
    driver.code.shr(padded, 3)
}

/// Likewise, with the extents that are at `shape`.
pub fn bytes_at(driver: &mut Driver, port: &Port, shape: Value) -> Value {
    let mut bits = driver.code.int(i64::from(port.element.bits));
    for axis in 0..port.shape.len() as i32 {
        let extent = driver.code.get(shape, 8 * axis);
        bits = driver.multiply(bits, extent);
    }
    let padded = driver.code.add(bits, 7);
    driver.code.shr(padded, 3)
}

/// Checks that there are `expected` tensors at `array`.
pub fn check_array(driver: &mut Driver, role: &str, expected: usize, array: Value, count: Value) {
    driver.expect(count, expected as i64, &format!("{role}_count must be {expected}"));
    if expected > 0 {
        driver.fail_unless(array, Status::BadArgument, &format!("{role}s is NULL"));
    }
}

/// Checks every input, notes where its data is, and gives the symbols in its shape their values.
pub fn accept_inputs(driver: &mut Driver, array: Value) -> Origins {
    let mut origins = Origins::new();
    for (number, port) in driver.shared.entry.program.inputs.iter().enumerate() {
        let tensor = tensor_at(driver, array, number);
        let name = format!("the input {:?}", port.name);
        let shape = check_type(driver, tensor, port, &name);
        accept_shape(driver, shape, port, &name, &mut origins);
        let data = check_data(driver, tensor, port, &name);
        driver.code.set(driver.context, driver.shared.layout.input(number), data);
    }
    origins
}

/// Checks the element type and the rank, and gives the address of the extents.
pub fn check_type(driver: &mut Driver, tensor: Value, port: &Port, name: &str) -> Value {
    let kind = type_of(port);
    let dtype = driver.code.load(DType::I32, tensor, DTYPE);
    let code = port.element.code;
    driver.expect(dtype, i64::from(code), &format!("{name} must be {kind}, whose dtype is {code}"));
    let rank = driver.code.load(DType::I32, tensor, RANK);
    let axes = port.shape.len();
    let differs = driver.code.ne(rank, axes as i64);
    let text = ErrorText::new(&format!("{name} must have rank {axes}, not ")).number(rank);
    driver.fail_with(differs, Status::BadArgument, &text.text(&format!(": it is {kind}")));
    let shape = driver.code.get(tensor, SHAPE);
    if axes > 0 {
        driver.fail_unless(shape, Status::BadArgument, &format!("the shape of {name} is NULL"));
    }
    shape
}

/// The first axis that has a symbol gives it its value. Every other axis is checked.
pub fn accept_shape(driver: &mut Driver, shape: Value, port: &Port, name: &str, origins: &mut Origins) {
    for (axis, &extent) in (0..).zip(&port.shape) {
        let given = driver.code.get(shape, 8 * axis);
        let place = format!("axis {axis} of {name}");
        if let Some(var) = extent.as_var().filter(|var| !origins.contains_key(var)) {
            let is_size = driver.code.unsigned(Binary::Le, given, SYMBOL_LIMIT);
            driver.fail_unless(is_size, Status::BadArgument, &format!("{place} must be between 0 and {SYMBOL_LIMIT}"));
            driver.set_symbol(var, given);
            origins.insert(var, place);
        } else {
            let mut text = ErrorText::new(&format!("{place} must be {extent}"));
            if let Some(var) = extent.as_var() {
                text = text.text(&format!(", the same as {}, here ", origins[&var])).number(extent);
            }
            let text = text.text(", not ").number(given).text(&format!(": it is {}", type_of(port)));
            let expected = driver.integer(extent);
            let differs = driver.code.ne(given, expected);
            driver.fail_with(differs, Status::BadArgument, &text);
        }
    }
}

/// Checks that the data is as long as the accepted shape needs, and gives its address.
pub fn check_data(driver: &mut Driver, tensor: Value, port: &Port, name: &str) -> Value {
    let too_small = format!("the capacity of {name} is less than its shape needs");
    let bytes = driver.checked(Status::BadArgument, &too_small, |driver| bytes_of(driver, port));
    let capacity = driver.code.get(tensor, DATA_CAPACITY);
    let is_short = driver.code.unsigned(Binary::Lt, capacity, bytes);
    driver.fail_if(is_short, Status::BadArgument, &too_small);
    let data = driver.code.get(tensor, DATA);
    let is_present = driver.code.select(bytes, data, 1);
    driver.fail_unless(is_present, Status::BadArgument, &format!("the data of {name} is NULL"));
    data
}

/// Describes every output before any can fail, so that a caller whose buffer is too small can retry.
pub fn place_outputs(driver: &mut Driver) {
    let context = driver.context;
    let layout = driver.shared.layout;
    let ports = &driver.shared.entry.program.outputs;
    let array = driver.code.get(context, OUTPUT_TENSORS);
    let sizes: Vec<Value> = driver.sizes(|driver| ports.iter().map(|port| bytes_of(driver, port)).collect());
    for (number, port) in ports.iter().enumerate() {
        let shape = driver.code.field(context, driver.shared.own.output_shapes[number]);
        let rank = write_shape(driver, port, shape);
        let tensor = tensor_at(driver, array, number);
        describe(driver, tensor, port, shape, rank);
    }
    for (number, (port, bytes)) in ports.iter().zip(sizes).enumerate() {
        let tensor = tensor_at(driver, array, number);
        let capacity = driver.code.get(tensor, DATA_CAPACITY);
        let data = Builder::branch(driver, capacity, |driver, is_callers| {
            let name = format!("the output {:?}", port.name);
            vec![if is_callers {
                callers_buffer(driver, tensor, bytes, &name)
            } else {
                offered_or_own_buffer(driver, number, bytes)
            }]
        });
        driver.code.set(tensor, DATA, data[0]);
        driver.code.set(context, layout.output(number), data[0]);
    }
}

/// Writes the extents of the axes that an output has in this run, and gives their number. The rest of the
/// array is filled with ones, so its product is the number of elements whatever the rank.
pub fn write_shape(driver: &mut Driver, port: &Port, array: Value) -> Value {
    let fewest_axes = port.presence.iter().filter(|presence| presence.is(1)).count();
    (fewest_axes..port.shape.len()).for_each(|axis| driver.code.set(array, 8 * axis as i32, 1));
    let mut rank = driver.code.int(0);
    for (&extent, &presence) in port.shape.iter().zip(&port.presence) {
        let offset = driver.code.mul(rank, 8);
        let place = driver.code.add(array, offset);
        let extent = driver.integer(extent);
        driver.code.set(place, 0, extent);
        let is_present = driver.integer(presence);
        rank = driver.code.add(rank, is_present);
    }
    rank
}

pub fn describe(driver: &mut Driver, tensor: Value, port: &Port, shape: Value, rank: Value) {
    driver.code.set(tensor, SHAPE, shape);
    driver.code.store(DType::I32, tensor, RANK, rank);
    driver.code.store(DType::I32, tensor, DTYPE, i64::from(port.element.code));
}

/// The data of a tensor that has a capacity, which must be enough for `bytes`.
pub fn callers_buffer(driver: &mut Driver, tensor: Value, bytes: Value, name: &str) -> Value {
    let data = driver.code.get(tensor, DATA);
    driver.fail_unless(data, Status::BadArgument, &format!("{name} has a capacity, but its data is NULL"));
    let capacity = driver.code.get(tensor, DATA_CAPACITY);
    let is_short = driver.code.unsigned(Binary::Lt, capacity, bytes);
    driver.fail_if(is_short, Status::OutputTooSmall, &format!("the capacity of {name} is less than its shape needs"));
    data
}

fn offered_or_own_buffer(driver: &mut Driver, number: usize, bytes: Value) -> Value {
    let offers = driver.code.get(driver.context, OFFERS);
    let offered = Builder::branch(driver, offers, |driver, has_offers| {
        if !has_offers {
            return vec![offers];
        }
        let offer = tensor_at(driver, offers, number);
        let data = driver.code.get(offer, DATA);
        let capacity = driver.code.get(offer, DATA_CAPACITY);
        let fits = driver.code.unsigned(Binary::Le, bytes, capacity);
        vec![driver.code.select(fits, data, 0)]
    })[0];
    Builder::branch(driver, offered, |driver, fits| {
        vec![if fits { offered } else { own_buffer(driver, number, bytes) }]
    })[0]
}

/// Context memory for an output: its first buffer, unless an input lies in that.
fn own_buffer(driver: &mut Driver, number: usize, bytes: Value) -> Value {
    let first = driver.code.field(driver.context, driver.shared.own.output_buffers(number));
    let is_read = holds_an_input(driver, first);
    let skipped = driver.code.mul(is_read, i64::from(BUFFER_BYTES));
    let buffer = driver.code.add(first, skipped);
    driver.grow_ahead(buffer, bytes)
}

fn holds_an_input(driver: &mut Driver, buffer: Value) -> Value {
    let code = &mut driver.code;
    let start = code.get(buffer, ADDRESS);
    let capacity = code.get(buffer, CAPACITY);
    let inputs = code.field(driver.context, driver.shared.layout.input(0));
    let count = code.int(driver.shared.entry.program.inputs.len() as i64);
    let no = code.int(0);
    Builder::count(code, count, &[no], |code, input, holds| {
        let offset = code.mul(input, 8);
        let word = code.add(inputs, offset);
        let data = code.get(word, 0);
        let distance = code.sub(data, start);
        let is_inside = code.unsigned(Binary::Lt, distance, capacity);
        vec![code.or(holds[0], is_inside)]
    })[0]
}
