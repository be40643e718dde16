//! Where one state is in the context, and the steps that every function on it shares.

use super::pages::{Buffers, Pages};
use crate::{
    context::{ADDRESS, BUFFER_BYTES, CAPACITY},
    driver::Driver,
    page_copies::Direction,
    states::State,
    words::Words,
};
use aotc_ir::loops::{Builder, Value};

/// All but the first two are offsets in the context.
pub struct Record<'a> {
    pub state: &'a State,
    pub number: usize,
    /// Until this is set, the current buffer and its shape mean nothing: the state is zeros of a size yet to be known.
    pub is_started: i32,
    /// Whether the next buffer and its shape are to become the current ones.
    pub has_next: i32,
    /// The two buffers that change places, which hold the tensor or its page table.
    pub current: i32,
    pub next: i32,
    /// Only a paged state uses these. The last two are for plain tensors on their way in and out.
    pub pages: i32,
    pub incoming: i32,
    pub outgoing: i32,
    pub shape: i32,
    pub next_shape: i32,
}

pub fn records<'a>(driver: &Driver<'a>) -> Vec<Record<'a>> {
    let layout = driver.shared.layout;
    let record = |(number, state)| Record {
        state,
        number,
        is_started: layout.state_flags(number),
        has_next: layout.state_flags(number) + 8,
        current: layout.state_buffers(number),
        next: layout.state_buffers(number) + BUFFER_BYTES,
        pages: layout.state_buffers(number) + 2 * BUFFER_BYTES,
        incoming: layout.state_buffers(number) + 3 * BUFFER_BYTES,
        outgoing: layout.state_buffers(number) + 4 * BUFFER_BYTES,
        shape: layout.state_shapes[number][0],
        next_shape: layout.state_shapes[number][1],
    };
    driver.shared.state.iter().enumerate().map(record).collect()
}

impl Record<'_> {
    pub fn name(&self) -> String {
        format!("the state {:?}", self.state.input.name)
    }

    pub fn is_paged(&self) -> bool {
        self.state.paging().is_some()
    }

    /// Those of `self.shape` or of `self.next_shape`, if the state is paged.
    pub fn pages_of(&self, driver: &mut Driver, shape: i32) -> Option<Pages> {
        Pages::at(driver, self.state, Buffers { pages: self.pages, table: self.current, next_table: self.next }, shape)
    }

    /// The present size of a dynamic axis, which is 0 until the state has started.
    pub fn extent(&self, driver: &mut Driver, axis: usize) -> Value {
        let is_started = driver.code.get(driver.context, self.is_started);
        let extent = driver.code.get(driver.context, self.shape + 8 * axis as i32);
        driver.code.select(is_started, extent, 0)
    }

    /// Gives the state these extents, unless it has started.
    pub fn shape_unless_started(&self, driver: &mut Driver, extents: &[Value]) {
        let context = driver.context;
        self.unless_started(driver, |driver| {
            for (axis, &extent) in (0..).zip(extents) {
                driver.code.set(context, self.shape + 8 * axis, extent);
            }
        });
    }

    /// Gives the address of the current tensor or page table. The state is zeros unless it has started. `bytes` are
    /// those of a plain tensor.
    pub fn data(&self, driver: &mut Driver, bytes: Value) -> Value {
        let Some(pages) = self.pages_of(driver, self.shape) else {
            self.unless_started(driver, |driver| {
                let data = self.reserve(driver, self.current, bytes);
                (driver.shared.platform.clear)(&mut driver.code, data, bytes);
            });
            return driver.code.get(driver.context, self.current + ADDRESS);
        };
        self.unless_started(driver, |driver| {
            pages.place(driver);
            self.swap(&mut driver.code, driver.context);
            let bytes = pages.bytes(driver);
            let data = driver.code.get(driver.context, self.pages + ADDRESS);
            Builder::when(driver, bytes, |driver| (driver.shared.platform.clear)(&mut driver.code, data, bytes));
        });
        pages.table(driver, self.current)
    }

    /// Copies the state to a plain tensor of so many bytes, from what [`Record::data`] gave.
    pub fn copy_out(&self, driver: &mut Driver, data: Value, plain: Value, bytes: Value) {
        let first_row = driver.code.int(0);
        match self.pages_of(driver, self.shape) {
            Some(pages) => pages.copy(driver, Direction::OutOfPages, data, plain, first_row),
            None => driver.shared.platform.copy(&mut driver.code, plain, data, bytes),
        }
    }

    fn unless_started(&self, driver: &mut Driver, then: impl FnOnce(&mut Driver)) {
        let is_started = driver.code.get(driver.context, self.is_started);
        let is_new = driver.code.not(is_started);
        Builder::when(driver, is_new, then);
    }

    /// Makes room in one of the buffers, and gives its address, which is never null.
    pub fn reserve(&self, driver: &mut Driver, buffer: i32, bytes: Value) -> Value {
        let buffer = driver.code.field(driver.context, buffer);
        driver.grow_ahead(buffer, bytes)
    }

    /// Makes room for the next value as a plain tensor, and gives its address.
    pub fn reserve_next(&self, driver: &mut Driver, bytes: Value) -> Value {
        self.reserve(driver, if self.is_paged() { self.incoming } else { self.next }, bytes)
    }

    /// Finds the pages for the next value, if the state has those. The current value stays until they are filled.
    pub fn place_next(&self, driver: &mut Driver) {
        if let Some(pages) = self.pages_of(driver, self.next_shape) {
            pages.place(driver);
        }
    }

    /// Fills those pages from what [`Record::reserve_next`] gave. It cannot fail.
    pub fn fill_next(&self, driver: &mut Driver) {
        if let Some(pages) = self.pages_of(driver, self.next_shape) {
            let plain = driver.code.get(driver.context, self.incoming + ADDRESS);
            pages.fill(driver, plain);
        }
    }

    fn swap(&self, code: &mut Builder, context: Value) {
        for word in [ADDRESS, CAPACITY] {
            let current = code.get(context, self.current + word);
            let next = code.get(context, self.next + word);
            code.set(context, self.current + word, next);
            code.set(context, self.next + word, current);
        }
    }

    /// Makes the next value the current one. It cannot fail.
    pub fn advance(&self, code: &mut Builder, context: Value) {
        self.swap(code, context);
        for axis in 0..self.state.input.shape.len() as i32 {
            let extent = code.get(context, self.next_shape + 8 * axis);
            code.set(context, self.shape + 8 * axis, extent);
        }
    }
}
