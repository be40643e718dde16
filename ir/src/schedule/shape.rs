//! Chooses the shape of each stage's loops: the one, of those that suit its formula, that takes the fewest cycles.

use super::{
    chooser::Chooser,
    data::{Epilogue, Kernel, Loops, RegisterTile, Shape},
    jam::{self, Looped},
    nest::{Nest, Placeholders, Template, flat_pointer},
    versions::Version,
};
use crate::{
    Binary, DType, Dim, Expr, Node, Tensor, Var,
    analysis::{
        axes::stride,
        vectors::{
            case_axes, is_bitwise, is_vectorizable, only_fills_lanes, reduces_along_lanes, source_axis,
            vectors_of_whole_rows,
        },
    },
    dim::Term,
    evaluate::steps,
    expr::certain_reductions,
    graph::Store,
    tables::temporarily,
    tuning::{
        BRIEF_NODES, CHAINS, FAR_MORE, GAIN, LIGHT_NODES, LONG_LOOP, MOST_COPIES, MOST_NODES, MOST_UNROLLED,
        SHORT_NODES, cycles,
    },
};
use rustc_hash::FxHashMap;

/// A template, the shape that it has so far, and the sizes that are assumed.
type Question = (Template, Shape, Vec<(Var, Dim)>);

/// What has been chosen before.
#[derive(Default)]
pub struct Shapes {
    placeholders: Placeholders,
    chosen: FxHashMap<Question, Loops>,
}

impl Shapes {
    pub fn choose(&mut self, kernel: &mut Kernel, chooser: &Chooser) {
        for position in 0..kernel.stages.len() {
            let stage = &kernel.stages[position];
            let (template, _) = self.placeholders.template(kernel, stage);
            let chooser = &chooser.assuming(kernel.assumed.clone()).for_map(stage.tensor, stage.body);
            let question = (template, stage.loops.shape, kernel.assumed.clone());
            // Layers that are alike share their code, and so the decisions of the first.
            let chosen = self.chosen.entry(question).or_insert_with_key(|(template, shape, _)| {
                temporarily(|| loops(&Nest::new(template), *shape, is_vectorizable(stage.body), chooser))
            });
            kernel.stages[position].loops = chosen.clone();
        }
    }
}

fn loops(nest: &Nest, given: Shape, has_vectors: bool, chooser: &Chooser) -> Loops {
    let value = nest.store.value;
    let (cases, shape) = if let Shape::Tiles(tile, _) = given {
        (Vec::new(), Shape::Tiles(tile, epilogue(nest, tile, chooser)))
    } else {
        let map = Map::new(nest, chooser);
        let best = chooser.cheapest("loop shape", map.candidates(has_vectors), Shape::to_string);
        let shape = if best == Some(Shape::VECTOR) { map.unrolled_vectors() } else { best.unwrap_or(Shape::SCALAR) };
        (map.cases, shape)
    };
    let has_chains = !matches!(shape, Shape::Scalars { .. }) || has_long_and_light_sum(value);
    let version = cases.is_empty().then(|| version(nest, shape, chooser)).flatten();
    Loops { cases, shape, version, chains: if has_chains { CHAINS } else { 1 }, written_runs: MOST_COPIES as usize }
}

fn version(nest: &Nest, shape: Shape, chooser: &Chooser) -> Option<Version> {
    let lanes = chooser.cost.machine.lanes;
    let loads = nest.store.value.loads().len();
    let version = match shape {
        // Each load is then written out lane by lane.
        Shape::ReducedLanes if loads <= LIGHT_NODES => Version::FewTerms(LONG_LOOP),
        Shape::Vectors { jam: None, .. } if loads == 1 && !is_bitwise(nest.store.value) => Version::Unclamped,
        _ => return None,
    };
    let (vars, stores) = nest.arranged(&[], shape);
    let inner = *vars.last()?;
    // A long loop has the time to find its runs.
    let is_faster = version != Version::Unclamped || inner.extent().never_exceeds(MOST_UNROLLED * lanes);
    (version.of(stores[0], inner, lanes).is_some() && chooser.follows("versioning", is_faster)).then_some(version)
}

fn epilogue(nest: &Nest, tile: RegisterTile, chooser: &Chooser) -> Epilogue {
    let width = tile.vectors * chooser.cost.machine.lanes;
    let sum = nest.store.value.tiled_sum().expect("a register tile has a contraction");
    let rest = nest.store.value.replace(sum, Expr::load(flat_pointer(sum.dtype()), vec![0.into()]));
    let nodes = rest.nodes().len();
    let columns = nest.loops(&[]).last().expect("a contraction has columns").extent();
    let has_whole_tiles = (columns % width).is(0) || chooser.cost.size(columns) > GAIN * width as f64;
    // A sum of integers takes less time, so a trip through memory would show more.
    let is_brief = nodes <= if sum.dtype().is_float() { BRIEF_NODES } else { SHORT_NODES };
    if !rest.has_reduction() && chooser.follows("epilogue in registers", is_brief && has_whole_tiles) {
        return Epilogue::InRegisters;
    }
    // A narrow tile takes two rows at a time, to have enough chains.
    let is_narrow = 2 * tile.vectors <= CHAINS && tile.rows > 1;
    let rows = if chooser.follows("epilogue of two rows", is_narrow && is_long_chain(nodes)) { 2 } else { 1 };
    Epilogue::FromMemory { rows, vectors: vector_unroll(rest, rows, width.into(), chooser) }
}

/// One tile of a map that has no register tiles.
struct Map<'a> {
    nest: &'a Nest,
    chooser: &'a Chooser,
    cases: Vec<usize>,
    /// Its loops and stores, unless its cases are work enough for one iteration.
    arranged: Option<(Vec<Var>, Vec<Store>)>,
}

impl<'a> Map<'a> {
    fn new(nest: &'a Nest, chooser: &'a Chooser) -> Self {
        let case_vars = case_axes(&nest.loops(&[]), nest.store.value);
        let copies: i64 = case_vars.iter().map(|var| var.extent().estimate()).product();
        let cases = Vec::from_iter(case_vars.into_iter().rev().filter_map(|var| nest.axis_of(var)));
        let arranged = (copies <= CHAINS as i64).then(|| nest.arranged(&cases, Shape::VECTOR));
        Self { nest, chooser, cases, arranged }
    }

    /// The outer loops, the innermost one and its store, if there is just one.
    fn single(&self) -> Option<(&[Var], Var, Store)> {
        let (vars, stores) = self.arranged.as_ref()?;
        let (&inner, outer) = vars.split_last()?;
        if let [store] = stores[..] { Some((outer, inner, store)) } else { None }
    }

    /// The shapes that suit it, each with the cycles of one result.
    fn candidates(&self, has_vectors: bool) -> Vec<(Shape, f64)> {
        let cost = &self.chooser.cost;
        let lanes = cost.machine.lanes;
        let value = self.nest.store.value;
        let work = cost.formula(value) + cycles::STEP;
        let per_lane = |more: f64| (work + cycles::STEP + more) / cost.lanes();
        let mut candidates = vec![(Shape::SCALAR, work + cycles::STEP)];
        let last = self.nest.loops(&self.cases).last().copied();
        if has_vectors && last.is_none_or(|last| reduces_along_lanes(value, last, lanes)) {
            let across_lanes = if last.is_some() { cost.arithmetic(cost.lanes().log2()) } else { 0.0 };
            candidates.push((Shape::ReducedLanes, per_lane(0.0) + across_lanes));
        }
        let Some(last) = last else { return candidates };
        let gathers = gather_cycles(value, last, self.chooser);
        let mut extent = last.extent();

        if let Some((outer, inner, store)) = self.single() {
            extent = inner.extent();
            let bytes = value.dtype().bytes();
            if is_light(value) && !extent.never_exceeds(LONG_LOOP - 1) {
                let unroll = MOST_UNROLLED;
                candidates.push((Shape::Scalars { unroll }, work + cycles::STEP / unroll as f64));
            }
            let fills_vector = !(extent * bytes).never_exceeds(cost.machine.vector_bytes() - 1);
            if is_bitwise(value) && fills_vector && reads_in_order(store.value, inner) {
                let cycles = work * bytes as f64 / cost.machine.vector_bytes() as f64;
                candidates.push((Shape::Vectors { unroll: CHAINS, jam: None }, cycles));
            }
            if let Some(&row) = outer.last().filter(|_| has_vectors) {
                if fills_lane_per_row(store, row, inner, self.chooser) {
                    candidates.push((Shape::ShortRows { unroll: 1, has_lane_per_row: true }, per_lane(0.0)));
                }
                let unroll = extent.constant().and_then(|width| vectors_of_whole_rows(store.value, width, lanes));
                let rows = unroll.map(|unroll| Shape::ShortRows { unroll, has_lane_per_row: false });
                candidates.extend(rows.map(|rows| (rows, per_lane(gathers))));
                let across = source_axis(store.value, outer, inner, lanes).and_then(|var| self.nest.axis_of(var));
                let cycles = per_lane(cost.transposition(DType::F32));
                candidates.extend(across.map(|across| (Shape::Transposing { across }, cycles)));
            }
        }
        if has_vectors {
            let used = extent.constant().map_or(cost.lanes(), |extent| cost.lanes().min(extent as f64));
            let by_vectors = (work + cycles::STEP) / used + gathers / cost.lanes();
            let by_lanes = only_fills_lanes(value, last).then_some(work + cycles::LANE);
            candidates.push((Shape::VECTOR, by_lanes.unwrap_or(by_vectors)));
        }
        candidates
    }

    /// Vectors, with as many of them and of their neighbours in one iteration as is fastest.
    fn unrolled_vectors(&self) -> Shape {
        if let Some((outer, inner, store)) = self.single() {
            let outer = Vec::from_iter(outer.iter().map(|&var| Some((self.nest.axis_of(var)?, var))));
            if let Some(looped) = Looped::find(store.value) {
                return looped.best_shape(&Vec::from_iter(outer.into_iter().flatten()), inner, self.chooser);
            }
            let mut nearest = outer.iter().rev().take(2).flatten();
            let jam = nearest.find_map(|&(axis, var)| jam::of_window(store.value, axis, [var, inner], self.chooser));
            if jam.is_some() {
                return Shape::Vectors { unroll: 1, jam };
            }
        }
        let Some((vars, stores)) = &self.arranged else { return Shape::VECTOR };
        let extent = vars.last().expect("vectors have an axis").extent();
        Shape::Vectors { unroll: vector_unroll(stores[0].value, stores.len(), extent, self.chooser), jam: None }
    }
}

/// What it takes to fill one vector along `var` for each load that is not contiguous.
fn gather_cycles(formula: Expr, var: Var, chooser: &Chooser) -> f64 {
    let of_load = |(source, index): &(Tensor, Vec<Dim>)| match stride(*source, index, var) {
        Some(0 | 1) => 0.0,
        stride => chooser.cost.strided_load(stride),
    };
    steps(formula) * formula.loads().iter().map(of_load).sum::<f64>()
}

/// Whether `store` fills one lane for each `row`, from members that each lie side by side along the rows.
fn fills_lane_per_row(store: Store, row: Var, member: Var, chooser: &Chooser) -> bool {
    let machine = &chooser.cost.machine;
    let dtype = store.place.dtype();
    let Node::Load(pointer, index) = store.place.node() else { return false };
    let count = (machine.lane_bytes / dtype.bytes()) as i64;
    let is_narrow = dtype.bytes() < 4 && dtype != DType::Bool;
    let fills_words = member.extent().is(count)
        && stride(pointer, &index, member) == Some(1)
        && stride(pointer, &index, row) == Some(count);
    // A clamp does no harm, since the loop is cut where it starts to act.
    let is_plain = |term: &Term| !term.uses(row) || (term.coefficient == 1 && term.factors.len() == 1);
    let follows_row = |(_, index): &(Tensor, Vec<Dim>)| index[0].terms().iter().all(is_plain);
    let is_long = machine.lane_bytes == 4 && chooser.cost.size(row.extent()) >= machine.lanes as f64;
    is_narrow && fills_words && is_long && !store.value.has_reduction() && store.value.loads().iter().all(follows_row)
}

/// Whether counting a scalar loop would take a good part of its time.
fn is_light(formula: Expr) -> bool {
    let is_slow = |expr: &Expr| match expr.node() {
        Node::Unary(op, _) => !op.is_instruction(),
        node => node.is_reduction() || matches!(node, Node::Binary(Binary::Div | Binary::Rem | Binary::Pow, ..)),
    };
    let nodes = formula.nodes();
    nodes.len() < SHORT_NODES && !nodes.iter().any(is_slow)
}

/// Likewise for the loop of one of its reductions, which has many terms of integers.
fn has_long_and_light_sum(formula: Expr) -> bool {
    certain_reductions(formula).into_iter().filter_map(Expr::as_reduction).any(|(_, vars, term)| {
        let is_long = vars[vars.len() - 1].extent().estimate() >= LONG_LOOP;
        is_long && !term.dtype().is_float() && term.nodes().len() <= LIGHT_NODES
    })
}

/// Whether a formula of so many nodes waits for its own operations, and is short enough to be repeated.
fn is_long_chain(nodes: usize) -> bool {
    (SHORT_NODES..MOST_NODES).contains(&nodes)
}

/// Whether what `formula` loads along `var` lies side by side, apart from where it is cut.
fn reads_in_order(formula: Expr, var: Var) -> bool {
    formula.nodes().iter().filter(|expr| expr.uses(var)).all(|expr| match expr.node() {
        Node::Load(source, index) => stride(source, &index, var) == Some(1),
        Node::Lookup { position, .. } => !position.uses(var),
        _ => true,
    })
}

/// How many vectors of a loop over `extent` one iteration computes, for each of `copies` of `formula`.
fn vector_unroll(formula: Expr, copies: usize, extent: Dim, chooser: &Chooser) -> usize {
    let cost = &chooser.cost;
    let nodes = formula.nodes().len();
    // So many vectors of bytes are stored as one.
    let are_bytes = cost.machine.narrows_integers() && matches!(formula.dtype(), DType::I8 | DType::U8);
    let gains = nodes <= LIGHT_NODES || is_long_chain(nodes) || formula.has_reduction();
    let gains = gains || (nodes < SHORT_NODES && (are_bytes || extent.constant().is_some()));
    // A dynamic extent may be short, and then wider groups would repeat much.
    let of_dynamic_extent = if are_bytes && copies == 1 { CHAINS } else { CHAINS / 2 };
    let work = cost.formula(formula) + cycles::STEP;
    let cycles = |unroll: usize| {
        let repeats = match extent.constant() {
            _ if unroll == 1 => 1.0,
            Some(extent) if gains && unroll * cost.machine.lanes <= extent as usize => {
                let vectors = cost.vectors(extent as f64);
                (vectors / unroll as f64).ceil() * unroll as f64 / vectors
            }
            None if gains && (unroll == of_dynamic_extent || (extent % (unroll * cost.machine.lanes)).is(0)) => 1.0,
            _ => f64::INFINITY,
        };
        // Alone, a vector waits about as long as it works. One that is stored in parts loses far more.
        let waiting = if are_bytes { FAR_MORE * work } else { work };
        (unroll, repeats * (work + waiting / unroll as f64))
    };
    chooser.cheapest("unrolling", (1..=CHAINS / copies).map(cycles), usize::to_string).unwrap_or(1)
}
