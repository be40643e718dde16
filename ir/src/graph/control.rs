//! Branches and loops. Values leave a region by being copied into cells.

use super::{Assignment, GraphBuilder, Result, Step, builder::Region, replaced};
use crate::{DType, Definition, Dim, Expr, Node, Tensor, Var, dim::Message};

/// The steps of one side of a branch, and what it gives.
pub struct Branch {
    pub steps: Vec<Step>,
    results: Vec<Tensor>,
}

/// What one iteration gives.
pub struct LoopBody {
    /// A boolean scalar: whether to go on.
    pub again: Tensor,
    pub state: Vec<Tensor>,
    /// Tensors to stack along a new first axis. Their shapes must not change between iterations.
    pub items: Vec<Tensor>,
}

pub struct LoopResults {
    pub state: Vec<Tensor>,
    pub stacks: Vec<Tensor>,
}

/// Assigns `source` to `cell`, whose extents in `owned` follow the source's.
fn assignment(source: Tensor, cell: Tensor, owned: &[Var]) -> Assignment {
    let own = |(to, from): (&Dim, &Dim)| Some((to.as_var().filter(|var| owned.contains(var))?, *from));
    let sizes = cell.shape().iter().rev().zip(source.shape().iter().rev()).filter_map(own).collect();
    Assignment { source, cell, sizes }
}

fn is_owned(extent: Dim, owned: &[Var]) -> bool {
    extent.as_var().is_some_and(|var| owned.contains(&var))
}

fn append(item: Tensor, cell: Tensor, owned: &[Var]) -> Step {
    let mut append = assignment(item, cell, owned);
    let count = cell.dim(0);
    append.sizes.push((count.as_var().expect("the count is the cell's own symbol"), count + 1));
    Step::Append(append)
}

impl GraphBuilder {
    /// Opens a region. Every call is matched by [`GraphBuilder::close_branch`], even after an error.
    pub fn open_branch(&mut self) {
        self.regions.push(Region::default());
    }

    pub fn close_branch(&mut self, results: &[Tensor]) -> Branch {
        let results = results.iter().map(|&result| self.buffer(result)).collect();
        Branch { steps: self.regions.pop().expect("a branch is open").steps, results }
    }

    fn cell_size(&mut self, owned: &mut Vec<Var>) -> Dim {
        let var = Var::size(&self.fresh_name());
        owned.push(var);
        var.into()
    }

    /// Runs `then` if the boolean scalar `holds` is true, else `otherwise`.
    pub fn branch(&mut self, holds: Tensor, then: Branch, otherwise: Branch) -> Result<Vec<Tensor>> {
        let mut cells = Vec::new();
        let mut owned = Vec::new();
        if then.results.len() != otherwise.results.len() {
            return Err("the branches have different numbers of outputs".into());
        }
        for (&a, &b) in then.results.iter().zip(&otherwise.results) {
            if (a.dtype(), a.rank()) != (b.dtype(), b.rank()) {
                return Err(format!("one branch gives {a} and the other {b}, but the type and rank must be fixed"));
            }
            // A symbol that is bound inside one branch cannot occur in the other.
            let extents = (0..a.rank())
                .map(|axis| if a.dim(axis) == b.dim(axis) { a.dim(axis) } else { self.cell_size(&mut owned) });
            let shape: Vec<Dim> = extents.collect();
            cells.push(self.tensor(a.dtype(), &shape, Definition::Cell));
        }
        let branches = [then, otherwise].map(|Branch { mut steps, results }| {
            let assignments = results.iter().zip(&cells).map(|(&result, &cell)| assignment(result, cell, &owned));
            steps.push(Step::Assign(assignments.collect()));
            steps
        });
        let holds = self.buffer(holds);
        self.push(Step::If(holds, branches));
        Ok(cells)
    }

    /// Repeats `body` while its `again` is true, if the boolean scalar `enter` is.
    ///
    /// `body` gets the `context` that holds this builder, and the current state. It is called again
    /// with more symbolic extents until the state's shapes are the same before and after it.
    pub fn repeat<C: AsMut<GraphBuilder>>(
        context: &mut C,
        enter: Tensor,
        initial: &[Tensor],
        mut body: impl FnMut(&mut C, &[Tensor]) -> Result<LoopBody>,
    ) -> Result<LoopResults> {
        let mut shapes: Vec<Vec<Dim>> = initial.iter().map(|tensor| tensor.shape().to_vec()).collect();
        let mut owned = Vec::new();
        loop {
            let this = context.as_mut();
            let cell = |(first, shape): (&Tensor, &Vec<Dim>)| this.tensor(first.dtype(), shape, Definition::Cell);
            let state: Vec<Tensor> = initial.iter().zip(&shapes).map(cell).collect();
            this.open_branch();
            let next = body(context, &state);
            let this = context.as_mut();
            let mut given =
                next.as_ref().map_or(Vec::new(), |next| [&[next.again][..], &next.state, &next.items].concat());
            for (position, &cell) in (1..given.len()).zip(&state) {
                given[position] = this.appended_item(cell, position, &given, &owned).unwrap_or(given[position]);
            }
            let iteration = this.close_branch(&given);
            let next = next?.state;
            let owned_before = owned.len();
            if next.len() != state.len() {
                return Err(format!("the body takes {} values and gives {}", state.len(), next.len()));
            }
            for ((before, after), shape) in state.iter().zip(&next).zip(&mut shapes) {
                if (before.dtype(), before.rank()) != (after.dtype(), after.rank()) {
                    return Err(format!(
                        "a loop value changes from {before} to {after}, but its type and rank must be fixed"
                    ));
                }
                for (extent, &later) in shape.iter_mut().zip(after.shape().iter()) {
                    if *extent != later && !is_owned(*extent, &owned) {
                        *extent = this.cell_size(&mut owned);
                    }
                }
            }
            this.changing.extend(&owned);
            if owned.len() == owned_before {
                return Ok(this.finish_loop(enter, initial, state, owned, iteration));
            }
        }
    }

    /// The item that `given[position]` adds to the end of `cell`, if that is all that it does. Appending
    /// it in place keeps a growing history from being copied in every iteration.
    fn appended_item(&mut self, cell: Tensor, position: usize, given: &[Tensor], owned: &[Var]) -> Option<Tensor> {
        let shape = cell.shape();
        let next = given[position];
        let count = shape.first()?.as_var().filter(|count| owned.contains(count))?;
        let is_counted =
            |other: usize| other != position && given[other].shape().iter().any(|extent| extent.uses(count));
        if next.shape()[..] != replaced(&shape, 0, shape[0] + 1) || (0..given.len()).any(is_counted) {
            return None;
        }
        let joined = match next.body()?.node() {
            Node::Load(source, at) if at == Tensor::coordinates(&next.shape()) => source,
            _ => next,
        };
        let index = Tensor::coordinates(&shape);
        let keeps_cell =
            matches!(joined.definition(), Definition::Map(_)) && joined.inlined_at(&index) == cell.at(&index);
        keeps_cell.then(|| self.map(&shape[1..], |at| joined.inlined_at(&[&shape[..1], at].concat())))
    }

    fn finish_loop(
        &mut self,
        enter: Tensor,
        initial: &[Tensor],
        state: Vec<Tensor>,
        mut owned: Vec<Var>,
        iteration: Branch,
    ) -> LoopResults {
        let Branch { mut steps, results } = iteration;
        let (carried, items) = results.split_at(1 + state.len());
        let again = self.tensor(DType::Bool, &[], Definition::Cell);
        let cells = [&[again], &state[..]].concat();
        let firsts = [enter].into_iter().chain(initial.iter().copied());
        let mut start =
            Vec::from_iter(firsts.zip(&cells).map(|(first, &cell)| assignment(self.buffer(first), cell, &owned)));
        let varying = Vec::from_iter(steps.iter().flat_map(Step::all_bound_symbols).chain(owned.clone()));
        let mut stacks = Vec::new();
        for &item in items {
            let varies = |extent: &Dim| varying.iter().any(|&var| extent.uses(var));
            let count = self.cell_size(&mut owned);
            // Without an iteration, the checks that keep an extent from being negative do not run.
            let stacked = |extent: &Dim| if varies(extent) { self.cell_size(&mut owned) } else { extent.larger(0) };
            let extents: Vec<Dim> = item.shape().iter().map(stacked).collect();
            let stack = self.tensor(item.dtype(), &[&[count], &extents[..]].concat(), Definition::Cell);
            let at_first = |&extent: &Dim| if is_owned(extent, &owned) && !varies(&extent) { 0.into() } else { extent };
            let empty: Vec<Dim> = stack.shape().iter().map(at_first).collect();
            let empty = self.map(&empty, |_| Expr::int(item.dtype(), 0));
            start.push(assignment(self.buffer(empty), stack, &owned));
            let same = Dim::all(extents.iter().zip(item.shape().iter()).map(|(before, &now)| before.equals(now)));
            let message = Message::of(|| self.message("a scan output changes its shape between iterations"));
            steps.extend((!same.is(1)).then(|| Step::Check(super::Check { holds: same.or(count.equals(0)), message })));
            steps.push(append(item, stack, &owned));
            stacks.push(stack);
        }
        self.changing.extend(&owned);
        let (appended, wholes): (Vec<_>, Vec<_>) =
            carried.iter().zip(&cells).partition(|(next, cell)| next.rank() < cell.rank());
        steps.extend(appended.into_iter().map(|(&item, &cell)| append(item, cell, &[])));
        steps.push(Step::Assign(wholes.into_iter().map(|(&next, &cell)| assignment(next, cell, &owned)).collect()));
        self.push(Step::Assign(start));
        self.push(Step::While(again, steps));
        LoopResults { state, stacks }
    }
}

impl AsMut<GraphBuilder> for GraphBuilder {
    fn as_mut(&mut self) -> &mut GraphBuilder {
        self
    }
}
