//! The `com.microsoft` operators that ONNX Runtime's optimizers and quantizers leave in a file.
//! Each is taken apart into the standard ones that it was fused from.

pub mod attention;
pub mod fused;
pub mod grouped_attention;
pub mod integer_to_float;
pub mod predecessors;
pub mod quantized;
pub mod rotary;
pub mod weights;

use crate::{
    node::{Node, Outputs},
    value::Value,
};
use aotc_ir::{Tensor, graph::Result};
use std::mem;

/// Imports the node as the standard operator `name`.
fn renamed(n: &mut Node, name: &str) -> Result<Outputs> {
    (super::find(name).expect("the operator is in the registry").import)(n)
}

/// The first result of the standard operator `name`, for these inputs and this node's attributes.
fn standard(n: &mut Node, name: &str, inputs: &[Tensor]) -> Result<Tensor> {
    let own = mem::replace(&mut n.inputs, inputs.iter().copied().map(Value::native).collect());
    let outputs = renamed(n, name);
    n.inputs = own;
    match outputs? {
        Outputs::Tensors(tensors) => Ok(tensors[0]),
        Outputs::Values(values) => values[0].tensor(),
    }
}

/// `x` plus the input at `position`, if that is given.
fn plus(n: &mut Node, x: Tensor, position: usize) -> Result<Tensor> {
    let Some(addend) = n.optional_like(position, x)? else { return Ok(x) };
    let addend = n.broadcast_to(position, addend, &x.shape())?;
    Ok(n.map(&x.shape(), |at| x.at(at) + addend.at(at)))
}

/// Whether the attribute `name` is on. ONNX Runtime's attention kernels take only 1 to mean that.
fn is_on(n: &Node, name: &str) -> Result<bool> {
    Ok(n.int(name, 0)? == 1)
}

/// Refuses the node if it uses one of these inputs, or gives one of these attributes another value.
fn without(n: &Node, inputs: impl IntoIterator<Item = usize>, attributes: &[(&str, i64)]) -> Result<()> {
    for position in inputs {
        if n.optional(position)?.is_some() {
            return Err(format!("input {position}, {}, is not supported", n.describe(position)));
        }
    }
    for &(name, only) in attributes {
        if n.int(name, only)? != only {
            return Err(format!("{name} must be {only}"));
        }
    }
    Ok(())
}
