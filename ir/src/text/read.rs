//! Reads the steps of a graph, one a line.

use super::{
    cursor::{Cursor, Parsed},
    formula::Names,
};
use crate::{
    DType, Definition, Dim, Tensor, Var,
    graph::{Assignment, Check, Element, Graph, Port, Step},
};
use bytes::Bytes;
use std::{collections::VecDeque, rc::Rc};

/// Gives the elements of a constant from its name, type and count, since the text does not hold them.
type Fill<'a> = &'a mut dyn FnMut(&str, DType, usize) -> Bytes;

struct Reader<'a> {
    /// Those that are still to be read.
    lines: VecDeque<&'a str>,
    fill: Fill<'a>,
    names: Names,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// The graph that `text` describes. Empty lines, and those that start with `#`, are skipped.
pub fn read(text: &str, mut fill: impl FnMut(&str, DType, usize) -> Bytes) -> Result<Graph, String> {
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#')).collect();
    let mut reader =
        Reader { lines, fill: &mut fill, names: Names::default(), inputs: Vec::new(), outputs: Vec::new() };
    let steps = reader.region("")?;
    let graph = Graph { inputs: reader.inputs, outputs: reader.outputs, steps };
    graph.verify()?;
    Ok(graph)
}

/// The printed graph does not say how the C interface sees a tensor.
fn port(name: &str, storage: Tensor) -> Port {
    let element = Element { code: 0, bits: storage.dtype().bits(), name: "undefined" };
    let shape = storage.shape().to_vec();
    let presence = vec![1.into(); shape.len()];
    Port {
        name: name.into(),
        element,
        reported_shape: shape.clone(),
        shape,
        presence,
        storage,
        paging: None,
        legend: None,
    }
}

impl Reader<'_> {
    /// The steps of the next lines that start with `indent`.
    fn region(&mut self, indent: &str) -> Parsed<Vec<Step>> {
        let mut steps = Vec::new();
        while let Some(line) = self.lines.pop_front_if(|line| line.starts_with(indent)) {
            let step = self.line(Cursor::new(line), &format!("{indent}  "));
            steps.extend(step.map_err(|fault| format!("{fault}\n  in {line}"))?);
        }
        Ok(steps)
    }

    /// The line's step, if it is one. The lines of its regions start with `inner`.
    fn line(&mut self, mut text: Cursor, inner: &str) -> Parsed<Option<Step>> {
        let step = match text.word() {
            "const" => {
                self.definition(text.word(), text)?;
                return Ok(None);
            }
            "output" => {
                let name = text.quoted()?;
                text.expect("=")?;
                self.outputs.push(port(name, self.names.tensor(text.rest())?));
                return Ok(None);
            }
            "check" => {
                let holds = self.names.dim(&mut text)?;
                text.expect_end()?;
                Step::Check(Check { holds, message: crate::message!("a check fails") })
            }
            "bind" => {
                let symbol = Var::size(text.word());
                text.expect("=")?;
                self.names.vars.push(symbol);
                Step::Bind(symbol, self.names.tensor(text.rest())?)
            }
            "assign" => {
                let pairs = text.rest().split(',').map(|pair| self.assignment(Cursor::new(pair)));
                Step::Assign(pairs.collect::<Parsed<_>>()?)
            }
            "if" => {
                let holds = self.names.tensor(text.word())?;
                let then = self.region(inner)?;
                self.lines.pop_front_if(|line| line.trim() == "else:").ok_or("an if needs its else")?;
                Step::If(holds, [then, self.region(inner)?])
            }
            "while" => Step::While(self.names.tensor(text.word())?, self.region(inner)?),
            name => {
                let tensor = self.definition(name, text)?;
                return Ok(tensor.body().map(|_| Step::Map(tensor)));
            }
        };
        Ok(Some(step))
    }

    /// As in `cell = source`. The first assignment gives a cell its type and shape.
    fn assignment(&mut self, mut text: Cursor) -> Parsed<Assignment> {
        let name = text.word();
        text.expect("=")?;
        let source = self.names.tensor(text.rest())?;
        let fresh = || Tensor::new(source.dtype(), &source.shape(), Definition::Cell, Rc::new([]));
        let cell = *self.names.tensors.entry(name.into()).or_insert_with(fresh);
        Ok(Assignment { source, cell, sizes: Vec::new() })
    }

    /// What follows a tensor's name, as in `: f32[n, 3] = input "x"`.
    fn definition(&mut self, name: &str, mut text: Cursor) -> Parsed<Tensor> {
        text.expect(":")?;
        let Ok(dtype) = text.word().parse() else { return text.fail("a shape after a type") };
        text.expect("[")?;
        let is_input = text.rest().contains("= input ");
        let shape = text.list("]", |text| if is_input { self.input_extent(text) } else { self.names.dim(text) })?;
        text.expect("=")?;
        let new = |definition: Definition| Tensor::new(dtype, &shape, definition, Rc::new([name.into()]));

        let tensor = if text.eat("input ") {
            let input = new(Definition::Input);
            self.inputs.push(port(text.quoted()?, input));
            input
        } else if text.rest() == "data" {
            let count = Dim::product(&shape).constant().ok_or("data needs a fixed shape")?;
            new(Definition::Data((self.fill)(name, dtype, count as usize)))
        } else {
            let axes: Vec<Var> = shape.iter().enumerate().map(|(axis, &extent)| Var::axis(axis, extent)).collect();
            let body = self.names.formula(text, &axes, dtype)?;
            match new(Definition::Map(body)) {
                _ if self.is_buffer(name) => new(Definition::Buffer(body)),
                // The printer names a constant `t` if it is left for run time.
                map if map.is_constant() && name.starts_with('t') => new(Definition::Stored(body)),
                map => map,
            }
        };
        self.names.tensors.insert(name.into(), tensor);
        Ok(tensor)
    }

    /// A name that has not been seen is a new symbol.
    fn input_extent(&mut self, text: &mut Cursor) -> Parsed<Dim> {
        let word = text.clone().word();
        if word.parse::<i64>().is_err() && self.names.var(word).is_none() {
            self.names.vars.push(Var::size(word));
        }
        self.names.dim(text)
    }

    /// Whether a later step that is not a map reads the tensor.
    fn is_buffer(&self, name: &str) -> bool {
        let reads = |line: &&str| {
            let mut words = line.split([' ', ',', ':']).filter(|word| !word.is_empty());
            matches!(words.next(), Some("output" | "bind" | "assign" | "if")) && words.any(|word| word == name)
        };
        self.lines.iter().any(reads)
    }
}
