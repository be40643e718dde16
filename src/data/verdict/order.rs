//! Rows that are right but have changed places, as a detector's do when two scores are nearly equal.
//!
//! Outputs with the same leading extents move together, so a box never passes with another box's label.

use crate::data::compare::Pair;
use std::collections::VecDeque;

/// The search is quadratic in the rows that are out of place. With more than this, it is not tried.
const MOST_MOVED_ROWS: usize = 20_000;

/// For each output, how many rows must change places for it to pass, if that is enough.
pub fn moved_rows(pairs: &[Result<Pair, String>]) -> Vec<Option<usize>> {
    let mut moved = vec![None; pairs.len()];
    let mut tried = Vec::new();
    for leading in pairs.iter().flatten().flat_map(|pair| row_extents(pair.expected.shape())) {
        if tried.contains(&leading) {
            continue;
        }
        tried.push(leading);
        let is_member = |pair: &&Pair| pair.expected.shape().starts_with(leading);
        let members: Vec<&Pair> = pairs.iter().flatten().filter(is_member).collect();
        let Some(count) = Rows::new(members, leading).and_then(|rows| rows.moved()) else { continue };
        for (pair, moved) in pairs.iter().zip(&mut moved) {
            if pair.as_ref().is_ok_and(|pair| is_member(&pair)) {
                moved.get_or_insert(count);
            }
        }
    }
    moved
}

/// The extents up to each axis that can be one of rows: the first that is longer than 1, or the one after a batch.
fn row_extents(shape: &[i64]) -> impl Iterator<Item = &[i64]> {
    let first = shape.iter().position(|&extent| extent > 1);
    let after_batch = (shape.len() >= 3).then_some(1);
    first.into_iter().chain(after_batch).map(|axis| &shape[..=axis])
}

/// The rows of several outputs, side by side.
struct Rows<'a> {
    members: Vec<&'a Pair<'a>>,
    count: usize,
    /// A row stays within its item of the batch.
    per_item: usize,
}

impl<'a> Rows<'a> {
    /// `None` if there are no rows, or if some are packed into parts of bytes.
    fn new(members: Vec<&'a Pair<'a>>, leading: &[i64]) -> Option<Self> {
        let count = leading.iter().product::<i64>() as usize;
        let per_item = *leading.last()? as usize;
        let is_whole = members.iter().all(|pair| pair.expected.dtype().bits() >= 8);
        (count > 0 && is_whole).then_some(Self { members, count, per_item })
    }

    fn passes_for(&self, got: usize, wanted: usize) -> bool {
        self.members.iter().all(|pair| {
            let width = pair.got.len() / self.count;
            (0..width).all(|at| pair.share(got * width + at, wanted * width + at) <= 1.0)
        })
    }

    /// Gives each row that is out of place the first free one that it passes for.
    fn moved(&self) -> Option<usize> {
        let misplaced: Vec<usize> = (0..self.count).filter(|&row| !self.passes_for(row, row)).collect();
        if misplaced.len() > MOST_MOVED_ROWS {
            return None;
        }
        for item in misplaced.chunk_by(|a, b| a / self.per_item == b / self.per_item) {
            let mut free = VecDeque::from_iter(item);
            for &row in item {
                free.remove(free.iter().position(|&&wanted| self.passes_for(row, wanted))?);
            }
        }
        Some(misplaced.len())
    }
}
