//! The sizes of a paged state at run time.

use crate::{driver::Driver, page_copies::Direction, states::State, words::Words};
use aotc_ir::{
    graph::Paging,
    loops::{Callee, Value},
    lower::Integers,
};

/// The extents of a paged state, as the products before its axis and after it.
#[derive(Clone, Copy)]
pub struct Extents {
    paging: Paging,
    element_bytes: i64,
    outer: Value,
    pub rows: Value,
    inner: Value,
}

impl Extents {
    /// Those of the shape at this offset of the context, unless the state is not paged.
    pub fn at(driver: &mut Driver, state: &State, shape: i32) -> Option<Self> {
        let paging = state.input.paging?;
        let axes = 0..state.input.shape.len() as i32;
        let extents = Vec::from_iter(axes.map(|axis| driver.code.get(driver.context, shape + 8 * axis)));
        let [outer, inner] = [&extents[..paging.axis], &extents[paging.axis + 1..]].map(|factors| {
            let one = driver.code.int(1);
            driver.sizes(|driver| factors.iter().fold(one, |product, &factor| driver.multiply(product, factor)))
        });
        Some(Self { paging, element_bytes: state.element_bytes(), outer, rows: extents[paging.axis], inner })
    }

    pub fn bytes(self, driver: &mut Driver) -> Value {
        let rows = driver.code.align(self.rows, self.paging.rows);
        self.bytes_of(driver, rows)
    }

    /// How many bytes the pages before that of `row` take.
    pub fn bytes_before(self, driver: &mut Driver, row: Value) -> Value {
        let rows = driver.code.and(row, -self.paging.rows);
        self.bytes_of(driver, rows)
    }

    /// How many pages come before that of `row`.
    pub fn pages_before(self, driver: &mut Driver, row: Value) -> Value {
        driver.code.shr(row, i64::from(self.paging.rows.ilog2()))
    }

    fn bytes_of(self, driver: &mut Driver, rows: Value) -> Value {
        let element_bytes = driver.code.int(self.element_bytes);
        let factors = [self.outer, self.inner, element_bytes];
        driver.sizes(|driver| factors.into_iter().fold(rows, |product, factor| driver.multiply(product, factor)))
    }

    /// Copies the rows from `first` on. The plain tensor has only those.
    pub fn copy(self, driver: &mut Driver, direction: Direction, pages: Value, plain: Value, first: Value) {
        let function = driver.shared.page_copies.function(self.paging, self.element_bytes, direction);
        let rows = driver.code.sub(self.rows, first);
        // A tensor with no elements may still have very many rows or slices.
        let row_elements = driver.code.min(self.inner, rows);
        let outer = driver.code.select(row_elements, self.outer, 0);
        driver.code.call(Callee::Function(function), &[pages, plain, outer, first, rows, self.inner]);
    }
}
