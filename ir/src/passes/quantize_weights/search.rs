//! Turns floats into codes and a searched scale for each block. No result depends on the number of threads.

use half::bf16;
use std::{array, thread};

/// The neighbouring steps of the depth that share a scale.
pub const BLOCK: usize = 32;
/// How many scales are tried for each block.
const CANDIDATES: usize = 12;

type Block = [f32; BLOCK];

/// Little-endian `f32` as `[outer, depth, inner]`. Each pair of an outer and an inner position is a column.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [[u8; 4]],
    pub depth: usize,
    pub inner: usize,
    /// So many neighbouring columns are the taps of one filter.
    pub taps: usize,
}

/// A block of a column in whole steps of its scale.
struct Rounded {
    weights: Block,
    steps: Block,
    scale: f32,
}

/// Each list goes by column, then by block. A weight is `(code − 2^(bits − 1)) × scale`.
#[derive(Default)]
pub struct Codes {
    /// The low bits of the codes and then the others, as wide as [`plane_bits`] says and least significant first.
    pub planes: [Vec<u8>; 2],
    /// In bfloat16, which has the range of the weights. Codes are chosen for the rounded scale.
    pub scales: Vec<u8>,
    /// For each column, the sums of the squares of its errors and of its weights.
    squares: Vec<[f64; 2]>,
}

/// The bits that each plane has of a code. They divide a byte.
pub fn plane_bits(bits: u32) -> [u32; 2] {
    if bits == 8 { [8, 0] } else { [4, bits - 4] }
}

impl Codes {
    /// The values must be finite.
    pub fn of(matrix: Matrix, bits: u32) -> Self {
        let columns = matrix.values.len() / matrix.depth;
        let share =
            columns.div_ceil(thread::available_parallelism().map_or(1, usize::from)).next_multiple_of(matrix.taps);
        let part = |first: usize| {
            let mut codes = Self::default();
            for start in (first..columns.min(first + share)).step_by(matrix.taps) {
                let mut taps = Vec::from_iter((start..start + matrix.taps).map(|at| rounded(matrix, at, bits)));
                balance(&mut taps, bits);
                taps.iter().for_each(|column| codes.add_column(column, bits));
            }
            codes
        };
        thread::scope(|scope| {
            let workers = Vec::from_iter((0..columns).step_by(share).map(|first| scope.spawn(move || part(first))));
            let mut whole = Self::default();
            for worker in workers {
                let Self { planes: [low, high], scales, squares } = worker.join().expect("a search cannot fail");
                whole.planes[0].extend(low);
                whole.planes[1].extend(high);
                whole.scales.extend(scales);
                whole.squares.extend(squares);
            }
            whole
        })
    }

    /// The root mean square of the errors, over that of the weights.
    pub fn error(&self) -> f64 {
        let [errors, weights] = [0, 1].map(|at| self.squares.iter().map(|column| column[at]).sum::<f64>());
        (errors / weights.max(f64::MIN_POSITIVE)).sqrt()
    }

    fn add_column(&mut self, column: &[Rounded], bits: u32) {
        let mut squares = [0.0; 2];
        for block in column {
            self.scales.extend(bf16::from_f32(block.scale).to_le_bytes());
            for step in 0..BLOCK {
                squares[0] += f64::from(block.error(step)).powi(2);
                squares[1] += f64::from(block.weights[step]).powi(2);
            }
            self.add_codes(block.steps.map(|steps| (steps + middle(bits)) as u8), bits);
        }
        self.squares.push(squares);
    }

    fn add_codes(&mut self, codes: [u8; BLOCK], bits: u32) {
        let widths = plane_bits(bits);
        for (plane, shift) in [(0, 0), (1, widths[0])].into_iter().filter(|&(plane, _)| widths[plane] > 0) {
            let width = widths[plane];
            let field = |code: u8| (u32::from(code) >> shift) & ((1 << width) - 1);
            let byte = |codes: &[u8]| codes.iter().rev().fold(0, |byte, &code| byte << width | field(code)) as u8;
            self.planes[plane].extend(codes.chunks(8 / width as usize).map(byte));
        }
    }
}

impl Rounded {
    fn error(&self, step: usize) -> f32 {
        self.weights[step] - self.steps[step] * self.scale
    }
}

fn middle(bits: u32) -> f32 {
    (1 << (bits - 1)) as f32
}

fn rounded(Matrix { values, depth, inner, .. }: Matrix, column: usize, bits: u32) -> Vec<Rounded> {
    let start = column / inner * depth * inner + column % inner;
    let weight = |step: usize| if step < depth { f32::from_le_bytes(values[start + step * inner]) } else { 0.0 };
    let block = |first: usize| {
        let weights: Block = array::from_fn(|step| weight(first + step));
        let scale = best_scale(&weights, middle(bits)).to_f32();
        let steps = weights.map(|weight| if scale == 0.0 { 0.0 } else { nearest(weight / scale, middle(bits)) });
        Rounded { weights, steps, scale }
    };
    (0..depth).step_by(BLOCK).map(block).collect()
}

/// Rounds a few weights the other way, so that the errors of each channel's `taps` about cancel. Neighbouring pixels
/// are alike, so it is mostly their sum that reaches a result. Zeros, and other weights that are exact, stay.
fn balance(taps: &mut [Vec<Rounded>], bits: u32) {
    let blocks = if taps.len() > 1 { taps[0].len() } else { 0 };
    for (block, step) in (0..blocks).flat_map(|block| (0..BLOCK).map(move |step| (block, step))) {
        for _ in 0..taps.len() {
            let total: f32 = taps.iter().map(|tap| tap[block].error(step)).sum();
            let moved = |tap: &Rounded| tap.steps[step] + total.signum() * tap.scale.signum();
            let helps = |tap: &&mut Rounded| {
                let has_code = moved(tap) == nearest(moved(tap), middle(bits));
                has_code && tap.error(step) * total.signum() > 0.0 && tap.scale.abs() < 2.0 * total.abs()
            };
            let lean = |tap: &Rounded| (tap.error(step) / tap.scale).abs();
            let candidates = taps.iter_mut().map(|tap| &mut tap[block]).filter(helps);
            let Some(best) = candidates.max_by(|a, b| lean(a).total_cmp(&lean(b))) else { break };
            best.steps[step] = moved(best);
        }
    }
}

/// The nearest integer from `−middle` to `middle − 1`.
#[inline]
fn nearest(steps: f32, middle: f32) -> f32 {
    /// A sum of this size has no fraction. Unlike `round`, that takes vector instructions on every host.
    const SHIFT: f32 = (3 << 22) as f32;
    let steps = if steps > -middle { steps } else { -middle };
    let steps = if steps < middle - 1.0 { steps } else { middle - 1.0 };
    (steps + SHIFT) - SHIFT
}

/// The candidate with the least squared error, in which large weights count more: they tend to meet large activations.
/// Each puts the largest weight near the lowest code, since there is one more of those below zero than above.
fn best_scale(block: &Block, middle: f32) -> bf16 {
    let extreme = block.iter().fold(0.0, |most: f32, &weight| if weight.abs() > most.abs() { weight } else { most });
    if extreme == 0.0 {
        return bf16::ZERO;
    }
    let reach = |number: usize| middle + 1.0 - middle.sqrt() * number as f32 / CANDIDATES as f32;
    // The first is exact for weights that have been quantized so before.
    let candidates: [bf16; CANDIDATES] =
        array::from_fn(|number| bf16::from_f32(-extreme / if number == 0 { middle } else { reach(number) }));
    // In units of the largest weight, no square overflows.
    let units = candidates.map(|scale| scale.to_f32() / extreme);
    let inverses = units.map(f32::recip);
    let mut errors = [0.0; CANDIDATES];
    let block = block.map(|weight| weight / extreme);
    let mean_square = block.iter().map(|weight| weight * weight).sum::<f32>() / BLOCK as f32;
    for weight in block {
        let importance = mean_square + weight * weight;
        for number in 0..CANDIDATES {
            let error = weight - nearest(weight * inverses[number], middle) * units[number];
            errors[number] += importance * error * error;
        }
    }
    let best = (0..CANDIDATES).min_by(|&a, &b| errors[a].total_cmp(&errors[b]));
    candidates[best.expect("there are candidates")]
}
