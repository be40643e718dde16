//! How a state lies in pages, so that a call writes only the rows that it adds, and items can share theirs.

use crate::{Dim, Var, dim::Atom};

/// A state's *rows* are its positions along `axis`, and its *slices* those along the axes before that. A *page* holds
/// some rows of one slice.
///
/// ```text
/// plain[slice, row, inner] = pages[row / rows, slice, row % rows / lanes, inner, row % lanes]
/// ```
///
/// The indices up to `slice` pick an entry of a *page table*, which has the number of that page in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Paging {
    pub axis: usize,
    /// In one page. It is a power of two.
    pub rows: i64,
    /// How many rows lie side by side, as the columns of a panel do. It divides `rows`.
    pub lanes: i64,
}

/// A page table is 64-bit words, at these offsets. A kernel is given its address in place of the tensor's.
pub mod page_table {
    /// Where page number 0 is.
    pub const PAGES: i32 = 0;
    /// The position of the last entry. The first can be read even if there is none.
    pub const LAST: i32 = 8;
    pub const ENTRIES: i32 = 16;
}

impl Paging {
    /// Each item of a batch is a page, in its plain order.
    pub const ITEMS: Self = Self { axis: 0, rows: 1, lanes: 1 };

    /// The shape of the pages of a state that has this one.
    pub fn shape(self, plain: &[Dim]) -> Vec<Dim> {
        let pages = plain[self.axis].div_ceil(self.rows);
        self.arranged(plain, [pages, (self.rows / self.lanes).into(), self.lanes.into()])
    }

    pub fn index(self, plain: &[Dim]) -> Vec<Dim> {
        let row = plain[self.axis];
        self.arranged(plain, [row / self.rows, row % self.rows / self.lanes, row % self.lanes])
    }

    fn arranged(self, plain: &[Dim], [page, panel, lane]: [Dim; 3]) -> Vec<Dim> {
        let lane = if self.lanes > 1 { &[lane][..] } else { &[] };
        [&[page], &plain[..self.axis], &[panel], &plain[self.axis + 1..], lane].concat()
    }

    /// How many slices pages of this shape have.
    pub(crate) fn slices(self, shape: &[Dim]) -> Dim {
        Dim::product(&shape[1..=self.axis])
    }

    /// How many elements from the first page in memory `index` lies, in pages of this shape. `table` is an address.
    pub(crate) fn offset(self, table: Var, index: &[Dim], shape: &[Dim]) -> Dim {
        let (entry, within) = index.split_at(self.axis + 1);
        let (table_shape, page_shape) = shape.split_at(self.axis + 1);
        let page = Dim::from(Atom::Page(table.into(), Dim::flatten(entry, table_shape)));
        page * Dim::product(page_shape) + Dim::flatten(within, page_shape)
    }
}
