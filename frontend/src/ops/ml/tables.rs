//! Constant tables, and reading them at positions that come from data.

use crate::limits::MOST_TABLE_ENTRIES;
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{GraphBuilder, Result},
    scalar::{self, Bits},
};

/// No run gives this message: it is for lookups at positions that the compiler's own tables hold.
const CORRUPT: &str = "a table in the library is corrupt";

pub fn floats(graph: &mut GraphBuilder, dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    let shape: Vec<i64> = shape.iter().map(|&extent| extent as i64).collect();
    graph.constant_of(dtype, &shape, values.iter().map(|&value| scalar::from_f64(dtype, value)))
}

pub fn integers(graph: &mut GraphBuilder, dtype: DType, values: &[i64]) -> Tensor {
    graph.constant_of(dtype, &[values.len() as i64], values.iter().map(|&value| value as Bits))
}

/// The entries of a matrix that starts out as `fill`.
pub fn filled<T: Clone>(rows: usize, columns: usize, fill: T) -> Result<Vec<T>> {
    check_size(rows, columns)?;
    Ok(vec![fill; rows * columns])
}

pub fn check_size(rows: usize, columns: usize) -> Result<()> {
    if rows.saturating_mul(columns) > MOST_TABLE_ENTRIES {
        return Err(format!("it needs a table of {rows} × {columns}, and the limit is {MOST_TABLE_ENTRIES} entries"));
    }
    Ok(())
}

/// Uses a position that is known to be below `extent` as an index.
pub fn follow(position: Expr, extent: impl Into<Dim>, body: impl FnOnce(Dim) -> Expr) -> Expr {
    position.lookup(extent.into(), CORRUPT, body)
}

/// The entry of the vector `table` at a position that is known to be inside it.
pub fn entry(table: Tensor, position: Expr) -> Expr {
    follow(position, table.dim(0), |at| table.at(&[at]))
}
