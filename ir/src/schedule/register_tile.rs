//! The shape of a contraction's innermost tile, derived from the machine's registers.

use super::{chooser::Chooser, data::RegisterTile};
use crate::{
    Contraction, DType, Definition, Dot, Expr, Machine, Node, Tensor, Var,
    tuning::contraction::{FEWEST_SKIPPED_STEPS, MOST_ROWS, MOST_VECTORS},
};

/// A product of `rows` by `columns` that is to be covered with tiles.
pub struct Product {
    pub rows: f64,
    pub columns: f64,
    pub dtype: DType,
    pub dot: Option<Dot>,
}

impl Product {
    /// The `(rows, vectors)` of the best tile among those with a width, in columns, that `allows`.
    pub fn best_tile(&self, chooser: &Chooser, allows: impl Fn(usize) -> bool) -> (usize, usize) {
        let cost = &chooser.cost;
        let machine = &cost.machine;
        let cycles = |(rows, vectors): (usize, usize)| {
            let tiles = (self.rows / rows as f64).ceil();
            let panels = (cost.vectors(self.columns) / vectors as f64).ceil();
            tiles * panels * cost.tile_step(self.rows / tiles, vectors as f64, self.dot)
        };
        let shapes = (1..=MOST_VECTORS).flat_map(|vectors| (1..=MOST_ROWS).map(move |rows| (rows, vectors)));
        let legal = shapes.filter(|&(rows, vectors)| {
            allows(vectors * machine.lanes)
                && registers(rows, vectors, self.dtype, self.dot, machine) <= machine.vector_registers
        });
        chooser.cheapest(legal.map(|shape| (shape, cycles(shape)))).expect("a tile of one vector is legal").0
    }
}

/// The sums, one operand of a step, one register for the other, and one for a product that is not fused.
pub fn registers(rows: usize, vectors: usize, dtype: DType, dot: Option<Dot>, machine: &Machine) -> usize {
    let is_fused = match dot {
        Some(dot) => matches!(dot, Dot::SignedQuads | Dot::MixedQuads),
        None => dtype.is_float() && machine.has_fma,
    };
    let held = if dtype == DType::F32 && machine.has_fma_by_lane { rows } else { rows.min(vectors) };
    rows * vectors + held + 1 + usize::from(!is_fused)
}

/// Whether tiles of `width` columns read no further than the last panel, for every count of `columns`.
pub fn stays_inside(width: usize, panel: usize, columns: Option<i64>) -> bool {
    match columns {
        Some(columns) => (columns as usize).next_multiple_of(width) <= (columns as usize).next_multiple_of(panel),
        None => panel.is_multiple_of(width),
    }
}

/// The axis that is vectorized: the last that is longer than 1.
pub fn vector_axis(tensor: Tensor) -> Option<usize> {
    (0..tensor.rank()).rfind(|&axis| !tensor.dim(axis).is(1))
}

/// The axes of `tensor` along which the packed factor stays the same.
pub fn row_axes(tensor: Tensor, contraction: &Contraction) -> Vec<Var> {
    tensor.axes().into_iter().filter(|&axis| !contraction.factors[1].uses(axis)).collect()
}

/// The tile for the contraction in the map `tensor`, whose layout is final.
pub fn choose(tensor: Tensor, contraction: &Contraction, chooser: &Chooser) -> RegisterTile {
    let cost = &chooser.cost;
    let panels = contraction.panels.expect("layout has packed every contraction");
    let [broadcast, packed] = contraction.factors.map(Expr::without_cast);
    let columns = tensor.dim(vector_axis(tensor).expect("a contraction has columns"));
    let product = Product {
        rows: cost.domain(&row_axes(tensor, contraction)),
        columns: cost.size(columns),
        dtype: contraction.factors[0].dtype(),
        dot: panels.dot,
    };
    // A tile as wide as a panel reads it in order. Only very few rows, or shared panels, need another.
    let may_differ = product.rows <= 2.0 || cost.machine.panel_columns == Some(panels.columns);
    let allows = |width: usize| {
        width == panels.columns || (may_differ && stays_inside(width, panels.columns, columns.constant()))
    };
    let (rows, vectors) = product.best_tile(chooser, allows);

    let cache_bytes = cost.machine.l2_bytes as f64;
    let is_large = |source: Tensor| source.is_constant() && cost.bytes(source) > cache_bytes / 4.0;
    let packed_bytes = cost.domain(&contraction.depth) * product.columns * packed.dtype().bytes() as f64;
    let is_padded = matches!(broadcast.node(), Node::Guard(..));
    let has_long_taps = cost.size(contraction.inner().extent()) >= FEWEST_SKIPPED_STEPS;
    RegisterTile {
        rows,
        vectors,
        dot: panels.dot,
        streams_weights: chooser.follows(matches!(packed.node(), Node::Load(source, _) if is_large(source))),
        keeps_rows: chooser.follows(packed_bytes <= cache_bytes / 2.0),
        skips_padding: is_padded && chooser.follows(has_long_taps) && is_finite(packed),
    }
}

/// Whether `factor` is known to give 0 when it is multiplied by 0. Weights that take work to compute are not examined.
fn is_finite(factor: Expr) -> bool {
    let Node::Load(source, _) = factor.node() else { return false };
    match (source.dtype(), source.definition()) {
        (dtype, _) if !dtype.is_float() => true,
        (DType::F32, Definition::Data(data)) => {
            data.as_chunks().0.iter().fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
        }
        (_, Definition::Map(rearranged)) => is_finite(rearranged),
        _ => false,
    }
}
