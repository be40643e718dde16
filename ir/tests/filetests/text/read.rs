//! Reads the steps of a graph, one a line.

use super::formula::Names;
use aotc_ir::{
    DType, Definition, Dim, Tensor, Var,
    graph::{Assignment, Check, Element, Graph, Port, Step},
};
use bytes::Bytes;
use std::{collections::VecDeque, rc::Rc};

type Parsed<T> = Result<T, String>;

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

/// What stands on the two sides of `separator`.
fn sides<'a>(text: &'a str, separator: &str) -> Parsed<(&'a str, &'a str)> {
    text.split_once(separator).ok_or_else(|| format!("expected {separator:?} in {text:?}"))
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
        state: None,
        legend: None,
    }
}

impl Reader<'_> {
    /// The steps of the next lines that start with `indent`.
    fn region(&mut self, indent: &str) -> Parsed<Vec<Step>> {
        let mut steps = Vec::new();
        while let Some(line) = self.lines.pop_front_if(|line| line.starts_with(indent)) {
            let step = self.line(line.trim(), &format!("{indent}  "));
            steps.extend(step.map_err(|fault| format!("{fault}\n  in {line}"))?);
        }
        Ok(steps)
    }

    /// The line's step, if it is one. The lines of its regions start with `inner`.
    fn line(&mut self, line: &str, inner: &str) -> Parsed<Option<Step>> {
        let (keyword, rest) = sides(line, " ")?;
        let step = match keyword {
            "const" => return self.definition(rest).map(|_| None),
            "output" => {
                let (name, tensor) = sides(rest, " = ")?;
                self.outputs.push(port(name.trim_matches('"'), self.names.tensor(tensor)?));
                return Ok(None);
            }
            "check" => {
                let [holds] = self.names.dims(rest)?[..] else { return Err("a check has one condition".into()) };
                Step::Check(Check { holds, message: aotc_ir::message!("a check fails") })
            }
            "bind" => {
                let (name, tensor) = sides(rest, " = ")?;
                let symbol = Var::size(name);
                self.names.vars.push(symbol);
                Step::Bind(symbol, self.names.tensor(tensor)?)
            }
            "assign" => Step::Assign(rest.split(", ").map(|pair| self.assignment(pair)).collect::<Parsed<_>>()?),
            "if" => {
                let holds = self.names.tensor(rest.trim_end_matches(':'))?;
                let then = self.region(inner)?;
                self.lines.pop_front_if(|line| line.trim() == "else:").ok_or("an if needs its else")?;
                Step::If(holds, [then, self.region(inner)?])
            }
            "while" => Step::While(self.names.tensor(rest.trim_end_matches(':'))?, self.region(inner)?),
            _ => return self.definition(line).map(|tensor| tensor.body().map(|_| Step::Map(tensor))),
        };
        Ok(Some(step))
    }

    /// As in `cell = source`. The first assignment gives a cell its type and shape.
    fn assignment(&mut self, text: &str) -> Parsed<Assignment> {
        let (name, source) = sides(text, " = ")?;
        let source = self.names.tensor(source)?;
        let fresh = || Tensor::new(source.dtype(), &source.shape(), Definition::Cell, Rc::new([]));
        let cell = *self.names.tensors.entry(name.into()).or_insert_with(fresh);
        Ok(Assignment { source, cell, sizes: Vec::new() })
    }

    /// As in `t0: f32[n, 3] = input "x"`.
    fn definition(&mut self, text: &str) -> Parsed<Tensor> {
        let (name, rest) = sides(text, ": ")?;
        let (dtype, rest) = sides(rest, "[")?;
        let (extents, value) = sides(rest, "] = ")?;
        let dtype = dtype.parse().map_err(|_| format!("no type is named {dtype:?}"))?;
        let input_name = value.strip_prefix("input ");
        // In an input's shape, a name that has not been seen is a new symbol.
        for extent in
            extents.split(", ").filter(|extent| input_name.is_some() && extent.starts_with(char::is_alphabetic))
        {
            if self.names.var(extent).is_none() {
                self.names.vars.push(Var::size(extent));
            }
        }
        let shape = self.names.dims(extents)?;
        let new = |definition: Definition| Tensor::new(dtype, &shape, definition, Rc::new([name.into()]));

        let tensor = if let Some(input_name) = input_name {
            let input = new(Definition::Input);
            self.inputs.push(port(input_name.trim_matches('"'), input));
            input
        } else if value == "data" {
            let count = Dim::product(&shape).constant().ok_or("data needs a fixed shape")?;
            new(Definition::Data((self.fill)(name, dtype, count as usize)))
        } else {
            let axes: Vec<Var> = shape.iter().enumerate().map(|(axis, &extent)| Var::axis(axis, extent)).collect();
            let body = self.names.formula(value, &axes, dtype)?;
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

    /// Whether a later step that is not a map reads the tensor.
    fn is_buffer(&self, name: &str) -> bool {
        let reads = |line: &&str| {
            let mut words = line.split([' ', ',', ':']).filter(|word| !word.is_empty());
            matches!(words.next(), Some("output" | "bind" | "assign" | "if")) && words.any(|word| word == name)
        };
        self.lines.iter().any(reads)
    }
}
