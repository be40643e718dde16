//! A binary heap of positions inside a routine, for operators that need only the first few of an order.

use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{Builder, RoutineBuilder},
};

pub const INTERNAL: &str = "internal error: a routine left its bounds";

/// An `i64` variable of a routine.
#[derive(Clone, Copy)]
pub struct Local(Tensor);

impl Local {
    pub fn new(graph: &mut Builder) -> Self {
        Self(graph.zeros(DType::I64, &[]))
    }

    pub fn get(self) -> Expr {
        self.0.at(&[])
    }

    pub fn set(self, r: &mut RoutineBuilder, value: Expr) {
        r.store(self.0, &[], value);
    }

    pub fn add(self, r: &mut RoutineBuilder, amount: i64) {
        self.set(r, self.get() + amount);
    }
}

/// Whether the first position belongs nearer the top than the second.
pub type Order<'a> = &'a dyn Fn(Dim, Dim) -> Expr;

pub struct Heap {
    items: Tensor,
    /// Every item is below this.
    range: Dim,
    length: Local,
    root: Local,
    node: Local,
    child: Local,
    spare: Local,
}

impl Heap {
    pub fn new(graph: &mut Builder, capacity: Dim, range: Dim) -> Self {
        let [length, root, node, child, spare] = [(); 5].map(|()| Local::new(graph));
        Self { items: graph.zeros(DType::I64, &[capacity]), range, length, root, node, child, spare }
    }

    pub fn has_items(&self) -> Expr {
        self.length.get().greater(0)
    }

    pub fn top(&self) -> Expr {
        self.item(Expr::index(0))
    }

    /// Starts again with those positions below `count` that are `wanted`.
    pub fn fill(&self, r: &mut RoutineBuilder, count: Dim, wanted: impl FnOnce(Dim) -> Expr, order: Order) {
        self.length.set(r, Expr::index(0));
        r.for_each(&[count], |r, at| {
            r.when(wanted(at[0]), |r| {
                self.put(r, self.length.get(), Expr::index(at[0]));
                self.length.add(r, 1);
            });
        });
        self.root.set(r, self.length.get() >> 1);
        r.repeat_while(self.root.get().greater(0), |r| {
            self.root.add(r, -1);
            self.sift_down(r, self.root.get(), order);
        });
    }

    pub fn replace_top(&self, r: &mut RoutineBuilder, item: Expr, order: Order) {
        self.put(r, Expr::index(0), item);
        self.sift_down(r, Expr::index(0), order);
    }

    pub fn pop(&self, r: &mut RoutineBuilder, order: Order) {
        self.length.add(r, -1);
        self.replace_top(r, self.item(self.length.get()), order);
    }

    fn item(&self, slot: Expr) -> Expr {
        slot.lookup(self.items.dim(0), INTERNAL, |slot| self.items.at(&[slot]))
    }

    fn put(&self, r: &mut RoutineBuilder, slot: Expr, item: Expr) {
        r.lookup(slot, self.items.dim(0), INTERNAL, |r, slot| r.store(self.items, &[slot], item));
    }

    fn sift_down(&self, r: &mut RoutineBuilder, from: Expr, order: Order) {
        let node = self.node.get();
        let child = self.child.get();
        let length = self.length.get();
        let is_above = |a: Expr, b: Expr| {
            self.item(a).lookup(self.range, INTERNAL, |a| self.item(b).lookup(self.range, INTERNAL, |b| order(a, b)))
        };
        self.node.set(r, from);
        r.repeat_while((node * 2 + 1).less(length), |r| {
            self.child.set(r, node * 2 + 1);
            r.when((child + 1).less(length), |r| r.when(is_above(child + 1, child), |r| self.child.add(r, 1)));
            let swap = |r: &mut RoutineBuilder| {
                self.spare.set(r, self.item(node));
                self.put(r, node, self.item(child));
                self.put(r, child, self.spare.get());
                self.node.set(r, child);
            };
            r.either(is_above(child, node), swap, |r| self.node.set(r, length));
        });
    }
}
