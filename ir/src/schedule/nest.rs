//! One tile of a stage as loops around flat stores. The shape of the loops is chosen on this, and lowering writes it.

use super::data::{Bounds, Kernel, Shape, Stage, set_collapsed};
use crate::{
    Binary, DType, Definition, Dim, Expr, Node, Paging, Tensor, Var,
    graph::Store,
    math,
    tuning::{MOST_UNROLLED_NODES, MOST_UNROLLED_TAPS, MOST_UNROLLED_TERMS},
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// All that a stage's loops depend on. Stages that differ only in their tensors, as the layers of a network do,
/// have the same template.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Template {
    /// Placeholders, the first of which is written.
    pub tensors: Vec<(Tensor, Storage)>,
    pub body: Expr,
    shared: Vec<Vec<usize>>,
    pub blocks: Vec<Dim>,
    bounds: Option<Bounds>,
}

/// How a tensor lies in memory: row-major in `shape`, from the element `start` on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Storage {
    shape: Vec<Dim>,
    start: i64,
    /// If it exists one tile at a time, its axes for each tile axis.
    tiled: Option<Vec<Vec<usize>>>,
    /// Its axis that holds only the keys within the bounds.
    keys: Option<usize>,
    paging: Option<Paging>,
}

impl Storage {
    fn of(tensor: Tensor, kernel: &Kernel) -> Self {
        let local = kernel.stages.iter().find(|stage| stage.is_local && stage.tensor == tensor);
        Self {
            shape: local.map_or_else(|| kernel.placed_shape(tensor), |stage| kernel.stored_shape(stage)),
            start: kernel.placement(tensor).start,
            tiled: local.map(|stage| stage.shared.clone()),
            keys: local.and_then(|stage| stage.keys),
            paging: tensor.paging(),
        }
    }

    pub fn is_local(&self) -> bool {
        self.tiled.is_some()
    }
}

/// One placeholder for each position in a template, type and shape.
#[derive(Default)]
pub struct Placeholders(FxHashMap<(usize, DType, Rc<[Dim]>), Tensor>);

impl Placeholders {
    /// The template of `stage`, and the tensors that its placeholders stand for.
    pub fn template(&mut self, kernel: &Kernel, stage: &Stage) -> (Template, Vec<Tensor>) {
        let mut actual = vec![stage.tensor];
        let mut with_placeholders = |formula: Expr| {
            formula.rewrite_loads(|source, index| {
                let position = actual.iter().position(|&known| known == source).unwrap_or_else(|| {
                    actual.push(source);
                    actual.len() - 1
                });
                Some(Expr::load(self.placeholder(position, source), index.to_vec()))
            })
        };
        let body = with_placeholders(stage.body);
        let has_keys = |other: &Stage| {
            let is_used = || other.tensor == stage.tensor || stage.body.loads().iter().any(|it| it.0 == other.tensor);
            other.keys.is_some() && is_used()
        };
        let bounds = kernel.bounds.clone().filter(|_| kernel.stages.iter().any(has_keys));
        let bounds = bounds.map(|bounds| Bounds { ends: bounds.ends.map(with_placeholders), ..bounds });
        let tensors = actual
            .iter()
            .enumerate()
            .map(|(at, &tensor)| (self.placeholder(at, tensor), Storage::of(tensor, kernel)))
            .collect();
        let body = body.with_standard_indices();
        (Template { tensors, body, shared: stage.shared.clone(), blocks: kernel.blocks.clone(), bounds }, actual)
    }

    fn placeholder(&mut self, position: usize, tensor: Tensor) -> Tensor {
        let fresh = || Tensor::new(tensor.dtype(), &tensor.shape(), Definition::Input, Rc::new([]));
        *self.0.entry((position, tensor.dtype(), tensor.shape())).or_insert_with(fresh)
    }
}

/// A fresh tensor for flat loads.
pub fn flat_pointer(dtype: DType) -> Tensor {
    Tensor::new(dtype, &[i64::MAX.into()], Definition::Input, Rc::new([]))
}

/// What the flat loads of one tensor go through.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub flat: Tensor,
    /// For pages, also the symbol that holds the address of their table.
    pub table: Option<(Paging, Var)>,
}

impl Pointer {
    pub fn new(dtype: DType, paging: Option<Paging>) -> Self {
        Self { flat: flat_pointer(dtype), table: paging.map(|paging| (paging, Var::size("table"))) }
    }

    /// The flat load of `index` in `shape`, which lies from the element `start` on.
    pub fn load(self, index: &[Dim], shape: &[Dim], start: i64) -> Expr {
        let offset = match self.table {
            Some((paging, table)) => paging.offset(table, index, shape),
            None => Dim::flatten(index, shape),
        };
        Expr::load(self.flat, vec![offset + start])
    }
}

/// The keys of one tile, as symbols.
struct Keys<'a> {
    bounds: &'a Bounds,
    /// The units that come before them.
    skipped: Var,
    count: Var,
}

impl<'a> Keys<'a> {
    fn new(bounds: &'a Bounds) -> Self {
        let count = Var::size("keys");
        Dim::from(count).expect_about(bounds.keys.estimate());
        Self { bounds, skipped: Var::size("skipped"), count }
    }

    fn first(&self) -> Dim {
        Dim::from(self.skipped) * self.bounds.unit
    }

    /// The value of each symbol, in the tile that has these positions.
    fn of_tile(&self, blocks: &[Dim], tiles: &[Var], positions: &[Var]) -> [(Var, Expr); 2] {
        let steps = Vec::from_iter(positions.iter().map(|position| Var::index("r", position.extent())));
        let place =
            Vec::from_iter((0..steps.len()).map(|at| (self.bounds.positions[at], blocks[at] * tiles[at] + steps[at])));
        let over_tile = |op: Binary, end: Expr| {
            let end = end.substitute(&place);
            end.reduced(op, end.used(&steps)).cast(DType::I64)
        };
        let [first, end] = self.bounds.ends;
        let skipped = over_tile(Binary::Min, first) / self.bounds.unit as i64;
        [(self.skipped, skipped), (self.count, over_tile(Binary::Max, end) - Expr::index(self.first()))]
    }

    /// The formula of `template`, in which each reduction along the keys takes only these.
    fn within(&self, template: &Template) -> Expr {
        let has_keys =
            |source: Tensor| template.tensors.iter().any(|(it, storage)| *it == source && storage.keys.is_some());
        template.body.rewrite(&mut |expr| {
            let &[key] = expr.node().bound_vars() else { return None };
            let step = Var::index("r", self.count);
            let is_bounded = expr.node().is_reduction() && expr.loads().into_iter().any(|(source, _)| has_keys(source));
            is_bounded.then(|| expr.reindexed(vec![step], |term| term.substitute(&[(key, self.first() + step)])))
        })
    }
}

#[derive(Clone)]
pub struct Nest {
    /// For each tile axis, which tile this is.
    pub tiles: Vec<Var>,
    /// For each axis, the position within the tile.
    pub axes: Vec<Var>,
    /// For each tensor of the template.
    pub pointers: Vec<Pointer>,
    /// The symbols that a task computes first, in this order, for the keys that it needs.
    pub bounds: Vec<(Var, Expr)>,
    /// With functions expanded into polynomials, and *flat* loads: their tensor is a pointer, and their index an offset.
    pub store: Store,
}

impl Nest {
    pub fn new(template: &Template) -> Self {
        let tensor = template.tensors[0].0;
        let mut axes = tensor.axes();
        let mut index = Tensor::coordinates(&tensor.shape());
        let mut tiles = Vec::new();
        let mut positions = Vec::new();
        for (joined, &block) in template.shared.iter().zip(&template.blocks) {
            let extent = tensor.extent_of(joined);
            let tile = Var::index("t", extent.div_ceil(block));
            // What divides both is kept outside the minimum, where it shows that no vector is partial.
            let unit = extent.common_divisor(block);
            let units = (extent / unit - block / unit * tile).smaller(block / unit);
            let is_known = !units.has_index() || units.vars().iter().all(Var::is_index);
            let units = if is_known { units } else { Var::standing_for(units, units.estimate()).into() };
            let position = Var::index("j", if block.is(unit) { block } else { units * unit });
            set_collapsed(&mut axes, joined, position, Var::index("j", 1));
            let extents = Vec::from_iter(joined.iter().map(|&axis| tensor.dim(axis)));
            let digits = (block * tile + position).unflatten(&extents);
            joined.iter().zip(digits).for_each(|(&axis, digit)| index[axis] = digit);
            tiles.push(tile);
            positions.push(position);
        }
        let keys = template.bounds.as_ref().map(Keys::new);
        if let Some((keys, axis)) = keys.as_ref().zip(template.tensors[0].1.keys) {
            axes[axis] = Var::index("j", keys.count);
            index[axis] = keys.first() + axes[axis];
        }
        let pointers = Vec::from_iter(
            template.tensors.iter().map(|(tensor, storage)| Pointer::new(tensor.dtype(), storage.paging)),
        );
        let flat = |source: Tensor, index: &[Dim]| {
            let position = template.tensors.iter().position(|(known, _)| *known == source)?;
            let storage = &template.tensors[position].1;
            let mut index = index.to_vec();
            for (joined, &position) in storage.tiled.iter().flatten().zip(&positions) {
                set_collapsed(&mut index, joined, position.into(), 0.into());
            }
            keys.iter().zip(storage.keys).for_each(|(keys, axis)| index[axis] = index[axis] - keys.first());
            Some(pointers[position].load(&index, &storage.shape, storage.start))
        };
        let place = tensor.axes_at(&index);
        let body = keys.as_ref().map_or(template.body, |keys| keys.within(template));
        let store = Store { place: Expr::load(tensor, index), value: body.substitute(&place) };
        let store = store.map(|formula| math::expand(formula.rewrite_loads(flat)));
        let bounds = keys.iter().flat_map(|keys| keys.of_tile(&template.blocks, &tiles, &positions));
        let bounds = bounds.map(|(symbol, value)| (symbol, value.rewrite_loads(flat))).collect();
        Self { tiles, axes, pointers, bounds, store }
    }

    pub fn axis_of(&self, var: Var) -> Option<usize> {
        self.axes.iter().position(|&axis| axis == var)
    }

    /// The axes that take a loop, outermost first.
    pub fn loops(&self, cases: &[usize]) -> Vec<Var> {
        let looped = (0..self.axes.len()).filter(|axis| !cases.contains(axis));
        looped.map(|axis| self.axes[axis]).filter(|var| !var.extent().is(1)).collect()
    }

    /// The loops that remain of a map, and the stores inside them, one for each case.
    pub fn arranged(&self, cases: &[usize], shape: Shape) -> (Vec<Var>, Vec<Store>) {
        let case_vars: Vec<Var> = cases.iter().map(|&axis| self.axes[axis]).collect();
        let mut stores: Vec<Store> = combinations(&case_vars).iter().map(|case| self.store.substitute(case)).collect();
        if shape != Shape::ReducedLanes {
            stores.iter_mut().for_each(|store| store.value = unrolled(store.value));
        }
        let kept = shape.outer_axis().map(|axis| self.axes[axis]);
        let mut vars = self.loops(cases);
        while let Some((outer, &[high, low])) = vars.split_last_chunk()
            && Some(high) != kept
            && are_one_loop(high, low, &stores)
        {
            let both = Var::index("i", high.extent() * low.extent());
            stores.iter_mut().for_each(|store| *store = store.substitute(&[(high, 0.into()), (low, both.into())]));
            vars = [outer, &[both]].concat();
        }
        if let Shape::ShortRows { has_lane_per_row: false, .. } = shape
            && let Some((outer, &[high, low])) = vars.split_last_chunk()
        {
            let both = Var::index("i", high.extent() * low.extent());
            let digits = [(high, Dim::from(both) / low.extent()), (low, Dim::from(both) % low.extent())];
            stores.iter_mut().for_each(|store| *store = store.substitute(&digits));
            vars = [outer, &[both]].concat();
        }
        (vars, stores)
    }
}

/// Whether every index is still affine when two neighbouring loops are counted as one.
fn are_one_loop(high: Var, low: Var, stores: &[Store]) -> bool {
    let mut nodes = stores.iter().flat_map(|store| [store.place, store.value]).flat_map(Expr::nodes);
    nodes.all(|expr| is_affine_in_both(expr, high, low))
}

/// Likewise for the indices of one node.
pub fn is_affine_in_both(expr: Expr, high: Var, low: Var) -> bool {
    match expr.node() {
        Node::Load(source, index) => {
            let offset = if let [flat] = index[..] { flat } else { Dim::flatten(&index, &source.shape()) };
            let follows = |stride: Dim| !stride.has_index() && offset.stride(high) == Some(stride * low.extent());
            offset.stride(low).is_some_and(follows)
        }
        Node::Index(dim) | Node::Guard(dim, ..) => !dim.uses(low) && !dim.uses(high),
        _ => true,
    }
}

/// Every combination of values of `vars`, which have constant extents, in row-major order.
pub fn combinations(vars: &[Var]) -> Vec<Vec<(Var, Dim)>> {
    vars.iter().fold(vec![Vec::new()], |outer, &var| {
        let extend = |bindings: Vec<(Var, Dim)>| {
            (0..var.extent().estimate()).map(move |at| [&bindings[..], &[(var, at.into())]].concat())
        };
        outer.into_iter().flat_map(extend).collect()
    })
}

/// Whether a reduction over `vars` is short enough to be written out.
pub fn is_short(vars: &[Var], term: Expr) -> bool {
    let steps = vars.iter().try_fold(1i64, |steps, var| steps.checked_mul(var.extent().constant()?));
    let nodes = term.nodes();
    // Written out, each tap's border is tested once for a whole row of results.
    let has_border = nodes.iter().any(|expr| matches!(expr.node(), Node::Guard(..)));
    let most = if has_border { MOST_UNROLLED_TAPS } else { MOST_UNROLLED_TERMS };
    steps.is_some_and(|steps| steps <= most && steps as usize * nodes.len() <= MOST_UNROLLED_NODES)
}

/// Writes out the short reductions in `formula`.
fn unrolled(formula: Expr) -> Expr {
    formula.rewrite(&mut |expr| match expr.node() {
        Node::Reduce(op, vars, term) if is_short(&vars, term) => {
            let terms = combinations(&vars).into_iter().map(|bindings| unrolled(term.substitute(&bindings)));
            terms.reduce(|total, term| match (op, term.node()) {
                (Binary::Add, Node::Binary(Binary::Mul, a, b)) => a.mul_add(b, total),
                _ => total.binary(op, term),
            })
        }
        _ => None,
    })
}
