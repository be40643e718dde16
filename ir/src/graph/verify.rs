//! The graph's invariants, checked after every pass in debug builds.
//!
//! - A tensor is defined, in the same or an enclosing region, before a step reads it.
//! - A formula has its tensor's type, and no free index but its tensor's axes.
//! - Every symbol comes with an input or has been bound.
//! - Whatever leaves a region or the graph is a buffer, or is the pages of a state.

use super::{Graph, Step};
use crate::{Definition, Tensor, Var};
use rustc_hash::FxHashSet;

#[derive(Default)]
struct Scope {
    tensors: FxHashSet<Tensor>,
    symbols: FxHashSet<Var>,
}

impl Scope {
    fn region(&mut self, steps: &[Step]) -> Result<(), String> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<(), String> {
        if let Some(missing) =
            step.operands().iter().find(|tensor| !tensor.is_constant() && !self.tensors.contains(tensor))
        {
            return Err(format!("{missing:?} is read before it is defined"));
        }
        self.symbols.extend(step.bound_symbols());
        match step {
            Step::Map(tensor) => self.map(*tensor)?,
            Step::Assign(assignments) => {
                for each in assignments {
                    if !each.source.is_buffer() || !matches!(each.cell.definition(), Definition::Cell) {
                        return Err(format!("{:?} cannot be assigned to {:?}", each.source, each.cell));
                    }
                    self.tensors.insert(each.cell);
                }
            }
            Step::Extend(extension) if !extension.rows.is_buffer() => {
                return Err(format!("{:?} cannot extend a state", extension.rows));
            }
            Step::Extend(extension) => _ = self.tensors.insert(extension.extended),
            _ => {}
        }
        for region in step.regions() {
            self.region(region)?;
            for inner in region {
                if let Step::Map(local) = inner {
                    self.tensors.remove(local);
                }
            }
        }
        Ok(())
    }

    fn map(&mut self, tensor: Tensor) -> Result<(), String> {
        let body = tensor.body().filter(|body| body.dtype() == tensor.dtype());
        let body = body.ok_or_else(|| format!("{tensor:?} has no formula of its type"))?;
        let axes = tensor.axes();
        let shape = tensor.shape();
        let mut used = body.vars().iter().chain(shape.iter().flat_map(|extent| extent.vars().iter()));
        if let Some(free) = used.find(|var| !axes.contains(var) && !self.symbols.contains(var)) {
            return Err(format!("{tensor:?} uses {free:?}, which has no value"));
        }
        self.tensors.insert(tensor);
        Ok(())
    }
}

impl Graph {
    pub fn verify(&self) -> Result<(), String> {
        let mut scope = Scope::default();
        scope.tensors.extend(self.inputs.iter().map(|input| input.storage));
        scope.symbols.extend(self.inputs.iter().flat_map(|input| &input.shape).filter_map(|extent| extent.as_var()));
        scope.region(&self.steps)?;
        let is_stored =
            |tensor: Tensor| (tensor.is_buffer() || tensor.paging().is_some()) && scope.tensors.contains(&tensor);
        match self.outputs.iter().find(|output| !is_stored(output.storage)) {
            Some(output) => Err(format!("the output {:?} is not stored", output.name)),
            None => Ok(()),
        }
    }
}
