//! Chooses the columns of a contraction, and packs the factor that varies along them.

use super::{
    groups::{in_nibbles, with_whole_groups},
    label,
    packings::Packings,
    precision::{self, Precision},
    scaling::{Scaled, scaled},
    strides::{domain_size, following_axis, transposed},
};
use crate::{
    Contraction, DType, Definition, Dim, Dot, Expr, Machine, Node, Paging, Panels, Tensor, Var,
    analysis::{
        axes::stride,
        dot::{dot_for, is_nibble, nibble, unflipped},
        panels::{lies_in_panels, usual_panel_columns},
        vectors::offset,
    },
    passes::rewriter::Output,
    schedule::{chooser::Chooser, cost::CostModel, register_tile::Product},
    tuning::{FAR_MORE, FEWEST_PACKED_ROWS, GAIN, GOOD_FILL, LONG_LOOP, MANY_ROWS, MOST_UNROLLED, USEFUL_FILL, cycles},
};

/// A contraction as `broadcast × vector`, in which only `vector` depends on `column`.
pub struct Columns {
    contraction: Contraction,
    broadcast: Expr,
    pub vector: Expr,
    pub column: Var,
    /// How many results share each element of `vector`.
    rows: f64,
    /// The indices of the sum of scaled blocks around the contraction, if there is one.
    blocks: Vec<Var>,
}

impl Columns {
    /// The best columns, among `vars`, for the contraction in `formula`, if register tiles suit it.
    pub fn choose(formula: Expr, vars: &[Var], chooser: &Chooser) -> Option<Self> {
        let cost = &chooser.cost;
        let contraction = formula.contraction()?;
        let [a, b] = contraction.factors;
        if !matches!(a.dtype(), DType::F32 | DType::F64 | DType::I32) || a.dtype().bytes() != cost.machine.lane_bytes {
            return None;
        }
        let blocks = formula.scaled_blocks().map_or(Vec::new(), |(blocks, _)| blocks);
        let mut candidates = Vec::new();
        for (broadcast, vector) in [(a, b), (b, a)] {
            let row_vars: Vec<Var> = vars.iter().copied().filter(|&var| !vector.uses(var)).collect();
            let rows = cost.most_of(&row_vars);
            let is_free = vector.is_constant() || vars.iter().any(|&var| lies_in_panels(vector, var, &cost.machine));
            if (is_free || rows >= FEWEST_PACKED_ROWS) && !grows_when_packed(vector) {
                let columns = vars.iter().rev().filter(|&&var| vector.uses(var) && !broadcast.uses(var));
                candidates.extend(columns.map(|&column| Self {
                    contraction: contraction.clone(),
                    broadcast,
                    vector,
                    column,
                    rows,
                    blocks: blocks.clone(),
                }));
            }
        }
        candidates.retain(|each| each.scales(formula).iter().all(|&scale| each.is_per_block(scale)));
        let fill = |each: &Self| each.fill(cost);
        candidates.retain(|each| fill(each) >= USEFUL_FILL || each.vector.is_constant());
        // Earlier candidates win ties, and they are the ones in the model's own order.
        candidates.sort_by_key(|each| [fill(each) < USEFUL_FILL, !each.vector.is_constant(), fill(each) < GOOD_FILL]);
        let best = chooser.preferred("columns", candidates, |each| label(&each.column))?;
        let cycles = [(true, best.tiled_cycles(cost)), (false, best.untiled_cycles(vars, cost))];
        let label = |&is_tiled: &bool| if is_tiled { "register tiles" } else { "loops" }.into();
        chooser.cheapest("products", cycles, label)?.then_some(best)
    }

    /// The share of their vectors' lanes that the columns fill.
    pub fn fill(&self, cost: &CostModel) -> f64 {
        let columns = cost.most_of(&[self.column]);
        columns / cost.vectors(columns) / cost.lanes()
    }

    /// The parts of a block's term, other than the contraction, that vary by column. They are as narrow as can be.
    fn scales(&self, formula: Expr) -> Vec<Expr> {
        let mut scales = Vec::new();
        let mut pending = Vec::from_iter(formula.scaled_blocks().map(|(_, term)| term));
        while let Some(expr) = pending.pop() {
            match expr.node() {
                node if node.is_reduction() || !expr.uses(self.column) => {}
                Node::Cast(narrow) if narrow.dtype().bytes() < expr.dtype().bytes() => pending.push(narrow),
                Node::Load(..) | Node::Guard(..) => scales.push(expr),
                _ if self.is_per_block(expr) && !expr.has_reduction() => scales.push(expr),
                node => pending.extend(node.operands()),
            }
        }
        scales
    }

    fn is_per_block(&self, scale: Expr) -> bool {
        let picks_slice = |var: Var| !var.is_index() && scale.is_constant();
        scale.vars().iter().all(|var| var == self.column || self.blocks.contains(&var) || picks_slice(var))
    }

    /// `scale`, as it is read from panels like those of the vector factor.
    fn scale_in_panels(&self, scale: Expr, width: usize, output: &mut Output) -> Expr {
        let columns = self.column.extent();
        let panel = Var::index("p", columns.div_ceil(width));
        let lane = Var::index("l", width);
        let vars = [&[panel], &self.blocks[..], &[lane]].concat();
        let element = scale.substitute(&[(self.column, (Dim::from(panel) * width + lane).smaller(columns - 1))]);
        let packed = output.folded(&vars, element);
        packed.substitute(&[(panel, Dim::from(self.column) / width), (lane, Dim::from(self.column) % width)])
    }

    /// How many elements of the broadcast factor one panel reads.
    fn reads(&self, cost: &CostModel) -> f64 {
        cost.domain(&Vec::from_iter(self.broadcast.vars().iter().filter(|var| var.is_index())))
    }

    fn tiled_cycles(&self, cost: &CostModel) -> f64 {
        cost.arithmetic(self.reads(cost) * cost.vectors(cost.most_of(&[self.column])))
    }

    /// With the lanes along the rows or the groups instead, which fills them however few the columns are.
    fn untiled_cycles(&self, vars: &[Var], cost: &CostModel) -> f64 {
        let [(source, ref index)] = self.broadcast.loads()[..] else { return f64::INFINITY };
        let can_load = |var: Var| self.broadcast.uses(var) && (self.vector.is_constant() || !self.vector.uses(var));
        let is_long_row = |var: &&Var| can_load(**var) && cost.size(var.extent()) >= GAIN * cost.lanes();
        let copy = |&var: &Var| match stride(source, index, var) {
            Some(1) => 0.0,
            _ if following_axis(index, var).is_some() => {
                cost.domain(&source.axes()) / cost.lanes() * (cost.transposition(source.dtype()) + cycles::RESULT)
            }
            _ => f64::INFINITY,
        };
        let copying = vars.iter().filter(is_long_row).map(copy).fold(f64::INFINITY, f64::min);
        let products = self.reads(cost) * cost.most_of(&[self.column]) / cost.lanes();
        if self.vector.dtype().is_float() {
            cycles::UNTILED_FACTOR * cost.arithmetic(products) + copying
        } else {
            f64::INFINITY
        }
    }

    /// `formula`, with the vector factor in panels of whole register tiles.
    pub fn packed(
        &self,
        formula: Expr,
        order: &[Var],
        chooser: &Chooser,
        packings: &mut Packings,
        output: &mut Output,
    ) -> Expr {
        let precision = precision::choose(&self.oriented(), chooser.cost.most_of(&[self.column]), chooser);
        let Some(precision) = precision.filter(|precision| precision.needs_scales()) else {
            return self.packed_in(precision, formula, order, chooser, packings, output);
        };
        let inner = self.contraction.inner();
        let data = self.broadcast.rewrite_loads(|source, index| transposed(source, index, inner, output));
        let contraction = Contraction::new(self.contraction.depth.clone(), [data, self.vector]);
        let Scaled { contraction, column_scale, row_scale } = scaled(&contraction, precision.format, order, output);
        let sum = Expr::from(contraction.clone()).cast(DType::F32) * column_scale * row_scale;
        let formula = formula.replace(self.contraction.clone().into(), sum);
        let precision = Some(precision).filter(|precision| precision.format.is_narrow_float());
        let formula = self.of(contraction).packed_in(precision, formula, order, chooser, packings, output);
        if let Some(packed) = formula.contraction().filter(|it| it.factors[1].is_constant()) {
            packings.note_rounded(self.vector, packed.factors[1].cast(DType::F32) * column_scale);
        }
        formula
    }

    fn oriented(&self) -> Contraction {
        Contraction { factors: [self.broadcast, self.vector], ..self.contraction.clone() }
    }

    /// The same columns of another contraction, whose factors are oriented.
    fn of(&self, contraction: Contraction) -> Self {
        let [broadcast, vector] = contraction.factors;
        Self { contraction, broadcast, vector, blocks: self.blocks.clone(), ..*self }
    }

    fn packed_in(
        &self,
        precision: Option<Precision>,
        formula: Expr,
        order: &[Var],
        chooser: &Chooser,
        packings: &mut Packings,
        output: &mut Output,
    ) -> Expr {
        let &Self { mut broadcast, mut vector, column, rows, .. } = self;
        let cost = &chooser.cost;
        let inner = self.contraction.inner();
        let steps = cost.size(inner.extent());
        let mut panels = self.panels(precision.and_then(|precision| precision.dot), chooser);
        if let Some(contraction) = panels.dot.and_then(|dot| with_whole_groups(&self.oriented(), dot, output)) {
            let formula = formula.replace(self.contraction.clone().into(), contraction.clone().into());
            return self.of(contraction).packed_in(precision, formula, order, chooser, packings, output);
        }
        if vector.is_constant() {
            panels.columns = packings.width(vector, panels);
        }
        let has_whole_panels = match without_integer_cast(vector).node() {
            Node::Load(source, index) => {
                offset(source, &index).stride(column) == Some(1.into()) && (column.extent() % panels.columns).is(0)
            }
            _ => false,
        };
        let is_paged = vector.loads().iter().any(|(source, _)| source.paging().is_some_and(|it| it != Paging::ITEMS));
        let can_stay = has_whole_panels && !vector.is_constant() && panels.dot.is_none();
        if panels.dot.is_none() && !vector.is_constant() && lies_in_panels(vector, column, &cost.machine) {
            panels.columns = usual_panel_columns(&cost.machine);
        } else if !can_stay || chooser.follows("packing", rows >= MANY_ROWS && steps >= MANY_ROWS && !is_paged) {
            vector = self.in_panels(order, panels, precision, cost, output).cast(vector.dtype());
            packings.note(without_integer_cast(self.vector), without_integer_cast(vector));
        }
        // Each panel and each tap reads the rows again, so with a few of those they are worth making contiguous.
        let elements: f64 = broadcast.loads().iter().map(|(source, _)| cost.domain(&source.axes())).sum();
        let taps = (self.reads(cost) / elements).max(1.0);
        let reads = taps * (cost.size(column.extent()) / panels.columns as f64).ceil();
        let loads_whole_groups = panels.dot.is_some_and(|dot| dot.needs_whole_groups());
        if loads_whole_groups || chooser.follows("contiguous rows", reads.floor() > GAIN && steps >= LONG_LOOP as f64) {
            broadcast = broadcast.rewrite_loads(|source, index| transposed(source, index, inner, output));
        }
        if let Some(format) = panels.dot.map(|dot| dot.operands[0]).filter(|format| format.is_narrow_float()) {
            broadcast = precision::rounded(broadcast, format, output).cast(DType::F32);
        }
        let depth = self.contraction.depth.clone();
        let packed = Contraction { depth, factors: [broadcast, vector], panels: Some(panels) };
        // Folding a constant can leave nothing that varies along the columns.
        let result = if vector.uses(column) { packed.into() } else { packed.as_sum() };
        let scales = self.scales(formula);
        let sum = Expr::from(self.contraction.clone());
        let Some(tiled) = formula.tiled_sum() else { return formula };
        let packed = tiled.rewrite(&mut |expr| match expr == sum {
            true => Some(result),
            false => scales.contains(&expr).then(|| {
                let packed = self.scale_in_panels(expr, panels.columns, output);
                packings.note(expr, packed);
                packed
            }),
        });
        formula.replace(tiled, packed)
    }

    fn panels(&self, reduced_dot: Option<Dot>, chooser: &Chooser) -> Panels {
        let machine = &chooser.cost.machine;
        let dtype = self.vector.dtype();
        let has_groups = dtype == DType::I32 && self.vector.uses(self.contraction.inner());
        let factors = [self.broadcast, self.vector].map(without_integer_cast);
        let dot = has_groups.then(|| dot_for(machine, factors[0], factors[1])).flatten().or(reduced_dot);
        let is_nibble = is_nibble(self.vector.without_cast());
        let fields = nibble(self.vector.without_cast()).filter(|_| is_nibble);
        let per_word = fields.map_or(1, |(low, high)| high.unwrap_or(low).per_lane());
        let dot = dot.filter(|_| (self.contraction.inner().extent() % per_word).is(0));
        let has_nibbles = is_nibble && dot.is_some();
        // A block is too short to pay for turning its sums into matrices and back.
        let dot = dot
            .filter(|_| !has_nibbles && self.blocks.is_empty())
            .and_then(|dot| self.for_matrices(dot, machine))
            .or(dot);
        let extent = self.column.extent();
        if let Some(columns) =
            machine.shared_columns(dot).filter(|_| self.vector.is_constant() && extent.constant().is_some())
        {
            return Panels { columns, dot, has_nibbles };
        }
        let product =
            Product { rows: self.rows, columns: chooser.cost.most_of(&[self.column]), dtype, dot, has_nibbles };
        let (_, vectors) = product.best_tile("panels", chooser, |_| true);
        Panels { columns: vectors * machine.lanes, dot, has_nibbles }
    }

    /// The instruction that does the work of `dot` on matrices, if the rows of those are whole.
    fn for_matrices(&self, dot: Dot, machine: &Machine) -> Option<Dot> {
        let steps = self.contraction.inner().extent().constant().filter(|&steps| steps > 0)?;
        machine.fastest_dot(|other| other.m > 1 && other.operands == dot.operands && steps % other.stride() as i64 == 0)
    }

    /// The vector operand, without its cast, as it is read from `panels`.
    fn in_panels(
        &self,
        order: &[Var],
        panels: Panels,
        precision: Option<Precision>,
        cost: &CostModel,
        output: &mut Output,
    ) -> Expr {
        let Panels { columns: width, dot, has_nibbles } = panels;
        let operand = without_integer_cast(self.vector);
        let column = self.column;
        let columns = self.column.extent();
        let (&inner, taps) = self.contraction.depth.split_last().expect("a sum has an index");
        let panel = Var::index("p", columns.div_ceil(width));
        let lane = Var::index("l", width);
        // Steps that are multiplied at once lie side by side.
        let group = dot.map_or(1, |dot| dot.k);
        let steps = Var::index("k", inner.extent().div_ceil(group));
        let member = Var::index("g", group);
        let used =
            |vars: &[Var]| vars.iter().copied().filter(|&var| var != column && operand.uses(var)).collect::<Vec<_>>();
        let mut vars = [used(order), vec![panel], used(&self.blocks), used(taps)].concat();
        // The last panel repeats the last column, whose extra results are never stored.
        let operand = operand.substitute(&[(column, (Dim::from(panel) * width + lane).smaller(columns - 1))]);
        let place = [(panel, Dim::from(column) / width), (lane, Dim::from(column) % width)];
        if let Some(dot) = dot.filter(|_| has_nibbles) {
            return in_nibbles(operand, &vars, lane, inner, dot, output).substitute(&place);
        }
        vars.extend([operand.uses(inner).then_some(steps), Some(lane), dot.map(|_| member)].into_iter().flatten());
        let element = operand.substitute(&[(inner, (Dim::from(steps) * group + member).smaller(inner.extent() - 1))]);
        let source = match element.node() {
            Node::Load(source, index) if matches!(source.definition(), Definition::Map(_)) => source.inlined_at(&index),
            _ => element,
        };
        let packed = match (element.node(), precision) {
            (_, Some(Precision { format, .. })) => {
                let decoded = output.folded(&vars, source.cast(format)).cast(DType::F32);
                if dot.is_some() || self.is_decoded_in_place(decoded, cost) {
                    decoded
                } else {
                    output.stored(&vars, decoded)
                }
            }
            (Node::Load(..), _) => output.folded(&vars, source),
            _ if unflipped(element).is_some() => output.folded(&vars, element),
            _ => {
                let decoded = element.rewrite_loads(|source, index| narrow_panels(source, index, &vars, output));
                let has_whole_panels = |(source, index): &(Tensor, Vec<Dim>)| {
                    let offset = Dim::flatten(index, &source.shape());
                    !(offset.uses(panel) || offset.uses(lane)) || offset.stride(lane).is_some_and(|stride| stride.is(1))
                };
                let is_decoded_in_place = self.is_decoded_in_place(decoded, cost)
                    && dot.is_none()
                    && decoded.loads().iter().all(has_whole_panels);
                if is_decoded_in_place { decoded } else { output.stored(&vars, decoded) }
            }
        };
        packed.substitute(&[place[0], place[1], (steps, Dim::from(inner) / group), (member, Dim::from(inner) % group)])
    }

    /// Whether each register tile had better decode its own weights, than all of them be decoded and stored first.
    fn is_decoded_in_place(&self, decoded: Expr, cost: &CostModel) -> bool {
        let is_one_instruction = match decoded.node() {
            Node::Cast(narrow) => narrow.dtype() == DType::Bf16 || cost.machine.narrows(DType::F32, narrow.dtype()),
            _ => false,
        };
        let widening = (self.rows / MOST_UNROLLED as f64).ceil() * cost.machine.speed.widening_cycles;
        self.rows < FEWEST_PACKED_ROWS || (is_one_instruction && widening <= cycles::RESULT + cost.vector_load())
    }
}

/// A register tile widens integers as it loads them. Whether it widens floats is a choice.
fn without_integer_cast(factor: Expr) -> Expr {
    Some(factor.without_cast()).filter(|narrow| !narrow.dtype().is_narrow_float()).unwrap_or(factor)
}

/// A large constant inside a packed formula, itself packed at compile time in its own narrow type.
fn narrow_panels(source: Tensor, index: &[Dim], vars: &[Var], output: &mut Output) -> Option<Expr> {
    let used: Vec<Var> = vars.iter().copied().filter(|&var| index.iter().any(|at| at.uses(var))).collect();
    let element = source.stored_at(index.to_vec());
    let whole = Tensor::over(&used, element, Definition::Map, output.origin.clone());
    let (panels, slice) =
        output.all_slices(&used, element).map_or((whole, None), |(panels, slice)| (panels, Some(slice)));
    let is_safe =
        index.iter().zip(source.shape().iter()).all(|(&at, &extent)| Some(at) == slice || at.within(extent).is(1));
    (panels.is_constant() && is_safe && panels.estimated_count() < GAIN * source.estimated_count())
        .then(|| panels.stored_at(slice.into_iter().chain(used.iter().map(|&var| var.into())).collect()))
}

/// Whether `factor` reads each of its elements several times, as a sliding window does.
fn grows_when_packed(factor: Expr) -> bool {
    let indices: Vec<Var> = factor.vars().iter().filter(|var| var.is_index()).collect();
    domain_size(&indices) > FAR_MORE * factor.loads().iter().map(|(source, _)| source.estimated_count()).sum::<f64>()
}
