//! The cost model: cycles on one core, from the rates that the [`Machine`] states.

use crate::{
    Binary, DType, Dim, Dot, Expr, Machine, Node, Tensor, Var,
    analysis::vectors::{can_transpose, is_vectorizable, lane_bytes},
    tuning::{FAR_MORE, NEGLIGIBLE, USUAL_LENGTH, WORK_PER_FETCH, cycles},
};
use rustc_hash::FxHashSet;

#[derive(Clone)]
pub struct CostModel {
    pub machine: Machine,
    /// Symbols that are taken to have other sizes than their typical ones.
    pub sizes: Vec<(Var, Dim)>,
}

/// Where a contraction's packed operand comes from.
#[derive(Clone, Copy)]
pub enum Supply {
    Cache,
    Memory,
}

impl CostModel {
    pub fn new(machine: Machine, sizes: Vec<(Var, Dim)>) -> Self {
        Self { machine, sizes }
    }

    /// The model in which these symbols have these sizes.
    pub fn assuming(&self, sizes: Vec<(Var, Dim)>) -> Self {
        Self::new(self.machine, [sizes, self.sizes.clone()].concat())
    }

    /// The model with the lanes that `formula` needs.
    pub fn for_formula(&self, formula: Expr) -> Self {
        Self::new(self.machine.with_lane_bytes(lane_bytes(formula).unwrap_or(4)), self.sizes.clone())
    }

    pub fn lanes(&self) -> f64 {
        self.machine.lanes as f64
    }

    /// What an extent is taken to be: at least 1, and a float, so that products cannot overflow.
    pub fn size(&self, extent: Dim) -> f64 {
        let length = |symbol: Var| Some((symbol, symbol.definition().filter(|length| length.has_index())?));
        let lengths = Vec::from_iter(extent.vars().iter().filter_map(length));
        extent.substitute(&lengths).substitute(&self.sizes).estimate().max(1) as f64
    }

    /// How many values `vars` take together.
    pub fn domain(&self, vars: &[Var]) -> f64 {
        vars.iter().map(|var| self.size(var.extent())).product()
    }

    /// The rows or columns, along `axes`, that a register tile must serve: many, if a call may bring many.
    pub fn most_of(&self, axes: &[Var]) -> f64 {
        let count = Dim::product(&Vec::from_iter(axes.iter().map(|axis| axis.extent()))).substitute(&self.sizes);
        let is_open = count.vars().iter().any(|symbol| !symbol.has_given_typical());
        let most = if is_open { count.range().high.min(USUAL_LENGTH.into()) } else { 1 };
        self.domain(axes).max(most as f64)
    }

    pub fn bytes(&self, tensor: Tensor) -> f64 {
        self.domain(&tensor.axes()) * tensor.dtype().bytes() as f64
    }

    /// The vectors that cover so many elements of one row.
    pub fn vectors(&self, elements: f64) -> f64 {
        (elements / self.lanes()).ceil()
    }

    /// One contiguous vector of a tensor, which is seldom in the first-level cache.
    pub fn vector_load(&self) -> f64 {
        self.fetch(self.machine.vector_bytes() as f64, Supply::Cache)
    }

    /// One vector whose lanes lie `stride` elements apart, or anywhere.
    pub fn strided_load(&self, stride: Option<i64>) -> f64 {
        let by_pieces = stride.map_or(f64::INFINITY, |stride| stride.abs() as f64 * cycles::PIECE);
        by_pieces.min(self.lanes() * cycles::LANE)
    }

    /// To copy one vector from one axis to another.
    pub fn transposition(&self, dtype: DType) -> f64 {
        self.lanes() * if can_transpose(dtype) { cycles::TRANSPOSED_LANE } else { cycles::LANE }
    }

    pub fn fetch(&self, bytes: f64, from: Supply) -> f64 {
        let speed = self.machine.speed;
        bytes / if matches!(from, Supply::Cache) { speed.l2_bytes_per_cycle } else { speed.memory_bytes_per_cycle }
    }

    /// So many independent operations on vectors.
    pub fn arithmetic(&self, operations: f64) -> f64 {
        operations / self.machine.speed.multiply_adds_per_cycle
    }

    /// Arithmetic, while its operands arrive in the background.
    pub fn overlapped(&self, arithmetic: f64, traffic: f64) -> f64 {
        arithmetic.max(traffic) + cycles::EXPOSED_SHARE * arithmetic.min(traffic)
    }

    /// One step of a register tile. Loads add a little, so that they break ties, and those of vectors count
    /// for more, because they come from further away.
    pub fn tile_step(&self, rows: f64, vectors: f64, dot: Option<Dot>) -> f64 {
        let speed = self.machine.speed;
        let vectors = vectors * dot.map_or(1, |dot| dot.spread()) as f64;
        let rows = dot.filter(|dot| dot.m > 1).map_or(rows, |dot| (rows / dot.m as f64).ceil() * dot.m as f64);
        let loads = (rows + vectors) / speed.loads_per_cycle;
        let splats = if dot.is_some() { rows * speed.integer_splat_cycles } else { 0.0 };
        let busiest = self.arithmetic(rows * vectors).max(loads).max(splats).max(speed.multiply_add_latency);
        busiest + cycles::TILE_ROW * (rows + FAR_MORE * vectors) + cycles::TILE_STEP
    }

    /// The best instruction of 16 bits for a product of so many steps and columns, if any is faster than floats are.
    /// With it comes its share of their time.
    pub fn reduced_product(&self, steps: f64, columns: f64) -> Option<(Dot, f64)> {
        let results = self.vectors(columns);
        let in_floats = self.arithmetic(steps * results);
        let share = |dot: Dot| {
            let scaling = cycles::ROW_NORM + cycles::SCALED_VECTOR * self.vectors(steps) + cycles::RESULT * results;
            // bfloat16 has the range to need no scales, but it rounds far more.
            let rounding = cycles::RESULT * self.vectors(steps) + NEGLIGIBLE * in_floats;
            dot.step_cost + if dot.operands[0] == DType::Bf16 { rounding } else { scaling } / in_floats
        };
        let dots = self.machine.dots.iter().filter(|dot| dot.operands[0].bytes() == 2 && dot.m == 1);
        dots.map(|&dot| (dot, share(dot))).filter(|&(_, share)| share < 1.0).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The rows that must share a packed operand before fetching it costs little.
    pub fn rows_to_hide(&self, from: Supply) -> f64 {
        WORK_PER_FETCH * self.fetch(self.machine.vector_bytes() as f64, from) / self.arithmetic(1.0)
    }

    /// All of a map that has this formula.
    pub fn map(&self, tensor: Tensor, formula: Expr) -> f64 {
        let lanes = if is_vectorizable(formula) { self.lanes() } else { 1.0 };
        self.domain(&tensor.axes()) / lanes * (self.formula(formula) + cycles::RESULT)
    }

    /// One vector of results.
    pub fn formula(&self, formula: Expr) -> f64 {
        let mut total = 0.0;
        let mut pending = vec![formula];
        let mut seen = FxHashSet::default();
        while let Some(expr) = pending.pop() {
            if !seen.insert(expr) {
                continue;
            }
            match expr.node() {
                Node::Contraction(contraction) => {
                    let step = contraction.panels.and_then(|panels| panels.dot).map_or(1.0, |dot| dot.step_cost);
                    total += self.arithmetic(self.domain(&contraction.depth) * step);
                }
                Node::Reduce(_, vars, term) => total += self.domain(&vars) * self.formula(term).max(self.vector_load()),
                Node::Composite(kind, operands) => pending.push(kind.expansion(&operands)),
                // Only one case of a choice by index is computed.
                Node::Select(holds, _, otherwise) if holds.as_dim().is_some() => pending.push(otherwise),
                node => {
                    total += self.operation(&node);
                    pending.extend(node.operands());
                }
            }
        }
        total
    }

    fn operation(&self, node: &Node) -> f64 {
        match node {
            Node::Const(_) | Node::Index(_) | Node::Bitcast(_) => 0.0,
            Node::Load(..) => 1.0 / self.machine.speed.loads_per_cycle,
            Node::Guard(..) => cycles::BORDER,
            Node::Lookup { .. } => cycles::PIECE,
            Node::Unary(op, _) if !op.is_instruction() => self.arithmetic(cycles::FUNCTION_OPERATIONS),
            Node::Binary(Binary::Pow, ..) => self.arithmetic(3.0 * cycles::FUNCTION_OPERATIONS),
            _ => self.arithmetic(1.0),
        }
    }
}
