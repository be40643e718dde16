//! Reduced precision, on data whose right result is known exactly.

use crate::{back_end::BackEnd, compare::same_outputs, library::can_run, seeds};
use aotc::Options;
use aotc_frontend::proto::tensor_proto::DataType;
use aotc_interpreter::Array;
use aotc_targets::Cpu;
use aotc_test_onnx::Onnx;
use fastrand::Rng;
use half::{bf16, f16};

const FLOAT16: &str = "armv8.2-a+fp16";
const ARM_BFLOAT16: &str = "armv8.2-a+bf16";
const X86_BFLOAT16: &str = "x86-64-v4+bf16";
const FIXED_POINT: [&str; 4] = ["x86-64-v2", "x86-64-v3", "x86-64-v4+vnni", "simd128"];
/// It only stores its weights in 16 bits.
const STORING: &str = "armv8-a";

/// The level's real code wherever that can be run.
fn back_end(level: &str) -> BackEnd {
    match Cpu::named(level) {
        cpu if can_run(cpu) => BackEnd::Native(cpu),
        cpu if level.starts_with("x86-64-v4") => BackEnd::Emulated(cpu),
        cpu => BackEnd::Interpreted(cpu),
    }
}

fn array(shape: &[i64], values: &[f32]) -> Array {
    Array { shape: shape.into(), bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect() }
}

/// The one output of `model` for each input, with no Winograd, whose transforms are not exact.
fn run(model: &Onnx, back_end: BackEnd, is_reduced: bool, inputs: &[Array]) -> Result<Vec<Array>, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.reduced_precision = is_reduced;
    options.winograd = false;
    let runs: Vec<Vec<Array>> = inputs.iter().map(|input| vec![input.clone()]).collect();
    let outcomes = back_end.run_with(options, &model.save(folder.path()), &runs, &[DataType::Float], 1)?;
    Ok(outcomes.into_iter().map(|outcome| outcome.expect("the input is valid").remove(0)).collect())
}

/// Layers whose weights and inputs are small integers, which narrow floats hold exactly, as they do all partial sums.
/// The errors of fixed point are rounded away after each layer.
struct Network {
    rng: Rng,
    model: Onnx,
    /// The name of the last result, and its number of channels.
    last: String,
    channels: i64,
}

impl Network {
    fn integers(&mut self, shape: &[i64]) -> Vec<f32> {
        (0..shape.iter().product()).map(|_| self.rng.i8(-2..=2).into()).collect()
    }

    /// Mostly whole groups, and now and then a sum that is long enough to have blocks.
    fn width(&mut self, longest: i64) -> i64 {
        match self.rng.u8(..8) {
            0 => self.rng.i64(longest / 2..longest),
            1 | 2 => self.rng.i64(1..50),
            _ => 8 * self.rng.i64(1..10),
        }
    }

    fn add(&mut self, change: impl FnOnce(Onnx, &str, &str) -> Onnx) {
        let result = format!("{}_", self.last);
        self.model = change(std::mem::take(&mut self.model), &result, &self.last);
        self.last = result;
    }

    fn product(&mut self, columns: i64) {
        let shape = [self.channels, columns];
        let weights = self.integers(&shape);
        self.add(|model, y, x| {
            model.floats(&format!("w{y}"), &shape, &weights).node(y, "MatMul", &format!("{x}, w{y}"))
        });
        self.add(|model, y, x| model.node(y, "Round", x));
        self.channels = columns;
    }

    fn convolution(&mut self, filters: i64, keeps_size: bool) {
        let side = self.rng.choice([1, 1, 3, 3, 7]).filter(|&side| side * side * self.channels < 3000).unwrap_or(1);
        let stride = if keeps_size { 1 } else { self.rng.i64(1..3) };
        let shape = [filters, self.channels, side, side];
        let weights = self.integers(&shape);
        self.add(|model, y, x| {
            let model = model.floats(&format!("w{y}"), &shape, &weights).node(y, "Conv", &format!("{x}, w{y}"));
            model.ints("pads", &[side / 2; 4]).ints("strides", &[stride; 2])
        });
        self.add(|model, y, x| model.node(y, "Round", x));
        self.channels = filters;
    }

    /// A network, and inputs of two sizes for it.
    fn random(seed: u64) -> (Onnx, Vec<Array>) {
        let model = Onnx::default().floats("low", &[], &[-3.0]).floats("high", &[], &[2.0]);
        let mut this = Self { rng: Rng::with_seed(seed), model, last: "x".into(), channels: 0 };
        let is_image = this.rng.bool();
        this.channels = this.width(if is_image { 300 } else { 3000 });
        let channels = this.channels;
        let is_dynamic = this.rng.bool();
        let lengths = [this.rng.i64(3..14), 1];
        let length = if is_dynamic { "n".into() } else { lengths[0].to_string() };
        let declared = if is_image { format!("1, {channels}, {length}, 3") } else { format!("{length}, {channels}") };
        this.model = this.model.input("x", &declared);
        for _ in 0..this.rng.u8(1..4) {
            let start = this.last.clone();
            let is_residual = this.channels < 80 && this.rng.u8(..3) == 0;
            let width = if is_residual { this.channels } else { this.width(90) };
            if is_image {
                this.convolution(width, is_residual)
            } else {
                this.product(width)
            }
            if is_residual {
                this.add(|model, y, x| model.node(y, "Add", &format!("{x}, {start}")));
            }
            this.add(|model, y, x| model.node(y, "Clip", &format!("{x}, low, high")));
        }
        // Without a Clip, which hides most errors in what it is given.
        let width = this.width(90);
        if is_image {
            this.convolution(width, false)
        } else {
            this.product(width)
        }
        let input = |length: i64| {
            let shape = if is_image { vec![1, channels, length, 3] } else { vec![length, channels] };
            array(&shape, &this.integers(&shape))
        };
        let inputs = lengths.into_iter().take(1 + usize::from(is_dynamic)).map(input).collect();
        (this.model.outputs(&this.last), inputs)
    }
}

#[test]
fn random_networks_of_small_integers_are_exact() {
    for seed in seeds(0..24) {
        let (model, inputs) = Network::random(seed);
        let expected = run(&model, back_end("x86-64-v2"), false, &inputs).unwrap();
        let multiplying = [FLOAT16, ARM_BFLOAT16, X86_BFLOAT16];
        let in_turn = |levels: &[&'static str]| levels[seed as usize % levels.len()];
        let rescheduled = Cpu::named(in_turn(&[FLOAT16, ARM_BFLOAT16, X86_BFLOAT16, "x86-64-v3", STORING]));
        let others = [back_end(in_turn(&FIXED_POINT)), BackEnd::Rescheduled(rescheduled, seed)];
        for back_end in multiplying.map(back_end).into_iter().chain(others) {
            let types = vec![DataType::Float; inputs.len()];
            let verdict =
                run(&model, back_end, true, &inputs).and_then(|actual| same_outputs(&expected, &actual, &types, 0.0));
            assert_eq!(verdict, Ok(()), "seed {seed} on {back_end:?}");
        }
    }
}

const SIDE: i64 = 80;

/// The product of `x`, of one row, and a diagonal matrix of `weights`.
fn scaled(level: &str, x: &[f32], weights: &[f32]) -> Vec<f32> {
    let side = SIDE as usize;
    let matrix =
        Vec::from_iter((0..side * side).map(|at| if at / side == at % side { weights[at % side] } else { 0.0 }));
    let model = Onnx::default().input("x", "1, 80").floats("w", &[SIDE, SIDE], &matrix).node("y", "MatMul", "x, w");
    let outputs = run(&model.outputs("y"), back_end(level), true, &[array(&[1, SIDE], x)]).unwrap();
    outputs[0].bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[test]
fn factors_are_rounded_to_the_nearest_of_their_format() {
    let mut values = aotc_test_onnx::noise(&[SIDE]);
    // Ties of each format.
    values[..4].copy_from_slice(&[257.0, -259.0, 2049.0, -2051.0]);
    let ones = [1.0; SIDE as usize];
    let float16 = Vec::from_iter(values.iter().map(|&value| f16::from_f32(value).to_f32()));
    let bfloat16 = Vec::from_iter(values.iter().map(|&value| bf16::from_f32(value).to_f32()));
    for (level, rounded) in [(FLOAT16, &float16), (ARM_BFLOAT16, &bfloat16), (X86_BFLOAT16, &bfloat16)] {
        assert_eq!(&scaled(level, &values, &ones), rounded, "the data on {level}");
        assert_eq!(&scaled(level, &ones, &values), rounded, "the weights on {level}");
    }
    assert_eq!(scaled(STORING, &values, &ones), values, "the data");
    assert_eq!(scaled(STORING, &ones, &values), float16, "the weights");
}

#[test]
fn weights_outside_the_range_of_float16_keep_their_precision() {
    let ones = [1.0; SIDE as usize];
    for scale in [1e6, 1e-7] {
        let weights = Vec::from_iter(aotc_test_onnx::noise(&[SIDE]).into_iter().map(|weight| scale * weight));
        assert_eq!(scaled(STORING, &ones, &weights), weights);
    }
}

/// Each row and each column has a magnitude of its own. Those of one sign throughout give the largest sums.
#[test]
fn every_level_has_the_range_of_float32() {
    const STEPS: usize = 512;
    let rows = [1.0, 1e6, 3e30, 1e-25, 0.0, f32::NAN, f32::INFINITY];
    let columns = [1.0, 1e5, 1e-8, 0.0].repeat(32);
    let flat_or_noise = |is_flat: bool, noise: f32| if is_flat { -1.0 } else { noise };
    let noise = aotc_test_onnx::noise(&[STEPS as i64, columns.len() as i64]);
    let weight = |step: usize, at: usize| columns[at] * flat_or_noise(at < 4, noise[step * columns.len() + at]);
    let weights = Vec::from_iter((0..STEPS).flat_map(|step| (0..columns.len()).map(move |at| weight(step, at))));
    let shape = [STEPS as i64, columns.len() as i64];
    let model = Onnx::default().input("x", "n, 512").floats("w", &shape, &weights).node("y", "MatMul", "x, w");
    let model = model.outputs("y");

    let row = |(number, &size): (usize, &f32)| {
        let element = |step: usize| flat_or_noise(number % 2 == 1, noise[step]);
        Vec::from_iter((0..STEPS).map(|step| element(step) * if size.is_finite() || step == 7 { size } else { 1.0 }))
    };
    let x = Vec::from_iter(rows.iter().enumerate().map(row));
    let input = array(&[rows.len() as i64, STEPS as i64], &x.concat());
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|it| f64::from(it).powi(2)).sum::<f64>().sqrt();
    let levels = FIXED_POINT.map(|level| (level, 1e-3)).into_iter();
    for (level, most) in levels.chain([(FLOAT16, 2e-2), (ARM_BFLOAT16, 1e-2), (X86_BFLOAT16, 1e-2), (STORING, 1e-3)]) {
        let outputs = run(&model, back_end(level), true, std::slice::from_ref(&input)).unwrap();
        for (position, &bytes) in outputs[0].bytes.as_chunks().0.iter().enumerate() {
            let (row, at) = (&x[position / columns.len()], position % columns.len());
            let expected: f64 = (0..STEPS).map(|step| f64::from(row[step]) * f64::from(weight(step, at))).sum();
            let bound = norm(&mut row.iter().copied()) * norm(&mut (0..STEPS).map(|step| weight(step, at)));
            let actual = f64::from(f32::from_le_bytes(bytes));
            let is_right =
                if bound.is_finite() { (actual - expected).abs() <= most * bound } else { !actual.is_finite() };
            assert!(is_right, "{actual} for {expected} at {position} on {level}");
        }
    }
}

/// One running sum of float16 would stop growing at 2,048 times its terms.
#[test]
fn a_long_sum_of_float16_keeps_growing() {
    let ones = vec![1.0; 64 * 16_000];
    let model = Onnx::default().input("x", "2, 16000").floats("w", &[16_000, 64], &ones).node("y", "MatMul", "x, w");
    let outputs = run(&model.outputs("y"), back_end(FLOAT16), true, &[array(&[2, 16_000], &ones[..32_000])]);
    assert_eq!(outputs, Ok(vec![array(&[2, 64], &[16_000.0; 128])]));
}
