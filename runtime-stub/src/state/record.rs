//! Where one state is in the context, and the steps that every function on it shares.

use super::pages::Extents;
use crate::{
    context::{ADDRESS, BUFFER_BYTES, CAPACITY},
    driver::Driver,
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
    /// The part of the pages that the next buffer holds the old contents of, in bytes.
    pub saved_from: i32,
    pub saved_bytes: i32,
    pub current: i32,
    pub next: i32,
    /// The buffer in which pages are handed out as a plain tensor.
    pub plain: i32,
    /// The buffer of the pages' tags, and for how many pages those hold; see [`super::reorder`].
    pub tags: i32,
    pub tagged_pages: i32,
    /// Whether a selection has made all items along the first axis equal, and none has been written since.
    pub is_uniform: i32,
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
        saved_from: layout.state_flags(number) + 16,
        saved_bytes: layout.state_flags(number) + 24,
        tagged_pages: layout.state_flags(number) + 32,
        is_uniform: layout.state_flags(number) + 40,
        current: layout.state_buffers(number),
        next: layout.state_buffers(number) + BUFFER_BYTES,
        plain: layout.state_buffers(number) + 2 * BUFFER_BYTES,
        tags: layout.state_buffers(number) + 3 * BUFFER_BYTES,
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
        self.state.input.paging.is_some()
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

    /// Gives the address of the current data, which is zeros unless the state has started. `bytes` are those of a
    /// plain tensor.
    pub fn data(&self, driver: &mut Driver, bytes: Value) -> Value {
        self.unless_started(driver, |driver| {
            let bytes = Extents::at(driver, self.state, self.shape).map_or(bytes, |extents| extents.bytes(driver));
            let data = self.reserve(driver, self.current, bytes);
            (driver.shared.platform.clear)(&mut driver.code, data, bytes);
        });
        driver.code.get(driver.context, self.current + ADDRESS)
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

    /// Makes room for pages of these extents, keeps those that there are, and gives their address.
    pub fn reserve_pages(&self, driver: &mut Driver, extents: Extents) -> Value {
        let bytes = extents.bytes(driver);
        let bytes = driver.code.max(bytes, 1);
        let buffer = driver.code.field(driver.context, self.current);
        let all = driver.code.get(buffer, CAPACITY);
        driver.grow(buffer, bytes, all)
    }

    /// Makes the next value the current one, if there is one. It cannot fail.
    pub fn advance(&self, code: &mut Builder, context: Value) {
        code.set(context, self.saved_bytes, 0);
        let has_next = code.get(context, self.has_next);
        Builder::when(code, has_next, |code| {
            code.set(context, self.is_uniform, 0);
            if !self.is_paged() {
                for word in [ADDRESS, CAPACITY] {
                    let current = code.get(context, self.current + word);
                    let next = code.get(context, self.next + word);
                    code.set(context, self.current + word, next);
                    code.set(context, self.next + word, current);
                }
                code.set(context, self.tagged_pages, 0);
            }
            for axis in 0..self.state.input.shape.len() as i32 {
                let extent = code.get(context, self.next_shape + 8 * axis);
                code.set(context, self.shape + 8 * axis, extent);
            }
        });
    }
}
