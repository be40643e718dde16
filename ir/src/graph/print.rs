//! The graph as text. Tensors are numbered in order of appearance, so dumps are stable.

use super::{Assignment, Graph, Routine, RoutineStatement, Step};
use crate::{Expr, Tensor, expr::list};
use rustc_hash::FxHashMap;
use std::fmt;

#[derive(Default)]
struct Printer {
    names: FxHashMap<Tensor, String>,
    text: String,
    depth: usize,
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    fn name(&mut self, tensor: Tensor) -> String {
        let fresh = format!("{}{}", if tensor.is_constant() { 'w' } else { 't' }, self.names.len());
        self.names.entry(tensor).or_insert(fresh).clone()
    }

    fn formula(&mut self, formula: Expr) -> String {
        formula.show(&mut |tensor| self.name(tensor))
    }

    fn nested<T>(&mut self, heading: String, items: &[T], print: fn(&mut Self, &T)) {
        self.line(format!("{heading}:"));
        self.depth += 1;
        items.iter().for_each(|item| print(self, item));
        self.depth -= 1;
    }

    fn step(&mut self, step: &Step) {
        let line = match step {
            Step::Map(tensor) => {
                let body = tensor.body().filter(|_| !tensor.is_blank());
                let body = body.map_or("blank".into(), |body| self.formula(body));
                format!("{}: {tensor} = {body}", self.name(*tensor))
            }
            Step::Bind(var, tensor) => format!("bind {var} = {}", self.name(*tensor)),
            Step::Check(check) => format!("check {}", check.holds),
            Step::Assign(assignments) => {
                let pair = |each: &Assignment| format!("{} = {}", self.name(each.cell), self.name(each.source));
                format!("assign {}", list(assignments.iter().map(pair)))
            }
            Step::Append(each) => format!("append {1} to {0}", self.name(each.cell), self.name(each.source)),
            Step::Extend(each) => {
                let [state, rows, extended] = [each.state, each.rows, each.extended].map(|tensor| self.name(tensor));
                format!("{extended}: {} = extend {state} from {} with {rows}", each.extended, each.kept)
            }
            Step::Routine(Routine { task, body, .. }) => {
                let tasks = if task.extent().is(1) { String::new() } else { format!(", {task} < {}", task.extent()) };
                return self.nested(format!("routine{tasks}"), body, Self::statement);
            }
            Step::If(holds, [then, otherwise]) => {
                let heading = format!("if {}", self.name(*holds));
                self.nested(heading, then, Self::step);
                return self.nested("else".into(), otherwise, Self::step);
            }
            Step::While(holds, body) => {
                let heading = format!("while {}", self.name(*holds));
                return self.nested(heading, body, Self::step);
            }
        };
        self.line(line);
    }

    fn write(&mut self, write: &super::Store) {
        let place = self.formula(write.place);
        let value = self.formula(write.value);
        self.line(format!("{place} = {value}"));
    }

    fn statement(&mut self, statement: &RoutineStatement) {
        let (heading, body) = match statement {
            RoutineStatement::Store(write) => return self.write(write),
            RoutineStatement::Map(var, writes) => {
                return self.nested(format!("map {var} < {}", var.extent()), writes, Self::write);
            }
            RoutineStatement::Index(var, position) => {
                let position = self.formula(*position);
                return self.line(format!("index {var} = {position}"));
            }
            RoutineStatement::For(var, body) => (format!("for {var} < {}", var.extent()), body),
            RoutineStatement::While(holds, body) => (format!("while {}", self.formula(*holds)), body),
            RoutineStatement::If(holds, then, _) => (format!("if {}", self.formula(*holds)), then),
            RoutineStatement::Lookup { var, position, body, .. } => {
                (format!("lookup {var} = {}", self.formula(*position)), body)
            }
        };
        self.nested(heading, body, Self::statement);
        if let RoutineStatement::If(_, _, otherwise) = statement
            && !otherwise.is_empty()
        {
            self.nested("else".into(), otherwise, Self::statement);
        }
    }
}

impl Graph {
    fn printed(&self) -> Printer {
        let mut printer = Printer::default();
        for input in &self.inputs {
            let name = printer.name(input.storage);
            printer.line(format!("{name}: {} = input {:?}", input.storage, input.name));
        }
        self.steps.iter().for_each(|step| printer.step(step));
        for output in &self.outputs {
            let name = printer.name(output.storage);
            printer.line(format!("output {:?} = {name}", output.name));
        }
        printer
    }

    /// What the printed graph calls each tensor.
    pub fn tensor_names(&self) -> FxHashMap<Tensor, String> {
        self.printed().names
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.printed().text)
    }
}
