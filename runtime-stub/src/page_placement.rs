//! Finds the pages for a state's next value, without changing any row of its current one.
//!
//! Items that were selected from one share its pages, so a page is copied when one of them comes to write there. A page
//! is free if no entry of the current table has it. Each call counts that anew, at a word for each page that it has.

use crate::{
    context::{ADDRESS, CAPACITY},
    platform::Primitives,
    words::Words,
};
use aotc_ir::{
    Binary,
    loops::{Builder, Callee, Function, FunctionId, Type, Value},
    page_table::ENTRIES,
};

/// The arguments of [`function`].
#[derive(Clone, Copy)]
pub struct Placement {
    pub context: Value,
    /// The addresses of the buffers for the pages and for the new table.
    pub pages: Value,
    pub new_table: Value,
    /// The address of the current table.
    pub old_table: Value,
    pub old_entries: Value,
    pub new_entries: Value,
    /// Both are at least 1. They differ only if nothing is kept.
    pub old_page_bytes: Value,
    pub new_page_bytes: Value,
    /// The pages of the entries before this one are not written.
    pub first_written: Value,
    /// Those from there up to this one keep their first `kept_bytes`.
    pub first_empty: Value,
    pub kept_bytes: Value,
    /// Whether those have no other rows, which a call that fails would need again.
    pub only_appends: Value,
}

impl Placement {
    pub fn arguments(self) -> [Value; 12] {
        [
            self.context,
            self.pages,
            self.new_table,
            self.old_table,
            self.old_entries,
            self.new_entries,
            self.old_page_bytes,
            self.new_page_bytes,
            self.first_written,
            self.first_empty,
            self.kept_bytes,
            self.only_appends,
        ]
    }

    fn parameters() -> Self {
        Self {
            context: Value(0),
            pages: Value(1),
            new_table: Value(2),
            old_table: Value(3),
            old_entries: Value(4),
            new_entries: Value(5),
            old_page_bytes: Value(6),
            new_page_bytes: Value(7),
            first_written: Value(8),
            first_empty: Value(9),
            kept_bytes: Value(10),
            only_appends: Value(11),
        }
    }
}

/// Fills in the entries of the new table, and makes room for their pages. Gives whether there was too little memory.
pub fn function(platform: &Primitives, grow: FunctionId) -> Function {
    let placement = Placement::parameters();
    let mut code = Builder::new(placement.arguments().len() as u32, 1);
    let reserve = |code: &mut Builder, buffer: Value, bytes: Value, kept: Value| {
        let failed = code.call_for(Type::Int, Callee::Function(grow), &[placement.context, buffer, bytes, kept]);
        Builder::when(code, failed, |code| code.give(1));
        code.get(buffer, ADDRESS)
    };

    // The count of each page's users follows the new table.
    let capacity = code.get(placement.pages, CAPACITY);
    let present_pages = placement.pages_in(&mut code, capacity);
    let most_pages = code.add(present_pages, placement.new_entries);
    let table_bytes = table_bytes(&mut code, placement.new_entries);
    let user_bytes = code.mul(most_pages, 8);
    let bytes = code.add(table_bytes, user_bytes);
    // A buffer that keeps something grows ahead of the need.
    let table_capacity = code.get(placement.new_table, CAPACITY);
    let one_byte = code.min(table_capacity, 1);
    let table = reserve(&mut code, placement.new_table, bytes, one_byte);
    let users = code.add(table, table_bytes);
    (platform.clear)(&mut code, users, user_bytes);
    placement.count_users(&mut code, users);

    let page_count = placement.choose_pages(&mut code, table, users);
    let bytes = code.mul(page_count, placement.new_page_bytes);
    let pages = reserve(&mut code, placement.pages, bytes, capacity);
    placement.copy_kept_rows(&mut code, platform, table, pages);
    code.give(0);
    code.finish()
}

/// A table with no entries has room for one.
pub fn table_bytes(code: &mut Builder, entries: Value) -> Value {
    let entries = code.max(entries, 1);
    let bytes = code.mul(entries, 8);
    code.add(bytes, i64::from(ENTRIES))
}

fn page_at(code: &mut Builder, table: Value, entry: Value) -> Value {
    let entry = code.word(table, entry);
    code.get(entry, ENTRIES)
}

fn users_of(code: &mut Builder, users: Value, page: Value) -> Value {
    let word = code.word(users, page);
    code.get(word, 0)
}

fn add_users(code: &mut Builder, users: Value, page: Value, more: i64) {
    let before = users_of(code, users, page);
    let after = code.add(before, more);
    let word = code.word(users, page);
    code.set(word, 0, after);
}

impl Placement {
    /// How many pages of the new size it takes to cover so many bytes.
    fn pages_in(&self, code: &mut Builder, bytes: Value) -> Value {
        let more = code.sub(self.new_page_bytes, 1);
        let padded = code.add(bytes, more);
        code.unsigned(Binary::Div, padded, self.new_page_bytes)
    }

    /// Each old entry uses the pages of the new size that its own overlaps.
    fn count_users(&self, code: &mut Builder, users: Value) {
        Builder::for_each(code, self.old_entries, |code, entry| {
            let old_page = page_at(code, self.old_table, entry);
            let start = code.mul(old_page, self.old_page_bytes);
            let end = code.add(start, self.old_page_bytes);
            let first = code.unsigned(Binary::Div, start, self.new_page_bytes);
            let after_last = self.pages_in(code, end);
            let count = code.sub(after_last, first);
            Builder::for_each(code, count, |code, position| {
                let page = code.add(first, position);
                add_users(code, users, page, 1);
            });
        });
    }

    /// Gives each entry its old page, or else the first free one. Gives how many pages there must be.
    fn choose_pages(&self, code: &mut Builder, table: Value, users: Value) -> Value {
        let zero = code.int(0);
        Builder::count(code, self.new_entries, &[zero, zero], |code, entry, carried| {
            let &[page_count, searched] = carried else { unreachable!("two values are carried") };
            let stays = self.keeps_page(code, entry, users);
            let chosen = Builder::branch(code, stays, |code, stays| {
                if stays {
                    return vec![page_at(code, self.old_table, entry), searched];
                }
                let free = first_free(code, users, searched);
                vec![free, code.add(free, 1)]
            });
            let word = code.word(table, entry);
            code.set(word, ENTRIES, chosen[0]);
            let after = code.add(chosen[0], 1);
            vec![code.max(page_count, after), chosen[1]]
        })[0]
    }

    /// Of the entries that append to one page, all but the last leave it.
    fn keeps_page(&self, code: &mut Builder, entry: Value, users: Value) -> Value {
        let is_unwritten = code.lt(entry, self.first_written);
        let has_rows = code.lt(entry, self.first_empty);
        let is_written = code.not(is_unwritten);
        let is_extended = code.and(is_written, has_rows);
        let appends = code.and(is_extended, self.only_appends);
        Builder::branch(code, appends, |code, appends| {
            if !appends {
                return vec![is_unwritten];
            }
            let page = page_at(code, self.old_table, entry);
            let count = users_of(code, users, page);
            let is_shared = code.lt(1, count);
            Builder::when(code, is_shared, |code| add_users(code, users, page, -1));
            vec![code.not(is_shared)]
        })[0]
    }

    fn copy_kept_rows(&self, code: &mut Builder, platform: &Primitives, table: Value, pages: Value) {
        let count = code.sub(self.first_empty, self.first_written);
        Builder::for_each(code, count, |code, position| {
            let entry = code.add(self.first_written, position);
            let [to, from] = [table, self.old_table].map(|table| {
                let page = page_at(code, table, entry);
                let offset = code.mul(page, self.new_page_bytes);
                code.add(pages, offset)
            });
            platform.copy(code, to, from, self.kept_bytes);
        });
    }
}

fn first_free(code: &mut Builder, users: Value, first: Value) -> Value {
    let before = code.sub(first, 1);
    Builder::repeat(code, &[before], |code, tried| {
        let page = code.add(tried[0], 1);
        let count = users_of(code, users, page);
        (vec![page], code.ne(count, 0))
    })[0]
}
