//! Grows a graph one step at a time. The importer works out each shape, and a step that it refuses is undone.

use super::{
    arithmetic,
    case::{Attribute, Attributes, Case, Data, Id, Source, Value, dtype},
    control, integers, layers, sizes, views,
};
use aotc_frontend::proto::tensor_proto::DataType::{self, *};
use aotc_interpreter::{Stop, run_graph};
use aotc_ir::passes::hoist_checks;
use fastrand::Rng;

/// Below, at and above the lane counts and the edges of register tiles.
const SIZES: [i64; 26] = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 20, 24, 31, 32, 33, 48, 63, 64, 65, 130];
pub const KINDS: [DataType; 14] =
    [Float, Float, Double, Bool, Bool, Int8, Uint8, Int16, Uint16, Int32, Int32, Uint32, Int64, Uint64];

/// Adds nodes that read a value, and gives their result, or declines.
pub type Step = fn(&mut Generator, Id) -> Option<Id>;

pub struct Generator {
    pub rng: Rng,
    case: Case,
    /// The values that later steps may read.
    pool: Vec<Id>,
    most_elements: i64,
    noise: Data,
    /// How many bodies are open.
    depth: usize,
}

pub fn count(shape: &[i64]) -> i64 {
    shape.iter().product()
}

pub fn generate(seed: u64) -> Case {
    let mut g = Generator::new(seed, 0);
    g.most_elements = g.one_of(&[60, 600, 600, 3000, 3000, 3000, 3000, 12_000, 12_000, 50_000]);
    if g.chance(5) {
        g.noise = Data::Hostile;
    }
    let first = match g.chance(2).then(|| layers::large_convolution(&mut g)).flatten() {
        Some(result) => result,
        None => {
            let any = g.one_of(&KINDS);
            let kind = g.one_of(&[Float, Float, Float, Float, Float, Float, Int8, Uint8, any, any]);
            let rank = g.one_of(&[0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5]);
            let shape = g.random_shape(rank);
            g.input(kind, &shape)
        }
    };
    let length = g.rng.usize(1..11);
    g.extend(first, length);
    g.finish()
}

impl Generator {
    pub fn new(seed: u64, most_elements: i64) -> Self {
        let rng = Rng::with_seed(seed);
        let case = Case { seed, ..Case::default() };
        Self { rng, case, pool: Vec::new(), most_elements, noise: Data::Noise(2.0), depth: 0 }
    }

    /// Adds `first` to the pool, and the results of up to `length` steps.
    fn extend(&mut self, first: Id, length: usize) {
        self.pool.push(first);
        let end = self.pool.len() + length;
        for _ in 0..4 * length + 4 {
            if self.pool.len() == end {
                break;
            }
            let x = if self.chance(80) { self.pool[self.pool.len() - 1] } else { self.any_value() };
            let before = self.next_id();
            let family = match self.rng.u8(..100) {
                0..6 if self.depth < 2 => control::STEPS,
                0..14 => integers::STEPS,
                14..22 => sizes::STEPS,
                _ => self.one_of(&[views::STEPS, arithmetic::STEPS, layers::STEPS]),
            };
            match self.one_of(family)(self, x) {
                Some(result) => self.pool.push(result),
                None => self.case.values.truncate(before),
            }
        }
    }

    /// The result of a few steps from `x`, which later steps cannot read.
    pub fn nested(&mut self, x: Id) -> Option<Id> {
        let outer = self.pool.len();
        let length = self.rng.usize(..4);
        self.depth += 1;
        self.extend(x, length);
        self.depth -= 1;
        self.pool.drain(outer..).next_back()
    }

    pub fn next_id(&self) -> Id {
        self.case.values.len()
    }

    pub fn make_dynamic(&mut self, input: Id, axis: usize) {
        if let Source::Input(_, names) = &mut self.case.values[input].source {
            names[axis] = Some(format!("n{input}"));
        }
    }

    pub fn with_outputs(self, outputs: Vec<Id>) -> Case {
        Case { outputs, ..self.case }
    }

    fn finish(mut self) -> Case {
        self.case.outputs.clear();
        for id in self.pool.clone().into_iter().rev() {
            if !self.case.live().contains(&id) || self.chance(8) {
                self.case.outputs.push(id);
            }
        }
        if self.chance(40) {
            // Equal sizes usually share a name. Those that do not must be compared at run time.
            let dynamic: Vec<bool> = (0..7).map(|_| self.chance(50)).collect();
            for value in &mut self.case.values {
                let Source::Input(_, names) = &mut value.source else { continue };
                for (name, size) in names.iter_mut().zip(&value.shape).filter(|(_, size)| dynamic[**size as usize % 7])
                {
                    *name = Some(format!("{}{size}", if self.rng.u8(..6) == 0 { 'm' } else { 'n' }));
                }
            }
        }
        self.case
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn any_value(&mut self) -> Id {
        self.pool[self.rng.usize(..self.pool.len())]
    }

    pub fn size(&mut self) -> i64 {
        if self.rng.u8(..120) == 0 { 0 } else { self.one_of(&SIZES) }
    }

    fn random_shape(&mut self, rank: usize) -> Vec<i64> {
        let mut shape: Vec<i64> = (0..rank).map(|_| self.size()).collect();
        while count(&shape) > self.most_elements {
            let axis = self.rng.usize(..rank).min(self.rng.usize(..rank));
            shape[axis] = self.one_of(&SIZES).min(shape[axis]);
        }
        shape
    }

    pub fn shape(&self, x: Id) -> Vec<i64> {
        self.case.values[x].shape.clone()
    }

    pub fn kind(&self, x: Id) -> DataType {
        self.case.values[x].kind
    }

    pub fn is_float(&self, x: Id) -> bool {
        dtype(self.kind(x)).is_float()
    }

    pub fn is_exact(&self, x: Id) -> bool {
        self.case.values[x].is_exact
    }

    /// Whether the interpreter has time for this many multiply-adds.
    pub fn affords(&self, work: i64) -> bool {
        work <= 40 * self.most_elements.max(3000)
    }

    pub fn allow(&mut self, elements: i64) {
        self.most_elements = elements;
    }

    /// An axis of `x`, as a position and as ONNX may write it.
    pub fn axis(&mut self, x: Id) -> Option<(usize, i64)> {
        let rank = self.shape(x).len();
        let axis = self.rng.choice(0..rank)?;
        Some((axis, axis as i64 - if self.chance(30) { rank as i64 } else { 0 }))
    }

    pub fn flag(&mut self, name: &'static str) -> (&'static str, Attribute) {
        (name, Attribute::Int(self.rng.i64(0..2)))
    }

    fn add(&mut self, kind: DataType, shape: &[i64], source: Source) -> Id {
        self.case.values.push(Value { kind, shape: shape.into(), source, is_exact: true });
        self.case.values.len() - 1
    }

    pub fn input(&mut self, kind: DataType, shape: &[i64]) -> Id {
        self.add(kind, shape, Source::Input(self.noise.clone(), vec![None; shape.len()]))
    }

    pub fn constant(&mut self, kind: DataType, shape: &[i64], data: Data) -> Id {
        self.add(kind, shape, Source::Constant(data))
    }

    /// A constant with this chance, and else an input.
    pub fn operand(&mut self, kind: DataType, shape: &[i64], data: Data, percent: u8) -> Id {
        let source =
            if self.chance(percent) { Source::Constant(data) } else { Source::Input(data, vec![None; shape.len()]) };
        self.add(kind, shape, source)
    }

    pub fn scalar(&mut self, kind: DataType, value: f64) -> Id {
        self.constant(kind, &[], Data::Listed(vec![value]))
    }

    pub fn list(&mut self, values: &[i64]) -> Id {
        self.constant(Int64, &[values.len() as i64], Data::Listed(values.iter().map(|&value| value as f64).collect()))
    }

    /// An earlier value for which `suits` holds, if there is one.
    pub fn earlier(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Id> {
        let found: Vec<Id> = self.pool.iter().copied().filter(|&id| suits(&self.case.values[id])).collect();
        self.rng.choice(found)
    }

    /// A value of this type that broadcasts with `x`.
    pub fn partner(&mut self, x: Id, kind: DataType) -> Id {
        let mut shape = self.shape(x);
        let broadcasts =
            |other: &[i64]| shape.iter().rev().zip(other.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1);
        if let Some(shared) = self
            .earlier(|other| other.kind == kind && broadcasts(&other.shape))
            .filter(|&other| self.chance(if other == x { 15 } else { 80 }))
        {
            return shared;
        }
        if self.chance(60) {
            shape.drain(..self.rng.usize(..=shape.len()).min(self.rng.usize(..=shape.len())));
            for size in &mut shape {
                *size = if self.chance(60) {
                    *size
                } else if *size == 1 {
                    self.size()
                } else {
                    1
                };
            }
        }
        if count(&shape) > self.most_elements {
            self.scalar(kind, 3.0)
        } else {
            self.operand(kind, &shape, Data::Noise(2.0), 50)
        }
    }

    /// A node that rounds alike on every back end.
    pub fn node(&mut self, operator: &'static str, inputs: &[Id], attributes: Attributes) -> Option<Id> {
        self.result(operator, inputs.iter().copied().map(Some).collect(), attributes, 0)
    }

    /// A node whose floats may differ a little between back ends.
    pub fn rounded(&mut self, operator: &'static str, inputs: &[Id], attributes: Attributes) -> Option<Id> {
        self.node(operator, inputs, attributes).map(|y| self.inexact(y))
    }

    pub fn inexact(&mut self, y: Id) -> Id {
        self.case.values[y].is_exact = !self.is_float(y);
        y
    }

    pub fn result(
        &mut self,
        operator: &'static str,
        inputs: Vec<Option<Id>>,
        attributes: Attributes,
        result: usize,
    ) -> Option<Id> {
        let y = self.add(Undefined, &[], Source::Node { operator, inputs, attributes, result });
        let is_exact = self.case.values[y].operands().all(|operand| self.is_exact(operand));
        self.case.outputs = vec![y];
        let graph = self.case.import().ok()?;
        let port = &graph.outputs[0];
        let shape: Vec<i64> = match port.shape.iter().map(|extent| extent.constant()).collect() {
            Some(shape) => shape,
            // The step stays if the interpreter faults on it, so that the test reports that.
            None => match run_graph(&hoist_checks(&graph), &self.case.runs()[0]) {
                Ok(mut outputs) => outputs.remove(0).shape,
                Err(Stop::Undefined(_)) => vec![1; port.shape.len()],
                Err(_) => return None,
            },
        };
        let fits = count(&shape) <= 2 * self.most_elements && shape.len() <= 6;
        let value = &mut self.case.values[y];
        (value.kind, value.shape) = (port.element.code.try_into().unwrap(), shape);
        value.is_exact = is_exact || !dtype(value.kind).is_float();
        fits.then_some(y)
    }
}
