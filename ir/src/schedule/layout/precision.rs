//! Reduced precision: which weights are stored in 16 bits, and which products are computed in them.
//!
//! ```text
//! y[i, j] = contract(k: x[i, k] * w[k, j])   →   packed[p, k, l] = f16(w[k, 16*p + l])        at compile time
//!                                                y[i, j] = contract(k: x[i, k] * f32(packed[j/16, k, j%16]))
//! ```
//!
//! Where 16 bits multiply faster, `scaling.rs` first brings both factors into their range, unless they are bfloat16.
//! A product of two run-time tensors, as in attention, stays as it is.

use super::{scaling::MOST_STEPS, strides::following_axis};
use crate::{
    Contraction, DType, Definition, Dim, Dot, Expr, Node, Tensor, Var,
    analysis::{axes::stride, embeddings::embeddings},
    graph::Graph,
    passes::rewriter::{Output, rewrite_maps},
    schedule::{chooser::Chooser, cost::CostModel},
    tuning::{FAR_MORE, GOOD_FILL, LONG_LOOP, SMALL_WEIGHT},
};
use half::f16;

/// How a contraction's weights are stored, and the instruction that multiplies them in that form, if one does.
#[derive(Clone, Copy)]
pub struct Precision {
    pub format: DType,
    pub dot: Option<Dot>,
}

impl Precision {
    pub fn needs_scales(self) -> bool {
        self.dot.is_some() && self.format != DType::Bf16
    }
}

/// For a contraction whose second factor varies along so many `columns`.
pub fn choose(contraction: &Contraction, columns: f64, chooser: &Chooser) -> Option<Precision> {
    let weight = contraction.factors[1];
    let Node::Load(source, _) = weight.without_cast().node() else { return None };
    let is_fixed = weight.vars().iter().all(|var| var.is_index() && var.extent().constant().is_some());
    let is_single = weight.dtype() == DType::F32 && (source.dtype().is_narrow_float() || source.dtype() == DType::F32);
    if !chooser.reduces_precision || !is_single || !source.is_constant() || !is_fixed {
        return None;
    }
    if let Some((dot, _)) = chooser.cost.reduced_product(chooser.cost.domain(&contraction.depth), columns)
        && let Some(product) = Candidate::new(contraction, dot, &chooser.cost)
        && RULES.iter().all(|holds| holds(&product))
        && chooser.follows("16-bit products", true)
    {
        return Some(Precision { format: dot.operands[0], dot: Some(dot) });
    }
    let is_worth_it = source.dtype() == DType::F32 && source.estimated_count() > SMALL_WEIGHT;
    (is_worth_it && fits_float16(source)).then_some(Precision { format: DType::F16, dot: None })
}

/// Whether the `f32` of `weights` are neither too large for float16 nor so small that it would blur them.
fn fits_float16(weights: Tensor) -> bool {
    let Ok(bytes) = weights.evaluated() else { return false };
    let values = || bytes.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes)));
    let mean_square = values().map(|value| value * value).sum::<f64>() / weights.estimated_count();
    values().all(|value| value.abs() <= f16::MAX.to_f64()) && mean_square.sqrt() >= f16::MIN_POSITIVE.to_f64()
}

/// A contraction that might be computed by `dot`. Its first factor loads `data` at `index`.
struct Candidate<'a> {
    contraction: &'a Contraction,
    dot: Dot,
    cost: &'a CostModel,
    data: Tensor,
    index: Vec<Dim>,
    /// Where that load is padded, the condition for being inside.
    border: Option<Dim>,
}

const RULES: [fn(&Candidate) -> bool; 4] = [
    |it| it.is_long_enough(),
    |it| it.loads_groups(),
    |it| if it.dot.operands[0] == DType::Bf16 { it.has_whole_groups() } else { it.has_rows_to_scale() },
    |it| it.reads_most_of_its_data(),
];

impl<'a> Candidate<'a> {
    fn new(contraction: &'a Contraction, dot: Dot, cost: &'a CostModel) -> Option<Self> {
        let (load, border) = match contraction.factors[0].node() {
            Node::Guard(holds, load, fill) => fill.as_constant().map(|_| (load, Some(holds)))?,
            _ => (contraction.factors[0], None),
        };
        let Node::Load(data, index) = load.node() else { return None };
        Some(Self { contraction, dot, cost, data, index, border })
    }

    fn is_long_enough(&self) -> bool {
        self.cost.domain(&self.contraction.depth) >= LONG_LOOP as f64
    }

    /// Neighbouring steps lie side by side in both factors, or will once those are transposed.
    fn loads_groups(&self) -> bool {
        let inner = self.contraction.inner();
        let has_one_side = self.border.is_none_or(|holds| !holds.uses(inner));
        let is_in_order = stride(self.data, &self.index, inner) == Some(1);
        let can_be_in_order = is_in_order || following_axis(&self.index, inner).is_some();
        has_one_side && can_be_in_order && self.contraction.factors[1].uses(inner)
    }

    /// Or a few zeros make them whole.
    fn has_whole_groups(&self) -> bool {
        let inner = self.contraction.inner();
        let steps = self.cost.size(inner.extent());
        let filled = (steps as usize).next_multiple_of(self.dot.k) as f64;
        let can_fill = self.border.is_none() && following_axis(&self.index, inner) == Some(self.index.len() - 1);
        (inner.extent() % self.dot.k).is(0) || (can_fill && GOOD_FILL * filled <= steps)
    }

    /// Each is copied, with all the taps of its window.
    fn has_rows_to_scale(&self) -> bool {
        let copied = Vec::from_iter(self.contraction.factors[0].vars().iter().filter(|var| var.is_index()));
        let growth = self.cost.domain(&copied) / self.cost.domain(&self.data.axes());
        let run = self.cost.size(self.contraction.inner().extent());
        let long = LONG_LOOP as f64;
        run >= long && growth <= long && self.cost.domain(&self.contraction.depth) <= MOST_STEPS
    }

    /// All of it will be rounded, perhaps in each iteration of a loop that reads one slice.
    fn reads_most_of_its_data(&self) -> bool {
        let is_slice = self.index.iter().zip(self.data.shape().iter()).any(|(at, size)| !at.has_index() && !size.is(1));
        let read: Vec<Var> = self.contraction.factors[0].vars().iter().filter(|var| var.is_index()).collect();
        !is_slice && self.cost.domain(&self.data.axes()) <= FAR_MORE * self.cost.domain(&read)
    }
}

/// `graph` with its embeddings in float16: the large constants of which whole rows are looked up.
pub fn with_f16_tables(graph: &Graph) -> Graph {
    rewrite_maps(graph, |tensor, body, output| {
        let tables = embeddings(body);
        let body = body.rewrite_loads(|table, index| {
            let is_large = table.is_constant() && table.dtype() == DType::F32 && table.estimated_count() > SMALL_WEIGHT;
            (is_large && tables.contains(&table) && fits_float16(table)).then(|| {
                let bits = output.store_or_fold(&table.axes(), table.element(&table.axes()).cast(DType::F16));
                bits.stored_at(index.to_vec()).cast(DType::F32)
            })
        });
        output.keep(tensor, body)
    })
}

/// The first factor of a product in `format`, which reads a rounded copy.
pub fn rounded(data: Expr, format: DType, output: &mut Output) -> Expr {
    match data.node() {
        Node::Load(source, index) => {
            let axes = source.axes();
            output.once(Definition::Stored, &axes, source.element(&axes).cast(format)).stored_at(index)
        }
        Node::Guard(holds, load, fill) => Expr::guard(holds, rounded(load, format, output), fill.cast(format)),
        _ => data.cast(format),
    }
}
