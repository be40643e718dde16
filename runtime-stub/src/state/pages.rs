//! The sizes of a paged state at run time, and the steps that need them.

use crate::{
    context::{ADDRESS, Status},
    driver::Driver,
    page_copies::Direction,
    page_placement::Placement,
    states::State,
    words::Words,
};
use aotc_ir::{
    Paging,
    loops::{Callee, Type, Value},
    lower::Integers,
    page_table,
};

/// The offsets in the context of a paged state's buffers.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub pages: i32,
    pub table: i32,
    pub next_table: i32,
}

/// One value of a paged state.
#[derive(Clone, Copy)]
pub struct Pages {
    paging: Paging,
    element_bytes: i64,
    buffers: Buffers,
    /// With no elements, it may still have very many rows. It then counts as having no slices.
    slices: Value,
    rows: Value,
    /// The elements of one row of one slice.
    inner: Value,
}

impl Pages {
    /// Those of the shape at this offset of the context, unless the state is not paged.
    pub fn at(driver: &mut Driver, state: &State, buffers: Buffers, shape: i32) -> Option<Self> {
        let paging = state.paging()?;
        let axes = 0..state.input.shape.len() as i32;
        let extents = Vec::from_iter(axes.map(|axis| driver.code.get(driver.context, shape + 8 * axis)));
        let [slices, inner] = [&extents[..paging.axis], &extents[paging.axis + 1..]]
            .map(|factors| driver.sizes(|driver| driver.product_of(factors)));
        let rows = extents[paging.axis];
        let has_elements = driver.code.min(rows, inner);
        let slices = driver.code.select(has_elements, slices, 0);
        Some(Self { paging, element_bytes: state.element_bytes(), buffers, slices, rows, inner })
    }

    pub fn entries(self, driver: &mut Driver) -> Value {
        self.entries_up_to(driver, self.rows)
    }

    /// How many entries of the table the first `rows` take.
    fn entries_up_to(self, driver: &mut Driver, rows: Value) -> Value {
        let padded = driver.code.align(rows, self.paging.rows);
        let pages = driver.code.shr(padded, i64::from(self.paging.rows.ilog2()));
        driver.code.mul(pages, self.slices)
    }

    fn page_bytes(self, driver: &mut Driver) -> Value {
        let inner = driver.code.max(self.inner, 1);
        driver.code.mul(inner, self.paging.rows * self.element_bytes)
    }

    /// The bytes of all its pages, if none is shared.
    pub fn bytes(self, driver: &mut Driver) -> Value {
        let entries = self.entries(driver);
        let page_bytes = self.page_bytes(driver);
        driver.sizes(|driver| driver.multiply(entries, page_bytes))
    }

    /// Makes the next table that of this value, which starts with `kept` rows of `old`. No row of that changes.
    pub fn place_after(self, driver: &mut Driver, old: Self, kept: Value) {
        // Only to check that the sizes below do not overflow.
        self.bytes(driver);
        let context = driver.context;
        let whole_pages = driver.code.and(kept, -self.paging.rows);
        let last_rows = driver.code.sub(kept, whole_pages);
        let last_panels = driver.code.align(last_rows, self.paging.lanes);
        let row_bytes = driver.code.mul(self.inner, self.element_bytes);
        let placement = Placement {
            context,
            pages: driver.code.field(context, self.buffers.pages),
            new_table: driver.code.field(context, self.buffers.next_table),
            old_table: driver.code.get(context, self.buffers.table + ADDRESS),
            old_entries: old.entries(driver),
            new_entries: self.entries(driver),
            old_page_bytes: old.page_bytes(driver),
            new_page_bytes: self.page_bytes(driver),
            first_written: self.entries_up_to(driver, whole_pages),
            first_empty: self.entries_up_to(driver, kept),
            kept_bytes: driver.code.mul(last_panels, row_bytes),
            only_appends: driver.code.eq(kept, old.rows),
        };
        let place = Callee::Function(driver.shared.place_pages);
        let failed = driver.code.call_for(Type::Int, place, &placement.arguments());
        driver.fail_if(failed, Status::OutOfMemory, "out of memory");
    }

    /// Likewise where the current value will not be needed again. This one has the first pages, in order.
    pub fn place(self, driver: &mut Driver) {
        let zero = driver.code.int(0);
        self.place_after(driver, Self { slices: zero, ..self }, zero);
    }

    /// Completes the table in this buffer for its readers, and gives its address.
    pub fn table(self, driver: &mut Driver, buffer: i32) -> Value {
        let table = driver.code.get(driver.context, buffer + ADDRESS);
        let pages = driver.code.get(driver.context, self.buffers.pages + ADDRESS);
        driver.code.set(table, page_table::PAGES, pages);
        let entries = self.entries(driver);
        let last = driver.code.sub(entries, 1);
        driver.code.set(table, page_table::LAST, last);
        table
    }

    /// Copies the rows from `first` on. The plain tensor has only those.
    pub fn copy(self, driver: &mut Driver, direction: Direction, table: Value, plain: Value, first: Value) {
        let function = driver.shared.page_copies.function(self.paging, self.element_bytes, direction);
        let rows = driver.code.sub(self.rows, first);
        driver.code.call(Callee::Function(function), &[table, plain, self.slices, first, rows, self.inner]);
    }

    /// Copies all rows into the pages that have been [placed](Self::place).
    pub fn fill(self, driver: &mut Driver, plain: Value) {
        let table = self.table(driver, self.buffers.next_table);
        let first_row = driver.code.int(0);
        self.copy(driver, Direction::IntoPages, table, plain, first_row);
    }
}
