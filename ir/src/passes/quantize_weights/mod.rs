//! Turns float weights into codes and a scale for each block of their depth, and their products into sums of integers.
//!
//! ```text
//! y[i, j] = contract(k: x[i, k] * w[k, j])   →   y[i, j] = the product in `graph::byte_blocks`, of x and the codes
//! z[i, k] = w[k, lookup(ids[i])]                 z[i, k] = f32(code[…, k/32, k%32] - middle) * scale[…, k/32]
//! ```
//!
//! Every reader of a weight reads the same codes, so a tied one is still stored once. Zeros fill a last, partial block.
//! A convolution stays a product of floats: its filter becomes a constant formula of the codes, which the scheduler
//! packs or transforms as usual, and has each context derive. A weight that is not finite stays as it is. One that
//! is in blocks already keeps its codes.

mod given;
mod search;
mod selection;

use super::rewriter::{Output, Replacement, rewrite_maps};
use crate::{
    DType, Definition, Dim, Expr, Machine, Tensor, Var,
    graph::{BlockColumn, Graph, byte_block_product},
};
use given::Given;
use rustc_hash::FxHashMap;
use search::{BLOCK, Codes, Matrix, plane_bits};
use selection::{Selected, WeightProduct, select, wider};

/// Above this error, times the number of codes, a weight takes the next width. Those of SmolLM2 have 1.3 to 1.7.
const MOST_ERROR: f64 = 2.0;

/// What became of one weight.
#[derive(Clone, Debug)]
pub struct QuantizedWeight {
    /// A node that reads it.
    pub node: String,
    pub shape: Vec<i64>,
    pub bits: u32,
    /// The root mean square of its errors, over that of its values.
    pub error: f64,
}

/// Most weights get `bits`, which is 4, 5, 6 or 8. Sensitive ones get more.
pub fn quantize_weights(graph: &Graph, bits: u32, machine: &Machine) -> (Graph, Vec<QuantizedWeight>) {
    // Beside weights of 8 bits, activations in bytes would cause most of the error.
    let rounding = if bits == 8 && machine.has_fast_fixed_point() { DType::I16 } else { DType::I8 };
    let mut weights = FxHashMap::default();
    let mut filters = FxHashMap::default();
    let mut reports = Vec::new();
    for (weight, selected) in select(graph, bits) {
        if let Some((blocks, report)) = Blocks::of(weight, &selected) {
            reports.push(report);
            if selected.is_filter {
                let element = blocks.decoded(&Tensor::coordinates(&weight.shape()));
                // It is no step of the graph, so fusion leaves it a constant.
                filters.insert(
                    weight,
                    Tensor::new(DType::F32, &weight.shape(), Definition::Map(element), selected.origin),
                );
            } else {
                weights.insert(weight, blocks);
            }
        }
    }
    let graph = rewrite_maps(graph, |old, mut body, output| {
        if old.is_constant() {
            // It stays the same tensor, by which `weights` knows it.
            return Replacement::same_layout(output.push(old));
        }
        for product in WeightProduct::all_in(old, body) {
            let blocks = weights.get(&product.weight).filter(|blocks| blocks.depth_axis == product.depth_axis);
            let mut multiply = |size: Dim, column: &BlockColumn| {
                body = body.replace(product.sum, in_blocks(&product, &old.axes(), size, column, output));
            };
            if let Some(blocks) = blocks {
                let mut column = product.index.clone();
                column.remove(product.depth_axis);
                let code = &|block, step| blocks.code(&column, block, step);
                let scale = &|block| blocks.scale(&column, block);
                multiply(BLOCK.into(), &BlockColumn { code, zero: None, scale, bits: blocks.bits.into(), rounding });
            } else if let Some(given) = Given::of(&product) {
                let code = &|block, step| given.code(block, step);
                let zero = |block| given.zero(block);
                let zero = given.has_zeros().then_some(&zero as _);
                let scale = &|block| given.scale(block);
                // Sums of longer blocks might overflow with 16 bits.
                let rounding = if given.step.extent().never_exceeds(u8::MAX as i64 + 1) { rounding } else { DType::I8 };
                multiply(given.step.extent(), &BlockColumn { code, zero, scale, bits: given.bits, rounding });
            }
        }
        let body = body.rewrite_loads(|source, index| match filters.get(&source) {
            Some(filter) => Some(filter.stored_at(index.to_vec())),
            None => Some(weights.get(&source)?.decoded(index)),
        });
        output.redefine(old, body)
    });
    (graph, reports)
}

/// A weight in codes. Each tensor has its other axes, and then one for the blocks.
struct Blocks {
    depth_axis: usize,
    bits: u32,
    low: Tensor,
    high: Option<Tensor>,
    scales: Tensor,
}

impl Blocks {
    fn of(weight: Tensor, selected: &Selected) -> Option<(Self, QuantizedWeight)> {
        let &Selected { depth_axis, mut bits, ref origin, .. } = selected;
        let data = weight.evaluated().ok()?;
        let (values, _) = data.as_chunks();
        if !values.iter().all(|&bytes| f32::from_le_bytes(bytes).is_finite()) {
            return None;
        }
        let mut columns = weight.shape().to_vec();
        let depth = columns.remove(depth_axis);
        let inner = Dim::product(&columns[depth_axis..]);
        let inner = inner.estimate() as usize;
        let taps = if selected.is_filter && depth_axis > 0 { inner } else { 1 };
        let matrix = Matrix { values, depth: depth.estimate() as usize, inner, taps };
        let mut codes = Codes::of(matrix, bits);
        if bits < wider(bits) && codes.error() * f64::from(1 << bits) > MOST_ERROR {
            bits = wider(bits);
            codes = Codes::of(matrix, bits);
        }
        let report = QuantizedWeight {
            node: origin.first().map_or_else(String::new, ToString::to_string),
            shape: weight.shape().iter().map(|extent| extent.estimate()).collect(),
            bits,
            error: codes.error(),
        };
        let constant = |dtype: DType, last: &[Dim], data: Vec<u8>| {
            let shape = [&columns[..], &[depth.div_ceil(BLOCK)], last].concat();
            Tensor::new(dtype, &shape, Definition::Data(data.into_boxed_slice().into()), origin.clone())
        };
        let plane = |width: u32, data: Vec<u8>| constant(DType::U8, &[(BLOCK * width as usize / 8).into()], data);
        let [low_bits, high_bits] = plane_bits(bits);
        let [low, high] = codes.planes;
        let low = plane(low_bits, low);
        let high = (high_bits > 0).then(|| plane(high_bits, high));
        Some((Self { depth_axis, bits, low, high, scales: constant(DType::Bf16, &[], codes.scales) }, report))
    }

    fn code(&self, column: &[Dim], block: Dim, step: Dim) -> Expr {
        let byte = |plane: Tensor, position: Dim| plane.at(&[column, &[block, position]].concat());
        if self.bits == 8 {
            return byte(self.low, step);
        }
        let field = |plane: Tensor, bits: i64| {
            byte(plane, step / (8 / bits)).cast(DType::I32).field(step % (8 / bits) * bits, bits)
        };
        let low = field(self.low, 4);
        self.high.map_or(low, |high| low | (field(high, i64::from(self.bits) - 4) << 4))
    }

    fn scale(&self, column: &[Dim], block: Dim) -> Expr {
        self.scales.at(&[column, &[block]].concat()).cast(DType::F32)
    }

    /// The weight's element at `index`.
    fn decoded(&self, index: &[Dim]) -> Expr {
        let mut column = index.to_vec();
        let step = column.remove(self.depth_axis);
        let code = self.code(&column, step / BLOCK, step % BLOCK).cast(DType::I32);
        (code - (1i64 << (self.bits - 1))).cast(DType::F32) * self.scale(&column, step / BLOCK)
    }
}

/// What stands for `product`, in a map with these `axes`, if its weights are a `column` of blocks of this `size`.
fn in_blocks(product: &WeightProduct, axes: &[Var], size: Dim, column: &BlockColumn, output: &mut Output) -> Expr {
    // Products of one activation, such as attention's three, round it once.
    let mut map = |shape: &[Dim], element: &dyn Fn(&[Dim]) -> Expr| {
        let axes = Vec::from_iter(shape.iter().enumerate().map(|(axis, &extent)| Var::axis(axis, extent)));
        output.once(Definition::Map, &axes, element(&Tensor::coordinates(shape)))
    };
    let &WeightProduct { activation, step, .. } = product;
    let rows = activation.used(axes);
    let mut shape = Vec::from_iter(rows.iter().map(|axis| axis.extent()));
    shape.extend([step.extent().div_ceil(size), size]);
    let activations = map(&shape, &|at| {
        let position = at[rows.len()] * size + at[rows.len() + 1];
        let place = Vec::from_iter(rows.iter().copied().zip(at.iter().copied()).chain([(step, position)]));
        Expr::guard(position.below(step.extent()), activation.substitute(&place), 0)
    });
    let row = Vec::from_iter(rows.iter().map(|&axis| Dim::from(axis)));
    byte_block_product(&mut map, activations, &row, column).with_contractions()
}
