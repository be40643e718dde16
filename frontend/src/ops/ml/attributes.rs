//! The lists in which these operators keep their parameters. A list that is left out is empty.

use crate::{RawTensor, node::OnnxNode, proto::attribute_proto::AttributeType};
use aotc_ir::{
    Expr,
    graph::Result,
    scalar::{self, Bits},
};
use bytes::Bytes;

pub fn integers<'m>(n: &OnnxNode<'_, 'm>, name: &str) -> Result<&'m [i64]> {
    Ok(n.ints(name)?.unwrap_or_default())
}

pub fn floats(n: &OnnxNode, name: &str) -> Result<Vec<f64>> {
    Ok(n.floats(name)?.unwrap_or_default().iter().map(|&value| value.into()).collect())
}

pub fn texts<'m>(n: &OnnxNode<'_, 'm>, name: &str) -> Result<&'m [Bytes]> {
    Ok(n.attribute(name, AttributeType::Strings)?.map_or(&[], |attribute| &attribute.strings))
}

pub fn strings(n: &OnnxNode, name: &str) -> Result<Vec<String>> {
    Ok(decoded(texts(n, name)?))
}

pub fn decoded(texts: &[Bytes]) -> Vec<String> {
    texts.iter().map(|text| String::from_utf8_lossy(text).into()).collect()
}

/// The elements of a tensor, in the type that it is computed in.
pub fn elements(tensor: &RawTensor) -> Result<Vec<Bits>> {
    let element = tensor.element;
    if element.bits() < 8 {
        return Err(format!("an attribute cannot have the type {element}"));
    }
    let stored = element.pattern_type();
    let patterns = (0..tensor.data.len() / stored.bytes()).map(|at| scalar::read(stored, &tensor.data, at));
    if element.is_native() {
        return Ok(patterns.collect());
    }
    let value = |pattern| element.value_of(Expr::constant(stored, pattern)).as_constant().expect("constants fold");
    Ok(patterns.map(value).collect())
}

pub fn tensor(n: &OnnxNode, name: &str) -> Result<Vec<f64>> {
    let Some(tensor) = n.raw_attribute(name)? else { return Ok(Vec::new()) };
    let dtype = tensor.element.computed_as();
    Ok(elements(&tensor)?.into_iter().map(|bits| scalar::to_f64(dtype, bits)).collect())
}

/// A list that may instead be given as the tensor `NAME_as_tensor`, for double precision.
pub fn floats_or_tensor(n: &OnnxNode, name: &str) -> Result<Vec<f64>> {
    let listed = floats(n, name)?;
    let precise = tensor(n, &format!("{name}_as_tensor"))?;
    match (listed.is_empty(), precise.is_empty()) {
        (true, _) => Ok(precise),
        (_, true) => Ok(listed),
        _ => Err(format!("it has both {name} and {name}_as_tensor")),
    }
}

/// Demands that each `(name, length)` of a list has the length `wanted`.
pub fn require_lengths(wanted: usize, lists: &[(&str, usize)]) -> Result<()> {
    match lists.iter().find(|&&(_, length)| length != wanted) {
        Some((name, length)) => Err(format!("{name} has {length} values, but must have {wanted}")),
        None => Ok(()),
    }
}

/// An entry of the list `name` that is a position below `count`.
pub fn position(name: &str, value: i64, count: usize) -> Result<usize> {
    let position = usize::try_from(value).ok().filter(|&position| position < count);
    position.ok_or_else(|| format!("{name} holds {value}, but must be from 0 to {}", count as i64 - 1))
}
