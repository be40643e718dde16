//! Finding the positions at which a condition holds, many at a time.

use super::{GraphBuilder, RoutineBuilder, builder::Key};
use crate::{DType, Definition, Dim, Expr, Tensor};
use std::rc::Rc;

/// How many conditions are gathered into the bits of one word.
const WORD_BITS: i64 = 32;
/// A de Bruijn sequence: shifted left by any amount below 32, its bits 27 to 31 are different.
const DE_BRUIJN: i64 = 0x077C_B531;

fn table(entries: impl Iterator<Item = i32>) -> Tensor {
    let data = entries.flat_map(i32::to_le_bytes).collect();
    Tensor::new(DType::I32, &[WORD_BITS.into()], Definition::Data(data), Rc::new([]))
}

/// The position of the lowest bit that is set among the low 32 of an `i64`.
fn lowest_bit(r: &mut RoutineBuilder, word: Expr) -> Expr {
    let hash = |shift: i32| ((DE_BRUIJN << shift) >> 27) & 31;
    let shifts = table((0..WORD_BITS).map(|wanted| (0..32).find(|&shift| hash(shift) == wanted).expect("each occurs")));
    let hashed = r.index((((word & -word) * DE_BRUIJN) >> 27) & 31, WORD_BITS.into());
    shifts.at(&[hashed]).cast(DType::I64)
}

impl RoutineBuilder {
    /// Runs `body`, in order, for each position below `count` at which `holds`. That is evaluated up to
    /// a word ahead, so it may not see what `body` has just stored.
    pub fn for_each_where(&mut self, count: Dim, holds: impl Fn(Dim) -> Expr, body: impl FnOnce(&mut Self, Dim)) {
        let bits = table((0..32).map(|shift| 1 << shift));
        let gathered = |start: Dim, length: Dim| {
            let word = Expr::sum(&[length], |at| holds(start + at[0]).select(bits.at(at), 0));
            word.cast(DType::I64) & i64::from(u32::MAX)
        };
        self.for_each(&[count.div_ceil(WORD_BITS)], |r, at| {
            let start = at[0] * WORD_BITS;
            let last = gathered(start, count % WORD_BITS);
            let word = r.variable(Expr::guard(at[0].below(count / WORD_BITS), gathered(start, WORD_BITS.into()), last));
            r.repeat_while(word.get().greater(0), |r| {
                let offset = lowest_bit(r, word.get());
                let position = r.index(offset + start, count);
                body(r, position);
                r.set(word, word.get() & (word.get() - 1));
            });
        });
    }
}

impl GraphBuilder {
    /// The positions at which a boolean vector is true, in order. Their number is a symbol, the same
    /// for the same vector, so tensors that are selected by one mask are known to agree in size.
    pub fn true_positions(&mut self, flags: Tensor) -> Tensor {
        self.once(Key::TruePositions(flags), |this| this.compact(flags))
    }

    fn compact(&mut self, flags: Tensor) -> Tensor {
        let capacity = flags.dim(0);
        let positions = self.blank(DType::I64, &[capacity]);
        let total = self.blank(DType::I64, &[]);
        self.routine(|r| {
            let found = r.variable(Expr::index(0));
            let append = |r: &mut RoutineBuilder, at: Dim| {
                let next = r.index(found.get(), capacity);
                r.store(positions, &[next], Expr::index(at));
                r.add(found, 1);
            };
            r.for_each_where(capacity, |at| flags.at(&[at]), append);
            r.store(total, &[], found.get());
        });
        let count = self.size(total.at(&[]));
        self.map(&[count], |at| positions.at(at))
    }
}
