//! Long sums of floats against their values in `f64`, on data that makes one running sum drift.

use crate::back_end::BackEnd;
use aotc_frontend::proto::{AttributeProto, GraphProto, NodeProto, TensorProto, tensor_proto::DataType};
use aotc_interpreter::Array;
use aotc_test_onnx::messages::{self, DimParam, DimValue, floats, int, integers, ints, node, untyped};
use prost::Message;

/// Of the magnitudes of a sum's terms. On these data, one running sum is ten to a hundred times further off.
const SUM_TOLERANCE: f64 = 1e-5;
/// Likewise for a sum of products, which has longer blocks.
const PRODUCT_TOLERANCE: f64 = 5e-5;
/// For normalized values, which are about 1.
const NORM_TOLERANCE: f64 = 3e-4;
const EPSILON: f64 = 1e-5;

/// Each gives the element at a position of a line of some length.
const DATA: [fn(usize, usize) -> f32; 6] = [
    // Flat, letterboxed, with a large mean, and noise.
    |_, _| 0.447,
    |at, length| if (length / 4..length / 2).contains(&at) { noise(at).abs() } else { 0.447 },
    |at, _| 100.1 + noise(at),
    |at, _| noise(at),
    // An infinity in an early block, and one at the very end.
    |at, _| if at == 70 { f32::INFINITY } else { 0.447 },
    |at, length| if at + 1 == length { f32::NEG_INFINITY } else { noise(at) },
];

fn noise(at: usize) -> f32 {
    (at as f64 * at as f64).sin() as f32
}

#[derive(Clone, Copy)]
struct Wanted {
    value: f64,
    most_error: f64,
}

/// What an operator makes of one line.
type Reference = fn(&[f64]) -> Vec<Wanted>;

fn sum(line: &[f64]) -> Vec<Wanted> {
    let magnitude: f64 = line.iter().map(|term| term.abs()).sum();
    vec![Wanted { value: line.iter().sum(), most_error: SUM_TOLERANCE * magnitude }]
}

fn mean(line: &[f64]) -> Vec<Wanted> {
    sum(&Vec::from_iter(line.iter().map(|term| term / line.len() as f64)))
}

fn softmax(line: &[f64]) -> Vec<Wanted> {
    let greatest = line.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = line.iter().map(|x| (x - greatest).exp()).sum();
    let shares = line.iter().map(|x| (x - greatest).exp() / total);
    shares.map(|value| Wanted { value, most_error: SUM_TOLERANCE * value }).collect()
}

fn normalized(line: &[f64]) -> Vec<Wanted> {
    let mean = mean(line)[0].value;
    let variance = line.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / line.len() as f64;
    let deviation = (variance + EPSILON).sqrt();
    line.iter().map(|x| Wanted { value: (x - mean) / deviation, most_error: NORM_TOLERANCE }).collect()
}

/// `reference` along each line of `values`, whose `length` elements lie `stride` apart.
fn along_lines(values: &[f32], length: usize, stride: usize, reference: Reference) -> Vec<Wanted> {
    let mut results = Vec::new();
    for block in values.chunks(length * stride) {
        let line = |first: usize| Vec::from_iter(block[first..].iter().step_by(stride).map(|&x| f64::from(x)));
        let lines: Vec<Vec<Wanted>> = (0..stride).map(|first| reference(&line(first))).collect();
        results.extend((0..lines[0].len()).flat_map(|at| lines.iter().map(move |line| line[at])));
    }
    results
}

/// A model, its inputs, and what each of its outputs should be.
#[derive(Default)]
struct Trial {
    graph: GraphProto,
    is_dynamic: bool,
    inputs: Vec<Array>,
    wanted: Vec<Vec<Wanted>>,
}

impl Trial {
    /// In a dynamic trial, the extents of more than a hundred are left to the call.
    fn input(&mut self, name: &str, shape: &[usize], values: &[f32]) {
        let extent = |&size: &usize| {
            if self.is_dynamic && size > 100 { DimParam(format!("n{size}")) } else { DimValue(size as i64) }
        };
        self.graph.input.push(messages::typed(name, DataType::Float, Some(shape.iter().map(extent).collect())));
        let shape = shape.iter().map(|&size| size as i64).collect();
        self.inputs.push(Array { shape, bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect() });
    }

    fn constant(&mut self, tensor: TensorProto) {
        self.graph.initializer.push(tensor);
    }

    fn step(&mut self, node: NodeProto) {
        self.graph.node.push(node);
    }

    fn output(&mut self, operator: &str, inputs: &str, attributes: &[AttributeProto], wanted: Vec<Wanted>) {
        let name = format!("{operator}({}){}", inputs.replace(", ", " "), self.wanted.len());
        self.step(node(operator, inputs, &name, attributes));
        self.graph.output.push(untyped(&name));
        self.wanted.push(wanted);
    }

    /// The first element of each output that is wrong.
    fn faults(&self, outputs: &[Array]) -> Vec<String> {
        let mut faults = Vec::new();
        for ((port, wanted), output) in self.graph.output.iter().zip(&self.wanted).zip(outputs) {
            let (elements, _) = output.bytes.as_chunks();
            assert_eq!(elements.len(), wanted.len(), "{}", port.name());
            for (at, &Wanted { value, most_error }) in wanted.iter().enumerate() {
                let found = f64::from(f32::from_le_bytes(elements[at]));
                let is_close = value.is_finite() && (found - value).abs() <= most_error;
                if !(is_close || found == value || (found.is_nan() && value.is_nan())) {
                    faults.push(format!("{}[{at}] is {found}, not {value} ± {most_error:.1e}", port.name()));
                    break;
                }
            }
        }
        faults
    }
}

/// Runs what `build` makes, with fixed and with dynamic sizes. The interpreters are too slow for such sizes.
fn holds(opset: i64, build: impl Fn(&mut Trial)) {
    let libraries = Vec::from_iter(BackEnd::available().into_iter().filter(|each| matches!(each, BackEnd::Native(_))));
    assert!(!libraries.is_empty(), "no library can be run");
    let mut faults = Vec::new();
    for is_dynamic in [false, true] {
        let mut trial = Trial { is_dynamic, ..Trial::default() };
        build(&mut trial);
        let folder = tempfile::tempdir().unwrap();
        let model = folder.path().join("model.onnx");
        std::fs::write(&model, messages::model_at(opset, trial.graph.clone()).encode_to_vec()).unwrap();
        let types = vec![DataType::Float; trial.inputs.len()];
        for back_end in &libraries {
            let outcomes = back_end.run(&model, std::slice::from_ref(&trial.inputs), &types, trial.wanted.len());
            let outputs = outcomes.unwrap().remove(0).expect("the inputs are valid");
            let sizes = if is_dynamic { "dynamic" } else { "fixed" };
            faults.extend(trial.faults(&outputs).iter().map(|fault| format!("{back_end:?}, {sizes}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

const CHANNELS: usize = 8;
const HEIGHT: usize = 181;
const WIDTH: usize = 203;
const PIXELS: usize = HEIGHT * WIDTH;

/// Two channels of each kind of finite data.
fn image() -> Vec<f32> {
    (0..CHANNELS * PIXELS).map(|at| DATA[at / PIXELS / 2](at % PIXELS, PIXELS)).collect()
}

/// Everything that sums whole channels of `x`, which holds `values`.
fn image_statistics(trial: &mut Trial, values: &[f32]) {
    let per_channel = |reference: Reference| along_lines(values, PIXELS, 1, reference);
    trial.constant(floats("ones", &[CHANNELS as i64], &[1.0; CHANNELS]));
    trial.constant(floats("zeros", &[CHANNELS as i64], &[0.0; CHANNELS]));
    trial.constant(floats("one", &[1], &[1.0]));
    trial.constant(integers("plane", &[2, 3]));
    let per_group = along_lines(values, 2 * PIXELS, 1, normalized);
    trial.output("InstanceNormalization", "x, ones, zeros", &[], per_channel(normalized));
    trial.output("GroupNormalization", "x, ones, zeros", &[int("num_groups", 4)], per_group);
    trial.output("LayerNormalization", "x, one", &[int("axis", 2)], per_channel(normalized));
    trial.output("GlobalAveragePool", "x", &[], per_channel(mean));
    trial.output("ReduceSum", "x, plane", &[], per_channel(sum));
}

#[test]
fn statistics_of_a_row_major_image() {
    let values = image();
    holds(21, |trial| {
        trial.input("x", &[1, CHANNELS, HEIGHT, WIDTH], &values);
        image_statistics(trial, &values);
    });
}

/// A convolution's result is channels-last. This one only halves the channels and reverses them, which is exact.
#[test]
fn statistics_behind_a_convolution() {
    let given = image();
    let values = Vec::from_iter(given.chunks(PIXELS).rev().flatten().map(|value| value / 2.0));
    let mut weights = [0.0; CHANNELS * CHANNELS];
    (0..CHANNELS).for_each(|filter| weights[filter * CHANNELS + CHANNELS - 1 - filter] = 0.5);
    holds(21, |trial| {
        trial.input("given", &[1, CHANNELS, HEIGHT, WIDTH], &given);
        trial.constant(floats("w", &[CHANNELS as i64, CHANNELS as i64, 1, 1], &weights));
        trial.step(node("Conv", "given, w", "x", &[]));
        image_statistics(trial, &values);
    });
}

#[test]
fn reductions_along_each_axis() {
    const LENGTH: usize = 20011;
    holds(17, |trial| {
        for (axis, shape) in [[LENGTH, 2, 5], [2, LENGTH, 5], [2, 5, LENGTH]].iter().enumerate() {
            let stride: usize = shape[axis + 1..].iter().product();
            let line_of = |at: usize| at / (LENGTH * stride) * stride + at % stride;
            let element = |at: usize| DATA[line_of(at) % DATA.len()](at / stride % LENGTH, LENGTH);
            let values = Vec::from_iter((0..shape.iter().product()).map(element));
            let wanted = |reference: Reference| along_lines(&values, LENGTH, stride, reference);
            let x = format!("x{axis}");
            trial.input(&x, shape, &values);
            trial.constant(integers(&format!("axis{axis}"), &[axis as i64]));
            trial.output("ReduceSum", &format!("{x}, axis{axis}"), &[], wanted(sum));
            trial.output("ReduceMean", &x, &[ints("axes", &[axis as i64])], wanted(mean));
            trial.output("Softmax", &x, &[int("axis", axis as i64)], wanted(softmax));
        }
    });
}

/// Register tiles with packed weights and with an operand that is given, and plain loops for a single column.
#[test]
fn products_of_a_great_depth() {
    const DEPTH: usize = 70001;
    let rows = Vec::from_iter((0..DATA.len() * DEPTH).map(|at| DATA[at / DEPTH](at % DEPTH, DEPTH)));
    let factor = |column: usize| 0.3 + 0.11 * column as f32;
    let products = |columns: usize| {
        let sums = along_lines(&rows, DEPTH, 1, sum);
        let scaled = |Wanted { value, most_error }: Wanted, factor: f64| Wanted {
            value: value * factor,
            most_error: most_error * factor * PRODUCT_TOLERANCE / SUM_TOLERANCE,
        };
        Vec::from_iter(sums.iter().flat_map(|&row| (0..columns).map(move |at| scaled(row, factor(at).into()))))
    };
    let matrix = |columns: usize| Vec::from_iter((0..DEPTH * columns).map(|at| factor(at % columns)));
    holds(17, |trial| {
        trial.input("x", &[DATA.len(), DEPTH], &rows);
        for columns in [1, 9] {
            trial.input(&format!("given{columns}"), &[DEPTH, columns], &matrix(columns));
            trial.output("MatMul", &format!("x, given{columns}"), &[], products(columns));
        }
        // A weight would fix the depth.
        if !trial.is_dynamic {
            trial.constant(floats("w", &[DEPTH as i64, 9], &matrix(9)));
            trial.output("MatMul", "x, w", &[], products(9));
        }
    });
}
