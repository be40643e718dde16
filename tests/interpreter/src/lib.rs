//! The oracles: slow, literal executions of both IRs, which tests compare compiled code with.
//!
//! Whatever an IR leaves undefined, such as a load out of range, stops the run and is reported.

mod function;
mod graph;
mod memory;
mod plan;

pub use function::{Interpreter, Substitute};
pub use graph::run_graph;
pub use memory::Memory;
pub use plan::run_program;

use aotc_ir::{Var, graph::Port};
use std::rc::Rc;

/// An input or output: its elements are little-endian and in row-major order.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Array {
    pub shape: Vec<i64>,
    pub bytes: Vec<u8>,
}

/// Why a run has no result.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Stop {
    /// A condition on sizes does not hold.
    Check(Rc<str>),
    /// An index that comes from data is out of range.
    Lookup(Rc<str>),
    /// The code breaks a rule of its IR, which is a fault in aotc.
    Undefined(Rc<str>),
}

pub type Result<T> = std::result::Result<T, Stop>;

fn undefined<T>(message: String) -> Result<T> {
    Err(Stop::Undefined(message.into()))
}

/// The values that the inputs' shapes give to symbols.
fn input_sizes(ports: &[Port], inputs: &[Array]) -> Result<rustc_hash::FxHashMap<Var, i64>> {
    let mut sizes = rustc_hash::FxHashMap::default();
    for (port, input) in ports.iter().zip(inputs) {
        for (extent, &size) in port.shape.iter().zip(&input.shape) {
            if extent.as_var().map(|var| *sizes.entry(var).or_insert(size)).or(extent.constant()) != Some(size) {
                return Err(Stop::Check(format!("the input {:?} has the wrong shape", port.name).into()));
            }
        }
    }
    Ok(sizes)
}
