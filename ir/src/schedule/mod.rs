//! Kernels: which maps run together, and the tiles that they run in.

pub(crate) mod dot;
mod group;
mod register_tile;
mod tiling;
pub(crate) mod vectors;

pub use group::kernels;
pub use register_tile::{RegisterTile, RegisterTiles};

use crate::{Expr, Tensor};
use std::rc::Rc;

/// Maps under shared tile loops. A *task* runs every stage on one tile, and tasks are independent.
pub struct Kernel {
    pub stages: Vec<Stage>,
    /// For each shared axis, outermost first, how many of its positions a tile has.
    pub blocks: Vec<i64>,
}

#[derive(Clone)]
pub struct Stage {
    pub tensor: Tensor,
    /// Which of the tensor's axes each shared axis is.
    pub shared: Vec<usize>,
    /// Whether only this kernel reads it. One tile of it then exists at a time, in per-thread scratch.
    pub is_local: bool,
    pub register_tile: Option<RegisterTile>,
    traits: Rc<tiling::Traits>,
}

impl Stage {
    pub fn body(&self) -> Expr {
        self.tensor.body().expect("a stage is a map")
    }
}
