//! Finds constants that are equal by their definitions, so that one of them can stand for all.

use crate::{DType, Definition, Dim, Expr, Tensor};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Longer data is a weight of the model, which has one tensor however many nodes read it.
const MOST_COMPARED_BYTES: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
enum Contents {
    Data(DType, Bytes),
    Formula(Expr),
}

#[derive(Default)]
pub struct Constants {
    by_contents: FxHashMap<(Rc<[Dim]>, Contents), Tensor>,
    representatives: FxHashMap<Tensor, Tensor>,
}

impl Constants {
    /// The first constant that was seen with the same definition as this one.
    pub fn representative(&mut self, constant: Tensor) -> Tensor {
        if let Some(&known) = self.representatives.get(&constant) {
            return known;
        }
        let contents = match constant.definition() {
            Definition::Data(data) if data.len() <= MOST_COMPARED_BYTES => Contents::Data(constant.dtype(), data),
            // Equal formulas may differ in their copies of a source, and in the indices of their reductions.
            Definition::Map(body) => {
                let load = |source, index: &[Dim]| Some(Expr::load(self.representative(source), index.to_vec()));
                Contents::Formula(body.rewrite_loads(load).with_standard_indices())
            }
            _ => return constant,
        };
        let first = *self.by_contents.entry((constant.shape(), contents)).or_insert(constant);
        self.representatives.insert(constant, first);
        first
    }
}
