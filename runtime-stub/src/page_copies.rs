//! The functions that copy rows between the pages of a state and a plain tensor.

use crate::{platform::Primitives, states::State, words::Words};
use aotc_ir::{
    DType, Paging,
    loops::{Builder, Function, FunctionId, Module, Value},
    page_table,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    IntoPages,
    OutOfPages,
}

/// All that the code of a copy depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CopyKind {
    page_rows: i64,
    lanes: i64,
    element_bytes: i64,
    direction: Direction,
}

/// `(page table, plain, slices, first row, rows, inner)`, for each kind of copy that the model needs.
pub struct PageCopies(BTreeMap<CopyKind, FunctionId>);

impl CopyKind {
    fn new(paging: Paging, element_bytes: i64, direction: Direction) -> Self {
        Self { page_rows: paging.rows, lanes: paging.lanes, element_bytes, direction }
    }

    fn function(self, platform: &Primitives) -> Function {
        let mut code = Builder::new(6, 1);
        let [table, plain, slices, first, rows, inner] = code.parameters();
        let row_bytes = code.mul(inner, self.element_bytes);
        Builder::for_each(&mut code, slices, |code, slice| {
            Builder::for_each(code, rows, |code, position| {
                let row = code.add(first, position);
                let paged_row = self.address_of(code, table, [slice, row], slices, row_bytes);
                let earlier_rows = code.mul(slice, rows);
                let plain_position = code.add(earlier_rows, position);
                let plain_offset = code.mul(plain_position, row_bytes);
                let plain_row = code.add(plain, plain_offset);
                if self.lanes == 1 {
                    let [to, from] = self.ends(paged_row, plain_row);
                    platform.copy(code, to, from, row_bytes);
                } else {
                    self.copy_lane(code, paged_row, plain_row, inner);
                }
            });
        });
        code.finish()
    }

    /// Where a row starts.
    fn address_of(
        self,
        code: &mut Builder,
        table: Value,
        [slice, row]: [Value; 2],
        slices: Value,
        row_bytes: Value,
    ) -> Value {
        let earlier_pages = code.shr(row, i64::from(self.page_rows.ilog2()));
        let earlier_entries = code.mul(earlier_pages, slices);
        let entry = code.add(earlier_entries, slice);
        let entry = code.word(table, entry);
        let page = code.get(entry, page_table::ENTRIES);
        let page_start = code.mul(page, self.page_rows);
        let earlier_panels = code.and(row, self.page_rows - self.lanes);
        let earlier_rows = code.add(page_start, earlier_panels);
        let panel = code.mul(earlier_rows, row_bytes);
        let lane = code.and(row, self.lanes - 1);
        let within = code.mul(lane, self.element_bytes);
        let offset = code.add(panel, within);
        let pages = code.get(table, page_table::PAGES);
        code.add(pages, offset)
    }

    fn copy_lane(self, code: &mut Builder, paged_row: Value, plain_row: Value, inner: Value) {
        let word = if self.element_bytes == 2 { DType::U16 } else { DType::I32 };
        Builder::for_each(code, inner, |code, element| {
            let plain_offset = code.mul(element, self.element_bytes);
            let plain = code.add(plain_row, plain_offset);
            let paged_offset = code.mul(plain_offset, self.lanes);
            let paged = code.add(paged_row, paged_offset);
            let [to, from] = self.ends(paged, plain);
            let value = code.load(word, from, 0);
            code.store(word, to, 0, value);
        });
    }

    /// Which of the two is written, and which is read.
    fn ends(self, paged: Value, plain: Value) -> [Value; 2] {
        match self.direction {
            Direction::IntoPages => [paged, plain],
            Direction::OutOfPages => [plain, paged],
        }
    }
}

impl PageCopies {
    pub fn new(module: &mut Module, platform: &Primitives, states: &[State]) -> Self {
        let mut functions = BTreeMap::new();
        for state in states {
            let Some(paging) = state.paging() else { continue };
            for direction in [Direction::IntoPages, Direction::OutOfPages] {
                let kind = CopyKind::new(paging, state.element_bytes(), direction);
                functions.entry(kind).or_insert_with(|| module.add("stub.copy_rows", kind.function(platform)));
            }
        }
        Self(functions)
    }

    pub fn function(&self, paging: Paging, element_bytes: i64, direction: Direction) -> FunctionId {
        self.0[&CopyKind::new(paging, element_bytes, direction)]
    }
}
