//! Rotary embeddings whose angles are looked up by position. Inside, all is `[batch, head, token, feature]`.

use super::common::is_on;
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        indexing::{gather::index_input, shape::extents},
        layers::attention::{join_heads, rotated, with_heads},
    },
};
use aotc_ir::{Dim, Tensor, graph::Result};

pub const OPERATORS: &[Operator] = &[op("com.microsoft.RotaryEmbedding", rotary_embedding)];

/// Turns the first `pairs` pairs of features by the angles at each token's position.
pub struct Rotation {
    /// The input that holds the cosines. The sines follow it.
    pub tables: usize,
    /// Indexed by sample and token.
    pub positions: Tensor,
    pub pairs: Dim,
    pub is_interleaved: bool,
}

impl Rotation {
    pub fn apply(&self, n: &mut OnnxNode, x: Tensor) -> Result<Tensor> {
        let pairs = self.pairs;
        n.require(x.dim(3).at_least(pairs * 2), || format!("{} features cannot form {pairs} pairs", x.dim(3)))?;
        let cos = self.angles(n, self.tables, x)?;
        let sin = self.angles(n, self.tables + 1, x)?;
        rotated(n, x, cos, sin, self.is_interleaved)
    }

    /// ONNX Runtime reads a table as rows of `pairs` entries, even if it is declared wider.
    fn angles(&self, n: &mut OnnxNode, input: usize, x: Tensor) -> Result<Tensor> {
        let table = n.input_like(input, x)?;
        let [rows, columns] = extents(n, input)?;
        let name = n.describe(input);
        n.require(columns.at_least(self.pairs), || format!("{name} must have at least {} columns", self.pairs))?;
        let fault = n.message(&format!("a position is out of range for {name}"));
        let entry = |row: Dim, pair: Dim| match columns == self.pairs {
            true => table.at(&[row, pair]),
            false => table.at(&(row * self.pairs + pair).unflatten(&[rows, columns])),
        };
        Ok(n.map(&[x.dim(0), x.dim(2), self.pairs], |at| {
            self.positions.at(&at[..2]).lookup(rows, &fault, |row| entry(row, at[2]))
        }))
    }
}

/// The position of each token of `x`, from the input `input`. A single number is that of the first.
pub fn positions(n: &mut OnnxNode, input: usize, x: Tensor) -> Result<Tensor> {
    let ids = index_input(n, input)?;
    let shape = [x.dim(0), x.dim(2)];
    if ids.rank() == 2 {
        return n.broadcast_to(input, ids, &shape);
    }
    let first = n.scalar_input(input)?.expect("the input is given");
    Ok(n.map(&shape, |at| first + at[1]))
}

fn rotary_embedding(n: &mut OnnxNode) -> Result<Outputs> {
    // The kernel applies no scale, and a packed batch differs only in which sizes it accepts.
    n.optional_float("scale")?;
    n.optional_int("is_packed_batching")?;
    let given = n.float_input(0)?;
    let [_, columns] = extents(n, 2)?;
    let x = match (n.int("num_heads", 0)?, given.rank()) {
        (_, 4) => given,
        (0, _) => {
            n.require(columns.at_least(1), || "the tables must not be empty".into())?;
            with_heads(n, 0, given, extents::<3>(n, 0)?[2] / (columns * 2))?
        }
        _ => with_heads(n, 0, given, n.count("num_heads")?)?,
    };
    let width = if n.int("rotary_embedding_dim", 0)? == 0 { x.dim(3) } else { n.count("rotary_embedding_dim")?.into() };
    n.require((width % 2).equals(0), || format!("{width} features cannot be rotated in pairs"))?;
    let rotation = Rotation {
        tables: 2,
        positions: positions(n, 1, x)?,
        pairs: width / 2,
        is_interleaved: is_on(n, "interleaved")?,
    };
    let y = rotation.apply(n, x)?;
    Ok(if given.rank() == 3 { join_heads(n, y) } else { y }.into())
}
