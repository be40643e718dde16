//! Runs a program's plan, as the runtime stub would, with every buffer an allocation of its own.

use crate::{Array, Interpreter, Result, Stop, Substitute, input_sizes, undefined};
use aotc_ir::{
    Dim, Var,
    program::{Action, Argument, Copy, Launch, Place, Program},
};
use rustc_hash::FxHashMap;

struct Executor<'a> {
    program: &'a Program,
    kernels: Interpreter<'a>,
    symbols: FxHashMap<Var, i64>,
    weights: u64,
    derived: u64,
    /// The addresses of each kind of place, once they have memory.
    inputs: Vec<u64>,
    outputs: Vec<u64>,
    slots: Vec<Option<u64>>,
    cells: Vec<Option<u64>>,
}

/// The outputs of `program`, to which no stub has been added.
pub fn run_program<'a>(
    program: &'a Program,
    inputs: &[Array],
    substitute: Option<Substitute<'a>>,
) -> Result<Vec<Array>> {
    let mut kernels = Interpreter::new(&program.module, substitute);
    let pieces: std::result::Result<Vec<_>, String> = program.weights.pieces().collect();
    let mut executor = Executor {
        program,
        symbols: input_sizes(&program.inputs, inputs)?,
        weights: kernels.memory.read_only(pieces.map_err(|fault| Stop::Lookup(fault.into()))?.concat()),
        derived: kernels.memory.allocate(program.derived.bytes as usize),
        inputs: inputs.iter().map(|input| kernels.memory.read_only(input.bytes.clone())).collect(),
        outputs: Vec::new(),
        slots: vec![None; program.counts.slots],
        cells: vec![None; program.counts.cells],
        kernels,
    };
    program.derived.launches.iter().try_for_each(|launch| executor.launch(launch))?;
    executor.run(&program.plan)?;
    (0..program.outputs.len()).map(|number| executor.output(number)).collect()
}

impl Executor<'_> {
    fn integer(&self, dim: Dim) -> Result<i64> {
        match dim.vars().iter().find(|var| !self.symbols.contains_key(var)) {
            Some(var) => undefined(format!("the plan uses {var:?} before it has a value")),
            None => Ok(dim.evaluate(&|var| self.symbols[&var])),
        }
    }

    fn size(&self, dim: Dim) -> Result<usize> {
        usize::try_from(self.integer(dim)?).or_else(|_| undefined(format!("the size {dim} is negative")))
    }

    fn address(&self, place: Place) -> Result<u64> {
        let address = match place {
            Place::Input(number) => Some(self.inputs[number]),
            Place::Output(number) => self.outputs.get(number).copied(),
            Place::Weight(offset) => Some(self.weights + offset),
            Place::Derived(offset) => Some(self.derived + offset),
            Place::Slot(number) => self.slots[number],
            Place::Cell(number) => self.cells[number],
        };
        address.map_or_else(|| undefined(format!("{place:?} is used before it has memory")), Ok)
    }

    fn bytes(&self, place: Place, length: usize) -> Result<Vec<u8>> {
        Ok(self.kernels.memory.read(self.address(place)?, length)?.into())
    }

    fn output(&self, number: usize) -> Result<Array> {
        let port = &self.program.outputs[number];
        let present = port.shape.iter().zip(&port.presence).filter(|&(_, &presence)| self.integer(presence) != Ok(0));
        let shape = present.map(|(&extent, _)| self.integer(extent));
        let bytes = self.bytes(Place::Output(number), self.size(port.storage.bytes())?)?;
        Ok(Array { shape: shape.collect::<Result<_>>()?, bytes })
    }

    fn run(&mut self, actions: &[Action]) -> Result<()> {
        actions.iter().try_for_each(|action| self.action(action))
    }

    fn action(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Check(check) if self.integer(check.holds)? == 0 => {
                return Err(Stop::Check(check.message.to_string().into()));
            }
            Action::Check(_) => {}
            Action::Reserve { slots, .. } => {
                for (slot, sizes) in slots {
                    // A size may be negative if a check that fails stands before its tensor.
                    let sizes = sizes.iter().map(|size| self.integer(Dim::product(size)));
                    let largest = sizes.collect::<Result<Vec<_>>>()?.into_iter().fold(0, i64::max);
                    let old = self.slots[*slot].replace(self.kernels.memory.allocate(largest as usize));
                    old.into_iter().for_each(|old| self.kernels.memory.release(old));
                }
            }
            Action::PlaceOutputs => {
                for port in &self.program.outputs {
                    let bytes = self.size(port.storage.bytes())?;
                    self.outputs.push(self.kernels.memory.allocate(bytes));
                }
            }
            Action::Launch(launch) => self.launch(launch)?,
            Action::Bind(var, place) => {
                self.symbols.insert(*var, self.kernels.memory.word(self.address(*place)?)? as i64);
            }
            Action::Assign(copies, sizes) => {
                let values: Result<Vec<_>> = sizes.iter().map(|&(var, size)| Ok((var, self.integer(size)?))).collect();
                copies.iter().try_for_each(|copy| self.copy(copy))?;
                self.symbols.extend(values?);
            }
            Action::Extend(_) => return undefined("only a library has state".into()),
            Action::If(holds, branches) => self.run(&branches[usize::from(self.bytes(*holds, 1)? == [0])])?,
            Action::While(holds, body) => {
                while self.bytes(*holds, 1)? != [0] {
                    self.run(body)?;
                }
            }
        }
        Ok(())
    }

    fn copy(&mut self, copy: &Copy) -> Result<()> {
        let kept = match self.size(copy.offset)? {
            0 => Vec::new(),
            offset => self.bytes(Place::Cell(copy.cell), offset)?,
        };
        let contents = [kept, self.bytes(copy.from, self.size(copy.bytes)?)?].concat();
        let old = self.cells[copy.cell].replace(self.kernels.memory.read_only(contents));
        old.into_iter().for_each(|old| self.kernels.memory.release(old));
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let fault = self.kernels.memory.allocate(8);
        self.kernels.memory.write(fault, &[0; 8])?;
        let mut words = Vec::new();
        for argument in &launch.arguments {
            words.extend(u64::to_le_bytes(match *argument {
                Argument::Address(place) => self.address(place)?,
                Argument::Integer(dim) => self.integer(dim)? as u64,
                Argument::Fault => fault,
            }));
        }
        let arguments = self.kernels.memory.read_only(words);
        let scratch_bytes = self.size(launch.scratch)?;
        // Backward and with fresh scratch, which exposes a task that relies on an earlier one.
        for task in (0..self.size(launch.tasks)? as u64).rev() {
            let scratch = self.kernels.memory.allocate(scratch_bytes);
            self.kernels.call(launch.function, &[arguments, task, scratch])?;
            self.kernels.memory.release(scratch);
        }
        let message = self.kernels.memory.word(fault)?;
        [fault, arguments].into_iter().for_each(|address| self.kernels.memory.release(address));
        if message == 0 {
            return Ok(());
        }
        let text = self.program.module.data[(message - self.kernels.data) as usize..].split(|&byte| byte == 0).next();
        Err(Stop::Lookup(String::from_utf8_lossy(text.unwrap_or_default()).into()))
    }
}
