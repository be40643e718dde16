//! Recognizes sums of products that suit register tiles, and packs their operands.

use super::strides::{domain_size, transposed};
use crate::{
    Binary, DType, Definition, Dim, Dot, Expr, Machine, Node, Tensor, Var,
    expr::product_sum,
    passes::rewriter::Output,
    schedule::{RegisterTile, dot::dot_for},
};

/// Fewer rows than this do not pay for packing an operand at run time, nor for storing decoded weights.
const FEWEST_PACKED_ROWS: i64 = 4;
/// With this many rows, even an operand that could be read in place is better packed.
const MANY_ROWS: i64 = 96;
/// A tap with fewer steps is quicker to compute than to test for padding.
const FEWEST_SKIPPED_STEPS: i64 = 32;

/// A sum of `broadcast × vector`, in which only `vector` depends on `column`.
pub struct Contraction {
    sum: Expr,
    depth: Vec<Var>,
    broadcast: Expr,
    pub vector: Expr,
    pub column: Var,
    rows: i64,
}

impl Contraction {
    /// The best way to see `formula`, over `vars`, as a contraction, if there is one.
    pub fn find(formula: Expr, vars: &[Var], machine: &Machine) -> Option<Self> {
        let (sum, depth, [a, b]) = product_sum(formula)?;
        let is_plain = |expr: &Expr| !matches!(expr.node(), Node::Reduce(..) | Node::Lookup { .. });
        if !matches!(sum.dtype(), DType::F32 | DType::I32)
            || ![a, b].into_iter().flat_map(Expr::nodes).all(|expr| is_plain(&expr))
        {
            return None;
        }
        let mut candidates = Vec::new();
        for (broadcast, vector) in [(b, a), (a, b)] {
            let rows = vars
                .iter()
                .filter(|&&var| !vector.uses(var))
                .fold(1i64, |rows, var| rows.saturating_mul(var.extent().estimate().max(1)));
            let packed = domain_size(&Vec::from_iter(vector.vars().iter().filter(|var| var.is_index())));
            let expands = packed > 4.0 * vector.loads().iter().map(|(source, _)| source.estimated_count()).sum::<f64>();
            if (vector.is_constant() || rows >= FEWEST_PACKED_ROWS) && !expands {
                let columns = vars.iter().filter(|&&var| vector.uses(var) && !broadcast.uses(var));
                candidates.extend(columns.map(|&column| Contraction {
                    sum,
                    depth: depth.clone(),
                    broadcast,
                    vector,
                    column,
                    rows,
                }));
            }
        }
        let merit = |each: &Contraction| {
            let columns = each.column.extent().estimate().max(1) as f64;
            let filled = columns / (columns / machine.lanes as f64).ceil() / machine.lanes as f64;
            // Later candidates win ties, and they are the ones in the model's own order.
            (filled >= 0.3, each.vector.is_constant(), filled >= 0.7)
        };
        candidates.into_iter().max_by_key(merit).filter(|best| merit(best).0 || best.vector.is_constant())
    }

    /// Makes the vector operand panels of whole register tiles, and the product `broadcast × vector`.
    pub fn pack(
        &self,
        formula: &mut Expr,
        order: &[Var],
        machine: &Machine,
        output: &mut Output,
    ) -> Option<RegisterTile> {
        let &Self { sum, mut broadcast, mut vector, column, rows, .. } = self;
        let depth = &self.depth;
        let columns = column.extent();
        let inner = depth[depth.len() - 1];
        let dot = dot_for(machine, broadcast.without_cast(), vector.without_cast());
        let dot = dot.filter(|_| sum.dtype() == DType::I32 && vector.uses(inner));
        let machine = &Machine {
            panel_columns: machine.panel_columns.filter(|_| vector.is_constant() && columns.constant().is_some()),
            ..*machine
        };
        let mut tile = RegisterTile::choose(machine, rows, columns.estimate(), sum.dtype(), dot);
        let width = machine.panel_columns.unwrap_or(tile.vectors * machine.lanes);
        let operand = vector.without_cast();
        let is_contiguous = match operand.node() {
            Node::Load(source, index) => Dim::flatten(&index, &source.shape()).stride(column) == Some(1.into()),
            _ => false,
        };
        if operand.is_constant()
            || !is_contiguous
            || dot.is_some()
            || !(columns % width).is(0)
            || (rows >= MANY_ROWS && inner.extent().estimate() >= MANY_ROWS)
        {
            let packed = self.in_panels(order, width, dot, output);
            let is_large =
                |source: Tensor| source.is_constant() && source.estimated_bytes() > (machine.l2_bytes / 4) as f64;
            tile.streams_weights = matches!(packed.node(), Node::Load(source, _) if is_large(source));
            vector = packed.cast(vector.dtype());
        }
        tile.skips_padding = matches!(broadcast.without_cast().node(), Node::Guard(..))
            && inner.extent().estimate() >= FEWEST_SKIPPED_STEPS
            && is_finite(operand);
        let panel_bytes =
            depth.iter().fold(operand.dtype().bytes() as f64, |bytes, var| bytes * var.extent().estimate() as f64);
        tile.keeps_rows = panel_bytes * columns.estimate() as f64 <= (machine.l2_bytes / 2) as f64;
        if columns.estimate() > 2 * width as i64 && inner.extent().estimate() >= 16 {
            broadcast = broadcast.rewrite_loads(|source, index| transposed(source, index, inner, output));
        }
        *formula = formula.replace(sum, (broadcast * vector).reduced(Binary::Add, depth.clone()));
        // Folding a constant factor can leave no product to tile.
        product_sum(*formula).map(|_| tile)
    }

    /// The vector operand, without its cast, as it is read from panels of `width` columns.
    fn in_panels(&self, order: &[Var], width: usize, dot: Option<Dot>, output: &mut Output) -> Expr {
        let operand = self.vector.without_cast();
        let column = self.column;
        let columns = self.column.extent();
        let (&inner, taps) = self.depth.split_last().expect("a sum has an index");
        let panel = Var::index("p", columns.div_ceil(width));
        let lane = Var::index("l", width);
        // Integer instructions multiply neighbouring steps at once, so those lie side by side.
        let group = dot.map_or(1, Dot::group);
        let steps = Var::index("k", inner.extent().div_ceil(group));
        let member = Var::index("g", group);
        let used =
            |vars: &[Var]| vars.iter().copied().filter(|&var| var != column && operand.uses(var)).collect::<Vec<_>>();
        let mut vars = [used(order), vec![panel], used(taps)].concat();
        vars.extend([operand.uses(inner).then_some(steps), Some(lane), dot.map(|_| member)].into_iter().flatten());
        // The last panel repeats the last column, whose extra results are never stored.
        let element = operand.substitute(&[
            (column, (Dim::from(panel) * width + lane).smaller(columns - 1)),
            (inner, (Dim::from(steps) * group + member).smaller(inner.extent() - 1)),
        ]);
        let load = |packed: Tensor| packed.stored_at(vars.iter().map(|&var| var.into()).collect());
        let packed = match element.node() {
            Node::Load(source, index) if matches!(source.definition(), Definition::Map(_)) => {
                load(output.store_or_fold(&vars, source.inlined_at(&index)))
            }
            Node::Load(..) => load(output.store_or_fold(&vars, element)),
            _ => {
                let decoded = element.rewrite_loads(|source, index| narrow_panels(source, index, &vars, output));
                let has_whole_panels = |(source, index): &(Tensor, Vec<Dim>)| {
                    let offset = Dim::flatten(index, &source.shape());
                    !(offset.uses(panel) || offset.uses(lane)) || offset.stride(lane).is_some_and(|stride| stride.is(1))
                };
                let is_decoded_in_place =
                    self.rows < FEWEST_PACKED_ROWS && dot.is_none() && decoded.loads().iter().all(has_whole_panels);
                if is_decoded_in_place { decoded } else { load(output.store(&vars, decoded)) }
            }
        };
        packed.substitute(&[
            (panel, Dim::from(column) / width),
            (lane, Dim::from(column) % width),
            (steps, Dim::from(inner) / group),
            (member, Dim::from(inner) % group),
        ])
    }
}

/// A large constant inside a packed formula, itself packed at compile time in its own narrow type.
fn narrow_panels(source: Tensor, index: &[Dim], vars: &[Var], output: &mut Output) -> Option<Expr> {
    let used: Vec<Var> = vars.iter().copied().filter(|&var| index.iter().any(|at| at.uses(var))).collect();
    let panels = Tensor::over(&used, source.stored_at(index.to_vec()), Definition::Map, output.origin.clone());
    let is_safe = index.iter().zip(source.shape().iter()).all(|(at, &extent)| at.within(extent).is(1));
    (panels.is_constant() && is_safe && panels.estimated_count() <= 1.5 * source.estimated_count())
        .then(|| panels.stored_at(used.iter().map(|&var| var.into()).collect()))
}

/// Whether `factor` is known to give 0 when it is multiplied by 0. Weights that take work to compute are not examined.
fn is_finite(factor: Expr) -> bool {
    let Node::Load(source, _) = factor.node() else { return false };
    match (source.dtype(), source.definition()) {
        (DType::F32, Definition::Data(data)) => {
            data.as_chunks().0.iter().fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
        }
        (dtype, _) => !dtype.is_float(),
    }
}
