//! A contraction as register tiles: the one schedule behind matmul and every dense convolution.
//!
//! ```text
//! for batch, for panel of columns, for tile of rows:
//!   for outer k (a convolution's taps): choose each row's pointer, into the input or to padding
//!     for inner k: sums[row][vector] += splat(a[row, k]) × b[k, vector]
//!   the epilogue: the rest of the formula, on the sums
//! ```
//!
//! Rows are all the axes that only the broadcast operand has, flattened. Each row has a pointer of
//! its own, so im2col, borders, rolls and window partitions cost a few instructions per tap. A tap
//! at which all rows lead to zeros is skipped, which is most of a widely dilated convolution.

use super::{
    dot::Grouped,
    matrices,
    padding::{any_inside, choose_pointers},
    partial_sums,
    prefetch::{Fetcher, fetch_vector},
    vectors::{perform, vector_loop},
};
use crate::{
    Binary, Contraction, DType, Dim, Dot, Expr, Node, Var,
    expr::certain_nodes,
    graph::Store,
    loops::{Address, Op, Statement, Type, Value},
    lower::{
        formula::{Emitter, LongSum, as_load, mul_add},
        integer::Integers,
    },
    program::ALIGNMENT,
    schedule::{Epilogue, Prefetch, RegisterTile, nest::flat_pointer},
};
use std::collections::VecDeque;

/// One register tile's operands: a broadcast formula for each row, and a vector one for each column.
struct Operands {
    rows: Vec<Expr>,
    vectors: Vec<Expr>,
}

/// Performs `store` for every value of `vars`, whose extents are at least 1. The last is the column.
pub fn register_tiles(e: &mut Emitter, vars: &[Var], store: Store, shape: RegisterTile, epilogue: Epilogue) {
    let (&column, outer) = vars.split_last().expect("a contraction has columns");
    let [_, vector] = contraction_of(store).factors;
    let (batch, row_vars): (Vec<Var>, Vec<Var>) = outer.iter().partition(|&&var| vector.uses(var));
    let row = Var::index("m", Var::joint_extent(&row_vars));
    let store = store.substitute(&Var::digits_of(row.into(), &row_vars));

    let width = shape.vectors * e.lanes();
    let panel = Var::index("p", column.extent().div_ceil(width));
    let (outside, inside): (&[Var], &[Var]) = if shape.keeps_rows { (&[], &[panel]) } else { (&[panel], &[]) };
    e.nest(&[&batch[..], outside].concat(), |e| {
        let mut first = Dim::from(0);
        for (count, height) in shape.cover(row.extent()) {
            let group = Var::index("t", count);
            let first_row = first + Dim::from(group) * height;
            let position = first.div_ceil(shape.rows) + group;
            let tile = Tile { store, row, column, panel, width, height, first_row, position, shape, epilogue };
            // Either height may have no tile.
            e.over(group, !shape.has_two_heights, &[], |e, _| {
                e.nest(inside, |e| e.with_lanes(e.lanes().into(), |e, lane| tile.write(e, lane)));
                Vec::new()
            });
            first = first + count * height;
        }
    });
}

fn contraction_of(store: Store) -> Contraction {
    store.value.contraction().expect("a register tile has a contraction")
}

/// The row and the column of one sum.
type Place = [(Var, Dim); 2];

struct Tile {
    store: Store,
    row: Var,
    column: Var,
    panel: Var,
    width: usize,
    height: usize,
    first_row: Dim,
    /// How many tiles of this panel came before.
    position: Dim,
    shape: RegisterTile,
    epilogue: Epilogue,
}

impl Tile {
    fn write(&self, e: &mut Emitter, lane: Dim) {
        let [broadcast, vector] = contraction_of(self.store).factors;
        let rows: Vec<Dim> = (0..self.height).map(|at| self.row_at(e, at, broadcast)).collect();
        let columns: Vec<Dim> =
            (0..self.width).step_by(e.lanes()).map(|at| Dim::from(self.panel) * self.width + at + lane).collect();
        let operands = Operands {
            rows: rows.iter().map(|&row| broadcast.substitute(&[(self.row, row)])).collect(),
            vectors: columns.iter().map(|&column| vector.substitute(&[(self.column, column)])).collect(),
        };
        let place = |row: Dim| columns.iter().map(move |&column| [(self.row, row), (self.column, column)]);
        let places: Vec<Place> = rows.iter().copied().flat_map(place).collect();
        if self.shape.fetches_results {
            self.fetch_results(e, &places);
        }
        let (sum, sums) = match self.store.value.scaled_blocks() {
            Some((blocks, term)) => {
                let sum = self.store.value.tiled_sum().expect("the blocks are summed");
                (sum, self.sums_of_blocks(e, &blocks, term, &operands, &places))
            }
            None => self.started_sums(e, self.store.value, self.is_whole().is(1), &operands, &places),
        };
        let (is_whole, rows_together, vectors) = match self.epilogue {
            Epilogue::InRegisters => (self.is_whole(), 1, 1),
            Epilogue::FromMemory { rows, vectors } => (0.into(), rows, vectors),
        };
        let is_whole = e.integer(is_whole);
        e.branch(is_whole, |e, is_whole| {
            if is_whole {
                // A load that is never made names the sums.
                let position = Dim::from(self.row) * self.column.extent() + self.column;
                let name = Expr::load(flat_pointer(sum.dtype()), vec![position]);
                places.iter().zip(&sums).for_each(|(place, &value)| e.remember(name.substitute(place), value));
                let store = Store { value: self.store.value.replace(sum, name), ..self.store };
                // Narrow results share a store.
                let together = (4 / self.store.place.dtype().bytes()).max(1);
                for places in places.chunks(columns.len()).flat_map(|row| row.chunks(together)) {
                    perform(e, &Vec::from_iter(places.iter().map(|place| store.substitute(place))));
                }
            } else {
                self.epilogue_from_memory(e, sum, &sums, rows_together, vectors);
            }
            Vec::new()
        });
    }

    /// Prefetches what the tile will store, and what it will load for each of its sums.
    fn fetch_results(&self, e: &mut Emitter, places: &[Place]) {
        let is_per_sum = |load: &Expr| load.uses(self.row) && load.uses(self.column);
        for element in certain_nodes(self.store.value).into_iter().filter(is_per_sum).chain([self.store.place]) {
            places.chunks(self.shape.vectors).for_each(|row| fetch_row(e, element, row));
        }
    }

    /// Prefetches the scales that `term` has for the next columns.
    fn fetch_scales(&self, e: &mut Emitter, term: Expr, places: &[Place]) {
        let next = term.substitute(&[(self.column, Dim::from(self.column) + self.width)]);
        for scale in certain_nodes(next).into_iter().filter(|scale| scale.uses(self.column)) {
            fetch_row(e, scale, &places[..self.shape.vectors]);
        }
    }

    /// The condition that the tile has all its columns.
    fn is_whole(&self) -> Dim {
        let columns = self.column.extent();
        if (columns % self.width).is(0) { 1.into() } else { columns.at_least((Dim::from(self.panel) + 1) * self.width) }
    }

    /// The tile's row `at`. Rows past the end repeat the last one.
    fn row_at(&self, e: &mut Emitter, at: usize, broadcast: Expr) -> Dim {
        let row = (self.first_row + at).smaller(self.row.extent() - 1);
        let is_affine = as_load(broadcast).is_some_and(|(_, offset)| offset.stride(self.row).is_some());
        if is_affine && row == self.first_row + at {
            return row;
        }
        let value = e.integer(row);
        e.named(self.row.extent(), value)
    }

    /// Parks the sums in the frame, which frees the registers and keeps a long formula's code short.
    fn epilogue_from_memory(&self, e: &mut Emitter, sum: Expr, sums: &[Value], together: usize, vectors: usize) {
        let vector_bytes = e.machine.vector_bytes();
        let parked = e.code.frame(sums.len() * vector_bytes);
        for (position, &value) in sums.iter().enumerate() {
            e.code.push(Statement::Store(sum.dtype(), Address::new(parked, (position * vector_bytes) as i32), value));
        }
        let first_column = Dim::from(self.panel) * self.width;
        let row = Var::index("r", (self.row.extent() - self.first_row).smaller(self.height));
        let column = Var::index("c", (self.column.extent() - first_column).smaller(self.width));
        let value = Expr::load(e.pointer(sum.dtype(), parked, true), vec![Dim::from(row) * self.width + column]);
        let store = Store { value: self.store.value.replace(sum, value), ..self.store };
        let store = store.substitute(&[(self.row, self.first_row + row), (self.column, first_column + column)]);
        let lane = e.lane.take();
        // An odd last row is done twice.
        let group = Var::index("r", row.extent().div_ceil(together));
        e.nest(&[group], |e| {
            let finish = |member: usize| {
                let at = Dim::from(group) * together + member;
                let at = e.integer(if member == 0 { at } else { at.smaller(row.extent() - 1) });
                store.substitute(&[(row, e.named(row.extent(), at))])
            };
            let stores: Vec<Store> = (0..together).map(finish).collect();
            vector_loop(e, column, &stores, vectors);
        });
        e.lane = lane;
    }

    /// The sums of `term`, which scales the contraction, over `blocks`. They wait in the frame, and the contraction's
    /// own take the registers.
    fn sums_of_blocks(
        &self,
        e: &mut Emitter,
        blocks: &[Var],
        term: Expr,
        operands: &Operands,
        places: &[Place],
    ) -> Vec<Value> {
        let Node::Binary(Binary::Mul, block_sum, scale) = term.node() else { unreachable!("a block is scaled") };
        let vector_bytes = e.machine.vector_bytes();
        let frame = e.code.frame(places.len() * vector_bytes);
        let totals: Vec<Address> =
            (0..places.len()).map(|at| Address::new(frame, (at * vector_bytes) as i32)).collect();
        let zero = e.vector_of(Expr::int(DType::F32, 0));
        totals.iter().for_each(|&total| e.code.push(Statement::Store(DType::F32, total, zero)));
        let get = |e: &mut Emitter, total: Address| e.code.effect(Type::FLOATS, Op::Load(DType::F32, total));
        e.over_all(blocks, false, &[], &mut |e, _| {
            if self.shape.prefetch != Prefetch::Nothing {
                self.fetch_scales(e, term, places);
            }
            // What varies by column lies in whole panels.
            let (sum, sums) = self.started_sums(e, term, true, operands, places);
            // No load may pass a store, so a store waits until some later totals have been loaded.
            let mut stores = VecDeque::new();
            for ((place, value), &total) in places.iter().zip(sums).zip(&totals) {
                e.remember(sum.substitute(place), value);
                let old = get(e, total);
                let scale = e.value(scale.substitute(place));
                let block_sum = e.value(block_sum.substitute(place));
                stores.push_back(Statement::Store(DType::F32, total, mul_add(e, block_sum, scale, old)));
                stores
                    .drain(..stores.len().saturating_sub(self.shape.waiting_stores))
                    .for_each(|store| e.code.push(store));
            }
            stores.into_iter().for_each(|store| e.code.push(store));
            Vec::new()
        });
        totals.iter().map(|&total| get(e, total)).collect()
    }

    /// The contraction in `formula` and its values. Integer sums start from what the formula adds to them, if that
    /// can be read for `all_columns` of the tile. The result is then that addition.
    fn started_sums(
        &self,
        e: &mut Emitter,
        formula: Expr,
        all_columns: bool,
        operands: &Operands,
        places: &[Place],
    ) -> (Expr, Vec<Value>) {
        let contraction = contraction_of(self.store);
        let sum = Expr::from(contraction.clone());
        let nodes = formula.nodes();
        let users: Vec<Expr> = nodes.into_iter().filter(|user| user.node().operands().contains(&sum)).collect();
        let (result, start) = match users[..] {
            [user]
                if let Node::Binary(Binary::Add, first, start) = user.node()
                    && first == sum
                    && sum.dtype() == DType::I32
                    && all_columns
                    && !start.has_reduction() =>
            {
                (user, start)
            }
            _ => (sum, Expr::int(sum.dtype(), 0)),
        };
        let starts: Vec<Value> = places.iter().map(|place| in_lanes(e, start.substitute(place))).collect();
        (result, self.sums(e, &contraction, operands, starts))
    }

    /// The tile's sums, row by row. Those of floats start from `zeros` that really are 0.
    fn sums(&self, e: &mut Emitter, contraction: &Contraction, operands: &Operands, zeros: Vec<Value>) -> Vec<Value> {
        let [broadcast, vector] = contraction.factors;
        let Some(long) = LongSum::of_products(&contraction.depth, broadcast * vector, self.shape.dot) else {
            return self.block(e, &contraction.depth, operands, &zeros);
        };
        let block = operands.substitute(&long.cut);
        long.write(e, &zeros, |e| self.block(e, &long.inner, &block, &zeros))
    }

    /// The sums of one block, which is short enough for running sums.
    fn block(&self, e: &mut Emitter, depth: &[Var], operands: &Operands, zeros: &[Value]) -> Vec<Value> {
        match self.shape.dot {
            Some(dot) if dot.spread() > 1 => self.block_in_parts(e, dot, depth, operands),
            Some(dot) if dot.m > 1 => {
                let width = operands.vectors.len();
                let starts = matrices::exchanged(e, zeros, width);
                let sums = self.accumulate(e, depth, operands, &starts);
                matrices::exchanged(e, &sums, width)[..zeros.len()].to_vec()
            }
            _ => self.accumulate(e, depth, operands, zeros),
        }
    }

    fn block_in_parts(&self, e: &mut Emitter, dot: Dot, depth: &[Var], operands: &Operands) -> Vec<Value> {
        let operands = Operands { rows: operands.rows.clone(), vectors: partial_sums::columns(e, &operands.vectors) };
        let mut parts =
            vec![e.code.pure(Type::Vector(dot.sum), Op::Const(0)); operands.rows.len() * operands.vectors.len()];
        for (depth, place) in partial_sums::pieces(depth, dot.k) {
            parts = self.accumulate(e, &depth, &operands.substitute(&place), &parts);
        }
        partial_sums::totals(e, dot, &parts)
    }

    /// Adds the products over `depth` to `sums`.
    fn accumulate(&self, e: &mut Emitter, depth: &[Var], operands: &Operands, sums: &[Value]) -> Vec<Value> {
        let (&inner, outer) = depth.split_last().expect("a sum has an index");
        e.over_all(outer, false, sums, &mut |e, sums| {
            let is_needed = if self.shape.skips_padding { any_inside(e, &operands.rows, inner) } else { 1.into() };
            let mut choose = |formulas: &[Expr]| choose_pointers(e, formulas, inner);
            let operands = Operands { rows: choose(&operands.rows), vectors: choose(&operands.vectors) };
            let extent = inner.extent();
            let grouped = self.shape.dot.and_then(|dot| Grouped::find(e, dot, &operands.vectors, inner));
            let size = grouped.map_or(1, |grouped| grouped.dot.stride());
            let steps = |e: &mut Emitter, first: Dim, count: usize, sums: &[Value]| match grouped {
                Some(grouped) => operands.groups(e, grouped, first, count, sums),
                None => operands.steps(e, inner, first, count, sums),
            };
            let unroll = self.shape.unroll;
            let group = Var::index("k", extent / unroll * is_needed);
            let sums = e.over(group, false, sums, |e, sums| {
                let lane = e.lane.expect("a tile is vector code");
                let lines = self.fetcher().of_iteration(lane, &operands.vectors, inner, group);
                // Prefetches are spread among the steps. In a burst they would hold up the loads behind them.
                let parts = (1..=lines.len()).rfind(|parts| unroll.is_multiple_of(parts * size)).unwrap_or(1);
                let mut sums = sums.to_vec();
                for part in 0..parts {
                    let share = part * lines.len() / parts..(part + 1) * lines.len() / parts;
                    lines[share].iter().for_each(|line| line.fetch(e));
                    sums = steps(e, Dim::from(group) * unroll + part * unroll / parts, unroll / parts, &sums);
                }
                sums
            });
            let done = extent / unroll * unroll;
            match (extent - done).constant() {
                Some(rest) => steps(e, done, rest as usize, &sums),
                None => {
                    let single = Var::index("k", (extent % unroll).div_ceil(size));
                    e.over(single, false, &sums, |e, sums| steps(e, done + Dim::from(single) * size, 1, sums))
                }
            }
        })
    }

    fn fetcher(&self) -> Fetcher {
        let panels = if self.shape.keeps_rows { self.panel.extent() } else { 1.into() };
        let RegisterTile { prefetch, unroll, .. } = self.shape;
        Fetcher { prefetch, panels, position: self.position, width: self.width, unroll }
    }
}

/// Prefetches the lines that `element` has at the places of one row, if it is a load.
fn fetch_row(e: &mut Emitter, element: Expr, row: &[Place]) {
    let per_line = (ALIGNMENT / (e.lanes() * element.dtype().bytes())).max(1);
    row.iter().step_by(per_line).for_each(|place| fetch_vector(e, element.substitute(place)));
}

/// `value` as a vector. A word in memory goes to all lanes without passing through a general register.
fn in_lanes(e: &mut Emitter, value: Expr) -> Value {
    match as_load(value) {
        Some((pointer, offset)) if !e.varies(value) && value.dtype() == DType::I32 => {
            let address = e.address(pointer, offset);
            e.read(pointer, Type::INTS, Op::LoadSplat(address))
        }
        _ => e.vector_of(value),
    }
}

impl Operands {
    fn substitute(&self, bindings: &[(Var, Dim)]) -> Self {
        let each = |formulas: &[Expr]| formulas.iter().map(|formula| formula.substitute(bindings)).collect();
        Self { rows: each(&self.rows), vectors: each(&self.vectors) }
    }

    /// Like [`Operands::steps`], a group at a time. `first` starts one.
    fn groups(&self, e: &mut Emitter, grouped: Grouped, first: Dim, count: usize, sums: &[Value]) -> Vec<Value> {
        let mut sums = sums.to_vec();
        for step in (0..count).step_by(grouped.dot.stride()) {
            if grouped.dot.m > 1 {
                matrices::add(e, grouped, [&self.rows, &self.vectors], first + step, &mut sums);
            } else {
                self.update(&mut sums, grouped.dot.is_by_lane, |row, vector, sum| {
                    grouped.add(e, [row, vector], first + step, sum)
                });
            }
        }
        sums
    }

    /// Adds `count` steps of `var`, from `first`, to the sums.
    fn steps(&self, e: &mut Emitter, var: Var, first: Dim, count: usize, sums: &[Value]) -> Vec<Value> {
        let mut sums = sums.to_vec();
        let lanes = e.lanes();
        let lane = e.lane.expect("a tile is vector code");
        let at = |formula: Expr, step: Dim| formula.substitute(&[(var, first + step)]);
        let is_contiguous = as_load(self.rows[0]).is_some_and(|(_, offset)| offset.is_contiguous_along(var));
        let by_lane =
            e.machine.fma().is_some_and(|fma| fma.is_by_lane) && is_contiguous && self.rows[0].dtype() == DType::F32;
        for step in 0..count {
            self.update(&mut sums, by_lane, |row, vector, sum| {
                let b = e.vector_of(at(vector, step.into()));
                let a = if by_lane && step / lanes < count / lanes {
                    let steps = e.value(at(row, Dim::from(lane) + step / lanes * lanes));
                    e.code.pure(Type::FLOATS, Op::SplatLane(steps, (step % lanes) as u8))
                } else {
                    e.vector_of(at(row, step.into()))
                };
                if row.dtype().is_float() {
                    return mul_add(e, b, a, sum);
                }
                let product = e.code.binary(Binary::Mul, a, b);
                e.code.binary(Binary::Add, sum, product)
            });
        }
        sums
    }

    /// Replaces each sum by `next(row, vector, sum)`, in the order that keeps the fewest operands in registers.
    fn update(&self, sums: &mut [Value], holds_rows: bool, mut next: impl FnMut(Expr, Expr, Value) -> Value) {
        let height = self.rows.len();
        let width = self.vectors.len();
        for position in 0..height * width {
            let (row, column) = if holds_rows || height < width {
                (position % height, position / height)
            } else {
                (position / width, position % width)
            };
            sums[row * width + column] = next(self.rows[row], self.vectors[column], sums[row * width + column]);
        }
    }
}
