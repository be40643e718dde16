//! RNN, GRU and LSTM. The input is projected for all time steps in one product, and only the
//! product with the hidden state stays in the loop.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    ops::{
        control::loops::{Iteration, for_each},
        helpers::{
            carried::tensors,
            formula::{Activation, Formula},
        },
        indexing::{gather::index_input, shape::extents},
    },
    proto::attribute_proto::AttributeType,
    value::Value,
};
use aotc_ir::{
    Binary, Dim, Expr, Tensor,
    graph::{INTERNAL, Result},
};

pub const OPERATORS: &[Operator] = &[op("GRU", gru), op("LSTM", |n| lstm(n, None)), op("RNN", rnn)];

/// The activations of all directions, of which each has as many as `defaults`.
fn activations(n: &OnnxNode, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<String> = match n.attribute("activations", AttributeType::Strings)? {
        Some(given) => given.strings.iter().map(|name| String::from_utf8_lossy(name).into()).collect(),
        None => defaults.repeat(directions).into_iter().map(String::from).collect(),
    };
    if names.len() < defaults.len() * directions {
        return Err(format!("there must be {} activations per direction", defaults.len()));
    }
    // Each takes from these lists only the parameters that it has.
    let mut lists =
        [n.floats("activation_alpha")?, n.floats("activation_beta")?].map(|list| list.into_iter().flatten());
    let mut next = |position: usize, _: &str| Ok(lists[position].next().map(|&value| value.into()));
    names.iter().map(|name| Formula::named(name)?.with(&mut next)).collect()
}

/// Rounds the input or the hidden state before it meets the weights, by the range of all its elements.
pub type Quantize = fn(&mut OnnxNode, Tensor) -> Tensor;

/// What distinguishes the three operators.
struct Kind<'a> {
    gates: i64,
    activations: &'a [&'a str],
    /// The inputs that hold the initial states, the hidden one first.
    states: &'a [usize],
    quantize: Option<Quantize>,
}

/// One time step in one direction. Its formulas are indexed by sample and hidden unit.
struct Step<'a> {
    direction: Dim,
    time: Dim,
    shape: [Dim; 2],
    lengths: Option<Tensor>,
    /// `x × Wᵀ` plus its bias, by time, sample and gate unit.
    projected: Tensor,
    recurrence: Tensor,
    bias: Option<Tensor>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl Step<'_> {
    fn unit(&self, gate: i64, at: &[Dim]) -> Dim {
        self.shape[1] * gate + at[1]
    }

    fn input(&self, gate: i64, at: &[Dim]) -> Expr {
        self.projected.at(&[self.time, at[0], self.unit(gate, at)])
    }

    /// `h × Rᵀ` plus its bias, for `count` gates from `first` on.
    fn recur(&self, n: &mut OnnxNode, h: Tensor, first: i64, count: i64) -> Tensor {
        let [batch, hidden] = self.shape;
        let product = n.map(&[batch, hidden * count], |at| {
            Expr::sum(&[hidden], |k| {
                h.at(&[at[0], k[0]]) * self.recurrence.at(&[self.direction, self.unit(first, at), k[0]])
            })
        });
        let Some(bias) = self.bias else { return product };
        n.map(&product.shape(), |at| {
            product.at(at) + bias.at(&[self.direction, self.recurrence.dim(1) + self.unit(first, at)])
        })
    }

    /// ONNX Runtime reads `h` from the last step's output, if there is one. A sample that had ended by then has zeros
    /// there, and so no say in the range. Otherwise it reads the final state, which a sample of no steps never writes.
    fn quantized(&self, n: &mut OnnxNode, h: Tensor, quantize: Quantize) -> Tensor {
        let Some(lengths) = self.lengths else { return quantize(n, h) };
        let written = if n.has_output(0) { self.time } else { self.time.smaller(1) };
        let output = n.map(&self.shape, |at| lengths.at(&at[..1]).at_least(written).select(h.at(at), 0));
        quantize(n, output)
    }

    /// The input's share of a gate plus the state's, from a product that starts at gate 0.
    fn gate(&self, recurred: Tensor, gate: i64, at: &[Dim]) -> Expr {
        self.input(gate, at) + recurred.at(&[at[0], self.unit(gate, at)])
    }

    fn activate(&self, which: usize, x: Expr) -> Expr {
        self.activations[which](self.clip.map_or(x, |clip| x.clamp(-clip, clip)))
    }
}

fn rnn(n: &mut OnnxNode) -> Result<Outputs> {
    recurrent(n, Kind { gates: 1, activations: &["Tanh"], states: &[5], quantize: None }, |n, step, state| {
        let recurred = step.recur(n, state[0], 0, 1);
        vec![n.map(&step.shape, |at| step.activate(0, step.gate(recurred, 0, at)))]
    })
}

fn gru(n: &mut OnnxNode) -> Result<Outputs> {
    let resets_last = n.flag("linear_before_reset", false)?;
    let kind = Kind { gates: 3, activations: &["Sigmoid", "Tanh"], states: &[5], quantize: None };
    recurrent(n, kind, |n, step, state| {
        let h = state[0];
        let recurred = step.recur(n, h, 0, if resets_last { 3 } else { 2 });
        let [update, reset] =
            [0, 1].map(|gate| n.map(&step.shape, |at| step.activate(0, step.gate(recurred, gate, at))));
        let remembered = if resets_last {
            n.map(&step.shape, |at| reset.at(at) * recurred.at(&[at[0], step.unit(2, at)]))
        } else {
            let kept = n.map(&step.shape, |at| reset.at(at) * h.at(at));
            step.recur(n, kept, 2, 1)
        };
        vec![n.map(&step.shape, |at| {
            let candidate = step.activate(1, step.input(2, at) + remembered.at(at));
            (-update.at(at) + 1.0) * candidate + update.at(at) * h.at(at)
        })]
    })
}

pub fn lstm(n: &mut OnnxNode, quantize: Option<Quantize>) -> Result<Outputs> {
    const INPUT: i64 = 0;
    const OUTPUT: i64 = 1;
    const FORGET: i64 = 2;
    const CELL: i64 = 3;
    let is_coupled = n.flag("input_forget", false)?;
    let peepholes = n.optional_like(7, n.input(0)?)?;
    let [directions, _, hidden] = extents(n, 2)?;
    n.require_shape(7, &[directions, hidden * 3])?;
    let kind = Kind { gates: 4, activations: &["Sigmoid", "Tanh", "Tanh"], states: &[5, 6], quantize };
    recurrent(n, kind, |n, step, state| {
        let h = quantize.map_or(state[0], |quantize| step.quantized(n, state[0], quantize));
        let recurred = step.recur(n, h, 0, 4);
        let gate = |gate: i64, cell: Tensor, at: &[Dim]| {
            let sum = step.gate(recurred, gate, at);
            let peephole = peepholes.map(|all| all.at(&[step.direction, step.unit(gate, at)]));
            step.activate(0, peephole.map_or(sum, |peephole| sum + peephole * cell.at(at)))
        };
        let cell = n.map(&step.shape, |at| {
            let input = gate(INPUT, state[1], at);
            let forget = if is_coupled { -input + 1.0 } else { gate(FORGET, state[1], at) };
            forget * state[1].at(at) + input * step.activate(1, step.gate(recurred, CELL, at))
        });
        vec![n.map(&step.shape, |at| gate(OUTPUT, cell, at) * step.activations[2](cell.at(at))), cell]
    })
}

/// The length of each sample, if they are given, checked against the number of steps.
fn lengths(n: &mut OnnxNode, batch: Dim, steps: Dim) -> Result<Option<Tensor>> {
    n.require_shape(4, &[batch])?;
    let Some(given) = n.optional(4)?.map(|_| index_input(n, 4)).transpose()? else { return Ok(None) };
    let fault = n.message("a sequence length is out of range");
    Ok(Some(n.map(&[batch], |at| given.at(at).lookup(steps + 1, &fault, Expr::index))))
}

/// `x`, which is indexed by time, sample and feature, with each sample reversed within its own length.
fn reversed_within(n: &mut OnnxNode, x: Tensor, lengths: Tensor) -> Tensor {
    n.map(&x.shape(), |at| {
        let length = lengths.at(&at[1..2]);
        let time = length.greater(at[0]).select(length - 1 - at[0], at[0]);
        time.lookup(x.dim(0), INTERNAL, |time| x.at(&[time, at[1], at[2]]))
    })
}

/// `x` with zeros at the times that no sample reaches.
fn without_idle_times(n: &mut OnnxNode, x: Tensor, lengths: Tensor) -> Tensor {
    let longest = n.reduce(Binary::Max, lengths, &[0]).at(&[0.into()]);
    n.map(&x.shape(), |at| longest.greater(at[0]).select(x.at(at), 0))
}

/// Runs `cell`, which gives the next states from the current ones, over time in each direction.
fn recurrent(
    n: &mut OnnxNode,
    kind: Kind,
    cell: impl Fn(&mut OnnxNode, &Step, &[Tensor]) -> Vec<Tensor>,
) -> Result<Outputs> {
    let x = n.float_input(0)?;
    let is_batch_first = n.flag("layout", false)?;
    let _ = extents::<3>(n, 0)?;
    let weight = n.input_like(1, x)?;
    let recurrence = n.input_like(2, x)?;
    let bias = n.optional_like(3, x)?;
    let time_first = |n: &mut OnnxNode, x: Tensor| if is_batch_first { n.transpose(x, &[1, 0, 2]) } else { x };
    let x = time_first(n, x);
    let backward: &[bool] = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let steps = x.dim(0);
    let batch = x.dim(1);
    let directions = Dim::from(backward.len());
    let [_, _, hidden] = extents(n, 2)?;
    if n.optional_int("hidden_size")?.is_some() {
        let declared = n.count("hidden_size")?;
        n.require(hidden.equals(declared), || format!("hidden_size is {declared}, but the weights have {hidden}"))?;
    }
    let units = hidden * kind.gates;
    n.require_shape(1, &[directions, units, x.dim(2)])?;
    n.require_shape(2, &[directions, units, hidden])?;
    n.require_shape(3, &[directions, units * 2])?;
    let mut initial = Vec::new();
    for &position in kind.states {
        n.require_shape(
            position,
            &if is_batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] },
        )?;
        initial.push(n.optional_like(position, x)?.map(|state| time_first(n, state)));
    }
    let activations = activations(n, kind.activations, backward.len())?;
    let clip = n.optional_float("clip")?;
    let lengths = lengths(n, batch, steps)?;
    let x = kind.quantize.map_or(x, |quantize| {
        let used = lengths.map_or(x, |lengths| without_idle_times(n, x, lengths));
        quantize(n, used)
    });
    let shape = [batch, hidden];
    let zero = Expr::int(x.dtype(), 0);
    // A sample that has ended keeps its state and outputs zeros.
    let while_active = |n: &mut OnnxNode, time: Dim, next: Tensor, otherwise: Option<Tensor>| match lengths {
        Some(lengths) => n.map(&shape, |at| {
            lengths.at(&at[..1]).greater(time).select(next.at(at), otherwise.map_or(zero, |old| old.at(at)))
        }),
        None => next,
    };

    // For Y and each final state, the tensor of each direction, with that axis in place.
    let mut outputs = vec![Vec::new(); 1 + initial.len()];
    for (position, &is_backward) in backward.iter().enumerate() {
        let direction = Dim::from(position);
        let activations = &activations[position * kind.activations.len()..];
        // Going backward, each sample starts at its own end.
        let reversal = lengths.filter(|_| is_backward);
        let x = reversal.map_or(x, |lengths| reversed_within(n, x, lengths));
        let mut projected = n.map(&[steps, batch, units], |at| {
            Expr::sum(&[x.dim(2)], |k| x.at(&[at[0], at[1], k[0]]) * weight.at(&[direction, at[2], k[0]]))
        });
        if let Some(bias) = bias {
            projected = n.map(&projected.shape(), |at| projected.at(at) + bias.at(&[direction, at[2]]));
        }
        let first = |state: &Option<Tensor>| {
            Value::native(n.map(&shape, |at| state.map_or(zero, |state| state.at(&[direction, at[0], at[1]]))))
        };
        let first: Vec<Value> = initial.iter().map(first).collect();
        let time = |step: Dim| if is_backward && reversal.is_none() { steps - 1 - step } else { step };
        let results = for_each(n, steps, &first, |n, step, state| {
            let state = tensors(&state);
            let time = time(step);
            let next = cell(
                n,
                &Step { direction, time, shape, lengths, projected, recurrence, bias, activations, clip },
                &state,
            );
            let items = Vec::from_iter(n.has_output(0).then(|| Value::native(while_active(n, time, next[0], None))));
            let state =
                next.into_iter().zip(state).map(|(next, old)| Value::native(while_active(n, time, next, Some(old))));
            Ok(Iteration { state: state.collect(), items })
        })?;
        let history = tensors(&results.items).pop();
        let history = history.map(|history| reversal.map_or(history, |lengths| reversed_within(n, history, lengths)));
        outputs[0].push(n.map(&[steps, 1.into(), batch, hidden], |at| {
            history.map_or(zero, |history| history.at(&[time(at[0]), at[2], at[3]]))
        }));
        for (output, last) in outputs[1..].iter_mut().zip(tensors(&results.state)) {
            let last = while_active(n, 0.into(), last, None);
            output.push(n.map(&[1.into(), batch, hidden], |at| last.at(&at[1..])));
        }
    }
    let y = n.concat(&outputs[0], 1)?;
    let mut joined = vec![if is_batch_first { n.transpose(y, &[2, 0, 1, 3]) } else { y }];
    for states in &outputs[1..] {
        let state = n.concat(states, 0)?;
        joined.push(time_first(n, state));
    }
    Ok(joined.into())
}
