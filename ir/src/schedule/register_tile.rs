//! The shape of a contraction's innermost tile, derived from the machine's registers.

use super::{
    chooser::Chooser,
    data::{Prefetch, RegisterTile},
    member::steps_of,
};
use crate::{
    Contraction, DType, Definition, Dim, Dot, Expr, Machine, Node, Paging, Tensor, Var,
    analysis::{dot::as_stored, vectors::offset},
    program::ALIGNMENT,
    tuning::{
        BLOCK_UNROLL, CACHE_SHARE, FAR_MORE, FEW_ROWS, FEWEST_PACKED_ROWS, FEWEST_SKIPPED_STEPS, FEWEST_STREAM_BYTES,
        LONGEST_BURST, MOST_PREFETCHED_LINES, MOST_UNROLLED, MOST_UNROLLED_TERMS, UNROLL, WAITING_STORES, cycles,
    },
};

/// A product of `rows` by `columns` that is to be covered with tiles.
pub struct Product {
    pub rows: f64,
    pub columns: f64,
    pub dtype: DType,
    pub dot: Option<Dot>,
    pub has_nibbles: bool,
}

impl Product {
    /// The `(rows, vectors)` of the best tile among those with a width, in columns, that `allows`.
    pub fn best_tile(&self, name: &str, chooser: &Chooser, allows: impl Fn(usize) -> bool) -> (usize, usize) {
        let cost = &chooser.cost;
        let machine = &cost.machine;
        let cycles = |(rows, vectors): (usize, usize)| {
            let tiles = (self.rows / rows as f64).ceil();
            let panels = (cost.vectors(self.columns) / vectors as f64).ceil();
            let operations = vectors as f64 + cycles::NIBBLE_ROW_OPERATIONS * self.rows / tiles;
            let unpacking = if self.has_nibbles { cost.arithmetic(operations) } else { 0.0 };
            tiles * panels * (cost.tile_step(self.rows / tiles, vectors as f64, self.dot) + unpacking)
        };
        let shapes = (1..=MOST_UNROLLED).flat_map(|vectors| (1..=MOST_UNROLLED).map(move |rows| (rows, vectors)));
        let legal = shapes.filter(|&(rows, vectors)| {
            allows(vectors * machine.lanes)
                && registers(rows, vectors, self.dtype, self.dot, self.has_nibbles, machine) <= machine.vector_registers
        });
        let label = |(rows, vectors): &(usize, usize)| format!("{rows}x{vectors}");
        chooser.cheapest(name, legal.map(|shape| (shape, cycles(shape))), label).expect("a tile of one vector is legal")
    }
}

/// The sums, one operand of a step, one register for the other, and one for a product that is not fused.
/// Weights of four bits also wait there for their next group, beside a mask.
pub fn registers(
    rows: usize,
    vectors: usize,
    dtype: DType,
    dot: Option<Dot>,
    has_nibbles: bool,
    machine: &Machine,
) -> usize {
    let dot = dot.or(machine.fma().filter(|_| dtype.is_float()));
    let m = dot.map_or(1, |dot| dot.m);
    if m > 1 {
        return rows.next_multiple_of(m) * (vectors + 1) + Machine::SPARE_REGISTERS + 1;
    }
    let is_fused = dot.is_some_and(|dot| dot.is_fused);
    let is_by_lane = dot.is_some_and(|dot| dot.is_by_lane) && dtype != DType::F64;
    let spread = dot.map_or(1, |dot| dot.spread());
    let vectors = vectors * spread;
    let held = if is_by_lane { rows } else { rows.min(vectors) };
    let unpacking = if has_nibbles { vectors + 1 } else { 0 };
    let holds_columns = spread > 1 || (has_nibbles && is_by_lane);
    let early_loads = if holds_columns { Machine::SPARE_REGISTERS } else { 0 };
    rows * vectors + held + unpacking + early_loads + 1 + usize::from(!is_fused)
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

/// What one column of the packed factor takes in memory, for a formula that has a contraction.
pub fn column_bytes(formula: Expr) -> Dim {
    let contraction = formula.contraction().expect("the formula has a contraction");
    let has_nibbles = contraction.panels.is_some_and(|panels| panels.has_nibbles);
    let steps = formula.block_count() * steps_of(&contraction.depth);
    if has_nibbles { steps / 2 } else { steps * contraction.factors[1].without_cast().dtype().bytes() }
}

/// The tile for the contraction in the map `tensor`, whose layout is final.
pub fn choose(tensor: Tensor, contraction: &Contraction, chooser: &Chooser) -> RegisterTile {
    let cost = &chooser.cost;
    let panels = contraction.panels.expect("layout has packed every contraction");
    let [broadcast, packed] = contraction.factors.map(as_stored);
    let column = tensor.axes()[vector_axis(tensor).expect("a contraction has columns")];
    let columns = column.extent();
    let product = Product {
        rows: cost.most_of(&row_axes(tensor, contraction)),
        columns: cost.most_of(&[column]),
        dtype: contraction.factors[0].dtype(),
        dot: panels.dot,
        has_nibbles: panels.has_nibbles,
    };
    // A tile as wide as a panel reads it in order. Only very few rows, or shared panels, need another.
    let may_differ =
        product.rows <= FEWEST_PACKED_ROWS || cost.machine.shared_columns(panels.dot) == Some(panels.columns);
    let formula = tensor.formula();
    let has_blocks = formula.scaled_blocks().is_some();
    let block_bytes = BLOCK_UNROLL as usize / if panels.has_nibbles { 2 } else { 1 };
    let suits_prefetch = |width: usize| {
        let straddles = !width.is_multiple_of(panels.columns) && !panels.columns.is_multiple_of(width);
        !has_blocks || !cost.machine.has_prefetch || (!straddles && width * block_bytes <= LONGEST_BURST * ALIGNMENT)
    };
    let allows = |width: usize| {
        let is_legal = may_differ && stays_inside(width, panels.columns, columns.constant());
        width == panels.columns || (is_legal && suits_prefetch(width))
    };
    let (rows, vectors) = product.best_tile("register tile", chooser, allows);

    let cache_share = CACHE_SHARE * cost.machine.l2_bytes as f64;
    let streams_weights = matches!(packed.node(), Node::Load(source, _) if is_streamed(source, chooser));
    let packed_bytes = column_bytes(formula) * columns;
    let stays_in_cache = packed_bytes.never_exceeds(cache_share as i64);
    let is_padded = matches!(broadcast.node(), Node::Guard(..));
    let has_long_taps = cost.size(contraction.inner().extent()) >= FEWEST_SKIPPED_STEPS;
    let is_reduced = panels.dot.is_some_and(|dot| dot.operands[0].is_narrow_float());
    let is_dynamic = row_axes(tensor, contraction).iter().any(|axis| axis.extent().constant().is_none());
    let may_have_two_heights = is_dynamic && rows as f64 > FEWEST_PACKED_ROWS;
    let tiles = (product.rows / rows as f64).ceil();
    let tiles_to_hide = [if is_dynamic { 1.0 } else { tiles }, tiles];
    let unroll = unroll(contraction, &product, has_blocks);
    let prefetch = prefetch(contraction, column, tiles_to_hide, [vectors, unroll], cost.size(packed_bytes), chooser);
    RegisterTile {
        rows,
        vectors,
        unroll,
        dot: panels.dot,
        streams_weights: chooser.follows("streams weights", streams_weights),
        prefetch: match prefetch {
            // A scaled block is a single iteration, which has time for all its lines.
            Prefetch::NextPanel { elements, .. } if has_blocks => Prefetch::Ahead { elements },
            prefetch => prefetch,
        },
        fetches_results: cost.machine.has_prefetch
            && chooser.follows("prefetches results", cost.bytes(tensor) > cache_share),
        has_two_heights: may_have_two_heights && chooser.follows("two heights", tiles > 1.0),
        keeps_rows: chooser.follows("keeps rows", stays_in_cache),
        skips_padding: is_padded
            && chooser.follows("skips padding", has_long_taps)
            && (is_reduced || is_finite(contraction.factors[1].without_cast())),
        waiting_stores: WAITING_STORES,
    }
}

/// Whether `source` is a weight too large to stay in the cache beside those of the next layer.
fn is_streamed(source: Tensor, chooser: &Chooser) -> bool {
    source.is_constant() && FAR_MORE * chooser.cost.bytes(source) > chooser.cost.machine.l2_bytes as f64
}

/// What to fetch ahead for at least and for usually so many tiles of rows, which share a packed operand of so many bytes.
fn prefetch(
    contraction: &Contraction,
    column: Var,
    [fewest_tiles, tiles]: [f64; 2],
    [vectors, unroll]: [usize; 2],
    bytes: f64,
    chooser: &Chooser,
) -> Prefetch {
    let machine = &chooser.cost.machine;
    let Node::Load(source, index) = as_stored(contraction.factors[1]).node() else { return Prefetch::Nothing };
    // However small, weights that were worth quantizing are among many.
    let is_narrow = source.is_constant() && source.dtype().bytes() == 1 && fewest_tiles <= FEW_ROWS as f64;
    let is_far = is_streamed(source, chooser) || is_narrow || bytes > machine.l2_bytes as f64;
    let lines_per_iteration = (vectors * machine.lanes * UNROLL * source.dtype().bytes()) as f64 / ALIGNMENT as f64;
    match () {
        _ if !machine.has_prefetch => Prefetch::Nothing,
        _ if let Some(paging) = source.paging().filter(|&paging| paging != Paging::ITEMS)
            && chooser.follows("prefetches pages", tiles <= FEW_ROWS as f64) =>
        {
            Prefetch::NextPage { entries: paging.slices(&source.shape()) }
        }
        _ if chooser.follows("prefetches", is_far) => {
            let lines = (lines_per_iteration / fewest_tiles).ceil().min(MOST_PREFETCHED_LINES) as usize;
            let fetched = chooser.cost.size(contraction.inner().extent() / unroll) * (lines * ALIGNMENT) as f64;
            let suits =
                |streams: usize| lines.is_multiple_of(streams) && fetched / streams as f64 >= FEWEST_STREAM_BYTES;
            let most = (1..=lines).rfind(|&streams| suits(streams)).unwrap_or(1);
            let streams = if chooser.follows("prefetches in streams", most > 1) { most } else { 1 };
            let at = |column_at: usize| offset(source, &index).substitute(&[(column, column_at.into())]);
            Prefetch::NextPanel { lines, streams, elements: at(vectors * machine.lanes) - at(0) }
        }
        _ => Prefetch::Nothing,
    }
}

/// How many steps of the innermost index one iteration takes.
fn unroll(contraction: &Contraction, product: &Product, has_blocks: bool) -> usize {
    match contraction.inner().extent().constant().filter(|&steps| steps > 0) {
        Some(steps) if product.has_nibbles || has_blocks => steps.min(BLOCK_UNROLL) as usize,
        Some(steps) if steps <= MOST_UNROLLED_TERMS => steps as usize,
        _ if product.has_nibbles => BLOCK_UNROLL as usize,
        _ => UNROLL * product.dot.map_or(1, |dot| dot.k),
    }
}

/// Whether `factor` is known to give 0 when it is multiplied by 0. Weights that take work to compute are not examined.
fn is_finite(factor: Expr) -> bool {
    let Node::Load(source, _) = factor.node() else { return false };
    match (source.dtype(), source.definition()) {
        (dtype, _) if dtype.is_integer() => true,
        (DType::F32, Definition::Data(data)) => {
            data.as_chunks().0.iter().fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
        }
        (_, Definition::Map(rearranged)) => is_finite(rearranged),
        _ => false,
    }
}
