//! Elements as items that sort by integer comparisons. Of equal elements the earlier comes first, and NaN is the largest.

use crate::node::OnnxNode;
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{MOST_SORTED, Precedes, Result, SortList},
};

/// An order of the elements of one type.
#[derive(Clone, Copy)]
pub struct Ranking {
    pub dtype: DType,
    pub is_descending: bool,
}

impl Ranking {
    /// A key of 32 bits shares a word with the position.
    pub fn words(self) -> usize {
        if self.dtype.bytes() <= 4 { 1 } else { 2 }
    }

    pub fn key_type(self) -> DType {
        if self.words() == 1 { DType::I32 } else { DType::I64 }
    }

    /// A signed integer that is smaller for an element that comes earlier.
    pub fn key(self, element: Expr) -> Expr {
        let signed = self.key_type();
        let largest = signed.range().high as i64;
        let ascending = match self.dtype {
            DType::F32 | DType::F64 => {
                let bits = element.bitcast(signed);
                let magnitude = bits & largest;
                let infinity = Expr::float(self.dtype, f64::INFINITY).bitcast(signed);
                magnitude
                    .greater(infinity)
                    .select(Expr::int(signed, largest), bits.less(0).select(-magnitude, magnitude))
            }
            DType::U32 | DType::U64 => element.cast(signed) ^ !largest,
            _ => element.cast(signed),
        };
        if self.is_descending { !ascending } else { ascending }
    }

    pub fn item(self, element: Expr, position: Dim) -> Vec<Expr> {
        let key = self.key(element).cast(DType::I64);
        if self.words() == 1 { vec![(key << 32) | position] } else { vec![key, Expr::index(position)] }
    }

    pub fn key_of(self, item: &[Expr]) -> Expr {
        if self.words() == 1 { (item[0] >> 32).cast(DType::I32) } else { item[0] }
    }
}

/// The position that an item ends with.
pub fn position_of(item: &[Expr]) -> Expr {
    item[item.len() - 1] & (MOST_SORTED - 1)
}

/// The lexicographic order of items.
pub fn precedes(a: &[Expr], b: &[Expr]) -> Expr {
    let is_less = a[0].less(b[0]);
    if a.len() == 1 { is_less } else { is_less | (a[0].equals(b[0]) & precedes(&a[1..], &b[1..])) }
}

pub fn require_sortable(n: &mut OnnxNode, count: Dim) -> Result<()> {
    n.require(count.below(MOST_SORTED), || "only fewer than 2^32 elements can be sorted".into())
}

/// The positions below `count`, in the order of their items.
pub fn sorted_positions(n: &mut OnnxNode, count: Dim, item: impl Fn(Dim) -> Vec<Expr>, precedes: Precedes) -> Tensor {
    let order = n.blank(DType::I64, &[count]);
    n.routine(|r| {
        let list = SortList::new(r, count, item(0.into()).len(), precedes);
        r.for_each(&[count], |r, at| list.push(r, &item(at[0])));
        list.for_each_in_order(
            r,
            |_| Expr::condition(1.into()),
            |r, item, rank| {
                let rank = r.index(rank, count);
                r.store(order, &[rank], position_of(item));
            },
        );
    });
    order
}
